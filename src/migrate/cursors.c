/*
 * cursors.c
 *	  Giving a subscription on the target the state that it has on the source.
 *
 * The caller has suspended the subscription on the source, so that its state is final.
 */
#include "postgres.h"

#include "access/xact.h"

#include "base/injection_point.h"
#include "consume/attach.h"
#include "migrate/session.h"
#include "queue/subscription.h"
#include "session/argument.h"
#include "tables/cursor.h"
#include "tables/moved_messages.h"
#include "tables/moved_receipt.h"
#include "tables/redelivery.h"
#include "tables/scheduled.h"

/* A message for which a receipt is valid. */
typedef struct Lease
{
	PulsarReceipt receipt;
	PulsarRedelivery expired; /* its state if the lease ran out */
} Lease;

typedef struct Failures
{
	List *saved;  /* of PulsarRedelivery */
	List *leases; /* of Lease */
} Failures;

/*
 * A lease becomes a back-off that ends when the lease would.  That holds up the same messages, and
 * can be stored.
 */
static PulsarRedelivery
stored_form(const PulsarDeliveryRange *delivery)
{
	bool received = delivery->state == PULSAR_RECEIVED;
	bool waiting = received || delivery->state == PULSAR_IN_BACKOFF;

	return (PulsarRedelivery){.range = delivery->range,
							  .redeliveries = delivery->redeliveries + received,
							  .batch_limit = delivery->batch_limit,
							  .replayed = delivery->replayed,
							  .suspect = delivery->suspect,
							  .dead_letter = delivery->state == PULSAR_DEAD_LETTER_PENDING,
							  .until = waiting ? delivery->holder.until : 0,
							  .keyed = waiting && delivery->keyed,
							  .key = waiting ? delivery->key : 0};
}

/* Returns at least those within "rest".  Prefers shared memory, which alone has the leases. */
static Failures
read_failures(const PulsarTarget *source, int number, PulsarRange rest)
{
	PulsarSubscriptionRef name = pulsar_target_subscription(source);
	PulsarSubscription *subscription = pulsar_subscription_find(name, true);
	Failures failures = {NIL};
	PulsarPartition *partition;
	int visited = 0;

	LWLockAcquire(&subscription->lock, LW_SHARED);
	while ((partition = pulsar_partition_by_number(subscription, number)) != NULL &&
		   !pulsar_range_is_empty(rest))
	{
		PulsarDeliveryRange delivery =
			pulsar_rules_lookup(pulsar_partition_ack_state(partition), rest);
		PulsarRedelivery item = stored_form(&delivery);

		pulsar_subscription_visit(subscription, &visited, 1);
		rest.start = delivery.range.end;
		if (item.redeliveries == 0)
			continue;
		failures.saved = pulsar_redelivery_append(failures.saved, item, item.range);
		if (delivery.holder.lease_id != 0 && !item.dead_letter)
		{
			Lease *lease = palloc(sizeof(Lease));

			*lease = (Lease){
				{subscription->token, delivery.holder.lease_id, {number, item.range.start}}, item};
			failures.leases = lappend(failures.leases, lease);
		}
	}
	LWLockRelease(&subscription->lock);
	if (partition == NULL)
		failures = (Failures){pulsar_redeliveries_read(name, number)};
	return failures;
}

static PulsarRanges *
copies_of(PulsarCopyMap *map, PulsarRange originals)
{
	PulsarRanges *copies = pulsar_ranges_create();

	pulsar_copies_translate(map, originals, &copies);
	return copies;
}

/* Otherwise a replayed message is a scheduled one. */
static bool
is_dead_letter(PulsarSubscriptionRef source, int partition, const PulsarRedelivery *item)
{
	return item->replayed &&
		   pulsar_scheduled_read(source, (PulsarMessageId){partition, item->range.start}) == NULL;
}

