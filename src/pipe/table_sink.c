/*
 * table_sink.c
 *	  The sink that applies a batch to a pipe's target table.
 *
 * The result must be the same as applying the messages one at a time, in order.  Whole rows are
 * buffered for a single INSERT.  INSERT ... ON CONFLICT cannot affect a row twice, so the buffer is
 * flushed when a primary key repeats.  Deletions and partial rows are applied individually, after
 * flushing the buffer.
 *
 * A target is "reorderable" if no trigger, rule or constraint could observe the order of changes to
 * different keys, or a row version that is replaced within the batch.  For such a target, a whole
 * row or a deletion simply discards the buffered row with the same key, and the buffer is flushed
 * early only for a partial update of a buffered row.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_index.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "lib/rbtree.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "pipe/overtaking.h"
#include "pipe/plans.h"
#include "pipe/sink.h"
#include "pipe/truncation.h"

/* The buffer spills to disk beyond this many kilobytes.  A batch is normally smaller. */
#define BUFFER_KB (32 * 1024)

/* The primary key of a buffered row. */
typedef struct BufferedKey
{
	RBTNode node;
	Datum *key;
	int index; /* of the row in TableSink.rows */
} BufferedKey;

typedef struct TableSink
{
	PulsarPipeSink sink;
	PulsarColumnMap *map;
	PulsarChangeReader *reader;
	bool reorderable;
	PulsarDestination *target;
	PulsarDestination *destination; /* of the buffered rows, and of the next statement */
	ExprContext *routing;			/* NULL unless the target has destinations below it */
	PulsarPipePlans plans;

	/* These are set only if the map has a primary key. */
	PulsarPipeHistory *history;
	PulsarRenameWatch *renames;
	PulsarOvertaking *overtaking;
	PulsarTruncation truncation;
	bool has_deleted_versions;

	/*
	 * The rows that are buffered for the next INSERT.  Without a primary key none can be discarded,
	 * so they go straight to the tuplestore in "plans", which is NULL while there are no rows.
	 */
	MemoryContext buffer_context;
	List *rows;	  /* of HeapTuple; NULL for a row that was discarded */
	RBTree *keys; /* of BufferedKey; NULL while empty */
} TableSink;

/*
 * Runs a statement on the current destination, as its role.  Returns the number of rows.  The
 * caller frees SPI_tuptable.
 */
static uint64
run(TableSink *self, CmdType command, const Bitmapset *columns, Datum *values, const char *nulls)
{
	MemoryContext caller = CurrentMemoryContext;
	uint64 rows;
	int result;

	pulsar_role_switch(self->destination->role);
	result = SPI_execute_plan(pulsar_pipe_plan(&self->plans, self->destination, command, columns),
							  values, nulls, false, 0);
	if (result < 0)
		elog(ERROR, "could not run a pipe's statement: %s", SPI_result_code_string(result));
	rows = SPI_processed;
	MemoryContextSwitchTo(caller);
	return rows;
}

static void
end_statement(TableSink *self)
{
	SPI_freetuptable(SPI_tuptable);
	pulsar_role_switch(self->target->role);
}

static uint64
execute(TableSink *self, CmdType command, const Bitmapset *unchanged, Datum *values,
		const char *nulls)
{
	uint64 rows = run(self, command, unchanged, values, nulls);

	end_statement(self);
	return rows;
}

/* Inserts the buffered rows with one statement, and empties the buffer. */
static void
flush_buffer(TableSink *self)
{
	ListCell *cell;

	if (self->plans.batch.reldata == NULL)
		return;
	foreach(cell, self->rows)
	{
		if (lfirst(cell))
			tuplestore_puttuple(self->plans.batch.reldata, lfirst(cell));
	}
	(void) execute(self, CMD_INSERT, NULL, NULL, NULL);

	tuplestore_end(self->plans.batch.reldata);
	MemoryContextReset(self->buffer_context);
	self->plans.batch.reldata = NULL;
	self->rows = NIL;
	self->keys = NULL;
}

