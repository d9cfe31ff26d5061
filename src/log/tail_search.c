/*
 * tail_search.c
 *	  Finding out which of a producer's entries a partition on a cluster has stored.
 *
 * A producer's sequence ids ascend in a partition.  So we read backward from the end, in windows of
 * doubling width, until we meet an id as low as the first in doubt, or the start of the tail, or so
 * many of its entries that it must have had receipts for all the earlier ones.  Only metadata is
 * looked at, which is the same for batches, chunks and encrypted entries.  No time is used, since
 * publish times come from other producers' clocks.
 *
 * All reading is done by readers, which leave nothing on the topic and hold nothing back from
 * trimming.  A "probe" is one that reads nothing: the broker tells it where the partition ends, and
 * which entry precedes its start.
 *
 * A reader is not given markers, nor what an entry filter rejects for it.  Those leave gaps in the
 * entry ids, and only the REST API can show what they are.
 */
#include "postgres.h"

#include "log/log.h"
#include "log/tail_search.h"
#include "wire/frame.h"

#define FIRST_WIDTH 8
#define MAX_WIDTH (1024 * 1024)
#define PREFETCH_BYTES (1024 * 1024)
#define ENTRIES_PER_POLL 1000
#define ASK_MS 50
#define LOCATE_ATTEMPTS 3
#define MAX_FETCHED 10000

/* A producer sends nothing after a refusal.  The margin is for answers that overtake each other. */
#define CONCLUSIVE_ENTRIES (PULSAR_MAX_IN_FLIGHT * INT64CONST(2))

static PulsarClient *
client_of(const PulsarTailSearch *search)
{
	return search->topic->base.log->client;
}

static PulsarPosition
id_position(int64 sequence_id)
{
	return pulsar_entry_start(0, sequence_id);
}

static void
close_readers(PulsarTailSearch *search)
{
	if (search->probe)
		pulsar_consumer_close(search->probe);
	if (search->reader)
		search->reader->close(search->reader);
	if (search->rest)
		pulsar_rest_free(search->rest);
	search->rest = NULL;
	search->probe = NULL;
	search->reader = NULL;
	pulsar_clear_error(&search->error);
}

static void
go_to(PulsarTailSearch *search, PulsarSearchStep step)
{
	close_readers(search);
	search->step = step;
}

/* Notes a reader's error, if it has one.  A refusal ends the search. */
static void
note_error(PulsarTailSearch *search, const PulsarError *error)
{
	search->error = *error;
	if (!pulsar_is_reader_refusal(error))
		return;
	search->refusal = *error;
	search->incomplete = true;
	go_to(search, PULSAR_SEARCH_DONE);
}

/* Polled.  Gets the cursor stats of a probe that starts at "start". */
static bool
poll_probe(PulsarTailSearch *search, PulsarPosition start, PulsarCursorStats *stats)
{
	if (search->probe == NULL)
		search->probe = pulsar_broker_partition_consumer(search->topic, search->partition,
														 (PulsarConsumerOptions){.start = start});
	if (pulsar_consumer_poll(search->probe) && pulsar_consumer_cursor_stats(search->probe, stats))
		return true;
	note_error(search, &search->probe->handle.error);
	return false;
}

static bool
find_end(PulsarTailSearch *search, PulsarPosition *end)
{
	PulsarCursorStats stats;

	if (!poll_probe(search, PULSAR_FIRST_POSITION, &stats))
		return false;

	/* A partition that holds nothing reports no end, but its floor is where it will go on. */
	*end = pulsar_later(stats.end, stats.floor);
	return true;
}

/* A topic that cannot be read at present may still take entries, so this does not try for long. */
bool
pulsar_tail_search_locate_end(PulsarTailSearch *search, PulsarPosition *end)
{
	*end = PULSAR_FIRST_POSITION;
	return find_end(search, end) || search->probe == NULL /* refused */ ||
		   search->probe->handle.backoff.failures >= LOCATE_ATTEMPTS;
}

