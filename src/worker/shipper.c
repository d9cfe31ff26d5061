/*
 * shipper.c
 *	  Moving the outbox to the logs, with a shipper for each topic that has had rows lately.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "store/topic.h"
#include "worker/shipper.h"
#include "worker/shipper_topic.h"

static List *shippers;
static PulsarOutboxTail tail;

static PulsarShipper *
shipper_for(PulsarPlace place)
{
	MemoryContext caller;
	ListCell *cell;

	foreach(cell, shippers)
	{
		if (pulsar_same_place(pulsar_shipper_place(lfirst(cell)), place))
			return lfirst(cell);
	}

	caller = MemoryContextSwitchTo(TopMemoryContext);
	shippers = lappend(shippers, pulsar_shipper_create(place, &tail));
	MemoryContextSwitchTo(caller);
	return llast(shippers);
}

static void
note_row(PulsarPlace place, PulsarOutboxKey key, void *arg)
{
	PulsarShipper **last = arg;

	if (*last == NULL || !pulsar_same_place(pulsar_shipper_place(*last), place))
		*last = shipper_for(place);
	pulsar_shipper_note_row(*last, key);
}

void
pulsar_shippers_discover(void)
{
	uint64 request = pg_atomic_read_u64(&pulsar_database->outbox_requests);
	PulsarShipper *last = NULL;

	/* What an earlier worker left in shared memory may be behind the tables. */
	if (!FullTransactionIdIsValid(tail.future))
	{
		LWLockAcquire(&pulsar_database->lock, LW_EXCLUSIVE);
		pulsar_database->outbox_answered = 0;
		pulsar_foreach_shared(PulsarTopicState, state, pulsar_database->topics)
		{
			state->unsent_from = PULSAR_OUTBOX_END;
			state->progress.failing_since = 0;
		}
		LWLockRelease(&pulsar_database->lock);
	}

	pulsar_outbox_discover(&tail, note_row, &last);

	LWLockAcquire(&pulsar_database->lock, LW_EXCLUSIVE);
	pulsar_database->outbox_answered = request;
	LWLockRelease(&pulsar_database->lock);
	ConditionVariableBroadcast(&pulsar_database->shipped);
}

void
pulsar_shippers_run(PulsarPass *pass)
{
	ListCell *cell;

	foreach(cell, shippers)
	{
		if (!pulsar_shipper_stage(lfirst(cell), pass))
			shippers = foreach_delete_current(shippers, cell);
	}

	/* Only now, so that one flush of WAL serves every topic. */
	foreach(cell, shippers)
		pulsar_shipper_send(lfirst(cell), pass);
}
