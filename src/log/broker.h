/*
 * broker.h
 *	  The engine whose topics are on a Pulsar cluster.  For its own files only.
 */
#ifndef PULSAR_BROKER_H
#define PULSAR_BROKER_H

#include "client/consumer.h"
#include "client/http.h"
#include "log/log.h"

/* The steps of describing a topic, of which only the first is needed if it exists. */
typedef enum PulsarTopicStep
{
	PULSAR_STEP_ASK,
	PULSAR_STEP_ASK_TO_CREATE, /* makes it, on a cluster whose new topics are partitioned */
	PULSAR_STEP_TOUCH,		   /* makes it, on the others */
	PULSAR_STEP_DEDUPLICATE,
	PULSAR_STEP_KEEP, /* turns off deletion when inactive */
	PULSAR_STEP_CONFIRM,
	PULSAR_STEP_DONE
} PulsarTopicStep;

typedef struct PulsarBrokerTopic
{
	PulsarLogTopic base;
	char *name; /* these two in UTF-8 */
	char *subscription;

	PulsarTopicStep step;
	int partitions; /* the answer so far */
	PulsarBackoff backoff;
	TimestampTz created_at;
	PulsarRequest request;
	PulsarConsumer *consumer;
	PulsarHttp *http;
} PulsarBrokerTopic;

extern const PulsarEngine pulsar_broker_engine;

extern void pulsar_broker_open_topic(PulsarLogTopic *base);
extern bool pulsar_broker_describe(PulsarLogTopic *base);
extern void pulsar_broker_close_topic(PulsarLogTopic *base);

/* Has the next description give a topic that was just created our policies. */
extern void pulsar_broker_created(PulsarBrokerTopic *topic, int partitions);

/* The REST path of a partition or topic, followed by "suffix". */
extern char *pulsar_broker_path(const PulsarBrokerTopic *topic, int partition, const char *suffix);

/* Waits for the outcome of a REST request. */
extern PulsarHttp *pulsar_broker_request(PulsarLog *log, const char *method, const char *path,
										 const char *body);

extern PulsarConsumer *pulsar_broker_consumer(PulsarBrokerTopic *topic, int partition,
											  PulsarConsumerOptions options);
extern PulsarWriter *pulsar_broker_writer(PulsarLogTopic *topic, int partition,
										  const PulsarWriterOptions *options);
extern PulsarStream *pulsar_broker_reader(PulsarLogTopic *topic, int partition,
										  PulsarPosition start);
extern bool pulsar_broker_acknowledged(PulsarLogTopic *base, int partition, PulsarRanges **done);

/* False too if there is no admin_url to ask. */
extern bool pulsar_broker_has_subscription(PulsarBrokerTopic *topic, int partition);

#endif
