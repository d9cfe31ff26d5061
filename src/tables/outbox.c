/*
 * outbox.c
 *	  The outbox table.  outbox_data.c has the format of a row's data.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/pg_lsn.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/xid8.h"

#include "base/version.h"
#include "compat.h"
#include "ipc/shmem.h"
#include "ipc/wal.h"
#include "ipc/worker_xact.h"
#include "tables/outbox.h"
#include "tables/outbox_columns.h"

#define ROW_OVERHEAD 200 /* estimated bytes of a row's other columns and index entries */

/*
 * Returns the LSN for a new row's key: a WAL insert position that no other row has had.  Such a
 * position follows every commit that this transaction has seen, and keeps rising across restarts.
 * Unlike nextval(), it does not disturb the user's lastval().
 */
static XLogRecPtr
next_row_lsn(void)
{
	/*
	 * Until the update, backends may have the older library, whose shared memory is not ours.  WAL
	 * positions are aligned, so an odd one cannot be theirs, and keeps its place in the order.
	 */
	int offset = pulsar_update_pending() ? 1 : 0;

	for (;;)
	{
		uint64 last = pg_atomic_read_u64(&pulsar_control->last_outbox_lsn);
		XLogRecPtr position = GetXLogInsertRecPtr();

		if (position > last)
		{
			if (pg_atomic_compare_exchange_u64(&pulsar_control->last_outbox_lsn, &last, position))
				return position + offset;
			continue;
		}

		/* Another backend has just taken this position and not yet written WAL.  Advance WAL. */
		(void) pulsar_wal_mark_end();
	}
}

static void
store_row(const char *table, const PulsarOutboxRow *row)
{
	Datum values[OUTBOX_COLUMNS];

	Assert(row->count > 0);
	values[OUTBOX_SERVER] = CStringGetTextDatum(row->ref.server);
	values[OUTBOX_TOPIC] = CStringGetTextDatum(row->ref.topic);
	values[OUTBOX_GENERATION] = Int32GetDatum(row->key.generation);
	values[OUTBOX_LSN] = LSNGetDatum(row->key.lsn);
	values[OUTBOX_XID] = FullTransactionIdGetDatum(row->xid);
	values[OUTBOX_MESSAGES] = Int32GetDatum(row->count);
	values[OUTBOX_ENQUEUED_AT] = TimestampTzGetDatum(row->enqueued_at);
	values[OUTBOX_DATA] = row->data;
	pulsar_table_insert(table, values, OUTBOX_COLUMNS);
}

/* Inserts a row of generation 0, and returns its key.  Frees "data". */
static PulsarOutboxKey
insert_row(PulsarTopicRef ref, int count, Datum data, TimestampTz enqueued_at, int options)
{
	PulsarOutboxRow row = {ref, .count = count, .enqueued_at = enqueued_at, .data = data};
	int size = (int) VARSIZE(DatumGetPointer(data));
	bool staged;

	pulsar_worker_xact_begin();
	row.xid = GetTopFullTransactionId();
	staged = (options & PULSAR_OUTBOX_MAY_STAGE) && size <= PULSAR_MAX_STAGED_SIZE &&
			 pulsar_staging_reserve(ROW_OVERHEAD + size);
	row.key.lsn =
		next_row_lsn() | (options & PULSAR_OUTBOX_INSEPARABLE ? PULSAR_ROW_INSEPARABLE : 0);
	store_row(staged ? PULSAR_STAGING_TABLE : "_outbox", &row);
	pg_atomic_fetch_add_u64(&pulsar_database->outbox_bytes, ROW_OVERHEAD + size);
	pfree(DatumGetPointer(data));
	return row.key;
}

PulsarOutboxKey
pulsar_outbox_insert(PulsarTopicRef ref, int count, PulsarBytes messages, PulsarEncoding encoding,
					 TimestampTz enqueued_at, int options)
{
	Datum data = pulsar_outbox_data_encode(messages, encoding);

	if (options & PULSAR_OUTBOX_BATCH)
		pulsar_outbox_data_mark_batch(data);
	if (messages.size > PULSAR_MAX_STAGED_SIZE || encoding.publisher.data)
		options &= ~PULSAR_OUTBOX_MAY_STAGE;
	return insert_row(ref, count, data, enqueued_at, options);
}

void
pulsar_outbox_store(const PulsarOutboxRow *row)
{
	store_row("_outbox", row);
}

PulsarOutboxKey
pulsar_outbox_insert_one(PulsarTopicRef ref, const PulsarMessage *message, PulsarEncoding encoding,
						 TimestampTz enqueued_at)
{
	StringInfoData packed;
	Datum data;

	initStringInfo(&packed);
	pulsar_message_append(&packed, message);
	data = pulsar_outbox_data_encode(pulsar_bytes_of(&packed), encoding);
	pfree(packed.data);
	return insert_row(ref, 1, data, enqueued_at, 0);
}

