/*
 * late_schema.c
 *	  Converting outbox rows of JSON or text that predate our knowing their topic's schema.
 *
 * A row is rewritten in the table before it is claimed.  It keeps its key, and so its place in the
 * order.  And a claim's entries still depend only on the claim and its rows, so a resend is
 * identical whatever becomes of the topic's schema.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "ipc/worker_xact.h"
#include "log/conversion.h"
#include "log/packed_schema.h"
#include "worker/shipper/late_schema.h"
#include "worker/shipper/merging.h"

/* One call reads no further row once it has reached these sizes, so that the worker stays alert. */
#define MAX_BYTES (1024 * 1024)
#define MAX_ROWS 2000

/* Appends the converted messages to "out".  Returns false if all of them turn out to be bytes. */
static bool
convert_messages(PulsarBytes messages, PulsarBodyKind kind, const PulsarSchema *schema,
				 StringInfo out)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar conversion", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool converted = false;

	while (messages.size > 0)
	{
		PulsarBodyKind own_kind = kind;
		PulsarMessage message;
		const char *problem = pulsar_message_take(&messages, &message);

		if (problem)
			ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
					errmsg("could not read a message in the outbox: %s", problem));
		if (kind == PULSAR_BODY_UNKNOWN)
			own_kind = pulsar_body_guess_kind(schema, message.payload.data, message.payload.size);
		if (own_kind != PULSAR_BODY_BYTES)
		{
			pulsar_message_convert(&message, own_kind, schema);
			converted = true;
		}
		pulsar_message_append(out, &message);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return converted;
}

/*
 * Rewrites the scan's row.  If it does not fit the schema, returns false and sets "error".  That
 * needs no subtransaction, since conversion holds no resource but memory.
 */
static bool
convert_row(PulsarScan *scan, PulsarBodyKind kind, PulsarBytes packed, const PulsarSchema *schema,
			PulsarError *error)
{
	MemoryContext caller = CurrentMemoryContext;
	StringInfo messages = makeStringInfo();
	StringInfo converted = makeStringInfo();
	volatile bool has_schema = false;

	pulsar_outbox_read(scan, messages);
	PG_TRY();
	{
		has_schema = convert_messages(pulsar_bytes_of(messages), kind, schema, converted);
	}
	PG_CATCH();
	{
		int sqlstate = geterrcode();

		if (ERRCODE_TO_CATEGORY(sqlstate) != ERRCODE_DATA_EXCEPTION &&
			sqlstate != ERRCODE_FEATURE_NOT_SUPPORTED)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		pulsar_set_permanent_error(
			error, ERRCODE_DATATYPE_MISMATCH,
			"a message in the outbox does not fit the topic's schema, so add "
			"a version that it fits, or redirect or discard the outbox: %s",
			CopyErrorData()->message);
		FlushErrorState();
	}
	PG_END_TRY();

	if (!pulsar_failed(error))
		pulsar_outbox_replace(scan, pulsar_outbox_key(scan).generation, pulsar_outbox_count(scan),
							  pulsar_bytes_of(converted),
							  has_schema ? (PulsarEncoding){.schema = packed}
										 : (PulsarEncoding){.kind = PULSAR_BODY_BYTES});
	pfree(messages->data);
	pfree(converted->data);
	return !pulsar_failed(error);
}

bool
pulsar_convert_unclaimed_rows(PulsarUnclaimedRows *unclaimed, PulsarBytes schema,
							  PulsarError *error)
{
	const PulsarSchema *parsed = pulsar_schema_parse(schema);
	int64 bytes = 0;
	int rows = 0;
	PulsarScan scan;

	pulsar_clear_error(error);
	pulsar_outbox_open(&scan, unclaimed->ref, RowExclusiveLock);
	for (bool found = pulsar_outbox_seek(&scan, unclaimed->from);
		 found && rows < MAX_ROWS && bytes < MAX_BYTES; found = pulsar_outbox_step(&scan))
	{
		PulsarEncoding encoding;

		if (pulsar_row_is_claimed(unclaimed->shipments, pulsar_outbox_key(&scan)))
			continue;
		encoding = pulsar_outbox_encoding(&scan);
		if (encoding.publisher.data)
			break;
		bytes += pulsar_outbox_size(&scan) + encoding.schema.size;
		if (pulsar_encoding_is_convertible(encoding) &&
			!convert_row(&scan, encoding.kind, schema, parsed, error))
		{
			/* The transactions that were merged before the one at fault must not wait with it. */
			if (rows == 0 && unclaimed->shipments == NIL && pulsar_unmerge_row(&scan))
			{
				unclaimed->from = PULSAR_OUTBOX_START;
				rows++;
			}
			break;
		}
		rows++;
	}
	pulsar_scan_close(&scan);
	pulsar_worker_xact_commit();
	return rows > 0 || !pulsar_failed(error);
}
