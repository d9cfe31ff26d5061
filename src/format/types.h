/*
 * types.h
 *	  What the codecs need to know about a PostgreSQL type, looked up once.
 */
#ifndef PULSAR_TYPES_H
#define PULSAR_TYPES_H

#include "fmgr.h"

#include "compat.h"
#include "format/format.h"

/* The groups of types that the codecs treat alike. */
typedef enum PulsarKind
{
	PULSAR_KIND_BOOL,
	PULSAR_KIND_INT2,
	PULSAR_KIND_INT4,
	PULSAR_KIND_INT8,
	PULSAR_KIND_FLOAT4,
	PULSAR_KIND_FLOAT8,
	PULSAR_KIND_NUMERIC,
	PULSAR_KIND_DATE,
	PULSAR_KIND_TIME,
	PULSAR_KIND_TIMETZ,
	PULSAR_KIND_TIMESTAMP,
	PULSAR_KIND_TIMESTAMPTZ,
	PULSAR_KIND_INTERVAL,
	PULSAR_KIND_UUID,
	PULSAR_KIND_BYTEA,
	PULSAR_KIND_TEXT,	/* text, varchar and char(n), which are stored alike */
	PULSAR_KIND_STRING, /* other string types, such as name and citext */
	PULSAR_KIND_JSON,
	PULSAR_KIND_JSONB,
	PULSAR_KIND_ARRAY,
	PULSAR_KIND_RECORD,
	PULSAR_KIND_OTHER /* known only by its input and output functions */
} PulsarKind;

/* The settings that a type's input and output functions might read. */
typedef enum PulsarSettings
{
	PULSAR_SETTINGS_NONE,
	PULSAR_SETTINGS_STYLES, /* DateStyle, TimeZone and the like */
	PULSAR_SETTINGS_ALL		/* also search_path and lc_monetary, which are slow to change */
} PulsarSettings;

typedef struct PulsarType PulsarType;
typedef struct PulsarRecordLayout PulsarRecordLayout; /* see compound.h */

struct PulsarType
{
	PulsarKind kind;
	Oid base;		  /* the type under any domains */
	int32 typmod;	  /* the base type's typmod */
	Oid domain;		  /* InvalidOid unless the type is a domain */
	PulsarUnit unit;  /* the column's unit, which an array's elements inherit */
	bool quoted_json; /* likewise; see PulsarField */

	/* For an array, the type of its elements and how they are stored */
	PulsarType *element;
	int16 element_len;
	bool element_byval;
	char element_align;

	/* Private to types.c and pulsar_record_layout, and mostly filled in at first use */
	MemoryContext context;
	PulsarSettings settings;
	bool time_range; /* a range or multirange of dates or times */
	FmgrInfo *input;
	FmgrInfo *output;
	Oid input_param;
	void *domain_state;
	MemoryContext layout_context;
	PulsarRecordLayout *layout;
	uint64 layout_id;
	struct TypeCacheEntry *layout_type; /* NULL for an anonymous record */
};

static inline bool
pulsar_kind_is_json(PulsarKind kind)
{
	return kind == PULSAR_KIND_JSON || kind == PULSAR_KIND_JSONB;
}

static inline bool
pulsar_kind_is_timestamp(PulsarKind kind)
{
	return kind == PULSAR_KIND_TIMESTAMP || kind == PULSAR_KIND_TIMESTAMPTZ;
}

/* Whether a value of this kind can be expressed as a count of some unit of time. */
static inline bool
pulsar_kind_takes_unit(PulsarKind kind)
{
	return pulsar_kind_is_timestamp(kind) || kind == PULSAR_KIND_DATE || kind == PULSAR_KIND_TIME ||
		   kind == PULSAR_KIND_INTERVAL;
}

/* The result lives in the current memory context, and allocates more there as it is used. */
extern PulsarType *pulsar_type(Oid oid, int32 typmod);

extern char *pulsar_type_output(PulsarType *type, Datum value);
extern Datum pulsar_type_input(PulsarType *type, char *string);
extern void pulsar_check_domain(PulsarType *type, Datum value, bool isnull);

#endif
