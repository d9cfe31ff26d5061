/*
 * rules.c
 *	  The rules and the choice of a subscription, against a model that keeps each message apart.
 */
#include "postgres.h"

#include "common/pg_prng.h"

#include "check.h"
#include "queue/choice.h"

#define ENTRIES 14
#define MOST_PER_ENTRY 6
#define MESSAGES (ENTRIES * MOST_PER_ENTRY)
#define PROCESSES 3
#define KEYS 6
#define ROUNDS 300
#define STEPS 120

#define UNSEEN_COMMITTER 7

typedef struct Message
{
	PulsarRange range;
	PulsarRun run;	/* all but its range */
	uint64 receipt; /* the last that was given out, or one before it */
} Message;

static pg_prng_state generator;
static PulsarTerms terms;
static PulsarBook book;
static PulsarOffer offers[ENTRIES];
static PulsarKey keys[MESSAGES];
static Message model[MESSAGES];
static int count;
static int levels[PROCESSES];
static int64 now;
static uint64 tickets;
static int states_met;

#define foreach_message(name) for (Message * (name) = model; (name) < model + count; (name)++)

static int
below(int limit)
{
	return (int) (pg_prng_uint32(&generator) % limit);
}

static void
begin(PulsarSubscriptionType type)
{
	terms = (PulsarTerms){.type = type,
						  .max_redeliveries = below(4) - 1,
						  .backoff = below(3),
						  .max_backoff = below(10)};
	book.taken = palloc0(PULSAR_RANGES_SIZE(MESSAGES * STEPS));
	book.taken->capacity = MESSAGES * STEPS;
	book.runs = palloc0(PULSAR_RUNS_SIZE(MESSAGES + 2));
	book.runs->capacity = MESSAGES + 2;
	count = 0;
	for (int i = 0; i < ENTRIES; i++)
	{
		int size = 1 + below(MOST_PER_ENTRY);
		PulsarOffer *offer = &offers[i];

		*offer = (PulsarOffer){3 + i / 8 * 5, i % 8, size, 0, size, false, &keys[count]};
		for (int at = 0; at < size; at++)
		{
			keys[count] = (PulsarKey) below(KEYS);
			model[count++] =
				(Message){pulsar_message_range(offer->ledger, offer->entry, at, at + 1, size)};
		}
	}
	for (int i = 0; i < PROCESSES; i++)
		levels[i] = 1;
}

static bool
is_in(const Message *message, int states)
{
	return pulsar_run_in(&message->run, states);
}

static bool
is_of(const Message *message, int process, int level)
{
	return is_in(message, PULSAR_IN(PULSAR_LEASED) | PULSAR_IN(PULSAR_ACKING)) &&
		   message->run.taker.process == process && message->run.taker.level >= level;
}

static bool
is_anothers(const Message *message, int process)
{
	return is_in(message, PULSAR_HELD) && !is_of(message, process, 0);
}

static int
lesser(int a, int b)
{
	return a == 0 ? b : b == 0 ? a : Min(a, b);
}

static PulsarLoad
load_of(PulsarTaker taker)
{
	PulsarLoad load = {0};

	foreach_message(message)
	{
		if (message->run.state == PULSAR_LEASED && is_of(message, taker.process, taker.level))
			load = (PulsarLoad){load.messages + 1, lesser(load.company, message->run.company)};
	}
	return load;
}

/* What each type promises. */
static bool
holds_up(const Message *other, const Message *message, int process)
{
	bool waiting = is_in(other, PULSAR_IN(PULSAR_RESTING) | PULSAR_IN(PULSAR_DOOMED));
	PulsarKey key = keys[message - model];

	if (terms.type == PULSAR_SHARED || !(waiting || is_anothers(other, process)))
		return false;
	if (terms.type != PULSAR_KEY_SHARED)
		return !waiting || other < message;
	if (other < message && (!other->run.keyed || other->run.state == PULSAR_DOOMED))
		return true;
	return key != PULSAR_NO_KEY && key == (waiting			  ? other->run.key
										   : other->run.keyed ? keys[other - model]
															  : PULSAR_NO_KEY);
}

