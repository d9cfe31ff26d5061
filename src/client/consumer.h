/*
 * consumer.h
 *	  Receiving the entries of one partition, through a subscription or as a reader.
 */
#ifndef PULSAR_CONSUMER_H
#define PULSAR_CONSUMER_H

#include "client/namespace_rules.h"
#include "wire/entry.h"

/* What a broker reads at a time, by default: dispatcherMaxReadBatchSize and ...SizeBytes. */
#define PULSAR_BROKER_READ_ENTRIES 100
#define PULSAR_BROKER_READ_BYTES (INT64CONST(5) * 1024 * 1024)

/* A reader's type is exclusive if the namespace allows that, and is changed if not. */
typedef struct PulsarConsumer
{
	PulsarHandle handle;
	PulsarConsumerOptions options; /* the owner may change "start" for the next attachment */
	int64 attachments;			   /* counts the times that delivery has started afresh */
	List *entries;				   /* received, oldest first */
	int taken;					   /* number of "entries" already taken */
	bool out_of_order;			   /* an entry was put ahead of others; the owner may clear this */
	int64 queued_bytes;			   /* memory held by the entries not yet taken */
	int64 permits;				   /* permits granted, less the messages received */
	int entry_size;				   /* estimated size of the next entry; 0 before the first */
	int message_size;			   /* likewise, for each of their messages */
	bool standing_by;			   /* a failover subscription has another active consumer */
	bool sought;				   /* a seek succeeded; the next attachment must reuse its cursor */
	bool resumed;				   /* the current attachment is the first after a seek */
	uint64 missing_key_version; /* the keyring's version when an entry first lacked its key, or 0 */
	char random_name[48];		/* default name of the consumer, and of a reader's subscription */
	PulsarAdaptation adaptation;
	PulsarRequest last_id;
	PulsarRequest stats;
	PulsarRequest seek;
} PulsarConsumer;

/* Creates a detached consumer.  The strings in "options" must outlive it. */
extern PulsarConsumer *pulsar_consumer_open(PulsarClient *client, const char *topic,
											const PulsarConsumerOptions *options);

/* Advances the attempt to attach.  Returns true if the consumer is attached. */
extern bool pulsar_consumer_poll(PulsarConsumer *consumer);

/*
 * Grants the broker permits to fill the queue to about "room" bytes.  "messages" caps the
 * outstanding permits, unless it is -1.  The consumer must be attached.
 */
extern void pulsar_consumer_flow(PulsarConsumer *consumer, int64 room, int64 messages);

/* Grants so many more permits.  The consumer must be attached. */
extern void pulsar_consumer_grant(PulsarConsumer *consumer, int64 permits);

/*
 * Moves the cursor to the start of an entry.  Call this instead of pulsar_consumer_poll() until it
 * returns true.  The broker then detaches all consumers of the subscription.  A failure shows in
 * the handle's error, and is retried.
 */
extern bool pulsar_consumer_seek(PulsarConsumer *consumer, PulsarSeek to);

/*
 * Both return the oldest received entry, or NULL.  Taking removes the entry from the queue and
 * decrypts it if we have its key; the caller must pfree it.
 */
extern PulsarEntry *pulsar_consumer_peek(const PulsarConsumer *consumer);
extern PulsarEntry *pulsar_consumer_take(PulsarConsumer *consumer);

/*
 * Asks the broker for the cursor's position and the partition's end.  Call this until it returns
 * true, having set "result".  The consumer must be attached, and detaching abandons the request.
 */
extern bool pulsar_consumer_cursor_stats(PulsarConsumer *consumer, PulsarCursorStats *result);

/*
 * Acknowledge the entries "first" to "last" of a ledger; or, cumulatively, everything up to and
 * including "entry".  The consumer must be attached.
 */
extern void pulsar_consumer_ack(PulsarConsumer *consumer, int64 ledger, int64 first, int64 last);
extern void pulsar_consumer_ack_through(PulsarConsumer *consumer, int64 ledger, int64 entry);

/*
 * Acknowledges the messages of a batch whose bits in entry->unacknowledged are clear.  A broker may
 * ignore or forget such an acknowledgement.
 */
extern void pulsar_consumer_ack_part(PulsarConsumer *consumer, const PulsarEntry *entry);

extern void pulsar_consumer_close(PulsarConsumer *consumer);

#endif
