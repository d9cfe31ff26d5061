/*
 * events.c
 *	  The event trigger with which streams and publish_table() follow DDL.
 *
 * It runs as the user who gave the command, so that the command's names mean what they do to
 * PostgreSQL, and it runs no SQL.
 *
 * A command that could matter to a stream takes weak locks on the table of streams, and on its
 * tables' schemas.  Whatever changes a stream as a whole takes the first strongly, and so sees
 * every such command's tables.  Adding or removing a schema takes only that schema's, since two
 * migrations would deadlock for the first.  For the same reason a stream that is created after DDL
 * does without it; see missed.c.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "commands/event_trigger.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/pquery.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/relation_id.h"
#include "ddl/announce.h"
#include "ddl/doomed.h"
#include "ddl/events.h"
#include "ddl/family.h"
#include "ddl/follow.h"
#include "ddl/missed.h"
#include "ddl/publish_table.h"
#include "ddl/restore.h"
#include "ddl/stream.h"
#include "ddl/triggers.h"
#include "session/xact.h"
#include "tables/configuration.h"

/*
 * The tables whose replica identities the latest DROP INDEX names, which sql_drop cannot tell.  In
 * TopMemoryContext, since CONCURRENTLY ends in another transaction.
 */
static List *losing_identity;

/* The latest ALTER PUBLICATION, if pulsar_lock_publication() has been called for it. */
static const AlterPublicationStmt *locked_publication;

static ProcessUtility_hook_type next_process_utility;

static bool
is_drop(const Node *statement, ObjectType type)
{
	return IsA(statement, DropStmt) && ((const DropStmt *) statement)->removeType == type;
}

/*
 * The following streams that have a name.  If there is one, the caller may want the strong lock,
 * for which two sessions that each held the weak one would deadlock.
 */
static List *
streams_named(const char *name, List *(*read)(void) )
{
	List *streams = NIL;
	bool exists = false;
	ListCell *cell;

	for (int round = 0; round < 2 && !exists; round++)
	{
		Oid publication = round > 0 ? get_publication_oid(name, true) : InvalidOid;

		/* These wait for a stream that is being created. */
		if (OidIsValid(publication))
			LockDatabaseObject(PublicationRelationId, publication, 0, AccessExclusiveLock);
		if (round > 0)
			LockRelationOid(pulsar_relation_id(PULSAR_STREAMS_TABLE), RowShareLock);
		foreach(cell, read())
		{
			PulsarStream *stream = lfirst(cell);

			exists |= strcmp(stream->name, name) == 0;
			if (strcmp(stream->name, name) == 0 && !pulsar_is_being_restored(stream))
				streams = lappend(streams, stream);
		}
	}
	return streams;
}

/* A dump that cleans the database first drops our triggers itself, and cannot say CASCADE. */
static void
end_with_publication(const PulsarStream *stream, bool cascade)
{
	if (!has_privs_of_role(GetUserId(), stream->owner))
		return;
	if (!cascade && check_function_bodies)
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot drop publication \"%s\", which has a stream to topic \"%s\"",
					   stream->name, stream->topic),
				errhint("Call pulsar.drop_stream() first, or use DROP ... CASCADE."));
	ereport(NOTICE, errmsg("drop cascades to the stream of publication \"%s\" to topic \"%s\"",
						   stream->name, stream->topic));
	pulsar_end_stream(stream, !check_function_bodies);
}

static void
before_drop_publication(const DropStmt *statement)
{
	ListCell *name;
	ListCell *cell;

	foreach(name, statement->objects)
	{
		foreach(cell, streams_named(strVal(lfirst(name)), pulsar_streams))
			end_with_publication(lfirst(cell), statement->behavior == DROP_CASCADE);
	}
}

static void
before_alter_publication(const AlterPublicationStmt *statement)
{
	ListCell *cell;

	locked_publication = NULL;
	foreach(cell, statement->options ? NIL : pulsar_streams())
	{
		const PulsarStream *stream = lfirst(cell);

		if (strcmp(stream->name, statement->pubname) != 0 || pulsar_is_being_restored(stream) ||
			!has_privs_of_role(GetUserId(), stream->owner))
			continue;
		pulsar_lock_publication(statement, stream->publication->oid);
		locked_publication = statement;
		break;
	}
}

static void
before_drop_index(const DropStmt *statement)
{
	ListCell *cell;

	list_free(losing_identity);
	losing_identity = NIL;
	foreach(cell, statement->objects)
	{
		Oid index = pulsar_index_to_drop(lfirst(cell));
		Oid table = IndexGetRelation(index, true);
		MemoryContext caller;

		if (!OidIsValid(table))
			continue;
		pulsar_check_doomed_index(index);
		if (!get_index_isreplident(index))
			continue;
		caller = MemoryContextSwitchTo(TopMemoryContext);
		losing_identity = lappend_oid(losing_identity, table);
		MemoryContextSwitchTo(caller);
	}
}

