/*
 * overtaking.c
 *	  Keeping a message that comes again from undoing a later one that has overtaken it.
 *
 * A message is overtaken when it becomes a dead letter, and while it is in backoff without holding
 * up the messages behind it.  pulsar._applied_changes has the last message that was applied to a
 * key, but only for the keys that need it: those of dead letters, which may be kept for long, and
 * every key that changes while a failed message has yet to be settled.  A subscription with neither
 * has no rows there.
 *
 * That record is incomplete for a dead letter that is older than the pipe, or whose key could not
 * be decoded or had another hash.  Such a letter is in doubt, and table_sink.c applies it only if
 * it can undo nothing.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "base/pattern.h"
#include "base/subtransaction.h"
#include "pipe/overtaking.h"
#include "queue/lease.h"
#include "queue/pipe_assignment.h"
#include "row/body_reader.h"
#include "tables/dead_letter.h"

/* A batch reads up to so many keys at its start.  With more, it looks up each message's key. */
#define KEYS_AT_HAND 256

/* A change that leaves columns alone is noted under another key, since it replaces no whole row. */
#define PARTIAL_KEY(key) (~(key))

/* A truncation is a change to every key. */
#define EVERY_KEY 0

/* Of the error by which a replay is refused. */
#define REFUSAL_SQLSTATE ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION

typedef struct WatchedSubscription
{
	PulsarSubscription *subscription;
	bool has_failures; /* so every change is noted */
	bool has_letters;
	int nkeys;
	int64 keys[KEYS_AT_HAND];
} WatchedSubscription;

struct PulsarOvertaking
{
	MemoryContext context;
	const PulsarColumnMap *map;
	PulsarPipeMode mode;
	PulsarPipeHistory *history;
	PulsarChangeReader *letter_reader; /* NULL until it is needed */
	List *watched;
};

PulsarOvertaking *
pulsar_overtaking_begin(const PulsarColumnMap *map, PulsarPipeMode mode, PulsarPipeHistory *history)
{
	PulsarOvertaking *self = palloc(sizeof(PulsarOvertaking));

	*self = (PulsarOvertaking){CurrentMemoryContext, map, mode, history};
	return self;
}

static void
note_change(const PulsarOvertaking *self, PulsarSubscriptionRef subscription, int64 key,
			PulsarAppliedChange change)
{
	pulsar_pipe_history_lock(RelationGetRelid(self->map->target));
	pulsar_applied_change_write(subscription, key, change);
}

typedef struct Hashing
{
	PulsarOvertaking *self;
	const PulsarReceived *received;
	bool from_body;
	int64 *key;
} Hashing;

static void
hash_key(void *arg)
{
	Hashing *hashing = arg;
	PulsarOvertaking *self = hashing->self;

	*hashing->key = pulsar_hash_primary_key(
		self->map,
		pulsar_read_primary_key(self->letter_reader, hashing->received, hashing->from_body));
}

/* As pulsar_read_primary_key(), but returns false if the message is at fault for an error. */
static bool
try_hash_key(PulsarOvertaking *self, const PulsarReceived *received, bool from_body, int64 *key)
{
	ErrorData *error =
		pulsar_try_in_subtransaction(hash_key, &(Hashing){self, received, from_body, key});
	int category;

	if (error == NULL)
		return true;
	category = ERRCODE_TO_CATEGORY(error->sqlerrcode);
	if (category != ERRCODE_DATA_EXCEPTION && category != ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION &&
		category != ERRCODE_PLPGSQL_ERROR && !pulsar_is_schema_error(error->sqlerrcode))
		ReThrowError(error);
	FreeErrorData(error);
	return false;
}

static bool
is_of_source(const PulsarTopicSet *source, PulsarSubscriptionRef subscription)
{
	ListCell *cell;

	if (strcmp(subscription.ref.server, source->server->name) != 0 ||
		strcmp(subscription.name, source->subscription) != 0)
		return false;
	foreach(cell, source->scopes)
	{
		if (pulsar_scope_matches(((PulsarTopicName *) lfirst(cell))->full, subscription.ref.topic,
								 subscription.name))
			return true;
	}
	return false;
}

