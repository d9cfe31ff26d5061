/*
 * outbox_batches.c
 *	  Writing many messages for an embedded topic as outbox rows of one batch each.
 *
 * The worker can store such a row as an entry without decompressing it, and compressing it again.
 * It checks that the topic's partitions and policies allow that, so here we assume the defaults.
 */
#include "postgres.h"

#include "tables/outbox_batches.h"
#include "wire/server.h"

/* The defaults of the policies batch_max_messages and batch_max_bytes. */
#define BATCH_MESSAGES 1000
#define BATCH_BYTES (128 * 1024)

typedef struct Batch
{
	PulsarBytes messages;
	int count;
	bool plain; /* no message is delayed, has a routing of its own, or exceeds BATCH_BYTES */
} Batch;

/* Takes as many messages as a batch holds, and at least one. */
static Batch
take_batch(PulsarBytes *from)
{
	Batch batch = {.plain = true};
	PulsarBytes rest = *from;
	int size = 0;

	for (; rest.size > 0 && batch.count < BATCH_MESSAGES; batch.count++)
	{
		PulsarMessage message;
		const char *problem = pulsar_message_take(&rest, &message);

		if (problem)
			elog(ERROR, "could not read a pending message: %s", problem);
		if (batch.count > 0 && from->size - rest.size > BATCH_BYTES)
			break;
		size = from->size - rest.size;
		batch.plain &= message.deliver_at == 0 && message.routing == PULSAR_ROUTE_BY_KEY &&
					   size <= BATCH_BYTES;
	}
	(void) pulsar_take(from, size, &batch.messages);
	return batch;
}

bool
pulsar_outbox_insert_batches(PulsarTopicRef ref, int count, PulsarBytes messages,
							 PulsarEncoding encoding, TimestampTz enqueued_at)
{
	if ((count < BATCH_MESSAGES && messages.size < BATCH_BYTES) ||
		strcmp(ref.server, PULSAR_EMBEDDED) != 0 ||
		pulsar_codec_if_useful(PULSAR_CODEC_LZ4, messages) == PULSAR_CODEC_NONE)
		return false;
	while (messages.size > 0)
	{
		Batch batch = take_batch(&messages);

		(void) pulsar_outbox_insert(ref, batch.count, batch.messages, encoding, enqueued_at,
									batch.plain ? PULSAR_OUTBOX_BATCH : 0);
	}
	return true;
}
