/*
 * batcher.c
 *	  Turning the messages of a claim into entries.
 *
 * Which message goes in which entry, and under which sequence id, must depend only on the claim and
 * its messages.  A broker drops a whole entry if it has seen the entry's first sequence id, so a
 * resend with other boundaries could lose or duplicate messages.  Stored claims outlive an upgrade,
 * so any change to these rules needs a new CLAIM_VERSION.
 *
 * Messages are routed, sorted by partition and bucket, and only then numbered, so that the sequence
 * id ranges of a partition's entries ascend and do not overlap.  A bucket is a group of keys: when
 * batching by key, each batch holds one bucket, whose name is the entry's ordering key.
 */
#include "postgres.h"

#include "base/clock.h"
#include "wire/batch.h"
#include "wire/route.h"
#include "worker/shipper/batcher.h"
#include "worker/shipper/routing.h"

typedef struct Batcher
{
	const PulsarClaim *claim;
	MemoryContext context;
	TimestampTz enqueued_at;
	int64 now;
	PulsarCodec batch_codec;
	PulsarRoutedMessage *items;
	const PulsarRegistration *const *schemas; /* one for each message; or NULL */
	PulsarEntrySet entry_set;

	/* The partition and bucket whose entries are being built. */
	int partition_index;
	int bucket;
	PulsarKeyRouting routing; /* that of all the next entry's messages, if they have the same */
	char bucket_name[sizeof(PULSAR_BUCKET_PREFIX "65535")];
	int64 next_sequence_id;

	/* Buffers that are reused for each entry. */
	StringInfoData batch;
	StringInfoData compressed;
	StringInfoData head;
} Batcher;

static const PulsarRegistration *
schema_of(const Batcher *batcher, const PulsarRoutedMessage *item)
{
	return batcher->schemas ? batcher->schemas[item->number] : NULL;
}

/* Returns an entry header with the item's metadata. */
static PulsarEntryHeader
begin_head(const Batcher *batcher, const PulsarRoutedMessage *item)
{
	PulsarEntryHeader head = {.producer_name = batcher->claim->producer_name,
							  .publish_time = batcher->now,
							  .schema = schema_of(batcher, item)};
	PulsarBytes packed = item->packed;

	pulsar_check_message(pulsar_message_take(&packed, &head.first));
	return head;
}

/* Makes the bucket's name the entry's ordering key, unless the bucket is PULSAR_NO_BUCKET. */
static void
label_with_bucket(Batcher *batcher, PulsarEntryHeader *head, int bucket)
{
	if (bucket != PULSAR_NO_BUCKET)
		head->first.ordering_key = pulsar_bytes(
			batcher->bucket_name, snprintf(batcher->bucket_name, sizeof(batcher->bucket_name),
										   PULSAR_BUCKET_PREFIX "%d", bucket));
}

/*
 * Compresses as the claim says, and notes that in "head".  The result is valid until the next call.
 */
static PulsarBytes
compress_body(Batcher *batcher, PulsarEntryHeader *head, PulsarBytes body)
{
	/* Only a batch's bytes may differ in a resend: earlier chunks of a message may be stored. */
	bool batch = head->batch_size > 0;
	PulsarCodec codec = batch ? batcher->batch_codec : batcher->claim->compression;

	head->uncompressed_size = body.size;
	if (codec == PULSAR_CODEC_NONE)
		return body;
	resetStringInfo(&batcher->compressed);
	head->codec =
		(batch ? pulsar_compress_quickly : pulsar_compress)(codec, body, &batcher->compressed);
	return pulsar_bytes_of(&batcher->compressed);
}

