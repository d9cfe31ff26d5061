/*
 * window.c
 *	  A partition's window: the entries that consumers have yet to finish, in shared memory.
 *
 * The states of messages are in the partition's ack state, which does not need their entries to be
 * here.  So memory can be bounded, in two steps.  First, an entry that is too large or is
 * long since passed keeps its slot but not its data.  Second, when the slots themselves take too
 * much, some are dropped.  If a dropped entry is wanted again the window becomes stale, and the
 * feeder has the log deliver everything again.  A non-persistent topic cannot deliver again, so its
 * window keeps all that it has.
 */
#include "postgres.h"

#include "base/injection_point.h"
#include "queue/window.h"
#include "queue/window_heap.h"
#include "queue/window_index.h"

/* A subscription gains nothing from fetching more bytes than this ahead of its consumers. */
#define MAX_SHARE (8 * 1024 * 1024)

/* The bytes of pulsar.buffer_size that no subscription uses; can be negative. */
static int64
buffer_left(void)
{
	return pulsar_shmem_limit() - (int64) pg_atomic_read_u64(&pulsar_control->shmem_used);
}

/*
 * A subscription gets half of an equal share, because those that attached when there were fewer
 * keep what they already have.
 */
int64
pulsar_window_share(const PulsarSubscription *subscription)
{
	uint32 feeders = pg_atomic_read_u32(&pulsar_control->feeders);
	int64 share = Min(pulsar_shmem_limit() / 2 / Max(feeders, 2), (int64) MAX_SHARE);

	return Max(share / Max(pulsar_loaded_partitions(subscription), 1), 1);
}

/*
 * What a slot counts for in its window's "bytes".  Until it is passed, its entry counts in full
 * even if the slot has no data, so that the feeder does not fetch ahead without limit.
 */
static int64
accounted_bytes(const PulsarWindowSlot *slot)
{
	return pulsar_slot_size(slot) +
		   (!slot->passed || DsaPointerIsValid(slot->data) ? slot->size : 0);
}

static void
append(PulsarWindow *window, dsa_pointer pointer)
{
	PulsarWindowSlot *slot = pulsar_address(pointer);

	if (DsaPointerIsValid(window->tail))
		((PulsarWindowSlot *) pulsar_address(window->tail))->next = pointer;
	else
		window->head = pointer;
	window->tail = pointer;
	pulsar_window_index_add(window, pointer);
	if (!DsaPointerIsValid(window->next_free))
		window->next_free = pointer;
	window->bytes += accounted_bytes(slot);
	window->ahead += slot->info.messages;
}

/* Delayed entries get a quarter of the share, and none of the last quarter of the buffer. */
bool
pulsar_window_has_room_to_delay(const PulsarSubscription *subscription,
								const PulsarPartition *partition, const PulsarEntry *entry)
{
	int64 size = (int64) sizeof(PulsarWindowSlot) + entry->data.size;

	return partition->window.delayed_bytes + size <= pulsar_window_share(subscription) / 4 &&
		   buffer_left() - size >= pulsar_shmem_limit() / 4;
}

bool
pulsar_window_is_storable(const PulsarPartition *partition, const PulsarEntry *entry)
{
	PulsarDeliveryRange first = pulsar_rules_lookup(
		pulsar_partition_ack_state(partition),
		(PulsarRange){pulsar_entry_start(entry->ledger, entry->id), PULSAR_LAST_POSITION});

	return !entry->info.chunk && entry->data.size > 0 && first.state == PULSAR_NEW &&
		   !pulsar_before(first.range.end, pulsar_entry_end(entry->ledger, entry->id));
}

List *
pulsar_window_remove_delayed(PulsarPartition *partition, int64 now)
{
	PulsarWindow *window = &partition->window;
	PulsarWindow staying = {0};
	List *entries = NIL;

	while (DsaPointerIsValid(window->delayed))
	{
		PulsarWindowSlot *slot = pulsar_address(window->delayed);
		PulsarEntry *entry = palloc(sizeof(PulsarEntry));
		dsa_pointer pointer;

		*entry = pulsar_slot_copy_entry(slot);
		pointer = pulsar_window_pop_delayed(window);
		if (entry->info.deliver_at <= now || !pulsar_window_is_storable(partition, entry))
		{
			pulsar_window_push_delayed(&staying, pointer);
			continue;
		}
		pulsar_slot_free(pointer);
		entries = lappend(entries, entry);
	}
	while (DsaPointerIsValid(staying.delayed))
		pulsar_window_push_delayed(window, pulsar_window_pop_delayed(&staying));
	return entries;
}

