/*
 * outbox.c
 *	  The limit on the size of the outbox, and the messages of the view pulsar.outbox.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "api/outbox.h"
#include "api/row.h"
#include "api/xact.h"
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

enum
{
	OUT_SERVER,
	OUT_TOPIC,
	OUT_KEY,
	OUT_PROPERTIES,
	OUT_PAYLOAD,
	OUT_ENQUEUED_AT,
	OUT_COLUMNS
};

/* It holds one row at a time and keeps no scan open, so a query can stop anywhere at no cost. */
typedef struct Listing
{
	PulsarRowBuilder *builder;
	List *places; /* the first is the present one */
	bool readable;
	PulsarOutboxKey next;
	TimestampTz enqueued_at;
	StringInfoData packed;
	PulsarBytes rest;
} Listing;

static void
add_place(PulsarPlace place, PulsarOutboxKey key, void *arg)
{
	Listing *listing = arg;

	if (pulsar_may_use(pulsar_right(PULSAR_ANY_PRIVILEGE), (PulsarSubscriptionName){place, NULL}))
		listing->places =
			lappend(listing->places, memcpy(palloc(sizeof(place)), &place, sizeof(place)));
}

static Listing *
begin_listing(TupleDesc desc)
{
	static PulsarColumn columns[] = {{OUT_KEY + 1, PULSAR_KEY, "key"},
									 {OUT_PROPERTIES + 1, PULSAR_PROPERTIES, "properties"},
									 {OUT_PAYLOAD + 1, PULSAR_PAYLOAD, "payload", .binary = true}};
	Listing *listing = palloc0(sizeof(Listing));

	pulsar_xact_join();
	listing->builder =
		pulsar_row_builder(&(PulsarDefinition){.desc = desc},
						   list_make3(&columns[0], &columns[1], &columns[2]), PULSAR_TOLERANT);
	listing->next = PULSAR_OUTBOX_START;
	initStringInfo(&listing->packed);
	pulsar_outbox_visit_topics(add_place, listing);
	return listing;
}

static void
load_row(Listing *listing)
{
	PulsarPlace place = *(PulsarPlace *) linitial(listing->places);
	PulsarScan scan;

	resetStringInfo(&listing->packed);
	pulsar_outbox_open(&scan, place, AccessShareLock);
	if (pulsar_outbox_seek(&scan, listing->next))
	{
		pulsar_outbox_read(&scan, &listing->packed);
		listing->enqueued_at = pulsar_outbox_time(&scan);
		listing->next = pulsar_outbox_key(&scan);
		listing->next.lsn++;
	}
	else
	{
		listing->places = list_delete_first(listing->places);
		listing->next = PULSAR_OUTBOX_START;
	}
	pulsar_scan_close(&scan);
	listing->rest = pulsar_bytes_of(&listing->packed);
	listing->readable =
		pulsar_may_use(pulsar_right(PULSAR_READ), (PulsarSubscriptionName){place, NULL});
}

static Datum
next_message(Listing *listing, TupleDesc desc)
{
	const PulsarPlace *place = linitial(listing->places);
	Datum values[OUT_COLUMNS] = {CStringGetTextDatum(place->server),
								 CStringGetTextDatum(place->topic),
								 [OUT_ENQUEUED_AT] = TimestampTzGetDatum(listing->enqueued_at)};
	bool nulls[OUT_COLUMNS] = {[OUT_KEY] = true, [OUT_PROPERTIES] = true, [OUT_PAYLOAD] = true};
	PulsarReceived received = {0};
	const char *problem = pulsar_message_take(&listing->rest, &received.message);

	if (problem)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("could not read a row of the outbox: %s", problem));
	if (listing->readable)
		pulsar_build_row(listing->builder, &received, values, nulls);
	return HeapTupleGetDatum(heap_form_tuple(desc, values, nulls));
}

PG_FUNCTION_INFO_V1(pulsar_outbox);

Datum
pulsar_outbox(PG_FUNCTION_ARGS)
{
	FuncCallContext *call;
	Listing *listing;

	if (SRF_IS_FIRSTCALL())
	{
		MemoryContext caller;

		call = SRF_FIRSTCALL_INIT();
		caller = MemoryContextSwitchTo(call->multi_call_memory_ctx);
		if (get_call_result_type(fcinfo, NULL, &call->tuple_desc) != TYPEFUNC_COMPOSITE)
			elog(ERROR, "return type must be a row type");
		call->user_fctx = begin_listing(BlessTupleDesc(call->tuple_desc));
		MemoryContextSwitchTo(caller);
	}
	call = SRF_PERCALL_SETUP();
	listing = call->user_fctx;

	while (listing->rest.size == 0 && listing->places != NIL)
		load_row(listing);
	if (listing->places == NIL)
		SRF_RETURN_DONE(call);
	SRF_RETURN_NEXT(call, next_message(listing, call->tuple_desc));
}
