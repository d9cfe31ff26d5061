/*
 * http.c
 *	  One HTTP transfer, through libcurl's multi interface.
 *
 * libcurl's callbacks must not raise an error, so they allocate with malloc.
 *
 * Only what libcurl 7.76 has is used.  Before 7.87 it cannot abandon a name lookup, but waits for
 * it, so we resolve a host ourselves and give libcurl the addresses.
 */
#include "postgres.h"

#include <openssl/ssl.h>
#include <pthread.h>
#include <signal.h>

#include "lib/stringinfo.h"
#include "storage/latch.h"
#include "utils/memutils.h"

#include "client/http.h"
#include "client/tls.h"

#define MAX_BODY_SIZE 32000000 /* the most JSON that can be converted to jsonb */
#define MAX_HEADER_SIZE 256	   /* a longer one is not kept */

/* Sets an option of http->easy, and sets the caller's variable "failed" if libcurl refuses. */
#define SET(option, value) (failed |= curl_easy_setopt(http->easy, option, value) != CURLE_OK)

char *
pulsar_http_encode(const char *text)
{
	static const char *const plain =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~/";
	StringInfoData out;

	initStringInfo(&out);
	for (; *text; text++)
		appendStringInfo(&out, strchr(plain, *text) ? "%c" : "%%%02X", (unsigned char) *text);
	return out.data;
}

char *
pulsar_http_base64(PulsarClient *client, const char *text)
{
	size_t size = strlen(text);
	unsigned char *encoded = MemoryContextAlloc(client->scratch, (size + 2) / 3 * 4 + 1);

	EVP_EncodeBlock(encoded, (const unsigned char *) text, (int) size);
	return (char *) encoded;
}

static size_t
collect_body(char *data, size_t unit, size_t size, void *arg)
{
	PulsarHttp *http = arg;
	char *body;

	if (size > MAX_BODY_SIZE - http->body_size ||
		(body = realloc(http->body, http->body_size + size + 1)) == NULL)
		return 0;
	memcpy(body + http->body_size, data, size);
	http->body = body;
	http->body_size += size;
	body[http->body_size] = '\0';
	return size;
}

static size_t
collect_header(char *data, size_t unit, size_t size, void *arg)
{
	static const char prefix[] = "X-Pulsar-";
	PulsarHttp *http = arg;
	char line[MAX_HEADER_SIZE];
	struct curl_slist *headers;

	if (size < sizeof(prefix) || size >= sizeof(line) ||
		pg_strncasecmp(data, prefix, strlen(prefix)) != 0)
		return size;
	memcpy(line, data, size);
	line[size] = '\0';
	if ((headers = curl_slist_append(http->response_headers, line)) == NULL)
		return 0;
	http->response_headers = headers;
	return size;
}

char *
pulsar_http_header(const PulsarHttp *http, const char *name)
{
	size_t length = strlen(name);

	for (const struct curl_slist *each = http->response_headers; each; each = each->next)
	{
		if (pg_strncasecmp(each->data, name, length) == 0 && each->data[length] == ':')
		{
			const char *value = each->data + length + strspn(each->data + length, ": \t");

			return pnstrdup(value, strcspn(value, "\r\n"));
		}
	}
	return NULL;
}

/* libcurl's socket callback: records which events to wait for on each socket. */
static int
track_socket(CURL *easy, curl_socket_t fd, int what, void *arg, void *unused)
{
	PulsarHttp *http = arg;
	int events = (what & CURL_POLL_IN ? WL_SOCKET_READABLE : 0) |
				 (what & CURL_POLL_OUT ? WL_SOCKET_WRITEABLE : 0);

	for (int i = 0; i < http->nsockets; i++)
	{
		if (http->sockets[i].fd == fd)
			http->sockets[i] = http->sockets[--http->nsockets];
	}
	if (events == 0)
		return 0;
	if (http->nsockets == PULSAR_HTTP_MAX_SOCKETS)
		return -1;
	http->sockets[http->nsockets].fd = fd;
	http->sockets[http->nsockets++].events = events;
	return 0;
}

void
pulsar_http_fail(PulsarHttp *http, const char *reason)
{
	pulsar_set_transient_error(&http->error, ERRCODE_CONNECTION_FAILURE, "a request to %s failed",
							   http->broker ? http->broker : "the OAuth2 issuer");
	pulsar_append_remote_text(&http->error, reason);
	http->done = true;
	pulsar_client_wake(http->client);
}

