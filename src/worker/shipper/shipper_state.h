/*
 * shipper_state.h
 *	  The state of one topic's shipper: its shipments, their memory, and what backends see of it.
 */
#ifndef PULSAR_SHIPPER_SHIPPER_STATE_H
#define PULSAR_SHIPPER_SHIPPER_STATE_H

#include <signal.h>

#include "worker/pass.h"
#include "worker/shipper/auto_batching.h"
#include "worker/shipper/producer_options.h"
#include "worker/shipper/topic_producer.h"

/* The worker's private state for shipping to one topic. */
typedef struct PulsarShipper
{
	PulsarTopicState *state; /* pinned; and the key of shipper.c's hash table */
	PulsarTask task;
	dlist_node node;	  /* in shipper.c's list of those that have work, or of the others */
	bool counted_working; /* as shipper.c last counted it */
	bool counted_stalled;

	PulsarPass *pass; /* the current pass */
	PulsarTopicRef ref;
	const PulsarOutboxSnapshot *discovered;
	PulsarProducerOptions options;
	PulsarTopicProducer producer;
	PulsarAutoBatching auto_batching;

	PulsarOutboxKey unclaimed_from; /* no discovered row before this key is unclaimed */
	uint64 staged_in;				/* the last discovery that left some of them staged; or 0 */
	PulsarError merge_error;		/* why, unless they only had to wait */
	TimestampTz linger_until;		/* when those rows stop lingering; 0 if not yet computed */
	int batch_bytes;				/* a cap on the policy, lowered when a batch is refused */

	/* For large_row.c. */
	bool at_large_row;			 /* the last step has stopped at a row to hand over */
	bool one_row;				 /* this is that process's shipper, which knows of no other row */
	PulsarOutboxKey offered_row; /* the last that was handed over, which is not offered again */

	/* For held_rows.c. */
	PulsarOutboxKey held_from; /* the held rows before this key all have a publisher in "refused" */
	List *refused;			   /* of PulsarBytes: the publishers that lacked their grant */
	TimestampTz grants_due;	   /* when to check them again */

	List *shipments; /* oldest first */
	int64 next_claim;
	bool recovering; /* the table may hold claims, from next_claim on, that are not loaded */

	/* The values of the shared counters when the shipper last acted on them. */
	uint64 revision;
	uint32 shipping_lock_count;
	bool needs_rescan; /* a backend may have changed the topic's outbox rows */

	PulsarBackoff backoff;
	bool stalled;
	bool limited;			   /* it has been throttled, and has not shipped freely since */
	TimestampTz turn_ended_at; /* when it last freed a shipment that was set aside */
	PulsarGuarantee guarantee; /* as last reported; a survey may since have corrected it */
	bool unreadable;		   /* likewise */
	bool in_doubt;			   /* a writer has yet to find out whether an entry was stored before */
	TimestampTz active_at;
	TimestampTz failing_since;
	TimestampTz standby_since;
	TimestampTz writer_standby_since;
	TimestampTz locked_out_since;
} PulsarShipper;

/* The number of all shippers' shipments.  A signal handler reads it. */
extern volatile sig_atomic_t pulsar_shipment_count;

/* Returns whether the topic has shipments or unclaimed rows. */
static inline bool
pulsar_shipper_has_work(const PulsarShipper *shipper)
{
	return shipper->shipments != NIL ||
		   pulsar_outbox_key_precedes(shipper->unclaimed_from, PULSAR_OUTBOX_END);
}

/*
 * Updates the topic's first unsent key, counts "messages" more as shipped, and wakes waiting
 * backends.  A stall ends if any message was shipped or none is left.
 */
extern void pulsar_shipper_report(PulsarShipper *shipper, int messages);

/* Records a stall in shared memory, and wakes waiting backends. */
extern void pulsar_shipper_report_error(PulsarShipper *shipper, const PulsarError *error);

/*
 * Reports the error and backs off.  Also closes the shipper, so that it starts again from the
 * tables, unless the error was only a lock that was not available.
 */
extern void pulsar_shipper_fail(PulsarShipper *shipper, const PulsarError *error);

/* Drops the shipments and closes the topic producer.  The next step reopens what it needs. */
extern void pulsar_shipper_close(PulsarShipper *shipper);

/* Records whether the broker is limiting the topic's rate. */
extern void pulsar_shipper_report_throttling(PulsarShipper *shipper, bool throttled);

/*
 * Counts the shipper's shipments with those of the topics under a rate limit, so that they hold up
 * no others.  Returns false if those have no room for them.
 */
extern bool pulsar_shipper_set_aside(PulsarShipper *shipper);

/* The most bytes of rows that a new shipment may take. */
extern int64 pulsar_shipment_room(void);

/* Records the delivery guarantee for pulsar.status, if it is known and has changed. */
extern void pulsar_shipper_report_guarantee(PulsarShipper *shipper, PulsarGuarantee guarantee,
											const PulsarError *unreadable);

extern void pulsar_shipper_free_first_shipment(PulsarShipper *shipper);

/* Frees all shipments.  Their claims stay in the table, from which they will be loaded again. */
extern void pulsar_shipper_drop_shipments(PulsarShipper *shipper);

/* Appends a shipment whose claim is committed, and makes its memory outlive this step. */
extern void pulsar_shipper_add_shipment(PulsarShipper *shipper, PulsarShipment *shipment);

/* Returns whether the limits on claims and memory allow the topic another shipment. */
extern bool pulsar_shipper_has_room(const PulsarShipper *shipper);

#endif
