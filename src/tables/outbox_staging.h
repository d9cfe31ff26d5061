/*
 * outbox_staging.h
 *	  The staging table: a child of the outbox that has no index, for the rows of small commits.
 *
 * The outbox's two indexes would be half of what publishing costs a small transaction.  So while
 * the worker is polling, it grants room for such rows to be "staged" instead.  Each discovery reads
 * the whole table, and merges what has committed into the outbox (worker/shipper/merging.c).  SQL
 * sees staged rows as the outbox's own, by inheritance.  A scan of the outbox's indexes does not.
 */
#ifndef PULSAR_TABLES_OUTBOX_STAGING_H
#define PULSAR_TABLES_OUTBOX_STAGING_H

#include "datatype/timestamp.h"
#include "storage/itemptr.h"

#include "base/outbox_key.h"
#include "base/ref.h"
#include "tables/table.h"

#define PULSAR_STAGING_TABLE "_outbox_staging"

/* The most bytes of a staged row's messages, and of its data.  It is then never toasted. */
#define PULSAR_MAX_STAGED_SIZE 4000

/* A row of the outbox or of its staging table. */
typedef struct PulsarOutboxRow
{
	PulsarTopicRef ref;
	PulsarOutboxKey key;
	FullTransactionId xid;
	int count;
	TimestampTz enqueued_at;
	Datum data;

	/* Only for a staged row that was read. */
	ItemPointerData tid;
	bool is_ours; /* this transaction has redirected it */
} PulsarOutboxRow;

/*
 * Returns whether this transaction may stage a row of "bytes", and if so takes the room for it.
 * Call it only just before a commit, and pulsar_staging_end() after that commit or an abort.
 */
extern bool pulsar_staging_reserve(int bytes);
extern void pulsar_staging_end(void);

/* Returns copies of the staged rows, sorted by topic and key. */
extern List *pulsar_staged_rows(Snapshot snapshot);

/* The part of pulsar_outbox_has_rows_before() that is about staged rows. */
extern bool pulsar_has_staged_rows_before(PulsarTopicRef ref, PulsarOutboxKey end);

/* Returns false, without waiting, if another transaction has changed the row since it was read. */
extern bool pulsar_staged_row_delete(Relation table, PulsarOutboxRow *row);

/* The size of the table; or InvalidBlockNumber, if it is locked. */
extern BlockNumber pulsar_staging_blocks(void);

#endif
