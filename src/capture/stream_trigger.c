/*
 * stream_trigger.c
 *	  The triggers that capture a table's changes for all of its streams.
 *
 * PostgreSQL queues the events of an AFTER trigger until the statement ends.  A statement that runs
 * meanwhile, in a function or another trigger, has its own events fired first, and the queue takes
 * memory for each row.  But the trigger's WHEN condition is evaluated as soon as the row has
 * changed.  So the condition sends the row, and returns false: the messages have the true order of
 * the changes, and nothing is queued.
 *
 * Any writer must be able to execute these functions, so each checks that a trigger has called it.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "capture/stream_table.h"
#include "capture/stream_trigger.h"
#include "capture/trigger_cache.h"
#include "session/xact.h"

/* What is cached for a table. */
typedef struct Capture
{
	List *tables; /* a PulsarStreamTable for each stream that has the table */
	TupleTableSlot *old_row;
	TupleTableSlot *new_row;
} Capture;

/*
 * What a trigger's condition keeps for a statement, throughout which the executor has its table
 * open.
 */
typedef struct Condition
{
	PulsarChangeOp op;
	Oid table;
	Relation relation;
	PulsarCachedPublisher *cached;
} Condition;

/* A table that is between its BEFORE and AFTER triggers for TRUNCATE. */
typedef struct Truncation
{
	Oid table;
	SubTransactionId subtransaction;
} Truncation;

static List *truncations; /* in TopTransactionContext */

pg_noreturn static void
report_misuse(void)
{
	ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			errmsg("this function can be called only by the triggers of a stream"));
}

static List *
stream_tables(Relation relation)
{
	List *tables = NIL;
	ListCell *cell;

	pulsar_xact_join_to_publish();
	foreach(cell, pulsar_streams())
	{
		const PulsarStream *stream = lfirst(cell);
		PulsarStreamTable *table;

		/* Unless it stands for its partitions, a partitioned table has nothing to send. */
		if (relation->rd_rel->relkind != RELKIND_RELATION && !stream->publication->pubviaroot)
			continue;
		if ((table = pulsar_stream_table_create(stream, relation, InvalidOid)) != NULL)
			tables = lappend(tables, table);
	}
	return tables;
}

/* The slots have a copy of the descriptor, which needs no release. */
static void *
create_capture(void *arg)
{
	Relation relation = arg;
	TupleDesc desc = CreateTupleDescCopyConstr(RelationGetDescr(relation));
	Capture *capture = palloc(sizeof(Capture));

	*capture = (Capture){stream_tables(relation),
						 MakeSingleTupleTableSlot(desc, table_slot_callbacks(relation)),
						 MakeSingleTupleTableSlot(desc, table_slot_callbacks(relation))};
	return capture;
}

static bool
is_system_column(const List *args, int number, int varno, AttrNumber attnum)
{
	const Var *var = list_nth(args, number);

	return IsA(var, Var) && var->varno == varno && var->varattno == attnum;
}

/*
 * Tells the op from the arguments.  Only a trigger's condition has system columns of the inner and
 * the outer relation, which are OLD and NEW.  In a plan those stand for the output of a node, whose
 * columns count from 1.
 */
static PulsarChangeOp
op_of_call(const FmgrInfo *flinfo)
{
	const List *args;
	bool inserted;

	if (flinfo->fn_expr == NULL || !IsA(flinfo->fn_expr, FuncExpr))
		report_misuse();
	args = ((FuncExpr *) flinfo->fn_expr)->args;
	inserted =
		list_length(args) == 2 && is_system_column(args, 0, OUTER_VAR, TableOidAttributeNumber);
	if (inserted && is_system_column(args, 1, OUTER_VAR, SelfItemPointerAttributeNumber))
		return PULSAR_CHANGE_CREATE;
	if (!is_system_column(args, 0, INNER_VAR, TableOidAttributeNumber) ||
		!is_system_column(args, 1, INNER_VAR, SelfItemPointerAttributeNumber))
		report_misuse();
	if (list_length(args) == 2)
		return PULSAR_CHANGE_DELETE;
	if (!is_system_column(args, 2, OUTER_VAR, SelfItemPointerAttributeNumber))
		report_misuse();
	return PULSAR_CHANGE_UPDATE;
}

static TupleTableSlot *
fetch_row(Relation relation, Datum tid, TupleTableSlot *slot)
{
	if (!table_tuple_fetch_row_version(relation, (ItemPointer) DatumGetPointer(tid), SnapshotAny,
									   slot))
		elog(ERROR, "could not fetch a changed row of \"%s\"", RelationGetRelationName(relation));
	return slot;
}

static Condition *
begin_condition(const FmgrInfo *flinfo, Oid table)
{
	Condition *condition = MemoryContextAlloc(flinfo->fn_mcxt, sizeof(Condition));

	condition->op = op_of_call(flinfo);
	condition->table = table;
	condition->relation = table_open(table, NoLock);
	if (condition->relation->rd_rel->relkind != RELKIND_RELATION ||
		condition->relation->rd_refcnt < 2)
		report_misuse();
	condition->cached = pulsar_cached_publisher(RelationRelationId, table, flinfo->fn_mcxt);
	table_close(condition->relation, NoLock);
	return condition;
}