/* Builds the partition's next entry, and gives it its sequence ids. */
static PulsarPendingEntry *
add_entry(Batcher *batcher, PulsarEntryHeader *head, PulsarBytes payload)
{
	StringInfo start = &batcher->head;
	MemoryContext caller;
	PulsarPendingEntry *entry;
	char *data;

	head->first_sequence_id = batcher->next_sequence_id;
	resetStringInfo(start);
	pulsar_entry_append_header(start, head);

	caller = MemoryContextSwitchTo(batcher->context);
	entry = palloc(sizeof(PulsarPendingEntry) + start->len + payload.size);
	batcher->entry_set.entries = lappend(batcher->entry_set.entries, entry);
	MemoryContextSwitchTo(caller);

	data = memcpy(entry + 1, start->data, start->len);
	if (payload.size > 0)
		memcpy(data + start->len, payload.data, payload.size);
	*entry = (PulsarPendingEntry){.send = {.first_sequence_id = head->first_sequence_id,
										   .count = Max(head->batch_size, 1),
										   .entry = pulsar_bytes(data, start->len + payload.size),
										   .chunked = head->chunk_count > 1,
										   .chunk = head->chunk_id,
										   .enqueued_at = batcher->enqueued_at,
										   .routing = batcher->routing,
										   .ledger = -1,
										   .id = -1},
								  .partition_index = batcher->partition_index,
								  .raw_size = head->uncompressed_size};
	batcher->next_sequence_id += entry->send.count;
	batcher->entry_set.sequence_ids += entry->send.count;
	return entry;
}

/*
 * Splits a payload into chunks of at most "room" bytes, and returns the last chunk's entry.
 *
 * Each chunk has its own sequence id, so the broker deduplicates it like any other entry.  The
 * number of chunks depends on the compression library, which could be upgraded before a resend.  So
 * the message uses up as many ids as it would need uncompressed, and its last chunk always has the
 * last of those ids.
 */
static PulsarPendingEntry *
add_chunks(Batcher *batcher, PulsarEntryHeader *head, PulsarBytes payload, int room)
{
	PulsarPendingEntry *last = NULL;
	int skipped_ids;

	head->chunk_total_size = payload.size;
	head->chunk_count = (payload.size + room - 1) / room;
	skipped_ids = (head->uncompressed_size + room - 1) / room - head->chunk_count;
	Assert(head->chunk_count > 0 && skipped_ids >= 0);
	batcher->next_sequence_id += skipped_ids;
	batcher->entry_set.sequence_ids += skipped_ids;

	for (; head->chunk_id < head->chunk_count; head->chunk_id++)
	{
		PulsarBytes piece = PULSAR_NO_BYTES;
		PulsarPendingEntry *entry;

		(void) pulsar_take(&payload, Min(payload.size, room), &piece);
		entry = add_entry(batcher, head, piece);
		entry->previous_chunk = last;
		last = entry;
	}
	return last;
}

/* Builds the entry, or the chunks, of a message that is not in a batch. */
static void
add_unbatched(Batcher *batcher, int number)
{
	const PulsarRoutedMessage *item = &batcher->items[number];
	int chunk_bytes = batcher->claim->chunk_bytes;
	PulsarEntryHeader head = begin_head(batcher, item);
	PulsarBytes payload = compress_body(batcher, &head, head.first.payload);
	int64 room = chunk_bytes - (pulsar_entry_size_bound(&head.first) - head.first.payload.size);
	PulsarMessageLocation *location = &batcher->entry_set.locations[item->number];
	int bucket = batcher->bucket;

	location->batch_index = -1;

	/* An oversized message that is mostly metadata is not split; the broker will refuse it. */
	if (!item->oversized || chunk_bytes == 0 || room <= chunk_bytes / 2)
	{
		location->entry = add_entry(batcher, &head, payload);
		return;
	}

	/*
	 * A Key_Shared subscription spreads entries that have no key among its consumers by sequence
	 * id, which would separate the chunks.  So a chunked message with no key gets a bucket,
	 * whatever the batching policy.  Chunks cannot be batches, so consumers see the bucket's name
	 * as the ordering key.  It must therefore not replace an ordering key that the message has.
	 */
	if (head.first.key.data == NULL && payload.size > room)
		bucket = (int) (batcher->next_sequence_id % PULSAR_BUCKETS);
	if (head.first.ordering_key.data == NULL)
		label_with_bucket(batcher, &head, bucket);
	location->entry = add_chunks(batcher, &head, payload, (int) room);
}

