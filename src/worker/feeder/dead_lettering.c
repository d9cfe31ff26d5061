/*
 * dead_lettering.c
 *	  Storing a subscription's pending dead letters.
 *
 * One transaction stores the dead letter, inserts the cursor row that acknowledges the message, and
 * publishes a copy to the dead letter topic if there is one.  The dead letter is stored even then,
 * so that no limit of that topic can lose the message.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "mb/pg_wchar.h"

#include "base/injection_point.h"
#include "ipc/bgworker.h"
#include "ipc/worker_xact.h"
#include "queue/invariants.h"
#include "queue/window.h"
#include "queue/window_index.h"
#include "tables/dead_letter.h"
#include "tables/policy.h"
#include "worker/feeder/dead_lettering.h"

#define LETTERS_PER_PASS 20

/* The bytes that an entry's metadata may add to a message, besides a copy of its keys. */
#define ENTRY_MARGIN 512

/* A local copy of what is known about one pending dead letter. */
typedef struct PendingLetter
{
	int index; /* in the subscription's partition array */
	PulsarMessageId id;
	PulsarDeliveryRange delivery;
	PulsarError cause;
	PulsarEntry entry; /* its data is NULL until it is copied from the window or read */
} PendingLetter;

/*
 * The error that was noted for the message, or else a general one.  A message that still has a
 * lease id got here by the expiry of that lease.  The caller holds the lock.
 */
static PulsarError
cause_of(const PulsarSubscription *subscription, const PendingLetter *letter)
{
	PulsarError cause = {0};

	for (uint32 age = 1; age <= Min(subscription->cause_count, PULSAR_DEAD_LETTER_CAUSES); age++)
	{
		const PulsarDeadLetterCause *known =
			&subscription->causes[(subscription->cause_count - age) % PULSAR_DEAD_LETTER_CAUSES];

		if (known->id.partition == letter->id.partition &&
			pulsar_position_compare(known->id.position, letter->id.position) == 0 &&
			letter->delivery.holder.lease_id == 0)
			return known->error;
	}
	strlcpy(cause.text,
			letter->delivery.holder.lease_id ? "its lease ran out" : "it failed too often",
			sizeof(cause.text));
	return cause;
}

/* Fills in "*letter" with the partition's first pending dead letter.  The caller holds the lock. */
static bool
find_in_partition(PulsarSubscription *subscription, int index, PendingLetter *letter)
{
	PulsarPartition *partition = pulsar_partition_by_index(subscription, index);
	const PulsarDeliveryRange *delivery = pulsar_deliveries_find(
		pulsar_partition_ack_state(partition).deliveries,
		&(PulsarDeliveryFilter){PULSAR_STATE_BIT(PULSAR_DEAD_LETTER_PENDING)},
		PULSAR_FIRST_POSITION);
	const PulsarWindowSlot *slot;

	if (delivery == NULL)
		return false;
	*letter = (PendingLetter){
		index,
		{pulsar_partition_at(subscription->partitions, index), delivery->range.start},
		*delivery};
	letter->cause = cause_of(subscription, letter);
	letter->entry.origin = delivery->range.start;
	if ((slot = pulsar_window_find(&partition->window, delivery)) != NULL)
		letter->entry = pulsar_slot_copy_entry(slot);
	return true;
}

/*
 * Finds a pending dead letter.  If there is none, clears the subscription's flag, and sets
 * "*cleared" if the flag was set.
 */
static bool
find_pending(PulsarSubscription *subscription, PendingLetter *letter, bool *cleared)
{
	bool found = false;

	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	for (int i = 0;
		 subscription->dead_letter_pending && i < pulsar_loaded_partitions(subscription) && !found;
		 i++)
		found = find_in_partition(subscription, i, letter);
	*cleared = subscription->dead_letter_pending && !found;
	subscription->dead_letter_pending = found;
	LWLockRelease(&subscription->lock);
	return found;
}

void
pulsar_dead_lettering_stop(PulsarDeadLettering *lettering)
{
	if (lettering->entry)
		pfree(lettering->entry);
	if (lettering->reader)
		lettering->reader->close(lettering->reader);
	lettering->entry = NULL;
	lettering->reader = NULL;
}

/*
 * Polls for the letter's entry, and returns true when the read is over.  The entry's data stays
 * NULL if the log no longer has it.
 */
