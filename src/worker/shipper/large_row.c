/*
 * large_row.c
 *	  Shipping a large outbox row in a process of its own, so that it holds up no other topic.
 *
 * Reading, compressing and storing such a row can take seconds, and cannot be done in parts.  The
 * process runs an ordinary shipper for that one row.  It holds the topic's locks as an admin
 * function does, so afterwards any worker starts again from the tables.  At the first trouble it
 * just exits, and the worker takes over whatever claim it has left, as from a worker that crashed.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "ipc/bgworker.h"
#include "ipc/topic_lock.h"
#include "ipc/worker_xact.h"
#include "worker/shipper/large_row.h"
#include "worker/shipper/shipper_topic.h"

/* Shorter than deadlock_timeout's default, so that it is we who give way. */
#define LOCK_TIMEOUT_SETTING "500ms"

#define POLL_MS 100 /* for a backend that waits for the topic's lock */

typedef struct Arguments
{
	Oid installation;
	dsa_pointer state;
	uint32 shipping_lock_count; /* when the worker saw that the row comes first */
	uint64 revision;
	PulsarOutboxKey row;
	FullTransactionId xmax; /* of the discovery that found it */
} Arguments;

StaticAssertDecl(sizeof(Arguments) <= PULSAR_BGW_ARGS_SIZE, "the arguments must fit in bgw_extra");

/* State of the worker.  "owner" has work, so it is not freed. */
static BackgroundWorkerHandle *process;
static const PulsarShipper *owner;

/* State of the process. */
static Arguments arguments;

/* Exit callback of the worker. */
static void
stop_process(int code, Datum arg)
{
	if (process)
		TerminateBackgroundWorker(process);
}

void
pulsar_large_row_hand_over(PulsarShipper *shipper)
{
	static bool will_stop;
	Arguments given = {pulsar_database->installation, shipper->state->member.self,
					   shipper->shipping_lock_count,  shipper->revision,
					   shipper->unclaimed_from,		  shipper->discovered->xmax};
	BackgroundWorker description;
	MemoryContext caller;

	Assert(shipper->shipments == NIL && !shipper->recovering);
	if (process)
		return;
	if (!will_stop)
		before_shmem_exit(stop_process, 0);
	will_stop = true;

	pulsar_bgworker_init(&description, "shipper");
	description.bgw_main_arg = ObjectIdGetDatum(MyDatabaseId);
	description.bgw_notify_pid = MyProcPid;
	memcpy(description.bgw_extra, &given, sizeof(given));
	shipper->offered_row = given.row;
	pulsar_again_in(shipper->pass, 0);

	caller = MemoryContextSwitchTo(TopMemoryContext);
	if (!RegisterDynamicBackgroundWorker(&description, &process))
		process = NULL;
	MemoryContextSwitchTo(caller);
	if (process == NULL)
		return;
	owner = shipper;
	pulsar_shipper_close(shipper); /* a broker allows one producer of a name */
}

bool
pulsar_large_row_is_away(const PulsarShipper *shipper)
{
	pid_t pid;

	if (shipper != owner)
		return false;
	if (GetBackgroundWorkerPid(process, &pid) != BGWH_STOPPED)
		return true;
	pfree(process);
	process = NULL;
	owner = NULL;
	pulsar_garbage += (int64) PULSAR_LARGE_ROW;
	pulsar_again_in(shipper->pass, 0); /* another topic may have a large row waiting */
	return false;
}

static void
unpin_state(int code, Datum arg)
{
	AbortOutOfAnyTransaction();
	pulsar_member_unpin(pulsar_address(arguments.state));
}

/*
 * Exits unless the worker that started us still serves the database, and so has the topic's state.
 */
static void
require_worker(bool pin)
{
	bool present;

	LWLockAcquire(&pulsar_control->lock, LW_SHARED);
	present = pulsar_database->worker_pid != 0 &&
			  pulsar_database->worker_pid == MyBgworkerEntry->bgw_notify_pid;
	if (present && pin)
		pulsar_member_pin(pulsar_address(arguments.state));
	LWLockRelease(&pulsar_control->lock);
	if (!present)
		proc_exit(0);
}

