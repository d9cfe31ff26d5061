/*
 * auto_batching.h
 *	  The batching policy "auto": finding out whether a topic's batches may mix keys.
 */
#ifndef PULSAR_SHIPPER_AUTO_BATCHING_H
#define PULSAR_SHIPPER_AUTO_BATCHING_H

#include "log/log.h"
#include "tables/claim.h"
#include "worker/pass.h"

/* What a shipper knows of its topic's subscriptions on a cluster.  Zero it to know nothing. */
typedef struct PulsarAutoBatching
{
	bool key_shared; /* the last answer showed a Key_Shared subscription, or it failed */
	bool wanted;	 /* the cluster should be asked, or is being asked */
	bool asking;
	bool waited; /* the last claim was not approved */
	TimestampTz answered_at;
	TimestampTz trusted_until; /* until then, batches may mix keys without waiting for an answer */
	TimestampTz wait_until;	   /* if not 0, rows are waiting for an answer, at most until then */
} PulsarAutoBatching;

/*
 * Sets the batching of the topic's next claim.  Returns false if no claim should be made until the
 * cluster has answered.
 */
extern bool pulsar_auto_batching_choose(PulsarAutoBatching *state, PulsarPass *pass,
										PulsarBatching *batching);

/*
 * Returns whether a claim that was built with that batching may be committed.  If not, it must be
 * discarded.  "several_keys" says whether its messages differ in their keys.
 */
extern bool pulsar_auto_batching_approve(PulsarAutoBatching *state, PulsarPass *pass,
										 const PulsarServer *server, PulsarBatching batching,
										 bool several_keys);

/* Asks the cluster if that is wanted.  Call it in every pass, outside pulsar_attempt(). */
extern void pulsar_auto_batching_poll(PulsarAutoBatching *state, PulsarPass *pass,
									  PulsarLogTopic *topic);

/* Forgets everything.  Call it when the topic is closed, which abandons any request. */
extern void pulsar_auto_batching_reset(PulsarAutoBatching *state);

#endif
