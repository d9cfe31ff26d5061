/*
 * topic.h
 *	  The state of shipping to a topic, in shared memory.  Only the worker writes it.
 */
#ifndef PULSAR_TOPIC_H
#define PULSAR_TOPIC_H

#include "store/outbox.h"
#include "store/shared.h"

/* Guarded by the database's lock, except what only the worker reads. */
typedef struct PulsarTopicState
{
	dsa_pointer next;
	PulsarOutboxKey unsent_from; /* no row that the worker knows of is before this */
	PulsarProgress progress;
	bool guarantee_known;
	bool exactly_once;

	/*
	 * The name is random and lasts until the server restarts.  A stable one would lose messages:
	 * a restored or cloned database would reuse sequence ids, and the broker would drop them.
	 */
	char producer_name[32];
	int64 next_sequence_id;

	char server[NAMEDATALEN];
	char topic[FLEXIBLE_ARRAY_MEMBER];
} PulsarTopicState;

static inline PulsarPlace
pulsar_topic_place(const PulsarTopicState *state)
{
	return (PulsarPlace){state->server, state->topic};
}

/* Finds or makes the state. */
extern PulsarTopicState *pulsar_topic_state(PulsarPlace place);

#endif
