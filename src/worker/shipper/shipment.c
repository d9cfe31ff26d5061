/*
 * shipment.c
 *	  Shipments: building a claim's entries from outbox rows, and deleting the rows once stored.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "ipc/send_waiter.h"
#include "tables/outbox_order.h"
#include "wire/name.h"
#include "worker/shipper/shipment.h"

/*
 * A shipment takes no further row once it has reached these sizes.  A broker's cost is per entry,
 * so a shipment that is split among buckets or partitions gets more bytes, to keep its entries
 * large.
 */
#define FULL_BYTES (768 * 1024)
#define FULL_BYTES_BY_KEY (3 * 1024 * 1024)
#define FULL_BYTES_PER_PARTITION (24 * 1024)
#define MAX_FILLED_PARTITIONS 256
#define FULL_ROWS 2000

/* A smaller row is not worth starting a process, and connecting it to the broker. */
#define HAND_OVER_BYTES (16 * 1024 * 1024)

/* The rows that have been read for a shipment: either all as "messages", or all as "batches". */
typedef struct Content
{
	StringInfoData messages;
	List *batches;					 /* of PulsarRowBatch */
	int64 bytes;					 /* of either, before compression */
	const PulsarClaim *batch_limits; /* NULL if no row may be taken as a batch */
	int nrows;
	int *row_starts;
	const PulsarRegistration **schemas; /* one for each row; NULL if no row has a schema */
	int max_rows;
	PulsarSchemaVersions *schema_versions;
	TimestampTz enqueued_at; /* of the first row */
	int64 room;
	bool large;
	bool convertible_ok;
	PulsarUnclaimedRows *unclaimed; /* NULL if the rows are claimed */
	bool met_convertible;
	bool met_publisher;
	bool met_other_form; /* a batch after messages, or the reverse */
} Content;

static void *
copy_to(MemoryContext context, const void *data, size_t size)
{
	return memcpy(MemoryContextAlloc(context, size), data, size);
}

static Content
empty_content(int max_rows, int64 room, PulsarSchemaVersions *schema_versions)
{
	Content content = {.row_starts = palloc((max_rows + 1) * sizeof(int)),
					   .max_rows = max_rows,
					   .schema_versions = schema_versions,
					   .room = room,
					   .convertible_ok = true};

	content.row_starts[0] = 0;
	initStringInfo(&content.messages);
	return content;
}

/* Notes the next row's schema, and frees "schema".  Returns false if it is not yet registered. */
static bool
note_schema(Content *content, PulsarBytes schema)
{
	if (schema.data == NULL)
		return true;
	if (content->schemas == NULL)
		content->schemas = palloc0(content->max_rows * sizeof(PulsarRegistration *));
	content->schemas[content->nrows] =
		pulsar_schema_versions_find(content->schema_versions, schema);
	pfree(unconstify(char *, schema.data));
	return content->schemas[content->nrows] != NULL;
}

static bool
stops_at_large(PulsarUnclaimedRows *unclaimed, const PulsarScan *scan)
{
	PulsarOutboxKey key = pulsar_outbox_key(scan);

	unclaimed->met_large =
		unclaimed->stops_at_large && pulsar_outbox_size(scan) > (int64) HAND_OVER_BYTES &&
		(key.generation != unclaimed->offered.generation || key.lsn != unclaimed->offered.lsn);
	return unclaimed->met_large;
}

/* Returns false, and reads nothing, if the row would be in another form than the earlier ones. */
static bool
read_messages(PulsarScan *scan, Content *content)
{
	const PulsarClaim *limits = content->batch_limits;
	PulsarRowBatch batch = {.count = pulsar_outbox_count(scan),
							.schema = content->schemas ? content->schemas[content->nrows] : NULL};
	bool is_batch = limits && batch.count <= limits->batch_messages &&
					pulsar_outbox_batch(scan, limits->batch_bytes, &batch.messages);

	content->met_other_form = content->nrows > 0 && is_batch != (content->batches != NIL);
	if (content->met_other_form)
		return false;
	if (is_batch)
	{
		content->batches =
			lappend(content->batches, copy_to(CurrentMemoryContext, &batch, sizeof(batch)));
		content->bytes += batch.messages.size;
	}
	else
	{
		pulsar_outbox_read(scan, &content->messages);
		content->bytes = content->messages.len;
	}
	return true;
}

