/*
 * scheduled.c
 *	  Reading and writing the tables pulsar._schedules, _scheduled and _schedule_schemas.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/sequence.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "base/relation_id.h"
#include "tables/scheduled.h"
#include "wire/route.h"

#define SCHEDULED_VERSION 1
#define READ_BYTES ((int64) 1024 * 1024)

enum
{
	SCHEDULE_SERVER,
	SCHEDULE_TOPIC,
	SCHEDULE_SUBSCRIPTION,
	SCHEDULE_PARTITION,
	SCHEDULE_ID,
	SCHEDULE_DUE_FROM,
	SCHEDULE_COLUMNS
};

/* The columns that messages are sorted by are consecutive, and are all bigint. */
enum
{
	SCHEDULED_SCHEDULE,
	SCHEDULED_DUE,
	SCHEDULED_LEDGER,
	SCHEDULED_ENTRY,
	SCHEDULED_INDEX,
	SCHEDULED_PUBLISH_TIME,
	SCHEDULED_SCHEMA,
	SCHEDULED_KEY_HASH,
	SCHEDULED_FORMAT,
	SCHEDULED_DATA,
	SCHEDULED_COLUMNS
};

enum
{
	SCHEMA_SCHEDULE,
	SCHEMA_ID,
	SCHEMA_DATA,
	SCHEMA_COLUMNS
};

/* The schema that was read last, which the next message most likely has too. */
typedef struct LastSchema
{
	int64 id;
	PulsarBytes data;
} LastSchema;

#define INT64_AT(scan, column) DatumGetInt64((scan)->values[column])

/* Opens a scan, and returns whether it stands on the row of the partition's schedule. */
static bool
find_schedule(PulsarScan *scan, PulsarSubscriptionRef subscription, int partition, LOCKMODE mode)
{
	pulsar_scan_open(scan, "_schedules", "_schedules_pkey", mode);
	pulsar_scan_subscription(scan, subscription);
	pulsar_scan_equal(scan, SCHEDULE_PARTITION, Int32GetDatum(partition));
	return pulsar_scan_next(scan);
}

int64
pulsar_schedule_find(PulsarSubscriptionRef subscription, int partition, bool create)
{
	Datum values[SCHEDULE_COLUMNS];
	PulsarScan scan;
	int64 id = find_schedule(&scan, subscription, partition, AccessShareLock)
				   ? INT64_AT(&scan, SCHEDULE_ID)
				   : 0;

	pulsar_scan_close(&scan);
	if (id != 0 || !create)
		return id;

	id = nextval_internal(pulsar_relation_id("_schedule_ids"), false);
	values[SCHEDULE_SERVER] = CStringGetTextDatum(subscription.ref.server);
	values[SCHEDULE_TOPIC] = CStringGetTextDatum(subscription.ref.topic);
	values[SCHEDULE_SUBSCRIPTION] = CStringGetTextDatum(subscription.name);
	values[SCHEDULE_PARTITION] = Int32GetDatum(partition);
	values[SCHEDULE_ID] = Int64GetDatum(id);
	values[SCHEDULE_DUE_FROM] = Int64GetDatum(0);
	pulsar_table_insert("_schedules", values, SCHEDULE_COLUMNS);
	return id;
}

List *
pulsar_schedule_partitions(PulsarSubscriptionRef subscription)
{
	List *partitions = NIL;
	PulsarScan scan;

	pulsar_scan_open(&scan, "_schedules", "_schedules_pkey", AccessShareLock);
	pulsar_scan_subscription(&scan, subscription);
	while (pulsar_scan_next(&scan))
		partitions = lappend_int(partitions, DatumGetInt32(scan.values[SCHEDULE_PARTITION]));
	pulsar_scan_close(&scan);
	return partitions;
}

/* The hash is stored, so it must be the same on every machine. */
static Datum
key_hash(PulsarBytes key)
{
	return Int32GetDatum(key.data ? (int32) pulsar_murmur3_hash(key) : 0);
}

