/*
 * engine.h
 *	  The types of the log interface, and the functions that an engine provides.
 *
 * Users of the log include log.h, which gives the contract of each function.
 */
#ifndef PULSAR_ENGINE_H
#define PULSAR_ENGINE_H

#include "client/client.h"
#include "client/conn.h"
#include "log/writer.h"
#include "wire/entry.h"
#include "wire/subscription.h"
#include "wire/survey.h"

typedef struct PulsarEngine PulsarEngine;
typedef struct PulsarReader PulsarReader;

/*
 * An open server: a cluster or the embedded engine.  Everything that is opened on a log lives in
 * the log's memory context, and is freed with it.
 */
typedef struct PulsarLog
{
	const PulsarEngine *engine;
	MemoryContext context;
	PulsarServer *server;
	PulsarClient *client; /* NULL for the embedded engine */

	/* Sends and acknowledgements are part of the worker's transaction, so sends need no claim. */
	bool transactional;

	/*
	 * A cluster that topics have migrated to has a log of its own, which that of the server owns.
	 */
	struct PulsarLog *origin; /* the server's log; NULL in that itself */
	List *successors;
} PulsarLog;

/* A topic that is open on a log.  An engine may extend the struct: see topic_size. */
typedef struct PulsarLogTopic
{
	PulsarLog *log;
	char *name;
	char *subscription;	   /* or NULL */
	bool may_create;	   /* describing the topic may create it */
	int former_partitions; /* on the cluster that it has migrated from; else 0 */
	int partitions;		   /* 0 if not partitioned; -1 until described */
	PulsarError error;	   /* why describing has not finished */
} PulsarLogTopic;

/* Which entries a reader returns. */
typedef struct PulsarReaderOptions
{
	PulsarPosition start; /* begin with the entry that holds this position */
	int64 since;		  /* 0, or a result of pulsar_log_start_time() */
	bool compacted;		  /* read the topic's compacted view */
	bool follow;		  /* never finish, but go on with new entries */
	bool begun_only;	  /* leave out a message whose first chunk lies before the start */
	bool unjoined;		  /* return each chunk as an entry of its own */
	bool skips_delayed;	  /* a message that is not yet due may be left out */
	bool counted;		  /* on a cluster, set the reader's "entries" */
} PulsarReaderOptions;

/*
 * Returns the entries of one partition, either as a plain reader or as the consumer of a
 * subscription.  Polling updates the fields.
 */
struct PulsarReader
{
	/* Makes progress without waiting, and prefetches up to about "room" bytes. */
	void (*poll)(PulsarReader *reader, int64 room);

	/* Returns the next prefetched entry, which the caller must pfree; or NULL if there is none. */
	PulsarEntry *(*next)(PulsarReader *reader);
	void (*close)(PulsarReader *reader);

	/*
	 * The remaining functions are only for a consumer, while it is attached.
	 *
	 * cursor_stats is polled: once it returns true, "stats" has the cursor's floor and the
	 * partition's end.
	 */
	bool (*cursor_stats)(PulsarReader *reader, PulsarCursorStats *stats);

	/*
	 * Polled, when entries before "end" have not come for a while though the log counts some as
	 * undelivered.  Sets *withheld if they can only be ours, as under a limit on the dispatch rate.
	 * The pointer is NULL if the log never withholds entries.
	 */
	bool (*check_withheld)(PulsarReader *reader, PulsarPosition end, bool *withheld);

	/*
	 * Acknowledges whole entries.  The range lies within one ledger; or, if "cumulative" is set, it
	 * may start at the first position.
	 */
	void (*acknowledge)(PulsarReader *reader, PulsarRange range);

	/*
	 * Acknowledges part of a batch, so that other consumers skip those messages.  The pointer is
	 * NULL if the log cannot record that.
	 */
	void (*acknowledge_part)(PulsarReader *reader, const PulsarEntry *entry);

	/* Stores the acknowledgements so far, if the log does not store them by itself. */
	void (*checkpoint)(PulsarReader *reader);

