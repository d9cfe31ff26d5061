/*
 * batch.h
 *	  Writing entries.  entry.h describes their bytes.
 */
#ifndef PULSAR_BATCH_H
#define PULSAR_BATCH_H

#include "wire/entry.h"

/* An entry to be written. */
typedef struct PulsarBatch
{
	const char *producer_name;
	int64 first_sequence_id;
	int64 publish_time;
	PulsarCodec codec;
	int count;
	PulsarBytes messages; /* packed; a delayed message must be alone */
} PulsarBatch;

extern void pulsar_entry_append(StringInfo out, const PulsarBatch *batch);

/* No entry that holds only this message is larger than the result. */
extern int64 pulsar_entry_size_bound(const PulsarMessage *message);

#endif
