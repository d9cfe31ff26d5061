/*
 * subtransaction.h
 *	  Catching an error without losing the transaction.
 */
#ifndef PULSAR_BASE_SUBTRANSACTION_H
#define PULSAR_BASE_SUBTRANSACTION_H

/*
 * Runs "work" in a subtransaction, and in the current memory context.  Returns NULL; or rolls back
 * and returns a copy of the error, which the caller should rethrow unless it expects that kind.
 */
extern ErrorData *pulsar_try_in_subtransaction(void (*work)(void *), void *arg);

#endif
