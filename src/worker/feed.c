/*
 * feed.c
 *	  One partition of a subscription.
 *
 * The log delivers whatever it has not heard to be acknowledged, and a broker forgets even
 *confirmed acknowledgements when it crashes.  So our ranges filter every delivery, and at each
 *attachment we tell the log again whatever it is missing.
 */
#include "postgres.h"

#include "queue/window.h"
#include "store/clock.h"
#include "store/work.h"
#include "worker/feed.h"

#define ACKS_PER_PASS 50000

/* How long to wait for entries that the log may never send, as others have acknowledged them. */
#define QUIET_MS 2000

static PulsarPartition *
lock_partition(const PulsarFeed *feed, LWLockMode mode)
{
	LWLockAcquire(&feed->subscription->lock, mode);
	return pulsar_subscription_partition(feed->subscription, feed->index);
}

static void
unlock(const PulsarFeed *feed)
{
	LWLockRelease(&feed->subscription->lock);
}

PulsarFeed *
pulsar_feed_open(PulsarSubscription *subscription, PulsarLogTopic *topic, int index,
				 MemoryContext context)
{
	PulsarFeed *feed = MemoryContextAlloc(context, sizeof(PulsarFeed));

	*feed = (PulsarFeed){.subscription = subscription,
						 .index = index,
						 .partition = pulsar_partition_at(topic->partitions, index),
						 .transactional = topic->log->transactional,
						 .context = context,
						 .must_fold = true,
						 .messages_per_entry = 1};
	feed->stream = pulsar_log_subscriber(topic, feed->partition);
	return feed;
}

/* The caller holds the lock. */
static void
end_attachment(PulsarFeed *feed, PulsarPartition *partition)
{
	if (feed->live.told)
		pfree(feed->live.told);
	if (feed->live.to_tell)
		pfree(feed->live.to_tell);
	memset(&feed->live, 0, sizeof(feed->live));
	pulsar_window_clear(&partition->window);
}

static void
begin_attachment(PulsarFeed *feed, TimestampTz now)
{
	MemoryContext caller = MemoryContextSwitchTo(feed->context);

	feed->live.told = pulsar_ranges_create();
	feed->live.to_tell = pulsar_ranges_create();
	MemoryContextSwitchTo(caller);
	feed->live.number = feed->stream->attachments;
	feed->live.next = feed->live.reached = PULSAR_FIRST_POSITION;
	feed->live.quiet_since = now;
	feed->live.behind = true;
}

/* Sweeps the window, or starts it afresh if it is stale.  Returns the room in it. */
static int64
make_room(PulsarFeed *feed, PulsarPass *pass)
{
	PulsarSubscription *subscription = feed->subscription;
	PulsarPartition *partition = lock_partition(feed, LW_EXCLUSIVE);
	int64 share = pulsar_window_share(subscription);
	bool stale = partition->window.stale;
	int64 room;

	if (stale)
		end_attachment(feed, partition);
	else if (feed->swept_takes != subscription->takes)
		pulsar_window_sweep(partition, share / 2, pulsar_to_unix_ms(pass->now));
	feed->swept_takes = subscription->takes;
	room = share - partition->window.bytes;
	unlock(feed);

	if (stale)
		feed->stream->restart(feed->stream);
	return room;
}

/*
 * A cluster that is built again issues the same ids again.  If the first entry that it gives is one
 * that we have consumed, yet is later than any of those, then our cursor is about other messages.
 */
