/*
 * rules.h
 *	  The states of a partition's messages, and how they change.  Pure functions over a range set.
 *
 * A message is free, leased or done.  Free messages that have never been handed out are not in the
 * set at all.  Only leasing can add ranges, so ending a lease needs no memory and cannot fail.
 */
#ifndef PULSAR_RULES_H
#define PULSAR_RULES_H

#include "wire/range.h"

/* The tag of done ranges, which is also that of a stored cursor. */
#define PULSAR_DONE PULSAR_MEMBER

#define PULSAR_MAX_LEASE_LEVEL ((1 << 20) - 1)

/* A transaction, by its process, at a depth of subtransactions. */
typedef struct PulsarHolder
{
	int process;
	int level;
} PulsarHolder;

/* Narrows "range" to its first run of free messages that share a tag.  False if there is none. */
extern bool pulsar_rules_first_free(const PulsarRanges *set, PulsarRange *range);

/* How often the messages with this tag have been given back. */
extern int pulsar_rules_redeliveries(uint64 tag);

/* Leases all or part of what pulsar_rules_first_free() gave.  Needs room for two more ranges. */
extern void pulsar_rules_lease(PulsarRanges *set, PulsarRange range, PulsarHolder holder);

/* These act on the process's leases at the holder's level and deeper, and say if it had any. */
extern bool pulsar_rules_commit(PulsarRanges *set, PulsarHolder holder);
extern bool pulsar_rules_hand_up(PulsarRanges *set, PulsarHolder holder);
extern bool pulsar_rules_release(PulsarRanges *set, PulsarHolder holder);

/* Makes the done messages free again. */
extern void pulsar_rules_forget_done(PulsarRanges *set);

/* Adds to "out" the ranges that "process" has leased, and with "done" those that are done. */
extern void pulsar_rules_collect(const PulsarRanges *set, int process, bool done,
								 PulsarRanges **out);

/* The messages of an entry that are not done. */
extern int pulsar_rules_count_undone(const PulsarRanges *set, int64 ledger, int64 entry, int count);

/*
 * Adds to "out" the whole entries that are done in "set" and missing from "told", up to about
 * "limit" of them.  Each range lies in one ledger or begins at the first position.  Returns false
 * if it stopped at the limit.
 */
extern bool pulsar_rules_untold(const PulsarRanges *set, const PulsarRanges *told, int64 limit,
								PulsarRanges **out);

#endif
