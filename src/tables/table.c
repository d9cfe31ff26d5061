/*
 * table.c
 *	  Direct access to the extension's own tables.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "nodes/execnodes.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/relation_id.h"
#include "base/version.h"
#include "compat.h"
#include "ipc/worker_xact.h"
#include "tables/table.h"

/* What a dead row costs in its indexes and in scans, expressed as bytes. */
#define ROW_GARBAGE 200

int64 pulsar_garbage;

pg_noreturn static void
report_missing(const char *name)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
			errmsg("relation \"pulsar.%s\" does not exist", name),
			errhint("The extension \"pulsar\" has been dropped or damaged."));
}

static Oid
required_relation_id(const char *name)
{
	Oid id = pulsar_relation_id(name);

	if (!OidIsValid(id))
		report_missing(name);
	return id;
}

Relation
pulsar_table_open(const char *name, LOCKMODE mode)
{
	Relation table;
	Oid id;

	pulsar_worker_xact_begin();
	(void) pulsar_update_pending(); /* refuses the tables of a later version */
	id = required_relation_id(name);
	if (pulsar_in_worker && !ConditionalLockRelationOid(id, mode))
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("table \"pulsar.%s\" is locked", name));
	if ((table = try_table_open(id, mode)) == NULL)
		report_missing(name); /* dropped while we waited for the lock */
	return table;
}

static void
check_shape(Relation table, bool ok)
{
	if (!ok)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"pulsar.%s\" does not have the columns that this library expects",
					   RelationGetRelationName(table)));
}

void
pulsar_table_check_columns(Relation table, int count)
{
	check_shape(table, RelationGetNumberOfAttributes(table) == count);
}

/*
 * The functions that write catalogs can maintain only plain indexes, and would crash on an
 * expression.  The extension makes no others, but an administrator might.
 */
static CatalogIndexState
open_indexes(Relation table)
{
	CatalogIndexState indexes = CatalogOpenIndexes(table);

	for (int i = 0; i < indexes->ri_NumIndices; i++)
	{
		const IndexInfo *info = indexes->ri_IndexRelationInfo[i];
		Relation index = indexes->ri_IndexRelationDescs[i];

		if (info->ii_Expressions || info->ii_Predicate || info->ii_ExclusionOps ||
			!index->rd_index->indimmediate)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot maintain index \"%s\" on table \"pulsar.%s\"",
						   RelationGetRelationName(index), RelationGetRelationName(table)),
					errdetail("The extension's tables cannot have indexes on expressions, partial "
							  "indexes, or exclusion or deferrable constraints."),
					errhint("Drop the index."));
	}
	return indexes;
}

void
pulsar_table_insert(const char *name, Datum *values, int count)
{
	bool nulls[PULSAR_MAX_COLUMNS] = {0};

	pulsar_table_insert_with_nulls(name, values, nulls, count);
}

void
pulsar_table_insert_with_nulls(const char *name, Datum *values, bool *nulls, int count)
{
	Relation table = pulsar_table_open(name, RowExclusiveLock);
	CatalogIndexState indexes = open_indexes(table);
	HeapTuple tuple;

	pulsar_table_check_columns(table, count);
	tuple = heap_form_tuple(RelationGetDescr(table), values, nulls);
	CatalogTupleInsertWithInfo(table, tuple, indexes);
	CatalogCloseIndexes(indexes);
	heap_freetuple(tuple);
	table_close(table, NoLock);
}

void
pulsar_scan_open(PulsarScan *scan, const char *table, const char *index, LOCKMODE mode)
{
	scan->table = pulsar_table_open(table, mode);
	check_shape(scan->table, RelationGetNumberOfAttributes(scan->table) <= PULSAR_MAX_COLUMNS);
	scan->index = index_open(required_relation_id(index), AccessShareLock);
	scan->snapshot = NULL;
	scan->desc = NULL;
	scan->nkeys = 0;
}

