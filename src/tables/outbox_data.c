/*
 * outbox_data.c
 *	  The format of an outbox row's data.
 *
 * In version 1, a row's data is a version byte, a codec byte, the u32 uncompressed size of the
 * packed messages, and then those messages, compressed.
 *
 * Version 2 is for messages that have a schema, which it puts between that header and the messages:
 * the u32 size of the rest of the schema part, a codec byte, the u32 uncompressed size of the
 * schema, and the schema, compressed.  A row carries its whole schema so that it means the same
 * wherever it is restored or redirected to.
 *
 * Version 3 is for messages that have no schema and whose PulsarBodyKind is known.  That is one
 * byte between the header and the messages.
 *
 * Version 4 is for such messages of staged rows that were merged.  After the kind come a u32 size
 * and a list of that size.  It has each of those rows' u64 LSN and u32 number of messages.
 *
 * In any version, if the codec byte has the bit HAS_PUBLISHER, the data ends with a publisher (see
 * outbox_grant.c) and its u32 size.  If it has the bit IS_BATCH, no message is delayed or has a
 * routing of its own, so the compressed messages can be the body of a batch as they are.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/version.h"
#include "compat.h"
#include "tables/outbox_data.h"
#include "tables/table.h"
#include "wire/compress.h"

#define PLAIN_VERSION 1
#define SCHEMA_VERSION 2
#define KIND_VERSION 3
#define MERGED_VERSION 4
#define HEADER_SIZE 6
#define HAS_PUBLISHER 0x40
#define IS_BATCH 0x20
#define SCHEMA_HEADER_SIZE 5 /* the codec byte and the uncompressed size */
#define MIN_COMPRESS_SIZE 512

static PulsarCodec
codec_for(PulsarBytes bytes)
{
	return bytes.size >= MIN_COMPRESS_SIZE ? PULSAR_CODEC_LZ4 : PULSAR_CODEC_NONE;
}

static void
append_compressed_schema(StringInfo data, PulsarBytes schema)
{
	int start = data->len;
	PulsarCodec codec;

	pulsar_append_u32(data, 0);
	appendStringInfoChar(data, 0);
	pulsar_append_u32(data, schema.size);
	codec = pulsar_compress(codec_for(schema), schema, data);
	data->data[start + 4] = (char) codec;
	pulsar_set_u32(data->data + start, data->len - start - 4);
}

/* Remembers the last schema, since compressing it can cost as much as a small row's messages. */
static void
append_schema(StringInfo data, PulsarBytes schema)
{
	static StringInfoData last; /* the schema, and then its part of a row */
	static int last_size;

	if (last.data == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		initStringInfo(&last);
		MemoryContextSwitchTo(caller);
	}
	if (!pulsar_same_bytes(pulsar_bytes(last.data, last_size), schema))
	{
		last_size = 0;
		resetStringInfo(&last);
		pulsar_append(&last, schema);
		append_compressed_schema(&last, schema);
		last_size = schema.size;
	}
	pulsar_append(data, pulsar_bytes(last.data + last_size, last.len - last_size));
}

static int
version_for(PulsarEncoding encoding)
{
	if (encoding.schema.data)
		return SCHEMA_VERSION;

	/* Until the update, the row may be shipped by an older library that lacks version 3. */
	return encoding.kind == PULSAR_BODY_UNKNOWN || pulsar_update_pending() ? PLAIN_VERSION
																		   : KIND_VERSION;
}

static Datum
encode(int version, PulsarBytes messages, PulsarEncoding encoding, PulsarBytes parts)
{
	PulsarCodec codec = pulsar_codec_if_useful(codec_for(messages), messages);
	StringInfoData data;
	int codec_at;

	pulsar_bytea_begin(&data);
	appendStringInfoChar(&data, (char) version);
	codec_at = data.len++;
	pulsar_append_u32(&data, messages.size);
	if (encoding.schema.data)
		append_schema(&data, encoding.schema);
	else if (version >= KIND_VERSION)
		appendStringInfoChar(&data, (char) encoding.kind);
	if (version == MERGED_VERSION)
	{
		pulsar_append_u32(&data, parts.size);
		pulsar_append(&data, parts);
	}
	codec = pulsar_compress_quickly(codec, messages, &data);
	data.data[codec_at] = (char) (encoding.publisher.data ? codec | HAS_PUBLISHER : codec);
	if (encoding.publisher.data)
	{
		pulsar_append(&data, encoding.publisher);
		pulsar_append_u32(&data, encoding.publisher.size);
	}
	return pulsar_bytea_finish(&data);
}

