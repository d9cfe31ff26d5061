/*
 * deliveries.c
 *	  A partition's delivery ranges: splitting and merging them, and what is derived from them.
 *
 * Their memory is bounded by the limit on leases, and does not count against pulsar.buffer_size.
 * Otherwise one subscription's leases could leave no room for the messages of all.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "port/pg_bitutils.h"

#include "ipc/shmem.h"
#include "queue/deliveries.h"

/* One change takes at most two nodes.  Spares are kept, so that few changes allocate. */
#define NODES_PER_CHANGE 2
#define MAX_SPARES 8

/* With this many newly done ranges, the last one is widened to cover any more. */
#define MAX_NEWLY_DONE 16384

/*
 * A stretch to be saved goes on over this many ranges that need no saving, since rows are shared.
 */
#define MAX_UNMARKED 16

/* Links the nodes that are not in the tree. */
#define NEXT_IN_LIST(node) ((node)->links[PULSAR_BY_POSITION].parent)

static uint32
kinds_of(const PulsarDeliveryRange *delivery)
{
	uint32 kinds = PULSAR_STATE_BIT(delivery->state);
	bool waiting = pulsar_delivery_is_waiting(delivery);

	if (!delivery->replayed)
		kinds |= PULSAR_KIND_FROM_LOG;
	if (!delivery->replayed && pulsar_delivery_in(delivery, PULSAR_UNHELD))
		kinds |= PULSAR_KIND_SKIPPABLE;
	if (waiting)
		kinds |= PULSAR_KIND_WAITING;
	if (waiting && (!delivery->keyed || delivery->state == PULSAR_DEAD_LETTER_PENDING))
		kinds |= PULSAR_KIND_BARRIER;
	if (pulsar_delivery_in(delivery, PULSAR_HELD) && !delivery->holder.cancelling)
		kinds |= PULSAR_KIND_IN_USE | (delivery->keyed ? 0 : PULSAR_KIND_HELD_UNKEYED);
	if (pulsar_delivery_is_isolated(delivery) && pulsar_delivery_is_recorded(delivery))
		kinds |= PULSAR_KIND_HELD_SUSPECT;
	if (pulsar_delivery_has_failed(delivery))
		kinds |= PULSAR_KIND_FAILED;
	if (delivery->aside)
		kinds |= PULSAR_KIND_ASIDE;
	if (delivery->state == PULSAR_RETURNED && delivery->batch_limit != 0)
		kinds |= PULSAR_KIND_LIMITED;
	return kinds;
}

/* Hashes the holder of a range in "state".  Nobody holds one that is waiting. */
static uint64
hash_holder(const PulsarLeaseHolder *holder, int state)
{
	uint64 id = state == PULSAR_RECEIVED ? holder->lease_id
				: state == PULSAR_ACKING ? (uint64) holder->process
										 : 0;

	return hash_bytes_extended((const unsigned char *) &id, sizeof(id), state);
}

/* The sum shows whether all of the key's ranges are the holder's, without a visit to each. */
bool
pulsar_key_is_blocked(const PulsarKeyState *key, const PulsarLeaseHolder *holder)
{
	return (key->received != 0 || key->acking != 0) &&
		   key->holders != key->received * hash_holder(holder, PULSAR_RECEIVED) +
							   key->acking * hash_holder(holder, PULSAR_ACKING);
}

/* Adds the node to the counts, or with a "sign" of -1 takes it out. */
static void
count_node(PulsarDeliveryRanges *deliveries, const PulsarDeliveryNode *node, int sign)
{
	const PulsarDeliveryRange *delivery = &node->delivery;
	PulsarKeyState *key;

	deliveries->count += sign;
	for (uint32 kinds = node->kinds & ~PULSAR_MARKS; kinds != 0; kinds &= kinds - 1)
		deliveries->kind_counts[pg_rightmost_one_pos32(kinds)] += sign;
	if (delivery->key == PULSAR_NO_KEY || (node->kinds & (PULSAR_HELD | PULSAR_KIND_WAITING)) == 0)
		return;

	Assert(DsaPointerIsValid(deliveries->keys) && delivery->state != PULSAR_LEASED);
	key = (PulsarKeyState *) pulsar_address(deliveries->keys) + delivery->key;
	*(delivery->state == PULSAR_ACKING ? &key->acking : &key->received) += sign;
	key->holders += (uint64) sign * hash_holder(&delivery->holder, delivery->state);
}

