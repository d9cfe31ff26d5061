/*
 * stream.c
 *	  Changing a stream's set of tables as a whole, with its publication or at its end.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_inherits.h"
#include "foreign/foreign.h"
#include "miscadmin.h"

#include "ddl/announce.h"
#include "ddl/family.h"
#include "ddl/follow.h"
#include "ddl/stream.h"
#include "tables/publication.h"
#include "wire/server.h"

List *
pulsar_tables_of_stream(const PulsarStream *stream)
{
	List *tables = pulsar_streamed_table_ids(stream);
	ListCell *cell;

	foreach(cell, pulsar_publication_candidates(stream->publication))
	{
		if (OidIsValid(pulsar_published_as(stream->publication, lfirst_oid(cell))))
			tables = lappend_oid(tables, lfirst_oid(cell));
	}
	return pulsar_sorted_set(tables);
}

/* The tables that an ADD or DROP names, with their descendants; or NIL if it names a schema. */
static List *
named_tables(const AlterPublicationStmt *statement)
{
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, statement->action == AP_SetObjects ? NIL : statement->pubobjects)
	{
		const PublicationObjSpec *object = lfirst(cell);

		if (object->pubobjtype != PUBLICATIONOBJ_TABLE)
			return NIL;
		tables = list_concat(
			tables, find_all_inheritors(RangeVarGetRelid(object->pubtable->relation, NoLock, false),
										NoLock, NULL));
	}
	return pulsar_sorted_set(tables);
}

static List *
named_schemas(const AlterPublicationStmt *statement)
{
	List *schemas = NIL;
	ListCell *cell;

	foreach(cell, statement->pubobjects)
	{
		const PublicationObjSpec *object = lfirst(cell);

		if (object->pubobjtype == PUBLICATIONOBJ_TABLES_IN_SCHEMA)
			schemas = lappend_oid(schemas, get_namespace_oid(object->name, false));
		else if (object->pubobjtype == PUBLICATIONOBJ_TABLES_IN_CUR_SCHEMA)
			schemas = list_concat(schemas, list_truncate(fetch_search_path(false), 1));
	}
	return schemas;
}

/* Those that join or leave.  PostgreSQL will refuse to add any unless the user is a superuser. */
static List *
changing_schemas(const AlterPublicationStmt *statement, Oid publication, bool *leaving)
{
	List *named = named_schemas(statement);
	List *current = GetPublicationSchemas(publication);
	List *others = list_difference_oid(current, named);
	List *left = statement->action == AP_SetObjects	   ? others
				 : statement->action == AP_DropObjects ? list_difference_oid(current, others)
													   : NIL;
	bool adds = statement->action != AP_DropObjects && superuser();

	*leaving = left != NIL;
	return pulsar_sorted_set(list_concat(left, adds ? list_difference_oid(named, current) : NIL));
}

void
pulsar_lock_publication(const AlterPublicationStmt *statement, Oid publication)
{
	PulsarLocks locks = {.streams_mode = RowShareLock, .publication = publication};

	/* The schemas cannot change after the first round, which has locked the publication. */
	for (int round = 0; round < 2; round++)
	{
		List *tables = NIL;
		bool leaving;
		ListCell *cell;

		locks.schemas = changing_schemas(statement, publication, &leaving);
		foreach(cell, locks.schemas)
			tables = list_concat(
				tables, GetSchemaPublicationRelations(lfirst_oid(cell), PUBLICATION_PART_ALL));
		locks.tables = tables;
		locks.mode = leaving ? AccessExclusiveLock : ShareRowExclusiveLock;
		pulsar_lock_together(&locks);
	}
}

/*
 * Those of the candidates whose place in the publication has changed, with their descendants.  Sets
 * "*leaving" if any has lost its place.  A restore adds tables one by one, so ADD is never taken to
 * remove any.
 */
static List *
tables_that_differ(const PulsarStream *stream, const List *candidates, bool adds, bool *leaving)
{
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, candidates)
	{
		Oid table = lfirst_oid(cell);
		Oid root = pulsar_published_as(stream->publication, table);
		const PulsarStreamedTable *old = pulsar_streamed_table(stream, table);

		if (((adds || old == NULL) && !OidIsValid(root)) ||
			(pulsar_keeps_place(stream, old) && pulsar_keeps_selection(stream, old)))
			continue;
		*leaving |= !OidIsValid(root);
		tables = list_concat(tables, find_all_inheritors(table, NoLock, NULL));
	}
	return pulsar_sorted_set(tables);
}

/* Sets the command's tables, and locks them. */
static void
lock_changed_tables(const PulsarStream *stream, PulsarCommand *command, bool all,
					LOCKMODE streams_mode)
{
	const AlterPublicationStmt *statement = (const AlterPublicationStmt *) command->statement;
	List *named = all ? NIL : named_tables(statement);
	bool leaving = false;

	command->tables = named ? named : pulsar_tables_of_stream(stream);
	if (!all)
		command->tables = tables_that_differ(stream, command->tables,
											 statement->action == AP_AddObjects, &leaving);
	pulsar_lock_together(
		&(PulsarLocks){command->tables, leaving ? AccessExclusiveLock : command->lock, streams_mode,
					   .ancestors = all ? NIL : pulsar_ancestors_of(command->tables)});
}

const PulsarStream *
pulsar_follow_publication(const PulsarStream *stream, const Node *statement, bool all,
						  LOCKMODE streams_mode)
{
	PulsarCommand command = {
		.statement = statement, .lock = ShareRowExclusiveLock, .by_publication = true};
	List *locked = NIL;

	/* A command that has been waited for may have added tables, or changed the stream. */
	for (int round = 0; round < 2 || !equal(locked, command.tables); round++)
	{
		locked = command.tables;
		lock_changed_tables(stream, &command, all, streams_mode);
		if ((stream = pulsar_stream_find(&stream->id)) == NULL)
			return NULL;
	}
	pulsar_follow_command(stream, &command);
	return stream;
}

void
pulsar_end_stream(const PulsarStream *stream, bool keep_triggers)
{
	PulsarStream privileged = *stream;
	List *tables = NIL;
	ListCell *cell;

	for (int round = 0; round < 2; round++)
	{
		tables = pulsar_streamed_table_ids(stream);
		pulsar_lock_tables(tables, keep_triggers ? ShareRowExclusiveLock : AccessExclusiveLock,
						   ExclusiveLock);
	}

	/* A stream can be dropped after its owner's grant, or its server. */
	privileged.owner = BOOTSTRAP_SUPERUSERID;
	if (strcmp(stream->server, PULSAR_EMBEDDED) == 0 ||
		GetForeignServerByName(stream->server, true))
		pulsar_announce_start(&privileged, NIL);
	pulsar_stream_delete(stream);
	foreach(cell, tables)
	{
		CHECK_FOR_INTERRUPTS();
		(void) pulsar_cancel_backfill(stream, lfirst_oid(cell));
		if (!keep_triggers)
			pulsar_drop_unused_triggers(lfirst_oid(cell));
	}
}
