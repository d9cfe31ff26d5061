/*
 * shipper.c
 *	  Moving the outbox to the logs, with a shipper for each topic that has had rows lately.
 *
 * To a broker: commit a claim, wait until it is durable, send, and delete the claim and its rows
 * once every entry has a receipt.  Several claims of a topic are in flight at once.  To a
 * transactional log: append and delete in one transaction.
 *
 * A shipper's memory changes only after its transaction commits.  It may drop its shipments at any
 * time, and then reloads their claims just as it does after a crash.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/memutils.h"

#include "store/settings.h"
#include "store/topic.h"
#include "store/work.h"
#include "wire/name.h"
#include "worker/link.h"
#include "worker/shipment.h"
#include "worker/shipper.h"

#define BATCH_MESSAGES 1000
#define BATCH_BYTES (128 * 1024)

/* Claims in flight for a topic.  Each costs a flush of WAL, so few small ones are allowed. */
#define MAX_SHIPMENTS 8
#define MAX_SMALL_SHIPMENTS 2

/* Of all shipments: past the first, no topic gets a second one; past the second, none any. */
#define AMPLE_BYTES (16 * 1024 * 1024)
#define MAX_BYTES (40 * 1024 * 1024)

/* A stalled topic gives up its memory.  Its entries also get a fresh publish time that way. */
#define EVICT_MS 5000

/* Nobody tells a producer that a topic has gained partitions. */
#define DESCRIBE_MS 30000

typedef struct Shipper
{
	PulsarTopicState *state;
	PulsarPlace place;
	PulsarOutboxKey unclaimed_from; /* no known row before it is unclaimed */
	PulsarBackoff backoff;
	TimestampTz active_at;
	int batch_bytes;
	bool stalled;

	/* While it is open. */
	PulsarLink *link;
	PulsarLogTopic *topic;
	TimestampTz described_at;
	PulsarWriter **writers; /* by partition; each is opened when it is first needed */
	int nwriters;
	char producer_name[NAMEDATALEN]; /* that the writers use */
	TimestampTz failing_since;
	TimestampTz standby_since;

	List *shipments; /* oldest first */
	int64 next_claim;
	bool recovering; /* stored claims from next_claim on may be left to load */
} Shipper;

static List *shippers;
static PulsarOutboxTail tail;
static int64 shipment_bytes;
static PulsarPass *pass;

static bool
has_work(const Shipper *shipper)
{
	return shipper->shipments != NIL ||
		   pulsar_outbox_before(shipper->unclaimed_from, PULSAR_OUTBOX_END);
}

static void
lower(PulsarOutboxKey *bound, PulsarOutboxKey key)
{
	if (pulsar_outbox_before(key, *bound))
		*bound = key;
}

static PulsarOutboxKey
first_unsent(const Shipper *shipper)
{
	PulsarOutboxKey first = shipper->unclaimed_from;
	ListCell *cell;

	foreach(cell, shipper->shipments)
	{
		const PulsarClaim *claim = &((PulsarShipment *) lfirst(cell))->claim;

		lower(&first, (PulsarOutboxKey){claim->generation, claim->rows[0]});
	}
	return first;
}

/* Tells backends how far it has got, and that it has shipped "messages" more. */
static void
report(Shipper *shipper, int messages)
{
	PulsarTopicState *state = shipper->state;

	LWLockAcquire(&pulsar_database->lock, LW_EXCLUSIVE);
	state->unsent_from = first_unsent(shipper);
	state->progress.total_messages += messages;
	if (messages > 0)
		state->progress.progress_at = pass->now;
	if (messages > 0 || !has_work(shipper))
	{
		pulsar_progress_recover(&state->progress, "shipping to topic", state->topic);
		shipper->stalled = false;
		shipper->backoff.failures = 0;
	}
	LWLockRelease(&pulsar_database->lock);
	ConditionVariableBroadcast(&pulsar_database->shipped);
}

static void
report_error(Shipper *shipper, const PulsarError *error)
{
	shipper->stalled = true;
	LWLockAcquire(&pulsar_database->lock, LW_EXCLUSIVE);
	pulsar_progress_fail(&shipper->state->progress, error, "shipping to topic",
						 shipper->place.topic);
	LWLockRelease(&pulsar_database->lock);
	ConditionVariableBroadcast(&pulsar_database->shipped);
}

