/*
 * probe.c
 *	  Offers format.h to SQL, so that the codecs can be tested with no topic or registry.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "format/compound.h"
#include "format/json_member.h"

PG_MODULE_MAGIC;

/* The columns that the first two arguments describe, and their compiled decoder or encoder. */
typedef struct Table
{
	TupleDesc desc;
	PulsarField *fields;
	int nfields;
	PulsarRowDecoder *decoder;
	PulsarRowEncoder *encoder;
} Table;

static Datum
attribute(Datum record, AttrNumber number)
{
	bool isnull;

	return GetAttributeByNum(DatumGetHeapTupleHeader(record), number, &isnull);
}

static Datum *
elements(Datum value, int *count)
{
	ArrayType *array = DatumGetArrayTypeP(value);
	PulsarElements all;

	pulsar_array_open(pulsar_type(get_array_type(ARR_ELEMTYPE(array)), -1), value, &all);
	*count = all.ndims > 0 ? all.dims[0] : 0;
	return all.values;
}

static PulsarSchema *
schema_argument(FunctionCallInfo fcinfo, int n)
{
	PulsarSchemaProperty *properties;
	bytea *definition;
	Datum *names;
	Datum *values;
	int count;

	if (PG_ARGISNULL(n))
		return NULL;
	definition = DatumGetByteaPP(attribute(PG_GETARG_DATUM(n), 2));
	names = elements(attribute(PG_GETARG_DATUM(n), 3), &count);
	values = elements(attribute(PG_GETARG_DATUM(n), 4), &count);
	properties = palloc(count * sizeof(PulsarSchemaProperty));
	for (int i = 0; i < count; i++)
		properties[i] =
			(PulsarSchemaProperty){TextDatumGetCString(names[i]), TextDatumGetCString(values[i])};
	return pulsar_schema(DatumGetInt32(attribute(PG_GETARG_DATUM(n), 1)), VARDATA_ANY(definition),
						 (int) VARSIZE_ANY_EXHDR(definition), properties, count);
}

static const char *
bytes_argument(FunctionCallInfo fcinfo, int n, int *size)
{
	bytea *bytes = PG_ARGISNULL(n) ? NULL : PG_GETARG_BYTEA_PP(n);

	*size = bytes != NULL ? (int) VARSIZE_ANY_EXHDR(bytes) : 0;
	return bytes != NULL ? VARDATA_ANY(bytes) : NULL;
}

static PulsarBody
body_arguments(FunctionCallInfo fcinfo, int n)
{
	PulsarBody body;

	body.data = bytes_argument(fcinfo, n, &body.size);
	body.key = bytes_argument(fcinfo, n + 1, &body.key_size);
	return body;
}

static Table *
table_arguments(FunctionCallInfo fcinfo)
{
	Table *table = palloc0(sizeof(Table));
	Datum *fields = elements(PG_GETARG_DATUM(1), &table->nfields);

	table->desc = lookup_rowtype_tupdesc_copy(get_fn_expr_argtype(fcinfo->flinfo, 0), -1);
	table->fields = palloc(table->nfields * sizeof(PulsarField));
	for (int i = 0; i < table->nfields; i++)
	{
		char *name = TextDatumGetCString(attribute(fields[i], 1));

		table->fields[i] = (PulsarField){(AttrNumber) (i + 1), name, name[0] == '/',
										 (PulsarUnit) DatumGetInt32(attribute(fields[i], 2)),
										 DatumGetBool(attribute(fields[i], 3))};
	}
	return table;
}

static Table *
compile(FunctionCallInfo fcinfo, bool writing)
{
	Table *table = fcinfo->flinfo->fn_extra;
	MemoryContext caller;
	PulsarSchema *schema;

	if (table != NULL)
		return table;
	caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	table = table_arguments(fcinfo);
	schema = schema_argument(fcinfo, 2);
	if (writing)
		table->encoder = pulsar_schema_encoder(schema, table->desc, table->fields, table->nfields);
	else
		table->decoder = pulsar_row_decoder(schema, schema_argument(fcinfo, 3), table->desc,
											table->fields, table->nfields);
	MemoryContextSwitchTo(caller);
	return fcinfo->flinfo->fn_extra = table;
}

static void
name_column(void *arg)
{
	const Table *table = arg;
	AttrNumber column = pulsar_decoder_failed_column(table->decoder);

	if (column != 0)
		errcontext("decoding column \"%s\"",
				   NameStr(TupleDescAttr(table->desc, column - 1)->attname));
}

PG_FUNCTION_INFO_V1(probe_decode);