static void
verify_cursor(PulsarFeed *feed, const PulsarEntry *entry)
{
	PulsarSubscription *subscription = feed->subscription;
	PulsarPartition *partition = lock_partition(feed, LW_SHARED);
	PulsarPosition until;
	bool foreign =
		entry->info.publish_time > partition->publish_time &&
		pulsar_ranges_at(pulsar_partition_ranges(partition),
						 pulsar_entry_start(entry->ledger, entry->id), &until) == PULSAR_DONE;

	unlock(feed);
	if (foreign)
	{
		(void) pulsar_cursor_read(pulsar_subscription_name(subscription), feed->partition, true);
		pulsar_work_commit();
		pulsar_rules_forget_done(pulsar_partition_ranges(lock_partition(feed, LW_EXCLUSIVE)));
		unlock(feed);
		feed->live.answered = 0;
		ereport(LOG,
				errmsg("pulsar: subscription \"%s\" of topic \"%s\" now follows the log's cursor",
					   subscription->name, subscription->topic),
				errdetail("The log has new messages under ids that were consumed before."));
	}
	feed->live.verified = true;
}

/* The caller holds the lock. */
static void
admit(PulsarFeed *feed, PulsarPartition *partition, const PulsarEntry *entry, int64 now)
{
	int count = entry->info.messages;

	/* Another consumer may have acknowledged part of a batch. */
	for (int i = 0; i < count && entry->unacknowledged_words > 0; i++)
	{
		if (!pulsar_entry_acknowledged(entry, i))
			continue;
		pulsar_partition_mark_done(partition, (PulsarPosition){entry->ledger, entry->id, i},
								   pulsar_message_position(entry->ledger, entry->id, i + 1, count));
		partition->publish_time = Max(partition->publish_time, entry->info.publish_time);
		feed->live.behind = true;
	}

	/* A window that has gone stale meanwhile must stay empty, or it would be out of order. */
	if (!partition->window.stale)
		pulsar_window_add(partition, entry, now);
	partition->beyond = Max(partition->beyond - count, 0);
	feed->messages_per_entry += (count - feed->messages_per_entry) / 4;
	feed->live.next = pulsar_entry_end(entry->ledger, entry->id);
}

static bool
drain(PulsarFeed *feed, PulsarPass *pass)
{
	int64 now = pulsar_to_unix_ms(pass->now);
	PulsarEntry *entry;
	bool any = false;

	while ((entry = feed->stream->next(feed->stream)) != NULL)
	{
		/* If this raises an error the stream is closed, so that the entry is delivered again. */
		if (!feed->live.verified)
			verify_cursor(feed, entry);
		admit(feed, lock_partition(feed, LW_EXCLUSIVE), entry, now);
		unlock(feed);
		pfree(entry);
		any = true;
	}
	return any;
}

/* A floor past ours means that others have consumed, or that messages were skipped: follow it. */
static void
take_bounds(PulsarFeed *feed, PulsarBounds bounds)
{
	PulsarPartition *partition = lock_partition(feed, LW_EXCLUSIVE);
	int64 messages;

	pulsar_partition_mark_done(partition, PULSAR_FIRST_POSITION, bounds.floor);
	feed->live.behind = true; /* the floor may now reach ranges that were apart */

	partition->beyond = 0;
	if (bounds.backlog > 0 && pulsar_before(feed->live.next, bounds.end))
	{
		int64 entries = bounds.backlog - pulsar_window_count(partition, &messages);

		partition->beyond = (int64) ((double) Max(entries, 0) * feed->messages_per_entry);
	}
	feed->swept_takes--;
	unlock(feed);

	pulsar_ranges_add(&feed->live.told, PULSAR_FIRST_POSITION, bounds.floor);
	feed->live.bounds = bounds;
	feed->live.answered = feed->live.asked;
	feed->live.asked = 0;
}

bool
pulsar_feed_fill(PulsarFeed *feed, PulsarPass *pass, uint64 round)
{
	PulsarStream *stream = feed->stream;
	int64 room = make_room(feed, pass);
	PulsarBounds bounds;
	bool added;

	stream->poll(stream, room);
	if (feed->live.number != 0 && (!stream->attached || stream->attachments != feed->live.number))
	{
		end_attachment(feed, lock_partition(feed, LW_EXCLUSIVE));
		unlock(feed);
		pulsar_again_in(pass, 0);
	}
	if (!stream->attached)
		return false;
	if (feed->live.number == 0)
		begin_attachment(feed, pass->now);

	added = drain(feed, pass);
	if (added)
		pulsar_again_in(pass, 0); /* to ask for more */
	if (added || room <= 0)
		feed->live.quiet_since = pass->now;

	while (feed->live.answered < round)
	{
		if (feed->live.asked == 0)
			feed->live.asked = round;
		if (!stream->bounds(stream, &bounds))
			break;
		if (pulsar_before(feed->live.bounds.end, bounds.end))
			feed->live.quiet_since = pass->now;
		take_bounds(feed, bounds);
	}
	return added;
}