static bool
set_file(PulsarHttp *http, CURLoption option, PulsarBytes pem)
{
	struct curl_blob blob = {unconstify(char *, pem.data), pem.size, CURL_BLOB_COPY};

	return pem.data == NULL || curl_easy_setopt(http->easy, option, &blob) == CURLE_OK;
}

/* libcurl's callback before a TLS handshake. */
static CURLcode
trust_authorities(CURL *easy, void *context, void *authorities)
{
	SSL_CTX_set1_cert_store(context, authorities);
	return CURLE_OK;
}

/* An OAuth2 issuer is often a public service, even if the cluster has a private CA. */
static bool
configure_tls(PulsarHttp *http)
{
	bool for_issuer = http->broker == NULL;
	bool failed = false;
	PulsarTlsFiles files;

	if (!pulsar_tls_read_files(http->client, &files, &http->error) ||
		(http->authorities = pulsar_tls_authorities(files.ca, for_issuer, &http->error)) == NULL)
		return false;
	SET(CURLOPT_SSLVERSION, (long) CURL_SSLVERSION_TLSv1_2);
	SET(CURLOPT_CAINFO, NULL);
	SET(CURLOPT_CAPATH, NULL);
	SET(CURLOPT_SSL_CTX_FUNCTION, trust_authorities);
	SET(CURLOPT_SSL_CTX_DATA, http->authorities);
	SET(CURLOPT_KEYPASSWD, ""); /* never prompt for a pass phrase */
	if (failed || (!for_issuer && (!set_file(http, CURLOPT_SSLCERT_BLOB, files.cert) ||
								   !set_file(http, CURLOPT_SSLKEY_BLOB, files.key))))
		pulsar_http_fail(http, "libcurl must be built with OpenSSL");
	return !http->done;
}

static bool
add_header(PulsarHttp *http, const char *name, const char *value)
{
	char *line = psprintf("%s%s", name, value);
	struct curl_slist *headers = curl_slist_append(http->headers, line);

	pfree(line);
	if (headers)
		http->headers = headers;
	return headers != NULL;
}

static bool
configure(PulsarHttp *http, const PulsarHttpOptions *options)
{
	const PulsarServer *server = http->client->server;
	bool failed = false;

	if (options->broker && !add_header(http, "Content-Type: ", "application/json"))
		return false;
	if (options->token && !add_header(http, "Authorization: Bearer ", options->token))
		return false;
	if (options->basic && !add_header(http, "Authorization: Basic ",
									  pulsar_http_base64(http->client, options->basic)))
		return false;

	/* Without this, a broker takes wrong credentials for none, or may refuse right ones. */
	if (options->broker && (options->token || options->basic) &&
		!add_header(http, "X-Pulsar-Auth-Method-Name: ", options->basic ? "basic" : "token"))
		return false;

	SET(CURLOPT_URL, options->url);
	SET(CURLOPT_HTTPHEADER, http->headers);
	SET(CURLOPT_CUSTOMREQUEST, options->method);
	if (strcmp(options->method, "GET") != 0)
		SET(CURLOPT_COPYPOSTFIELDS, options->body ? options->body : "");
	SET(CURLOPT_WRITEFUNCTION, collect_body);
	SET(CURLOPT_WRITEDATA, http);
	SET(CURLOPT_HEADERFUNCTION, collect_header);
	SET(CURLOPT_HEADERDATA, http);
	SET(CURLOPT_ERRORBUFFER, http->curl_error);
	SET(CURLOPT_CONNECTTIMEOUT_MS, (long) server->connect_timeout);
	SET(CURLOPT_TIMEOUT_MS,
		(long) (http->broker ? server->request_timeout : server->connect_timeout));
	SET(CURLOPT_TCP_NODELAY, (long) server->tcp_nodelay);
	SET(CURLOPT_NOSIGNAL, 1L);
	if (options->broker)
		SET(CURLOPT_PROXY, ""); /* a proxy in the server's environment is only for an issuer */
#if CURL_AT_LEAST_VERSION(7, 87, 0)
	SET(CURLOPT_QUICK_EXIT, 1L); /* libcurl still resolves the name of such a proxy */
#endif

	return !failed &&
		   curl_multi_setopt(http->multi, CURLMOPT_SOCKETFUNCTION, track_socket) == CURLM_OK &&
		   curl_multi_setopt(http->multi, CURLMOPT_SOCKETDATA, http) == CURLM_OK;
}

static void
begin_transfer(PulsarHttp *http)
{
	if (curl_multi_add_handle(http->multi, http->easy) != CURLM_OK)
		pulsar_http_fail(http, "libcurl refused it");
	pulsar_client_wake(http->client);
}

