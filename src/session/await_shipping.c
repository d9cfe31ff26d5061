/*
 * await_shipping.c
 *	  Waiting for committed messages to leave the outbox.
 *
 * Every outbox row that committed before the call has a key before the current end of WAL.  So we
 * ask the worker to look for new rows, and wait until it has looked and knows of no unsent row
 * before that position.  When there is no worker to ask, we check the outbox table itself.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "miscadmin.h"

#include "base/pattern.h"
#include "ipc/bgworker.h"
#include "ipc/topic_lock.h"
#include "ipc/topic_state.h"
#include "log/wait.h"
#include "session/await_shipping.h"

/* The longest sleep between checks, in case no wake-up comes. */
#define RECHECK_MS 200

/* A check visits every topic that has unsent rows, so pause a millisecond for each so many. */
#define TOPICS_PER_MS 200

/* A standby can only watch the primary delete outbox rows.  It polls, as replay wakes no one. */
#define STANDBY_POLL_MS 5
#define STANDBY_TIMEOUT_MS 3000

typedef struct ShippingWait
{
	PulsarTopicRef ref;				 /* a NULL topic means all of the server's topics */
	const PulsarTopicSet *topic_set; /* if not NULL, wait only for these topics */
	Oid role;						 /* if valid, only for topics that this role has a grant for */
	PulsarOutboxKey end;			 /* wait for the rows before this key */
	uint64 request;					 /* number of our request to the worker; 0 until it is made */

	/*
	 * The database's revision when the wait began.  A permanent stall from an earlier revision is
	 * ignored, since an admin function may have removed its cause.
	 */
	uint64 revision;
	bool on_standby;

	/* Why the wait is not over, on which topic, and when shipping last made progress. */
	PulsarError reason;
	char *topic;
	TimestampTz progress_at;
	int unshipped; /* the topics that it still waited for at the last check */
} ShippingWait;

static bool
topic_set_contains(const PulsarTopicSet *topic_set, const char *topic)
{
	ListCell *cell;

	foreach(cell, topic_set->scopes)
	{
		if (pulsar_scope_matches(((PulsarTopicName *) lfirst(cell))->full, topic,
								 topic_set->subscription))
			return true;
	}
	return false;
}

/* The set's only topic; or, for a list or a pattern, a ref with a NULL topic. */
static PulsarTopicRef
topic_set_ref(const PulsarTopicSet *topic_set)
{
	bool single = list_length(topic_set->scopes) == 1 && !pulsar_topic_set_has_pattern(topic_set);

	return (PulsarTopicRef){topic_set->server->name,
							single ? ((PulsarTopicName *) linitial(topic_set->scopes))->full
								   : NULL};
}

bool
pulsar_worker_is_stalled(PulsarError *error)
{
	bool stalled;

	LWLockAcquire(&pulsar_control->lock, LW_SHARED);
	stalled = pulsar_database->wanted && pulsar_database->no_slot;
	LWLockRelease(&pulsar_control->lock);
	if (stalled)
	{
		pulsar_set_transient_error(
			error, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
			"the worker cannot start, since all of max_worker_processes are in use");
		return true;
	}

	LWLockAcquire(&pulsar_database->lock, LW_SHARED);
	stalled = pulsar_health_stall(&pulsar_database->health) != NULL;
	if (stalled)
		*error = pulsar_database->health.error;
	LWLockRelease(&pulsar_database->lock);
	return stalled;
}

static ShippingWait
begin_wait(PulsarTopicRef ref)
{
	ShippingWait wait = {
		.ref = ref, .on_standby = RecoveryInProgress(), .progress_at = GetCurrentTimestamp()};

	wait.revision = pg_atomic_read_u64(&pulsar_database->revisions);
	wait.end.lsn = wait.on_standby ? GetXLogReplayRecPtr(NULL) : GetXLogInsertRecPtr();
	return wait;
}

/* Has the worker shipped all of this topic's rows that we wait for?  If not, notes why. */
static bool
topic_is_shipped(ShippingWait *wait, PulsarTopicState *state, bool answered)
{
	PulsarTopicRef ref = pulsar_topic_state_ref(state);
	bool shipped;

	if ((wait->ref.topic == NULL && wait->topic_set &&
		 !topic_set_contains(wait->topic_set, state->topic)) ||
		(OidIsValid(wait->role) && !pulsar_may_use((PulsarRight){wait->role, PULSAR_ANY_PRIVILEGE},
												   (PulsarSubscriptionRef){ref, NULL})))
		return true;

	/*
	 * If this transaction holds the topic lock, the worker can neither ship the topic's rows nor
	 * see our changes to them.  Check the outbox instead.
	 */
	if (pulsar_topic_lock_held_by_me(PULSAR_LOCK_TOPIC_SHIPPING, ref))
	{
		if (!pulsar_outbox_has_rows_before(ref, wait->end))
			return true;
		wait->topic = state->topic;
		pulsar_set_permanent_error(&wait->reason, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
								   "this transaction is changing the topic or its outbox");
		return false;
	}

	LWLockAcquire(&pulsar_database->lock, LW_SHARED);
	if (!(shipped = !pulsar_outbox_key_precedes(state->unsent_from, wait->end)))
	{
		bool stalled =
			pulsar_health_stall(&state->health) &&
			(state->stalled_revision >= wait->revision || !state->health.error.permanent);

		wait->progress_at = Max(wait->progress_at, state->health.progress_at);
		if (stalled)
			wait->reason = state->health.error;
		if (stalled || !pulsar_failed(&wait->reason))
			wait->topic = state->topic; /* never changes, so usable without the lock */
	}
	else if (pulsar_failed(&state->held))
	{
		shipped = false;
		if (state->held_revision >= wait->revision && answered)
		{
			wait->reason = state->held;
			wait->topic = state->topic;
		}
	}
	LWLockRelease(&pulsar_database->lock);
	return shipped;
}

