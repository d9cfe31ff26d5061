/*
 * feed.c
 *	  Moving one partition's entries from the log to the window.
 *
 * The log delivers every entry that it does not know to be acknowledged, and a broker that crashes
 * forgets even acknowledgements that it has confirmed.  So every delivery is filtered through our
 * ack state, once feed_verify.c has found that it describes this log.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/clock.h"
#include "ipc/worker_xact.h"
#include "queue/window.h"
#include "tables/dead_letter.h"
#include "worker/feeder/feed.h"

#define UNSAVED_MS 10			/* until the next pass, which saves the counts of expired leases */
#define SWEEP_PAUSE_US 10		/* between sweeps, for each slot that the last one kept */
#define LAZY_SWEEP_PAUSE_US 100 /* the same, while the window has room */
#define MAX_REPLAYS 1000		/* the most replays in a window at once */
#define MIN_TIMERS 8			/* that a partition may run in one pass */

PulsarFeed *
pulsar_feed_open(PulsarSubscription *subscription, PulsarLogTopic *topic, int index,
				 MemoryContext context)
{
	PulsarFeed *feed = MemoryContextAlloc(context, sizeof(PulsarFeed));

	*feed = (PulsarFeed){.subscription = subscription,
						 .topic = topic,
						 .index = index,
						 .partition = pulsar_partition_at(topic->partitions, index),
						 .transactional = topic->log->transactional,
						 .persistent = pulsar_is_persistent(topic->name),
						 .context = context,
						 .must_fold = true,
						 .messages_per_entry = 1};
	feed->subscriber = pulsar_log_open_consumer(topic, feed->partition, &subscription->options);
	return feed;
}

static void
free_entry(PulsarFeed *feed)
{
	if (feed->entry)
		pfree(feed->entry);
	feed->entry = NULL;
}

void
pulsar_feed_close(PulsarFeed *feed)
{
	free_entry(feed);
	pulsar_feed_forget_schemas(feed);
	pulsar_cursor_check_end(&feed->attachment.check);
	pulsar_feed_end_audit(feed);
	feed->subscriber->close(feed->subscriber);
}

/* Empties the window, since the next attachment delivers all that is unacknowledged again. */
static void
end_attachment(PulsarFeed *feed, PulsarPass *pass)
{
	PulsarPartition *partition = pulsar_feed_lock(feed, LW_EXCLUSIVE);

	pulsar_window_clear(&partition->window);
	partition->synced = 0;
	partition->withheld = false;
	pulsar_feed_unlock(feed);

	free_entry(feed);
	pulsar_feed_forget_schemas(feed);
	pulsar_cursor_check_end(&feed->attachment.check);
	pulsar_feed_end_audit(feed);
	if (feed->attachment.acked)
		pfree(feed->attachment.acked);
	if (feed->attachment.to_ack)
		pfree(feed->attachment.to_ack);
	memset(&feed->attachment, 0, sizeof(feed->attachment));
	pulsar_again_in(pass, 0);
}

static void
restart(PulsarFeed *feed, PulsarPass *pass)
{
	end_attachment(feed, pass);
	feed->subscriber->restart(feed->subscriber);
}

static void
begin_attachment(PulsarFeed *feed, TimestampTz now)
{
	MemoryContext caller = MemoryContextSwitchTo(feed->context);

	feed->attachment.acked = pulsar_ranges_create();
	feed->attachment.to_ack = pulsar_ranges_create();
	MemoryContextSwitchTo(caller);
	feed->attachment.number = feed->subscriber->attachments;
	feed->attachment.next = feed->attachment.abandoned = PULSAR_FIRST_POSITION;
	feed->attachment.quiet_since = now;
	feed->attachment.verified = feed->transactional || !feed->persistent;
	feed->attachment.rescan_done = true;
	if (feed->transactional && feed->persistent)
		pulsar_feed_skip_done(feed);
}

/*
 * A replay that was consumed a moment ago may be loaded again.  That is harmless: its next consumer
 * finds that the dead letter is gone, and skips the message.
 */
