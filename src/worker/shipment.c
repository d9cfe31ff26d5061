/*
 * shipment.c
 *	  A claim with its entries.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "worker/shipment.h"

/* A shipment takes no further row once it has this much. */
#define FULL_BYTES (768 * 1024)
#define FULL_ROWS 2000

static PulsarShipment *
create(const PulsarClaim *claim, const XLogRecPtr *rows, PulsarBytes messages,
	   TimestampTz enqueued_at)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar shipment", ALLOCSET_START_SMALL_SIZES);
	PulsarShipment *shipment = MemoryContextAllocZero(context, sizeof(PulsarShipment));
	size_t size = claim->nrows * sizeof(XLogRecPtr);
	ListCell *cell;

	shipment->context = context;
	shipment->claim = *claim;
	shipment->claim.producer_name = MemoryContextStrdup(context, claim->producer_name);
	shipment->claim.rows = memcpy(MemoryContextAlloc(context, size), rows, size);
	shipment->enqueued_at = enqueued_at;
	shipment->parcels = pulsar_batch(claim, messages, context);
	shipment->bytes = (int64) MemoryContextMemAllocated(context, false);
	foreach(cell, shipment->parcels)
		shipment->messages += ((PulsarParcel *) lfirst(cell))->send.count;
	return shipment;
}

static bool
claimed(const List *shipments, PulsarOutboxKey key)
{
	ListCell *cell;

	foreach(cell, shipments)
	{
		if (pulsar_claim_has_row(&((PulsarShipment *) lfirst(cell))->claim, key))
			return true;
	}
	return false;
}

/* The messages of some rows, and when the first was written. */
typedef struct Content
{
	StringInfoData messages;
	TimestampTz enqueued_at;
} Content;

static void
read_row(PulsarScan *scan, void *arg)
{
	Content *content = arg;

	if (content->messages.len == 0)
		content->enqueued_at = pulsar_outbox_time(scan);
	pulsar_outbox_read(scan, &content->messages);
}

PulsarShipment *
pulsar_shipment_gather(PulsarPlace place, const PulsarClaim *terms, const PulsarOutboxTail *tail,
					   const List *others, PulsarOutboxKey *from)
{
	XLogRecPtr rows[FULL_ROWS];
	PulsarClaim claim = *terms;
	PulsarShipment *shipment;
	Content content = {0};
	PulsarScan scan;
	bool full = false;
	bool found;

	claim.nrows = 0;
	initStringInfo(&content.messages);
	pulsar_outbox_open(&scan, place, AccessShareLock);
	for (found = pulsar_outbox_seek(&scan, *from); found; found = pulsar_outbox_step(&scan))
	{
		PulsarOutboxKey key = pulsar_outbox_key(&scan);

		if (claimed(others, key))
			continue;
		full = claim.nrows == FULL_ROWS || content.messages.len >= FULL_BYTES ||
			   (claim.nrows > 0 && key.generation != claim.generation);
		if (full || !pulsar_outbox_ripe(tail, &scan))
			break;
		claim.generation = key.generation;
		rows[claim.nrows++] = key.lsn;
		read_row(&scan, &content);
	}
	*from = found ? pulsar_outbox_key(&scan) : PULSAR_OUTBOX_END;
	pulsar_scan_close(&scan);

	if (claim.nrows == 0)
		return NULL;
	shipment = create(&claim, rows, pulsar_bytes_of(&content.messages), content.enqueued_at);
	shipment->full = full;
	return shipment;
}

PulsarShipment *
pulsar_shipment_load(PulsarPlace place, const PulsarClaim *claim)
{
	Content content = {0};

	initStringInfo(&content.messages);
	pulsar_claim_visit_rows(place, claim, AccessShareLock, read_row, &content);
	return create(claim, claim->rows, pulsar_bytes_of(&content.messages), content.enqueued_at);
}

bool
pulsar_shipment_finished(const PulsarShipment *shipment, bool or_returned)
{
	ListCell *cell;

	foreach(cell, shipment->parcels)
	{
		PulsarSendState state = ((PulsarParcel *) lfirst(cell))->send.state;

		if (state != PULSAR_SEND_STORED && !(or_returned && state == PULSAR_SEND_RETURNED))
			return false;
	}
	return true;
}

static void
delete_row(PulsarScan *scan, void *arg)
{
	pulsar_scan_delete(scan);
}

void
pulsar_shipment_clear_rows(PulsarPlace place, const PulsarShipment *shipment, int32 generation)
{
	StringInfoData returned;
	ListCell *cell;
	int count = 0;

	pulsar_claim_visit_rows(place, &shipment->claim, RowExclusiveLock, delete_row, NULL);

	initStringInfo(&returned);
	foreach(cell, shipment->parcels)
	{
		PulsarParcel *parcel = lfirst(cell);

		if (parcel->send.state != PULSAR_SEND_RETURNED)
			continue;
		pulsar_unbatch(parcel, &returned);
		count += parcel->send.count;
	}
	if (count > 0)
		pulsar_outbox_insert(place, generation, count, pulsar_bytes_of(&returned),
							 shipment->enqueued_at);
}
