/*
 * http.c
 *	  One request to a cluster's REST interface, through libcurl's multi interface.
 *
 * libcurl's callbacks must not raise an error, so they allocate with malloc.
 */
#include "postgres.h"

#include <pthread.h>
#include <signal.h>

#include "lib/stringinfo.h"
#include "storage/latch.h"
#include "utils/memutils.h"

#include "client/http.h"

#define MAX_BODY_SIZE (32 * 1024 * 1024)
#define MAX_REDIRECTS 10L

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

static void
fail(PulsarHttp *http, const char *reason)
{
	PulsarClient *client = http->client;

	pulsar_fail(&http->error, ERRCODE_CONNECTION_FAILURE, "a request to %s failed",
				client->admin_url.addresses[client->admin_host].label);
	pulsar_quote_peer(&http->error, reason);
	http->done = true;
}

static void
try_host(PulsarHttp *http)
{
	const PulsarUrl *admin = &http->client->admin_url;
	char *url = psprintf("%s://%s%s%s%s", admin->tls ? "https" : "http",
						 admin->addresses[http->client->admin_host].label, admin->path,
						 http->path[0] == '/' ? "" : "/admin/v2/", http->path);

	http->hosts_tried++;
	if (curl_easy_setopt(http->easy, CURLOPT_URL, url) != CURLE_OK ||
		curl_multi_add_handle(http->multi, http->easy) != CURLM_OK)
		fail(http, "libcurl refused it");
	pfree(url);
	pulsar_client_stir(http->client);
}

static bool
configure(PulsarHttp *http, const char *method, const char *body)
{
	const PulsarServer *server = http->client->server;
	const char *schemes = http->client->admin_url.tls ? "https" : "http,https";
	CURL *easy = http->easy;
	bool failed = false;

#define SET(option, value) (failed |= curl_easy_setopt(easy, option, value) != CURLE_OK)
	SET(CURLOPT_CUSTOMREQUEST, method);
	if (strcmp(method, "GET") != 0)
		SET(CURLOPT_COPYPOSTFIELDS, body ? body : "");
	SET(CURLOPT_HTTPHEADER, http->headers);
	SET(CURLOPT_WRITEFUNCTION, collect_body);
	SET(CURLOPT_WRITEDATA, http);
	SET(CURLOPT_ERRORBUFFER, http->reason);
	SET(CURLOPT_CONNECTTIMEOUT_MS, (long) server->connect_timeout);
	SET(CURLOPT_TIMEOUT_MS, (long) server->request_timeout);
	SET(CURLOPT_TCP_NODELAY, (long) server->tcp_nodelay);
	SET(CURLOPT_NOSIGNAL, 1L);
	SET(CURLOPT_QUICK_EXIT, 1L); /* abandon a name lookup rather than wait for it */
	SET(CURLOPT_PROXY, "");		 /* whatever the server's environment says */

	/* A broker that does not own a topic answers 307. */
	SET(CURLOPT_FOLLOWLOCATION, 1L);
	SET(CURLOPT_MAXREDIRS, MAX_REDIRECTS);
	SET(CURLOPT_PROTOCOLS_STR, schemes);
	SET(CURLOPT_REDIR_PROTOCOLS_STR, schemes);
#undef SET

	return !failed &&
		   curl_multi_setopt(http->multi, CURLMOPT_SOCKETFUNCTION, track_socket) == CURLM_OK &&
		   curl_multi_setopt(http->multi, CURLMOPT_SOCKETDATA, http) == CURLM_OK;
}

PulsarHttp *
pulsar_http_start(PulsarClient *client, const char *method, const char *path, const char *body)
{
	PulsarHttp *http = MemoryContextAllocZero(client->context, sizeof(PulsarHttp));

	Assert(client->admin_url.count > 0);
	http->client = client;
	http->path = MemoryContextStrdup(client->context, path);
	dlist_push_tail(&client->https, &http->node);

	http->easy = curl_easy_init();
	http->multi = curl_multi_init();
	http->headers = curl_slist_append(NULL, "Content-Type: application/json");
	if (http->easy && http->multi && http->headers && configure(http, method, body))
		try_host(http);
	else
		fail(http, "libcurl could not be set up");
	return http;
}