static void
report_guarantee(Shipper *shipper, PulsarGuarantee guarantee)
{
	PulsarTopicState *state = shipper->state;
	bool exactly_once = guarantee == PULSAR_EXACTLY_ONCE;

	if (guarantee == PULSAR_GUARANTEE_UNKNOWN ||
		(state->guarantee_known && state->exactly_once == exactly_once))
		return;
	LWLockAcquire(&pulsar_database->lock, LW_EXCLUSIVE);
	state->guarantee_known = true;
	state->exactly_once = exactly_once;
	LWLockRelease(&pulsar_database->lock);
}

static void
free_first_shipment(Shipper *shipper)
{
	PulsarShipment *shipment = linitial(shipper->shipments);

	shipper->shipments = list_delete_first(shipper->shipments);
	shipment_bytes -= shipment->bytes;
	MemoryContextDelete(shipment->context);
}

static void
drop_shipments(Shipper *shipper)
{
	for (int i = 0; i < shipper->nwriters; i++)
	{
		if (shipper->writers[i])
			shipper->writers[i]->clear(shipper->writers[i]);
	}
	shipper->unclaimed_from = first_unsent(shipper);
	while (shipper->shipments != NIL)
		free_first_shipment(shipper);
	shipper->next_claim = 0;
	shipper->recovering = true;
}

static void
close_writers(Shipper *shipper)
{
	for (int i = 0; i < shipper->nwriters; i++)
	{
		if (shipper->writers[i])
			shipper->writers[i]->close(shipper->writers[i]);
	}
	if (shipper->writers)
		pfree(shipper->writers);
	shipper->writers = NULL;
	shipper->nwriters = 0;
}

static void
close_shipper(Shipper *shipper)
{
	close_writers(shipper);
	drop_shipments(shipper);
	if (shipper->topic)
		pulsar_log_close_topic(shipper->topic);
	if (shipper->link)
		pulsar_link_release(shipper->link);
	shipper->topic = NULL;
	shipper->link = NULL;
	shipper->failing_since = 0;
}

/* Starts again from the tables after a delay, unless it was only a lock that was in the way. */
static void
fail(Shipper *shipper, const PulsarError *error)
{
	report_error(shipper, error);
	pulsar_back_off(&shipper->backoff, error->lasting);
	if (error->sqlstate != ERRCODE_LOCK_NOT_AVAILABLE)
		close_shipper(shipper);
}

static PulsarWriter *
writer_for(Shipper *shipper, const PulsarClaim *claim, int index)
{
	if (strcmp(shipper->producer_name, claim->producer_name) != 0)
		close_writers(shipper);
	strlcpy(shipper->producer_name, claim->producer_name, sizeof(shipper->producer_name));

	if (index >= shipper->nwriters)
	{
		int count = pulsar_partition_count(claim->partitions);
		PulsarWriter **writers =
			MemoryContextAllocZero(TopMemoryContext, count * sizeof(PulsarWriter *));

		if (shipper->writers)
		{
			memcpy(writers, shipper->writers, shipper->nwriters * sizeof(PulsarWriter *));
			pfree(shipper->writers);
		}
		shipper->writers = writers;
		shipper->nwriters = count;
	}
	if (shipper->writers[index] == NULL)
		shipper->writers[index] =
			pulsar_log_writer(shipper->topic, pulsar_partition_at(claim->partitions, index),
							  &(PulsarWriterOptions){.producer_name = claim->producer_name});
	return shipper->writers[index];
}

static void
dispatch(Shipper *shipper, PulsarShipment *shipment)
{
	ListCell *cell;

	foreach(cell, shipment->parcels)
	{
		PulsarParcel *parcel = lfirst(cell);
		PulsarWriter *writer = writer_for(shipper, &shipment->claim, parcel->index);

		writer->send(writer, &parcel->send);
	}
	shipment->dispatched = true;
}

/* What the writers say, taken together. */
typedef struct Health
{
	const PulsarError *error;
	const PulsarError *refusal;
	bool learning_guarantee;
} Health;

