/*
 * row_decode.c
 *	  Reads a body as a row or as jsonb, by handing each of its parts to a codec.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "format/json_decode.h"
#include "format/json_encode.h"
#include "format/schema.h"

struct PulsarRowDecoder
{
	const PulsarSchema *schema;
	List *parts; /* of PulsarPart */
	PulsarRow row;
	PulsarFieldSurveyor *surveyor; /* NULL until it is needed */
};

/* Splits an inline KeyValue into "halves", like a separated one.  Returns any other body as is. */
static inline const PulsarBody *
separate(const PulsarSchema *schema, const PulsarBody *body, PulsarBody *halves)
{
	const char *pos = body->data;

	if (schema == NULL || schema->key == NULL || schema->separated)
		return body;
	*halves = (PulsarBody){0};
	if (body->data == NULL)
		return halves;

	halves->key = pulsar_take_half(&pos, body->data + body->size, &halves->key_size);
	halves->data = pulsar_take_half(&pos, body->data + body->size, &halves->size);
	if (pos != body->data + body->size)
		ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
				errmsg("invalid KeyValue: there is more after its value"));
	return halves;
}

static inline bool
is_json(const PulsarSchema *schema)
{
	return schema == NULL || schema->type == PULSAR_SCHEMA_JSON;
}

/* Starts an Avro scan of a body, first converting a primitive schema's body to Avro. */
static inline void
begin_avro(PulsarAvroScan *scan, const PulsarSchema *schema, const char *data, int size)
{
	StringInfoData avro;

	if (schema->type == PULSAR_SCHEMA_AVRO)
	{
		pulsar_avro_begin(scan, data, size);
		if (unlikely(size < schema->offset))
			pulsar_avro_report_invalid(scan, "it is shorter than its schema's offset");
		scan->pos += schema->offset;
		return;
	}
	initStringInfo(&avro);
	pulsar_primitive_to_avro(schema, data, size, &avro);
	pulsar_avro_begin(scan, avro.data, avro.len);
}

static inline void
read_part(const PulsarPart *part, const char *data, int size, PulsarRow *row)
{
	if (data == NULL)
		pulsar_fill_absent(part->root, row);
	else if (is_json(part->schema))
	{
		PulsarJsonScan scan;
		PulsarJsonToken token;

		pulsar_json_begin(&scan, data, size, false);
		scan.lenient = true;
		(void) pulsar_json_value(&scan, &token);
		if (token.kind != PULSAR_JSON_OBJECT && part->root->type == NULL)
			ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
					part->is_key ? errmsg("the key is not a JSON object")
								 : errmsg("the payload is not a JSON object"));
		pulsar_json_read_step(&scan, &token, part->root, part->types, row);
		(void) pulsar_json_end(&scan);
	}
	else if (part->schema->protobuf != NULL)
	{
		PulsarProtoScan scan;
		PulsarProtoItem item;
		PulsarProtoValue body =
			pulsar_proto_begin(&scan, part->schema->protobuf, data, size, &item);

		pulsar_proto_read_step(&scan, &body, part->latest_protobuf, part->root, row);
	}
	else
	{
		PulsarAvroScan scan;

		begin_avro(&scan, part->schema, data, size);
		pulsar_avro_read_step(&scan, part->types, part->root, row);
		pulsar_avro_end(&scan);
	}
}

PulsarRowDecoder *
pulsar_row_decoder(const PulsarSchema *schema, const PulsarSchema *latest, TupleDesc desc,
				   const PulsarField *fields, int nfields)
{
	PulsarRowDecoder *decoder = palloc0(sizeof(PulsarRowDecoder));

	decoder->schema = schema;
	decoder->parts = pulsar_split_into_parts(schema, latest, desc, fields, nfields, false);
	return decoder;
}

void
pulsar_decode_row(PulsarRowDecoder *decoder, const PulsarBody *body, Datum *values, bool *nulls)
{
	PulsarBody halves;
	ListCell *cell;

	decoder->row = (PulsarRow){values, nulls, .exact = true};
	body = separate(decoder->schema, body, &halves);
	foreach(cell, decoder->parts)
	{
		const PulsarPart *part = lfirst(cell);

		read_part(part, part->is_key ? body->key : body->data,
				  part->is_key ? body->key_size : body->size, &decoder->row);
	}
}