Datum
pulsar_outbox_data_encode(PulsarBytes messages, PulsarEncoding encoding)
{
	return encode(version_for(encoding), messages, encoding, PULSAR_NO_BYTES);
}

/* Until the update, the row may be shipped by an older library that lacks the bit. */
void
pulsar_outbox_data_mark_batch(Datum data)
{
	if (!pulsar_update_pending())
		VARDATA(DatumGetPointer(data))[1] |= IS_BATCH;
}

void
pulsar_outbox_part_append(StringInfo parts, PulsarOutboxPart part)
{
	pulsar_append_u32(parts, (uint32) (part.lsn >> 32));
	pulsar_append_u32(parts, (uint32) part.lsn);
	pulsar_append_u32(parts, part.count);
}

Datum
pulsar_outbox_data_merge(PulsarBytes messages, PulsarEncoding encoding, PulsarBytes parts)
{
	return encode(pulsar_encoding_is_convertible(encoding) ? MERGED_VERSION : version_for(encoding),
				  messages, encoding, parts);
}

pg_noreturn static void
bad_row(const char *problem)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("could not read a row of the outbox: %s", problem));
}

static void
check_row(const char *problem)
{
	if (problem)
		bad_row(problem);
}

/* Returns the start of a row's data, after checking its length and version. */
static const char *
checked_header(const bytea *data)
{
	if (VARSIZE_ANY_EXHDR(data) < HEADER_SIZE || VARDATA_ANY(data)[0] < PLAIN_VERSION ||
		VARDATA_ANY(data)[0] > MERGED_VERSION)
		bad_row("its format is of an unknown version");
	return VARDATA_ANY(data);
}

int64
pulsar_outbox_data_size(Datum stored)
{
	bytea *start = DatumGetByteaPSlice(stored, 0, HEADER_SIZE);
	int64 size = pulsar_get_u32(checked_header(start) + 2);

	pfree(start);
	return size;
}

/* Consumes the schema part from the start of "body", which follows the header, and returns it. */
static PulsarBytes
take_schema(PulsarBytes *body)
{
	PulsarBytes stored = PULSAR_NO_BYTES;

	if (!pulsar_take_sized(body, &stored) || stored.size < SCHEMA_HEADER_SIZE)
		bad_row("its schema is cut short");
	return stored;
}

/* Consumes the kind from the start of "body", which follows the header, and returns it. */
static PulsarBodyKind
take_kind(PulsarBytes *body)
{
	PulsarBytes kind = PULSAR_NO_BYTES;

	if (!pulsar_take(body, 1, &kind) || (uint8) kind.data[0] > PULSAR_BODY_UNITS)
		bad_row("its messages are of an unknown kind");
	return (PulsarBodyKind) kind.data[0];
}

/* Consumes the list of merged rows from the start of "body", which follows the kind. */
static PulsarBytes
take_parts(PulsarBytes *body)
{
	PulsarBytes parts = PULSAR_NO_BYTES;

	if (!pulsar_take_sized(body, &parts))
		bad_row("its list of merged rows is cut short");
	return parts;
}

/* Detoasts at least the first "size" bytes of a row's data, or all of it if it is shorter. */
static bytea *
data_start(Datum stored, int64 size)
{
	if (VARATT_IS_EXTERNAL(DatumGetPointer(stored)))
		return DatumGetByteaPSlice(stored, 0, Min(size, PG_INT32_MAX));
	return DatumGetByteaPP(stored);
}

static PulsarBytes
after_header(const bytea *data)
{
	return pulsar_bytes(checked_header(data) + HEADER_SIZE,
						(int) VARSIZE_ANY_EXHDR(data) - HEADER_SIZE);
}

/* Consumes the publisher from the end of "body", and returns it. */
static PulsarBytes
take_publisher(PulsarBytes *body)
{
	uint32 size = body->size < 4 ? PG_UINT32_MAX : pulsar_get_u32(body->data + body->size - 4);

	if ((int64) size + 4 > body->size)
		bad_row("its publisher is cut short");
	body->size -= (int) size + 4;
	return pulsar_bytes(body->data + body->size, (int) size);
}

