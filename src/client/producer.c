/*
 * producer.c
 *	  Sending entries to one partition.
 *
 * A broker deduplicates by a high-water mark of sequence ids for each producer name.  So after any
 * doubt we attach again and resend everything without a receipt, in order, unless the owner takes
 * it back.  The one danger is a hole: if an entry is refused and a later one stored, a resend of
 * the first would be dropped as a duplicate.  So nothing is sent behind an entry larger than any
 * that the topic has accepted, and a refused entry is marked as rejected, so that its sender gives
 * it new sequence ids.
 *
 * An entry is encrypted each time that it is sent.  Its bytes then differ, but not its sequence
 * ids.  The bytes that encryption adds fit in the allowance that a broker gives a frame beyond its
 * largest message.
 *
 * A non-persistent topic does not deduplicate, so its entries are never resent.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "client/keyring.h"
#include "client/producer.h"
#include "wire/name.h"

/* What may be in flight on a connection that other topics may use, unless it is a single entry. */
#define SHARED_ENTRIES 16
#define SHARED_MESSAGES 1000
#define SHARED_BYTES (256 * 1024)

/* Consumers discard a chunked message that is unfinished after a minute.  Leave time to finish. */
#define RESUME_MS 30000

#define MAX_DOUBLINGS 24

static PulsarSend *
first_of(dlist_head *list)
{
	return dlist_is_empty(list) ? NULL : dlist_head_element(PulsarSend, node, list);
}

static void
attach(PulsarHandle *handle)
{
	PulsarProducer *producer = (PulsarProducer *) handle;
	const PulsarRegistration *schema = producer->schema ? *producer->schema : NULL;
	Pulsar__Producer command = PULSAR__PRODUCER__INIT;

	producer->expected_version = schema ? schema->version : PULSAR_NO_VERSION;
	command.schema = schema ? pulsar_schema_unpack(schema->schema) : NULL;
	command.topic = handle->topic;
	command.handle = command.request = handle->id;
	command.name = ((PulsarProducer *) handle)->name;
	PULSAR_SET(command, encrypted, ((PulsarProducer *) handle)->limits->encryption_key[0] != '\0');
	pulsar_handle_send_attach(handle, PULSAR__COMMAND__TYPE__PRODUCER, &command);
	if (command.schema)
		pulsar_schema_free(command.schema);
}

/*
 * A broker reports a high-water mark only if it deduplicates and has stored an entry from this
 * producer name.  So no mark after a receipt means that it does not deduplicate.
 */
static void
attached(PulsarHandle *handle, const Pulsar__Command *reply)
{
	PulsarProducer *producer = (PulsarProducer *) handle;

	producer->broker_mark = reply->producer_reply->last_sequence_id;
	producer->deduplicated = producer->broker_mark >= 0;
	producer->schema_version = pulsar_version_unpack(reply->producer_reply->schema_version);
	producer->largest_accepted = 0;
	producer->resuming = true;
	if (!producer->persistent)
		return;
	if (producer->deduplicated)
		producer->guarantee = PULSAR_EXACTLY_ONCE;
	else if (producer->stored_at != 0)
		producer->guarantee = PULSAR_AT_LEAST_ONCE;
}

/* Puts the entries without a receipt back at the front of the queue, unless non-persistent. */
static void
detached(PulsarHandle *handle)
{
	PulsarProducer *producer = (PulsarProducer *) handle;

	while (!dlist_is_empty(&producer->sent))
	{
		PulsarSend *send = dlist_tail_element(PulsarSend, node, &producer->sent);

		dlist_delete(&send->node);
		if (producer->persistent)
			dlist_push_head(&producer->queued, &send->node);
		send->state = producer->persistent ? PULSAR_SEND_QUEUED : PULSAR_SEND_STORED;
	}
	producer->in_flight = 0;
	producer->pending_messages = 0;
}

/*
 * Removes and returns the entry of "list" that contains "sequence_id", or NULL.  Replies can
 * overtake each other, and can name either the first or the last sequence id of a batch.
 */
