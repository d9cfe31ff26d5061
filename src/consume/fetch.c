/*
 * fetch.c
 *	  Reading a leased entry whose data is not in the window, from the log or from its dead letter.
 */
#include "postgres.h"

#include "consume/fetch.h"
#include "log/wait.h"
#include "tables/dead_letter.h"

/* Bytes to read ahead once a reader is reused, since more of its entries are then likely wanted. */
#define READ_AHEAD (256 * 1024)

/* Skipping up to this many entries costs less than opening a new reader. */
#define MAX_SKIP 8

/* Bounds the memory of all that is read ahead. */
#define MAX_PARTITIONS 64

/* Takes go from partition to partition, a few entries at a time, so each keeps its reader. */
typedef struct FetchedPartition
{
	PulsarLogTopic *topic;
	int number;
	PulsarReader *reader; /* or NULL */
	PulsarPosition next;  /* the end of the last entry that the reader returned */
} FetchedPartition;

PulsarLog *
pulsar_fetcher_log(PulsarFetcher *fetcher)
{
	MemoryContext caller = MemoryContextSwitchTo(fetcher->context);

	if (fetcher->log == NULL)
		fetcher->log = pulsar_log_open(fetcher->server);
	MemoryContextSwitchTo(caller);
	return fetcher->log;
}

static void
close_reader(FetchedPartition *partition)
{
	if (partition->reader)
		partition->reader->close(partition->reader);
	partition->reader = NULL;
}

/* Partitions come in rotation, so at the limit the latest is the one that is needed last. */
static FetchedPartition *
find_partition(PulsarFetcher *fetcher, const PulsarTarget *target, int number)
{
	FetchedPartition *partition;
	MemoryContext caller;
	ListCell *cell;

	foreach(cell, fetcher->partitions)
	{
		partition = lfirst(cell);
		if (partition->number == number && strcmp(partition->topic->name, target->topic.full) == 0)
			return partition;
	}
	if (list_length(fetcher->partitions) == MAX_PARTITIONS)
	{
		partition = llast(fetcher->partitions);
		fetcher->partitions = list_delete_last(fetcher->partitions);
		close_reader(partition);
		pulsar_log_close_topic(partition->topic);
		pfree(partition);
	}

	partition = MemoryContextAllocZero(fetcher->context, sizeof(FetchedPartition));
	partition->topic = pulsar_log_open_topic(pulsar_fetcher_log(fetcher), target->topic.full,
											 target->subscription, false);
	partition->number = number;
	caller = MemoryContextSwitchTo(fetcher->context);
	fetcher->partitions = lappend(fetcher->partitions, partition);
	MemoryContextSwitchTo(caller);
	return partition;
}

/* Whether the open reader will soon come to the leased entry. */
static bool
is_near(const FetchedPartition *partition, const PulsarLeasedEntry *leased)
{
	PulsarPosition origin = leased->entry.origin;

	return partition->reader && partition->next.ledger == origin.ledger &&
		   origin.entry >= partition->next.entry &&
		   origin.entry <= partition->next.entry + MAX_SKIP &&
		   pulsar_before(pulsar_entry_start(leased->entry.ledger, leased->entry.id),
						 partition->reader->end);
}

static PulsarEntry *
read_from_log(PulsarFetcher *fetcher, const PulsarTarget *target, const PulsarLeasedEntry *leased)
{
	FetchedPartition *partition = find_partition(fetcher, target, leased->partition);
	PulsarPosition wanted = pulsar_entry_start(leased->entry.ledger, leased->entry.id);
	int room = READ_AHEAD;
	PulsarEntry *entry;

	if (!is_near(partition, leased))
	{
		close_reader(partition);
		partition->reader = pulsar_log_open_reader(
			partition->topic, partition->number,
			(PulsarReaderOptions){.start = leased->entry.origin, .begun_only = true});
		room = 1;
	}

	do
	{
		if ((entry = pulsar_log_await_entry(partition->topic, partition->reader, room)) == NULL)
			break;
		partition->next = pulsar_entry_end(entry->ledger, entry->id);
		if (entry->ledger == wanted.ledger && entry->id == wanted.entry)
			return entry;
		pfree(entry);
	} while (!pulsar_before(wanted, partition->next));

	close_reader(partition);
	ereport(WARNING, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("entry %lld:%lld of topic \"%s\" was removed before it could be consumed",
				   (long long) wanted.ledger, (long long) wanted.entry,
				   pulsar_partition_name(target->topic.full, leased->partition)),
			errdetail("Its messages are lost to this subscription."));
	return NULL;
}

PulsarEntry *
pulsar_fetch(PulsarFetcher *fetcher, const PulsarTarget *target, const PulsarLeasedEntry *leased)
{
	PulsarMessageId id = {leased->partition,
						  {leased->entry.ledger, leased->entry.id,
						   ((PulsarLeasedSpan *) linitial(leased->spans))->first}};
	PulsarEntry *entry;

	if (!leased->replayed)
		return read_from_log(fetcher, target, leased);
	entry = pulsar_replay_read(pulsar_target_subscription(target), id);
	return entry && entry->info.lacks_key ? pulsar_log_decrypt(pulsar_fetcher_log(fetcher), entry)
										  : entry;
}
