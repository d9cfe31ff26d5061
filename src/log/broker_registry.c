/*
 * broker_registry.c
 *	  A cluster's schema registry.
 *
 * Any broker can return a schema.  Only a topic's owner can register one, which it does when a
 * producer attaches with that schema.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "ipc/worker_xact.h"
#include "log/broker.h"
#include "log/packed_schema.h"
#include "log/log.h"
#include "wire/name.h"

/* A new strategy takes effect a little after the broker has accepted it. */
#define STRATEGY_RETRY_MS 100
#define STRATEGY_RETRIES 50

static void
request_schema(PulsarBrokerTopic *topic)
{
	Pulsar__SchemaQuestion question = PULSAR__SCHEMA_QUESTION__INIT;
	PulsarSchemaLookup *lookup = &topic->schema_lookup;
	uint64 room;

	question.topic = topic->name;
	if (lookup->version != PULSAR_NO_VERSION)
		PULSAR_SET(question, version, pulsar_version_pack(lookup->version, &room));
	pulsar_request_send(&lookup->request, pulsar_conn_get_service(topic->base.log->client),
						PULSAR__COMMAND__TYPE__SCHEMA_QUESTION, &question, &question.request,
						PULSAR__COMMAND__TYPE__SCHEMA_REPLY);
}

/* Sets "found" from a finished request.  Returns false, with lookup->error set, if it failed. */
static bool
take_reply(PulsarSchemaLookup *lookup, PulsarRegistration *found)
{
	const Pulsar__SchemaReply *reply =
		lookup->request.reply ? lookup->request.reply->schema_reply : NULL;

	*found = PULSAR_UNREGISTERED;
	lookup->error = lookup->request.error;
	if (reply && reply->schema)
		*found = (PulsarRegistration){pulsar_schema_pack(*reply->schema),
									  pulsar_version_unpack(reply->version)};
	pulsar_request_reset(&lookup->request);

	/* A missing topic, schema or version all give this error.  Report it as no schema. */
	if (lookup->error.sqlstate == ERRCODE_UNDEFINED_OBJECT)
		pulsar_clear_error(&lookup->error);
	return !pulsar_failed(&lookup->error);
}

bool
pulsar_broker_get_schema(PulsarLogTopic *base, int64 version, PulsarRegistration *found,
						 PulsarError *error)
{
	PulsarBrokerTopic *topic = (PulsarBrokerTopic *) base;
	PulsarSchemaLookup *lookup = &topic->schema_lookup;

	if (lookup->version != version)
		pulsar_request_reset(&lookup->request);
	lookup->version = version;

	if (!pulsar_request_pending(&lookup->request) && !pulsar_request_done(&lookup->request) &&
		pulsar_client_due(base->log->client, lookup->backoff.until))
	{
		/* A caller that is refused stops waiting, and would leave the reply to go stale. */
		if (lookup->error.permanent)
			pulsar_clear_error(&lookup->error);
		request_schema(topic);
	}
	if (pulsar_request_done(&lookup->request))
	{
		if (take_reply(lookup, found))
		{
			lookup->backoff = (PulsarBackoff){0};
			pulsar_clear_error(error);
			return true;
		}
		pulsar_back_off(&lookup->backoff, lookup->error.permanent);
		(void) pulsar_client_due(base->log->client, lookup->backoff.until);
	}
	*error = lookup->error;
	return false;
}

static void
close_schema_producer(PulsarBrokerTopic *topic)
{
	if (topic->schema_producer)
		pulsar_producer_close(topic->schema_producer);
	topic->schema_producer = NULL;
}

static PulsarRest *
strategy_request(PulsarBrokerTopic *topic, const char *body)
{
	return pulsar_rest_start(topic->base.log->client, body ? "PUT" : "GET",
							 pulsar_broker_rest_path(topic, -1, "/schemaCompatibilityStrategy"),
							 body);
}

static void
end_strategy_change(PulsarBrokerTopic *topic)
{
	if (topic->strategy_change.rest)
		pulsar_rest_free(topic->strategy_change.rest);
	if (topic->strategy_change.bridge.schema.data)
		pfree(unconstify(char *, topic->strategy_change.bridge.schema.data));
	topic->strategy_change = (PulsarStrategyChange){0};
}

static void
offer_again(PulsarBrokerTopic *topic)
{
	PulsarStrategyChange *change = &topic->strategy_change;

	close_schema_producer(topic);
	change->retry_at = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), STRATEGY_RETRY_MS);
	(void) pulsar_client_due(topic->base.log->client, change->retry_at);
}

