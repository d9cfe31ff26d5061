/*
 * log.c
 *	  Opening logs and topics, and choosing the engine.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "client/keyring.h"
#include "ipc/token_cache.h"
#include "log/broker.h"
#include "log/embedded.h"
#include "log/log.h"
#include "tables/migration.h"
#include "tables/quarantine.h"
#include "tables/server_options.h"

PulsarLog *
pulsar_log_open(const PulsarServer *server)
{
	MemoryContext context;
	MemoryContext caller;
	PulsarLog *log;

	if (server->url)
		pulsar_check_cluster_reachable(server->name);
	context = AllocSetContextCreate(CurrentMemoryContext, "pulsar log", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);
	log = palloc0(sizeof(PulsarLog));
	log->context = context;
	log->server = pulsar_server_copy(server);
	log->transactional = server->url == NULL;
	log->engine = server->url ? &pulsar_broker_engine : &pulsar_embedded_engine;
	if (server->url)
		log->client = pulsar_client_create(log->server, pulsar_token_cache());
	MemoryContextSwitchTo(caller);
	return log;
}

void
pulsar_log_close(PulsarLog *log)
{
	MemoryContextDelete(pulsar_log_origin(log)->context);
}

int
pulsar_log_max_message_size(const PulsarLog *log)
{
	return log->client ? log->client->max_message_size : 0;
}

PulsarEntry *
pulsar_log_decrypt(PulsarLog *log, PulsarEntry *entry)
{
	PulsarBytes schema = entry->schema;

	if (log->client)
		entry = pulsar_keyring_decrypt(log->client, entry, true);
	entry->schema = schema;
	return entry;
}

/*
 * A broker does not say where the new cluster's REST API is, so that log begins with no admin_url.
 */
static PulsarLog *
successor_at(PulsarLog *log, const char *url)
{
	PulsarServer server = *log->server;
	MemoryContext caller;
	PulsarLog *successor;
	ListCell *cell;

	foreach(cell, log->successors)
	{
		if (strcmp(((PulsarLog *) lfirst(cell))->server->url, url) == 0)
			return lfirst(cell);
	}
	server.url = unconstify(char *, url);
	server.admin_url = NULL;
	successor = pulsar_log_open(&server);
	successor->origin = log;
	MemoryContextSetParent(successor->context, log->context);
	caller = MemoryContextSwitchTo(log->context);
	log->successors = lappend(log->successors, successor);
	MemoryContextSwitchTo(caller);
	return successor;
}

PulsarLogTopic *
pulsar_log_open_topic(PulsarLog *log, const char *name, const char *subscription, bool may_create)
{
	PulsarMigration migration = pulsar_migration_read(log->server, name, subscription);
	PulsarLogTopic *topic =
		pulsar_log_open_topic_at(log, migration.url, name, subscription, may_create);

	topic->former_partitions = migration.partitions;
	return topic;
}

PulsarLogTopic *
pulsar_log_open_topic_at(PulsarLog *log, const char *url, const char *name,
						 const char *subscription, bool may_create)
{
	PulsarLogTopic *topic;

	Assert(log->origin == NULL);
	if (url)
		log = successor_at(log, url);
	topic = MemoryContextAllocZero(log->context, log->engine->topic_size);
	topic->log = log;
	topic->name = MemoryContextStrdup(log->context, name);
	topic->subscription = subscription ? MemoryContextStrdup(log->context, subscription) : NULL;
	topic->may_create = may_create;
	topic->partitions = -1;
	if (log->engine->open_topic)
		log->engine->open_topic(topic);
	return topic;
}

void
pulsar_log_close_topic(PulsarLogTopic *topic)
{
	if (topic->log->engine->close_topic)
		topic->log->engine->close_topic(topic);
	if (topic->subscription)
		pfree(topic->subscription);
	pfree(topic->name);
	pfree(topic);
}

TimestampTz
pulsar_log_maintain(void)
{
	return pulsar_embedded_trim();
}

void
pulsar_log_flush(PulsarLog *log)
{
	ListCell *cell;

	if (log->client)
		pulsar_client_flush(log->client);
	foreach(cell, log->successors)
		pulsar_client_flush(((PulsarLog *) lfirst(cell))->client);
}
