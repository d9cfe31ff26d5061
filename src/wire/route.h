/*
 * route.h
 *	  Hashing keys to partitions.
 */
#ifndef PULSAR_ROUTE_H
#define PULSAR_ROUTE_H

#include "wire/bytes.h"

/* The Java client's default hash, of a key in UTF-8.  A binary key is hashed as its base64. */
extern uint32 pulsar_java_hash(PulsarBytes key);

#endif
