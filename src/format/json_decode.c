/*
 * json_decode.c
 *	  Reads a JSON object as a row: matches fields to columns, and builds arrays and composites.
 *
 * A field whose name matches a column exactly is read at once.  A field that matches only loosely
 * (see path.h) is remembered and read at the end of the object, because an exact match may follow.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "format/avro.h"
#include "format/compound.h"
#include "format/json_decode.h"

#define NBUCKETS 64

/* Invalid UTF-8, so no field can have this name. */
#define UNMATCHABLE "\xFF"

/*
 * The state of one child step, which reads one field.  Objects are numbered by Matcher.object, so
 * nothing has to be cleared between them.
 */
typedef struct Slot
{
	const char *name; /* in UTF-8 */
	int size;
	PulsarPathStep *step;
	PulsarAvroPair declared;
	uint64 filled_in;		  /* the number of the last object that had the field */
	struct Slot *duplicate;	  /* the next slot that reads the same field */
	struct Slot *likely_next; /* the slot that followed this one in the last object */
	PulsarAvroDefault default_value;

	/* For loose matching */
	struct Slot *next_in_bucket; /* in Matcher.buckets */
	bool has_similar_column;	 /* another column's name matches this one loosely */
	uint64 loose_match_in;		 /* the number of the last object that had a loose match */
	PulsarJsonToken loose_name;
	PulsarJsonToken loose_value;

	/* A second loose match in that object; its text is NULL if there was none. */
	PulsarJsonToken second_loose_name;
} Slot;

/* Matches an object's fields to the children of one path step.  It is that step's json_plan. */
typedef struct Matcher
{
	Slot *first;   /* the slot that came first in the last object */
	uint64 object; /* the number of the current object */
	const List *reserved_names;
	uint64 initials;		 /* the initial_bit of every slot's name, ORed together */
	Slot *buckets[NBUCKETS]; /* slots by pulsar_loose_name_hash */
	int nslots;
	Slot slots[FLEXIBLE_ARRAY_MEMBER]; /* sorted by compare_slots */
} Matcher;

static inline int
compare_slots(const void *left, const void *right)
{
	const Slot *a = left;
	const Slot *b = right;

	return a->size != b->size ? a->size - b->size : memcmp(a->name, b->name, a->size);
}

/* A bit for a name's first byte, ignoring case, to reject most unwanted fields without hashing. */
static inline uint64
initial_bit(const char *name, int size)
{
	return UINT64CONST(1) << (size > 0 ? (name[0] | 0x20) & 0x3F : 0);
}

/*
 * Applies the aliases and defaults of the topic's schemas.  See pulsar_avro_resolve for "records".
 */
static void
resolve_slot(Slot *slot, PulsarAvroPair records, const PulsarPathStep *parent)
{
	PulsarAvroSource source = pulsar_avro_resolve(records, parent, slot->step);
	const char *name;

	if (source.written == NULL)
	{
		slot->default_value = pulsar_avro_default(source.latest);

		/* The writer's field of this name has since been renamed, so it is not this column's. */
		if (source.latest != NULL && pulsar_avro_has_field(records.written, slot->name))
			slot->name = UNMATCHABLE;
		return;
	}
	slot->declared.written = pulsar_avro_strip_null(source.written->node);
	if (source.latest != NULL)
		slot->declared.latest = source.latest->node;

	/*
	 * A body may spell a name differently from its schema, so keep the column's spelling unless the
	 * field was renamed.
	 */
	name = source.written->name;
	if (!pulsar_names_match_loosely(name, (int) strlen(name), slot->name, (int) strlen(slot->name)))
		slot->name = name;
}

static void
link_slot(Matcher *matcher, Slot *slot)
{
	Slot **bucket = &matcher->buckets[pulsar_loose_name_hash(slot->name, slot->size) % NBUCKETS];
	ListCell *cell;

	if (slot > matcher->slots && compare_slots(slot - 1, slot) == 0)
		slot[-1].duplicate = slot;
	slot->next_in_bucket = *bucket;
	*bucket = slot;
	matcher->initials |= initial_bit(slot->name, slot->size);

	foreach(cell, matcher->reserved_names)
	{
		const char *other = lfirst(cell);

		if (strcmp(other, slot->name) != 0 &&
			pulsar_names_match_loosely(other, (int) strlen(other), slot->name, slot->size))
			slot->has_similar_column = true;
	}
}