static bool
read_from_log(PulsarDeadLettering *lettering, PulsarPass *pass, PendingLetter *letter)
{
	PulsarPosition wanted =
		pulsar_entry_start(letter->id.position.ledger, letter->id.position.entry);
	int64 entries_read;

	if (lettering->reading.partition != letter->id.partition ||
		pulsar_position_compare(lettering->reading.position, wanted) != 0)
		pulsar_dead_lettering_stop(lettering);
	if (lettering->entry && lettering->entry->ledger == wanted.ledger &&
		lettering->entry->id == wanted.entry)
	{
		letter->entry = *lettering->entry; /* read earlier, and waiting for its schema */
		return true;
	}
	if (lettering->reader == NULL)
		lettering->reader =
			pulsar_log_open_reader(lettering->topic, letter->id.partition,
								   (PulsarReaderOptions){.start = letter->entry.origin});
	lettering->reading = (PulsarMessageId){letter->id.partition, wanted};

	entries_read = lettering->reader->entries_read;
	lettering->reader->poll(lettering->reader, 1);
	while ((lettering->entry = lettering->reader->next(lettering->reader)) != NULL)
	{
		int order = pulsar_position_compare(
			pulsar_entry_start(lettering->entry->ledger, lettering->entry->id), wanted);

		if (order == 0)
			letter->entry = *lettering->entry;
		if (order >= 0)
			return true;
		pfree(lettering->entry);
		lettering->entry = NULL;
	}
	if (lettering->reader->entries_read != entries_read)
		pulsar_again_in(pass, 0);
	return lettering->reader->finished;
}

/*
 * Polls for the entry's schema, and returns true when the lookup is over.  If the log lacks the
 * schema or refuses to give it, the dead letter is stored without one.
 */
static bool
find_schema(const PulsarDeadLettering *lettering, PendingLetter *letter)
{
	PulsarRegistration found = PULSAR_UNREGISTERED;
	PulsarEntryReader reader;
	PulsarError error;

	if (pulsar_entry_open_metadata(&reader, letter->entry.data) == NULL)
		found.version = pulsar_version_unpack(reader.metadata->schema_version);
	if (found.version != PULSAR_NO_VERSION &&
		!pulsar_log_get_schema(lettering->topic, found.version, &found, &error))
		return error.permanent;
	letter->entry.schema = found.schema;
	return true;
}

static void
add_property(StringInfo fields, const char *name, const char *value)
{
	value = pg_server_to_any(value, (int) strlen(value), PG_UTF8);
	pulsar_property_append(fields, PULSAR_ITEM_PROPERTIES, pulsar_bytes(name, (int) strlen(name)),
						   pulsar_bytes(value, (int) strlen(value)));
}

/*
 * Publishes a copy to the dead letter topic, with the properties that Pulsar's clients add.  Those
 * are appended, since the last value of a repeated property counts.  Returns false if the message
 * is unreadable or too large, or would lose its encryption.
 */
static bool
forward(const PulsarDeadLettering *lettering, const PendingLetter *letter)
{
	const PulsarSubscription *subscription = lettering->subscription;
	PulsarTopicRef ref = {subscription->server, lettering->dead_letter_topic};
	PulsarMessageId id = letter->id;
	PulsarEntryReader reader;
	PulsarMessage message = {0};
	StringInfoData fields;
	StringInfoData packed;
	const char *problem = pulsar_entry_open(&reader, letter->entry.data);

	for (int i = 0; i <= id.position.index && problem == NULL; i++)
		problem = i < reader.count ? pulsar_entry_next(&reader, &message) : "it is missing";
	if (problem)
		return false;
	if (reader.metadata->n_encryption_keys > 0 && !pulsar_policy_read(ref, "encryption_key"))
		return false;

	if (!reader.metadata->has_batch_size)
		id.position.index = -1;
	initStringInfo(&fields);
	pulsar_properties_append(&fields, PULSAR_ITEM_PROPERTIES, message.properties);
	add_property(&fields, "REAL_TOPIC", pulsar_partition_name(subscription->topic, id.partition));
	add_property(&fields, "REAL_SUBSCRIPTION", subscription->name);
	add_property(&fields, "ORIGIN_MESSAGE_ID", pulsar_id_text(id));
	message.properties = (PulsarProperties){pulsar_bytes_of(&fields), PULSAR_ITEM_PROPERTIES};
	message.deliver_at = 0;
	message.has_sequence_id = false;

	initStringInfo(&packed);
	pulsar_message_append(&packed, &message);
	if ((int64) packed.len + message.key.size + message.ordering_key.size + ENTRY_MARGIN >
		lettering->topic->log->server->max_message_size)
		return false;
	(void) pulsar_outbox_insert(ref, 1, pulsar_bytes_of(&packed),
								(PulsarEncoding){letter->entry.schema, PULSAR_BODY_UNKNOWN},
								GetCurrentTimestamp(), 0);
	return true;
}

