/*
 * pipe_assignment.c
 *	  A pipe in shared memory, and its assignment to a pipe worker.
 */
#include "postgres.h"

#include "storage/proc.h"

#include "base/clock.h"
#include "compat.h"
#include "ipc/bgworker.h"
#include "queue/invariants.h"
#include "queue/lease.h"
#include "queue/pipe_assignment.h"
#include "queue/window.h"

/* A batch that has run for longer shows in pulsar.status. */
#define LONG_BATCH_MS 10000

/* One of a pipe's subscriptions, which it pins.  The subscription's lock guards "next". */
typedef struct Watch
{
	dsa_pointer next; /* in the subscription's "watches" */
	dsa_pointer subscription;
	Oid pipe;
} Watch;

/* A pipe's hash is its OID, so no two have the same. */
static PulsarPipeState *
find_pipe(Oid pipe)
{
	return pulsar_address(pulsar_set_lookup(&pulsar_database->pipes, pipe));
}

/*
 * Takes the database's lock, which the caller must release, and finds the pipe that is assigned to
 * "process".  Returns NULL if there is none, as when the worker has exited and so ended all
 * assignments.
 */
static PulsarPipeState *
lock_assigned_pipe(uint64 process, LWLockMode mode)
{
	const PulsarSharedSet *pipes = &pulsar_database->pipes;

	Assert(process != 0);
	LWLockAcquire(&pulsar_database->lock, mode);
	for (int i = 0; i < pipes->counts[PULSAR_ACTIVE]; i++)
	{
		PulsarPipeState *state = pulsar_set_member(pipes, PULSAR_ACTIVE, i);

		if (state->process == process)
			return state;
	}
	return NULL;
}

static PulsarSubscription *
subscription_at(dsa_pointer watches, int index)
{
	return pulsar_address(((Watch *) pulsar_address(watches))[index].subscription);
}

/* Returns a new array of Watch. */
static dsa_pointer
begin_watches(Oid pipe, const List *subscriptions)
{
	dsa_pointer watches =
		dsa_allocate(pulsar_area, Max(list_length(subscriptions), 1) * sizeof(Watch));

	for (int i = 0; i < list_length(subscriptions); i++)
	{
		PulsarSubscription *subscription = list_nth(subscriptions, i);
		Watch *watch = (Watch *) pulsar_address(watches) + i;
		bool first;

		pulsar_member_pin(&subscription->member);
		LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
		*watch = (Watch){subscription->watches, subscription->member.self, pipe};
		subscription->watches = watches + i * sizeof(Watch);
		first = !DsaPointerIsValid(watch->next);
		LWLockRelease(&subscription->lock);
		if (first)
			pulsar_alert_feeder(subscription);
	}
	return watches;
}

static void
end_watches(dsa_pointer watches, int count)
{
	TimestampTz now = GetCurrentTimestamp();

	for (int i = 0; i < count; i++)
	{
		PulsarSubscription *subscription = subscription_at(watches, i);
		dsa_pointer *link = &subscription->watches;
		bool last;

		LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
		while (*link != watches + i * sizeof(Watch))
			link = &((Watch *) pulsar_address(*link))->next;
		*link = ((Watch *) pulsar_address(*link))->next;
		last = !DsaPointerIsValid(subscription->watches);
		subscription->used_at = now;
		LWLockRelease(&subscription->lock);
		if (last)
			pulsar_alert_feeder(subscription);
		pulsar_member_unpin(&subscription->member);
	}
	if (DsaPointerIsValid(watches))
		dsa_free(pulsar_area, watches);
}

PulsarPipeState *
pulsar_pipe_state(Oid pipe, const char *name)
{
	PulsarPipeState *state = find_pipe(pipe);

	if (state)
		return state;
	state = pulsar_set_add(&pulsar_database->pipes, pipe, sizeof(PulsarPipeState));
	state->assignment.pipe = pipe;
	strlcpy(state->assignment.name, name, sizeof(state->assignment.name));
	return state;
}

