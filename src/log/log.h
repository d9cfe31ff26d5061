/*
 * log.h
 *	  The one interface to topics, whether they are on a cluster or in the embedded engine.
 *
 * Most functions are polled, since the worker must not wait: call the function until it returns
 * true, with pulsar_log_sleep() in between.  A polled function retries for ever, and reports what
 * is holding it up in the "error" of its object or argument.  The embedded engine can also raise
 * errors.  For backends, wait.h has forms that wait.
 *
 * A "partition" argument is a partition's number, or -1 for a topic that is not partitioned.
 */
#ifndef PULSAR_LOG_H
#define PULSAR_LOG_H

#include "log/engine.h"
#include "log/sleep.h"

/* Opens a log, in a new child of the current memory context.  "server" is copied. */
extern PulsarLog *pulsar_log_open(const PulsarServer *server);
extern void pulsar_log_close(PulsarLog *log);

/* The log of the server's own URL. */
static inline PulsarLog *
pulsar_log_origin(PulsarLog *log)
{
	return log->origin ? log->origin : log;
}

/* After an error of PULSAR_ERRCODE_MIGRATED, the URL that the topic has gone to. */
static inline const char *
pulsar_log_migrated_to(const PulsarLog *log)
{
	return log->client->migrated_to;
}

/* Sends what polling has queued, without waiting. */
extern void pulsar_log_flush(PulsarLog *log);

/* The largest entry that the server accepts; 0 if it has not reported a limit. */
extern int pulsar_log_max_message_size(const PulsarLog *log);

/*
 * Tries again to decrypt an entry that we stored while its key was missing.  Takes ownership of
 * "entry", and returns the entry to use instead.
 */
extern PulsarEntry *pulsar_log_decrypt(PulsarLog *log, PulsarEntry *entry);

/*
 * Opens a topic, which need not exist.  Must be called in a transaction.  "subscription" may be
 * NULL.  "may_create" is subject to the server's auto_create_topics.  If the subscription, or with
 * none the topic's shipping, has migrated, the result's log is that of the new cluster.
 */
extern PulsarLogTopic *pulsar_log_open_topic(PulsarLog *log, const char *name,
											 const char *subscription, bool may_create);

/* Likewise, but on the cluster that the topic has migrated to, or for NULL on the server's own. */
extern PulsarLogTopic *pulsar_log_open_topic_at(PulsarLog *log, const char *url, const char *name,
												const char *subscription, bool may_create);

/* The topic's writers, readers and consumers must be closed first. */
extern void pulsar_log_close_topic(PulsarLogTopic *topic);

/*
 * Polled.  Sets topic->partitions.  After it has returned true, the next call asks afresh.  If the
 * topic may be created, this can commit the worker's transaction.
 */
static inline bool
pulsar_log_describe(PulsarLogTopic *topic)
{
	return topic->log->engine->describe(topic);
}

static inline PulsarWriter *
pulsar_log_open_writer(PulsarLogTopic *topic, int partition, const PulsarWriterOptions *options)
{
	return topic->log->engine->open_writer(topic, partition, options);
}

/*
 * Opens a consumer of topic->subscription.  A chunked message is returned as its last chunk, and
 * its content must be read from that entry's "origin".  Acknowledging the last chunk acknowledges
 * them all.
 */
static inline PulsarReader *
pulsar_log_open_consumer(PulsarLogTopic *topic, int partition,
						 const PulsarSubscriptionOptions *options)
{
	return topic->log->engine->open_consumer(topic, partition, options);
}

/*
 * Opens a reader, which returns entries in order and without gaps, and changes nothing.  A chunked
 * message is returned joined, with the id of its last chunk.  A non-persistent topic returns only
 * what arrives while a reader follows it.
 */
static inline PulsarReader *
pulsar_log_open_reader(PulsarLogTopic *topic, int partition, PulsarReaderOptions options)
{
	return topic->log->engine->open_reader(topic, partition, options);
}

/*
 * Whether a reader's error means that the cluster allows none: by the role's permissions, by the
 * enabled subscription types, or by a limit on the topic's subscriptions or consumers.
 */
static inline bool
pulsar_is_reader_refusal(const PulsarError *error)
{
	return error->sqlstate == ERRCODE_INSUFFICIENT_PRIVILEGE ||
		   error->sqlstate == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE ||
		   error->sqlstate == ERRCODE_OBJECT_IN_USE || error->sqlstate == PULSAR_ERRCODE_MIGRATED;
}

/*
 * The time from which a reader can start, and miss nothing that was published at or after "since";
 * or 0 if it must read everything.  Times are in Unix milliseconds.
 *
 * The embedded engine finds a time exactly.  A broker bisects, which is right only if times are in
 * order, so it needs a "clock_skew" other than -1.
 */