Datum
probe_decode(PG_FUNCTION_ARGS)
{
	Table *table = compile(fcinfo, false);
	ErrorContextCallback callback = {error_context_stack, name_column, table};
	PulsarBody body = body_arguments(fcinfo, 4);
	Datum *values = palloc0(table->nfields * sizeof(Datum));
	bool *nulls = memset(palloc(table->nfields), true, table->nfields);
	MemoryContext row = AllocSetContextCreate(CurrentMemoryContext, "row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(row);

	error_context_stack = &callback;
	for (int i = 0; i < PG_GETARG_INT32(6); i++)
	{
		MemoryContextReset(row);
		pulsar_decode_row(table->decoder, &body, values, nulls);
	}
	error_context_stack = callback.previous;
	MemoryContextSwitchTo(caller);
	return HeapTupleGetDatum(heap_form_tuple(table->desc, values, nulls));
}

PG_FUNCTION_INFO_V1(probe_survey);

/*
 * The absent columns' numbers, and then the other fields.  With "afresh" they are found by a
 * decoder that has learnt nothing from decoding the body.
 */
Datum
probe_survey(PG_FUNCTION_ARGS)
{
	Table *table = compile(fcinfo, false);
	PulsarRowDecoder *decoder = table->decoder;
	PulsarBody body = body_arguments(fcinfo, 4);
	bool *nulls = palloc(table->nfields);
	PulsarFieldSurvey survey;
	StringInfoData out;
	ListCell *cell;

	pulsar_decode_row(decoder, &body, palloc(table->nfields * sizeof(Datum)), nulls);
	if (PG_GETARG_BOOL(6))
		decoder = pulsar_row_decoder(schema_argument(fcinfo, 2), schema_argument(fcinfo, 3),
									 table->desc, table->fields, table->nfields);
	survey = pulsar_survey_row(decoder, &body, nulls);
	initStringInfo(&out);
	for (int i = -1; (i = bms_next_member(survey.absent, i)) >= 0;)
		appendStringInfo(&out, "-%d ", i + 1);
	foreach(cell, survey.others)
		appendStringInfo(&out, "+%s ", (char *) lfirst(cell));
	PG_RETURN_TEXT_P(cstring_to_text(out.data));
}

PG_FUNCTION_INFO_V1(probe_encode);

Datum
probe_encode(PG_FUNCTION_ARGS)
{
	Table *table = compile(fcinfo, true);
	StringInfoData out;
	PulsarRow row;

	(void) pulsar_record_open(pulsar_type(table->desc->tdtypeid, -1), PG_GETARG_DATUM(0), &row);
	initStringInfo(&out);
	if (!(PG_GETARG_BOOL(3) ? pulsar_encode_row_key : pulsar_encode_row)(table->encoder, row.values,
																		 row.nulls, &out))
		PG_RETURN_NULL();
	PG_RETURN_BYTEA_P(cstring_to_text_with_len(out.data, out.len));
}

PG_FUNCTION_INFO_V1(probe_generate);

Datum
probe_generate(PG_FUNCTION_ARGS)
{
	Table *table = table_arguments(fcinfo);
	char *definition = pulsar_schema_for_columns(schema_argument(fcinfo, 2), table->desc,
												 table->fields, table->nfields);

	if (definition == NULL)
		PG_RETURN_NULL();
	PG_RETURN_BYTEA_P(cstring_to_text(definition));
}

PG_FUNCTION_INFO_V1(probe_jsonb);

Datum
probe_jsonb(PG_FUNCTION_ARGS)
{
	PulsarBody body = body_arguments(fcinfo, 1);
	Datum result = 0;

	fcinfo->isnull = !pulsar_body_to_jsonb(schema_argument(fcinfo, 0), &body, &result);
	return result;
}

PG_FUNCTION_INFO_V1(probe_convert);

Datum
probe_convert(PG_FUNCTION_ARGS)
{
	PulsarBody body = {0};

	body.data = bytes_argument(fcinfo, 1, &body.size);
	body = pulsar_body_convert(schema_argument(fcinfo, 0), &body, PULSAR_BODY_JSON, false);
	PG_RETURN_BYTEA_P(cstring_to_text_with_len(body.data, body.size));
}

PG_FUNCTION_INFO_V1(probe_columns);

/* A line for each column: its name, its type and any field, with tabs between. */
Datum
probe_columns(PG_FUNCTION_ARGS)
{
	List *columns = pulsar_schema_columns(schema_argument(fcinfo, 0));
	StringInfoData out;
	ListCell *cell;

	initStringInfo(&out);
	foreach(cell, columns)
	{
		const PulsarSchemaColumn *column = lfirst(cell);

		appendStringInfo(&out, "%s\t%s\t%s\n", column->name,
						 format_type_with_typemod(column->type, column->typmod),
						 column->field != NULL ? column->field : "");
	}
	PG_RETURN_TEXT_P(cstring_to_text(out.data));
}

PG_FUNCTION_INFO_V1(probe_member);

/* The member "name" of a JSON document, or the claim "name" of a JSON Web Token. */
Datum
probe_member(PG_FUNCTION_ARGS)
{
	const char *source = PG_ARGISNULL(0) ? NULL : TextDatumGetCString(PG_GETARG_DATUM(0));
	const char *name = TextDatumGetCString(PG_GETARG_DATUM(1));
	char *member = (PG_GETARG_BOOL(2) ? pulsar_jwt_claim : pulsar_json_get_text)(source, name);

	if (member == NULL)
		PG_RETURN_NULL();
	PG_RETURN_BYTEA_P(cstring_to_text(member));
}
