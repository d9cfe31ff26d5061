/*
 * routing.c
 *	  Choosing the partition and bucket of each message of a claim, and the order of sending.
 *
 * These are among the rules of batcher.c, so any change to them needs a new CLAIM_VERSION.
 */
#include "postgres.h"

#include "wire/batch.h"
#include "wire/frame.h"
#include "wire/name.h"
#include "wire/origin.h"
#include "wire/route.h"
#include "worker/shipper/routing.h"

/* Key_Shared subscriptions use the ordering key if there is one, so buckets do too. */
static int16
bucket_of(const PulsarMessage *message)
{
	PulsarBytes key = message->ordering_key.data ? message->ordering_key : message->key;

	return (int16) (key.data ? pulsar_java_hash(key) % PULSAR_BUCKETS : PULSAR_NO_BUCKET);
}

/*
 * Chooses the partition of a message that has a key, and notes whether the key itself leads there.
 */
static void
route_by_key(const PulsarClaim *claim, const PulsarMessage *message, PulsarRoutedMessage *item)
{
	PulsarKeyRouting routing =
		pulsar_key_routing(claim->partitions, claim->hashing == PULSAR_HASH_MURMUR3 ||
												  message->routing == PULSAR_ROUTE_BY_MURMUR3);
	bool by_key = message->routing != PULSAR_ROUTE_BY_ORDERING_KEY;

	item->partition_index =
		pulsar_route_key(routing, by_key ? message->key : message->ordering_key);
	item->routing = by_key ? routing : PULSAR_ROUTING_UNKNOWN;
}

/* Puts a copy in its original's partition, which need not be where its key leads. */
static void
route_copy(PulsarRoutedMessage *item, int partition_index)
{
	if (item->partition_index != partition_index)
		item->routing = PULSAR_ROUTING_UNKNOWN;
	item->partition_index = partition_index;
	item->is_copy = true;
}

PulsarRoutedMessage *
pulsar_route_messages(const PulsarClaim *claim, PulsarBytes messages, int *count,
					  bool *several_keys)
{
	int limit = claim->chunk_bytes > 0 ? claim->chunk_bytes : PULSAR_DEFAULT_MAX_MESSAGE_SIZE;
	int width = pulsar_partition_count(claim->partitions);
	int64 round_robin = claim->first_sequence_id; /* spreads the messages that have no key */
	PulsarRoutedMessage *items = palloc(*count * sizeof(PulsarRoutedMessage));
	PulsarMessage first = {0};

	for (int i = 0, number = 0; i < *count; i++, number++)
	{
		PulsarRoutedMessage *item = &items[i];
		PulsarMessage message;
		PulsarOrigin origin;

		*item =
			(PulsarRoutedMessage){.packed = messages, .number = number, .bucket = PULSAR_NO_BUCKET};
		pulsar_check_message(pulsar_message_take(&messages, &message));
		item->packed.size -= messages.size;
		if (item == items)
			first = message;
		*several_keys = *several_keys || !pulsar_same_key(&first, &message);
		item->delayed = message.deliver_at != 0;
		item->oversized = pulsar_entry_size_bound(&message) > limit;
		item->has_routing = message.routing != PULSAR_ROUTE_BY_KEY;
		if (width == 1 || message.key.data == NULL) /* then any routing is true of it */
			item->routing = pulsar_key_routing(width, claim->hashing == PULSAR_HASH_MURMUR3);
		if (width > 1 && message.key.data)
			route_by_key(claim, &message, item);
		else if (width > 1)
			item->partition_index = (int) (round_robin++ % width);
		if (message.routing == PULSAR_ROUTE_BY_ORIGIN &&
			pulsar_origin_unpack(message.origin, &origin))
			route_copy(item, Max(origin.id.partition, 0) % width);
		else if (claim->batching == PULSAR_BATCH_BY_KEY)
			item->bucket = bucket_of(&message);
		if (message.routing != PULSAR_ROUTE_TO_ALL)
			continue;
		item->to_all = true;
		item->partition_index = 0;
		*count += width - 1;
		items = repalloc(items, *count * sizeof(PulsarRoutedMessage));
		for (int index = 1; index < width; index++, i++)
		{
			items[i + 1] = items[i];
			items[i + 1].partition_index = index;
		}
	}
	if (messages.size > 0)
		pulsar_check_message("its row has more messages than it says");
	return items;
}

/*
 * Sorts the item numbers in "order" by partition or else by bucket, of which there are "values".
 * The sort is stable.  Frees "order" and returns a new array.
 */
static int *
counting_sort(const PulsarRoutedMessage *items, int *order, int count, bool by_partition,
			  int values)
{
	int *starts = palloc0((values + 1) * sizeof(int));
	int *sorted = palloc(count * sizeof(int));

	for (int i = 0; i < count; i++)
		starts[(by_partition ? items[i].partition_index : items[i].bucket) + 1]++;
	for (int i = 1; i < values; i++)
		starts[i] += starts[i - 1];
	for (int i = 0; i < count; i++)
	{
		const PulsarRoutedMessage *item = &items[order[i]];

		sorted[starts[by_partition ? item->partition_index : item->bucket]++] = order[i];
	}
	pfree(starts);
	pfree(order);
	return sorted;
}

int *
pulsar_sending_order(const PulsarClaim *claim, const PulsarRoutedMessage *items, int count)
{
	int *order = palloc(count * sizeof(int));
	bool by_bucket = claim->batching == PULSAR_BATCH_BY_KEY;

	for (int i = 0; i < count; i++)
	{
		order[i] = i;
		by_bucket = by_bucket && !items[i].to_all;
	}
	if (by_bucket)
		order = counting_sort(items, order, count, false, PULSAR_NO_BUCKET + 1);
	if (claim->partitions > 1)
		order = counting_sort(items, order, count, true, claim->partitions);
	return order;
}
