/*
 * deliveries.h
 *	  A partition's delivery ranges, in shared memory.
 *
 * Finding or changing one takes logarithmic time, however many there are.  That also goes for
 * finding the next one of a kind, of a holder, or whose time is over.  A pointer to a stored range
 * is valid until the next change.
 */
#ifndef PULSAR_QUEUE_DELIVERIES_H
#define PULSAR_QUEUE_DELIVERIES_H

#include "queue/delivery_tree.h"

/* The kinds of delivery range, besides the bit of each state. */
#define PULSAR_KIND_FROM_LOG (1 << 8)	   /* it is not replayed */
#define PULSAR_KIND_SKIPPABLE (1 << 9)	   /* it is neither replayed, held nor given up on */
#define PULSAR_KIND_WAITING (1 << 10)	   /* see pulsar_delivery_is_waiting() */
#define PULSAR_KIND_BARRIER (1 << 11)	   /* it is waiting, and blocks every key */
#define PULSAR_KIND_HELD_UNKEYED (1 << 12) /* it is held, and its keys are not known */
#define PULSAR_KIND_HELD_SUSPECT (1 << 13) /* an isolated suspect, under a recorded lease */
#define PULSAR_KIND_FAILED (1 << 14)	   /* see pulsar_delivery_has_failed() */
#define PULSAR_KIND_ASIDE (1 << 15)
#define PULSAR_KIND_LIMITED (1 << 16) /* it is returned, and has a batch limit */
#define PULSAR_KIND_IN_USE (1 << 17)  /* it is held, and not just to be cancelled */
#define PULSAR_COUNTED_KINDS 18

/*
 * Two more kinds are marks.  A mark stands for its range and for the gap before that, so a range
 * that is removed leaves its marks to the next.
 */
#define PULSAR_MARK_UNSAVED (1 << 18) /* what must survive a restart has changed */
#define PULSAR_MARK_SAVING (1 << 19)  /* the feeder has read that, and has yet to commit */
#define PULSAR_MARKS (PULSAR_MARK_UNSAVED | PULSAR_MARK_SAVING)

/* What a key_shared subscription keeps for each key hash. */
typedef struct PulsarKeyState
{
	int holder; /* PGPROC number + 1 of the transaction that holds the key; 0 if none */
	TransactionId committer; /* the last transaction that consumed a message of the key */

	/*
	 * The delivery ranges that have the key, in all partitions: those that are received or waiting,
	 * those that are acking, and the sum of the hashes of their holders.
	 */
	int received;
	int acking;
	uint64 holders;
} PulsarKeyState;

/* All zeroes is an empty set. */
typedef struct PulsarDeliveryRanges
{
	PulsarDeliveryTree tree;
	int count;
	int kind_counts[PULSAR_COUNTED_KINDS]; /* indexed by the number of the kind's bit */
	uint32 end_marks;					   /* of the gap after the last range */

	/* The subscription's PulsarKeyState[].  Set it before storing a range that has a key. */
	dsa_pointer keys;

	/* Lists of nodes that are not in the tree: unused ones, and those that are newly done. */
	dsa_pointer spares;
	dsa_pointer first_done;
	dsa_pointer last_done;
	int spare_count;
	int done_count;
} PulsarDeliveryRanges;

/* A filter for what the holder's transaction holds, at the holder's level or deeper. */
static inline PulsarDeliveryFilter
pulsar_held_by(PulsarLeaseHolder holder)
{
	return (PulsarDeliveryFilter){.held_by = PULSAR_BY_HOLDER, .holder = holder};
}

/* Returns the first range that ends after "position" and passes the filter, or NULL. */
static inline const PulsarDeliveryRange *
pulsar_deliveries_find(const PulsarDeliveryRanges *deliveries, const PulsarDeliveryFilter *filter,
					   PulsarPosition position)
{
	return (PulsarDeliveryRange *) pulsar_tree_find(&deliveries->tree, filter, position, true);
}

