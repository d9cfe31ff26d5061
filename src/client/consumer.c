/*
 * consumer.c
 *	  Receiving the entries of one partition.
 *
 * Permits count messages.  But a broker sends up to one whole entry for each permit, and lets the
 * count of permits go negative.  So to bound memory we grant only as many permits as we have room
 * for entries, except where permits_for() finds room to spare.
 */
#include "postgres.h"

#include "common/pg_prng.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "client/consumer.h"
#include "client/keyring.h"
#include "wire/name.h"

#define MAX_PERMITS 5000
#define MAX_READER_PERMITS 20000
#define NON_PERSISTENT_PERMITS 100000
#define IDS_PER_ACK 1000

/* Memory that a queued entry takes beyond its data. */
#define ENTRY_OVERHEAD 128

static Pulsar__Id
id_of(PulsarPosition position)
{
	Pulsar__Id id = PULSAR__ID__INIT;

	id.ledger = position.ledger;
	id.entry = position.ledger < 0 ? -1 : position.entry;
	return id;
}

static void
attach(PulsarHandle *handle)
{
	PulsarConsumer *consumer = (PulsarConsumer *) handle;
	const PulsarConsumerOptions *options = &consumer->options;
	Pulsar__Subscribe command = PULSAR__SUBSCRIBE__INIT;
	Pulsar__KeySharing key_sharing = PULSAR__KEY_SHARING__INIT;
	Pulsar__Id start = PULSAR__ID__INIT;
	char *name = consumer->random_name;
	const char *prefix = handle->client->reader_prefix;
	char reader_name[PULSAR_ERROR_SIZE + sizeof(consumer->random_name)];

	/* Take a new name, or a reader could resume its old cursor.  After a seek, that is wanted. */
	if (!consumer->sought)
		snprintf(name, sizeof(consumer->random_name), "pg-%d-%016llx", MyProcPid,
				 (unsigned long long) pg_prng_uint64(&pg_global_prng_state));
	snprintf(reader_name, sizeof(reader_name), "%s%s", prefix ? prefix : "", name);
	consumer->resumed = consumer->sought;
	consumer->sought = consumer->standing_by = false;
	command.topic = handle->topic;
	command.handle = command.request = handle->id;
	command.type = options->type;
	command.consumer_name = options->name ? (char *) options->name : name;
	command.subscription = options->subscription ? (char *) options->subscription : reader_name;
	command.key_sharing = options->type == PULSAR_KEY_SHARED ? &key_sharing : NULL;
	PULSAR_SET(command, compacted, options->compacted);
	PULSAR_SET(command, may_create, options->may_create_topic);
	if (options->replicated)
		PULSAR_SET(command, replicated, true);

	if (options->subscription)
		PULSAR_SET(command, from_earliest, !options->from_latest);
	else
	{
		/* If "start" is past the end, the broker uses the default initial position: latest. */
		start = id_of(options->start);
		command.start = &start;
		PULSAR_SET(command, durable, false);
	}
	pulsar_handle_send_attach(handle, PULSAR__COMMAND__TYPE__SUBSCRIBE, &command);
}

static void
attached(PulsarHandle *handle, const Pulsar__Command *reply)
{
	PulsarConsumer *consumer = (PulsarConsumer *) handle;

	consumer->attachments++;
	consumer->permits = 0;
	consumer->missing_key_version = 0;
}

static PulsarEntry *
dequeue(PulsarConsumer *consumer)
{
	PulsarEntry *entry = pulsar_consumer_peek(consumer);

	if (entry == NULL)
		return NULL;
	consumer->queued_bytes -= entry->data.size + ENTRY_OVERHEAD;
	consumer->handle.client->queued_bytes -= entry->data.size + ENTRY_OVERHEAD;
	if (++consumer->taken * 2 > list_length(consumer->entries))
	{
		consumer->entries = list_delete_first_n(consumer->entries, consumer->taken);
		consumer->taken = 0;
	}
	return entry;
}

static void
discard_entries(PulsarConsumer *consumer)
{
	PulsarEntry *entry;

	while ((entry = dequeue(consumer)) != NULL)
		pfree(entry);
}

static void
detached(PulsarHandle *handle)
{
	PulsarConsumer *consumer = (PulsarConsumer *) handle;

	discard_entries(consumer);
	pulsar_request_reset(&consumer->last_id);
	pulsar_request_reset(&consumer->stats);
}