/* Opens a scan, and returns whether it stands on the schema's row. */
static bool
find_schema(PulsarScan *scan, int64 schedule, int64 id)
{
	pulsar_scan_open(scan, "_schedule_schemas", "_schedule_schemas_pkey", AccessShareLock);
	pulsar_scan_equal(scan, SCHEMA_SCHEDULE, Int64GetDatum(schedule));
	pulsar_scan_equal(scan, SCHEMA_ID, Int64GetDatum(id));
	return pulsar_scan_next(scan);
}

/* Stores a schema once, and returns its id: a hash, since clusters number versions differently. */
static int64
store_schema(int64 schedule, PulsarBytes schema)
{
	int64 id =
		(int64) (hash_bytes_extended((const unsigned char *) schema.data, schema.size, 0) | 1);
	PulsarScan scan;

	if (!find_schema(&scan, schedule, id))
	{
		Datum values[] = {Int64GetDatum(schedule), Int64GetDatum(id),
						  PointerGetDatum(cstring_to_text_with_len(schema.data, schema.size))};

		pulsar_table_insert("_schedule_schemas", values, SCHEMA_COLUMNS);
		CommandCounterIncrement();
	}
	pulsar_scan_close(&scan);
	return id;
}

static PulsarBytes
read_schema(int64 schedule, int64 id, LastSchema *last)
{
	PulsarScan scan;

	if (id == 0)
		return PULSAR_NO_BYTES;
	if (id != last->id)
	{
		*last = (LastSchema){id, PULSAR_NO_BYTES};
		if (find_schema(&scan, schedule, id))
			last->data = pulsar_bytes_copy(pulsar_scan_bytes(&scan, SCHEMA_DATA));
		pulsar_scan_close(&scan);
	}
	return last->data;
}

void
pulsar_schedule_insert(int64 schedule, const PulsarEntry *entry, PulsarBytes schema)
{
	int64 schema_id = schema.data ? store_schema(schedule, schema) : 0;
	PulsarEntryReader reader;
	bool readable = pulsar_entry_open(&reader, entry->data) == NULL;
	Datum values[SCHEDULED_COLUMNS];
	StringInfoData data;

	pulsar_bytea_begin(&data);
	for (int i = 0; i < entry->info.messages; i++)
	{
		PulsarMessage message;

		CHECK_FOR_INTERRUPTS();
		readable = readable && pulsar_entry_next(&reader, &message) == NULL;
		data.len = VARHDRSZ;
		if (entry->info.messages == 1)
			pulsar_append(&data, entry->data);
		else
			pulsar_entry_extract(&data, entry->data, i);

		values[SCHEDULED_SCHEDULE] = Int64GetDatum(schedule);
		values[SCHEDULED_DUE] = Int64GetDatum(entry->info.deliver_at);
		values[SCHEDULED_LEDGER] = Int64GetDatum(entry->ledger);
		values[SCHEDULED_ENTRY] = Int64GetDatum(entry->id);
		values[SCHEDULED_INDEX] = Int64GetDatum(i);
		values[SCHEDULED_PUBLISH_TIME] = Int64GetDatum(entry->info.publish_time);
		values[SCHEDULED_SCHEMA] = Int64GetDatum(schema_id);
		values[SCHEDULED_KEY_HASH] = key_hash(readable ? message.key : PULSAR_NO_BYTES);
		values[SCHEDULED_FORMAT] = Int32GetDatum(SCHEDULED_VERSION);
		values[SCHEDULED_DATA] = pulsar_bytea_finish(&data);
		pulsar_table_insert("_scheduled", values, SCHEDULED_COLUMNS);
	}
	pfree(data.data);
}

static void
open_schedule(PulsarScan *scan, int64 schedule, PulsarScheduleOrder order, LOCKMODE mode)
{
	static const char *const indexes[] = {[PULSAR_SCHEDULE_BY_TIME] = "_scheduled_due_idx",
										  [PULSAR_SCHEDULE_BY_POSITION] = "_scheduled_pkey",
										  [PULSAR_SCHEDULE_BY_KEY] = "_scheduled_key_idx"};

	pulsar_scan_open(scan, "_scheduled", indexes[order], mode);
	pulsar_scan_equal(scan, SCHEDULED_SCHEDULE, Int64GetDatum(schedule));
}

