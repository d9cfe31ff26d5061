/*
 * outbox_staging.c
 *	  The staging table of the outbox.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heapam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/pg_lsn.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/xid8.h"

#include "base/relation_id.h"
#include "compat.h"
#include "ipc/shmem.h"
#include "tables/outbox_columns.h"
#include "tables/outbox_staging.h"

static uint64 reserved; /* by this transaction */

/* Backends that race can exceed the room, by a row each. */
bool
pulsar_staging_reserve(int bytes)
{
	if (pg_atomic_read_u64(&pulsar_database->staging_begun) >=
		pg_atomic_read_u64(&pulsar_database->staging_until))
		return false;
	pg_atomic_fetch_add_u64(&pulsar_database->staging_begun, bytes);
	reserved += bytes;
	return true;
}

void
pulsar_staging_end(void)
{
	if (reserved > 0)
		pg_atomic_fetch_add_u64(&pulsar_database->staging_ended, (int64) reserved);
	reserved = 0;
}

/* Copies a text value to "*at" as a C string, and advances "*at". */
static const char *
copy_name(char **at, const text *name)
{
	char *copy = memcpy(*at, VARDATA_ANY(name), VARSIZE_ANY_EXHDR(name));

	*at += VARSIZE_ANY_EXHDR(name);
	*(*at)++ = '\0';
	return copy;
}

static PulsarOutboxRow *
copy_row(HeapTuple tuple, TupleDesc desc)
{
	Datum values[OUTBOX_COLUMNS];
	bool nulls[OUTBOX_COLUMNS];
	const text *server;
	const text *topic;
	const bytea *data;
	PulsarOutboxRow *row;
	char *at;

	heap_deform_tuple(tuple, desc, values, nulls);
	server = DatumGetTextPP(values[OUTBOX_SERVER]);
	topic = DatumGetTextPP(values[OUTBOX_TOPIC]);
	data = DatumGetByteaPP(values[OUTBOX_DATA]);
	row = palloc(sizeof(PulsarOutboxRow) + VARSIZE_ANY(data) + VARSIZE_ANY(server) +
				 VARSIZE_ANY(topic));
	*row = (PulsarOutboxRow){
		.key = {DatumGetInt32(values[OUTBOX_GENERATION]), DatumGetLSN(values[OUTBOX_LSN])},
		.xid = DatumGetFullTransactionId(values[OUTBOX_XID]),
		.count = DatumGetInt32(values[OUTBOX_MESSAGES]),
		.enqueued_at = DatumGetTimestampTz(values[OUTBOX_ENQUEUED_AT]),
		.tid = tuple->t_self,
		.is_ours = TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(tuple->t_data))};
	row->data = PointerGetDatum(memcpy(row + 1, data, VARSIZE_ANY(data)));
	at = (char *) (row + 1) + VARSIZE_ANY(data);
	row->ref.server = copy_name(&at, server);
	row->ref.topic = copy_name(&at, topic);
	return row;
}

static int
compare_rows(const ListCell *a, const ListCell *b)
{
	const PulsarOutboxRow *first = lfirst(a);
	const PulsarOutboxRow *second = lfirst(b);

	return pulsar_outbox_compare(first->ref, first->key, second->ref, second->key);
}

/*
 * Gives "visit" a copy of each row, in one chunk, until it returns true.  Returns whether it has. A
 * NULL snapshot stands for a fresh one.
 */
static bool
scan_rows(Snapshot snapshot, bool (*visit)(PulsarOutboxRow *, void *), void *arg)
{
	Relation table = pulsar_table_open(PULSAR_STAGING_TABLE, AccessShareLock);
	bool found = false;
	TableScanDesc scan;
	HeapTuple tuple;

	pulsar_table_check_columns(table, OUTBOX_COLUMNS);
	snapshot = RegisterSnapshot(snapshot ? snapshot : GetCatalogSnapshot(RelationGetRelid(table)));
	scan = table_beginscan_strat(table, snapshot, 0, NULL, false, false);
	while (!found && (tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
		found = visit(copy_row(tuple, RelationGetDescr(table)), arg);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(table, NoLock);
	return found;
}

static bool
append_row(PulsarOutboxRow *row, void *arg)
{
	*(List **) arg = lappend(*(List **) arg, row);
	return false;
}

List *
pulsar_staged_rows(Snapshot snapshot)
{
	List *rows = NIL;

	(void) scan_rows(snapshot, append_row, &rows);
	list_sort(rows, compare_rows);
	return rows;
}

static bool
is_before(PulsarOutboxRow *row, void *arg)
{
	const PulsarOutboxRow *end = arg;
	bool before = (end->ref.server == NULL || strcmp(row->ref.server, end->ref.server) == 0) &&
				  (end->ref.topic == NULL || strcmp(row->ref.topic, end->ref.topic) == 0) &&
				  pulsar_outbox_key_precedes(row->key, end->key) && !row->is_ours;

	pfree(row);
	return before;
}

bool
pulsar_has_staged_rows_before(PulsarTopicRef ref, PulsarOutboxKey end)
{
	return scan_rows(NULL, is_before, &(PulsarOutboxRow){.ref = ref, .key = end});
}

bool
pulsar_staged_row_delete(Relation table, PulsarOutboxRow *row)
{
	TM_FailureData failure;

	if (table_tuple_delete(table, &row->tid, GetCurrentCommandId(true), InvalidSnapshot,
						   InvalidSnapshot, false, &failure, false) != TM_Ok)
		return false;
	pulsar_garbage += (int64) (sizeof(PulsarOutboxRow) + strlen(row->ref.topic) +
							   VARSIZE_ANY(DatumGetPointer(row->data)));
	return true;
}

BlockNumber
pulsar_staging_blocks(void)
{
	Relation table;
	BlockNumber blocks;

	if (!ConditionalLockRelationOid(pulsar_relation_id(PULSAR_STAGING_TABLE), AccessShareLock))
		return InvalidBlockNumber;
	table = pulsar_table_open(PULSAR_STAGING_TABLE, AccessShareLock);
	blocks = RelationGetNumberOfBlocks(table);
	table_close(table, NoLock);
	return blocks;
}