void
pulsar_pipe_set_process(PulsarPipeState *state, uint64 process)
{
	Assert(LWLockHeldByMeInMode(&pulsar_database->lock, LW_EXCLUSIVE));
	state->process = process;
	pulsar_set_mark(&pulsar_database->pipes, PULSAR_ACTIVE, &state->member, process != 0);
}

void
pulsar_pipe_state_free(PulsarPipeState *state)
{
	Assert(state->process == 0);
	end_watches(state->watches, state->count);
	LWLockAcquire(&pulsar_database->lock, LW_EXCLUSIVE);
	pulsar_set_remove(&pulsar_database->pipes, &state->member);
	LWLockRelease(&pulsar_database->lock);
}

void
pulsar_pipe_state_clear(PulsarMember *member)
{
	if (DsaPointerIsValid(((PulsarPipeState *) member)->watches))
		dsa_free(pulsar_area, ((PulsarPipeState *) member)->watches);
}

/* The caller holds the subscription's lock exclusively. */
static bool
may_have_message(PulsarSubscription *subscription)
{
	if (!pulsar_subscription_is_current(subscription) || subscription->dead_letter_pending)
		return false;
	for (int i = 0; i < pulsar_loaded_partitions(subscription); i++)
	{
		if (pulsar_window_first_free(pulsar_partition_by_index(subscription, i)) != NULL)
			return true;
	}
	return false;
}

static bool
poll_subscription(PulsarSubscription *subscription)
{
	bool any;

	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	any = may_have_message(subscription);
	LWLockRelease(&subscription->lock);
	return any;
}

List *
pulsar_pipes_to_serve(PulsarSubscription *subscription)
{
	List *pipes = NIL;

	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	if (DsaPointerIsValid(subscription->watches) && may_have_message(subscription))
	{
		pulsar_foreach_shared(Watch, watch, subscription->watches)
			pipes = lappend_oid(pipes, watch->pipe);
	}
	LWLockRelease(&subscription->lock);
	return pipes;
}

PulsarHealth
pulsar_pipe_health(Oid pipe)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz started_at = now;
	PulsarHealth health = {0};
	const PulsarPipeState *state;

	LWLockAcquire(&pulsar_database->lock, LW_SHARED);
	if ((state = find_pipe(pipe)) != NULL)
	{
		health = state->assignment.health;
		started_at = state->process != 0 ? state->batch_started_at : now;
	}
	LWLockRelease(&pulsar_database->lock);

	if (TimestampDifferenceExceeds(started_at, now, LONG_BATCH_MS))
	{
		pulsar_set_transient_error(&health.error, ERRCODE_OBJECT_IN_USE,
								   "its batch has been running for %ld s",
								   TimestampDifferenceMilliseconds(started_at, now) / 1000);
		health.error_at = now;
		if (health.failing_since == 0)
			health.failing_since = started_at;
	}
	return health;
}

bool
pulsar_assignment_begin(uint64 process, PulsarPipeAssignment *assignment)
{
	const PulsarPipeState *state = lock_assigned_pipe(process, LW_SHARED);

	if (state)
		*assignment = state->assignment;
	LWLockRelease(&pulsar_database->lock);
	return state != NULL;
}

List *
pulsar_assignment_watched(uint64 process)
{
	List *subscriptions = NIL;

	for (bool more = true; more;)
	{
		const PulsarPipeState *state = lock_assigned_pipe(process, LW_SHARED);
		int index = list_length(subscriptions);

		if ((more = state && index < state->count))
		{
			PulsarSubscription *subscription = subscription_at(state->watches, index);

			pulsar_member_use(&subscription->member);
			subscriptions = lappend(subscriptions, subscription);
			more = index + 1 < state->count;
		}
		LWLockRelease(&pulsar_database->lock);
	}
	return subscriptions;
}

