/*
 * outbox_columns.h
 *	  The columns of the outbox, and of its staging table.
 */
#ifndef PULSAR_TABLES_OUTBOX_COLUMNS_H
#define PULSAR_TABLES_OUTBOX_COLUMNS_H

enum
{
	OUTBOX_SERVER,
	OUTBOX_TOPIC,
	OUTBOX_GENERATION,
	OUTBOX_LSN,
	OUTBOX_XID,
	OUTBOX_MESSAGES,
	OUTBOX_ENQUEUED_AT,
	OUTBOX_DATA,
	OUTBOX_COLUMNS
};

#endif