	/* Detaches and attaches again, so that all unacknowledged entries are redelivered. */
	void (*restart)(PulsarReader *reader);

	int64 prefetch_limit; /* in messages, set by the caller; initially -1, for none */
	bool cumulative;	  /* the subscription accepts cumulative acknowledgements */
	bool attached;
	bool standing_by;  /* a failover subscription has another active consumer */
	bool moved;		   /* the log has skipped messages since the last cursor stats */
	int64 attachments; /* counts the times that delivery has started afresh */

	bool skipped_delayed;		 /* the reader may have left out such a message */
	bool finished;				 /* a reader has returned all that existed when it opened */
	PulsarPosition end;			 /* the end of the partition at that time */
	PulsarPosition ordered_from; /* from here to "end", publish times are known never to fall */
	int64 entries;			 /* if counted, those between the start and the end; -1 until known */
	int64 entries_read;		 /* includes entries that were not returned, such as chunks */
	TimestampTz promised_at; /* when the log last said that it has more for a waiting reader */
	PulsarError error;		 /* why there is no progress */
};

/* The outcome of reading a subscription's cursor without attaching to it. */
typedef enum PulsarCursorLookup
{
	PULSAR_CURSOR_FOUND,
	PULSAR_CURSOR_MISSING, /* the subscription does not exist */
	PULSAR_CURSOR_UNKNOWN  /* the log cannot tell, as on a server without admin_url */
} PulsarCursorLookup;

/*
 * Names of a topic's subscriptions, as String nodes.  They are only for comparing with each other:
 * long ones are cut short, and any character outside ASCII is replaced.
 */
typedef struct PulsarSubscriptionTypes
{
	List *key_shared;
	List *unknown; /* the log does not know their type at present */
} PulsarSubscriptionTypes;

struct PulsarEngine
{
	size_t topic_size; /* of the engine's struct that begins with a PulsarLogTopic */
	void (*open_topic)(PulsarLogTopic *topic); /* may be NULL */
	bool (*describe)(PulsarLogTopic *topic);
	void (*close_topic)(PulsarLogTopic *topic); /* may be NULL */
	PulsarWriter *(*open_writer)(PulsarLogTopic *topic, int partition,
								 const PulsarWriterOptions *options);
	PulsarReader *(*open_consumer)(PulsarLogTopic *topic, int partition,
								   const PulsarSubscriptionOptions *options);
	PulsarReader *(*open_reader)(PulsarLogTopic *topic, int partition, PulsarReaderOptions options);
	PulsarPosition (*seek)(PulsarLogTopic *topic, int partition,
						   const PulsarSubscriptionOptions *options, PulsarSeek to);
	List *(*list_topics)(PulsarLog *log, const char *namespace, bool persistent);
	const char *(*await_migration)(PulsarLogTopic *topic, const List *partitions,
								   PulsarReader *opening, const char *action); /* may be NULL */
	bool (*poll_topics)(PulsarLog *log, const char *namespace, bool persistent,
						PulsarRequest *request, List **names);
	PulsarCursorLookup (*read_cursor)(PulsarLogTopic *topic, int partition, PulsarRanges **done);
	bool (*survey)(PulsarLogTopic *topic, PulsarSurvey *survey);
	bool (*subscription_types)(PulsarLogTopic *topic, PulsarSubscriptionTypes *types,
							   PulsarError *error); /* NULL if the log is transactional */
	int64 (*count_messages)(PulsarLogTopic *topic, int partition, const PulsarRanges *done);
	bool (*may_hold_keys)(PulsarLogTopic *topic, int partition, const List *keys); /* may be NULL */
	bool (*get_schema)(PulsarLogTopic *topic, int64 version, PulsarRegistration *found,
					   PulsarError *error);
	bool (*register_schema)(PulsarLogTopic *topic, PulsarRegistration *registration,
							const PulsarSendLimits *limits, PulsarError *error);
};

#endif