void
pulsar_schedule_note_first(PulsarSubscriptionRef subscription, int partition, int64 inserted_due)
{
	PulsarScan schedule;
	PulsarScan scan;

	CommandCounterIncrement();
	if (find_schedule(&schedule, subscription, partition, RowExclusiveLock))
	{
		int64 noted = INT64_AT(&schedule, SCHEDULE_DUE_FROM);
		int64 first;

		open_schedule(&scan, INT64_AT(&schedule, SCHEDULE_ID), PULSAR_SCHEDULE_BY_TIME,
					  AccessShareLock);
		pulsar_scan_from(&scan, SCHEDULED_DUE, Int64GetDatum(Min(noted, inserted_due)));
		first = pulsar_scan_next(&scan) ? INT64_AT(&scan, SCHEDULED_DUE) : PG_INT64_MAX;
		pulsar_scan_close(&scan);
		if (first != noted)
			pulsar_scan_update(&schedule, SCHEDULE_DUE_FROM, Int64GetDatum(first));
	}
	pulsar_scan_close(&schedule);
}

PulsarScheduleReader
pulsar_schedule_open_by_time(PulsarSubscriptionRef subscription, int partition, int64 now)
{
	PulsarScheduleReader reader = {.order = PULSAR_SCHEDULE_BY_TIME};
	PulsarScan scan;

	if (find_schedule(&scan, subscription, partition, AccessShareLock))
	{
		reader.schedule = INT64_AT(&scan, SCHEDULE_ID);
		reader.due = Min(INT64_AT(&scan, SCHEDULE_DUE_FROM), now) - 1;
	}
	pulsar_scan_close(&scan);
	if (reader.schedule != 0)
		(void) pulsar_schedule_read(&reader, 0, 0);
	return reader;
}

static PulsarPosition
position_of(const PulsarScan *scan)
{
	return (PulsarPosition){INT64_AT(scan, SCHEDULED_LEDGER), INT64_AT(scan, SCHEDULED_ENTRY),
							(int32) INT64_AT(scan, SCHEDULED_INDEX)};
}

static PulsarEntry *
entry_of(PulsarScan *scan, LastSchema *last)
{
	PulsarPosition position = position_of(scan);
	PulsarEntry *entry;

	if (DatumGetInt32(scan->values[SCHEDULED_FORMAT]) != SCHEDULED_VERSION)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("could not read a scheduled message: its format is of an unknown version"));
	entry = pulsar_entry_copy(position.ledger, position.entry,
							  pulsar_scan_bytes(scan, SCHEDULED_DATA), NULL, 0);
	entry->info.messages = Max(entry->info.messages, position.index + 1);
	entry->schema =
		read_schema(INT64_AT(scan, SCHEDULED_SCHEDULE), INT64_AT(scan, SCHEDULED_SCHEMA), last);
	return entry;
}

/*
 * Restricts a scan to the rows that equal "after" in the sorting columns before "column", and are
 * greater in that one.  With each column in turn, from the last, that gives all later rows in
 * order.
 */
static void
restart_after(PulsarScan *scan, const PulsarScheduleReader *after, int first, int column)
{
	int64 values[] = {[SCHEDULED_DUE] = after->due,
					  [SCHEDULED_LEDGER] = after->position.ledger,
					  [SCHEDULED_ENTRY] = after->position.entry,
					  [SCHEDULED_INDEX] = after->position.index};

	pulsar_scan_rewind(scan, 1);
	if (after->order == PULSAR_SCHEDULE_BY_KEY)
		pulsar_scan_equal(scan, SCHEDULED_KEY_HASH, key_hash(after->key));
	for (int i = first; i < column; i++)
		pulsar_scan_equal(scan, i, Int64GetDatum(values[i]));
	pulsar_scan_where(scan, column, BTGreaterStrategyNumber, Int64GetDatum(values[column]));
}

