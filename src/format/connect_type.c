/*
 * connect_type.c
 *	  The schema and the encoding that Debezium's PostgreSQL connector gives each type by default.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_type.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "format/connect_geometry.h"
#include "format/connect_type.h"

#define DATA "io.debezium.data."
#define TIME "io.debezium.time."

/* A type that needs no parameters.  An extension's has no fixed OID, and is known by its name. */
typedef struct Mapping
{
	Oid oid;
	const char *extension_type;
	const char *type;
	const char *name;
	PulsarConnectWriter *write;
	const char *zero;
} Mapping;

#define STRING(name) "string", name, pulsar_connect_text, "\"\""

static const Mapping mappings[] = {
	{BOOLOID, NULL, "boolean", NULL, pulsar_connect_plain, "false"},
	{INT2OID, NULL, "int16", NULL, pulsar_connect_plain, "0"},
	{INT4OID, NULL, "int32", NULL, pulsar_connect_plain, "0"},
	{INT8OID, NULL, "int64", NULL, pulsar_connect_plain, "0"},
	{OIDOID, NULL, "int64", NULL, pulsar_connect_plain, "0"},
	{FLOAT4OID, NULL, "float", NULL, pulsar_connect_float, "0.0"},
	{FLOAT8OID, NULL, "double", NULL, pulsar_connect_float, "0.0"},
	{BYTEAOID, NULL, "bytes", NULL, pulsar_connect_bytes, "\"\""},
	{DATEOID, NULL, "int32", TIME "Date", pulsar_connect_count, "0"},
	{TIMEOID, NULL, "int64", TIME "MicroTime", pulsar_connect_count, "0"},
	{TIMESTAMPOID, NULL, "int64", TIME "MicroTimestamp", pulsar_connect_count, "0"},
	{INTERVALOID, NULL, "int64", TIME "MicroDuration", pulsar_connect_count, "0"},
	{TIMETZOID, NULL, "string", TIME "ZonedTime", pulsar_connect_zoned_time, "\"00:00:00Z\""},
	{TIMESTAMPTZOID, NULL, "string", TIME "ZonedTimestamp", pulsar_connect_zoned_timestamp,
	 "\"1970-01-01T00:00:00Z\""},
	{UUIDOID, NULL, STRING(DATA "Uuid")},
	{JSONOID, NULL, STRING(DATA "Json")},
	{JSONBOID, NULL, STRING(DATA "Json")},
	{XMLOID, NULL, STRING(DATA "Xml")},
	{TSVECTOROID, NULL, STRING(DATA "Tsvector")},
	{TEXTOID, NULL, STRING(NULL)},
	{VARCHAROID, NULL, STRING(NULL)},
	{BPCHAROID, NULL, STRING(NULL)},
	{NAMEOID, NULL, STRING(NULL)},
	{CHAROID, NULL, STRING(NULL)},
	{INETOID, NULL, STRING(NULL)},
	{CIDROID, NULL, STRING(NULL)},
	{MACADDROID, NULL, STRING(NULL)},
	{MACADDR8OID, NULL, STRING(NULL)},
	{INT4RANGEOID, NULL, STRING(NULL)},
	{INT8RANGEOID, NULL, STRING(NULL)},
	{NUMRANGEOID, NULL, STRING(NULL)},
	{DATERANGEOID, NULL, STRING(NULL)},
	{TSRANGEOID, NULL, STRING(NULL)},
	{TSTZRANGEOID, NULL, STRING(NULL)},
	{InvalidOid, "citext", STRING(NULL)},
	{InvalidOid, "isbn", STRING(NULL)},
	{InvalidOid, "ltree", STRING(DATA "Ltree")},
	{InvalidOid, "hstore", "string", DATA "Json", pulsar_connect_hstore, "\"{}\""},
	{InvalidOid, "vector", "array", DATA "DoubleVector", pulsar_connect_vector, "[]"},
	{InvalidOid, "halfvec", "array", DATA "FloatVector", pulsar_connect_vector, "[]"}};

/* Debezium has no encoding for the arrays of these types. */
static const Oid unknown_elements[] = {MONEYOID, NAMEOID,  INTERVALOID, BITOID,	 VARBITOID,
									   XMLOID,	 POINTOID, LINEOID,		LSEGOID, POLYGONOID,
									   BOXOID,	 PATHOID,  CIRCLEOID};

/* The name of a base type that is not built in; otherwise "". */
static const char *
extension_type_name(Oid oid)
{
	HeapTuple tuple = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(oid));

	if (!HeapTupleIsValid(tuple) || oid < FirstNormalObjectId ||
		((Form_pg_type) GETSTRUCT(tuple))->typtype != TYPTYPE_BASE)
		return "";
	return NameStr(((Form_pg_type) GETSTRUCT(tuple))->typname);
}

static void
set_type(PulsarConnectType *type, const char *base, const char *name, PulsarConnectWriter *write,
		 const char *zero)
{
	type->schema = (PulsarConnectSchema){base, .name = name, .version = name != NULL};
	type->write = write;
	type->zero = zero;
}

