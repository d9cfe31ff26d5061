/*
 * acknowledge.c
 *	  The SQL functions that take a receipt: pulsar.ack(), nack() and extend_lease().
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "consume/acknowledge.h"
#include "consume/attach.h"
#include "ipc/wal.h"
#include "log/wait.h"
#include "queue/lease.h"
#include "queue/receipt.h"
#include "session/argument.h"
#include "session/xact.h"
#include "tables/moved_receipt.h"
#include "tables/server.h"

typedef struct CheckedReceipt
{
	PulsarReceipt receipt;
	PulsarSubscription *subscription;
	PulsarTarget target;
} CheckedReceipt;

/* A subscription of which this transaction has nacked a message. */
typedef struct Nacked
{
	PulsarSubscription *subscription;
	int64 timeout; /* its server's, in microseconds */
} Nacked;

static List *nacked; /* in TopTransactionContext */

/*
 * If migrate() has moved the receipt's message, makes "*checked" stand for the copy.  Returns
 * whether it did.
 */
static bool
follow_receipt(CheckedReceipt *checked)
{
	const PulsarSubscription *former = pulsar_subscription_by_token(checked->receipt.token);
	PulsarFeederWait feeder_wait;
	PulsarMovedReceipt moved;

	if ((former && !former->dropped) || !pulsar_moved_receipt_read(checked->receipt, &moved))
		return false;
	checked->target =
		pulsar_resolve_target(moved.subscription.ref.server, moved.subscription.ref.topic,
							  moved.subscription.name, false, pulsar_right(PULSAR_CONSUME));
	feeder_wait = pulsar_open_subscription(&checked->target);
	checked->subscription = feeder_wait.source.subscription;
	checked->receipt.id.position = moved.copy.start;
	checked->receipt.lease_id |= PULSAR_MOVED_LEASE;
	pulsar_await_partition(&feeder_wait, checked->receipt.id.partition);
	pulsar_receipt_adopt(checked->subscription, checked->receipt, moved.copy.end,
						 moved.redeliveries);
	return true;
}

/*
 * Parses the first argument as a receipt, and checks that the caller may consume its subscription.
 */
static CheckedReceipt
check_receipt(FunctionCallInfo fcinfo, const char *command)
{
	CheckedReceipt checked;

	pulsar_xact_require_writable(command);
	if (!pulsar_parse_receipt(pulsar_required_text(fcinfo, 0, "receipt"), &checked.receipt))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid receipt"),
				errhint("Pass the column \"receipt\" of pulsar.receive(), unchanged."));
	pulsar_xact_join();
	pulsar_hold_default_server();
	if (follow_receipt(&checked))
		return checked;
	checked.subscription = pulsar_receipt_subscription(checked.receipt);
	checked.target =
		pulsar_resolve_target(checked.subscription->server, checked.subscription->topic,
							  checked.subscription->name, false, pulsar_right(PULSAR_CONSUME));
	return checked;
}

PG_FUNCTION_INFO_V1(pulsar_ack);

Datum
pulsar_ack(PG_FUNCTION_ARGS)
{
	CheckedReceipt checked = check_receipt(fcinfo, "pulsar.ack()");

	pulsar_receipt_ack(checked.subscription, checked.receipt);
	PG_RETURN_VOID();
}

/*
 * Waits for the feeder to store the dead letter, so that the caller's next statement sees it.  If
 * the feeder is failing, this returns without an error, and the dead letter is stored later.
 */
static void
await_dead_letter(const CheckedReceipt *checked)
{
	PulsarFeederWait feeder_wait = {
		&checked->target, {checked->subscription}, GetCurrentTimestamp()};
	PulsarError reason;

	while (pulsar_lease_lookup(checked->subscription, checked->receipt.id).state ==
			   PULSAR_DEAD_LETTER_PENDING &&
		   !pulsar_feeder_wait_failed(&feeder_wait, true, &reason))
		pulsar_await_change(&checked->subscription->changed, PULSAR_NEVER);
	ConditionVariableCancelSleep();
}

static void
forget_nacks(void *arg)
{
	nacked = NIL;
}

static void
remember_nack(const CheckedReceipt *checked)
{
	static MemoryContextCallback reset = {.func = forget_nacks};
	TimestampTz now = GetCurrentTimestamp();
	MemoryContext caller;
	ListCell *cell;
	Nacked *item;

	foreach(cell, nacked)
	{
		if (((Nacked *) lfirst(cell))->subscription == checked->subscription)
			return;
	}
	caller = MemoryContextSwitchTo(TopTransactionContext);
	item = palloc(sizeof(Nacked));
	*item =
		(Nacked){checked->subscription, pulsar_timeout_at(checked->target.server, now, NULL) - now};
	nacked = lappend(nacked, item);
	if (list_length(nacked) == 1)
		MemoryContextRegisterResetCallback(TopTransactionContext, &reset);
	MemoryContextSwitchTo(caller);
}

/*
 * Makes the transaction's nacks as durable as its commit.  They have taken effect already, so a
 * failure is no reason to roll back.
 */
static void
nacks_pre_commit(void)
{
	ListCell *cell;

	foreach(cell, nacked)
	{
		const Nacked *item = lfirst(cell);
		XLogRecPtr lsn;

		if (!pulsar_await_save(item->subscription, GetCurrentTimestamp() + item->timeout, &lsn))
			ereport(
				WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("could not yet save the nacks of subscription \"%s\"",
					   item->subscription->name),
				errdetail(
					"No message is lost, but a restart would forget their delays and redelivery counts."),
				errhint("See pulsar.status."));
		else if (!pulsar_try_make_durable(lsn))
		{
			/* A commit waits for synchronous standbys only if it has an id and has written WAL. */
			(void) GetTopTransactionId();
			(void) pulsar_wal_mark_end();
		}
	}
}

void
pulsar_acknowledge_init(void)
{
	pulsar_xact_hooks.nacks_pre_commit = nacks_pre_commit;
}

PG_FUNCTION_INFO_V1(pulsar_nack);

/* SQL arguments: receipt, delay, reason, dead_letter. */
Datum
pulsar_nack(PG_FUNCTION_ARGS)
{
	CheckedReceipt checked = check_receipt(fcinfo, "pulsar.nack()");
	int64 delay =
		PG_ARGISNULL(1) ? -1 : (pulsar_microseconds_argument(fcinfo, 1, "delay") + 999) / 1000;
	const char *reason = pulsar_optional_text(fcinfo, 2);
	PulsarError cause = {0};

	strlcpy(cause.text, reason ? reason : "it was nacked", sizeof(cause.text));
	if (pulsar_receipt_nack(checked.subscription, checked.receipt, delay,
							!PG_ARGISNULL(3) && PG_GETARG_BOOL(3), &cause))
		await_dead_letter(&checked);
	remember_nack(&checked);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pulsar_extend_lease);

Datum
pulsar_extend_lease(PG_FUNCTION_ARGS)
{
	CheckedReceipt checked = check_receipt(fcinfo, "pulsar.extend_lease()");

	pulsar_receipt_extend(checked.subscription, checked.receipt, pulsar_lease_argument(fcinfo, 1));
	PG_RETURN_VOID();
}
