/*
 * ledger.h
 *	  The embedded engine's storage.  Each partition is one ledger, whose entries count from 0.
 *
 * Only the topic's shipper appends, and the worker trims from the front, so the stored entries of a
 * ledger are always consecutive.
 *
 * Publish times rise along a ledger, except where the clock was set back, or the database moved to
 * a machine whose clock is behind.  So each entry notes in "ordered_from" where the last such step
 * was.  That column's default is PG_INT64_MAX, so entries that were stored without it are never
 * taken to be in order.
 *
 * Likewise a ledger notes how its keys have been routed since that last changed, by a new hash or
 * more partitions, so that a scan for a key can pass over the partitions that cannot have it.
 */
#ifndef PULSAR_LEDGER_H
#define PULSAR_LEDGER_H

#include "nodes/pg_list.h"

#include "wire/entry.h"
#include "wire/route.h"

typedef struct PulsarLedger
{
	int64 id;
	int64 first_entry; /* all earlier entries have been trimmed */

	/*
	 * The routing of all entries from "routed_from" on, which is 0 if no other's message is left.
	 */
	PulsarKeyRouting routing;
	int64 routed_from;
} PulsarLedger;

/*
 * A point just before an entry, with the running totals of messages and bytes up to there.  Only
 * the difference between two totals has a meaning.
 */
typedef struct PulsarLedgerPoint
{
	int64 entry;
	int64 messages;
	int64 bytes;
	int64 publish_time; /* of that entry, if it is stored; Unix ms */
	int64 ordered_from; /* publish times never fall between this entry and that one */
} PulsarLedgerPoint;

/*
 * A trim removes entries before "end" that were published by "published_by", or that are not within
 * the ledger's last "keep_bytes" bytes.
 */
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

/* The ids of all a topic's ledgers, as pointers to int64. */
extern List *pulsar_ledger_ids(const char *topic);

/* Returns false if the ledger has been dropped.  Sets *topic unless "topic" is NULL. */
extern bool pulsar_ledger_read(int64 id, PulsarLedger *ledger, char **topic);

/* Like pulsar_ledger_read(), but raises an error if the ledger has been dropped. */
extern PulsarLedger pulsar_ledger_get(int64 id);

/* Calls "visit" with the id of every ledger. */
/* The lowest id of a ledger that is above "id", or -1. */
extern int64 pulsar_ledger_after(int64 id);

/* The point after the last entry.  It has that entry's "publish_time" and "ordered_from". */
extern PulsarLedgerPoint pulsar_ledger_end(const PulsarLedger *ledger);
extern PulsarLedgerPoint pulsar_ledger_end_of(int64 id);

/*
 * The point before the first stored entry at or after "entry".  Its "entry" is -1 if there is none.
 */
extern PulsarLedgerPoint pulsar_ledger_point(const PulsarLedger *ledger, int64 entry);

/* The first entry with at least "bytes" bytes before it; or "end" if no earlier entry has. */
extern int64 pulsar_ledger_find_bytes(const PulsarLedger *ledger, int64 end, int64 bytes);

/*
 * The first entry from "start" on that was published at or after "time"; or the end if none was.
 */
extern int64 pulsar_ledger_find_time(const PulsarLedger *ledger, int64 start, PulsarLedgerPoint end,
									 int64 time);

/* Stores an entry of "messages" messages at "end", the ledger's current end, and advances that. */
extern void pulsar_ledger_append(int64 id, PulsarLedgerPoint *end, PulsarBytes entry, int messages);

/* Notes that the entries from "entry" on, which is the ledger's end, have another routing. */
extern void pulsar_ledger_set_routing(int64 id, PulsarKeyRouting routing, int64 entry);

/*
 * Returns a list of PulsarEntry, allocated in "context".  It starts at entry "first", leaves
 * out the whole entries of "skipped", and stops once it holds "bytes" bytes or a fixed number of
 * entries.  With "heads", a large entry is cut short and marked as a chunk, unless it is delayed.
 */
extern List *pulsar_ledger_fetch(int64 id, int64 first, const PulsarRanges *skipped, int64 bytes,
								 bool heads, MemoryContext context);

/*
 * Removes a bounded number of entries.  Returns 0 if more can be removed at once.  Otherwise
 * returns the publish time of the first entry that only retention keeps, or PG_INT64_MAX if there
 * is none.
 */
extern int64 pulsar_ledger_trim(const PulsarLedger *ledger, const PulsarTrim *trim);

/* A subscription's mark is its first unacknowledged entry; -1 if there is no such subscription. */
extern int64 pulsar_ledger_mark(int64 id, const char *subscription);
extern void pulsar_ledger_set_mark(int64 id, const char *subscription, int64 mark);

/*
 * Moves every mark that is before "entry" up to it, and adds the messages passed over to the
 * subscription's count of skipped messages.  Returns true if any mark moved.
 */
extern bool pulsar_ledger_skip(const PulsarLedger *ledger, PulsarLedgerPoint end, int64 entry);

/* The names of the subscriptions that have a mark. */
extern List *pulsar_ledger_subscriptions(int64 id);

/* The lowest mark of the ledger's subscriptions; PG_INT64_MAX if it has none. */
extern int64 pulsar_ledger_lowest_mark(int64 id);

#endif
