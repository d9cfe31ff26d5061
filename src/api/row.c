/*
 * row.c
 *	  From a message that was read to a row of a foreign table.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/base64.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/resowner.h"

#include "api/body_reader.h"
#include "api/encryption.h"
#include "format/debezium.h"
#include "store/clock.h"

struct PulsarRowBuilder
{
	TupleDesc desc;
	PulsarRigor rigor;
	bool null_on_error;
	bool subtransaction; /* is needed to catch an error */
	List *fields;		 /* these two of PulsarColumn */
	List *metadata;
	PulsarBodyReader *body;			/* NULL if no column needs a schema */
	PulsarDebeziumReader *envelope; /* NULL if there is none, or no column needs it */
	const char *first_field;		/* its name; NULL if no column needs the body */
	bool needs_content;

	/* The present message. */
	PulsarBodyPlan *plan;
	PulsarRowDecoder *decoder; /* while it runs */
	bool unwrapping;
	const char *column; /* the metadata column being built, or NULL */
};

void
pulsar_received_open(PulsarReceived *received, const char *topic, int partition,
					 const PulsarEntry *entry)
{
	*received =
		(PulsarReceived){.topic = topic, .partition = partition, .entry = entry, .index = -1};
	received->problem = pulsar_entry_open(&received->reader, entry->data);
}

bool
pulsar_received_next(PulsarReceived *received)
{
	if (received->entry == NULL || received->index + 1 >= received->entry->info.messages)
		return false;
	received->index++;
	if (received->problem == NULL)
		received->problem = pulsar_entry_next(&received->reader, &received->message);
	if (received->problem)
		received->message.compacted_out = false;
	return true;
}

static bool
has_column(const List *columns, AttrNumber attnum)
{
	ListCell *cell;

	foreach(cell, columns)
	{
		if (((const PulsarColumn *) lfirst(cell))->attnum == attnum)
			return true;
	}
	return false;
}

static const char *
column_name(const PulsarRowBuilder *builder, int attnum)
{
	return NameStr(TupleDescAttr(builder->desc, attnum - 1)->attname);
}

/* Whether a column needs the message's entry to be readable. */
static bool
is_content(const PulsarColumn *column)
{
	return column->source < PULSAR_MESSAGE_ID && column->source != PULSAR_ENCRYPTION;
}

PulsarRowBuilder *
pulsar_row_builder(const PulsarDefinition *definition, List *columns, PulsarRigor rigor)
{
	PulsarRowBuilder *builder = palloc0(sizeof(PulsarRowBuilder));
	int nfields;
	PulsarField *fields = pulsar_body_fields(definition->columns, &nfields);
	bool has_value = false;
	ListCell *cell;

	builder->desc = definition->desc;
	builder->rigor = rigor;
	builder->null_on_error = definition->null_on_error;
	builder->subtransaction = pulsar_needs_subtransaction(definition, columns);
	for (int i = 0; i < nfields; i++)
	{
		fields[i].unused = !has_column(columns, fields[i].attnum);
		if (!fields[i].unused && builder->first_field == NULL)
			builder->first_field = column_name(builder, fields[i].attnum);
	}
	builder->needs_content = builder->first_field != NULL || rigor == PULSAR_STRICT;
	foreach(cell, columns)
	{
		PulsarColumn *column = lfirst(cell);

		if (column->source != PULSAR_FIELD)
			builder->metadata = lappend(builder->metadata, column);
		else
			builder->fields = lappend(builder->fields, column);
		has_value |= column->source == PULSAR_VALUE;
		builder->needs_content |= is_content(column);
		if (definition->envelope == PULSAR_ENVELOPE_DEBEZIUM && builder->envelope == NULL &&
			(column->source == PULSAR_FIELD || column->source == PULSAR_OP))
		{
			builder->envelope = pulsar_debezium_reader(definition->desc, fields, nfields);
			if (builder->first_field == NULL)
				builder->first_field = column->name;
		}
	}
	if (builder->first_field != NULL || has_value)
		builder->body = pulsar_body_reader(definition, builder->fields ? fields : NULL, nfields);
	return builder;
}

static char *
message_id(const PulsarReceived *received)
{
	const Pulsar__Metadata *metadata = received->reader.metadata;

	return pulsar_id_text(
		(PulsarMessageId){received->partition,
						  {received->entry->ledger, received->entry->id,
						   metadata && metadata->has_batch_size ? received->index : -1}});
}

/* The three numbers side by side, each with room for any value. */
static Datum
position(const PulsarReceived *received)
{
	char *digits = psprintf("%lld%019lld%08d", (long long) received->entry->ledger,
							(long long) Max(received->entry->id, 0), received->index);

	return DirectFunctionCall3(numeric_in, CStringGetDatum(digits), InvalidOid, Int32GetDatum(-1));
}