void
pulsar_outbox_set_key(PulsarScan *scan, PulsarOutboxKey key)
{
	Datum generation = scan->values[OUTBOX_GENERATION];

	scan->values[OUTBOX_GENERATION] = Int32GetDatum(key.generation);
	pulsar_scan_update(scan, OUTBOX_LSN, LSNGetDatum(key.lsn));
	scan->values[OUTBOX_GENERATION] = generation;
}

void
pulsar_outbox_replace(PulsarScan *scan, int32 generation, int count, PulsarBytes messages,
					  PulsarEncoding encoding)
{
	Datum data = pulsar_outbox_data_encode(messages, encoding);
	Datum former = scan->values[OUTBOX_GENERATION];

	Assert(count > 0 && count <= pulsar_outbox_count(scan));
	scan->values[OUTBOX_GENERATION] = Int32GetDatum(generation);
	scan->values[OUTBOX_MESSAGES] = Int32GetDatum(count);
	pulsar_scan_update(scan, OUTBOX_DATA, data);
	scan->values[OUTBOX_GENERATION] = former;
	pfree(DatumGetPointer(data));
}

int64
pulsar_outbox_size(const PulsarScan *scan)
{
	return pulsar_outbox_data_size(scan->values[OUTBOX_DATA]);
}

bool
pulsar_outbox_has_publisher(const PulsarScan *scan)
{
	return pulsar_outbox_data_has_publisher(scan->values[OUTBOX_DATA]);
}

PulsarEncoding
pulsar_outbox_encoding(const PulsarScan *scan)
{
	return pulsar_outbox_data_encoding(scan->values[OUTBOX_DATA]);
}

void
pulsar_outbox_read(PulsarScan *scan, StringInfo out)
{
	pulsar_outbox_data_read(scan->values[OUTBOX_DATA], out);
}

bool
pulsar_outbox_batch(const PulsarScan *scan, int limit, PulsarCompressed *batch)
{
	return pulsar_outbox_data_batch(scan->values[OUTBOX_DATA], limit, batch);
}

static int64
measure_table(const char *name, int64 enough)
{
	Relation table = pulsar_table_open(name, AccessShareLock);
	SnapshotData dirty;
	TableScanDesc scan;
	HeapTuple tuple;
	int64 bytes = 0;

	InitDirtySnapshot(dirty);
	scan = table_beginscan_strat(table, &dirty, 0, NULL, true, false);
	while (bytes <= enough && (tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		bool isnull;

		CHECK_FOR_INTERRUPTS();
		bytes += ROW_OVERHEAD + (int64) toast_raw_datum_size(heap_getattr(
									tuple, OUTBOX_DATA + 1, RelationGetDescr(table), &isnull));
	}
	table_endscan(scan);
	table_close(table, NoLock);
	return bytes;
}

int64
pulsar_outbox_measure(int64 enough)
{
	int64 staged = pulsar_update_pending() ? 0 : measure_table(PULSAR_STAGING_TABLE, enough);

	return staged + measure_table("_outbox", enough - staged);
}

int
pulsar_outbox_count(const PulsarScan *scan)
{
	return DatumGetInt32(scan->values[OUTBOX_MESSAGES]);
}

PulsarOutboxKey
pulsar_outbox_key(const PulsarScan *scan)
{
	return (PulsarOutboxKey){DatumGetInt32(scan->values[OUTBOX_GENERATION]),
							 DatumGetLSN(scan->values[OUTBOX_LSN])};
}

TimestampTz
pulsar_outbox_time(const PulsarScan *scan)
{
	return DatumGetTimestampTz(scan->values[OUTBOX_ENQUEUED_AT]);
}

static PulsarTopicRef
row_topic(const PulsarScan *scan)
{
	return (PulsarTopicRef){TextDatumGetCString(scan->values[OUTBOX_SERVER]),
							TextDatumGetCString(scan->values[OUTBOX_TOPIC])};
}

PulsarOutboxRow
pulsar_outbox_row(const PulsarScan *scan)
{
	return (PulsarOutboxRow){row_topic(scan),
							 pulsar_outbox_key(scan),
							 DatumGetFullTransactionId(scan->values[OUTBOX_XID]),
							 pulsar_outbox_count(scan),
							 pulsar_outbox_time(scan),
							 scan->values[OUTBOX_DATA]};
}

void
pulsar_outbox_open(PulsarScan *scan, PulsarTopicRef ref, LOCKMODE mode)
{
	pulsar_scan_open(scan, "_outbox", "_outbox_pkey", mode);
	if (ref.server)
		pulsar_scan_text(scan, OUTBOX_SERVER, ref.server);
	if (ref.topic)
		pulsar_scan_text(scan, OUTBOX_TOPIC, ref.topic);
}

static bool
seek_after_generation(PulsarScan *scan, int32 generation)
{
	pulsar_scan_rewind(scan, 2);
	pulsar_scan_where(scan, OUTBOX_GENERATION, BTGreaterStrategyNumber, Int32GetDatum(generation));
	return pulsar_scan_next(scan);
}

bool
pulsar_outbox_seek(PulsarScan *scan, PulsarOutboxKey key)
{
	Assert(scan->nkeys >= 2); /* it is a scan of one topic */
	pulsar_scan_rewind(scan, 2);
	pulsar_scan_equal(scan, OUTBOX_GENERATION, Int32GetDatum(key.generation));
	pulsar_scan_from(scan, OUTBOX_LSN, LSNGetDatum(key.lsn));
	return pulsar_scan_next(scan) || seek_after_generation(scan, key.generation);
}

bool
pulsar_outbox_step(PulsarScan *scan)
{
	int32 generation = pulsar_outbox_key(scan).generation;

	return pulsar_scan_next(scan) || seek_after_generation(scan, generation);
}

/* The staging table comes first, so that a row is found even if it is merged meanwhile. */
bool
pulsar_outbox_has_rows_before(PulsarTopicRef ref, PulsarOutboxKey end)
{
	bool found = pulsar_has_staged_rows_before(ref, end);
	PulsarScan scan;

	pulsar_outbox_open(&scan, ref, AccessShareLock);
	while (!found && pulsar_scan_next(&scan))
	{
		CHECK_FOR_INTERRUPTS();
		found = (pulsar_outbox_key_precedes(pulsar_outbox_key(&scan), end) ||
				 pulsar_outbox_key_is_held(pulsar_outbox_key(&scan))) &&
				!TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(scan.tuple->t_data));
	}
	pulsar_scan_close(&scan);
	return found;
}

