/*
 * window.h
 *	  A partition's window: the entries that the feeder has received and consumers have yet to
 *	  finish.
 *
 * Callers hold the subscription's lock, exclusively unless the window or partition is passed as
 * const.  Times are Unix milliseconds.
 */
#ifndef PULSAR_QUEUE_WINDOW_H
#define PULSAR_QUEUE_WINDOW_H

#include "queue/window_slot.h"

/* How many bytes each of the subscription's windows should hold. */
extern int64 pulsar_window_share(const PulsarSubscription *subscription);

/*
 * Adds an entry that the log has delivered.  This never refuses: an entry that does not fit gets a
 * slot without data.  "keys" is NULL unless the type is
 * key_shared.
 */
extern void pulsar_window_add(PulsarSubscription *subscription, PulsarPartition *partition,
							  const PulsarEntry *entry, const PulsarKeyHash *keys, int64 now);

/* Whether an entry that is not yet due may wait in memory. */
extern bool pulsar_window_has_room_to_delay(const PulsarSubscription *subscription,
											const PulsarPartition *partition,
											const PulsarEntry *entry);

/* Whether an entry can move to the schedule: we have all its bytes, and none of it was taken. */
extern bool pulsar_window_is_storable(const PulsarPartition *partition, const PulsarEntry *entry);

/* Removes the storable entries that are not yet due, and returns them as a list of PulsarEntry. */
extern List *pulsar_window_remove_delayed(PulsarPartition *partition, int64 now);

/* Gives a slot without data its bytes, if they fit and the entry still has a free message. */
extern void pulsar_window_restore_data(PulsarPartition *partition, const PulsarEntry *entry);

/*
 * Replays a dead letter: makes message "index" of its entry free again, and adds a slot without
 * data at the front of the window.
 */
extern void pulsar_window_add_replay(PulsarPartition *partition, const PulsarEntry *entry,
									 const PulsarKeyHash *key, int index);

/* Likewise for a message of the schedule that is due, but at the back of the window. */
extern void pulsar_window_add_scheduled(PulsarPartition *partition, const PulsarEntry *entry,
										const PulsarKeyHash *key, int index);

/* Whether any slot is that of a replayed dead letter. */
extern bool pulsar_window_has_replays(const PulsarWindow *window);

/* Drops those slots.  The states of their messages do not change. */
extern void pulsar_window_drop_replays(PulsarWindow *window);

/*
 * Lists the delayed slots that are due, and ends the leases and back-offs that are over.  If those
 * are more than "limit" it ends only so many, and the next timer is then still due.
 */
extern void pulsar_window_run_timers(PulsarSubscription *subscription, int index, int64 now,
									 int limit);

/* When pulsar_window_run_timers() will next have work; 0 for never. */
extern int64 pulsar_window_next_timer(const PulsarPartition *partition);

/* Returns the first slot with a free message, or NULL.  The slots before it become passed. */
extern PulsarWindowSlot *pulsar_window_first_free(PulsarPartition *partition);

/* Marks a slot as passed.  Every slot before it must be passed already. */
extern void pulsar_window_pass(PulsarWindow *window, PulsarWindowSlot *slot);

/* Call when messages have become free again, so that takes start from the head.  Cannot fail. */
extern void pulsar_window_rewind(PulsarWindow *window);

/*
 * Frees memory among the passed slots: drops those that are done, and strips or drops others if
 * they take too much.  Returns the number of passed slots that remain.
 */
extern int pulsar_window_sweep(const PulsarSubscription *subscription, PulsarPartition *partition);

/* Frees every slot that is done, be it delayed or not yet passed. */
extern void pulsar_window_drop_done(PulsarPartition *partition);

/* Frees every slot.  The ack state does not change. */
extern void pulsar_window_clear(PulsarWindow *window);

/* The next three functions are in window_count.c. */

/* When the first listed entry that is not done became due; 0 if there is none. */
extern int64 pulsar_window_oldest(const PulsarPartition *partition);

/* Counts the entries that are not done.  Delayed entries count, and replays do not. */
extern int64 pulsar_window_count_entries(const PulsarPartition *partition);

/*
 * Likewise the messages, given the partition's index.  It needs only a shared lock, and may yield.
 */
extern int64 pulsar_window_count_messages(PulsarSubscription *subscription, int index);

#ifdef USE_ASSERT_CHECKING
/* Asserts the invariants of the window's list and totals.  Returns the number of slots listed. */
extern int pulsar_window_check(const PulsarPartition *partition);
#endif

#endif
