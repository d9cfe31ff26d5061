/*
 * feed_ack.c
 *	  Acknowledging one partition's done messages to the log, and folding its cursor rows.
 *
 * Only whole entries are acknowledged, and only once their commits are durable.  After each
 * attachment, all that the log is not known to have been told is acknowledged again.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/injection_point.h"
#include "ipc/wal.h"
#include "ipc/worker_xact.h"
#include "queue/window.h"
#include "worker/feeder/feed.h"

#define ACKS_PER_PASS 50000
#define RANGES_PER_ROW 1000

void
pulsar_feed_skip_done(PulsarFeed *feed)
{
	PulsarRanges *done = pulsar_ranges_create();

	(void) pulsar_feed_lock(feed, LW_SHARED);
	(void) pulsar_subscription_collect_done(feed->subscription, feed->partition, -1, &done);
	pulsar_feed_unlock(feed);
	for (int i = 0; i < done->count; i++)
	{
		PulsarRange range = pulsar_whole_entries(pulsar_range(done, i));

		if (pulsar_range_is_empty(range))
			continue;
		feed->subscriber->acknowledge(feed->subscriber, range);
		pulsar_ranges_add(&feed->attachment.acked, range.start, range.end);
	}
}

/*
 * A floor that has gone back shows that the broker has forgotten acknowledgements.  If it forgets
 * others, it delivers their entries again, and they are acknowledged then.
 */
void
pulsar_feed_recall_acks(PulsarFeed *feed)
{
	PulsarRanges *settled;

	if (pulsar_before(feed->attachment.bounds.floor, feed->attachment.confirmed))
		return;
	settled =
		pulsar_cursor_read_settled(pulsar_subscription_ref(feed->subscription), feed->partition);
	for (int i = 0; i < settled->count; i++)
	{
		PulsarRange range = pulsar_whole_entries(pulsar_range(settled, i));

		if (pulsar_before(feed->attachment.bounds.floor, range.start))
			pulsar_ranges_add(&feed->attachment.acked, range.start, range.end);
	}
}

/*
 * Adds to "to_ack" the entries that have become done, and notes the WAL that they depend on.
 * Returns false if it has left some for the next pass.
 */
static bool
collect_acks(PulsarFeed *feed)
{
	PulsarRanges *done = pulsar_ranges_create();
	PulsarAckState ack_state = pulsar_partition_ack_state(pulsar_feed_lock(feed, LW_EXCLUSIVE));
	bool complete = pulsar_rules_collect_newly_done(ack_state, PULSAR_RANGES_PER_LOCK, &done);

	if (feed->attachment.rescan_done)
		(void) pulsar_subscription_collect_done(feed->subscription, feed->partition, -1, &done);
	if (done->count > 0)
		feed->attachment.ack_after_lsn = feed->subscription->commit_lsn;
	pulsar_feed_unlock(feed);

	feed->attachment.rescan_done =
		feed->persistent &&
		!pulsar_rules_collect_acks(done, feed->attachment.acked, feed->subscriber->cumulative,
								   ACKS_PER_PASS, &feed->attachment.to_ack);
	pfree(done);
	return complete && !feed->attachment.rescan_done;
}

/* Sends "to_ack".  Returns false, having sent nothing, if its commits are not yet durable. */
static bool
send_acks(PulsarFeed *feed)
{
	PulsarRanges *to_ack = feed->attachment.to_ack;

	if (to_ack->count == 0)
		return true;
	if (!feed->transactional && !pulsar_try_make_durable(feed->attachment.ack_after_lsn))
		return false;

	PULSAR_CRASH_POINT("acknowledging");
	for (int i = 0; i < to_ack->count; i++)
		feed->subscriber->acknowledge(feed->subscriber, pulsar_range(to_ack, i));
	pulsar_ranges_merge(&feed->attachment.acked, to_ack);
	to_ack->count = 0;
	feed->must_fold = true;
	return true;
}

bool
pulsar_feed_acknowledge(PulsarFeed *feed, PulsarPass *pass)
{
	if (!feed->subscriber->attached || feed->attachment.answered.number == 0)
		return true;
	Assert(feed->attachment.verified);

	/*
	 * Send what is queued before collecting more.  Otherwise a steady flow of commits would keep
	 * moving "ack_after_lsn" ahead of a synchronous standby.
	 */
	if (!send_acks(feed))
		return false;
	if (!collect_acks(feed))
		pulsar_again_in(pass, 1);
	return send_acks(feed);
}

/*
 * If only some of a slot's messages are done, returns an entry whose bitmap has a bit for each of
 * the others.  Otherwise returns NULL.
 */
static PulsarEntry *
partly_done(PulsarAckState ack_state, const PulsarWindowSlot *slot)
{
	PulsarEntrySlice slice = pulsar_slot_slice(slot);
	int done = pulsar_rules_count(ack_state, pulsar_slice_range(&slice), slice.count,
								  PULSAR_STATE_BIT(PULSAR_DONE));
	int words = (slice.count + 63) / 64;
	PulsarEntry *entry;
	uint64 *bits;

	if (slice.replayed || done == 0 || done == slice.count)
		return NULL;
	bits = palloc0(words * sizeof(uint64));
	for (int i = 0; i < slice.count; i++)
	{
		if (pulsar_rules_any(ack_state,
							 pulsar_message_range(slice.ledger, slice.entry, i, i + 1, slice.count),
							 PULSAR_NOT_DONE))
			bits[i / 64] |= UINT64CONST(1) << i % 64;
	}
	entry = palloc(sizeof(PulsarEntry));
	*entry = (PulsarEntry){.ledger = slot->ledger,
						   .id = slot->id,
						   .info = slot->info,
						   .unacknowledged = (int64 *) bits,
						   .unacknowledged_words = words};
	return entry;
}

