/*
 * feeder.c
 *	  Serving the subscriptions that this database consumes, with a feeder for each.
 *
 * A feeder attaches when a backend asks, and lets go when the subscription has been idle.  While
 * attached it keeps a feed for each partition, answers backends' requests to catch up, and now and
 * then folds the cursor rows.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "store/settings.h"
#include "store/work.h"
#include "worker/feed.h"
#include "worker/feeder.h"
#include "worker/link.h"

#define FOLD_MS 250
#define BOUNDS_MS 5000 /* keeps the backlog in status roughly right */
#define DESCRIBE_MS 30000

/* Folding rereads dead rows while an old snapshot is held, so it may take only this share of time.
 */
#define FOLD_DUTY 20

typedef struct Feeder
{
	PulsarSubscription *subscription;
	PulsarBackoff backoff;
	uint64 seen_commits;
	uint64 seen_request;
	uint64 seen_describe_requests;
	bool unsettled; /* the log may have yet to hear of a commit */
	bool stalled;
	TimestampTz failed_at; /* when lasting errors began */
	TimestampTz standby_since;

	/* While it is open. */
	MemoryContext context;
	PulsarLink *link;
	PulsarLogTopic *topic;
	TimestampTz described_at;
	bool must_describe;
	List *feeds;
	uint64 round; /* of bounds; the latest that anyone wants */
	TimestampTz round_at;
	uint64 sync_request; /* the one being answered, or 0 */
	uint64 sync_round;
	uint64 fold_round; /* 0 unless a fold waits for bounds */
	TimestampTz fold_at;
} Feeder;

static List *feeders;
static PulsarPass *pass;

static void
close_feeder(Feeder *feeder)
{
	PulsarSubscription *subscription = feeder->subscription;
	ListCell *cell;

	foreach(cell, feeder->feeds)
	{
		PulsarStream *stream = ((PulsarFeed *) lfirst(cell))->stream;

		stream->close(stream);
	}
	if (feeder->topic)
		pulsar_log_close_topic(feeder->topic);
	if (feeder->link)
		pulsar_link_release(feeder->link);
	if (feeder->context)
		MemoryContextDelete(feeder->context);
	memset(&feeder->context, 0, sizeof(Feeder) - offsetof(Feeder, context));

	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	pulsar_subscription_set_attached(subscription, false);
	LWLockRelease(&subscription->lock);
}

/* Reports "error", or with NULL that all is well. */
static void
report(Feeder *feeder, const PulsarError *error)
{
	PulsarSubscription *subscription = feeder->subscription;
	bool ready = error == NULL && feeder->feeds != NIL;

	if (error == NULL && !feeder->stalled && ready == subscription->ready)
		return;
	feeder->stalled = error != NULL;

	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	subscription->ready = ready;
	if (error == NULL)
		pulsar_progress_recover(&subscription->progress, "subscription", subscription->name);
	else
		pulsar_progress_fail(&subscription->progress, error, "subscription", subscription->name);
	if (error && error->lasting)
		subscription->sync_failed = feeder->seen_request;
	LWLockRelease(&subscription->lock);
	ConditionVariableBroadcast(&subscription->changed);
}

static void
fail(Feeder *feeder, const PulsarError *error)
{
	report(feeder, error);
	pulsar_back_off(&feeder->backoff, error->lasting);
	if (error->lasting && feeder->failed_at == 0)
		feeder->failed_at = pass->now;
	close_feeder(feeder);
}

/* Brings the shared state up to the topic's partitions.  False if that must wait for a holder. */
static bool
load_cursors(Feeder *feeder)
{
	PulsarSubscription *subscription = feeder->subscription;
	int partitions = feeder->topic->partitions;
	int loaded = subscription->partitions; /* only we change it */
	PulsarCursor *cursors;
	XLogRecPtr committed;

	if (loaded == partitions)
		return true;
	if (loaded == 0 || loaded > partitions)
	{
		/* Partitions never go away, so this is a new topic of the same name. */
		LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
		if (subscription->holders == 0)
			pulsar_subscription_unload(subscription);
		LWLockRelease(&subscription->lock);
		if (subscription->partitions >= 0)
			return false;
	}

	/* Nobody can lease from a partition that is not loaded, so its rows cannot change meanwhile. */
	cursors = palloc(pulsar_partition_count(partitions) * sizeof(PulsarCursor));
	for (int i = pulsar_subscription_width(subscription); i < pulsar_partition_count(partitions);
		 i++)
		cursors[i] = pulsar_cursor_read(pulsar_subscription_name(subscription),
										pulsar_partition_at(partitions, i), false);
	committed = pulsar_wal_end();

	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	subscription->commit_lsn = Max(subscription->commit_lsn, committed);
	pulsar_subscription_load(subscription, partitions, cursors);
	LWLockRelease(&subscription->lock);
	return true;
}

