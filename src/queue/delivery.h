/*
 * delivery.h
 *	  The states of messages, and delivery ranges: consecutive messages in the same state.
 *
 * Times are Unix milliseconds.  README.md has the transitions.
 */
#ifndef PULSAR_QUEUE_DELIVERY_H
#define PULSAR_QUEUE_DELIVERY_H

#include "wire/subscription.h"

typedef enum PulsarDeliveryState
{
	PULSAR_NEW,		   /* never taken */
	PULSAR_DONE,	   /* consumed, skipped or stored as a dead letter */
	PULSAR_RETURNED,   /* taken before, and free again */
	PULSAR_IN_BACKOFF, /* failed, and not free until its back-off is over */
	PULSAR_LEASED,	   /* held by a transaction */
	PULSAR_RECEIVED,   /* held by whoever has its receipt, until the lease expires */
	PULSAR_ACKING,	   /* held by an open transaction that has called ack() with the receipt */
	PULSAR_DEAD_LETTER_PENDING /* given up on; the feeder will store it as a dead letter */
} PulsarDeliveryState;

/* Sets of states, as bit masks. */
#define PULSAR_STATE_BIT(state) (1 << (state))
#define PULSAR_FREE (PULSAR_STATE_BIT(PULSAR_NEW) | PULSAR_STATE_BIT(PULSAR_RETURNED))
#define PULSAR_UNHELD (PULSAR_FREE | PULSAR_STATE_BIT(PULSAR_IN_BACKOFF))
#define PULSAR_HELD                                                                                \
	(PULSAR_STATE_BIT(PULSAR_LEASED) | PULSAR_STATE_BIT(PULSAR_RECEIVED) |                         \
	 PULSAR_STATE_BIT(PULSAR_ACKING))
#define PULSAR_NOT_DONE (PULSAR_UNHELD | PULSAR_HELD | PULSAR_STATE_BIT(PULSAR_DEAD_LETTER_PENDING))

/*
 * The hash of a message's key.  Keys whose hashes collide are handed out as if they were one key,
 * which costs only concurrency.
 */
typedef uint16 PulsarKeyHash;

#define PULSAR_KEY_HASHES 16384
#define PULSAR_NO_KEY 0 /* for a message without a key, which is never blocked */

/* Keeps the lease id of another server apart from those that a subscription gives out itself. */
#define PULSAR_MOVED_LEASE (UINT64CONST(1) << 63)

/*
 * Who holds a lease: a transaction at some nesting level or, if "lease_id" is not 0, one call of
 * receive().
 */
typedef struct PulsarLeaseHolder
{
	int process;	 /* the PGPROC number of the transaction's backend */
	int level;		 /* the transaction's nesting level */
	uint64 lease_id; /* numbers the calls of receive(); 0 for a transaction's lease */
	int64 since;	 /* when the lease began */
	int64 until;	 /* when a lease of receive() expires, or a back-off ends */

	/*
	 * If not 0, the lease is recorded on disk, so that a crash counts against its messages.  They
	 * then get this batch limit.
	 */
	int crash_limit;

	/* The message is not due, so the lease holds up no other, and its rollback is no failure. */
	bool cancelling;
} PulsarLeaseHolder;

/*
 * Consecutive messages in the same state.  A range that has a lease id, is replayed or is pending
 * as a dead letter is always a single message.
 */
typedef struct PulsarDeliveryRange
{
	PulsarRange range;
	PulsarLeaseHolder holder; /* the present holder, or that of a lease that has expired */
	int redeliveries;		  /* how often each message has failed */
	int batch_limit;		  /* if not 0, the most messages that the holder may have in all */
	PulsarKeyHash key;		  /* the message's key, if received from a key_shared subscription */
	uint8 state;			  /* a PulsarDeliveryState */
	bool keyed;	   /* the keys were known when it was leased, so only those keys are blocked */
	bool replayed; /* the message comes from a dead letter or the schedule, and not from the log */
	bool suspect;  /* it was held during a crash, so every later lease of it is recorded */
	bool aside;	   /* a pipe lets later messages overtake it while it is in backoff */
	bool
		early; /* it was freed from the schedule to be removed, and the feeder has not offered it */
} PulsarDeliveryRange;

static inline bool
pulsar_delivery_in(const PulsarDeliveryRange *delivery, int states)
{
	return (PULSAR_STATE_BIT(delivery->state) & states) != 0;
}

/* Whether the transaction that runs in "process" holds the messages. */
static inline bool
pulsar_delivery_held_by(const PulsarDeliveryRange *delivery, int process)
{
	return (delivery->state == PULSAR_LEASED || delivery->state == PULSAR_ACKING) &&
		   delivery->holder.process == process;
}

/* Whether the messages have failed, and are waiting in turn for a retry or a dead letter. */
static inline bool
pulsar_delivery_is_waiting(const PulsarDeliveryRange *delivery)
{
	return (delivery->state == PULSAR_IN_BACKOFF && !delivery->aside) ||
		   delivery->state == PULSAR_DEAD_LETTER_PENDING;
}

/* Whether the messages have failed, were set aside or were given up on. */
static inline bool
pulsar_delivery_has_failed(const PulsarDeliveryRange *delivery)
{
	return delivery->redeliveries > 0 || delivery->aside ||
		   delivery->state == PULSAR_DEAD_LETTER_PENDING;
}

/* Whether the messages are held under a lease that is recorded on disk. */
static inline bool
pulsar_delivery_is_recorded(const PulsarDeliveryRange *delivery)
{
	return delivery->holder.crash_limit != 0 && pulsar_delivery_in(delivery, PULSAR_HELD);
}

/* Whether anything about the messages must survive a restart. */
static inline bool
pulsar_delivery_is_saved(const PulsarDeliveryRange *delivery)
{
	return delivery->state != PULSAR_DONE &&
		   (delivery->redeliveries > 0 || pulsar_delivery_is_recorded(delivery));
}

/*
 * Whether the messages are suspects that are down to batches of one.  A crash ends every lease at
 * once, so it can be blamed on one of them only if a subscription hands out one at a time.
 */
static inline bool
pulsar_delivery_is_isolated(const PulsarDeliveryRange *delivery)
{
	return delivery->suspect && delivery->batch_limit == 1;
}

static inline bool
pulsar_range_is_empty(PulsarRange range)
{
	return !pulsar_before(range.start, range.end);
}

/* The least range that covers both.  Either may be empty. */
static inline PulsarRange
pulsar_range_cover(PulsarRange a, PulsarRange b)
{
	if (pulsar_range_is_empty(a) || pulsar_range_is_empty(b))
		return pulsar_range_is_empty(a) ? b : a;
	return (PulsarRange){pulsar_earlier(a.start, b.start), pulsar_later(a.end, b.end)};
}

#endif
