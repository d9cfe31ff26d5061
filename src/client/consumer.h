/*
 * consumer.h
 *	  Receiving the entries of one partition, through a subscription or as a reader.
 */
#ifndef PULSAR_CONSUMER_H
#define PULSAR_CONSUMER_H

#include "client/handle.h"
#include "wire/entry.h"
#include "wire/range.h"

typedef struct PulsarConsumerOptions
{
	const char *subscription; /* in UTF-8; NULL for a reader */
	PulsarPosition start;	  /* of a reader; the entry that it names is delivered */
	bool from_latest;		  /* where a subscription starts, if this creates it */
	bool may_create_topic;
} PulsarConsumerOptions;

typedef struct PulsarConsumer
{
	PulsarHandle handle;
	PulsarConsumerOptions options; /* "start" may be changed for the next attachment */
	int64 attachments;			   /* each starts delivery afresh */
	List *entries;				   /* received, oldest first */
	int taken;					   /* how many of them have been taken */
	int64 queued_bytes;
	int64 permits;	/* the broker's balance, less what is on its way to us */
	int entry_size; /* what to expect of the next one; 0 before the first */
	PulsarRequest last_id;
	PulsarRequest stats;
} PulsarConsumer;

extern PulsarConsumer *pulsar_consumer_open(PulsarClient *client, const char *topic,
											const PulsarConsumerOptions *options);

/* Says whether it is attached.  Asks for entries while fewer than "room" bytes are untaken. */
extern bool pulsar_consumer_poll(PulsarConsumer *consumer, int64 room);

/* The next entry, or NULL.  Taking one makes it the caller's to pfree. */
extern PulsarEntry *pulsar_consumer_peek(const PulsarConsumer *consumer);
extern PulsarEntry *pulsar_consumer_take(PulsarConsumer *consumer);

/*
 * Asks for the bounds, unless it has already; true when they have come.  The question lapses if
 * the consumer is detached.  It must be attached, as for acknowledging.
 */
extern bool pulsar_consumer_bounds(PulsarConsumer *consumer, PulsarBounds *bounds);

/* Acknowledges entries "first" to "last" of a ledger; or everything up to an entry. */
extern void pulsar_consumer_ack(PulsarConsumer *consumer, int64 ledger, int64 first, int64 last);
extern void pulsar_consumer_ack_through(PulsarConsumer *consumer, int64 ledger, int64 entry);

extern void pulsar_consumer_close(PulsarConsumer *consumer);

#endif
