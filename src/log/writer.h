/*
 * writer.h
 *	  Appending to a partition, on either engine.  Part of log.h.
 */
#ifndef PULSAR_WRITER_H
#define PULSAR_WRITER_H

#include "client/send.h"
#include "wire/error.h"
#include "wire/registration.h"

typedef struct PulsarWriter PulsarWriter;

/* What these point to must outlive the writer. */
typedef struct PulsarWriterOptions
{
	const char *producer_name;
	const PulsarSendLimits *limits;			 /* may change between polls */
	const PulsarRegistration *const *schema; /* so may this: one that its entries use, or NULL */
} PulsarWriterOptions;

/* Appends to one partition.  Polling updates the fields. */
struct PulsarWriter
{
	void (*send)(PulsarWriter *writer, PulsarSend *send);
	void (*poll)(PulsarWriter *writer);
	void (*clear)(PulsarWriter *writer); /* forgets every entry, and any refusal */
	void (*close)(PulsarWriter *writer);

	bool attached;
	PulsarGuarantee guarantee;
	bool learning_guarantee;
	TimestampTz stored_at; /* of the last receipt, or 0 */
	PulsarError error;
	PulsarError refusal; /* why entries are being returned */
};

#endif