static bool
has_key_of(const PulsarRoutedMessage *item, const PulsarMessage *other)
{
	PulsarBytes packed = item->packed;
	PulsarMessage message;

	pulsar_check_message(pulsar_message_take(&packed, &message));
	return pulsar_same_key(&message, other);
}

/* Whether "item" can join the batch that "first" begins only if the two have the same key. */
static bool
needs_own_key(const PulsarClaim *claim, const PulsarRoutedMessage *item,
			  const PulsarRoutedMessage *first)
{
	return claim->batching == PULSAR_BATCH_KEY_RUNS ||
		   (claim->batching == PULSAR_BATCH_BY_KEY && (item->is_copy || first->is_copy));
}

/* Appends a message to a batch, without the fields that only the outbox has. */
static void
append_repacked(StringInfo batch, const PulsarRoutedMessage *item, int64 sequence_id)
{
	PulsarBytes packed = item->packed;
	PulsarMessage message;

	pulsar_check_message(pulsar_message_take(&packed, &message));
	message.deliver_at = 0; /* only a whole entry can be delayed, so its header has this */
	message.routing = PULSAR_ROUTE_BY_KEY;
	message.sequence_id = sequence_id;
	message.has_sequence_id = true;
	pulsar_message_append(batch, &message);
}

/* Builds one batch from as many of the next "available" items as fit.  Returns how many it took. */
static int
add_batch(Batcher *batcher, const int *numbers, int available)
{
	const PulsarClaim *claim = batcher->claim;
	PulsarEntryHeader head = begin_head(batcher, &batcher->items[numbers[0]]);
	StringInfo batch = &batcher->batch;
	const PulsarPendingEntry *entry;
	int count = 1;

	resetStringInfo(batch);
	append_repacked(batch, &batcher->items[numbers[0]], batcher->next_sequence_id);

	for (; count < Min(available, claim->batch_messages) && head.first.deliver_at == 0; count++)
	{
		const PulsarRoutedMessage *item = &batcher->items[numbers[count]];

		if (item->partition_index != batcher->partition_index || item->bucket != batcher->bucket ||
			item->delayed || item->oversized || schema_of(batcher, item) != head.schema ||
			batch->len + item->packed.size > claim->batch_bytes ||
			(needs_own_key(claim, item, &batcher->items[numbers[0]]) &&
			 !has_key_of(item, &head.first)))
			break;
		if (item->routing != batcher->routing)
			batcher->routing = PULSAR_ROUTING_UNKNOWN;
		if (item->has_routing)
			append_repacked(batch, item, batcher->next_sequence_id + count);
		else
			pulsar_message_append_numbered(batch, item->packed, batcher->next_sequence_id + count);
	}

	head.batch_size = count;
	label_with_bucket(batcher, &head, batcher->bucket);
	entry = add_entry(batcher, &head, compress_body(batcher, &head, pulsar_bytes_of(batch)));
	for (int i = 0; i < count; i++)
		batcher->entry_set.locations[batcher->items[numbers[i]].number] =
			(PulsarMessageLocation){entry, i};
	return count;
}

/*
 * A delayed message needs an entry to itself.  If it has a bucket, that entry is a batch of one, so
 * that the bucket's name can be the entry's ordering key without consumers seeing it.
 */
static bool
goes_in_batch(const PulsarClaim *claim, const PulsarRoutedMessage *item)
{
	return claim->batching != PULSAR_BATCH_OFF && !item->oversized &&
		   (!item->delayed || item->bucket != PULSAR_NO_BUCKET);
}

#ifdef USE_ASSERT_CHECKING
/*
 * Returns whether each partition's entries are adjacent, with sequence ids that ascend and stay
 * within the claim's range, and whether the entries hold all the items.
 */