/* The permits that the broker charged for "entry": one for each unacknowledged message. */
static int
permits_spent(const PulsarEntry *entry)
{
	int count = 0;

	for (int i = 0; i < entry->info.messages && entry->unacknowledged_words > 0; i++)
		count += !pulsar_entry_acknowledged(entry, i);
	return entry->unacknowledged_words > 0 ? count : entry->info.messages;
}

/*
 * Handles a change of a failover subscription's active consumer.  If we become inactive, the broker
 * redelivers our unacknowledged entries to the new active consumer, so we discard ours.
 */
static void
handle_active_change(PulsarConsumer *consumer, bool active)
{
	if (!active && !consumer->standing_by)
	{
		discard_entries(consumer);
		consumer->attachments++;
	}
	consumer->standing_by = !active;
}

/*
 * A broker can let entries overtake others on their way to a Key_Shared consumer, so an entry goes
 * before all later ones in the queue.  A delayed entry has no place in that order, and goes last.
 */
static void
enqueue(PulsarConsumer *consumer, PulsarEntry *entry)
{
	bool ordered = consumer->options.type == PULSAR_KEY_SHARED && entry->info.deliver_at == 0;
	int at = list_length(consumer->entries);

	for (int i = at - 1; ordered && i >= consumer->taken; i--)
	{
		const PulsarEntry *queued = list_nth(consumer->entries, i);

		if (pulsar_before(entry->origin, queued->origin))
			at = i;
		else if (queued->info.deliver_at == 0)
			break;
	}
	consumer->out_of_order |= at < list_length(consumer->entries);
	consumer->entries = list_insert_nth(consumer->entries, at, entry);
}

static void
receive(PulsarHandle *handle, const Pulsar__Command *command, const PulsarFrame *frame)
{
	PulsarConsumer *consumer = (PulsarConsumer *) handle;
	const Pulsar__Delivery *delivery = command->delivery;
	PulsarEntry *entry;
	int cost;

	if (command->type == PULSAR__COMMAND__TYPE__ACTIVITY)
		handle_active_change(consumer, command->activity->active);
	if (command->type != PULSAR__COMMAND__TYPE__DELIVERY)
		return;
	consumer->standing_by = false;

	entry = pulsar_entry_copy(delivery->id->ledger, delivery->id->entry, frame->entry,
							  delivery->unacknowledged, (int) delivery->n_unacknowledged);

	/* A damaged entry keeps its id but has no data. */
	if (frame->damaged)
		entry->data.size = 0;
	enqueue(consumer, entry);

	cost = entry->data.size + ENTRY_OVERHEAD;
	consumer->queued_bytes += cost;
	handle->client->queued_bytes += cost;
	consumer->permits -= permits_spent(entry);
	consumer->entry_size = Max(cost, consumer->entry_size - consumer->entry_size / 8);
	consumer->message_size =
		Max(cost / entry->info.messages + 1, consumer->message_size - consumer->message_size / 8);
}

static bool
adapt(PulsarHandle *handle, const PulsarError *refusal)
{
	PulsarConsumer *consumer = (PulsarConsumer *) handle;

	return pulsar_adapt_to_refusal(&consumer->adaptation, handle, &consumer->options, refusal);
}

static const PulsarHandleOps consumer_ops = {
	PULSAR__COMMAND__TYPE__CLOSE_CONSUMER, attach, attached, detached, receive, adapt,
};

PulsarConsumer *
pulsar_consumer_open(PulsarClient *client, const char *topic, const PulsarConsumerOptions *options)
{
	PulsarConsumer *consumer = MemoryContextAllocZero(client->context, sizeof(PulsarConsumer));

	pulsar_handle_init(&consumer->handle, &consumer_ops, client, topic);
	consumer->options = *options;
	return consumer;
}

bool
pulsar_consumer_poll(PulsarConsumer *consumer)
{
	PulsarHandle *handle = &consumer->handle;
	PulsarClient *client = handle->client;

	/*
	 * Entries are decrypted only as they are taken.  So if one lacked its key and the key files
	 * have changed since, attach again to have it redelivered.
	 */
	if (consumer->missing_key_version != 0 && handle->state == PULSAR_HANDLE_ATTACHED &&
		consumer->options.subscription && pulsar_is_persistent(handle->topic))
	{
		if (consumer->missing_key_version != pulsar_keyring_version(client))
			pulsar_handle_restart(handle);
		pulsar_client_due(client, TimestampTzPlusMilliseconds(client->now, PULSAR_KEYRING_MS));
	}
	return pulsar_adaptation_poll(&consumer->adaptation, handle) && pulsar_handle_poll(handle);
}