/* A broker delivers a non-persistent message at once, whatever its delay, and so do we. */
void
pulsar_window_add(PulsarSubscription *subscription, PulsarPartition *partition,
				  const PulsarEntry *entry, const PulsarKeyHash *keys, int64 now)
{
	bool persistent = pulsar_is_persistent(subscription->topic);
	PulsarWindowSlot header = pulsar_slot_header(entry, keys);
	dsa_pointer pointer;

	Assert(LWLockHeldByMeInMode(&subscription->lock, LW_EXCLUSIVE));
	Assert(subscription->attached && !partition->window.stale);
	Assert((keys != NULL) == (subscription->options.type == PULSAR_KEY_SHARED));
	pointer = pulsar_slot_allocate(&header, keys);
	if (entry->info.deliver_at > now && persistent)
		pulsar_window_push_delayed(&partition->window, pointer);
	else
		append(&partition->window, pointer);
	if (!entry->info.chunk && (header.size <= buffer_left() || !persistent))
		pulsar_slot_store_data(pulsar_address(pointer), entry->data);
}

void
pulsar_window_restore_data(PulsarPartition *partition, const PulsarEntry *entry)
{
	PulsarWindow *window = &partition->window;
	PulsarWindowSlot *slot = pulsar_window_find(
		window,
		&(PulsarDeliveryRange){.range.start = pulsar_entry_start(entry->ledger, entry->id)});

	if (slot == NULL || DsaPointerIsValid(slot->data) || slot->size != entry->data.size ||
		slot->size > buffer_left() || !pulsar_slot_has_any(partition, slot, PULSAR_FREE))
		return;
	pulsar_slot_store_data(slot, entry->data);
	window->bytes += slot->passed ? slot->size : 0;
}

/* Frees a message that a row holds.  Returns false if the log's own copy of it is in use. */
static bool
offer_replay(PulsarPartition *partition, const PulsarEntry *entry, int index)
{
	return pulsar_partition_replay(
		partition,
		pulsar_message_range(entry->ledger, entry->id, index, index + 1, entry->info.messages),
		false);
}

void
pulsar_window_add_replay(PulsarPartition *partition, const PulsarEntry *entry,
						 const PulsarKeyHash *key, int index)
{
	PulsarWindow *window = &partition->window;
	PulsarWindowSlot header = pulsar_slot_header(entry, key);

	if (!offer_replay(partition, entry, index))
		return;
	header.replayed = index;
	header.passed = true;
	header.next = window->head;
	window->head = window->next_free = pulsar_slot_allocate(&header, key);
	pulsar_window_index_add(window, window->head);
	if (!DsaPointerIsValid(window->tail))
		window->tail = window->head;
	window->bytes += accounted_bytes(&header);
}

void
pulsar_window_add_scheduled(PulsarPartition *partition, const PulsarEntry *entry,
							const PulsarKeyHash *key, int index)
{
	PulsarWindowSlot header = pulsar_slot_header(entry, key);

	header.replayed = index;
	header.scheduled = true;
	if (offer_replay(partition, entry, index))
		append(&partition->window, pulsar_slot_allocate(&header, key));
}

/* Unlinks and frees the slot "*link".  "previous" is the slot before it, if there is one. */
static void
drop_slot(PulsarWindow *window, dsa_pointer *link, dsa_pointer previous)
{
	dsa_pointer pointer = *link;
	PulsarWindowSlot *slot = pulsar_address(pointer);

	*link = slot->next;
	pulsar_window_index_remove(window, pointer);
	if (window->tail == pointer)
		window->tail = previous;
	if (window->next_free == pointer)
		window->next_free = slot->next;
	window->bytes -= accounted_bytes(slot);
	pulsar_slot_free(pointer);
}

