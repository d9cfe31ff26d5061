/*
 * xact.h
 *	  The extension's transaction callbacks.
 */
#ifndef PULSAR_SESSION_XACT_H
#define PULSAR_SESSION_XACT_H

/*
 * What publishing and consuming do at the end of a transaction or subtransaction.  Their modules
 * set every hook when the library is loaded.  They register no callbacks of their own, so that
 * xact.c alone decides the order of the steps.  Only the pre-commit hooks may raise an error.
 */
typedef struct PulsarXactHooks
{
	/* Follows this transaction's DDL for the streams that have been created meanwhile. */
	void (*ddl_pre_commit)(void);

	/* Has this transaction resolved a topic to publish to? */
	bool (*pending_in_use)(void);

	/* Writes the pending messages to the outbox.  Any published later are written at once. */
	void (*pending_pre_commit)(bool preparing);

	/* "level" is the nesting level of the subtransaction that is ending. */
	void (*pending_subcommit)(int level);
	void (*pending_subabort)(int level);

	/* Forgets the pending messages, whether or not they were written. */
	void (*pending_discard)(void);

	/* Refuses a COMMIT inside a loop over consume(), and gives back unfetched messages. */
	void (*cursors_pre_commit)(void);

	/*
	 * Fails the SQL cursors that consumed in a subtransaction, or in any if "id" is invalid, and
	 * gives back their unfetched messages.
	 */
	void (*cursors_abort)(SubTransactionId id);

	/* Waits until the nacks of this transaction would survive a crash. */
	void (*nacks_pre_commit)(void);

	/*
	 * Gives back the leases taken at nesting level "level" or deeper.  Counts a redelivery if their
	 * messages may have caused the abort.
	 */
	void (*leases_abort)(int level);
} PulsarXactHooks;

extern PulsarXactHooks pulsar_xact_hooks;

/* Only registers the callbacks. */
extern void pulsar_xact_register(void);

/*
 * Attaches to the database's shared memory and registers the callbacks.  Every entry point that
 * uses either calls this first.
 */
extern void pulsar_xact_join(void);

/* The same for publishing, which alone works while the database awaits an update. */
extern void pulsar_xact_join_to_publish(void);

/* Makes the worker look at the extension's tables once this transaction commits. */
extern void pulsar_xact_wake_worker(void);

/*
 * Also advances the database's revision at commit, so that the worker rereads policies, pauses and
 * replays, and retries whatever has stalled.
 */
extern void pulsar_xact_advance_revision(void);

/* The same, but it allows PREPARE, since the worker also looks for backfills at each tick. */
extern void pulsar_xact_start_backfill(void);

/* Raises an error on a standby, in a read-only transaction, or in parallel mode. */
extern void pulsar_xact_require_writable(const char *command);

#endif
