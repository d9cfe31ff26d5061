/*
 * feed.h
 *	  A feed, which serves one partition of a subscription: it moves entries from the log to the
 *	  window, and sends acknowledgements back.
 */
#ifndef PULSAR_FEEDER_FEED_H
#define PULSAR_FEEDER_FEED_H

#include "log/cursor_check.h"
#include "queue/invariants.h"
#include "queue/subscription.h"
#include "tables/cursor_bitmap.h"
#include "tables/notice.h"
#include "tables/scheduled.h"
#include "worker/pass.h"

/*
 * The feeder asks for the log's bounds in numbered rounds.  Bounds that answer a round were asked
 * for after the round began, which is how the feeder knows that they are recent enough.
 */
typedef struct PulsarBoundsRound
{
	uint64 number;
	uint64 request; /* the latest sync request that had been seen when the round began */
} PulsarBoundsRound;

/* Looks whether the entries that a broker's floor has passed are messages; see feed_audit.c. */
typedef struct PulsarAudit
{
	PulsarReader *reader; /* NULL unless it is under way */
	PulsarCursorStats bounds;
	PulsarNotice notice;
	int64 ledger;  /* the earliest that has such an entry */
	bool retained; /* that ledger has not been trimmed */
	TimestampTz deadline;
} PulsarAudit;

typedef struct PulsarFeed
{
	PulsarSubscription *subscription;
	PulsarLogTopic *topic;
	int index;	   /* in the subscription's partition array */
	int partition; /* its number in the topic, or -1 */
	PulsarReader *subscriber;
	PulsarEntry *entry; /* being added to the window, or waiting for its schema */
	bool transactional; /* as in PulsarLog */
	bool persistent;
	MemoryContext context;
	uint64 folded_commits; /* the partition's "commits" as of the last fold */
	uint32 folded_digest;  /* and that of its fingerprint */
	bool must_fold; /* the cursor rows have changed, or acks were sent, since the last fold */
	double messages_per_entry;				   /* a moving average, for estimating the backlog */
	TimestampTz posted_at[PULSAR_NUM_NOTICES]; /* when each notice was last recorded */

	/* The state of the current attachment to the log, which is zeroed when that ends. */
	struct
	{
		int64 number;			 /* the subscriber's count of attachments; 0 if not attached */
		PulsarPosition next;	 /* the end of the last entry that was delivered */
		TimestampTz quiet_since; /* since when "starved" has been set */
		TimestampTz swept_at;	 /* when the window was last swept */
		int kept;				 /* the passed slots that were left then */
		bool starved;			 /* in the last pass the window had room, but nothing came */
		bool has_replays;		 /* replays have been loaded into the window */
		bool more_replays;		 /* there may be more than were loaded */
		bool has_schedule;		 /* "schedule" is set up */
		bool overdue;			 /* the schedule has messages that are due, and did not fit */

		PulsarScheduleReader schedule; /* stands after the last message that was loaded */
		int64 now;					   /* the Unix ms by which messages are due; it never falls */

		List *schemas;			  /* a PulsarRegistration for each version of the delayed entries */
		PulsarLogTopic *registry; /* open while one is being asked for */

		/* The round for which bounds are being asked; its number is 0 if none. */
		PulsarBoundsRound asked;

		PulsarBoundsRound answered; /* the round of "bounds" */
		PulsarCursorStats bounds;
		TimestampTz bounds_at; /* when they came */
		PulsarAudit audit;	   /* of the next bounds */

		/*
		 * Catching up: "goal" is where the log ended in "goal_round".  The goal stays fixed until
		 * it is reached, or on a busy topic it would never be.
		 */
		PulsarBoundsRound goal_round;
		PulsarPosition goal;
		TimestampTz goal_at;
		uint64 reached_round;	  /* the latest round whose goal was reached */
		PulsarPosition abandoned; /* the latest goal that we gave up waiting for */

		PulsarPosition confirmed; /* the partition's, in whole entries, when the attachment began */
		bool rewound; /* a done entry before that was delivered: the log's cursor has gone back */

		PulsarCursorCheck check;
		bool verified; /* our ack state is known to describe this log */

		PulsarPosition bitmaps_end; /* as pulsar_bitmaps_end() gives it */

		PulsarRanges *acked;	  /* what was acknowledged to the log, or lies under its floor */
		PulsarRanges *to_ack;	  /* what is to be acknowledged next */
		XLogRecPtr ack_after_lsn; /* "to_ack" must wait until WAL is durable up to here */
		bool rescan_done;		  /* more may need acknowledging than is newly done */
	} attachment;
} PulsarFeed;

/* Takes the subscription's lock, and returns the feed's partition. */
static inline PulsarPartition *
pulsar_feed_lock(const PulsarFeed *feed, LWLockMode mode)
{
	LWLockAcquire(&feed->subscription->lock, mode);
	Assert(feed->subscription->served &&
		   feed->index < pulsar_loaded_partitions(feed->subscription));
	return pulsar_partition_by_index(feed->subscription, feed->index);
}

static inline void
pulsar_feed_unlock(const PulsarFeed *feed)
{
	pulsar_subscription_check(feed->subscription);
	LWLockRelease(&feed->subscription->lock);
}

/* Whether the log itself holds back each delayed entry until it is nearly due. */
static inline bool
pulsar_feed_log_delays(const PulsarFeed *feed)
{
	return !feed->transactional &&
		   !pulsar_is_single_active_consumer(feed->subscription->options.type);
}

/* Whether the topic has migrated, and the subscription has acknowledged all of this partition. */
static inline bool
pulsar_feed_is_drained(const PulsarFeed *feed)
{
	return feed->subscriber->error.sqlstate == PULSAR_ERRCODE_MIGRATED;
}

