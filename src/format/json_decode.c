/*
 * json_decode.c
 *	  Reads a JSON object as a row: matches fields to columns, and builds arrays and composites.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/array.h"

#include "format/json_decode.h"

struct PulsarRowDecoder
{
	PulsarLayout *layout;
	AttrNumber column; /* being read, or 0 */
};

/* A field that a member wants. */
typedef struct Slot
{
	const char *name; /* in UTF-8 */
	int size;
	const PulsarMember *member;
	uint64 filled_in;		/* the number of the last object that had the field */
	struct Slot *twin;		/* another member that wants the same field */
	struct Slot *successor; /* the slot that came next last time, and likely will again */
} Slot;

/* The plan of a layout. */
typedef struct Matcher
{
	Slot *slots; /* sorted by compare_slots */
	int nslots;
	Slot *first;   /* the slot that came first last time */
	uint64 object; /* counts the objects read */
} Matcher;

/* An array in the making. */
typedef struct ArrayReader
{
	PulsarType *type;
	int ndims;		  /* -1 until an element or an empty array shows it */
	int dims[MAXDIM]; /* -1 until an array at that depth has ended */
	ArrayBuildState *elements;
} ArrayReader;

static Datum read_value(PulsarJsonScan *scan, PulsarJsonToken *token, PulsarType *type,
						bool *isnull);

static inline int
compare_slots(const void *left, const void *right)
{
	const Slot *a = left;
	const Slot *b = right;

	return a->size != b->size ? a->size - b->size : memcmp(a->name, b->name, a->size);
}

static Matcher *
make_matcher(const PulsarLayout *layout)
{
	MemoryContext caller = MemoryContextSwitchTo(layout->context);
	Matcher *matcher = palloc0(sizeof(Matcher));
	Slot *slots = palloc0(layout->nmembers * sizeof(Slot));

	for (int i = 0; i < layout->nmembers; i++)
	{
		const char *name = layout->members[i].name;

		slots[i].name = pg_server_to_any(name, (int) strlen(name), PG_UTF8);
		slots[i].size = (int) strlen(slots[i].name);
		slots[i].member = &layout->members[i];
	}
	qsort(slots, layout->nmembers, sizeof(Slot), compare_slots);
	for (int i = 1; i < layout->nmembers; i++)
		if (compare_slots(&slots[i - 1], &slots[i]) == 0)
			slots[i - 1].twin = &slots[i];

	matcher->slots = slots;
	matcher->nslots = layout->nmembers;
	MemoryContextSwitchTo(caller);
	return matcher;
}

/* The first slot that wants the named field, or NULL.  "guess" is tried before any search. */
static inline Slot *
find_slot(const Matcher *matcher, Slot *guess, const PulsarJsonToken *name)
{
	Slot key;
	Slot *slot;

	key.name = pulsar_json_string(name, &key.size);
	if (guess != NULL && compare_slots(guess, &key) == 0)
		return guess;

	slot = bsearch(&key, matcher->slots, matcher->nslots, sizeof(Slot), compare_slots);
	while (slot != NULL && slot > matcher->slots && slot[-1].twin == slot)
		slot--;
	return slot;
}

static inline void
set_column(AttrNumber *column, const Slot *slot)
{
	*column = (AttrNumber) (slot->member->index + 1);
}

/* Reads the value that "token" begins for "slot", and again for each of its twins. */
static inline void
fill_slot(PulsarJsonScan *scan, PulsarJsonToken *token, Slot *slot, uint64 object, Datum *values,
		  bool *nulls, AttrNumber *column)
{
	const PulsarMember *member = slot->member;

	if (unlikely(slot->twin != NULL))
		for (Slot *twin = slot->twin; twin != NULL; twin = twin->twin)
		{
			PulsarJsonScan scan_copy = *scan;
			PulsarJsonToken token_copy = *token;
			int index = twin->member->index;

			set_column(column, twin);
			values[index] = read_value(&scan_copy, &token_copy, twin->member->type, &nulls[index]);
			twin->filled_in = object;
		}

	set_column(column, slot);
	values[member->index] = read_value(scan, token, member->type, &nulls[member->index]);
	slot->filled_in = object;
}

