/*
 * take.c
 *	  Leasing the next free messages of a subscription, by applying choice.c to the windows.
 */
#include "postgres.h"

#include "access/transam.h"
#include "utils/snapmgr.h"

#include "base/clock.h"
#include "base/injection_point.h"
#include "queue/hold.h"
#include "queue/lease.h"
#include "queue/saved_state.h"
#include "queue/take.h"
#include "queue/window.h"

/*
 * Limits on the work of one take, which holds the subscription's lock: how much it copies, and how
 * far it looks past blocked keys.  Once it has stored many ranges it begins no entry, and yields
 * the lock before it goes on with the current one.
 */
#define TAKE_BYTES (256 * 1024)
#define TAKE_ENTRIES 1000
#define LOOK_AHEAD 20000 /* in the steps that PulsarChoice counts */
#define KEYS_PER_STEP 16

typedef struct TakeState
{
	PulsarSubscription *subscription;
	PulsarPartition *partition; /* the current partition */
	int number;					/* its number in the topic, or -1 */
	int earlier;				/* how many of the result's entries are from other partitions */
	int64 bytes;				/* of the entries that were leased from, once decompressed */
	int spans;					/* since the last yield; each has stored a delivery range */
	bool must_yield;			/* it has stopped within an entry, for the number of spans */
	bool resuming;				/* it has yielded, and has leased nothing since */
	int64 until;				/* when the first lease of a call of receive() ends; or 0 */
	bool wake_feeder;
	bool probing; /* lease nothing, but stop at the first message that could be leased */
	bool found;	  /* it has so stopped */
	PulsarTakeResult result;
	PulsarChoice choice;
} TakeState;

/*
 * Whether the active snapshot sees the commit of an earlier consumer.
 *
 * A statement's snapshot can be older than the messages that it is given.  Without this check it
 * could apply message 2 to a row whose insertion by message 1 it cannot see.  A transaction id that
 * seems not to be assigned yet is from before a wraparound, and so is visible.
 */
static bool
is_visible(TransactionId committer)
{
	return !TransactionIdIsValid(committer) || !XidInMVCCSnapshot(committer, GetActiveSnapshot()) ||
		   !TransactionIdPrecedes(committer, ReadNextTransactionId());
}

/* The entry within which the take has yielded, if "span" continues that; or else NULL. */
static PulsarLeasedEntry *
continued_entry(const TakeState *take, const PulsarWindowSlot *slot, PulsarLeasedSpan span)
{
	PulsarLeasedEntry *last = llast(take->result.entries);

	return slot->replayed < 0 && last->entry.ledger == slot->ledger && last->entry.id == slot->id &&
				   ((PulsarLeasedSpan *) llast(last->spans))->end <= span.first
			   ? last
			   : NULL;
}

/* Adds a span to the result.  "*leased" is NULL until the slot's first span copies the entry. */
static void
add_span(TakeState *take, const PulsarWindowSlot *slot, PulsarLeasedEntry **leased,
		 PulsarLeasedSpan span)
{
	if (take->resuming)
		*leased = continued_entry(take, slot, span);
	take->resuming = false;
	if (*leased == NULL)
	{
		*leased = palloc(sizeof(PulsarLeasedEntry));
		**leased = (PulsarLeasedEntry){take->number, pulsar_slot_copy_entry(slot),
									   slot->replayed >= 0, NIL};
		take->result.entries = lappend(take->result.entries, *leased);
		take->bytes += Max((uint32) slot->size, slot->info.uncompressed_size);
	}
	(*leased)->spans = lappend((*leased)->spans, memcpy(palloc(sizeof(span)), &span, sizeof(span)));
	take->spans++;
}

/*
 * Checks the chosen messages against what choice.c does not know: the visibility of the partition's
 * last commits, and the limit on gaps.  A refusal halts the choice.
 */
static bool
may_lease(TakeState *take, const PulsarDeliveryRange *delivery)
{
	PulsarChoice *choice = &take->choice;

	if (choice->type != PULSAR_SHARED && list_length(take->result.entries) == take->earlier &&
		!(choice->is_visible(take->partition->committer) &&
		  choice->is_visible(take->partition->deleter) &&
		  choice->is_visible(take->subscription->moved_by)))
		choice->invisible_commit = choice->halted = true;
	else
		choice->halted = take->subscription->at_gap_limit =
			pulsar_partition_at_gap_limit(take->subscription, take->partition, delivery);
	return !choice->halted;
}

