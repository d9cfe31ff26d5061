/*
 * embedded.c
 *	  The embedded engine, whose topics are in this database's own tables: its table of functions,
 *	  readers and consumers.
 *
 * The engine plays the broker's part over ledger.c.  It has no network to wait for, so a poll does
 * its work at once.  A non-persistent topic is a ledger too, but it is trimmed soon, and readers
 * and consumers start at its end.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "ipc/topic_lock.h"
#include "ipc/worker_xact.h"
#include "log/embedded.h"
#include "log/ledger.h"
#include "log/sleep.h"
#include "wire/name.h"

typedef struct EmbeddedReader
{
	PulsarReader base;
	PulsarLogTopic *topic;
	int64 ledger;
	int64 next_entry; /* the next entry to fetch */
	List *fetched;
	int taken; /* number of "fetched" already returned */

	bool follow; /* only for a reader */

	int64 mark;			 /* for a consumer, as is the rest: its first unacknowledged entry */
	PulsarRanges *acked; /* what was acknowledged before it was fetched */
	uint64 drained_at;	 /* the ledger's count of appends at the last fetch */
	bool drained;		 /* that fetch found nothing */
	uint64 skips;		 /* the ledger's count of skips when the mark was last read */
	const PulsarLedgerEvents *events;
} EmbeddedReader;

static bool
describe(PulsarLogTopic *topic)
{
	int partitions = pulsar_ledger_partitions(topic->name);

	if (partitions < 0 && topic->may_create)
	{
		pulsar_worker_query("SELECT pulsar._embedded_auto_create($1)", 1,
							(const char *const *) &topic->name);
		SPI_finish();
		CommandCounterIncrement();
		partitions = pulsar_ledger_partitions(topic->name);
		pulsar_worker_xact_commit(); /* so that a later error cannot undo the creation */
	}
	if (partitions < 0)
	{
		pulsar_set_broker_error(&topic->error, PULSAR__FAULT__NO_TOPIC, NULL);
		return false;
	}
	pulsar_clear_error(&topic->error);
	topic->partitions = partitions;
	return true;
}

static PulsarEntry *
reader_next(PulsarReader *base)
{
	EmbeddedReader *reader = (EmbeddedReader *) base;
	PulsarEntry *entry;

	if (reader->fetched == NIL)
		return NULL;
	entry = list_nth(reader->fetched, reader->taken++);
	base->entries_read++;
	if (reader->taken == list_length(reader->fetched))
	{
		list_free(reader->fetched);
		reader->fetched = NIL;
		reader->taken = 0;
	}
	return entry;
}

static void
discard_fetched(PulsarReader *reader)
{
	PulsarEntry *entry;

	while ((entry = reader_next(reader)) != NULL)
		pfree(entry);
}

static void
reader_close(PulsarReader *reader)
{
	discard_fetched(reader);
	pfree(((EmbeddedReader *) reader)->acked);
	if (((EmbeddedReader *) reader)->events)
		pulsar_embedded_unwatch(((EmbeddedReader *) reader)->events);
	pfree(reader);
}

/*
 * The worker's consumers take only the head of a large entry, which backends then read themselves.
 */
static bool
fetch(EmbeddedReader *reader, int64 room)
{
	reader->fetched =
		pulsar_ledger_fetch(reader->ledger, reader->next_entry, reader->acked, room,
							reader->events != NULL && pulsar_is_persistent(reader->topic->name),
							reader->topic->log->context);
	if (reader->fetched == NIL)
		return false;
	reader->next_entry = ((PulsarEntry *) llast(reader->fetched))->id + 1;
	return true;
}

static EmbeddedReader *
create_reader(PulsarLogTopic *topic, int64 ledger)
{
	MemoryContext caller = MemoryContextSwitchTo(topic->log->context);
	EmbeddedReader *reader = palloc0(sizeof(EmbeddedReader));

	reader->acked = pulsar_ranges_create();
	MemoryContextSwitchTo(caller);
	reader->base.next = reader_next;
	reader->base.close = reader_close;
	reader->base.prefetch_limit = -1;
	reader->base.cumulative = true;
	reader->topic = topic;
	reader->ledger = ledger;
	return reader;
}

static void
reader_poll(PulsarReader *base, int64 room)
{
	EmbeddedReader *reader = (EmbeddedReader *) base;

	if (reader->fetched == NIL && room > 0 && !base->finished)
		base->finished = (!reader->follow && reader->next_entry >= base->end.entry) ||
						 (!fetch(reader, room) && !reader->follow);
}

/* The first stored entry from "start" on that was published at or after "since"; or "end". */
static int64
locate(const PulsarLedger *ledger, PulsarLedgerPoint end, PulsarPosition start, int64 since)
{
	int64 entry = Min(Max(start.entry, ledger->first_entry), end.entry);

	if (start.ledger != ledger->id)
		entry = start.ledger < ledger->id ? ledger->first_entry : end.entry;
	return since == 0 ? entry : pulsar_ledger_find_time(ledger, entry, end, since);
}

