/*
 * saving.c
 *	  Writing a subscription's saved state to its table, and reading it back.
 *
 * A failing transaction can store nothing, so the feeder saves on its behalf, soon afterwards.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "base/clock.h"
#include "ipc/wal.h"
#include "ipc/worker_xact.h"
#include "queue/lifecycle.h"
#include "queue/saved_state.h"
#include "tables/dead_letter.h"
#include "tables/redelivery.h"
#include "worker/feeder/saving.h"

/* The pause after a save is at least SAVE_MS, and at least SAVE_DUTY times as long as the save. */
#define SAVE_MS 10
#define SAVE_DUTY 4

/* A pending dead letter is about to be stored, and its saved state would only be a dead row. */
#define DEAD_LETTER_MS 200

#define RETRY_MS 1000

static PulsarDeliveryRanges *
deliveries_of(const PulsarSubscription *subscription, int index)
{
	return pulsar_partition_ack_state(pulsar_partition_by_index(subscription, index)).deliveries;
}

/* Leaves out the replays that have been consumed or discarded, since no cursor row shows that. */
static List *
drop_ended_replays(PulsarSubscriptionRef name, int partition, const List *saved)
{
	List *kept = NIL;
	ListCell *cell;

	foreach(cell, saved)
	{
		PulsarRedelivery *item = lfirst(cell);
		PulsarEntry *letter = NULL;

		CHECK_FOR_INTERRUPTS();
		if (item->replayed)
			letter = pulsar_replay_read(name, (PulsarMessageId){partition, item->range.start});
		if (!item->replayed || letter)
			kept = lappend(kept, item);
		if (letter)
			pfree(letter);
	}
	return kept;
}

/* Nobody can lease from a partition that is not loaded, so its rows cannot change meanwhile. */
void
pulsar_saving_load(PulsarSubscription *subscription, int partitions)
{
	PulsarSubscriptionRef name = pulsar_subscription_ref(subscription);
	int first = pulsar_loaded_partitions(subscription);
	int count = pulsar_partition_count(partitions);
	TimestampTz last_crash = pulsar_last_crash();
	PulsarCursor *cursors = palloc(count * sizeof(PulsarCursor));
	List **saved = palloc(count * sizeof(List *));
	bool *has_rows = palloc(count * sizeof(bool));
	int visited = 0;
	XLogRecPtr committed;

	for (int i = first; i < count; i++)
	{
		int partition = pulsar_partition_at(partitions, i);
		List *items = pulsar_redeliveries_read(name, partition);

		cursors[i] = pulsar_cursor_read(name, partition, false);
		saved[i] = drop_ended_replays(name, partition, items);
		has_rows[i] = items != NIL;
	}
	committed = pulsar_wal_mark_end();

	/* A partition that lacked part of its saved state would have the rest deleted. */
	HOLD_INTERRUPTS();
	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	subscription->commit_lsn = Max(subscription->commit_lsn, committed);
	subscription->last_crash = last_crash;
	subscription->after_crash = last_crash >= PgStartTime && pulsar_is_persistent(name.ref.topic);
	pulsar_subscription_load(subscription, partitions, cursors);
	for (int i = first; i < count; i++)
	{
		if (!has_rows[i])
			continue;

		/* The rows may have messages that are done, and leases that have ended. */
		pulsar_deliveries_mark_unsaved(deliveries_of(subscription, i), PULSAR_LAST_POSITION);
		pulsar_saved_state_restore(subscription, i, saved[i],
								   pulsar_to_unix_ms(GetCurrentTimestamp()));
		pulsar_subscription_visit(subscription, &visited, list_length(saved[i]));
	}
	LWLockRelease(&subscription->lock);
	RESUME_INTERRUPTS();
}

/* Returns the next stretches to save, and moves on past them. */
static List *
collect_step(PulsarSaving *saving)
{
	PulsarSubscription *subscription = saving->subscription;
	int64 now = pulsar_to_unix_ms(GetCurrentTimestamp());
	int limit = PULSAR_RANGES_PER_LOCK;
	List *stretches = NIL;

	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	while (limit > 0 && saving->index < pulsar_loaded_partitions(subscription))
	{
		stretches =
			list_concat(stretches, pulsar_saved_state_collect(subscription, saving->index,
															  &saving->position, &limit, now));
		if (pulsar_before(saving->position, PULSAR_LAST_POSITION))
			continue;
		saving->index++;
		saving->position = PULSAR_FIRST_POSITION;
	}
	saving->under_way = saving->index < pulsar_loaded_partitions(subscription);
	LWLockRelease(&subscription->lock);
	return stretches;
}

