/*
 * body_writer.c
 *	  Choosing the schema that rows are written with, from what is known of their topic's schema.
 *
 * A topic's schema overrides the table's format, which only says what to write to a topic that has
 * none.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/pattern.h"
#include "base/subtransaction.h"
#include "log/packed_schema.h"
#include "log/wait.h"
#include "publish/body_writer.h"
#include "session/schema_cache.h"
#include "tables/schema.h"

#define LEARN_MS 5000

PulsarBodyKind
pulsar_row_kind(PulsarFormat format, const PulsarField *fields, int nfields)
{
	for (int i = 0; i < nfields; i++)
	{
		if (fields[i].unit != PULSAR_UNIT_NONE)
			return PULSAR_BODY_UNITS;
	}
	return nfields == 1 && format != PULSAR_FORMAT_JSON ? PULSAR_BODY_COLUMN : PULSAR_BODY_JSON;
}

PulsarRowEncoder *
pulsar_body_writer(PulsarDestination *destination, PulsarFormat format, TupleDesc desc,
				   const PulsarField *fields, int nfields)
{
	PulsarBytes packed = pulsar_known_schema(pulsar_destination_topic(destination));
	PulsarSchemaType type = pulsar_schema_type(packed);
	PulsarSchema *schema;
	char *definition;

	if (type == PULSAR_SCHEMA_NONE && format == PULSAR_FORMAT_PROTOBUF)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("no schema is known for topic \"%s\"",
				   pulsar_destination_topic(destination).topic),
			errhint(
				"Format \"protobuf\" needs one from pulsar.create_schema(). If a client has registered one, ALTER FOREIGN TABLE fetches it."));
	if (type == PULSAR_SCHEMA_NONE && format == PULSAR_FORMAT_AVRO)
	{
		type = PULSAR_SCHEMA_AVRO;
		packed = PULSAR_NO_BYTES;
	}

	/* Under a STRING schema, format json means that the string is the row's JSON. */
	if (type == PULSAR_SCHEMA_NONE ||
		(type == PULSAR_SCHEMA_STRING && format == PULSAR_FORMAT_JSON))
	{
		pulsar_destination_set_schema(destination, PULSAR_NO_BYTES, NULL);
		return pulsar_row_encoder(desc, fields, nfields);
	}

	schema = pulsar_schema_parse(packed);
	if ((definition = pulsar_schema_for_columns(schema, desc, fields, nfields)) != NULL)
	{
		packed = pulsar_schema_define(type, definition, packed);
		schema = pulsar_schema_parse(packed);
	}
	pulsar_destination_set_schema(destination, packed, schema);
	return pulsar_schema_encoder(schema, desc, fields, nfields);
}

/* Fetches the topic's latest schema and stores it.  Raises an error at the first failure. */
static void
learn(const PulsarServer *server, const char *name)
{
	PulsarLog *log = pulsar_log_open(server);
	PulsarLogTopic *topic = pulsar_log_open_topic(log, name, NULL, false);
	TimestampTz deadline =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), Min(server->connect_timeout, LEARN_MS));
	PulsarRegistration latest;
	PulsarError error;

	while (!pulsar_log_get_schema(topic, PULSAR_NO_VERSION, &latest, &error))
	{
		if (pulsar_failed(&error) || GetCurrentTimestamp() >= deadline)
			pulsar_report_failure(&error, "read a schema of topic", name);
		pulsar_log_sleep(list_make1(log), deadline);
	}
	pulsar_log_close(log);
	pulsar_schemas_replace((PulsarTopicRef){server->name, name}, latest);
}

/* Makes the topic's name a full one. */
static void
resolve_and_learn(void *arg)
{
	PulsarTopicRef *ref = arg;
	PulsarServer *server = pulsar_resolve_server(ref->server);

	ref->topic = pulsar_check_topic(ref->topic, server->namespace, true).full;

	/* The log closes with its memory context, so a rollback closes it. */
	MemoryContextSwitchTo(CurTransactionContext);
	if (server->url)
		learn(server, ref->topic);
}

void
pulsar_learn_schema(const char *server_name, const char *topic, PulsarFormat format)
{
	PulsarTopicRef ref = {server_name, topic};
	ErrorData *error;

	/* Bytes need no schema, and nothing is published to a list or a pattern of topics. */
	if (format == PULSAR_FORMAT_BYTES || strchr(topic, ',') || pulsar_is_pattern(topic))
		return;

	error = pulsar_try_in_subtransaction(resolve_and_learn, &ref);
	if (error == NULL)
		return;
	if (error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	ereport(format == PULSAR_FORMAT_AVRO ? WARNING : DEBUG1, errcode(error->sqlerrcode),
			errmsg("could not learn whether topic \"%s\" has a schema", ref.topic),
			errdetail_internal("%s", error->detail ? error->detail : error->message),
			errhint("Until it is known, rows are written with a schema made from the columns."));
}
