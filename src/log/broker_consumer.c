/*
 * broker_consumer.c
 *	  Consuming a partition on a cluster, and following a non-persistent topic.
 *
 * A non-persistent topic gives every entry the id 0:0, so we number the entries ourselves, with a
 * new ledger id for each attachment.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/clock.h"
#include "log/chunks.h"
#include "log/gap_wait.h"
#include "log/withheld.h"
#include "wire/name.h"

/*
 * An unfinished chunked message counts as abandoned, and its chunks are acknowledged, once its
 * latest chunk is ABANDONED_MS old and the consumer has asked for entries in vain for IDLE_MS.
 */
#define ABANDONED_MS (3600 * 1000)
#define IDLE_MS 5000

typedef struct BrokerConsumer
{
	PulsarReader base;
	PulsarConsumer *consumer;
	PulsarSubscriptionOptions subscription;
	PulsarChunks chunks;
	TimestampTz idle_since;
	bool persistent;
	PulsarPosition next; /* the id to give a non-persistent topic's next entry */

	PulsarPosition read_to; /* the end of the latest entry or chunk of this attachment */
	PulsarPosition floor;	/* as the broker last reported it */
	int64 prompted_at;		/* "entries_read" when a permit was last added; or -1 */
	PulsarWithheldCheck withheld;
	PulsarGapWait gap_wait; /* only for Key_Shared */
} BrokerConsumer;

#define CONSUMER(reader) (((BrokerConsumer *) (reader))->consumer)

/* Acknowledges the earlier chunks of the messages that pulsar_chunks_release() forgets. */
static void
release_chunks(BrokerConsumer *self, PulsarRange acknowledged, int64 abandoned_by)
{
	PulsarRanges *entries;

	if (self->chunks.messages == NIL)
		return;
	entries = pulsar_ranges_create();
	pulsar_chunks_release(&self->chunks, acknowledged, abandoned_by, &entries);
	for (int i = 0; i < entries->count; i++)
	{
		PulsarRange range = pulsar_range(entries, i);

		pulsar_consumer_ack(self->consumer, range.end.ledger, range.start.entry,
							range.end.entry - 1);
	}
	pfree(entries);
}

static PulsarPosition
next_expected(const BrokerConsumer *self)
{
	return pulsar_later(self->read_to, self->floor);
}

static void
consumer_poll(PulsarReader *reader, int64 room)
{
	BrokerConsumer *self = (BrokerConsumer *) reader;
	PulsarConsumer *consumer = self->consumer;
	TimestampTz now = consumer->handle.client->now;

	reader->attached = pulsar_consumer_poll(consumer);
	reader->standing_by = consumer->standing_by;
	reader->error = consumer->handle.error;
	if (reader->attachments != consumer->attachments)
	{
		reader->attachments = consumer->attachments;
		pulsar_chunks_clear(&self->chunks);
		self->read_to = self->floor = PULSAR_FIRST_POSITION;
		self->prompted_at = -1;
		pulsar_gap_wait_reset(&self->gap_wait, consumer);
		self->next = pulsar_entry_start(Max(GetCurrentTimestamp(), self->next.ledger + 1), 0);
	}
	pulsar_withheld_check_expire(&self->withheld);
	if (!reader->attached)
		return;
	if (self->subscription.type == PULSAR_KEY_SHARED && self->persistent)
		room += pulsar_gap_wait_poll(&self->gap_wait, consumer, next_expected(self), room > 0);
	pulsar_consumer_flow(consumer, room, reader->prefetch_limit);

	if (room <= 0 || reader->prefetch_limit == 0 || pulsar_consumer_peek(consumer))
		self->idle_since = now;
	else if (self->chunks.messages != NIL &&
			 TimestampDifferenceExceeds(self->idle_since, now, IDLE_MS))
		release_chunks(self, (PulsarRange){0}, pulsar_to_unix_ms(now) - (int64) ABANDONED_MS);
}

static PulsarEntry *
consumer_next(PulsarReader *reader)
{
	BrokerConsumer *self = (BrokerConsumer *) reader;
	PulsarEntry *entry = NULL;

	while (!pulsar_gap_wait_holds(&self->gap_wait, self->consumer, next_expected(self)) &&
		   (entry = pulsar_consumer_take(self->consumer)) != NULL)
	{
		reader->entries_read++;
		self->gap_wait.overtaken &= pulsar_consumer_peek(self->consumer) != NULL;
		self->read_to = pulsar_later(self->read_to, pulsar_entry_end(entry->ledger, entry->id));
		if (!self->persistent)
		{
			entry->origin = self->next;
			entry->ledger = self->next.ledger;
			entry->id = self->next.entry++;
			entry->info.chunk = false; /* chunks cannot be read again to join them */
		}
		if (!entry->info.chunk || (entry = pulsar_chunks_track(&self->chunks, entry)) != NULL)
			break;
	}
	return entry;
}