/* Notes an entry that ends at "end", if it is the producer's. */
static void
note_entry(PulsarTailSearch *search, PulsarBytes producer_name, int64 sequence_id, int64 count,
		   PulsarPosition end)
{
	if (sequence_id < 0 || count <= 0 || sequence_id >= PG_INT64_MAX - count ||
		!pulsar_same_bytes(producer_name, pulsar_bytes(search->producer_name,
													   (int) strlen(search->producer_name))))
		return;
	search->own_entries += !pulsar_tail_search_has(search, sequence_id);
	pulsar_ranges_add(&search->found, id_position(sequence_id), id_position(sequence_id + count));
	search->anchored |= sequence_id <= search->first_id;
	search->own_end = pulsar_later(search->own_end, end);
}

/* Notes that the reader has come to "position" without being given anything more. */
static void
note_gap(PulsarTailSearch *search, PulsarPosition position)
{
	PulsarPosition end = pulsar_earlier(position, search->window.end);
	PulsarPosition start = pulsar_later(search->next, pulsar_entry_start(end.ledger, 0));

	if (pulsar_before(start, end))
		pulsar_ranges_add(&search->hidden, start, end);
}

static void
examine(PulsarTailSearch *search, const PulsarEntry *entry)
{
	PulsarEntryReader reader;
	const char *problem = pulsar_entry_open_metadata(&reader, entry->data);
	Pulsar__Metadata *metadata = reader.metadata;

	search->incomplete |= entry->data.size == 0;
	if (problem == NULL)
		note_entry(search, pulsar_protobuf_bytes(true, metadata->producer_name),
				   metadata->sequence_id, reader.count, search->next);
	if (metadata)
		pulsar__metadata__free_unpacked(metadata, &pulsar_protobuf_allocator);
}

/* Polled.  Examines every entry of the window. */
static bool
read_window(PulsarTailSearch *search)
{
	PulsarReader *reader = search->reader;

	if (reader == NULL)
	{
		search->next = search->window.start;
		reader = search->reader = pulsar_broker_open_reader(
			&search->topic->base, search->partition,
			(PulsarReaderOptions){
				.start = search->window.start, .unjoined = true, .skips_delayed = true});
	}

	for (int i = 0; i < ENTRIES_PER_POLL; i++)
	{
		PulsarEntry *entry = reader->next(reader);
		bool withheld;

		if (entry == NULL)
		{
			reader->poll(reader, PREFETCH_BYTES);
			entry = reader->next(reader);
		}

		/* A reader that may not be given delayed messages says so, in one of two ways. */
		withheld = reader->error.sqlstate == ERRCODE_FEATURE_NOT_SUPPORTED;
		search->incomplete |= withheld || reader->skipped_delayed;
		if (entry == NULL && (reader->finished || withheld))
		{
			note_gap(search, search->window.end);
			return true;
		}
		if (entry == NULL)
		{
			note_error(search, &reader->error);
			return false;
		}
		search->progress_at = client_of(search)->now;
		note_gap(search, pulsar_entry_start(entry->ledger, entry->id));
		search->next = pulsar_entry_end(entry->ledger, entry->id);
		examine(search, entry);
		pfree(entry);
		if (!pulsar_before(search->next, search->window.end))
			return true;
	}
	pulsar_client_wake(client_of(search));
	return false;
}

/* Chooses the next step, when everything from "position" on has been read. */
static void
step_back(PulsarTailSearch *search, PulsarPosition position)
{
	search->window = (PulsarRange){position, position};
	if (!search->anchored && !search->exhaustive && search->own_entries >= CONCLUSIVE_ENTRIES)
	{
		pulsar_ranges_add(&search->found, id_position(0), pulsar_range(search->found, 0).start);
		search->anchored = true;
	}
	if (search->anchored || !pulsar_before(search->tail.start, position))
		go_to(search, PULSAR_SEARCH_FIND_FIRST);
	else if (position.entry == 0)
		go_to(search, PULSAR_SEARCH_FIND_LEDGER);
	else
	{
		search->window.start = pulsar_later(
			pulsar_entry_start(position.ledger, Max(position.entry - search->width, 0)),
			search->tail.start);
		search->width = Min(search->width * 2, MAX_WIDTH);
		go_to(search, PULSAR_SEARCH_READ_BACK);
	}
}

