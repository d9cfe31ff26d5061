/*
 * bulk.h
 *	  Inserting many rows at a time, as COPY does, where nothing could tell that from an INSERT.
 */
#ifndef PULSAR_BULK_H
#define PULSAR_BULK_H

#include "pipe/mapping.h"

typedef struct PulsarBulk PulsarBulk;

/* NULL if the target needs an INSERT statement. */
extern PulsarBulk *pulsar_bulk_open(const PulsarMapping *mapping);

/* Copies a row of the mapping's matches.  Leaves garbage in the current context. */
extern void pulsar_bulk_put(PulsarBulk *bulk, PulsarTuple row);

extern void pulsar_bulk_close(PulsarBulk *bulk);

#endif
