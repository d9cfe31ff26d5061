/*
 * lease_end.c
 *	  How a transaction's leases end with it.
 *
 * A lease exists only in shared memory.  At pre-commit the leased ranges are inserted as cursor
 * rows, and once the commit is visible they are marked done.  A crash in between loses shared
 * memory too, and the ack state is then loaded from the rows.
 *
 * A commit or an abort of many ranges yields the lock between parts, but cannot be interrupted. The
 * keys stay held until the last part, and the ranges that are left block as they did before.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/proc.h"

#include "base/injection_point.h"
#include "compat.h"
#include "ipc/bgworker.h"
#include "queue/hold.h"
#include "queue/invariants.h"
#include "queue/lease.h"
#include "queue/saved_state.h"
#include "queue/window.h"
#include "tables/dead_letter.h"

/* The id of the committing transaction, noted at pre-commit; invalid if it has none. */
static TransactionId committer;

static PulsarDeliveryRanges *
deliveries_of(const PulsarSubscription *subscription, int index)
{
	return pulsar_partition_ack_state(pulsar_partition_by_index(subscription, index)).deliveries;
}

/*
 * Adds what the transaction holds of one partition to "cursor", and the positions of replayed
 * messages to "*replays".  Sets "*number" to the partition's number.  Returns false if "index" is
 * past the last partition.
 */
static bool
collect_held(PulsarSubscription *subscription, int index, int *number, PulsarCursor *cursor,
			 List **replays)
{
	PulsarDeliveryFilter held = pulsar_held_by(pulsar_holder_at(0));
	PulsarPosition position = PULSAR_FIRST_POSITION;
	const PulsarDeliveryRange *delivery;
	int visited = 0;
	bool exists;

	LWLockAcquire(&subscription->lock, LW_SHARED);
	if ((exists = index < pulsar_loaded_partitions(subscription)))
	{
		*number = pulsar_partition_at(subscription->partitions, index);
		cursor->fingerprint = pulsar_partition_by_index(subscription, index)->fingerprint;
	}
	while (index < pulsar_loaded_partitions(subscription) &&
		   (delivery = pulsar_deliveries_find(deliveries_of(subscription, index), &held, position)))
	{
		pulsar_ranges_add(&cursor->done, delivery->range.start, delivery->range.end);
		if (delivery->replayed)
			*replays = lappend(*replays, memcpy(palloc(sizeof(PulsarPosition)),
												&delivery->range.start, sizeof(PulsarPosition)));
		position = delivery->range.end;
		pulsar_subscription_visit(subscription, &visited, 1);
	}
	LWLockRelease(&subscription->lock);
	return exists;
}

/*
 * Inserts the transaction's cursor rows, and deletes the dead letters whose replays it has
 * consumed.  A non-persistent topic delivers nothing twice, so it needs no cursor rows.
 */
static void
record_consumption(PulsarSubscription *subscription)
{
	PulsarSubscriptionRef name = pulsar_subscription_ref(subscription);
	PulsarCursor cursor = {pulsar_ranges_create(), 0};
	List *replays = NIL;
	ListCell *cell;
	int number = -1;

	for (int i = 0; collect_held(subscription, i, &number, &cursor, &replays); i++)
	{
		if (cursor.done->count > 0 && pulsar_is_persistent(subscription->topic))
			pulsar_cursor_insert(name, number, &cursor, false);
		foreach(cell, replays)
		{
			CHECK_FOR_INTERRUPTS();
			pulsar_replay_delete(name, (PulsarMessageId){number, *(PulsarPosition *) lfirst(cell)});
		}
		cursor.done->count = 0;
		replays = NIL;
	}
}

void
pulsar_lease_pre_commit(void)
{
	for (PulsarHold *hold = pulsar_holds; hold; hold = hold->next)
	{
		Assert(hold->level == 1 && hold->outer == NULL);
		Assert(pulsar_lease_has_lock(hold->subscription,
									 hold->seeking ? AccessExclusiveLock : RowExclusiveLock));
		if (!PULSAR_PLANTED("record_nothing"))
			record_consumption(hold->subscription);
		PULSAR_CRASH_POINT("committing");
	}
	committer = GetTopTransactionIdIfAny();
}

