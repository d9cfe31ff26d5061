/*
 * broker.c
 *	  The engine whose topics are on a Pulsar cluster: its subscribers.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "log/broker.h"
#include "wire/name.h"

typedef struct Subscriber
{
	PulsarStream base;
	PulsarConsumer *consumer;
} Subscriber;

#define CONSUMER(stream) (((Subscriber *) (stream))->consumer)

static void
subscriber_poll(PulsarStream *stream, int64 room)
{
	PulsarConsumer *consumer = CONSUMER(stream);

	stream->attached = pulsar_consumer_poll(consumer, room);
	stream->attachments = consumer->attachments;
	stream->error = consumer->handle.error;
}

static PulsarEntry *
subscriber_next(PulsarStream *stream)
{
	return pulsar_consumer_take(CONSUMER(stream));
}

static void
subscriber_close(PulsarStream *stream)
{
	pulsar_consumer_close(CONSUMER(stream));
	pfree(stream);
}

static bool
subscriber_bounds(PulsarStream *stream, PulsarBounds *bounds)
{
	bool known = pulsar_consumer_bounds(CONSUMER(stream), bounds);

	stream->attached = CONSUMER(stream)->handle.state == PULSAR_HANDLE_ATTACHED;
	return known;
}

static void
subscriber_acknowledge(PulsarStream *stream, PulsarRange range)
{
	if (range.start.ledger == range.end.ledger)
		pulsar_consumer_ack(CONSUMER(stream), range.end.ledger, range.start.entry,
							range.end.entry - 1);
	else if (range.end.entry > 0)
		pulsar_consumer_ack_through(CONSUMER(stream), range.end.ledger, range.end.entry - 1);
}

/* A broker stores its cursors within a second, and we filter what it forgets. */
static void
subscriber_checkpoint(PulsarStream *stream)
{
}

static void
subscriber_restart(PulsarStream *stream)
{
	pulsar_handle_restart(&CONSUMER(stream)->handle);
	stream->attached = false;
}

PulsarConsumer *
pulsar_broker_consumer(PulsarBrokerTopic *topic, int partition, PulsarConsumerOptions options)
{
	return pulsar_consumer_open(topic->base.log->client,
								pulsar_partition_name(topic->name, partition), &options);
}

static PulsarStream *
open_subscriber(PulsarLogTopic *base, int partition)
{
	PulsarBrokerTopic *topic = (PulsarBrokerTopic *) base;
	Subscriber *subscriber = MemoryContextAllocZero(base->log->context, sizeof(Subscriber));

	subscriber->base = (PulsarStream){.poll = subscriber_poll,
									  .next = subscriber_next,
									  .close = subscriber_close,
									  .bounds = subscriber_bounds,
									  .acknowledge = subscriber_acknowledge,
									  .checkpoint = subscriber_checkpoint,
									  .restart = subscriber_restart};

	/* The partitions of a topic that was created automatically do not exist until they are used. */
	subscriber->consumer =
		pulsar_broker_consumer(topic, partition,
							   (PulsarConsumerOptions){.subscription = topic->subscription,
													   .may_create_topic = partition >= 0});
	return &subscriber->base;
}

static int64
count_messages(PulsarLogTopic *topic, int partition, const PulsarRanges *done)
{
	return -1;
}

const PulsarEngine pulsar_broker_engine = {
	.topic_size = sizeof(PulsarBrokerTopic),
	.open_topic = pulsar_broker_open_topic,
	.describe = pulsar_broker_describe,
	.close_topic = pulsar_broker_close_topic,
	.writer = pulsar_broker_writer,
	.subscriber = open_subscriber,
	.reader = pulsar_broker_reader,
	.acknowledged = pulsar_broker_acknowledged,
	.count = count_messages,
};
