/*
 * feeder.c
 *	  The worker's feeders: one for each subscription that this database consumes.
 *
 * A feeder attaches when a backend uses its subscription, and detaches when that has been idle.  It
 * exists only meanwhile, and runs only when its task is woken or due.  See src/queue/README.md.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/pmsignal.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/guc.h"
#include "ipc/worker_xact.h"
#include "queue/invariants.h"
#include "queue/lifecycle.h"
#include "queue/saved_state.h"
#include "tables/redelivery.h"
#include "worker/feeder/feeder.h"
#include "worker/feeder/feeder_subscription.h"
#include "worker/feeder/notify_survey.h"
#include "worker/pipe_queue.h"

/* How long to poll after a commit.  Commits that come this often need not wake the worker. */
#define POLL_MS 5

/*
 * How often a feeder runs with no news, and how often it then asks the log for partitions and
 * bounds, which keeps the backlog in pulsar.status fresh.  Both stretch with the number of feeds,
 * so that what idle subscriptions cost in all does not grow.
 */
#define VISIT_MS 1000
#define VISIT_MS_PER_FEED 4
#define MAX_VISIT_MS 12000
#define VISITS_PER_REFRESH 5

/*
 * After a revision, so many feeders are woken at a time.  One that a backend needs does not wait.
 */
#define REVISION_STEP 16
#define REVISION_STEP_MS 10

static HTAB *feeders; /* PulsarFeeder, by its subscription */
static PulsarTaskQueue queue;
static dlist_head ring = DLIST_STATIC_INIT(ring); /* all, in the order of waking for a revision */
static PulsarPass *pass;

static struct
{
	int needed;
	int attaching;
	int feeds;
} counts;

static struct
{
	uint64 seen;
	int64 left; /* the feeders that have yet to be woken for it */
	TimestampTz step_at;
} revision;

void
pulsar_feeders_init(void)
{
	HASHCTL control = {.keysize = sizeof(PulsarSubscription *), .entrysize = sizeof(PulsarFeeder)};

	feeders = hash_create("pulsar feeders", 64, &control, HASH_ELEM | HASH_BLOBS);
	pulsar_task_queue_init(&queue);
}

static void
count_feeder(PulsarFeeder *feeder, bool needed, bool attaching)
{
	counts.needed += needed - feeder->counted_needed;
	counts.attaching += attaching - feeder->counted_attaching;
	counts.feeds += list_length(feeder->feeds) - feeder->counted_feeds;
	feeder->counted_needed = needed;
	feeder->counted_attaching = attaching;
	feeder->counted_feeds = list_length(feeder->feeds);
}

/* Finds or creates the subscription's feeder, and has it run. */
static PulsarFeeder *
wake_feeder(PulsarSubscription *subscription)
{
	bool found;
	PulsarFeeder *feeder = hash_search(feeders, &subscription, HASH_ENTER, &found);

	if (found)
	{
		pulsar_task_wake(feeder->task.id);
		return feeder;
	}

	/* An earlier feeder may have left an error to clear. */
	*feeder = (PulsarFeeder){subscription, .saving.subscription = subscription, .stalled = true};
	pulsar_member_pin(&subscription->member);
	dlist_push_tail(&ring, &feeder->node);
	pulsar_task_add(&feeder->task, &queue);
	return feeder;
}

/* Only for one that is closed. */
static void
free_feeder(PulsarFeeder *feeder)
{
	PulsarSubscription *subscription = feeder->subscription;
	FullTransactionId next = ReadNextFullTransactionId();

	Assert(feeder->context == NULL);
	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	subscription->idle_xid = next;
	LWLockRelease(&subscription->lock);
	count_feeder(feeder, false, false);
	dlist_delete(&feeder->node);
	pulsar_task_remove(&feeder->task);
	(void) hash_search(feeders, &subscription, HASH_REMOVE, NULL);
	pulsar_member_unpin(&subscription->member);
}

static void
acknowledge_parts(void *arg)
{
	ListCell *cell;

	foreach(cell, ((PulsarFeeder *) arg)->feeds)
		pulsar_feed_acknowledge_parts(lfirst(cell));
}

/*
 * Notes the backends' commits and sync requests, and returns true if the feeder should be attached.
 * The caller holds the subscription's lock exclusively.
 */