static int
compare_keys(const RBTNode *a, const RBTNode *b, void *arg)
{
	return pulsar_compare_primary_keys(((TableSink *) arg)->map, ((const BufferedKey *) a)->key,
									   ((const BufferedKey *) b)->key);
}

/* Only for a reorderable target: for any other, the buffer is flushed before a key repeats. */
static void
replace_row(RBTNode *known, const RBTNode *latest, void *arg)
{
	TableSink *self = arg;

	Assert(self->reorderable);
	lfirst(list_nth_cell(self->rows, ((BufferedKey *) known)->index)) = NULL;
	((BufferedKey *) known)->index = ((const BufferedKey *) latest)->index;
}

static RBTNode *
allocate_key(void *arg)
{
	return palloc(sizeof(BufferedKey));
}

/* Adds a row to the list, and to the tree if it has a key.  Allocates in the current context. */
static void
list_row(TableSink *self, PulsarRowValues row, bool keyed)
{
	PulsarColumnMap *map = self->map;
	HeapTuple tuple = heap_form_tuple(map->desc, row.values, row.nulls);
	BufferedKey entry = {.index = list_length(self->rows)};
	bool ignored;

	self->rows = lappend(self->rows, tuple);
	if (!keyed)
		return;
	entry.key = palloc(map->nkeys * sizeof(Datum));
	for (int i = 0; i < map->nkeys; i++)
		entry.key[i] = heap_getattr(tuple, i + 1, map->desc, &ignored);
	if (self->keys == NULL)
		self->keys =
			rbt_create(sizeof(BufferedKey), compare_keys, replace_row, allocate_key, NULL, self);
	(void) rbt_insert(self->keys, &entry.node, &ignored);
}

static void
buffer_row(TableSink *self, PulsarRowValues row, bool keyed)
{
	MemoryContext caller = MemoryContextSwitchTo(self->buffer_context);

	if (self->plans.batch.reldata == NULL)
		self->plans.batch.reldata = tuplestore_begin_heap(false, false, BUFFER_KB);
	if (self->map->nkeys == 0)
		tuplestore_putvalues(self->plans.batch.reldata, self->map->desc, row.values, row.nulls);
	else
		list_row(self, row, keyed);
	MemoryContextSwitchTo(caller);
}

/* Applies a partial row.  The target must have the row, or the unchanged values are unknown. */
static void
update_row(TableSink *self, const PulsarRowChange *change)
{
	const PulsarColumnMap *map = self->map;
	char *nulls = palloc(map->count);

	for (int i = 0; i < map->count; i++)
		nulls[i] = bms_is_member(i, change->unchanged) || change->row.nulls[i] ? 'n' : ' ';
	if (execute(self, CMD_UPDATE, change->unchanged, change->row.values, nulls) == 0)
		ereport(ERROR, errcode(ERRCODE_NO_DATA_FOUND),
				errmsg("a message leaves column \"%s\" unchanged, but \"%s\" lacks its row",
					   map->mapped[bms_next_member(change->unchanged, -1)].column->name,
					   RelationGetRelationName(map->target)));
}

/* Returns NULL if no row with that primary key has been buffered. */
static BufferedKey *
find_buffered(const TableSink *self, PulsarRowValues row)
{
	if (self->keys == NULL)
		return NULL;
	return (BufferedKey *) rbt_find(self->keys, &(BufferedKey){.key = row.values}.node);
}

/*
 * Returns the first of "columns" that has a value in the target's row with the change's key, or -1.
 * Sets "*value" to a copy of it.
 */
static int
find_stored_value(TableSink *self, const PulsarRowChange *change, const Bitmapset *columns,
				  Datum *value)
{
	bool isnull = true;
	int column = -1;

	if (find_buffered(self, change->row))
		flush_buffer(self);
	if (run(self, CMD_SELECT, columns, change->row.values, NULL) > 0)
	{
		for (int i = 1; isnull && (column = bms_next_member(columns, column)) >= 0; i++)
			*value = SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, i, &isnull);
	}
	if (!isnull)
		*value = datumCopy(*value, self->map->mapped[column].attribute->attbyval,
						   self->map->mapped[column].attribute->attlen);
	end_statement(self);
	return isnull ? -1 : column;
}

