/*
 * outbox_key.h
 *	  The order of a topic's outbox rows.
 */
#ifndef PULSAR_BASE_OUTBOX_KEY_H
#define PULSAR_BASE_OUTBOX_KEY_H

#include "access/xlogdefs.h"

#include "base/ref.h"

/*
 * Orders a row among the outbox rows of its topic.  Backends write generation 0.  Rows restored
 * from a dump must come before all of those, so they get a negative generation.  Otherwise only the
 * key of a stream's row ever changes (see tables/outbox_order.h), and that of a row that is held,
 * merged or split again.
 */
typedef struct PulsarOutboxKey
{
	int32 generation;
	XLogRecPtr lsn;
} PulsarOutboxKey;

/* WAL positions are aligned, so a key's LSN has room for these flags.  They are a stored format. */
#define PULSAR_ROW_INSEPARABLE 2 /* no other message may come between this row's */
#define PULSAR_ROW_CONTINUED 4	 /* nor between this row and the next */

#define PULSAR_OUTBOX_START ((PulsarOutboxKey){PG_INT32_MIN, 0})
#define PULSAR_OUTBOX_END ((PulsarOutboxKey){PG_INT32_MAX, 0})

/* A row that waits for a grant is held: this is added to its generation, so that others pass it. */
#define PULSAR_HELD_GENERATION (1 << 30)
#define PULSAR_OUTBOX_HELD ((PulsarOutboxKey){1, 0})

static inline bool
pulsar_outbox_key_is_held(PulsarOutboxKey key)
{
	return key.generation > 0 && key.generation != PG_INT32_MAX;
}

static inline bool
pulsar_outbox_key_precedes(PulsarOutboxKey a, PulsarOutboxKey b)
{
	return a.generation != b.generation ? a.generation < b.generation : a.lsn < b.lsn;
}

/* The order of the whole outbox: by server, topic and key. */
static inline int
pulsar_outbox_compare(PulsarTopicRef a, PulsarOutboxKey a_key, PulsarTopicRef b,
					  PulsarOutboxKey b_key)
{
	int order = strcmp(a.server, b.server);

	if (order == 0)
		order = strcmp(a.topic, b.topic);
	return order != 0 ? order
					  : pulsar_outbox_key_precedes(b_key, a_key) -
							pulsar_outbox_key_precedes(a_key, b_key);
}

#endif
