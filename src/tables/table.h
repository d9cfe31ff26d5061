/*
 * table.h
 *	  Direct access to the extension's own tables.
 *
 * They are read as catalogs are: under a fresh snapshot, whatever the caller's isolation level,
 * and with no privilege check, trigger or planner in the way.
 */
#ifndef PULSAR_TABLES_TABLE_H
#define PULSAR_TABLES_TABLE_H

#include "access/genam.h"
#include "access/stratnum.h"
#include "access/transam.h"
#include "utils/relcache.h"

#include "wire/bytes.h"

#define PULSAR_MAX_COLUMNS 16
#define PULSAR_MAX_KEYS 8

/* An ordered scan of an index, and the row that it stands on. */
typedef struct PulsarScan
{
	Relation table;
	Relation index;
	Snapshot snapshot; /* NULL for a fresh one; may be set before the first step */
	SysScanDesc desc;
	int nkeys;
	ScanKeyData keys[PULSAR_MAX_KEYS];
	HeapTuple tuple;
	Datum values[PULSAR_MAX_COLUMNS];
	bool nulls[PULSAR_MAX_COLUMNS];
} PulsarScan;

/* What this process has deleted and no vacuum has been asked to reclaim, in bytes. */
extern int64 pulsar_garbage;

/* Locks until the end of the transaction; in the worker, starts one first if need be. */
extern Relation pulsar_table_open(const char *name, LOCKMODE mode);

/* Raises an error unless the table has so many columns. */
extern void pulsar_table_check_columns(Relation table, int count);

/* In the first, no value is null. */
extern void pulsar_table_insert(const char *name, Datum *values, int count);
extern void pulsar_table_insert_with_nulls(const char *name, Datum *values, bool *nulls, int count);

/* Open, add conditions in the order of the index's columns, step, and close. */
extern void pulsar_scan_open(PulsarScan *scan, const char *table, const char *index, LOCKMODE mode);
extern void pulsar_scan_where(PulsarScan *scan, int column, StrategyNumber strategy, Datum value);
extern void pulsar_scan_text(PulsarScan *scan, int column, const char *value);
extern bool pulsar_scan_step(PulsarScan *scan, ScanDirection direction);
extern void pulsar_scan_close(PulsarScan *scan);

/* Drops all conditions but the first "keep", to start again. */
extern void pulsar_scan_rewind(PulsarScan *scan, int keep);

#define pulsar_scan_equal(scan, column, value)                                                     \
	pulsar_scan_where(scan, column, BTEqualStrategyNumber, value)
#define pulsar_scan_from(scan, column, value)                                                      \
	pulsar_scan_where(scan, column, BTGreaterEqualStrategyNumber, value)
#define pulsar_scan_next(scan) pulsar_scan_step(scan, ForwardScanDirection)

/* The current row.  Columns count from 0. */
extern void pulsar_scan_delete(PulsarScan *scan);
extern void pulsar_scan_update(PulsarScan *scan, int column, Datum value);

/* Replaces the row that the scan finds, or inserts one.  No value is null.  Closes the scan. */
extern void pulsar_scan_store(PulsarScan *scan, const char *table, Datum *values, int count);

/* Detoasts.  The result is valid only until the scan moves. */
extern PulsarBytes pulsar_scan_bytes(PulsarScan *scan, int column);

/* A buffer to fill with the content of a bytea, and that bytea. */
extern void pulsar_bytea_begin(StringInfo buffer);
extern Datum pulsar_bytea_finish(StringInfo buffer);

/* "xid" must be not later than "next", nor more than an epoch before. */
static inline FullTransactionId
pulsar_full_xid(TransactionId xid, FullTransactionId next)
{
	return FullTransactionIdFromU64(U64FromFullTransactionId(next) -
									(uint32) (XidFromFullTransactionId(next) - xid));
}

#endif
