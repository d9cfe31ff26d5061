/*
 * window.h
 *	  The entries of a partition that the feeder has received and consumers have yet to finish.
 *
 * The caller holds the subscription's lock, exclusively unless it only looks.
 */
#ifndef PULSAR_WINDOW_H
#define PULSAR_WINDOW_H

#include "queue/subscription.h"
#include "wire/entry.h"

typedef struct PulsarSlot
{
	dsa_pointer next;
	int64 ledger;
	int64 id;
	PulsarEntryInfo info;
	int size;
	bool resident; /* if not, whoever leases from it reads it from the log */
	bool delayed;
	char data[FLEXIBLE_ARRAY_MEMBER];
} PulsarSlot;

/* The bytes that one partition's window should hold. */
extern int64 pulsar_window_share(const PulsarSubscription *subscription);

/* Never refuses an entry: one that does not fit in the buffer is only noted.  "now" is Unix ms. */
extern void pulsar_window_add(PulsarPartition *partition, const PulsarEntry *entry, int64 now);

/* The first entry with a free message that is due, and the run of those that it begins; or NULL. */
extern PulsarSlot *pulsar_window_first_free(PulsarPartition *partition, int64 now,
											PulsarRange *run);

/* After leases on the partition were released. */
extern void pulsar_window_reopen(PulsarWindow *window);

/* Drops the entries that are done; and, while it holds over "keep" bytes, those that are leased. */
extern void pulsar_window_sweep(PulsarPartition *partition, int64 keep, int64 now);

extern void pulsar_window_clear(PulsarWindow *window);

/* Its entries, and their messages that are not done. */
extern int64 pulsar_window_count(const PulsarPartition *partition, int64 *messages);

#endif
