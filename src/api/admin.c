/*
 * admin.c
 *	  What the admin functions, which are in PL/pgSQL, need from C.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "api/buffer.h"
#include "api/walk.h"
#include "api/xact.h"
#include "log/cluster.h"
#include "log/wait.h"
#include "store/pattern.h"
#include "store/process.h"
#include "store/server.h"
#include "store/units.h"
#include "store/work.h"

#define TEXT_ARG(number) pulsar_optional_text(fcinfo, number)

static Datum
result_row(FunctionCallInfo fcinfo, Datum *values, bool *nulls)
{
	TupleDesc desc;

	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	return HeapTupleGetDatum(heap_form_tuple(desc, values, nulls));
}

/* It goes with the caller's memory context. */
static PulsarLog *
open_cluster(const PulsarServer *server)
{
	if (server->url == NULL)
		elog(ERROR, "server \"%s\" is not a cluster", server->name);
	return pulsar_log_open(server);
}

PG_FUNCTION_INFO_V1(pulsar_sql_resolve);

/* (server, topic) to (server, embedded, auto_create_topics, topic, namespace) */
Datum
pulsar_sql_resolve(PG_FUNCTION_ARGS)
{
	PulsarServer *server = pulsar_resolve_server(TEXT_ARG(0), GetUserId());
	bool no_topic = PG_ARGISNULL(1);
	Datum values[] = {CStringGetTextDatum(server->name), BoolGetDatum(server->url == NULL),
					  BoolGetDatum(server->auto_create_topics), 0, 0};
	bool nulls[] = {false, false, false, no_topic, no_topic};

	/* What a cluster does is not undone, so a read-only transaction must not get that far. */
	pulsar_xact_require_writable("a pulsar admin function");
	if (!no_topic)
	{
		PulsarTopicName name = pulsar_check_topic(TEXT_ARG(1), server->namespace, false);

		values[3] = CStringGetTextDatum(name.full);
		values[4] = CStringGetTextDatum(name.namespace);
	}
	return result_row(fcinfo, values, nulls);
}

PG_FUNCTION_INFO_V1(pulsar_sql_scopes);

/* (server, topics, subscription, expand): the full names in a list; or the topics that they stand
 * for. */
Datum
pulsar_sql_scopes(PG_FUNCTION_ARGS)
{
	PulsarSelection selection = pulsar_select(TEXT_ARG(0), pulsar_required_text(fcinfo, 1, "topic"),
											  TEXT_ARG(2), false, GetUserId());
	ArrayBuildState *names = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	bool expand = PG_GETARG_BOOL(3);
	PulsarLog *log = pulsar_log_open(selection.server);
	List *items = expand ? pulsar_selection_targets(&selection, log) : selection.scopes;
	ListCell *cell;

	foreach(cell, items)
	{
		const PulsarTopicName *name =
			expand ? &((PulsarTarget *) lfirst(cell))->topic : lfirst(cell);

		(void) accumArrayResult(names, CStringGetTextDatum(name->full), false, TEXTOID,
								CurrentMemoryContext);
	}
	pulsar_log_close(log);
	return makeArrayResult(names, CurrentMemoryContext);
}

PG_FUNCTION_INFO_V1(pulsar_sql_scope_has);

Datum
pulsar_sql_scope_has(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(pulsar_scope_has(TEXT_ARG(0), TEXT_ARG(1), TEXT_ARG(2)));
}

PG_FUNCTION_INFO_V1(pulsar_sql_check_name);

Datum
pulsar_sql_check_name(PG_FUNCTION_ARGS)
{
	const char *kind = TEXT_ARG(0);
	const char *name = pulsar_required_text(fcinfo, 1, kind);

	pulsar_check_name(kind, name,
					  strcmp(kind, "tenant") == 0	   ? pulsar_check_tenant(name)
					  : strcmp(kind, "namespace") == 0 ? pulsar_check_namespace(name)
													   : pulsar_check_subscription(name));
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pulsar_sql_choose);

/* (kind, name, choices): the choice that "name" means, whatever its case; or an error. */
Datum
pulsar_sql_choose(PG_FUNCTION_ARGS)
{
	const char *name = pulsar_required_text(fcinfo, 1, TEXT_ARG(0));
	const char **known;
	Datum *choices;
	int count;

	deconstruct_array(PG_GETARG_ARRAYTYPE_P(2), TEXTOID, -1, false, TYPALIGN_INT, &choices, NULL,
					  &count);
	known = palloc0((count + 1) * sizeof(char *));
	for (int i = 0; i < count; i++)
	{
		known[i] = TextDatumGetCString(choices[i]);
		if (pg_strcasecmp(name, known[i]) == 0)
			PG_RETURN_TEXT_P(cstring_to_text(known[i]));
	}
	pulsar_unknown_name(ERRCODE_INVALID_PARAMETER_VALUE, TEXT_ARG(0), name, known);
}

PG_FUNCTION_INFO_V1(pulsar_sql_milliseconds);

Datum
pulsar_sql_milliseconds(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(pulsar_parse_milliseconds(TEXT_ARG(0), TEXT_ARG(1)));
}

PG_FUNCTION_INFO_V1(pulsar_sql_bytes);

Datum
pulsar_sql_bytes(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(pulsar_parse_bytes(TEXT_ARG(0), TEXT_ARG(1)));
}

PG_FUNCTION_INFO_V1(pulsar_sql_cluster_check);