/* "start" is at least the header of the stored data, and four more bytes. */
static PulsarEncoding
read_encoding(Datum stored, const bytea *start)
{
	PulsarBytes body = after_header(start);
	StringInfoData schema;
	PulsarBytes part;

	if (checked_header(start)[0] == PLAIN_VERSION)
		return (PulsarEncoding){.kind = PULSAR_BODY_UNKNOWN};
	if (checked_header(start)[0] >= KIND_VERSION)
		return (PulsarEncoding){.kind = take_kind(&body)};

	/* If only a slice was fetched, it ends with the schema part's size.  Fetch that part too. */
	if (body.size == 4)
		body =
			after_header(data_start(stored, HEADER_SIZE + 4 + (int64) pulsar_get_u32(body.data)));
	part = take_schema(&body);
	initStringInfo(&schema);
	check_row(pulsar_decompress(
		part.data[0], pulsar_bytes(part.data + SCHEMA_HEADER_SIZE, part.size - SCHEMA_HEADER_SIZE),
		pulsar_get_u32(part.data + 1), &schema));
	return (PulsarEncoding){.schema = pulsar_bytes_of(&schema)};
}

bool
pulsar_outbox_data_has_publisher(Datum stored)
{
	return (checked_header(data_start(stored, HEADER_SIZE))[1] & HAS_PUBLISHER) != 0;
}

PulsarEncoding
pulsar_outbox_data_encoding(Datum stored)
{
	const bytea *start = data_start(stored, HEADER_SIZE + 4);
	PulsarEncoding encoding = read_encoding(stored, start);

	if (checked_header(start)[1] & HAS_PUBLISHER)
	{
		bytea *data = DatumGetByteaPP(stored);
		PulsarBytes body = after_header(data);

		encoding.publisher = pulsar_bytes_copy(take_publisher(&body));
		if (PointerGetDatum(data) != stored)
			pfree(data);
	}
	return encoding;
}

static PulsarCompressed
messages_of(const bytea *data)
{
	const char *header = checked_header(data);
	PulsarBytes body = after_header(data);

	if (header[0] == SCHEMA_VERSION)
		(void) take_schema(&body);
	else if (header[0] >= KIND_VERSION)
		(void) take_kind(&body);
	if (header[0] == MERGED_VERSION)
		(void) take_parts(&body);
	if (header[1] & HAS_PUBLISHER)
		(void) take_publisher(&body);
	return (PulsarCompressed){header[1] & ~(HAS_PUBLISHER | IS_BATCH), pulsar_get_u32(header + 2),
							  body};
}

void
pulsar_outbox_data_read(Datum stored, StringInfo out)
{
	bytea *data = DatumGetByteaPP(stored);
	PulsarCompressed messages = messages_of(data);

	check_row(pulsar_decompress(messages.codec, messages.bytes, messages.size, out));
	if (PointerGetDatum(data) != stored)
		pfree(data);
}

bool
pulsar_outbox_data_batch(Datum stored, int limit, PulsarCompressed *batch)
{
	const char *header = checked_header(data_start(stored, HEADER_SIZE));

	if (!(header[1] & IS_BATCH) || pulsar_get_u32(header + 2) > (uint32) limit)
		return false;
	*batch = messages_of(DatumGetByteaPCopy(stored));
	return true;
}

PulsarBytes
pulsar_outbox_data_parts(Datum stored)
{
	PulsarBytes body;

	if (checked_header(data_start(stored, HEADER_SIZE))[0] != MERGED_VERSION)
		return PULSAR_NO_BYTES;
	body = after_header(DatumGetByteaPCopy(stored));
	(void) take_kind(&body);
	return take_parts(&body);
}

bool
pulsar_outbox_part_take(PulsarBytes *parts, PulsarOutboxPart *part)
{
	PulsarBytes bytes;

	if (!pulsar_take(parts, sizeof(uint64) + sizeof(uint32), &bytes))
		return false;
	*part = (PulsarOutboxPart){pulsar_get_i64(bytes.data),
							   (int) pulsar_get_u32(bytes.data + sizeof(uint64))};
	return true;
}