static bool
same_pointers(const List *a, const List *b)
{
	bool same = list_length(a) == list_length(b);

	for (int i = 0; same && i < list_length(a); i++)
		same = list_nth(a, i) == list_nth(b, i);
	return same;
}

void
pulsar_assignment_watch(uint64 process, const List *subscriptions)
{
	int count = list_length(subscriptions);
	PulsarPipeAssignment assignment;
	PulsarPipeState *state;
	dsa_pointer watches;

	if (same_pointers(pulsar_assignment_watched(process), subscriptions) ||
		!pulsar_assignment_begin(process, &assignment))
		return;

	/* The new watches begin before the old ones end, so that no feeder detaches in between. */
	watches = begin_watches(assignment.pipe, subscriptions);
	if ((state = lock_assigned_pipe(process, LW_EXCLUSIVE)) != NULL)
	{
		dsa_pointer old = state->watches;

		state->watches = watches;
		watches = old;
		count = state->count;
		state->count = list_length(subscriptions);
	}
	LWLockRelease(&pulsar_database->lock);
	end_watches(watches, count);
	pulsar_wake_worker();
}

bool
pulsar_assignment_continue(uint64 process, const PulsarPipeAssignment *assignment, bool eager)
{
	List *subscriptions = pulsar_assignment_watched(process);
	PulsarPipeState *state = lock_assigned_pipe(process, LW_EXCLUSIVE);
	bool has_message = false;
	bool continues;

	/* The dispatcher sets the flag again for a message that comes after we have looked. */
	if (state)
		state->has_message = false;
	LWLockRelease(&pulsar_database->lock);
	for (int i = 0; !has_message && i < list_length(subscriptions); i++)
		has_message = poll_subscription(list_nth(subscriptions, i));
	list_free(subscriptions);

	state = lock_assigned_pipe(process, LW_EXCLUSIVE);
	continues = state && has_message && eager && !state->yield;
	if (state)
	{
		state->assignment = *assignment;
		state->has_message |= has_message;
	}
	if (continues)
		state->batch_started_at = GetCurrentTimestamp();
	if (state && !continues)
		pulsar_pipe_set_process(state, 0);
	LWLockRelease(&pulsar_database->lock);
	return continues;
}

void
pulsar_assignment_note_progress(uint64 process)
{
	PulsarPipeState *state = lock_assigned_pipe(process, LW_EXCLUSIVE);

	if (state)
		state->batch_started_at = GetCurrentTimestamp();
	LWLockRelease(&pulsar_database->lock);
}

/* Sets the batch limit of the ranges of a partition that pass the filter.  May yield. */
static void
set_partition_limits(PulsarSubscription *subscription, int index,
					 const PulsarDeliveryFilter *filter, int limit, int *visited)
{
	PulsarPosition position = PULSAR_FIRST_POSITION;

	while (index < pulsar_loaded_partitions(subscription))
	{
		PulsarDeliveryRanges *deliveries =
			pulsar_partition_ack_state(pulsar_partition_by_index(subscription, index)).deliveries;
		const PulsarDeliveryRange *found = pulsar_deliveries_find(deliveries, filter, position);
		PulsarDeliveryRange delivery;

		if (found == NULL)
			return;
		delivery = *found;
		delivery.batch_limit = limit;
		position = delivery.range.end;
		if (delivery.state != PULSAR_RETURNED || !delivery.suspect || pulsar_lease_blameless)
			(void) pulsar_deliveries_put(deliveries, &delivery);
		pulsar_subscription_visit(subscription, visited, 1);
	}
}

/* A filter for what this transaction holds, at any level. */
static PulsarDeliveryFilter
held_here(void)
{
	return pulsar_held_by((PulsarLeaseHolder){.process = MyProcNumber});
}

