/*
 * range.h
 *	  Positions in a partition, and sets of ranges of them.
 */
#ifndef PULSAR_RANGE_H
#define PULSAR_RANGE_H

#include "wire/bytes.h"

/* Ledger ids jump and entry ids restart in each, so positions order but do not subtract. */
typedef struct PulsarPosition
{
	int64 ledger;
	int64 entry;
	int32 index; /* in the entry's batch */
} PulsarPosition;

#define PULSAR_FIRST_POSITION ((PulsarPosition){-1, 0, 0})
#define PULSAR_LAST_POSITION ((PulsarPosition){PG_INT64_MAX, PG_INT64_MAX, 0})

/* From "start", up to but not including "end". */
typedef struct PulsarRange
{
	PulsarPosition start;
	PulsarPosition end;
	uint64 tag; /* the user's; never 0 in a set */
} PulsarRange;

/* Sorted, disjoint ranges; neighbours with one tag are merged.  It holds no pointer. */
typedef struct PulsarRanges
{
	int count;
	int capacity;
	PulsarRange items[FLEXIBLE_ARRAY_MEMBER];
} PulsarRanges;

/* Where a partition and a subscription stand. */
typedef struct PulsarBounds
{
	PulsarPosition floor; /* all before it is acknowledged */
	PulsarPosition end;	  /* after the last entry; the first position if there is none */
	int64 backlog;		  /* entries; -1 if unknown */
} PulsarBounds;

#define PULSAR_RANGES_SIZE(capacity)                                                               \
	(offsetof(PulsarRanges, items) + (size_t) (capacity) * sizeof(PulsarRange))

/* The tag of a set that needs only one. */
#define PULSAR_MEMBER UINT64CONST(1)

static inline int
pulsar_position_compare(PulsarPosition a, PulsarPosition b)
{
	if (a.ledger != b.ledger)
		return a.ledger < b.ledger ? -1 : 1;
	if (a.entry != b.entry)
		return a.entry < b.entry ? -1 : 1;
	return (a.index > b.index) - (a.index < b.index);
}

static inline bool
pulsar_before(PulsarPosition a, PulsarPosition b)
{
	return pulsar_position_compare(a, b) < 0;
}

static inline PulsarPosition
pulsar_entry_start(int64 ledger, int64 entry)
{
	return (PulsarPosition){ledger, entry, 0};
}

static inline PulsarPosition
pulsar_entry_end(int64 ledger, int64 entry)
{
	return (PulsarPosition){ledger, entry + 1, 0};
}

/*
 * The position of message "index" among the "count" of an entry.  One past the last is the start
 * of the next entry, which is what lets the ranges of consecutive entries merge.
 */
static inline PulsarPosition
pulsar_message_position(int64 ledger, int64 entry, int index, int count)
{
	return index < count ? (PulsarPosition){ledger, entry, index} : pulsar_entry_end(ledger, entry);
}

/* The reverse, for a position in the entry or after it. */
static inline int
pulsar_index_in(PulsarPosition position, int64 ledger, int64 entry, int count)
{
	return position.ledger == ledger && position.entry == entry ? Min(position.index, count)
																: count;
}

/* The index of the first range that ends after "position", or the count. */
extern int pulsar_ranges_search(const PulsarRanges *set, PulsarPosition position);

/* The tag at "position", or 0; and in "until", where that changes. */
extern uint64 pulsar_ranges_at(const PulsarRanges *set, PulsarPosition position,
							   PulsarPosition *until);

/* Whether one range holds all from "start" to "end". */
extern bool pulsar_ranges_cover(const PulsarRanges *set, PulsarPosition start, PulsarPosition end);

/* Where the range that begins at the first position ends; or that position. */
extern PulsarPosition pulsar_ranges_floor(const PulsarRanges *set);

/* Overwrites "range" with its tag, or clears it if that is 0.  Needs room for two more ranges. */
extern void pulsar_ranges_assign(PulsarRanges *set, PulsarRange range);

/* After tags were changed in place: drops ranges tagged 0, and merges neighbours. */
extern void pulsar_ranges_normalize(PulsarRanges *set);

/* Sets in local memory, which grow by themselves. */
extern PulsarRanges *pulsar_ranges_create(void);
extern void pulsar_ranges_add(PulsarRanges **set, PulsarPosition start, PulsarPosition end);
extern void pulsar_ranges_merge(PulsarRanges **set, const PulsarRanges *other);

/* The stored form, which has no tags.  Unpacking adds to the set. */
extern void pulsar_ranges_pack(const PulsarRanges *set, StringInfo out);
extern const char *pulsar_ranges_unpack(PulsarRanges **set, PulsarBytes packed);

#endif
