/*
 * cluster.h
 *	  What the admin SQL asks of a cluster.  These act at once, wait, and raise errors.
 */
#ifndef PULSAR_CLUSTER_H
#define PULSAR_CLUSTER_H

#include "log/log.h"

/* Checks that both URLs answer. */
extern void pulsar_cluster_check(PulsarLog *log);

/* For a path: percent-encodes all but the slashes. */
extern char *pulsar_cluster_encode(const char *text);

/*
 * Makes a REST request, and returns its status and the body in UTF-8, or NULL.  A status outside
 * 2xx and "tolerated" raises "could not <action> "<name>"".
 */
extern int pulsar_cluster_request(PulsarLog *log, const char *method, const char *path,
								  const char *body, const List *tolerated, const char *action,
								  const char *name, char **answer);

/* Both return false if it exists already.  Subscribing creates a missing topic, if it may. */
extern bool pulsar_cluster_create_topic(PulsarLogTopic *base, int partitions);
extern bool pulsar_cluster_subscribe(PulsarLogTopic *base, bool from_latest);

#endif