/* Behind an egress proxy, only the proxy may be able to resolve an issuer's name. */
static bool
may_use_proxy(const PulsarHttp *http)
{
	return http->broker == NULL &&
		   (getenv("all_proxy") || getenv("ALL_PROXY") ||
			(http->tls ? getenv("https_proxy") || getenv("HTTPS_PROXY") : !!getenv("http_proxy")));
}

/* Starts resolving the URL's host; or, if that is needless, starts the transfer. */
static void
resolve_host(PulsarHttp *http, const char *text)
{
	CURLU *url = curl_url();
	char *host = NULL;
	char *port = NULL;

	if (url == NULL || (!http->tls && pg_strncasecmp(text, "http://", strlen("http://")) != 0) ||
		curl_url_set(url, CURLUPART_URL, text, 0) != CURLUE_OK ||
		curl_url_get(url, CURLUPART_HOST, &host, 0) != CURLUE_OK ||
		curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) != CURLUE_OK)
		pulsar_http_fail(http, "it leads to no http:// or https:// URL");
	else if (host[0] == '[' || may_use_proxy(http))
		begin_transfer(http);
	else
	{
		MemoryContext caller = MemoryContextSwitchTo(http->client->context);

		http->host_and_port = psprintf("%s:%s", host, port);
		MemoryContextSwitchTo(caller);
		http->started_at = GetCurrentTimestamp();
		if ((http->resolver = pulsar_resolver_start(host, (int) strtol(port, NULL, 10))) == NULL)
			pulsar_http_fail(http, strerror(errno));
	}
	curl_free(host);
	curl_free(port);
	curl_url_cleanup(url);
}

/* Gives libcurl the addresses, as "host:port:address,address". */
static bool
set_addresses(PulsarHttp *http, const struct addrinfo *const *addresses, int count)
{
	StringInfoData entry;

	initStringInfo(&entry);
	appendStringInfoString(&entry, http->host_and_port);
	for (int i = 0, listed = 0; i < count; i++)
	{
		char text[NI_MAXHOST];

		if (getnameinfo(addresses[i]->ai_addr, addresses[i]->ai_addrlen, text, sizeof(text), NULL,
						0, NI_NUMERICHOST) == 0 &&
			strchr(text, '%') == NULL)
			appendStringInfo(&entry, strchr(text, ':') ? "%c[%s]" : "%c%s", listed++ ? ',' : ':',
							 text);
	}
	http->addresses = curl_slist_append(NULL, entry.data);
	pfree(entry.data);
	return http->addresses &&
		   curl_easy_setopt(http->easy, CURLOPT_RESOLVE, http->addresses) == CURLE_OK;
}

/* Starts the transfer once its host is resolved.  Returns true if it has started. */
static bool
poll_resolver(PulsarHttp *http)
{
	TimestampTz deadline =
		TimestampTzPlusMilliseconds(http->started_at, http->client->server->connect_timeout);
	const struct addrinfo *const *addresses;
	const char *problem = "no answer within connect_timeout";
	int count = pulsar_resolver_poll(http->resolver, &addresses, &problem);
	char reason[PULSAR_ERROR_SIZE];

	if (count == 0 && !pulsar_client_due(http->client, deadline))
		return false;
	if (count > 0 && set_addresses(http, addresses, count))
		begin_transfer(http);
	else
	{
		snprintf(reason, sizeof(reason), "could not resolve %s: %s", http->host_and_port, problem);
		pulsar_http_fail(http, reason);
		http->transfer_failed = true;
	}
	pulsar_resolver_free(http->resolver);
	http->resolver = NULL;
	return !http->done;
}

PulsarHttp *
pulsar_http_start(PulsarClient *client, const PulsarHttpOptions *options)
{
	PulsarHttp *http = MemoryContextAllocZero(client->context, sizeof(PulsarHttp));

	http->client = client;
	http->broker = options->broker;
	http->tls = pulsar_is_https(options->url);
	dlist_push_tail(&client->transfers, &http->node);

	http->easy = curl_easy_init();
	http->multi = curl_multi_init();
	if (!http->easy || !http->multi || !configure(http, options))
		pulsar_http_fail(http, "libcurl could not be set up");
	else if (http->tls && !configure_tls(http))
		http->done = true;
	else
		resolve_host(http, options->url);
	pulsar_client_wake(client);
	return http;
}

const char *
pulsar_http_location(const PulsarHttp *http)
{
	char *location = NULL;

	curl_easy_getinfo(http->easy, CURLINFO_REDIRECT_URL, &location);
	return location;
}

