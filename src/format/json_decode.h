/*
 * json_decode.h
 *	  What the files of the JSON decoder share.
 *
 * Each function takes the token that the scan has just returned.
 */
#ifndef PULSAR_JSON_DECODE_H
#define PULSAR_JSON_DECODE_H

#include "format/json_scan.h"
#include "format/types.h"

/* json_scalar.c */
extern Datum pulsar_json_to_scalar(PulsarJsonScan *scan, PulsarJsonToken *token, PulsarType *type);
extern void pulsar_json_mismatch(const PulsarJsonToken *token, const PulsarType *type, int sqlstate,
								 const char *reason);

/* json_jsonb.c */
extern bool pulsar_json_to_jsonb(PulsarJsonScan *scan, const PulsarJsonToken *token, Datum *result);

#endif
