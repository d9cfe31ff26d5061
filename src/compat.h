/*
 * compat.h
 *	  The differences between major versions of PostgreSQL.  Callers write the newest form.
 */
#ifndef PULSAR_COMPAT_H
#define PULSAR_COMPAT_H

#include "storage/latch.h"

/* 16 moved the macros for variable-length values to their own header. */
#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

/* 17 gave wait event sets a resource owner in place of a memory context. */
#if PG_VERSION_NUM < 170000
#define CreateWaitEventSet(owner, nevents) CreateWaitEventSet(CurrentMemoryContext, nevents)
#endif

/* 18 moved the attribute to the front of a declaration. */
#if PG_VERSION_NUM < 180000
#define pg_noreturn pg_attribute_noreturn()
#endif

#endif
