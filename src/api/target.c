/*
 * target.c
 *	  Checking what users write.
 */
#include "postgres.h"

#include <math.h>

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"
#include "utils/varlena.h"

#include "api/target.h"
#include "api/xact.h"
#include "store/server.h"

#define SHOWN_LENGTH 300
#define MAX_WAIT_SECONDS (100.0 * SECS_PER_YEAR)

/* Enough of "name" to recognize it. */
static int
shown_length(const char *name)
{
	return pg_mbcliplen(name, (int) strnlen(name, SHOWN_LENGTH + MAX_MULTIBYTE_CHAR_LEN),
						SHOWN_LENGTH);
}

void
pulsar_check_name(const char *kind, const char *name, const char *problem)
{
	if (problem)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid %s%s \"%.*s\": %s", kind,
					   strcmp(kind, "pattern") == 0 ? "" : " name", shown_length(name), name,
					   problem));
}

PulsarTopicName
pulsar_check_topic(const char *topic, const char *namespace, bool partition_ok)
{
	PulsarTopicName name;

	pulsar_check_name("topic", topic, pulsar_parse_topic(topic, namespace, &name));
	if (name.partition >= 0 && !partition_ok)
		pulsar_check_name("topic", topic, "it names a partition, and a whole topic is needed here");
	return name;
}

PulsarServer *
pulsar_resolve_server(const char *server)
{
	pulsar_xact_join();
	return pulsar_server_get(server);
}

PulsarTarget
pulsar_resolve(const char *server, const char *topic, const char *subscription, bool partition_ok,
			   PulsarRight right)
{
	PulsarTarget target = {.server = pulsar_resolve_server(server), .subscription = subscription};

	target.topic = pulsar_check_topic(topic, target.server->namespace, partition_ok);
	if (subscription)
		pulsar_check_name("subscription", subscription, pulsar_check_subscription(subscription));
	pulsar_require_access(right, pulsar_target_subscription(&target));
	return target;
}

void
pulsar_unknown_name(int sqlstate, const char *kind, const char *name, const char *const *known)
{
	int length = shown_length(name);
	const char *closest = NULL;
	StringInfoData all;
	int best = Max(length / 2, 2) + 1;

	initStringInfo(&all);
	for (; *known; known++)
	{
		int distance =
			varstr_levenshtein(name, length, *known, (int) strlen(*known), 1, 1, 1, true);

		if (distance < best)
		{
			best = distance;
			closest = *known;
		}
		appendStringInfo(&all, "%s%s", all.len > 0 ? ", " : "", *known);
	}
	ereport(ERROR, errcode(sqlstate), errmsg("unknown %s \"%.*s\"", kind, length, name),
			closest		  ? errhint("Perhaps you meant \"%s\".", closest)
			: all.len > 0 ? errhint("The choices are: %s.", all.data)
						  : errhint("There are none."));
}

void
pulsar_require_argument(FunctionCallInfo fcinfo, int number, const char *name)
{
	if (PG_ARGISNULL(number))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("argument \"%s\" cannot be null", name));
}

char *
pulsar_optional_text(FunctionCallInfo fcinfo, int number)
{
	return PG_ARGISNULL(number) ? NULL : TextDatumGetCString(PG_GETARG_DATUM(number));
}

char *
pulsar_required_text(FunctionCallInfo fcinfo, int number, const char *name)
{
	pulsar_require_argument(fcinfo, number, name);
	return TextDatumGetCString(PG_GETARG_DATUM(number));
}

static void
check_sign(bool negative, const char *name)
{
	if (negative)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"%s\" cannot be negative", name));
}

int64
pulsar_count_argument(FunctionCallInfo fcinfo, int number, const char *name)
{
	pulsar_require_argument(fcinfo, number, name);
	check_sign(PG_GETARG_INT64(number) < 0, name);
	return PG_GETARG_INT64(number);
}

int64
pulsar_microseconds_argument(FunctionCallInfo fcinfo, int number, const char *name)
{
	const Interval *interval;
	double seconds;

	pulsar_require_argument(fcinfo, number, name);
	interval = PG_GETARG_INTERVAL_P(number);
	seconds = (double) interval->time / USECS_PER_SEC +
			  ((double) interval->month * DAYS_PER_MONTH + interval->day) * SECS_PER_DAY;
	check_sign(seconds < 0, name);
	return (int64) rint(Min(seconds, MAX_WAIT_SECONDS) * USECS_PER_SEC);
}

TimestampTz
pulsar_deadline_argument(FunctionCallInfo fcinfo, int number, const char *name)
{
	return GetCurrentTimestamp() + pulsar_microseconds_argument(fcinfo, number, name);
}

int64
pulsar_lease_argument(FunctionCallInfo fcinfo, int number)
{
	int64 microseconds = pulsar_microseconds_argument(fcinfo, number, "lease");

	if (microseconds == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"lease\" cannot be zero"));
	return (microseconds + 999) / 1000;
}

void
pulsar_check_partition(const PulsarTarget *target, int partitions)
{
	if (target->topic.partition >= partitions)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("topic \"%s\" has no partition %d", target->topic.full,
					   target->topic.partition));
}

PulsarMessageId
pulsar_check_id(const char *text)
{
	PulsarMessageId id;

	if (!pulsar_parse_id(text, &id))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid message id \"%.*s\"", shown_length(text), text),
				errhint("An id is written ledger:entry:partition:batch."));
	return id;
}

void
pulsar_check_id_fits(const PulsarTarget *target, int partitions, PulsarMessageId id)
{
	int partition =
		target->topic.partition >= 0 ? target->topic.partition : pulsar_partition_at(partitions, 0);

	if (target->topic.partition < 0 && partitions > 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a message id needs a single partition, and topic \"%s\" has %d",
					   target->topic.full, partitions),
				errhint("Name the partition, as in \"%s\".",
						pulsar_partition_name(target->topic.local, Max(id.partition, 0))));
	if (id.partition >= 0 && id.partition != partition)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("message id %s is not of topic \"%s\"", pulsar_id_text(id),
					   pulsar_partition_name(target->topic.full, partition)));
}
