/*
 * shipper_topic.h
 *	  Moving one topic's outbox rows to its log.
 */
#ifndef PULSAR_SHIPPER_TOPIC_H
#define PULSAR_SHIPPER_TOPIC_H

#include "store/outbox.h"
#include "worker/worker.h"

typedef struct PulsarShipper PulsarShipper;

/* "tail" must outlive it. */
extern PulsarShipper *pulsar_shipper_create(PulsarPlace place, const PulsarOutboxTail *tail);
extern PulsarPlace pulsar_shipper_place(const PulsarShipper *shipper);

/* Tells it of a row that has been discovered. */
extern void pulsar_shipper_note_row(PulsarShipper *shipper, PulsarOutboxKey key);

/* Retires what is stored, and claims more.  Returns false if it has freed itself for being idle. */
extern bool pulsar_shipper_stage(PulsarShipper *shipper, PulsarPass *pass);

/* Sends the claims that are durable. */
extern void pulsar_shipper_send(PulsarShipper *shipper, PulsarPass *pass);

#endif
