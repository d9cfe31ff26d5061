/*
 * resend.c
 *	  Deciding which entries a partition's writer must send again, and keeping the tail for that.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/memutils.h"

#include "base/clock.h"
#include "base/injection_point.h"
#include "ipc/wal.h"
#include "ipc/worker_xact.h"
#include "log/resend.h"
#include "tables/notice.h"
#include "wire/batch.h"

static PulsarTopicRef
topic_ref(const PulsarResend *resend)
{
	return pulsar_broker_topic_ref(resend->search.topic);
}

static bool
read_tail(const PulsarResend *resend, PulsarTail *tail)
{
	return pulsar_tail_read(topic_ref(resend), resend->search.partition, resend->producer->name,
							tail);
}

static void
store_tail(const PulsarResend *resend, PulsarTail tail)
{
	pulsar_tail_store(topic_ref(resend), resend->search.partition, resend->producer->name, tail);
}

void
pulsar_resend_init(PulsarResend *resend, PulsarBrokerTopic *topic, int partition,
				   PulsarProducer *producer)
{
	PulsarTailSearch search = {topic, partition, producer->name};

	*resend =
		(PulsarResend){.producer = producer, .search = search, .locator = search, .check = search};
}

static void
forget_suspects(PulsarResend *resend)
{
	pulsar_tail_search_reset(&resend->check);
	if (resend->suspects)
		pfree(resend->suspects);
	resend->suspects = NULL;
}

void
pulsar_resend_forget(PulsarResend *resend)
{
	pulsar_tail_search_reset(&resend->search);
	pulsar_tail_search_reset(&resend->locator);
	if (resend->marker.entry.data)
		pfree(unconstify(char *, resend->marker.entry.data));
	resend->marker = (PulsarSend){0};
	resend->doubted = resend->never_sent = resend->warned = false;
	forget_suspects(resend);
}

/* The fault may have led to another cluster, where the tail's position means nothing. */
void
pulsar_resend_note_doubt(PulsarResend *resend)
{
	resend->must_locate |= !resend->doubted;
	resend->doubted = true;
}

/* Notes whether the cluster has allowed the readers of a search. */
static void
note_readability(PulsarResend *resend, const PulsarError *refusal)
{
	resend->unreadable = *refusal;
	resend->readable = !pulsar_failed(refusal);
	resend->producer->tests_deduplication = !resend->readable;
}

/*
 * Polled.  Stores a marker, which consumers are never given.  A broker drops a producer without
 * waiting for its writes, but stores a partition's entries in the order of their arrival.  So an
 * earlier producer's entry that does not precede the marker will never be stored.
 */
static bool
store_marker(PulsarResend *resend)
{
	PulsarSend *marker = &resend->marker;
	PulsarClient *client = resend->producer->handle.client;

	if (marker->entry.data == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(client->context);
		StringInfoData entry;

		initStringInfo(&entry);
		MemoryContextSwitchTo(caller);
		pulsar_marker_append(&entry, pulsar_to_unix_ms(client->now));
		*marker = (PulsarSend){.first_sequence_id = -1,
							   .count = 1,
							   .entry = pulsar_bytes_of(&entry),
							   .marker = true,
							   .ledger = -1,
							   .id = -1};
		pulsar_producer_send(resend->producer, marker);
	}
	return marker->state == PULSAR_SEND_STORED || marker->state == PULSAR_SEND_REJECTED;
}

/* Polled.  Extends the search to all that earlier producers will ever store. */
static bool
complete_search(PulsarResend *resend, int64 missing_id)
{
	PulsarTailSearch *search = &resend->search;
	const PulsarSend *marker = &resend->marker;

	/* A partition that has migrated stores nothing more. */
	if (search->step != PULSAR_SEARCH_DONE && !resend->producer->handle.migrated)
	{
		if (!store_marker(resend))
			return false;
		PULSAR_CRASH_POINT("marked");
		search->incomplete |= marker->ledger < 0;
		if (!pulsar_tail_search_on(search, pulsar_entry_start(marker->ledger, marker->id)))
			return false;
	}
	return pulsar_tail_search_hidden(search, missing_id);
}