/*
 * Allows for trimming, given the partition's first position now.  A partition is trimmed from the
 * front, so if any of our entries is left, the ones that are gone were stored before it.
 */
static void
allow_for_trimming(PulsarTailSearch *search, PulsarPosition first)
{
	if (search->anchored)
		search->incomplete |= pulsar_before(search->window.start, first);
	else if (pulsar_before(search->tail.start, first) && search->found->count > 0)
		pulsar_ranges_add(&search->found, id_position(0), pulsar_range(search->found, 0).start);
	else if (pulsar_before(search->tail.start, first))
		search->incomplete |= search->tail.start.ledger >= 0;
}

void
pulsar_tail_search_begin(PulsarTailSearch *search, PulsarTail tail, int64 first_id)
{
	MemoryContext caller = MemoryContextSwitchTo(search->topic->base.log->context);

	pulsar_tail_search_reset(search);
	search->found = pulsar_ranges_create();
	search->hidden = pulsar_ranges_create();
	MemoryContextSwitchTo(caller);
	search->tail = tail;
	search->first_id = Max(first_id, tail.sequence_id);
	search->width = FIRST_WIDTH;
	search->own_end = search->ask_from = PULSAR_FIRST_POSITION;
	search->step = PULSAR_SEARCH_FIND_END;
}

/* Polled.  Does the current step of the backward search. */
static bool
advance_back(PulsarTailSearch *search)
{
	PulsarPosition start = search->window.start;
	PulsarCursorStats stats;

	if (search->step == PULSAR_SEARCH_FIND_END)
	{
		if (!find_end(search, &search->end))
			return false;

		/* A tail that starts past the end was located on another cluster. */
		if (pulsar_before(search->end, search->tail.start))
			search->tail.start = PULSAR_FIRST_POSITION;
		step_back(search, search->end);
	}
	else if (search->step == PULSAR_SEARCH_READ_BACK)
	{
		if (!read_window(search))
			return false;
		step_back(search, start);
	}
	else if (search->step == PULSAR_SEARCH_FIND_LEDGER)
	{
		if (!poll_probe(search, start, &stats))
			return false;
		if (pulsar_before(stats.floor, start))
			step_back(search, stats.floor);
		else
			go_to(search, PULSAR_SEARCH_FIND_FIRST);
	}
	else
	{
		if (!poll_probe(search, PULSAR_FIRST_POSITION, &stats))
			return false;
		allow_for_trimming(search, stats.floor);
		go_to(search, PULSAR_SEARCH_AWAIT_MARKER);
	}
	return true;
}

bool
pulsar_tail_search_back(PulsarTailSearch *search)
{
	Assert(search->step != PULSAR_SEARCH_NOT_BEGUN);
	while (search->step < PULSAR_SEARCH_AWAIT_MARKER && advance_back(search))
		continue;
	return search->step >= PULSAR_SEARCH_AWAIT_MARKER;
}

/*
 * Polled.  Another client's open transaction hides all that follows its first entry, and moves the
 * end that a broker reports back to there.  So we wait until the end has reached the marker, or the
 * broker has withheld the marker from a probe, which moves the probe's floor.
 */
static bool
await_marker(PulsarTailSearch *search, PulsarPosition marker)
{
	PulsarClient *client = client_of(search);
	PulsarCursorStats stats;

	if (!pulsar_client_due(client, search->ask_at) || !poll_probe(search, marker, &stats))
		return false;
	if (!pulsar_before(stats.end, marker) || pulsar_before(marker, stats.floor))
		return true;
	pulsar_consumer_flow(search->probe, 1, 1);
	search->ask_at = TimestampTzPlusMilliseconds(client->now, ASK_MS);
	return pulsar_client_due(client, search->ask_at);
}

