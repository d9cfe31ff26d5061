/*
 * pending.c
 *	  The messages that this transaction has published and not yet written to the outbox.
 *
 * They are written at pre-commit, and whenever they exceed WRITE_SIZE.  A write makes one outbox
 * row for each topic, or for each run of the topic's messages that have the same encoding.  Only a
 * write of WRITE_SIZE or more may split those further; see outbox_batches.c.
 *
 * Writing inside a subtransaction is the hard case.  The write must include the pending messages of
 * the enclosing transaction levels, or those would be shipped after later ones.  But the rows
 * vanish if the subtransaction aborts.  So the enclosing levels' messages stay in memory, counted
 * as written, until the subtransaction commits; if it aborts, they count as unwritten again.  To
 * keep that from happening over and over, such a write waits until half as much has been
 * published, since the last one, as an abort would waste.
 *
 * A stream's topic gets a commit message at pre-commit, and its rows are then made inseparable.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/injection_point.h"
#include "publish/pending.h"
#include "publish/trace.h"
#include "session/xact.h"
#include "tables/outbox_batches.h"
#include "tables/outbox_order.h"

/*
 * Pending messages are written once they reach WRITE_SIZE.  A transaction with many topics gets
 * WRITE_SIZE_PER_TOPIC for each, if that is more, or its rows would have only a few messages each.
 */
#define WRITE_SIZE (1024 * 1024)
#define WRITE_SIZE_PER_TOPIC (8 * 1024)
#define MAX_FILLED_TOPICS 1024

/* The rows of a transaction with more topics are not staged, since each is merged apart. */
#define MAX_STAGED_TOPICS 16

/* A record is this header followed by "count" packed messages.  Records are not aligned. */
typedef struct Header
{
	int topic_number;
	PulsarNumberedEncoding encoding;
	int count;
	int size;
} Header;

/* An outbox row that is being filled. */
typedef struct Row
{
	PulsarBytes messages; /* in its only record, or else in "joined" */
	StringInfo joined;
	int count;
	PulsarNumberedEncoding encoding;
} Row;

/* What a stream's topic needs at the end of the transaction. */
typedef struct PendingCommit
{
	PulsarCommitWriter writer;
	int topic_number;
	PulsarNumberedEncoding encoding;
	int64 messages;		 /* since the last commit message */
	StringInfoData rows; /* the XLogRecPtr of each row written since then, even if rolled back */
} PendingCommit;

/* A transaction nesting level that has published or written, and the state to restore on abort. */
typedef struct Level
{
	struct Level *parent;
	int level;
	int start;
	int written;
	int ncounts;
	int64 counts[FLEXIBLE_ARRAY_MEMBER]; /* the "messages" of the first commits */
} Level;

typedef struct PendingMessages
{
	MemoryContext context;
	StringInfoData records;
	int length;		 /* bytes of whole records; an error can leave a partial one after them */
	int last;		 /* the offset of the last record; or -1, if it cannot take more messages */
	int written;	 /* the records before this offset have been written to the outbox */
	int64 published; /* bytes since the last write, even if rolled back */
	Level *innermost;
	List *commits; /* of PendingCommit */
} PendingMessages;

static PendingMessages *pending;
static bool write_through;

static bool
pending_in_use(void)
{
	return pulsar_resolved_topic_count() > 0;
}