static void
lease_in_model(Message *message, PulsarTaker taker, bool keyed)
{
	message->run.state = taker.ticket ? PULSAR_RECEIVED : PULSAR_LEASED;
	message->run.taker = taker;
	message->run.keyed = keyed;
	message->run.key = keyed && taker.ticket ? keys[message - model] : PULSAR_NO_KEY;
	if (taker.ticket && (message->receipt == 0 || below(4) > 0))
		message->receipt = taker.ticket;
}

/* Returns how many it took. */
static int
take_in_model(PulsarChoice choice, PulsarKey unseen)
{
	bool keyed = terms.type == PULSAR_KEY_SHARED;
	bool available[MESSAGES];
	int taken = 0;

	foreach_message(message)
	{
		int i = (int) (message - model);

		available[i] = is_in(message, PULSAR_FREE) && !(keyed && keys[i] == unseen);
		foreach_message(other)
		{
			available[i] = available[i] && !holds_up(other, message, choice.taker.process);
		}
	}
	for (int i = 0; i < count && taken < choice.wanted; i++)
	{
		if (!available[i])
			continue;
		choice.load.company = lesser(choice.load.company, model[i].run.company);
		if (choice.load.company != 0 && choice.load.messages + taken >= choice.load.company)
			break;
		lease_in_model(&model[i], choice.taker, keyed);
		taken++;
	}
	return taken;
}

static bool
sees(TransactionId committer)
{
	return committer != UNSEEN_COMMITTER;
}

static void
take(PulsarTaker taker, bool receiving)
{
	PulsarKeyState states[2 * KEYS] = {0};
	PulsarKey unseen = (PulsarKey) (1 + below(2 * KEYS - 1));
	PulsarChoice choice = {terms.type, taker, 1 + below(7), .keys = states, .sees = sees};
	int64 left;

	foreach_message(message)
	{
		PulsarKeyState *state = &states[keys[message - model]];

		if (message->run.state == PULSAR_LEASED && message->run.keyed)
			state->holder = message->run.taker.process + 1;
	}
	if (states[unseen].holder != 0)
		unseen = KEYS;
	states[unseen].committer = UNSEEN_COMMITTER;
	if (receiving)
	{
		choice.taker.ticket = ++tickets;
		choice.taker.until = now + 1 + below(6);
	}
	else
		choice.load = load_of(taker);
	left = choice.wanted - take_in_model(choice, unseen);

	pulsar_choice_observe(&choice, book.runs);
	pulsar_choice_enter(&choice, book.runs);
	for (int i = 0; i < ENTRIES && !choice.others_hold; i++)
	{
		PulsarRun run;

		for (int index = 0; pulsar_choice_next(&choice, book, &offers[i], &index, &run);)
			pulsar_rules_put(book, run);
	}
	CHECK(choice.wanted == left);
}

/* As DELETE does. */
static void
claim(PulsarTaker taker, Message *message)
{
	if (!is_in(message, PULSAR_UNHELD))
		return;
	lease_in_model(message, taker, false);
	pulsar_rules_put(book, pulsar_rules_lease(pulsar_rules_at(book, message->range), taker, false));
}

static void
commit(PulsarTaker taker)
{
	PulsarOutcome outcome;
	bool unkeyed = false;
	bool any = false;

	taker.level = levels[taker.process] = 1;
	outcome = pulsar_rules_commit(book.runs, taker);
	foreach_message(message)
	{
		if (!is_of(message, taker.process, taker.level))
			continue;
		CHECK(!pulsar_before(message->range.start, outcome.span.start) &&
			  !pulsar_before(outcome.span.end, message->range.end));
		any = true;
		unkeyed |= !message->run.keyed;
		message->run = (PulsarRun){.state = PULSAR_DONE};
	}
	CHECK(outcome.any == any && outcome.unkeyed == unkeyed);
}

static void
hand_up(PulsarTaker taker)
{
	if (taker.level == 1)
		return;
	levels[taker.process]--;
	pulsar_rules_hand_up(book.runs, taker);
	foreach_message(message)
	{
		message->run.taker.level -= is_of(message, taker.process, taker.level);
	}
}

static bool
has_had_enough(const Message *message)
{
	return terms.max_redeliveries >= 0 && message->run.redeliveries > terms.max_redeliveries;
}