static PulsarReader *
open_reader(PulsarLogTopic *topic, int partition, PulsarReaderOptions options)
{
	PulsarLedger ledger = pulsar_ledger_get(pulsar_ledger_find(topic->name, partition));
	PulsarLedgerPoint end = pulsar_ledger_end(&ledger);
	EmbeddedReader *reader = create_reader(topic, ledger.id);

	reader->base.poll = reader_poll;
	reader->base.end = pulsar_entry_start(ledger.id, end.entry);
	reader->base.ordered_from = pulsar_entry_start(ledger.id, end.ordered_from);
	reader->follow = options.follow;
	reader->next_entry = locate(&ledger, end, options.start, options.since);
	if (!pulsar_is_persistent(topic->name))
		reader->next_entry = end.entry;
	return &reader->base;
}

/* The worker polls often, so read no table unless there may be new entries. */
static void
consumer_poll(PulsarReader *base, int64 room)
{
	EmbeddedReader *reader = (EmbeddedReader *) base;
	const PulsarLedgerEvents *events = reader->events;
	uint64 appends = events->appends;

	base->moved = reader->skips != events->skips;
	base->attached = true;
	if (reader->fetched != NIL || room <= 0 || base->prefetch_limit == 0 ||
		(reader->drained && reader->drained_at == appends))
		return;
	reader->drained = !fetch(reader, room);
	reader->drained_at = appends;
}

static bool
consumer_cursor_stats(PulsarReader *base, PulsarCursorStats *stats)
{
	EmbeddedReader *reader = (EmbeddedReader *) base;
	int64 end = pulsar_ledger_end_of(reader->ledger).entry;

	/* A TTL or a quota may have moved the stored mark. */
	reader->skips = reader->events->skips;
	base->moved = false;
	reader->mark =
		Max(reader->mark, pulsar_ledger_mark(reader->ledger, reader->topic->subscription));
	reader->next_entry = Max(reader->next_entry, reader->mark);
	*stats = (PulsarCursorStats){.floor = pulsar_entry_start(reader->ledger, reader->mark),
								 .end = pulsar_entry_start(reader->ledger, end),
								 .backlog = -1};
	return true;
}

/*
 * Only the mark is stored, so a range beyond a gap just is not fetched.  The caller acknowledges it
 * again, cumulatively, once the gap is filled.
 */
static void
consumer_acknowledge(PulsarReader *base, PulsarRange range)
{
	EmbeddedReader *reader = (EmbeddedReader *) base;

	if (range.end.ledger == reader->ledger &&
		!pulsar_before(pulsar_entry_start(reader->ledger, reader->mark), range.start))
		reader->mark = Max(reader->mark, range.end.entry);
	reader->next_entry = Max(reader->next_entry, reader->mark);
	if (pulsar_before(pulsar_entry_start(reader->ledger, reader->next_entry), range.end))
		pulsar_ranges_add(&reader->acked, range.start, range.end);
}

static void
consumer_checkpoint(PulsarReader *base)
{
	EmbeddedReader *reader = (EmbeddedReader *) base;

	if (pulsar_ledger_mark(reader->ledger, reader->topic->subscription) < reader->mark)
		pulsar_ledger_set_mark(reader->ledger, reader->topic->subscription, reader->mark);
	pulsar_embedded_schedule_trim(reader->ledger);
}

static void
consumer_restart(PulsarReader *base)
{
	EmbeddedReader *reader = (EmbeddedReader *) base;

	discard_fetched(base);
	reader->next_entry = reader->mark;
	reader->acked->count = 0;
	reader->drained = false;
	base->attached = false;
	base->attachments++;
}

/* The first entry that the subscription needs.  Raises an error if the subscription is missing. */
static int64
read_mark(PulsarLogTopic *topic, int64 ledger)
{
	int64 mark = pulsar_ledger_mark(ledger, topic->subscription);

	if (mark < 0)
		pulsar_report_no_subscription(topic->name, topic->subscription);
	if (!pulsar_is_persistent(topic->name))
		return pulsar_ledger_end_of(ledger).entry;
	return Max(mark, pulsar_ledger_get(ledger).first_entry);
}

static PulsarReader *
open_consumer(PulsarLogTopic *topic, int partition, const PulsarSubscriptionOptions *options)
{
	int64 ledger = pulsar_ledger_find(topic->name, partition);
	int64 mark = read_mark(topic, ledger);
	EmbeddedReader *reader = create_reader(topic, ledger);

	reader->base.poll = consumer_poll;
	reader->base.cursor_stats = consumer_cursor_stats;
	reader->base.acknowledge = consumer_acknowledge;
	reader->base.checkpoint = consumer_checkpoint;
	reader->base.restart = consumer_restart;
	reader->mark = mark;
	reader->events = pulsar_embedded_watch(ledger);
	consumer_restart(&reader->base);
	return &reader->base;
}

