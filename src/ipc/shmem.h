/*
 * shmem.h
 *	  Shared memory: a small fixed control struct, and a dynamic area with a struct for each
 *	  database.
 *
 * Nothing here survives a restart, so no guarantee may depend on shared memory alone.
 *
 * The lock order is the control lock (pulsar_control->lock), then a database's lock, then a
 * subscription's lock.  worker/README.md describes the states and the counters.
 */
#ifndef PULSAR_IPC_SHMEM_H
#define PULSAR_IPC_SHMEM_H

#include "datatype/timestamp.h"
#include "lib/dshash.h"
#include "port/atomics.h"
#include "storage/condition_variable.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "utils/dsa.h"

#include "base/health.h"

/* This table's OID identifies an installation: it differs for each CREATE EXTENSION. */
#define PULSAR_INSTALLATION_TABLE "_outbox"

/* The state that is common to all databases. */
typedef struct PulsarShmemControl
{
	/* Set once, under AddinShmemInitLock. */
	int tranche;
	LWLock lock;

	/* Guarded by "lock". */
	bool has_area;
	dsa_handle area;
	dshash_table_handle members;
	dsa_pointer databases;
	dsa_pointer tokens; /* see token_cache.c */
	bool launcher_registered;
	Latch *launcher_latch; /* NULL unless the launcher is running */
	bool probed;		   /* a probe has been requested for every database */

	pg_atomic_uint64 last_outbox_lsn; /* the LSN of the newest outbox row's key */
	pg_atomic_uint64 shmem_used;	  /* bytes allocated for all subscriptions */
	pg_atomic_uint64 shmem_available; /* the limit on those that /dev/shm imposes */
	pg_atomic_uint32 feeders;		  /* the number of attached subscriptions */
} PulsarShmemControl;

/* The lists that a member of a PulsarSharedSet can be in. */
typedef enum PulsarMemberList
{
	PULSAR_ALL,
	PULSAR_ALERTED, /* another process has left work for the worker */
	PULSAR_ACTIVE,	/* a topic has unsent rows; a pipe is assigned */
	PULSAR_MEMBER_LISTS
} PulsarMemberList;

/* See shared_set.h. */
typedef struct PulsarSharedSet
{
	uint64 id; /* unique in the server */
	dsa_pointer lists;
	int capacity;
	int counts[PULSAR_MEMBER_LISTS];
} PulsarSharedSet;

typedef struct PulsarMemberKey
{
	uint64 set;
	uint64 hash;
} PulsarMemberKey;

/* An entry of the one hash table that all sets share. */
typedef struct PulsarMemberChain
{
	PulsarMemberKey key;
	dsa_pointer first;
} PulsarMemberChain;

/* The state of one installation of the extension in one database. */
typedef struct PulsarDatabase
{
	/* These never change. */
	Oid id;
	Oid installation; /* invalid for a probe, which only checks for the extension */

	/* Guarded by the control lock. */
	dsa_pointer next;
	int pins;				 /* the number of processes that may use this struct */
	bool defunct;			 /* its database or extension is gone; free it once unpinned */
	bool wanted;			 /* there may be work, so a worker should be running */
	bool no_slot;			 /* the last attempt to start a worker found no slot */
	bool lacks_helper_slot;	 /* the worker finds no slot for a pipe or backfill process */
	TimestampTz queued_at;	 /* its position in the queue for slots; 0 for none */
	TimestampTz wanted_at;	 /* when a worker will next be needed; or 0 */
	TimestampTz start_after; /* no worker is started before this */
	TimestampTz alive_at;	 /* a worker's latest tick, or when one became wanted */
	int worker_pid;			 /* 0 unless a worker is running */
	Latch *worker_latch;

	/* Counters that any process may increment, and that the worker watches. */
	pg_atomic_uint64 wakes;
	pg_atomic_uint64 outbox_requests; /* requests to discover new outbox rows */
	pg_atomic_uint64 outbox_commits;  /* commits that wrote outbox rows */
	pg_atomic_uint32 restores;		  /* statements that loaded our tables from a dump */
	pg_atomic_uint64 revisions;		  /* commits of admin functions */

	/* Nonzero while the worker polls outbox_commits, so that commits need not wake it. */
	pg_atomic_uint32 polling_outbox;

	/*
	 * The bytes of all rows ever staged, and of those whose transactions have ended; and up to
	 * where the worker lets the first count rise.  See tables/outbox_staging.h.
	 */
	pg_atomic_uint64 staging_begun;
	pg_atomic_uint64 staging_ended;
	pg_atomic_uint64 staging_until;

	/*
	 * An upper bound on the outbox's size, and the time until which the outbox counts as full
	 * without being measured again.  See publish/outbox_limit.c.
	 */
	pg_atomic_uint64 outbox_bytes;
	pg_atomic_uint64 outbox_full_until;

	/* Set once a backend has woken the worker for any work left by a restart or a restore. */
	pg_atomic_flag resumed;

	/* Nonzero if a topic state or a subscription may have fallen out of use. */
	pg_atomic_uint32 needs_sweep;

	/* Guarded by "lock". */
	LWLock lock;
	uint64 outbox_answered; /* the latest outbox request that discovery has answered */
	PulsarHealth health;	/* of the worker as a whole */
	int64 shipped_messages; /* to all topics */
	PulsarSharedSet topics;
	PulsarSharedSet subscriptions;
	PulsarSharedSet pipes;
	uint64 pipe_processes; /* the number ever started; only the worker uses it */

	ConditionVariable shipped;
	ConditionVariable changed; /* broadcast along with any subscription's "changed" */
} PulsarDatabase;

extern PulsarShmemControl *pulsar_control;
extern dsa_area *pulsar_area;
extern dshash_table *pulsar_members; /* PulsarMemberChain */

/* The struct that this process has pinned, or NULL. */
extern PulsarDatabase *pulsar_database;

/* Requests space for the control struct.  For _PG_init, under shared_preload_libraries. */
extern void pulsar_shmem_request(void);

/* Sets the first three of those, creating them if this process is the first to need them. */
extern void pulsar_shmem_attach(void);

/* Finds or creates a database's struct.  The caller holds the control lock exclusively. */
extern PulsarDatabase *pulsar_database_find(Oid id, Oid installation);

/* Sets pulsar_database, and pins that struct until this process exits or pins another. */
extern void pulsar_database_pin(Oid id, Oid installation);

/*
 * Returns how many bytes all subscriptions may allocate: pulsar.buffer_size, or less if /dev/shm
 * was short of space at the last pulsar_shmem_measure().
 */
extern int64 pulsar_shmem_limit(void);
extern void pulsar_shmem_measure(void);

/*
 * Allocate and free memory that counts against that limit, which the caller must check.  Freeing
 * takes the size that was allocated.  It ignores an invalid pointer, and leaves the pointer
 * invalid.
 */
extern dsa_pointer pulsar_shmem_allocate(int64 size);
extern void pulsar_shmem_free(dsa_pointer *pointer, int64 size);

/* Returns the address in this process, or NULL for an invalid pointer. */
static inline void *
pulsar_address(dsa_pointer pointer)
{
	return dsa_get_address(pulsar_area, pointer);
}

/* Iterates over a list of structs in shared memory that are linked by their field "next". */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares "item" */
#define pulsar_foreach_shared(type, item, head)                                                    \
	for (type *item = pulsar_address(head); (item) != NULL; (item) = pulsar_address((item)->next))
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
