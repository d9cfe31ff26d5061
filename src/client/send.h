/*
 * send.h
 *	  An entry on its way to a log.
 */
#ifndef PULSAR_SEND_H
#define PULSAR_SEND_H

#include "lib/ilist.h"

#include "wire/bytes.h"

typedef enum PulsarSendState
{
	PULSAR_SEND_QUEUED, /* perhaps stored by an earlier attempt */
	PULSAR_SEND_SENT,
	PULSAR_SEND_STORED,
	PULSAR_SEND_RETURNED /* not stored, and never will be under these sequence ids */
} PulsarSendState;

/* Owned by the sender, who keeps it until it is stored or returned, or the queue is cleared. */
typedef struct PulsarSend
{
	dlist_node node;
	PulsarSendState state;
	int64 first_sequence_id;
	int count;
	PulsarBytes entry;
} PulsarSend;

/* What a log promises about an entry that is sent more than once. */
typedef enum PulsarGuarantee
{
	PULSAR_GUARANTEE_UNKNOWN,
	PULSAR_AT_LEAST_ONCE,
	PULSAR_EXACTLY_ONCE
} PulsarGuarantee;

#endif