/*
 * Adds the scan's row to the Content in "arg".  Adds nothing if there is no room for the row, if it
 * waits for a grant, if it is convertible and that is not allowed, if its schema is not yet
 * registered, if it is to be handed over, or if it needs a shipment of the other form.
 */
static void
read_row(PulsarScan *scan, void *arg)
{
	Content *content = arg;
	int64 before = content->bytes;
	int row = content->nrows;
	PulsarEncoding encoding;

	if (content->room != PG_INT64_MAX && before + pulsar_outbox_size(scan) > content->room)
		return;
	encoding = pulsar_outbox_encoding(scan);
	content->met_publisher = encoding.publisher.data != NULL;
	if (content->met_publisher)
		return;
	if (pulsar_encoding_is_convertible(encoding))
	{
		content->met_convertible = true;
		if (!content->convertible_ok)
			return;
	}
	if (!note_schema(content, encoding.schema))
		return;
	if (content->unclaimed && stops_at_large(content->unclaimed, scan))
		return;
	if (!read_messages(scan, content))
		return;
	if (row == 0)
		content->enqueued_at = pulsar_outbox_time(scan);
	content->large |= content->bytes - before > (int64) PULSAR_LARGE_ROW;
	content->row_starts[row + 1] = content->row_starts[row] + pulsar_outbox_count(scan);
	content->nrows++;
}

/* Returns an array with each message's schema, or NULL if no row has a schema. */
static const PulsarRegistration **
schemas_by_message(const Content *content)
{
	const PulsarRegistration **schemas;

	if (content->schemas == NULL)
		return NULL;
	schemas = palloc(content->row_starts[content->nrows] * sizeof(PulsarRegistration *));
	for (int row = 0; row < content->nrows; row++)
	{
		for (int i = content->row_starts[row]; i < content->row_starts[row + 1]; i++)
			schemas[i] = content->schemas[row];
	}
	return schemas;
}

/* Builds a shipment from the content, and frees the content's messages. */
static PulsarShipment *
create_shipment(const PulsarClaim *claim, const XLogRecPtr *rows, Content *content)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar shipment", ALLOCSET_START_SMALL_SIZES);
	PulsarShipment *shipment = MemoryContextAllocZero(context, sizeof(PulsarShipment));
	int nrows = content->nrows;

	shipment->context = context;
	shipment->claim = *claim;
	shipment->claim.producer_name = MemoryContextStrdup(context, claim->producer_name);
	shipment->claim.nrows = nrows;
	shipment->claim.rows = copy_to(context, rows, nrows * sizeof(XLogRecPtr));
	shipment->row_starts = copy_to(context, content->row_starts, (nrows + 1) * sizeof(int));
	if (content->batches != NIL)
		shipment->entry_set = pulsar_wrap_batches(
			claim, content->batches, content->row_starts[nrows], content->enqueued_at, context);
	else
		shipment->entry_set = pulsar_build_entries(
			claim, pulsar_bytes_of(&content->messages), content->row_starts[nrows],
			schemas_by_message(content), content->enqueued_at, context);
	shipment->bytes = (int64) MemoryContextMemAllocated(context, false);
	shipment->large = content->large;
	pfree(content->messages.data);
	return shipment;
}

bool
pulsar_row_is_claimed(const List *shipments, PulsarOutboxKey key)
{
	ListCell *cell;

	foreach(cell, shipments)
	{
		if (pulsar_claim_find_row(&((PulsarShipment *) lfirst(cell))->claim, key) >= 0)
			return true;
	}
	return false;
}

/* Returns the size in bytes at which a shipment takes no further row. */
static int
full_size(const PulsarClaim *claim_template)
{
	int least = claim_template->batching == PULSAR_BATCH_BY_KEY ? FULL_BYTES_BY_KEY : FULL_BYTES;
	int spread = Min(claim_template->partitions, MAX_FILLED_PARTITIONS) * FULL_BYTES_PER_PARTITION;

	return Max(Max(least, spread), claim_template->batch_bytes);
}