bool
pulsar_outbox_has_row(PulsarTopicRef ref, PulsarOutboxKey key)
{
	PulsarScan scan;
	bool found;

	pulsar_outbox_open(&scan, ref, AccessShareLock);
	pulsar_scan_equal(&scan, OUTBOX_GENERATION, Int32GetDatum(key.generation));
	pulsar_scan_equal(&scan, OUTBOX_LSN, LSNGetDatum(key.lsn));
	found = pulsar_scan_next(&scan);
	pulsar_scan_close(&scan);
	return found;
}

/* Skips from each topic to the next in the index, so the cost does not depend on the backlog. */
void
pulsar_outbox_visit_topics(Snapshot snapshot, PulsarOutboxVisitor visit, void *arg)
{
	PulsarScan scan;

	pulsar_outbox_open(&scan, (PulsarTopicRef){NULL, NULL}, AccessShareLock);
	scan.snapshot = snapshot;
	for (bool found = pulsar_scan_next(&scan); found;)
	{
		PulsarTopicRef ref = row_topic(&scan);

		CHECK_FOR_INTERRUPTS();
		visit(ref, pulsar_outbox_key(&scan), arg);
		pulsar_scan_rewind(&scan, 0);
		pulsar_scan_text(&scan, OUTBOX_SERVER, ref.server);
		pulsar_scan_where(&scan, OUTBOX_TOPIC, BTGreaterStrategyNumber,
						  CStringGetTextDatum(ref.topic));
		if ((found = pulsar_scan_next(&scan)))
			continue;
		pulsar_scan_rewind(&scan, 0);
		pulsar_scan_where(&scan, OUTBOX_SERVER, BTGreaterStrategyNumber,
						  CStringGetTextDatum(ref.server));
		found = pulsar_scan_next(&scan);
	}
	pulsar_scan_close(&scan);
}

/* redirect_outbox() gives this transaction's id to rows that others have published. */
bool
pulsar_outbox_row_is_own(const PulsarScan *scan)
{
	HeapTupleHeader header = scan->tuple->t_data;

	return TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(header)) &&
		   (!(header->t_infomask & HEAP_UPDATED) ||
			pulsar_outbox_time(scan) >= GetCurrentTransactionStartTimestamp());
}

void
pulsar_outbox_visit_own(PulsarOutboxVisitor visit, void *arg)
{
	FullTransactionId xid = GetTopFullTransactionIdIfAny();
	PulsarScan scan;

	if (!FullTransactionIdIsValid(xid))
		return;
	pulsar_scan_open(&scan, "_outbox", "_outbox_xid_idx", AccessShareLock);
	pulsar_scan_equal(&scan, OUTBOX_XID, FullTransactionIdGetDatum(xid));
	while (pulsar_scan_next(&scan))
	{
		CHECK_FOR_INTERRUPTS();
		if (pulsar_outbox_row_is_own(&scan))
			visit(row_topic(&scan), pulsar_outbox_key(&scan), arg);
	}
	pulsar_scan_close(&scan);
}

