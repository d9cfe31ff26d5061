/*
 * fence.h
 *	  Locks by which an admin function keeps a part of the worker away from one topic.
 */
#ifndef PULSAR_FENCE_H
#define PULSAR_FENCE_H

#include "storage/lock.h"

#include "store/outbox.h"

/* These are the last field of an advisory lock's tag, where applications have 1 or 2. */
typedef enum PulsarFence
{
	PULSAR_FENCE_SHIPPING = 0x5051,
	PULSAR_FENCE_TRIMMING = 0x5052,
	PULSAR_FENCE_SCHEMAS = 0x505A
} PulsarFence;

/* Waits for the worker to step out, and keeps it out until the transaction ends. */
extern void pulsar_fence_raise(PulsarFence fence, PulsarPlace place);

/* Whether this transaction has raised it. */
extern bool pulsar_fence_is_mine(PulsarFence fence, PulsarPlace place);

/* Does not wait.  With "session" the caller must leave; otherwise the transaction's end does. */
extern bool pulsar_fence_enter(PulsarFence fence, PulsarPlace place, bool session);
extern void pulsar_fence_leave(PulsarFence fence, PulsarPlace place);

#endif
