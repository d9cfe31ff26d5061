/*
 * batch.c
 *	  Writing entries.
 */
#include "postgres.h"

#include "wire/batch.h"
#include "wire/frame.h"

/* Covers the producer's name, and every field of fixed size. */
#define METADATA_ALLOWANCE 512

static ProtobufCBinaryData
binary(PulsarBytes bytes)
{
	return (ProtobufCBinaryData){bytes.size, (uint8 *) bytes.data};
}

/* A batch's metadata repeats the keys of its first message. */
int64
pulsar_entry_size_bound(const PulsarMessage *message)
{
	return (int64) message->payload.size + message->properties.fields.size +
		   2 * ((int64) message->key.size + message->ordering_key.size) + METADATA_ALLOWANCE;
}

void
pulsar_entry_append(StringInfo out, const PulsarBatch *batch)
{
	Pulsar__Metadata metadata = PULSAR__METADATA__INIT;
	PulsarBytes rest = batch->messages;
	PulsarBytes body = batch->messages;
	PulsarMessage first = {0};
	StringInfoData payload;
	int start = out->len;
	bool batched;

	(void) pulsar_message_take(&rest, &first);
	batched = first.deliver_at == 0;

	metadata.producer_name =
		binary(pulsar_bytes(batch->producer_name, (int) strlen(batch->producer_name)));
	metadata.sequence_id = batch->first_sequence_id;
	metadata.publish_time = batch->publish_time;

	/* A broker that reloads a topic rebuilds its deduplication marks from this field. */
	PULSAR_SET(metadata, highest_sequence_id, batch->first_sequence_id + batch->count - 1);

	/* Key_Shared subscriptions route a whole entry by these. */
	if (first.key.data)
		PULSAR_SET(metadata, key, binary(first.key));
	if (first.key_is_base64)
		PULSAR_SET(metadata, key_is_base64, true);
	if (first.ordering_key.data)
		PULSAR_SET(metadata, ordering_key, binary(first.ordering_key));

	if (batched)
		PULSAR_SET(metadata, batch_size, batch->count);
	else
	{
		body = first.payload;
		PULSAR_SET(metadata, deliver_at, first.deliver_at);
		if (first.event_time != 0)
			PULSAR_SET(metadata, event_time, first.event_time);
		if (body.data == NULL)
			PULSAR_SET(metadata, null_value, true);
	}

	initStringInfo(&payload);
	PULSAR_SET(metadata, compression, pulsar_compress(batch->codec, body, &payload));
	PULSAR_SET(metadata, uncompressed_size, body.size);

	pulsar_append_u32(out, 0);
	pulsar_reserve(out, (int) pulsar__metadata__get_packed_size(&metadata));
	out->len += (int) pulsar__metadata__pack(&metadata, (uint8 *) out->data + out->len);
	if (!batched)
		pulsar_properties_append(out, PULSAR_ENTRY_PROPERTIES, first.properties);
	pulsar_set_u32(out->data + start, out->len - start - 4);
	pulsar_append(out, pulsar_bytes_of(&payload));
	pfree(payload.data);
}
