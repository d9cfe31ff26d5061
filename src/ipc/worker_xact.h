/*
 * worker_xact.h
 *	  The worker's transactions, each of which starts when a table is first needed.
 */
#ifndef PULSAR_IPC_WORKER_XACT_H
#define PULSAR_IPC_WORKER_XACT_H

#include "storage/lock.h"

#include "wire/error.h"

/* Whether this process is a database's worker. */
extern bool pulsar_in_worker;

/*
 * In the worker, starts a transaction and pushes a snapshot, unless a transaction is open.  In
 * other processes it does nothing.  Neither this nor committing changes the current memory context.
 * Raises an error while a dump is being restored, or if the extension that the worker serves is
 * gone.
 */
extern void pulsar_worker_xact_begin(void);

/* Commits the open transaction, if any.  The commit is asynchronous; see ipc/wal.h. */
extern void pulsar_worker_xact_commit(void);

/* Runs "work" and commits.  On an error, rolls back, fills "error" and returns false. */
extern bool pulsar_worker_xact_attempt(void (*work)(void *), void *arg, PulsarError *error);

/* Runs a query with text parameters through SPI.  The caller must call SPI_finish(). */
extern void pulsar_worker_query(const char *query, int nargs, const char *const *args);

/*
 * Take and release the restore lock, which keeps the worker from starting a transaction.  A session
 * that loads our tables from a dump holds it until the session ends or uses the extension.  A
 * transaction's lock would not do: pg_restore -j loads the tables in any order, in several
 * sessions.
 */
extern void pulsar_restore_begin(void);
extern void pulsar_restore_end(void);

/* Gives this process the settings that the worker's transactions need. */
extern void pulsar_worker_xact_configure(void);

/* Converts the result of CopyErrorData(), and frees it. */
extern void pulsar_copy_caught_error(ErrorData *data, PulsarError *error);

#endif
