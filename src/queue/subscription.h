/*
 * subscription.h
 *	  A subscription in shared memory, which the worker's feeder shares with consuming backends.
 *
 * To a broker the whole database is one consumer.  The feeder puts the entries that it receives in
 * each partition's window, and backends lease messages from there.  See README.md.
 */
#ifndef PULSAR_QUEUE_SUBSCRIPTION_H
#define PULSAR_QUEUE_SUBSCRIPTION_H

#include "common/hashfn.h"

#include "ipc/shared_set.h"
#include "queue/choice.h"
#include "queue/partition.h"
#include "tables/cursor.h"
#include "wire/id.h"
#include "wire/name.h"

/* A waiting backend wakes this often, to renew "used_at" and to restart a worker that has gone. */
#define PULSAR_WAITER_HEARTBEAT_MS 500

#define PULSAR_DEAD_LETTER_CAUSES 8

/* The error that made a message a pending dead letter. */
typedef struct PulsarDeadLetterCause
{
	PulsarMessageId id;
	PulsarError error;
} PulsarDeadLetterCause;

/* shared_set.h says how long a pointer to this stays valid. */
typedef struct PulsarSubscription
{
	PulsarMember member;
	bool known; /* it has been found to exist; guarded by the database's lock, and never cleared */

	/*
	 * Identifies the subscription in receipts and lock tags: a random number above the member's
	 * hash.  It never changes, nor do the names at the end, so reading them needs no lock.
	 */
	uint64 token;

	LWLock lock;			   /* guards all other fields, and the partitions */
	ConditionVariable changed; /* broadcast when a waiting backend should look again */

	/* See waiters.h.  The last two can be used without the lock. */
	dsa_pointer waiters;
	pg_atomic_uint32 first_waiter; /* its PGPROC number + 1; 0 if there is none */
	pg_atomic_uint32 changes;	   /* counts the times that it was, or would have been, woken */

	/* Only the feeder writes these, so it may read them without the lock. */
	PulsarSubscriptionOptions options;
	uint64 revision;		 /* the database's revision as of which options and replays were read */
	uint64 url_hash;		 /* of the URL at which the feeder last opened the topic */
	TimestampTz migrated_at; /* message ids that were read before this may be another cluster's */
	int partitions;			 /* the topic's partitions; 0 if not partitioned; -1 until loaded */
	dsa_pointer partition_array; /* PulsarPartition[] */
	dsa_pointer keys;			 /* PulsarKeyState[]; allocated when the type is first key_shared */
	bool served;				 /* the feeder may be using the log or the cursor rows */
	bool attached;		 /* the feeder is filling the windows, which have a share of the buffer */
	bool ready;			 /* the log has accepted the feeder on every partition */
	bool polling;		 /* the feeder will look again soon, so a commit need not wake it */
	bool throttled;		 /* a broker's limit on unacknowledged messages has been reached */
	TimestampTz fed_at;	 /* when the log last delivered anything */
	uint64 seen_commits; /* "commits", when the feeder last read it */
	FullTransactionId idle_xid; /* the next xid when it last had no use for a feeder */
	TimestampTz notify_round;	/* see worker/feeder/notify_survey.c */
	PulsarHealth health;		/* except that committing backends count their messages here */

	/* Backends write these.  A process is stored as its PGPROC number + 1, with 0 for none. */
	int holders;   /* the transactions that hold messages, or have suspended the subscription */
	int consumer;  /* the last process to consume() in a transaction that is still open */
	int seeker;	   /* the process that has suspended the subscription, to seek or drop it */
	bool outdated; /* a seek or drop has committed; the feeder must unload the partitions */
	bool dropped;  /* not known to exist since a drop; attaching would create it on a broker */
	TransactionId moved_by; /* the last to migrate it here, after every earlier consumer */
	bool at_gap_limit;		/* the latest take stopped at the limit on gaps */
	uint32 rotation;		/* modulo the partition count, the partition to try first */

	/*
	 * Index + 1 of a partition that was skipped because its next message must be retried in a
	 * smaller batch; 0 if none.
	 */
	int skipped_partition;

	dsa_pointer watches; /* a list with an item for each pipe; see pipe_assignment.c */

	int64 leased;		   /* the messages that are in state PULSAR_LEASED */
	uint64 last_lease_id;  /* the latest lease id given to a call of receive() */
	TimestampTz used_at;   /* the feeder detaches when this has grown old */
	uint64 commits;		   /* counts the commits that have consumed; the feeder adds its own */
	XLogRecPtr commit_lsn; /* every done message was committed at or before this */

	/* Written by whichever process makes a message a pending dead letter. */
	bool dead_letter_pending; /* there may be such a message; the feeder clears the flag */
	uint32 cause_count;		  /* counts all the causes that were ever noted */
	PulsarDeadLetterCause causes[PULSAR_DEAD_LETTER_CAUSES]; /* a ring of the latest causes */

	/* How the messages fare with their consumers.  A stall means that some fail time after time. */
	PulsarHealth failures;

	/* Recording leases after a crash; see saved_state.h. */
	TimestampTz last_crash;		  /* see pulsar_last_crash(); read when partitions are loaded */
	bool after_crash;			  /* the partitions' first leases are recorded */
	int default_max_redeliveries; /* that of the last process whose lease was recorded */

	/* Save requests, by which a backend waits until the feeder has saved the ack states. */
	uint64 save_requested; /* the number of the latest request */
	uint64 save_answered;  /* the feeder has tried since this request */
	uint64 save_done;	   /* and has succeeded since this one */
	XLogRecPtr save_lsn;   /* the end of the last commit that saved anything */

	/* Sync requests, by which a backend has the feeder catch up with the log; see README.md. */
	uint64 sync_requested; /* the number of the latest request */
	uint64 sync_described; /* the partition count was checked after this request */
	uint64 sync_failed;	   /* this request met a permanent error, which is in "health" */

	char server[NAMEDATALEN];
	char name[PULSAR_MAX_NAME_LENGTH + 1];
	char topic[FLEXIBLE_ARRAY_MEMBER];
} PulsarSubscription;

