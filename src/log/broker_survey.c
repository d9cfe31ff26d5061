/*
 * broker_survey.c
 *	  Asking a cluster's REST API whether a topic is set up in a way that can silently lose or
 *	  misroute messages, and of what types its subscriptions are.
 */
#include "postgres.h"

#include "nodes/value.h"

#include "log/broker.h"
#include "wire/name.h"

#define KEYED_CONSUMERS                                                                            \
	"$.subscriptions.* ? (@.type == \"Key_Shared\").consumers[*] "                                 \
	"? (!(@.clientVersion starts with \"" PULSAR_CLIENT_PREFIX "\"))"
#define SUBSCRIPTIONS                                                                              \
	"$.subscriptions.keyvalue() ? (@.value.durable == true && @.key != \"pulsar.dedup\")"
#define DEDUPLICATION(status) "$ ? (@.deduplicationStatus == \"" status "\")"

/*
 * The stats of more partitions than this are too large to fetch one by one, so the broker sums
 * them.
 */
#define MAX_LISTED_PARTITIONS 32

static bool
has_match(Jsonb *response, const char *path)
{
	return pulsar_broker_query_response(response, path) != NIL;
}

/*
 * Reads the stats of the first partition, which stands for all.  Reads the retention policy too if
 * there is no subscription.
 */
bool
pulsar_broker_survey(PulsarLogTopic *base, PulsarSurvey *survey)
{
	PulsarBrokerTopic *topic = (PulsarBrokerTopic *) base;
	PulsarClient *client = base->log->client;
	Jsonb *response;

	if (base->log->server->admin_url == NULL)
		return true;
	if (base->partitions < 0 && !pulsar_broker_describe(base))
		return pulsar_failed(&base->error);
	if (topic->rest == NULL)
		topic->rest = pulsar_rest_start(
			client, "GET",
			pulsar_broker_rest_path(topic, pulsar_partition_at(base->partitions, 0), "/stats"),
			NULL);
	if (!topic->rest->done)
		return false;
	if (pulsar_failed(&topic->rest->error) ||
		(response = pulsar_broker_parse_response(topic->rest)) == NULL)
		return true;

	if (topic->asking_retention)
	{
		survey->discards_messages = !pulsar_broker_retains(response);
		return true;
	}
	survey->keyed_consumers = has_match(response, KEYED_CONSUMERS);
	survey->deduplication_on = has_match(response, DEDUPLICATION("Enabled"));
	survey->deduplication_off = has_match(response, DEDUPLICATION("Disabled"));
	if (has_match(response, SUBSCRIPTIONS))
		return true;

	pulsar_rest_free(topic->rest);
	topic->rest = NULL;
	topic->rest = pulsar_rest_start(
		client, "GET", pulsar_broker_rest_path(topic, -1, "/retention?applied=true"), NULL);
	topic->asking_retention = true;
	return false;
}

/* Returns the names of the subscriptions of this type, in the topic's or any partition's stats. */
static List *
subscriptions_of_type(Jsonb *stats, const char *type)
{
	const char *path = psprintf("subscriptions.keyvalue() ? (@.value.type == \"%s\").key", type);
	List *values =
		list_concat(pulsar_broker_query_response(stats, psprintf("$.%s", path)),
					pulsar_broker_query_response(stats, psprintf("$.partitions.*.%s", path)));
	List *names = NIL;
	ListCell *cell;

	foreach(cell, values)
	{
		const JsonbValue *name = lfirst(cell);
		int length = Min(name->val.string.len, PULSAR_MAX_NAME_LENGTH);

		names = list_append_unique(names, makeString(pnstrdup(name->val.string.val, length)));
	}
	return names;
}

static PulsarRest *
request_types(PulsarBrokerTopic *topic)
{
	int partitions = topic->base.partitions;
	const char *stats = partitions == 0 ? "/stats?"
						: partitions <= MAX_LISTED_PARTITIONS
							? "/partitioned-stats?perPartition=true&"
							: "/partitioned-stats?perPartition=false&";
	const char *suffix = psprintf(
		"%ssubscriptionBacklogSize=false&excludePublishers=true&excludeConsumers=true", stats);

	return pulsar_rest_start(topic->base.log->client, "GET",
							 pulsar_broker_rest_path(topic, -1, suffix), NULL);
}

bool
pulsar_broker_subscription_types(PulsarLogTopic *base, PulsarSubscriptionTypes *types,
								 PulsarError *error)
{
	PulsarBrokerTopic *topic = (PulsarBrokerTopic *) base;
	PulsarRest response;
	Jsonb *stats = NULL;

	Assert(base->partitions >= 0);
	if (base->log->server->admin_url == NULL)
	{
		pulsar_set_permanent_error(error, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
								   "the server has no admin_url");
		return true;
	}
	if (topic->types_request == NULL)
		topic->types_request = request_types(topic);
	if (!topic->types_request->done)
		return false;

	/* Free the request first, so that a malformed response is not parsed again. */
	response = *topic->types_request;
	response.body = response.body ? pstrdup(response.body) : NULL;
	pulsar_rest_free(topic->types_request);
	topic->types_request = NULL;

	/* A non-persistent topic, or a partition, may not exist until it is used. */
	*error = response.error;
	if (response.status == 404)
		pulsar_clear_error(error);
	else if (!pulsar_failed(error))
		stats = pulsar_broker_parse_response(&response);
	types->key_shared = subscriptions_of_type(stats, "Key_Shared");
	types->unknown = subscriptions_of_type(stats, "None");
	return true;
}