Datum
pulsar_sql_cluster_check(PG_FUNCTION_ARGS)
{
	PulsarLog *log = open_cluster(pulsar_resolve_server(TEXT_ARG(0), GetUserId()));
	int limit;

	pulsar_cluster_check(log);
	limit = pulsar_log_max_message_size(log);
	if (limit != 0 && limit != log->server->max_message_size)
		pulsar_server_note_limit(log->server->name, limit);
	pulsar_log_close(log);
	PG_RETURN_VOID();
}

static char *
utf8_argument(FunctionCallInfo fcinfo, int number)
{
	char *text = TEXT_ARG(number);

	return text ? pg_server_to_any(text, (int) strlen(text), PG_UTF8) : NULL;
}

PG_FUNCTION_INFO_V1(pulsar_sql_cluster_request);

/* (server, action, name, method, path, body, tolerated statuses) to (status, answer) */
Datum
pulsar_sql_cluster_request(PG_FUNCTION_ARGS)
{
	PulsarLog *log = open_cluster(pulsar_resolve_server(TEXT_ARG(0), GetUserId()));
	ArrayIterator statuses = array_create_iterator(PG_GETARG_ARRAYTYPE_P(6), 0, NULL);
	Datum values[2] = {0};
	bool nulls[2] = {false, true};
	List *tolerated = NIL;
	char *answer;
	Datum status;
	bool isnull;

	while (array_iterate(statuses, &status, &isnull))
		tolerated = lappend_int(tolerated, DatumGetInt32(status));
	values[0] = Int32GetDatum(pulsar_cluster_request(log, TEXT_ARG(3), utf8_argument(fcinfo, 4),
													 utf8_argument(fcinfo, 5), tolerated,
													 TEXT_ARG(1), TEXT_ARG(2), &answer));
	pulsar_log_close(log);

	if (answer && answer[0] != '\0')
	{
		PulsarError error;

		nulls[1] = false;
		pulsar_refuse(&error, ERRCODE_PROTOCOL_VIOLATION, "the answer is not JSON");
		if (!pulsar_decode_jsonb(answer, (int) strlen(answer), &values[1]))
			pulsar_give_up(&error, TEXT_ARG(1), TEXT_ARG(2));
	}
	return result_row(fcinfo, values, nulls);
}

static PulsarLogTopic *
open_cluster_topic(FunctionCallInfo fcinfo, const char *subscription, bool may_create)
{
	PulsarTarget target =
		pulsar_resolve(TEXT_ARG(0), TEXT_ARG(1), subscription, false, GetUserId());

	return pulsar_log_topic(open_cluster(target.server), target.topic.full, subscription,
							may_create);
}

PG_FUNCTION_INFO_V1(pulsar_sql_cluster_create_topic);

Datum
pulsar_sql_cluster_create_topic(PG_FUNCTION_ARGS)
{
	PulsarLogTopic *topic = open_cluster_topic(fcinfo, NULL, false);
	bool created = pulsar_cluster_create_topic(topic, PG_GETARG_INT32(2));

	pulsar_log_close(topic->log);
	PG_RETURN_BOOL(created);
}

PG_FUNCTION_INFO_V1(pulsar_sql_cluster_subscribe);

Datum
pulsar_sql_cluster_subscribe(PG_FUNCTION_ARGS)
{
	PulsarLogTopic *topic = open_cluster_topic(fcinfo, TEXT_ARG(2), true);
	bool created = pulsar_cluster_subscribe(topic, PG_GETARG_BOOL(3));

	pulsar_log_close(topic->log);
	PG_RETURN_BOOL(created);
}

PG_FUNCTION_INFO_V1(pulsar_sql_count_backlog);

/* (server, topic, subscription, limit): counts by reading, delayed messages too. */
Datum
pulsar_sql_count_backlog(PG_FUNCTION_ARGS)
{
	PulsarSelection selection =
		pulsar_select(TEXT_ARG(0), TEXT_ARG(1), TEXT_ARG(2), false, GetUserId());
	PulsarWalk *walk = pulsar_walk_begin(&selection, (PulsarWalkOptions){.delayed = true});
	int count = 0;

	while (count < PG_GETARG_INT32(3) && pulsar_walk_next(walk))
		count++;
	pulsar_walk_end(walk);
	PG_RETURN_INT32(count);
}

PG_FUNCTION_INFO_V1(pulsar_sql_write_buffer);

Datum
pulsar_sql_write_buffer(PG_FUNCTION_ARGS)
{
	pulsar_buffer_write();
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pulsar_sql_wake_worker);

Datum
pulsar_sql_wake_worker(PG_FUNCTION_ARGS)
{
	pulsar_xact_join();
	pulsar_xact_wake_worker();
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pulsar_sql_revise);

Datum
pulsar_sql_revise(PG_FUNCTION_ARGS)
{
	pulsar_xact_join();
	pulsar_xact_revise();
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pulsar_on_configuration_change);

/* A statement trigger. */
Datum
pulsar_on_configuration_change(PG_FUNCTION_ARGS)
{
	pulsar_configuration_changed();
	return PointerGetDatum(NULL);
}

PG_FUNCTION_INFO_V1(pulsar_on_restore);

/*
 * A statement trigger on the tables that only C writes, which fires no trigger.  So it fires only
 * when they are loaded from a dump.
 */
Datum
pulsar_on_restore(PG_FUNCTION_ARGS)
{
	pulsar_restore_begin();
	pulsar_database_pin(MyDatabaseId, pulsar_relation_id(PULSAR_INSTALLATION_TABLE));
	pg_atomic_fetch_add_u32(&pulsar_database->restores, 1);
	pg_atomic_clear_flag(&pulsar_database->resumed);
	return PointerGetDatum(NULL);
}