static void
open_feeds(Feeder *feeder)
{
	PulsarSubscription *subscription = feeder->subscription;

	while (list_length(feeder->feeds) < pulsar_partition_count(feeder->topic->partitions))
	{
		PulsarFeed *feed = pulsar_feed_open(subscription, feeder->topic, list_length(feeder->feeds),
											feeder->context);
		MemoryContext caller = MemoryContextSwitchTo(feeder->context);

		feeder->feeds = lappend(feeder->feeds, feed);
		MemoryContextSwitchTo(caller);
	}
	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	pulsar_subscription_set_attached(subscription, true);
	LWLockRelease(&subscription->lock);
}

/* Says whether there are feeds.  They go on while the description is refreshed. */
static bool
describe(Feeder *feeder)
{
	PulsarSubscription *subscription = feeder->subscription;
	PulsarLogTopic *topic;
	int known;

	if (feeder->topic == NULL)
	{
		feeder->context =
			AllocSetContextCreate(TopMemoryContext, "pulsar feeder", ALLOCSET_SMALL_SIZES);
		feeder->link = pulsar_link_acquire(subscription->server);
		feeder->topic =
			pulsar_log_topic(feeder->link->log, subscription->topic, subscription->name, false);
		feeder->round = 1;
		feeder->round_at = pass->now;
	}
	topic = feeder->topic;
	known = topic->partitions;

	feeder->must_describe |=
		known < 0 || TimestampDifferenceExceeds(feeder->described_at, pass->now, DESCRIBE_MS);
	if (!feeder->must_describe)
		return true;
	if (!pulsar_log_describe(topic))
	{
		if (topic->error.lasting)
			fail(feeder, &topic->error);
		else if (known < 0 && pulsar_failed(&topic->error))
			report(feeder, &topic->error);
		return feeder->feeds != NIL;
	}

	feeder->must_describe = false;
	feeder->described_at = pass->now;
	if (known == topic->partitions)
		return true;
	if (known == 0 || known > topic->partitions || !load_cursors(feeder))
	{
		close_feeder(feeder);
		pulsar_back_off(&feeder->backoff, false);
		return false;
	}
	open_feeds(feeder);
	return true;
}

static uint64
new_round(Feeder *feeder)
{
	feeder->round_at = pass->now;
	return ++feeder->round;
}

static bool
round_answered(const Feeder *feeder, uint64 round)
{
	ListCell *cell;

	foreach(cell, feeder->feeds)
	{
		if (((PulsarFeed *) lfirst(cell))->live.answered < round)
			return false;
	}
	return true;
}

/* Returns whether it answered. */
static bool
answer_sync(Feeder *feeder)
{
	PulsarSubscription *subscription = feeder->subscription;
	ListCell *cell;

	if (feeder->sync_request == 0 || feeder->must_describe ||
		!round_answered(feeder, feeder->sync_round))
		return false;
	foreach(cell, feeder->feeds)
	{
		if (!pulsar_feed_caught_up(lfirst(cell), pass))
			return false;
	}
	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	subscription->sync_answered = feeder->sync_request;
	LWLockRelease(&subscription->lock);
	feeder->sync_request = 0;
	return true;
}

/*
 * A fold waits for bounds that were asked for after its acknowledgements were sent.  They show
 * that the log has heard those, and carry the floor across the holes between ledgers.
 */
static void
fold(Feeder *feeder, bool acknowledged)
{
	bool needed = false;
	ListCell *cell;

	if (feeder->fold_round != 0 && round_answered(feeder, feeder->fold_round))
	{
		TimestampTz start = GetCurrentTimestamp();
		TimestampTz end;

		foreach(cell, feeder->feeds)
			pulsar_feed_fold(lfirst(cell));
		end = GetCurrentTimestamp();
		feeder->fold_round = 0;
		feeder->fold_at =
			Max(TimestampTzPlusMilliseconds(end, FOLD_MS), end + (end - start) * FOLD_DUTY);
		pulsar_again_in(pass, 0); /* for the acknowledgements that were held back */
	}

	foreach(cell, feeder->feeds)
		needed |= pulsar_feed_needs_fold(lfirst(cell));
	feeder->unsettled = needed || !acknowledged;
	if (needed && acknowledged && feeder->fold_round == 0 && round_answered(feeder, 1) &&
		pulsar_due(pass, feeder->fold_at))
	{
		feeder->fold_round = new_round(feeder);
		pulsar_again_in(pass, 0);
	}
}

