/*
 * types.h
 *	  What a codec needs to know of a PostgreSQL type, looked up once.  Nothing here is about
 *	  any one format.
 */
#ifndef PULSAR_TYPES_H
#define PULSAR_TYPES_H

#include "fmgr.h"

#include "format/format.h"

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

typedef struct PulsarMember
{
	int index;		  /* into the row's arrays of values and nulls */
	const char *name; /* in the server's encoding */
	PulsarType *type;
} PulsarMember;

/* The named members of a row or of a composite value. */
typedef struct PulsarLayout
{
	MemoryContext context; /* holds the layout and its plan */
	int nmembers;
	PulsarMember *members;
	TupleDesc desc; /* of a composite value; NULL for a row */
	void *plan;		/* what the codec has derived from the members; NULL at first */
} PulsarLayout;

struct PulsarType
{
	PulsarKind kind;
	Oid base;	  /* the type under any domains */
	int32 typmod; /* of the base type */
	Oid domain;	  /* InvalidOid unless it is one */

	/* For an array, the type of its elements and how they are stored */
	PulsarType *element;
	int16 element_len;
	bool element_byval;
	char element_align;

	/* Private to types.c, and mostly filled in at first use */
	MemoryContext context;
	PulsarSettings settings;
	bool time_range; /* a range or multirange of dates or times */
	FmgrInfo *input;
	FmgrInfo *output;
	Oid input_param;
	void *domain_state;
	MemoryContext layout_context;
	PulsarLayout *layout;
	uint64 layout_id;
};

/* These two allocate in the current context, and will allocate more there as they are used. */
extern PulsarType *pulsar_type(Oid oid, int32 typmod);
extern PulsarLayout *pulsar_layout(TupleDesc desc, const PulsarField *fields, int nfields);

extern PulsarLayout *pulsar_record_layout(PulsarType *type, Oid oid, int32 typmod);
extern char *pulsar_type_output(PulsarType *type, Datum value);
extern Datum pulsar_type_input(PulsarType *type, char *string);
extern void pulsar_check_domain(PulsarType *type, Datum value, bool isnull);

#endif