static PulsarPosition
seek(PulsarLogTopic *topic, int partition, const PulsarSubscriptionOptions *options, PulsarSeek to)
{
	PulsarLedger ledger;
	int64 mark;

	pulsar_topic_lock_exclusive(PULSAR_LOCK_TOPIC_TRIMMING,
								(PulsarTopicRef){PULSAR_EMBEDDED, topic->name});
	ledger = pulsar_ledger_get(pulsar_ledger_find(topic->name, partition));
	mark = locate(&ledger, pulsar_ledger_end(&ledger),
				  to.publish_time ? PULSAR_FIRST_POSITION : to.position, to.publish_time);
	(void) read_mark(topic, ledger.id);
	pulsar_ledger_set_mark(ledger.id, topic->subscription, mark);
	return pulsar_entry_start(ledger.id, mark);
}

static List *
list_topics(PulsarLog *log, const char *namespace, bool persistent)
{
	return pulsar_ledger_topics(
		psprintf("%spersistent://%s/", persistent ? "" : "non-", namespace));
}

static bool
poll_topics(PulsarLog *log, const char *namespace, bool persistent, PulsarRequest *request,
			List **names)
{
	*names = list_topics(log, namespace, persistent);
	return true;
}

static PulsarCursorLookup
read_cursor(PulsarLogTopic *topic, int partition, PulsarRanges **done)
{
	int64 ledger = pulsar_ledger_find(topic->name, partition);

	if (pulsar_ledger_mark(ledger, topic->subscription) < 0)
		return PULSAR_CURSOR_MISSING;
	pulsar_ranges_add(done, PULSAR_FIRST_POSITION,
					  pulsar_entry_start(ledger, read_mark(topic, ledger)));
	return PULSAR_CURSOR_FOUND;
}

/* The running total of messages at a position, which may lie outside the stored entries. */
static int64
messages_before(const PulsarLedger *ledger, PulsarLedgerPoint end, PulsarPosition position)
{
	PulsarLedgerPoint point = {.entry = -1};

	if (position.ledger <= ledger->id)
		point = pulsar_ledger_point(ledger, position.ledger == ledger->id ? position.entry : 0);
	if (point.entry < 0)
		return end.messages;
	if (position.ledger == ledger->id && position.entry == point.entry)
		point.messages += position.index;
	return Min(point.messages, end.messages);
}

static int64
count_messages(PulsarLogTopic *topic, int partition, const PulsarRanges *done)
{
	PulsarLedger ledger = pulsar_ledger_get(pulsar_ledger_find(topic->name, partition));
	PulsarLedgerPoint end = pulsar_ledger_end(&ledger);
	int64 mark = topic->subscription ? pulsar_ledger_mark(ledger.id, topic->subscription) : 0;
	PulsarPosition from = pulsar_entry_start(ledger.id, Max(mark, ledger.first_entry));
	int64 count = 0;

	if (mark < 0 || !pulsar_is_persistent(topic->name))
		return 0;
	for (int i = pulsar_ranges_search(done, from); i <= done->count; i++)
	{
		PulsarPosition to = i < done->count ? pulsar_range(done, i).start : PULSAR_LAST_POSITION;

		CHECK_FOR_INTERRUPTS();
		if (pulsar_before(from, to))
			count += messages_before(&ledger, end, to) - messages_before(&ledger, end, from);
		if (i < done->count)
			from = pulsar_range(done, i).end;
	}
	return Max(count, 0);
}

/* A subscription can still have delayed messages whose entries have been trimmed. */
static bool
may_hold_keys(PulsarLogTopic *topic, int partition, const List *keys)
{
	PulsarLedger ledger = pulsar_ledger_get(pulsar_ledger_find(topic->name, partition));
	ListCell *cell;

	if (partition < 0 || ledger.routed_from > (topic->subscription ? 0 : ledger.first_entry))
		return true;
	if (ledger.routing == PULSAR_ROUTING_UNKNOWN)
		return pulsar_ledger_end(&ledger).entry > 0;
	foreach(cell, keys)
	{
		const char *key = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		if (pulsar_route_key(ledger.routing, pulsar_bytes(key, (int) strlen(key))) == partition)
			return true;
	}
	return false;
}

static bool
survey(PulsarLogTopic *topic, PulsarSurvey *survey)
{
	survey->discards_messages =
		describe(topic) && pulsar_embedded_limits(topic->name).retention_time == 0 &&
		pulsar_ledger_lowest_mark(pulsar_ledger_find(
			topic->name, pulsar_partition_at(topic->partitions, 0))) == PG_INT64_MAX;
	return true;
}

const PulsarEngine pulsar_embedded_engine = {
	.topic_size = sizeof(PulsarLogTopic),
	.describe = describe,
	.open_writer = pulsar_embedded_open_writer,
	.open_consumer = open_consumer,
	.open_reader = open_reader,
	.seek = seek,
	.list_topics = list_topics,
	.poll_topics = poll_topics,
	.read_cursor = read_cursor,
	.survey = survey,
	.count_messages = count_messages,
	.may_hold_keys = may_hold_keys,
	.get_schema = pulsar_embedded_get_schema,
	.register_schema = pulsar_embedded_register_schema,
};
