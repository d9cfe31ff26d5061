/*
 * window.c
 *	  The entries of a partition that consumers have yet to finish, as a list in shared memory.
 *
 * The states of messages are in the partition's ranges, which need no entry to be here.  That is
 * what bounds memory.  An entry that is too large, or not yet due, is noted without its bytes.  And
 * when one transaction has leased more than fits, we let go of those entries; if it then rolls
 *back, the window is stale and the feeder has the log deliver afresh.
 */
#include "postgres.h"

#include "queue/window.h"
#include "store/settings.h"

/* More than this ahead of its consumers does a subscription no good. */
#define MAX_SHARE (8 * 1024 * 1024)

#define SLOT_OVERHEAD ((int64) offsetof(PulsarSlot, data) + 16)

static int64
buffer_bytes(void)
{
	return (int64) pulsar_buffer_size * 1024;
}

/* Half of a fair share, since those who attached when there were fewer keep what they have. */
int64
pulsar_window_share(const PulsarSubscription *subscription)
{
	uint32 feeders = pg_atomic_read_u32(&pulsar_anchor->feeders);
	int64 share = Min(buffer_bytes() / 2 / Max(feeders, 2), (int64) MAX_SHARE);

	return Max(share / Max(pulsar_subscription_width(subscription), 1), 1);
}

/* What a slot counts for in its window, and what it really takes. */
static int64
weight(const PulsarSlot *slot)
{
	return slot->delayed ? 0 : SLOT_OVERHEAD + slot->size;
}

static int64
footprint(const PulsarSlot *slot)
{
	return SLOT_OVERHEAD + (slot->resident ? slot->size : 0);
}

static PulsarRange
extent(int64 ledger, int64 id)
{
	return (PulsarRange){pulsar_entry_start(ledger, id), pulsar_entry_end(ledger, id), 0};
}

static bool
has_free(const PulsarPartition *partition, int64 ledger, int64 id)
{
	PulsarRange run = extent(ledger, id);

	return pulsar_rules_first_free(pulsar_partition_ranges(partition), &run);
}

static bool
all_done(const PulsarPartition *partition, int64 ledger, int64 id, int messages)
{
	return pulsar_rules_count_undone(pulsar_partition_ranges(partition), ledger, id, messages) == 0;
}

void
pulsar_window_add(PulsarPartition *partition, const PulsarEntry *entry, int64 now)
{
	PulsarWindow *window = &partition->window;
	int64 used = (int64) pg_atomic_read_u64(&pulsar_anchor->buffer_used);
	PulsarSlot header = {.ledger = entry->ledger,
						 .id = entry->id,
						 .info = entry->info,
						 .size = entry->data.size,
						 .delayed = entry->info.deliver_at > now};
	dsa_pointer pointer;
	PulsarSlot *slot;

	if (!has_free(partition, entry->ledger, entry->id))
	{
		window->incomplete |= !all_done(partition, entry->ledger, entry->id, entry->info.messages);
		return;
	}

	header.resident = !header.delayed && used + header.size <= buffer_bytes();
	pointer = dsa_allocate(pulsar_area, sizeof(PulsarSlot) + (header.resident ? header.size : 0));
	slot = pulsar_address(pointer);
	*slot = header;
	if (slot->resident)
		memcpy(slot->data, entry->data.data, slot->size);

	if (DsaPointerIsValid(window->tail))
		((PulsarSlot *) pulsar_address(window->tail))->next = pointer;
	else
		window->head = pointer;
	window->tail = pointer;
	if (!DsaPointerIsValid(window->next_free))
		window->next_free = pointer;
	window->bytes += weight(slot);
	pg_atomic_fetch_add_u64(&pulsar_anchor->buffer_used, footprint(slot));
}

PulsarSlot *
pulsar_window_first_free(PulsarPartition *partition, int64 now, PulsarRange *run)
{
	PulsarWindow *window = &partition->window;
	PulsarSlot *slot;

	if (window->next_due != 0 && window->next_due <= now)
	{
		window->next_due = 0;
		window->next_free = window->head;
	}

	for (; (slot = pulsar_address(window->next_free)) != NULL; window->next_free = slot->next)
	{
		*run = extent(slot->ledger, slot->id);
		if (!pulsar_rules_first_free(pulsar_partition_ranges(partition), run))
			continue;
		if (slot->info.deliver_at <= now)
			return slot;
		if (window->next_due == 0 || slot->info.deliver_at < window->next_due)
			window->next_due = slot->info.deliver_at;
	}
	return NULL;
}

void
pulsar_window_reopen(PulsarWindow *window)
{
	window->next_free = window->head;
	if (window->incomplete)
	{
		pulsar_window_clear(window);
		window->stale = true;
	}
}

/* "link" points to the slot, and "previous" is the slot that holds it, if any. */
static void
drop(PulsarWindow *window, dsa_pointer *link, dsa_pointer previous)
{
	dsa_pointer pointer = *link;
	PulsarSlot *slot = pulsar_address(pointer);

	*link = slot->next;
	if (window->tail == pointer)
		window->tail = previous;
	window->bytes -= weight(slot);
	pg_atomic_fetch_sub_u64(&pulsar_anchor->buffer_used, footprint(slot));
	dsa_free(pulsar_area, pointer);
}

void
pulsar_window_sweep(PulsarPartition *partition, int64 keep, int64 now)
{
	PulsarWindow *window = &partition->window;
	dsa_pointer previous = InvalidDsaPointer;
	dsa_pointer *link = &window->head;
	PulsarRange run;

	(void) pulsar_window_first_free(partition, now, &run);
	while (*link != window->next_free)
	{
		PulsarSlot *slot = pulsar_address(*link);

		if (all_done(partition, slot->ledger, slot->id, slot->info.messages))
			drop(window, link, previous);
		else if (window->bytes > keep && !has_free(partition, slot->ledger, slot->id))
		{
			window->incomplete = true;
			drop(window, link, previous);
		}
		else
		{
			previous = *link;
			link = &slot->next;
		}
	}
}

void
pulsar_window_clear(PulsarWindow *window)
{
	while (DsaPointerIsValid(window->head))
		drop(window, &window->head, InvalidDsaPointer);
	*window = (PulsarWindow){0};
}

int64
pulsar_window_count(const PulsarPartition *partition, int64 *messages)
{
	int64 entries = 0;

	*messages = 0;
	pulsar_foreach_shared(PulsarSlot, slot, partition->window.head)
	{
		int undone = pulsar_rules_count_undone(pulsar_partition_ranges(partition), slot->ledger,
											   slot->id, slot->info.messages);

		entries += undone > 0;
		*messages += undone;
	}
	return entries;
}