List *
pulsar_schedule_read(PulsarScheduleReader *reader, int64 due_by, int limit)
{
	const PulsarScheduleReader after = *reader;
	bool by_time = reader->order == PULSAR_SCHEDULE_BY_TIME;
	int first = by_time ? SCHEDULED_DUE : SCHEDULED_LEDGER;
	List *found = NIL;
	int64 bytes = 0;
	bool stopped = false;
	LastSchema last = {0};
	PulsarScan scan;

	if (by_time)
		reader->next_due = 0;
	open_schedule(&scan, reader->schedule, reader->order, AccessShareLock);
	for (int column = SCHEDULED_INDEX; column >= first && !stopped; column--)
	{
		restart_after(&scan, &after, first, column);
		while (!stopped && pulsar_scan_next(&scan))
		{
			int64 due = INT64_AT(&scan, SCHEDULED_DUE);

			CHECK_FOR_INTERRUPTS();
			stopped =
				list_length(found) >= limit || bytes >= READ_BYTES || (by_time && due > due_by);
			if (due > due_by || (stopped && by_time))
				reader->next_due = pulsar_min_nonzero(reader->next_due, due);
			if (stopped)
				break;
			reader->due = due;
			reader->position = position_of(&scan);
			if (due <= due_by)
			{
				PulsarScheduled *message = palloc(sizeof(PulsarScheduled));

				*message = (PulsarScheduled){entry_of(&scan, &last), reader->position.index};
				bytes += message->entry->data.size;
				found = lappend(found, message);
			}
		}
	}
	pulsar_scan_close(&scan);
	return found;
}

/* Opens a scan that stands on the message's row.  Returns false, with none open, if it has none. */
static bool
find_message(PulsarScan *scan, PulsarSubscriptionRef subscription, PulsarMessageId id,
			 LOCKMODE mode)
{
	int64 schedule = pulsar_schedule_find(subscription, id.partition, false);

	if (schedule == 0)
		return false;
	open_schedule(scan, schedule, PULSAR_SCHEDULE_BY_POSITION, mode);
	pulsar_scan_equal(scan, SCHEDULED_LEDGER, Int64GetDatum(id.position.ledger));
	pulsar_scan_equal(scan, SCHEDULED_ENTRY, Int64GetDatum(id.position.entry));
	pulsar_scan_equal(scan, SCHEDULED_INDEX, Int64GetDatum(id.position.index));
	if (pulsar_scan_next(scan))
		return true;
	pulsar_scan_close(scan);
	return false;
}

PulsarEntry *
pulsar_scheduled_read(PulsarSubscriptionRef subscription, PulsarMessageId id)
{
	PulsarEntry *entry;
	PulsarScan scan;

	if (!find_message(&scan, subscription, id, AccessShareLock))
		return NULL;
	entry = entry_of(&scan, &(LastSchema){0});
	pulsar_scan_close(&scan);
	return entry;
}

void
pulsar_scheduled_delete(PulsarSubscriptionRef subscription, PulsarMessageId id)
{
	PulsarScan scan;

	if (!find_message(&scan, subscription, id, RowExclusiveLock))
		return;
	pulsar_scan_delete(&scan);
	pulsar_scan_close(&scan);
}

/* What stays lies after what was sought, and has been trimmed from the log. */
void
pulsar_schedule_seek(PulsarSubscriptionRef subscription, int partition, PulsarSeek to,
					 PulsarPosition floor)
{
	PulsarScan scan;

	open_schedule(&scan, pulsar_schedule_find(subscription, partition, false),
				  PULSAR_SCHEDULE_BY_POSITION, RowExclusiveLock);
	while (pulsar_scan_next(&scan))
	{
		CHECK_FOR_INTERRUPTS();
		if (pulsar_before(position_of(&scan), to.position) ||
			INT64_AT(&scan, SCHEDULED_PUBLISH_TIME) < to.publish_time ||
			!pulsar_before(position_of(&scan), floor))
			pulsar_scan_delete(&scan);
	}
	pulsar_scan_close(&scan);
}

void
pulsar_schedule_visit(int64 schedule, void (*visit)(PulsarPosition position, void *arg), void *arg)
{
	PulsarScan scan;

	open_schedule(&scan, schedule, PULSAR_SCHEDULE_BY_POSITION, AccessShareLock);
	while (pulsar_scan_next(&scan))
	{
		CHECK_FOR_INTERRUPTS();
		visit(position_of(&scan), arg);
	}
	pulsar_scan_close(&scan);
}
