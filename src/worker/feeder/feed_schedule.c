/*
 * feed_schedule.c
 *	  Moving one partition's delayed entries to its schedule, and from there to the window when due.
 *
 * A few delayed entries wait in the window, unacknowledged.  Many would fill memory, be read again
 * at each attachment, and leave gaps as they fell due.  So once they do not fit, all go to a table,
 * in a transaction with a cursor row that makes them done.  See src/queue/README.md.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "executor/spi.h"
#include "utils/memutils.h"

#include "base/clock.h"
#include "ipc/wal.h"
#include "ipc/worker_xact.h"
#include "queue/window.h"
#include "worker/feeder/feed.h"

/* Messages that are due stay in the schedule while the window is this far ahead of consumers. */
#define MAX_AHEAD 2000

/* The least time between two wake-ups for messages that fall due. */
#define TICK_MS 10

static PulsarRange
range_of(const PulsarEntry *entry)
{
	return (PulsarRange){pulsar_entry_start(entry->ledger, entry->id),
						 pulsar_entry_end(entry->ledger, entry->id)};
}

static void
add_to_store(PulsarPartition *partition, PulsarEntry *entry, List **to_store)
{
	partition->storing = pulsar_range_cover(partition->storing, range_of(entry));
	*to_store = lappend(*to_store, entry);
}

bool
pulsar_feed_divert(PulsarFeed *feed, PulsarPartition *partition, const PulsarEntry *entry,
				   List **to_store)
{
	bool brief = pulsar_feed_log_delays(feed); /* then they soon leave the window */
	bool in_use = *to_store != NIL || feed->attachment.schedule.next_due != 0;
	PulsarEntry *copy;
	ListCell *cell;

	if (entry->info.deliver_at <= feed->attachment.now || !feed->persistent ||
		!pulsar_window_is_storable(partition, entry) ||
		((brief || !in_use) &&
		 pulsar_window_has_room_to_delay(feed->subscription, partition, entry)))
		return false;

	/* Those in the window go too, or they would hold back the log's cursor. */
	foreach(cell,
			brief || in_use ? NIL : pulsar_window_remove_delayed(partition, feed->attachment.now))
		add_to_store(partition, lfirst(cell), to_store);
	copy = memcpy(palloc(sizeof(PulsarEntry)), entry, sizeof(PulsarEntry));
	copy->data = pulsar_bytes_copy(entry->data);
	add_to_store(partition, copy, to_store);
	return true;
}

/* Makes done what is in both "storing" and "cursor", whose rows were committed by "lsn". */
static void
end_storing(PulsarFeed *feed, const PulsarCursor *cursor, XLogRecPtr lsn)
{
	PulsarPartition *partition = pulsar_feed_lock(feed, LW_EXCLUSIVE);
	PulsarRange storing = partition->storing;

	feed->subscription->commit_lsn = Max(feed->subscription->commit_lsn, lsn);
	pulsar_fingerprint_advance(&partition->fingerprint, cursor->fingerprint);
	for (int i = pulsar_ranges_search(cursor->done, storing.start);
		 i < cursor->done->count && pulsar_before(pulsar_range(cursor->done, i).start, storing.end);
		 i++)
		pulsar_feed_mark_done(partition, pulsar_range(cursor->done, i));
	partition->storing = (PulsarRange){0};
	if (feed->transactional) /* stay until all are stored, though no consumer is waiting */
		feed->subscription->used_at = GetCurrentTimestamp();
	pulsar_feed_unlock(feed);
}

void
pulsar_feed_store(PulsarFeed *feed, const List *entries)
{
	PulsarSubscriptionRef name = pulsar_subscription_ref(feed->subscription);
	PulsarScheduleReader *reader = &feed->attachment.schedule;
	PulsarCursor cursor = {pulsar_ranges_create()};
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar schedule", ALLOCSET_DEFAULT_SIZES);
	int64 earliest = PG_INT64_MAX;
	ListCell *cell;

	if (reader->schedule == 0)
		reader->schedule = pulsar_schedule_find(name, feed->partition, true);
	foreach(cell, entries)
	{
		const PulsarEntry *entry = lfirst(cell);
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		pulsar_schedule_insert(reader->schedule, entry, pulsar_feed_schema_of(feed, entry));
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
		pulsar_ranges_add(&cursor.done, range_of(entry).start, range_of(entry).end);
		pulsar_fingerprint_advance(&cursor.fingerprint, pulsar_entry_fingerprint(entry));
		earliest = Min(earliest, entry->info.deliver_at);
	}
	MemoryContextDelete(scratch);
	reader->next_due = pulsar_min_nonzero(reader->next_due, earliest);
	pulsar_schedule_note_first(name, feed->partition, earliest);
	pulsar_cursor_insert(name, feed->partition, &cursor, false);
	pulsar_worker_xact_commit();
	end_storing(feed, &cursor, XactLastCommitEnd);
}