int
pulsar_deliveries_count(const PulsarDeliveryRanges *deliveries, uint32 kind)
{
	return deliveries->kind_counts[pg_rightmost_one_pos32(kind)];
}

int64
pulsar_deliveries_next_expiry(const PulsarDeliveryRanges *deliveries)
{
	return pulsar_tree_summary(&deliveries->tree).until;
}

bool
pulsar_deliveries_share_lease(const PulsarDeliveryRanges *deliveries, PulsarPosition position)
{
	const PulsarDeliveryNode *node = pulsar_tree_find(&deliveries->tree, NULL, position, true);
	uint64 lease_id = node->delivery.holder.lease_id;
	const PulsarDeliveryNode *before = pulsar_tree_neighbour(node, PULSAR_BY_LEASE_ID, false);
	const PulsarDeliveryNode *after = pulsar_tree_neighbour(node, PULSAR_BY_LEASE_ID, true);

	Assert(lease_id != 0);
	return (before && before->delivery.holder.lease_id == lease_id) ||
		   (after && after->delivery.holder.lease_id == lease_id);
}

/* Keeps or frees a node that is no longer used. */
static void
add_spare(PulsarDeliveryRanges *deliveries, dsa_pointer pointer)
{
	if (deliveries->spare_count == MAX_SPARES)
	{
		dsa_free(pulsar_area, pointer);
		return;
	}
	NEXT_IN_LIST((PulsarDeliveryNode *) pulsar_address(pointer)) = deliveries->spares;
	deliveries->spares = pointer;
	deliveries->spare_count++;
}

static dsa_pointer
take_spare(PulsarDeliveryRanges *deliveries)
{
	dsa_pointer pointer = deliveries->spares;

	Assert(deliveries->spare_count > 0);
	deliveries->spares = NEXT_IN_LIST((PulsarDeliveryNode *) pulsar_address(pointer));
	deliveries->spare_count--;
	return pointer;
}

void
pulsar_deliveries_reserve(PulsarDeliveryRanges *deliveries)
{
	while (deliveries->spare_count < 2 * NODES_PER_CHANGE)
		add_spare(deliveries, dsa_allocate(pulsar_area, sizeof(PulsarDeliveryNode)));
}

bool
pulsar_deliveries_have_room(const PulsarDeliveryRanges *deliveries)
{
	return deliveries->spare_count >= NODES_PER_CHANGE;
}

/* Adds "range" to the newly done ones, given a node for it. */
static void
append_done(PulsarDeliveryRanges *deliveries, dsa_pointer pointer, PulsarRange range)
{
	PulsarDeliveryNode *node = pulsar_address(pointer);
	PulsarDeliveryNode *last = pulsar_address(deliveries->last_done);

	if (last && (deliveries->done_count == MAX_NEWLY_DONE ||
				 pulsar_position_compare(last->delivery.range.end, range.start) == 0))
	{
		last->delivery.range = pulsar_range_cover(last->delivery.range, range);
		add_spare(deliveries, pointer);
		return;
	}
	node->delivery.range = range;
	NEXT_IN_LIST(node) = InvalidDsaPointer;
	*(last ? &NEXT_IN_LIST(last) : &deliveries->first_done) = pointer;
	deliveries->last_done = pointer;
	deliveries->done_count++;
}

void
pulsar_deliveries_note_done(PulsarDeliveryRanges *deliveries, PulsarRange range)
{
	append_done(deliveries, take_spare(deliveries), range);
}

PulsarRange *
pulsar_deliveries_newly_done(PulsarDeliveryRanges *deliveries)
{
	PulsarDeliveryNode *node;

	while ((node = pulsar_address(deliveries->first_done)) &&
		   pulsar_range_is_empty(node->delivery.range))
	{
		dsa_pointer pointer = deliveries->first_done;

		deliveries->first_done = NEXT_IN_LIST(node);
		if (--deliveries->done_count == 0)
			deliveries->last_done = InvalidDsaPointer;
		add_spare(deliveries, pointer);
	}
	return node ? &node->delivery.range : NULL;
}

