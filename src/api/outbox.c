/*
 * outbox.c
 *	  The limit on the size of the outbox, and the messages of the view pulsar.outbox.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "api/outbox.h"
#include "api/row.h"
#include "store/settings.h"
#include "store/shared.h"

/* A full outbox is measured again after this many times as long as measuring took. */
#define MEASURE_DUTY 10

/* The shared count only rises, so the table is measured whenever that passes the limit. */
static bool
is_full(int64 limit)
{
	PulsarDatabase *database = pulsar_database;
	uint64 counted = pg_atomic_read_u64(&database->outbox_bytes);
	TimestampTz start;
	int64 bytes;

	if (counted <= (uint64) limit)
		return false;
	start = GetCurrentTimestamp();
	if (start < (TimestampTz) pg_atomic_read_u64(&database->outbox_full_until))
		return true;

	bytes = pulsar_outbox_measure(limit);
	if (bytes > limit)
		pg_atomic_write_u64(&database->outbox_full_until,
							start + (GetCurrentTimestamp() - start) * MEASURE_DUTY);
	else
	{
		uint64 now = pg_atomic_read_u64(&database->outbox_bytes);

		/* It falls only if another has measured meanwhile. */
		if (now >= counted)
			(void) pg_atomic_compare_exchange_u64(&database->outbox_bytes, &now,
												  bytes + (now - counted));
	}
	return bytes > limit;
}

void
pulsar_check_outbox_room(void)
{
	if (pulsar_max_outbox_size >= 0 && is_full((int64) pulsar_max_outbox_size * 1024))
		ereport(
			ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED), errmsg("the outbox is full"),
			errdetail("Its unsent messages take more than pulsar.max_outbox_size, which is %d kB.",
					  pulsar_max_outbox_size),
			errhint("See pulsar.status for what holds them up."));
}

PG_FUNCTION_INFO_V1(pulsar_outbox_messages);

/* A row's data to its messages, in columns that are named as those of pulsar.message. */
Datum
pulsar_outbox_messages(PG_FUNCTION_ARGS)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar row", ALLOCSET_DEFAULT_SIZES);
	ReturnSetInfo *call = (ReturnSetInfo *) fcinfo->resultinfo;
	PulsarReceived received = {0};
	PulsarDefinition *definition;
	PulsarRowBuilder *builder;
	MemoryContext caller;
	StringInfoData packed;
	Datum *values;
	bool *nulls;

	InitMaterializedSRF(fcinfo, 0);
	definition = pulsar_message_definition(call->setDesc);
	builder = pulsar_row_builder(definition, definition->columns, PULSAR_TOLERANT);
	values = palloc(call->setDesc->natts * sizeof(Datum));
	nulls = palloc(call->setDesc->natts * sizeof(bool));
	initStringInfo(&packed);
	pulsar_outbox_decode(PG_GETARG_DATUM(0), &packed);

	caller = MemoryContextSwitchTo(context);
	for (PulsarBytes rest = pulsar_bytes_of(&packed); rest.size > 0; MemoryContextReset(context))
	{
		const char *problem = pulsar_message_take(&rest, &received.message);

		if (problem)
			ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
					errmsg("could not read a row of the outbox: %s", problem));
		pulsar_build_row(builder, &received, values, nulls);
		tuplestore_putvalues(call->setResult, call->setDesc, values, nulls);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return (Datum) 0;
}
