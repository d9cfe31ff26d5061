/*
 * outbox.h
 *	  The outbox: committed messages that are not yet stored in their topic, many to a row.
 *
 * base/outbox_key.h defines the order of a topic's rows, and worker/README.md has the invariants.
 */
#ifndef PULSAR_TABLES_OUTBOX_H
#define PULSAR_TABLES_OUTBOX_H

#include "access/transam.h"
#include "datatype/timestamp.h"

#include "base/outbox_key.h"
#include "base/ref.h"
#include "tables/outbox_data.h"
#include "tables/outbox_staging.h"
#include "wire/message.h"

/*
 * Which transactions had finished at the last discovery.  The next discovery looks for the rows of
 * the others.  Zero the struct before the first.
 */
typedef struct PulsarOutboxSnapshot
{
	FullTransactionId xmax; /* xids from here on had not finished; invalid at first */
	FullTransactionId *running;
	int nrunning;
	XLogRecPtr insert_lsn; /* the WAL insert position just before the snapshot was taken */
} PulsarOutboxSnapshot;

typedef void (*PulsarOutboxVisitor)(PulsarTopicRef ref, PulsarOutboxKey key, void *arg);

/* Options of pulsar_outbox_insert(). */
#define PULSAR_OUTBOX_INSEPARABLE 1 /* see outbox_order.h */
#define PULSAR_OUTBOX_MAY_STAGE 2	/* the commit follows, and nothing will look the row up */
#define PULSAR_OUTBOX_BATCH 4		/* see pulsar_outbox_data_mark_batch() */

/*
 * Writes "count" packed messages as one row, and returns its key, which follows that of every
 * existing row.
 */
extern PulsarOutboxKey pulsar_outbox_insert(PulsarTopicRef ref, int count, PulsarBytes messages,
											PulsarEncoding encoding, TimestampTz enqueued_at,
											int options);

/* Writes a row that has a key already, since it takes the place of others. */
extern void pulsar_outbox_store(const PulsarOutboxRow *row);

/*
 * Writes one message as a row of its own, and returns the row's key.  At most two extra copies of
 * the message are in memory at once.
 */
extern PulsarOutboxKey pulsar_outbox_insert_one(PulsarTopicRef ref, const PulsarMessage *message,
												PulsarEncoding encoding, TimestampTz enqueued_at);

/* Visits each topic's first row that is not staged.  A NULL snapshot stands for a fresh one. */
extern void pulsar_outbox_visit_topics(Snapshot snapshot, PulsarOutboxVisitor visit, void *arg);

/* Visits the rows that this transaction has published, in no particular order. */
extern void pulsar_outbox_visit_own(PulsarOutboxVisitor visit, void *arg);

/* Returns whether this transaction has published the scan's row. */
extern bool pulsar_outbox_row_is_own(const PulsarScan *scan);

/*
 * Visits, for each topic, at least the first of the rows that have committed since "discovered" and
 * are not staged.  Only for the worker.  No transaction may be open, because the snapshot must be
 * taken here.  It stays active, and the result, which is palloc'd, describes it.
 */
extern PulsarOutboxSnapshot pulsar_outbox_discover(const PulsarOutboxSnapshot *discovered,
												   PulsarOutboxVisitor visit, void *arg);

/*
 * Returns whether the scan's row may be shipped.  A row that was written or committed after the
 * last discovery may not: it could overtake an undiscovered row of its own transaction, or of a
 * transaction whose commit its writer had seen.
 */
extern bool pulsar_outbox_row_shippable(const PulsarOutboxSnapshot *discovered,
										const PulsarScan *scan);

/* Returns false if no row at "key" could be shippable.  Needs no transaction. */
extern bool pulsar_outbox_key_shippable(const PulsarOutboxSnapshot *discovered,
										PulsarOutboxKey key);

/*
 * Returns whether the outbox has a row, held or before "end", that another transaction committed.
 * A NULL topic matches all topics, and a NULL server all servers.
 */
extern bool pulsar_outbox_has_rows_before(PulsarTopicRef ref, PulsarOutboxKey end);

/* Returns whether the row with exactly this key is in the outbox. */
extern bool pulsar_outbox_has_row(PulsarTopicRef ref, PulsarOutboxKey key);

/*
 * A scan of one topic's rows, but for staged ones, in key order.  Seeking moves to the first row at
 * or after "key", and stepping to the next row; both return false if there is none.  Close it with
 * pulsar_scan_close().
 */
extern void pulsar_outbox_open(PulsarScan *scan, PulsarTopicRef ref, LOCKMODE mode);
extern bool pulsar_outbox_seek(PulsarScan *scan, PulsarOutboxKey key);
extern bool pulsar_outbox_step(PulsarScan *scan);

/* The current row, whose data is valid until the scan moves. */
extern PulsarOutboxRow pulsar_outbox_row(const PulsarScan *scan);

/* The current row's key, the time when it was written, and its number of messages. */
extern PulsarOutboxKey pulsar_outbox_key(const PulsarScan *scan);
extern TimestampTz pulsar_outbox_time(const PulsarScan *scan);
extern int pulsar_outbox_count(const PulsarScan *scan);

/* The uncompressed size of the current row's messages.  Reads only the row's header. */
extern int64 pulsar_outbox_size(const PulsarScan *scan);

/* Whether the current row's encoding has a publisher.  Reads only the row's header. */
extern bool pulsar_outbox_has_publisher(const PulsarScan *scan);

/* The encoding of the current row's messages, with its schema palloc'd. */
extern PulsarEncoding pulsar_outbox_encoding(const PulsarScan *scan);

/* Appends the current row's packed messages to "out". */
extern void pulsar_outbox_read(PulsarScan *scan, StringInfo out);

/* pulsar_outbox_data_batch() of the current row. */
extern bool pulsar_outbox_batch(const PulsarScan *scan, int limit, PulsarCompressed *batch);

/*
 * Returns the stored size of all rows, including those of open transactions.  Stops counting once
 * the size exceeds "enough".
 */
extern int64 pulsar_outbox_measure(int64 enough);

/* Gives the current row another key.  The scan goes on from the old one. */
extern void pulsar_outbox_set_key(PulsarScan *scan, PulsarOutboxKey key);

/* Replaces the current row's generation and messages. */
extern void pulsar_outbox_replace(PulsarScan *scan, int32 generation, int count,
								  PulsarBytes messages, PulsarEncoding encoding);

#endif
