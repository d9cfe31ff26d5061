/*
 * batcher.h
 *	  Turning the messages of a claim into entries for each partition.
 */
#ifndef PULSAR_BATCHER_H
#define PULSAR_BATCHER_H

#include "log/log.h"
#include "store/claim.h"

typedef struct PulsarParcel
{
	PulsarSend send;
	int index;	  /* of the partition */
	int raw_size; /* before compression */
} PulsarParcel;

/* A list of PulsarParcel in "context", in order within each partition. */
extern List *pulsar_batch(const PulsarClaim *claim, PulsarBytes messages, MemoryContext context);

/* Appends a parcel's messages as the outbox would hold them. */
extern void pulsar_unbatch(const PulsarParcel *parcel, StringInfo out);

#endif
