/*
 * producer.h
 *	  Sending entries to one partition, in order, until each is stored.
 */
#ifndef PULSAR_PRODUCER_H
#define PULSAR_PRODUCER_H

#include "client/handle.h"
#include "client/send.h"
#include "wire/registration.h"

typedef struct PulsarProducer
{
	PulsarHandle handle;
	char *name; /* NULL for one of the broker's choosing */
	const PulsarSendLimits *limits;
	bool persistent;

	/* The opener may point this at where it keeps the schema to attach with, if any. */
	const PulsarRegistration *const *schema;
	int64 expected_version; /* that the schema had when it last attached, if any */
	int64 schema_version;	/* that the broker then gave it */

	dlist_head sent;   /* awaiting receipts */
	dlist_head queued; /* all later than those */
	int in_flight;
	int64 pending_messages; /* in those entries */
	TimestampTz progress_at;
	int timeouts; /* since everything was last answered */

	int64 broker_mark; /* the highest id that the broker is known to have accepted */
	bool resuming;	   /* nothing above the mark has been sent since an interruption */
	int64 begun_id;	   /* the last entry above the mark to begin a message, or -1 */
	TimestampTz begun_at;

	int largest_accepted;  /* bytes */
	TimestampTz stored_at; /* of the last receipt, or 0 */
	PulsarGuarantee guarantee;
	PulsarError refusal; /* once set, entries are returned rather than sent */
} PulsarProducer;

/* "limits" must outlive the producer, and may change between polls. */
extern PulsarProducer *pulsar_producer_open(PulsarClient *client, const char *topic,
											const char *name, const PulsarSendLimits *limits);

/* Sequence ids must rise.  An entry sent again must have the ids and messages that it had. */
extern void pulsar_producer_send(PulsarProducer *producer, PulsarSend *send);

/* Says whether it is attached. */
extern bool pulsar_producer_poll(PulsarProducer *producer);

/* Whether it is about to learn the guarantee. */
extern bool pulsar_producer_probing(const PulsarProducer *producer);

/* Forgets every entry, whatever becomes of it, and any refusal. */
extern void pulsar_producer_clear(PulsarProducer *producer);

extern void pulsar_producer_close(PulsarProducer *producer);

#endif