/* An exclusive or active failover consumer gets every entry. */
static bool
consumer_check_withheld(PulsarReader *reader, PulsarPosition end, bool *withheld)
{
	BrokerConsumer *self = (BrokerConsumer *) reader;

	*withheld = pulsar_before(self->read_to, end);

	/*
	 * A broker counts the permits that come while it is activating a failover consumer, but does
	 * not act on them until more come.  And it reads no more entries at a time than it has permits
	 * for, so with our first permit alone it would crawl through those that are delayed.
	 */
	if (*withheld && self->prompted_at != reader->entries_read &&
		self->consumer->handle.state == PULSAR_HANDLE_ATTACHED)
	{
		self->prompted_at = reader->entries_read;
		pulsar_consumer_grant(self->consumer,
							  reader->entries_read == 0 ? PULSAR_BROKER_READ_ENTRIES : 1);
	}
	return !*withheld || pulsar_is_single_active_consumer(self->subscription.type) ||
		   pulsar_withheld_check(&self->withheld, next_expected(self), withheld);
}

static void
consumer_close(PulsarReader *reader)
{
	pulsar_withheld_check_end(&((BrokerConsumer *) reader)->withheld);
	pulsar_chunks_clear(&((BrokerConsumer *) reader)->chunks);
	pulsar_consumer_close(CONSUMER(reader));
	pfree(reader);
}

static bool
consumer_cursor_stats(PulsarReader *reader, PulsarCursorStats *stats)
{
	BrokerConsumer *self = (BrokerConsumer *) reader;
	bool known = pulsar_consumer_cursor_stats(self->consumer, stats);

	reader->attached = self->consumer->handle.state == PULSAR_HANDLE_ATTACHED;
	if (known)
		self->floor = stats->floor;
	if (known && !self->persistent)
		*stats = (PulsarCursorStats){pulsar_entry_start(self->next.ledger, 0), self->next, -1};
	return known;
}

/*
 * A message's earlier chunks are acknowledged before its last, so that a broker that forgets the
 * latest acknowledgements is never left with earlier chunks alone.
 */
static void
consumer_acknowledge(PulsarReader *reader, PulsarRange range)
{
	BrokerConsumer *self = (BrokerConsumer *) reader;

	if (!self->persistent)
		return;
	release_chunks(self, range, 0);
	if (range.start.ledger == range.end.ledger)
		pulsar_consumer_ack(self->consumer, range.end.ledger, range.start.entry,
							range.end.entry - 1);
	else if (range.end.entry > 0)
		pulsar_consumer_ack_through(self->consumer, range.end.ledger, range.end.entry - 1);
}

static void
consumer_acknowledge_part(PulsarReader *reader, const PulsarEntry *entry)
{
	pulsar_consumer_ack_part(CONSUMER(reader), entry);
}

/*
 * Nothing to do: a broker stores its cursors within a second, and the queue filters out what a
 * broker forgets and redelivers.
 */
static void
consumer_checkpoint(PulsarReader *reader)
{
}

static void
consumer_restart(PulsarReader *reader)
{
	pulsar_handle_restart(&CONSUMER(reader)->handle);
	reader->attached = false;
}

PulsarReader *
pulsar_broker_open_consumer(PulsarLogTopic *base, int partition,
							const PulsarSubscriptionOptions *subscription)
{
	PulsarBrokerTopic *topic = (PulsarBrokerTopic *) base;
	BrokerConsumer *self = MemoryContextAllocZero(base->log->context, sizeof(BrokerConsumer));
	PulsarConsumerOptions options = {.start = PULSAR_LAST_POSITION, .may_create_topic = true};

	self->persistent = pulsar_is_persistent(base->name);
	self->withheld = (PulsarWithheldCheck){topic, partition};
	self->chunks.context = base->log->context;
	if (subscription)
	{
		self->subscription = *subscription;
		options = pulsar_broker_consumer_options(topic, partition, &self->subscription);
	}
	self->base =
		(PulsarReader){.poll = consumer_poll,
					   .next = consumer_next,
					   .close = consumer_close,
					   .cursor_stats = consumer_cursor_stats,
					   .check_withheld = self->persistent ? consumer_check_withheld : NULL,
					   .acknowledge = consumer_acknowledge,
					   .acknowledge_part = self->persistent ? consumer_acknowledge_part : NULL,
					   .checkpoint = consumer_checkpoint,
					   .restart = consumer_restart,
					   .prefetch_limit = -1,
					   .cumulative = pulsar_is_single_active_consumer(options.type)};
	self->consumer = pulsar_broker_partition_consumer(topic, partition, options);
	return &self->base;
}
