/*
 * take.h
 *	  Leasing the next free messages of a subscription.  One such step is called a take.
 */
#ifndef PULSAR_QUEUE_TAKE_H
#define PULSAR_QUEUE_TAKE_H

#include "queue/subscription.h"

/* What one call of consume() or receive() asks for, from all its topics together. */
typedef struct PulsarDemand
{
	int64 wanted;	/* how many more messages; falls as they are taken */
	int64 lease_ms; /* the length of receive()'s lease; 0 to lease to the transaction */

	/* What receive() has taken so far, and the Unix ms when its first lease ends; 0 at first. */
	PulsarLeaseCount held;
	int64 until;
} PulsarDemand;

/* One subscription that the call takes from. */
typedef struct PulsarTakeSource
{
	PulsarSubscription *subscription;
	uint64 request;	 /* the number of the call's latest sync request; 0 if none */
	uint64 lease_id; /* given to a call of receive() at its first take; 0 until then */
} PulsarTakeSource;

/* Messages "first" up to but not including "end" of an entry. */
typedef struct PulsarLeasedSpan
{
	int first;
	int end;
	int redeliveries;
} PulsarLeasedSpan;

/* The messages that a take has leased from one entry. */
typedef struct PulsarLeasedEntry
{
	int partition;
	PulsarEntry entry; /* a local copy; if its data is NULL, the caller must fetch it */
	bool replayed;	   /* it comes from a dead letter, and not from the log */
	List *spans;	   /* PulsarLeasedSpan, in order */
} PulsarLeasedEntry;

typedef struct PulsarTakeResult
{
	List *entries; /* PulsarLeasedEntry, in order for each partition */
	bool recorded; /* the caller must have the feeder save the leases before it uses them */

	/* If nothing was leased, these say why. */
	bool caught_up;		   /* the feeder has answered the sync request, and nothing can be taken */
	bool withheld;		   /* but the log has more, and is slow to deliver it */
	bool busy;			   /* another consumer holds the exclusive subscription */
	bool invisible_commit; /* messages follow a commit that the active snapshot cannot see */
	bool key_shared;	   /* the subscription's type, under which other keys may still be free */
	bool at_limit; /* the caller has reached a batch limit, or its first lease has expired */
	bool holding;  /* its transaction holds keys or partitions, so it may take what others cannot */
	int64 next_due; /* Unix ms at which a delay, lease or back-off next ends; 0 if none */
} PulsarTakeResult;

/*
 * Leases some of the free messages, in order, and updates "demand".  Call it again for more.  It
 * does not wait for messages, but it does wait for a seek to end, and can be interrupted.
 */
extern PulsarTakeResult pulsar_take_messages(PulsarTakeSource *source, PulsarDemand *demand);

/*
 * Whether a call that holds nothing could take a message now.  As a take does, it goes past the
 * entries whose keys are blocked, and sets "*wants_more" if the feeder should then fetch others.
 */
extern bool pulsar_take_is_possible(PulsarSubscription *subscription, bool *wants_more);

/* Offers the window an entry that the caller had to fetch, so that the next consumer need not. */
extern void pulsar_take_restore_data(PulsarSubscription *subscription,
									 const PulsarLeasedEntry *leased, const PulsarEntry *entry);

/* Makes leased messages done without delivering them, because their entry is no longer stored. */
extern void pulsar_take_skip_missing(PulsarSubscription *subscription,
									 const PulsarLeasedEntry *leased);

#endif
