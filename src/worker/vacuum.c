/*
 * vacuum.c
 *	  Vacuuming the extension's tables, in a short-lived process because the worker must not block.
 *
 * Every message passes through these tables.  Autovacuum looks only once a minute, by which time
 * they could hold gigabytes of dead rows.  It remains the fallback when no worker slot is free.
 *
 * An old snapshot keeps dead rows from being removed, so we wait for the snapshot to end.  By then
 * the indexes have grown with the tables.  Vacuum never shrinks a B-tree, so we rebuild the indexes
 * of a table that has become small.
 *
 * Here "garbage" is the bytes that the worker has deleted.  To "shrink" is to vacuum with
 * truncation and then rebuild bloated indexes; a plain vacuum only makes the space reusable.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "commands/defrem.h"
#include "commands/vacuum.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "tcop/tcopprot.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/relation_id.h"
#include "ipc/bgworker.h"
#include "tables/outbox_staging.h"
#include "worker/vacuum.h"

/*
 * BUSY_GARBAGE triggers a plain vacuum.  IDLE_GARBAGE triggers a shrink, once nothing has been
 * deleted for QUIET_MS.
 */
#define BUSY_GARBAGE (8 * 1024 * 1024)
#define IDLE_GARBAGE (256 * 1024)
#define QUIET_MS 2000

/*
 * After a snapshot has blocked cleanup for LONG_HOLD_MS, the next few vacuums shrink even under
 * traffic.  It takes several, because a table can be truncated only as its live rows move to the
 * front.
 */
#define LONG_HOLD_MS 10000
#define SHRINKS_AFTER_HOLD 4

/* After a vacuum, pause for this many times as long as it took. */
#define DUTY 4

/*
 * REINDEX locks the table, so only a table this small is reindexed: that takes milliseconds.  Its
 * indexes must exceed its data by BLOATED_INDEXES.
 */
#define SMALL_TABLE (2 * 1024 * 1024)
#define BLOATED_INDEXES (512 * 1024)

static const char *const tables[] = {"_outbox",	 "_claims", "_cursors",		 "_entries",
									 "_ledgers", "_marks",	"_redeliveries", "_tails"};

/* A reading of pulsar_garbage.  All of that garbage was made by transactions before "xid". */
typedef struct GarbageMark
{
	int64 garbage;
	FullTransactionId xid;
} GarbageMark;

static BackgroundWorkerHandle *process;
static TimestampTz started_at;
static TimestampTz next_at;
static TimestampTz last_garbage_at;
static TimestampTz held_since; /* since when a snapshot has kept "vacuumed"; or 0 */
static int shrinks_left;
static GarbageMark seen;
static GarbageMark vacuumed;
static int64 shrunk_garbage;
static bool should_truncate_staging;
static FullTransactionId horizon; /* rows deleted before this xid can be removed */

static void
start_vacuum(bool shrink)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	BackgroundWorker vacuum;

	pulsar_bgworker_init(&vacuum, "vacuum");
	vacuum.bgw_main_arg = ObjectIdGetDatum(MyDatabaseId);
	vacuum.bgw_extra[0] = (char) shrink;
	vacuum.bgw_extra[1] = (char) should_truncate_staging;
	if (RegisterDynamicBackgroundWorker(&vacuum, &process))
		vacuumed = seen;
	else
		process = NULL;
	MemoryContextSwitchTo(caller);
}

/* Updates "seen" and "horizon".  "arg" is the PulsarPass. */
static void
update_horizon(void *arg)
{
	Relation table = pulsar_table_open(PULSAR_INSTALLATION_TABLE, AccessShareLock);
	TransactionId oldest;

	if (pulsar_garbage != seen.garbage)
	{
		seen = (GarbageMark){pulsar_garbage, pulsar_full_xid(GetActiveSnapshot()->xmax,
															 ReadNextFullTransactionId())};
		last_garbage_at = ((PulsarPass *) arg)->now;
	}

	/* Rows are staged only while that table is small, and truncating it delays nobody meanwhile. */
	should_truncate_staging =
		pg_atomic_read_u64(&pulsar_database->staging_until) == 0 && pulsar_staging_blocks() > 0;

	/*
	 * Release our own snapshots.  Their xmin would hold the horizon back to the oldest transaction
	 * of any database.
	 */
	PopActiveSnapshot();
	InvalidateCatalogSnapshot();
	oldest = GetOldestNonRemovableTransactionId(table);
	horizon = pulsar_full_xid(oldest, ReadNextFullTransactionId());
	PushActiveSnapshot(GetTransactionSnapshot());
	table_close(table, NoLock);
}

static bool
is_removable(GarbageMark mark)
{
	return FullTransactionIdFollowsOrEquals(horizon, mark.xid);
}

/*
 * Starts a vacuum if one is due.  Shrinking takes locks that delay commits, so it is done only when
 * the tables are quiet or after a long-held snapshot.
 */
static void
consider_starting(TimestampTz now)
{
	int64 garbage = seen.garbage - vacuumed.garbage;

	if (!is_removable(vacuumed))
	{
		if (held_since == 0)
			held_since = now;
		if (TimestampDifferenceExceeds(held_since, now, LONG_HOLD_MS))
			shrinks_left = SHRINKS_AFTER_HOLD;
		return;
	}
	held_since = 0;
	started_at = now;
	if (TimestampDifferenceExceeds(last_garbage_at, now, QUIET_MS) && is_removable(seen))
	{
		start_vacuum(true);
		if (process)
			shrunk_garbage = seen.garbage;
	}
	else if (garbage >= (int64) (shrinks_left > 0 ? IDLE_GARBAGE : BUSY_GARBAGE))
		start_vacuum(shrinks_left > 0);
	if (process && shrinks_left > 0)
		shrinks_left--;
}