/* Here and below, a NULL node stands for the gap after the last range. */
static uint32
marks_of(const PulsarDeliveryRanges *deliveries, const PulsarDeliveryNode *node)
{
	return node ? node->kinds & PULSAR_MARKS : deliveries->end_marks;
}

static void
change_marks(PulsarDeliveryRanges *deliveries, PulsarDeliveryNode *node, uint32 clear, uint32 set)
{
	uint32 *kinds = node ? &node->kinds : &deliveries->end_marks;

	*kinds = (*kinds & ~clear) | set;
	pulsar_tree_refresh(node);
}

static PulsarDeliveryNode *
add_node(PulsarDeliveryRanges *deliveries, const PulsarDeliveryRange *delivery, uint32 marks)
{
	dsa_pointer pointer = take_spare(deliveries);
	PulsarDeliveryNode *node = pulsar_address(pointer);

	node->delivery = *delivery;
	node->kinds = kinds_of(delivery) | marks;
	count_node(deliveries, node, 1);
	pulsar_tree_insert(&deliveries->tree, PULSAR_BY_POSITION, pointer);
	if (delivery->holder.lease_id != 0)
		pulsar_tree_insert(&deliveries->tree, PULSAR_BY_LEASE_ID, pointer);
	return node;
}

/* Takes a node out, and returns its pointer.  The next gets its marks, and those in "marks". */
static dsa_pointer
remove_node(PulsarDeliveryRanges *deliveries, PulsarDeliveryNode *node, uint32 marks)
{
	dsa_pointer pointer = pulsar_tree_pointer(&deliveries->tree, node);

	if ((marks |= marks_of(deliveries, node)) != 0)
		change_marks(deliveries, pulsar_tree_neighbour(node, PULSAR_BY_POSITION, true), 0, marks);
	count_node(deliveries, node, -1);
	pulsar_tree_remove(&deliveries->tree, PULSAR_BY_POSITION, node);
	if (node->delivery.holder.lease_id != 0)
		pulsar_tree_remove(&deliveries->tree, PULSAR_BY_LEASE_ID, node);
	return pointer;
}

/* Gives a node a new state for the same messages, and adds "marks". */
static void
change_node(PulsarDeliveryRanges *deliveries, PulsarDeliveryNode *node,
			const PulsarDeliveryRange *delivery, uint32 marks)
{
	bool new_lease = node->delivery.holder.lease_id != delivery->holder.lease_id;

	if (new_lease && node->delivery.holder.lease_id != 0)
		pulsar_tree_remove(&deliveries->tree, PULSAR_BY_LEASE_ID, node);
	count_node(deliveries, node, -1);
	node->delivery = *delivery;
	node->kinds = kinds_of(delivery) | marks_of(deliveries, node) | marks;
	count_node(deliveries, node, 1);
	pulsar_tree_refresh(node);
	if (new_lease && delivery->holder.lease_id != 0)
		pulsar_tree_insert(&deliveries->tree, PULSAR_BY_LEASE_ID,
						   pulsar_tree_pointer(&deliveries->tree, node));
}

/* Moves the node's messages before "position" to a new node, and returns that. */
static PulsarDeliveryNode *
split_node(PulsarDeliveryRanges *deliveries, PulsarDeliveryNode *node, PulsarPosition position)
{
	PulsarDeliveryRange first = node->delivery;

	first.range.end = node->delivery.range.start = position;
	return add_node(deliveries, &first, marks_of(deliveries, node));
}

static bool
must_stay_single(const PulsarDeliveryRange *delivery)
{
	return delivery->holder.lease_id != 0 || delivery->replayed ||
		   delivery->state == PULSAR_DEAD_LETTER_PENDING;
}