/*
 * The committer that the next consumer must be able to see.  A consumer of a non-persistent topic
 * may have no transaction id.  It has then written nothing, and "previous" still applies.
 */
static TransactionId
latest_committer(TransactionId previous)
{
	return TransactionIdIsValid(committer) ? committer : previous;
}

static void
release_keys(const PulsarHold *hold, bool committed)
{
	PulsarKeyState *states = pulsar_address(hold->subscription->keys);

	for (int i = 0; hold->keys && i < PULSAR_KEY_HASHES / 64; i++)
	{
		for (uint64 word = hold->keys->words[i]; word != 0; word &= word - 1)
		{
			PulsarKeyState *state = &states[i * 64 + pg_rightmost_one_pos64(word)];

			Assert(state->holder == MyProcNumber + 1);
			state->holder = 0;
			if (committed)
				state->committer = latest_committer(state->committer);
		}
	}
}

/*
 * Ends the first hold of the list.  The caller holds its subscription's lock, which this releases.
 */
static void
end_hold(bool committed)
{
	PulsarHold *hold = pulsar_holds;
	PulsarSubscription *subscription = hold->subscription;

	Assert(LWLockHeldByMeInMode(&subscription->lock, LW_EXCLUSIVE));
	release_keys(hold, committed);
	subscription->leased -= hold->held.messages + hold->cancelled;
	subscription->outdated |= hold->seeking && committed;
	subscription->dropped |= hold->dropping && committed;
	if (hold->outer == NULL)
	{
		subscription->holders--;
		if (subscription->consumer == MyProcNumber + 1)
			subscription->consumer = 0;
		if (subscription->seeker == MyProcNumber + 1)
			subscription->seeker = 0;
	}
	pulsar_subscription_check(subscription);
	LWLockRelease(&subscription->lock);
	pulsar_holds_pop();
	pulsar_subscription_broadcast(subscription);
}

/* The partition's ranges that any transaction holds. */
static int
count_held(const PulsarSubscription *subscription, int index)
{
	const PulsarDeliveryRanges *deliveries = deliveries_of(subscription, index);

	return pulsar_deliveries_count(deliveries, PULSAR_STATE_BIT(PULSAR_LEASED)) +
		   pulsar_deliveries_count(deliveries, PULSAR_STATE_BIT(PULSAR_ACKING));
}

/*
 * After one part of a partition: returns true if it is finished.  Yields if it is not, or if many
 * ranges of several partitions have been "*visited" since the last yield.
 */
static bool
is_finished(PulsarSubscription *subscription, PulsarDeliveryChanges changes, int64 *visited)
{
	if (changes.more || *visited > PULSAR_RANGES_PER_LOCK)
	{
		*visited = 0;
		HOLD_INTERRUPTS();
		pulsar_subscription_yield(subscription);
		RESUME_INTERRUPTS();
	}
	return !changes.more;
}

/* Makes the transaction's messages done.  The caller holds the lock exclusively. */
static void
commit_leases(PulsarSubscription *subscription)
{
	int64 visited = 0;

	for (int i = 0; i < pulsar_loaded_partitions(subscription);)
	{
		PulsarPartition *partition = pulsar_partition_by_index(subscription, i);
		int held = count_held(subscription, i);
		PulsarDeliveryChanges changes = pulsar_rules_commit(
			deliveries_of(subscription, i), pulsar_holder_at(0), PULSAR_RANGES_PER_LOCK);

		if (changes.unkeyed && subscription->consumer == MyProcNumber + 1)
			partition->committer = latest_committer(partition->committer);
		else if (changes.unkeyed)
			partition->deleter = latest_committer(partition->deleter);
		if (changes.any)
			pulsar_partition_note_done(partition);
		visited += held - count_held(subscription, i);
		i += is_finished(subscription, changes, &visited);
	}
}