void
pulsar_feed_merge_schedules(PulsarSubscriptionRef name, int partitions)
{
	ListCell *cell;

	foreach(cell, pulsar_schedule_partitions(name))
	{
		int partition = lfirst_int(cell);
		int64 first;

		if (partition < 0 ? partitions == 0 : partition < partitions)
			continue;
		first = pulsar_schedule_find(name, pulsar_partition_at(partitions, 0), true);
		pulsar_worker_query("SELECT pulsar._merge_schedule($1, $2, $3, $4::int, $5::bigint)", 5,
							(const char *[]){name.ref.server, name.ref.topic, name.name,
											 psprintf("%d", partition),
											 psprintf(INT64_FORMAT, first)});
		SPI_finish();
		pulsar_worker_xact_commit();
	}
}

/* If an earlier attachment failed while it was storing, only the cursor rows tell the outcome. */
static void
open_schedule(PulsarFeed *feed)
{
	PulsarSubscriptionRef name = pulsar_subscription_ref(feed->subscription);
	bool in_doubt = !pulsar_range_is_empty(pulsar_feed_lock(feed, LW_SHARED)->storing);

	pulsar_feed_unlock(feed);
	if (in_doubt)
	{
		PulsarCursor cursor = pulsar_cursor_read(name, feed->partition, false);

		end_storing(feed, &cursor, pulsar_wal_mark_end());
	}
	feed->attachment.schedule =
		pulsar_schedule_open_by_time(name, feed->partition, feed->attachment.now);
	feed->attachment.has_schedule = true;
}

static bool
has_due_message(const PulsarFeed *feed)
{
	return feed->attachment.schedule.next_due != 0 &&
		   feed->attachment.schedule.next_due <= feed->attachment.now;
}

/*
 * A message that was consumed a moment ago may be loaded again by a new attachment.  That is
 * harmless: its next consumer finds that the row is gone, and skips the message.
 */
static void
load(PulsarFeed *feed, int limit)
{
	List *due = pulsar_schedule_read(&feed->attachment.schedule, feed->attachment.now, limit);
	bool keyed = feed->subscription->options.type == PULSAR_KEY_SHARED;
	PulsarKeyHash *keys = palloc(list_length(due) * sizeof(PulsarKeyHash));
	PulsarPartition *partition;

	for (int i = 0; keyed && i < list_length(due); i++)
	{
		const PulsarScheduled *message = list_nth(due, i);

		keys[i] = pulsar_entry_key_hashes(message->entry)[message->index];
	}

	partition = pulsar_feed_lock(feed, LW_EXCLUSIVE);
	for (int i = 0; i < list_length(due) && !partition->window.stale; i++)
	{
		const PulsarScheduled *message = list_nth(due, i);

		pulsar_window_add_scheduled(partition, message->entry, keyed ? &keys[i] : NULL,
									message->index);
	}
	feed->subscription->fed_at = GetCurrentTimestamp();
	pulsar_feed_unlock(feed);
}

bool
pulsar_feed_load_due(PulsarFeed *feed, PulsarPass *pass, int64 room)
{
	bool was_overdue = feed->attachment.overdue;
	bool loading = false;
	PulsarWindow *window;
	TimestampTz due;

	/*
	 * A sync request can be later than the pass's time.  And nothing is stored behind the reader.
	 */
	feed->attachment.now = Max(feed->attachment.now, pulsar_to_unix_ms(GetCurrentTimestamp()));
	if (!feed->attachment.has_schedule)
		open_schedule(feed);
	if (has_due_message(feed) && room > 0)
	{
		int64 wanted = MAX_AHEAD - pulsar_feed_lock(feed, LW_SHARED)->window.ahead;

		pulsar_feed_unlock(feed);
		if ((loading = wanted > 0))
			load(feed, (int) wanted);
	}

	if ((feed->attachment.overdue = has_due_message(feed)))
	{
		window = &pulsar_feed_lock(feed, LW_EXCLUSIVE)->window;
		window->refill_below = window->ahead / 2 + 1;
		if (room > 0 && window->ahead < MAX_AHEAD / 2)
			pulsar_again_in(pass, 0);
		pulsar_feed_unlock(feed);
	}
	else if (was_overdue)
		pulsar_again_in(pass, 0); /* to ask the log for more */
	else if (feed->attachment.schedule.next_due != 0 &&
			 pulsar_from_unix_ms(
				 Max(feed->attachment.schedule.next_due, feed->attachment.now + TICK_MS), &due))
		(void) pulsar_due(pass, due);
	return loading;
}
