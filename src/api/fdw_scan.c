/*
 * fdw_scan.c
 *	  Planning and running a scan of a foreign table.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "commands/explain.h"
#include "executor/executor.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/planmain.h"
#include "optimizer/restrictinfo.h"

#include "api/fdw.h"
#include "api/walk.h"

/* We know nothing of a topic's size without asking, and planning opens no connection. */
#define ASSUMED_ROWS 1000.0
#define STARTUP_COST 100.0

typedef struct TableScan
{
	PulsarDefinition *definition;
	PulsarSelection selection;
	PulsarRowBuilder *builder;
	PulsarSightings *sightings;
	PulsarWalkOptions options;
	PulsarWalk *walk; /* NULL until the first row is wanted */
} TableScan;

static void
estimate_size(PlannerInfo *root, RelOptInfo *rel, Oid table)
{
	rel->tuples = ASSUMED_ROWS;
	rel->rows = clamp_row_est(
		rel->tuples * clauselist_selectivity(root, rel->baserestrictinfo, 0, JOIN_INNER, NULL));
}

/* A rescan reads the log afresh, and costs what the first did, which steers joins away from one. */
static void
add_paths(PlannerInfo *root, RelOptInfo *rel, Oid table)
{
	Cost per_row = 10 * cpu_tuple_cost + rel->baserestrictcost.per_tuple;

	add_path(rel, (Path *) create_foreignscan_path(root, rel, NULL, rel->rows, 0, STARTUP_COST,
												   STARTUP_COST + per_row * rel->tuples, NIL,
												   rel->lateral_relids, NULL, NIL, NIL));
}

/* The plan's private list holds the numbers of the columns that are used; 0 stands for all. */
static ForeignScan *
make_plan(PlannerInfo *root, RelOptInfo *rel, Oid table, ForeignPath *path, List *targets,
		  List *clauses, Plan *outer)
{
	Bitmapset *used = NULL;
	List *attnums = NIL;

	clauses = extract_actual_clauses(clauses, false);
	pull_varattnos((Node *) rel->reltarget->exprs, rel->relid, &used);
	pull_varattnos((Node *) clauses, rel->relid, &used);
	for (int bit = -1; (bit = bms_next_member(used, bit)) >= 0;)
		attnums = lappend_int(attnums, bit + FirstLowInvalidHeapAttributeNumber);
	return make_foreignscan(targets, clauses, rel->relid, NIL, attnums, NIL, NIL, outer);
}

static void
begin_scan(ForeignScanState *node, int flags)
{
	ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	TableScan *scan = palloc0(sizeof(TableScan));
	List *columns = NIL;
	ListCell *cell;

	node->fdw_state = scan;
	scan->definition = pulsar_definition(node->ss.ss_currentRelation);
	scan->selection = pulsar_definition_selection(scan->definition, PULSAR_READ);
	scan->options.compacted = scan->definition->read_compacted;
	if (flags & EXEC_FLAG_EXPLAIN_ONLY)
		return;

	foreach(cell, scan->definition->columns)
	{
		PulsarColumn *column = lfirst(cell);

		if (!list_member_int(plan->fdw_private, column->attnum) &&
			!list_member_int(plan->fdw_private, InvalidAttrNumber))
			continue;
		columns = lappend(columns, column);
		scan->options.redeliveries |= column->source == PULSAR_REDELIVERY_COUNT;
	}
	if (list_member_int(plan->fdw_private, SelfItemPointerAttributeNumber))
		scan->sightings = pulsar_sightings_for(node->ss.ps.state, plan->scan.scanrelid);
	scan->builder = pulsar_row_builder(scan->definition, columns,
									   scan->sightings ? PULSAR_IF_NEEDED : PULSAR_STRICT);
}

static TupleTableSlot *
next_row(ForeignScanState *node)
{
	TableScan *scan = node->fdw_state;
	TupleTableSlot *slot = ExecClearTuple(node->ss.ss_ScanTupleSlot);
	const PulsarReceived *received;

	if (scan->walk == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(node->ss.ps.state->es_query_cxt);

		scan->walk = pulsar_walk_begin(&scan->selection, scan->options);
		MemoryContextSwitchTo(caller);
	}
	if ((received = pulsar_walk_next(scan->walk)) == NULL)
		return slot;

	memset(slot->tts_isnull, true, slot->tts_tupleDescriptor->natts * sizeof(bool));
	pulsar_build_row(scan->builder, received, slot->tts_values, slot->tts_isnull);
	ExecStoreVirtualTuple(slot);
	if (scan->sightings)
		pulsar_sight(scan->sightings, received, &slot->tts_tid);
	return slot;
}

static void
end_walk(ForeignScanState *node)
{
	TableScan *scan = node->fdw_state;

	if (scan->walk)
		pulsar_walk_end(scan->walk);
	scan->walk = NULL;
}

static void
explain_scan(ForeignScanState *node, ExplainState *explain)
{
	const PulsarSelection *selection = &((TableScan *) node->fdw_state)->selection;

	ExplainPropertyText("Topic", pulsar_selection_text(selection), explain);
	if (selection->subscription)
		ExplainPropertyText("Subscription", selection->subscription, explain);
}

void
pulsar_fdw_scan_routines(FdwRoutine *routine)
{
	routine->GetForeignRelSize = estimate_size;
	routine->GetForeignPaths = add_paths;
	routine->GetForeignPlan = make_plan;
	routine->BeginForeignScan = begin_scan;
	routine->IterateForeignScan = next_row;
	routine->ReScanForeignScan = end_walk;
	routine->EndForeignScan = end_walk;
	routine->ExplainForeignScan = explain_scan;
}
