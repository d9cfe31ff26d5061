/*
 * shmem.c
 *	  Shared memory.
 *
 * Without shared_preload_libraries no space can be requested, but the control struct fits in the
 * spare shared memory that the server always allocates.
 */
#include "postgres.h"

#include <sys/statvfs.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/dsm_impl.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/memutils.h"

#include "base/guc.h"
#include "base/memory.h"
#include "compat.h"
#include "ipc/shmem.h"

/*
 * Without preloading, two versions of the library can run in one server.  Their layouts differ, so
 * each has its own control struct.  src/sql/update/begin.sql depends on this name.
 */
#define CONTROL_NAME "pulsar " PULSAR_VERSION

#define MIN_LIMIT (64 * 1024)

PulsarShmemControl *pulsar_control;
dsa_area *pulsar_area;
dshash_table *pulsar_members;
PulsarDatabase *pulsar_database;

static shmem_request_hook_type next_request_hook;

static void
request_memory(void)
{
	if (next_request_hook)
		next_request_hook();
	RequestAddinShmemSpace(sizeof(PulsarShmemControl));
}

void
pulsar_shmem_request(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_memory;
}

static PulsarShmemControl *
find_control(void)
{
	PulsarShmemControl *control;
	bool found;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	control = ShmemInitStruct(CONTROL_NAME, sizeof(PulsarShmemControl), &found);
	if (!found)
	{
		memset(control, 0, sizeof(PulsarShmemControl));
		control->tranche = LWLockNewTrancheId();
		LWLockInitialize(&control->lock, control->tranche);
		pg_atomic_init_u64(&control->last_outbox_lsn, 0);
		pg_atomic_init_u64(&control->shmem_used, 0);
		pg_atomic_init_u64(&control->shmem_available, PG_INT64_MAX);
		pg_atomic_init_u32(&control->feeders, 0);
	}
	LWLockRelease(AddinShmemInitLock);
	LWLockRegisterTranche(control->tranche, "pulsar");
	return control;
}

void
pulsar_shmem_attach(void)
{
	dshash_parameters members = {sizeof(PulsarMemberKey), sizeof(PulsarMemberChain),
								 PULSAR_DSHASH_FUNCTIONS};
	MemoryContext caller;
	dsa_area *area;

	if (pulsar_area)
		return;
	pulsar_keep_freed_buffers();
	pulsar_control = find_control();
	members.tranche_id = pulsar_control->tranche;

	caller = MemoryContextSwitchTo(TopMemoryContext);
	LWLockAcquire(&pulsar_control->lock, LW_EXCLUSIVE);
	if (pulsar_control->has_area)
	{
		area = dsa_attach(pulsar_control->area);
		pulsar_members = dshash_attach(area, &members, pulsar_control->members, NULL);
	}
	else
	{
		area = dsa_create(pulsar_control->tranche);
		pulsar_members = dshash_create(area, &members, NULL);
		dsa_pin(area);
		pulsar_control->members = dshash_get_hash_table_handle(pulsar_members);
		pulsar_control->area = dsa_get_handle(area);
		pulsar_control->has_area = true;
	}
	dsa_pin_mapping(area);
	LWLockRelease(&pulsar_control->lock);
	MemoryContextSwitchTo(caller);
	pulsar_area = area;
}

