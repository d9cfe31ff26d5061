/*
 * shipper.c
 *	  The set of shippers, one for each topic that has recently had outbox rows, and when each runs.
 *
 * A shipper that has work runs in every pass, unless it is in backoff.  Any other runs only when
 * its task is woken.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/guc.h"
#include "ipc/bgworker.h"
#include "ipc/topic_lock.h"
#include "ipc/topic_state.h"
#include "log/embedded.h"
#include "worker/pace.h"
#include "worker/shipper/held_rows.h"
#include "worker/shipper/large_row.h"
#include "worker/shipper/merging.h"
#include "worker/shipper/shipper.h"
#include "worker/shipper/shipper_topic.h"

/* How often to retry a topic lock that a backend holds, and when to report the wait. */
#define TOPIC_LOCK_RETRY_MS 20
#define TOPIC_LOCK_REPORT_MS 5000

/* Beyond so many, the shippers that have been idle longest do not wait for pulsar.idle_detach. */
#define MAX_IDLE_SHIPPERS 5000

static HTAB *shippers; /* PulsarShipper, by its state */
static PulsarTaskQueue queue;
static dlist_head working = DLIST_STATIC_INIT(working);
static dlist_head idle = DLIST_STATIC_INIT(idle); /* the longest idle first */
static int working_count;
static int stalled_count;
static List *sending; /* the states of those that had shipments as they ran in this pass */
static uint64 seen_revision;
static PulsarOutboxSnapshot discovered;

/* Discoveries are numbered from 1. */
static uint64 begun_discovery;
static uint64 complete_discovery;

void
pulsar_shippers_init(void)
{
	HASHCTL control = {.keysize = sizeof(PulsarTopicState *), .entrysize = sizeof(PulsarShipper)};

	shippers = hash_create("pulsar shippers", 64, &control, HASH_ELEM | HASH_BLOBS);
	pulsar_task_queue_init(&queue);
}

void
pulsar_shippers_unpin(void)
{
	HASH_SEQ_STATUS scan;
	PulsarShipper *shipper;

	if (shippers == NULL)
		return;
	hash_seq_init(&scan, shippers);
	while ((shipper = hash_seq_search(&scan)) != NULL)
		pulsar_member_unpin(&shipper->state->member);
}

/* "state" may be NULL. */
static PulsarShipper *
find_shipper(PulsarTopicState *state)
{
	return hash_search(shippers, &state, HASH_FIND, NULL);
}

/* Brings the lists and counts up to date with the shipper. */
static void
count_shipper(PulsarShipper *shipper)
{
	bool has_work = pulsar_shipper_has_work(shipper);

	if (has_work != shipper->counted_working)
	{
		dlist_delete(&shipper->node);
		dlist_push_tail(has_work ? &working : &idle, &shipper->node);
	}
	working_count += has_work - shipper->counted_working;
	stalled_count += shipper->stalled - shipper->counted_stalled;
	shipper->counted_working = has_work;
	shipper->counted_stalled = shipper->stalled;
}

/* Only for one that has no work. */
static void
free_shipper(PulsarShipper *shipper)
{
	PulsarTopicState *state = shipper->state;

	pulsar_shipper_close(shipper);
	pulsar_shipper_forget_held_rows(shipper);
	shipper->stalled = false;
	count_shipper(shipper);
	dlist_delete(&shipper->node);
	pulsar_task_remove(&shipper->task);
	(void) hash_search(shippers, &state, HASH_REMOVE, NULL);
	pulsar_member_unpin(&state->member);
}

bool
pulsar_shipping_in_doubt(PulsarTopicRef ref)
{
	const PulsarShipper *shipper = find_shipper(pulsar_topic_state_find(ref));

	return shipper && pulsar_shipper_has_work(shipper) && !shipper->options.limits.paused &&
		   (shipper->recovering || shipper->in_doubt);
}

/* Finds or creates the topic's shipper, and has it run. */
static PulsarShipper *
wake_shipper(PulsarTopicState *state)
{
	bool found;
	PulsarShipper *shipper = hash_search(shippers, &state, HASH_ENTER, &found);

	if (found)
	{
		pulsar_task_wake(shipper->task.id);
		return shipper;
	}
	*shipper = (PulsarShipper){.state = state,
							   .ref = pulsar_topic_state_ref(state),
							   .discovered = &discovered,
							   .producer.limits = &shipper->options.limits,
							   .unclaimed_from = PULSAR_OUTBOX_END,
							   .held_from = PULSAR_OUTBOX_HELD,
							   .batch_bytes = PG_INT32_MAX,
							   .recovering = true};
	pulsar_member_pin(&state->member);
	dlist_push_tail(&idle, &shipper->node);
	pulsar_task_add(&shipper->task, &queue);
	return shipper;
}

