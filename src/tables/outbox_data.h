/*
 * outbox_data.h
 *	  The data column of an outbox row: its packed messages, and how they were encoded.
 */
#ifndef PULSAR_TABLES_OUTBOX_DATA_H
#define PULSAR_TABLES_OUTBOX_DATA_H

#include "access/xlogdefs.h"

#include "format/format.h"
#include "wire/compress.h"
#include "wire/message.h"

/* How the bodies of a row's messages were written. */
typedef struct PulsarEncoding
{
	PulsarBytes schema;	   /* packed; or PULSAR_NO_BYTES */
	PulsarBodyKind kind;   /* matters only if there is no schema */
	PulsarBytes publisher; /* absent unless the row waits for a grant; see outbox_grant.h */
} PulsarEncoding;

/* Packed messages as a row stores them. */
typedef struct PulsarCompressed
{
	PulsarCodec codec;
	uint32 size; /* before compression */
	PulsarBytes bytes;
} PulsarCompressed;

/* Whether the bodies have to be converted if their topic has a schema. */
static inline bool
pulsar_encoding_is_convertible(PulsarEncoding encoding)
{
	return encoding.schema.data == NULL && encoding.kind != PULSAR_BODY_BYTES;
}

/* Returns the value of a row's data column, palloc'd. */
extern Datum pulsar_outbox_data_encode(PulsarBytes messages, PulsarEncoding encoding);

/* Notes in such a value that no message is delayed or has a routing of its own. */
extern void pulsar_outbox_data_mark_batch(Datum data);

/* One of the staged rows that a row was merged from. */
typedef struct PulsarOutboxPart
{
	XLogRecPtr lsn;
	int count;
} PulsarOutboxPart;

extern void pulsar_outbox_part_append(StringInfo parts, PulsarOutboxPart part);
extern bool pulsar_outbox_part_take(PulsarBytes *parts, PulsarOutboxPart *part);

/* Like pulsar_outbox_data_encode(), but if the messages are convertible it keeps "parts" too. */
extern Datum pulsar_outbox_data_merge(PulsarBytes messages, PulsarEncoding encoding,
									  PulsarBytes parts);

/* The functions below take such a value, which may be toasted, and raise an error if it is bad. */

/*
 * The uncompressed size of the messages, and whether there is a publisher.  Both read the header.
 */
extern int64 pulsar_outbox_data_size(Datum stored);
extern bool pulsar_outbox_data_has_publisher(Datum stored);

/* The encoding of the messages, with its schema palloc'd. */
extern PulsarEncoding pulsar_outbox_data_encoding(Datum stored);

/* Appends the packed messages to "out". */
extern void pulsar_outbox_data_read(Datum stored, StringInfo out);

/* If it is marked as a batch, of at most "limit" bytes, gives a copy of its stored messages. */
extern bool pulsar_outbox_data_batch(Datum stored, int limit, PulsarCompressed *batch);

/* The parts, palloc'd; absent if it has kept none. */
extern PulsarBytes pulsar_outbox_data_parts(Datum stored);

#endif
