/*
 * trigger.c
 *	  pulsar.publish_row(), which publishes the changes of a table's rows.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "executor/tuptable.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "api/buffer.h"
#include "api/compose.h"
#include "api/target.h"

static const char *const argument_names[] = {"key", "server", NULL};

typedef struct Arguments
{
	const char *topic;
	const char *server;
	List *key; /* column numbers */
} Arguments;

/* What is kept between the calls of one statement. */
typedef struct RowPublisher
{
	PulsarDestination destination;
	PulsarRowEncoder *row;
	PulsarKeyEncoder *key; /* NULL if there is none */
	StringInfoData body;
} RowPublisher;

static List *
primary_key(Relation table)
{
	List *attnums = NIL;
	ListCell *cell;

	/* The relcache's own notion leaves out deferrable keys. */
	foreach(cell, RelationGetIndexList(table))
	{
		HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		Form_pg_index index;

		if (!HeapTupleIsValid(tuple))
			continue;
		index = (Form_pg_index) GETSTRUCT(tuple);
		for (int i = 0; index->indisprimary && i < index->indnkeyatts; i++)
			attnums = lappend_int(attnums, index->indkey.values[i]);
		ReleaseSysCache(tuple);
	}
	return attnums;
}

static Arguments
parse_arguments(Relation table, const Trigger *trigger)
{
	Arguments arguments = {0};
	const char *key = NULL;

	if (!TRIGGER_FOR_ROW(trigger->tgtype) || !TRIGGER_FOR_AFTER(trigger->tgtype))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("pulsar.publish_row() must be fired AFTER and FOR EACH ROW"),
				errdetail("Until then, other triggers can change or cancel the row."));
	if (trigger->tgnargs == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("pulsar.publish_row() needs a topic as its first argument"));
	arguments.topic = pstrdup(trigger->tgargs[0]);
	if (strchr(arguments.topic, '{'))
		pulsar_check_name("topic", arguments.topic, "a trigger's topic cannot hold a brace");

	for (int i = 1; i < trigger->tgnargs; i++)
	{
		char *name = pstrdup(trigger->tgargs[i]);
		char *value = strchr(name, '=');
		const char **slot;

		if (value == NULL)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("argument \"%s\" of pulsar.publish_row() is not of the form name=value",
						   name));
		*value++ = '\0';
		slot = strcmp(name, "key") == 0		 ? &key
			   : strcmp(name, "server") == 0 ? &arguments.server
											 : NULL;
		if (slot == NULL)
			pulsar_unknown_name(ERRCODE_INVALID_PARAMETER_VALUE, "argument", name, argument_names);
		if (*slot)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("argument \"%s\" is given more than once", name));
		*slot = value;
	}

	arguments.key =
		key ? pulsar_named_columns(RelationGetDescr(table), key, "key") : primary_key(table);
	return arguments;
}

static RowPublisher *
compile(Relation table, const Trigger *trigger)
{
	Arguments arguments = parse_arguments(table, trigger);
	RowPublisher *publisher = palloc0(sizeof(RowPublisher));
	TupleDesc desc = RelationGetDescr(table);
	List *columns = NIL;

	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescAttr(desc, i)->attisdropped)
			columns = lappend_int(columns, i + 1);
	}
	publisher->destination = (PulsarDestination){
		.server = arguments.server, .topic = arguments.topic, .role = table->rd_rel->relowner};
	publisher->row =
		pulsar_row_encoder(desc, pulsar_column_fields(desc, columns), list_length(columns));
	publisher->key = arguments.key ? pulsar_row_key_encoder(desc, arguments.key) : NULL;
	initStringInfo(&publisher->body);
	return publisher;
}

static PulsarMessage
keyed_message(RowPublisher *publisher, TupleTableSlot *row)
{
	PulsarMessage message = {0};

	slot_getallattrs(row);
	if (publisher->key)
		pulsar_compose_row_key(&message, publisher->key, row->tts_values, row->tts_isnull);
	return message;
}

static void
publish_change(RowPublisher *publisher, PulsarMessage *message, char op)
{
	char storage[32]; /* ample, so it is never enlarged */
	StringInfoData property = {.data = storage, .maxlen = sizeof(storage)};

	pulsar_property_append(&property, PULSAR_ITEM_PROPERTIES, pulsar_bytes("op", 2),
						   pulsar_bytes(&op, 1));
	message->properties = (PulsarProperties){pulsar_bytes_of(&property), PULSAR_ITEM_PROPERTIES};
	pulsar_buffer_add(&publisher->destination, message);
}

static void
publish_row(RowPublisher *publisher, PulsarMessage *message, TupleTableSlot *row, char op)
{
	resetStringInfo(&publisher->body);
	pulsar_encode_row(publisher->row, row->tts_values, row->tts_isnull, &publisher->body);
	message->payload = pulsar_bytes_of(&publisher->body);
	publish_change(publisher, message, op);
}

/* A row whose key changes moves to another partition, so its old key must be told that it is gone.
 */
static void
publish_update(RowPublisher *publisher, TupleTableSlot *old_row, TupleTableSlot *new_row)
{
	PulsarMessage before = keyed_message(publisher, old_row);
	PulsarMessage after;
	bool moved;

	if (before.key.data)
		before.key.data = pnstrdup(before.key.data, before.key.size);
	after = keyed_message(publisher, new_row);
	moved = !pulsar_same_bytes(before.key, after.key);
	if (moved)
		publish_change(publisher, &before, 'd');
	publish_row(publisher, &after, new_row, moved ? 'c' : 'u');
}

PG_FUNCTION_INFO_V1(pulsar_publish_row);

Datum
pulsar_publish_row(PG_FUNCTION_ARGS)
{
	TriggerData *event = (TriggerData *) fcinfo->context;
	RowPublisher *publisher = fcinfo->flinfo->fn_extra;
	PulsarMessage message;

	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("pulsar.publish_row() can only be called as a trigger"));
	if (publisher == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);

		publisher = fcinfo->flinfo->fn_extra = compile(event->tg_relation, event->tg_trigger);
		MemoryContextSwitchTo(caller);
	}

	if (TRIGGER_FIRED_BY_UPDATE(event->tg_event))
		publish_update(publisher, event->tg_trigslot, event->tg_newslot);
	else
	{
		message = keyed_message(publisher, event->tg_trigslot);
		if (TRIGGER_FIRED_BY_INSERT(event->tg_event))
			publish_row(publisher, &message, event->tg_trigslot, 'c');
		else
			publish_change(publisher, &message, 'd');
	}
	return PointerGetDatum(NULL);
}

PG_FUNCTION_INFO_V1(pulsar_check_trigger);

/* Checks the arguments of a table's trigger, as far as that takes no server. */
Datum
pulsar_check_trigger(PG_FUNCTION_ARGS)
{
	Relation table = table_open(PG_GETARG_OID(0), AccessShareLock);

	for (int i = 0; table->trigdesc && i < table->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &table->trigdesc->triggers[i];

		if (trigger->tgoid == PG_GETARG_OID(1))
			(void) pulsar_check_topic(parse_arguments(table, trigger).topic,
									  PULSAR_DEFAULT_NAMESPACE, false);
	}
	table_close(table, AccessShareLock);
	PG_RETURN_VOID();
}