/*
 * A schema that fails here fails again for every message, so nothing is allocated in the long-lived
 * context until all checks have passed.
 */
static pg_noinline Matcher *
make_matcher(const PulsarPathStep *parent, PulsarAvroPair declared, PulsarRow *row)
{
	int nslots = list_length(parent->children);
	Slot *slots = palloc0(nslots * sizeof(Slot));
	Matcher *matcher;

	declared.latest = pulsar_avro_counterpart(declared.written, declared.latest);
	for (int i = 0; i < nslots; i++)
	{
		slots[i].step = list_nth(parent->children, i);
		slots[i].name = slots[i].step->name;
		pulsar_set_error_column(row, slots[i].step);
		if (declared.written != NULL && declared.written->type == PULSAR_AVRO_RECORD)
			resolve_slot(&slots[i], declared, parent);
		slots[i].size = (int) strlen(slots[i].name);
	}
	row->column = 0;
	qsort(slots, nslots, sizeof(Slot), compare_slots);

	matcher =
		MemoryContextAllocZero(parent->context, offsetof(Matcher, slots) + nslots * sizeof(Slot));
	matcher->reserved_names = parent->reserved_names;
	matcher->nslots = nslots;
	for (int i = 0; i < nslots; i++)
	{
		matcher->slots[i] = slots[i];
		pulsar_avro_copy_default(&matcher->slots[i].default_value, parent->context);
		link_slot(matcher, &matcher->slots[i]);
	}
	return matcher;
}

/* The first slot that reads the named field, or NULL.  "guess" is tried before any search. */
static inline Slot *
find_slot(Matcher *matcher, Slot *guess, const char *name, int size)
{
	Slot key;
	Slot *slot;

	key.name = name;
	key.size = size;
	if (guess != NULL && compare_slots(guess, &key) == 0)
		return guess;

	slot = bsearch(&key, matcher->slots, matcher->nslots, sizeof(Slot), compare_slots);
	while (slot != NULL && slot > matcher->slots && slot[-1].duplicate == slot)
		slot--;
	return slot;
}

/* Remembers a field that matched no slot exactly, in each slot that it matches loosely. */
static void
note_loose_match(Matcher *matcher, const PulsarJsonToken *label, const char *name, int size,
				 const PulsarJsonToken *value)
{
	for (Slot *slot = matcher->buckets[pulsar_loose_name_hash(name, size) % NBUCKETS]; slot != NULL;
		 slot = slot->next_in_bucket)
	{
		if (!pulsar_names_match_loosely(name, size, slot->name, slot->size) ||
			(slot->has_similar_column && pulsar_name_listed(matcher->reserved_names, name, size)))
			continue;
		if (slot->loose_match_in == matcher->object)
			slot->second_loose_name = *label;
		else
		{
			slot->loose_match_in = matcher->object;
			slot->loose_name = *label;
			slot->loose_value = *value;
			slot->second_loose_name.text = NULL;
		}
	}
}

/*
 * Reads the next value into "slot" and each of its duplicates.  Returns the number of slots filled.
 */
static pg_attribute_always_inline int
fill_slot(PulsarJsonScan *scan, Slot *slot, uint64 object, PulsarRow *row)
{
	PulsarJsonToken token;
	int filled = 1;

	pulsar_set_error_column(row, slot->step);
	if (slot->filled_in == object)
		pulsar_report_ambiguous_field(slot->name, slot->name, slot->name);
	(void) pulsar_json_value(scan, &token);

	for (Slot *duplicate = slot->duplicate; unlikely(duplicate != NULL);
		 duplicate = duplicate->duplicate, filled++)
	{
		PulsarJsonScan scan_copy = *scan;
		PulsarJsonToken token_copy = token;

		pulsar_json_read_step(&scan_copy, &token_copy, duplicate->step, duplicate->declared, row);
		duplicate->filled_in = object;
	}
	pulsar_json_read_step(scan, &token, slot->step, slot->declared, row);
	slot->filled_in = object;
	return filled;
}