static bool
is_needed(PulsarFeeder *feeder)
{
	PulsarSubscription *subscription = feeder->subscription;

	if (subscription->commits != subscription->seen_commits)
	{
		feeder->acks_pending = true;
		feeder->polling_until = TimestampTzPlusMilliseconds(pass->now, POLL_MS);
	}
	subscription->seen_commits = subscription->commits;
	subscription->polling = subscription->attached && !pulsar_due(pass, feeder->polling_until);

	/* A new request ends the back-off, since its sender may have just mended the fault. */
	if (subscription->sync_requested != feeder->seen_request && feeder->failed_at != 0)
		feeder->backoff.until = 0;
	feeder->seen_request = subscription->sync_requested;

	if (subscription->dropped)
	{
		feeder->failed_at = 0;
		return feeder->acks_pending = false;
	}
	if (subscription->holders > 0 || DsaPointerIsValid(subscription->watches) ||
		pulsar_notify_survey_found(subscription) ||
		!pulsar_due(pass, TimestampTzPlusMilliseconds(
							  subscription->used_at,
							  Max(pulsar_idle_detach, PULSAR_WAITER_HEARTBEAT_MS * 2))))
		return true;

	/*
	 * Give up after permanent errors.  The cursor rows still say what is to be acknowledged, should
	 * the subscription be used again.
	 */
	if (feeder->failed_at != 0 &&
		TimestampDifferenceExceeds(feeder->failed_at, pass->now, pulsar_idle_detach))
		return feeder->acks_pending = false;
	return feeder->acks_pending || subscription->dead_letter_pending ||
		   pulsar_saved_state_is_behind(subscription) ||
		   pulsar_subscription_count_receipts(subscription) > 0;
}

/* A feeder that is in use or in trouble does not run less often because others are idle. */
static int
visit_interval(const PulsarFeeder *feeder)
{
	const PulsarSubscription *subscription = feeder->subscription;
	bool idle =
		subscription->ready && !feeder->acks_pending &&
		TimestampDifferenceExceeds(subscription->fed_at, pass->now, VISITS_PER_REFRESH * VISIT_MS);
	int64 feeds = idle ? counts.feeds : list_length(feeder->feeds);

	return (int) Min(Max(feeds * VISIT_MS_PER_FEED, VISIT_MS), MAX_VISIT_MS);
}

/* Visits fall on whole seconds, so that one pass serves many. */
static void
schedule_visit(const PulsarFeeder *feeder)
{
	TimestampTz when = TimestampTzPlusMilliseconds(pass->now, visit_interval(feeder));

	(void) pulsar_due(pass, when - when % USECS_PER_SEC);
}

static void
serve(PulsarFeeder *feeder)
{
	PulsarError error;

	feeder->refresh_ms = VISITS_PER_REFRESH * visit_interval(feeder);
	if (pulsar_due(pass, feeder->backoff.until) &&
		!pulsar_attempt(pulsar_feeder_serve, feeder, &error))
		pulsar_feeder_fail(feeder, &error);
	(void) pulsar_due(pass, feeder->backoff.until);
	pulsar_ringing_run(&feeder->ringing, feeder->subscription, pass);
	pulsar_pipe_queue_offer(feeder->subscription);
}

static void
run_feeder(PulsarTask *task, PulsarPass *current)
{
	PulsarFeeder *feeder = pulsar_task_owner(PulsarFeeder, task);
	PulsarSubscription *subscription = feeder->subscription;
	PulsarError error;
	bool needed;
	bool seeking;
	bool outdated;
	bool served;
	bool serving;

	feeder->pass = current;
	if (feeder->connection && feeder->connection->stale)
		pulsar_feeder_close(feeder);

	/* A seek waits until "served" is false, and we do not set that flag during a seek. */
	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	needed = is_needed(feeder);
	seeking = subscription->seeker != 0;
	outdated = subscription->outdated;
	served = subscription->served |= needed && !seeking && !outdated;
	pulsar_subscription_check(subscription);
	LWLockRelease(&subscription->lock);

	/* This needs no log, so it is done even while the feeder is in backoff. */
	if (!pulsar_saving_run(&feeder->saving, pass, seeking || !needed, &error))
	{
		pulsar_feeder_fail(feeder, &error);
		served = false;
	}

	if (!needed && !seeking && !outdated && served)
		(void) pulsar_attempt(acknowledge_parts, feeder, &error);
	if (outdated || (served && (seeking || !needed)))
		pulsar_feeder_close(feeder);
	if (outdated)
		pulsar_again_in(pass, 0);
	if (!needed && feeder->failed_at == 0)
		pulsar_feeder_report_health(feeder, NULL);

	if ((serving = needed && served && !seeking && !outdated))
		serve(feeder);
	if (!needed && !outdated)
	{
		free_feeder(feeder);
		return;
	}
	count_feeder(feeder, needed,
				 serving && !subscription->ready && !pulsar_health_stall(&subscription->health));
	schedule_visit(feeder);
}