/* Has the worker answered our request, and shipped all the rows that we wait for? */
static bool
worker_has_shipped(ShippingWait *wait)
{
	List *states;
	ListCell *cell;
	int unshipped = 0;
	bool answered;

	LWLockAcquire(&pulsar_database->lock, LW_SHARED);
	answered = pulsar_database->outbox_answered >= wait->request;
	LWLockRelease(&pulsar_database->lock);

	states = pulsar_unsent_topics(wait->ref);
	foreach(cell, states)
	{
		CHECK_FOR_INTERRUPTS();
		unshipped += !topic_is_shipped(wait, lfirst(cell), answered);
	}
	list_free(states);

	/*
	 * A topic that has been shipped since the last check is no longer there to show its progress.
	 */
	if (unshipped < wait->unshipped)
		wait->progress_at = GetCurrentTimestamp();
	wait->unshipped = unshipped;
	return answered && unshipped == 0;
}

/* Returns true if the wait is over.  Otherwise wakes the worker, and records any stall. */
static bool
check_shipped(ShippingWait *wait)
{
	PulsarError stall;
	bool stalled;

	pulsar_clear_error(&wait->reason);
	if (wait->on_standby)
		return !pulsar_outbox_has_rows_before(wait->ref, wait->end);

	stalled = pulsar_worker_is_stalled(&stall);
	if (stalled || !pulsar_worker_running())
	{
		if (!pulsar_outbox_has_rows_before(wait->ref, wait->end))
			return true;
		pulsar_wake_worker();
	}
	if (wait->request == 0)
		wait->request = pulsar_request_shipping();
	if (worker_has_shipped(wait))
		return true;
	pulsar_topics_stop_lingering(wait->ref, wait->end);
	if (stalled && !pulsar_failed(&wait->reason))
		wait->reason = stall;
	return false;
}

/*
 * If "server" is NULL, waits until "deadline".  Otherwise waits until the server's timeout passes
 * with no progress.  Returns false on giving up.
 */
static bool
wait_until_shipped(ShippingWait *wait, TimestampTz deadline, const PulsarServer *server)
{
	bool finished;

	ConditionVariablePrepareToSleep(&pulsar_database->shipped);
	while (!(finished = check_shipped(wait)))
	{
		TimestampTz now = GetCurrentTimestamp();
		TimestampTz recheck_at =
			TimestampTzPlusMilliseconds(now, wait->on_standby ? STANDBY_POLL_MS : RECHECK_MS);

		if (server)
			deadline = pulsar_timeout_at(server, wait->progress_at, &wait->reason);
		if (now >= deadline)
			break;
		if (wait->unshipped >= TOPICS_PER_MS)
			pg_usleep(1000L * Min(wait->unshipped / TOPICS_PER_MS, RECHECK_MS / 2));
		(void) ConditionVariableTimedSleep(
			&pulsar_database->shipped,
			TimestampDifferenceMilliseconds(now, Min(deadline, recheck_at)),
			WaitEventExtensionNew("PulsarShipping"));
	}
	ConditionVariableCancelSleep();
	return finished;
}

bool
pulsar_await_shipping(const PulsarTopicSet *topic_set, PulsarError *reason)
{
	ShippingWait wait = begin_wait(topic_set_ref(topic_set));

	wait.topic_set = topic_set;
	if (wait_until_shipped(&wait, TimestampTzPlusMilliseconds(wait.progress_at, STANDBY_TIMEOUT_MS),
						   wait.on_standby ? NULL : topic_set->server))
		return true;
	if (wait.on_standby)
		pulsar_set_permanent_error(&wait.reason, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
								   "this standby has yet to see the primary ship them");
	*reason = wait.reason;
	return false;
}

int64
pulsar_shipped_count(const PulsarTopicSet *topic_set)
{
	PulsarTopicRef ref = topic_set_ref(topic_set);
	const PulsarTopicState *state = ref.topic ? pulsar_topic_state_find(ref) : NULL;
	int64 count;

	LWLockAcquire(&pulsar_database->lock, LW_SHARED);
	count = ref.topic == NULL ? pulsar_database->shipped_messages
			: state			  ? state->health.total_messages
							  : 0;
	LWLockRelease(&pulsar_database->lock);
	return count;
}

bool
pulsar_await_flush(PulsarTopicRef ref, TimestampTz deadline, PulsarError *reason,
				   const char **topic)
{
	ShippingWait wait = begin_wait(ref);
	bool shipped;

	wait.role = GetUserId();
	shipped =
		wait_until_shipped(&wait, deadline, NULL) || !pulsar_outbox_has_rows_before(ref, wait.end);
	*reason = wait.reason;
	*topic = wait.topic;
	return shipped;
}