void
pulsar_consumer_grant(PulsarConsumer *consumer, int64 permits)
{
	Pulsar__Flow flow = PULSAR__FLOW__INIT;

	flow.handle = consumer->handle.id;
	flow.permits = (uint32) Min(permits, PG_INT32_MAX);
	pulsar_conn_send(consumer->handle.conn, PULSAR__COMMAND__TYPE__FLOW, &flow, PULSAR_NO_BYTES);
	consumer->permits += flow.permits;
}

/*
 * Once its count is negative, a broker idles until we have received all that it has sent.  So a
 * reader with room for more than one read of the broker's has permits for the messages that fit.
 */
static int64
permits_for(const PulsarConsumer *consumer, int64 room)
{
	int64 entries = Min(room / consumer->entry_size + 1, MAX_PERMITS);
	int64 messages =
		Min((room - PULSAR_BROKER_READ_BYTES) / consumer->message_size, MAX_READER_PERMITS);

	return consumer->options.subscription ? entries : Max(entries, messages);
}

void
pulsar_consumer_flow(PulsarConsumer *consumer, int64 room, int64 messages)
{
	int64 wanted = 1;

	if (room <= consumer->queued_bytes || messages == 0)
		return;
	if (consumer->entry_size > 0)
		wanted = permits_for(consumer, room - consumer->queued_bytes);

	/* A non-persistent topic drops messages that find no permit, and has no backlog to flood us. */
	if (!pulsar_is_persistent(consumer->handle.topic))
		wanted = NON_PERSISTENT_PERMITS;
	if (messages > 0)
		wanted = Min(wanted, messages);

	if (consumer->permits <= wanted / 2)
		pulsar_consumer_grant(consumer, wanted - consumer->permits);
}

bool
pulsar_consumer_seek(PulsarConsumer *consumer, PulsarSeek to)
{
	PulsarHandle *handle = &consumer->handle;
	Pulsar__Seek seek = PULSAR__SEEK__INIT;
	Pulsar__Id id = id_of(to.position);

	if (pulsar_request_done(&consumer->seek))
	{
		consumer->sought = consumer->seek.reply != NULL;
		if (consumer->sought)
		{
			pulsar_handle_restart(handle);
			pulsar_clear_error(&handle->error);
			handle->backoff = (PulsarBackoff){0};
		}
		else
			pulsar_handle_fail(handle, &consumer->seek.error);
		pulsar_request_reset(&consumer->seek);
		return consumer->sought;
	}

	if (!pulsar_request_pending(&consumer->seek) &&
		pulsar_adaptation_poll(&consumer->adaptation, handle) && pulsar_handle_poll(handle))
	{
		seek.handle = handle->id;
		if (to.publish_time != 0)
			PULSAR_SET(seek, publish_time, to.publish_time);
		else
			seek.id = &id;
		pulsar_request_send(&consumer->seek, handle->conn, PULSAR__COMMAND__TYPE__SEEK, &seek,
							&seek.request, PULSAR__COMMAND__TYPE__SUCCESS);
	}
	return false;
}

PulsarEntry *
pulsar_consumer_peek(const PulsarConsumer *consumer)
{
	return consumer->entries == NIL ? NULL : list_nth(consumer->entries, consumer->taken);
}

/* Decryption is put off until here, since it can cost an RSA operation for each entry. */
PulsarEntry *
pulsar_consumer_take(PulsarConsumer *consumer)
{
	PulsarClient *client = consumer->handle.client;
	PulsarEntry *entry = dequeue(consumer);

	if (entry == NULL || !entry->info.encrypted || entry->data.size == 0)
		return entry;
	entry = pulsar_keyring_decrypt(client, entry, false);
	if (entry->info.lacks_key && consumer->missing_key_version == 0)
		consumer->missing_key_version = pulsar_keyring_version(client);
	return entry;
}

/*
 * A non-persistent topic has no last message id.  We request its stats anyway, since the reply
 * shows that everything the broker sent earlier has arrived.
 */
static void
request_cursor_stats(PulsarConsumer *consumer)
{
	PulsarHandle *handle = &consumer->handle;
	Pulsar__LastId last_id = PULSAR__LAST_ID__INIT;
	Pulsar__Stats stats = PULSAR__STATS__INIT;
	bool persistent = pulsar_is_persistent(handle->topic);

	last_id.handle = stats.handle = handle->id;
	if (persistent)
		pulsar_request_send(&consumer->last_id, handle->conn, PULSAR__COMMAND__TYPE__LAST_ID,
							&last_id, &last_id.request, PULSAR__COMMAND__TYPE__LAST_ID_REPLY);
	if (consumer->options.subscription || consumer->options.wants_backlog || !persistent)
		pulsar_request_send(&consumer->stats, handle->conn, PULSAR__COMMAND__TYPE__STATS, &stats,
							&stats.request, PULSAR__COMMAND__TYPE__STATS_REPLY);
}