PulsarShipment *
pulsar_shipment_gather(PulsarUnclaimedRows *unclaimed, const PulsarClaim *claim_template)
{
	int full_bytes = full_size(claim_template);
	Content content = empty_content(FULL_ROWS, unclaimed->room, unclaimed->schema_versions);
	XLogRecPtr rows[FULL_ROWS];
	PulsarClaim claim = *claim_template;
	PulsarShipment *shipment;
	PulsarScan scan;
	bool full = false;
	bool found;

	content.unclaimed = unclaimed;
	content.convertible_ok = unclaimed->schemaless;
	if (strcmp(unclaimed->ref.server, PULSAR_EMBEDDED) == 0 && claim.partitions <= 1 &&
		claim.batching == PULSAR_BATCH_ORDERED && claim.compression == PULSAR_CODEC_LZ4)
		content.batch_limits = claim_template;
	pulsar_outbox_open(&scan, unclaimed->ref, AccessShareLock);
	for (found = pulsar_outbox_seek(&scan, unclaimed->from); found;
		 found = pulsar_outbox_step(&scan))
	{
		PulsarOutboxKey key = pulsar_outbox_key(&scan);
		int row = content.nrows;

		Assert(!pulsar_outbox_key_precedes(key, unclaimed->from));
		if (pulsar_row_is_claimed(unclaimed->shipments, key))
			continue;
		if (pulsar_outbox_key_is_held(key))
			break;
		full = row == FULL_ROWS || content.bytes >= full_bytes ||
			   (row > 0 && key.generation != claim.generation);
		if (full || !pulsar_outbox_row_shippable(unclaimed->discovered, &scan))
			break;
		if (pulsar_outbox_must_move(key, PULSAR_ROW_CONTINUED))
		{
			content.met_publisher = pulsar_outbox_has_publisher(&scan);
			unclaimed->met_continued = !content.met_publisher;
			break;
		}
		read_row(&scan, &content);
		if (content.nrows == row)
			break;
		claim.generation = key.generation;
		rows[row] = key.lsn;
	}
	unclaimed->from = found ? pulsar_outbox_key(&scan) : PULSAR_OUTBOX_END;
	unclaimed->met_convertible = content.met_convertible;
	unclaimed->met_publisher = content.met_publisher;
	pulsar_scan_close(&scan);

	if (content.nrows == 0)
		return NULL;
	shipment = create_shipment(&claim, rows, &content);
	shipment->full = full || content.met_other_form;
	return shipment;
}

TimestampTz
pulsar_partial_batch_since(const PulsarUnclaimedRows *unclaimed, const PulsarClaim *claim_template)
{
	TimestampTz since = 0;
	int64 messages = 0;
	int64 bytes = 0;
	int rows = 0;
	bool full = false;
	PulsarScan scan;

	pulsar_outbox_open(&scan, unclaimed->ref, AccessShareLock);
	for (bool found = pulsar_outbox_seek(&scan, unclaimed->from); found && !full;
		 found = pulsar_outbox_step(&scan))
	{
		if (pulsar_row_is_claimed(unclaimed->shipments, pulsar_outbox_key(&scan)))
			continue;
		if (pulsar_outbox_key_is_held(pulsar_outbox_key(&scan)))
			break;
		if (rows++ == 0)
			since = pulsar_outbox_time(&scan);
		messages += pulsar_outbox_count(&scan);
		bytes += pulsar_outbox_size(&scan);
		full = rows == FULL_ROWS || messages >= claim_template->batch_messages ||
			   bytes >= claim_template->batch_bytes;
	}
	pulsar_scan_close(&scan);
	return full ? 0 : since;
}

PulsarShipment *
pulsar_shipment_load(PulsarTopicRef ref, const PulsarClaim *claim, int64 room,
					 PulsarSchemaVersions *schema_versions)
{
	Content content = empty_content(claim->nrows, room, schema_versions);
	PulsarShipment *shipment;
	ListCell *cell;

	pulsar_claim_visit_rows(ref, claim, AccessShareLock, read_row, &content);
	if (content.nrows < claim->nrows)
		return NULL;
	shipment = create_shipment(claim, claim->rows, &content);
	foreach(cell, shipment->entry_set.entries)

		/* Any entry of a stored claim may have been sent before. */
		((PulsarPendingEntry *) lfirst(cell))->send.attempted = true;
	return shipment;
}

bool
pulsar_may_use_producer_name(const List *shipments, const char *name)
{
	return shipments == NIL ||
		   strcmp(((PulsarShipment *) llast(shipments))->claim.producer_name, name) == 0;
}