/* Reads the object that the scan has just entered.  Returns the number of slots filled. */
static int
read_fields(PulsarJsonScan *scan, Matcher *matcher, PulsarRow *row)
{
	Slot **guess = &matcher->first;
	PulsarJsonToken label;
	int filled = 0;

	while (pulsar_json_member(scan, &label))
	{
		int size;
		const char *name = pulsar_json_string(&label, &size);
		Slot *slot = find_slot(matcher, *guess, name, size);
		PulsarJsonToken value;

		if (slot != NULL)
		{
			filled += fill_slot(scan, slot, matcher->object, row);
			*guess = slot;
			guess = &slot->likely_next;
			continue;
		}
		row->exact = false;
		pulsar_json_whole_value(scan, &value);
		if (filled < matcher->nslots && (matcher->initials & initial_bit(name, size)) != 0)
			note_loose_match(matcher, &label, name, size, &value);
	}
	return filled;
}

/* Like read_fields, for an array, whose elements a JSON pointer names by their indexes. */
static int
read_elements(PulsarJsonScan *scan, Matcher *matcher, PulsarRow *row)
{
	int filled = 0;

	for (int i = 0; pulsar_json_element(scan); i++)
	{
		char name[MAXINT8LEN + 1];
		Slot *slot = find_slot(matcher, NULL, name, pg_ltoa(i, name));
		PulsarJsonToken value;

		if (slot != NULL)
			filled += fill_slot(scan, slot, matcher->object, row);
		else
			pulsar_json_whole_value(scan, &value);
	}
	return filled;
}

static void
read_loose_match(Slot *slot, PulsarRow *row)
{
	PulsarJsonToken value = slot->loose_value;
	PulsarJsonScan scan;

	pulsar_set_error_column(row, slot->step);
	if (slot->second_loose_name.text != NULL)
		pulsar_report_ambiguous_field(slot->name, pulsar_json_cstring(&slot->loose_name),
									  pulsar_json_cstring(&slot->second_loose_name));
	pulsar_json_rescan(&scan, &value);
	pulsar_json_read_step(&scan, &value, slot->step, slot->declared, row);
}

static pg_noinline void
read_container(PulsarJsonScan *scan, bool object, PulsarPathStep *step, PulsarAvroPair declared,
			   PulsarRow *row)
{
	Matcher *matcher;
	int filled;

	if (step->json_plan == NULL)
		step->json_plan = make_matcher(step, declared, row);
	matcher = step->json_plan;

	row->column = 0;
	matcher->object++;
	filled = object ? read_fields(scan, matcher, row) : read_elements(scan, matcher, row);
	if (filled == matcher->nslots)
		return;

	row->exact = false;
	for (Slot *slot = matcher->slots; slot < matcher->slots + matcher->nslots; slot++)
	{
		if (slot->filled_in == matcher->object)
			continue;
		if (slot->loose_match_in == matcher->object)
			read_loose_match(slot, row);
		else
			pulsar_avro_read_default(&slot->default_value, slot->step, row);
	}
}

/* Fills in every column at or below "step" from the value that "token" begins. */
void
pulsar_json_read_step(PulsarJsonScan *scan, PulsarJsonToken *token, PulsarPathStep *step,
					  PulsarAvroPair declared, PulsarRow *row)
{
	if (step->type != NULL)
	{
		pulsar_set_error_column(row, step);
		row->values[step->index] =
			pulsar_json_read_value(scan, token, step->type, declared, &row->nulls[step->index]);
	}
	else if (pulsar_json_is_container(token))
		read_container(scan, token->kind == PULSAR_JSON_OBJECT, step, declared, row);
	else
		pulsar_fill_absent(step, row);
	row->column = 0;
}