AttrNumber
pulsar_decoder_failed_column(const PulsarRowDecoder *decoder)
{
	return decoder->row.column;
}

PulsarFieldSurvey
pulsar_survey_row(PulsarRowDecoder *decoder, const PulsarBody *body, const bool *nulls)
{
	/* A body with no schema would have to be read again, which costs as much as decoding it. */
	if (decoder->schema == NULL && decoder->row.exact)
		return (PulsarFieldSurvey){0};
	if (decoder->surveyor == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(decoder));

		decoder->surveyor = pulsar_field_surveyor(decoder->schema, decoder->parts);
		MemoryContextSwitchTo(caller);
	}
	return pulsar_survey_fields(decoder->surveyor, body, nulls);
}

/*
 * Appends a part as JSON.  Bytes with no schema become base64, unless they are JSON already.  See
 * PulsarAvroScan for "lenient".
 */
static void
append_json(StringInfo out, const PulsarSchema *schema, const char *data, int size, bool lenient)
{
	PulsarAvroScan avro;

	if (data == NULL)
	{
		appendStringInfoString(out, "null");
		return;
	}
	if (is_json(schema) || schema->type == PULSAR_SCHEMA_NONE)
	{
		PulsarJsonScan scan;
		PulsarJsonToken token;

		pulsar_json_begin(&scan, data, size, !is_json(schema));
		if (pulsar_json_value(&scan, &token) && pulsar_json_skip(&scan, &token) &&
			pulsar_json_end(&scan))
			appendBinaryStringInfo(out, token.text, token.size);
		else
			pulsar_json_write_base64(out, data, size);
		return;
	}
	if (schema->protobuf != NULL)
	{
		pulsar_proto_body_to_json(schema->protobuf, data, size, out);
		return;
	}
	begin_avro(&avro, schema, data, size);
	avro.lenient = lenient;
	pulsar_avro_to_json(&avro, schema->node, out);
	pulsar_avro_end(&avro);
}

/* A STRING body, or one with no schema, is assumed to be JSON already. */
static void
convert_to_json(const PulsarSchema *schema, const char **data, int *size)
{
	StringInfoData json;

	if (*data == NULL || is_json(schema) || schema->type == PULSAR_SCHEMA_NONE ||
		schema->type == PULSAR_SCHEMA_STRING)
		return;
	initStringInfo(&json);
	append_json(&json, schema, *data, *size, true);
	*data = json.data;
	*size = json.len;
}

PulsarBody
pulsar_body_as_json(const PulsarSchema *schema, const PulsarBody *body)
{
	PulsarBody halves;
	PulsarBody json = *separate(schema, body, &halves);

	pulsar_require_supported(schema);
	if (schema != NULL && schema->key != NULL)
	{
		convert_to_json(schema->key, &json.key, &json.key_size);
		schema = schema->value;
	}
	convert_to_json(schema, &json.data, &json.size);
	return json;
}

bool
pulsar_body_to_jsonb(const PulsarSchema *schema, const PulsarBody *body, Datum *result)
{
	PulsarBody halves;
	StringInfoData json;

	pulsar_require_supported(schema);
	if (body->data == NULL)
		return false;
	if (is_json(schema) || schema->type == PULSAR_SCHEMA_NONE)
		return pulsar_decode_jsonb(body->data, body->size, result);

	initStringInfo(&json);
	if (schema->key == NULL)
		append_json(&json, schema, body->data, body->size, false);
	else
	{
		body = separate(schema, body, &halves);
		appendStringInfoString(&json, "{\"" PULSAR_KEY_NAME "\":");
		append_json(&json, schema->key, body->key, body->key_size, false);
		appendStringInfoString(&json, ",\"" PULSAR_VALUE_NAME "\":");
		append_json(&json, schema->value, body->data, body->size, false);
		appendStringInfoChar(&json, '}');
	}
	return pulsar_parse_jsonb(json.data, json.len, false, result);
}