void
pulsar_feed_load_replays(PulsarFeed *feed)
{
	PulsarSubscriptionRef name = pulsar_subscription_ref(feed->subscription);
	List *ids = pulsar_replay_ids(name, feed->partition, MAX_REPLAYS);
	PulsarEntry *entries = palloc(list_length(ids) * sizeof(PulsarEntry));
	PulsarKeyHash *keys = palloc0(list_length(ids) * sizeof(PulsarKeyHash));
	bool keyed = feed->subscription->options.type == PULSAR_KEY_SHARED;
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar replay", ALLOCSET_SMALL_SIZES);
	PulsarPartition *partition;

	for (int i = 0; i < list_length(ids); i++)
	{
		const PulsarMessageId *id = list_nth(ids, i);
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		const PulsarEntry *entry = pulsar_replay_read(name, *id);

		entries[i] = entry ? *entry : (PulsarEntry){0};
		if (entry && keyed)
			keys[i] = pulsar_entry_key_hashes(entry)[id->position.index];
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}

	partition = pulsar_feed_lock(feed, LW_EXCLUSIVE);
	pulsar_window_drop_replays(&partition->window);
	for (int i = list_length(ids) - 1; i >= 0; i--)
	{
		if (entries[i].info.messages > 0)
			pulsar_window_add_replay(partition, &entries[i], keyed ? &keys[i] : NULL,
									 ((PulsarMessageId *) list_nth(ids, i))->position.index);
	}
	pulsar_feed_unlock(feed);
	feed->attachment.has_replays = true;
	feed->attachment.more_replays = list_length(ids) == MAX_REPLAYS;
}

/*
 * Runs the window's timers and sweeps it.  Then sets how far the subscriber may fetch ahead:
 * "*room" in bytes, and its limit in messages.  Sets "*changed" if a full window answers the sync
 * request "request".  Returns false if the window is stale.
 */
static bool
prepare_window(PulsarFeed *feed, PulsarPass *pass, uint64 request, int64 *room, bool *changed)
{
	PulsarSubscription *subscription = feed->subscription;
	PulsarPartition *partition = pulsar_feed_lock(feed, LW_EXCLUSIVE);
	PulsarWindow *window = &partition->window;
	int loaded_count = Max(pulsar_loaded_partitions(subscription), 1);
	int64 queue_size = subscription->options.queue_size;
	TimestampTz tick_at;
	bool stale;

	pulsar_window_run_timers(subscription, feed->index, pulsar_to_unix_ms(pass->now),
							 Max(PULSAR_RANGES_PER_LOCK / loaded_count, MIN_TIMERS));
	if (pulsar_deliveries_have_marks(pulsar_partition_ack_state(partition).deliveries,
									 PULSAR_MARK_UNSAVED))
		pulsar_again_in(pass, UNSAVED_MS);
	if (pulsar_window_next_timer(partition) != 0 &&
		pulsar_from_unix_ms(pulsar_window_next_timer(partition), &tick_at) &&
		pulsar_due(pass, tick_at))
		pulsar_again_in(pass, 0);
	if (window->needs_sweep &&
		pulsar_due(pass,
				   feed->attachment.swept_at +
					   (int64) feed->attachment.kept *
						   (window->bytes < pulsar_window_share(subscription) ? LAZY_SWEEP_PAUSE_US
																			  : SWEEP_PAUSE_US)))
	{
		feed->attachment.kept = pulsar_window_sweep(subscription, partition);
		feed->attachment.swept_at = pass->now;
	}
	if (feed->attachment.more_replays && !pulsar_window_has_replays(window))
		feed->attachment.has_replays = false;

	*room = pulsar_window_share(subscription) - window->bytes;
	feed->subscriber->prefetch_limit =
		queue_size < 0 ? -1
					   : Max((queue_size + loaded_count - 1) / loaded_count - window->ahead, 0);
	window->refill_below =
		*room <= 0 || feed->subscriber->prefetch_limit == 0 ? window->ahead / 2 + 1 : 0;
	if (*room <= 0 && window->ahead == 0 && !window->needs_sweep && window->full_for != request)
	{
		window->full_for = request;
		*changed = true;
	}
	stale = window->stale;
	pulsar_feed_unlock(feed);
	return !stale;
}