static void
roll_back(PulsarTaker taker, bool at_fault)
{
	int failed = at_fault ? (int) load_of(taker).messages : 0;
	PulsarOutcome outcome = pulsar_rules_release(book.runs, taker, &terms, failed);
	bool doomed = false;

	levels[taker.process] = Max(taker.level - 1, 1);
	foreach_message(message)
	{
		PulsarRun *run = &message->run;

		if (!is_of(message, taker.process, taker.level))
			continue;
		if (run->state == PULSAR_ACKING)
		{
			run->state = PULSAR_RECEIVED;
			continue;
		}
		run->redeliveries += at_fault;
		doomed = failed == 1 && has_had_enough(message);
		run->state = doomed ? PULSAR_DOOMED : PULSAR_RETURNED;
		run->taker = (PulsarTaker){0};
		if (at_fault && terms.max_redeliveries >= 0)
			run->company = (failed + 1) / 2;
	}
	CHECK(outcome.doomed == doomed);
}

static int64
backoff_of(const Message *message)
{
	return Min(terms.backoff << Min(message->run.redeliveries, 20), terms.max_backoff);
}

/* Acknowledges, nacks or extends. */
static void
show_receipt(PulsarTaker taker, Message *message)
{
	PulsarRun *expected = &message->run;
	int64 delay = below(4) - 1;
	bool doom = below(8) == 0;
	PulsarRun run;
	bool valid = pulsar_rules_redeem(book, message->range.start, message->receipt, &run);

	CHECK(valid ==
		  (expected->taker.ticket == message->receipt && expected->state != PULSAR_DOOMED));
	if (!valid || run.state == PULSAR_ACKING)
		return;
	expected->redeliveries -= expected->state != PULSAR_RECEIVED; /* its expiry is forgiven */
	switch (below(3))
	{
		case 0:
			expected->state = run.state = PULSAR_ACKING;
			expected->taker.process = run.taker.process = taker.process;
			expected->taker.level = run.taker.level = taker.level;
			break;
		case 1:
			expected->state = PULSAR_RECEIVED;
			expected->taker.until = run.taker.until = now + 3;
			break;
		default:
			run = pulsar_rules_nack(run, &terms, now, delay, doom);
			expected->taker =
				(PulsarTaker){.until = now + (delay < 0 ? backoff_of(message) : delay)};
			expected->redeliveries++;
			expected->state = doom || has_had_enough(message) ? PULSAR_DOOMED : PULSAR_RESTING;
	}
	pulsar_rules_put(book, run);
}

static void
pass_time(void)
{
	PulsarOutcome outcome = pulsar_rules_expire(book.runs, &terms, now += below(4));
	int64 next = 0;

	foreach_message(message)
	{
		PulsarRun *run = &message->run;
		int together = 0;

		foreach_message(other)
		{
			together += other->run.taker.ticket == run->taker.ticket;
		}
		if (run->state == PULSAR_RECEIVED && run->taker.until <= now)
		{
			run->taker.until += backoff_of(message);
			run->redeliveries++;
			run->state = has_had_enough(message) && together == 1 ? PULSAR_DOOMED : PULSAR_RESTING;
			if (terms.max_redeliveries >= 0 && run->redeliveries >= terms.max_redeliveries)
				run->company = 1;
		}
		if (run->state == PULSAR_RESTING && run->taker.until <= now)
			run->state = PULSAR_RETURNED;
		if (run->state == PULSAR_RESTING || run->state == PULSAR_RECEIVED)
			next = lesser((int) next, (int) run->taker.until);
	}
	CHECK(outcome.next_expiry == next);
}

static void
bury(void)
{
	foreach_message(message)
	{
		if (message->run.state != PULSAR_DOOMED)
			continue;
		message->run = (PulsarRun){message->range, .state = PULSAR_DONE};
		pulsar_rules_put(book, message->run);
	}
}

static void
raise_floor(const PulsarOffer *offer)
{
	PulsarPosition floor = pulsar_entry_start(offer->ledger, offer->entry);

	pulsar_rules_raise_floor(book, floor);
	foreach_message(message)
	{
		if (pulsar_before(message->range.start, floor) && is_in(message, PULSAR_UNHELD))
			message->run = (PulsarRun){.state = PULSAR_DONE};
	}
}

