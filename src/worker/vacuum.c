/*
 * vacuum.c
 *	  Vacuuming our tables, in a short-lived process since the worker must not block.
 *
 * Every message passes through them, and autovacuum looks only once a minute, by when they could be
 * gigabytes.  It remains the fallback when there is no free slot.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/vacuum.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "pgstat.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "store/process.h"
#include "store/table.h"
#include "worker/worker.h"

/* Under traffic, enough garbage to make its room free again; and after, to give the room back. */
#define BUSY_GARBAGE (8 * 1024 * 1024)
#define IDLE_GARBAGE (256 * 1024)
#define QUIET_MS 2000

/* A vacuum gains nothing while an old snapshot is held, so it may take only this share of time. */
#define DUTY 4

#define TABLES "pulsar._outbox, pulsar._claims, pulsar._cursors, pulsar._entries"

static BackgroundWorkerHandle *process;
static TimestampTz started_at;
static TimestampTz next_at;
static TimestampTz littered_at;
static int64 seen_garbage;
static int64 vacuumed_garbage;
static int64 truncated_garbage;

static void
start(bool truncate)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	BackgroundWorker vacuum;

	pulsar_process_describe(&vacuum, "vacuum");
	vacuum.bgw_main_arg = ObjectIdGetDatum(MyDatabaseId);
	vacuum.bgw_extra[0] = (char) truncate;
	if (!RegisterDynamicBackgroundWorker(&vacuum, &process))
		process = NULL;
	MemoryContextSwitchTo(caller);

	vacuumed_garbage = pulsar_garbage;
	if (truncate)
		truncated_garbage = pulsar_garbage;
}

bool
pulsar_vacuum_run(PulsarPass *pass)
{
	bool shrinkable = pulsar_garbage - truncated_garbage >= (int64) IDLE_GARBAGE;
	pid_t pid;

	if (pulsar_garbage != seen_garbage)
		littered_at = pass->now;
	seen_garbage = pulsar_garbage;

	if (process)
	{
		if (GetBackgroundWorkerPid(process, &pid) != BGWH_STOPPED)
		{
			next_at = pass->now + (pass->now - started_at) * DUTY;
			return true;
		}
		pfree(process);
		process = NULL;
	}
	if (pass->now < next_at)
		return shrinkable;

	/* Truncating takes a lock that would hold up commits, so it waits for a quiet moment. */
	started_at = pass->now;
	if (pulsar_garbage - vacuumed_garbage >= (int64) BUSY_GARBAGE)
		start(false);
	else if (shrinkable && TimestampDifferenceExceeds(littered_at, pass->now, QUIET_MS))
		start(true);
	return shrinkable;
}

void
pulsar_vacuum_stop(void)
{
	if (process)
		TerminateBackgroundWorker(process);
}

void
pulsar_vacuum_main(Datum arg)
{
	const char *command = MyBgworkerEntry->bgw_extra[0]
							  ? "VACUUM (SKIP_LOCKED, PARALLEL 0, INDEX_CLEANUP on) " TABLES
							  : "VACUUM (SKIP_LOCKED, PARALLEL 0, TRUNCATE off) " TABLES;
	RawStmt *statement;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(arg), InvalidOid, 0);
	SetConfigOption("role", "none", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("default_transaction_isolation", "read committed", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("synchronous_commit", "local", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("log_min_messages", "error", PGC_SUSET, PGC_S_OVERRIDE); /* of skipped tables */
	pgstat_report_activity(STATE_RUNNING, command);

	/* VACUUM keeps its state across its transactions in a child of this context. */
	PortalContext =
		AllocSetContextCreate(TopMemoryContext, "pulsar vacuum", ALLOCSET_DEFAULT_SIZES);
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(PortalContext);

	statement = linitial_node(RawStmt, raw_parser(command, RAW_PARSE_DEFAULT));
	if (OidIsValid(pulsar_relation_id(PULSAR_INSTALLATION_TABLE)))
		ExecVacuum(make_parsestate(NULL), castNode(VacuumStmt, statement->stmt), true);
	else
		PopActiveSnapshot();
	CommitTransactionCommand();
}