/* A PulsarOutboxVisitor.  "arg" caches the shipper of the previous row. */
static void
note_discovered_row(PulsarTopicRef ref, PulsarOutboxKey key, void *arg)
{
	PulsarShipper **last = arg;
	PulsarShipper *shipper = *last;

	CHECK_FOR_INTERRUPTS();
	if (shipper == NULL || !pulsar_same_topic(shipper->ref, ref))
		*last = shipper = wake_shipper(pulsar_topic_state(ref));
	if (pulsar_outbox_key_precedes(key, shipper->unclaimed_from))
		shipper->unclaimed_from = key;
	if (pulsar_outbox_key_is_held(key)) /* as after a redirection */
		shipper->held_from = PULSAR_OUTBOX_HELD;
	shipper->linger_until = 0;
	count_shipper(shipper);
	if ((key.lsn & (PULSAR_ROW_INSEPARABLE | PULSAR_ROW_CONTINUED)) == PULSAR_ROW_INSEPARABLE)
		pulsar_pace_note_stream_commit();
	if (pulsar_outbox_key_precedes(key, shipper->state->unsent_from))
	{
		LWLockAcquire(&pulsar_database->lock, LW_EXCLUSIVE);
		pulsar_topic_set_unsent_from(shipper->state, key);
		LWLockRelease(&pulsar_database->lock);
	}
}

static void
note_unmerged(PulsarTopicRef ref, const PulsarError *error)
{
	PulsarShipper *shipper = wake_shipper(pulsar_topic_state(ref));

	shipper->staged_in = begun_discovery;
	shipper->merge_error = *error;
}

/* Forgets the stalls that an earlier worker reported.  Any that persist are reported again. */
static void
clear_old_stalls(void)
{
	ListCell *cell;

	foreach(cell, pulsar_set_list(&pulsar_database->topics, PULSAR_ALL))
	{
		LWLockAcquire(&pulsar_database->lock, LW_EXCLUSIVE);
		((PulsarTopicState *) lfirst(cell))->health.failing_since = 0;
		pulsar_clear_error(&((PulsarTopicState *) lfirst(cell))->held);
		LWLockRelease(&pulsar_database->lock);
	}
}

/*
 * Replaces the values of unsent_from that an earlier worker left, which may be too low, with the
 * result of the first discovery.  They must not be raised any sooner: a backend that has seen the
 * earlier worker's answer would conclude that its rows have been shipped.
 */
static void
replace_old_bounds(void)
{
	ListCell *cell;

	foreach(cell, pulsar_set_list(&pulsar_database->topics, PULSAR_ACTIVE))
	{
		const PulsarShipper *shipper = find_shipper(lfirst(cell));

		Assert(shipper == NULL || shipper->shipments == NIL);
		LWLockAcquire(&pulsar_database->lock, LW_EXCLUSIVE);
		pulsar_topic_set_unsent_from(lfirst(cell),
									 shipper ? shipper->unclaimed_from : PULSAR_OUTBOX_END);
		LWLockRelease(&pulsar_database->lock);
	}
}

/* Makes a discovery's rows shippable.  Until its merge commits, they could overtake staged ones. */
static void
complete(PulsarOutboxSnapshot found)
{
	Size size = found.nrunning * sizeof(FullTransactionId);

	found.running = memcpy(MemoryContextAlloc(TopMemoryContext, size), found.running, size);
	if (discovered.running)
		pfree(discovered.running);
	discovered = found;
	complete_discovery = begun_discovery;
}

void
pulsar_shippers_discover(void)
{
	uint64 request = pg_atomic_read_u64(&pulsar_database->outbox_requests);
	bool first = !FullTransactionIdIsValid(discovered.xmax);
	PulsarShipper *last = NULL;
	PulsarOutboxSnapshot found;

	if (first)
		clear_old_stalls();
	begun_discovery++;
	pulsar_merging_begin();
	found = pulsar_outbox_discover(&discovered, note_discovered_row, &last);
	pulsar_merge_staged_rows(note_discovered_row, &last, note_unmerged);
	complete(found);
	if (first)
		replace_old_bounds();

	LWLockAcquire(&pulsar_database->lock, LW_EXCLUSIVE);
	Assert(pulsar_database->outbox_answered <= request);
	pulsar_database->outbox_answered = request;
	LWLockRelease(&pulsar_database->lock);
	ConditionVariableBroadcast(&pulsar_database->shipped);
}

/*
 * Closes the shipper if a backend has taken the topic's shipping lock since the last check.  That
 * backend may have moved or deleted rows and claims, so the shipper must read the tables again.
 */
