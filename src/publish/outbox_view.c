/*
 * outbox_view.c
 *	  The functions behind the views pulsar.outbox and pulsar.pending.
 *
 * Both list outbox rows: the first those that are committed, and the second this transaction's own,
 * once it has written the messages that were still in memory.  So savepoints need no care here.
 * The first reads under its query's snapshot, so a staged row that is being merged is listed once.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "publish/pending.h"
#include "row/row_builder.h"
#include "session/xact.h"
#include "tables/outbox.h"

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

/* Where to read next: one row of this transaction's, or committed rows up to the next place. */
typedef struct Place
{
	PulsarTopicRef ref;
	PulsarOutboxKey key;
	const PulsarOutboxRow *staged; /* the row at "key", until it is read; or NULL */
} Place;

/*
 * The state between calls.  It holds one outbox row at a time and keeps no scan open, so a query
 * can stop early without any cleanup.
 */
typedef struct Listing
{
	PulsarRowBuilder *builder;
	bool own;
	List *places;
	int next_place;

	/* The row that is being listed. */
	PulsarTopicRef ref;
	bool readable;
	TimestampTz enqueued_at;
	StringInfoData packed;
	PulsarBytes rest;
} Listing;

/* Leaves out the topics on which the user has no privilege. */
static void
add_place(Listing *listing, Place place)
{
	if (pulsar_may_use(pulsar_right(PULSAR_ANY_PRIVILEGE),
					   (PulsarSubscriptionRef){place.ref, NULL}))
		listing->places =
			lappend(listing->places, memcpy(palloc(sizeof(place)), &place, sizeof(place)));
}

static void
visit_row(PulsarTopicRef ref, PulsarOutboxKey key, void *arg)
{
	add_place(arg, (Place){ref, key});
}

static int
compare_places(const ListCell *a, const ListCell *b)
{
	const Place *first = lfirst(a);
	const Place *second = lfirst(b);

	return pulsar_outbox_compare(first->ref, first->key, second->ref, second->key);
}

/*
 * This transaction's rows are all found at the start, so a query that publishes what it reads comes
 * to an end.
 */
static Listing *
begin_listing(TupleDesc desc, bool own)
{
	static PulsarColumn columns[] = {
		{OUT_KEY + 1, PULSAR_COLUMN_KEY, "key"},
		{OUT_PROPERTIES + 1, PULSAR_COLUMN_PROPERTIES, "properties"},
		{OUT_PAYLOAD + 1, PULSAR_COLUMN_PAYLOAD, "payload", .binary = true}};
	Listing *listing = palloc0(sizeof(Listing));

	pulsar_xact_join();
	listing->builder = pulsar_row_builder(&(PulsarTableDefinition){.desc = desc},
										  list_make3(&columns[0], &columns[1], &columns[2]),
										  PULSAR_DECODE_TOLERANT);
	listing->own = own;
	initStringInfo(&listing->packed);
	if (own)
	{
		pulsar_pending_write();
		CommandCounterIncrement();
		pulsar_outbox_visit_own(visit_row, listing);
	}
	else
	{
		ListCell *cell;

		pulsar_outbox_visit_topics(GetActiveSnapshot(), visit_row, listing);
		foreach(cell, pulsar_staged_rows(GetActiveSnapshot()))
		{
			const PulsarOutboxRow *row = lfirst(cell);

			add_place(listing, (Place){row->ref, row->key, row});
		}
	}
	list_sort(listing->places, compare_places);
	return listing;
}

/* Whether the current place covers the row of its topic at "key", which is not before it. */
static bool
covers(const Listing *listing, PulsarOutboxKey key)
{
	const Place *place = list_nth(listing->places, listing->next_place);
	const Place *next;

	if (listing->own)
		return !pulsar_outbox_key_precedes(place->key, key);
	if (listing->next_place + 1 == list_length(listing->places))
		return true;
	next = list_nth(listing->places, listing->next_place + 1);
	return pulsar_outbox_compare(place->ref, key, next->ref, next->key) < 0;
}

/*
 * Reads the place's next row, unless it belongs to the other view.  Returns false if it has none.
 */
static bool
read_row(Listing *listing, Place *place)
{
	PulsarScan scan;
	bool found;

	if (place->staged)
	{
		pulsar_outbox_data_read(place->staged->data, &listing->packed);
		listing->enqueued_at = place->staged->enqueued_at;
		place->staged = NULL;
		return true;
	}
	pulsar_outbox_open(&scan, place->ref, AccessShareLock);
	scan.snapshot = listing->own ? NULL : GetActiveSnapshot();
	found = pulsar_outbox_seek(&scan, place->key) && covers(listing, pulsar_outbox_key(&scan));
	if (found)
	{
		if (pulsar_outbox_row_is_own(&scan) == listing->own)
			pulsar_outbox_read(&scan, &listing->packed);
		listing->enqueued_at = pulsar_outbox_time(&scan);
		place->key = pulsar_outbox_key(&scan);
		place->key.lsn++;
	}
	pulsar_scan_close(&scan);
	return found;
}

static void
load_row(Listing *listing)
{
	Place *place = list_nth(listing->places, listing->next_place);

	resetStringInfo(&listing->packed);
	if (!read_row(listing, place) || listing->own)
		listing->next_place++;

	listing->ref = place->ref;
	listing->rest = pulsar_bytes_of(&listing->packed);
	listing->readable =
		pulsar_may_use(pulsar_right(PULSAR_READ), (PulsarSubscriptionRef){place->ref, NULL});
}

/* Returns the next message as a tuple.  Its content is NULL unless the user may read the topic. */
static Datum
next_message(Listing *listing, TupleDesc desc)
{
	const PulsarTopicRef *ref = &listing->ref;
	Datum values[OUT_COLUMNS] = {CStringGetTextDatum(ref->server), CStringGetTextDatum(ref->topic),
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

static Datum
list_messages(FunctionCallInfo fcinfo, bool own)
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
		call->user_fctx = begin_listing(BlessTupleDesc(call->tuple_desc), own);
		MemoryContextSwitchTo(caller);
	}
	call = SRF_PERCALL_SETUP();
	listing = call->user_fctx;

	while (listing->rest.size == 0 && listing->next_place < list_length(listing->places))
	{
		CHECK_FOR_INTERRUPTS();
		load_row(listing);
	}
	if (listing->rest.size == 0)
		SRF_RETURN_DONE(call);
	SRF_RETURN_NEXT(call, next_message(listing, call->tuple_desc));
}

PG_FUNCTION_INFO_V1(pulsar_outbox);

Datum
pulsar_outbox(PG_FUNCTION_ARGS)
{
	return list_messages(fcinfo, false);
}

PG_FUNCTION_INFO_V1(pulsar_pending);

Datum
pulsar_pending(PG_FUNCTION_ARGS)
{
	return list_messages(fcinfo, true);
}
