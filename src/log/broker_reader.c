/*
 * broker_reader.c
 *	  Reading a partition on a cluster to its end, with no silent gap.
 *
 * Nothing signals the end, so we ask for the last id first and read up to that.  And a broker may
 * move a reader forward without telling it, when a ledger is trimmed or a TTL is checked.  Since we
 * never acknowledge, such a move shows in the reader's floor.  So whenever the ids jump, or nothing
 * comes, we ask for the floor; and if it has moved, start again from where we were.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "log/broker.h"

#define QUIET_MS 1000

typedef struct Reader
{
	PulsarStream base;
	PulsarConsumer *consumer;
	bool is_partition;
	PulsarPosition next; /* the start of the entry that should come */
	bool has_end;
	PulsarPosition end;

	/* Of the present attachment. */
	int64 attachment;
	bool has_floor;
	PulsarPosition floor;
	PulsarPosition checked_to; /* jumps before this are the log's own */
	PulsarPosition checking_to;
	bool checking;
	TimestampTz check_at;
} Reader;

static void
postpone_check(Reader *reader)
{
	reader->check_at = TimestampTzPlusMilliseconds(reader->consumer->handle.client->now, QUIET_MS);
}

static bool
at_unchecked_jump(const Reader *reader)
{
	const PulsarEntry *entry = pulsar_consumer_peek(reader->consumer);
	PulsarPosition start;

	if (entry == NULL)
		return false;
	start = pulsar_entry_start(entry->ledger, entry->id);
	return pulsar_before(reader->next, start) && !pulsar_before(start, reader->checked_to);
}

static void
take_bounds(Reader *reader, const PulsarBounds *bounds)
{
	if (!reader->has_end || pulsar_before(bounds->end, reader->end))
		reader->end = bounds->end; /* it falls only if everything was trimmed */
	reader->has_end = true;

	if (!reader->has_floor)
	{
		/* Nothing is left between where we asked to start and where the broker put us. */
		reader->floor = bounds->floor;
		reader->has_floor = true;
		if (pulsar_before(reader->next, bounds->floor))
			reader->next = bounds->floor;
	}
	else if (pulsar_before(reader->floor, bounds->floor) &&
			 pulsar_before(reader->next, bounds->floor))
		pulsar_handle_restart(&reader->consumer->handle);
	else
		reader->checked_to = reader->checking_to;
}

static void
check(Reader *reader)
{
	PulsarConsumer *consumer = reader->consumer;
	PulsarBounds bounds;

	if (!reader->checking)
	{
		const PulsarEntry *last = consumer->entries ? llast(consumer->entries) : NULL;

		if (reader->has_floor && !at_unchecked_jump(reader) &&
			(last != NULL || !pulsar_client_due(consumer->handle.client, reader->check_at)))
			return;

		/* The answer vouches for all that has arrived by now. */
		reader->checking_to = last ? pulsar_entry_end(last->ledger, last->id) : reader->checked_to;
		reader->checking = true;
	}
	if (pulsar_consumer_bounds(consumer, &bounds))
	{
		reader->checking = false;
		postpone_check(reader);
		take_bounds(reader, &bounds);
		pulsar_client_stir(consumer->handle.client);
	}
}

static void
reader_poll(PulsarStream *stream, int64 room)
{
	Reader *reader = (Reader *) stream;
	PulsarConsumer *consumer = reader->consumer;
	bool ready = reader->has_floor && reader->attachment == consumer->attachments &&
				 consumer->handle.state == PULSAR_HANDLE_ATTACHED;

	if (stream->finished)
		return;
	consumer->options.start = reader->next;
	if (pulsar_consumer_poll(consumer, ready ? room : 0))
	{
		if (reader->attachment != consumer->attachments)
		{
			reader->attachment = consumer->attachments;
			reader->has_floor = reader->checking = false;
			reader->checked_to = PULSAR_FIRST_POSITION;
		}
		check(reader);
	}
	stream->error = consumer->handle.error;

	/* A partition that was never used may not exist. */
	stream->finished = reader->has_end ? !pulsar_before(reader->next, reader->end)
									   : reader->is_partition &&
											 stream->error.sqlstate == ERRCODE_UNDEFINED_OBJECT;
}

static PulsarEntry *
reader_next(PulsarStream *stream)
{
	Reader *reader = (Reader *) stream;
	PulsarEntry *entry;

	while (!stream->finished && !at_unchecked_jump(reader) &&
		   (entry = pulsar_consumer_take(reader->consumer)) != NULL)
	{
		if (pulsar_before(pulsar_entry_start(entry->ledger, entry->id), reader->next))
		{
			pfree(entry);
			continue;
		}
		reader->next = pulsar_entry_end(entry->ledger, entry->id);
		stream->finished = !pulsar_before(reader->next, reader->end);
		postpone_check(reader);
		return entry;
	}
	return NULL;
}

static void
reader_close(PulsarStream *stream)
{
	pulsar_consumer_close(((Reader *) stream)->consumer);
	pfree(stream);
}

PulsarStream *
pulsar_broker_reader(PulsarLogTopic *topic, int partition, PulsarPosition start)
{
	Reader *reader = MemoryContextAllocZero(topic->log->context, sizeof(Reader));

	reader->base = (PulsarStream){.poll = reader_poll, .next = reader_next, .close = reader_close};
	reader->is_partition = partition >= 0;
	reader->next = pulsar_entry_start(start.ledger, start.entry);
	reader->consumer = pulsar_broker_consumer((PulsarBrokerTopic *) topic, partition,
											  (PulsarConsumerOptions){.start = reader->next});
	return &reader->base;
}
