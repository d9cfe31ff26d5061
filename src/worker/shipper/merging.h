/*
 * merging.h
 *	  Merging staged rows into the outbox, as a part of discovery.
 */
#ifndef PULSAR_SHIPPER_MERGING_H
#define PULSAR_SHIPPER_MERGING_H

#include "tables/outbox.h"
#include "wire/error.h"

/* "error" is clear if the topic only has to wait. */
typedef void (*PulsarUnmergedVisitor)(PulsarTopicRef ref, const PulsarError *error);

/* Call this before the discovery takes its snapshot. */
extern void pulsar_merging_begin(void);

/*
 * Merges the staged rows that the active snapshot sees, commits if there were any, and grants or
 * withdraws the room for more.  Calls "visit" for each row, and then "leave" for each topic of
 * which any has stayed behind.  Such a topic must not be shipped until a later call has merged it.
 */
extern void pulsar_merge_staged_rows(PulsarOutboxVisitor visit, void *arg,
									 PulsarUnmergedVisitor leave);

/*
 * Replaces the scan's row by those it was merged from, which move to the front.  It must be its
 * topic's first.  Returns false unless it has kept them.
 */
extern bool pulsar_unmerge_row(PulsarScan *scan);

#endif
