/*
 * status.c
 *	  What the view pulsar.status needs from shared memory and the log, with no use of the network.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "base/clock.h"
#include "base/guc.h"
#include "ipc/bgworker.h"
#include "ipc/topic_state.h"
#include "log/measure.h"
#include "log/wait.h"
#include "queue/window.h"
#include "read/partition_scan.h"
#include "session/argument.h"
#include "session/await_shipping.h"

/* A worker that has shown no sign of life for this long is reported. */
#define UNRESPONSIVE_MS 3000

enum
{
	OUT_KIND,
	OUT_SERVER,
	OUT_TOPIC,
	OUT_SUBSCRIPTION,
	OUT_STATE,
	OUT_EXACTLY_ONCE,
	OUT_BACKLOG,
	OUT_LEASED,
	OUT_TOTAL_MESSAGES,
	OUT_LAST_PROGRESS_AT,
	OUT_LAST_ERROR,
	OUT_LAST_ERROR_AT,
	OUT_WARNING,
	OUT_STALLED_SINCE,
	OUT_OLDEST_AT,
	OUT_ATTACHED,
	OUT_KEYED_CONSUMERS,
	OUT_COLUMNS
};

typedef struct Row
{
	Datum values[OUT_COLUMNS];
	bool nulls[OUT_COLUMNS];
} Row;

static void
set(Row *row, int column, Datum value)
{
	row->values[column] = value;
	row->nulls[column] = false;
}

static void
set_text(Row *row, int column, const char *text)
{
	set(row, column, CStringGetTextDatum(text));
}

static void
add_warning(Row *row, const char *warning)
{
	if (!row->nulls[OUT_WARNING])
		warning = psprintf("%s; %s", TextDatumGetCString(row->values[OUT_WARNING]), warning);
	set_text(row, OUT_WARNING, warning);
}

static Row
begin_row(const char *kind, const PulsarHealth *health)
{
	const PulsarError *stall = pulsar_health_stall(health);
	Row row;

	memset(row.nulls, true, sizeof(row.nulls));
	set_text(&row, OUT_KIND, kind);
	set_text(&row, OUT_STATE, stall == NULL ? "ok" : stall->permanent ? "blocked" : "retrying");
	set(&row, OUT_TOTAL_MESSAGES, Int64GetDatum(health->total_messages));
	if (health->progress_at != 0)
		set(&row, OUT_LAST_PROGRESS_AT, TimestampTzGetDatum(health->progress_at));
	if (stall)
		set(&row, OUT_STALLED_SINCE, TimestampTzGetDatum(health->failing_since));
	if (health->error_at != 0)
	{
		set_text(&row, OUT_LAST_ERROR, pulsar_error_text(&health->error));
		set(&row, OUT_LAST_ERROR_AT, TimestampTzGetDatum(health->error_at));
	}
	return row;
}

/* Sets an error in "health" if the worker is needed, but cannot start, is stopped or is stuck. */
static void
check_worker_alive(PulsarHealth *health)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz alive_at;
	int pid;

	LWLockAcquire(&pulsar_control->lock, LW_SHARED);
	alive_at = pulsar_database->wanted ? pulsar_database->alive_at : 0;
	pid = pulsar_database->worker_pid;
	LWLockRelease(&pulsar_control->lock);

	if (pulsar_worker_is_stalled(&health->error))
	{
		if (health->failing_since != 0)
			return;
	}
	else if (alive_at == 0 || !TimestampDifferenceExceeds(alive_at, now, UNRESPONSIVE_MS))
		return;
	else
		pulsar_set_transient_error(&health->error, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
								   "the worker is not %s", pid == 0 ? "running" : "responding");
	health->failing_since = alive_at != 0 ? alive_at : now;
	health->error_at = now;
}

