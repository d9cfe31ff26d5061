/*
 * backfill.c
 *	  pulsar.backfill(), and the start and end of a stream's backfill in the backfill process.
 *
 * A whole table is left to that process.  The rows that meet a condition are sent by the call
 * itself, so that the condition runs with its caller's rights and settings, and is never stored.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_inherits.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/relation_id.h"
#include "capture/publish_table.h"
#include "capture/row_publisher.h"
#include "capture/stream_table.h"
#include "compat.h"
#include "ddl/announce.h"
#include "ddl/family.h"
#include "ddl/follow.h"
#include "ddl/stream.h"
#include "ddl/triggers.h"
#include "session/argument.h"
#include "session/target.h"
#include "session/xact.h"
#include "tables/publication.h"

#define FETCH_ROWS 1000

/*
 * Where the rows of a partial backfill go, and what is compiled for the heap that they are now
 * from.
 */
typedef struct Sender
{
	const PulsarStream *stream; /* either this, */
	const Trigger *trigger;		/* or this */
	List *heaps;
	MemoryContext context;
	Relation heap;
	TupleTableSlot *row;
	PulsarStreamTable *streamed;
	PulsarRowPublisher *publisher;
} Sender;

static void
close_heap(Sender *sender)
{
	if (sender->heap == NULL)
		return;
	ExecDropSingleTupleTableSlot(sender->row);
	table_close(sender->heap, NoLock);
	MemoryContextReset(sender->context);
}

static void
open_heap(Sender *sender, Oid heap)
{
	MemoryContext caller;

	close_heap(sender);
	caller = MemoryContextSwitchTo(sender->context);
	sender->heap = table_open(heap, NoLock);
	sender->row = table_slot_create(sender->heap, NULL);
	if (sender->stream)
		sender->streamed = pulsar_stream_table_create(sender->stream, sender->heap, InvalidOid);
	else
		sender->publisher =
			pulsar_row_publisher_create(pulsar_trigger_options(sender->heap, sender->trigger));
	MemoryContextSwitchTo(caller);
}

/* Skips a row that the condition itself has changed, for which a trigger has sent the change. */
static void
send_row(Sender *sender, Oid heap, ItemPointer tid)
{
	if (sender->heap == NULL || RelationGetRelid(sender->heap) != heap)
	{
		if (!list_member_oid(sender->heaps, heap))
			return;
		open_heap(sender, heap);
	}
	if (!table_tuple_fetch_row_version(sender->heap, tid, SnapshotSelf, sender->row))
		return;
	if (sender->publisher)
		(void) pulsar_publish_change(sender->publisher, PULSAR_OP_READ, sender->row);
	else if (sender->streamed)
		(void) pulsar_stream_send_row(sender->streamed, PULSAR_CHANGE_READ, sender->row);
}

/* A syntax error's position is in the condition, and not in the statement that has called us. */
static void
condition_error_callback(void *condition)
{
	int position = geterrposition();

	errposition(0);
	internalerrposition(position);
	internalerrquery(condition);
}

/* What parses by itself cannot close a parenthesis that it is put in. */
static void
check_syntax(const char *condition)
{
	ErrorContextCallback callback = {error_context_stack, condition_error_callback,
									 unconstify(char *, condition)};

	error_context_stack = &callback;
	(void) raw_parser(condition, RAW_PARSE_PLPGSQL_EXPR);
	error_context_stack = callback.previous;
}

/* The rows stay locked until the commit, so that no older version follows a newer. */
static Portal
open_query(Oid source, const char *condition)
{
	const char *table = quote_qualified_identifier(get_namespace_name(get_rel_namespace(source)),
												   get_rel_name(source));

	check_syntax(condition);
	return SPI_cursor_parse_open(NULL,
								 psprintf("SELECT tableoid, ctid FROM %s %s WHERE (%s\n) FOR SHARE",
										  get_rel_relkind(source) == RELKIND_RELATION ? "ONLY" : "",
										  table, condition),
								 &(SPIParseOpenOptions){.cursorOptions = CURSOR_OPT_NO_SCROLL});
}

static void
send_matching_rows(Sender *sender, Oid source, const char *condition)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar row", ALLOCSET_DEFAULT_SIZES);
	Portal portal;

	sender->context =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar heap", ALLOCSET_DEFAULT_SIZES);
	sender->heaps = pulsar_heaps_of(source);
	pulsar_lock_tables(sender->heaps, RowExclusiveLock, NoLock);
	SPI_connect();
	portal = open_query(source, condition);
	for (SPI_cursor_fetch(portal, true, FETCH_ROWS); SPI_processed > 0;
		 SPI_cursor_fetch(portal, true, FETCH_ROWS))
	{
		SPITupleTable *found = SPI_tuptable;

		for (uint64 i = 0; i < found->numvals; i++)
		{
			MemoryContext caller = MemoryContextSwitchTo(scratch);
			Datum values[2];
			bool nulls[2];

			heap_deform_tuple(found->vals[i], found->tupdesc, values, nulls);
			send_row(sender, DatumGetObjectId(values[0]), (ItemPointer) DatumGetPointer(values[1]));
			MemoryContextSwitchTo(caller);
			MemoryContextReset(scratch);
		}
		SPI_freetuptable(found);
	}
	SPI_cursor_close(portal);
	SPI_finish();
	close_heap(sender);
}