void
pulsar_scan_where(PulsarScan *scan, int column, StrategyNumber strategy, Datum value)
{
	Relation index = scan->index;
	int place = 0;
	Oid comparison;

	while (place < IndexRelationGetNumberOfKeyAttributes(index) &&
		   index->rd_index->indkey.values[place] != column + 1)
		place++;
	check_shape(scan->table, place < IndexRelationGetNumberOfKeyAttributes(index));

	Assert(scan->desc == NULL && scan->nkeys < PULSAR_MAX_KEYS);
	comparison = get_opfamily_member(index->rd_opfamily[place], index->rd_opcintype[place],
									 index->rd_opcintype[place], (int16) strategy);
	ScanKeyInit(&scan->keys[scan->nkeys++], (AttrNumber) (column + 1), strategy,
				get_opcode(comparison), value);
}

void
pulsar_scan_text(PulsarScan *scan, int column, const char *value)
{
	pulsar_scan_equal(scan, column, CStringGetTextDatum(value));
}

bool
pulsar_scan_step(PulsarScan *scan, ScanDirection direction)
{
	if (scan->desc == NULL)
	{
		ScanKeyData keys[PULSAR_MAX_KEYS]; /* the scan may renumber them */

		memcpy(keys, scan->keys, scan->nkeys * sizeof(ScanKeyData));
		scan->desc =
			systable_beginscan_ordered(scan->table, scan->index, scan->snapshot, scan->nkeys, keys);
	}
	scan->tuple = systable_getnext_ordered(scan->desc, direction);
	if (scan->tuple == NULL)
		return false;
	heap_deform_tuple(scan->tuple, RelationGetDescr(scan->table), scan->values, scan->nulls);
	return true;
}

void
pulsar_scan_rewind(PulsarScan *scan, int keep)
{
	if (scan->desc)
		systable_endscan_ordered(scan->desc);
	scan->desc = NULL;
	scan->nkeys = keep;
}

void
pulsar_scan_close(PulsarScan *scan)
{
	pulsar_scan_rewind(scan, 0);
	index_close(scan->index, NoLock);
	table_close(scan->table, NoLock);
}

void
pulsar_scan_delete(PulsarScan *scan)
{
	TupleDesc desc = RelationGetDescr(scan->table);

	pulsar_garbage += ROW_GARBAGE + scan->tuple->t_len;
	for (int i = 0; i < desc->natts && HeapTupleHasExternal(scan->tuple); i++)
	{
		if (TupleDescAttr(desc, i)->attlen == -1 && !scan->nulls[i])
			pulsar_garbage += (int64) toast_datum_size(scan->values[i]);
	}
	CatalogTupleDelete(scan->table, &scan->tuple->t_self);
}

void
pulsar_scan_update(PulsarScan *scan, int column, Datum value)
{
	CatalogIndexState indexes = open_indexes(scan->table);
	HeapTuple tuple;

	scan->values[column] = value;
	tuple = heap_form_tuple(RelationGetDescr(scan->table), scan->values, scan->nulls);
	CatalogTupleUpdateWithInfo(scan->table, &scan->tuple->t_self, tuple, indexes);
	CatalogCloseIndexes(indexes);
	heap_freetuple(tuple);
}

void
pulsar_scan_store(PulsarScan *scan, const char *table, Datum *values, int count)
{
	if (pulsar_scan_next(scan))
	{
		memcpy(scan->values, values, count * sizeof(Datum));
		pulsar_scan_update(scan, 0, values[0]);
	}
	else
		pulsar_table_insert(table, values, count);
	pulsar_scan_close(scan);
	CommandCounterIncrement();
}

PulsarBytes
pulsar_scan_bytes(PulsarScan *scan, int column)
{
	bytea *value = DatumGetByteaPP(scan->values[column]);

	return pulsar_bytes(VARDATA_ANY(value), (int) VARSIZE_ANY_EXHDR(value));
}

void
pulsar_bytea_begin(StringInfo buffer)
{
	initStringInfo(buffer);
	buffer->len = VARHDRSZ;
}

Datum
pulsar_bytea_finish(StringInfo buffer)
{
	SET_VARSIZE(buffer->data, buffer->len);
	return PointerGetDatum(buffer->data);
}
