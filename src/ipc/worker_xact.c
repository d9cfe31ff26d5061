/*
 * worker_xact.c
 *	  The worker's transactions, and the lock that keeps them out during a restore.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"

#include "base/relation_id.h"
#include "compat.h"
#include "ipc/lock.h"
#include "ipc/shmem.h"
#include "ipc/worker_xact.h"

#define MAX_QUERY_ARGS 6

/* Settings that the worker needs, whatever ALTER DATABASE or ALTER ROLE has set. */
static const char *const overrides[][2] = {
	{"role", "none"},
	{"default_transaction_isolation", "read committed"},
	{"default_transaction_read_only", "off"},
	{"synchronous_commit", "off"}, /* WAL is flushed before anything is sent */
	{"lock_timeout", "50ms"},	   /* for row locks; tables are locked conditionally */
	{"search_path", "pg_catalog, pg_temp"},
	{"row_security", "off"},
	{"jit", "off"},
};

bool pulsar_in_worker;
static bool restoring;

void
pulsar_restore_begin(void)
{
	LOCKTAG tag = pulsar_lock_tag(PULSAR_LOCK_RESTORE, 0);

	if (!LockHeldByMe(&tag, RowExclusiveLock, false))
		(void) LockAcquire(&tag, RowExclusiveLock, true, false);
	restoring = true;
}

void
pulsar_restore_end(void)
{
	LOCKTAG tag = pulsar_lock_tag(PULSAR_LOCK_RESTORE, 0);

	/* DISCARD ALL may have released the lock already. */
	if (restoring && LockHeldByMe(&tag, RowExclusiveLock, false))
		LockRelease(&tag, RowExclusiveLock, true);
	restoring = false;
}

void
pulsar_worker_xact_configure(void)
{
	for (size_t i = 0; i < lengthof(overrides); i++)
		SetConfigOption(overrides[i][0], overrides[i][1], PGC_SUSET, PGC_S_OVERRIDE);
}

void
pulsar_worker_xact_begin(void)
{
	MemoryContext caller = CurrentMemoryContext;
	LOCKTAG tag = pulsar_lock_tag(PULSAR_LOCK_RESTORE, 0);
	Oid installation;

	if (!pulsar_in_worker || IsTransactionState())
		return;
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(caller);

	/* This lock keeps the extension from being dropped, or dropped and created again, under us. */
	installation = pulsar_database->installation;
	if (!ConditionalLockRelationOid(installation, AccessShareLock))
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("table \"pulsar.%s\" is locked", PULSAR_INSTALLATION_TABLE));
	if (pulsar_relation_id(PULSAR_INSTALLATION_TABLE) != installation)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("extension \"pulsar\" has been dropped"));
	if (LockAcquire(&tag, ShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("a session that restored a dump into this database is still connected"));
}

void
pulsar_worker_xact_commit(void)
{
	MemoryContext caller = CurrentMemoryContext;

	Assert(pulsar_in_worker);
	if (!IsTransactionState())
		return;
	PopActiveSnapshot();
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
}

/*
 * Only a failure to get a lock and a cancel, which is how lock_timeout can arrive, are transient.
 */
void
pulsar_copy_caught_error(ErrorData *data, PulsarError *error)
{
	pulsar_set_error(error, data->sqlerrcode,
					 data->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE &&
						 data->sqlerrcode != ERRCODE_QUERY_CANCELED,
					 "%s", data->message);
	FreeErrorData(data);
}

/* Cleans up after a caught error, and copies it to "error". */
static void
recover(MemoryContext caller, PulsarError *error)
{
	ErrorData *data;

	HOLD_INTERRUPTS();
	MemoryContextSwitchTo(caller);
	data = CopyErrorData();
	if (data->sqlerrcode == ERRCODE_INTERNAL_ERROR)
		EmitErrorReport(); /* this is a bug, so log it with its context */
	LWLockReleaseAll();
	AbortOutOfAnyTransaction();
	MemoryContextSwitchTo(caller);
	FlushErrorState();
	pulsar_copy_caught_error(data, error);
	RESUME_INTERRUPTS();
}

bool
pulsar_worker_xact_attempt(void (*work)(void *), void *arg, PulsarError *error)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile bool ok = true;

	Assert(pulsar_in_worker && !IsTransactionState());
	PG_TRY();
	{
		work(arg);
		pulsar_worker_xact_commit();
	}
	PG_CATCH();
	{
		recover(caller, error);
		ok = false;
	}
	PG_END_TRY();

	/*
	 * lock_timeout may have fired just as the lock was granted.  Do not let it cancel other work.
	 */
	QueryCancelPending = false;
	(void) get_timeout_indicator(LOCK_TIMEOUT, true);
	return ok;
}

void
pulsar_worker_query(const char *query, int nargs, const char *const *args)
{
	Oid types[MAX_QUERY_ARGS];
	Datum values[MAX_QUERY_ARGS];

	Assert(nargs <= MAX_QUERY_ARGS);
	pulsar_worker_xact_begin();
	SPI_connect();
	for (int i = 0; i < nargs; i++)
	{
		types[i] = TEXTOID;
		values[i] = CStringGetTextDatum(args[i]);
	}
	if (SPI_execute_with_args(query, nargs, types, values, NULL, false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", query);
}
