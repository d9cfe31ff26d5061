/*
 * state.h
 *	  The state that all parts of a client share, and how a part sets the owner's next wakeup.
 */
#ifndef PULSAR_STATE_H
#define PULSAR_STATE_H

#include "lib/ilist.h"
#include "nodes/pg_list.h"
#include "utils/hsearch.h"
#include "utils/timestamp.h"

#include "client/task.h"
#include "wire/error.h"
#include "wire/server.h"
#include "wire/token.h"
#include "wire/url.h"

/* The SQLSTATE of a handle whose topic has migrated to another cluster. */
#define PULSAR_ERRCODE_MIGRATED ERRCODE_SQLSERVER_REJECTED_ESTABLISHMENT_OF_SQLCONNECTION

typedef struct PulsarClient
{
	MemoryContext context;
	MemoryContext scratch; /* reset by each pulsar_client_run() */
	const PulsarServer *server;
	PulsarUrl url;
	PulsarUrl admin_url;  /* has no addresses if the server has no admin_url */
	int service_host;	  /* index of the address in "url" to use next */
	char *reader_prefix;  /* how some namespace requires readers' names to begin; or NULL */
	char *migrated_to;	  /* the URL that a broker last gave for a migrated topic */
	int max_message_size; /* 0 until a broker has reported its limit */
	int64 queued_bytes;	  /* the sum of that of its consumers */
	bool connected;		  /* a broker or a proxy has accepted us */
	int64 ids;			  /* the number that pulsar_client_next_id() has given */
	TimestampTz now;	  /* as of the last run */
	TimestampTz wake_at;  /* the owner's next sleep ends by this time */
	TimestampTz identity_checked_at; /* when the credential files were last checked */
	const PulsarTokenCache *tokens;	 /* where OAuth2 tokens are kept */
	struct PulsarOauth2 *oauth2;	 /* NULL until an OAuth2 token is needed */
	struct PulsarKeyring *keyring;	 /* NULL until an encryption key is needed */
	dlist_head conns;				 /* PulsarConn */
	dlist_head transfers;			 /* PulsarHttp */
	dlist_head rest_requests;		 /* PulsarRest */
	HTAB *handles;					 /* PulsarHandleEntry, by handle id */
	MemoryContextCallback reset_callback;
} PulsarClient;

/* The sockets that the client's owner should sleep on, and the time by which it must wake. */
typedef struct PulsarWaitSet
{
	List *sockets; /* pairs of integers: a descriptor, then its WL_SOCKET_* events */
	TimestampTz deadline;
} PulsarWaitSet;

/* Returns true if "when" had come by the last run.  If not, the caller is polled again by then. */
static inline bool
pulsar_client_due(PulsarClient *client, TimestampTz when)
{
	if (when <= client->now)
		return true;
	client->wake_at = Min(client->wake_at, when);
	pulsar_task_wake_at(pulsar_current_task, when);
	return false;
}

/* Makes the owner's next sleep return at once, because another poll can make progress. */
static inline void
pulsar_client_wake(PulsarClient *client)
{
	client->wake_at = 0;
	pulsar_task_wake(pulsar_current_task);
}

/*
 * A new id.  A handle's is odd, and is also the id of the request that attaches it.  All other
 * requests have even ids.  So a reply that nobody awaits shows by its id what it has created.
 */
static inline int64
pulsar_client_next_id(PulsarClient *client, bool of_handle)
{
	return 2 * ++client->ids + of_handle;
}

/* Moves on to the next host of the service URL, if "address" is that of the current one. */
static inline void
pulsar_client_avoid_host(PulsarClient *client, const PulsarAddress *address)
{
	if (strcmp(address->label, client->url.addresses[client->service_host].label) == 0)
		client->service_host = (client->service_host + 1) % client->url.count;
}

static inline void
pulsar_wait_set_add(PulsarWaitSet *wait_set, pgsocket socket, int events)
{
	wait_set->sockets = lappend_int(lappend_int(wait_set->sockets, socket), events);
}

#endif
