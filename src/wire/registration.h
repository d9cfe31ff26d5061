/*
 * registration.h
 *	  A schema as a registry keeps it, and its version there.
 *
 * A packed schema is a version byte and the protocol's Schema, with no name and with its properties
 * in order, so that equal schemas have equal bytes.  It is a stored format.
 */
#ifndef PULSAR_REGISTRATION_H
#define PULSAR_REGISTRATION_H

#include "wire/entry.h"

/* Of a message that has no schema; in a question, the latest. */
#define PULSAR_NO_VERSION (-1)

typedef struct PulsarRegistration
{
	PulsarBytes schema; /* packed; absent if there is none */
	int64 version;
} PulsarRegistration;

#define PULSAR_UNREGISTERED ((PulsarRegistration){PULSAR_NO_BYTES, PULSAR_NO_VERSION})

/* The result is palloc'd.  It sorts the properties. */
extern PulsarBytes pulsar_schema_pack(Pulsar__Schema schema);

/* NULL if it is malformed, or of an unknown version. */
extern Pulsar__Schema *pulsar_schema_unpack(PulsarBytes packed);
extern void pulsar_schema_free(Pulsar__Schema *schema);

/* A version as it travels.  The result points to "room". */
extern ProtobufCBinaryData pulsar_version_pack(int64 version, uint64 *room);

static inline int64
pulsar_version_unpack(ProtobufCBinaryData bytes)
{
	int64 version = bytes.len == sizeof(int64) ? pulsar_get_i64((const char *) bytes.data) : -1;

	return version < 0 ? PULSAR_NO_VERSION : version;
}

#endif