/* Leases what it can from one slot.  Returns true if it got to the end of the slot. */
static bool
take_from_entry(TakeState *take, PulsarWindowSlot *slot)
{
	PulsarPartition *partition = take->partition;
	PulsarChoice *choice = &take->choice;
	PulsarEntrySlice slice = pulsar_slot_slice(slot);
	PulsarLeasedEntry *leased = NULL;
	int index = slice.first;
	PulsarLeaseCount held = choice->held;
	int64 wanted = choice->wanted;
	PulsarDeliveryRange delivery;

	if (pulsar_slot_is_blocked(slot, choice))
	{
		choice->steps += 1 + slot->summary_size / KEYS_PER_STEP;
		return true;
	}
	while (pulsar_choice_next(choice, pulsar_partition_ack_state(partition), &slice, &index,
							  &delivery))
	{
		PulsarLeasedSpan span = {delivery.range.start.index, index, delivery.redeliveries};

		if (!may_lease(take, &delivery))
		{
			choice->held = held;
			choice->wanted = wanted;
			return false;
		}
		if ((take->found = take->probing))
			return false;
		if (!pulsar_lease_blameless)
			delivery.holder.crash_limit = pulsar_saved_state_crash_limit(
				take->subscription, partition, &delivery, choice->held.messages);
		if (delivery.holder.crash_limit != 0)
		{
			take->subscription->default_max_redeliveries = pulsar_lease_default_max_redeliveries();
			take->result.recorded = true;
		}
		add_span(take, slot, &leased, span);
		pulsar_lease_store(take->subscription, partition, delivery, span.end - span.first,
						   slot->keyed ? &slice.keys[span.first - slice.first] : NULL);
		if (slot->replayed < 0)
			pulsar_fingerprint_advance(
				&partition->fingerprint,
				(PulsarFingerprint){slot->ledger, slot->id, slot->info.digest});
		held = choice->held;
		wanted = choice->wanted;
		if (take->spans >= PULSAR_RANGES_PER_LOCK && wanted > 0 && index < slice.end)
			choice->halted = take->must_yield = true;
	}
	if (slot->keyed && leased == NULL && index == slice.end)
	{
		/* Each slot is scanned for the first time only once, so only later scans need a bound. */
		if (slot->passed)
			choice->steps += (slice.end - slice.first) / KEYS_PER_STEP;
		pulsar_slot_summarize_keys(slot, pulsar_partition_ack_state(partition));
	}
	return index == slice.end;
}

static bool
has_room(const TakeState *take)
{
	return take->resuming ||
		   (take->bytes < (int64) TAKE_BYTES && list_length(take->result.entries) < TAKE_ENTRIES &&
			take->spans < PULSAR_RANGES_PER_LOCK);
}

/* "request" is the caller's latest sync request. */
static void
take_from_partition(TakeState *take, int index, uint64 request)
{
	PulsarPartition *partition = pulsar_partition_by_index(take->subscription, index);
	PulsarWindow *window = &partition->window;
	PulsarChoice *choice = &take->choice;
	PulsarWindowSlot *slot = pulsar_window_first_free(partition);

	take->partition = partition;
	take->number = pulsar_partition_at(take->subscription->partitions, index);
	take->earlier = list_length(take->result.entries);
	choice->steps = 0;
	pulsar_choice_begin_partition(choice, pulsar_partition_ack_state(partition).deliveries);
	while (slot && !choice->halted && has_room(take) && take_from_entry(take, slot))
	{
		pulsar_window_pass(window, slot);
		slot = pulsar_address(slot->next);
		choice->halted = choice->steps > LOOK_AHEAD;
	}

	if (window->stale || window->ahead < window->refill_below)
	{
		window->refill_below = 0;
		take->wake_feeder = true;
	}
	take->result.withheld |= partition->withheld && !choice->halted;
	take->result.caught_up &=
		choice->halted || (!window->stale && Max(partition->synced, window->full_for) >= request);
}

/*
 * Each take looks at the timers and leases of every partition, so it must not stop at the first
 * that yields a few messages.  It does stop at any obstacle, which the next take then meets afresh.
 */
static bool
wants_next_partition(const TakeState *take)
{
	const PulsarChoice *choice = &take->choice;

	if (take->result.entries == NIL)
		return !take->found;
	return choice->wanted > 0 && has_room(take) && !choice->halted && !choice->hit_batch_limit &&
		   choice->held.batch_limit == 0 && !take->result.recorded;
}

/*
 * Tries the partitions in rotation.
 *
 * A failed message may need a smaller batch than the caller has by the time that the rotation
 * reaches its partition, and that could happen every time.  So a partition that was skipped for
 * this reason comes first for the next caller that holds nothing yet.
 */