static Health
poll_writers(Shipper *shipper)
{
	PulsarGuarantee weakest = PULSAR_GUARANTEE_UNKNOWN;
	Health health = {0};

	for (int i = 0; i < shipper->nwriters; i++)
	{
		PulsarWriter *writer = shipper->writers[i];

		if (writer == NULL)
			continue;
		writer->poll(writer);
		if (pulsar_failed(&writer->error) && (health.error == NULL || writer->error.lasting))
			health.error = &writer->error;
		if (pulsar_failed(&writer->refusal))
			health.refusal = &writer->refusal;
		health.learning_guarantee |= writer->learning_guarantee;
		if (weakest != PULSAR_AT_LEAST_ONCE && writer->guarantee != PULSAR_GUARANTEE_UNKNOWN)
			weakest = writer->guarantee;
	}
	report_guarantee(shipper, weakest);
	return health;
}

/* Deletes the oldest shipments that are stored. */
static void
retire(Shipper *shipper)
{
	int messages = 0;
	int count = 0;
	ListCell *cell;

	foreach(cell, shipper->shipments)
	{
		PulsarShipment *shipment = lfirst(cell);

		if (!pulsar_shipment_finished(shipment, false))
			break;
		pulsar_shipment_clear_rows(shipper->place, shipment, 0);
		pulsar_claim_delete(shipper->place, shipment->claim.number);
		messages += shipment->messages;
		count++;
	}
	if (count == 0)
		return;
	pulsar_work_commit();
	while (count-- > 0)
		free_first_shipment(shipper);
	report(shipper, messages);
}

/*
 * After a refusal, once the fate of every entry is known: puts the messages that were not stored
 * back at the front of the outbox, where they get new sequence ids, and perhaps smaller batches.
 */
static void
take_back(Shipper *shipper, PulsarError refusal)
{
	const PulsarParcel *refused = NULL;
	int32 generation = first_unsent(shipper).generation - 1;
	ListCell *cell;
	ListCell *inner;

	foreach(cell, shipper->shipments)
	{
		PulsarShipment *shipment = lfirst(cell);

		if (!pulsar_shipment_finished(shipment, true))
			return;
		foreach(inner, shipment->parcels)
		{
			if (refused == NULL &&
				((PulsarParcel *) lfirst(inner))->send.state == PULSAR_SEND_RETURNED)
				refused = lfirst(inner);
		}
	}
	foreach(cell, shipper->shipments)
	{
		PulsarShipment *shipment = lfirst(cell);

		pulsar_shipment_clear_rows(shipper->place, shipment, generation);
		pulsar_claim_delete(shipper->place, shipment->claim.number);
	}
	pulsar_work_commit();

	lower(&shipper->unclaimed_from, (PulsarOutboxKey){generation, 0});
	if (refused && refused->send.count > 1)
	{
		shipper->batch_bytes = Max(Min(shipper->batch_bytes, refused->raw_size) / 2, 1);
		drop_shipments(shipper);
	}
	else
		fail(shipper, &refusal);
	report(shipper, 0);
	pulsar_again_in(pass, 0);
}

static void
keep(Shipper *shipper, PulsarShipment *shipment)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	shipper->shipments = lappend(shipper->shipments, shipment);
	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(shipment->context, TopMemoryContext);
	shipment_bytes += shipment->bytes;
	shipper->next_claim = shipment->claim.number + 1;
}

/* Claims under another name must finish first, or the broker could store them out of order. */
static bool
may_use_name(const Shipper *shipper, const char *name)
{
	return shipper->shipments == NIL ||
		   strcmp(((PulsarShipment *) llast(shipper->shipments))->claim.producer_name, name) == 0;
}

/* Returns whether it made progress. */
static bool
load_claim(Shipper *shipper)
{
	int partitions = shipper->topic->partitions;
	PulsarShipment *shipment;
	PulsarClaim claim;

	if (!pulsar_claim_read(shipper->place, shipper->next_claim, &claim))
	{
		shipper->recovering = false;
		return true;
	}
	if (claim.partitions > partitions || (claim.partitions == 0) != (partitions == 0))
	{
		/* Partitions never go away, so this is a new topic, which has none of these messages. */
		pulsar_claim_delete(shipper->place, claim.number);
		pulsar_work_commit();
		return true;
	}
	if (!may_use_name(shipper, claim.producer_name))
		return false;

	/* The worker that committed it may have died before it was durable. */
	shipment = pulsar_shipment_load(shipper->place, &claim);
	shipment->commit_lsn = pulsar_wal_end();
	shipment->full = true;
	keep(shipper, shipment);
	return true;
}

