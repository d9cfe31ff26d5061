/*
 * late_schema.h
 *	  Converting outbox rows of JSON or text that predate our knowing their topic's schema.
 */
#ifndef PULSAR_SHIPPER_LATE_SCHEMA_H
#define PULSAR_SHIPPER_LATE_SCHEMA_H

#include "worker/shipper/shipment.h"

/*
 * Rewrites some of the first unclaimed rows by a packed schema, and commits.  Stops at a row that
 * does not fit the schema.  If that is the first row, returns false and sets "error"; unless it
 * was merged, and can be split again, which lowers unclaimed->from.
 */
extern bool pulsar_convert_unclaimed_rows(PulsarUnclaimedRows *unclaimed, PulsarBytes schema,
										  PulsarError *error);

#endif