bool
pulsar_tail_search_on(PulsarTailSearch *search, PulsarPosition marker)
{
	Assert(search->step >= PULSAR_SEARCH_AWAIT_MARKER);
	search->window = (PulsarRange){search->end, marker};
	if (search->step == PULSAR_SEARCH_AWAIT_MARKER && !pulsar_before(search->end, marker))
		go_to(search, PULSAR_SEARCH_DONE);
	if (search->step == PULSAR_SEARCH_AWAIT_MARKER && await_marker(search, marker))
		go_to(search, PULSAR_SEARCH_READ_ON);
	if (search->step == PULSAR_SEARCH_READ_ON && read_window(search))
		go_to(search, PULSAR_SEARCH_DONE);
	return search->step == PULSAR_SEARCH_DONE;
}

static int64
header_number(const PulsarRest *rest, const char *name, int64 otherwise)
{
	const char *value = pulsar_http_header(rest->http, name);

	return value ? strtoll(value, NULL, 10) : otherwise;
}

/* Polled.  Examines an entry through the REST API, which no entry filter applies to. */
static bool
fetch_entry(PulsarTailSearch *search, PulsarPosition at)
{
	PulsarRest *rest = search->rest;
	const char *name;

	if (rest == NULL)
		rest = search->rest = pulsar_rest_start(
			client_of(search), "GET",
			pulsar_broker_rest_path(
				search->topic, search->partition,
				psprintf("/ledger/%lld/entry/%lld", (long long) at.ledger, (long long) at.entry)),
			NULL);
	if (!rest->done)
		return false;
	name = pulsar_failed(&rest->error) ? NULL
									   : pulsar_http_header(rest->http, "X-Pulsar-producer-name");
	if (name)
		note_entry(search, pulsar_bytes(name, (int) strlen(name)),
				   header_number(rest, "X-Pulsar-sequence-id", -1),
				   header_number(rest, "X-Pulsar-num-batch-message", 1),
				   pulsar_entry_end(at.ledger, at.entry));
	search->unexplained |= name == NULL;
	search->progress_at = client_of(search)->now;
	close_readers(search);
	return true;
}

bool
pulsar_tail_search_hidden(PulsarTailSearch *search, int64 missing_id)
{
	const PulsarRanges *hidden = search->hidden;
	int index;

	if (search->ask_from.ledger < 0 && missing_id > pulsar_tail_search_highest(search))
		search->ask_from = search->own_end;
	while (!search->unexplained &&
		   (index = pulsar_ranges_search(hidden, search->ask_from)) < hidden->count)
	{
		PulsarPosition at = pulsar_later(pulsar_range(hidden, index).start, search->ask_from);

		search->unexplained =
			client_of(search)->server->admin_url == NULL || search->asked >= MAX_FETCHED;
		if (!search->unexplained && !fetch_entry(search, at))
			return false;
		search->ask_from = pulsar_entry_end(at.ledger, at.entry);
		search->asked++;
	}
	return true;
}

PulsarPosition
pulsar_tail_search_narrow(const PulsarTailSearch *search, PulsarTail tail)
{
	if (search->step != PULSAR_SEARCH_AWAIT_MARKER || search->incomplete ||
		search->hidden->count > 0 || pulsar_tail_search_highest(search) >= tail.sequence_id)
		return tail.start;
	return pulsar_later(tail.start, search->end);
}

bool
pulsar_tail_search_has(const PulsarTailSearch *search, int64 sequence_id)
{
	return pulsar_ranges_cover(search->found, id_position(sequence_id),
							   id_position(sequence_id + 1));
}

int64
pulsar_tail_search_highest(const PulsarTailSearch *search)
{
	int count = search->found ? search->found->count : 0;

	return count > 0 ? pulsar_range(search->found, count - 1).end.entry - 1 : -1;
}

void
pulsar_tail_search_reset(PulsarTailSearch *search)
{
	close_readers(search);
	if (search->found)
	{
		pfree(search->found);
		pfree(search->hidden);
	}
	*search = (PulsarTailSearch){.topic = search->topic,
								 .partition = search->partition,
								 .producer_name = search->producer_name,
								 .progress_at = search->progress_at};
}