/* Remembers the version at which a row is deleted; or with NULL, that it is back. */
static void
note_deletion(TableSink *self, const PulsarRowChange *change, const Datum *version)
{
	const PulsarColumnMap *map = self->map;

	pulsar_pipe_history_lock(self->target->table);
	pulsar_deleted_version_write(
		self->target->table, pulsar_hash_primary_key(map, change->row),
		version ? pulsar_type_output(map->mapped[map->version].type, *version) : NULL);
	self->has_deleted_versions = true;
}

/* Whether the change is no newer than a deletion of its row. */
static bool
precedes_deletion(TableSink *self, const PulsarRowChange *change)
{
	const PulsarColumnMap *map = self->map;
	char *text = self->has_deleted_versions
					 ? pulsar_deleted_version_read(self->target->table,
												   pulsar_hash_primary_key(map, change->row))
					 : NULL;

	if (text == NULL)
		return false;
	if (pulsar_compare_values(map, map->version, change->row.values[map->version],
							  pulsar_type_input(map->mapped[map->version].type, text)) <= 0)
		return true;
	note_deletion(self, change, NULL);
	return false;
}

/*
 * Returns false if the change is older than its row.  A whole row is compared only with the buffer,
 * since the INSERT compares it with the target.  A deletion with no version is never older.
 */
static bool
check_version(TableSink *self, const PulsarRowChange *change)
{
	const PulsarColumnMap *map = self->map;
	bool versioned = pulsar_change_has_version(map, change);
	Datum version = change->row.values[map->version];
	const BufferedKey *earlier;
	bool unknown = true;
	Datum stored = 0;

	if (!versioned && !change->deletes)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("a message has no version in column \"%s\"",
					   map->mapped[map->version].column->name));
	if (versioned && precedes_deletion(self, change))
		return false;

	if (change->deletes || change->unchanged != NULL)
		unknown = find_stored_value(self, change, bms_make_singleton(map->version), &stored) < 0;
	else if ((earlier = find_buffered(self, change->row)) != NULL)
		stored = heap_getattr((HeapTuple) list_nth(self->rows, earlier->index), map->version + 1,
							  map->desc, &unknown);
	if (versioned && !unknown && pulsar_compare_values(map, map->version, version, stored) < 0)
		return false;
	if (change->deletes && (versioned || !unknown))
		note_deletion(self, change, versioned ? &version : &stored);
	return true;
}

/*
 * Refuses a replay that could undo a later message: by changing a row, or by bringing back one that
 * the mode "mirror" has deleted.  A version decides, where there is one to compare it with.
 */
static void
check_doubtful_replay(TableSink *self, const PulsarRowChange *change)
{
	Datum value;
	bool exists = find_stored_value(self, change, bms_make_singleton(0), &value) >= 0;

	if (!exists && (change->deletes || self->plans.pipe->mode != PULSAR_MODE_MIRROR))
		return;
	if (pulsar_change_has_version(self->map, change) &&
		(exists || pulsar_deleted_version_read(self->target->table,
											   pulsar_hash_primary_key(self->map, change->row))))
		return;
	pulsar_refuse_replay(self->overtaking, exists);
}

/* Returns false if a change that has a primary key is out of date. */
static bool
check_change(TableSink *self, const PulsarReceived *received, const PulsarRowChange *change)
{
	PulsarAdmission admission =
		pulsar_admit_change(self->overtaking, self->sink.subscription, received, change);
	Datum value;
	int column;

	if (admission == PULSAR_OVERTAKEN)
		return false;
	if (admission == PULSAR_IN_DOUBT)
		check_doubtful_replay(self, change);
	if (change->doubtful &&
		(column = find_stored_value(self, change, change->doubtful, &value)) >= 0)
	{
		self->sink.decoding = true;
		pulsar_report_rename(self->renames, column);
	}
	return self->map->version < 0 || check_version(self, change);
}