static void
check_shipping_lock_count(PulsarShipper *shipper)
{
	bool changed;

	LWLockAcquire(&pulsar_database->lock, LW_SHARED);
	changed = shipper->shipping_lock_count != shipper->state->shipping_lock_count;
	shipper->shipping_lock_count = shipper->state->shipping_lock_count;
	LWLockRelease(&pulsar_database->lock);
	if (changed)
		pulsar_shipper_close(shipper);
	shipper->needs_rescan |= changed;
}

/*
 * Finds out from the table whether the topic still has rows.  A topic without rows must not be
 * looked up: it may just have been dropped, and a broker creates a topic that is looked up.
 */
static void
find_first_row(void *arg)
{
	PulsarShipper *shipper = arg;
	PulsarScan scan;

	pulsar_outbox_open(&scan, shipper->ref, AccessShareLock);
	shipper->unclaimed_from =
		pulsar_scan_next(&scan) ? pulsar_outbox_key(&scan) : PULSAR_OUTBOX_END;
	pulsar_scan_close(&scan);
	if (strcmp(shipper->ref.server, PULSAR_EMBEDDED) == 0)
		pulsar_embedded_note_appends(shipper->ref.topic); /* see large_row.c */
	shipper->needs_rescan = false;
	pulsar_shipper_forget_held_rows(shipper);
	pulsar_shipper_report(shipper, 0);
}

/*
 * The step of a shipper while the last discovery has left rows of its topic staged.  It would not
 * see those, so it asks for another discovery instead.
 */
static void
await_merge(PulsarShipper *shipper)
{
	static TimestampTz request_at;

	if (pulsar_failed(&shipper->merge_error))
		pulsar_shipper_fail(shipper, &shipper->merge_error);
	if (pulsar_due(shipper->pass, request_at))
	{
		request_at = TimestampTzPlusMilliseconds(shipper->pass->now, TOPIC_LOCK_RETRY_MS);
		(void) pulsar_request_shipping();
	}
}

/*
 * Runs one step of a shipper, unless it is in backoff.  A shipper that has work runs only while it
 * holds the topic's shipping lock in share mode.
 */
static void
run_step(PulsarShipper *shipper, void (*step)(void *))
{
	PulsarPass *pass = shipper->pass;
	bool busy = pulsar_shipper_has_work(shipper) || shipper->needs_rescan;
	bool staged = shipper->staged_in >= complete_discovery;
	PulsarError error;

	if (!pulsar_due(pass, shipper->backoff.until))
		return;
	if (busy && !pulsar_topic_try_lock_shared(PULSAR_LOCK_TOPIC_SHIPPING, shipper->ref, true))
	{
		if (shipper->locked_out_since == 0)
			shipper->locked_out_since = pass->now;
		if (TimestampDifferenceExceeds(shipper->locked_out_since, pass->now, TOPIC_LOCK_REPORT_MS))
			pulsar_shipper_report_error(
				shipper, &(PulsarError){ERRCODE_LOCK_NOT_AVAILABLE, false,
										"an open transaction is changing the topic or its outbox"});
		pulsar_again_in(pass, TOPIC_LOCK_RETRY_MS);
		return;
	}
	shipper->locked_out_since = 0;
	check_shipping_lock_count(shipper);
	if (shipper->needs_rescan && !busy)
		pulsar_again_in(pass, 0);
	else if (staged && step == pulsar_shipper_advance)
		await_merge(shipper);
	else if ((shipper->needs_rescan && !staged &&
			  !pulsar_attempt(find_first_row, shipper, &error)) ||
			 !pulsar_attempt(step, shipper, &error))
		pulsar_shipper_fail(shipper, &error);
	if (busy)
		pulsar_topic_unlock_shared(PULSAR_LOCK_TOPIC_SHIPPING, shipper->ref);
	(void) pulsar_due(pass, shipper->backoff.until);
}

/*
 * After an admin function has committed, retries at once and reads the policies, the partition
 * count and the subscriptions again.  The function may have changed them, or removed the cause of a
 * stall.
 */
static void
check_revision(PulsarShipper *shipper)
{
	uint64 revision = pg_atomic_read_u64(&pulsar_database->revisions);

	if (revision == shipper->revision)
		return;
	shipper->revision = revision;
	shipper->backoff.until = shipper->grants_due = 0;
	shipper->options.configuration = 0;
	shipper->producer.described_at = 0;
	shipper->producer.schema_versions.revised = shipper->producer.topic != NULL;
	shipper->auto_batching.answered_at = shipper->auto_batching.trusted_until = 0;
}

static void
fetch_schema(void *arg)
{
	PulsarShipper *shipper = arg;

	pulsar_topic_producer_fetch_schema(&shipper->producer, shipper->ref);
}