static pg_noinline Datum
read_record(PulsarJsonScan *scan, const PulsarJsonToken *token, PulsarType *type,
			PulsarAvroPair declared)
{
	PulsarRow row;
	PulsarRecordLayout *layout = pulsar_record_begin(type, &row);

	if (token->kind != PULSAR_JSON_OBJECT)
		pulsar_json_report_mismatch(token, type, ERRCODE_INVALID_TEXT_REPRESENTATION,
									"expected an object");
	read_container(scan, true, layout->root, declared, &row);
	return pulsar_record_end(layout, &row);
}

/* Reads the JSON array that the scan has just entered, as dimension "dim". */
static void
read_dimension(PulsarJsonScan *scan, PulsarArrayBuilder *builder, int dim, PulsarAvroPair declared)
{
	const PulsarAvroNode *latest = pulsar_avro_counterpart(declared.written, declared.latest);
	PulsarAvroPair items = {declared.written ? pulsar_avro_strip_null(declared.written->items)
											 : NULL,
							latest ? latest->items : NULL};
	bool nested = items.written != NULL && items.written->type == PULSAR_AVRO_ARRAY;
	int count = 0;

	for (; pulsar_json_element(scan); count++)
	{
		PulsarJsonToken token;
		Datum value;
		bool isnull;

		/* In a date or time column, a nested array may be Java's form of a single value. */
		(void) pulsar_json_value(scan, &token);
		if (token.kind == PULSAR_JSON_ARRAY &&
			(nested || !pulsar_json_array_is_time(scan, builder->element)) &&
			pulsar_array_descends(builder, dim))
		{
			read_dimension(scan, builder, dim + 1, items);
			continue;
		}
		value = pulsar_json_read_value(scan, &token, builder->element, items, &isnull);
		pulsar_array_add(builder, dim, value, isnull);
	}
	pulsar_array_close(builder, dim, count);
}

static pg_noinline Datum
read_array(PulsarJsonScan *scan, const PulsarJsonToken *token, PulsarType *type,
		   PulsarAvroPair declared)
{
	PulsarArrayBuilder builder;

	if (token->kind != PULSAR_JSON_ARRAY)
		pulsar_json_report_mismatch(token, type, ERRCODE_INVALID_TEXT_REPRESENTATION,
									"expected an array");
	pulsar_array_begin(&builder, type);
	read_dimension(scan, &builder, 0, declared);
	return pulsar_array_end(&builder);
}

/* Returns false if the string holds no document.  Here JSON's null is a value. */
static pg_noinline bool
read_quoted_json(const PulsarJsonToken *token, const PulsarType *type, Datum *value)
{
	int size;
	const char *text = pulsar_json_string(token, &size);
	PulsarJsonToken document;
	PulsarJsonScan scan;

	pulsar_json_begin(&scan, text, size, true);
	scan.lenient = true;
	if (!pulsar_json_value(&scan, &document) || !pulsar_json_skip(&scan, &document) ||
		!pulsar_json_end(&scan))
		return false;
	if (type->kind == PULSAR_KIND_JSONB)
		return pulsar_parse_jsonb(text, size, false, value);
	if (document.irregular_in != NULL)
		text = pulsar_json_standard_text(&document, &size);
	*value = PointerGetDatum(pulsar_decode_text(text, size));
	return true;
}

/* Reads the whole value that "token" begins.  JSON's null is NULL for every type. */
Datum
pulsar_json_read_value(PulsarJsonScan *scan, PulsarJsonToken *token, PulsarType *type,
					   PulsarAvroPair declared, bool *isnull)
{
	Datum value = 0;

	*isnull = token->kind == PULSAR_JSON_NULL;
	if (!*isnull && !(unlikely(type->quoted_json) && token->kind == PULSAR_JSON_STRING &&
					  read_quoted_json(token, type, &value)))
	{
		if (type->kind == PULSAR_KIND_ARRAY)
			value = read_array(scan, token, type, declared);
		else if (type->kind == PULSAR_KIND_RECORD)
			value = read_record(scan, token, type, declared);
		else if (type->kind == PULSAR_KIND_JSONB)
			(void) pulsar_json_to_jsonb(scan, token, &value);
		else
			value = pulsar_json_to_scalar(scan, token, type, declared.written);
	}
	if (OidIsValid(type->domain))
		pulsar_check_domain(type, value, *isnull);
	return value;
}