/* Reads the fields of the object that the scan has just entered.  Returns how many matched. */
static int
read_fields(PulsarJsonScan *scan, Matcher *matcher, Datum *values, bool *nulls, AttrNumber *column)
{
	Slot **guess = &matcher->first;
	PulsarJsonToken token;
	int matched = 0;

	while (pulsar_json_member(scan, &token))
	{
		Slot *slot = find_slot(matcher, *guess, &token);

		if (slot == NULL)
		{
			(void) pulsar_json_value(scan, &token);
			(void) pulsar_json_skip(scan, &token);
			continue;
		}

		set_column(column, slot);
		if (slot->filled_in == matcher->object)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_JSON_OBJECT_KEY_VALUE),
					errmsg("field \"%s\" appears more than once", slot->member->name));
		(void) pulsar_json_value(scan, &token);
		fill_slot(scan, &token, slot, matcher->object, values, nulls, column);
		*column = 0;

		*guess = slot;
		guess = &slot->successor;
		matched++;
	}
	return matched;
}

/*
 * Fills in every member of "layout" from the object that the scan has just entered, or with nulls
 * if "scan" is NULL.  Keeps "column" up to date, for errors.
 */
static void
read_object(PulsarJsonScan *scan, PulsarLayout *layout, Datum *values, bool *nulls,
			AttrNumber *column)
{
	Matcher *matcher;

	if (layout->plan == NULL)
		layout->plan = make_matcher(layout);
	matcher = layout->plan;

	matcher->object++;
	if (scan != NULL && read_fields(scan, matcher, values, nulls, column) == matcher->nslots)
		return;

	for (const Slot *slot = matcher->slots; slot < matcher->slots + matcher->nslots; slot++)
	{
		const PulsarMember *member = slot->member;

		if (slot->filled_in == matcher->object)
			continue;
		values[member->index] = (Datum) 0;
		nulls[member->index] = true;
		if (OidIsValid(member->type->domain))
		{
			set_column(column, slot);
			pulsar_check_domain(member->type, (Datum) 0, true);
			*column = 0;
		}
	}
}

static pg_noinline Datum
read_record(PulsarJsonScan *scan, const PulsarJsonToken *token, PulsarType *type)
{
	PulsarLayout *layout = pulsar_record_layout(type, type->base, type->typmod);
	Datum *values = palloc0(layout->desc->natts * sizeof(Datum));
	bool *nulls = palloc(layout->desc->natts * sizeof(bool));
	AttrNumber attribute;

	check_stack_depth();
	if (token->kind != PULSAR_JSON_OBJECT)
		pulsar_json_mismatch(token, type, ERRCODE_INVALID_TEXT_REPRESENTATION,
							 "expected an object");

	memset(nulls, true, layout->desc->natts * sizeof(bool)); /* for dropped attributes */
	read_object(scan, layout, values, nulls, &attribute);
	return HeapTupleGetDatum(heap_form_tuple(layout->desc, values, nulls));
}

/* Does a JSON array stand for one value of this type, rather than for a further dimension? */
static bool
takes_arrays(const PulsarType *type)
{
	return type->kind == PULSAR_KIND_JSON || type->kind == PULSAR_KIND_JSONB ||
		   type->kind == PULSAR_KIND_ARRAY;
}

/* Records a measure of the array, which must agree with any taken before. */
static void
settle(int *measure, int value)
{
	if (*measure >= 0 && *measure != value)
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("nested arrays must have matching dimensions"));
	*measure = value;
}

