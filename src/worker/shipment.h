/*
 * shipment.h
 *	  A claim with its entries, on their way to a log; and its effects on the tables.
 */
#ifndef PULSAR_SHIPMENT_H
#define PULSAR_SHIPMENT_H

#include "worker/batcher.h"

/* It lives in its own context, which is at first a child of the current one. */
typedef struct PulsarShipment
{
	MemoryContext context;
	PulsarClaim claim;
	List *parcels;
	int messages;
	int64 bytes; /* of memory */
	TimestampTz enqueued_at;
	bool full;			   /* there were more rows than it could take */
	XLogRecPtr commit_lsn; /* of the claim */
	bool dispatched;	   /* its parcels are with the writers */
} PulsarShipment;

/*
 * Gathers the ripe rows from "*from" on that are in none of the "others", under the claim "terms",
 * and moves "*from" to the first row that it leaves.  NULL if there are none.  Writes nothing.
 */
extern PulsarShipment *pulsar_shipment_gather(PulsarPlace place, const PulsarClaim *terms,
											  const PulsarOutboxTail *tail, const List *others,
											  PulsarOutboxKey *from);

/* Rebuilds the shipment of a stored claim. */
extern PulsarShipment *pulsar_shipment_load(PulsarPlace place, const PulsarClaim *claim);

/* Whether every parcel is stored; or with "or_returned", stored or returned. */
extern bool pulsar_shipment_finished(const PulsarShipment *shipment, bool or_returned);

/* Deletes its rows, and writes the messages that were returned as a new one of "generation". */
extern void pulsar_shipment_clear_rows(PulsarPlace place, const PulsarShipment *shipment,
									   int32 generation);

#endif