/* Visits the rows written by the transactions from "first" up to, but not including, "end". */
static void
visit_transactions(PulsarScan *scan, FullTransactionId first, FullTransactionId end,
				   PulsarOutboxVisitor visit, void *arg)
{
	pulsar_scan_rewind(scan, 0);
	pulsar_scan_from(scan, OUTBOX_XID, FullTransactionIdGetDatum(first));
	pulsar_scan_where(scan, OUTBOX_XID, BTLessStrategyNumber, FullTransactionIdGetDatum(end));
	while (pulsar_scan_next(scan))
	{
		PulsarTopicRef ref = row_topic(scan);

		visit(ref, pulsar_outbox_key(scan), arg);
		pfree((char *) ref.server);
		pfree((char *) ref.topic);
	}
}

/*
 * Rows do not commit in key order, so scanning above the last key seen would miss some.  Scanning
 * from the lowest key would reread every dead row for as long as an old snapshot is held.  So we
 * look rows up by xid: those of the transactions that were running, or not yet started, at the last
 * discovery and have finished since.
 */
PulsarOutboxSnapshot
pulsar_outbox_discover(const PulsarOutboxSnapshot *discovered, PulsarOutboxVisitor visit, void *arg)
{
	XLogRecPtr insert_lsn = GetXLogInsertRecPtr();
	FullTransactionId *running;
	FullTransactionId next;
	Snapshot snapshot;
	PulsarScan scan;

	Assert(pulsar_in_worker && !IsTransactionState());
	Assert(insert_lsn >= discovered->insert_lsn);
	pulsar_worker_xact_begin();
	snapshot = GetActiveSnapshot();
	next = ReadNextFullTransactionId();
	Assert(
		FullTransactionIdPrecedesOrEquals(discovered->xmax, pulsar_full_xid(snapshot->xmax, next)));

	if (!FullTransactionIdIsValid(discovered->xmax))
		pulsar_outbox_visit_topics(NULL, visit, arg);
	else
	{
		pulsar_scan_open(&scan, "_outbox", "_outbox_xid_idx", AccessShareLock);
		for (int i = 0; i < discovered->nrunning; i++)
		{
			FullTransactionId xid = discovered->running[i];

			if (!XidInMVCCSnapshot(XidFromFullTransactionId(xid), snapshot))
				visit_transactions(&scan, xid, FullTransactionIdFromU64(xid.value + 1), visit, arg);
		}
		if (FullTransactionIdPrecedes(discovered->xmax, pulsar_full_xid(snapshot->xmax, next)))
			visit_transactions(&scan, discovered->xmax, pulsar_full_xid(snapshot->xmax, next),
							   visit, arg);
		pulsar_scan_close(&scan);
	}

	running = palloc(snapshot->xcnt * sizeof(FullTransactionId));
	for (uint32 i = 0; i < snapshot->xcnt; i++)
		running[i] = pulsar_full_xid(snapshot->xip[i], next);
	return (PulsarOutboxSnapshot){pulsar_full_xid(snapshot->xmax, next), running,
								  (int) snapshot->xcnt, insert_lsn};
}

/*
 * A row of a negative generation was restored from a dump or moved to the front, and is always
 * shippable.  So is a row whose LSN is in the future, which was restored with triggers disabled.
 */
bool
pulsar_outbox_key_shippable(const PulsarOutboxSnapshot *discovered, PulsarOutboxKey key)
{
	if (key.generation != 0)
		return key.generation < 0;
	return key.lsn < discovered->insert_lsn || key.lsn > GetXLogInsertRecPtr();
}

bool
pulsar_outbox_row_shippable(const PulsarOutboxSnapshot *discovered, const PulsarScan *scan)
{
	FullTransactionId xid = DatumGetFullTransactionId(scan->values[OUTBOX_XID]);
	PulsarOutboxKey key = pulsar_outbox_key(scan);

	if (!pulsar_outbox_key_shippable(discovered, key))
		return false;
	if (key.generation < 0)
		return true;

	/* An xid that has not been assigned yet, like an LSN in the future, came with a restore. */
	if (FullTransactionIdFollowsOrEquals(xid, discovered->xmax))
		return FullTransactionIdFollowsOrEquals(xid, ReadNextFullTransactionId());
	for (int i = 0; i < discovered->nrunning; i++)
	{
		if (FullTransactionIdEquals(xid, discovered->running[i]))
			return false;
	}
	return true;
}