static void
apply_change(TableSink *self, const PulsarRowChange *change)
{
	bool keyed = self->map->nkeys > 0 && pulsar_has_primary_key(self->map, change->row);
	bool whole = !change->deletes && change->unchanged == NULL;
	bool replaces = whole && self->reorderable; /* then buffering it finds any earlier row */
	const BufferedKey *earlier = keyed && !replaces ? find_buffered(self, change->row) : NULL;

	if (earlier && self->reorderable && change->unchanged == NULL)
		lfirst(list_nth_cell(self->rows, earlier->index)) = NULL;
	else if (earlier || (!whole && !self->reorderable))
		flush_buffer(self);

	if (whole)
		buffer_row(self, change->row, keyed);
	else if (change->deletes)
		(void) execute(self, CMD_DELETE, NULL, change->row.values, NULL);
	else
		update_row(self, change);
}

/*
 * Makes the row's destination current.  A partition key can take its default, so this computes the
 * defaults.  A primary key includes every partition key, and is all that some changes have.
 */
static void
route_change(TableSink *self, const PulsarRowChange *change)
{
	const PulsarColumnMap *map = self->map;
	TupleTableSlot *slot = ExecStoreAllNullTuple(self->routing->ecxt_scantuple);
	int known = map->nkeys > 0 ? map->nkeys : map->desc->natts;
	PulsarDestination *destination;

	if (!change->deletes && change->unchanged == NULL)
		pulsar_map_defaults(map, change->row);
	for (int i = 0; i < known; i++)
	{
		slot->tts_values[map->mapped[i].attribute->attnum - 1] = change->row.values[i];
		slot->tts_isnull[map->mapped[i].attribute->attnum - 1] = change->row.nulls[i];
	}
	destination = pulsar_route_row(self->target, map->target, self->routing);
	if (destination != self->destination)
		flush_buffer(self);
	self->destination = destination;
}

/* Empties the destination, or a partition below it.  Each partition is emptied as its own role. */
static void
delete_all(TableSink *self, const PulsarDestination *destination, Oid table)
{
	MemoryContext caller = CurrentMemoryContext;
	SPIPlanPtr plan;
	ListCell *cell;

	check_stack_depth();
	foreach(cell, destination->partitions)
	{
		if (((PulsarDestination *) lfirst(cell))->table == table)
			destination = lfirst(cell);
	}
	if (destination->partitions != NIL && get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE)
	{
		foreach(cell, find_inheritance_children(table, RowExclusiveLock))
			delete_all(self, destination, lfirst_oid(cell));
		return;
	}
	pulsar_role_switch(destination->role);
	plan = pulsar_pipe_plan_delete_all(&self->plans, destination, table);
	if (SPI_execute_plan(plan, NULL, NULL, false, 0) < 0)
		elog(ERROR, "could not empty the target of a pipe");
	SPI_freeplan(plan);
	MemoryContextSwitchTo(caller);
	end_statement(self);
}

/* DELETE, unlike TRUNCATE, needs no further privilege, blocks no reader, and suits foreign keys. */
static void
truncate_target(TableSink *self, const PulsarReceived *received)
{
	PulsarTopicSet topics = pulsar_table_topic_set(self->map->source, PULSAR_CONSUME);

	if (list_length(topics.scopes) > 1 || pulsar_topic_set_has_pattern(&topics))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("a message truncates a table, but \"%s\" has the rows of several topics",
					   RelationGetRelationName(self->map->target)));
	if (!pulsar_note_truncation(&self->truncation, received))
		return;
	pulsar_admit_truncation(self->overtaking, self->sink.subscription, received);
	flush_buffer(self);
	delete_all(self, self->target, self->target->table);
}

