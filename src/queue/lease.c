/*
 * lease.c
 *	  The messages that this backend's transaction has taken.
 *
 * A lease exists only in shared memory.  At pre-commit the leased ranges are inserted as cursor
 * rows, and once the commit is visible they are marked done.  A crash in between loses shared
 * memory too, and the rows then decide.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "queue/lease.h"
#include "queue/window.h"
#include "store/clock.h"
#include "store/process.h"

/* How much one take copies while it holds the lock. */
#define TAKE_BYTES (256 * 1024)
#define TAKE_ENTRIES 1000

/* Bounds what scattered DELETEs can cost in shared memory and in cursor rows. */
#define MAX_RANGES 250000

/* This transaction's leases on a subscription, at one level.  Deeper ones come first in the list.
 */
typedef struct Hold
{
	struct Hold *next;
	PulsarSubscription *subscription;
	int level;
	int64 messages;
} Hold;

static Hold *holds; /* in TopTransactionContext */
static FullTransactionId committer;

static PulsarHolder
holder_at(int level)
{
	return (PulsarHolder){MyProcNumber, level};
}

/* The first hold on "subscription" from "from" on. */
static Hold *
find_hold(Hold *from, const PulsarSubscription *subscription)
{
	while (from && from->subscription != subscription)
		from = from->next;
	return from;
}

bool
pulsar_lease_any(void)
{
	return holds != NULL;
}

static void
check_range_count(const PulsarSubscription *subscription, const PulsarPartition *partition)
{
	int limit = Max(MAX_RANGES / pulsar_partition_count(subscription->partitions), 1000);

	if (pulsar_partition_ranges(partition)->count >= limit)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("too many gaps between the acknowledged messages of subscription \"%s\"",
					   subscription->name),
				errdetail("A partition of its topic can have %d.", limit),
				errhint("Consume or delete the older messages first."));
}

/* The caller holds the lock.  If this raises an error, nothing has changed. */
static void
lease(PulsarSubscription *subscription, PulsarPartition *partition, PulsarRange range, int messages,
	  int64 publish_time)
{
	int level = GetCurrentTransactionNestLevel();
	PulsarRanges *ranges = pulsar_partition_grow(partition);
	Hold *hold = find_hold(holds, subscription);

	if (level > PULSAR_MAX_LEASE_LEVEL)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("cannot consume under more than %d savepoints", PULSAR_MAX_LEASE_LEVEL));
	if (hold == NULL || hold->level != level)
	{
		bool first = hold == NULL;

		hold = MemoryContextAlloc(TopTransactionContext, sizeof(Hold));
		*hold = (Hold){holds, subscription, level, 0};
		holds = hold;
		subscription->holders += first;
	}
	pulsar_rules_lease(ranges, range, holder_at(level));
	hold->messages += messages;
	subscription->leased += messages;
	partition->publish_time = Max(partition->publish_time, publish_time);
}

/*
 * A statement's snapshot can be older than the messages that it is given.  If it cannot see what
 * the previous consumer did, it could apply message 2 to a row that message 1 has yet to insert.
 */
static bool
sees_last_commit(const PulsarPartition *partition)
{
	FullTransactionId last = partition->last_committer;

	return !FullTransactionIdIsValid(last) ||
		   ReadNextFullTransactionId().value - last.value > PG_INT32_MAX ||
		   !XidInMVCCSnapshot(XidFromFullTransactionId(last), GetActiveSnapshot());
}

static PulsarPortion *
copy_portion(const PulsarSlot *slot, PulsarRange run, int64 limit)
{
	PulsarPortion *portion = palloc(sizeof(PulsarPortion) + (slot->resident ? slot->size : 0));
	int end = pulsar_index_in(run.end, slot->ledger, slot->id, slot->info.messages);

	*portion = (PulsarPortion){
		.entry = {.ledger = slot->ledger, .id = slot->id, .info = slot->info},
		.first = run.start.index,
		.end = (int) Min(end, run.start.index + Min(limit, PG_INT32_MAX)),
		.redeliveries = pulsar_rules_redeliveries(run.tag),
	};
	if (slot->resident)
		portion->entry.data = pulsar_bytes(memcpy(portion + 1, slot->data, slot->size), slot->size);
	return portion;
}