static void
warn_of_resend(PulsarResend *resend)
{
	if (resend->warned)
		return;
	pulsar_notice_record((PulsarSubscriptionRef){topic_ref(resend), ""}, PULSAR_NOTICE_RESENT);
	pulsar_worker_xact_commit();
	resend->warned = true;
}

static void
add_suspect(PulsarResend *resend, const PulsarSend *send)
{
	MemoryContext caller = MemoryContextSwitchTo(resend->producer->handle.client->context);

	if (resend->suspects == NULL)
		resend->suspects = pulsar_ranges_create();
	MemoryContextSwitchTo(caller);
	pulsar_tail_search_reset(&resend->check);
	pulsar_ranges_add(&resend->suspects, pulsar_entry_start(0, send->first_sequence_id),
					  pulsar_entry_start(0, send->first_sequence_id + send->count));
}

bool
pulsar_resend_look(PulsarResend *resend, PulsarSend *send)
{
	PulsarTailSearch *search = &resend->search;
	int64 id = send->first_sequence_id;

	if (search->step == PULSAR_SEARCH_NOT_BEGUN && !resend->never_sent)
	{
		PulsarTail tail;

		if (read_tail(resend, &tail))
			pulsar_tail_search_begin(search, tail, id);
		else
			resend->never_sent = true;
	}
	if (resend->never_sent || PULSAR_PLANTED("resend_all") ||
		(id >= search->tail.sequence_id && pulsar_tail_is_empty(search->tail)))
		send->attempted = false;
	else if (id >= search->tail.sequence_id && !pulsar_tail_search_back(search))
		return false;
	else if (id < search->tail.sequence_id || pulsar_tail_search_has(search, id))
		send->state = PULSAR_SEND_STORED;
	return true;
}

bool
pulsar_resend_settle(PulsarResend *resend, PulsarSend *send)
{
	PulsarProducer *producer = resend->producer;
	PulsarTailSearch *search = &resend->search;
	int64 id = send->first_sequence_id;

	/* Consumers that pass a marker can set off trimming, so search before storing one. */
	if (!pulsar_resend_look(resend, send))
		return false;
	if (search->step < PULSAR_SEARCH_AWAIT_MARKER || !send->attempted)
		return true;
	if (send->state != PULSAR_SEND_STORED && !complete_search(resend, id))
		return false;
	PULSAR_CRASH_POINT("searched");
	if (!producer->handle.migrated)
		note_readability(resend, &search->refusal);
	producer->broker_mark = Max(producer->broker_mark, pulsar_tail_search_highest(search));

	if (send->state == PULSAR_SEND_STORED || pulsar_tail_search_has(search, id))
	{
		send->state = PULSAR_SEND_STORED;
		return true;
	}
	if (pulsar_failed(&search->refusal) && !producer->handle.migrated)
	{
		/* If the tail was located, readers were allowed, and the guarantee was exactly once. */
		if (search->tail.start.ledger >= 0)
			warn_of_resend(resend);
		return true;
	}
	if (search->incomplete || (search->unexplained && id < producer->broker_mark))
		warn_of_resend(resend);
	else if (search->unexplained && !producer->handle.migrated)
		add_suspect(resend, send);
	send->attempted = false;

	/* The broker refused this entry and stored a later one.  New ids keep the ids ascending. */
	if (id < producer->broker_mark)
	{
		send->state = PULSAR_SEND_REJECTED;
		pulsar_set_transient_error(&producer->refusal, ERRCODE_CONNECTION_FAILURE,
								   "an entry was overtaken, and must be sent again");
	}
	return true;
}

