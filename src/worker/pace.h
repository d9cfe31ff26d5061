/*
 * pace.h
 *	  Deciding how soon the worker looks for newly committed outbox rows.
 */
#ifndef PULSAR_PACE_H
#define PULSAR_PACE_H

#include "worker/pass.h"

/*
 * Returns true if discovery should run now because of new commits.  Call it in every pass.  Each
 * commit is reported only once, so the caller must not ignore a true result.
 */
extern bool pulsar_pace_should_discover(PulsarPass *pass);

/* The commits that the last poll found; or 0, unless the worker is polling. */
extern int64 pulsar_pace_commits_per_poll(void);

/* Discovery calls this for each transaction of a stream that it finds. */
extern void pulsar_pace_note_stream_commit(void);

#endif
