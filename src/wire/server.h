/*
 * server.h
 *	  What we need to know to reach a server.
 */
#ifndef PULSAR_SERVER_H
#define PULSAR_SERVER_H

/* The name under which all state of the embedded engine is kept. */
#define PULSAR_EMBEDDED "embedded"

/* How a broker's statistics show our producers and consumers. */
#define PULSAR_CLIENT_VERSION "PostgreSQL-pulsar-1.0"

typedef struct PulsarServer
{
	char *name;
	char *url;			 /* NULL for the embedded engine */
	char *admin_url;	 /* or NULL */
	char *listener_name; /* or NULL */
	char *namespace;	 /* of bare topic names */
	int connect_timeout; /* ms */
	int request_timeout; /* ms */
	bool tcp_nodelay;
	bool auto_create_topics;
	int max_message_size; /* as last heard from a broker */
	char *tls_ca_file;	  /* or NULL, for the system's CAs */

	/* Of its mapping.  Each may be NULL, and at most one source of tokens is set. */
	char *token;
	char *token_file;
	char *tls_cert_file; /* set if and only if the next is */
	char *tls_key_file;
	char *oauth2_issuer_url; /* likewise */
	char *oauth2_credentials_file;
	char *oauth2_audience;
	char *oauth2_scope;
	char *encryption_key_dir;
} PulsarServer;

#endif
