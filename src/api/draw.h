/*
 * draw.h
 *	  Leasing messages from a selection's subscription, for consume() and receive().
 */
#ifndef PULSAR_DRAW_H
#define PULSAR_DRAW_H

#include "api/row.h"
#include "api/selection.h"
#include "queue/take.h"

/* Runs in a context that is then reset.  The source is the message's. */
typedef void (*PulsarSink)(const PulsarReceived *received, const PulsarSource *source, void *arg);

/*
 * Leases all that is free, up to the demand.  If nothing is, waits for something until "deadline".
 */
extern void pulsar_draw(const PulsarSelection *selection, PulsarDemand demand, TimestampTz deadline,
						PulsarSink sink, void *arg);

#endif
