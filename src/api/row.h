/*
 * row.h
 *	  From a message that was read to a row of a foreign table.
 */
#ifndef PULSAR_ROW_H
#define PULSAR_ROW_H

#include "utils/numeric.h"

#include "api/definition.h"
#include "wire/entry.h"
#include "wire/range.h"

/* A message, and where it was found. */
typedef struct PulsarReceived
{
	const char *topic;
	int partition;
	const PulsarEntry *entry;
	int index;
	int redeliveries;
	bool leased; /* it comes from a subscription's window, and not from a reader */

	/* If there is a problem, the rest is not set. */
	const char *problem;
	PulsarEntryReader reader;
	PulsarMessage message;
} PulsarReceived;

typedef struct PulsarRowBuilder PulsarRowBuilder;

/* Stands before the first message of "entry".  Allocates in the current context. */
extern void pulsar_received_open(PulsarReceived *received, const char *topic, int partition,
								 const PulsarEntry *entry);

/* Moves to the next message of the entry; false after the last.  It may be only a placeholder. */
extern bool pulsar_received_next(PulsarReceived *received);

/* Raises an error if it is encrypted and we lack the key, which is no fault of the message's. */
extern void pulsar_received_require_key(const PulsarReceived *received);

static inline PulsarRange
pulsar_received_range(const PulsarReceived *received)
{
	const PulsarEntry *entry = received->entry;

	return pulsar_message_range(entry->ledger, entry->id, received->index, received->index + 1,
								entry->info.messages);
}

/* The entry that a value of _position is in, or the nearest that there could be. */
extern PulsarPosition pulsar_position_of(Numeric value);

/* What becomes of a message that cannot be decoded, unless the table says that it is NULL. */
typedef enum PulsarRigor
{
	PULSAR_STRICT,	  /* an error; and if its entry cannot be read, even if no column needs it */
	PULSAR_IF_NEEDED, /* an error only if a column needs it, so that DELETE can get rid of it */
	PULSAR_TOLERANT	  /* NULL in those columns, and the reason in _error */
} PulsarRigor;

/* Compiles the building of "columns", a list of PulsarColumn. */
extern PulsarRowBuilder *pulsar_row_builder(const PulsarDefinition *definition, List *columns,
											PulsarRigor rigor);

/* Sets those columns, allocating in the current context.  Errors name the message and column. */
extern void pulsar_build_row(PulsarRowBuilder *builder, const PulsarReceived *received,
							 Datum *values, bool *nulls);

#endif
