/*
 * outbox_batches.h
 *	  Writing many messages for an embedded topic as outbox rows of one batch each.
 */
#ifndef PULSAR_TABLES_OUTBOX_BATCHES_H
#define PULSAR_TABLES_OUTBOX_BATCHES_H

#include "tables/outbox.h"

/*
 * Writes "count" packed messages as several rows, and returns true; or, if nothing would be gained
 * over pulsar_outbox_insert(), writes nothing and returns false.
 */
extern bool pulsar_outbox_insert_batches(PulsarTopicRef ref, int count, PulsarBytes messages,
										 PulsarEncoding encoding, TimestampTz enqueued_at);

#endif