static int64
take_digits(const char *digits, int count)
{
	return (int64) Min(strtou64(pnstrdup(digits, count), NULL, 10), (uint64) PG_INT64_MAX - 1);
}

PulsarPosition
pulsar_position_of(Numeric value)
{
	char *digits = DatumGetCString(DirectFunctionCall1(numeric_out, NumericGetDatum(value)));
	int length = (int) strspn(digits, "0123456789");

	if (digits[0] == '-')
		return PULSAR_FIRST_POSITION;
	if (length == 0 || length > 19 + 19 + 8)
		return PULSAR_LAST_POSITION;
	digits = psprintf("%0*d%.*s", 1 + 19 + 19 + 8 - length, 0, length, digits);
	return pulsar_entry_start(take_digits(digits + 1, 19), take_digits(digits + 1 + 19, 19));
}

static Datum
bytes_value(PulsarBytes bytes, bool binary, bool *isnull)
{
	*isnull = bytes.data == NULL;
	if (*isnull)
		return 0;
	return PointerGetDatum(binary ? cstring_to_text_with_len(bytes.data, bytes.size)
								  : pulsar_decode_text(bytes.data, bytes.size));
}

static Datum
time_value(int64 milliseconds, bool *isnull)
{
	TimestampTz time = 0;

	*isnull = milliseconds == 0;
	if (!*isnull && !pulsar_from_unix_ms(milliseconds, &time))
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("timestamp out of range: %lld ms", (long long) milliseconds));
	return TimestampTzGetDatum(time);
}

static PulsarBytes
key_bytes(const PulsarMessage *message)
{
	int room = pg_b64_dec_len(message->key.size);
	void *bytes;
	int size;

	if (message->key.data == NULL || !message->key_is_base64)
		return message->key;
	bytes = palloc(room);
	if ((size = pg_b64_decode(message->key.data, message->key.size, bytes, room)) < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("the binary key is not valid base64"));
	return pulsar_bytes(bytes, size);
}

static void
push_string(JsonbParseState **state, JsonbIteratorToken token, PulsarBytes bytes)
{
	text *string = pulsar_decode_text(bytes.data, bytes.size);
	JsonbValue value = {.type = jbvString,
						.val.string = {(int) VARSIZE_ANY_EXHDR(string), VARDATA_ANY(string)}};

	(void) pushJsonbValue(state, token, &value);
}

static Datum
properties_value(PulsarProperties properties)
{
	JsonbParseState *state = NULL;
	PulsarBytes name;
	PulsarBytes value;

	(void) pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	while (pulsar_property_take(&properties, &name, &value))
	{
		push_string(&state, WJB_KEY, name);
		push_string(&state, WJB_VALUE, value);
	}
	return JsonbPGetDatum(JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL)));
}

static PulsarBytes
op_property(PulsarProperties properties)
{
	PulsarBytes name;
	PulsarBytes value;

	while (pulsar_property_take(&properties, &name, &value))
	{
		if (pulsar_same_bytes(name, pulsar_bytes("op", 2)))
			return value;
	}
	return PULSAR_NO_BYTES;
}

static Datum
schema_version(const Pulsar__Metadata *metadata, bool *isnull)
{
	const char *bytes = (const char *) metadata->schema_version.data;

	*isnull = !metadata->has_schema_version || metadata->schema_version.len != sizeof(int64);
	return *isnull ? 0 : Int64GetDatum(pulsar_get_i64(bytes));
}

static Datum
metadata_value(const PulsarColumn *column, const PulsarReceived *received, bool *isnull)
{
	const Pulsar__Metadata *metadata = received->reader.metadata;
	const PulsarMessage *message = &received->message;

	*isnull = false;
	switch (column->source)
	{
		case PULSAR_KEY:
			return bytes_value(message->key, false, isnull);
		case PULSAR_KEY_BYTES:
			return bytes_value(key_bytes(message), true, isnull);
		case PULSAR_ORDERING_KEY:
			return bytes_value(message->ordering_key, column->binary, isnull);
		case PULSAR_PROPERTIES:
			return properties_value(message->properties);
		case PULSAR_EVENT_TIME:
			return time_value(message->event_time, isnull);
		case PULSAR_DELIVER_AT:
			return time_value(message->deliver_at, isnull);
		case PULSAR_PAYLOAD:
			return bytes_value(message->payload, column->binary, isnull);
		case PULSAR_PUBLISH_TIME:
			return time_value(metadata->publish_time, isnull);
		case PULSAR_PRODUCER_NAME:
			return bytes_value(pulsar_protobuf_bytes(true, metadata->producer_name), false, isnull);
		case PULSAR_SEQUENCE_ID:
			return Int64GetDatum(message->sequence_id);
		case PULSAR_SCHEMA_VERSION:
			return schema_version(metadata, isnull);
		case PULSAR_REPLICATED_FROM:
			return bytes_value(
				pulsar_protobuf_bytes(metadata->has_replicated_from, metadata->replicated_from),
				false, isnull);
		case PULSAR_OP:
			return bytes_value(op_property(message->properties), false, isnull);
		case PULSAR_MESSAGE_ID:
			return CStringGetTextDatum(message_id(received));
		case PULSAR_POSITION:
			return position(received);
		case PULSAR_TOPIC:
			return CStringGetTextDatum(pulsar_partition_name(received->topic, received->partition));
		case PULSAR_PARTITION:
			return Int32GetDatum(received->partition);
		case PULSAR_REDELIVERY_COUNT:
			return Int32GetDatum(received->redeliveries);
		case PULSAR_ERROR:
			*isnull = received->problem == NULL;
			return *isnull ? 0 : CStringGetTextDatum(received->problem);
		case PULSAR_ENCRYPTION:
			return pulsar_encryption_context(metadata, isnull);
		case PULSAR_VALUE:
		case PULSAR_FIELD:
			break;
	}
	*isnull = true;
	return 0;
}

