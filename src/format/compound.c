/*
 * compound.c
 *	  Builds arrays and composite values for the decoders, and takes them apart for the encoders.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "format/compound.h"

/* One byte of input can stand for a long enum symbol or default, so the output needs a limit. */
#define MAX_ARRAY_MB 256

void
pulsar_array_begin(PulsarArrayBuilder *builder, PulsarType *type)
{
	PulsarType *element = type->element;

	check_stack_depth();
	*builder = (PulsarArrayBuilder){.element = element, .ndims = -1};
	for (int i = 0; i < MAXDIM; i++)
		builder->dims[i] = -1;
	builder->state = initArrayResult(OidIsValid(element->domain) ? element->domain : element->base,
									 CurrentMemoryContext, false);
}

/* Whether an array nested in dimension "dim" is a further dimension, rather than one element. */
bool
pulsar_array_descends(const PulsarArrayBuilder *builder, int dim)
{
	PulsarKind kind = builder->element->kind;

	if (pulsar_kind_is_json(kind) || kind == PULSAR_KIND_ARRAY)
		return false;
	if (dim + 1 >= MAXDIM)
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("an array cannot have more than %d dimensions", MAXDIM));
	return true;
}

/* Records a dimension count or length, which must agree with any that is already known. */
static void
set_or_check(int *known, int value)
{
	if (*known >= 0 && *known != value)
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("nested arrays must have matching dimensions"));
	*known = value;
}

void
pulsar_array_add(PulsarArrayBuilder *builder, int dim, Datum value, bool isnull)
{
	ArrayBuildState *state = builder->state;

	set_or_check(&builder->ndims, dim + 1);
	builder->bytes += sizeof(Datum);
	if (!isnull && !state->typbyval)
		builder->bytes = att_addlength_datum(builder->bytes, state->typlen, value);
	if (builder->bytes > (Size) MAX_ARRAY_MB * 1024 * 1024)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("an array cannot be larger than %d MB", MAX_ARRAY_MB));
	(void) accumArrayResult(state, value, isnull, state->element_type, CurrentMemoryContext);
}

/* Ends one array or subarray of "count" items, in dimension "dim". */
void
pulsar_array_close(PulsarArrayBuilder *builder, int dim, int count)
{
	if (count == 0)
		set_or_check(&builder->ndims, dim + 1);
	set_or_check(&builder->dims[dim], count);
}

Datum
pulsar_array_end(PulsarArrayBuilder *builder)
{
	int lower_bounds[MAXDIM];
	Datum result;

	for (int i = 0; i < MAXDIM; i++)
		lower_bounds[i] = 1;
	result = makeMdArrayResult(builder->state, builder->ndims, builder->dims, lower_bounds,
							   CurrentMemoryContext, false);
	pfree(builder->state->dvalues);
	pfree(builder->state->dnulls);
	return result;
}

/*
 * The layout of a composite value of row type "oid" and "typmod", valid until the next call for
 * "type".  It is checked for each value, because each anonymous record has its own row type, and
 * because ALTER TYPE does not invalidate the plans of tables that use the type.
 */
PulsarRecordLayout *
pulsar_record_layout(PulsarType *type, Oid oid, int32 typmod)
{
	const TypeCacheEntry *cached = type->layout ? type->layout_type : NULL;
	uint64 id;
	MemoryContext caller;
	TupleDesc desc;
	PulsarPathStep *root;
	PulsarField *fields;
	int nfields = 0;

	/* The type cache never frees an entry, and clears this identifier when the type changes. */
	if (cached && cached->type_id == oid && cached->tupDesc_identifier == type->layout_id)
		return type->layout;
	id = assign_record_type_identifier(oid, typmod);
	if (type->layout != NULL && type->layout_id == id)
		return type->layout;

	type->layout = NULL;
	if (type->layout_context == NULL)
		type->layout_context =
			AllocSetContextCreate(type->context, "pulsar record layout", ALLOCSET_SMALL_SIZES);
	MemoryContextReset(type->layout_context);
	caller = MemoryContextSwitchTo(type->layout_context);

	desc = lookup_rowtype_tupdesc_copy(oid, typmod);
	fields = palloc(desc->natts * sizeof(PulsarField));
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		if (!attribute->attisdropped)
			fields[nfields++] =
				(PulsarField){attribute->attnum, NameStr(attribute->attname), .unit = type->unit};
	}
	root = pulsar_path_tree(desc, fields, nfields);
	type->layout_type = oid == RECORDOID ? NULL : lookup_type_cache(oid, 0);
	type->layout = palloc(sizeof(PulsarRecordLayout));
	*type->layout = (PulsarRecordLayout){desc, root};
	type->layout_id = id;

	MemoryContextSwitchTo(caller);
	return type->layout;
}

/* The tree of a composite type's attributes, or NULL for any other type. */
const PulsarPathStep *
pulsar_record_steps(PulsarType *type)
{
	return type->kind == PULSAR_KIND_RECORD
			   ? pulsar_record_layout(type, type->base, type->typmod)->root
			   : NULL;
}

static void
allocate_row(PulsarRow *row, int natts)
{
	check_stack_depth();
	*row = (PulsarRow){palloc(natts * sizeof(Datum)), palloc(natts * sizeof(bool))};
}

PulsarRecordLayout *
pulsar_record_begin(PulsarType *type, PulsarRow *row)
{
	PulsarRecordLayout *layout = pulsar_record_layout(type, type->base, type->typmod);

	allocate_row(row, layout->desc->natts);
	memset(row->values, 0, layout->desc->natts * sizeof(Datum));
	memset(row->nulls, true, layout->desc->natts * sizeof(bool)); /* dropped attributes stay NULL */
	return layout;
}

Datum
pulsar_record_end(const PulsarRecordLayout *layout, PulsarRow *row)
{
	HeapTuple tuple = heap_form_tuple(layout->desc, row->values, row->nulls);

	pfree(row->values);
	pfree(row->nulls);
	return HeapTupleGetDatum(tuple);
}

void
pulsar_array_open(PulsarType *type, Datum value, PulsarElements *elements)
{
	ArrayType *array = DatumGetArrayTypeP(value);
	int count;

	check_stack_depth();
	*elements = (PulsarElements){type->element, ARR_NDIM(array), ARR_DIMS(array)};
	deconstruct_array(array, ARR_ELEMTYPE(array), type->element_len, type->element_byval,
					  type->element_align, &elements->values, &elements->nulls, &count);
}

PulsarRecordLayout *
pulsar_record_open(PulsarType *type, Datum value, PulsarRow *row)
{
	HeapTupleHeader header = DatumGetHeapTupleHeader(value);
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(header), .t_data = header};
	PulsarRecordLayout *layout = pulsar_record_layout(type, HeapTupleHeaderGetTypeId(header),
													  HeapTupleHeaderGetTypMod(header));

	allocate_row(row, layout->desc->natts);
	heap_deform_tuple(&tuple, layout->desc, row->values, row->nulls);
	return layout;
}