/* Hidden entries are most often markers.  If they were ours, the copies are hidden too. */
bool
pulsar_resend_check(PulsarResend *resend)
{
	const PulsarRanges *suspects = resend->suspects;
	PulsarTailSearch *check = &resend->check;
	PulsarTail tail;

	if (suspects == NULL || pulsar_failed(&resend->producer->refusal))
		return true;
	if (resend->producer->broker_mark < pulsar_range(suspects, suspects->count - 1).end.entry - 1)
		return false;
	if (check->step == PULSAR_SEARCH_NOT_BEGUN && read_tail(resend, &tail))
		pulsar_tail_search_begin(check, tail, pulsar_range(suspects, 0).start.entry);
	check->exhaustive = true;
	if (check->step != PULSAR_SEARCH_NOT_BEGUN && !pulsar_tail_search_back(check) &&
		!pulsar_failed(&check->error))
		return false;

	for (int i = 0; i < suspects->count; i++)
	{
		PulsarRange ids = pulsar_range(suspects, i);

		if (check->found == NULL || !pulsar_ranges_cover(check->found, ids.start, ids.end))
			warn_of_resend(resend);
	}
	forget_suspects(resend);
	return true;
}

/*
 * Takes over the tail of an earlier writer, so that a topic that was idle needs no reader.  That
 * tail is durable, since this writer's claims were committed after it.
 */
static bool
reuse_tail(PulsarResend *resend)
{
	PulsarTail tail;

	resend->must_locate |=
		!read_tail(resend, &tail) || tail.start.ledger < 0 || pulsar_tail_is_empty(tail);
	if (!resend->must_locate)
		note_readability(resend, &(PulsarError){0});
	return !resend->must_locate;
}

bool
pulsar_resend_cover(PulsarResend *resend, const PulsarSend *send)
{
	PulsarTail tail = {.sequence_id = send->first_sequence_id};

	if (!resend->covered && !resend->must_locate)
		resend->covered = reuse_tail(resend);
	if (resend->must_locate)
	{
		/* An entry that the producer still has could be stored before the new tail, or never. */
		if (!pulsar_producer_is_idle(resend->producer) ||
			!pulsar_tail_search_locate_end(&resend->locator, &tail.start))
			return false;
		note_readability(resend, &resend->locator.refusal);
		pulsar_tail_search_reset(&resend->locator);
		store_tail(resend, tail);
		PULSAR_CRASH_POINT("locating");
		pulsar_worker_xact_commit();
		PULSAR_CRASH_POINT("located");
		resend->covered = true;
		resend->must_locate = false;
		resend->tail_lsn = XactLastCommitEnd;

		/* Flush at the next poll, so that one flush serves all partitions. */
		pulsar_client_wake(resend->producer->handle.client);
		return false;
	}

	if (!XLogRecPtrIsInvalid(resend->tail_lsn) && pulsar_try_make_durable(resend->tail_lsn))
		resend->tail_lsn = InvalidXLogRecPtr;
	resend->awaiting_standby = !XLogRecPtrIsInvalid(resend->tail_lsn);
	return !resend->awaiting_standby;
}

void
pulsar_resend_save(PulsarResend *resend, int64 sequence_id, bool rest_unsent)
{
	PulsarTail stored;
	PulsarTail tail;

	/* After a refusal, an entry before that id may be missing. */
	if (pulsar_failed(&resend->producer->refusal) || !read_tail(resend, &stored))
		return;
	tail = (PulsarTail){Max(sequence_id, stored.sequence_id), stored.start};
	if (rest_unsent && pulsar_tail_search_highest(&resend->search) < tail.sequence_id)
		tail.start = PULSAR_LAST_POSITION;
	else
		tail.start = pulsar_tail_search_narrow(&resend->search, tail);
	resend->must_locate = true;
	if (tail.sequence_id > stored.sequence_id ||
		pulsar_position_compare(tail.start, stored.start) != 0)
		store_tail(resend, tail);
}