void
pulsar_feed_acknowledge_parts(PulsarFeed *feed)
{
	PulsarPartition *partition;
	List *entries = NIL;
	int visited = 0;
	XLogRecPtr committed;
	ListCell *cell;

	if (!feed->subscriber->attached || !feed->attachment.verified ||
		!feed->subscriber->acknowledge_part)
		return;
	partition = pulsar_feed_lock(feed, LW_SHARED);
	pulsar_foreach_shared(PulsarWindowSlot, slot, partition->window.head)
	{
		PulsarEntry *entry = partly_done(pulsar_partition_ack_state(partition), slot);

		if (entry)
			entries = lappend(entries, entry);

		/* Only this process frees the slots, or moves the partitions. */
		pulsar_subscription_visit(feed->subscription, &visited, entry ? entry->info.messages : 1);
	}
	committed = feed->subscription->commit_lsn;
	pulsar_feed_unlock(feed);

	foreach(cell, entries != NIL && pulsar_try_make_durable(committed) ? entries : NIL)
		feed->subscriber->acknowledge_part(feed->subscriber, lfirst(cell));
}

/* The fingerprint must cover the messages that have failed too, since their state is saved. */
bool
pulsar_feed_needs_fold(PulsarFeed *feed)
{
	const PulsarPartition *partition = pulsar_feed_lock(feed, LW_SHARED);

	feed->must_fold |= partition->commits != feed->folded_commits ||
					   partition->fingerprint.digest != feed->folded_digest;
	pulsar_feed_unlock(feed);
	return feed->must_fold && feed->persistent && !pulsar_feed_is_drained(feed);
}

/* Whether the log has been told of every whole entry in "done". */
static bool
is_settled(const PulsarFeed *feed, const PulsarRanges *done)
{
	PulsarRanges *unsent = pulsar_ranges_create();

	(void) pulsar_rules_collect_acks(done, feed->attachment.acked, feed->subscriber->cumulative, 1,
									 &unsent);
	return unsent->count == 0;
}

/*
 * Inserts full rows for the last ranges of "cursor", and removes those from it.  The first range
 * stays, since every fold touches it.
 */
static void
insert_full_rows(const PulsarFeed *feed, PulsarCursor *cursor)
{
	PulsarSubscriptionRef name = pulsar_subscription_ref(feed->subscription);
	PulsarCursor row = *cursor;

	row.done = pulsar_ranges_create();
	while (cursor->done->count > RANGES_PER_ROW)
	{
		int first = cursor->done->count - RANGES_PER_ROW;

		CHECK_FOR_INTERRUPTS();
		row.done->count = 0;
		for (int i = first; i < cursor->done->count; i++)
			pulsar_ranges_add(&row.done, pulsar_range(cursor->done, i).start,
							  pulsar_range(cursor->done, i).end);
		cursor->done->count = first;
		if (is_settled(feed, row.done))
			pulsar_cursor_insert_with_span(name, feed->partition, &row);
		else
			pulsar_cursor_insert(name, feed->partition, &row, false);
	}
}

void
pulsar_feed_fold(PulsarFeed *feed)
{
	PulsarSubscriptionRef name = pulsar_subscription_ref(feed->subscription);
	PulsarPartition *partition;
	PulsarRanges *moved;
	PulsarCursor cursor;
	PulsarFingerprint fingerprint;
	int64 publish_time;
	uint64 commits;
	bool others;
	bool settled;

	if (!pulsar_feed_needs_fold(feed))
		return;
	partition = pulsar_feed_lock(feed, LW_SHARED);
	commits = partition->commits;
	publish_time = partition->publish_time;
	fingerprint = partition->fingerprint;
	pulsar_feed_unlock(feed);

	PULSAR_CRASH_POINT("acknowledged");

	/*
	 * Build the new row from the old rows, not from shared memory.  A consumer's row can be visible
	 * before its messages are marked done there, and would otherwise be lost.
	 */
	cursor = pulsar_cursor_remove_recent(name, feed->partition, &others);
	cursor.publish_time = Max(cursor.publish_time, publish_time);
	pulsar_fingerprint_advance(&cursor.fingerprint, fingerprint);
	pulsar_ranges_add(&cursor.done, PULSAR_FIRST_POSITION, feed->attachment.bounds.floor);
	if ((moved = pulsar_feed_store_bitmaps(feed)) != NULL)
		pulsar_ranges_merge(&cursor.done, moved); /* so that it touches the rows that have them */
	if (others)
	{
		PulsarRanges *touched = pulsar_cursor_remove_touched(name, feed->partition, cursor.done);

		pulsar_ranges_merge(&cursor.done, touched);
	}
	if (moved)
		pulsar_ranges_subtract(&cursor.done, moved);
	settled = is_settled(feed, cursor.done);
	insert_full_rows(feed, &cursor);
	pulsar_cursor_insert(name, feed->partition, &cursor, settled);

	/* Under steady traffic that row is never settled, so another records what the broker knows. */
	if (!settled && feed->attachment.acked->count > 1 && !feed->transactional)
	{
		cursor.done = feed->attachment.acked;
		pulsar_cursor_insert(name, feed->partition, &cursor, true);
	}
	if (feed->attachment.schedule.schedule != 0)
		pulsar_schedule_note_first(name, feed->partition, PG_INT64_MAX);
	feed->subscriber->checkpoint(feed->subscriber);
	PULSAR_CRASH_POINT("folding");
	pulsar_worker_xact_commit();
	PULSAR_CRASH_POINT("folded");
	if (moved)
		pulsar_feed_forget_ranges(feed, moved);

	feed->folded_commits = commits;
	feed->folded_digest = fingerprint.digest;
	feed->must_fold = false;
}
