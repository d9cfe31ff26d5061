/*
 * embedded_writer.c
 *	  Appending to a partition of the embedded engine, in the worker's transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "log/embedded.h"
#include "log/ledger.h"

typedef struct Writer
{
	PulsarWriter base;
	int64 ledger;

	/* Only the worker appends, so the end needs finding only once in a transaction. */
	FullTransactionId transaction;
	PulsarLedgerPoint end;
} Writer;

static void
writer_send(PulsarWriter *base, PulsarSend *send)
{
	Writer *writer = (Writer *) base;

	if (!FullTransactionIdIsValid(writer->transaction) ||
		!FullTransactionIdEquals(writer->transaction, GetTopFullTransactionIdIfAny()))
	{
		writer->end = pulsar_ledger_end_of(writer->ledger);
		writer->transaction = GetTopFullTransactionId();
	}
	pulsar_ledger_append(writer->ledger, writer->end, send->entry, send->count);
	send->ledger = writer->ledger;
	send->id = writer->end.entry++;
	writer->end.messages += send->count;
	writer->end.bytes += send->entry.size;

	CommandCounterIncrement();
	(*pulsar_embedded_appends(writer->ledger))++;
	pulsar_embedded_touch(writer->ledger);
	send->state = PULSAR_SEND_STORED;
}

static void
writer_nothing(PulsarWriter *writer)
{
}

static void
writer_close(PulsarWriter *writer)
{
	pfree(writer);
}

PulsarWriter *
pulsar_embedded_writer(PulsarLogTopic *topic, int partition, const PulsarWriterOptions *options)
{
	int64 ledger = pulsar_ledger_find(topic->name, partition);
	Writer *writer = MemoryContextAllocZero(topic->log->context, sizeof(Writer));

	writer->base = (PulsarWriter){.send = writer_send,
								  .poll = writer_nothing,
								  .clear = writer_nothing,
								  .close = writer_close,
								  .attached = true,
								  .guarantee = PULSAR_EXACTLY_ONCE};
	writer->ledger = ledger;
	return &writer->base;
}
