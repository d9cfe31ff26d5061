/*
 * row.h
 *	  From a message that was read to a row of a foreign table.
 */
#ifndef PULSAR_ROW_H
#define PULSAR_ROW_H

#include "api/definition.h"
#include "wire/entry.h"
#include "wire/range.h"

/* A message, and where it was found. */
typedef struct PulsarReceived
{
	int partition;
	const PulsarEntry *entry;
	int index;
	int redeliveries;

	/* If there is a problem, the rest is not set. */
	const char *problem;
	PulsarEntryReader reader;
	PulsarMessage message;
} PulsarReceived;

typedef struct PulsarRowBuilder PulsarRowBuilder;

/* Stands before the first message of "entry".  Allocates in the current context. */
extern void pulsar_received_open(PulsarReceived *received, int partition, const PulsarEntry *entry);

/* Moves to the next message of the entry; false after the last.  It may be only a placeholder. */
extern bool pulsar_received_next(PulsarReceived *received);

static inline PulsarRange
pulsar_received_range(const PulsarReceived *received)
{
	const PulsarEntry *entry = received->entry;

	return (PulsarRange){{entry->ledger, entry->id, received->index},
						 pulsar_message_position(entry->ledger, entry->id, received->index + 1,
												 entry->info.messages),
						 0};
}

/*
 * Compiles the building of "columns", a list of PulsarColumn.  An entry that cannot be read is an
 * error even if no column needs it, unless "lenient": that is how DELETE can get rid of one.
 */
extern PulsarRowBuilder *pulsar_row_builder(const PulsarDefinition *definition, List *columns,
											const char *topic, bool lenient);

/* Sets those columns, allocating in the current context.  Errors name the message and column. */
extern void pulsar_build_row(PulsarRowBuilder *builder, const PulsarReceived *received,
							 Datum *values, bool *nulls);

#endif