/* Starts to fetch the schema, if a backend has requested it.  Nobody awaits the outcome. */
static void
check_schema_request(PulsarShipper *shipper)
{
	PulsarError error;

	if (!shipper->state->schema_requested) /* whoever sets it has us run again */
		return;
	LWLockAcquire(&pulsar_database->lock, LW_EXCLUSIVE);
	shipper->state->schema_requested = false;
	LWLockRelease(&pulsar_database->lock);
	shipper->active_at = shipper->pass->now;
	(void) pulsar_attempt(fetch_schema, shipper, &error);
}

/* Runs the shipper's first step, or frees it for being idle. */
static void
run_shipper(PulsarTask *task, PulsarPass *pass)
{
	PulsarShipper *shipper = pulsar_task_owner(PulsarShipper, task);
	bool busy;

	shipper->pass = pass;
	if (pulsar_large_row_is_away(shipper))
	{
		pulsar_task_poll(task);
		return;
	}
	if (shipper->producer.connection && shipper->producer.connection->stale)
	{
		pulsar_shipper_close(shipper);
		shipper->backoff = (PulsarBackoff){0};
	}
	check_revision(shipper);
	check_shipping_lock_count(shipper);
	check_schema_request(shipper);
	if (pulsar_shipper_has_work(shipper) || shipper->needs_rescan)
		shipper->active_at = pass->now;
	pulsar_auto_batching_poll(&shipper->auto_batching, pass, shipper->producer.topic);
	shipper->at_large_row = false;
	run_step(shipper, pulsar_shipper_advance);
	if (shipper->at_large_row && !shipper->recovering)
		pulsar_large_row_hand_over(shipper);
	count_shipper(shipper);

	busy = pulsar_shipper_has_work(shipper) || shipper->needs_rescan;
	if (!busy)
		pulsar_schema_versions_expire(&shipper->producer.schema_versions);
	if (shipper->shipments != NIL)
		sending = lappend(sending, shipper->state);
	if (!busy &&
		(shipper->producer.connection == NULL ||
		 pulsar_due(pass, TimestampTzPlusMilliseconds(shipper->active_at, pulsar_idle_detach))))
		free_shipper(shipper);
	else if ((busy && shipper->backoff.until <= pass->now) || shipper->auto_batching.wanted)
		pulsar_task_poll(task);
}

/* Wakes the shippers that backends have asked for, and after a revision those that have work. */
static void
wake_shippers(void)
{
	uint64 revision = pg_atomic_read_u64(&pulsar_database->revisions);
	PulsarTopicState *state;
	dlist_iter iter;

	while ((state = pulsar_set_take_alerted(&pulsar_database->topics)) != NULL)
	{
		if (state->schema_requested || find_shipper(state))
			(void) wake_shipper(state);
	}
	if (revision == seen_revision)
		return;
	seen_revision = revision;
	dlist_foreach(iter, &working)
		pulsar_task_wake_at(dlist_container(PulsarShipper, node, iter.cur)->task.id, 0);
}

/* Sends only after every topic has committed its claim, so that one WAL flush serves them all. */
static void
send_shipments(void)
{
	ListCell *cell;

	foreach(cell, sending)
	{
		PulsarShipper *shipper = find_shipper(lfirst(cell));

		if (shipper == NULL || shipper->shipments == NIL)
			continue;
		pulsar_current_task = shipper->task.id;
		run_step(shipper, pulsar_shipper_send);
		count_shipper(shipper);
	}
	pulsar_current_task = 0;
	sending = NIL;
}

static void
free_excess_shippers(void)
{
	while (hash_get_num_entries(shippers) - working_count > MAX_IDLE_SHIPPERS)
		free_shipper(dlist_head_element(PulsarShipper, node, &idle));
}

void
pulsar_shippers_run(PulsarPass *pass)
{
	wake_shippers();
	pulsar_run_tasks(pass, &queue, run_shipper);
	send_shipments();
	free_excess_shippers();

	pass->wake_at = Min(pass->wake_at, pulsar_task_queue_next(&queue));
	pass->busy |= working_count > 0;
	pass->attached |= hash_get_num_entries(shippers) > 0;
	pass->shipping = working_count;
	pass->stalled = stalled_count;
}

void
pulsar_shippers_stop(PulsarPass *pass, bool at_once)
{
	dlist_iter iter;

	dlist_foreach(iter, &working)
	{
		PulsarShipper *shipper = dlist_container(PulsarShipper, node, iter.cur);

		shipper->pass = pass;
		if (shipper->shipments != NIL)
			run_step(shipper, at_once ? pulsar_shipper_stop : pulsar_shipper_finish);
	}
}
