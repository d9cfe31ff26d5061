/*
 * lease.h
 *	  The messages that this backend's transaction has taken.
 */
#ifndef PULSAR_LEASE_H
#define PULSAR_LEASE_H

#include "queue/subscription.h"
#include "wire/entry.h"

/* Leased messages "first" to before "end" of one entry. */
typedef struct PulsarPortion
{
	int partition;
	PulsarEntry entry; /* its data is absent if it must be read from the log */
	int first;
	int end;
	int redeliveries;
} PulsarPortion;

typedef struct PulsarTake
{
	List *portions;
	int64 messages;
	bool busy;		 /* another transaction holds the subscription */
	bool unseen;	 /* there are messages behind a commit that the active snapshot cannot see */
	int64 next_due;	 /* Unix ms at which a delayed message comes due; or 0 */
	uint64 answered; /* the subscription's sync_answered, as of this take */
} PulsarTake;

/* Leases some of the free messages, in order, and at most "limit".  Does not wait. */
extern PulsarTake pulsar_lease_take(PulsarSubscription *subscription, int64 limit);

/* Leases one message, unless it is done or leased already. */
extern bool pulsar_lease_claim(PulsarSubscription *subscription, int partition, PulsarRange message,
							   int64 publish_time);

/*
 * Adds what is done, or leased by this transaction.  False if the subscription is not loaded, in
 * which case its cursor rows say what is done.
 */
extern bool pulsar_lease_gone(PulsarSubscription *subscription, int partition, PulsarRanges **gone);

extern int pulsar_lease_redeliveries(PulsarSubscription *subscription, int partition,
									 PulsarPosition position);

extern bool pulsar_lease_any(void);

/* For the transaction callbacks.  Only the first can fail. */
extern void pulsar_lease_pre_commit(void);
extern void pulsar_lease_commit(void);
extern void pulsar_lease_subcommit(int level);
extern void pulsar_lease_abort(int level);

#endif
