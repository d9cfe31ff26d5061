/*
 * copy.c
 *	  Copying a partition's messages to the outbox of another server.
 *
 * A message is needed if a subscription has not consumed it.  That includes those in schedules,
 * which cursors have passed and the log may have trimmed.  So wherever the log leaves positions
 * out, the schedules are read, and only after the log: a message that moves is then in one of them.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/injection_point.h"
#include "log/wait.h"
#include "migrate/session.h"
#include "row/received.h"
#include "session/argument.h"
#include "session/xact.h"
#include "tables/outbox.h"
#include "tables/policy.h"
#include "tables/scheduled.h"
#include "tables/table.h"
#include "wire/origin.h"

#define READ_AHEAD (2 * 1024 * 1024)
#define ROW_SIZE (1024 * 1024)
#define SCHEDULED_PER_READ 200

#define SOURCE_IN_USE "Nothing is lost: the database goes on using the source."

typedef struct Backlog
{
	PulsarSubscriptionRef subscription;
	PulsarRanges *done;

	/* While a gap of the log is being filled from the schedules. */
	PulsarScheduleReader schedule; /* its id is 0 if there is no more to read */
	List *scheduled;			   /* PulsarScheduled, read and yet to be copied */
	MemoryContext context;		   /* has those */
} Backlog;

typedef struct Copier
{
	PulsarMovedPartition partition;
	PulsarLogTopic *source;
	PulsarTopicRef target;
	bool of_stream;
	bool exposes; /* the target is a cluster, and the copies will not be encrypted */
	List *backlogs;
	PulsarRanges *skipped; /* what lies before "next", and was not copied because it was consumed */
	PulsarPosition next;   /* the start of the first entry that has yet to be looked at */
	int64 room;			   /* it stops once it has written so many bytes */
	MemoryContext entry_context;

	/* The outbox row that is being filled. */
	StringInfoData row;
	int count;
	int64 version; /* of its schema, in the source */
	PulsarEncoding encoding;

	int64 messages;
	int64 bytes;
} Copier;

/* A topic with no subscription needs every message that it retains. */
static bool
is_needed(const Copier *copier, const PulsarReceived *received)
{
	PulsarRange range = pulsar_received_range(received);
	ListCell *cell;

	foreach(cell, copier->backlogs)
	{
		if (!pulsar_ranges_cover(((Backlog *) lfirst(cell))->done, range.start, range.end))
			return true;
	}
	foreach(cell, received->entry->info.deliver_at != 0 ? copier->backlogs : NIL)
	{
		if (pulsar_scheduled_read(((Backlog *) lfirst(cell))->subscription,
								  (PulsarMessageId){received->partition, range.start}))
			return true;
	}
	return copier->backlogs == NIL;
}

static void
write_row(Copier *copier)
{
	if (copier->count == 0)
		return;
	(void) pulsar_outbox_insert(copier->target, copier->count, pulsar_bytes_of(&copier->row),
								copier->encoding, GetCurrentTimestamp(),
								copier->of_stream ? PULSAR_OUTBOX_INSEPARABLE : 0);
	pulsar_xact_wake_worker();
	copier->messages += copier->count;
	copier->bytes += copier->row.len;
	copier->count = 0;
	resetStringInfo(&copier->row);
}

/* A row carries its schema, so the copies get whichever version that has on the target. */
static void
use_schema(Copier *copier, int64 version)
{
	MemoryContext caller;

	if (version == copier->version)
		return;
	write_row(copier);
	if (copier->encoding.schema.data)
		pfree(unconstify(char *, copier->encoding.schema.data));
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(copier->row.data));
	copier->version = version;
	copier->encoding.schema =
		version == PULSAR_NO_VERSION
			? PULSAR_NO_BYTES
			: pulsar_bytes_copy(pulsar_log_await_schema(copier->source, version).schema);
	MemoryContextSwitchTo(caller);
}

static void
copy_message(Copier *copier, const PulsarReceived *received)
{
	PulsarMessageId id = {received->partition, pulsar_received_range(received).start};
	PulsarMessage message = received->message;
	StringInfoData origin;

	pulsar_require_decrypted(received);
	if (received->problem)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("could not read message %s of topic \"%s\": %s", pulsar_id_text(id),
					   received->topic, received->problem),
				errdetail(SOURCE_IN_USE),
				errhint("DELETE it from its subscriptions, and call pulsar.migrate() again."));
	if (copier->exposes && received->reader.metadata->n_encryption_keys > 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("topic \"%s\" has encrypted messages, and no policy \"encryption_key\" to "
					   "encrypt their copies",
					   received->topic),
				errdetail(SOURCE_IN_USE),
				errhint("Set that policy, and call pulsar.migrate() again."));

	use_schema(copier, pulsar_version_unpack(received->reader.metadata->schema_version));
	initStringInfo(&origin);
	pulsar_origin_append(&origin, (PulsarOrigin){copier->partition.move, id});
	message.origin = pulsar_bytes_of(&origin);
	message.routing = PULSAR_ROUTE_BY_ORIGIN;
	message.has_sequence_id = false;
	pulsar_message_append(&copier->row, &message);
	pfree(origin.data);
	copier->count++;
	if (copier->row.len >= ROW_SIZE)
		write_row(copier);
}