/* A scheduled message is an ordinary one on the target.  For replays see _move_replay(). */
static void
move_failures(PulsarCopyMap *map, const PulsarTarget *from, PulsarSubscriptionRef target,
			  int partition)
{
	PulsarSubscriptionRef source = pulsar_target_subscription(from);
	Failures failures = read_failures(from, partition, PULSAR_FULL_RANGE);
	List *moved = NIL;
	ListCell *cell;

	foreach(cell, failures.saved)
	{
		PulsarRedelivery item = *(PulsarRedelivery *) lfirst(cell);
		PulsarRanges *copies;

		if (is_dead_letter(source, partition, &item))
			continue;
		copies = copies_of(map, item.range);
		item.crash_limit = 0;
		item.replayed = false;
		for (int i = 0; i < copies->count && item.redeliveries > 0; i++)
		{
			item.range = pulsar_range(copies, i);
			moved = pulsar_redelivery_append(moved, item, item.range);
		}
		pfree(copies);
	}
	if (moved != NIL)
		(void) pulsar_redeliveries_replace(
			target, partition,
			(PulsarRange){((PulsarRedelivery *) linitial(moved))->range.start,
						  ((PulsarRedelivery *) llast(moved))->range.end},
			moved);

	foreach(cell, failures.leases)
	{
		const Lease *lease = lfirst(cell);
		PulsarRanges *copies = copies_of(map, lease->expired.range);

		if (copies->count == 1 && !is_dead_letter(source, partition, &lease->expired))
			pulsar_moved_receipt_insert(
				lease->receipt,
				(PulsarMovedReceipt){target, pulsar_range(copies, 0), lease->expired.redeliveries});
		pfree(copies);
	}
}

typedef struct ScheduledCopies
{
	PulsarCopyMap *map;
	PulsarRanges *copies;
} ScheduledCopies;

static void
add_scheduled(PulsarPosition position, void *arg)
{
	ScheduledCopies *scheduled = arg;
	PulsarPosition end = {position.ledger, position.entry, position.index + 1};

	pulsar_copies_translate(scheduled->map, (PulsarRange){position, end}, &scheduled->copies);
}

/* Adds to "*consumed" the copies of what is "done", but for those of the schedule's messages. */
static void
translate_done(PulsarCopyMap *map, const PulsarRanges *done, int64 schedule,
			   PulsarRanges **consumed)
{
	ScheduledCopies scheduled = {map, pulsar_ranges_create()};
	PulsarRanges *passed = pulsar_ranges_create();

	for (int i = 0; i < done->count; i++)
		pulsar_copies_translate(map, pulsar_range(done, i), &passed);
	pulsar_schedule_visit(schedule, add_scheduled, &scheduled);
	for (int i = 0; i < passed->count; i++)
	{
		PulsarRange rest = pulsar_range(passed, i);
		PulsarPosition until;

		for (; !pulsar_range_is_empty(rest); rest.start = until)
		{
			if (!pulsar_ranges_contain(scheduled.copies, rest.start, &until))
				pulsar_ranges_add(consumed, rest.start, pulsar_earlier(until, rest.end));
		}
	}
}

PG_FUNCTION_INFO_V1(pulsar_sql_move_cursor);

/*
 * (move, topic, partition, source, target, subscription, skipped) -> (source_floor, target_end)
 *
 * All that the target has before "skipped" counts as consumed too.  The results are where the
 * backlog begins on the source, and where what is consumed ends on the target.
 */
Datum
pulsar_sql_move_cursor(PG_FUNCTION_ARGS)
{
	int partition = PG_GETARG_INT32(2);
	PulsarTarget source = pulsar_migrate_target(TEXT_ARG(3), TEXT_ARG(1), TEXT_ARG(5));
	PulsarSubscriptionRef target = {{TEXT_ARG(4), source.topic.full}, source.subscription};
	PulsarLog *log = pulsar_log_open(source.server);
	PulsarRanges *done = pulsar_migrate_consumed(log, &source, partition);
	PulsarCopyMap map = pulsar_copies_read(pulsar_partition_argument(fcinfo));
	PulsarCursor cursor = {pulsar_ranges_create(), .fingerprint = pulsar_copies_fingerprint(&map)};
	PulsarPosition end = pulsar_position_argument(fcinfo, 6);

	pulsar_log_close(log);
	if (pulsar_before(PULSAR_FIRST_POSITION, end))
		pulsar_ranges_add(&cursor.done, PULSAR_FIRST_POSITION, end);
	translate_done(&map, done,
				   pulsar_schedule_find(pulsar_target_subscription(&source), partition, false),
				   &cursor.done);
	if (cursor.done->count > 0)
	{
		end = pulsar_range(cursor.done, cursor.done->count - 1).end;
		pulsar_cursor_insert(target, partition, &cursor, false);
	}
	move_failures(&map, &source, target, partition);
	CommandCounterIncrement();
	PULSAR_CRASH_POINT("switching");
	return pulsar_result_row(
		fcinfo,
		(Datum[]){pulsar_position_datum(pulsar_ranges_floor(done)), pulsar_position_datum(end)},
		(bool[]){false, false});
}

