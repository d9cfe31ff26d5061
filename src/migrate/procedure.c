/*
 * procedure.c
 *	  pulsar.migrate(): the order of its steps, their transactions, and the locks that span those.
 *
 * The steps themselves are in sql/migrate*.sql; see README.md.  Both locks are of the default lock
 * method, so an error releases them although they are the session's.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/parsenodes.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/injection_point.h"
#include "base/relation_id.h"
#include "base/subtransaction.h"
#include "compat.h"
#include "ipc/shmem.h"
#include "migrate/session.h"
#include "queue/subscription.h"
#include "session/argument.h"
#include "session/xact.h"
#include "tables/configuration.h"
#include "tables/server.h"

/* The copy has caught up once a round takes less than this, or after so many that end it. */
#define SHORT_ROUND_MS 500
#define MAX_CATCH_UP_ROUNDS 4

/*
 * Writers wait while we wait for older transactions, and then for the clusters.  Each limit is
 * doubled whenever it proves too short.
 */
#define FIRST_LOCK_WAIT_MS 250
#define MAX_LOCK_WAIT_MS 8000
#define FIRST_TIMEOUT_MS 1000

/* Below the default deadlock_timeout, so that we give way and nobody else has to. */
#define SWITCH_LOCK_TIMEOUT "500ms"

#define MAX_FAILURES 6

typedef struct Migration
{
	MemoryContext context; /* outlasts the transactions */
	Oid step_function;
	int64 id;
	int failures;  /* since the last progress */
	bool blocking; /* we have locked the default server */
} Migration;

typedef enum Outcome
{
	STEP_FAILED, /* for a reason that may pass */
	STEP_UNFINISHED,
	STEP_DONE
} Outcome;

typedef bool (*Action)(const Migration *migration, const char *step, const char *argument);

static Oid
internal_function(FunctionCallInfo fcinfo, const char *name, const Oid *types, int count)
{
	return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
						   PointerGetDatum(buildoidvector(types, count)),
						   ObjectIdGetDatum(get_func_namespace(fcinfo->flinfo->fn_oid)));
}

static LockRelId
default_server_lock(void)
{
	return (LockRelId){pulsar_relation_id(PULSAR_DEFAULT_SERVER_TABLE), MyDatabaseId};
}

/* sql/migrate.sql finds this lock in pg_locks. */
static LOCKTAG
running_tag(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, pulsar_relation_id("_moves"), 1);
	return tag;
}

PG_FUNCTION_INFO_V1(pulsar_sql_lock_moves);

/* Keeps other calls of migrate() out until this one ends, or returns false. */
Datum
pulsar_sql_lock_moves(PG_FUNCTION_ARGS)
{
	LOCKTAG tag = running_tag();

	PG_RETURN_BOOL(LockAcquire(&tag, ExclusiveLock, true, true) != LOCKACQUIRE_NOT_AVAIL);
}

/* The steps wait for others and must then see their work, whatever the session's defaults. */
static void
commit(void)
{
	SPI_commit();
	XactIsoLevel = XACT_READ_COMMITTED;
}

static bool
call_step(const Migration *migration, const char *step, const char *argument)
{
	if (migration->blocking)
		(void) set_config_option("lock_timeout", SWITCH_LOCK_TIMEOUT, PGC_USERSET, PGC_S_SESSION,
								 GUC_ACTION_LOCAL, true, 0, false);
	return DatumGetBool(OidFunctionCall3Coll(
		migration->step_function, DEFAULT_COLLATION_OID, Int64GetDatum(migration->id),
		CStringGetTextDatum(step), CStringGetTextDatum(argument)));
}

/*
 * Waits for the transactions that have used the default server, and keeps new ones out.  Consumers
 * that are only waiting for messages are woken, and return.
 */