static void
backfill_published_table(Oid source, const Trigger *trigger, const char *condition)
{
	PulsarTriggerArguments arguments = pulsar_trigger_arguments(trigger->tgargs, trigger->tgnargs);
	PulsarBackfill backfill = {source, {arguments.server, arguments.topic}};

	if (condition)
	{
		send_matching_rows(&(Sender){.trigger = trigger}, source, condition);
		return;
	}
	pulsar_lock_tables(find_all_inheritors(source, NoLock, NULL), ShareRowExclusiveLock, NoLock);
	pulsar_backfill_delete(&backfill);
	pulsar_backfill_insert(&backfill, pulsar_heaps_of(source), ReadNextFullTransactionId());
	pulsar_xact_advance_revision();
}

static List *
roots_among(const PulsarStream *stream, const List *tables)
{
	List *roots = NIL;
	ListCell *cell;

	foreach(cell, tables)
		roots = lappend_oid(roots, pulsar_published_as(stream->publication, lfirst_oid(cell)));
	return list_delete_oid(pulsar_sorted_set(roots), InvalidOid);
}

static List *
tree_of(Oid table)
{
	return get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE
			   ? find_all_inheritors(table, NoLock, NULL)
			   : list_make1_oid(table);
}

/* Sends a table's definition, after those of its ancestors, unless "*described" has it. */
static void
describe_again(const PulsarStream *stream, Oid id, List **described)
{
	const PulsarStreamedTable *table;
	ListCell *cell;

	CHECK_FOR_INTERRUPTS();
	if (list_member_oid(*described, id))
		return;
	*described = lappend_oid(*described, id);
	foreach(cell, pulsar_parents_of(id))
		describe_again(stream, lfirst_oid(cell), described);
	if ((table = pulsar_streamed_table(stream, id)) != NULL && table->root == id)
		pulsar_announce(stream, PULSAR_CHANGE_SCHEMA, table, table->definition);
}

/*
 * An invalid "source" stands for all of the stream's tables.
 *
 * To list the tables in "start" needs the strong lock (see events.c).  Two migrations that waited
 * for it would deadlock, so one that cannot have it at once sends no list.
 */
static void
backfill_stream(const PulsarStream *stream, Oid source)
{
	Oid streams = pulsar_relation_id(PULSAR_STREAMS_TABLE);
	LOCKMODE streams_mode = pulsar_safe_streams_mode();
	List *described = NIL;
	bool lists;
	List *roots;
	ListCell *cell;

	if (OidIsValid(source))
	{
		PulsarCommand command = {.lock = ShareRowExclusiveLock};

		foreach(cell, roots_among(stream, tree_of(source)))
			command.tables = list_concat(command.tables, tree_of(lfirst_oid(cell)));
		pulsar_lock_tables(command.tables, command.lock, streams_mode);
		if ((stream = pulsar_stream_find(&stream->id)) != NULL)
			pulsar_follow_command(stream, &command);
	}
	else
		stream = pulsar_follow_publication(stream, NULL, true, streams_mode);
	if (stream == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the stream was concurrently dropped"));

	lists = ConditionalLockRelationOid(streams, ExclusiveLock);
	roots = roots_among(stream, pulsar_streamed_table_ids(stream));
	if (lists)
		pulsar_announce_start(stream, roots);
	if (OidIsValid(source))
		roots = roots_among(stream, tree_of(source));
	pulsar_lock_tables(roots, ShareRowExclusiveLock, NoLock);
	foreach(cell, roots)
	{
		const PulsarStreamedTable *table = pulsar_streamed_table(stream, lfirst_oid(cell));

		describe_again(stream, lfirst_oid(cell), &described);
		if (table && table->kind == RELKIND_RELATION)
			pulsar_repeat_backfill(stream, table);
	}
}

static void
backfill_part_of_stream(const PulsarStream *stream, Oid source, const char *condition)
{
	ListCell *cell;

	foreach(cell, roots_among(stream, pulsar_heaps_of(source)))
	{
		if (!pulsar_may_repeat_rows(stream, lfirst_oid(cell)))
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot backfill a part of table \"%s\", which has no key",
						   get_rel_name(lfirst_oid(cell))),
					errdetail("A copy would have those rows twice."),
					errhint("Leave out the condition."));
	}
	send_matching_rows(&(Sender){.stream = stream}, source, condition);
}

/* A table of a stream with a topic for each can also be found by its own topic. */
static PulsarStream *
find_stream(Oid source, PulsarTopicRef written)
{
	PulsarStream *found = pulsar_stream_to(written);
	ListCell *cell;

	foreach(cell, found == NULL && OidIsValid(source) ? pulsar_streams() : NIL)
	{
		PulsarStream *stream = lfirst(cell);
		Oid root = pulsar_published_as(stream->publication, source);
		PulsarTopicRef own = {stream->server, NULL};

		if (!OidIsValid(root))
			continue;
		own.topic = pulsar_stream_topic(stream->topic, get_namespace_name(get_rel_namespace(root)),
										get_rel_name(root));
		if (pulsar_same_topic(pulsar_resolve_published_topic(own),
							  pulsar_resolve_published_topic(written)))
			return stream;
	}
	return found && found->publication ? found : NULL;
}

