/*
 * topic_scan.c
 *	  Reading topics, or a subscription's backlog, one partition after another.
 *
 * The backend reads the log itself, so this needs no worker and works on a standby.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/clock.h"
#include "log/wait.h"
#include "queue/lease.h"
#include "read/partition_scan.h"
#include "read/topic_scan.h"
#include "tables/migration.h"
#include "tables/server.h"
#include "session/await_shipping.h"

#define ACTION "read topic"
#define READ_AHEAD (20 * 1024 * 1024)
#define FIRST_READ_AHEAD (16 * 1024)  /* small, since a LIMIT may want very little */
#define FOLLOW_READ_AHEAD (64 * 1024) /* for each partition */

/* While fetched entries remain, poll the connection again after this many bytes of them. */
#define POLL_INTERVAL_BYTES (256 * 1024)

#define STANDBY_POLL_MS 20	   /* WAL replay wakes no one */
#define PATTERN_RESCAN_MS 1000 /* how often a follower looks for new topics */

struct PulsarTopicScan
{
	MemoryContext context;
	MemoryContext entry_context;
	PulsarScanOptions options;
	PulsarScanBounds bounds;
	PulsarLog *log;
	bool pattern;
	List *partitions;
	int current; /* index of the partition being read; -1 at first */
	PulsarScanStats stats;
	bool following;
	int64 unpolled; /* bytes read since the last poll */

	PulsarEntry *entry;
	PulsarReceived received;
};

/* A permanent stall gives only a warning, since the scan could otherwise never succeed. */
static void
await_outbox(const PulsarTopicSet *topic_set)
{
	PulsarError reason;

	if (pulsar_await_shipping(topic_set, &reason))
		return;
	if (!reason.permanent)
		pulsar_report_failure(&reason, ACTION, pulsar_topic_set_text(topic_set));
	ereport(WARNING, errcode(reason.sqlstate),
			errmsg("topic \"%s\" has committed messages that are not yet sent",
				   pulsar_topic_set_text(topic_set)),
			errdetail("They are not lost, but are left out here, because %s.",
					  pulsar_error_text(&reason)));
}

static void
add_partition(PulsarTopicScan *scan, const PulsarTarget *target, PulsarLogTopic *topic,
			  int partition, bool superseded)
{
	PulsarPartitionScan *part = palloc(sizeof(PulsarPartitionScan));

	*part = (PulsarPartitionScan){&scan->options, target, topic, partition, superseded};
	scan->partitions = lappend(scan->partitions, part);
}

static void
add_partitions(PulsarTopicScan *scan, const PulsarTarget *target, PulsarLogTopic *topic,
			   bool superseded)
{
	int only = target->topic.partition;

	pulsar_check_partition(target, topic->partitions);
	if (scan->options.after)
		pulsar_check_id_partition(target, topic->partitions, *scan->options.after);

	for (int i = Max(only, 0);
		 i < (only >= 0 ? only + 1 : pulsar_partition_count(topic->partitions)); i++)
		add_partition(scan, target, topic, pulsar_partition_at(topic->partitions, i), superseded);
}

/* Adds what one cluster has of a topic that has migrated.  Either cluster may lack the topic. */
static void
add_part_of_topic(PulsarTopicScan *scan, const PulsarTarget *target, const char *url)
{
	PulsarLogTopic *topic =
		pulsar_log_open_topic_at(scan->log, url, target->topic.full, NULL, false);
	TimestampTz since = GetCurrentTimestamp();

	while (!pulsar_log_describe(topic))
	{
		if (topic->error.sqlstate == ERRCODE_UNDEFINED_OBJECT)
			return;
		pulsar_log_wait(topic, since, &topic->error, ACTION);
	}
	add_partitions(scan, target, topic, url == NULL);
}

/*
 * Adds a topic's partitions, unless the cluster says that one which is to be read has migrated;
 * then returns where to.  The scan's first reader attaches meanwhile, which hides the round trips.
 */