/* The "reason" of a broker's JSON, if that is what the body is. */
static void
quote_reason(PulsarHttp *http)
{
	static const char opening[] = "{\"reason\":\"";
	char reason[PULSAR_ERROR_SIZE];
	const char *at = http->body;
	size_t length = 0;

	if (at == NULL || strncmp(at, opening, strlen(opening)) != 0)
		return;
	for (at += strlen(opening); *at && *at != '"' && length < sizeof(reason) - 1; at++)
	{
		bool escaped = at[0] == '\\' && at[1] != '\0';

		at += escaped;
		reason[length++] = (char) (escaped && strchr("nrt", *at) ? ' ' : *at);
	}
	reason[length] = '\0';
	pulsar_quote_peer(&http->error, reason);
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
	PulsarClient *client = http->client;
	long status = 0;
	long sent = 0;

	curl_easy_getinfo(http->easy, CURLINFO_RESPONSE_CODE, &status);
	curl_easy_getinfo(http->easy, CURLINFO_REQUEST_SIZE, &sent);
	curl_multi_remove_handle(http->multi, http->easy);

	if (result == CURLE_OK)
	{
		int sqlstate = sqlstate_of((int) status);

		http->done = true;
		http->status = (int) status;
		if (status / 100 == 2)
			return;
		pulsar_set_error(&http->error, sqlstate, sqlstate != ERRCODE_CONNECTION_FAILURE,
						 "the broker answered HTTP %d", http->status);
		quote_reason(http);
		return;
	}

	/* Another host may be tried only if this one cannot have acted. */
	if (sent > 0 || http->hosts_tried == client->admin_url.count)
		fail(http, result == CURLE_WRITE_ERROR ? "the answer is longer than 32 MB"
				   : http->reason[0]		   ? http->reason
											   : curl_easy_strerror(result));
	client->admin_host = (client->admin_host + 1) % client->admin_url.count;
	if (!http->done)
		try_host(http);
}

void
pulsar_http_run(PulsarHttp *http)
{
	sigset_t all;
	sigset_t saved;
	CURLMcode code = CURLM_OK;
	CURLMsg *message;
	int count;

	if (http->done)
		return;

	/* libcurl resolves names in a thread, which must not inherit the server's signals. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	for (int i = http->nsockets - 1; i >= 0 && code == CURLM_OK; i--)
	{
		if (i < http->nsockets)
			code = curl_multi_socket_action(http->multi, http->sockets[i].fd, 0, &count);
	}
	if (code == CURLM_OK)
		code = curl_multi_socket_action(http->multi, CURL_SOCKET_TIMEOUT, 0, &count);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);

	if (code != CURLM_OK)
		fail(http, curl_multi_strerror(code));
	else if ((message = curl_multi_info_read(http->multi, &count)) && message->msg == CURLMSG_DONE)
		finish(http, message->data.result);
}

void
pulsar_http_watch(PulsarHttp *http, PulsarWatch *watch)
{
	long timeout = -1;

	if (http->done)
		return;
	for (int i = 0; i < http->nsockets; i++)
		pulsar_watch_socket(watch, http->sockets[i].fd, http->sockets[i].events);
	if (curl_multi_timeout(http->multi, &timeout) == CURLM_OK && timeout >= 0)
		watch->deadline =
			Min(watch->deadline, TimestampTzPlusMilliseconds(GetCurrentTimestamp(), timeout));
}

void
pulsar_http_release(PulsarHttp *http)
{
	if (http->multi && http->easy)
		curl_multi_remove_handle(http->multi, http->easy);
	curl_easy_cleanup(http->easy);
	curl_multi_cleanup(http->multi);
	curl_slist_free_all(http->headers);
	free(http->body);
}

void
pulsar_http_free(PulsarHttp *http)
{
	dlist_delete(&http->node);
	pulsar_http_release(http);
	pfree(http->path);
	pfree(http);
}