static void
watch_letter(PulsarOvertaking *self, const PulsarStoredLetter *letter)
{
	PulsarAppliedChange change = {.id.position.ledger = -1};
	bool is_old = letter->id <= self->history->former_letter;
	PulsarReceived received;
	int64 key;

	pulsar_received_open(&received, letter->subscription.ref.topic, letter->message.partition,
						 letter->entry);
	received.leased_from = letter->subscription.name;
	while (received.index < letter->message.position.index && pulsar_received_next(&received))
		continue;
	if (received.problem != NULL ||
		!(try_hash_key(self, &received, true, &key) || try_hash_key(self, &received, false, &key)))
		return;

	/* A letter whose replay was refused has a new id, but is as old as it was. */
	if (!pulsar_applied_change_read(letter->subscription, key, &change))
		change.incomplete =
			is_old || strcmp(letter->sqlstate, unpack_sql_state(REFUSAL_SQLSTATE)) == 0;
	else if (is_old && self->history->is_first)
		change.incomplete = true;
	else
		return;
	note_change(self, letter->subscription, key, change);
}

/*
 * Gives a row to the key of each dead letter that is new.  A change of the columns empties the
 * history, so a key that could not be decoded before is tried again.
 */
static void
watch_new_letters(PulsarOvertaking *self)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pulsar dead letter", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	PulsarTopicSet source = {0};
	PulsarStoredLetter letter;

	while (pulsar_dead_letter_after(self->history->last_letter, &letter))
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(self->context);
		if (source.server == NULL)
			source = pulsar_table_topic_set(self->map->source, PULSAR_CONSUME);
		if (self->letter_reader == NULL)
			self->letter_reader = pulsar_key_reader_create(self->map, self->mode);
		MemoryContextSwitchTo(context);
		if (is_of_source(&source, letter.subscription))
			watch_letter(self, &letter);
		self->history->last_letter = letter.id;
		self->history->changed = true;
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* A message counts as failed until its dead letter is stored, so in this order none is missed. */
static const WatchedSubscription *
watch_subscription(PulsarOvertaking *self, PulsarSubscription *subscription)
{
	WatchedSubscription *watched;
	MemoryContext caller;
	ListCell *cell;

	foreach(cell, self->watched)
	{
		if (((WatchedSubscription *) lfirst(cell))->subscription == subscription)
			return lfirst(cell);
	}
	caller = MemoryContextSwitchTo(self->context);
	watched = palloc(sizeof(WatchedSubscription));
	self->watched = lappend(self->watched, watched);
	MemoryContextSwitchTo(caller);

	watched->subscription = subscription;
	watched->has_failures = pulsar_count_failures(subscription).unsettled > 0;
	watch_new_letters(self);
	watched->has_letters = pulsar_dead_letters_exist(pulsar_subscription_ref(subscription));
	watched->nkeys =
		pulsar_applied_keys(pulsar_subscription_ref(subscription), watched->keys, KEYS_AT_HAND);
	return watched;
}

static bool
may_have_row(const WatchedSubscription *watched, int64 key)
{
	for (int i = 0; i < watched->nkeys; i++)
		if (watched->keys[i] == key)
			return true;
	return watched->nkeys == KEYS_AT_HAND || watched->has_failures;
}

/* Between partitions, only the clock can tell. */
static bool
is_later(PulsarAppliedChange a, PulsarAppliedChange b)
{
	if (a.id.position.ledger < 0)
		return false;
	return a.id.partition == b.id.partition ? pulsar_before(b.id.position, a.id.position)
											: a.publish_time > b.publish_time;
}

/*
 * Whether a message has been overtaken by "other".  After a seek backward it has not, though it is
 * earlier.  A crash can lose the record that it has failed, but not that "other" has been consumed.
 */
static bool
is_overtaken(PulsarSubscription *subscription, PulsarAppliedChange own, PulsarAppliedChange other)
{
	PulsarDeliveryRange delivery;

	if (!is_later(other, own))
		return false;
	delivery = pulsar_lease_lookup(subscription, own.id);
	return delivery.replayed || delivery.redeliveries > 0 || delivery.aside ||
		   (other.id.partition == own.id.partition &&
			pulsar_lease_lookup(subscription, other.id).state == PULSAR_DONE);
}