static void
put_row(PulsarPipeSink *sink, const PulsarReceived *received)
{
	TableSink *self = (TableSink *) sink;
	PulsarRowChange change;

	sink->decoding = true;
	change = pulsar_read_change(self->reader, received, &sink->decoding);
	sink->decoding = false;
	sink->deletes = change.deletes || change.truncates || change.skipped;
	sink->in_turn = change.truncates;
	if (change.truncates)
		truncate_target(self, received);
	if (change.truncates || change.skipped ||
		(self->overtaking && pulsar_is_truncated(&self->truncation, received)))
		return;
	if (self->routing)
		route_change(self, &change);
	if (self->map->nkeys == 0 || !pulsar_has_primary_key(self->map, change.row) ||
		check_change(self, received, &change))
		apply_change(self, &change);
}

static void
close_table(PulsarPipeSink *sink)
{
	TableSink *self = (TableSink *) sink;

	flush_buffer(self);
	if (self->overtaking)
		pulsar_overtaking_end(self->overtaking);
	if (self->history && self->history->changed)
		pulsar_pipe_history_write(self->plans.pipe->name, self->history);
	if (self->routing)
		ExecDropSingleTupleTableSlot(self->routing->ecxt_scantuple);
	table_close(self->map->target, NoLock);
}

/*
 * See the top of this file.  Foreign keys are implemented by triggers, so trigdesc covers them.  A
 * partitioned table is never reorderable, since a partition may have its own triggers and indexes.
 * The one unique index that is allowed is the primary key's.
 */
static bool
is_reorderable(Relation table)
{
	int constraining = 0;
	ListCell *cell;

	if (table->rd_rel->relkind != RELKIND_RELATION || table->trigdesc || table->rd_rules)
		return false;
	foreach(cell, RelationGetIndexList(table))
	{
		HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		Form_pg_index index = tuple ? (Form_pg_index) GETSTRUCT(tuple) : NULL;

		constraining += index && (index->indisunique || index->indisexclusion);
	}
	return constraining == 1;
}

/*
 * Raises an error if a source field has no target column, unless that was already so when the pipe
 * was created.  Otherwise renaming a column on one side would silently lose its values.
 */
static void
check_unmapped_fields(const PulsarPipe *pipe, const PulsarTableDefinition *source)
{
	ListCell *cell;

	foreach(cell, pulsar_unmapped_fields(source, pipe->target))
	{
		bool omitted = false;
		ListCell *known;

		foreach(known, pipe->omitted)
			omitted |= strcmp(lfirst(known), lfirst(cell)) == 0;
		if (!omitted)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("the source has a column \"%s\", and target \"%s\" does not",
						   (char *) lfirst(cell), get_rel_name(pipe->target)));
	}
}

PulsarPipeSink *
pulsar_table_sink_open(const PulsarPipe *pipe, const PulsarTableDefinition *source,
					   PulsarDestination *target)
{
	TableSink *self = palloc0(sizeof(TableSink));
	Relation table = table_open(target->table, NoLock);
	bool routes = target->partitions != NIL;

	Assert(GetUserId() == target->role.user);
	check_unmapped_fields(pipe, source);
	self->sink = (PulsarPipeSink){put_row, close_table, .waits = true};
	self->map = pulsar_column_map_create(source, table, pipe->mode >= PULSAR_MODE_UPSERT, routes);
	if (self->map->nkeys > 0)
	{
		self->history =
			pulsar_pipe_history_read(pipe->name, pulsar_column_map_signature(self->map));
		self->renames = pulsar_rename_watch(self->map, pipe->source, self->history);
		self->overtaking = pulsar_overtaking_begin(self->map, pipe->mode, self->history);
		self->truncation.target = target->table;
		self->has_deleted_versions =
			self->map->version >= 0 && pulsar_deleted_versions_exist(target->table);
	}
	self->reader = pulsar_change_reader_create(self->map, pipe->mode, self->renames);
	self->reorderable = self->map->nkeys > 0 && is_reorderable(table);
	self->target = self->destination = target;
	if (routes)
	{
		self->routing = CreateStandaloneExprContext();
		self->routing->ecxt_scantuple =
			MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsVirtual);
	}
	self->plans = pulsar_pipe_plans_create(pipe, self->map);
	self->buffer_context =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar buffered rows", ALLOCSET_DEFAULT_SIZES);
	return &self->sink;
}