static void
before_drop_tables(const Node *statement)
{
	List *roles = pulsar_roles_to_clear(statement);
	ListCell *partition;
	ListCell *cell;

	foreach(cell, roles ? pulsar_streams() : NIL)
	{
		if (list_member_oid(roles, ((PulsarStream *) lfirst(cell))->owner))
			end_with_publication(lfirst(cell), true);
	}
	foreach(partition, pulsar_partitions_to_drop(statement))
	{
		pulsar_unpublish_doomed(lfirst_oid(partition));
		foreach(cell, pulsar_following_streams())
			pulsar_follow_doomed(lfirst(cell), lfirst_oid(partition));
	}
}

/*
 * A writer needs a lock on a composite type to send a row.  So the writers of the tables that have
 * it must be waited for before the command locks the type, or they would deadlock with it.
 */
static void
before_alter_composite(const Node *statement, const RangeVar *name)
{
	Oid composite = RangeVarGetRelid(name, NoLock, true);
	PulsarCommand command = {statement};
	ListCell *cell;

	if (get_rel_relkind(composite) != RELKIND_COMPOSITE_TYPE ||
		!has_privs_of_role(GetUserId(), pulsar_owner_of(composite)))
		return;
	pulsar_add_object(&command, RelationRelationId, composite);
	pulsar_find_tables(&command, false);
	foreach(cell, pulsar_streams())
		(void) pulsar_lock_members(lfirst(cell), command.tables, ShareRowExclusiveLock);
}

static void
before_command(Node *statement)
{
	if (IsA(statement, AlterTableStmt) && ((AlterTableStmt *) statement)->objtype == OBJECT_TYPE)
		before_alter_composite(statement, ((AlterTableStmt *) statement)->relation);
	else if (IsA(statement, RenameStmt) &&
			 ((RenameStmt *) statement)->renameType == OBJECT_ATTRIBUTE)
		before_alter_composite(statement, ((RenameStmt *) statement)->relation);

	if (IsA(statement, AlterTableStmt))
	{
		Oid table;
		PulsarAlteration *alteration =
			pulsar_begin_alteration((AlterTableStmt *) statement, &table);

		if (pulsar_is_table(table))
			pulsar_note_unique_keys(alteration, table);
	}
	else if (pulsar_creates_our_trigger(statement))
		((CreateTrigStmt *) statement)->replace = true; /* it comes from a dump */
	else if (IsA(statement, AlterPublicationStmt))
		before_alter_publication((AlterPublicationStmt *) statement);
	else if (is_drop(statement, OBJECT_PUBLICATION))
		before_drop_publication((DropStmt *) statement);
	else if (is_drop(statement, OBJECT_INDEX))
		before_drop_index((DropStmt *) statement);
	else
		before_drop_tables(statement);
}

/* A writer must not see the new name in one catalog and the old name in the other. */
static void
after_rename_publication(const RenameStmt *statement)
{
	ListCell *cell;

	foreach(cell, streams_named(strVal(statement->object), pulsar_streams_without_publication))
	{
		const PulsarStream *stream = lfirst(cell);

		for (int round = 0; round < 2; round++)
			pulsar_lock_tables(pulsar_streamed_table_ids(stream), ShareRowExclusiveLock,
							   ExclusiveLock);
		pulsar_stream_rename(stream, statement->newname);
	}
}

static void
after_change_of_owner(const AlterOwnerStmt *statement)
{
	ListCell *cell;
	ListCell *table;

	foreach(cell, streams_named(strVal(statement->object), pulsar_streams))
	{
		const PulsarStream *stream = lfirst(cell);

		if (!pulsar_stream_has_many_topics(stream))
			pulsar_check_stream_topic(stream, NULL);
		foreach(table,
				pulsar_stream_has_many_topics(stream) ? pulsar_streamed_table_ids(stream) : NIL)
		{
			const PulsarStreamedTable *known = pulsar_streamed_table(stream, lfirst_oid(table));

			if (known && known->root == known->relation)
				pulsar_check_stream_topic(stream, known);
		}
		pulsar_invalidate_configuration();
	}
}

/*
 * The lock keeps streams from being created or dropped meanwhile.  PostgreSQL takes it itself to
 * change the tables, but not to change the options.
 */
static void
after_change_of_tables(const AlterPublicationStmt *statement)
{
	ListCell *cell;

	LockDatabaseObject(PublicationRelationId, get_publication_oid(statement->pubname, false), 0,
					   AccessExclusiveLock);
	foreach(cell, streams_named(statement->pubname, pulsar_streams))
		(void) pulsar_follow_publication(
			lfirst(cell), (const Node *) statement, statement->options != NIL,
			statement == locked_publication ? RowShareLock : ExclusiveLock);
}

