/*
 * topic.c
 *	  The state of shipping to a topic, in shared memory.
 */
#include "postgres.h"

#include "store/topic.h"

PulsarTopicState *
pulsar_topic_state(PulsarPlace place)
{
	size_t length = strlen(place.topic);
	PulsarTopicState *state;
	dsa_pointer pointer;
	uint64 random;

	/* Only the worker adds to the list, so it needs no lock to read it. */
	pulsar_foreach_shared(PulsarTopicState, known, pulsar_database->topics)
	{
		if (pulsar_same_place(pulsar_topic_place(known), place))
			return known;
	}

	if (!pg_strong_random(&random, sizeof(random)))
		elog(ERROR, "could not generate a random producer name");
	pointer = dsa_allocate0(pulsar_area, offsetof(PulsarTopicState, topic) + length + 1);
	state = pulsar_address(pointer);
	state->unsent_from = PULSAR_OUTBOX_END;
	snprintf(state->producer_name, sizeof(state->producer_name), "pg-%016llx",
			 (unsigned long long) random);
	strlcpy(state->server, place.server, sizeof(state->server));
	memcpy(state->topic, place.topic, length + 1);

	LWLockAcquire(&pulsar_database->lock, LW_EXCLUSIVE);
	state->next = pulsar_database->topics;
	pulsar_database->topics = pointer;
	LWLockRelease(&pulsar_database->lock);
	return state;
}
