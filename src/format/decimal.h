/*
 * decimal.h
 *	  Integers and numerics to and from decimal text.
 */
#ifndef PULSAR_DECIMAL_H
#define PULSAR_DECIMAL_H

#include "lib/stringinfo.h"

/* The parts of a number, pointing into its text. */
typedef struct PulsarDecimal
{
	const char *text;
	int size;
	bool negative;
	const char *whole; /* the digits before the point, less leading zeros */
	int nwhole;
	const char *fraction; /* the digits after it */
	int nfraction;
	int64 exponent; /* stops growing once it is out of every type's range */
} PulsarDecimal;

typedef enum PulsarIntegerResult
{
	PULSAR_INTEGER_OK,
	PULSAR_INTEGER_FRACTION,
	PULSAR_INTEGER_OVERFLOW
} PulsarIntegerResult;

extern bool pulsar_parse_decimal(const char *text, int size, PulsarDecimal *decimal);
extern PulsarIntegerResult pulsar_decimal_to_int64(const PulsarDecimal *decimal, int64 *result);
extern bool pulsar_decimal_fits_numeric(const PulsarDecimal *decimal);
extern Datum pulsar_decimal_to_numeric(const PulsarDecimal *decimal, int32 typmod);
extern void pulsar_append_numeric(StringInfo out, Datum value, bool quote_special);

#endif