/* Finds a subscription of this database.  Returns NULL if there is none and "create" is false. */
extern PulsarSubscription *pulsar_subscription_find(PulsarSubscriptionRef name, bool create);

/*
 * Call this before checking that a subscription exists, and creating it.  A drop that commits in
 * between then leaves "dropped" set.
 */
extern void pulsar_subscription_reserve(PulsarSubscriptionRef name);

/* Returns NULL if there is none. */
extern PulsarSubscription *pulsar_subscription_by_token(uint64 token);

/* Returns all of this database's. */
extern List *pulsar_subscriptions(void);

/*
 * Make the subscription's feeder run: at once, or in the worker's next pass, which is within a
 * second.  Call them with no LWLock held.  They cannot fail.
 */
extern void pulsar_wake_feeder(PulsarSubscription *subscription);
extern void pulsar_alert_feeder(PulsarSubscription *subscription);

/*
 * Wakes the backends that wait for the subscription to change, and alerts its feeder.  Call it
 * without the lock.
 */
extern void pulsar_subscription_broadcast(PulsarSubscription *subscription);

/* The part of that which concerns the calls that wait for a message: it wakes only the first. */
extern void pulsar_subscription_wake_first(PulsarSubscription *subscription);

static inline PulsarSubscriptionRef
pulsar_subscription_ref(const PulsarSubscription *subscription)
{
	return (PulsarSubscriptionRef){{subscription->server, subscription->topic}, subscription->name};
}

/* "url" is NULL for the embedded engine. */
static inline uint64
pulsar_url_hash(const char *url)
{
	return url ? hash_bytes_extended((const unsigned char *) url, (int) strlen(url), 0) : 0;
}

/* The functions below need the subscription's lock: exclusively, if they change anything. */

/* The length of the partition array, or 0 if that is not loaded or is outdated. */
static inline int
pulsar_loaded_partitions(const PulsarSubscription *subscription)
{
	return subscription->partitions < 0 || subscription->outdated
			   ? 0
			   : pulsar_partition_count(subscription->partitions);
}

/*
 * Whether messages may be taken from the windows: the feeder is attached, no seek is under way, and
 * the options reflect every admin function that has committed.
 */
static inline bool
pulsar_subscription_is_current(const PulsarSubscription *subscription)
{
	return subscription->attached && subscription->seeker == 0 &&
		   subscription->revision == pg_atomic_read_u64(&pulsar_database->revisions);
}

/* The pointer is valid only while the lock is held, since adding partitions moves the array. */
static inline PulsarPartition *
pulsar_partition_by_index(const PulsarSubscription *subscription, int index)
{
	Assert(LWLockHeldByMe(unconstify(LWLock *, &subscription->lock)));
	Assert(index >= 0 && DsaPointerIsValid(subscription->partition_array));
	return (PulsarPartition *) pulsar_address(subscription->partition_array) + index;
}

/* "partition" is -1 for a topic without partitions.  Returns NULL if it is not loaded. */
static inline PulsarPartition *
pulsar_partition_by_number(const PulsarSubscription *subscription, int partition)
{
	if (subscription->outdated ||
		(partition < 0 ? subscription->partitions != 0 : partition >= subscription->partitions))
		return NULL;
	return pulsar_partition_by_index(subscription, Max(partition, 0));
}

/*
 * Between the parts of a long job: releases the lock, checks for interrupts and takes it again, in
 * the same mode.  Pointers to partitions become invalid.
 */
extern void pulsar_subscription_yield(PulsarSubscription *subscription);

/* Adds to the ranges that a job has "*visited" since it last yielded, and yields after many. */
extern void pulsar_subscription_visit(PulsarSubscription *subscription, int *visited, int ranges);

/*
 * Calls pulsar_rules_collect_done() for a whole partition, given its number, and may yield. Returns
 * false if it is not loaded.
 */
extern bool pulsar_subscription_collect_done(PulsarSubscription *subscription, int partition,
											 int process, PulsarRanges **out);

/* Whether leasing "delivery" would add a gap or a delivery range, when there are too many. */
extern bool pulsar_partition_at_gap_limit(const PulsarSubscription *subscription,
										  const PulsarPartition *partition,
										  const PulsarDeliveryRange *delivery);

/* Counts the messages that are held under a lease of receive(). */
extern int64 pulsar_subscription_count_receipts(const PulsarSubscription *subscription);

/* Notes for pulsar.status that messages have failed; with "again", not for the first time. */
extern void pulsar_subscription_note_failure(PulsarSubscription *subscription,
											 const PulsarError *error, bool again);

/* Notes that a message which had failed is done, so that the failures no longer show as a stall. */
extern void pulsar_subscription_note_progress(PulsarSubscription *subscription);

/* What pulsar.status shows: the feeder's trouble if it has any, and otherwise the consumers'. */
extern PulsarHealth pulsar_subscription_health(const PulsarSubscription *subscription);

/* Tells the feeder that a message is now pending as a dead letter, and why. */
extern void pulsar_subscription_note_dead_letter(PulsarSubscription *subscription,
												 PulsarMessageId id, const PulsarError *cause);

#endif