bool
pulsar_shipment_finished(const PulsarShipment *shipment, bool or_rejected)
{
	const List *entries = shipment->entry_set.entries;

	/* Go backwards, since the last entry is the likeliest to be unfinished. */
	for (int i = list_length(entries) - 1; i >= 0; i--)
	{
		PulsarSendState state = ((PulsarPendingEntry *) list_nth(entries, i))->send.state;

		if (state != PULSAR_SEND_STORED && !(or_rejected && state == PULSAR_SEND_REJECTED))
			return false;
	}
	return true;
}

void
pulsar_shipment_mark_stored(PulsarShipment *shipment)
{
	ListCell *cell;

	foreach(cell, shipment->entry_set.entries)
		((PulsarPendingEntry *) lfirst(cell))->send.state = PULSAR_SEND_STORED;
	shipment->dispatched = true;
}

/* The argument of the callbacks of pulsar_shipment_delete_stored(). */
typedef struct DeleteState
{
	const PulsarShipment *shipment;
	bool transactional;
	int row; /* the number of the next row to visit */
	int stored;
} DeleteState;

/* A PulsarSendResultCallback.  The row of a send waiter holds exactly one message. */
static bool
get_send_result(PulsarOutboxKey key, PulsarSendResult *result, const void *arg)
{
	const DeleteState *deletion = arg;
	const PulsarShipment *shipment = deletion->shipment;
	int row = pulsar_claim_find_row(&shipment->claim, key);
	PulsarMessageLocation location;

	if (row < 0)
		return false;
	location = shipment->entry_set.locations[shipment->row_starts[row]];
	*result = (PulsarSendResult){.shipped = true,
								 .transactional = deletion->transactional,
								 .ledger = location.entry->send.ledger,
								 .entry = location.entry->send.id,
								 .partition = pulsar_partition_at(shipment->claim.partitions,
																  location.entry->partition_index),
								 .batch_index = location.batch_index};
	return pulsar_message_is_stored(location);
}

/* Rewrites the scan's row with only its "unstored" messages that the log has not stored. */
static void
keep_unstored(PulsarScan *scan, const PulsarMessageLocation *locations, int unstored)
{
	PulsarOutboxKey key = pulsar_outbox_key(scan);
	StringInfoData all;
	StringInfoData kept;
	PulsarMessage message;

	initStringInfo(&all);
	initStringInfo(&kept);
	pulsar_outbox_read(scan, &all);
	for (PulsarBytes rest = pulsar_bytes_of(&all); pulsar_message_take(&rest, &message) == NULL;)
	{
		if (!pulsar_message_is_stored(*locations++))
			pulsar_message_append(&kept, &message);
	}
	if (pulsar_outbox_must_move(key, PULSAR_ROW_INSEPARABLE))
		key.generation = PULSAR_OUTBOX_FRONT.generation;
	pulsar_outbox_replace(scan, key.generation, unstored, pulsar_bytes_of(&kept),
						  pulsar_outbox_encoding(scan));
	pfree(all.data);
	pfree(kept.data);
}

static void
delete_stored_from_row(PulsarScan *scan, void *arg)
{
	DeleteState *deletion = arg;
	const int *start = &deletion->shipment->row_starts[deletion->row++];
	const PulsarMessageLocation *locations = &deletion->shipment->entry_set.locations[start[0]];
	int count = start[1] - start[0];
	int stored = 0;

	for (int i = 0; i < count; i++)
		stored += pulsar_message_is_stored(locations[i]);
	if (stored == count)
		pulsar_scan_delete(scan);
	else if (stored > 0)
		keep_unstored(scan, locations, count - stored);
	deletion->stored += stored;
}

int
pulsar_shipment_delete_stored(PulsarTopicState *state, const PulsarShipment *shipment,
							  bool transactional)
{
	DeleteState deletion = {.shipment = shipment, .transactional = transactional};

	Assert(pulsar_shipment_finished(shipment, true));
	pulsar_claim_visit_rows(pulsar_topic_state_ref(state), &shipment->claim, RowExclusiveLock,
							delete_stored_from_row, &deletion);
	pulsar_send_waiters_set_results(state, get_send_result, &deletion);
	return deletion.stored;
}