void
pulsar_vacuum_run(PulsarPass *pass)
{
	PulsarError error;
	pid_t pid;

	if (process && GetBackgroundWorkerPid(process, &pid) == BGWH_STOPPED)
	{
		pfree(process);
		process = NULL;
	}
	if (process)
	{
		next_at = pass->now + (pass->now - started_at) * DUTY;
		pass->busy = true;
	}
	else if (pulsar_garbage - shrunk_garbage >= (int64) IDLE_GARBAGE)
	{
		pass->attached = true;
		if (pulsar_attempt(update_horizon, pass, &error) && !pass->slots_scarce &&
			pass->now >= next_at)
			consider_starting(pass->now);
	}
}

void
pulsar_vacuum_stop(void)
{
	if (process)
		TerminateBackgroundWorker(process);
}

/* Starts a transaction for a command.  Returns false, with none open, if the extension is gone. */
static bool
begin_command(void)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	if (!OidIsValid(pulsar_relation_id(PULSAR_INSTALLATION_TABLE)))
	{
		CommitTransactionCommand();
		return false;
	}
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(PortalContext);
	return true;
}

static Node *
parse(const char *command)
{
	pgstat_report_activity(STATE_RUNNING, command);
	return linitial_node(RawStmt, raw_parser(command, RAW_PARSE_DEFAULT))->stmt;
}

static void
vacuum_table(const char *name, bool truncate)
{
	if (!begin_command())
		return;
	ExecVacuum(
		make_parsestate(NULL),
		castNode(VacuumStmt, parse(psprintf("VACUUM (SKIP_LOCKED, PARALLEL 0, %s) pulsar.%s",
											truncate ? "INDEX_CLEANUP on" : "TRUNCATE off", name))),
		true);
	CommitTransactionCommand();
}

/*
 * Returns whether the table is small and its indexes are bloated.  The sizes include its TOAST
 * table.  The caller has locked the table.
 */
static bool
is_mostly_index(Oid id)
{
	Relation table = try_table_open(id, NoLock);
	int64 data;

	if (table == NULL)
		return false;
	data = (int64) RelationGetNumberOfBlocks(table) * BLCKSZ;
	if (OidIsValid(table->rd_rel->reltoastrelid))
	{
		Relation toast = table_open(table->rd_rel->reltoastrelid, AccessShareLock);

		data += (int64) RelationGetNumberOfBlocks(toast) * BLCKSZ;
		table_close(toast, NoLock);
	}
	table_close(table, NoLock);
	return data <= (int64) SMALL_TABLE &&
		   DatumGetInt64(DirectFunctionCall1(pg_total_relation_size, ObjectIdGetDatum(id))) >
			   (int64) BLOATED_INDEXES + 2 * data;
}

/*
 * Takes, without waiting, every lock that REINDEX would wait for.  If it waited, publishers would
 * queue behind it.
 */
static bool
lock_for_reindex(Oid id)
{
	Relation table;
	Oid toast;

	if (!ConditionalLockRelationOid(id, AccessExclusiveLock))
		return false;
	table = table_open(id, NoLock);
	toast = table->rd_rel->reltoastrelid;
	table_close(table, NoLock);
	return !OidIsValid(toast) || ConditionalLockRelationOid(toast, ShareLock);
}

static void
reindex_table(const char *name)
{
	Oid id;

	if (!begin_command())
		return;
	id = pulsar_relation_id(name);
	if (OidIsValid(id) && ConditionalLockRelationOid(id, AccessShareLock) && is_mostly_index(id) &&
		lock_for_reindex(id))
		ExecReindex(make_parsestate(NULL),
					castNode(ReindexStmt, parse(psprintf("REINDEX TABLE pulsar.%s", name))), true);
	PopActiveSnapshot();
	CommitTransactionCommand();
}

/* VACUUM would wait for seconds to truncate a table that an open transaction has read. */
static bool
is_unlocked(const char *name)
{
	bool unlocked;

	if (!begin_command())
		return false;
	unlocked = ConditionalLockRelationOid(pulsar_relation_id(name), AccessExclusiveLock);
	PopActiveSnapshot();
	CommitTransactionCommand();
	return unlocked;
}

void
pulsar_vacuum_main(Datum arg)
{
	bool shrink = MyBgworkerEntry->bgw_extra[0];
	bool truncate_staging = MyBgworkerEntry->bgw_extra[1];

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(arg), InvalidOid, 0);
	SetConfigOption("role", "none", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("default_transaction_isolation", "read committed", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("synchronous_commit", "local", PGC_SUSET, PGC_S_OVERRIDE);

	/* Hide the warnings about tables that were skipped because they are locked. */
	SetConfigOption("log_min_messages", "error", PGC_SUSET, PGC_S_OVERRIDE);

	/* VACUUM keeps its state across its transactions in a child of this context. */
	PortalContext =
		AllocSetContextCreate(TopMemoryContext, "pulsar vacuum", ALLOCSET_DEFAULT_SIZES);
	vacuum_table(PULSAR_STAGING_TABLE, truncate_staging && is_unlocked(PULSAR_STAGING_TABLE));
	for (size_t i = 0; i < lengthof(tables); i++)
	{
		vacuum_table(tables[i], shrink);
		if (shrink)
			reindex_table(tables[i]);
	}
}
