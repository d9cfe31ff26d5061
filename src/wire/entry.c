/*
 * entry.c
 *	  Reading entries.
 */
#include "postgres.h"

#include "wire/entry.h"
#include "wire/frame.h"

/* Leaves reader->metadata set, or NULL, whatever the outcome. */
static const char *
read_metadata(PulsarEntryReader *reader, PulsarBytes data)
{
	Pulsar__Metadata *metadata;

	*reader = (PulsarEntryReader){.count = 1, .rest = data};
	if (data.size == 0)
		return "its entry is damaged";
	if (!pulsar_take_sized(&reader->rest, &reader->raw_metadata))
		return "its metadata is cut short";

	metadata = pulsar__metadata__unpack(&pulsar_protobuf_allocator, reader->raw_metadata.size,
										(const uint8 *) reader->raw_metadata.data);
	reader->metadata = metadata;
	if (metadata == NULL)
		return "its metadata is malformed";
	if (metadata->has_batch_size)
	{
		if (metadata->batch_size < 1 || metadata->batch_size > PULSAR_MAX_BATCH_SIZE)
			return "its batch has an impossible size";
		reader->count = metadata->batch_size;
	}
	return NULL;
}

PulsarEntryInfo
pulsar_entry_inspect(PulsarBytes data)
{
	PulsarEntryReader reader;
	PulsarEntryInfo info = {.messages = 1};

	if (read_metadata(&reader, data) == NULL)
	{
		info.messages = reader.count;
		info.publish_time = reader.metadata->publish_time;
		info.deliver_at = reader.metadata->deliver_at;
	}
	if (reader.metadata)
		pulsar__metadata__free_unpacked(reader.metadata, &pulsar_protobuf_allocator);
	return info;
}

PulsarEntry *
pulsar_entry_copy(int64 ledger, int64 id, PulsarBytes data, const int64 *unacknowledged, int words)
{
	PulsarEntry *entry = palloc(sizeof(PulsarEntry) + words * sizeof(int64) + data.size);
	int64 *bits = (int64 *) (entry + 1);

	if (words > 0)
		memcpy(bits, unacknowledged, words * sizeof(int64));
	if (data.size > 0)
		memcpy(bits + words, data.data, data.size);
	*entry = (PulsarEntry){.ledger = ledger,
						   .id = id,
						   .info = pulsar_entry_inspect(data),
						   .data = pulsar_bytes(bits + words, data.size),
						   .unacknowledged = bits,
						   .unacknowledged_words = words};
	return entry;
}

const char *
pulsar_entry_open(PulsarEntryReader *reader, PulsarBytes data)
{
	const char *problem = read_metadata(reader, data);
	Pulsar__Metadata *metadata = reader->metadata;
	StringInfoData expanded;

	if (problem)
		return problem;
	if (metadata->n_encryption_keys > 0)
		return "it is encrypted";
	if (metadata->chunk_count > 1)
		return "it is a chunk of a larger message";
	if (metadata->compression == PULSAR_CODEC_NONE)
		return NULL;

	initStringInfo(&expanded);
	problem = pulsar_decompress(metadata->compression, reader->rest, metadata->uncompressed_size,
								&expanded);
	reader->rest = pulsar_bytes_of(&expanded);
	return problem;
}

const char *
pulsar_entry_next(PulsarEntryReader *reader, PulsarMessage *message)
{
	const Pulsar__Metadata *metadata = reader->metadata;
	int index = reader->next++;

	if (metadata->has_batch_size)
	{
		const char *problem = pulsar_message_take(&reader->rest, message);

		if (problem)
			return problem;
	}
	else
		*message = (PulsarMessage){
			.payload = metadata->null_value ? PULSAR_NO_BYTES : reader->rest,
			.key = pulsar_protobuf_bytes(metadata->has_key && !metadata->null_key, metadata->key),
			.key_is_base64 = metadata->key_is_base64,
			.ordering_key =
				pulsar_protobuf_bytes(metadata->has_ordering_key, metadata->ordering_key),
			.properties = {reader->raw_metadata, PULSAR_ENTRY_PROPERTIES},
			.event_time = metadata->event_time,
		};

	message->deliver_at = metadata->deliver_at;
	if (!message->has_sequence_id)
		message->sequence_id = metadata->sequence_id + index;
	message->has_sequence_id = true;
	return NULL;
}
