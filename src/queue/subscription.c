/*
 * subscription.c
 *	  Subscriptions in shared memory.
 */
#include "postgres.h"

#include "queue/window.h"

static PulsarSubscription *
search(PulsarSubscriptionName name)
{
	pulsar_foreach_shared(PulsarSubscription, subscription, pulsar_database->subscriptions)
	{
		if (strcmp(subscription->name, name.name) == 0 &&
			pulsar_same_place(pulsar_subscription_name(subscription).place, name.place))
			return subscription;
	}
	return NULL;
}

static PulsarSubscription *
add(PulsarSubscriptionName name)
{
	size_t length = strlen(name.place.topic);
	dsa_pointer pointer =
		dsa_allocate0(pulsar_area, offsetof(PulsarSubscription, topic) + length + 1);
	PulsarSubscription *subscription = pulsar_address(pointer);

	LWLockInitialize(&subscription->lock, pulsar_anchor->tranche);
	ConditionVariableInit(&subscription->changed);
	subscription->partitions = -1;
	strlcpy(subscription->server, name.place.server, sizeof(subscription->server));
	strlcpy(subscription->name, name.name, sizeof(subscription->name));
	memcpy(subscription->topic, name.place.topic, length + 1);
	subscription->next = pulsar_database->subscriptions;
	pulsar_database->subscriptions = pointer;
	return subscription;
}

PulsarSubscription *
pulsar_subscription_find(PulsarSubscriptionName name, bool create)
{
	PulsarSubscription *subscription;

	LWLockAcquire(&pulsar_database->lock, create ? LW_EXCLUSIVE : LW_SHARED);
	subscription = search(name);
	if (subscription == NULL && create)
		subscription = add(name);
	LWLockRelease(&pulsar_database->lock);
	return subscription;
}

static dsa_pointer
copy_ranges(const PulsarRanges *ranges, int capacity)
{
	dsa_pointer pointer = dsa_allocate(pulsar_area, PULSAR_RANGES_SIZE(capacity));
	PulsarRanges *copy = pulsar_address(pointer);

	memcpy(copy, ranges, PULSAR_RANGES_SIZE(ranges->count));
	copy->capacity = capacity;
	return pointer;
}

PulsarRanges *
pulsar_partition_grow(PulsarPartition *partition)
{
	PulsarRanges *ranges = pulsar_partition_ranges(partition);
	int capacity = ranges->count + ranges->count / 2 + 8;
	dsa_pointer old = partition->ranges;

	/* It also shrinks here, after many gaps have closed. */
	if (ranges->count + 2 <= ranges->capacity && ranges->capacity <= 16 * capacity)
		return ranges;
	partition->ranges = copy_ranges(ranges, capacity);
	dsa_free(pulsar_area, old);
	return pulsar_partition_ranges(partition);
}

void
pulsar_partition_mark_done(PulsarPartition *partition, PulsarPosition start, PulsarPosition end)
{
	pulsar_ranges_assign(pulsar_partition_grow(partition), (PulsarRange){start, end, PULSAR_DONE});
}

void
pulsar_subscription_load(PulsarSubscription *subscription, int partitions,
						 const PulsarCursor *cursors)
{
	int width = pulsar_subscription_width(subscription);
	int count = pulsar_partition_count(partitions);
	dsa_pointer array = dsa_allocate0(pulsar_area, count * sizeof(PulsarPartition));

	if (width > 0)
		memcpy(pulsar_address(array), pulsar_subscription_partition(subscription, 0),
			   width * sizeof(PulsarPartition));
	if (DsaPointerIsValid(subscription->partition_array))
		dsa_free(pulsar_area, subscription->partition_array);
	subscription->partition_array = array;

	/* Count each as it is added, so that running out of memory leaves a consistent state. */
	for (int i = width; i < count; i++)
	{
		PulsarPartition *partition = pulsar_subscription_partition(subscription, i);

		partition->ranges = copy_ranges(cursors[i].done, cursors[i].done->count + 8);
		partition->publish_time = cursors[i].publish_time;
		subscription->partitions = Min(i + 1, partitions);
	}
}

void
pulsar_subscription_unload(PulsarSubscription *subscription)
{
	for (int i = 0; i < pulsar_subscription_width(subscription); i++)
	{
		PulsarPartition *partition = pulsar_subscription_partition(subscription, i);

		pulsar_window_clear(&partition->window);
		dsa_free(pulsar_area, partition->ranges);
	}
	if (DsaPointerIsValid(subscription->partition_array))
		dsa_free(pulsar_area, subscription->partition_array);
	subscription->partition_array = InvalidDsaPointer;
	subscription->partitions = -1;
}

void
pulsar_subscription_free_all(dsa_pointer list)
{
	while (DsaPointerIsValid(list))
	{
		PulsarSubscription *subscription = pulsar_address(list);
		dsa_pointer next = subscription->next;

		pulsar_subscription_set_attached(subscription, false);
		pulsar_subscription_unload(subscription);
		dsa_free(pulsar_area, list);
		list = next;
	}
}

void
pulsar_subscription_set_attached(PulsarSubscription *subscription, bool attached)
{
	if (attached != subscription->attached)
		pg_atomic_fetch_add_u32(&pulsar_anchor->feeders, attached ? 1 : -1);
	subscription->attached = attached;
	subscription->ready &= attached;
	for (int i = 0; !attached && i < pulsar_subscription_width(subscription); i++)
		pulsar_window_clear(&pulsar_subscription_partition(subscription, i)->window);
}