static void
take_round_robin(TakeState *take, uint64 request)
{
	PulsarSubscription *subscription = take->subscription;
	int loaded_count = pulsar_loaded_partitions(subscription);

	if (subscription->skipped_partition != 0 && take->choice.held.messages == 0)
	{
		subscription->rotation = subscription->skipped_partition - 1;
		subscription->skipped_partition = 0;
	}
	for (int i = 0; i < loaded_count && wants_next_partition(take); i++)
	{
		int index = (int) (subscription->rotation++ % loaded_count);

		take_from_partition(take, index, request);
		if (take->choice.hit_batch_limit && subscription->skipped_partition == 0 &&
			list_length(take->result.entries) == take->earlier)
			subscription->skipped_partition = index + 1;
	}
}

/* A lease has two timers to run: its own, and then that of its back-off. */
static int
count_timers(const PulsarDeliveryRanges *deliveries)
{
	return 2 * pulsar_deliveries_count(deliveries, PULSAR_STATE_BIT(PULSAR_RECEIVED)) +
		   pulsar_deliveries_count(deliveries, PULSAR_STATE_BIT(PULSAR_IN_BACKOFF));
}

/*
 * Runs the timers of all partitions, and may yield.  Returns when they will next have work.  A call
 * must not find a subscription busy, or come back short, because of leases that are over.
 */
static int64
run_timers(PulsarSubscription *subscription, int64 now)
{
	int64 next_due = 0;
	int ran = 0; /* since the last yield */

	for (int i = 0; pulsar_subscription_is_current(subscription) &&
					i < pulsar_loaded_partitions(subscription);)
	{
		const PulsarPartition *partition = pulsar_partition_by_index(subscription, i);
		const PulsarDeliveryRanges *deliveries = pulsar_partition_ack_state(partition).deliveries;
		int timers = count_timers(deliveries);
		int64 expiry;

		pulsar_window_run_timers(subscription, i, now, PULSAR_RANGES_PER_LOCK);
		ran += timers - count_timers(deliveries);
		expiry = pulsar_deliveries_next_expiry(deliveries);
		if ((expiry != 0 && expiry <= now) || ran > PULSAR_RANGES_PER_LOCK)
		{
			ran = 0;
			pulsar_subscription_yield(subscription);
			continue;
		}
		next_due = pulsar_min_nonzero(next_due, pulsar_window_next_timer(partition));
		i++;
	}
	return next_due;
}

/* A call stops once its first lease has ended, or it could be given the same message again. */
static bool
has_ended(int64 until, TimestampTz now)
{
	return until != 0 && until <= pulsar_to_unix_ms(now);
}

static void
note_leases(TakeState *take)
{
	for (int i = 0; i < pulsar_loaded_partitions(take->subscription); i++)
		pulsar_choice_note_leases(
			&take->choice,
			pulsar_partition_ack_state(pulsar_partition_by_index(take->subscription, i))
				.deliveries);
}

/*
 * Goes on within an entry, a part at a time.  Leaving the rest to later takes would have each of
 * them copy and decompress the whole entry.  Any change meanwhile that a new take would have to see
 * ends this one.
 */
static void
finish_entry(TakeState *take, uint64 request)
{
	PulsarSubscription *subscription = take->subscription;
	uint64 revision = subscription->revision;
	int entries = list_length(take->result.entries);

	while (take->must_yield && list_length(take->result.entries) == entries)
	{
		pulsar_subscription_yield(subscription);
		if (!pulsar_subscription_is_current(subscription) || subscription->revision != revision ||
			pulsar_partition_by_number(subscription, take->number) == NULL ||
			has_ended(take->until, GetCurrentTimestamp()))
			return;
		take->spans = 0;
		take->must_yield = take->choice.suspect_held = false;
		take->resuming = true;
		note_leases(take);
		take_from_partition(take, Max(take->number, 0), request);
	}
}

static void
take_locked(TakeState *take, uint64 request)
{
	PulsarSubscription *subscription = take->subscription;
	PulsarChoice *choice = &take->choice;
	PulsarTakeResult *result = &take->result;

	choice->type = PULSAR_PLANTED("ignore_type") ? PULSAR_SHARED : subscription->options.type;
	choice->keys = pulsar_address(subscription->keys);
	note_leases(take);
	take->wake_feeder = subscription->dead_letter_pending && !take->probing;
	result->caught_up = request != 0 && subscription->sync_described >= request &&
						!subscription->dead_letter_pending;

	/* A DELETE in another transaction does not stop a consumer that has already begun. */
	result->busy = choice->others_hold &&
				   (take->probing || subscription->consumer != choice->holder.process + 1);
	if (!result->busy)
		take_round_robin(take, request);

	if (result->entries != NIL && choice->holder.lease_id == 0)
		subscription->consumer = choice->holder.process + 1;
	finish_entry(take, request);
	result->invisible_commit = choice->invisible_commit;
	result->key_shared = choice->type == PULSAR_KEY_SHARED;
	result->at_limit = choice->hit_batch_limit;
}