static bool
block_writers(const Migration *migration, const char *step, const char *timeout)
{
	LOCKTAG waiting = pulsar_switch_lock_tag(InvalidLocalTransactionId);
	LockRelId table = default_server_lock();
	List *subscriptions;
	ListCell *cell;

	(void) LockAcquire(&waiting, AccessExclusiveLock, false, false);
	subscriptions = pulsar_subscriptions();
	foreach(cell, subscriptions)
		pulsar_subscription_broadcast(lfirst(cell));
	ConditionVariableBroadcast(&pulsar_database->shipped);

	(void) set_config_option("lock_timeout", timeout, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL,
							 true, 0, false);
	LockRelationIdForSession(&table, AccessExclusiveLock);
	return true;
}

static void
unblock_writers(Migration *migration)
{
	LockRelId table = default_server_lock();

	if (migration->blocking)
		UnlockRelationIdForSession(&table, AccessExclusiveLock);
	migration->blocking = false;
	pulsar_migrate_timeout = 0;
}

typedef struct Attempt
{
	const Migration *migration;
	Action action;
	const char *step;
	const char *argument;
	bool *result;
} Attempt;

static void
run_action(void *arg)
{
	Attempt *self = arg;

	MemoryContextSwitchTo(CurTransactionContext);
	*self->result = self->action(self->migration, self->step, self->argument);
}

/* Runs an action in a transaction of its own.  If it fails, returns the error. */
static ErrorData *
attempt(Migration *migration, Action action, const char *step, const char *argument, bool *result)
{
	ErrorData *error;

	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(migration->context);
	error = pulsar_try_in_subtransaction(run_action,
										 &(Attempt){migration, action, step, argument, result});
	PopActiveSnapshot();
	commit();
	return error;
}

/* Stores what pulsar.status shows. */
static void
report(Migration *migration, const char *step, const char *argument)
{
	bool ignored;
	ErrorData *error = attempt(migration, call_step, step, argument, &ignored);

	if (error)
		ReThrowError(error);
}

static bool
may_pass(const ErrorData *error)
{
	return ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_CONNECTION_EXCEPTION ||
		   ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK ||
		   error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE;
}

/* A failure lets the writers go on at once. */
static Outcome
run_step(Migration *migration, const char *step)
{
	bool done = false;
	ErrorData *error = attempt(migration, call_step, step, "", &done);

	if (error == NULL)
		return done ? STEP_DONE : STEP_UNFINISHED;
	unblock_writers(migration);
	report(migration, "failed",
		   error->detail ? psprintf("%s: %s", error->message, error->detail) : error->message);
	if (!may_pass(error) || ++migration->failures == MAX_FAILURES)
		ReThrowError(error);
	FreeErrorData(error);
	return STEP_FAILED;
}

/* Copies a bounded amount.  It is done if it got to the end of every partition. */
static Outcome
run_round(Migration *migration)
{
	Outcome copied;

	if (run_step(migration, "prepare") == STEP_FAILED)
		return STEP_FAILED;
	PULSAR_CRASH_POINT("prepared");
	if ((copied = run_step(migration, "copy")) == STEP_FAILED)
		return STEP_FAILED;
	PULSAR_CRASH_POINT("copied");
	if (run_step(migration, "find") == STEP_FAILED)
		return STEP_FAILED;
	PULSAR_CRASH_POINT("found");
	return copied;
}

static void
catch_up(Migration *migration)
{
	for (int rounds = 0; rounds < MAX_CATCH_UP_ROUNDS;)
	{
		TimestampTz start = GetCurrentTimestamp();
		Outcome outcome = run_round(migration);

		if (outcome == STEP_UNFINISHED)
			migration->failures = 0;
		if (outcome != STEP_DONE)
			continue;
		if (!TimestampDifferenceExceeds(start, GetCurrentTimestamp(), SHORT_ROUND_MS))
			return;
		rounds++;
	}
}

/* One of them may yet begin to wait for messages, and would then hold us up for as long. */
static void
await_transactions(const VirtualTransactionId *transactions, int count)
{
	for (int i = 0; i < count; i++)
	{
		LOCKTAG waiting = pulsar_switch_lock_tag(transactions[i].localTransactionId);

		(void) LockAcquire(&waiting, AccessExclusiveLock, false, false);
	}
	for (int i = 0; i < count; i++)
		(void) VirtualXactLock(transactions[i], true);
	commit();
}

