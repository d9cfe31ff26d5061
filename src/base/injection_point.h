/*
 * injection_point.h
 *	  Named points where the torture tests crash a process, or plant a bug or a rare choice.
 *
 * Only the torture tests' own build of the library defines PULSAR_INJECTION_POINTS.  In any other
 * build these macros compile to nothing.
 */
#ifndef PULSAR_BASE_INJECTION_POINT_H
#define PULSAR_BASE_INJECTION_POINT_H

/* Defined in test/torture/injection.c. */
extern void pulsar_injection_crash(const char *point);
extern bool pulsar_injection_planted(const char *bug);

#ifdef PULSAR_INJECTION_POINTS
#define PULSAR_CRASH_POINT(point) pulsar_injection_crash(point)
#define PULSAR_PLANTED(bug) pulsar_injection_planted(bug)
#else
#define PULSAR_CRASH_POINT(point) ((void) 0)
#define PULSAR_PLANTED(bug) false
#endif

#endif