static void
set_batch_limits(uint64 process, PulsarDeliveryFilter filter, int limit)
{
	ListCell *cell;

	foreach(cell, pulsar_assignment_watched(process))
	{
		PulsarSubscription *subscription = lfirst(cell);
		int visited = 0;

		LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
		for (int i = 0; i < pulsar_loaded_partitions(subscription); i++)
			set_partition_limits(subscription, i, &filter, limit, &visited);
		LWLockRelease(&subscription->lock);
	}
}

void
pulsar_assignment_halve(uint64 process, int64 failed)
{
	set_batch_limits(process, held_here(), (int) Min((failed + 1) / 2, PG_INT32_MAX));
}

void
pulsar_assignment_lift_batch_limits(uint64 process)
{
	set_batch_limits(process, (PulsarDeliveryFilter){PULSAR_KIND_LIMITED}, 0);
}

/*
 * The abort has already counted the redelivery, so this keeps the count.  The message's key is not
 * known here, so where order is promised it blocks all later messages of its partition.
 */
static PulsarDeliveryRange
start_backoff(PulsarDeliveryRange delivery, PulsarSubscriptionOptions options)
{
	int redeliveries = delivery.redeliveries;

	options.max_redeliveries = -1;
	delivery.redeliveries = redeliveries - 1;
	delivery =
		pulsar_rules_nack(delivery, &options, pulsar_to_unix_ms(GetCurrentTimestamp()), -1, false);
	delivery.redeliveries = redeliveries;
	delivery.keyed = false;
	return delivery;
}

/* The subscription's policies say how long the backoff lasts, unless "until" is not 0. */
static PulsarDeliveryRange
back_off(PulsarSubscription *subscription, int partition, PulsarRange message, int64 until,
		 bool aside)
{
	PulsarPartition *state;
	PulsarDeliveryRange delivery = {0};

	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	if ((state = pulsar_partition_by_number(subscription, partition)) != NULL)
	{
		PulsarAckState ack_state = pulsar_partition_reserve(state);

		delivery = pulsar_rules_lookup(ack_state, message);
		if (delivery.state == PULSAR_RETURNED)
		{
			delivery = start_backoff(delivery, subscription->options);
			if (until != 0)
				delivery.holder.until = until;
			delivery.aside = aside || subscription->options.type == PULSAR_SHARED;
			pulsar_rules_store(ack_state, delivery);
		}
	}
	pulsar_subscription_check(subscription);
	LWLockRelease(&subscription->lock);
	pulsar_alert_feeder(subscription);
	return delivery;
}

PulsarDeliveryRange
pulsar_assignment_back_off(PulsarSubscription *subscription, int partition, PulsarRange message)
{
	return back_off(subscription, partition, message, 0, false);
}

bool
pulsar_assignment_defer(PulsarSubscription *subscription, int partition, PulsarRange message,
						int64 until, bool aside)
{
	return back_off(subscription, partition, message, until, aside).state == PULSAR_IN_BACKOFF;
}

PulsarFailures
pulsar_count_failures(PulsarSubscription *subscription)
{
	PulsarDeliveryFilter own = held_here();
	PulsarFailures failures = {0};

	own.kinds = PULSAR_KIND_FAILED;
	LWLockAcquire(&subscription->lock, LW_SHARED);
	for (int i = 0; i < pulsar_loaded_partitions(subscription); i++)
	{
		const PulsarDeliveryRanges *deliveries =
			pulsar_partition_ack_state(pulsar_partition_by_index(subscription, i)).deliveries;

		failures.unsettled += pulsar_deliveries_count(deliveries, PULSAR_KIND_FAILED);
		failures.aside += pulsar_deliveries_count(deliveries, PULSAR_KIND_ASIDE);
		failures.in_backoff +=
			pulsar_deliveries_count(deliveries, PULSAR_STATE_BIT(PULSAR_IN_BACKOFF));
		pulsar_foreach_delivery(delivery, deliveries, &own, PULSAR_FIRST_POSITION)
		{
			failures.unsettled--;
			failures.aside -= delivery->aside;
		}
	}
	LWLockRelease(&subscription->lock);
	return failures;
}