/*
 * By default a broker compares a schema only with the latest, and every field of a table's has a
 * default.  So a record that has none of those fields is compatible with the old and with the new.
 * It must not be a version that the topic has already, so its one field is named after the new.
 */
static bool
begin_bridge(PulsarBrokerTopic *topic)
{
	PulsarBytes wanted = topic->registering->schema;
	PulsarSchemaType type = pulsar_schema_type(wanted);
	PulsarBytes bridge;
	MemoryContext caller;

	if (type != PULSAR_SCHEMA_AVRO && type != PULSAR_SCHEMA_JSON)
		return false;
	bridge = pulsar_schema_define(
		type,
		psprintf("{\"type\":\"record\",\"name\":\"Row\",\"fields\":[{\"name\":\"_before_%08x\","
				 "\"type\":[\"null\",\"boolean\"],\"default\":null}]}",
				 hash_bytes((const unsigned char *) wanted.data, wanted.size)),
		wanted);
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(topic));
	topic->strategy_change.bridge =
		(PulsarRegistration){pulsar_bytes_copy(bridge), PULSAR_NO_VERSION};
	MemoryContextSwitchTo(caller);
	offer_again(topic);
	return true;
}

/*
 * After a schema that follows a table has been refused: makes the topic always compatible, unless
 * it has a strategy of its own, and has the schema offered again.  Returns false if the refusal
 * stands.
 */
static bool
change_strategy(PulsarBrokerTopic *topic)
{
	PulsarStrategyChange *change = &topic->strategy_change;

	if (change->bridge.schema.data)
		return false;
	if (topic->base.log->server->admin_url == NULL)
		return begin_bridge(topic);
	if (change->rest == NULL)
		change->rest = strategy_request(topic, NULL);
	if (change->rest->done && !change->setting && !pulsar_failed(&change->rest->error))
	{
		if (change->rest->body_size > 0 && strstr(change->rest->body, "UNDEFINED") == NULL)
			return false;
		end_strategy_change(topic);
		change->rest = strategy_request(topic, "\"ALWAYS_COMPATIBLE\"");
		change->setting = true;
	}
	if (!change->rest->done)
		return true;
	if (pulsar_failed(&change->rest->error))
		return begin_bridge(topic);
	if (change->retries++ == STRATEGY_RETRIES)
		return false;
	offer_again(topic);
	return true;
}

bool
pulsar_broker_register_schema(PulsarLogTopic *base, PulsarRegistration *registration,
							  const PulsarSendLimits *limits, PulsarError *error)
{
	PulsarBrokerTopic *topic = (PulsarBrokerTopic *) base;
	PulsarStrategyChange *change = &topic->strategy_change;
	bool bridging = change->bridge.schema.data && !change->bridged;

	topic->registering = bridging ? &change->bridge : registration;
	pulsar_clear_error(error);
	if (!pulsar_client_due(base->log->client, topic->strategy_change.retry_at))
		return false;
	if (topic->schema_producer == NULL)
	{
		topic->schema_producer = pulsar_producer_open(
			base->log->client,
			pulsar_partition_name(topic->name, pulsar_partition_at(base->partitions, 0)), NULL,
			limits);
		topic->schema_producer->schema = &topic->registering;
	}

	/*
	 * Claims must be loaded before their topic can follow a migration.  With a version that no
	 * schema has, a producer sends none of their entries.
	 */
	if (topic->schema_producer->handle.migrated && pulsar_in_worker)
		topic->schema_producer->schema_version = PULSAR_MIGRATED_VERSION;
	else if (!pulsar_producer_poll(topic->schema_producer))
	{
		*error = topic->schema_producer->handle.error;
		if (error->sqlstate == ERRCODE_DATATYPE_MISMATCH &&
			pulsar_schema_follows_table(registration->schema) && change_strategy(topic))
			pulsar_clear_error(error);
		return false;
	}
	if (bridging)
	{
		change->bridged = true;
		offer_again(topic);
		return false;
	}

	registration->version = topic->schema_producer->schema_version;
	close_schema_producer(topic);
	end_strategy_change(topic);
	if (registration->version == PULSAR_NO_VERSION)
		pulsar_set_permanent_error(error, ERRCODE_FEATURE_NOT_SUPPORTED,
								   "the broker keeps no schemas");
	return !pulsar_failed(error);
}

void
pulsar_broker_close_registry(PulsarBrokerTopic *topic)
{
	pulsar_request_reset(&topic->schema_lookup.request);
	close_schema_producer(topic);
	end_strategy_change(topic);
}