/* Reads the JSON array that the scan has just entered, as dimension "dim", counting from 0. */
static void
read_dimension(PulsarJsonScan *scan, ArrayReader *reader, int dim)
{
	PulsarType *element = reader->type->element;
	int count = 0;

	if (dim >= MAXDIM)
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("an array cannot have more than %d dimensions", MAXDIM));

	for (; pulsar_json_element(scan); count++)
	{
		PulsarJsonToken token;
		Datum value;
		bool isnull;

		(void) pulsar_json_value(scan, &token);
		if (token.kind == PULSAR_JSON_ARRAY && !takes_arrays(element))
		{
			read_dimension(scan, reader, dim + 1);
			continue;
		}
		settle(&reader->ndims, dim + 1);
		value = read_value(scan, &token, element, &isnull);
		(void) accumArrayResult(reader->elements, value, isnull, reader->elements->element_type,
								CurrentMemoryContext);
	}
	if (count == 0)
		settle(&reader->ndims, dim + 1);
	settle(&reader->dims[dim], count);
}

static pg_noinline Datum
read_array(PulsarJsonScan *scan, const PulsarJsonToken *token, PulsarType *type)
{
	const PulsarType *element = type->element;
	ArrayReader reader = {.type = type, .ndims = -1};
	int lower_bounds[MAXDIM];

	check_stack_depth();
	if (token->kind != PULSAR_JSON_ARRAY)
		pulsar_json_mismatch(token, type, ERRCODE_INVALID_TEXT_REPRESENTATION, "expected an array");

	for (int i = 0; i < MAXDIM; i++)
	{
		reader.dims[i] = -1;
		lower_bounds[i] = 1;
	}
	reader.elements = initArrayResult(OidIsValid(element->domain) ? element->domain : element->base,
									  CurrentMemoryContext, false);
	read_dimension(scan, &reader, 0);
	return makeMdArrayResult(reader.elements, reader.ndims, reader.dims, lower_bounds,
							 CurrentMemoryContext, false);
}

/* Reads the whole of the value that "token" begins.  JSON's null is NULL for every type. */
static Datum
read_value(PulsarJsonScan *scan, PulsarJsonToken *token, PulsarType *type, bool *isnull)
{
	Datum value = 0;

	*isnull = token->kind == PULSAR_JSON_NULL;
	if (!*isnull)
	{
		if (type->kind == PULSAR_KIND_ARRAY)
			value = read_array(scan, token, type);
		else if (type->kind == PULSAR_KIND_RECORD)
			value = read_record(scan, token, type);
		else if (type->kind == PULSAR_KIND_JSONB)
			(void) pulsar_json_to_jsonb(scan, token, &value);
		else
			value = pulsar_json_to_scalar(scan, token, type);
	}
	if (OidIsValid(type->domain))
		pulsar_check_domain(type, value, *isnull);
	return value;
}

PulsarRowDecoder *
pulsar_row_decoder(TupleDesc desc, const PulsarField *fields, int nfields)
{
	PulsarRowDecoder *decoder = palloc0(sizeof(PulsarRowDecoder));

	decoder->layout = pulsar_layout(desc, fields, nfields);
	decoder->layout->plan = make_matcher(decoder->layout);
	return decoder;
}

void
pulsar_decode_row(PulsarRowDecoder *decoder, const char *body, int size, Datum *values, bool *nulls)
{
	PulsarJsonScan scan;
	PulsarJsonToken token;

	decoder->column = 0;
	if (body == NULL)
	{
		read_object(NULL, decoder->layout, values, nulls, &decoder->column);
		return;
	}

	pulsar_json_begin(&scan, body, size, false);
	(void) pulsar_json_value(&scan, &token);
	if (token.kind != PULSAR_JSON_OBJECT)
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("the payload is not a JSON object"));
	read_object(&scan, decoder->layout, values, nulls, &decoder->column);
	(void) pulsar_json_end(&scan);
}

AttrNumber
pulsar_decoder_column(const PulsarRowDecoder *decoder)
{
	return decoder->column;
}