bool
pulsar_feed_caught_up(PulsarFeed *feed, PulsarPass *pass)
{
	PulsarPosition end = feed->live.bounds.end;
	PulsarPosition from = feed->live.next;
	PulsarPartition *partition = lock_partition(feed, LW_SHARED);
	PulsarPosition until;
	bool stale = partition->window.stale;

	if (pulsar_before(from, feed->live.bounds.floor))
		from = feed->live.bounds.floor;
	if (feed->live.verified &&
		pulsar_ranges_at(pulsar_partition_ranges(partition), from, &until) == PULSAR_DONE)
		from = until;
	unlock(feed);

	if (stale)
		return false;
	if (!pulsar_before(from, end) || !pulsar_before(feed->live.reached, end))
		return true;
	if (!pulsar_due(pass, TimestampTzPlusMilliseconds(feed->live.quiet_since, QUIET_MS)))
		return false;
	feed->live.reached = end;
	return true;
}

bool
pulsar_feed_acknowledge(PulsarFeed *feed, PulsarPass *pass)
{
	PulsarRanges *to_tell;

	if (!feed->stream->attached || !feed->live.verified || feed->live.answered == 0)
		return true;

	if (feed->live.to_tell->count == 0)
	{
		PulsarPartition *partition = lock_partition(feed, LW_SHARED);

		if (feed->live.behind || feed->live.told_commits != partition->commits)
			feed->live.behind =
				!pulsar_rules_untold(pulsar_partition_ranges(partition), feed->live.told,
									 ACKS_PER_PASS, &feed->live.to_tell);
		feed->live.told_commits = partition->commits;
		feed->live.tell_after = feed->subscription->commit_lsn;
		unlock(feed);
	}

	to_tell = feed->live.to_tell;
	if (to_tell->count == 0)
		return true;
	if (!feed->transactional && !pulsar_durable(feed->live.tell_after))
		return false;

	for (int i = 0; i < to_tell->count; i++)
		feed->stream->acknowledge(feed->stream, to_tell->items[i]);
	pulsar_ranges_merge(&feed->live.told, to_tell);
	to_tell->count = 0;
	feed->must_fold = true;
	if (feed->live.behind)
		pulsar_again_in(pass, 1);
	return true;
}

bool
pulsar_feed_needs_fold(PulsarFeed *feed)
{
	feed->must_fold |= lock_partition(feed, LW_SHARED)->commits != feed->folded_commits;
	unlock(feed);
	return feed->must_fold;
}

void
pulsar_feed_fold(PulsarFeed *feed)
{
	PulsarSubscriptionName name = pulsar_subscription_name(feed->subscription);
	PulsarRanges *untold;
	PulsarCursor cursor;
	uint64 commits;

	if (!pulsar_feed_needs_fold(feed))
		return;
	commits = lock_partition(feed, LW_SHARED)->commits;
	unlock(feed);

	/* The rows, not shared memory, say what to store: so a commit under way is not lost. */
	cursor = pulsar_cursor_read(name, feed->partition, true);
	pulsar_ranges_add(&cursor.done, PULSAR_FIRST_POSITION, feed->live.bounds.floor);
	untold = pulsar_ranges_create();
	(void) pulsar_rules_untold(cursor.done, feed->live.told, 1, &untold);
	pulsar_cursor_insert(name, feed->partition, &cursor, untold->count == 0);
	feed->stream->checkpoint(feed->stream);
	pulsar_work_commit();

	feed->folded_commits = commits;
	feed->must_fold = false;
}
