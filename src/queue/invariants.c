/*
 * invariants.c
 *	  Checking the invariants that span a whole subscription, in builds with assertions.
 */
#include "postgres.h"

#include "queue/invariants.h"
#include "queue/window.h"

#ifdef USE_ASSERT_CHECKING

/*
 * Checking a partition visits all its ranges and slots, and calls can come once for each message.
 * To keep that from being quadratic, one call is skipped for every so many items that were visited.
 */
#define ITEMS_PER_CALL 64

/* Returns the number of ranges and slots that it visited. */
static int
check_partition(const PulsarSubscription *subscription, const PulsarPartition *partition)
{
	PulsarAckState ack_state = pulsar_partition_ack_state(partition);
	const PulsarWindow *window = &partition->window;

	pulsar_rules_check(ack_state);
	pulsar_foreach_delivery(delivery, ack_state.deliveries, NULL, PULSAR_FIRST_POSITION)
	{
		int state = delivery->state;

		Assert(delivery->holder.lease_id <= subscription->last_lease_id ||
			   (delivery->holder.lease_id & PULSAR_MOVED_LEASE) != 0);
		if (state == PULSAR_LEASED)
			Assert(subscription->leased > 0);
		if (state == PULSAR_LEASED || state == PULSAR_ACKING)
			Assert(subscription->holders > 0 && subscription->seeker == 0);
		if (state == PULSAR_DEAD_LETTER_PENDING)
			Assert(subscription->dead_letter_pending);
	}

	Assert(partition->synced <= subscription->sync_requested);
	Assert(window->full_for <= subscription->sync_requested);
	if (!subscription->attached)
		Assert(!DsaPointerIsValid(window->head) && !DsaPointerIsValid(window->delayed) &&
			   partition->synced == 0);
	return ack_state.taken->count + ack_state.deliveries->count + pulsar_window_check(partition);
}

void
pulsar_subscription_check(PulsarSubscription *subscription)
{
	static int calls_to_skip;
	int items = 0;

	Assert(LWLockHeldByMe(&subscription->lock));
	Assert(subscription->holders >= 0 && subscription->leased >= 0);
	if (subscription->holders == 0)
		Assert(subscription->leased == 0 && subscription->consumer == 0 &&
			   subscription->seeker == 0);
	if (subscription->ready || subscription->polling || subscription->throttled)
		Assert(subscription->attached);
	if (subscription->attached)
		Assert(subscription->served && subscription->partitions >= 0);
	if (subscription->outdated)
		Assert(!subscription->served && subscription->leased == 0);
	Assert(subscription->sync_described <= subscription->sync_requested);
	Assert(subscription->sync_failed <= subscription->sync_requested);
	Assert(subscription->save_done <= subscription->save_answered);
	Assert(subscription->save_answered <= subscription->save_requested);

	if (calls_to_skip-- > 0)
		return;
	for (int i = 0; i < pulsar_loaded_partitions(subscription); i++)
		items += check_partition(subscription, pulsar_partition_by_index(subscription, i));
	calls_to_skip = items / ITEMS_PER_CALL;
}

#endif