static const Trigger *
find_trigger(Oid source, PulsarTopicRef written)
{
	Relation table = table_open(source, AccessShareLock);
	List *triggers = pulsar_published_triggers(table);
	ListCell *cell;

	table_close(table, NoLock);
	foreach(cell, triggers)
	{
		const Trigger *trigger = lfirst(cell);
		PulsarTriggerArguments its = pulsar_trigger_arguments(trigger->tgargs, trigger->tgnargs);

		if (pulsar_same_topic(
				pulsar_resolve_published_topic((PulsarTopicRef){its.server, its.topic}),
				pulsar_resolve_published_topic(written)))
			return trigger;
	}
	return NULL;
}

static void
backfill_all_tables(const PulsarStream *stream, const char *topic, const char *condition)
{
	if (condition)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("argument \"source\" cannot be null if there is a condition"));
	if (stream == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("topic \"%s\" has no stream", topic));
	if (!has_privs_of_role(GetUserId(), stream->owner))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_PUBLICATION, stream->name);
	backfill_stream(stream, InvalidOid);
}

static void
backfill_table(Oid source, PulsarTopicRef written, const char *condition)
{
	const PulsarStream *stream;
	const Trigger *trigger;

	if (!pulsar_is_table(source))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is not a table", DatumGetCString(DirectFunctionCall1(
													regclassout, ObjectIdGetDatum(source)))));
	stream = find_stream(source, written);
	if (stream && roots_among(stream, tree_of(source)) == NIL)
		stream = NULL;
	if (!has_privs_of_role(GetUserId(), pulsar_owner_of(source)) &&
		(stream == NULL || !has_privs_of_role(GetUserId(), stream->owner)))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(source));

	if (stream && condition)
		backfill_part_of_stream(stream, source, condition);
	else if (stream)
		backfill_stream(stream, source);
	else if ((trigger = find_trigger(source, written)) != NULL)
		backfill_published_table(source, trigger, condition);
	else
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("table \"%s\" is not published to topic \"%s\"", get_rel_name(source),
					   written.topic));
}

PG_FUNCTION_INFO_V1(pulsar_backfill);

/* (source, topic, condition, server) */
Datum
pulsar_backfill(PG_FUNCTION_ARGS)
{
	PulsarTopicRef written = {PG_ARGISNULL(3) ? "pulsar" : TEXT_ARG(3),
							  pulsar_required_text(fcinfo, 1, "topic")};

	pulsar_xact_require_writable("pulsar.backfill()");
	(void) pulsar_resolve_server(written.server);
	pulsar_xact_join();
	if (PG_ARGISNULL(0))
		backfill_all_tables(find_stream(InvalidOid, written), written.topic, TEXT_ARG(2));
	else
		backfill_table(PG_GETARG_OID(0), written, TEXT_ARG(2));
	PG_RETURN_VOID();
}

/* Locks the table that the arguments (stream, table) name.  Returns NULL if the stream lacks it. */
static const PulsarStreamedTable *
backfilled_table(FunctionCallInfo fcinfo, LOCKMODE mode, const PulsarStream **stream)
{
	Oid id = PG_GETARG_OID(1);
	const PulsarStreamedTable *table;

	LockRelationOid(id, mode);
	*stream = pulsar_stream_find(PG_GETARG_UUID_P(0));
	table = *stream ? pulsar_streamed_table(*stream, id) : NULL;
	if (*stream == NULL || (table && (pulsar_published_as((*stream)->publication, id) != id ||
									  !pulsar_has_stream_triggers(id))))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the publication or the triggers of table \"%s\" have yet to be restored",
					   get_rel_name(id)));
	return table;
}

PG_FUNCTION_INFO_V1(pulsar_sql_restart_stream_backfill);

/* (stream, table) */
Datum
pulsar_sql_restart_stream_backfill(PG_FUNCTION_ARGS)
{
	const PulsarStream *stream;
	const PulsarStreamedTable *table = backfilled_table(fcinfo, ShareRowExclusiveLock, &stream);

	if (table == NULL)
		PG_RETURN_NULL();
	pulsar_announce(stream, PULSAR_CHANGE_SCHEMA, table, table->definition);
	pulsar_repeat_backfill(stream, table);
	PG_RETURN_INT32(0);
}

PG_FUNCTION_INFO_V1(pulsar_sql_finish_stream_backfill);

/* (stream, table) */
Datum
pulsar_sql_finish_stream_backfill(PG_FUNCTION_ARGS)
{
	const PulsarStream *stream;
	const PulsarStreamedTable *table = backfilled_table(fcinfo, RowExclusiveLock, &stream);

	if (table)
		pulsar_announce(stream, PULSAR_CHANGE_BACKFILLED, table, NULL);
	PG_RETURN_VOID();
}
