/*
 * embedded.h
 *	  The engine whose topics are in this database's own tables.  For log/ only.
 */
#ifndef PULSAR_EMBEDDED_H
#define PULSAR_EMBEDDED_H

#include "log/log.h"

extern const PulsarEngine pulsar_embedded_engine;

extern PulsarWriter *pulsar_embedded_writer(PulsarLogTopic *topic, int partition,
											const PulsarWriterOptions *options);

/* The worker's count of its appends to a ledger, whether or not they committed. */
extern uint64 *pulsar_embedded_appends(int64 ledger);

/* Notes that a ledger may have something to trim. */
extern void pulsar_embedded_touch(int64 ledger);

/* Trims one ledger, if any is due.  Returns when the next will be. */
extern TimestampTz pulsar_embedded_trim(void);

#endif