/* A random message that has had a receipt, and if possible one that is not done. */
static Message *
with_receipt(void)
{
	int start = below(count);

	for (int i = 0; i < count; i++)
	{
		Message *message = &model[(start + i) % count];

		if (message->receipt != 0 && (message->run.state != PULSAR_DONE || below(10) == 0))
			return message;
	}
	return NULL;
}

static void
step(void)
{
	int process = below(PROCESSES);
	PulsarTaker taker = {process, levels[process]};
	int dice = below(100);
	Message *message;

	if (dice < 32)
		take(taker, dice < 12);
	else if (dice < 35)
		claim(taker, &model[below(count)]);
	else if (dice < 45)
		commit(taker);
	else if (dice < 50)
		levels[process]++;
	else if (dice < 55)
		hand_up(taker);
	else if (dice < 70)
		roll_back(taker, dice < 66);
	else if (dice < 85 && (message = with_receipt()) != NULL)
		show_receipt(taker, message);
	else if (dice < 95)
		pass_time();
	else if (dice < 99)
		bury();
	else
		raise_floor(&offers[below(ENTRIES / 2)]);
}

static bool
is_as_modelled(const Message *message)
{
	PulsarRun found = pulsar_rules_at(book, message->range);
	const PulsarRun *run = &message->run;

	return found.state == run->state && found.redeliveries == run->redeliveries &&
		   found.company == run->company && found.key == run->key && found.keyed == run->keyed &&
		   found.taker.process == run->taker.process && found.taker.level == run->taker.level &&
		   found.taker.ticket == run->taker.ticket && found.taker.until == run->taker.until;
}

/* The log is told of an entry exactly when all of it is done. */
static bool
entries_agree(const PulsarRanges *done)
{
	PulsarRanges *untold = pulsar_ranges_create();
	const Message *message = model;
	bool agree = pulsar_rules_untold(done, pulsar_ranges_create(), true, ENTRIES, &untold);

	for (int i = 0; i < ENTRIES; i++)
	{
		PulsarRange range = pulsar_offer_range(&offers[i]);
		int undone = 0;

		for (int at = 0; at < offers[i].count; at++)
			undone += is_in(message++, PULSAR_UNDONE);
		agree &= pulsar_rules_count(book, range, offers[i].count, PULSAR_UNDONE) == undone &&
				 pulsar_rules_any(book, range, PULSAR_UNDONE) == (undone > 0) &&
				 pulsar_ranges_cover(untold, range.start, range.end) == (undone == 0);
	}
	return agree;
}

static bool
agrees(void)
{
	PulsarRanges *done = pulsar_ranges_create();
	PulsarRanges *gone = pulsar_ranges_create();
	bool agree = true;

	pulsar_rules_collect_done(book, PULSAR_EVERYTHING, -1, &done);
	pulsar_rules_collect_done(book, PULSAR_EVERYTHING, 0, &gone);
	foreach_message(message)
	{
		PulsarRange range = message->range;
		bool is_done = message->run.state == PULSAR_DONE;

		states_met |= PULSAR_IN(message->run.state);
		agree &=
			is_as_modelled(message) &&
			pulsar_ranges_cover(done, range.start, range.end) == is_done &&
			pulsar_ranges_cover(gone, range.start, range.end) == (is_done || is_of(message, 0, 0));
	}
	return agree && entries_agree(done);
}

static void
play(PulsarSubscriptionType type)
{
	states_met = 0;
	for (int round = 0; round < ROUNDS; round++)
	{
		pg_prng_seed(&generator, round);
		now = 1;
		begin(type);
		for (int i = 0; i < STEPS; i++)
		{
			step();
			if (!CHECK(agrees()))
			{
				printf("# seed %d, step %d\n", round, i);
				return;
			}
		}
		pfree(book.taken);
		pfree(book.runs);
	}
	CHECK(states_met == (PULSAR_UNDONE | PULSAR_IN(PULSAR_DONE)));
}

static void
test_exclusive(void)
{
	play(PULSAR_EXCLUSIVE);
}

static void
test_failover(void)
{
	play(PULSAR_FAILOVER);
}

static void
test_shared(void)
{
	play(PULSAR_SHARED);
}

static void
test_key_shared(void)
{
	play(PULSAR_KEY_SHARED);
}

int
main(void)
{
	RUN(test_exclusive);
	RUN(test_failover);
	RUN(test_shared);
	RUN(test_key_shared);
	return check_status();
}
