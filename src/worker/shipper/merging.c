/*
 * merging.c
 *	  Merging staged rows into the outbox, as a part of discovery.
 *
 * A run of a topic's staged rows becomes one outbox row, with the key of the first.  That moves the
 * others forward in the topic's order, so a run ends at any row that the outbox has between them. A
 * row that has yet to commit may be overtaken: the writers of the run cannot have seen its commit.
 */
#include "postgres.h"

#include "access/table.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/injection_point.h"
#include "base/subtransaction.h"
#include "ipc/bgworker.h"
#include "ipc/topic_lock.h"
#include "ipc/worker_xact.h"
#include "worker/pace.h"
#include "worker/shipper/merging.h"
#include "worker/shipper/routing.h"

/* What may be staged between two discoveries.  It bounds the memory and the time of a merge. */
#define ROOM_BYTES (8 * 1024 * 1024)

#define MERGED_BYTES (256 * 1024) /* a merged row takes no more rows once it has so many */
#define MAX_TOPICS 64			  /* in one transaction, since each takes a lock */

/*
 * Each discovery reads every block, and some 40 blocks cost as much as staging saves one commit. So
 * there is no room while the table is larger than this, as it gets under an old snapshot.
 */
#define SPARE_BLOCKS 256
#define BLOCKS_PER_COMMIT 16

/* Nor is there for so long after the rows were of too many topics, which gain little by merging. */
#define SCATTERED_MS 10000

#define ROW_FLAGS (PULSAR_ROW_INSEPARABLE | PULSAR_ROW_CONTINUED)

static TimestampTz scattered_at;
static uint64 ended;					  /* "staging_ended", before the current snapshot */
static uint64 emptied_at = PG_UINT64_MAX; /* "staging_begun", when no row was left or to come */

void
pulsar_merging_begin(void)
{
	ended = pg_atomic_read_u64(&pulsar_database->staging_ended);
	pg_read_barrier();
}

/* The LSN of the topic's next outbox row after "key" in its generation, be it held or not. */
static XLogRecPtr
next_outbox_lsn(PulsarTopicRef ref, PulsarOutboxKey key)
{
	XLogRecPtr next = PG_UINT64_MAX;
	PulsarScan scan;

	pulsar_outbox_open(&scan, ref, AccessShareLock);
	for (int held = 0; held <= 1; held++)
	{
		PulsarOutboxKey from = {key.generation + held * PULSAR_HELD_GENERATION, key.lsn};

		if (pulsar_outbox_seek(&scan, from) &&
			pulsar_outbox_key(&scan).generation == from.generation)
			next = Min(next, pulsar_outbox_key(&scan).lsn);
	}
	pulsar_scan_close(&scan);
	return next;
}

static bool
has_encoding(const PulsarOutboxRow *row, PulsarEncoding wanted)
{
	PulsarEncoding encoding = pulsar_outbox_data_encoding(row->data);
	bool same = encoding.kind == wanted.kind && pulsar_same_bytes(encoding.schema, wanted.schema);

	if (encoding.schema.data)
		pfree(unconstify(char *, encoding.schema.data));
	return same;
}

/*
 * Merges a run of one topic's rows, from "at" to at most "end".  Returns where it has stopped,
 * which is "at" if another transaction has changed that row.
 */
static int
merge_run(Relation table, const List *rows, int at, int end)
{
	PulsarOutboxRow merged = *(PulsarOutboxRow *) list_nth(rows, at);
	PulsarEncoding encoding = pulsar_outbox_data_encoding(merged.data);
	XLogRecPtr limit = next_outbox_lsn(merged.ref, merged.key);
	StringInfoData messages;
	StringInfoData parts;

	initStringInfo(&messages);
	initStringInfo(&parts);
	for (merged.count = 0; at < end && messages.len < MERGED_BYTES; at++)
	{
		PulsarOutboxRow *row = list_nth(rows, at);

		CHECK_FOR_INTERRUPTS();
		if (row->key.generation != merged.key.generation || row->key.lsn > limit ||
			(row->key.lsn & ROW_FLAGS) != (merged.key.lsn & ROW_FLAGS) ||
			!has_encoding(row, encoding) || !pulsar_staged_row_delete(table, row))
			break;
		pulsar_outbox_data_read(row->data, &messages);
		pulsar_outbox_part_append(&parts, (PulsarOutboxPart){row->key.lsn, row->count});
		merged.count += row->count;
	}
	if (merged.count > 0)
	{
		merged.data =
			pulsar_outbox_data_merge(pulsar_bytes_of(&messages), encoding, pulsar_bytes_of(&parts));
		pulsar_outbox_store(&merged);
		pfree(DatumGetPointer(merged.data));
	}
	pfree(messages.data);
	pfree(parts.data);
	return at;
}

/* The end of the rows that have the same topic as the one at "at". */
static int
end_of_topic(const List *rows, int at)
{
	PulsarTopicRef ref = ((PulsarOutboxRow *) list_nth(rows, at))->ref;

	while (at < list_length(rows) &&
		   pulsar_same_topic(((PulsarOutboxRow *) list_nth(rows, at))->ref, ref))
		at++;
	return at;
}