PG_FUNCTION_INFO_V1(pulsar_capture_row);

/* (table, ctid [, ctid]): the condition of each row trigger. */
Datum
pulsar_capture_row(PG_FUNCTION_ARGS)
{
	const Condition *condition = fcinfo->flinfo->fn_extra;
	PulsarChangeOp op;
	Relation relation;
	Capture *capture;
	TupleTableSlot *old_row = NULL;
	TupleTableSlot *new_row = NULL;
	ListCell *cell;

	if (condition == NULL || condition->table != PG_GETARG_OID(0))
		condition = fcinfo->flinfo->fn_extra = begin_condition(fcinfo->flinfo, PG_GETARG_OID(0));
	op = condition->op;
	relation = condition->relation;
	condition->cached->in_use = true;
	capture = pulsar_cached_publisher_refresh(condition->cached, create_capture, relation);

	if (op != PULSAR_CHANGE_CREATE)
		old_row = fetch_row(relation, PG_GETARG_DATUM(1), capture->old_row);
	if (op != PULSAR_CHANGE_DELETE)
		new_row = fetch_row(relation, PG_GETARG_DATUM(PG_NARGS() - 1), capture->new_row);
	foreach(cell, capture->tables)
		pulsar_stream_send_change(lfirst(cell), relation, op, old_row, new_row);
	if (old_row)
		ExecClearTuple(old_row);
	if (new_row)
		ExecClearTuple(new_row);
	condition->cached->in_use = false;
	PG_RETURN_BOOL(false);
}

static void
forget_truncations(void *arg)
{
	truncations = NIL;
}

static void
begin_truncation(Oid table)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Truncation *truncation = palloc(sizeof(Truncation));

	if (truncations == NIL)
	{
		MemoryContextCallback *callback = palloc0(sizeof(MemoryContextCallback));

		callback->func = forget_truncations;
		MemoryContextRegisterResetCallback(TopTransactionContext, callback);
	}
	*truncation = (Truncation){table, GetCurrentSubTransactionId()};
	truncations = lappend(truncations, truncation);
	MemoryContextSwitchTo(caller);
}

/* An entry whose subtransaction is over was left by a TRUNCATE that failed. */
static Truncation *
find_truncation(Oid table)
{
	ListCell *cell;

	foreach(cell, truncations)
	{
		Truncation *truncation = lfirst(cell);

		if (truncation->table == table && SubTransactionIsActive(truncation->subtransaction))
			return truncation;
	}
	return NULL;
}

/*
 * No message can truncate a part of a table.  So if a partition is published as an ancestor, and
 * that is not being truncated, its rows are sent as deletions.  TRUNCATE fires a table's triggers
 * before those of its partitions.
 */
void
pulsar_fire_stream_trigger(const TriggerData *event)
{
	Relation relation;
	ListCell *cell;

	if (!TRIGGER_FIRED_BY_TRUNCATE(event->tg_event) || !TRIGGER_FIRED_BEFORE(event->tg_event))
		report_misuse();
	relation = event->tg_relation;
	begin_truncation(RelationGetRelid(relation));
	if (relation->rd_rel->relkind != RELKIND_RELATION || !relation->rd_rel->relispartition)
		return;

	foreach(cell, stream_tables(relation))
	{
		PulsarStreamTable *table = lfirst(cell);

		if (pulsar_stream_publishes(table, PULSAR_CHANGE_TRUNCATE) &&
			find_truncation(pulsar_stream_table_published_as(table)) == NULL)
			pulsar_stream_send_rows(table, relation, PULSAR_CHANGE_DELETE);
	}
}

PG_FUNCTION_INFO_V1(pulsar_capture_truncate);

/*
 * (table): the condition of AFTER TRUNCATE.  It is evaluated after the rows that users' BEFORE
 * triggers write, which are gone, and before those that their AFTER triggers write, which stay.
 */
Datum
pulsar_capture_truncate(PG_FUNCTION_ARGS)
{
	Oid id = PG_GETARG_OID(0);
	Truncation *truncation = find_truncation(id);
	Relation relation;
	ListCell *cell;

	if (truncation == NULL)
		PG_RETURN_BOOL(false);
	truncations = list_delete_ptr(truncations, truncation);
	pfree(truncation);

	relation = table_open(id, NoLock);
	foreach(cell, stream_tables(relation))
	{
		PulsarStreamTable *table = lfirst(cell);

		if (pulsar_stream_publishes(table, PULSAR_CHANGE_TRUNCATE) &&
			pulsar_stream_table_published_as(table) == id)
			pulsar_stream_send_truncate(table);
	}
	table_close(relation, NoLock);
	PG_RETURN_BOOL(false);
}