static const char *
add_unless_migrated(PulsarTopicScan *scan, const PulsarTarget *target, PulsarLogTopic *topic)
{
	const PulsarScanOptions *options = &scan->options;
	int earlier = list_length(scan->partitions);
	PulsarReader *opening = NULL;
	List *wanted = NIL;
	const char *url;
	ListCell *cell;

	add_partitions(scan, target, topic, false);
	for_each_from(cell, scan->partitions, earlier)
	{
		PulsarPartitionScan *part = lfirst(cell);

		if (options->wants_partition &&
			!options->wants_partition(topic, part->partition, options->arg))
			continue;
		if (earlier == 0 && wanted == NIL && scan->log->client && target->subscription == NULL)
		{
			pulsar_partition_scan_open(part);
			opening = part->reader;
		}
		wanted = lappend_int(wanted, part->partition);
	}
	if ((url = pulsar_log_await_migration(topic, wanted, opening, ACTION)) == NULL)
		return NULL;
	if (opening)
		opening->close(opening);
	scan->partitions = list_truncate(scan->partitions, earlier);
	return url;
}

static void
add_topic(PulsarTopicScan *scan, const PulsarTarget *target)
{
	const char *url = pulsar_any_migration_url(scan->log->server, target->topic.full);
	PulsarLogTopic *topic = NULL;

	if (url == NULL || target->subscription)
	{
		topic = pulsar_log_open_topic(scan->log, target->topic.full, target->subscription, false);
		pulsar_log_await_topic(topic, ACTION);
	}
	if (url == NULL && (url = add_unless_migrated(scan, target, topic)) == NULL)
		return;

	if (target->subscription == NULL)
	{
		if (scan->options.after)
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot read topic \"%s\" after a message id", target->topic.full),
				errdetail("It has migrated to %s, and an id does not say which cluster issued it.",
						  url),
				errhint("Give the server the new URL."));
		add_part_of_topic(scan, target, NULL);
		add_part_of_topic(scan, target, url);
		return;
	}

	if (topic->log->origin == NULL)
		ereport(
			WARNING, errcode(PULSAR_ERRCODE_MIGRATED),
			errmsg("topic \"%s\" has migrated to %s", target->topic.full, url),
			errdetail(
				"The messages there are not lost, but are left out until subscription \"%s\" has consumed those on the old cluster.",
				target->subscription));
	add_partitions(scan, target, topic, topic->log->origin == NULL);
}

/* The URL of the cluster that a partition is read from; or NULL, if that is the server's own. */
static const char *
migrated_to(const PulsarPartitionScan *part)
{
	return part->topic->log->origin ? part->topic->log->server->url : NULL;
}

/* Adds the partitions that pulsar_parallel_scan_create() listed. */
static void
add_parallel_partitions(PulsarTopicScan *scan, const PulsarTopicSet *topic_set, char *at, int count)
{
	PulsarTarget *target = NULL;
	PulsarLogTopic *topic = NULL;

	for (int i = 0; i < count; i++)
	{
		bool superseded = at[sizeof(uint32)];
		char *name = at + sizeof(uint32) + 1;
		char *url = name + strlen(name) + 1;

		if (topic == NULL || strcmp(topic->name, name) != 0 ||
			(topic->log->origin == NULL) != (url[0] == '\0'))
		{
			topic = pulsar_log_open_topic_at(scan->log, url[0] ? url : NULL, name,
											 topic_set->subscription, false);
			target = palloc(sizeof(PulsarTarget));
			*target = (PulsarTarget){
				topic_set->server, {.full = topic->name, .partition = -1}, topic_set->subscription};
		}
		add_partition(scan, target, topic, (int) pulsar_get_u32(at), superseded);
		at = url + strlen(url) + 1;
	}
}

PulsarTopicScan *
pulsar_topic_scan_begin(const PulsarTopicSet *topic_set, PulsarScanOptions options)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar topic scan", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	PulsarTopicScan *scan = palloc0(sizeof(PulsarTopicScan));
	List *targets = NIL;
	ListCell *cell;

	scan->context = context;
	scan->entry_context = AllocSetContextCreate(context, "pulsar entry", ALLOCSET_DEFAULT_SIZES);
	scan->options = options;
	scan->bounds = options.bounds ? *options.bounds : PULSAR_UNBOUNDED;
	scan->options.bounds = &scan->bounds;
	scan->pattern = pulsar_topic_set_has_pattern(topic_set);
	scan->current = -1;
	if (options.after)
		pulsar_require_one_topic(topic_set);

	if (options.parallel == NULL)
		await_outbox(topic_set);
	scan->log = pulsar_log_open(topic_set->server);
	if (options.parallel)
		add_parallel_partitions(scan, topic_set, options.parallel->partitions,
								options.parallel->count);
	else
		targets = pulsar_topic_set_targets(topic_set, scan->log);
	foreach(cell, targets)
		add_topic(scan, lfirst(cell));
	MemoryContextSwitchTo(caller);
	return scan;
}

