/*
 * shipper_claim.c
 *	  Making a topic's next shipment, from a stored claim or from unclaimed outbox rows.
 */
#include "postgres.h"

#include "access/xlog.h"

#include "base/injection_point.h"
#include "ipc/topic_lock.h"
#include "ipc/wal.h"
#include "ipc/worker_xact.h"
#include "tables/outbox_order.h"
#include "tables/sequence_id.h"
#include "wire/name.h"
#include "worker/shipper/held_rows.h"
#include "worker/shipper/late_schema.h"
#include "worker/shipper/shipper_claim.h"

bool
pulsar_shipper_load_claim(PulsarShipper *shipper)
{
	int partitions = shipper->producer.topic->partitions;
	bool persistent = pulsar_is_persistent(shipper->ref.topic);
	PulsarShipment *shipment;
	PulsarClaim claim;

	Assert(pulsar_topic_lock_shared_by_me(PULSAR_LOCK_TOPIC_SHIPPING, shipper->ref));
	if (!pulsar_claim_read(shipper->ref, shipper->next_claim, &claim))
	{
		shipper->recovering = false;
		return true;
	}
	if (persistent &&
		(claim.partitions > partitions || (claim.partitions == 0) != (partitions == 0)))
	{
		/*
		 * A topic never loses partitions, so this is a new topic of the same name.  It has none of
		 * these messages, so the rows can be claimed afresh.
		 */
		pulsar_claim_delete(shipper->ref, claim.number);
		pulsar_worker_xact_commit();
		return true;
	}
	if (!pulsar_may_use_producer_name(shipper->shipments, claim.producer_name) ||
		(shipment = pulsar_shipment_load(shipper->ref, &claim, pulsar_shipment_room(),
										 &shipper->producer.schema_versions)) == NULL)
		return false;

	/* The worker that committed the claim may have died before the commit was durable. */
	shipment->commit_lsn = pulsar_wal_mark_end();
	shipment->full = true;
	if (!persistent)
	{
		pulsar_shipment_mark_stored(shipment);
		ereport(LOG,
				errmsg_plural("pulsar: %d message to topic \"%s\" may have been lost",
							  "pulsar: %d messages to topic \"%s\" may have been lost",
							  shipment->entry_set.messages, shipment->entry_set.messages,
							  shipper->ref.topic),
				errdetail("Sending was interrupted, and the topic is not persistent."));
	}
	pulsar_shipper_add_shipment(shipper, shipment);
	return true;
}

void
pulsar_shipper_refresh_options(PulsarShipper *shipper)
{
	if (pulsar_producer_options_refresh(&shipper->options, shipper->state))
		shipper->linger_until = 0;
}

/* Returns whether the unclaimed rows should wait, up to batch_max_delay, for a fuller batch. */
static bool
should_linger(PulsarShipper *shipper, const PulsarUnclaimedRows *unclaimed,
			  const PulsarClaim *claim_template)
{
	if (shipper->options.batch_delay == 0 || claim_template->batching == PULSAR_BATCH_OFF ||
		!pulsar_topic_may_linger(shipper->state, unclaimed->from))
		return false;
	if (shipper->linger_until == 0)
	{
		TimestampTz since = pulsar_partial_batch_since(unclaimed, claim_template);

		if (since == 0 || since > GetCurrentTimestamp()) /* the latter if the clock was set back */
			return false;
		shipper->linger_until = TimestampTzPlusMilliseconds(since, shipper->options.batch_delay);
	}
	return !pulsar_due(shipper->pass, shipper->linger_until);
}

static bool
is_of_a_stream(const PulsarClaim *claim)
{
	for (int i = 0; i < claim->nrows; i++)
	{
		if (claim->rows[i] & (PULSAR_ROW_INSEPARABLE | PULSAR_ROW_CONTINUED))
			return true;
	}
	return false;
}