PulsarTakeResult
pulsar_take_messages(PulsarTakeSource *source, PulsarDemand *demand)
{
	PulsarSubscription *subscription = source->subscription;
	TakeState take = {.subscription = subscription};
	PulsarChoice *choice = &take.choice;
	bool receiving = demand->lease_ms != 0;
	TimestampTz now = GetCurrentTimestamp();

	choice->holder = pulsar_lease_holder();
	choice->wanted = demand->wanted;
	choice->held = receiving ? demand->held : pulsar_lease_count(subscription);
	choice->is_visible = is_visible;

	if ((choice->held.batch_limit != 0 && choice->held.messages >= choice->held.batch_limit) ||
		has_ended(demand->until, now))
		return (PulsarTakeResult){.at_limit = true};

	pulsar_lease_lock(subscription);
	take.result.next_due = run_timers(subscription, pulsar_to_unix_ms(now));
	subscription->used_at = GetCurrentTimestamp();
	choice->holder.since = pulsar_to_unix_ms(subscription->used_at);
	if (receiving)
	{
		if (source->lease_id == 0)
			source->lease_id = ++subscription->last_lease_id;
		choice->holder.lease_id = source->lease_id;
		choice->holder.until = choice->holder.since + demand->lease_ms;
		take.until = demand->until != 0 ? demand->until : choice->holder.until;
	}
	if (pulsar_subscription_is_current(subscription))
		take_locked(&take, source->request);
	take.result.holding = take.result.entries == NIL &&
						  subscription->options.type != PULSAR_SHARED &&
						  pulsar_hold_find(subscription) != NULL;
	pulsar_lease_unlock(subscription, !receiving && take.result.entries != NIL);

	demand->wanted = choice->wanted;
	demand->held = choice->held;
	if (take.result.entries != NIL)
		demand->until = take.until;

	/* The feeder must learn when the lease ends, and whether messages are left. */
	if (take.result.entries != NIL && subscription->options.notify[0] != '\0')
		pulsar_subscription_broadcast(subscription);
	if (take.wake_feeder)
		pulsar_wake_feeder(subscription);
	else if (take.result.entries != NIL)
		pulsar_alert_feeder(subscription);
	return take.result;
}

static bool
is_always_visible(TransactionId committer)
{
	return true;
}

bool
pulsar_take_is_possible(PulsarSubscription *subscription, bool *wants_more)
{
	TakeState take = {.subscription = subscription, .probing = true};
	uint32 rotation;

	take.choice.holder.process = -1;
	take.choice.wanted = 1;
	take.choice.is_visible = is_always_visible;
	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	rotation = subscription->rotation;
	if (pulsar_subscription_is_current(subscription))
		take_locked(&take, 0);
	subscription->rotation = rotation;
	LWLockRelease(&subscription->lock);
	*wants_more = take.wake_feeder;
	return take.found;
}

void
pulsar_take_restore_data(PulsarSubscription *subscription, const PulsarLeasedEntry *leased,
						 const PulsarEntry *entry)
{
	PulsarPartition *partition;

	if (leased->replayed || entry->info.messages == 1)
		return;
	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	if ((partition = pulsar_partition_by_number(subscription, leased->partition)) != NULL)
		pulsar_window_restore_data(partition, entry);
	LWLockRelease(&subscription->lock);
}

void
pulsar_take_skip_missing(PulsarSubscription *subscription, const PulsarLeasedEntry *leased)
{
	const PulsarEntry *entry = &leased->entry;
	PulsarPartition *partition;
	ListCell *cell;

	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	partition = pulsar_partition_by_number(subscription, leased->partition);
	foreach(cell, partition ? leased->spans : NIL)
	{
		const PulsarLeasedSpan *span = lfirst(cell);
		PulsarAckState ack_state = pulsar_partition_reserve(partition);
		PulsarDeliveryRange delivery = pulsar_rules_lookup(
			ack_state, pulsar_message_range(entry->ledger, entry->id, span->first, span->end,
											entry->info.messages));

		/* Messages that are leased to a transaction become done when it commits. */
		if (delivery.state != PULSAR_RECEIVED)
			continue;
		delivery.state = PULSAR_DONE;
		pulsar_rules_store(ack_state, delivery);
		pulsar_partition_note_done(partition);
	}
	LWLockRelease(&subscription->lock);
}
