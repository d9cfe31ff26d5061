/*
 * window_count.c
 *	  How much of a window is not done, and how old that is.
 */
#include "postgres.h"

#include "queue/window.h"

int64
pulsar_window_oldest(const PulsarPartition *partition)
{
	pulsar_foreach_shared(PulsarWindowSlot, slot, partition->window.head)
	{
		if (pulsar_slot_has_any(partition, slot, PULSAR_NOT_DONE))
			return pulsar_entry_due_at(&slot->info);
	}
	return 0;
}

/* Returns the slots that are not replays, be they listed or delayed. */
static List *
slots_from_log(const PulsarWindow *window)
{
	List *subheaps = list_make1(pulsar_address(window->delayed));
	List *slots = NIL;

	pulsar_foreach_shared(PulsarWindowSlot, slot, window->head)
	{
		if (slot->replayed < 0)
			slots = lappend(slots, slot);
	}
	while (subheaps != NIL)
	{
		PulsarWindowSlot *slot = llast(subheaps);

		subheaps = list_delete_last(subheaps);
		if (slot == NULL)
			continue;
		slots = lappend(slots, slot);
		subheaps =
			lappend(lappend(subheaps, pulsar_address(slot->next)), pulsar_address(slot->other));
	}
	return slots;
}

int64
pulsar_window_count_entries(const PulsarPartition *partition)
{
	List *slots = slots_from_log(&partition->window);
	int64 entries = 0;
	ListCell *cell;

	foreach(cell, slots)
		entries += pulsar_slot_has_any(partition, lfirst(cell), PULSAR_NOT_DONE);
	list_free(slots);
	return entries;
}

/* The slots may be freed while the lock is yielded, so it works from copies of their slices. */
int64
pulsar_window_count_messages(PulsarSubscription *subscription, int index)
{
	List *slots = slots_from_log(&pulsar_partition_by_index(subscription, index)->window);
	int count = list_length(slots);
	PulsarEntrySlice *slices = palloc(count * sizeof(PulsarEntrySlice));
	int64 messages = 0;
	int visited = 0;

	for (int i = 0; i < count; i++)
		slices[i] = pulsar_slot_slice(list_nth(slots, i));
	list_free(slots);

	for (int i = 0; i < count && index < pulsar_loaded_partitions(subscription);)
	{
		PulsarAckState ack_state =
			pulsar_partition_ack_state(pulsar_partition_by_index(subscription, index));
		PulsarEntrySlice part = slices[i];

		slices[i].first = part.end = Min(part.end, part.first + PULSAR_RANGES_PER_LOCK);
		i += slices[i].first == slices[i].end;
		messages +=
			pulsar_rules_count(ack_state, pulsar_slice_range(&part), part.count, PULSAR_NOT_DONE);

		/* That has visited no more ranges than this. */
		pulsar_subscription_visit(
			subscription, &visited,
			Min(part.end - part.first, ack_state.deliveries->count + ack_state.taken->count + 1));
	}
	pfree(slices);
	return messages;
}