bool
pulsar_window_has_replays(const PulsarWindow *window)
{
	const PulsarWindowSlot *slot = pulsar_address(window->head);

	return slot && slot->replayed >= 0 && !slot->scheduled;
}

void
pulsar_window_drop_replays(PulsarWindow *window)
{
	while (pulsar_window_has_replays(window))
		drop_slot(window, &window->head, InvalidDsaPointer);
}

void
pulsar_window_run_timers(PulsarSubscription *subscription, int index, int64 now, int limit)
{
	PulsarPartition *partition = pulsar_partition_by_index(subscription, index);
	PulsarWindow *window = &partition->window;
	const PulsarWindowSlot *soonest;
	PulsarDeliveryChanges changes;

	Assert(LWLockHeldByMeInMode(&subscription->lock, LW_EXCLUSIVE));
	while ((soonest = pulsar_address(window->delayed)) && soonest->info.deliver_at <= now)
		append(window, pulsar_window_pop_delayed(window));

	changes = pulsar_rules_expire(pulsar_partition_ack_state(partition).deliveries,
								  &subscription->options, now, limit);
	subscription->dead_letter_pending |= changes.dead_letter_pending;
	if (changes.expired_count > 0)
		pulsar_subscription_note_failure(subscription,
										 &(PulsarError){.text = "the lease of a message ran out"},
										 changes.expired_count > 1);
	if (changes.any)
		pulsar_window_rewind(window);
}

int64
pulsar_window_next_timer(const PulsarPartition *partition)
{
	const PulsarWindow *window = &partition->window;
	const PulsarWindowSlot *soonest = pulsar_address(window->delayed);

	return pulsar_min_nonzero(pulsar_deliveries_next_expiry(pulsar_address(partition->deliveries)),
							  soonest ? soonest->info.deliver_at : 0);
}

void
pulsar_window_pass(PulsarWindow *window, PulsarWindowSlot *slot)
{
	if (slot->passed)
		return;
	window->bytes -= accounted_bytes(slot);
	slot->passed = true;
	window->bytes += accounted_bytes(slot);
	window->ahead -= slot->info.messages;
	window->full_for = 0;
	window->needs_sweep = true;
}

/* A stale window lacks some earlier messages, so taking from it would break the order. */
PulsarWindowSlot *
pulsar_window_first_free(PulsarPartition *partition)
{
	PulsarWindow *window = &partition->window;
	PulsarWindowSlot *slot;

	if (window->stale)
		return NULL;
	while ((slot = pulsar_address(window->next_free)) &&
		   !pulsar_slot_has_any(partition, slot, PULSAR_FREE))
	{
		pulsar_window_pass(window, slot);
		window->next_free = slot->next;
	}
	return slot;
}

void
pulsar_window_rewind(PulsarWindow *window)
{
	if (PULSAR_PLANTED("offer_once"))
		return;
	window->next_free = window->head;
	window->stale |= window->incomplete;
}

/* The oldest slots keep their data, since they are the first to be wanted again. */
int
pulsar_window_sweep(const PulsarSubscription *subscription, PulsarPartition *partition)
{
	int64 keep = pulsar_is_persistent(subscription->topic) ? pulsar_window_share(subscription) / 4
														   : PG_INT64_MAX;
	PulsarWindow *window = &partition->window;
	dsa_pointer previous = InvalidDsaPointer;
	dsa_pointer *link = &window->head;
	int64 data = 0;
	int64 slot_bytes = 0;
	int kept = 0;
	PulsarWindowSlot *slot;

	(void) pulsar_window_first_free(partition);
	window->needs_sweep = false;
	window->incomplete &= pulsar_partition_ack_state(partition).deliveries->count > 0;
	while ((slot = pulsar_address(*link)) && slot->passed)
	{
		bool done = !pulsar_slot_has_any(partition, slot, PULSAR_NOT_DONE);

		/* A slot that is not done may go only if all that remains of it is held. */
		if (done || (slot_bytes > keep &&
					 !pulsar_slot_has_any(partition, slot, PULSAR_NOT_DONE & ~PULSAR_HELD)))
		{
			window->incomplete |= !done;
			drop_slot(window, link, previous);
			continue;
		}
		slot_bytes += pulsar_slot_size(slot);
		if (DsaPointerIsValid(slot->data) && (data += slot->size) > keep && kept > 0)
		{
			window->bytes -= slot->size;
			pulsar_slot_free_data(slot);
		}
		kept++;
		previous = *link;
		link = &slot->next;
	}
	return kept;
}