/* Whether "b" directly follows "a", and nothing else tells the two apart. */
static bool
can_merge(const PulsarDeliveryRange *a, const PulsarDeliveryRange *b)
{
	return a->state == b->state && !must_stay_single(a) && !must_stay_single(b) &&
		   a->holder.process == b->holder.process && a->holder.level == b->holder.level &&
		   a->holder.until == b->holder.until && a->redeliveries == b->redeliveries &&
		   a->batch_limit == b->batch_limit && a->key == b->key && a->keyed == b->keyed &&
		   a->suspect == b->suspect && a->aside == b->aside &&
		   a->holder.crash_limit == b->holder.crash_limit &&
		   a->holder.cancelling == b->holder.cancelling &&
		   !pulsar_before(a->range.end, b->range.start);
}

/* Makes "second" take in "first", if both exist and can merge. */
static void
try_merge(PulsarDeliveryRanges *deliveries, PulsarDeliveryNode *first, PulsarDeliveryNode *second)
{
	dsa_pointer pointer;

	if (first == NULL || second == NULL || !can_merge(&first->delivery, &second->delivery))
		return;
	pointer = remove_node(deliveries, first, 0);
	second->delivery.range.start = first->delivery.range.start;
	second->delivery.holder.since = first->delivery.holder.since;
	add_spare(deliveries, pointer);
}

/*
 * Whether going from "old", which may be NULL, to "new" must be saved.  A lease that is not
 * recorded need not be, and neither need the end of a back-off, which the saved time shows.
 */
static bool
must_save(const PulsarDeliveryRange *old, const PulsarDeliveryRange *new)
{
	if (old &&
		old->redeliveries == new->redeliveries &&pulsar_delivery_is_recorded(old) ==
			pulsar_delivery_is_recorded(new) &&
		(pulsar_delivery_in(new, PULSAR_HELD) ||
		 (old->state == PULSAR_IN_BACKOFF && new->state == PULSAR_RETURNED)))
		return false;
	return pulsar_delivery_is_saved(new) || (old && pulsar_delivery_is_saved(old));
}

bool
pulsar_deliveries_put(PulsarDeliveryRanges *deliveries, const PulsarDeliveryRange *delivery)
{
	PulsarRange range = delivery->range;
	PulsarDeliveryNode *node = pulsar_tree_find(&deliveries->tree, NULL, range.start, true);
	bool inside = node && !pulsar_before(range.start, node->delivery.range.start);
	uint32 marks = must_save(inside ? &node->delivery : NULL, delivery) ? PULSAR_MARK_UNSAVED : 0;

	if (inside && pulsar_before(node->delivery.range.start, range.start))
		(void) split_node(deliveries, node, range.start);
	if (inside && pulsar_before(range.end, node->delivery.range.end))
		node = split_node(deliveries, node, range.end);

	if (delivery->state == PULSAR_DONE)
	{
		append_done(deliveries,
					inside ? remove_node(deliveries, node, marks) : take_spare(deliveries), range);
		return inside;
	}
	if (inside)
		change_node(deliveries, node, delivery, marks);
	else
		node = add_node(deliveries, delivery, marks | marks_of(deliveries, node));
	if (!must_stay_single(delivery))
	{
		try_merge(deliveries, pulsar_tree_neighbour(node, PULSAR_BY_POSITION, false), node);
		try_merge(deliveries, node, pulsar_tree_neighbour(node, PULSAR_BY_POSITION, true));
	}
	return inside;
}

bool
pulsar_deliveries_have_marks(const PulsarDeliveryRanges *deliveries, uint32 marks)
{
	return ((pulsar_tree_summary(&deliveries->tree).kinds | deliveries->end_marks) & marks) != 0;
}

static PulsarDeliveryNode *
find_marked(const PulsarDeliveryRanges *deliveries, uint32 mark, PulsarPosition position)
{
	return pulsar_tree_find(&deliveries->tree, &(PulsarDeliveryFilter){.kinds = mark}, position,
							true);
}

