/*
 * resolve.h
 *	  Host names to addresses, without blocking.
 */
#ifndef PULSAR_RESOLVE_H
#define PULSAR_RESOLVE_H

#include <netdb.h>

typedef struct PulsarResolver PulsarResolver;

/* NULL, with errno set, on failure. */
extern PulsarResolver *pulsar_resolver_start(const char *host, int port);

/* Once true, sets either the addresses, which last as long as the resolver, or a problem. */
extern bool pulsar_resolver_done(PulsarResolver *resolver, const struct addrinfo **addresses,
								 const char **problem);

/* Becomes readable when a resolver that was not done is. */
extern int pulsar_resolver_fd(const PulsarResolver *resolver);

/* May be called at any time; it does not wait. */
extern void pulsar_resolver_free(PulsarResolver *resolver);

#endif
