/*
 * producer.h
 *	  Sending entries to one partition, in order, until each is stored.
 */
#ifndef PULSAR_PRODUCER_H
#define PULSAR_PRODUCER_H

#include "client/handle.h"
#include "client/send.h"
#include "wire/registration.h"

/*
 * A producer's entries that await an answer.  A broker stops reading a connection at 1,000.  The
 * search of a tail relies on this bound, so no later version may raise it.
 */
#define PULSAR_MAX_IN_FLIGHT 500

typedef struct PulsarProducer
{
	PulsarHandle handle;
	char *name; /* NULL to let the broker choose, if it will send nothing */
	const PulsarSendLimits *limits;
	bool persistent;

	/* The owner may point this at its variable that holds the schema to attach with, or NULL. */
	const PulsarRegistration *const *schema;
	int64 expected_version; /* the schema's known version at the last attach, if any */
	int64 schema_version;	/* the version that the broker returned at that attach */

	dlist_head sent;		 /* PulsarSends that await a receipt */
	dlist_head queued;		 /* PulsarSends to send, all later than those in "sent" */
	int in_flight;			 /* length of "sent" */
	int64 pending_messages;	 /* messages in "sent" */
	TimestampTz progress_at; /* the send timeout counts from here */
	int timeouts;			 /* send timeouts since both lists were last empty */

	bool deduplicated; /* the broker remembered the name at the last attach, so resends are safe */
	int64 broker_mark; /* the highest sequence id that the broker is known to have accepted */
	bool resuming;	   /* nothing above broker_mark was sent since an interruption */
	int64 begun_id; /* sequence id of the last entry above broker_mark to begin a message, or -1 */
	TimestampTz begun_at; /* when that entry was sent */

	int largest_accepted;	   /* size of the largest entry stored since attaching or a refusal */
	TimestampTz stored_at;	   /* time of the last receipt, or 0 */
	PulsarGuarantee guarantee; /* what the broker's deduplication gives */
	bool tests_deduplication;  /* the owner sets this to have "guarantee" found out */
	PulsarError refusal;	   /* once set, queued entries are rejected instead of sent */
} PulsarProducer;

/* Creates a detached producer.  "limits" must outlive it, and may change between polls. */
extern PulsarProducer *pulsar_producer_open(PulsarClient *client, const char *topic,
											const char *name, const PulsarSendLimits *limits);

/*
 * Queues an entry.  Sequence ids must rise.  An entry that is sent again must have the same
 * sequence ids and messages as before.
 */
extern void pulsar_producer_send(PulsarProducer *producer, PulsarSend *send);

/* Removes and returns the last queued entry, or NULL. */
extern PulsarSend *pulsar_producer_take_back(PulsarProducer *producer);

static inline bool
pulsar_producer_is_idle(PulsarProducer *producer)
{
	return producer->in_flight == 0 && dlist_is_empty(&producer->queued);
}

/* Advances the attempt to attach, and sends queued entries.  Returns true if attached. */
extern bool pulsar_producer_poll(PulsarProducer *producer);

/* Whether the producer is about to learn if the broker deduplicates, by attaching again. */
extern bool pulsar_producer_probing(const PulsarProducer *producer);

/* Forgets all queued and sent entries, which may still be stored, and clears any refusal. */
extern void pulsar_producer_clear(PulsarProducer *producer);

extern void pulsar_producer_close(PulsarProducer *producer);

#endif
