/*
 * walk.h
 *	  Reading a topic, or a subscription's backlog, without changing anything.
 */
#ifndef PULSAR_WALK_H
#define PULSAR_WALK_H

#include "api/row.h"

typedef struct PulsarWalk PulsarWalk;

#define PULSAR_WALK_REDELIVERIES 0x1 /* look up each message's count */
#define PULSAR_WALK_DELAYED 0x2		 /* a backlog includes the messages that are not yet due */

/*
 * The walk gives every message that was stored, or committed here, before it began; or it fails.
 * It lives in a child of the current context, and its connections close with that.
 */
extern PulsarWalk *pulsar_walk_begin(const PulsarTarget *target, int flags);

/* NULL at the end.  The result lasts until the next call. */
extern const PulsarReceived *pulsar_walk_next(PulsarWalk *walk);

extern void pulsar_walk_end(PulsarWalk *walk);

/* What this database has consumed from a partition, counting this transaction. */
extern PulsarRanges *pulsar_consumed(const PulsarTarget *target, int partition);

#endif
