/*
 * schema_versions.h
 *	  Registering the schemas of a topic's outbox rows, and fetching the topic's latest schema.
 */
#ifndef PULSAR_SHIPPER_SCHEMA_VERSIONS_H
#define PULSAR_SHIPPER_SCHEMA_VERSIONS_H

#include "worker/pass.h"

/* The schemas that one shipper has registered.  Zero the struct before its first use. */
typedef struct PulsarSchemaVersions
{
	MemoryContext context;
	List *known;					   /* of PulsarRegistration */
	const PulsarRegistration *highest; /* the known one with the highest version */
	PulsarRegistration *wanted;		   /* the schema to register next; or NULL */
	PulsarError error;				   /* why it is not yet registered */

	/* What a cluster last said was the topic's latest schema. */
	PulsarBytes latest;
	TimestampTz latest_at; /* 0 if it has yet to say, or the answer is in doubt */
	bool fetching_latest;  /* another answer is yet to be fetched and stored */
	bool fetch_outdated;   /* it was asked for before the topic's present rows were published */
	bool awaited;		   /* rows are waiting for it */
	PulsarError fetch_error;
	bool revised; /* an admin function has committed since the topic was opened */
} PulsarSchemaVersions;

/*
 * Returns the schema's registration; equal schemas give the same pointer.  Returns NULL if the
 * schema is not yet registered, and then makes it "wanted" unless another schema is.
 */
extern const PulsarRegistration *pulsar_schema_versions_find(PulsarSchemaVersions *versions,
															 PulsarBytes schema);

/*
 * Makes progress on registering the wanted schema, without waiting; call it until "wanted" is NULL.
 * Returns the error that is in the way, or NULL.  May commit.
 */
extern const PulsarError *pulsar_schema_versions_register(PulsarSchemaVersions *versions,
														  PulsarLogTopic *topic,
														  const PulsarSendLimits *limits);

/*
 * If "fetching_latest" is set, makes progress on fetching the topic's latest schema, and stores it
 * for backends.  Returns false while an answer is awaited, and true when done or failing.  May
 * commit.
 */
extern bool pulsar_schema_versions_fetch_latest(PulsarSchemaVersions *versions,
												PulsarLogTopic *topic);

/*
 * Returns whether the topic's latest schema is known recently enough to claim rows by it, and if so
 * sets "latest" to it, or to PULSAR_NO_BYTES.  "busy" says that the topic has claims in flight.
 * Does not use the network.
 */
extern bool pulsar_schema_versions_get_latest(const PulsarSchemaVersions *versions,
											  PulsarLogTopic *topic, TimestampTz now, bool busy,
											  PulsarBytes *latest);

/* Call this while the topic has no rows, so that the next ones wait for a new answer. */
extern void pulsar_schema_versions_expire(PulsarSchemaVersions *versions);

/*
 * Call this on meeting rows that depend on the latest schema; "known" is what the function above
 * returned.  Has polling fetch the schema again, if that is due.  Returns the error that holds the
 * rows up, or NULL.
 */
extern const PulsarError *pulsar_schema_versions_refresh(PulsarSchemaVersions *versions,
														 PulsarLogTopic *topic, PulsarPass *pass,
														 bool known);

/*
 * Forgets all schemas.  Close the topic and its writers first, since they point to registrations.
 */
extern void pulsar_schema_versions_close(PulsarSchemaVersions *versions);

#endif