/* The position after an id.  An id with entry -1 stands for everything before its ledger. */
static PulsarPosition
position_after(const Pulsar__Id *id)
{
	if (id == NULL || id->ledger < 0)
		return PULSAR_FIRST_POSITION;
	return pulsar_entry_end(id->ledger, Max(id->entry, -1));
}

bool
pulsar_consumer_cursor_stats(PulsarConsumer *consumer, PulsarCursorStats *result)
{
	const Pulsar__Command *last_id = consumer->last_id.reply;
	const Pulsar__Command *stats = consumer->stats.reply;

	if (pulsar_request_pending(&consumer->last_id) || pulsar_request_pending(&consumer->stats))
		return false;
	if (pulsar_failed(&consumer->last_id.error))
	{
		pulsar_handle_fail(&consumer->handle, &consumer->last_id.error);
		return false;
	}
	if (last_id == NULL && !pulsar_request_done(&consumer->stats))
	{
		request_cursor_stats(consumer);
		return false;
	}

	*result = (PulsarCursorStats){PULSAR_FIRST_POSITION, PULSAR_FIRST_POSITION, -1,
								  stats && stats->stats_reply->throttled};
	if (last_id)
		result->floor = position_after(last_id->last_id_reply->mark);
	if (last_id && last_id->last_id_reply->last->entry >= 0)
		result->end = position_after(last_id->last_id_reply->last);
	if (stats && stats->stats_reply->has_backlog)
		result->backlog = stats->stats_reply->backlog;
	pulsar_request_reset(&consumer->last_id);
	pulsar_request_reset(&consumer->stats);
	return true;
}

static void
send_ack(PulsarConsumer *consumer, bool cumulative, int64 ledger, int64 first, int count)
{
	Pulsar__Ack ack = PULSAR__ACK__INIT;
	Pulsar__Id *ids = palloc(count * sizeof(Pulsar__Id));

	ack.handle = consumer->handle.id;
	ack.cumulative = cumulative;
	ack.n_ids = count;
	ack.ids = palloc(count * sizeof(Pulsar__Id *));
	for (int i = 0; i < count; i++)
	{
		pulsar__id__init(&ids[i]);
		ids[i].ledger = ledger;
		ids[i].entry = first + i;
		ack.ids[i] = &ids[i];
	}
	pulsar_conn_send(consumer->handle.conn, PULSAR__COMMAND__TYPE__ACK, &ack, PULSAR_NO_BYTES);
	pfree(ack.ids);
	pfree(ids);
}

void
pulsar_consumer_ack(PulsarConsumer *consumer, int64 ledger, int64 first, int64 last)
{
	for (; first <= last; first += IDS_PER_ACK)
		send_ack(consumer, false, ledger, first, (int) Min(last - first + 1, IDS_PER_ACK));
}

void
pulsar_consumer_ack_through(PulsarConsumer *consumer, int64 ledger, int64 entry)
{
	send_ack(consumer, true, ledger, entry, 1);
}

void
pulsar_consumer_ack_part(PulsarConsumer *consumer, const PulsarEntry *entry)
{
	Pulsar__Ack ack = PULSAR__ACK__INIT;
	Pulsar__Id id = id_of(pulsar_entry_start(entry->ledger, entry->id));
	Pulsar__Id *ids = &id;

	id.unacknowledged = (int64 *) entry->unacknowledged;
	id.n_unacknowledged = entry->unacknowledged_words;
	PULSAR_SET(id, batch_size, entry->info.messages);
	ack.handle = consumer->handle.id;
	ack.n_ids = 1;
	ack.ids = &ids;
	pulsar_conn_send(consumer->handle.conn, PULSAR__COMMAND__TYPE__ACK, &ack, PULSAR_NO_BYTES);
}

void
pulsar_consumer_close(PulsarConsumer *consumer)
{
	if (consumer->adaptation.creation)
		pulsar_rest_free(consumer->adaptation.creation);
	pulsar_request_reset(&consumer->seek);
	pulsar_handle_close(&consumer->handle);
	pfree(consumer);
}