static Row
worker_row(void)
{
	PulsarHealth health;
	Row row;

	LWLockAcquire(&pulsar_database->lock, LW_SHARED);
	health = pulsar_database->health;
	LWLockRelease(&pulsar_database->lock);
	check_worker_alive(&health);

	row = begin_row("worker", &health);
	pulsar_shmem_measure();
	if (RecoveryInProgress())
		set_text(&row, OUT_WARNING, "this is a standby, where no worker runs");
	else if (!pulsar_preloaded)
		add_warning(&row,
					"pulsar is not in shared_preload_libraries, so after a restart nothing moves "
					"until its first use (nothing is lost)");
	if (pulsar_shmem_limit() < (int64) pulsar_buffer_size * 1024)
		add_warning(
			&row,
			psprintf("/dev/shm has room for only %lld kB of pulsar.buffer_size (nothing is lost)",
					 (long long) pulsar_shmem_limit() / 1024));
	return row;
}

static Row
topic_row(const PulsarTopicState *shared)
{
	PulsarTopicState state;
	Row row;

	LWLockAcquire(&pulsar_database->lock, LW_SHARED);
	state = *shared;
	LWLockRelease(&pulsar_database->lock);

	if (pulsar_failed(&state.held) && !pulsar_health_stall(&state.health))
	{
		state.health.error = state.held;
		state.health.error_at = state.health.failing_since = state.held_since;
	}
	row = begin_row("publish", &state.health);
	set_text(&row, OUT_SERVER, shared->server);
	set_text(&row, OUT_TOPIC, shared->topic);
	if (state.guarantee_known)
		set(&row, OUT_EXACTLY_ONCE, BoolGetDatum(state.exactly_once));
	if (state.guarantee_known && !state.exactly_once)
		add_warning(
			&row,
			psprintf(
				"nothing is lost, but a fault can store a message twice, since deduplication is off and the topic cannot be read back: %s",
				pulsar_error_text(&state.unreadable)));
	if (state.survey.discards_messages)
		add_warning(
			&row,
			"the topic has no subscription and no retention, so it keeps nothing: its messages are lost");
	if (state.throttled && pulsar_outbox_key_precedes(state.unsent_from, PULSAR_OUTBOX_END))
		add_warning(
			&row,
			"the broker is slow to accept messages, as under a publish rate limit (nothing is lost)");
	set(&row, OUT_KEYED_CONSUMERS, BoolGetDatum(state.survey.keyed_consumers));
	return row;
}

static Row
subscription_row(PulsarSubscription *subscription)
{
	int64 backlog = 0;
	int64 oldest = 0;
	bool withheld = false;
	TimestampTz time;
	PulsarHealth health;
	Row row;

	LWLockAcquire(&subscription->lock, LW_SHARED);
	health = pulsar_subscription_health(subscription);
	row = begin_row("subscription", &health);
	set(&row, OUT_LEASED,
		Int64GetDatum(subscription->leased + pulsar_subscription_count_receipts(subscription)));
	if (subscription->throttled)
		set_text(&row, OUT_WARNING,
				 "the broker sends no more until some messages are acknowledged (nothing is lost)");
	if (subscription->at_gap_limit)
		set_text(
			&row, OUT_WARNING,
			"too many older messages are held or unconsumed, so newer ones must wait for them (nothing is lost)");
	for (int i = 0; i < pulsar_loaded_partitions(subscription); i++)
	{
		PulsarPartition *partition = pulsar_partition_by_index(subscription, i);

		backlog += partition->unfetched;
		oldest = pulsar_min_nonzero(oldest, pulsar_window_oldest(partition));
		withheld |= partition->withheld;
		backlog += pulsar_window_count_messages(subscription, i);
	}
	if (withheld)
		add_warning(
			&row,
			"the broker is slow to deliver messages, as under a dispatch rate limit (nothing is lost)");
	if (oldest != 0 && pulsar_from_unix_ms(oldest, &time))
		set(&row, OUT_OLDEST_AT, TimestampTzGetDatum(time));
	set(&row, OUT_ATTACHED, BoolGetDatum(subscription->ready));
	if (subscription->ready)
		set(&row, OUT_BACKLOG, Int64GetDatum(backlog));
	LWLockRelease(&subscription->lock);

	set_text(&row, OUT_SERVER, subscription->server);
	set_text(&row, OUT_TOPIC, subscription->topic);
	set_text(&row, OUT_SUBSCRIPTION, subscription->name);
	return row;
}

