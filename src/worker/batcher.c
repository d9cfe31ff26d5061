/*
 * batcher.c
 *	  Turning the messages of a claim into entries.
 *
 * Which message goes in which entry, under which sequence id, must depend on nothing but the claim
 * and its messages: a broker drops a whole entry whose first id it has seen.  Stored claims outlive
 * an upgrade, so a change to these rules needs a new CLAIM_VERSION.
 */
#include "postgres.h"

#include "store/clock.h"
#include "wire/name.h"
#include "wire/route.h"
#include "wire/batch.h"
#include "worker/batcher.h"

typedef struct Batch
{
	StringInfoData messages;
	int count;
	int64 sent; /* messages in this partition's earlier batches */
} Batch;

typedef struct Batcher
{
	const PulsarClaim *claim;
	MemoryContext context;
	int64 now;
	Batch *batches;
	StringInfoData entry;
	List *parcels;
} Batcher;

static void
check(const char *problem)
{
	if (problem)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("could not read a message in the outbox: %s", problem));
}

static void
seal(Batcher *batcher, int index)
{
	Batch *batch = &batcher->batches[index];
	PulsarBatch content = {.producer_name = batcher->claim->producer_name,
						   .first_sequence_id = batcher->claim->first_sequence_id + batch->sent,
						   .publish_time = batcher->now,
						   .codec = PULSAR_CODEC_LZ4,
						   .count = batch->count,
						   .messages = pulsar_bytes_of(&batch->messages)};
	StringInfo entry = &batcher->entry;
	MemoryContext caller;
	PulsarParcel *parcel;

	if (batch->count == 0)
		return;
	resetStringInfo(entry);
	pulsar_entry_append(entry, &content);

	caller = MemoryContextSwitchTo(batcher->context);
	parcel = palloc(sizeof(PulsarParcel) + entry->len);
	*parcel = (PulsarParcel){
		.send = {.first_sequence_id = content.first_sequence_id,
				 .count = content.count,
				 .entry = pulsar_bytes(memcpy(parcel + 1, entry->data, entry->len), entry->len)},
		.index = index,
		.raw_size = content.messages.size};
	batcher->parcels = lappend(batcher->parcels, parcel);
	MemoryContextSwitchTo(caller);

	batch->sent += batch->count;
	batch->count = 0;
	resetStringInfo(&batch->messages);
}

static void
add(Batcher *batcher, int index, PulsarMessage *message, int size)
{
	const PulsarClaim *claim = batcher->claim;
	Batch *batch = &batcher->batches[index];
	bool alone = message->deliver_at != 0;

	if (batch->messages.data == NULL)
		initStringInfo(&batch->messages);
	if (alone || batch->count >= claim->batch_messages ||
		batch->messages.len + size > claim->batch_bytes)
		seal(batcher, index);

	message->sequence_id = claim->first_sequence_id + batch->sent + batch->count++;
	message->has_sequence_id = true;
	pulsar_message_append(&batch->messages, message);
	if (alone)
		seal(batcher, index);
}

List *
pulsar_batch(const PulsarClaim *claim, PulsarBytes messages, MemoryContext context)
{
	int width = pulsar_partition_count(claim->partitions);
	Batcher batcher = {.claim = claim,
					   .context = context,
					   .now = pulsar_to_unix_ms(GetCurrentTimestamp()),
					   .batches = palloc0(width * sizeof(Batch))};
	int64 turn = claim->first_sequence_id; /* of messages with no key */

	initStringInfo(&batcher.entry);
	while (messages.size > 0)
	{
		int size = messages.size;
		PulsarMessage message;
		int index = 0;

		check(pulsar_message_take(&messages, &message));
		if (width > 1)
			index = (int) ((message.key.data ? pulsar_java_hash(message.key) : turn++) % width);
		add(&batcher, index, &message, size - messages.size);
	}
	for (int i = 0; i < width; i++)
		seal(&batcher, i);
	return batcher.parcels;
}

void
pulsar_unbatch(const PulsarParcel *parcel, StringInfo out)
{
	PulsarEntryReader reader;

	check(pulsar_entry_open(&reader, parcel->send.entry));
	while (reader.next < reader.count)
	{
		PulsarMessage message;

		check(pulsar_entry_next(&reader, &message));
		message.has_sequence_id = false;
		pulsar_message_append(out, &message);
	}
}