static inline int64
pulsar_log_start_time(const PulsarLog *log, int64 since, int64 clock_skew)
{
	if (log->server->url == NULL)
		return since;
	return clock_skew < 0 ? 0 : Max(since - clock_skew, 0);
}

/*
 * Moves the cursor of topic->subscription to the start of an entry, and returns that position.
 * Waits.
 */
static inline PulsarPosition
pulsar_log_seek(PulsarLogTopic *topic, int partition, const PulsarSubscriptionOptions *options,
				PulsarSeek to)
{
	return topic->log->engine->seek(topic, partition, options, to);
}

/* The full names of a namespace's topics or of their partitions, in any order.  Waits. */
static inline List *
pulsar_log_list_topics(PulsarLog *log, const char *namespace, bool persistent)
{
	return log->engine->list_topics(log, namespace, persistent);
}

/*
 * Likewise, but polled, and without retries.  It is over once it returns true, and has then set
 * "*names" unless the request has an error.  The caller resets "request", which is zeroes at first.
 */
static inline bool
pulsar_log_poll_topics(PulsarLog *log, const char *namespace, bool persistent,
					   PulsarRequest *request, List **names)
{
	return log->engine->poll_topics(log, namespace, persistent, request, names);
}

/*
 * The URL of the cluster that any of these partitions has migrated to, or NULL.  Waits, and
 * meanwhile lets the new reader "opening" attach, unless that is NULL.
 */
static inline const char *
pulsar_log_await_migration(PulsarLogTopic *topic, const List *partitions, PulsarReader *opening,
						   const char *action)
{
	const PulsarEngine *engine = topic->log->engine;

	return engine->await_migration ? engine->await_migration(topic, partitions, opening, action)
								   : NULL;
}

/* Adds to *done the ranges that the log knows topic->subscription to have acknowledged.  Waits. */
static inline PulsarCursorLookup
pulsar_log_read_cursor(PulsarLogTopic *topic, int partition, PulsarRanges **done)
{
	return topic->log->engine->read_cursor(topic, partition, done);
}

/*
 * Counts the stored messages that are outside "done", and that topic->subscription, if set, has not
 * acknowledged.  Returns -1 if counting would need the network.
 */
static inline int64
pulsar_log_count_messages(PulsarLogTopic *topic, int partition, const PulsarRanges *done)
{
	return topic->log->engine->count_messages(topic, partition, done);
}

/*
 * Returns false if it is certain that the partition has no message with any of these keys, which
 * are C strings in UTF-8.  A cluster cannot tell, since any producer can choose any partition.
 */
static inline bool
pulsar_log_may_hold_keys(PulsarLogTopic *topic, int partition, const List *keys)
{
	return topic->log->engine->may_hold_keys == NULL ||
		   topic->log->engine->may_hold_keys(topic, partition, keys);
}

/* Polled, but does not retry.  Fills in "survey", leaving unchanged whatever it cannot find out. */
static inline bool
pulsar_log_survey(PulsarLogTopic *topic, PulsarSurvey *survey)
{
	return topic->log->engine->survey(topic, survey);
}

/*
 * Polled, but does not retry: once it returns true, either "types" or "error" is set.  The error is
 * permanent if the log will never tell.  The topic must have been described, and be on a cluster.
 */
static inline bool
pulsar_log_subscription_types(PulsarLogTopic *topic, PulsarSubscriptionTypes *types,
							  PulsarError *error)
{
	return topic->log->engine->subscription_types(topic, types, error);
}

/*
 * Polled.  Gets a version of the topic's schema, or the latest for PULSAR_NO_VERSION.  The schema
 * is palloc'd, or absent if there is no such version or no such topic.
 */
static inline bool
pulsar_log_get_schema(PulsarLogTopic *topic, int64 version, PulsarRegistration *found,
					  PulsarError *error)
{
	return topic->log->engine->get_schema(topic, version, found, error);
}

/* The version that the worker gets for any schema of a topic that has migrated. */
#define PULSAR_MIGRATED_VERSION PG_INT64_MAX

/*
 * Polled.  Sets registration->version, after adding the schema to the topic if it is new and
 * compatible.  The topic must have been described, and "registration" and "limits" must outlive it.
 */
static inline bool
pulsar_log_register_schema(PulsarLogTopic *topic, PulsarRegistration *registration,
						   const PulsarSendLimits *limits, PulsarError *error)
{
	return topic->log->engine->register_schema(topic, registration, limits, error);
}

/*
 * If set, this is called now and then for each subscription of an embedded partition that is
 * getting many delayed messages, in the transaction that appends them.
 */
extern void (*pulsar_log_delays_hook)(const char *topic, const char *subscription);

/* For the worker: does a bounded amount of trimming, and returns when more is due. */
extern TimestampTz pulsar_log_maintain(void);

#endif