void
pulsar_feed_mark_done(PulsarPartition *partition, PulsarRange range)
{
	while (pulsar_before(range.start, range.end))
	{
		PulsarAckState ack_state = pulsar_partition_reserve(partition);
		PulsarDeliveryRange delivery = pulsar_rules_lookup(ack_state, range);

		range.start = delivery.range.end;
		if (!pulsar_delivery_in(&delivery, PULSAR_UNHELD) || delivery.replayed)
			continue;
		delivery.state = PULSAR_DONE;
		pulsar_rules_store(ack_state, delivery);
		pulsar_partition_note_done(partition);
	}
}

/*
 * Adds a delivered entry to the window or, if all of it is done, queues its acknowledgement.  If it
 * belongs in the schedule, adds it to "*to_store" instead.  The caller holds the lock exclusively.
 */
static void
admit(PulsarFeed *feed, PulsarPartition *partition, const PulsarEntry *entry,
	  const PulsarKeyHash *keys, List **to_store)
{
	PulsarSubscription *subscription = feed->subscription;
	int count = entry->info.messages;
	PulsarRange whole = pulsar_message_range(entry->ledger, entry->id, 0, count, count);

	/* Another consumer may have acknowledged part of a batch. */
	for (int i = 0; i < count && entry->unacknowledged_words > 0; i++)
	{
		if (!pulsar_entry_acknowledged(entry, i))
			continue;
		pulsar_feed_mark_done(partition,
							  pulsar_message_range(entry->ledger, entry->id, i, i + 1, count));
		pulsar_fingerprint_advance(&partition->fingerprint, pulsar_entry_fingerprint(entry));
	}

	/*
	 * A non-persistent topic does not wait for consumers.  Drop what does not fit, as a broker
	 * does.
	 */
	if (!feed->persistent && partition->window.bytes > 2 * pulsar_window_share(subscription))
		pulsar_feed_mark_done(partition, whole);

	if (!pulsar_rules_any(pulsar_partition_ack_state(partition), whole, PULSAR_NOT_DONE))
	{
		pulsar_ranges_add(&feed->attachment.to_ack, whole.start, whole.end);
		feed->attachment.ack_after_lsn = subscription->commit_lsn;
		feed->attachment.rewound |= pulsar_before(whole.start, feed->attachment.confirmed);
	}
	else if (!partition->window.stale && /* adding to a stale window could break the order */
			 !pulsar_feed_divert(feed, partition, entry, to_store))
		pulsar_window_add(subscription, partition, entry, keys, feed->attachment.now);

	if (partition->withheld)
		feed->attachment.abandoned = PULSAR_FIRST_POSITION;
	partition->withheld = false;
	partition->unfetched = Max(partition->unfetched - count, 0);
	feed->messages_per_entry += (count - feed->messages_per_entry) / 4;
	feed->attachment.next = pulsar_later(feed->attachment.next, whole.end);
	partition->known_end = pulsar_later(partition->known_end, whole.end);
}

/*
 * Whether the broker has held the entry back until after the log went quiet, or the goal was set.
 * The first time alone would not do: each late entry advances it, and so makes the next one late.
 */
static bool
is_released(const PulsarFeed *feed, const PulsarEntry *entry)
{
	TimestampTz since = feed->attachment.quiet_since;

	if (feed->attachment.reached_round < feed->attachment.goal_round.number)
		since = Min(since, feed->attachment.goal_at);
	return pulsar_feed_log_delays(feed) && entry->info.deliver_at > pulsar_to_unix_ms(since);
}

/*
 * Admits all that the subscriber has received.  Returns true if anything came, even a chunk. Counts
 * in "*released" the entries for which is_released() is true.
 */