static void
put(ReturnSetInfo *call, Row row)
{
	CHECK_FOR_INTERRUPTS();
	tuplestore_putvalues(call->setResult, call->setDesc, row.values, row.nulls);
}

PG_FUNCTION_INFO_V1(pulsar_activity);

/*
 * (topic): a row for the worker, and for each topic and subscription in shared memory, or the
 * topic's.
 */
Datum
pulsar_activity(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *call = (ReturnSetInfo *) fcinfo->resultinfo;
	const char *topic = PG_NARGS() > 0 ? pulsar_optional_text(fcinfo, 0) : NULL;
	ListCell *cell;

	(void) pulsar_resolve_server(PULSAR_EMBEDDED);
	InitMaterializedSRF(fcinfo, 0);

	put(call, worker_row());
	foreach(cell, pulsar_set_list(&pulsar_database->topics, PULSAR_ALL))
	{
		const PulsarTopicState *state = lfirst(cell);

		/* Until a topic has shipped or failed, its rows in the outbox say all that is known. */
		if ((state->health.progress_at != 0 || state->health.error_at != 0 ||
			 pulsar_failed(&state->held)) &&
			(topic == NULL || strcmp(state->topic, topic) == 0))
			put(call, topic_row(state));
	}
	foreach(cell, pulsar_subscriptions())
	{
		PulsarSubscription *subscription = lfirst(cell);

		if (subscription->known && !subscription->dropped &&
			(topic == NULL || strcmp(subscription->topic, topic) == 0))
			put(call, subscription_row(subscription));
	}
	return (Datum) 0;
}

/* Opens the topic and subscription of a call's arguments.  Returns NULL if the topic is missing. */
static PulsarLogTopic *
open_embedded(FunctionCallInfo fcinfo, PulsarTarget *target)
{
	PulsarLogTopic *topic;

	*target = pulsar_resolve_target(PULSAR_EMBEDDED, pulsar_optional_text(fcinfo, 0),
									pulsar_optional_text(fcinfo, 1), false, PULSAR_AS_OWNER);
	topic = pulsar_log_open_topic(pulsar_log_open(target->server), target->topic.full,
								  target->subscription, false);
	return pulsar_log_describe(topic) ? topic : NULL;
}

PG_FUNCTION_INFO_V1(pulsar_embedded_backlog);

/* (topic, subscription) -> bigint: the exact backlog, or null if the embedded topic is missing. */
Datum
pulsar_embedded_backlog(PG_FUNCTION_ARGS)
{
	PulsarTarget target;
	PulsarLogTopic *topic = open_embedded(fcinfo, &target);
	int64 backlog = 0;

	if (topic == NULL)
		PG_RETURN_NULL();
	for (int i = 0; i < pulsar_partition_count(topic->partitions); i++)
	{
		int partition = pulsar_partition_at(topic->partitions, i);

		backlog += pulsar_log_count_messages(topic, partition,
											 pulsar_consumed_cursor(&target, partition).done);
	}
	pulsar_log_close(topic->log);
	PG_RETURN_INT64(backlog);
}

PG_FUNCTION_INFO_V1(pulsar_embedded_oldest);

/* (topic, subscription) -> timestamptz: when the backlog's first message was, or will be, due. */
Datum
pulsar_embedded_oldest(PG_FUNCTION_ARGS)
{
	PulsarTarget target;
	PulsarLogTopic *topic = open_embedded(fcinfo, &target);
	int64 oldest = 0;
	TimestampTz time;

	if (topic == NULL)
		PG_RETURN_NULL();
	for (int i = 0; i < pulsar_partition_count(topic->partitions); i++)
	{
		int partition = pulsar_partition_at(topic->partitions, i);
		PulsarRanges *done = pulsar_consumed_cursor(&target, partition).done;

		if (pulsar_log_read_cursor(topic, partition, &done) == PULSAR_CURSOR_FOUND)
			oldest = pulsar_min_nonzero(oldest, pulsar_measure_oldest(topic, partition, done));
	}
	pulsar_log_close(topic->log);
	if (oldest == 0 || !pulsar_from_unix_ms(oldest, &time))
		PG_RETURN_NULL();
	PG_RETURN_TIMESTAMPTZ(time);
}
