/*
 * walk.c
 *	  Reading a topic, or a subscription's backlog, one partition after another.
 *
 * The backend reads the log itself, so this needs no worker and works on a standby.  A backlog is
 * what a reader gives from the subscription's floor, less what is acknowledged above it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "api/flush.h"
#include "api/walk.h"
#include "log/wait.h"
#include "queue/lease.h"
#include "store/clock.h"

#define ACTION "read topic"
#define READ_AHEAD (2 * 1024 * 1024)

/* While entries are at hand, how many bytes may pass before we see to the connection. */
#define POLL_EVERY (256 * 1024)

struct PulsarWalk
{
	MemoryContext context;
	MemoryContext partition_context;
	MemoryContext entry_context;
	PulsarTarget target;
	PulsarLogTopic *topic;
	PulsarSubscription *redeliveries; /* where to look them up, if they are wanted */
	int64 due_by;					  /* Unix ms */
	int next_index;

	int partition;
	PulsarStream *stream;
	PulsarRanges *gone;	  /* NULL for a topic */
	PulsarPosition until; /* all from the last message to here is in "gone", or none is */
	bool in_gone;
	int64 unpolled;

	PulsarEntry *entry;
	PulsarReceived received;
};

static void
await_outbox(const PulsarTarget *target)
{
	PulsarError reason;

	if (pulsar_await_shipping(target, &reason))
		return;
	if (!reason.lasting)
		pulsar_give_up(&reason, ACTION, target->topic.full);
	ereport(WARNING, errcode(reason.sqlstate),
			errmsg("topic \"%s\" has committed messages that are not yet sent", target->topic.full),
			errdetail("They are left out, because %s.", pulsar_error_text(&reason)));
}

PulsarWalk *
pulsar_walk_begin(const PulsarTarget *target, int flags)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar walk", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	PulsarWalk *walk = palloc0(sizeof(PulsarWalk));

	walk->context = context;
	walk->partition_context =
		AllocSetContextCreate(context, "pulsar partition", ALLOCSET_DEFAULT_SIZES);
	walk->entry_context = AllocSetContextCreate(context, "pulsar entry", ALLOCSET_DEFAULT_SIZES);
	walk->target = *target;
	walk->due_by =
		flags & PULSAR_WALK_DELAYED ? PG_INT64_MAX : pulsar_to_unix_ms(GetCurrentTimestamp());
	if ((flags & PULSAR_WALK_REDELIVERIES) && target->subscription)
		walk->redeliveries = pulsar_subscription_find(pulsar_target_subscription(target), false);

	await_outbox(target);
	walk->topic = pulsar_log_topic(pulsar_log_open(target->server), target->topic.full,
								   target->subscription, false);
	pulsar_log_await_topic(walk->topic, ACTION);
	if (target->topic.partition >= walk->topic->partitions)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("topic \"%s\" has no partition %d", target->topic.full,
					   target->topic.partition));
	walk->next_index = Max(target->topic.partition, 0);
	MemoryContextSwitchTo(caller);
	return walk;
}

void
pulsar_walk_end(PulsarWalk *walk)
{
	MemoryContextDelete(walk->context);
}

/* Shared memory comes first: reading the rows would make serializable consumers conflict. */
PulsarRanges *
pulsar_consumed(const PulsarTarget *target, int partition)
{
	PulsarSubscriptionName name = pulsar_target_subscription(target);
	PulsarSubscription *subscription = pulsar_subscription_find(name, false);
	PulsarRanges *consumed = pulsar_ranges_create();

	if (subscription && pulsar_lease_gone(subscription, partition, &consumed))
		return consumed;
	return pulsar_cursor_read(name, partition, false).done;
}

static bool
open_partition(PulsarWalk *walk)
{
	const PulsarTarget *target = &walk->target;
	int partitions = walk->topic->partitions;
	PulsarPosition start = PULSAR_FIRST_POSITION;
	bool uncommitted;

	if (walk->next_index >= pulsar_partition_count(partitions) ||
		(target->topic.partition >= 0 && walk->next_index > target->topic.partition))
		return false;
	walk->partition = pulsar_partition_at(partitions, walk->next_index++);

	MemoryContextReset(walk->partition_context);
	MemoryContextSwitchTo(walk->partition_context);
	if (target->subscription)
	{
		walk->gone = pulsar_consumed(target, walk->partition);
		walk->until = PULSAR_FIRST_POSITION;
		if (!pulsar_log_acknowledged(walk->topic, walk->partition, &walk->gone) &&
			!pulsar_subscription_recorded(pulsar_target_subscription(target), &uncommitted))
			pulsar_no_subscription(target->topic.full, target->subscription);
		start = pulsar_ranges_floor(walk->gone);
	}
	walk->stream = pulsar_log_reader(walk->topic, walk->partition, start);
	MemoryContextSwitchTo(walk->entry_context);
	return true;
}

/* Asks for more before we run dry, so that the broker reads while we decode. */
static void
keep_flowing(PulsarWalk *walk, int bytes)
{
	walk->unpolled += bytes;
	if (walk->unpolled < (int64) POLL_EVERY)
		return;
	walk->unpolled = 0;
	walk->stream->poll(walk->stream, READ_AHEAD);
	pulsar_log_flush(walk->topic->log);
}

static bool
wanted(const PulsarWalk *walk, const PulsarEntry *entry)
{
	return walk->gone == NULL ||
		   (entry->info.deliver_at <= walk->due_by &&
			!pulsar_ranges_cover(walk->gone, pulsar_entry_start(entry->ledger, entry->id),
								 pulsar_entry_end(entry->ledger, entry->id)));
}

/* The entry context is current. */
static bool
next_entry(PulsarWalk *walk)
{
	walk->received.entry = NULL;
	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		if (walk->entry)
			pfree(walk->entry);
		walk->entry = NULL;
		MemoryContextReset(walk->entry_context);

		if (walk->stream == NULL && !open_partition(walk))
			return false;
		walk->entry = pulsar_log_read(walk->topic, walk->stream, READ_AHEAD);
		if (walk->entry == NULL)
		{
			walk->stream->close(walk->stream);
			walk->stream = NULL;
			continue;
		}
		keep_flowing(walk, walk->entry->data.size);
		if (wanted(walk, walk->entry))
		{
			pulsar_received_open(&walk->received, walk->partition, walk->entry);
			return true;
		}
	}
}

static bool
is_gone(PulsarWalk *walk, PulsarPosition position)
{
	if (!pulsar_before(position, walk->until))
		walk->in_gone = pulsar_ranges_at(walk->gone, position, &walk->until) != 0;
	return walk->in_gone;
}

const PulsarReceived *
pulsar_walk_next(PulsarWalk *walk)
{
	PulsarReceived *received = &walk->received;

	for (;;)
	{
		if (!pulsar_received_next(received))
		{
			MemoryContext caller = MemoryContextSwitchTo(walk->entry_context);
			bool more = next_entry(walk);

			MemoryContextSwitchTo(caller);
			if (!more)
				return NULL;
		}
		else if (!received->message.compacted_out &&
				 (walk->gone == NULL || !is_gone(walk, pulsar_received_range(received).start)))
			break;
	}
	if (walk->redeliveries)
		received->redeliveries = pulsar_lease_redeliveries(walk->redeliveries, walk->partition,
														   pulsar_received_range(received).start);
	return received;
}
