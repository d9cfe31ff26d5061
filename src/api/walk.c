/*
 * walk.c
 *	  Reading topics, or a subscription's backlog, one partition after another.
 *
 * The backend reads the log itself, so this needs no worker and works on a standby.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "api/flush.h"
#include "api/leg.h"
#include "log/wait.h"
#include "queue/lease.h"
#include "store/clock.h"

#define ACTION "read topic"
#define READ_AHEAD (2 * 1024 * 1024)
#define FOLLOW_AHEAD (64 * 1024) /* for each partition */

/* While entries are at hand, how many bytes may pass before we see to the connection. */
#define POLL_EVERY (256 * 1024)

#define STANDBY_POLL_MS 20 /* replay wakes no one */
#define PATTERN_MS 1000	   /* until a new walk, for new topics */

struct PulsarWalk
{
	MemoryContext context;
	MemoryContext entry_context;
	PulsarWalkOptions options;
	PulsarLog *log;
	bool pattern;
	List *legs;
	int at; /* the index of the present one */
	bool following;
	int64 unpolled;

	PulsarEntry *entry;
	PulsarReceived received;
};

static void
await_outbox(const PulsarSelection *selection)
{
	PulsarError reason;

	if (pulsar_await_shipping(selection, &reason))
		return;
	if (!reason.lasting)
		pulsar_give_up(&reason, ACTION, pulsar_selection_text(selection));
	ereport(WARNING, errcode(reason.sqlstate),
			errmsg("topic \"%s\" has committed messages that are not yet sent",
				   pulsar_selection_text(selection)),
			errdetail("They are left out, because %s.", pulsar_error_text(&reason)));
}

static void
add_legs(PulsarWalk *walk, const PulsarTarget *target)
{
	PulsarLogTopic *topic =
		pulsar_log_topic(walk->log, target->topic.full, target->subscription, false);
	int only = target->topic.partition;

	pulsar_log_await_topic(topic, ACTION);
	pulsar_check_partition(target, topic->partitions);
	if (walk->options.after)
		pulsar_check_id_fits(target, topic->partitions, *walk->options.after);

	for (int i = Max(only, 0);
		 i < (only >= 0 ? only + 1 : pulsar_partition_count(topic->partitions)); i++)
	{
		PulsarLeg *leg = palloc(sizeof(PulsarLeg));

		*leg =
			(PulsarLeg){&walk->options, target, topic, pulsar_partition_at(topic->partitions, i)};
		walk->legs = lappend(walk->legs, leg);
	}
}

PulsarWalk *
pulsar_walk_begin(const PulsarSelection *selection, PulsarWalkOptions options)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar walk", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	PulsarWalk *walk = palloc0(sizeof(PulsarWalk));
	List *targets;
	ListCell *cell;

	walk->context = context;
	walk->entry_context = AllocSetContextCreate(context, "pulsar entry", ALLOCSET_DEFAULT_SIZES);
	walk->options = options;
	walk->pattern = pulsar_selection_has_pattern(selection);
	if (options.after)
		pulsar_require_one_topic(selection);

	await_outbox(selection);
	walk->log = pulsar_log_open(selection->server);
	targets = pulsar_selection_targets(selection, walk->log);
	foreach(cell, targets)
		add_legs(walk, lfirst(cell));
	MemoryContextSwitchTo(caller);
	return walk;
}

void
pulsar_walk_end(PulsarWalk *walk)
{
	MemoryContextDelete(walk->context);
}

/* Asks for more before we run dry, so that the broker reads while we decode. */
static void
keep_flowing(PulsarWalk *walk, PulsarStream *stream, int bytes)
{
	walk->unpolled += bytes;
	if (walk->unpolled < (int64) POLL_EVERY)
		return;
	walk->unpolled = 0;
	stream->poll(stream, READ_AHEAD);
	pulsar_log_flush(walk->log);
}

static PulsarEntry *
read_leg(PulsarWalk *walk, PulsarLeg *leg)
{
	PulsarEntry *entry;

	if (walk->following)
		return leg->stream->next(leg->stream);
	if (leg->stream == NULL)
	{
		MemoryContextSwitchTo(walk->context);
		pulsar_leg_open(leg);
		MemoryContextSwitchTo(walk->entry_context);
	}
	if ((entry = pulsar_leg_read(leg, READ_AHEAD)) != NULL)
		keep_flowing(walk, leg->stream, entry->data.size);
	return entry;
}