PulsarDatabase *
pulsar_database_find(Oid id, Oid installation)
{
	PulsarDatabase *database;
	dsa_pointer pointer;

	Assert(LWLockHeldByMeInMode(&pulsar_control->lock, LW_EXCLUSIVE));
	pulsar_foreach_shared(PulsarDatabase, known, pulsar_control->databases)
	{
		if (known->id == id && known->installation == installation)
			return known;
	}

	pointer = dsa_allocate0(pulsar_area, sizeof(PulsarDatabase));
	database = pulsar_address(pointer);
	database->id = id;
	database->installation = installation;
	pg_atomic_init_u64(&database->wakes, 0);
	pg_atomic_init_u64(&database->outbox_requests, 1);
	pg_atomic_init_u64(&database->outbox_commits, 0);
	pg_atomic_init_u32(&database->polling_outbox, 0);
	pg_atomic_init_u64(&database->staging_begun, 0);
	pg_atomic_init_u64(&database->staging_ended, 0);
	pg_atomic_init_u64(&database->staging_until, 0);
	pg_atomic_init_u32(&database->restores, 0);
	pg_atomic_init_u64(&database->revisions, 1);
	pg_atomic_init_u64(&database->outbox_bytes, PG_INT64_MAX / 2);
	pg_atomic_init_u64(&database->outbox_full_until, 0);
	pg_atomic_init_flag(&database->resumed);
	pg_atomic_init_u32(&database->needs_sweep, 0);
	database->topics.id = pointer + offsetof(PulsarDatabase, topics);
	database->subscriptions.id = pointer + offsetof(PulsarDatabase, subscriptions);
	database->pipes.id = pointer + offsetof(PulsarDatabase, pipes);
	LWLockInitialize(&database->lock, pulsar_control->tranche);
	ConditionVariableInit(&database->shipped);
	ConditionVariableInit(&database->changed);
	database->next = pulsar_control->databases;
	pulsar_control->databases = pointer;
	return database;
}

/* Abort any transaction first, because releasing its leases needs the struct. */
static void
unpin_at_exit(int code, Datum arg)
{
	if (pulsar_database == NULL)
		return;
	AbortOutOfAnyTransaction();
	LWLockReleaseAll();

	/* The server would do this only after it has unmapped the condition variable. */
	ConditionVariableCancelSleep();

	LWLockAcquire(&pulsar_control->lock, LW_EXCLUSIVE);
	Assert(pulsar_database->pins > 0 && pulsar_database->worker_pid != MyProcPid);
	pulsar_database->pins--;
	pulsar_database = NULL;
	LWLockRelease(&pulsar_control->lock);
}

void
pulsar_database_pin(Oid id, Oid installation)
{
	PulsarDatabase *database;

	if (pulsar_database && pulsar_database->installation == installation)
		return;
	pulsar_shmem_attach();
	if (pulsar_database == NULL)
		before_shmem_exit(unpin_at_exit, 0);

	LWLockAcquire(&pulsar_control->lock, LW_EXCLUSIVE);
	database = pulsar_database_find(id, installation);
	database->pins++;
	if (pulsar_database)
		pulsar_database->pins--;
	pulsar_database = database;
	LWLockRelease(&pulsar_control->lock);
}

int64
pulsar_shmem_limit(void)
{
	int64 room = (int64) pg_atomic_read_u64(&pulsar_control->shmem_available);

	return Min((int64) pulsar_buffer_size * 1024, room);
}

/*
 * If the system has no space for a new segment, dsa_allocate raises an error even with
 * DSA_ALLOC_NO_OOM, so we must stay short of that point.  We use at most half of the space.  The
 * rest is for parallel queries, and for the unused part of the area, whose segments double in size.
 */
void
pulsar_shmem_measure(void)
{
	struct statvfs system;
	int64 room;

	if (dynamic_shared_memory_type != DSM_IMPL_POSIX || statvfs("/dev/shm", &system) != 0 ||
		system.f_blocks == 0)
		return;
	room = (int64) (system.f_bavail * system.f_frsize) +
		   (int64) min_dynamic_shared_memory * 1024 * 1024 +
		   (int64) pg_atomic_read_u64(&pulsar_control->shmem_used);
	pg_atomic_write_u64(&pulsar_control->shmem_available, Max(room / 2, (int64) MIN_LIMIT));
}

dsa_pointer
pulsar_shmem_allocate(int64 size)
{
	dsa_pointer pointer = dsa_allocate(pulsar_area, size);

	pg_atomic_fetch_add_u64(&pulsar_control->shmem_used, size);
	return pointer;
}

void
pulsar_shmem_free(dsa_pointer *pointer, int64 size)
{
	if (!DsaPointerIsValid(*pointer))
		return;
	Assert(pg_atomic_read_u64(&pulsar_control->shmem_used) >= (uint64) size);
	dsa_free(pulsar_area, *pointer);
	pg_atomic_fetch_sub_u64(&pulsar_control->shmem_used, size);
	*pointer = InvalidDsaPointer;
}