static PulsarSend *
take_by_id(dlist_head *list, int64 sequence_id)
{
	dlist_iter iter;

	dlist_foreach(iter, list)
	{
		PulsarSend *send = dlist_container(PulsarSend, node, iter.cur);

		if (sequence_id >= send->first_sequence_id &&
			sequence_id < send->first_sequence_id + send->count)
		{
			dlist_delete(&send->node);
			return send;
		}
	}
	return NULL;
}

/* Removes and returns the entry that a reply is for, or NULL.  Detaching has queued it again. */
static PulsarSend *
take_answered(PulsarProducer *producer, int64 sequence_id)
{
	PulsarSend *send;

	if (producer->handle.conn == NULL)
		return take_by_id(&producer->queued, sequence_id);
	if ((send = take_by_id(&producer->sent, sequence_id)) == NULL)
		return NULL;
	producer->in_flight--;
	producer->pending_messages -= send->count;
	if (pulsar_producer_is_idle(producer) && !send->marker)
		producer->timeouts = 0;
	producer->progress_at = producer->handle.client->now;
	return send;
}

/* A receipt's message id is -1 for a duplicate, and means nothing on a non-persistent topic. */
static void
handle_receipt(PulsarProducer *producer, PulsarSend *send, const Pulsar__Id *id)
{
	send->state = PULSAR_SEND_STORED;
	if (id && id->ledger >= 0 && producer->persistent)
	{
		send->ledger = id->ledger;
		send->id = id->entry;
	}
	if (send->marker)
		return;
	producer->broker_mark = Max(producer->broker_mark, send->first_sequence_id + send->count - 1);
	producer->largest_accepted = Max(producer->largest_accepted, send->entry.size);
	producer->stored_at = producer->handle.client->now;
}

static void
receive(PulsarHandle *handle, const Pulsar__Command *command, const PulsarFrame *frame)
{
	PulsarProducer *producer = (PulsarProducer *) handle;
	const Pulsar__SendFailure *failure = command->send_failure;
	PulsarSend *send;
	PulsarError error;

	if (command->type == PULSAR__COMMAND__TYPE__RECEIPT &&
		(send = take_answered(producer, command->receipt->sequence_id)) != NULL)
		handle_receipt(producer, send, command->receipt->id);
	if (command->type != PULSAR__COMMAND__TYPE__SEND_FAILURE)
		return;

	pulsar_set_broker_error(&error, failure->fault, failure->text);
	if (failure->fault != PULSAR__FAULT__NOT_ALLOWED && failure->fault != PULSAR__FAULT__CHECKSUM)
		pulsar_handle_fail(handle, &error); /* the outcome is unknown */
	else if ((send = take_answered(producer, failure->sequence_id)) != NULL)
	{
		send->state = PULSAR_SEND_REJECTED;
		if (!send->marker)
			producer->refusal = error;
		producer->largest_accepted = 0;
	}
}

static const PulsarHandleOps producer_ops = {
	PULSAR__COMMAND__TYPE__CLOSE_PRODUCER, attach, attached, detached, receive,
};

PulsarProducer *
pulsar_producer_open(PulsarClient *client, const char *topic, const char *name,
					 const PulsarSendLimits *limits)
{
	PulsarProducer *producer = MemoryContextAllocZero(client->context, sizeof(PulsarProducer));

	pulsar_handle_init(&producer->handle, &producer_ops, client, topic);
	producer->name = name ? MemoryContextStrdup(client->context, name) : NULL;
	producer->handle.sends = name != NULL;
	producer->limits = limits;
	producer->persistent = pulsar_is_persistent(topic);
	producer->begun_id = -1;
	dlist_init(&producer->sent);
	dlist_init(&producer->queued);
	return producer;
}

void
pulsar_producer_send(PulsarProducer *producer, PulsarSend *send)
{
	send->state = PULSAR_SEND_QUEUED;
	dlist_push_tail(&producer->queued, &send->node);
}

PulsarSend *
pulsar_producer_take_back(PulsarProducer *producer)
{
	PulsarSend *send;

	if (dlist_is_empty(&producer->queued))
		return NULL;
	send = dlist_tail_element(PulsarSend, node, &producer->queued);
	dlist_delete(&send->node);
	return send;
}

