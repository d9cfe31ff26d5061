/*
 * auto_batching.c
 *	  The batching policy "auto": finding out whether a topic's batches may mix keys.
 *
 * A Key_Shared subscription gives a whole batch to the consumer of its first key.  So a topic that
 * has one is batched in runs of consecutive messages with one key.  Grouping by key would make
 * fewer entries, but would reorder the partition for readers and for every other subscription,
 * including those that are yet to be created.
 *
 * This database's own subscriptions are known from their policies; see producer_options.c.  For the
 * rest we ask the cluster, and a batch that mixes keys needs a recent answer.  A broker knows a
 * subscription's type only if a consumer has attached since the topic was loaded, so each one that
 * we have seen to be Key_Shared is stored as a notice, until it is gone or has another type.
 *
 * If the request fails or is slow, keys are kept apart for the time being.  If the cluster will
 * never answer, for lack of an admin_url or a privilege, only the notices count.  Otherwise every
 * such topic with keys would get an entry for each message, which is many times slower.
 */
#include "postgres.h"

#include "tables/notice.h"
#include "worker/shipper/auto_batching.h"

/*
 * How often to ask while claims have several keys, and while they do not.  An answer is trusted for
 * longer than the first, so that steady traffic never waits.
 */
#define ASK_MS 5000
#define QUIET_ASK_MS 30000
#define TRUST_MS 10000

#define MAX_WAIT_MS 5000

/* Each request takes a socket, so only this many topics ask at once. */
#define MAX_ASKING 8

static int topics_asking;

typedef struct Request
{
	PulsarLogTopic *topic;
	bool finished;
	bool key_shared;
} Request;

bool
pulsar_auto_batching_choose(PulsarAutoBatching *state, PulsarPass *pass, PulsarBatching *batching)
{
	bool waiting = state->wait_until != 0;

	*batching = state->key_shared || waiting ? PULSAR_BATCH_KEY_RUNS : PULSAR_BATCH_ORDERED;
	return !waiting || pulsar_due(pass, state->wait_until);
}

bool
pulsar_auto_batching_approve(PulsarAutoBatching *state, PulsarPass *pass,
							 const PulsarServer *server, PulsarBatching batching, bool several_keys)
{
	bool must_wait =
		several_keys && batching == PULSAR_BATCH_ORDERED && pass->now >= state->trusted_until;

	/* Rows wait only once, or a slow answer about their schema could outlast each of ours. */
	if (must_wait)
		state->wait_until = TimestampTzPlusMilliseconds(
			pass->now, state->waited ? 0 : Min(server->request_timeout / 2, MAX_WAIT_MS));
	state->waited = must_wait;
	if (must_wait ||
		(!state->wanted && TimestampDifferenceExceeds(state->answered_at, pass->now,
													  several_keys ? ASK_MS : QUIET_ASK_MS)))
	{
		state->wanted = true;
		pulsar_again_in(pass, 0);
	}
	return !must_wait;
}

/* Brings the topic's notices up to date, and returns whether any subscription is Key_Shared. */
static bool
update_notices(PulsarTopicRef ref, const PulsarSubscriptionTypes *types)
{
	List *noticed = pulsar_noticed_subscriptions(ref, PULSAR_NOTICE_KEY_SHARED);
	List *current = list_union(types->key_shared, list_intersection(noticed, types->unknown));
	ListCell *cell;

	foreach(cell, list_difference(noticed, current))
		pulsar_notice_delete((PulsarSubscriptionRef){ref, strVal(lfirst(cell))},
							 PULSAR_NOTICE_KEY_SHARED);
	foreach(cell, list_difference(current, noticed))
		pulsar_notice_record((PulsarSubscriptionRef){ref, strVal(lfirst(cell))},
							 PULSAR_NOTICE_KEY_SHARED);
	return current != NIL;
}

static void
poll_request(void *arg)
{
	Request *request = arg;
	PulsarTopicRef ref = {request->topic->log->server->name, request->topic->name};
	PulsarSubscriptionTypes types;
	PulsarError error;

	if (!pulsar_log_subscription_types(request->topic, &types, &error))
		return;
	request->finished = true;
	if (!pulsar_failed(&error))
		request->key_shared = update_notices(ref, &types);
	else
		request->key_shared =
			!error.permanent || pulsar_noticed_subscriptions(ref, PULSAR_NOTICE_KEY_SHARED) != NIL;
}

void
pulsar_auto_batching_poll(PulsarAutoBatching *state, PulsarPass *pass, PulsarLogTopic *topic)
{
	Request request = {topic};
	PulsarError error;

	if (!state->wanted || (!state->asking && topics_asking == MAX_ASKING))
		return;
	topics_asking += !state->asking;
	state->asking = true;
	if (!pulsar_attempt(poll_request, &request, &error))
		request.finished = request.key_shared = true;
	if (!request.finished)
		return;

	/*
	 * An answer that no batch needed is not trusted.  So the first batch to mix keys, after
	 * attaching or a quiet period, sees every consumer that was there before its messages.
	 */
	if (state->wait_until != 0 || pass->now < state->trusted_until)
		state->trusted_until = TimestampTzPlusMilliseconds(pass->now, TRUST_MS);
	state->key_shared = request.key_shared;
	state->answered_at = pass->now;
	state->wait_until = 0;
	state->wanted = state->asking = false;
	if (topics_asking-- == MAX_ASKING)
		pulsar_again_in(pass, 0);
}

void
pulsar_auto_batching_reset(PulsarAutoBatching *state)
{
	topics_asking -= state->asking;
	Assert(topics_asking >= 0);
	*state = (PulsarAutoBatching){0};
}
