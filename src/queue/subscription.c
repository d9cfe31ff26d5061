/*
 * subscription.c
 *	  Finding and creating subscriptions in shared memory, and queries over their partitions.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/timestamp.h"

#include "ipc/bgworker.h"
#include "ipc/worker_xact.h"
#include "queue/subscription.h"

/*
 * Limits on the gaps between done messages, and on the delivery ranges.  MAX_GAPS is divided among
 * a subscription's partitions, but each may have MIN_GAPS.
 */
#define MAX_GAPS 250000
#define MIN_GAPS 1000

#define YIELD_US 50

/* The caller holds the database's lock. */
static PulsarSubscription *
find_subscription(PulsarSubscriptionRef name, uint32 hash)
{
	pulsar_foreach_shared(PulsarMember, member,
						  pulsar_set_lookup(&pulsar_database->subscriptions, hash))
	{
		PulsarSubscription *subscription = (PulsarSubscription *) member;

		if (strcmp(subscription->name, name.name) == 0 &&
			pulsar_same_topic(pulsar_subscription_ref(subscription).ref, name.ref))
			return subscription;
	}
	return NULL;
}

/* The caller holds the database's lock exclusively. */
static PulsarSubscription *
add_subscription(PulsarSubscriptionRef name, uint32 hash)
{
	size_t length = strlen(name.ref.topic);
	PulsarSubscription *subscription;
	uint32 random;

	if (!pg_strong_random(&random, sizeof(random)))
		elog(ERROR, "could not generate a random token");
	subscription = pulsar_set_add(&pulsar_database->subscriptions, hash,
								  offsetof(PulsarSubscription, topic) + length + 1);
	subscription->token = (uint64) (random >> 1) << 32 | hash;
	LWLockInitialize(&subscription->lock, pulsar_control->tranche);
	ConditionVariableInit(&subscription->changed);
	pg_atomic_init_u32(&subscription->first_waiter, 0);
	pg_atomic_init_u32(&subscription->changes, 0);
	subscription->partitions = -1;
	strlcpy(subscription->server, name.ref.server, sizeof(subscription->server));
	strlcpy(subscription->name, name.name, sizeof(subscription->name));
	memcpy(subscription->topic, name.ref.topic, length + 1);
	return subscription;
}

static PulsarSubscription *
get_subscription(PulsarSubscriptionRef name, bool create, bool known)
{
	uint32 hash = hash_combine(pulsar_hash_topic(name.ref), pulsar_hash_text(name.name));
	PulsarSubscription *subscription;

	LWLockAcquire(&pulsar_database->lock, create ? LW_EXCLUSIVE : LW_SHARED);
	subscription = find_subscription(name, hash);
	if (subscription == NULL && create)
		subscription = add_subscription(name, hash);
	if (known)
		subscription->known = true;
	if (subscription)
		pulsar_member_use(&subscription->member);
	LWLockRelease(&pulsar_database->lock);
	return subscription;
}

PulsarSubscription *
pulsar_subscription_find(PulsarSubscriptionRef name, bool create)
{
	return get_subscription(name, create, create);
}

void
pulsar_subscription_reserve(PulsarSubscriptionRef name)
{
	(void) get_subscription(name, true, false);
	pulsar_wake_worker(); /* which frees the struct, if there is no such subscription */
}

PulsarSubscription *
pulsar_subscription_by_token(uint64 token)
{
	PulsarSubscription *found = NULL;

	LWLockAcquire(&pulsar_database->lock, LW_SHARED);
	pulsar_foreach_shared(PulsarMember, member,
						  pulsar_set_lookup(&pulsar_database->subscriptions, (uint32) token))
	{
		if (((PulsarSubscription *) member)->token == token)
			found = (PulsarSubscription *) member;
	}
	if (found)
		pulsar_member_use(&found->member);
	LWLockRelease(&pulsar_database->lock);
	return found;
}

List *
pulsar_subscriptions(void)
{
	return pulsar_set_list(&pulsar_database->subscriptions, PULSAR_ALL);
}

void
pulsar_alert_feeder(PulsarSubscription *subscription)
{
	pulsar_set_alert(&pulsar_database->subscriptions, &subscription->member);
}

void
pulsar_wake_feeder(PulsarSubscription *subscription)
{
	pulsar_alert_feeder(subscription);
	pulsar_wake_worker();
}

void
pulsar_subscription_wake_first(PulsarSubscription *subscription)
{
	uint32 first;

	pg_atomic_fetch_add_u32(&subscription->changes, 1);
	if ((first = pg_atomic_read_u32(&subscription->first_waiter)) != 0)
		SetLatch(&GetPGProcByNumber(first - 1)->procLatch);
}

void
pulsar_subscription_broadcast(PulsarSubscription *subscription)
{
	Assert(!LWLockHeldByMe(&subscription->lock));
	pulsar_subscription_wake_first(subscription);
	ConditionVariableBroadcast(&subscription->changed);
	ConditionVariableBroadcast(&pulsar_database->changed);
	if (pulsar_in_worker)
		return;
	pulsar_alert_feeder(subscription);

	/* The feeder may have to notify.  It looks after it has changed either of these fields. */
	if (subscription->options.notify[0] != '\0' && !subscription->polling)
		pulsar_wake_worker();
}