static bool
drain(PulsarFeed *feed, PulsarPass *pass, int64 *released)
{
	int64 read_before = feed->subscriber->entries_read;
	MemoryContext scratch = NULL;
	List *to_store = NIL;
	PulsarBitmapReader *bitmaps = NULL;

	while ((feed->entry || (feed->entry = feed->subscriber->next(feed->subscriber)) != NULL) &&
		   pulsar_feed_get_schema(feed, feed->entry))
	{
		MemoryContext caller;
		const PulsarKeyHash *keys;
		PulsarPartition *partition;
		bool done;

		if (scratch == NULL)
			scratch = AllocSetContextCreate(CurrentMemoryContext, "pulsar delivery",
											ALLOCSET_DEFAULT_SIZES);
		caller = MemoryContextSwitchTo(scratch);
		keys = feed->subscription->options.type == PULSAR_KEY_SHARED
				   ? pulsar_entry_key_hashes(feed->entry)
				   : NULL;
		MemoryContextSwitchTo(caller);
		*released += is_released(feed, feed->entry);
		done = pulsar_feed_is_in_bitmaps(feed, &bitmaps, feed->entry);
		partition = pulsar_feed_lock(feed, LW_EXCLUSIVE);
		if (!done)
			admit(feed, partition, feed->entry, keys, &to_store);
		feed->subscription->fed_at = pass->now;
		pulsar_feed_unlock(feed);
		MemoryContextReset(scratch);
		free_entry(feed);
	}
	if (to_store != NIL)
		pulsar_feed_store(feed, to_store);
	if (feed->attachment.rewound && !feed->transactional && feed->persistent)
	{
		pulsar_feed_post_notice(feed, PULSAR_NOTICE_REWOUND, pass->now);
		feed->attachment.rewound = false;
	}
	if (scratch != NULL || feed->subscriber->entries_read == read_before)
		return scratch != NULL;

	(void) pulsar_feed_lock(feed, LW_EXCLUSIVE);
	feed->subscription->fed_at = pass->now;
	pulsar_feed_unlock(feed);
	return true;
}

bool
pulsar_feed_fill(PulsarFeed *feed, PulsarPass *pass, PulsarBoundsRound round)
{
	PulsarReader *subscriber = feed->subscriber;
	bool opening =
		feed->attachment.answered.number == 0 && feed->persistent && !feed->transactional;
	bool changed = false;
	int64 released = 0;
	int64 read_before;
	bool waiting;
	bool starved;
	int64 room;

	if (!prepare_window(feed, pass, round.request, &room, &changed))
	{
		restart(feed, pass);
		return false;
	}

	/*
	 * Ask for no entries before the first bounds.  A broker acknowledges the markers that it comes
	 * to, and the audit would take those for messages that were skipped while we were away.
	 * Nor while the schedule has messages that are due, since those come first.
	 */
	waiting = opening || feed->attachment.overdue;
	subscriber->poll(subscriber, waiting ? 0 : room);
	if (feed->attachment.number != 0 &&
		(!subscriber->attached || subscriber->attachments != feed->attachment.number))
		end_attachment(feed, pass);
	if (!subscriber->attached)
		return changed;
	if (feed->attachment.number == 0)
		begin_attachment(feed, pass->now);
	if (!pulsar_feed_verify(feed, pass))
		return changed;
	if (!feed->attachment.has_schedule && !feed->transactional)
		pulsar_feed_find_bitmaps(feed);
	if (!feed->attachment.has_replays)
		pulsar_feed_load_replays(feed);
	changed |= pulsar_feed_load_due(feed, pass, room);

	starved = !waiting && room > 0 && subscriber->prefetch_limit != 0;
	read_before = subscriber->entries_read;
	if (drain(feed, pass, &released))
	{
		pulsar_again_in(pass, 0); /* to ask the log for more */
		changed = true;

		/* Delayed entries can fall due without end, and must not keep a call from returning. */
		starved &= released == subscriber->entries_read - read_before;
	}
	starved &= feed->entry == NULL;
	if (!starved || !feed->attachment.starved)
		feed->attachment.quiet_since = pass->now;
	feed->attachment.starved = starved;
	pulsar_feed_ask_for_bounds(feed, pass, round);
	if (opening && feed->attachment.answered.number != 0)
	{
		pulsar_feed_recall_acks(feed);
		pulsar_again_in(pass, 0);
	}
	return (!feed->attachment.overdue && pulsar_feed_pursue_goal(feed, pass)) || changed;
}
