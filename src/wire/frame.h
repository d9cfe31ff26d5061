/*
 * frame.h
 *	  Commands and entries as they travel on a connection.
 */
#ifndef PULSAR_FRAME_H
#define PULSAR_FRAME_H

#include "wire/bytes.h"
#include "wire/pulsar.pb-c.h"

/* What a broker accepts for an entry's metadata and payload, unless it says otherwise. */
#define PULSAR_DEFAULT_MAX_MESSAGE_SIZE (5 * 1024 * 1024)

/* A frame may exceed the broker's message size by this much. */
#define PULSAR_FRAME_ALLOWANCE (10 * 1024)

/* Sets an optional protobuf field. */
#define PULSAR_SET(message, field, value) ((message).has_##field = true, (message).field = (value))

typedef struct PulsarFrame
{
	PulsarBytes command;
	PulsarBytes entry; /* absent unless the frame carries one */
	bool damaged;	   /* the entry does not match its checksum */
} PulsarFrame;

/* Allocates with palloc. */
extern ProtobufCAllocator pulsar_protobuf_allocator;

/*
 * Takes one frame from the front of "input".  If it has not all arrived, leaves "input" alone and
 * frame->command absent.  A length above "max_size" is refused as soon as it is seen.
 */
extern const char *pulsar_frame_take(PulsarBytes *input, int max_size, PulsarFrame *frame);

/* NULL if malformed, which includes a known type without its body. */
extern Pulsar__Command *pulsar_command_unpack(PulsarBytes bytes);
extern void pulsar_command_free(Pulsar__Command *command);

/* Appends a frame with a command of "type" around "body", and "entry" unless that is absent. */
extern void pulsar_frame_append(StringInfo out, Pulsar__Command__Type type, const void *body,
								PulsarBytes entry);

#endif