pg_noreturn static void
undecodable(const PulsarReceived *received, int sqlstate, const char *column, const char *cause,
			const char *hint)
{
	char *topic = pulsar_partition_name(received->topic, received->partition);
	char *detail = pstrdup(cause);

	detail[0] = (char) pg_ascii_toupper(detail[0]);
	ereport(
		ERROR, errcode(sqlstate),
		column ? errmsg("could not decode column \"%s\" of message %s in topic \"%s\"", column,
						message_id(received), topic)
			   : errmsg("could not decode message %s in topic \"%s\"", message_id(received), topic),
		errdetail("%s.", detail), hint ? errhint("%s", hint) : 0);
}

void
pulsar_received_require_key(const PulsarReceived *received)
{
	if (received->problem && pulsar_entry_is_locked(&received->reader))
		undecodable(received, ERRCODE_CONFIG_FILE_ERROR, NULL, received->problem, NULL);
}

/* Whether the error being handled is one that only this message, or its schema, would give. */
static bool
is_fault_of_message(const PulsarRowBuilder *builder)
{
	int category = ERRCODE_TO_CATEGORY(geterrcode());

	return category == ERRCODE_DATA_EXCEPTION ||
		   category == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION ||
		   (builder->decoder ? category == ERRCODE_PLPGSQL_ERROR
							 : pulsar_is_schema_error(geterrcode()));
}

/* If the body as a whole is at fault, every column is; so this names the first. */
static const char *
column_at_fault(const PulsarRowBuilder *builder)
{
	int attnum = builder->decoder	   ? pulsar_decoder_column(builder->decoder)
				 : builder->unwrapping ? pulsar_debezium_column(builder->envelope)
									   : 0;

	if (builder->column)
		return builder->column;
	return attnum ? column_name(builder, attnum) : builder->first_field;
}

static inline PulsarBody
body_of(const PulsarMessage *message, bool with_key)
{
	PulsarBytes key = with_key ? key_bytes(message) : PULSAR_NO_BYTES;

	return (PulsarBody){message->payload.data, message->payload.size, key.data, key.size};
}

/* Leaves "body" as the row inside, and returns the op. */
static PulsarBytes
unwrap(PulsarRowBuilder *builder, const PulsarSchema *schema, PulsarBody *body)
{
	PulsarUnwrapped inside;

	*body = pulsar_body_as_json(schema, body);
	builder->unwrapping = true;
	inside = pulsar_debezium_unwrap(builder->envelope, body);
	builder->unwrapping = false;
	*body = inside.row;
	return pulsar_bytes(inside.op, inside.op_size);
}

/* Returns the op of any envelope. */
static inline PulsarBytes
build_fields(PulsarRowBuilder *builder, const PulsarReceived *received, Datum *values, bool *nulls)
{
	PulsarBodyPlan *plan = builder->plan;
	PulsarBytes op = PULSAR_NO_BYTES;
	PulsarBody body;

	if (!plan->compiled)
		pulsar_body_compile(builder->body, plan);
	body = body_of(&received->message, builder->envelope || plan->has_key);
	if (builder->envelope)
		op = unwrap(builder, plan->schema, &body);
	builder->decoder = plan->decoder;
	if (plan->decoder)
		pulsar_decode_row(plan->decoder, &body, values, nulls);
	builder->decoder = NULL;
	return op;
}

