/*
 * socket.h
 *	  A TCP stream that is resolved, connected, read and written without ever blocking.
 */
#ifndef PULSAR_SOCKET_H
#define PULSAR_SOCKET_H

#include "client/client.h"
#include "client/resolve.h"

typedef struct PulsarSocket
{
	PulsarAddress address;
	bool nodelay;
	PulsarResolver *resolver;	 /* NULL once connected */
	const struct addrinfo *next; /* the next address to try */
	bool resolved;
	bool connected;
	pgsocket fd;
	PulsarError error;
} PulsarSocket;

extern void pulsar_socket_open(PulsarSocket *sock, const PulsarAddress *address, bool nodelay);

/* Advances the connection.  True once it is made; false until then, or with sock->error set. */
extern bool pulsar_socket_connect(PulsarSocket *sock);

/* Both return the bytes moved: 0 if that would block, or with sock->error set. */
extern int pulsar_socket_read(PulsarSocket *sock, char *buffer, int size);
extern int pulsar_socket_write(PulsarSocket *sock, const char *buffer, int size);

extern void pulsar_socket_watch(const PulsarSocket *sock, bool writing, PulsarWatch *watch);

/* Frees all but memory.  May be called again. */
extern void pulsar_socket_close(PulsarSocket *sock);

#endif