static bool
entries_are_consistent(const PulsarClaim *claim, const PulsarEntrySet *entry_set, int items)
{
	int64 next_id = claim->first_sequence_id;
	int partition_index = 0;
	int messages = 0;
	ListCell *cell;

	foreach(cell, entry_set->entries)
	{
		const PulsarPendingEntry *entry = lfirst(cell);

		if (entry->partition_index > partition_index)
			next_id = claim->first_sequence_id;
		if (entry->partition_index < partition_index || entry->send.first_sequence_id < next_id)
			return false;
		partition_index = entry->partition_index;
		next_id = entry->send.first_sequence_id + entry->send.count;
		if (next_id > claim->first_sequence_id + entry_set->sequence_ids)
			return false;
		if (entry->send.chunk == 0)
			messages += entry->send.count;
	}
	return messages == items;
}
#endif

static Batcher
begin_batcher(const PulsarClaim *claim, int count, TimestampTz enqueued_at, MemoryContext context)
{
	Batcher batcher = {.claim = claim,
					   .context = context,
					   .enqueued_at = enqueued_at,
					   .now = pulsar_to_unix_ms(GetCurrentTimestamp()),
					   .entry_set = {.locations = MemoryContextAlloc(
										 context, count * sizeof(PulsarMessageLocation)),
									 .messages = count},
					   .next_sequence_id = claim->first_sequence_id};

	initStringInfo(&batcher.head);
	return batcher;
}

PulsarEntrySet
pulsar_build_entries(const PulsarClaim *claim, PulsarBytes messages, int count,
					 const PulsarRegistration *const *schemas, TimestampTz enqueued_at,
					 MemoryContext context)
{
	Batcher batcher = begin_batcher(claim, count, enqueued_at, context);
	int *order;

	batcher.batch_codec = pulsar_codec_if_useful(claim->compression, messages);
	batcher.schemas = schemas;
	batcher.items = pulsar_route_messages(claim, messages, &count, &batcher.entry_set.several_keys);
	order = pulsar_sending_order(claim, batcher.items, count);
	initStringInfo(&batcher.batch);
	initStringInfo(&batcher.compressed);
	for (int done = 0; done < count;)
	{
		const PulsarRoutedMessage *item = &batcher.items[order[done]];

		if (item->partition_index != batcher.partition_index)
			batcher.next_sequence_id = claim->first_sequence_id;
		batcher.partition_index = item->partition_index;
		batcher.bucket = item->bucket;
		batcher.routing = item->routing;
		if (goes_in_batch(claim, item))
			done += add_batch(&batcher, order + done, count - done);
		else
			add_unbatched(&batcher, order[done++]);
	}

	/* Free these now: each can be as large as a message, and sending copies the message again. */
	pfree(batcher.batch.data);
	pfree(batcher.compressed.data);
	Assert(entries_are_consistent(claim, &batcher.entry_set, count));
	return batcher.entry_set;
}

PulsarEntrySet
pulsar_wrap_batches(const PulsarClaim *claim, const List *batches, int count,
					TimestampTz enqueued_at, MemoryContext context)
{
	Batcher batcher = begin_batcher(claim, count, enqueued_at, context);
	PulsarMessageLocation *location = batcher.entry_set.locations;
	ListCell *cell;

	Assert(claim->partitions <= 1);
	batcher.routing = pulsar_key_routing(1, claim->hashing == PULSAR_HASH_MURMUR3);
	foreach(cell, batches)
	{
		const PulsarRowBatch *batch = lfirst(cell);
		PulsarEntryHeader head = {.producer_name = claim->producer_name,
								  .publish_time = batcher.now,
								  .schema = batch->schema,
								  .batch_size = batch->count,
								  .codec = batch->messages.codec,
								  .uncompressed_size = (int) batch->messages.size};
		const PulsarPendingEntry *entry = add_entry(&batcher, &head, batch->messages.bytes);

		for (int i = 0; i < batch->count; i++)
			*location++ = (PulsarMessageLocation){entry, i};
	}
	Assert(entries_are_consistent(claim, &batcher.entry_set, count));
	return batcher.entry_set;
}

bool
pulsar_message_is_stored(PulsarMessageLocation location)
{
	for (const PulsarPendingEntry *entry = location.entry; entry; entry = entry->previous_chunk)
	{
		if (entry->send.state != PULSAR_SEND_STORED)
			return false;
	}
	return true;
}