/* Likewise the last one that starts before "position". */
static inline const PulsarDeliveryRange *
pulsar_deliveries_find_last(const PulsarDeliveryRanges *deliveries,
							const PulsarDeliveryFilter *filter, PulsarPosition position)
{
	return (PulsarDeliveryRange *) pulsar_tree_find(&deliveries->tree, filter, position, false);
}

/* Likewise the first after a stored range. */
static inline const PulsarDeliveryRange *
pulsar_deliveries_next(const PulsarDeliveryRanges *deliveries, const PulsarDeliveryFilter *filter,
					   const PulsarDeliveryRange *stored)
{
	return (PulsarDeliveryRange *) pulsar_tree_next(&deliveries->tree, filter,
													(const PulsarDeliveryNode *) stored);
}

/*
 * Iterates over the ranges that end after "from" and pass the filter.  None may change meanwhile.
 */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares "item" */
#define pulsar_foreach_delivery(item, deliveries, filter, from)                                    \
	for (const PulsarDeliveryRange *item = pulsar_deliveries_find(deliveries, filter, from);       \
		 (item) != NULL; (item) = pulsar_deliveries_next(deliveries, filter, item))
/* NOLINTEND(bugprone-macro-parentheses) */

/* How many ranges are of one kind, which is no mark. */
extern int pulsar_deliveries_count(const PulsarDeliveryRanges *deliveries, uint32 kind);

/* When the first lease of receive() or back-off ends; 0 if there is none. */
extern int64 pulsar_deliveries_next_expiry(const PulsarDeliveryRanges *deliveries);

/* Whether another range has the lease id of the message at "position". */
extern bool pulsar_deliveries_share_lease(const PulsarDeliveryRanges *deliveries,
										  PulsarPosition position);

/* Whether a range that has the key is waiting, or has a receipt and is not the holder's. */
extern bool pulsar_key_is_blocked(const PulsarKeyState *key, const PulsarLeaseHolder *holder);

/* Makes room for any one change, and another after it.  Can run out of memory. */
extern void pulsar_deliveries_reserve(PulsarDeliveryRanges *deliveries);
extern bool pulsar_deliveries_have_room(const PulsarDeliveryRanges *deliveries);

/*
 * Stores "delivery", which lies within one stored range, or else overlaps none and makes this
 * return false.  Equal neighbours merge, done messages become newly done, and a change to what must
 * survive a restart is marked as unsaved.  It needs room, unless a whole stored range changes.
 */
extern bool pulsar_deliveries_put(PulsarDeliveryRanges *deliveries,
								  const PulsarDeliveryRange *delivery);

/* Adds a range to those that are newly done.  It needs room. */
extern void pulsar_deliveries_note_done(PulsarDeliveryRanges *deliveries, PulsarRange range);

/*
 * Returns the oldest of the ranges that cover all newly done messages, or NULL.  The caller shrinks
 * it as it deals with them, and an empty one is forgotten.
 */
extern PulsarRange *pulsar_deliveries_newly_done(PulsarDeliveryRanges *deliveries);

extern bool pulsar_deliveries_have_marks(const PulsarDeliveryRanges *deliveries, uint32 marks);

/*
 * Returns the first stretch after "position" that is marked as unsaved, and marks it as being saved
 * instead.  It is empty if there is none.  It has whole ranges, which are deducted from "*limit".
 */
extern PulsarRange pulsar_deliveries_begin_saving(PulsarDeliveryRanges *deliveries,
												  PulsarPosition position, int *limit);

/* Clears the marks of what was being saved.  Unless it was "saved", it is unsaved again. */
extern void pulsar_deliveries_end_saving(PulsarDeliveryRanges *deliveries, bool saved);

/* Marks the gap at "position" as unsaved, or the range there. */
extern void pulsar_deliveries_mark_unsaved(PulsarDeliveryRanges *deliveries,
										   PulsarPosition position);

/* Frees all memory, and leaves the set empty. */
extern void pulsar_deliveries_clear(PulsarDeliveryRanges *deliveries);

#ifdef USE_ASSERT_CHECKING
extern void pulsar_deliveries_check(const PulsarDeliveryRanges *deliveries);
#endif

#endif