/* The rows of one topic. */
typedef struct Merge
{
	Relation table;
	const List *rows;
	int at;
	int end;
} Merge;

static void
merge_runs(void *arg)
{
	Merge *merge = arg;

	for (int from = -1; from < merge->at && merge->at < merge->end;)
	{
		from = merge->at;
		merge->at = merge_run(merge->table, merge->rows, from, merge->end);
	}
}

/*
 * Returns whether it has merged all of a topic's rows.  A subtransaction keeps an error, which it
 * copies to "error", from stalling other topics.
 */
static bool
merge_topic(Merge merge, PulsarError *error)
{
	ErrorData *caught = pulsar_try_in_subtransaction(merge_runs, &merge);

	if (caught == NULL)
		return merge.at == merge.end;
	pulsar_copy_caught_error(caught, error);
	return false;
}

/*
 * Returns whether all are merged.  An admin function that deletes or updates a topic's rows would
 * miss those that moved meanwhile, so this needs the topic's shipping lock.
 */
static bool
merge_rows(const List *rows, PulsarUnmergedVisitor leave)
{
	Relation table = pulsar_table_open(PULSAR_STAGING_TABLE, RowExclusiveLock);
	bool complete = true;
	int tried = 0;
	int merged = 0;

	for (int at = 0, end; at < list_length(rows); at = end)
	{
		PulsarTopicRef ref = ((PulsarOutboxRow *) list_nth(rows, at))->ref;
		PulsarError error = {0};
		bool locked = tried < MAX_TOPICS &&
					  pulsar_topic_try_lock_shared(PULSAR_LOCK_TOPIC_SHIPPING, ref, false);

		end = end_of_topic(rows, at);
		tried += locked;
		if (locked && merge_topic((Merge){table, rows, at, end}, &error))
			merged++;
		else
		{
			leave(ref, &error);
			complete = false;
		}
	}
	table_close(table, NoLock);
	if (tried == MAX_TOPICS && merged > 0 && !complete)
	{
		scattered_at = GetCurrentTimestamp();
		(void) pulsar_request_shipping();
	}
	return complete;
}

static bool
is_worth_staging(void)
{
	int64 commits = pulsar_pace_commits_per_poll();

	if (PULSAR_PLANTED("stage_often") && pg_prng_bool(&pg_global_prng_state))
		return true;
	return commits > 0 &&
		   TimestampDifferenceExceeds(scattered_at, GetCurrentTimestamp(), SCATTERED_MS) &&
		   pulsar_staging_blocks() <= SPARE_BLOCKS + BLOCKS_PER_COMMIT * commits;
}

/*
 * A transaction counts its row as begun before it commits, and as ended afterwards.  So if as much
 * had ended before the snapshot as has begun after it, the snapshot sees every row there will be
 * until the count moves again.
 */
void
pulsar_merge_staged_rows(PulsarOutboxVisitor visit, void *arg, PulsarUnmergedVisitor leave)
{
	uint64 begun = pg_atomic_read_u64(&pulsar_database->staging_begun);
	List *rows = begun == emptied_at ? NIL : pulsar_staged_rows(GetActiveSnapshot());
	bool room = is_worth_staging();
	bool complete = true;
	ListCell *cell;

	foreach(cell, rows)
		visit(((PulsarOutboxRow *) lfirst(cell))->ref, ((PulsarOutboxRow *) lfirst(cell))->key,
			  arg);
	if (rows != NIL)
	{
		complete = merge_rows(rows, leave);
		PULSAR_CRASH_POINT("merging");
		pulsar_worker_xact_commit();
		PULSAR_CRASH_POINT("merged");
	}
	if (complete && begun == ended)
		emptied_at = begun;
	pg_atomic_write_u64(&pulsar_database->staging_until,
						room && complete ? begun + (uint64) ROOM_BYTES : 0);
}

/*
 * The rows go to a generation of their own.  In their old one, a row that was merged later could
 * have a key between them, and messages that must follow them all.
 */
bool
pulsar_unmerge_row(PulsarScan *scan)
{
	PulsarOutboxRow row = pulsar_outbox_row(scan);
	PulsarBytes parts = pulsar_outbox_data_parts(row.data);
	PulsarEncoding encoding = pulsar_outbox_encoding(scan);
	StringInfo messages = makeStringInfo();
	PulsarOutboxPart part;
	PulsarBytes rest;

	if (parts.data == NULL)
		return false;
	pulsar_outbox_read(scan, messages);
	pulsar_scan_delete(scan);
	row.key.generation--;
	for (rest = pulsar_bytes_of(messages); pulsar_outbox_part_take(&parts, &part);)
	{
		PulsarBytes own = rest;
		PulsarMessage message;

		for (int i = 0; i < part.count; i++)
			pulsar_check_message(pulsar_message_take(&rest, &message));
		own.size -= rest.size;
		row.key.lsn = part.lsn;
		row.count = part.count;
		row.data = pulsar_outbox_data_encode(own, encoding);
		pulsar_outbox_store(&row);
		pfree(DatumGetPointer(row.data));
	}
	return true;
}