static void
serve(void *arg)
{
	Feeder *feeder = arg;
	const PulsarError *error = NULL;
	PulsarError standby;
	bool acknowledged = true;
	bool changed = false;
	ListCell *cell;

	if (!describe(feeder))
		return;

	/* A request that is under way is answered first, or a stream of them could starve it. */
	if (feeder->sync_request == 0 && feeder->seen_request > feeder->subscription->sync_answered)
	{
		feeder->sync_request = feeder->seen_request;
		feeder->sync_round = new_round(feeder);
	}
	else if (TimestampDifferenceExceeds(feeder->round_at, pass->now, BOUNDS_MS))
		(void) new_round(feeder);

	foreach(cell, feeder->feeds)
	{
		PulsarFeed *feed = lfirst(cell);

		changed |= pulsar_feed_fill(feed, pass, feeder->round);
		if (feeder->fold_round == 0)
			acknowledged &= pulsar_feed_acknowledge(feed, pass);
		if (pulsar_failed(&feed->stream->error) && (error == NULL || feed->stream->error.lasting))
			error = &feed->stream->error;
	}

	if (error && error->lasting)
	{
		fail(feeder, error);
		return;
	}
	if (error)
		feeder->fold_round = 0; /* the other partitions must not wait for this one */
	if (acknowledged)
		feeder->standby_since = 0;
	else if (pulsar_await_standby(pass, &feeder->standby_since, &standby))
		error = &standby;
	if (error || round_answered(feeder, 1))
		report(feeder, error);
	if (!feeder->stalled)
	{
		feeder->failed_at = 0;
		feeder->backoff.failures = 0;
	}

	if (answer_sync(feeder))
	{
		changed = true;
		if (feeder->seen_request > feeder->subscription->sync_answered)
			pulsar_again_in(pass, 0);
	}
	if (changed)
		ConditionVariableBroadcast(&feeder->subscription->changed);
	fold(feeder, acknowledged);
}

/* Notes what backends have done, and says whether the feeder should be attached. */
static bool
wanted(Feeder *feeder)
{
	PulsarSubscription *subscription = feeder->subscription;
	bool in_use;

	LWLockAcquire(&subscription->lock, LW_SHARED);
	in_use = subscription->holders > 0 ||
			 !TimestampDifferenceExceeds(subscription->used_at, pass->now,
										 Max(pulsar_idle_detach, PULSAR_WAITER_PULSE_MS * 2));
	feeder->unsettled |= subscription->commits != feeder->seen_commits;
	feeder->seen_commits = subscription->commits;

	/* Someone who has just mended the fault should not wait for our next attempt. */
	if (subscription->sync_requested != feeder->seen_request && feeder->failed_at != 0)
		feeder->backoff.until = 0;
	feeder->seen_request = subscription->sync_requested;
	feeder->must_describe |= subscription->describe_requests != feeder->seen_describe_requests;
	feeder->seen_describe_requests = subscription->describe_requests;
	LWLockRelease(&subscription->lock);

	/* The rows keep the record, should the subscription ever come back. */
	if (feeder->failed_at != 0 &&
		TimestampDifferenceExceeds(feeder->failed_at, pass->now, pulsar_idle_detach))
		feeder->unsettled = false;
	return in_use || feeder->unsettled;
}

/* Subscriptions are added at the head of their list, and never removed. */
static void
adopt_new_subscriptions(void)
{
	PulsarSubscription *newest = feeders ? ((Feeder *) linitial(feeders))->subscription : NULL;
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	dsa_pointer head;
	int count = 0;

	LWLockAcquire(&pulsar_database->lock, LW_SHARED);
	head = pulsar_database->subscriptions;
	LWLockRelease(&pulsar_database->lock);

	pulsar_foreach_shared(PulsarSubscription, subscription, head)
	{
		Feeder *feeder;

		if (subscription == newest)
			break;
		feeder = palloc0(sizeof(Feeder));
		feeder->subscription = subscription;
		feeder->stalled = true; /* as an earlier worker may have left it */
		LWLockAcquire(&subscription->lock, LW_SHARED);
		feeder->seen_commits = subscription->commits;
		LWLockRelease(&subscription->lock);
		feeders = list_insert_nth(feeders, count++, feeder);
	}
	MemoryContextSwitchTo(caller);
}

static void
note_unsettled(PulsarSubscriptionName name)
{
	PulsarSubscription *subscription = pulsar_subscription_find(name, true);
	ListCell *cell;

	adopt_new_subscriptions();
	foreach(cell, feeders)
	{
		Feeder *feeder = lfirst(cell);

		feeder->unsettled |= feeder->subscription == subscription;
	}
}

void
pulsar_feeders_recover(void)
{
	adopt_new_subscriptions();
	pulsar_cursor_visit_unsettled(note_unsettled);
}

void
pulsar_feeders_run(PulsarPass *current)
{
	ListCell *cell;

	pass = current;
	adopt_new_subscriptions();
	foreach(cell, feeders)
	{
		Feeder *feeder = lfirst(cell);
		PulsarError error;

		if (feeder->link && feeder->link->stale)
			close_feeder(feeder);
		if (!wanted(feeder))
		{
			if (feeder->context)
				close_feeder(feeder);
			if (feeder->failed_at == 0)
				report(feeder, NULL);
			continue;
		}

		if (pulsar_due(pass, feeder->backoff.until) && !pulsar_attempt(serve, feeder, &error))
			fail(feeder, &error);
		(void) pulsar_due(pass, feeder->backoff.until);
		pass->busy = true;
	}
}

void
pulsar_feeders_detach(void)
{
	ListCell *cell;

	foreach(cell, feeders)
	{
		PulsarSubscription *subscription = ((Feeder *) lfirst(cell))->subscription;

		LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
		pulsar_subscription_set_attached(subscription, false);
		LWLockRelease(&subscription->lock);
	}
}
