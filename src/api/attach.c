/*
 * attach.c
 *	  A backend's dealings with the feeder of a subscription.
 */
#include "postgres.h"

#include "utils/wait_event.h"

#include "api/attach.h"
#include "api/flush.h"
#include "log/wait.h"
#include "store/process.h"

#define ACTION "consume from topic"

/* A broker may take this long to notice that our own previous connection is gone. */
#define BUSY_PATIENCE_MS 1500

/* Attaching would create a subscription on a broker, and reading must create nothing. */
static void
check_exists(const PulsarTarget *target)
{
	PulsarRanges *ignored;
	PulsarLogTopic *topic;
	bool uncommitted;

	if (pulsar_subscription_recorded(pulsar_target_subscription(target), &uncommitted))
	{
		if (uncommitted)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot consume subscription \"%s\" in the transaction that created it",
						   target->subscription),
					errhint("Commit first, so that the worker can see it."));
		return;
	}

	topic = pulsar_log_topic(pulsar_log_open(target->server), target->topic.full,
							 target->subscription, false);
	pulsar_log_await_topic(topic, ACTION);
	ignored = pulsar_ranges_create();
	if (!pulsar_log_acknowledged(topic, pulsar_partition_at(topic->partitions, 0), &ignored))
		pulsar_no_subscription(target->topic.full, target->subscription);
	pulsar_log_close(topic->log);
}

PulsarAttendance
pulsar_attend(const PulsarTarget *target)
{
	PulsarSubscriptionName name = pulsar_target_subscription(target);
	PulsarSubscription *subscription = pulsar_subscription_find(name, false);

	/* An unlocked read, since being wrong costs only a check. */
	if (subscription == NULL || !subscription->attached)
	{
		check_exists(target);
		subscription = pulsar_subscription_find(name, true);
	}
	return (PulsarAttendance){target, subscription, 0, GetCurrentTimestamp()};
}

void
pulsar_request_sync(PulsarAttendance *attendance)
{
	PulsarSubscription *subscription = attendance->subscription;

	attendance->since = GetCurrentTimestamp();
	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	subscription->used_at = attendance->since;
	attendance->request = ++subscription->sync_requested;
	LWLockRelease(&subscription->lock);
	pulsar_wake_worker();
}

bool
pulsar_feeder_lost(const PulsarAttendance *attendance, bool answered, bool hasty,
				   PulsarError *reason)
{
	PulsarSubscription *subscription = attendance->subscription;
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz since = attendance->since;
	bool fresh;

	pulsar_clear_error(reason);
	LWLockAcquire(&subscription->lock, LW_SHARED);
	if (pulsar_progress_stall(&subscription->progress))
		*reason = subscription->progress.error;
	since = Max(since, answered ? subscription->progress.failing_since : 0);
	fresh = subscription->sync_failed >= attendance->request;
	LWLockRelease(&subscription->lock);

	/* A lasting error from before we asked may have been mended since. */
	if (reason->lasting && !fresh)
		pulsar_clear_error(reason);
	if (!pulsar_failed(reason) && answered)
		return false;
	if (!pulsar_failed(reason) && pulsar_worker_stall(reason))
		reason->lasting = false; /* it may not be what holds us up */
	else if (pulsar_failed(reason) && hasty)
		return true;
	if (reason->sqlstate == ERRCODE_OBJECT_IN_USE)
		return TimestampDifferenceExceeds(since, now, BUSY_PATIENCE_MS);
	return now >= pulsar_patience(attendance->target->server, since, reason);
}

void
pulsar_await_change(const PulsarAttendance *attendance, TimestampTz deadline)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz pulse = TimestampTzPlusMilliseconds(now, PULSAR_WAITER_PULSE_MS);

	if (ConditionVariableTimedSleep(&attendance->subscription->changed,
									TimestampDifferenceMilliseconds(now, Min(deadline, pulse)),
									PG_WAIT_EXTENSION) &&
		!pulsar_worker_running())
		pulsar_wake_worker();
}

void
pulsar_cannot_consume(const PulsarTarget *target, const PulsarError *reason)
{
	if (reason->sqlstate == ERRCODE_OBJECT_IN_USE)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("subscription \"%s\" of topic \"%s\" is held by another consumer",
					   target->subscription, target->topic.full),
				errdetail("An exclusive subscription has one at a time."));
	pulsar_give_up(reason, ACTION, target->topic.full);
}

void
pulsar_await_partition(PulsarAttendance *attendance, int partition)
{
	PulsarSubscription *subscription = attendance->subscription;
	PulsarError reason;

	for (attendance->request = 0;;)
	{
		bool ready;

		LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
		subscription->used_at = GetCurrentTimestamp();
		ready = subscription->ready && pulsar_subscription_numbered(subscription, partition);
		subscription->describe_requests += !ready && attendance->request == 0;
		LWLockRelease(&subscription->lock);
		if (ready)
			break;

		if (attendance->request == 0)
			pulsar_request_sync(attendance);
		else if (pulsar_feeder_lost(attendance, false, false, &reason))
			pulsar_cannot_consume(attendance->target, &reason);
		pulsar_await_change(attendance, PULSAR_NEVER);
	}
	ConditionVariableCancelSleep();
}