static Datum
column_value(PulsarRowBuilder *builder, const PulsarColumn *column, const PulsarReceived *received,
			 bool *isnull)
{
	PulsarBodyPlan *plan = builder->plan;
	PulsarBody body;
	Datum value = 0;

	if (column->source != PULSAR_VALUE)
		return metadata_value(column, received, isnull);
	if (!plan->compiled)
		pulsar_body_compile(builder->body, plan);
	body = body_of(&received->message, plan->has_key);
	*isnull = !pulsar_body_to_jsonb(plan->schema, &body, &value);
	return value;
}

static void
build(PulsarRowBuilder *builder, const PulsarReceived *received, Datum *values, bool *nulls)
{
	PulsarBytes op = PULSAR_NO_BYTES;
	ListCell *cell;

	builder->column = NULL;
	builder->decoder = NULL;
	builder->unwrapping = false;
	if (builder->first_field != NULL)
		op = build_fields(builder, received, values, nulls);
	foreach(cell, builder->metadata)
	{
		const PulsarColumn *column = lfirst(cell);
		int at = column->attnum - 1;

		builder->column = column->name;
		values[at] = builder->envelope && column->source == PULSAR_OP
						 ? bytes_value(op, false, &nulls[at])
						 : column_value(builder, column, received, &nulls[at]);
	}
}

/* Metadata is decoded by pure functions, so their errors can be caught with no subtransaction. */
static Datum
tolerant_value(PulsarRowBuilder *builder, const PulsarColumn *column,
			   const PulsarReceived *received, bool *isnull, const char **problem)
{
	MemoryContext context = CurrentMemoryContext;
	volatile Datum value = 0;

	*isnull = true;
	if (received->problem && is_content(column))
		return 0;
	PG_TRY();
	{
		value = column_value(builder, column, received, isnull);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		if (!is_fault_of_message(builder))
			PG_RE_THROW();
		if (*problem == NULL)
			*problem =
				psprintf("could not decode \"%s\": %s", column->name, CopyErrorData()->message);
		FlushErrorState();
		*isnull = true;
	}
	PG_END_TRY();
	return value;
}

/* Gives what it can of the metadata, and no field.  "problem" is why, if there are fields. */
static void
build_tolerantly(PulsarRowBuilder *builder, const PulsarReceived *received, const char *problem,
				 Datum *values, bool *nulls)
{
	ListCell *cell;

	builder->decoder = NULL;
	foreach(cell, builder->fields)
		nulls[((const PulsarColumn *) lfirst(cell))->attnum - 1] = true;
	foreach(cell, builder->metadata)
	{
		const PulsarColumn *column = lfirst(cell);

		values[column->attnum - 1] =
			tolerant_value(builder, column, received, &nulls[column->attnum - 1], &problem);
	}
	foreach(cell, problem ? builder->metadata : NIL)
	{
		const PulsarColumn *column = lfirst(cell);

		if (column->source != PULSAR_ERROR)
			continue;
		values[column->attnum - 1] = CStringGetTextDatum(problem);
		nulls[column->attnum - 1] = false;
	}
}

/* Returns the error, if it is the message's fault; and raises any other. */
static ErrorData *
try_build(PulsarRowBuilder *builder, const PulsarReceived *received, Datum *values, bool *nulls)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;
	volatile bool ours = true;

	if (builder->subtransaction)
	{
		BeginInternalSubTransaction(NULL);
		MemoryContextSwitchTo(context);
	}
	PG_TRY();
	{
		build(builder, received, values, nulls);
		if (builder->subtransaction)
			ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		ours = is_fault_of_message(builder);
		error = CopyErrorData();
		FlushErrorState();
		if (builder->subtransaction)
			RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	if (!ours)
		ReThrowError(error);
	return error;
}

void
pulsar_build_row(PulsarRowBuilder *builder, const PulsarReceived *received, Datum *values,
				 bool *nulls)
{
	ErrorData *error;

	if (builder->body && received->problem == NULL)
		builder->plan = pulsar_body_plan(builder->body, received);
	if (builder->null_on_error && received->leased)
		pulsar_received_require_key(received); /* or it would be acknowledged unread */
	if (builder->rigor == PULSAR_TOLERANT || (builder->null_on_error && received->problem))
	{
		build_tolerantly(builder, received, received->problem, values, nulls);
		return;
	}
	if (received->problem && builder->needs_content)
	{
		pulsar_received_require_key(received);
		undecodable(received, ERRCODE_DATA_EXCEPTION, NULL, received->problem, NULL);
	}
	if (builder->fields == NIL && builder->metadata == NIL)
		return;

	if ((error = try_build(builder, received, values, nulls)) == NULL)
		return;
	if (!builder->null_on_error)
		undecodable(received, error->sqlerrcode, column_at_fault(builder), error->message,
					pulsar_is_schema_error(error->sqlerrcode) ? error->hint : NULL);
	build_tolerantly(
		builder, received,
		psprintf("could not decode \"%s\": %s", column_at_fault(builder), error->message), values,
		nulls);
}
