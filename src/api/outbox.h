/*
 * outbox.h
 *	  The limit on the size of the outbox.
 */
#ifndef PULSAR_API_OUTBOX_H
#define PULSAR_API_OUTBOX_H

/* Raises an error if the outbox is past pulsar.max_outbox_size. */
extern void pulsar_check_outbox_room(void);

#endif