/* Returns whether the feeder could now fetch more. */
static bool
take_from(PulsarSubscription *subscription, int index, int64 limit, int64 now, PulsarTake *take)
{
	PulsarPartition *partition = pulsar_subscription_partition(subscription, index);
	int64 bytes = 0;
	PulsarRange run;
	PulsarSlot *slot = pulsar_window_first_free(partition, now, &run);

	if (slot && !sees_last_commit(partition))
	{
		take->unseen = true;
		return false;
	}

	while (slot && take->messages < limit && bytes < (int64) TAKE_BYTES &&
		   list_length(take->portions) < TAKE_ENTRIES)
	{
		PulsarPortion *portion = copy_portion(slot, run, limit - take->messages);

		portion->partition = pulsar_partition_at(subscription->partitions, index);
		take->portions = lappend(take->portions, portion);
		run.end =
			pulsar_message_position(slot->ledger, slot->id, portion->end, slot->info.messages);
		lease(subscription, partition, run, portion->end - portion->first, slot->info.publish_time);
		subscription->consumer = MyProcNumber + 1;
		take->messages += portion->end - portion->first;
		bytes += slot->size;
		slot = pulsar_window_first_free(partition, now, &run);
	}

	if (partition->window.next_due != 0 &&
		(take->next_due == 0 || partition->window.next_due < take->next_due))
		take->next_due = partition->window.next_due;
	return take->messages > 0 && take->messages < limit &&
		   partition->window.bytes > pulsar_window_share(subscription) / 2;
}

PulsarTake
pulsar_lease_take(PulsarSubscription *subscription, int64 limit)
{
	TimestampTz now = GetCurrentTimestamp();
	int others;
	bool hungry = false;
	PulsarTake take = {0};

	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	subscription->used_at = now;
	take.answered = subscription->sync_answered;

	/* Those who only delete do not stop a transaction that has begun to consume. */
	others = subscription->holders - (find_hold(holds, subscription) != NULL);
	take.busy = others > 0 && subscription->consumer != MyProcNumber + 1;

	for (int i = 0, width = pulsar_subscription_width(subscription);
		 i < width && !take.busy && take.portions == NIL; i++)
		hungry = take_from(subscription, (int) (subscription->rotation++ % width), limit,
						   pulsar_to_unix_ms(now), &take);
	subscription->takes += take.portions != NIL;
	LWLockRelease(&subscription->lock);

	if (hungry)
		pulsar_wake_worker();
	return take;
}

bool
pulsar_lease_claim(PulsarSubscription *subscription, int partition, PulsarRange message,
				   int64 publish_time)
{
	PulsarPartition *state;
	bool claimed;

	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	if ((state = pulsar_subscription_numbered(subscription, partition)) == NULL)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the partitions of topic \"%s\" changed concurrently", subscription->topic));

	claimed = pulsar_rules_first_free(pulsar_partition_ranges(state), &message);
	if (claimed)
	{
		check_range_count(subscription, state);
		lease(subscription, state, message, 1, publish_time);
	}
	LWLockRelease(&subscription->lock);
	return claimed;
}

bool
pulsar_lease_gone(PulsarSubscription *subscription, int partition, PulsarRanges **gone)
{
	PulsarPartition *state;

	LWLockAcquire(&subscription->lock, LW_SHARED);
	if ((state = pulsar_subscription_numbered(subscription, partition)) != NULL)
		pulsar_rules_collect(pulsar_partition_ranges(state), MyProcNumber, true, gone);
	LWLockRelease(&subscription->lock);
	return state != NULL;
}

int
pulsar_lease_redeliveries(PulsarSubscription *subscription, int partition, PulsarPosition position)
{
	PulsarPartition *state;
	uint64 tag = 0;

	LWLockAcquire(&subscription->lock, LW_SHARED);
	if ((state = pulsar_subscription_numbered(subscription, partition)) != NULL)
		tag = pulsar_ranges_at(pulsar_partition_ranges(state), position, &position);
	LWLockRelease(&subscription->lock);
	return pulsar_rules_redeliveries(tag);
}

