/*
 * name.h
 *	  The names of tenants, namespaces, topics and subscriptions.
 */
#ifndef PULSAR_NAME_H
#define PULSAR_NAME_H

#define PULSAR_MAX_NAME_LENGTH 255 /* bytes in each part of a name */
#define PULSAR_DEFAULT_NAMESPACE "public/default"

/* The strings are palloc'd. */
typedef struct PulsarTopicName
{
	char *full;		 /* persistent://tenant/namespace/local, without any partition suffix */
	char *namespace; /* tenant/namespace */
	char *local;
	int partition; /* -1 unless the name is that of a partition */
} PulsarTopicName;

extern const char *pulsar_check_tenant(const char *name);
extern const char *pulsar_check_namespace(const char *name);
extern const char *pulsar_check_subscription(const char *name);

/* Parses a short or full name.  A bare one belongs to "namespace". */
extern const char *pulsar_parse_topic(const char *name, const char *namespace,
									  PulsarTopicName *topic);

/* The name of a partition; or, for -1, of the topic.  The result is palloc'd. */
extern char *pulsar_partition_name(const char *topic, int partition);

/* "topic" is a full name. */
static inline bool
pulsar_is_persistent(const char *topic)
{
	return topic[0] != 'n';
}

/* A topic that is not partitioned has 0 partitions, and counts as having one numbered -1. */
static inline int
pulsar_partition_count(int partitions)
{
	return Max(partitions, 1);
}

static inline int
pulsar_partition_at(int partitions, int index)
{
	return partitions == 0 ? -1 : index;
}

#endif