/* An LWLock has no queue order, so without the sleep we would take it again before any waiter. */
void
pulsar_subscription_yield(PulsarSubscription *subscription)
{
	bool exclusive = LWLockHeldByMeInMode(&subscription->lock, LW_EXCLUSIVE);

	LWLockRelease(&subscription->lock);
	pg_usleep(YIELD_US);
	CHECK_FOR_INTERRUPTS();
	LWLockAcquire(&subscription->lock, exclusive ? LW_EXCLUSIVE : LW_SHARED);
}

void
pulsar_subscription_visit(PulsarSubscription *subscription, int *visited, int ranges)
{
	if ((*visited += ranges) < PULSAR_RANGES_PER_LOCK)
		return;
	*visited = 0;
	pulsar_subscription_yield(subscription);
}

bool
pulsar_subscription_collect_done(PulsarSubscription *subscription, int partition, int process,
								 PulsarRanges **out)
{
	PulsarRange rest = PULSAR_FULL_RANGE;
	const PulsarPartition *state;

	while ((state = pulsar_partition_by_number(subscription, partition)) != NULL)
	{
		(void) pulsar_rules_collect_done(pulsar_partition_ack_state(state), &rest, process,
										 PULSAR_RANGES_PER_LOCK, out);
		if (pulsar_range_is_empty(rest))
			return true;
		pulsar_subscription_yield(subscription);
	}
	return false;
}

/*
 * Finishing the messages that were taken before is what brings the counts down, so the first of a
 * delivery range is allowed.  But one range can have millions of messages.  So they too must wait
 * if they would split it, or would add to too many receipts and back-offs.
 */
static bool
refuses_again(const PulsarDeliveryRanges *deliveries, const PulsarDeliveryRange *delivery,
			  int limit)
{
	const PulsarDeliveryRange *stored =
		pulsar_deliveries_find(deliveries, NULL, delivery->range.start);
	int in_turn = deliveries->count -
				  pulsar_deliveries_count(deliveries, PULSAR_STATE_BIT(PULSAR_RETURNED)) -
				  pulsar_deliveries_count(deliveries, PULSAR_STATE_BIT(PULSAR_LEASED));

	return (deliveries->count >= limit && stored &&
			pulsar_before(stored->range.start, delivery->range.start)) ||
		   (delivery->holder.lease_id != 0 && in_turn >= limit);
}

bool
pulsar_partition_at_gap_limit(const PulsarSubscription *subscription,
							  const PulsarPartition *partition, const PulsarDeliveryRange *delivery)
{
	int limit = Max(MAX_GAPS / pulsar_partition_count(subscription->partitions), MIN_GAPS);
	PulsarAckState ack_state = pulsar_partition_ack_state(partition);

	if (Max(ack_state.taken->count, ack_state.deliveries->count) < limit)
		return false;
	if (pulsar_ranges_cover(ack_state.taken, delivery->range.start, delivery->range.end))
		return refuses_again(ack_state.deliveries, delivery, limit);
	return ack_state.deliveries->count >= limit ||
		   !pulsar_ranges_touch(ack_state.taken, delivery->range);
}

int64
pulsar_subscription_count_receipts(const PulsarSubscription *subscription)
{
	int64 count = 0;

	for (int i = 0; i < pulsar_loaded_partitions(subscription); i++)
	{
		const PulsarDeliveryRanges *deliveries =
			pulsar_partition_ack_state(pulsar_partition_by_index(subscription, i)).deliveries;

		count += pulsar_deliveries_count(deliveries, PULSAR_STATE_BIT(PULSAR_RECEIVED)) +
				 pulsar_deliveries_count(deliveries, PULSAR_STATE_BIT(PULSAR_ACKING));
	}
	return count;
}

void
pulsar_subscription_note_failure(PulsarSubscription *subscription, const PulsarError *error,
								 bool again)
{
	PulsarHealth *failures = &subscription->failures;

	Assert(LWLockHeldByMeInMode(&subscription->lock, LW_EXCLUSIVE));
	failures->error = *error;
	failures->error.permanent = false;
	failures->error_at = GetCurrentTimestamp();
	if (again && failures->failing_since == 0)
		failures->failing_since = failures->error_at;
}

void
pulsar_subscription_note_progress(PulsarSubscription *subscription)
{
	Assert(LWLockHeldByMeInMode(&subscription->lock, LW_EXCLUSIVE));
	subscription->failures.failing_since = 0;
}

PulsarHealth
pulsar_subscription_health(const PulsarSubscription *subscription)
{
	const PulsarHealth *failures = &subscription->failures;
	PulsarHealth health = subscription->health;

	if (!pulsar_health_stall(&health) &&
		(pulsar_health_stall(failures) || failures->error_at > health.error_at))
	{
		health.error = failures->error;
		health.error_at = failures->error_at;
		health.failing_since = failures->failing_since;
	}
	return health;
}

void
pulsar_subscription_note_dead_letter(PulsarSubscription *subscription, PulsarMessageId id,
									 const PulsarError *cause)
{
	Assert(LWLockHeldByMeInMode(&subscription->lock, LW_EXCLUSIVE));
	subscription->dead_letter_pending = true;
	subscription->causes[subscription->cause_count++ % PULSAR_DEAD_LETTER_CAUSES] =
		(PulsarDeadLetterCause){id, *cause};
}
