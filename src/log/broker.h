/*
 * broker.h
 *	  The broker engine, whose topics are on a Pulsar cluster.  For log/ only.
 */
#ifndef PULSAR_BROKER_H
#define PULSAR_BROKER_H

#include "utils/jsonb.h"

#include "base/ref.h"
#include "client/consumer.h"
#include "client/producer.h"
#include "client/rest.h"
#include "log/engine.h"

/* The steps of describing a topic.  If the topic exists, a reader needs only the first. */
typedef enum PulsarTopicStep
{
	PULSAR_STEP_GET_PARTITIONS,
	PULSAR_STEP_CREATE_MIGRATED,	/* see broker_migration.c */
	PULSAR_STEP_CREATE_PARTITIONED, /* works if the cluster partitions new topics */
	PULSAR_STEP_CREATE_PLAIN,		/* attaches a reader, which creates the topic */
	PULSAR_STEP_SET_POLICIES,		/* see broker_policies.c */
	PULSAR_STEP_SUBSCRIBE_PATTERNS, /* see broker_patterns.c */
	PULSAR_STEP_DONE
} PulsarTopicStep;

/* The REST requests that set the policies of a new topic, in order.  Some may be skipped. */
typedef enum PulsarPolicyStep
{
	PULSAR_POLICY_GET_APPLIED_RETENTION,
	PULSAR_POLICY_GET_TOPIC_RETENTION,
	PULSAR_POLICY_GET_NAMESPACE_RETENTION,
	PULSAR_POLICY_SET_RETENTION,
	PULSAR_POLICY_GET_QUOTAS,
	PULSAR_POLICY_SET_LARGER_RETENTION,
	PULSAR_POLICY_GET_INACTIVE,
	PULSAR_POLICY_SET_INACTIVE,
	PULSAR_POLICY_GET_DEDUPLICATION,
	PULSAR_POLICY_SET_DEDUPLICATION,
	PULSAR_POLICY_CONFIRM_DEDUPLICATION,
	PULSAR_POLICY_DONE
} PulsarPolicyStep;

/* The state of pulsar_broker_set_policies(). */
typedef struct PulsarPolicySetup
{
	PulsarPolicyStep step;
	int rounds;		  /* of all the steps, so far */
	int clean_rounds; /* the latest of those, in a row, that had nothing to write */
	bool wrote;		  /* in the current round */
	int64 retention_minutes;
	int64 retention_mb;
} PulsarPolicySetup;

/* The state of pulsar_broker_subscribe_patterns(). */
typedef struct PulsarPatternSetup
{
	List *names;	 /* the subscriptions that are created or being created, in UTF-8 */
	int partitions;	 /* the partition count for which that holds */
	List *consumers; /* the PulsarConsumers that are creating them */
	bool begun;		 /* all the consumers that are needed have been opened */
} PulsarPatternSetup;

/* The state of making a topic accept any schema. */
typedef struct PulsarStrategyChange
{
	PulsarRest *rest;
	bool setting; /* "rest" sets the strategy, which was found to be unset */
	int retries;  /* how often the schema has been offered since */
	TimestampTz retry_at;

	/* A schema that is registered first if the strategy cannot be set; see begin_bridge(). */
	PulsarRegistration bridge;
	bool bridged; /* it has been accepted */
} PulsarStrategyChange;

/* The state of pulsar_broker_get_schema(). */
typedef struct PulsarSchemaLookup
{
	int64 version;
	PulsarRequest request;
	PulsarBackoff backoff;
	PulsarError error;
} PulsarSchemaLookup;

typedef struct PulsarBrokerTopic
{
	PulsarLogTopic base;
	char *name;			/* in UTF-8 */
	char *subscription; /* in UTF-8, or NULL */

	/* For describing the topic.  A survey uses "rest" too. */
	PulsarTopicStep step;
	int partitions; /* the count to report once all steps are done */
	PulsarBackoff backoff;
	TimestampTz created_at; /* 0 unless this description has created the topic */
	PulsarRequest request;
	PulsarConsumer *consumer;
	PulsarRest *rest;
	PulsarPolicySetup policy_setup;
	PulsarPatternSetup pattern_setup;
	List *cluster_names;   /* whose migration policies are still to be read */
	bool asking_retention; /* a survey has reached its second request */

	PulsarRest *types_request; /* for pulsar_broker_subscription_types() */

	/* For getting and registering schemas. */
	PulsarSchemaLookup schema_lookup;
	PulsarStrategyChange strategy_change;
	const PulsarRegistration *registering;
	PulsarProducer *schema_producer; /* attaches with "registering", to register it */
} PulsarBrokerTopic;

extern const PulsarEngine pulsar_broker_engine;

static inline PulsarTopicRef
pulsar_broker_topic_ref(const PulsarBrokerTopic *topic)
{
	return (PulsarTopicRef){topic->base.log->server->name, topic->base.name};
}

extern void pulsar_broker_open_topic(PulsarLogTopic *base);
extern bool pulsar_broker_describe(PulsarLogTopic *base);
extern void pulsar_broker_close_topic(PulsarLogTopic *base);