static bool
make_claim(Shipper *shipper)
{
	PulsarLog *log = shipper->link->log;
	PulsarTopicState *state = shipper->state;
	PulsarOutboxKey rest = shipper->unclaimed_from;
	PulsarShipment *shipment;

	/* A batch's metadata repeats a key, so it can be nearly twice the size of its messages. */
	PulsarClaim terms = {.number = shipper->next_claim,
						 .producer_name = state->producer_name,
						 .first_sequence_id = state->next_sequence_id,
						 .partitions = shipper->topic->partitions,
						 .batch_messages = BATCH_MESSAGES,
						 .batch_bytes =
							 Min(shipper->batch_bytes, log->server->max_message_size / 3)};

	if (!pulsar_outbox_key_ripe(&tail, rest) || !may_use_name(shipper, terms.producer_name))
		return false;
	shipment = pulsar_shipment_gather(shipper->place, &terms, &tail, shipper->shipments, &rest);

	if (shipment)
	{
		/* Before the commit, since we may be killed just after it.  A gap does no harm. */
		state->next_sequence_id += shipment->messages;
		if (log->transactional)
		{
			dispatch(shipper, shipment);
			pulsar_shipment_clear_rows(shipper->place, shipment, 0);
		}
		else
			pulsar_claim_insert(shipper->place, &shipment->claim);
		pulsar_work_commit();
		shipment->commit_lsn = XactLastCommitEnd;
		if (log->transactional)
			report_guarantee(shipper, PULSAR_EXACTLY_ONCE);
		else
			keep(shipper, shipment);
	}
	shipper->unclaimed_from = rest;
	report(shipper, shipment && log->transactional ? shipment->messages : 0);
	return shipment && shipment->full;
}

static bool
has_room(const Shipper *shipper)
{
	int count = list_length(shipper->shipments);

	if (count == 0)
		return shipment_bytes < (int64) MAX_BYTES;
	if (shipper->stalled || shipment_bytes >= (int64) AMPLE_BYTES)
		return false;
	return count < (((PulsarShipment *) llast(shipper->shipments))->full ? MAX_SHIPMENTS
																		 : MAX_SMALL_SHIPMENTS);
}

/* Says whether the number of partitions is known.  Shipping goes on while that is refreshed. */
static bool
describe(Shipper *shipper)
{
	PulsarLogTopic *topic;

	if (shipper->topic == NULL)
	{
		if (shipper->link == NULL)
			shipper->link = pulsar_link_acquire(shipper->place.server);
		shipper->topic = pulsar_log_topic(shipper->link->log, shipper->place.topic, NULL, true);
		shipper->described_at = 0;
	}
	topic = shipper->topic;

	if (!TimestampDifferenceExceeds(shipper->described_at, pass->now, DESCRIBE_MS) &&
		topic->partitions >= 0)
		return true;
	if (pulsar_log_describe(topic))
		shipper->described_at = pass->now;
	else if (topic->error.lasting)
	{
		fail(shipper, &topic->error);
		return false;
	}
	else if (pulsar_failed(&topic->error) && topic->partitions < 0)
		report_error(shipper, &topic->error);
	return topic->partitions >= 0;
}

/* Returns whether the writers can take more. */
static bool
follow_writers(Shipper *shipper)
{
	Health health = poll_writers(shipper);

	/* Waiting for the guarantee lets status show it by the time that a flush returns. */
	if (!health.learning_guarantee)
		retire(shipper);

	if (health.error == NULL)
		shipper->failing_since = 0;
	else if (health.error->lasting)
		fail(shipper, health.error);
	else
	{
		if (has_work(shipper))
			report_error(shipper, health.error);
		if (shipper->failing_since == 0)
			shipper->failing_since = pass->now;
		if (health.refusal == NULL &&
			pulsar_due(pass, TimestampTzPlusMilliseconds(shipper->failing_since, EVICT_MS)))
			drop_shipments(shipper);
	}

	if (health.error == NULL && health.refusal != NULL)
		take_back(shipper, *health.refusal);
	return health.error == NULL && health.refusal == NULL;
}