static int
sqlstate_of(int status)
{
	switch (status)
	{
		case 401:
			return ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION;
		case 403:
			return ERRCODE_INSUFFICIENT_PRIVILEGE;
		case 404:
			return ERRCODE_UNDEFINED_OBJECT;
		case 405:
			return ERRCODE_FEATURE_NOT_SUPPORTED;
		case 409:
			return ERRCODE_DUPLICATE_OBJECT;
		case 408:
		case 429:
			return ERRCODE_CONNECTION_FAILURE;
		default:
			return status >= 400 && status < 500 ? ERRCODE_INVALID_PARAMETER_VALUE
												 : ERRCODE_CONNECTION_FAILURE;
	}
}

static void
finish(PulsarHttp *http, CURLcode result)
{
	long status = 0;
	long sent = 0;
	int sqlstate;

	curl_easy_getinfo(http->easy, CURLINFO_RESPONSE_CODE, &status);
	curl_easy_getinfo(http->easy, CURLINFO_REQUEST_SIZE, &sent);
	curl_multi_remove_handle(http->multi, http->easy);
	http->done = true;
	http->sent = sent > 0;

	if (result != CURLE_OK)
	{
		pulsar_http_fail(http, result == CURLE_WRITE_ERROR ? "the answer is longer than 32 MB"
							   : http->curl_error[0]	   ? http->curl_error
														   : curl_easy_strerror(result));
		http->error.permanent = result == CURLE_PEER_FAILED_VERIFICATION ||
								result == CURLE_SSL_CERTPROBLEM ||
								result == CURLE_SSL_CACERT_BADFILE;
		http->transfer_failed = true;
		return;
	}

	http->status = (int) status;
	sqlstate = sqlstate_of(http->status);
	if (status / 100 != 2)
		pulsar_set_error(&http->error, sqlstate, sqlstate != ERRCODE_CONNECTION_FAILURE,
						 "the %s answered HTTP %d", http->broker ? "broker" : "OAuth2 issuer",
						 http->status);
}

void
pulsar_http_run(PulsarHttp *http)
{
	sigset_t all;
	sigset_t saved;
	CURLMcode code = CURLM_OK;
	CURLMsg *message;
	int count;

	if (http->done || (http->resolver && !poll_resolver(http)))
		return;

	/* libcurl may resolve a name in a thread, which must start with all signals blocked. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	for (int i = http->nsockets - 1; i >= 0 && code == CURLM_OK; i--)
	{
		/* Each call can remove sockets from the array. */
		if (i < http->nsockets)
			code = curl_multi_socket_action(http->multi, http->sockets[i].fd, 0, &count);
	}
	if (code == CURLM_OK)
		code = curl_multi_socket_action(http->multi, CURL_SOCKET_TIMEOUT, 0, &count);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);

	if (code != CURLM_OK)
		pulsar_http_fail(http, curl_multi_strerror(code));
	else if ((message = curl_multi_info_read(http->multi, &count)) && message->msg == CURLMSG_DONE)
		finish(http, message->data.result);
}

void
pulsar_http_prepare_wait(PulsarHttp *http, PulsarWaitSet *wait_set)
{
	long timeout = -1;

	if (http->done)
		return;
	if (http->resolver)
		pulsar_resolver_prepare_wait(http->resolver, wait_set);
	for (int i = 0; i < http->nsockets; i++)
		pulsar_wait_set_add(wait_set, http->sockets[i].fd, http->sockets[i].events);
	if (curl_multi_timeout(http->multi, &timeout) == CURLM_OK && timeout >= 0)
		wait_set->deadline =
			Min(wait_set->deadline, TimestampTzPlusMilliseconds(GetCurrentTimestamp(), timeout));
}

void
pulsar_http_release(PulsarHttp *http)
{
	if (http->multi && http->easy)
		curl_multi_remove_handle(http->multi, http->easy);
	curl_easy_cleanup(http->easy);
	curl_multi_cleanup(http->multi);
	curl_slist_free_all(http->headers);
	curl_slist_free_all(http->response_headers);
	curl_slist_free_all(http->addresses);
	X509_STORE_free(http->authorities);
	if (http->resolver)
		pulsar_resolver_free(http->resolver);
	free(http->body);
}

void
pulsar_http_free(PulsarHttp *http)
{
	dlist_delete(&http->node);
	pulsar_http_release(http);
	if (http->host_and_port)
		pfree(http->host_and_port);
	pfree(http);
}
