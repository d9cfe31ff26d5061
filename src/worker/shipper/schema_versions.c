/*
 * schema_versions.c
 *	  Registering the schemas of a topic's outbox rows, and fetching the topic's latest schema.
 *
 * A claim stores no schema version.  A registry gives the same version to a schema that it already
 * has, so a resend is identical anyway; and if the topic has been dropped and created again, a
 * stored version would be wrong.
 *
 * A broker checks neither a payload nor its schema version, so only readers would notice a wrong
 * version.  We detect that a topic's schemas were replaced by means of the highest version that we
 * use: the writers attach with it, and the topic's latest version must not be lower.  The error
 * closes the shipper, which then registers its schemas again.
 *
 * Nor does a broker tell a producer that its topic has gained a schema.  So before we claim JSON or
 * text that has none, we ask.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "ipc/worker_xact.h"
#include "log/packed_schema.h"
#include "tables/schema.h"
#include "worker/shipper/schema_versions.h"

/*
 * How long an answer about the latest schema is good for, unless the topic runs out of rows first.
 * While claims are in flight it is good for longer, and is renewed at half that age, so that a
 * steady flow of messages never waits for one.
 */
#define LATEST_GOOD_MS 20
#define LATEST_GOOD_BUSY_MS 1000

static MemoryContext
context_of(PulsarSchemaVersions *versions)
{
	if (versions->context == NULL)
		versions->context =
			AllocSetContextCreate(TopMemoryContext, "pulsar schemas", ALLOCSET_SMALL_SIZES);
	return versions->context;
}

const PulsarRegistration *
pulsar_schema_versions_find(PulsarSchemaVersions *versions, PulsarBytes schema)
{
	MemoryContext caller;

	for (int i = list_length(versions->known) - 1; i >= 0; i--)
	{
		const PulsarRegistration *known = list_nth(versions->known, i);

		if (pulsar_same_bytes(known->schema, schema))
			return known;
	}
	if (versions->wanted)
		return NULL;

	caller = MemoryContextSwitchTo(context_of(versions));
	schema = pulsar_bytes_copy(schema);
	versions->wanted = palloc(sizeof(PulsarRegistration));
	*versions->wanted = (PulsarRegistration){schema, PULSAR_NO_VERSION};
	MemoryContextSwitchTo(caller);
	return NULL;
}

static PulsarTopicRef
ref_of(const PulsarLogTopic *topic)
{
	return (PulsarTopicRef){topic->log->server->name, topic->name};
}

static void
set_latest(PulsarSchemaVersions *versions, PulsarBytes schema)
{
	if (pulsar_schema_type(schema) == PULSAR_SCHEMA_NONE)
		schema = PULSAR_NO_BYTES;
	if (!pulsar_same_bytes(versions->latest, schema))
	{
		MemoryContext caller = MemoryContextSwitchTo(context_of(versions));
		PulsarBytes old = versions->latest;

		versions->latest = pulsar_bytes_copy(schema);
		MemoryContextSwitchTo(caller);
		if (old.data)
			pfree(unconstify(char *, old.data));
	}
	versions->latest_at = versions->fetch_outdated ? 0 : GetCurrentTimestamp();
	versions->fetching_latest = versions->fetch_outdated = versions->awaited = false;
}

void
pulsar_schema_versions_expire(PulsarSchemaVersions *versions)
{
	versions->latest_at = 0;
	versions->fetch_outdated = versions->fetching_latest;
}