void
pulsar_lease_commit(void)
{
	bool wake = false;

	while (pulsar_holds)
	{
		PulsarSubscription *subscription = pulsar_holds->subscription;

		PULSAR_CRASH_POINT("committed");
		LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
		subscription->commit_lsn = Max(subscription->commit_lsn, XactLastCommitEnd);
		commit_leases(subscription);
		wake |= !subscription->polling;
		if (pulsar_holds->retrying)
			pulsar_subscription_note_progress(subscription);
		if (!pulsar_holds->seeking)
		{
			subscription->commits++;
			subscription->health.total_messages += pulsar_holds->held.messages + pulsar_holds->acks;
			subscription->health.progress_at = subscription->used_at = GetCurrentTimestamp();
		}
		end_hold(true);
	}
	if (wake)
		pulsar_wake_worker();
}

void
pulsar_lease_subcommit(int level)
{
	for (PulsarHold *hold = pulsar_holds; hold && hold->level == level; hold = hold->next)
	{
		PulsarSubscription *subscription = hold->subscription;
		bool many = hold->held.messages + hold->acks + hold->cancelled > PULSAR_RANGES_PER_LOCK;
		int64 visited = 0;

		LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
		for (int i = 0; i < pulsar_loaded_partitions(subscription);)
		{
			int held = count_held(subscription, i);
			PulsarDeliveryChanges changes = pulsar_rules_subcommit(
				deliveries_of(subscription, i), pulsar_holder_at(level), PULSAR_RANGES_PER_LOCK);

			if (many && changes.any)
				visited += held; /* at most */
			i += is_finished(subscription, changes, &visited);
		}
		LWLockRelease(&subscription->lock);
	}
	pulsar_holds_subcommit(level);
}

/*
 * Gives back the transaction's leases on one subscription.  Returns true if the feeder has work as
 * a result.  The caller holds the lock exclusively.
 */
static bool
abort_leases(PulsarSubscription *subscription, int level, int64 failed, const PulsarError *cause)
{
	PulsarSubscriptionOptions options =
		pulsar_rules_default_limit(subscription->options, pulsar_lease_default_max_redeliveries());
	int64 visited = 0;
	bool stale = false;

	Assert(LWLockHeldByMeInMode(&subscription->lock, LW_EXCLUSIVE));
	for (int i = 0; i < pulsar_loaded_partitions(subscription);)
	{
		PulsarPartition *partition = pulsar_partition_by_index(subscription, i);
		int held = count_held(subscription, i);
		PulsarDeliveryChanges changes =
			pulsar_rules_abort(deliveries_of(subscription, i), pulsar_holder_at(level), &options,
							   failed, PULSAR_RANGES_PER_LOCK);

		if (changes.any)
			pulsar_window_rewind(&partition->window);
		if (changes.dead_letter_pending)
			pulsar_subscription_note_dead_letter(
				subscription,
				(PulsarMessageId){pulsar_partition_at(subscription->partitions, i),
								  changes.dead_letter_at},
				cause);
		stale |= partition->window.stale;
		visited += held - count_held(subscription, i);
		i += is_finished(subscription, changes, &visited);
	}
	return stale || subscription->dead_letter_pending || subscription->seeker != 0 ||
		   pulsar_saved_state_is_behind(subscription);
}

void
pulsar_lease_note_failure(int level, const PulsarError *error)
{
	for (PulsarHold *hold = pulsar_holds; hold && hold->level >= level; hold = hold->next)
	{
		if (hold->held.messages == 0)
			continue;
		LWLockAcquire(&hold->subscription->lock, LW_EXCLUSIVE);
		pulsar_subscription_note_failure(hold->subscription, error, hold->retrying);
		LWLockRelease(&hold->subscription->lock);
	}
}

void
pulsar_lease_abort(int level, const PulsarError *cause)
{
	bool wake = false;

	if (pulsar_lease_blameless)
		cause = NULL;

	/*
	 * Give back all leases before ending any hold, since the count of failed messages spans holds.
	 */
	for (PulsarHold *hold = pulsar_holds; hold && hold->level >= level; hold = hold->next)
	{
		PulsarSubscription *subscription = hold->subscription;

		LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
		wake |=
			abort_leases(subscription, level,
						 cause ? pulsar_holds_count(level, subscription->name).messages : 0, cause);
		LWLockRelease(&subscription->lock);
	}
	while (pulsar_holds && pulsar_holds->level >= level)
	{
		LWLockAcquire(&pulsar_holds->subscription->lock, LW_EXCLUSIVE);
		end_hold(false);
	}
	if (wake)
		pulsar_wake_worker();
}
