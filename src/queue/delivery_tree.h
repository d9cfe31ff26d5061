/*
 * delivery_tree.h
 *	  The search trees that hold a partition's delivery ranges.  Only deliveries.c changes them.
 */
#ifndef PULSAR_QUEUE_DELIVERY_TREE_H
#define PULSAR_QUEUE_DELIVERY_TREE_H

#include "utils/dsa.h"

#include "queue/delivery.h"

typedef enum PulsarDeliveryOrder
{
	PULSAR_BY_POSITION,
	PULSAR_BY_LEASE_ID, /* has only the ranges with a lease id */
	PULSAR_DELIVERY_ORDERS
} PulsarDeliveryOrder;

/* What the ranges of a subtree have, so that a search can pass over it. */
typedef struct PulsarDeliverySummary
{
	int64 until;	  /* the first end of a lease of receive() or of a back-off; 0 if none */
	uint64 lease_id;  /* of those that are received: 0 if none is, and all ones if they differ */
	uint32 process;	  /* likewise the PGPROC number + 1 of those that transactions hold */
	uint32 processes; /* a bit for each such number, modulo 32 */
	int level;		  /* their deepest nesting level */
	uint32 kinds;
} PulsarDeliverySummary;

typedef struct PulsarDeliveryNode
{
	PulsarDeliveryRange delivery;  /* first, so that a pointer to it is one to the node */
	uint32 kinds;				   /* see deliveries.h */
	PulsarDeliverySummary subtree; /* in the order by position */
	struct
	{
		dsa_pointer parent;
		dsa_pointer children[2]; /* the earlier one, and the later */
	} links[PULSAR_DELIVERY_ORDERS];
} PulsarDeliveryNode;

typedef struct PulsarDeliveryTree
{
	dsa_pointer roots[PULSAR_DELIVERY_ORDERS];
} PulsarDeliveryTree;

/*
 * A range passes a filter if it meets each condition that is not zero.  Any passes a NULL filter.
 */
typedef struct PulsarDeliveryFilter
{
	uint32 kinds; /* it is of one of these kinds */
	int64 due_at; /* its lease or back-off is over by then */
	enum
	{
		PULSAR_BY_ANYONE,
		PULSAR_BY_HOLDER, /* the holder's transaction holds it, at the holder's level or deeper */
		PULSAR_BY_ANOTHER /* it is held, but neither by that transaction nor under its lease id */
	} held_by;
	PulsarLeaseHolder holder;
} PulsarDeliveryFilter;

/*
 * Of the nodes that pass the filter, returns the first that ends after "position" or, unless
 * "forward", the last that starts before it.  Returns NULL if there is none.
 */
extern PulsarDeliveryNode *pulsar_tree_find(const PulsarDeliveryTree *tree,
											const PulsarDeliveryFilter *filter,
											PulsarPosition position, bool forward);

/* Whether a node of one of "kinds" overlaps "range".  It stops at the first that it meets. */
extern bool pulsar_tree_any(const PulsarDeliveryTree *tree, uint32 kinds, PulsarRange range);

/* Returns the first node after "node" that passes the filter, or NULL. */
extern PulsarDeliveryNode *pulsar_tree_next(const PulsarDeliveryTree *tree,
											const PulsarDeliveryFilter *filter,
											const PulsarDeliveryNode *node);

/* Returns the node just after or before "node" in one order, or NULL. */
extern PulsarDeliveryNode *pulsar_tree_neighbour(const PulsarDeliveryNode *node,
												 PulsarDeliveryOrder order, bool after);

extern void pulsar_tree_insert(PulsarDeliveryTree *tree, PulsarDeliveryOrder order,
							   dsa_pointer pointer);
extern void pulsar_tree_remove(PulsarDeliveryTree *tree, PulsarDeliveryOrder order,
							   PulsarDeliveryNode *node);

/* The pointer of a node that is in the tree. */
extern dsa_pointer pulsar_tree_pointer(const PulsarDeliveryTree *tree,
									   const PulsarDeliveryNode *node);

/* Call after changing a node's state, holder or kinds. */
extern void pulsar_tree_refresh(PulsarDeliveryNode *node);

/* Summarizes all nodes. */
extern PulsarDeliverySummary pulsar_tree_summary(const PulsarDeliveryTree *tree);

#ifdef USE_ASSERT_CHECKING
/* Asserts the invariants of one order.  Returns the number of its nodes. */
extern int pulsar_tree_check(const PulsarDeliveryTree *tree, PulsarDeliveryOrder order);
#endif

#endif