/*
 * For a broker, commits the shipment's claim and returns 0.  For a transactional log, appends the
 * entries, deletes the rows, commits, and returns the number of messages stored.
 */
static int
commit_shipment(PulsarShipper *shipper, PulsarShipment *shipment)
{
	int messages;

	Assert(pulsar_topic_lock_shared_by_me(PULSAR_LOCK_TOPIC_SHIPPING, shipper->ref));
	Assert(!shipper->recovering);
	Assert(shipment->claim.first_sequence_id == shipper->state->next_sequence_id);

	/*
	 * Use up the sequence ids before the commit, since we could be killed just after it.  If the
	 * commit fails, the gap in the ids does no harm.
	 */
	shipper->state->next_sequence_id += shipment->entry_set.sequence_ids;
	shipper->state->has_stream |= is_of_a_stream(&shipment->claim);
	if (shipper->state->has_stream)
		pulsar_sequence_id_store(shipper->ref, shipper->state->next_sequence_id);

	if (!shipper->producer.connection->log->transactional)
	{
		pulsar_claim_insert(shipper->ref, &shipment->claim);
		PULSAR_CRASH_POINT("claiming");
		pulsar_worker_xact_commit();
		PULSAR_CRASH_POINT("claimed");
		shipment->commit_lsn = XactLastCommitEnd;
		pulsar_shipper_add_shipment(shipper, shipment);
		return 0;
	}

	if (PULSAR_PLANTED("delete_unsent"))
		pulsar_shipment_mark_stored(shipment);
	else
		pulsar_topic_producer_dispatch(&shipper->producer, shipment);
	messages = pulsar_shipment_delete_stored(shipper->state, shipment, true);
	PULSAR_CRASH_POINT("appending");
	pulsar_worker_xact_commit();
	PULSAR_CRASH_POINT("appended");
	pulsar_shipper_report_guarantee(shipper, PULSAR_EXACTLY_ONCE, NULL);
	return messages;
}

/*
 * For rows of JSON or text that have no schema: keeps the topic's "latest" schema up to date, and
 * if it is "known" and there is one, converts the first rows.  Returns whether it did.
 */
static bool
follow_schema(PulsarShipper *shipper, PulsarUnclaimedRows *unclaimed, bool known,
			  PulsarBytes latest)
{
	const PulsarError *failure;
	PulsarError misfit;
	bool converted = false;

	if (known && latest.data)
	{
		converted = pulsar_convert_unclaimed_rows(unclaimed, latest, &misfit);
		shipper->unclaimed_from = unclaimed->from;

		/* Failing drops the shipments, so let the messages before this one be stored first. */
		if (!converted && shipper->shipments == NIL)
		{
			/* "latest" may be from before a version that was added for this message: ask again. */
			if (unclaimed->schema_versions->revised)
			{
				pulsar_shipper_close(shipper);
				pulsar_again_in(shipper->pass, 0);
			}
			else
				pulsar_shipper_fail(shipper, &misfit);
			return false;
		}
	}
	failure = pulsar_schema_versions_refresh(unclaimed->schema_versions, shipper->producer.topic,
											 shipper->pass, known);
	if (failure)
		pulsar_shipper_report_error(shipper, failure);
	return converted;
}

/*
 * Like pulsar_shipment_gather(), but decides the batching if the policy leaves it open.  Returns
 * false if the rows must wait for that.
 */
static bool
gather_shipment(PulsarShipper *shipper, PulsarUnclaimedRows *unclaimed, PulsarClaim *claim_template,
				PulsarShipment **shipment)
{
	PulsarAutoBatching *state = &shipper->auto_batching;
	bool automatic = claim_template->batching == PULSAR_BATCH_AUTO;

	if (automatic && !pulsar_auto_batching_choose(state, shipper->pass, &claim_template->batching))
		return false;
	*shipment = pulsar_shipment_gather(unclaimed, claim_template);
	return !automatic || *shipment == NULL ||
		   pulsar_auto_batching_approve(state, shipper->pass, shipper->producer.topic->log->server,
										claim_template->batching,
										(*shipment)->entry_set.several_keys);
}