/* Starts subscribing to a partition.  The feed is allocated in "context". */
extern PulsarFeed *pulsar_feed_open(PulsarSubscription *subscription, PulsarLogTopic *topic,
									int index, MemoryContext context);
extern void pulsar_feed_close(PulsarFeed *feed);

/*
 * Moves delivered entries to the window, and works towards answering "round".  Returns true if
 * waiting backends should be woken.  May commit the worker's transaction.
 */
extern bool pulsar_feed_fill(PulsarFeed *feed, PulsarPass *pass, PulsarBoundsRound round);

/*
 * Makes done the free and backed-off messages of "range".  The caller holds the lock exclusively.
 */
extern void pulsar_feed_mark_done(PulsarPartition *partition, PulsarRange range);

/* Puts the dead letters that are being replayed at the front of the window. */
extern void pulsar_feed_load_replays(PulsarFeed *feed);

/*
 * Polled, while attached.  Returns true once the ack state is known to describe the log, or has
 * been discarded.  It is in feed_verify.c, and may commit the worker's transaction.
 */
extern bool pulsar_feed_verify(PulsarFeed *feed, PulsarPass *pass);

/* The next two functions are in feed_sync.c. */

/*
 * Polls for the bounds of "round".  While the log is quiet short of the goal, also asks again
 * periodically, in case other consumers have acknowledged the rest.
 */
extern void pulsar_feed_ask_for_bounds(PulsarFeed *feed, PulsarPass *pass, PulsarBoundsRound round);

/* Sets the partition's "synced" as goals are reached.  Returns true if that answered a request. */
extern bool pulsar_feed_pursue_goal(PulsarFeed *feed, PulsarPass *pass);

/*
 * Polled.  Gets new bounds, and compares the broker's cursor with ours before our ack state follows
 * them.  This and the next two are in feed_audit.c, and may commit the worker's transaction.
 */
extern bool pulsar_feed_audit(PulsarFeed *feed, PulsarPass *pass, PulsarCursorStats *bounds);
extern void pulsar_feed_end_audit(PulsarFeed *feed);

/* Records a notice for pulsar.status, unless this feed has done so recently. */
extern void pulsar_feed_post_notice(PulsarFeed *feed, PulsarNotice notice, TimestampTz now);

/* The next four functions are in feed_schedule.c. */

/*
 * Before loading a subscription: if its topic has been created again, moves the schedules of the
 * partitions that it now lacks to its first, and commits.
 */
extern void pulsar_feed_merge_schedules(PulsarSubscriptionRef name, int partitions);

/*
 * Returns true if a delivered entry belongs in the schedule.  It then adds a copy to "*to_store",
 * perhaps after entries that it removes from the window.  The caller holds the lock exclusively.
 */
extern bool pulsar_feed_divert(PulsarFeed *feed, PulsarPartition *partition,
							   const PulsarEntry *entry, List **to_store);

/* Stores those entries, commits, and makes them done. */
extern void pulsar_feed_store(PulsarFeed *feed, const List *entries);

/*
 * Adds the schedule's messages that are due to the window, which has "room" bytes left.  Returns
 * true if waiting backends should be woken.  Call it in each pass, before admitting anything.
 */
extern bool pulsar_feed_load_due(PulsarFeed *feed, PulsarPass *pass, int64 room);

/*
 * Polled.  Gets the schema of an entry that may move to the schedule.  This and the next two
 * functions are in feed_schemas.c.
 */
extern bool pulsar_feed_get_schema(PulsarFeed *feed, const PulsarEntry *entry);

/* That schema, which is absent if the entry needs none stored. */
extern PulsarBytes pulsar_feed_schema_of(const PulsarFeed *feed, const PulsarEntry *entry);
extern void pulsar_feed_forget_schemas(PulsarFeed *feed);

/* The next four functions are in feed_gaps.c.  Call the first in each attachment, once verified. */
extern void pulsar_feed_find_bitmaps(PulsarFeed *feed);

/*
 * Whether the cursor's bitmaps have the entry.  If so the broker has forgotten its acknowledgement,
 * which is sent again.  "*reader" is NULL at first.
 */
extern bool pulsar_feed_is_in_bitmaps(PulsarFeed *feed, PulsarBitmapReader **reader,
									  const PulsarEntry *entry);

/*
 * In a fold: if the gaps are many, stores done ranges as bitmaps.  Returns those ranges, which the
 * cursor rows must then leave out, or NULL.
 */
extern PulsarRanges *pulsar_feed_store_bitmaps(PulsarFeed *feed);

/* After the fold's commit: removes them from the ack state too. */
extern void pulsar_feed_forget_ranges(PulsarFeed *feed, const PulsarRanges *moved);

/* The functions below are in feed_ack.c. */

/* On attaching to the embedded engine, which stores only a floor: tells it all that is done. */
extern void pulsar_feed_skip_done(PulsarFeed *feed);

/* After a broker's first bounds: notes what it was told before, so that this is not sent again. */
extern void pulsar_feed_recall_acks(PulsarFeed *feed);

/*
 * Acknowledges the done entries to the log.  Returns false if that must wait for a synchronous
 * standby.
 */
extern bool pulsar_feed_acknowledge(PulsarFeed *feed, PulsarPass *pass);

/* Before detaching: acknowledges the done messages of partly consumed batches. */
extern void pulsar_feed_acknowledge_parts(PulsarFeed *feed);

/* Whether messages were taken, made done or acknowledged since the last fold. */
extern bool pulsar_feed_needs_fold(PulsarFeed *feed);

/*
 * Merges the partition's cursor rows, if needed, and commits.  The feed's bounds must have
 * been asked for after its last acks were sent.
 */
extern void pulsar_feed_fold(PulsarFeed *feed);

#endif
