/*
 * scheduled.h
 *	  Schedules: where a subscription keeps the delayed messages that are too many for memory.
 *
 * Each partition of a subscription can have a schedule.  Its rows are messages that the cursor has
 * passed, and that are not consumed.  Each holds its message as a single-message entry, so the log
 * may trim the original.  A message that is due is offered as a replayed dead letter is, and the
 * transaction that consumes it deletes the row.  Times are Unix milliseconds.
 */
#ifndef PULSAR_TABLES_SCHEDULED_H
#define PULSAR_TABLES_SCHEDULED_H

#include "tables/cursor.h"
#include "wire/id.h"
#include "wire/subscription.h"

/* Message "index" of "entry". */
typedef struct PulsarScheduled
{
	PulsarEntry *entry;
	int index;
} PulsarScheduled;

typedef enum PulsarScheduleOrder
{
	PULSAR_SCHEDULE_BY_TIME,
	PULSAR_SCHEDULE_BY_POSITION,
	PULSAR_SCHEDULE_BY_KEY /* by position, among the messages that may have one key */
} PulsarScheduleOrder;

/* How far a schedule has been read.  It holds nothing open, so it can outlast a transaction. */
typedef struct PulsarScheduleReader
{
	int64 schedule;
	PulsarScheduleOrder order;
	PulsarBytes key; /* for PULSAR_SCHEDULE_BY_KEY */

	/* Reading goes on after this time, if that is the order, and this position. */
	int64 due;
	PulsarPosition position;

	int64 next_due; /* the earliest time of a message that was seen and not returned; or 0 */
} PulsarScheduleReader;

/* The id of a partition's schedule.  If there is none, creates one or returns 0. */
extern int64 pulsar_schedule_find(PulsarSubscriptionRef subscription, int partition, bool create);

/* The partitions that have a schedule, as a list of integers. */
extern List *pulsar_schedule_partitions(PulsarSubscriptionRef subscription);

/* Stores every message of a delayed entry.  They are read back with "schema", if that is given. */
extern void pulsar_schedule_insert(int64 schedule, const PulsarEntry *entry, PulsarBytes schema);

/*
 * Records when the schedule's first message is due, so that reading by time need not pass over the
 * dead rows of those that were consumed.  Whoever has inserted messages must call this, with the
 * earliest of their times; otherwise that is PG_INT64_MAX.  Only for the feeder.
 */
extern void pulsar_schedule_note_first(PulsarSubscriptionRef subscription, int partition,
									   int64 inserted_due);

/*
 * Returns a reader that stands before the first message, and before any that will be due after
 * "now".  Its "schedule" is 0 if the partition has none.
 */
extern PulsarScheduleReader pulsar_schedule_open_by_time(PulsarSubscriptionRef subscription,
														 int partition, int64 now);

/*
 * Returns the next messages that are due by "due_by", as a list of PulsarScheduled: up to "limit"
 * of them, or about a megabyte.  Returns NIL at the end.
 */
extern List *pulsar_schedule_read(PulsarScheduleReader *reader, int64 due_by, int limit);

/* Calls "visit" with the position of each message, in order. */
extern void pulsar_schedule_visit(int64 schedule, void (*visit)(PulsarPosition position, void *arg),
								  void *arg);

/* Returns the palloc'd entry of one message, or NULL if it has no row. */
extern PulsarEntry *pulsar_scheduled_read(PulsarSubscriptionRef subscription, PulsarMessageId id);

/* Deletes a message's row, if it has one. */
extern void pulsar_scheduled_delete(PulsarSubscriptionRef subscription, PulsarMessageId id);

/*
 * After a seek has put the log's cursor at "floor": deletes the messages that the seek skips, and
 * those that the log will deliver again.
 */
extern void pulsar_schedule_seek(PulsarSubscriptionRef subscription, int partition, PulsarSeek to,
								 PulsarPosition floor);

#endif
