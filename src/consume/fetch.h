/*
 * fetch.h
 *	  Reading a leased entry whose data is not in the window, from the log or from its dead letter.
 */
#ifndef PULSAR_CONSUME_FETCH_H
#define PULSAR_CONSUME_FETCH_H

#include "log/log.h"
#include "queue/take.h"
#include "session/target.h"

/*
 * The caller sets "server" and "context", and zeroes the rest.  Deleting the context closes all
 * that the fetcher has opened.
 */
typedef struct PulsarFetcher
{
	const PulsarServer *server;
	MemoryContext context;

	PulsarLog *log;
	List *partitions; /* those that it has read from, with their readers */
} PulsarFetcher;

/* Returns the fetcher's log, which is opened at first use. */
extern PulsarLog *pulsar_fetcher_log(PulsarFetcher *fetcher);

/* Returns the entry, which the caller must pfree; or NULL if it is no longer stored.  May wait. */
extern PulsarEntry *pulsar_fetch(PulsarFetcher *fetcher, const PulsarTarget *target,
								 const PulsarLeasedEntry *leased);

#endif
