/*
 * batcher.h
 *	  Turning the messages of a claim into entries for each partition.
 */
#ifndef PULSAR_SHIPPER_BATCHER_H
#define PULSAR_SHIPPER_BATCHER_H

#include "log/log.h"
#include "tables/claim.h"
#include "tables/outbox_data.h"

/* An entry that is waiting to be stored in its partition. */
typedef struct PulsarPendingEntry
{
	PulsarSend send;
	int partition_index; /* from 0, even if the topic is not partitioned */
	int raw_size;		 /* before compression */
	const struct PulsarPendingEntry *previous_chunk;
} PulsarPendingEntry;

/* The entry that holds a message (the last chunk, if it is chunked), and its position there. */
typedef struct PulsarMessageLocation
{
	const PulsarPendingEntry *entry;
	int batch_index; /* -1 unless the entry is a batch */
} PulsarMessageLocation;

/* All the entries of one claim. */
typedef struct PulsarEntrySet
{
	List *entries; /* of PulsarPendingEntry, in sending order within each partition */
	PulsarMessageLocation *locations; /* one for each message, in outbox order */
	int messages;
	bool several_keys;	/* the messages differ in their keys or ordering keys */
	int64 sequence_ids; /* summed over partitions; each starts at the claim's first id */
} PulsarEntrySet;

/*
 * Builds the entries for "count" packed messages, and allocates them in "context".  "enqueued_at"
 * is when the first message was written to the outbox.  "schemas" has each message's schema or
 * NULL, and may itself be NULL if no message has a schema.
 */
extern PulsarEntrySet pulsar_build_entries(const PulsarClaim *claim, PulsarBytes messages,
										   int count, const PulsarRegistration *const *schemas,
										   TimestampTz enqueued_at, MemoryContext context);

/* An outbox row that is to be one batch. */
typedef struct PulsarRowBatch
{
	PulsarCompressed messages;
	int count;
	const PulsarRegistration *schema; /* or NULL */
} PulsarRowBatch;

/*
 * Builds an entry around each PulsarRowBatch, for a topic of one partition.  "count" is the sum of
 * their counts.  The messages get no sequence ids of their own.  We can work those out from the
 * entry's, but other clients do not, so this is only for the embedded engine.
 */
extern PulsarEntrySet pulsar_wrap_batches(const PulsarClaim *claim, const List *batches, int count,
										  TimestampTz enqueued_at, MemoryContext context);

/* Returns whether the message's entry, or every one of its chunks, is stored. */
extern bool pulsar_message_is_stored(PulsarMessageLocation location);

#endif
