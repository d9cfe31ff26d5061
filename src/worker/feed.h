/*
 * feed.h
 *	  One partition of a subscription: from its stream to its window, and acknowledgements back.
 */
#ifndef PULSAR_FEED_H
#define PULSAR_FEED_H

#include "queue/subscription.h"
#include "worker/worker.h"

typedef struct PulsarFeed
{
	PulsarSubscription *subscription;
	int index;
	int partition;
	PulsarStream *stream;
	bool transactional; /* the log's */
	MemoryContext context;
	uint64 swept_takes;
	uint64 folded_commits;
	bool must_fold;
	double messages_per_entry;

	/* Of the present attachment; all is zeroed for the next. */
	struct
	{
		int64 number;		 /* 0 if there is none */
		PulsarPosition next; /* after the last entry delivered */
		TimestampTz quiet_since;

		/* Bounds are asked for in rounds, so that the asker knows that they are fresh. */
		uint64 asked;
		uint64 answered;
		PulsarBounds bounds;
		PulsarPosition reached; /* an end that we stopped waiting for */

		PulsarRanges *told; /* what the log knows to be acknowledged */
		PulsarRanges *to_tell;
		XLogRecPtr tell_after;
		uint64 told_commits;
		bool behind;   /* there may be more to tell, with no further commit */
		bool verified; /* our cursor is known to be about these very entries */
	} live;
} PulsarFeed;

/* The feed lives in "context". */
extern PulsarFeed *pulsar_feed_open(PulsarSubscription *subscription, PulsarLogTopic *topic,
									int index, MemoryContext context);

/* Fills the window, and asks for bounds until it has those of "round".  Says if it added entries.
 */
extern bool pulsar_feed_fill(PulsarFeed *feed, PulsarPass *pass, uint64 round);

/* Whether the window has had all that the log held when the bounds were taken. */
extern bool pulsar_feed_caught_up(PulsarFeed *feed, PulsarPass *pass);

/* Tells the log what is consumed.  False if that must wait for a synchronous standby. */
extern bool pulsar_feed_acknowledge(PulsarFeed *feed, PulsarPass *pass);

/* Rewrites the partition's cursor rows as one, if it needs to.  The bounds must be fresh. */
extern bool pulsar_feed_needs_fold(PulsarFeed *feed);
extern void pulsar_feed_fold(PulsarFeed *feed);

#endif
