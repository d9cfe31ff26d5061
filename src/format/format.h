/*
 * format.h
 *	  Rows and values to and from message bodies, by plans that are compiled once.
 *
 * A plan lives in the memory context that was current when it was compiled.  Running one
 * allocates in the current context, which the caller resets.  Bodies are UTF-8 whatever the
 * server's encoding, and never depend on DateStyle, TimeZone or any other setting.
 */
#ifndef PULSAR_FORMAT_H
#define PULSAR_FORMAT_H

#include "access/tupdesc.h"
#include "lib/stringinfo.h"

/* Ties a column of a row to a field of a body. */
typedef struct PulsarField
{
	AttrNumber attnum;
	const char *name; /* in the server's encoding */
} PulsarField;

/* How a lone value becomes bytes.  Domains count as their base types. */
typedef enum PulsarValueUse
{
	PULSAR_AS_PAYLOAD, /* bytea as it is; strings and json byte for byte; the rest as JSON */
	PULSAR_AS_KEY	   /* bytea as it is; the rest as its text */
} PulsarValueUse;

typedef struct PulsarValueEncoder PulsarValueEncoder;
typedef struct PulsarRowEncoder PulsarRowEncoder;
typedef struct PulsarRowDecoder PulsarRowDecoder;

/* The encoders append to "out".  "value" is not null. */
extern PulsarValueEncoder *pulsar_value_encoder(Oid type, PulsarValueUse use);
extern void pulsar_encode_value(PulsarValueEncoder *encoder, Datum value, StringInfo out);

/* Writes a JSON object of "fields", in their order.  The arrays are indexed as "desc" is. */
extern PulsarRowEncoder *pulsar_row_encoder(TupleDesc desc, const PulsarField *fields, int nfields);
extern void pulsar_encode_row(PulsarRowEncoder *encoder, const Datum *values, const bool *nulls,
							  StringInfo out);

/*
 * Reads a JSON object into the columns of "fields", leaving the other elements of the arrays
 * alone.  An absent field is NULL, as is every field of a tombstone (a NULL "body").  "body" need
 * not end in a NUL, and no result points into it.  Bad input raises an error of class 22 or 23.
 */
extern PulsarRowDecoder *pulsar_row_decoder(TupleDesc desc, const PulsarField *fields, int nfields);
extern void pulsar_decode_row(PulsarRowDecoder *decoder, const char *body, int size, Datum *values,
							  bool *nulls);

/* After an error in pulsar_decode_row: the column at fault, or 0 if it was the body as a whole. */
extern AttrNumber pulsar_decoder_column(const PulsarRowDecoder *decoder);

/* Any JSON document as jsonb.  Returns false, and raises nothing, if "body" is not one. */
extern bool pulsar_decode_jsonb(const char *body, int size, Datum *result);

/* UTF-8 as a text value.  Raises an error of class 22 for bad bytes or a NUL. */
extern text *pulsar_decode_text(const char *bytes, int size);

#endif
