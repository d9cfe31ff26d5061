/*
 * take.h
 *	  Leasing the next messages of a subscription.
 */
#ifndef PULSAR_TAKE_H
#define PULSAR_TAKE_H

#include "queue/subscription.h"

/* What one call of consume() or receive() asks for. */
typedef struct PulsarDemand
{
	int64 wanted;	/* messages */
	int64 lease_ms; /* 0 to lease to the transaction */

	/* What the call has received, and when the first of its leases ends; zero at first. */
	PulsarLoad load;
	int64 until;
} PulsarDemand;

/* Its dealings with one subscription. */
typedef struct PulsarSource
{
	PulsarSubscription *subscription;
	uint64 request; /* its latest, to catch up; 0 if none */
	uint64 ticket;	/* 0 until it has received something */
} PulsarSource;

/* Messages "first" to before "end" of an entry. */
typedef struct PulsarSpan
{
	int first;
	int end;
	int redeliveries;
} PulsarSpan;

/* The messages that were leased from one entry. */
typedef struct PulsarPortion
{
	int partition;
	PulsarEntry entry; /* its data is absent if it must be read from where it is stored */
	bool replayed;
	List *spans;
} PulsarPortion;

typedef struct PulsarTake
{
	List *portions;

	/* If there are none, why. */
	bool settled; /* there is nothing free, as of the request */
	bool busy;	  /* another holds the subscription */
	bool unseen;  /* there are messages behind a commit that the active snapshot cannot see */
	bool sated;	  /* the taker may have no more: a message has failed before, or a lease is over */
	int64 next_due; /* Unix ms at which that may change by itself; or 0 */
} PulsarTake;

/* Leases some of the free messages, in order.  It waits only for a seek. */
extern PulsarTake pulsar_take_messages(PulsarSource *source, PulsarDemand *demand);

/* Offers the window a portion's entry, which had to be read, so that the next taker need not. */
extern void pulsar_take_restock(PulsarSubscription *subscription, const PulsarPortion *portion,
								const PulsarEntry *entry);

/* Makes the messages of a portion done, since the log no longer has them. */
extern void pulsar_take_write_off(PulsarSubscription *subscription, const PulsarPortion *portion);

#endif