/* The part that touches the tables. */
static void
stage(void *arg)
{
	Shipper *shipper = arg;

	if (!follow_writers(shipper) || !has_work(shipper) || !describe(shipper) || !has_room(shipper))
		return;
	if (shipper->recovering ? load_claim(shipper) : make_claim(shipper))
		pulsar_again_in(pass, 0);
}

static void
await_standby(Shipper *shipper)
{
	PulsarError error;

	if (pulsar_await_standby(pass, &shipper->standby_since, &error))
		report_error(shipper, &error);
}

/* This comes after every topic has staged, so that one flush of WAL serves them all. */
static void
send_durable(void *arg)
{
	Shipper *shipper = arg;
	bool sent = false;
	ListCell *cell;

	foreach(cell, shipper->shipments)
	{
		PulsarShipment *shipment = lfirst(cell);

		if (shipment->dispatched)
			continue;
		if (!pulsar_durable(shipment->commit_lsn))
		{
			await_standby(shipper);
			break;
		}
		shipper->standby_since = 0;
		dispatch(shipper, shipment);
		sent = true;
	}
	if (sent)
		(void) poll_writers(shipper);
}

static void
note_row(PulsarPlace place, PulsarOutboxKey key, void *arg)
{
	Shipper **last = arg;
	MemoryContext caller;
	Shipper *shipper = *last;

	for (int i = 0; shipper == NULL || !pulsar_same_place(shipper->place, place); i++)
	{
		if (i == list_length(shippers))
		{
			PulsarTopicState *state = pulsar_topic_state(place);

			caller = MemoryContextSwitchTo(TopMemoryContext);
			shipper = palloc(sizeof(Shipper));
			*shipper = (Shipper){.state = state,
								 .place = pulsar_topic_place(state),
								 .unclaimed_from = PULSAR_OUTBOX_END,
								 .batch_bytes = BATCH_BYTES,
								 .recovering = true};
			shippers = lappend(shippers, shipper);
			MemoryContextSwitchTo(caller);
		}
		shipper = list_nth(shippers, i);
	}
	*last = shipper;

	lower(&shipper->unclaimed_from, key);
	if (pulsar_outbox_before(key, shipper->state->unsent_from))
	{
		LWLockAcquire(&pulsar_database->lock, LW_EXCLUSIVE);
		shipper->state->unsent_from = key;
		LWLockRelease(&pulsar_database->lock);
	}
}

void
pulsar_shippers_discover(void)
{
	uint64 request = pg_atomic_read_u64(&pulsar_database->outbox_requests);
	Shipper *last = NULL;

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

static void
run_step(Shipper *shipper, void (*step)(void *))
{
	PulsarError error;

	if (pulsar_due(pass, shipper->backoff.until) && !pulsar_attempt(step, shipper, &error))
		fail(shipper, &error);
	(void) pulsar_due(pass, shipper->backoff.until);
}

void
pulsar_shippers_run(PulsarPass *current)
{
	ListCell *cell;

	pass = current;
	foreach(cell, shippers)
	{
		Shipper *shipper = lfirst(cell);

		if (shipper->link && shipper->link->stale)
		{
			close_shipper(shipper);
			shipper->backoff = (PulsarBackoff){0};
		}
		if (has_work(shipper))
			shipper->active_at = pass->now;

		if (TimestampDifferenceExceeds(shipper->active_at, pass->now, pulsar_idle_detach))
		{
			close_shipper(shipper);
			shippers = foreach_delete_current(shippers, cell);
			pfree(shipper);
			continue;
		}
		run_step(shipper, stage);
		pass->busy |= has_work(shipper);
		pass->attached = true;
	}

	foreach(cell, shippers)
	{
		Shipper *shipper = lfirst(cell);

		if (shipper->shipments != NIL)
			run_step(shipper, send_durable);
	}
}