static bool
fits_shared_connection(const PulsarProducer *producer, const PulsarSend *send)
{
	return producer->in_flight < SHARED_ENTRIES &&
		   producer->pending_messages + send->count <= SHARED_MESSAGES &&
		   send->entry.size <= SHARED_BYTES / (producer->in_flight + 1);
}

/* Applies flow control, and the rule against holes that the top of this file describes. */
static bool
may_send(PulsarProducer *producer, const PulsarSend *send)
{
	if (producer->limits->paused || pulsar_conn_congested(producer->handle.conn) ||
		producer->in_flight >= PULSAR_MAX_IN_FLIGHT || pulsar_pool_must_move(&producer->handle))
		return false;
	if (producer->in_flight == 0)
		return true;
	if (!fits_shared_connection(producer, send) && !pulsar_pool_isolate(&producer->handle))
		return false;
	return producer->pending_messages + send->count <= producer->limits->pending_messages &&
		   dlist_tail_element(PulsarSend, node, &producer->sent)->entry.size <=
			   producer->largest_accepted;
}

/* Queues the SEND command.  Returns false, after detaching, if encryption fails. */
static bool
write_entry(PulsarProducer *producer, const PulsarSend *send)
{
	PulsarHandle *handle = &producer->handle;
	const char *names = producer->limits->encryption_key;
	Pulsar__Send command = PULSAR__SEND__INIT;
	PulsarError error = {0};
	PulsarBytes entry =
		names[0] ? pulsar_keyring_encrypt(handle->client, names, send->entry, &error) : send->entry;

	if (pulsar_failed(&error))
	{
		pulsar_handle_fail(handle, &error);
		return false;
	}
	command.handle = handle->id;
	command.sequence_id = send->first_sequence_id;
	PULSAR_SET(command, messages, send->count);
	PULSAR_SET(command, highest_sequence_id, send->first_sequence_id + send->count - 1);
	if (send->marker)
		PULSAR_SET(command, marker, true);
	pulsar_conn_send(handle->conn, PULSAR__COMMAND__TYPE__SEND, &command, entry);
	if (names[0])
		pfree(unconstify(char *, entry.data));
	return true;
}

static void
note_sent(PulsarProducer *producer, PulsarSend *send)
{
	dlist_delete(&send->node);
	dlist_push_tail(&producer->sent, &send->node);
	send->state = PULSAR_SEND_SENT;
	send->attempted = true;
	if (producer->in_flight++ == 0)
		producer->progress_at = GetCurrentTimestamp(); /* client->now may be stale by now */
	producer->pending_messages += send->count;

	if (send->first_sequence_id <= producer->broker_mark)
		return;
	producer->resuming = false;
	if (send->chunk == 0)
	{
		producer->begun_id = send->first_sequence_id;
		producer->begun_at = producer->handle.client->now;
	}
}

/*
 * Whether this chunk's whole message must be sent again under new sequence ids, because consumers
 * could fail to assemble it.  Some consumers discard a message if a chunk comes twice, or if
 * its first chunk is too old.  Starting again causes no duplicate if the broker is known to lack
 * the last chunk.
 */
static bool
must_restart_chunks(const PulsarProducer *producer, const PulsarSend *send)
{
	bool began_here = producer->begun_id == send->first_sequence_id - send->chunk;

	if (!send->chunked || send->first_sequence_id <= producer->broker_mark)
		return false;
	if (send->attempted && !producer->deduplicated)
		return true;
	return send->chunk > 0 && producer->resuming &&
		   TimestampDifferenceExceeds(began_here ? producer->begun_at : send->enqueued_at,
									  producer->handle.client->now, RESUME_MS);
}