/* Notes that we have just created the topic, so that the next describe sets our policies on it. */
extern void pulsar_broker_topic_created(PulsarBrokerTopic *topic, int partitions);

/* Ends an attempt at the current step of describing, reports "error", and backs off. */
extern void pulsar_broker_describe_later(PulsarBrokerTopic *topic, const PulsarError *error);

/* Two steps of describing.  They are polled, and set the topic's error while they are held up. */
extern bool pulsar_broker_set_policies(PulsarBrokerTopic *topic);
extern bool pulsar_broker_subscribe_patterns(PulsarBrokerTopic *topic);

/*
 * Another step, which is polled but does not retry.  Creates a topic that has migrated, with its
 * former partitions.  Sets "error" if it has not.
 */
extern bool pulsar_broker_create_partitions(PulsarBrokerTopic *topic, PulsarError *error);

/* Abandons pulsar_broker_subscribe_patterns(), and forgets what it has done. */
extern void pulsar_broker_forget_patterns(PulsarBrokerTopic *topic);

/* The REST path of a partition, or of the topic if "partition" is -1, followed by "suffix". */
extern char *pulsar_broker_rest_path(const PulsarBrokerTopic *topic, int partition,
									 const char *suffix);

/*
 * Makes a REST request and waits for its outcome, retrying while no broker owns the topic.  The
 * caller checks the result's error.  Raises an error if the server has no admin_url.
 */
extern PulsarRest *pulsar_broker_await_rest(PulsarLog *log, const char *method, const char *path,
											const char *body);

/*
 * Parses a response, after replacing each byte outside ASCII, and the backslash of each Unicode
 * escape, by "?".  Returns NULL if the body does not begin as a JSON object, and raises an error if
 * it is malformed.
 */
extern Jsonb *pulsar_broker_parse_response(PulsarRest *rest);

/* Returns the JsonbValues that a jsonpath selects from a response, which may be NULL. */
extern List *pulsar_broker_query_response(Jsonb *response, const char *path);

/* Whether a retention policy, as a broker reports it, keeps anything. */
extern bool pulsar_broker_retains(Jsonb *retention);

extern bool pulsar_broker_survey(PulsarLogTopic *base, PulsarSurvey *survey);
extern bool pulsar_broker_subscription_types(PulsarLogTopic *base, PulsarSubscriptionTypes *types,
											 PulsarError *error);

extern bool pulsar_broker_get_schema(PulsarLogTopic *base, int64 version, PulsarRegistration *found,
									 PulsarError *error);
extern bool pulsar_broker_register_schema(PulsarLogTopic *base, PulsarRegistration *registration,
										  const PulsarSendLimits *limits, PulsarError *error);
extern void pulsar_broker_close_registry(PulsarBrokerTopic *topic);

/* Opens the client's consumer on one partition of the topic. */
extern PulsarConsumer *pulsar_broker_partition_consumer(PulsarBrokerTopic *topic, int partition,
														PulsarConsumerOptions options);

/* The engine's functions of the same names: see log.h. */
extern PulsarWriter *pulsar_broker_open_writer(PulsarLogTopic *topic, int partition,
											   const PulsarWriterOptions *options);
extern const char *pulsar_broker_await_migration(PulsarLogTopic *base, const List *partitions,
												 PulsarReader *opening, const char *action);
extern PulsarReader *pulsar_broker_open_reader(PulsarLogTopic *topic, int partition,
											   PulsarReaderOptions options);

/* With NULL "options", opens a reader that follows a non-persistent topic. */
extern PulsarReader *pulsar_broker_open_consumer(PulsarLogTopic *base, int partition,
												 const PulsarSubscriptionOptions *options);

/* The client's options for a consumer of topic->subscription.  They point into both arguments. */
extern PulsarConsumerOptions
pulsar_broker_consumer_options(const PulsarBrokerTopic *topic, int partition,
							   const PulsarSubscriptionOptions *options);

/*
 * The options, less the name, for a consumer that only creates this subscription.  It is exclusive
 * if that is allowed, so that it is refused rather than disturbing any other.
 */
extern PulsarConsumerOptions pulsar_broker_creator_options(const PulsarBrokerTopic *topic,
														   const char *subscription);

/*
 * For backends: these wait, and a failure raises "could not <action>".  The second returns once the
 * broker has closed the consumer, and frees it.
 */
extern PulsarCursorStats pulsar_broker_await_cursor_stats(PulsarLogTopic *topic,
														  PulsarConsumer *consumer,
														  const char *action);
extern void pulsar_broker_await_close(PulsarLogTopic *topic, PulsarConsumer *consumer,
									  const char *action);

extern PulsarCursorLookup pulsar_broker_read_cursor(PulsarLogTopic *base, int partition,
													PulsarRanges **done);

/*
 * Reads a partition's internal stats.  Adds to *done what topic->subscription has acknowledged, or
 * returns false if there is no such subscription.  Sets the partition's *end, unless that is NULL.
 */
extern bool pulsar_broker_parse_cursor(PulsarLogTopic *topic, PulsarRest *rest, PulsarRanges **done,
									   PulsarPosition *end);

#endif
