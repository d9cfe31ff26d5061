/*
 * subscription.h
 *	  A subscription in shared memory: where the worker's feeder meets the backends that consume.
 *
 * To a broker the database is one consumer.  The feeder puts what it receives in a window, and
 * backends lease messages from there until their transactions end.
 */
#ifndef PULSAR_SUBSCRIPTION_H
#define PULSAR_SUBSCRIPTION_H

#include "access/transam.h"

#include "queue/rules.h"
#include "store/cursor.h"
#include "store/shared.h"
#include "wire/name.h"

/* A backend that waits renews "used_at" this often, and starts the worker if it is gone. */
#define PULSAR_WAITER_PULSE_MS 500

/* Entries in the order of delivery; see window.c. */
typedef struct PulsarWindow
{
	dsa_pointer head;
	dsa_pointer tail;
	dsa_pointer next_free; /* no entry before this has a free message that is due */
	int64 next_due;		   /* Unix ms at which one of those comes due; or 0 */
	int64 bytes;
	bool incomplete; /* it has let go of entries that are leased */
	bool stale;		 /* a lease on those ended, so the feeder must fetch them again */
} PulsarWindow;

typedef struct PulsarPartition
{
	dsa_pointer ranges; /* the states of its messages; see rules.h */
	int64 publish_time; /* no message that was ever leased is later */
	FullTransactionId last_committer;
	uint64 commits; /* the subscription's count, at the last that touched this partition */
	int64 beyond;	/* an estimate of the messages that have yet to reach the window */
	PulsarWindow window;
} PulsarPartition;

/* It lasts as long as its database's struct.  All but the names and "next" is guarded by "lock". */
typedef struct PulsarSubscription
{
	dsa_pointer next;
	LWLock lock;
	ConditionVariable changed; /* for backends that wait for messages or for a holder */

	/* The feeder sets these, having read the cursor rows. */
	int partitions; /* -1 until then */
	dsa_pointer partition_array;
	bool attached;
	bool ready; /* the log has accepted us on every partition */
	PulsarProgress progress;

	/* Backends set these. */
	int holders;	 /* transactions with leases */
	int consumer;	 /* the process among them that consumes in order, plus 1; or 0 */
	uint32 rotation; /* the partition to try first */
	int64 leased;	 /* messages */
	TimestampTz used_at;
	uint64 takes; /* rises when leases begin or end, so that the feeder sweeps */
	uint64 commits;
	XLogRecPtr commit_lsn; /* all that is done was committed by here */

	/* A backend asks the feeder to catch up with the log, and waits for the same number. */
	uint64 sync_requested;
	uint64 sync_answered;
	uint64 sync_failed;		  /* with a lasting error, which is in "progress" */
	uint64 describe_requests; /* a backend has seen partitions that are not loaded */

	char server[NAMEDATALEN];
	char name[PULSAR_MAX_NAME_LENGTH + 1];
	char topic[FLEXIBLE_ARRAY_MEMBER];
} PulsarSubscription;

/* NULL if there is none and "create" is false. */
extern PulsarSubscription *pulsar_subscription_find(PulsarSubscriptionName name, bool create);

/* Frees a list of them that no process can reach. */
extern void pulsar_subscription_free_all(dsa_pointer list);

static inline PulsarSubscriptionName
pulsar_subscription_name(const PulsarSubscription *subscription)
{
	return (PulsarSubscriptionName){{subscription->server, subscription->topic},
									subscription->name};
}

/* For the rest, the caller holds the subscription's lock: exclusively, if it changes anything. */

/* 0 until it is loaded. */
static inline int
pulsar_subscription_width(const PulsarSubscription *subscription)
{
	return subscription->partitions < 0 ? 0 : pulsar_partition_count(subscription->partitions);
}

static inline PulsarPartition *
pulsar_subscription_partition(const PulsarSubscription *subscription, int index)
{
	return (PulsarPartition *) pulsar_address(subscription->partition_array) + index;
}

/* By its number rather than its index; NULL if that is not loaded. */
static inline PulsarPartition *
pulsar_subscription_numbered(const PulsarSubscription *subscription, int partition)
{
	if (partition < 0 ? subscription->partitions != 0 : partition >= subscription->partitions)
		return NULL;
	return pulsar_subscription_partition(subscription, Max(partition, 0));
}

static inline PulsarRanges *
pulsar_partition_ranges(const PulsarPartition *partition)
{
	return pulsar_address(partition->ranges);
}

/* The ranges, with room for two more.  Earlier pointers to them become invalid. */
extern PulsarRanges *pulsar_partition_grow(PulsarPartition *partition);

extern void pulsar_partition_mark_done(PulsarPartition *partition, PulsarPosition start,
									   PulsarPosition end);

/* Adds partitions up to "partitions", with their cursors, which are indexed as the partitions are.
 */
extern void pulsar_subscription_load(PulsarSubscription *subscription, int partitions,
									 const PulsarCursor *cursors);

/* Whether a feeder serves it, and so whether it has a share of the buffer.  Without, it has no
 * windows. */
extern void pulsar_subscription_set_attached(PulsarSubscription *subscription, bool attached);

/* Forgets every partition.  There must be no holder. */
extern void pulsar_subscription_unload(PulsarSubscription *subscription);

#endif
