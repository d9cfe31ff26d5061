/*
 * broker_migration.c
 *	  Asking whether a topic has migrated, and giving it its partitions on the new cluster.
 *
 * Only the REST API creates a topic with a given number of partitions.  A broker's clients are not
 * told where the new cluster has that, but the old cluster's REST API tells an administrator.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "log/broker.h"
#include "log/log.h"
#include "wire/name.h"

/*
 * A broker sends away only a consumer that has nothing left to read, so each reader starts at the
 * end.  Pulsar 3.0 does not look until the consumer acknowledges something.
 */
const char *
pulsar_broker_await_migration(PulsarLogTopic *base, const List *partitions, PulsarReader *opening,
							  const char *action)
{
	TimestampTz since = GetCurrentTimestamp();
	List *readers = NIL;
	bool migrated = false;
	ListCell *cell;

	foreach(cell, pulsar_is_persistent(base->name) ? partitions : NIL)
		readers = lappend(readers, pulsar_broker_partition_consumer(
									   (PulsarBrokerTopic *) base, lfirst_int(cell),
									   (PulsarConsumerOptions){.start = PULSAR_LAST_POSITION}));
	while (readers != NIL)
	{
		const PulsarError *error = NULL;

		if (opening && opening->entries < 0)
			opening->poll(opening, 0);
		foreach(cell, readers)
		{
			PulsarConsumer *reader = lfirst(cell);
			bool was_attached = reader->handle.state == PULSAR_HANDLE_ATTACHED;
			bool attached = pulsar_consumer_poll(reader);
			PulsarCursorStats stats;

			if (attached && !was_attached)
				pulsar_consumer_ack(reader, 0, 0, 0);
			migrated |= reader->handle.migrated;

			/* Reading the partition reports a refusal, if it matters. */
			if (migrated || reader->handle.error.permanent ||
				(attached && pulsar_consumer_cursor_stats(reader, &stats)))
			{
				pulsar_consumer_close(reader);
				readers = foreach_delete_current(readers, cell);
				since = GetCurrentTimestamp();
			}
			else if (pulsar_failed(&reader->handle.error))
				error = &reader->handle.error;
		}
		if (readers != NIL && !migrated)
			pulsar_log_wait(base, since, error, action);
	}
	return migrated ? pulsar_log_migrated_to(base->log) : NULL;
}

/* Returns the strings that a jsonpath selects from a response, which is at $.body. */
static List *
select_strings(const PulsarRest *rest, const char *path)
{
	PulsarRest wrapped = {.body = psprintf("{\"body\": %s}", rest->body ? rest->body : "null")};
	List *strings = NIL;
	ListCell *cell;

	foreach(cell, pulsar_broker_query_response(pulsar_broker_parse_response(&wrapped), path))
	{
		const JsonbValue *value = lfirst(cell);

		if (value->type == jbvString)
			strings = lappend(strings, pnstrdup(value->val.string.val, value->val.string.len));
	}
	return strings;
}

/* Gives the new cluster's log its admin_url, if this policy is that of the migration to it. */
static void
adopt_admin_url(PulsarLog *log, const PulsarRest *policy)
{
	bool tls = log->client->url.tls || log->origin->client->admin_url.tls;
	List *brokers = select_strings(policy, log->client->url.tls
											   ? "$.body.migratedClusterUrl.brokerServiceUrlTls"
											   : "$.body.migratedClusterUrl.brokerServiceUrl");
	List *urls = select_strings(policy, tls ? "$.body.migratedClusterUrl.serviceUrlTls"
											: "$.body.migratedClusterUrl.serviceUrl");
	MemoryContext caller = MemoryContextSwitchTo(log->context);
	PulsarUrl url;

	if (brokers != NIL && strcmp(linitial(brokers), log->server->url) == 0 && urls != NIL &&
		pulsar_parse_url(linitial(urls), PULSAR_URL_ADMIN, &url) == NULL && url.tls == tls)
	{
		log->server->admin_url = pstrdup(linitial(urls));
		log->client->admin_url = url;
	}
	MemoryContextSwitchTo(caller);
}

static void
start_request(PulsarBrokerTopic *topic, PulsarLog *log, const char *method, const char *path,
			  const char *body)
{
	PulsarRest *previous = topic->rest;

	topic->rest = pulsar_rest_start(log->client, method, path, body);
	if (previous)
		pulsar_rest_free(previous);
}

/*
 * The old cluster does not say which name is its own, so we ask for the policy of each that it
 * knows, last first.
 */
bool
pulsar_broker_create_partitions(PulsarBrokerTopic *topic, PulsarError *error)
{
	PulsarLog *log = topic->base.log;
	PulsarRest *rest = topic->rest;
	MemoryContext caller;
	List *names;

	if (rest && !rest->done)
		return false;
	if (rest &&
		(rest->client == log->client || (pulsar_failed(&rest->error) && !rest->error.permanent)))
	{
		*error = rest->error;
		return true;
	}

	if (rest == NULL)
	{
		list_free_deep(topic->cluster_names);
		topic->cluster_names = NIL;
	}
	else if (!pulsar_failed(&rest->error) && strcmp(rest->path, "clusters") != 0)
		adopt_admin_url(log, rest);
	else if (!pulsar_failed(&rest->error))
	{
		ListCell *cell;

		names = select_strings(rest, "$.body[*]");
		caller = MemoryContextSwitchTo(log->context);
		foreach(cell, names)
			topic->cluster_names = lappend(topic->cluster_names, pstrdup(lfirst(cell)));
		MemoryContextSwitchTo(caller);
	}

	if (log->server->admin_url)
		start_request(topic, log, "PUT", pulsar_broker_rest_path(topic, -1, "/partitions"),
					  psprintf("%d", topic->base.former_partitions));
	else if (rest == NULL && log->origin->server->admin_url)
		start_request(topic, log->origin, "GET", "clusters", NULL);
	else if (topic->cluster_names != NIL)
	{
		char *name = llast(topic->cluster_names);

		topic->cluster_names = list_delete_last(topic->cluster_names);
		start_request(topic, log->origin, "GET",
					  psprintf("clusters/%s/migrate", pulsar_http_encode(name)), NULL);
		pfree(name);
	}
	else
	{
		pulsar_set_permanent_error(error, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
								   "the new cluster's admin_url is unknown");
		return true;
	}
	return false;
}