void
pulsar_window_drop_done(PulsarPartition *partition)
{
	PulsarWindow *window = &partition->window;
	PulsarWindow staying = {0};
	dsa_pointer previous = InvalidDsaPointer;
	dsa_pointer *link = &window->head;
	PulsarWindowSlot *slot;

	while ((slot = pulsar_address(*link)) != NULL)
	{
		if (pulsar_slot_has_any(partition, slot, PULSAR_NOT_DONE))
		{
			previous = *link;
			link = &slot->next;
			continue;
		}
		pulsar_window_pass(window, slot);
		drop_slot(window, link, previous);
	}

	while ((slot = pulsar_address(window->delayed)) != NULL)
	{
		if (pulsar_slot_has_any(partition, slot, PULSAR_NOT_DONE))
			pulsar_window_push_delayed(&staying, pulsar_window_pop_delayed(window));
		else
			pulsar_slot_free(pulsar_window_pop_delayed(window));
	}
	window->delayed = staying.delayed;
	window->delayed_bytes = staying.delayed_bytes;
}

void
pulsar_window_clear(PulsarWindow *window)
{
	while (DsaPointerIsValid(window->delayed))
		append(window, pulsar_window_pop_delayed(window));
	while (DsaPointerIsValid(window->head))
		drop_slot(window, &window->head, InvalidDsaPointer);
	Assert(window->bytes == 0 && window->delayed_bytes == 0);
	*window = (PulsarWindow){0};
}

#ifdef USE_ASSERT_CHECKING

/* Whether a take could lease from the slot.  A replayed message is offered only by its own slot. */
static bool
offers_free_message(const PulsarPartition *partition, const PulsarWindowSlot *slot)
{
	PulsarEntrySlice slice = pulsar_slot_slice(slot);

	for (PulsarRange range = pulsar_slice_range(&slice); pulsar_before(range.start, range.end);)
	{
		PulsarDeliveryRange delivery =
			pulsar_rules_lookup(pulsar_partition_ack_state(partition), range);

		if (pulsar_delivery_in(&delivery, PULSAR_FREE) && delivery.replayed == slice.replayed)
			return true;
		range.start = delivery.range.end;
	}
	return false;
}

int
pulsar_window_check(const PulsarPartition *partition)
{
	const PulsarWindow *window = &partition->window;
	const PulsarWindowSlot *next_free = pulsar_address(window->next_free);
	const PulsarWindowSlot *previous = NULL;
	bool before_next_free = true;
	int64 bytes = 0;
	int64 ahead = 0;
	int count = 0;

	pulsar_foreach_shared(PulsarWindowSlot, slot, window->head)
	{
		before_next_free &= slot != next_free;
		if (before_next_free && !PULSAR_PLANTED("offer_once"))
			Assert(slot->passed && !offers_free_message(partition, slot));
		if (slot->passed)
			Assert(previous == NULL || previous->passed);
		if (slot->replayed >= 0 && !slot->scheduled)
			Assert(slot->passed &&
				   (previous == NULL || (previous->replayed >= 0 && !previous->scheduled)));
		Assert(slot->summary_size <= pulsar_slot_summary_capacity(slot));

		bytes += accounted_bytes(slot);
		ahead += slot->passed ? 0 : slot->info.messages;
		count++;
		previous = slot;
	}
	Assert(previous == pulsar_address(window->tail));
	Assert(before_next_free == (next_free == NULL));
	Assert(bytes == window->bytes && ahead == window->ahead);
	Assert(DsaPointerIsValid(window->delayed) == (window->delayed_bytes > 0));
	return count;
}

#endif
