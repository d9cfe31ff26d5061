/*
 * rules.c
 *	  The states of a partition's messages.
 *
 * From its low bits up, a tag holds the state, the redeliveries, and a holder's level and process.
 */
#include "postgres.h"

#include "queue/rules.h"

typedef enum State
{
	STATE_NEW = 0,
	STATE_DONE = PULSAR_DONE,
	STATE_RETURNED,
	STATE_LEASED
} State;

#define REDELIVERIES_SHIFT 3
#define LEVEL_SHIFT 24
#define PROCESS_SHIFT 44
#define MAX_REDELIVERIES ((1 << (LEVEL_SHIFT - REDELIVERIES_SHIFT)) - 1)

static uint64
make_tag(State state, int redeliveries, PulsarHolder holder)
{
	return state | (uint64) Min(redeliveries, MAX_REDELIVERIES) << REDELIVERIES_SHIFT |
		   (uint64) holder.level << LEVEL_SHIFT | (uint64) holder.process << PROCESS_SHIFT;
}

static State
state_of(uint64 tag)
{
	return (State) (tag & ((1 << REDELIVERIES_SHIFT) - 1));
}

int
pulsar_rules_redeliveries(uint64 tag)
{
	return (int) (tag >> REDELIVERIES_SHIFT & MAX_REDELIVERIES);
}

static bool
held_by(uint64 tag, PulsarHolder holder)
{
	return state_of(tag) == STATE_LEASED && (int) (tag >> PROCESS_SHIFT) == holder.process &&
		   (int) (tag >> LEVEL_SHIFT & PULSAR_MAX_LEASE_LEVEL) >= holder.level;
}

bool
pulsar_rules_first_free(const PulsarRanges *set, PulsarRange *range)
{
	while (pulsar_before(range->start, range->end))
	{
		PulsarPosition until;

		range->tag = pulsar_ranges_at(set, range->start, &until);
		if (state_of(range->tag) == STATE_NEW || state_of(range->tag) == STATE_RETURNED)
		{
			if (pulsar_before(until, range->end))
				range->end = until;
			return true;
		}
		range->start = until;
	}
	return false;
}

void
pulsar_rules_lease(PulsarRanges *set, PulsarRange range, PulsarHolder holder)
{
	range.tag = make_tag(STATE_LEASED, pulsar_rules_redeliveries(range.tag), holder);
	pulsar_ranges_assign(set, range);
}

/* Moves the leases of "holder" to "state"; if that is leased, under "heir". */
static bool
end_leases(PulsarRanges *set, PulsarHolder holder, State state, PulsarHolder heir)
{
	bool found = false;

	for (int i = 0; i < set->count; i++)
	{
		uint64 *tag = &set->items[i].tag;
		int redeliveries = pulsar_rules_redeliveries(*tag) + (state == STATE_RETURNED);

		if (!held_by(*tag, holder))
			continue;
		*tag = state == STATE_DONE ? PULSAR_DONE : make_tag(state, redeliveries, heir);
		found = true;
	}
	if (found)
		pulsar_ranges_normalize(set);
	return found;
}

bool
pulsar_rules_commit(PulsarRanges *set, PulsarHolder holder)
{
	return end_leases(set, holder, STATE_DONE, (PulsarHolder){0, 0});
}

bool
pulsar_rules_hand_up(PulsarRanges *set, PulsarHolder holder)
{
	return end_leases(set, holder, STATE_LEASED, (PulsarHolder){holder.process, holder.level - 1});
}

bool
pulsar_rules_release(PulsarRanges *set, PulsarHolder holder)
{
	return end_leases(set, holder, STATE_RETURNED, (PulsarHolder){0, 0});
}

void
pulsar_rules_forget_done(PulsarRanges *set)
{
	for (int i = 0; i < set->count; i++)
	{
		if (set->items[i].tag == PULSAR_DONE)
			set->items[i].tag = 0;
	}
	pulsar_ranges_normalize(set);
}

void
pulsar_rules_collect(const PulsarRanges *set, int process, bool done, PulsarRanges **out)
{
	for (int i = 0; i < set->count; i++)
	{
		const PulsarRange *range = &set->items[i];

		if (range->tag == PULSAR_DONE ? done : held_by(range->tag, (PulsarHolder){process, 0}))
			pulsar_ranges_add(out, range->start, range->end);
	}
}

int
pulsar_rules_count_undone(const PulsarRanges *set, int64 ledger, int64 entry, int count)
{
	int undone = 0;

	for (int index = 0; index < count;)
	{
		PulsarPosition until;
		uint64 tag = pulsar_ranges_at(set, (PulsarPosition){ledger, entry, index}, &until);
		int end = pulsar_index_in(until, ledger, entry, count);

		undone += tag == PULSAR_DONE ? 0 : end - index;
		index = end;
	}
	return undone;
}

/* A broker takes an acknowledgement of any message for one of its whole entry. */
static PulsarRange
whole_entries(PulsarRange range)
{
	if (range.start.index > 0)
		range.start = pulsar_entry_end(range.start.ledger, range.start.entry);
	range.end.index = 0;
	return range;
}

bool
pulsar_rules_untold(const PulsarRanges *set, const PulsarRanges *told, int64 limit,
					PulsarRanges **out)
{
	for (int i = 0; i < set->count; i++)
	{
		PulsarRange range = whole_entries(set->items[i]);

		if (range.tag != PULSAR_DONE || pulsar_ranges_cover(told, range.start, range.end))
			continue;
		if (range.start.ledger != range.end.ledger)
		{
			pulsar_ranges_add(out, range.start, range.end); /* the floor, which costs one id */
			continue;
		}

		while (pulsar_before(range.start, range.end))
		{
			PulsarPosition until;
			bool known = pulsar_ranges_at(told, range.start, &until) != 0;

			if (pulsar_before(range.end, until))
				until = range.end;
			if (!known)
			{
				if (limit <= 0)
					return false;
				until.entry = Min(until.entry, range.start.entry + limit);
				limit -= until.entry - range.start.entry;
				pulsar_ranges_add(out, range.start, until);
			}
			range.start = until;
		}
	}
	return true;
}