PulsarScanOptions
pulsar_scheduled_scan_options(const char *key)
{
	PulsarScanOptions options = {.delayed = true, .only_delayed = true};

	if (key)
	{
		key = pg_server_to_any(key, (int) strlen(key), PG_UTF8);
		options.key = pulsar_bytes(key, (int) strlen(key));
	}
	return options;
}

PulsarParallelScan *
pulsar_parallel_scan_create(const PulsarTopicSet *topic_set, Size *size)
{
	PulsarTopicScan *scan = pulsar_topic_scan_begin(topic_set, (PulsarScanOptions){0});
	PulsarParallelScan header = {.count = list_length(scan->partitions)};
	StringInfoData parallel;
	ListCell *cell;

	initStringInfo(&parallel);
	pulsar_append(&parallel, pulsar_bytes(&header, offsetof(PulsarParallelScan, partitions)));
	foreach(cell, scan->partitions)
	{
		const PulsarPartitionScan *part = lfirst(cell);

		pulsar_append_u32(&parallel, part->partition);
		appendStringInfo(&parallel, "%c%s%c%s%c", part->superseded, part->topic->name, '\0',
						 migrated_to(part) ? migrated_to(part) : "", '\0');
	}
	pulsar_topic_scan_end(scan);
	*size = parallel.len;
	return (PulsarParallelScan *) parallel.data;
}

PulsarScanStats
pulsar_topic_scan_stats(const PulsarTopicScan *scan)
{
	return scan->stats;
}

void
pulsar_topic_scan_end(PulsarTopicScan *scan)
{
	MemoryContextDelete(scan->context);
}

/* The read-ahead grows with the amount already read. */
static int64
read_ahead(const PulsarTopicScan *scan)
{
	return Min((int64) FIRST_READ_AHEAD + 4 * scan->stats.bytes, (int64) READ_AHEAD);
}

/* Asks for more entries before we run out, so that the broker reads while we decode. */
static void
prefetch(PulsarTopicScan *scan, PulsarReader *reader, int bytes)
{
	scan->unpolled += bytes;
	if (scan->unpolled < (int64) POLL_INTERVAL_BYTES)
		return;
	scan->unpolled = 0;
	reader->poll(reader, read_ahead(scan));
	pulsar_log_flush(scan->log);
}

static PulsarEntry *
read_entry(PulsarTopicScan *scan, PulsarPartitionScan *part)
{
	PulsarEntry *entry;

	if (scan->following)
		return part->reader->next(part->reader);
	if (part->reader == NULL)
	{
		MemoryContextSwitchTo(scan->context);
		pulsar_partition_scan_open(part);
		MemoryContextSwitchTo(scan->entry_context);
	}
	if ((entry = pulsar_partition_scan_read(part, read_ahead(scan))) == NULL)
		return NULL;
	scan->stats.entries++;
	scan->stats.bytes += entry->data.size;
	prefetch(scan, part->reader, entry->data.size);
	return entry;
}

static void
next_partition(PulsarTopicScan *scan)
{
	const PulsarScanOptions *options = &scan->options;
	const PulsarPartitionScan *part;

	do
	{
		scan->current = options->parallel
							? (int) pg_atomic_fetch_add_u32(&options->parallel->next, 1)
							: scan->current + 1;
		if (scan->current >= list_length(scan->partitions))
			return;
		part = list_nth(scan->partitions, scan->current);
	} while (options->wants_partition &&
			 !options->wants_partition(part->topic, part->partition, options->arg));
	scan->stats.partitions++;
}

