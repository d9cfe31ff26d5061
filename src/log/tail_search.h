/*
 * tail_search.h
 *	  Finding out which of a producer's entries a partition on a cluster has stored.
 *
 * The polled functions also return true if the cluster refuses a reader, and then set "refusal".
 */
#ifndef PULSAR_TAIL_SEARCH_H
#define PULSAR_TAIL_SEARCH_H

#include "log/broker.h"
#include "tables/tail.h"

typedef enum PulsarSearchStep
{
	PULSAR_SEARCH_NOT_BEGUN,
	PULSAR_SEARCH_FIND_END,
	PULSAR_SEARCH_READ_BACK,
	PULSAR_SEARCH_FIND_LEDGER, /* finds where the previous ledger ends */
	PULSAR_SEARCH_FIND_FIRST,  /* finds how much has been trimmed */
	PULSAR_SEARCH_AWAIT_MARKER,
	PULSAR_SEARCH_READ_ON,
	PULSAR_SEARCH_DONE
} PulsarSearchStep;

/* The owner sets the first three fields, and zeroes the rest. */
typedef struct PulsarTailSearch
{
	PulsarBrokerTopic *topic;
	int partition;
	const char *producer_name;

	PulsarSearchStep step;
	PulsarTail tail;
	int64 first_id;			 /* the lowest sequence id that is in doubt */
	PulsarRanges *found;	 /* sequence ids, as the entry ids of ledger 0 */
	int64 own_entries;		 /* how many of the producer's were found */
	bool exhaustive;		 /* take no entry to be stored merely because many later ones are */
	bool anchored;			 /* an entry was found that all those in doubt must follow */
	bool incomplete;		 /* an entry may have been stored and yet not found */
	PulsarPosition end;		 /* of the partition, when the search began */
	PulsarRange window;		 /* what is being read, or was read last */
	int64 width;			 /* of the next window, in entries */
	PulsarPosition next;	 /* in the window: follows the last entry that was read */
	PulsarRanges *hidden;	 /* positions whose entries the readers were not given */
	PulsarPosition own_end;	 /* follows the last of the producer's entries that was found */
	int64 asked;			 /* how many hidden entries have been fetched */
	bool unexplained;		 /* one of them could not be fetched */
	PulsarPosition ask_from; /* the others lie from here on */
	PulsarRest *rest;
	PulsarConsumer *probe;
	PulsarReader *reader;
	TimestampTz ask_at;		 /* when the probe next asks whether the marker can be read */
	TimestampTz progress_at; /* when an entry was last read, or 0 */
	PulsarError error;		 /* what is holding the search up */
	PulsarError refusal;
} PulsarTailSearch;

/*
 * Polled.  Sets a position that every entry stored from now on will follow, as late a one as it
 * can.  No search may be under way.  Reset the struct afterwards.
 */
extern bool pulsar_tail_search_locate_end(PulsarTailSearch *search, PulsarPosition *end);

/* Begins a search for the sequence ids from "first_id" on. */
extern void pulsar_tail_search_begin(PulsarTailSearch *search, PulsarTail tail, int64 first_id);

/* Polled.  Searches what the partition holds now.  Calling it again does nothing. */
extern bool pulsar_tail_search_back(PulsarTailSearch *search);

/* Polled, after that.  Searches what was stored since, up to the marker at this position. */
extern bool pulsar_tail_search_on(PulsarTailSearch *search, PulsarPosition marker);

/*
 * Polled, last of all.  Looks for "missing_id" and later ids among the entries that were hidden
 * from the readers.  Sets "unexplained" if it cannot see some of them.
 */
extern bool pulsar_tail_search_hidden(PulsarTailSearch *search, int64 missing_id);

/* The start for "tail", moved past what the search has shown to hold none of its entries. */
extern PulsarPosition pulsar_tail_search_narrow(const PulsarTailSearch *search, PulsarTail tail);

extern bool pulsar_tail_search_has(const PulsarTailSearch *search, int64 sequence_id);

/* The highest sequence id that was found, or -1. */
extern int64 pulsar_tail_search_highest(const PulsarTailSearch *search);

/* Closes any reader, and forgets all that was found. */
extern void pulsar_tail_search_reset(PulsarTailSearch *search);

#endif