static void
after_alter_publication(const Node *statement)
{
	if (IsA(statement, RenameStmt))
		after_rename_publication((const RenameStmt *) statement);
	else if (IsA(statement, AlterOwnerStmt))
		after_change_of_owner((const AlterOwnerStmt *) statement);
	else
		after_change_of_tables((const AlterPublicationStmt *) statement);
}

static void
follow_command(PulsarCommand *command)
{
	List *streams;
	ListCell *cell;

	if (command->objects == NIL && command->dropped == NIL)
		return;
	pulsar_remember_command(command);
	streams = pulsar_following_streams();
	pulsar_find_tables(command, streams != NIL);
	foreach(cell, streams ? command->tables : NIL)
		pulsar_lock_schema_weakly(get_rel_namespace(lfirst_oid(cell)));
	pulsar_follow_published_tables(command);
	foreach(cell, streams)
		pulsar_follow_command(lfirst(cell), command);
}

static void
after_command(const Node *statement)
{
	PulsarCommand command = {statement, pulsar_end_alteration(statement)};

	pulsar_read_commands(&command);
	follow_command(&command);
}

/* An ALTER that drops something is followed at its end. */
static void
after_drops(const Node *statement)
{
	PulsarCommand command = {statement};
	ListCell *cell;

	if (IsA(statement, AlterTableStmt) || IsA(statement, AlterPublicationStmt))
		return;
	pulsar_read_drops(&command);
	foreach(cell, is_drop(statement, OBJECT_INDEX) ? losing_identity : NIL)
		pulsar_add_object(&command, RelationRelationId, lfirst_oid(cell));
	follow_command(&command);
}

PG_FUNCTION_INFO_V1(pulsar_follow_ddl);

Datum
pulsar_follow_ddl(PG_FUNCTION_ARGS)
{
	const EventTriggerData *event = (EventTriggerData *) fcinfo->context;
	PulsarAlteration *alteration;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not fired by event trigger manager");

	/* The schema pulsar may have just been renamed. */
	if (!OidIsValid(pulsar_relation_id(PULSAR_STREAMS_TABLE)))
		PG_RETURN_VOID();

	/* DETACH PARTITION CONCURRENTLY ends without the snapshot that a write to our tables needs. */
	EnsurePortalSnapshotExists();

	if (strcmp(event->event, "ddl_command_start") == 0)
		before_command(event->parsetree);
	else if (strcmp(event->event, "sql_drop") == 0)
		after_drops(event->parsetree);
	else if (strcmp(event->event, "table_rewrite") != 0)
		(event->tag == CMDTAG_ALTER_PUBLICATION ? after_alter_publication
												: after_command)(event->parsetree);
	else if ((alteration = pulsar_find_alteration(event->parsetree)) != NULL)
		alteration->rewrites = true;
	PG_RETURN_VOID();
}

/* Returns NULL unless the statement explains a CREATE TABLE AS or SELECT INTO. */
static const CreateTableAsStmt *
explained_creation(const Node *statement)
{
	const Node *query =
		IsA(statement, ExplainStmt) ? ((const ExplainStmt *) statement)->query : NULL;
	const Node *inner = query && IsA(query, Query) ? ((const Query *) query)->utilityStmt : NULL;

	return inner && IsA(inner, CreateTableAsStmt) ? (const CreateTableAsStmt *) inner : NULL;
}

/* EXPLAIN ANALYZE creates a table and fires no event trigger. */
static void
process_utility(PlannedStmt *plan, const char *text, bool read_only, ProcessUtilityContext context,
				ParamListInfo params, QueryEnvironment *environment, DestReceiver *receiver,
				QueryCompletion *completion)
{
	const CreateTableAsStmt *creation = explained_creation(plan->utilityStmt);
	Oid former = creation ? RangeVarGetRelid(creation->into->rel, NoLock, true) : InvalidOid;
	PulsarCommand command = {(const Node *) creation};
	Oid table;

	next_process_utility(plan, text, read_only, context, params, environment, receiver, completion);
	if (creation == NULL || !OidIsValid(get_extension_oid("pulsar", true)) ||
		!OidIsValid(pulsar_relation_id(PULSAR_STREAMS_TABLE)))
		return;
	CommandCounterIncrement();
	table = RangeVarGetRelid(creation->into->rel, NoLock, true);
	if (table == former || !OidIsValid(table) ||
		get_rel_persistence(table) != RELPERSISTENCE_PERMANENT)
		return;
	pulsar_add_object(&command, RelationRelationId, table);
	follow_command(&command);
}

void
pulsar_ddl_init(void)
{
	pulsar_xact_hooks.ddl_pre_commit = pulsar_follow_for_new_streams;
	next_process_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = process_utility;
}