static void
create_pending(void)
{
	MemoryContext context = AllocSetContextCreate(TopTransactionContext, "pulsar pending messages",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	PendingMessages *created = palloc0(sizeof(PendingMessages));

	created->context = context;
	created->last = -1;
	initStringInfo(&created->records);
	MemoryContextSwitchTo(caller);
	pending = created;
}

/* Makes sure that the current nesting level has a Level. */
static void
enter_level(void)
{
	int level = GetCurrentTransactionNestLevel();
	Level *entered;
	int ncounts;

	if (pending == NULL)
		create_pending();
	if (pending->innermost && pending->innermost->level == level)
		return;
	Assert(pending->innermost == NULL || pending->innermost->level < level);
	ncounts = list_length(pending->commits);
	entered = MemoryContextAlloc(pending->context, sizeof(Level) + ncounts * sizeof(int64));
	*entered = (Level){pending->innermost, level, pending->length, pending->written, ncounts};
	for (int i = 0; i < ncounts; i++)
		entered->counts[i] = ((PendingCommit *) list_nth(pending->commits, i))->messages;
	pending->innermost = entered;
}

/*
 * Frees the innermost level's own records that have been written.  They need not be written again
 * after an abort, since an abort that removes their rows also discards them.
 */
static void
drop_written(void)
{
	int start = pending->innermost->start;

	Assert(start <= pending->length && pending->written <= pending->length);
	if (pending->written <= start)
		return;
	memmove(pending->records.data + start, pending->records.data + pending->written,
			pending->length - pending->written);
	pending->length -= pending->written - start;
	pending->written = start;
	pending->last = -1;
}

/* Returns NULL unless the topic is a stream's. */
static PendingCommit *
commit_of(int topic_number)
{
	ListCell *cell;

	foreach(cell, pending->commits)
	{
		if (((PendingCommit *) lfirst(cell))->topic_number == topic_number)
			return lfirst(cell);
	}
	return NULL;
}

static void
note_row(PendingCommit *commit, PulsarOutboxKey key)
{
	if (commit)
		appendBinaryStringInfo(&commit->rows, (const char *) &key.lsn, sizeof(key.lsn));
}

/* Only a topic's last row "may_stage", and only if the commit follows. */
static void
write_row(int topic_number, Row *row, TimestampTz now, bool may_stage)
{
	PulsarTopicRef ref = pulsar_resolved_topic(topic_number);
	PulsarEncoding encoding = pulsar_encoding_by_number(row->encoding);
	PendingCommit *commit = commit_of(topic_number);
	bool in_bulk = commit == NULL && pending->length - pending->written >= WRITE_SIZE;
	int options = commit ? PULSAR_OUTBOX_INSEPARABLE : 0;

	/* If a stream has several rows, they are looked up again to give them adjacent keys. */
	if (may_stage && (commit == NULL || commit->rows.len == 0))
		options |= PULSAR_OUTBOX_MAY_STAGE;
	CHECK_FOR_INTERRUPTS();
	if (!in_bulk || !pulsar_outbox_insert_batches(ref, row->count, row->messages, encoding, now))
		note_row(commit,
				 pulsar_outbox_insert(ref, row->count, row->messages, encoding, now, options));
	if (row->joined)
		resetStringInfo(row->joined);
	row->count = 0;
}

static bool
same_encoding(PulsarNumberedEncoding a, PulsarNumberedEncoding b)
{
	return a.schema == b.schema && a.kind == b.kind && a.publisher == b.publisher;
}

static void
join_to_row(Row *row, PulsarBytes messages)
{
	/* makeStringInfo() would take a kilobyte for each of what can be very many topics. */
	if (row->joined == NULL)
	{
		int size = row->messages.size + messages.size + 1;

		row->joined = palloc(sizeof(StringInfoData));
		*row->joined = (StringInfoData){.data = palloc(size), .maxlen = size};
	}
	if (row->joined->len == 0)
		pulsar_append(row->joined, row->messages);
	pulsar_append(row->joined, messages);
	row->messages = pulsar_bytes_of(row->joined);
}

/* Groups the unwritten records by topic, and inserts them into the outbox. */
static void
write_rows(bool committing)
{
	TimestampTz now = GetCurrentTimestamp();
	int ntopics = pulsar_resolved_topic_count();
	Row *rows = palloc0(ntopics * sizeof(Row));

	for (int at = pending->written; at < pending->length;)
	{
		Header header;
		Row *row;

		memcpy(&header, pending->records.data + at, sizeof(header));
		at += sizeof(header);
		row = &rows[header.topic_number];
		if (row->count > 0 && !same_encoding(row->encoding, header.encoding))
			write_row(header.topic_number, row, now, false);
		if (row->count == 0)
			row->messages = pulsar_bytes(pending->records.data + at, header.size);
		else
			join_to_row(row, pulsar_bytes(pending->records.data + at, header.size));
		row->encoding = header.encoding;
		row->count += header.count;
		at += header.size;
	}

	for (int number = 0; number < ntopics; number++)
	{
		if (rows[number].count > 0)
			write_row(number, &rows[number], now, committing && ntopics <= MAX_STAGED_TOPICS);
	}
}

/* An error here aborts the current transaction level, which removes any rows already written. */
static void
write_pending(bool committing)
{
	MemoryContext scratch;
	MemoryContext caller;

	if (pending == NULL || pending->written == pending->length)
		return;
	enter_level();
	scratch = AllocSetContextCreate(CurTransactionContext, "pulsar rows", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	write_rows(committing);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);

	pending->written = pending->length;
	pending->published = 0;
	drop_written();
	pulsar_xact_wake_worker();
}

void
pulsar_pending_write(void)
{
	write_pending(false);
}

/* Counts a stream's message, which the caller is about to add. */
static void
count_message(const PulsarDestination *destination, PulsarNumberedEncoding encoding)
{
	PendingCommit *commit = commit_of(destination->topic_number);

	if (commit == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(pending->context);

		commit = palloc0(sizeof(PendingCommit));
		commit->topic_number = destination->topic_number;
		initStringInfo(&commit->rows);
		pending->commits = lappend(pending->commits, commit);
		MemoryContextSwitchTo(caller);
	}
	commit->writer = *destination->commit;
	commit->encoding = encoding;
	commit->messages++;
}

/* The message joins the last record, if that is like it, unwritten and of the current level. */
static void
add_record(int topic_number, PulsarNumberedEncoding encoding, const PulsarMessage *message)
{
	StringInfo records = &pending->records;
	Header header = {.topic_number = -1};
	int at = pending->last;

	records->len = pending->length;
	if (at >= Max(pending->written, pending->innermost->start))
		memcpy(&header, records->data + at, sizeof(header));
	if (header.topic_number != topic_number || !same_encoding(header.encoding, encoding))
	{
		header = (Header){topic_number, encoding};
		at = records->len;
		pulsar_reserve(records, sizeof(header));
		records->len += sizeof(header);
	}
	pulsar_message_append(records, message);
	header.count++;
	header.size = records->len - at - (int) sizeof(header);
	memcpy(records->data + at, &header, sizeof(header));
	pending->last = at;
	pending->published += records->len - pending->length;
	pending->length = records->len;
}

static PulsarOutboxKey
add_row(int topic_number, PulsarNumberedEncoding encoding, const PulsarMessage *message)
{
	PulsarOutboxKey key;

	pulsar_pending_write();
	pulsar_xact_wake_worker();
	key = pulsar_outbox_insert_one(pulsar_resolved_topic(topic_number), message,
								   pulsar_encoding_by_number(encoding), GetCurrentTimestamp());
	note_row(commit_of(topic_number), key);
	return key;
}

/* Writes the pending messages, with a commit message after those of each stream. */
static void
write_with_commits(bool committing)
{
	ListCell *cell;

	if (pending == NULL)
		return;
	foreach(cell, pending->commits)
	{
		PendingCommit *commit = lfirst(cell);
		PulsarMessage message;

		if (commit->messages == 0)
			continue;
		message = commit->writer.compose(&commit->writer, commit->messages);
		pulsar_add_traceparent(&message);
		enter_level();
		add_record(commit->topic_number, commit->encoding, &message);
		commit->messages = 0;
	}
	write_pending(committing);
	foreach(cell, pending->commits)
	{
		PendingCommit *commit = lfirst(cell);

		pulsar_outbox_unite(pulsar_resolved_topic(commit->topic_number),
							(XLogRecPtr *) commit->rows.data,
							commit->rows.len / (int) sizeof(XLogRecPtr));
		resetStringInfo(&commit->rows);
	}
}

PulsarOutboxKey
pulsar_pending_add_as_row(PulsarDestination *destination, const PulsarMessage *message,
						  PulsarBodyKind kind)
{
	PulsarMessage encoded = *message;
	PulsarNumberedEncoding encoding = pulsar_destination_prepare(destination, &encoded, kind);

	enter_level();
	return add_row(destination->topic_number, encoding, &encoded);
}

/*
 * Whether a write is worth the risk that the current level aborts, given "more" bytes to publish.
 */
static bool
may_write(int more)
{
	return pending->innermost->start - pending->written <= 2 * (pending->published + more);
}

void
pulsar_pending_add(PulsarDestination *destination, const PulsarMessage *message,
				   PulsarBodyKind kind)
{
	PulsarMessage encoded = *message;
	PulsarNumberedEncoding encoding = pulsar_destination_prepare(destination, &encoded, kind);
	int room = Max(WRITE_SIZE,
				   Min(pulsar_resolved_topic_count(), MAX_FILLED_TOPICS) * WRITE_SIZE_PER_TOPIC);

	enter_level();
	if (destination->commit)
		count_message(destination, encoding);

	/* Write a large message directly.  Keeping it pending would only copy it twice more. */
	if (message->payload.size >= WRITE_SIZE && may_write(message->payload.size))
		(void) add_row(destination->topic_number, encoding, &encoded);
	else
		add_record(destination->topic_number, encoding, &encoded);

	if (write_through)
		write_with_commits(false);
	else if (pending->length - pending->written >= room && may_write(0))
		pulsar_pending_write();
}

/* Another extension's pre-commit callback may run after ours, and publish. */
static void
pending_pre_commit(bool preparing)
{
	write_with_commits(!preparing);
	write_through = true;
}

static void
leave_level(void)
{
	Level *left = pending->innermost;

	pending->innermost = left->parent;
	pfree(left);
}

static void
pending_subcommit(int level)
{
	Level *innermost = pending ? pending->innermost : NULL;

	if (innermost == NULL || innermost->level != level)
		return;

	/* Hand the Level to the parent transaction, or merge it into the parent's own Level. */
	if (innermost->parent == NULL || innermost->parent->level < level - 1)
		innermost->level--;
	else
	{
		leave_level();
		drop_written();
	}
}

static void
pending_subabort(int level)
{
	pulsar_invalidate_destinations();
	if (pending == NULL || pending->innermost == NULL || pending->innermost->level != level)
		return;
	if (!PULSAR_PLANTED("ignore_savepoint"))
		pending->length = pending->innermost->start;
	pending->written = pending->innermost->written;
	pending->last = -1;
	for (int i = 0; i < list_length(pending->commits); i++)
		((PendingCommit *) list_nth(pending->commits, i))->messages =
			i < pending->innermost->ncounts ? pending->innermost->counts[i] : 0;
	leave_level();
}

static void
pending_discard(void)
{
	write_through = false;
	pulsar_staging_end();
	pulsar_forget_destinations();
	if (pending == NULL)
		return;
	MemoryContextDelete(pending->context);
	pending = NULL;
}

void
pulsar_pending_init(void)
{
	pulsar_xact_hooks.pending_in_use = pending_in_use;
	pulsar_xact_hooks.pending_pre_commit = pending_pre_commit;
	pulsar_xact_hooks.pending_subcommit = pending_subcommit;
	pulsar_xact_hooks.pending_subabort = pending_subabort;
	pulsar_xact_hooks.pending_discard = pending_discard;
}