static void
note_acks_pending(PulsarSubscriptionRef name)
{
	CHECK_FOR_INTERRUPTS();
	wake_feeder(pulsar_subscription_find(name, true))->acks_pending = true;
}

/*
 * Exit callback, so that a shutdown loses no redelivery count.  An error here ends this callback,
 * and the others still run.
 */
static void
save_at_exit(int code, Datum arg)
{
	PulsarPass last = {.now = GetCurrentTimestamp()};
	PulsarError error;
	dlist_iter iter;

	AbortOutOfAnyTransaction();
	LWLockReleaseAll();
	MemoryContextSwitchTo(TopMemoryContext);
	if (pulsar_database->worker_pid != MyProcPid || !PostmasterIsAlive())
		return;
	dlist_foreach(iter, &ring)
		(void) pulsar_saving_run(&dlist_container(PulsarFeeder, node, iter.cur)->saving, &last,
								 true, &error);
}

/*
 * Attaches with no consumer, so that delayed messages move to the schedule as they come, and the
 * next consumer need not wait for that.  On a cluster that could take them from outside consumers.
 */
static void
attach_for_delays(const char *topic, const char *name)
{
	PulsarSubscription *subscription =
		pulsar_subscription_find((PulsarSubscriptionRef){{PULSAR_EMBEDDED, topic}, name}, true);

	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	subscription->used_at = GetCurrentTimestamp();
	LWLockRelease(&subscription->lock);
	pulsar_wake_feeder(subscription);
}

void
pulsar_feeders_recover(void)
{
	ListCell *cell;

	pulsar_log_delays_hook = attach_for_delays;
	foreach(cell, pulsar_subscriptions())
		(void) wake_feeder(lfirst(cell));
	pulsar_cursor_visit_unsettled(note_acks_pending);
	pulsar_redeliveries_visit_unsettled(note_acks_pending);
	before_shmem_exit(save_at_exit, 0);
}

/* Any feeder's options or replays may have changed, so each is woken in turn. */
static void
spread_revision(void)
{
	uint64 latest = pg_atomic_read_u64(&pulsar_database->revisions);

	if (latest != revision.seen)
		revision.left = hash_get_num_entries(feeders);
	revision.seen = latest;
	revision.left = Min(revision.left, hash_get_num_entries(feeders));
	if (revision.left > REVISION_STEP && !pulsar_due(pass, revision.step_at))
		return;
	for (int i = 0; i < REVISION_STEP && revision.left > 0; i++, revision.left--)
	{
		PulsarFeeder *feeder = dlist_head_element(PulsarFeeder, node, &ring);

		dlist_move_tail(&ring, &feeder->node);
		pulsar_task_wake(feeder->task.id);
	}
	if (revision.left > 0)
	{
		revision.step_at = TimestampTzPlusMilliseconds(pass->now, REVISION_STEP_MS);
		pulsar_again_in(pass, REVISION_STEP_MS);
	}
}

void
pulsar_feeders_run(PulsarPass *current)
{
	PulsarSubscription *subscription;

	pass = current;
	while ((subscription = pulsar_set_take_alerted(&pulsar_database->subscriptions)) != NULL)
		(void) wake_feeder(subscription);
	spread_revision();
	pulsar_run_tasks(pass, &queue, run_feeder);

	/* One that has yet to run may turn out to be needed. */
	pass->busy |= hash_get_num_entries(feeders) > 0;
	pass->feeding = counts.needed;
	pass->attaching = counts.attaching > 0;
}

void
pulsar_feeders_detach(void)
{
	dlist_iter iter;

	dlist_foreach(iter, &ring)
	{
		PulsarSubscription *subscription =
			dlist_container(PulsarFeeder, node, iter.cur)->subscription;

		LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
		pulsar_subscription_set_attached(subscription, false);
		LWLockRelease(&subscription->lock);
	}
}

void
pulsar_feeders_unpin(void)
{
	dlist_iter iter;

	dlist_foreach(iter, &ring)
		pulsar_member_unpin(&dlist_container(PulsarFeeder, node, iter.cur)->subscription->member);
}