/* Sends or rejects as many queued entries as it may.  Returns true if still attached. */
static bool
send_queued(PulsarProducer *producer)
{
	int limit = producer->handle.conn->max_message_size;
	PulsarSend *send;

	while ((send = first_of(&producer->queued)) != NULL && may_send(producer, send))
	{
		/* On an oversized frame the broker would reset the connection without giving a reason. */
		bool too_large = send->entry.size > limit;

		if (too_large)
			pulsar_set_permanent_error(&producer->refusal, ERRCODE_PROGRAM_LIMIT_EXCEEDED,
									   "an entry of %d bytes exceeds the broker's limit of %d",
									   send->entry.size, limit);
		else if (!pulsar_failed(&producer->refusal) && must_restart_chunks(producer, send))
			pulsar_set_transient_error(&producer->refusal, ERRCODE_CONNECTION_FAILURE,
									   "a chunked message was interrupted, and must start again");

		/* After a refusal, send only entries that may be stored already, to learn their outcome. */
		if (too_large ||
			(pulsar_failed(&producer->refusal) && send->first_sequence_id > producer->broker_mark))
		{
			dlist_delete(&send->node);
			send->state = PULSAR_SEND_REJECTED;
		}
		else if (write_entry(producer, send))
			note_sent(producer, send);
		else
			return false;
	}
	return true;
}

bool
pulsar_producer_probing(const PulsarProducer *producer)
{
	return producer->tests_deduplication && producer->stored_at != 0 &&
		   producer->guarantee == PULSAR_GUARANTEE_UNKNOWN &&
		   !pulsar_failed(&producer->handle.error);
}

/*
 * When to stop waiting for a receipt.  A send_timeout shorter than the round trip would make us
 * resend for ever, so it doubles after each timeout, up to request_timeout.
 */
static TimestampTz
answer_deadline(const PulsarProducer *producer)
{
	int64 request_timeout = producer->handle.client->server->request_timeout;
	int64 timeout = producer->limits->timeout > 0 ? producer->limits->timeout : request_timeout;

	if (timeout < request_timeout)
		timeout = Min(timeout << Min(producer->timeouts, MAX_DOUBLINGS), request_timeout);
	return TimestampTzPlusMilliseconds(producer->progress_at, timeout);
}

bool
pulsar_producer_poll(PulsarProducer *producer)
{
	PulsarHandle *handle = &producer->handle;
	PulsarClient *client = handle->client;
	PulsarError error;

	if (!pulsar_handle_poll(handle))
		return false;

	/*
	 * If the version differs, the topic has been dropped and created again, and the schema versions
	 * in our entries would name other schemas.
	 */
	if (producer->expected_version != PULSAR_NO_VERSION &&
		producer->expected_version != producer->schema_version)
	{
		pulsar_set_permanent_error(&error, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
								   "the topic's schemas have been replaced");
		pulsar_handle_fail(handle, &error);
		return false;
	}

	/* Attaching again after the first receipt shows whether the broker deduplicates. */
	if ((pulsar_producer_probing(producer) || pulsar_pool_must_move(handle)) &&
		producer->in_flight == 0)
	{
		pulsar_handle_restart(handle);
		return false;
	}

	if (!send_queued(producer))
		return false;
	handle->conn->pool.awaited |= producer->in_flight > 0;
	if (producer->in_flight > 0 && pulsar_client_due(client, answer_deadline(producer)))
	{
		pulsar_set_transient_error(&error, ERRCODE_CONNECTION_FAILURE,
								   "%s sent no receipt within %s", handle->conn->sock.address.label,
								   producer->limits->timeout > 0 ? "send_timeout"
																 : "request_timeout");
		producer->timeouts++;
		pulsar_handle_fail(handle, &error);
		return false;
	}
	return true;
}

void
pulsar_producer_clear(PulsarProducer *producer)
{
	/* Attach again, to keep late replies from the resends, and to learn if those are safe. */
	if (producer->handle.state == PULSAR_HANDLE_ATTACHED)
		pulsar_handle_restart(&producer->handle);
	dlist_init(&producer->queued);
	producer->resuming = true;
	pulsar_clear_error(&producer->refusal);
}

void
pulsar_producer_close(PulsarProducer *producer)
{
	pulsar_handle_close(&producer->handle);
	if (producer->name)
		pfree(producer->name);
	pfree(producer);
}