static void
insert_cursor_rows(PulsarSubscription *subscription)
{
	PulsarCursor cursor = {pulsar_ranges_create(), 0};

	for (int i = 0;; i++)
	{
		PulsarPartition *partition;
		int number;

		LWLockAcquire(&subscription->lock, LW_SHARED);
		if (i >= pulsar_subscription_width(subscription))
			break;
		partition = pulsar_subscription_partition(subscription, i);
		number = pulsar_partition_at(subscription->partitions, i);
		cursor.done->count = 0;
		cursor.publish_time = partition->publish_time;
		pulsar_rules_collect(pulsar_partition_ranges(partition), MyProcNumber, false, &cursor.done);
		LWLockRelease(&subscription->lock);

		if (cursor.done->count > 0)
			pulsar_cursor_insert(pulsar_subscription_name(subscription), number, &cursor, false);
	}
	LWLockRelease(&subscription->lock);
	pfree(cursor.done);
}

void
pulsar_lease_pre_commit(void)
{
	for (Hold *hold = holds; hold; hold = hold->next)
		insert_cursor_rows(hold->subscription);
	committer = GetTopFullTransactionIdIfAny();
}

/* Ends the first hold, with the subscription's lock held, and releases that. */
static void
end_hold(void)
{
	Hold *hold = holds;
	PulsarSubscription *subscription = hold->subscription;

	holds = hold->next;
	subscription->leased -= hold->messages;
	subscription->takes++;
	if (find_hold(holds, subscription) == NULL)
	{
		subscription->holders--;
		if (subscription->consumer == MyProcNumber + 1)
			subscription->consumer = 0;
	}
	LWLockRelease(&subscription->lock);
	ConditionVariableBroadcast(&subscription->changed);
	pfree(hold);
}

void
pulsar_lease_commit(void)
{
	if (holds == NULL)
		return;
	while (holds)
	{
		PulsarSubscription *subscription = holds->subscription;

		LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
		subscription->commits++;
		subscription->commit_lsn = Max(subscription->commit_lsn, XactLastCommitEnd);
		subscription->progress.total_messages += holds->messages;
		subscription->progress.progress_at = subscription->used_at = GetCurrentTimestamp();
		for (int i = 0; i < pulsar_subscription_width(subscription); i++)
		{
			PulsarPartition *partition = pulsar_subscription_partition(subscription, i);

			if (pulsar_rules_commit(pulsar_partition_ranges(partition), holder_at(0)))
			{
				partition->last_committer = committer;
				partition->commits = subscription->commits;
			}
		}
		end_hold();
	}
	pulsar_wake_worker();
}

void
pulsar_lease_subcommit(int level)
{
	for (Hold **link = &holds; *link && (*link)->level == level;)
	{
		Hold *hold = *link;
		PulsarSubscription *subscription = hold->subscription;
		Hold *parent = find_hold(hold->next, subscription);

		LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
		for (int i = 0; i < pulsar_subscription_width(subscription); i++)
			pulsar_rules_hand_up(
				pulsar_partition_ranges(pulsar_subscription_partition(subscription, i)),
				holder_at(level));
		LWLockRelease(&subscription->lock);

		if (parent && parent->level == level - 1)
		{
			parent->messages += hold->messages;
			*link = hold->next;
			pfree(hold);
		}
		else
		{
			hold->level--;
			link = &hold->next;
		}
	}
}

void
pulsar_lease_abort(int level)
{
	bool stale = false;

	while (holds && holds->level >= level)
	{
		PulsarSubscription *subscription = holds->subscription;

		LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
		for (int i = 0; i < pulsar_subscription_width(subscription); i++)
		{
			PulsarPartition *partition = pulsar_subscription_partition(subscription, i);

			if (pulsar_rules_release(pulsar_partition_ranges(partition), holder_at(level)))
				pulsar_window_reopen(&partition->window);
			stale |= partition->window.stale;
		}
		end_hold();
	}
	if (stale)
		pulsar_wake_worker();
}
