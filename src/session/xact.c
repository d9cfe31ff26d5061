/*
 * xact.c
 *	  The extension's transaction callbacks.
 *
 * Everything that can fail happens before the commit: writing the published messages to the outbox,
 * and the consumed ones to cursor rows.  The work after a commit or an abort touches only memory.
 *
 * At pre-commit the order is: check SQL cursors, wait for nacks to be saved, follow DDL, write the
 * pending messages, record the leases.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/relation_id.h"
#include "base/version.h"
#include "ipc/bgworker.h"
#include "queue/lease.h"
#include "session/xact.h"

PulsarXactHooks pulsar_xact_hooks;

/* What to do when this transaction commits. */
static bool wake_worker;
static bool advance_revision;

/* Whether the worker would learn of this transaction's changes only from the revision. */
static bool administered;

/* Has the extension been dropped, or created again, since this backend attached? */
static bool
installation_changed(void)
{
	return pulsar_relation_id(PULSAR_INSTALLATION_TABLE) != pulsar_database->installation;
}

static void
pre_commit(bool preparing)
{
	pulsar_xact_hooks.cursors_pre_commit();
	pulsar_xact_hooks.nacks_pre_commit();
	pulsar_xact_hooks.ddl_pre_commit();

	/* COMMIT PREPARED runs no callback, so the worker would not learn of the new revision. */
	if (preparing && administered)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that has administered topics"));
	if (!pulsar_xact_hooks.pending_in_use() && !pulsar_lease_any())
	{
		pulsar_xact_hooks.pending_pre_commit(preparing);
		return;
	}

	/* If this transaction has dropped the extension, the tables to write to are gone. */
	if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(pulsar_database->installation)))
	{
		pulsar_xact_hooks.pending_discard();
		pulsar_lease_abort(0, NULL);
		wake_worker = advance_revision = false;
		return;
	}

	/* A prepared transaction survives a restart, but its leases would not. */
	if (preparing && pulsar_lease_any())
	{
		pulsar_lease_abort(0, NULL);
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that has consumed messages"));
	}

	PushActiveSnapshot(GetTransactionSnapshot()); /* for toasting large values */
	pulsar_xact_hooks.pending_pre_commit(preparing);
	pulsar_lease_pre_commit();
	PopActiveSnapshot();

	/*
	 * A worker would only leave again.  The update waits for our lock on the outbox, and starts
	 * one.
	 */
	if (wake_worker && pulsar_update_pending())
		wake_worker = false;
}

static void
xact_callback(XactEvent event, void *arg)
{
	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
		case XACT_EVENT_PRE_PREPARE:
			pre_commit(event == XACT_EVENT_PRE_PREPARE);
			return;
		case XACT_EVENT_PARALLEL_PRE_COMMIT:
			return;
		case XACT_EVENT_COMMIT:
		case XACT_EVENT_PREPARE:
			if (advance_revision)
			{
				pg_atomic_write_u64(&pulsar_database->outbox_full_until, 0);
				pg_atomic_fetch_add_u64(&pulsar_database->revisions, 1);
				(void) pulsar_request_shipping();
			}
			else if (wake_worker)
				pulsar_notify_outbox_commit();
			pulsar_lease_commit();
			break;
		case XACT_EVENT_ABORT:
		case XACT_EVENT_PARALLEL_ABORT:
		case XACT_EVENT_PARALLEL_COMMIT:
			pulsar_xact_hooks.cursors_abort(InvalidSubTransactionId);
			pulsar_xact_hooks.leases_abort(0);
			break;
	}
	pulsar_xact_hooks.pending_discard();
	wake_worker = advance_revision = administered = false;
}

static void
subxact_callback(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	int level = GetCurrentTransactionNestLevel();

	if (event == SUBXACT_EVENT_COMMIT_SUB)
	{
		pulsar_xact_hooks.pending_subcommit(level);
		pulsar_lease_subcommit(level);
	}
	else if (event == SUBXACT_EVENT_ABORT_SUB)
	{
		pulsar_xact_hooks.pending_subabort(level);
		pulsar_xact_hooks.cursors_abort(id);
		pulsar_xact_hooks.leases_abort(level);
	}
}

void
pulsar_xact_register(void)
{
	static bool registered;

	if (!registered)
	{
		RegisterXactCallback(xact_callback, NULL);
		RegisterSubXactCallback(subxact_callback, NULL);
		registered = true;
	}
}

void
pulsar_xact_join_to_publish(void)
{
	pulsar_xact_register();
	if ((pulsar_xact_hooks.pending_in_use() || pulsar_lease_any()) && installation_changed())
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot use extension \"pulsar\" both before and after creating it again"),
				errhint("Use separate transactions."));
	pulsar_backend_attach();
}

void
pulsar_xact_join(void)
{
	pulsar_require_current_version();
	pulsar_xact_join_to_publish();
}

void
pulsar_xact_wake_worker(void)
{
	wake_worker = true;
}

void
pulsar_xact_advance_revision(void)
{
	wake_worker = advance_revision = administered = true;
}

void
pulsar_xact_start_backfill(void)
{
	wake_worker = advance_revision = true;
}

void
pulsar_xact_require_writable(const char *command)
{
	PreventCommandDuringRecovery(command);
	PreventCommandIfReadOnly(command);
	PreventCommandIfParallelMode(command);
}
