/*
 * entry.c
 *	  Reads entries, and rewrites their metadata.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "port/pg_crc32c.h"

#include "wire/entry.h"
#include "wire/frame.h"

/* Even on failure, reader->metadata is either valid or NULL. */
const char *
pulsar_entry_open_metadata(PulsarEntryReader *reader, PulsarBytes data)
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

/* Cursor rows store the result, so its definition must not change. */
static uint32
digest_of(const Pulsar__Metadata *metadata)
{
	uint64 numbers[] = {pg_hton64(metadata->sequence_id), pg_hton64(metadata->publish_time)};
	pg_crc32c crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, numbers, sizeof(numbers));
	COMP_CRC32C(crc, metadata->producer_name.data, metadata->producer_name.len);
	FIN_CRC32C(crc);
	return Max(crc, 1);
}

PulsarEntryInfo
pulsar_entry_inspect(PulsarBytes data)
{
	PulsarEntryReader reader;
	PulsarEntryInfo info = {.messages = 1};

	if (pulsar_entry_open_metadata(&reader, data) == NULL)
	{
		info.messages = reader.count;
		info.chunk = reader.metadata->chunk_count > 1;
		info.encrypted = reader.metadata->n_encryption_keys > 0;
		info.lacks_key = pulsar_entry_lacks_key(&reader);
		info.digest = digest_of(reader.metadata);
		if (reader.metadata->compression != PULSAR_CODEC_NONE)
			info.uncompressed_size = reader.metadata->uncompressed_size;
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
						   .origin = pulsar_entry_start(ledger, id),
						   .info = pulsar_entry_inspect(data),
						   .data = pulsar_bytes(bits + words, data.size),
						   .unacknowledged = bits,
						   .unacknowledged_words = words};
	return entry;
}

static const char *
decryption_problem(Pulsar__Decryption outcome)
{
	switch (outcome)
	{
		case PULSAR__DECRYPTION__NO_KEY:
			return "it is encrypted, and encryption_key_dir has no readable private key for it";
		case PULSAR__DECRYPTION__WRONG_KEY:
			return "it is encrypted, and the private key in encryption_key_dir does not fit";
		case PULSAR__DECRYPTION__ALTERED:
			return "it was altered after it was encrypted";
		default:
			return "it is encrypted, and the server's mapping has no encryption_key_dir";
	}
}

const char *
pulsar_entry_open(PulsarEntryReader *reader, PulsarBytes data)
{
	const char *problem = pulsar_entry_open_metadata(reader, data);
	Pulsar__Metadata *metadata = reader->metadata;
	StringInfoData expanded;

	if (problem)
		return problem;
	if (metadata->n_encryption_keys > 0 && metadata->decryption != PULSAR__DECRYPTION__DONE)
		return decryption_problem(metadata->decryption);
	if (metadata->chunk_count > 1)
		return "it is a chunk of a larger message";
	if (metadata->compression == PULSAR_CODEC_NONE)
		return NULL;
	if (metadata->uncompressed_size > PULSAR_MAX_UNCOMPRESSED_SIZE)
		return "it expands to more than 256 MB";

	initStringInfo(&expanded);
	problem = pulsar_decompress(metadata->compression, reader->rest, metadata->uncompressed_size,
								&expanded);
	reader->rest = pulsar_bytes_of(&expanded);
	return problem;
}

PulsarMessage
pulsar_entry_outer_fields(const PulsarEntryReader *reader)
{
	const Pulsar__Metadata *metadata = reader->metadata;

	return (PulsarMessage){
		.key = pulsar_protobuf_bytes(metadata->has_key && !metadata->null_key, metadata->key),
		.key_is_base64 = metadata->key_is_base64,
		.ordering_key = pulsar_protobuf_bytes(metadata->has_ordering_key, metadata->ordering_key),
		.origin = pulsar_protobuf_bytes(metadata->has_origin, metadata->origin),
		.properties = {reader->raw_metadata, PULSAR_ENTRY_PROPERTIES},
		.event_time = metadata->event_time,
	};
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
	{
		*message = pulsar_entry_outer_fields(reader);
		message->payload = metadata->null_value ? PULSAR_NO_BYTES : reader->rest;
	}

	message->deliver_at = metadata->deliver_at;
	if (!message->has_sequence_id)
		message->sequence_id = metadata->sequence_id + index;
	message->has_sequence_id = true;
	return NULL;
}

/*
 * The changes are simply appended, since in protobuf the last occurrence of a field wins.  That
 * preserves fields unknown to us.  Required fields are always packed, so they must be copied.
 */
void
pulsar_entry_append_metadata(StringInfo out, const PulsarEntryReader *reader,
							 Pulsar__Metadata changes)
{
	int size;

	changes.producer_name = reader->metadata->producer_name;
	changes.sequence_id = reader->metadata->sequence_id;
	changes.publish_time = reader->metadata->publish_time;
	size = (int) pulsar__metadata__get_packed_size(&changes);
	pulsar_append_u32(out, reader->raw_metadata.size + size);
	pulsar_append(out, reader->raw_metadata);
	out->len += (int) pulsar__metadata__pack(&changes, (uint8 *) pulsar_reserve(out, size));
}

/* Appends the reader's batch, with every message but number "index" replaced by a placeholder. */
static const char *
keep_one_message(PulsarEntryReader *reader, int index, StringInfo out)
{
	static const char placeholder[] = {
		0,		0, 0,	   4,
		3 << 3, 0, 4 << 3, 1}; /* a header of payload_size = 0 and compacted_out = true */

	while (reader->next <= index)
	{
		const char *start = reader->rest.data;
		PulsarMessage message;
		const char *problem = pulsar_entry_next(reader, &message);

		if (problem)
			return problem;
		if (reader->next <= index)
			pulsar_append(out, pulsar_bytes(placeholder, sizeof(placeholder)));
		else
			pulsar_append(out, pulsar_bytes(start, (int) (reader->rest.data - start)));
	}
	for (int i = index + 1; i < reader->count; i++)
		pulsar_append(out, pulsar_bytes(placeholder, sizeof(placeholder)));
	return NULL;
}

void
pulsar_entry_extract(StringInfo out, PulsarBytes data, int index)
{
	Pulsar__Metadata changes = PULSAR__METADATA__INIT;
	PulsarEntryReader reader;
	StringInfoData batch;
	StringInfoData payload;

	initStringInfo(&batch);
	if (pulsar_entry_inspect(data).messages == 1 || pulsar_entry_open(&reader, data) ||
		keep_one_message(&reader, index, &batch))
	{
		pulsar_append(out, data);
		return;
	}
	initStringInfo(&payload);
	PULSAR_SET(changes, compression,
			   pulsar_compress(PULSAR_CODEC_LZ4, pulsar_bytes_of(&batch), &payload));
	PULSAR_SET(changes, uncompressed_size, batch.len);
	pulsar_entry_append_metadata(out, &reader, changes);
	pulsar_append(out, pulsar_bytes_of(&payload));
}