/* Trimming is kept out because it updates the same row of _ledgers as an append may. */
static void
lock_topic(void *arg)
{
	const PulsarShipper *shipper = arg;

	pulsar_worker_xact_begin();
	pulsar_topic_lock_for_session(PULSAR_LOCK_TOPIC_SHIPPING, shipper->ref);
	pulsar_topic_lock_for_session(PULSAR_LOCK_TOPIC_TRIMMING, shipper->ref);
}

/* Returns whether the topic is ours, and is as the worker left it. */
static bool
take_topic(PulsarShipper *shipper)
{
	PulsarError error;
	bool unchanged;

	if (!pulsar_attempt(lock_topic, shipper, &error))
		return false;
	require_worker(false);
	LWLockAcquire(&pulsar_database->lock, LW_EXCLUSIVE);
	unchanged = shipper->state->shipping_lock_count++ == arguments.shipping_lock_count;
	LWLockRelease(&pulsar_database->lock);
	return unchanged;
}

/* Runs one pass of the shipper, and returns whether it needs another. */
static bool
run_pass(PulsarShipper *shipper)
{
	PulsarError error;

	pulsar_auto_batching_poll(&shipper->auto_batching, shipper->pass, shipper->producer.topic);
	if (!pulsar_attempt(pulsar_shipper_advance, shipper, &error) ||
		!pulsar_attempt(pulsar_shipper_send, shipper, &error))
		return false;
	if (pulsar_outbox_key_precedes(arguments.row, shipper->unclaimed_from))
		shipper->unclaimed_from = PULSAR_OUTBOX_END;
	return pulsar_shipper_has_work(shipper) && !shipper->recovering && !shipper->stalled &&
		   !shipper->state->throttled &&
		   !pulsar_topic_lock_is_awaited(PULSAR_LOCK_TOPIC_SHIPPING, shipper->ref);
}

static void
ship(PulsarTopicState *state)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "pulsar loop", ALLOCSET_DEFAULT_SIZES);
	PulsarOutboxSnapshot discovered = {.xmax = arguments.xmax, .insert_lsn = arguments.row.lsn + 1};
	PulsarPass pass;
	PulsarShipper shipper = {.state = state,
							 .pass = &pass,
							 .ref = pulsar_topic_state_ref(state),
							 .discovered = &discovered,
							 .producer.limits = &shipper.options.limits,
							 .unclaimed_from = arguments.row,
							 .batch_bytes = PG_INT32_MAX,
							 .revision = arguments.revision,
							 .one_row = true};
	PulsarError error;

	if (!take_topic(&shipper))
		return;
	MemoryContextSwitchTo(context);
	for (;;)
	{
		List *logs;

		MemoryContextReset(context);
		CHECK_FOR_INTERRUPTS();
		pass = (PulsarPass){.now = GetCurrentTimestamp(), .wake_at = PULSAR_NEVER};
		pulsar_again_in(&pass, POLL_MS);
		if (!run_pass(&shipper))
			break;
		logs = pulsar_server_connections_sweep(&pass.wake_at);
		pulsar_log_sleep(logs, pass.wake_at);
	}
	(void) pulsar_attempt(pulsar_shipper_stop, &shipper, &error);
	(void) pulsar_server_connections_sweep(&pass.wake_at);
}

void
pulsar_shipper_main(Datum arg)
{
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(arg), InvalidOid, 0);
	pulsar_worker_xact_configure();
	SetConfigOption("lock_timeout", LOCK_TIMEOUT_SETTING, PGC_SUSET, PGC_S_OVERRIDE);

	memcpy(&arguments, MyBgworkerEntry->bgw_extra, sizeof(arguments));
	pulsar_database_pin(MyDatabaseId, arguments.installation);
	require_worker(true);
	before_shmem_exit(unpin_state, 0);
	pulsar_in_worker = true;
	ship(pulsar_address(arguments.state));
}