PG_FUNCTION_INFO_V1(pulsar_sql_move_replay);

/*
 * (source, target, topic, subscription, partition, position, new_entry)
 *
 * Gives a dead letter that is being replayed its lease or back-off, under its new id.
 */
Datum
pulsar_sql_move_replay(PG_FUNCTION_ARGS)
{
	PulsarTarget source = pulsar_migrate_target(TEXT_ARG(0), TEXT_ARG(2), TEXT_ARG(3));
	PulsarSubscriptionRef target = {{TEXT_ARG(1), source.topic.full}, source.subscription};
	int partition = PG_GETARG_INT32(4);
	PulsarPosition old = pulsar_position_argument(fcinfo, 5);
	Failures failures = read_failures(&source, partition,
									  (PulsarRange){old, pulsar_entry_end(old.ledger, old.entry)});
	const Lease *lease = failures.leases != NIL ? linitial(failures.leases) : NULL;
	ListCell *cell;

	foreach(cell, failures.saved)
	{
		PulsarRedelivery item = *(PulsarRedelivery *) lfirst(cell);

		if (!item.replayed || pulsar_position_compare(item.range.start, old) != 0)
			continue;
		item.range = pulsar_message_range(0, PG_GETARG_INT64(6), old.index, old.index + 1,
										  old.index + (item.range.end.index == 0 ? 1 : 2));
		item.crash_limit = 0;
		(void) pulsar_redeliveries_replace(target, partition, item.range, list_make1(&item));
		if (lease && pulsar_position_compare(lease->receipt.id.position, old) == 0)
			pulsar_moved_receipt_insert(
				lease->receipt, (PulsarMovedReceipt){target, item.range, item.redeliveries});
		CommandCounterIncrement();
	}
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pulsar_sql_moved_position);

/* (move, topic, partition, position) -> the first copy of a message from there on, or their end. */
Datum
pulsar_sql_moved_position(PG_FUNCTION_ARGS)
{
	PulsarCopyMap map = pulsar_copies_read(pulsar_partition_argument(fcinfo));
	PulsarRanges *copies =
		copies_of(&map, (PulsarRange){pulsar_position_argument(fcinfo, 3), PULSAR_LAST_POSITION});

	if (map.runs == NIL)
		PG_RETURN_NULL();
	PG_RETURN_DATUM(pulsar_position_datum(copies->count > 0
											  ? pulsar_range(copies, 0).start
											  : ((PulsarCopyRun *) llast(map.runs))->copies.end));
}

PG_FUNCTION_INFO_V1(pulsar_sql_receive_subscription);

/*
 * (server, topic, subscription)
 *
 * Suspends a subscription on the target, so that it is loaded afresh after the switch.  Where order
 * is promised, a consumer must then see the switch, and so the consumers on the source.
 */
Datum
pulsar_sql_receive_subscription(PG_FUNCTION_ARGS)
{
	PulsarTarget target = pulsar_migrate_target(TEXT_ARG(0), TEXT_ARG(1), TEXT_ARG(2));
	TransactionId xid = GetTopTransactionId();
	PulsarSubscription *subscription;

	pulsar_suspend_subscription(&target, false);
	subscription = pulsar_subscription_find(pulsar_target_subscription(&target), true);
	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	subscription->moved_by = xid;
	LWLockRelease(&subscription->lock);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pulsar_sql_request_feeder);

/* (server, topic, subscription): has a feeder attach, and acknowledge what the cursor rows have. */
Datum
pulsar_sql_request_feeder(PG_FUNCTION_ARGS)
{
	PulsarTarget target = pulsar_migrate_target(TEXT_ARG(0), TEXT_ARG(1), TEXT_ARG(2));
	PulsarFeederWait feeder_wait = pulsar_open_subscription(&target);

	pulsar_request_sync(&feeder_wait);
	PG_RETURN_VOID();
}
