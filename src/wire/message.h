/*
 * message.h
 *	  One message, and its packed form, which is that of an item in a Pulsar batch.
 *
 * The outbox holds messages in this form too, so it is a stored format.
 */
#ifndef PULSAR_MESSAGE_H
#define PULSAR_MESSAGE_H

#include "wire/bytes.h"

/* The protobuf field that holds properties, in a batch item and in an entry's metadata. */
#define PULSAR_ITEM_PROPERTIES 1
#define PULSAR_ENTRY_PROPERTIES 4

/* Properties stay encoded until someone asks: they are the fields "number" among "fields". */
typedef struct PulsarProperties
{
	PulsarBytes fields;
	int number;
} PulsarProperties;

/* All zeroes is a tombstone with nothing set.  Times are Unix milliseconds, and 0 if unset. */
typedef struct PulsarMessage
{
	PulsarBytes payload; /* absent in a tombstone */
	PulsarBytes key;
	PulsarBytes ordering_key;
	PulsarProperties properties;
	int64 event_time;
	int64 deliver_at;
	int64 sequence_id;
	bool has_sequence_id;
	bool key_is_base64; /* "key" is the base64 text of a binary key */
	bool compacted_out; /* a placeholder: it has an index in its batch, but is no message */
} PulsarMessage;

extern void pulsar_message_append(StringInfo out, const PulsarMessage *message);

/* Appends a copy of one well-formed packed message, with a sequence id. */
extern void pulsar_message_append_numbered(StringInfo out, PulsarBytes packed, int64 sequence_id);

/* Takes one packed message from the front of "from".  The result points into that. */
extern const char *pulsar_message_take(PulsarBytes *from, PulsarMessage *message);

/* Appends a property as field "number". */
extern void pulsar_property_append(StringInfo out, int number, PulsarBytes name, PulsarBytes value);

/* Takes the next property.  False at the end, or at bytes that are not well formed. */
extern bool pulsar_property_take(PulsarProperties *from, PulsarBytes *name, PulsarBytes *value);

/* The value of the first property of that name, if there is one. */
extern PulsarBytes pulsar_property_find(PulsarProperties properties, PulsarBytes wanted);

/* Names the change that a message stands for. */
#define PULSAR_OP_PROPERTY pulsar_bytes("op", 2)

/* Appends all of "properties" as fields "number". */
extern void pulsar_properties_append(StringInfo out, int number, PulsarProperties properties);

#endif
