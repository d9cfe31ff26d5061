/*
 * consume.c
 *	  pulsar.consume().
 *
 * It takes what the window has.  If that is not enough it has the feeder catch up with the log,
 * waits for the topic's outbox rows to ship, and if any did, has the feeder catch up again.  Only
 * then does it come back short, or begin to wait.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "foreign/fdwapi.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "api/attach.h"
#include "api/fdw.h"
#include "api/flush.h"
#include "api/row.h"
#include "api/xact.h"
#include "log/wait.h"
#include "queue/lease.h"
#include "store/clock.h"

typedef enum Stage
{
	STAGE_TAKING,
	STAGE_FIRST_SYNC,
	STAGE_LAST_SYNC,
	STAGE_WAITING
} Stage;

typedef struct Consumption
{
	PulsarTarget target;
	PulsarAttendance attendance;
	PulsarRowBuilder *builder;
	Tuplestorestate *result;
	TupleDesc desc;
	Datum *values;
	bool *nulls;
	MemoryContext context;
	MemoryContext entry_context;
	MemoryContext row_context;

	TimestampTz deadline;
	Stage stage;
	int64 shipped; /* before the first sync */
	int64 rows;

	/* For entries that are not in the window. */
	PulsarLogTopic *topic;
	PulsarStream *reader;
	int reader_partition;
	PulsarPosition reader_next;
} Consumption;

/* NULL if the log no longer has it. */
static PulsarEntry *
read_from_log(Consumption *state, const PulsarPortion *portion)
{
	PulsarPosition wanted = pulsar_entry_start(portion->entry.ledger, portion->entry.id);
	PulsarEntry *entry = NULL;

	if (state->topic == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(state->context);

		state->topic = pulsar_log_topic(pulsar_log_open(state->target.server),
										state->target.topic.full, NULL, false);
		MemoryContextSwitchTo(caller);
	}

	if (state->reader && state->reader_partition == portion->partition &&
		pulsar_position_compare(state->reader_next, wanted) == 0)
		entry = pulsar_log_read(state->topic, state->reader, 1);
	if (entry == NULL)
	{
		if (state->reader)
			state->reader->close(state->reader);
		state->reader = pulsar_log_reader(state->topic, portion->partition, wanted);
		entry = pulsar_log_read(state->topic, state->reader, 1);
	}

	state->reader_partition = portion->partition;
	state->reader_next = PULSAR_FIRST_POSITION;
	if (entry && entry->ledger == wanted.ledger && entry->id == wanted.entry)
	{
		state->reader_next = pulsar_entry_end(entry->ledger, entry->id);
		return entry;
	}
	if (entry)
		pfree(entry);
	ereport(WARNING, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("entry %lld:%lld of topic \"%s\" was removed before it could be consumed",
				   (long long) wanted.ledger, (long long) wanted.entry,
				   pulsar_partition_name(state->target.topic.full, portion->partition)));
	return NULL;
}

static void
emit_messages(Consumption *state, const PulsarPortion *portion, const PulsarEntry *entry)
{
	PulsarReceived received;

	pulsar_received_open(&received, portion->partition, entry);
	received.redeliveries = portion->redeliveries;
	MemoryContextSwitchTo(state->row_context);
	while (received.index + 1 < portion->end && pulsar_received_next(&received))
	{
		if (received.index < portion->first || received.message.compacted_out)
			continue;
		pulsar_build_row(state->builder, &received, state->values, state->nulls);
		tuplestore_putvalues(state->result, state->desc, state->values, state->nulls);
		MemoryContextReset(state->row_context);
		state->rows++;
	}
}