/*
 * Blocks the writers.  If older transactions outlast "wait", lets the writers go on instead, waits
 * for those transactions alone, and returns false.
 */
static bool
try_block_writers(Migration *migration, int wait)
{
	VirtualTransactionId *older;
	ErrorData *error;
	LOCKTAG table;
	int count;

	report(migration, "state", "switching");
	SET_LOCKTAG_RELATION(table, MyDatabaseId, default_server_lock().relId);
	older = GetLockConflicts(&table, AccessExclusiveLock, &count);
	error = attempt(migration, block_writers, "", psprintf("%dms", wait), &migration->blocking);
	if (error && !may_pass(error))
		ReThrowError(error);
	if (error)
		await_transactions(older, count);
	pfree(older);
	return error == NULL;
}

/* The writers are blocked, so the source's topics come to an end. */
static bool
switch_servers(Migration *migration)
{
	Outcome outcome = run_step(migration, "drain");

	PULSAR_CRASH_POINT("drained");
	if (outcome == STEP_FAILED)
		return false;
	while ((outcome = run_round(migration)) == STEP_UNFINISHED)
		continue;
	return outcome == STEP_DONE && run_step(migration, "switch") == STEP_DONE;
}

static void
migrate(Migration *migration)
{
	int wait = FIRST_LOCK_WAIT_MS;
	int timeout = FIRST_TIMEOUT_MS;
	bool switched = run_step(migration, "is_switched") == STEP_DONE;

	while (!switched)
	{
		catch_up(migration);
		if (!try_block_writers(migration, wait))
		{
			wait = Min(2 * wait, MAX_LOCK_WAIT_MS);
			continue;
		}
		pulsar_migrate_timeout = timeout;
		switched = switch_servers(migration);
		unblock_writers(migration);
		timeout = (int) Min(2 * (int64) timeout, PG_INT32_MAX);
	}
	PULSAR_CRASH_POINT("switched");
	while (run_step(migration, "finish") != STEP_DONE)
		continue;
	PULSAR_CRASH_POINT("finished");
	(void) run_step(migration, "settle");
}

PG_FUNCTION_INFO_V1(pulsar_migrate);

/* SQL arguments: to_server, from_server. */
Datum
pulsar_migrate(PG_FUNCTION_ARGS)
{
	static const Oid begin_types[] = {TEXTOID, TEXTOID};
	static const Oid step_types[] = {INT8OID, TEXTOID, TEXTOID};
	const Node *call = fcinfo->context;
	char *target = pulsar_required_text(fcinfo, 0, "to_server");
	char *source = pulsar_required_text(fcinfo, 1, "from_server");
	Migration migration = {0};
	LOCKTAG running;

	if (call == NULL || !IsA(call, CallContext) || ((const CallContext *) call)->atomic ||
		IsSubTransaction())
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("pulsar.migrate() cannot run inside a transaction block"),
				errdetail("It commits, which a function or an exception block cannot do either."));
	pulsar_xact_require_writable("pulsar.migrate()");
	pulsar_xact_join();
	pulsar_migrate_timeout = 0;

	if (SPI_connect_ext(SPI_OPT_NONATOMIC) != SPI_OK_CONNECT)
		elog(ERROR, "SPI_connect failed");
	migration.context = CurrentMemoryContext;
	migration.step_function =
		internal_function(fcinfo, "_run_move_step", step_types, lengthof(step_types));
	commit();

	PushActiveSnapshot(GetTransactionSnapshot());
	migration.id = DatumGetInt64(OidFunctionCall2Coll(
		internal_function(fcinfo, "_begin_move", begin_types, lengthof(begin_types)),
		DEFAULT_COLLATION_OID, CStringGetTextDatum(source), CStringGetTextDatum(target)));
	PopActiveSnapshot();
	commit();

	if (migration.id != 0)
		migrate(&migration);
	running = running_tag();
	LockRelease(&running, ExclusiveLock, true);
	SPI_finish();
	PG_RETURN_VOID();
}