/* Copies message "only" of the entry or, if that is -1, those that are needed. */
static void
copy_entry(Copier *copier, const PulsarEntry *entry, int only)
{
	MemoryContext caller = MemoryContextSwitchTo(copier->entry_context);
	PulsarReceived received;

	CHECK_FOR_INTERRUPTS();
	pulsar_received_open(&received, copier->source->name, copier->partition.partition, entry);
	while (pulsar_received_next(&received))
	{
		PulsarRange range = pulsar_received_range(&received);

		if (only >= 0 ? received.index != only : received.message.compacted_out)
			continue;
		if (only >= 0 || is_needed(copier, &received))
			copy_message(copier, &received);
		else
			pulsar_ranges_add(&copier->skipped, range.start, range.end);
	}
	copier->next = pulsar_entry_end(entry->ledger, entry->id);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(copier->entry_context);
}

static PulsarPosition
position_of(const PulsarScheduled *message)
{
	return (PulsarPosition){message->entry->ledger, message->entry->id, message->index};
}

/* The first message from "start" on in the backlog's schedule; or NULL. */
static const PulsarScheduled *
peek_scheduled(Backlog *backlog, PulsarPosition start)
{
	while (backlog->scheduled != NIL &&
		   pulsar_before(position_of(linitial(backlog->scheduled)), start))
		backlog->scheduled = list_delete_first(backlog->scheduled);
	if (backlog->scheduled == NIL && backlog->schedule.schedule != 0)
	{
		MemoryContext caller = MemoryContextSwitchTo(backlog->context);

		MemoryContextReset(backlog->context);
		backlog->schedule.position = (PulsarPosition){start.ledger, start.entry, start.index - 1};
		backlog->scheduled =
			pulsar_schedule_read(&backlog->schedule, PG_INT64_MAX, SCHEDULED_PER_READ);
		MemoryContextSwitchTo(caller);
		if (backlog->scheduled == NIL)
			backlog->schedule.schedule = 0;
	}
	return backlog->scheduled != NIL ? linitial(backlog->scheduled) : NULL;
}

/* Copies what the schedules have before "end", each message once.  Returns false if out of room. */
static bool
fill_gap(Copier *copier, PulsarPosition end)
{
	PulsarPosition start = copier->next;
	ListCell *cell;

	if (!pulsar_before(start, end))
		return true;
	foreach(cell, copier->backlogs)
	{
		Backlog *backlog = lfirst(cell);

		backlog->scheduled = NIL;
		backlog->schedule = (PulsarScheduleReader){
			pulsar_schedule_find(backlog->subscription, copier->partition.partition, false),
			PULSAR_SCHEDULE_BY_POSITION};
	}
	for (;;)
	{
		const PulsarScheduled *first = NULL;
		PulsarEntry *entry;

		foreach(cell, copier->backlogs)
		{
			const PulsarScheduled *message = peek_scheduled(lfirst(cell), start);

			if (message && pulsar_before(position_of(message), first ? position_of(first) : end))
				first = message;
		}
		if (first == NULL)
			return true;
		if (copier->bytes >= copier->room && !pulsar_before(position_of(first), copier->next))
			return false;

		entry = first->entry;
		if (entry->info.lacks_key)
			entry =
				pulsar_log_decrypt(copier->source->log, pulsar_entry_copy(entry->ledger, entry->id,
																		  entry->data, NULL, 0));
		copy_entry(copier, entry, first->index);
		start = position_of(first);
		start.index++;
	}
}

/* Reads the cursors, and returns where the earliest of their backlogs begins in the log. */
static PulsarPosition
read_backlogs(Copier *copier, PulsarTarget source, ArrayType *subscriptions)
{
	PulsarPosition floor = PULSAR_LAST_POSITION;
	Datum *names;
	int count;

	deconstruct_array(subscriptions, TEXTOID, -1, false, TYPALIGN_INT, &names, NULL, &count);
	for (int i = 0; i < count; i++)
	{
		Backlog *backlog = palloc0(sizeof(Backlog));

		source.subscription = TextDatumGetCString(names[i]);
		backlog->subscription = pulsar_target_subscription(&source);
		backlog->done =
			pulsar_migrate_consumed(copier->source->log, &source, copier->partition.partition);
		backlog->context =
			AllocSetContextCreate(CurrentMemoryContext, "pulsar schedule", ALLOCSET_DEFAULT_SIZES);
		copier->backlogs = lappend(copier->backlogs, backlog);
		floor = pulsar_earlier(floor, pulsar_ranges_floor(backlog->done));
	}
	return count > 0 ? pulsar_entry_start(floor.ledger, floor.entry) : PULSAR_FIRST_POSITION;
}