static PulsarAppliedChange
change_of(const PulsarReceived *received)
{
	return (PulsarAppliedChange){
		{received->partition, pulsar_received_range(received).start},
		received->problem ? 0 : (int64) received->reader.metadata->publish_time};
}

void
pulsar_admit_truncation(PulsarOvertaking *self, PulsarSubscription *subscription,
						const PulsarReceived *received)
{
	const WatchedSubscription *watched = watch_subscription(self, subscription);
	PulsarAppliedChange own = change_of(received);

	if (received->entry->dead_letter)
		ereport(
			ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("a truncation cannot be replayed, since it would delete newer rows of \"%s\"",
				   RelationGetRelationName(self->map->target)));
	if (watched->nkeys > 0 || watched->has_failures)
		note_change(self, pulsar_subscription_ref(subscription), EVERY_KEY, own);
}

PulsarAdmission
pulsar_admit_change(PulsarOvertaking *self, PulsarSubscription *subscription,
					const PulsarReceived *received, const PulsarRowChange *change)
{
	const WatchedSubscription *watched = watch_subscription(self, subscription);
	PulsarSubscriptionRef name = pulsar_subscription_ref(subscription);
	PulsarAppliedChange own = change_of(received);
	PulsarAppliedChange last;
	PulsarAppliedChange other;
	bool has_row;
	bool in_doubt;
	int64 key;

	if (watched->nkeys == 0 && !watched->has_failures && !watched->has_letters)
		return PULSAR_ADMITTED;
	key = pulsar_hash_primary_key(self->map, change->row);
	has_row = may_have_row(watched, key) && pulsar_applied_change_read(name, key, &last);
	in_doubt =
		watched->has_letters && (!has_row || last.incomplete) && received->entry->dead_letter;
	if (!has_row && !in_doubt && !may_have_row(watched, PARTIAL_KEY(key)) &&
		!may_have_row(watched, EVERY_KEY))
		return PULSAR_ADMITTED;

	if (pulsar_applied_change_read(name, EVERY_KEY, &other) &&
		is_overtaken(subscription, own, other))
		return PULSAR_OVERTAKEN;

	/* A version decides for itself. */
	if (!pulsar_change_has_version(self->map, change))
	{
		if (has_row && is_overtaken(subscription, own, last))
			return PULSAR_OVERTAKEN;
		if (pulsar_applied_change_read(name, PARTIAL_KEY(key), &other) &&
			is_overtaken(subscription, own, other))
			ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
					errmsg("a later message has changed part of the same row of \"%s\"",
						   RelationGetRelationName(self->map->target)),
					errdetail("The values that it left unchanged may be those of this message."));
	}
	if (has_row || in_doubt || watched->has_failures)
		note_change(self, name, change->unchanged ? PARTIAL_KEY(key) : key, own);
	return in_doubt ? PULSAR_IN_DOUBT : PULSAR_ADMITTED;
}

void
pulsar_refuse_replay(const PulsarOvertaking *self, bool row_exists)
{
	const char *target = RelationGetRelationName(self->map->target);

	ereport(ERROR, errcode(REFUSAL_SQLSTATE),
			row_exists
				? errmsg("the row in \"%s\" may be newer than this dead letter", target)
				: errmsg("the row of this dead letter may have been deleted from \"%s\"", target),
			errdetail("The pipe has no record of the row's changes since the message failed.  "
					  "Backfill the row in its source, or to apply the message all the same, "
					  "publish it again."));
}

void
pulsar_overtaking_end(PulsarOvertaking *self)
{
	ListCell *cell;

	/* Once the history is written, it no longer says which dead letters are old. */
	if (self->history->changed && self->watched == NIL)
		watch_new_letters(self);
	foreach(cell, self->watched)
	{
		const WatchedSubscription *watched = lfirst(cell);
		PulsarSubscriptionRef name = pulsar_subscription_ref(watched->subscription);

		if (watched->nkeys == 0 || pulsar_count_failures(watched->subscription).unsettled > 0 ||
			pulsar_dead_letters_exist(name))
			continue;
		pulsar_pipe_history_lock(RelationGetRelid(self->map->target));
		pulsar_applied_changes_delete(name);
	}
}