/* Positions scan->received before the first message of the next wanted entry, if there is one. */
static bool
next_entry(PulsarTopicScan *scan)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->entry_context);

	scan->received.entry = NULL;
	if (scan->current < 0)
		next_partition(scan);
	while (scan->current < list_length(scan->partitions) && scan->received.entry == NULL)
	{
		PulsarPartitionScan *part = list_nth(scan->partitions, scan->current);

		CHECK_FOR_INTERRUPTS();
		if (scan->entry)
			pfree(scan->entry);
		scan->entry = NULL;
		MemoryContextReset(scan->entry_context);

		if ((scan->entry = read_entry(scan, part)) == NULL)
			next_partition(scan);
		else if (pulsar_partition_scan_wants_entry(part, scan->entry))
		{
			pulsar_received_open(&scan->received, part->topic->name, part->partition, scan->entry);
			scan->received.migrated_to = migrated_to(part);
		}
	}
	MemoryContextSwitchTo(caller);
	return scan->received.entry != NULL;
}

const PulsarReceived *
pulsar_topic_scan_next(PulsarTopicScan *scan)
{
	PulsarReceived *received = &scan->received;
	const PulsarPartitionScan *part;

	do
	{
		while (!pulsar_received_next(received))
		{
			if (!next_entry(scan))
				return NULL;
		}
		part = list_nth(scan->partitions, scan->current);
	} while (!pulsar_partition_scan_wants_message(part, received));

	if (scan->options.redeliveries)
		received->redeliveries = pulsar_partition_scan_redeliveries(part, received);
	return received;
}

/*
 * Polls every partition's reader, and raises an error if one has failed for too long.  Moves
 * "*deadline" up to when a skipped delayed message is due, since only a new scan can return it.
 */
static void
poll_partitions(PulsarTopicScan *scan, TimestampTz since, TimestampTz *deadline)
{
	ListCell *cell;

	foreach(cell, scan->partitions)
	{
		PulsarPartitionScan *part = lfirst(cell);
		const PulsarError *error = &part->reader->error;
		TimestampTz due;

		part->reader->poll(part->reader, FOLLOW_READ_AHEAD);
		if (!pulsar_failed(error))
			part->healthy_at = GetCurrentTimestamp();
		else if (GetCurrentTimestamp() >=
				 pulsar_timeout_at(scan->log->server, Max(since, part->healthy_at), error))
			pulsar_report_failure(error, ACTION, part->topic->name);
		if (part->next_due != 0 && !scan->options.from_end &&
			pulsar_from_unix_ms(part->next_due, &due))
			*deadline = Min(*deadline, due);
	}
}

bool
pulsar_topic_scan_follow(PulsarTopicScan *scan, TimestampTz deadline)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->context);
	TimestampTz since = GetCurrentTimestamp();
	List *logs = list_make1(scan->log);
	ListCell *cell;

	if (scan->pattern && !scan->options.from_end)
		deadline = Min(deadline, TimestampTzPlusMilliseconds(since, PATTERN_RESCAN_MS));
	foreach(cell, scan->following ? NIL : scan->partitions)
	{
		if (((PulsarPartitionScan *) lfirst(cell))->superseded)
			scan->partitions = foreach_delete_current(scan->partitions, cell);
		else
			pulsar_partition_scan_follow(lfirst(cell));
	}
	scan->following = true;

	for (;;)
	{
		TimestampTz now;

		/* The embedded engine signals this after an append, which sets our latch. */
		ConditionVariablePrepareToSleep(&pulsar_database->shipped);
		MemoryContextSwitchTo(scan->entry_context);
		poll_partitions(scan, since, &deadline);
		scan->current = 0;
		if (next_entry(scan) || (now = GetCurrentTimestamp()) >= deadline ||
			pulsar_switch_is_waiting())
			break;
		pulsar_log_sleep(
			logs, Min(deadline, TimestampTzPlusMilliseconds(
									now, RecoveryInProgress() ? STANDBY_POLL_MS
															  : PULSAR_WAITER_HEARTBEAT_MS)));
	}
	ConditionVariableCancelSleep();
	MemoryContextSwitchTo(caller);
	return scan->received.entry != NULL;
}