/* Stands before the first message of the next entry that is wanted. */
static bool
next_entry(PulsarWalk *walk)
{
	MemoryContext caller = MemoryContextSwitchTo(walk->entry_context);

	walk->received.entry = NULL;
	while (walk->at < list_length(walk->legs) && walk->received.entry == NULL)
	{
		PulsarLeg *leg = list_nth(walk->legs, walk->at);

		CHECK_FOR_INTERRUPTS();
		if (walk->entry)
			pfree(walk->entry);
		walk->entry = NULL;
		MemoryContextReset(walk->entry_context);

		if ((walk->entry = read_leg(walk, leg)) == NULL)
			walk->at++;
		else if (pulsar_leg_wants_entry(leg, walk->entry))
			pulsar_received_open(&walk->received, leg->topic->name, leg->partition, walk->entry);
	}
	MemoryContextSwitchTo(caller);
	return walk->received.entry != NULL;
}

const PulsarReceived *
pulsar_walk_next(PulsarWalk *walk)
{
	PulsarReceived *received = &walk->received;
	const PulsarLeg *leg;

	do
	{
		while (!pulsar_received_next(received))
		{
			if (!next_entry(walk))
				return NULL;
		}
		leg = list_nth(walk->legs, walk->at);
	} while (!pulsar_leg_wants(leg, received));

	if (walk->options.redeliveries && leg->subscription)
		received->redeliveries =
			pulsar_lease_look_up(
				leg->subscription,
				(PulsarMessageId){leg->partition, pulsar_received_range(received).start})
				.redeliveries;
	return received;
}

/* Polls every leg, and brings "deadline" forward to when a new walk is due. */
static void
poll_legs(PulsarWalk *walk, TimestampTz since, TimestampTz *deadline)
{
	ListCell *cell;

	foreach(cell, walk->legs)
	{
		PulsarLeg *leg = lfirst(cell);
		const PulsarError *error = &leg->stream->error;
		TimestampTz due;

		leg->stream->poll(leg->stream, FOLLOW_AHEAD);
		if (!pulsar_failed(error))
			leg->well_at = GetCurrentTimestamp();
		else if (GetCurrentTimestamp() >=
				 pulsar_patience(walk->log->server, Max(since, leg->well_at), error))
			pulsar_give_up(error, ACTION, leg->topic->name);
		if (leg->next_due != 0 && !walk->options.from_end &&
			pulsar_from_unix_ms(leg->next_due, &due))
			*deadline = Min(*deadline, due);
	}
}

bool
pulsar_walk_follow(PulsarWalk *walk, TimestampTz deadline)
{
	MemoryContext caller = MemoryContextSwitchTo(walk->context);
	TimestampTz since = GetCurrentTimestamp();
	List *logs = list_make1(walk->log);
	ListCell *cell;

	if (walk->pattern && !walk->options.from_end)
		deadline = Min(deadline, TimestampTzPlusMilliseconds(since, PATTERN_MS));
	foreach(cell, walk->following ? NIL : walk->legs)
		pulsar_leg_follow(lfirst(cell));
	walk->following = true;

	for (;;)
	{
		TimestampTz now;

		/* The signal sets our latch, which is how the embedded engine's appends wake us. */
		ConditionVariablePrepareToSleep(&pulsar_database->shipped);
		MemoryContextSwitchTo(walk->entry_context);
		poll_legs(walk, since, &deadline);
		walk->at = 0;
		if (next_entry(walk) || (now = GetCurrentTimestamp()) >= deadline)
			break;
		pulsar_log_sleep(
			logs, Min(deadline, TimestampTzPlusMilliseconds(now, RecoveryInProgress()
																	 ? STANDBY_POLL_MS
																	 : PULSAR_WAITER_PULSE_MS)));
	}
	ConditionVariableCancelSleep();
	MemoryContextSwitchTo(caller);
	return walk->received.entry != NULL;
}
