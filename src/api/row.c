/*
 * row.c
 *	  From a message that was read to a row of a foreign table.
 */
#include "postgres.h"

#include "common/base64.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"

#include "api/encryption.h"
#include "api/row.h"
#include "format/debezium.h"
#include "store/clock.h"

struct PulsarRowBuilder
{
	TupleDesc desc;
	PulsarRigor rigor;
	List *metadata; /* of PulsarColumn */
	PulsarRowDecoder *body;
	PulsarDebeziumReader *envelope; /* NULL if there is none, or no column needs it */
	AttrNumber first_field;
	bool needs_content;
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
	ListCell *cell;

	builder->desc = definition->desc;
	builder->rigor = rigor;
	for (int i = 0; i < nfields; i++)
	{
		fields[i].unused = !has_column(columns, fields[i].attnum);
		if (!fields[i].unused && builder->first_field == 0)
			builder->first_field = fields[i].attnum;
	}
	if (builder->first_field != 0)
		builder->body = pulsar_row_decoder(NULL, NULL, definition->desc, fields, nfields);
	builder->needs_content = builder->body != NULL || rigor == PULSAR_STRICT;
	foreach(cell, columns)
	{
		PulsarColumn *column = lfirst(cell);

		if (column->source != PULSAR_FIELD)
			builder->metadata = lappend(builder->metadata, column);
		builder->needs_content |= is_content(column);
		if (definition->envelope == PULSAR_ENVELOPE_DEBEZIUM && builder->envelope == NULL &&
			(column->source == PULSAR_FIELD || column->source == PULSAR_OP))
		{
			builder->envelope = pulsar_debezium_reader(definition->desc, fields, nfields);
			if (builder->first_field == 0)
				builder->first_field = column->attnum;
		}
	}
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
	Datum value = 0;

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
		case PULSAR_VALUE:
			*isnull = message->payload.data == NULL ||
					  !pulsar_decode_jsonb(message->payload.data, message->payload.size, &value);
			return value;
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
		case PULSAR_FIELD:
			break;
	}
	*isnull = true;
	return 0;
}

pg_noreturn static void
undecodable(const PulsarReceived *received, int sqlstate, const char *column, const char *cause)
{
	char *topic = pulsar_partition_name(received->topic, received->partition);
	char *detail = pstrdup(cause);

	detail[0] = (char) pg_ascii_toupper(detail[0]);
	ereport(
		ERROR, errcode(sqlstate),
		column ? errmsg("could not decode column \"%s\" of message %s in topic \"%s\"", column,
						message_id(received), topic)
			   : errmsg("could not decode message %s in topic \"%s\"", message_id(received), topic),
		errdetail("%s.", detail));
}

void
pulsar_received_require_key(const PulsarReceived *received)
{
	if (received->problem && pulsar_entry_is_locked(&received->reader))
		undecodable(received, ERRCODE_CONFIG_FILE_ERROR, NULL, received->problem);
}

/* Raises the error that was caught again, saying where it arose if it is the message's fault. */
pg_noreturn static void
locate_error(const PulsarRowBuilder *builder, const PulsarReceived *received)
{
	int category = ERRCODE_TO_CATEGORY(geterrcode());
	const char *column = builder->column;
	ErrorData *error;

	if (category != ERRCODE_DATA_EXCEPTION && category != ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION)
		PG_RE_THROW();
	error = CopyErrorData();
	FlushErrorState();

	/* If the body as a whole is at fault, every column is; so name the first. */
	if (column == NULL)
	{
		int attnum = builder->unwrapping ? pulsar_debezium_column(builder->envelope)
										 : pulsar_decoder_column(builder->body);

		column = NameStr(
			TupleDescAttr(builder->desc, (attnum ? attnum : builder->first_field) - 1)->attname);
	}
	undecodable(received, error->sqlerrcode, column, error->message);
}

/* Leaves "body" as the row inside, and returns the op. */
static PulsarBytes
unwrap(PulsarRowBuilder *builder, const PulsarMessage *message, PulsarBody *body)
{
	PulsarUnwrapped inside;
	PulsarBytes key;

	builder->unwrapping = true;
	key = key_bytes(message);
	body->key = key.data;
	body->key_size = key.size;
	inside = pulsar_debezium_unwrap(builder->envelope, body);
	builder->unwrapping = false;
	*body = inside.row;
	return pulsar_bytes(inside.op, inside.op_size);
}

static void
build(PulsarRowBuilder *builder, const PulsarReceived *received, Datum *values, bool *nulls)
{
	PulsarBody body = {received->message.payload.data, received->message.payload.size};
	PulsarBytes op = PULSAR_NO_BYTES;
	ListCell *cell;

	builder->column = NULL;
	if (builder->envelope)
		op = unwrap(builder, &received->message, &body);
	if (builder->body)
		pulsar_decode_row(builder->body, &body, values, nulls);
	foreach(cell, builder->metadata)
	{
		const PulsarColumn *column = lfirst(cell);
		int at = column->attnum - 1;

		builder->column = column->name;
		values[at] = builder->envelope && column->source == PULSAR_OP
						 ? bytes_value(op, false, &nulls[at])
						 : metadata_value(column, received, &nulls[at]);
	}
}

/* Metadata is decoded by pure functions, so their errors can be caught with no subtransaction. */
static Datum
tolerant_value(const PulsarColumn *column, const PulsarReceived *received, bool *isnull,
			   const char **problem)
{
	MemoryContext context = CurrentMemoryContext;
	volatile Datum value = 0;

	*isnull = true;
	if (received->problem && is_content(column))
		return 0;
	PG_TRY();
	{
		value = metadata_value(column, received, isnull);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION)
			PG_RE_THROW();
		*problem = psprintf("could not decode \"%s\": %s", column->name, CopyErrorData()->message);
		FlushErrorState();
		*isnull = true;
	}
	PG_END_TRY();
	return value;
}

static void
build_tolerantly(const PulsarRowBuilder *builder, const PulsarReceived *received, Datum *values,
				 bool *nulls)
{
	const char *problem = NULL;
	ListCell *cell;

	foreach(cell, builder->metadata)
	{
		const PulsarColumn *column = lfirst(cell);

		values[column->attnum - 1] =
			tolerant_value(column, received, &nulls[column->attnum - 1], &problem);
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

void
pulsar_build_row(PulsarRowBuilder *builder, const PulsarReceived *received, Datum *values,
				 bool *nulls)
{
	MemoryContext context = CurrentMemoryContext;

	if (builder->rigor == PULSAR_TOLERANT)
	{
		build_tolerantly(builder, received, values, nulls);
		return;
	}
	if (received->problem && builder->needs_content)
	{
		pulsar_received_require_key(received);
		undecodable(received, ERRCODE_DATA_EXCEPTION, NULL, received->problem);
	}
	if (builder->body == NULL && builder->metadata == NIL)
		return;

	PG_TRY();
	{
		build(builder, received, values, nulls);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		locate_error(builder, received);
	}
	PG_END_TRY();
}