static void
emit(Consumption *state, const PulsarPortion *portion)
{
	MemoryContext caller = MemoryContextSwitchTo(state->entry_context);
	PulsarEntry *entry;

	CHECK_FOR_INTERRUPTS();
	if (portion->entry.data.data)
		emit_messages(state, portion, &portion->entry);
	else if ((entry = read_from_log(state, portion)) != NULL)
	{
		emit_messages(state, portion, entry);
		pfree(entry);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(state->entry_context);
}

/* The feeder has caught up.  Returns false if the call should end. */
static bool
advance(Consumption *state)
{
	PulsarError reason;
	bool first = state->stage == STAGE_FIRST_SYNC;

	state->stage = STAGE_WAITING;
	if (!first)
		return true;

	/* If shipping is blocked, which status shows, what is stored can still be consumed. */
	if (!pulsar_await_shipping(&state->target, &reason) && !reason.lasting)
	{
		if (state->rows == 0)
			pulsar_cannot_consume(&state->target, &reason);
		return false;
	}
	if (pulsar_shipped_count(&state->target) != state->shipped)
	{
		state->stage = STAGE_LAST_SYNC;
		pulsar_request_sync(&state->attendance);
	}
	return true;
}

/* Nothing could be taken.  Returns false if the call should end. */
static bool
await_more(Consumption *state, const PulsarTake *take)
{
	PulsarAttendance *attendance = &state->attendance;
	bool overdue = GetCurrentTimestamp() >= state->deadline;
	bool waiting = state->stage == STAGE_WAITING;
	TimestampTz wake_at = waiting || take->busy ? state->deadline : PULSAR_NEVER;
	PulsarError reason = {.sqlstate = ERRCODE_OBJECT_IN_USE};
	TimestampTz due;

	if (take->unseen && state->rows == 0 && IsolationUsesXactSnapshot())
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access due to concurrent consumption"));
	if (take->unseen)
		return false;

	if (take->busy)
	{
		if (overdue)
			pulsar_cannot_consume(&state->target, &reason);
		attendance->since = GetCurrentTimestamp();
	}
	else if (state->stage == STAGE_TAKING)
	{
		state->stage = STAGE_FIRST_SYNC;
		state->shipped = pulsar_shipped_count(&state->target);
		pulsar_request_sync(attendance);
		return true;
	}
	else if (!waiting && take->answered >= attendance->request)
		return advance(state);
	else if (waiting && (overdue || state->rows > 0))
		return false;
	else if (pulsar_feeder_lost(attendance, waiting, state->rows > 0, &reason))
	{
		/* What it has taken is good, and the next call will meet the failure. */
		if (state->rows > 0)
			return false;
		if (overdue || reason.sqlstate != ERRCODE_OBJECT_IN_USE)
			pulsar_cannot_consume(&state->target, &reason);
	}

	if (take->next_due != 0 && pulsar_from_unix_ms(take->next_due, &due))
		wake_at = Min(wake_at, due);
	pulsar_await_change(attendance, wake_at);
	return true;
}

static void
consume(Consumption *state, int64 limit)
{
	MemoryContext take_context =
		AllocSetContextCreate(state->context, "pulsar take", ALLOCSET_DEFAULT_SIZES);
	bool more = true;

	state->attendance = pulsar_attend(&state->target);
	MemoryContextSwitchTo(take_context);
	while (more && state->rows < limit)
	{
		PulsarTake take = pulsar_lease_take(state->attendance.subscription, limit - state->rows);
		ListCell *cell;

		if (take.portions == NIL)
			more = await_more(state, &take);
		else
		{
			ConditionVariableCancelSleep();
			foreach(cell, take.portions)
				emit(state, lfirst(cell));
			state->attendance.since = GetCurrentTimestamp();
		}
		MemoryContextReset(take_context);
	}
	ConditionVariableCancelSleep();
}

/*
 * A cursor outlives a subtransaction that it is fetched in.  If that rolled back, the cursor would
 * go on yielding rows whose lease was gone.
 */
static void
check_cursor(const ReturnSetInfo *call)
{
	if (ActivePortal == NULL || ActivePortal->strategy != PORTAL_ONE_SELECT ||
		ActivePortal->createSubid == GetCurrentSubTransactionId())
		return;
	for (MemoryContext context = call->econtext->ecxt_per_query_memory; context;
		 context = MemoryContextGetParent(context))
	{
		if (context == ActivePortal->portalContext)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot consume through a cursor that was opened outside the current "
						   "subtransaction"),
					errhint("Open the cursor, or fetch its first row, at the same level."));
	}
}

static Relation
open_source(Oid type)
{
	Oid id = get_typ_typrelid(type);
	AclResult permission;
	Relation table;

	if (!OidIsValid(id) || get_rel_relkind(id) != RELKIND_FOREIGN_TABLE ||
		!pulsar_is_our_routine(GetFdwRoutineByRelId(id)))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("type %s is not that of a foreign table of the wrapper \"pulsar\"",
					   format_type_be(type)),
				errhint("Write pulsar.consume(NULL::my_foreign_table)."));

	table = table_open(id, RowExclusiveLock);
	if ((permission = pg_class_aclcheck(id, GetUserId(), ACL_DELETE)) != ACLCHECK_OK)
		aclcheck_error(permission, OBJECT_FOREIGN_TABLE, RelationGetRelationName(table));
	return table;
}

PG_FUNCTION_INFO_V1(pulsar_consume);

Datum
pulsar_consume(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *call = (ReturnSetInfo *) fcinfo->resultinfo;
	Consumption state = {.deadline = pulsar_deadline_argument(fcinfo, 2, "wait")};
	PulsarDefinition *definition;
	MemoryContext caller;
	Relation table;

	pulsar_require_argument(fcinfo, 1, "max_messages");
	if (PG_GETARG_INT64(1) < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"max_messages\" cannot be negative"));
	pulsar_xact_require_writable("pulsar.consume()");
	table = open_source(get_fn_expr_argtype(fcinfo->flinfo, 0));
	InitMaterializedSRF(fcinfo, 0);
	check_cursor(call);

	state.context =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar consume", ALLOCSET_DEFAULT_SIZES);
	state.entry_context =
		AllocSetContextCreate(state.context, "pulsar entry", ALLOCSET_DEFAULT_SIZES);
	state.row_context = AllocSetContextCreate(state.context, "pulsar row", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(state.context);

	definition = pulsar_definition(table);
	pulsar_require_subscription(definition, table, "consume from");
	state.target = pulsar_definition_target(definition);
	state.builder =
		pulsar_row_builder(definition, definition->columns, state.target.topic.full, false);
	state.result = call->setResult;
	state.desc = call->setDesc;
	state.values = palloc0(state.desc->natts * sizeof(Datum));
	state.nulls =
		memset(palloc(state.desc->natts * sizeof(bool)), true, state.desc->natts * sizeof(bool));
	consume(&state, PG_GETARG_INT64(1));

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(state.context);
	table_close(table, NoLock);
	return (Datum) 0;
}