PulsarRange
pulsar_deliveries_begin_saving(PulsarDeliveryRanges *deliveries, PulsarPosition position,
							   int *limit)
{
	PulsarDeliveryNode *node = find_marked(deliveries, PULSAR_MARK_UNSAVED, position);
	const PulsarDeliveryRange *before = pulsar_deliveries_find_last(
		deliveries, NULL, node ? node->delivery.range.start : PULSAR_LAST_POSITION);
	PulsarRange stretch;

	stretch.start = stretch.end = before ? before->range.end : PULSAR_FIRST_POSITION;
	for (int unmarked = 0; unmarked++ < MAX_UNMARKED;
		 node = pulsar_tree_neighbour(node, PULSAR_BY_POSITION, true))
	{
		if ((marks_of(deliveries, node) & PULSAR_MARK_UNSAVED) != 0)
		{
			change_marks(deliveries, node, PULSAR_MARK_UNSAVED, PULSAR_MARK_SAVING);
			stretch.end = node ? node->delivery.range.end : PULSAR_LAST_POSITION;
			unmarked = 0;
		}
		if (--*limit <= 0 || node == NULL)
			break;
	}
	return stretch;
}

void
pulsar_deliveries_end_saving(PulsarDeliveryRanges *deliveries, bool saved)
{
	while (pulsar_deliveries_have_marks(deliveries, PULSAR_MARK_SAVING))
		change_marks(deliveries, find_marked(deliveries, PULSAR_MARK_SAVING, PULSAR_FIRST_POSITION),
					 PULSAR_MARK_SAVING, saved ? 0 : PULSAR_MARK_UNSAVED);
}

void
pulsar_deliveries_mark_unsaved(PulsarDeliveryRanges *deliveries, PulsarPosition position)
{
	change_marks(deliveries, pulsar_tree_find(&deliveries->tree, NULL, position, true), 0,
				 PULSAR_MARK_UNSAVED);
}

static void
free_subtree(PulsarDeliveryRanges *deliveries, dsa_pointer pointer)
{
	const PulsarDeliveryNode *node = pulsar_address(pointer);

	if (node == NULL)
		return;
	free_subtree(deliveries, node->links[PULSAR_BY_POSITION].children[0]);
	free_subtree(deliveries, node->links[PULSAR_BY_POSITION].children[1]);
	count_node(deliveries, node, -1);
	dsa_free(pulsar_area, pointer);
}

static void
free_list(dsa_pointer pointer)
{
	while (DsaPointerIsValid(pointer))
	{
		dsa_pointer next = NEXT_IN_LIST((PulsarDeliveryNode *) pulsar_address(pointer));

		dsa_free(pulsar_area, pointer);
		pointer = next;
	}
}

void
pulsar_deliveries_clear(PulsarDeliveryRanges *deliveries)
{
	free_subtree(deliveries, deliveries->tree.roots[PULSAR_BY_POSITION]);
	free_list(deliveries->spares);
	free_list(deliveries->first_done);
	*deliveries = (PulsarDeliveryRanges){0};
}

#ifdef USE_ASSERT_CHECKING
void
pulsar_deliveries_check(const PulsarDeliveryRanges *deliveries)
{
	PulsarPosition end = PULSAR_FIRST_POSITION;
	int kind_counts[PULSAR_COUNTED_KINDS] = {0};
	int with_lease_id = 0;

	pulsar_foreach_delivery(delivery, deliveries, NULL, PULSAR_FIRST_POSITION)
	{
		uint32 kinds = kinds_of(delivery);

		Assert(!pulsar_before(delivery->range.start, end));
		Assert((((const PulsarDeliveryNode *) delivery)->kinds & ~PULSAR_MARKS) == kinds);
		for (int i = 0; i < PULSAR_COUNTED_KINDS; i++)
			kind_counts[i] += (int) (kinds >> i & 1);
		with_lease_id += delivery->holder.lease_id != 0;
		end = delivery->range.end;
	}
	Assert(memcmp(kind_counts, deliveries->kind_counts, sizeof(kind_counts)) == 0);
	Assert(pulsar_tree_check(&deliveries->tree, PULSAR_BY_POSITION) == deliveries->count);
	Assert(pulsar_tree_check(&deliveries->tree, PULSAR_BY_LEASE_ID) == with_lease_id);
}
#endif
