/*
 * range.c
 *	  Sets of ranges, as sorted arrays.  Consumption is nearly in order, so they are short and
 *	  change near their ends.
 */
#include "postgres.h"

#include "wire/range.h"

/* A version byte; then each range's two positions as big-endian ledger, entry and index. */
#define PACKED_VERSION 1
#define PACKED_POSITION_SIZE 20

int
pulsar_ranges_search(const PulsarRanges *set, PulsarPosition position)
{
	int low = 0;
	int high = set->count;

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (pulsar_before(position, set->items[middle].end))
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

uint64
pulsar_ranges_at(const PulsarRanges *set, PulsarPosition position, PulsarPosition *until)
{
	int i = pulsar_ranges_search(set, position);

	if (i == set->count || pulsar_before(position, set->items[i].start))
	{
		*until = i == set->count ? PULSAR_LAST_POSITION : set->items[i].start;
		return 0;
	}
	*until = set->items[i].end;
	return set->items[i].tag;
}

bool
pulsar_ranges_cover(const PulsarRanges *set, PulsarPosition start, PulsarPosition end)
{
	PulsarPosition until;

	return pulsar_ranges_at(set, start, &until) != 0 && !pulsar_before(until, end);
}

PulsarPosition
pulsar_ranges_floor(const PulsarRanges *set)
{
	PulsarPosition until;

	return pulsar_ranges_at(set, PULSAR_FIRST_POSITION, &until) ? until : PULSAR_FIRST_POSITION;
}

/* Appends "range" to the first "count" of "items", merging if it can.  Returns the new count. */
static int
push(PulsarRange *items, int count, PulsarRange range)
{
	if (range.tag == 0 || !pulsar_before(range.start, range.end))
		return count;
	if (count > 0 && items[count - 1].tag == range.tag &&
		!pulsar_before(items[count - 1].end, range.start))
	{
		if (pulsar_before(items[count - 1].end, range.end))
			items[count - 1].end = range.end;
		return count;
	}
	items[count] = range;
	return count + 1;
}

void
pulsar_ranges_assign(PulsarRanges *set, PulsarRange range)
{
	PulsarRange *items = set->items;
	PulsarRange pieces[3];
	int npieces = 0;
	int first;
	int past;

	if (!pulsar_before(range.start, range.end))
		return;

	/* The ranges from "first" to before "past" overlap the new one, or touch it. */
	first = pulsar_ranges_search(set, range.start);
	if (first > 0 && !pulsar_before(items[first - 1].end, range.start))
		first--;
	past = pulsar_ranges_search(set, range.end);
	if (past < set->count && !pulsar_before(range.end, items[past].start))
		past++;

	if (first < past)
		npieces = push(pieces, 0, (PulsarRange){items[first].start, range.start, items[first].tag});
	npieces = push(pieces, npieces, range);
	if (first < past)
		npieces = push(pieces, npieces,
					   (PulsarRange){range.end, items[past - 1].end, items[past - 1].tag});

	if (first + npieces != past)
		memmove(&items[first + npieces], &items[past], (set->count - past) * sizeof(PulsarRange));
	memcpy(&items[first], pieces, npieces * sizeof(PulsarRange));
	set->count += npieces - (past - first);
}

void
pulsar_ranges_normalize(PulsarRanges *set)
{
	int count = 0;

	for (int i = 0; i < set->count; i++)
		count = push(set->items, count, set->items[i]);
	set->count = count;
}

PulsarRanges *
pulsar_ranges_create(void)
{
	PulsarRanges *set = palloc(PULSAR_RANGES_SIZE(4));

	set->count = 0;
	set->capacity = 4;
	return set;
}

static void
make_room(PulsarRanges **set, int more)
{
	int needed = (*set)->count + more;

	if (needed > (*set)->capacity)
	{
		int capacity = Max(needed, (*set)->capacity + (*set)->capacity / 2);

		*set = repalloc(*set, PULSAR_RANGES_SIZE(capacity));
		(*set)->capacity = capacity;
	}
}

void
pulsar_ranges_add(PulsarRanges **set, PulsarPosition start, PulsarPosition end)
{
	make_room(set, 2);
	pulsar_ranges_assign(*set, (PulsarRange){start, end, PULSAR_MEMBER});
}

/* Adding one by one would be quadratic when the two interleave. */
void
pulsar_ranges_merge(PulsarRanges **set, const PulsarRanges *other)
{
	PulsarRange *items;
	int mine = (*set)->count - 1;
	int theirs = other->count - 1;

	make_room(set, other->count);
	items = (*set)->items;
	for (int to = mine + theirs + 1; theirs >= 0; to--)
	{
		if (mine >= 0 && pulsar_before(other->items[theirs].start, items[mine].start))
			items[to] = items[mine--];
		else
			items[to] = other->items[theirs--];
	}
	(*set)->count += other->count;
	pulsar_ranges_normalize(*set);
}

static void
pack_position(StringInfo out, PulsarPosition position)
{
	pulsar_append_u32(out, (uint64) position.ledger >> 32);
	pulsar_append_u32(out, position.ledger);
	pulsar_append_u32(out, (uint64) position.entry >> 32);
	pulsar_append_u32(out, position.entry);
	pulsar_append_u32(out, position.index);
}

static PulsarPosition
unpack_position(const char *at)
{
	return (PulsarPosition){pulsar_get_i64(at), pulsar_get_i64(at + 8),
							(int32) pulsar_get_u32(at + 16)};
}

void
pulsar_ranges_pack(const PulsarRanges *set, StringInfo out)
{
	appendStringInfoChar(out, PACKED_VERSION);
	for (int i = 0; i < set->count; i++)
	{
		pack_position(out, set->items[i].start);
		pack_position(out, set->items[i].end);
	}
}

const char *
pulsar_ranges_unpack(PulsarRanges **set, PulsarBytes packed)
{
	PulsarBytes part;

	if (!pulsar_take(&packed, 1, &part) || part.data[0] != PACKED_VERSION)
		return "its format is of an unknown version";
	while (pulsar_take(&packed, UINT64CONST(2) * PACKED_POSITION_SIZE, &part))
		pulsar_ranges_add(set, unpack_position(part.data),
						  unpack_position(part.data + PACKED_POSITION_SIZE));
	return packed.size == 0 ? NULL : "it is cut short";
}