bool
pulsar_schema_versions_fetch_latest(PulsarSchemaVersions *versions, PulsarLogTopic *topic)
{
	PulsarError *error = &versions->fetch_error;
	PulsarRegistration latest;

	/* The embedded engine's registry is the table that we would copy the schema to. */
	if (topic->log->transactional)
		versions->fetching_latest = false;
	if (!versions->fetching_latest)
		return true;
	if (pulsar_log_get_schema(topic, PULSAR_NO_VERSION, &latest, error))
	{
		set_latest(versions, latest.schema);
		pulsar_schemas_replace(ref_of(topic), latest);
		pulsar_worker_xact_commit();
		if (versions->highest && versions->highest->version > latest.version &&
			versions->highest->version != PULSAR_MIGRATED_VERSION)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the topic's schemas have been replaced"));
	}
	else if (error->permanent)
	{
		/* The broker will not tell us, so go by the schema that backends go by. */
		set_latest(versions, pulsar_schema_read(ref_of(topic), PULSAR_NO_VERSION).schema);
		pulsar_worker_xact_commit();
	}
	else if (pulsar_failed(error))
		versions->latest_at = 0;
	return !versions->fetching_latest || pulsar_failed(error);
}

bool
pulsar_schema_versions_get_latest(const PulsarSchemaVersions *versions, PulsarLogTopic *topic,
								  TimestampTz now, bool busy, PulsarBytes *latest)
{
	/*
	 * Read the table, and not a cache: a transaction that adds a schema and publishes has its rows
	 * visible a moment before its invalidation arrives.
	 */
	if (topic->log->transactional)
	{
		if (!pulsar_schemas_lock(ref_of(topic)))
			return false;
		*latest = pulsar_schema_read(ref_of(topic), PULSAR_NO_VERSION).schema;
		return true;
	}

	*latest = versions->latest;
	return versions->latest_at != 0 && !versions->awaited &&
		   !TimestampDifferenceExceeds(versions->latest_at, now,
									   busy ? LATEST_GOOD_BUSY_MS : LATEST_GOOD_MS);
}

const PulsarError *
pulsar_schema_versions_refresh(PulsarSchemaVersions *versions, PulsarLogTopic *topic,
							   PulsarPass *pass, bool known)
{
	if (topic->log->transactional)
	{
		if (!known)
			ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("an open transaction is changing the topic's schemas"));
		return NULL;
	}
	if (known &&
		!TimestampDifferenceExceeds(versions->latest_at, pass->now, LATEST_GOOD_BUSY_MS / 2))
		return NULL;

	versions->awaited = !known;

	/*
	 * Leave the fetching to the next poll, which is in the same step as the next claim.  A refusal
	 * is known at once, and if we took it here, a busy worker would always find it too old.
	 */
	if (!versions->fetching_latest)
	{
		versions->fetching_latest = true;
		pulsar_again_in(pass, 0);
		return NULL;
	}
	return !known && pulsar_failed(&versions->fetch_error) ? &versions->fetch_error : NULL;
}

const PulsarError *
pulsar_schema_versions_register(PulsarSchemaVersions *versions, PulsarLogTopic *topic,
								const PulsarSendLimits *limits)
{
	MemoryContext caller;

	/*
	 * Store the topic's latest schema first.  If the registry refuses ours, the shipper closes the
	 * topic, and later INSERTs should by then be using the topic's schema.
	 */
	if (!pulsar_schema_versions_fetch_latest(versions, topic) || versions->wanted == NULL)
		return NULL;
	if (!pulsar_log_register_schema(topic, versions->wanted, limits, &versions->error))
		return pulsar_failed(&versions->error) ? &versions->error : NULL;
	pulsar_worker_xact_commit();

	caller = MemoryContextSwitchTo(versions->context);
	versions->known = lappend(versions->known, versions->wanted);
	MemoryContextSwitchTo(caller);
	if (versions->highest == NULL || versions->highest->version < versions->wanted->version)
		versions->highest = versions->wanted;
	versions->wanted = NULL;
	versions->latest_at = 0;
	versions->fetching_latest = true;
	(void) pulsar_schema_versions_fetch_latest(versions, topic);
	return NULL;
}

void
pulsar_schema_versions_close(PulsarSchemaVersions *versions)
{
	if (versions->context)
		MemoryContextDelete(versions->context);
	*versions = (PulsarSchemaVersions){0};
}
