/*
 * walk.h
 *	  Reading topics, or a subscription's backlog, without changing anything.
 */
#ifndef PULSAR_WALK_H
#define PULSAR_WALK_H

#include "api/row.h"

typedef struct PulsarWalk PulsarWalk;

/* All zeroes reads everything. */
typedef struct PulsarWalkOptions
{
	bool redeliveries; /* look up each message's count */
	bool delayed;	   /* a backlog includes the messages that are not yet due */
	bool compacted;
	bool from_end;				  /* give nothing until it follows */
	int64 since;				  /* Unix ms; leave out what was published earlier */
	const PulsarMessageId *after; /* it must outlive the walk */
} PulsarWalkOptions;

/*
 * The walk gives every message that was stored, or committed here, before it began; or it fails.
 * It lives in a child of the current context, and its connections close with that.
 */
extern PulsarWalk *pulsar_walk_begin(const PulsarSelection *selection, PulsarWalkOptions options);

/* NULL at the end.  The result lasts until the next call. */
extern const PulsarReceived *pulsar_walk_next(PulsarWalk *walk);

/*
 * After the end: waits for an entry to arrive, whose messages pulsar_walk_next() then gives.
 * Returns false at "deadline"; or earlier, when a new walk could find what this one cannot.
 */
extern bool pulsar_walk_follow(PulsarWalk *walk, TimestampTz deadline);

extern void pulsar_walk_end(PulsarWalk *walk);

#endif