/* Moves the first unclaimed rows to the front, once no claim is left.  Returns whether it did. */
static bool
move_to_front(PulsarShipper *shipper)
{
	PulsarOutboxKey first = shipper->unclaimed_from;

	if (shipper->shipments != NIL)
		return false;
	shipper->unclaimed_from = PULSAR_OUTBOX_FRONT;
	pulsar_outbox_move_to_front(shipper->ref, first);
	pulsar_worker_xact_commit();
	return true;
}

/* A claim for a non-persistent topic would be lost if the other process gave up. */
static bool
may_hand_over(const PulsarShipper *shipper)
{
	return !shipper->one_row && !shipper->pass->slots_scarce && !shipper->pass->yielding &&
		   pulsar_is_persistent(shipper->ref.topic);
}

bool
pulsar_shipper_make_claim(PulsarShipper *shipper)
{
	PulsarUnclaimedRows unclaimed = {.ref = shipper->ref,
									 .discovered = shipper->discovered,
									 .from = shipper->unclaimed_from,
									 .shipments = shipper->shipments,
									 .room = pulsar_shipment_room(),
									 .schema_versions = &shipper->producer.schema_versions,
									 .stops_at_large = may_hand_over(shipper),
									 .offered = shipper->offered_row};
	PulsarShipment *shipment;
	PulsarClaim claim_template;
	PulsarBytes latest = PULSAR_NO_BYTES;
	bool known;
	bool full;
	int messages;

	if (!pulsar_outbox_key_shippable(unclaimed.discovered, unclaimed.from))
		return false;
	known =
		pulsar_schema_versions_get_latest(unclaimed.schema_versions, shipper->producer.topic,
										  shipper->pass->now, shipper->shipments != NIL, &latest);
	if (!known && unclaimed.schema_versions->awaited)
		return follow_schema(shipper, &unclaimed, known, latest);
	unclaimed.schemaless = known && latest.data == NULL;

	pulsar_shipper_refresh_options(shipper);
	if (shipper->state->next_sequence_id == 0)
	{
		shipper->state->next_sequence_id = pulsar_sequence_id_read(shipper->ref);
		shipper->state->has_stream = shipper->state->next_sequence_id != 0;
	}
	claim_template =
		pulsar_claim_template(&shipper->options, shipper->state, shipper->producer.topic);
	claim_template.number = shipper->next_claim;
	claim_template.batch_bytes = Min(claim_template.batch_bytes, shipper->batch_bytes);
	if (shipper->options.limits.paused ||
		!pulsar_may_use_producer_name(shipper->shipments, claim_template.producer_name) ||
		should_linger(shipper, &unclaimed, &claim_template))
		return false;

	/*
	 * Non-persistent messages are never resent, so claim them only once every partition's writer is
	 * attached.
	 */
	if (!pulsar_is_persistent(shipper->ref.topic) &&
		!pulsar_topic_producer_attach(&shipper->producer, &claim_template))
		return false;

	if (!gather_shipment(shipper, &unclaimed, &claim_template, &shipment))
		return false;
	messages = shipment ? commit_shipment(shipper, shipment) : 0;
	shipper->unclaimed_from = unclaimed.from;
	shipper->linger_until = 0;
	pulsar_shipper_report(shipper, messages);
	if (unclaimed.met_publisher)
	{
		pulsar_shipper_hold_rows(shipper);
		return true;
	}
	if (unclaimed.met_large)
	{
		shipper->at_large_row = shipper->shipments == NIL;
		return false;
	}
	if (unclaimed.met_continued)
		return move_to_front(shipper);
	full = shipment && shipment->full;
	unclaimed.shipments = shipper->shipments;
	return (unclaimed.met_convertible && follow_schema(shipper, &unclaimed, known, latest)) || full;
}