static bool
has_entry_in(const Copier *copier, PulsarRange range)
{
	PulsarReader *reader = pulsar_log_open_reader(
		copier->source, copier->partition.partition,
		(PulsarReaderOptions){.start = pulsar_entry_start(range.start.ledger, range.start.entry)});
	PulsarEntry *entry = pulsar_log_await_entry(copier->source, reader, 1);
	bool found = entry && pulsar_before(pulsar_entry_start(entry->ledger, entry->id), range.end);

	reader->close(reader);
	return found;
}

/*
 * A seek or a new subscription can want messages that we have skipped.  Their copies would have to
 * go before those that are stored already, so the topic must be copied afresh.
 */
static void
check_skipped(const Copier *copier, const Backlog *backlog)
{
	PulsarRanges *wanted = pulsar_ranges_create();

	pulsar_ranges_merge(&wanted, copier->skipped);
	pulsar_ranges_subtract(&wanted, backlog->done);
	for (int i = 0; i < wanted->count; i++)
	{
		if (has_entry_in(copier, pulsar_range(wanted, i)))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("subscription \"%s\" of topic \"%s\" has gone back to messages that "
						   "were not copied",
						   backlog->subscription.name, copier->target.topic),
					errdetail(SOURCE_IN_USE),
					errhint("Call pulsar.drop_topic() on server \"%s\", and then "
							"pulsar.migrate() again.",
							copier->target.server));
	}
	pfree(wanted);
}

/* Returns false if it ran out of room before the end. */
static bool
copy_partition(Copier *copier, PulsarPosition floor)
{
	PulsarPosition start = copier->next;
	PulsarReader *reader =
		pulsar_log_open_reader(copier->source, copier->partition.partition,
							   (PulsarReaderOptions){.start = pulsar_later(start, floor)});
	PulsarEntry *entry;
	bool finished;

	while ((entry = pulsar_log_await_entry(copier->source, reader, READ_AHEAD)) != NULL &&
		   copier->bytes < copier->room &&
		   fill_gap(copier, pulsar_entry_start(entry->ledger, entry->id)))
	{
		copy_entry(copier, entry, -1);
		pfree(entry);
	}
	finished = entry == NULL && fill_gap(copier, pulsar_later(reader->end, floor));
	write_row(copier);
	if (pulsar_before(start, pulsar_earlier(floor, copier->next)))
		pulsar_ranges_add(&copier->skipped, start, pulsar_earlier(floor, copier->next));
	reader->close(reader);
	return finished;
}

PG_FUNCTION_INFO_V1(pulsar_sql_copy_messages);

/*
 * (move, topic, partition, source, target, subscriptions, of_stream, room, start, skipped)
 *	   -> (next, all_skipped, messages, bytes, finished)
 */
Datum
pulsar_sql_copy_messages(PG_FUNCTION_ARGS)
{
	PulsarTarget source = pulsar_migrate_target(TEXT_ARG(3), TEXT_ARG(1), NULL);
	Copier copier = {.partition = pulsar_partition_argument(fcinfo),
					 .source = pulsar_migrate_open(&source),
					 .target = {TEXT_ARG(4), source.topic.full},
					 .of_stream = PG_GETARG_BOOL(6),
					 .skipped = pulsar_ranges_create(),
					 .room = PG_GETARG_INT64(7),
					 .next = pulsar_position_argument(fcinfo, 8),
					 .version = PULSAR_NO_VERSION,
					 .encoding = {.kind = PULSAR_BODY_BYTES}};
	bytea *skipped = PG_GETARG_BYTEA_PP(9);
	StringInfoData packed;
	PulsarPosition floor;
	ListCell *cell;
	bool finished;

	if (VARSIZE_ANY_EXHDR(skipped) > 0 &&
		pulsar_ranges_unpack(&copier.skipped,
							 pulsar_bytes(VARDATA_ANY(skipped), (int) VARSIZE_ANY_EXHDR(skipped))))
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("could not read what was skipped of topic \"%s\"", source.topic.full));
	copier.exposes = strcmp(copier.target.server, PULSAR_EMBEDDED) != 0 &&
					 pulsar_policy_read(copier.target, "encryption_key") == NULL;
	copier.entry_context =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar entry", ALLOCSET_DEFAULT_SIZES);
	initStringInfo(&copier.row);
	floor = read_backlogs(&copier, source, PG_GETARG_ARRAYTYPE_P(5));
	foreach(cell, copier.backlogs)
		check_skipped(&copier, lfirst(cell));
	finished = copy_partition(&copier, floor);
	pulsar_log_close(copier.source->log);
	pulsar_bytea_begin(&packed);
	pulsar_ranges_pack(copier.skipped, &packed);
	PULSAR_CRASH_POINT("copying");
	return pulsar_result_row(fcinfo,
							 (Datum[]){pulsar_position_datum(copier.next),
									   pulsar_bytea_finish(&packed), Int64GetDatum(copier.messages),
									   Int64GetDatum(copier.bytes), BoolGetDatum(finished)},
							 (bool[]){false, false, false, false, false});
}