/* A replay has none, since its entry may be from another log. */
static PulsarFingerprint
fingerprint_of(const PendingLetter *letter)
{
	return (PulsarFingerprint){letter->id.position.ledger, letter->id.position.entry,
							   letter->delivery.replayed ? 0 : letter->entry.info.digest};
}

/* Does the writes for one dead letter.  The caller commits. */
static void
store_letter(const PulsarDeadLettering *lettering, const PendingLetter *letter)
{
	PulsarSubscriptionRef name = pulsar_subscription_ref(lettering->subscription);
	PulsarCursor cursor = {pulsar_ranges_create(), .fingerprint = fingerprint_of(letter)};
	bool forwarding =
		lettering->dead_letter_topic && strcmp(lettering->dead_letter_topic, name.ref.topic) != 0;
	StringInfoData entry;

	initStringInfo(&entry);
	pulsar_entry_extract(&entry, letter->entry.data, letter->id.position.index);
	pulsar_dead_letter_insert(name,
							  &(PulsarDeadLetter){letter->id, letter->delivery.redeliveries - 1,
												  pulsar_bytes_of(&entry), letter->entry.schema},
							  &letter->cause);
	pulsar_ranges_add(&cursor.done, letter->delivery.range.start, letter->delivery.range.end);
	if (pulsar_is_persistent(name.ref.topic))
		pulsar_cursor_insert(name, letter->id.partition, &cursor, false);
	if (forwarding && !forward(lettering, letter))
		ereport(
			LOG,
			errmsg("pulsar: a dead letter of subscription \"%s\" cannot go to topic \"%s\"",
				   name.name, lettering->dead_letter_topic),
			errdetail(
				"It is too large or unreadable, or was encrypted and that topic has no encryption_key. It is kept in pulsar.dead_letters."));
}

/*
 * Stores a replayed message as a dead letter again.  Its old dead letter is gone if the replay was
 * consumed just as the feed loaded it, and then there is nothing to store.
 */
static bool
store_replay(const PulsarDeadLettering *lettering, PendingLetter *letter)
{
	PulsarEntry *entry =
		pulsar_replay_read(pulsar_subscription_ref(lettering->subscription), letter->id);
	bool complete;

	if (entry == NULL)
		return true;
	letter->entry = *entry;
	if ((complete = entry->dead_letter || entry->schema.data || find_schema(lettering, letter)))
		store_letter(lettering, letter);
	pfree(entry);
	return complete;
}

/* Returns false if the entry or its schema has yet to arrive from the log. */
static bool
try_store(PulsarDeadLettering *lettering, PulsarPass *pass, PendingLetter *letter)
{
	if (letter->delivery.replayed)
		return store_replay(lettering, letter);
	if ((letter->entry.data.data || read_from_log(lettering, pass, letter)) &&
		find_schema(lettering, letter))
		store_letter(lettering, letter);
	else
		return false;
	return true;
}

/*
 * After the commit, makes the message done.  This cannot fail: no other process changes a pending
 * dead letter, and removing a whole delivery range needs no memory.
 */
static void
mark_done(PulsarSubscription *subscription, PendingLetter *letter)
{
	PulsarPartition *partition;

	LWLockAcquire(&subscription->lock, LW_EXCLUSIVE);
	partition = pulsar_partition_by_index(subscription, letter->index);
	letter->delivery.state = PULSAR_DONE;
	pulsar_rules_store(pulsar_partition_ack_state(partition), letter->delivery);
	pulsar_partition_note_done(partition);
	pulsar_fingerprint_advance(&partition->fingerprint, fingerprint_of(letter));
	pulsar_subscription_note_progress(subscription);
	subscription->commit_lsn = Max(subscription->commit_lsn, XactLastCommitEnd);
	subscription->commits++;
	pulsar_subscription_check(subscription);
	LWLockRelease(&subscription->lock);
}

bool
pulsar_dead_lettering_run(PulsarDeadLettering *lettering, PulsarPass *pass)
{
	PulsarSubscription *subscription = lettering->subscription;
	bool cleared = false;
	PendingLetter letter;
	int count = 0;

	while (count < LETTERS_PER_PASS && find_pending(subscription, &letter, &cleared))
	{
		if (!try_store(lettering, pass, &letter))
			break;
		PULSAR_CRASH_POINT("dead_lettering");
		pulsar_worker_xact_commit();
		mark_done(subscription, &letter);
		PULSAR_CRASH_POINT("dead_lettered");
		pulsar_dead_lettering_stop(lettering);
		if (lettering->dead_letter_topic)
			(void) pulsar_request_shipping();
		pulsar_again_in(pass, 0);
		count++;
	}
	return count > 0 || cleared;
}
