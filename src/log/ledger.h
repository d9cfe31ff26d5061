/*
 * ledger.h
 *	  The embedded engine's storage.  Each partition is one ledger, whose entries count from 0.
 *
 * Only the worker appends and trims, and it trims from the front, so the stored
 * entries of a ledger are always consecutive.
 */
#ifndef PULSAR_LEDGER_H
#define PULSAR_LEDGER_H

#include "nodes/pg_list.h"

#include "wire/entry.h"

typedef struct PulsarLedger
{
	int64 id;
	int64 first_entry; /* all before it are trimmed */
} PulsarLedger;

/* Running totals, of which only differences mean anything. */
typedef struct PulsarLedgerPoint
{
	int64 entry;
	int64 messages;
	int64 bytes;
	int64 publish_time; /* of that entry, if it is stored */
} PulsarLedgerPoint;

/* What rises along a ledger. */
typedef enum PulsarLedgerMeasure
{
	PULSAR_BY_PUBLISH_TIME,
	PULSAR_BY_BYTES
} PulsarLedgerMeasure;

/* Which entries a trim may remove: those before "end" that are too old or too far back. */
typedef struct PulsarTrim
{
	int64 end;
	int64 published_by; /* Unix ms */
	int64 keep_bytes;
} PulsarTrim;

/* The topic's number of partitions, or -1 if it does not exist. */
extern int pulsar_ledger_partitions(const char *topic);

/* The topics whose names begin with "prefix". */
extern List *pulsar_ledger_topics(const char *prefix);

/* The id of a partition's ledger.  Raises an error if there is none. */
extern int64 pulsar_ledger_find(const char *topic, int partition);

/* False if it is gone.  Sets "topic" unless that is NULL. */
extern bool pulsar_ledger_read(int64 id, PulsarLedger *ledger, char **topic);

/* Raises an error instead. */
extern PulsarLedger pulsar_ledger_get(int64 id);

extern void pulsar_ledger_visit_all(void (*visit)(int64 id));

/* The totals after the last entry. */
extern PulsarLedgerPoint pulsar_ledger_end(const PulsarLedger *ledger);
extern PulsarLedgerPoint pulsar_ledger_end_of(int64 id);

/* The totals before the first stored entry from "entry" on; with an entry of -1 if there is none.
 */
extern PulsarLedgerPoint pulsar_ledger_point(const PulsarLedger *ledger, int64 entry);

/* The first entry whose point is at "value" or past it; or "end". */
extern int64 pulsar_ledger_search(const PulsarLedger *ledger, int64 end,
								  PulsarLedgerMeasure measure, int64 value);

extern void pulsar_ledger_append(int64 id, PulsarLedgerPoint end, PulsarBytes entry, int messages);

/* A list of PulsarEntry, in "context": those from "first" on, until there are "bytes" of them. */
extern List *pulsar_ledger_fetch(int64 id, int64 first, int64 bytes, MemoryContext context);

/*
 * Removes a bounded number of entries.  Returns the publish time of the next that could go in
 * time, or PG_INT64_MAX if there is none; or 0 if it stopped early.
 */
extern int64 pulsar_ledger_trim(const PulsarLedger *ledger, const PulsarTrim *trim);

/* A subscription's mark is its first entry that is not acknowledged; -1 if it does not exist. */
extern int64 pulsar_ledger_mark(int64 id, const char *subscription);
extern void pulsar_ledger_set_mark(int64 id, const char *subscription, int64 mark);

/* Moves the marks that are before "entry" up to it, and counts the messages that they skip, if any.
 */
extern bool pulsar_ledger_skip(const PulsarLedger *ledger, PulsarLedgerPoint end, int64 entry);

/* PG_INT64_MAX if there is no subscription. */
extern int64 pulsar_ledger_lowest_mark(int64 id);

#endif
