/*
 * gap_wait.h
 *	  Making a Key_Shared consumer's entries wait for those that they may have overtaken.
 *
 * A broker can give a consumer that has just replaced another what it was reading for that one,
 * before it goes back to the floor.  So in an attachment's first moments, an entry after a gap
 * waits for the earlier ones; in vain, if those are acknowledged, delayed or another consumer's.
 */
#ifndef PULSAR_GAP_WAIT_H
#define PULSAR_GAP_WAIT_H

#include "client/consumer.h"

typedef struct PulsarGapWait
{
	int left;				/* in ms; or -1 before the first permit */
	TimestampTz counted_at; /* when that was last set */
	bool overtaken; /* an entry has come after later ones; the owner clears it on an empty queue */
} PulsarGapWait;

/* Call for each new attachment. */
extern void pulsar_gap_wait_reset(PulsarGapWait *wait, PulsarConsumer *consumer);

/* Whether the consumer's first entry must wait.  One that starts at "expected" follows no gap. */
extern bool pulsar_gap_wait_holds(const PulsarGapWait *wait, const PulsarConsumer *consumer,
								  PulsarPosition expected);

/* Advances the wait.  Returns the room to add, lest waiting entries keep the others out. */
extern int64 pulsar_gap_wait_poll(PulsarGapWait *wait, PulsarConsumer *consumer,
								  PulsarPosition expected, bool has_room);

#endif