static bool
set_by_mapping(PulsarConnectType *type, const char *extension_type)
{
	static const PulsarConnectSchema vector_items[] = {{"double"}, {"float"}};
	const Mapping *mapping = mappings;
	Oid base = type->type->base;

	while (mapping->extension_type ? strcmp(mapping->extension_type, extension_type) != 0
								   : mapping->oid != base)
	{
		if (++mapping == mappings + lengthof(mappings))
			return false;
	}
	set_type(type, mapping->type, mapping->name, mapping->write, mapping->zero);
	if (mapping->write == pulsar_connect_vector)
		type->schema.members = &vector_items[strcmp(extension_type, "halfvec") == 0];
	else if (base == TIMEOID && pulsar_connect_in_millis(type->type->typmod))
		set_type(type, "int32", TIME "Time", mapping->write, mapping->zero);
	else if (base == TIMESTAMPOID && pulsar_connect_in_millis(type->type->typmod))
		type->schema.name = TIME "Timestamp";
	return true;
}

static void
set_decimal(PulsarConnectType *type, int precision, int scale)
{
	set_type(type, "bytes", PULSAR_CONNECT_DECIMAL, pulsar_connect_decimal, "\"AA==\"");
	type->schema.precision = precision;
	type->schema.scale = scale;
	type->schema.parameters =
		precision == 0
			? psprintf("{\"scale\":\"%d\"}", scale)
			: psprintf("{\"scale\":\"%d\",\"connect.decimal.precision\":\"%d\"}", scale, precision);
}

static void
set_numeric(PulsarConnectType *type)
{
	static const PulsarConnectSchema fields[] = {{"int32", "scale"}, {"bytes", "value"}, {0}};
	int32 modifier = type->type->typmod - VARHDRSZ;

	/* A negative scale appears large here, and is no decimal's. */
	if (modifier >= 0 && (modifier & 0xFFFF) <= modifier >> 16)
	{
		set_decimal(type, modifier >> 16, modifier & 0xFFFF);
		return;
	}
	set_type(type, "struct", DATA "VariableScaleDecimal", pulsar_connect_variable_decimal,
			 "{\"scale\":0,\"value\":\"AA==\"}");
	type->schema.doc = "Variable scaled decimal";
	type->schema.members = fields;
}

static void
set_bits(PulsarConnectType *type)
{
	int32 length = type->type->typmod < 0 ? PG_INT32_MAX : type->type->typmod;

	if (length == 1)
	{
		set_type(type, "boolean", NULL, pulsar_connect_bits, "false");
		return;
	}
	set_type(type, "bytes", DATA "Bits", pulsar_connect_bits, "\"\"");
	type->schema.parameters = psprintf("{\"length\":\"%d\"}", length);
}

static int
compare_labels(const ListCell *a, const ListCell *b)
{
	float4 left = ((Form_pg_enum) lfirst(a))->enumsortorder;
	float4 right = ((Form_pg_enum) lfirst(b))->enumsortorder;

	return (left > right) - (left < right);
}

/* enum_range() would refuse a label that this transaction has added. */
static void
set_enum(PulsarConnectType *type)
{
	CatCList *found = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(type->type->base));
	StringInfo allowed = makeStringInfo();
	StringInfo parameters = makeStringInfo();
	List *labels = NIL;

	for (int i = 0; i < found->n_members; i++)
		labels = lappend(labels, GETSTRUCT(&found->members[i]->tuple));
	list_sort(labels, compare_labels);
	for (int i = 0; i < list_length(labels); i++)
		appendStringInfo(allowed, "%s%s", i > 0 ? "," : "",
						 NameStr(((Form_pg_enum) list_nth(labels, i))->enumlabel));
	ReleaseSysCacheList(found);

	set_type(type, STRING(DATA "Enum"));
	appendStringInfoString(parameters, "{\"allowed\":");
	pulsar_connect_server_text(parameters, allowed->data, allowed->len);
	appendStringInfoChar(parameters, '}');
	type->schema.parameters = parameters->data;
}

static void
set_unknown(PulsarConnectType *type)
{
	set_type(type, "bytes", NULL, pulsar_connect_bytes, "\"\"");
	type->unknown = true;
}

static PulsarConnectType *describe(PulsarType *source);

static void
set_array(PulsarConnectType *type)
{
	PulsarConnectType *element = describe(type->type->element);

	if (OidIsValid(element->type->domain))
		set_unknown(element);
	set_type(type, "array", NULL, pulsar_connect_array, "[]");
	type->element = element;
	type->schema.members = &element->schema;
	type->unknown = element->unknown;
	for (size_t i = 0; i < lengthof(unknown_elements); i++)
		type->unknown = type->unknown || element->type->base == unknown_elements[i];

	/*
	 * Debezium's schema allows these elements no null, though nothing stops an array from having
	 * one.
	 */
	element->schema.optional = !element->unknown && element->type->base != TSVECTOROID &&
							   !type_is_enum(element->type->base);
}

static PulsarConnectType *
describe(PulsarType *source)
{
	PulsarConnectType *type = palloc0(sizeof(PulsarConnectType));
	const char *name = extension_type_name(source->base);

	type->type = source;
	if (source->kind == PULSAR_KIND_ARRAY)
		set_array(type);
	else if (source->base == NUMERICOID)
		set_numeric(type);
	else if (source->base == MONEYOID)
		set_decimal(type, 0, 2);
	else if (source->base == BITOID || source->base == VARBITOID)
		set_bits(type);
	else if (type_is_enum(source->base))
		set_enum(type);
	else if (strcmp(name, "geometry") == 0 || strcmp(name, "geography") == 0)
		pulsar_connect_postgis_type(type, strcmp(name, "geography") == 0);
	else if (!set_by_mapping(type, name) && !pulsar_connect_geometric_type(type))
		set_unknown(type);
	return type;
}

PulsarConnectType *
pulsar_connect_type(Oid oid, int32 typmod)
{
	return describe(pulsar_type(oid, typmod));
}