/* The log may have skipped the messages that were failing.  The caller holds the lock. */
static void
note_if_none_left(PulsarSubscription *subscription)
{
	for (int i = 0; i < pulsar_loaded_partitions(subscription); i++)
	{
		if (deliveries_of(subscription, i)->count > 0)
			return;
	}
	pulsar_subscription_note_progress(subscription);
}

/*
 * The stretches stay marked until the commit, so neither an error nor the worker's exit loses track
 * of them.  The subscription is served, so only this process can load or unload its partitions.
 */
static void
save_step(void *arg)
{
	PulsarSaving *saving = arg;
	PulsarSubscription *subscription = saving->subscription;
	List *stretches = collect_step(saving);
	bool changed = false;
	ListCell *cell;

	/* The messages of a non-persistent topic do not survive a restart themselves. */
	foreach(cell, pulsar_is_persistent(subscription->topic) ? stretches : NIL)
	{
		const PulsarSavedStretch *stretch = lfirst(cell);

		changed |= pulsar_redeliveries_replace(
			pulsar_subscription_ref(subscription),
			pulsar_partition_at(subscription->partitions, stretch->index), stretch->span,
			stretch->items);
		CommandCounterIncrement(); /* the next stretch may be in the same row */
	}
	pulsar_worker_xact_commit();
	if (changed)
		XLogFlush(XactLastCommitEnd);

	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	if (changed)
		subscription->save_lsn = XactLastCommitEnd;
	foreach(cell, stretches)
		pulsar_deliveries_end_saving(
			deliveries_of(subscription, ((PulsarSavedStretch *) lfirst(cell))->index), true);
	if (!saving->under_way)
		note_if_none_left(subscription);
	LWLockRelease(&subscription->lock);
}

/* Does one step, or with "at_once" all. */
static bool
go_on(PulsarSaving *saving, bool at_once, PulsarError *error)
{
	TimestampTz start = GetCurrentTimestamp();
	TimestampTz end;
	bool ok;

	do
		ok = pulsar_attempt(save_step, saving, error);
	while (ok && at_once && saving->under_way);
	end = GetCurrentTimestamp();
	saving->under_way &= ok;
	saving->took += end - start;
	saving->next_at = Max(TimestampTzPlusMilliseconds(end, ok ? SAVE_MS : RETRY_MS),
						  end + saving->took * SAVE_DUTY);
	return ok;
}

static void
answer(PulsarSubscription *subscription, uint64 request, bool done)
{
	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	subscription->save_answered = request;
	if (done)
		subscription->save_done = request;
	LWLockRelease(&subscription->lock);
	pulsar_subscription_broadcast(subscription);
}

bool
pulsar_saving_run(PulsarSaving *saving, PulsarPass *pass, bool at_once, PulsarError *error)
{
	PulsarSubscription *subscription = saving->subscription;
	bool ok = true;
	uint64 request;
	uint64 answered;
	TimestampTz due;
	bool behind;
	bool served;

	LWLockAcquire(&subscription->lock, LW_SHARED);
	request = subscription->save_requested;
	answered = subscription->save_answered;
	behind = pulsar_saved_state_is_behind(subscription);
	served = subscription->served;
	due = TimestampTzPlusMilliseconds(saving->next_at,
									  subscription->dead_letter_pending ? DEAD_LETTER_MS : 0);
	LWLockRelease(&subscription->lock);

	/* What changes behind a save that is under way is left to the next. */
	saving->under_way &= served && !at_once;
	if (!saving->under_way && behind && served &&
		(at_once || request != answered || pulsar_due(pass, due)))
		*saving = (PulsarSaving){subscription, .under_way = true, .request = request,
								 .position = PULSAR_FIRST_POSITION};
	if (saving->under_way)
	{
		ok = go_on(saving, at_once, error);
		if (ok && (saving->under_way || saving->request != request))
			pulsar_again_in(pass, 0);
		if (!ok || (!saving->under_way && saving->request != answered))
			answer(subscription, ok ? saving->request : request, ok);
	}
	else if (request != answered)
		answer(subscription, request, !behind);
	return ok;
}
