/*
 * family.c
 *	  Finding and locking the tables that are related to one.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "base/relation_id.h"
#include "base/subtransaction.h"
#include "compat.h"
#include "ddl/family.h"
#include "tables/publication.h"
#include "tables/stream.h"

/* How long the first attempt waits while it holds a lock.  Each later one waits twice as long. */
#define FIRST_PATIENCE_MS 20

typedef struct WantedLock
{
	Oid catalog;
	Oid object;
	LOCKMODE mode;
} WantedLock;

bool
pulsar_is_table(Oid relation)
{
	return get_rel_relkind(relation) == RELKIND_RELATION ||
		   get_rel_relkind(relation) == RELKIND_PARTITIONED_TABLE;
}

Oid
pulsar_owner_of(Oid relation)
{
	return GetSysCacheOid1(RELOID, Anum_pg_class_relowner, ObjectIdGetDatum(relation));
}

List *
pulsar_sorted_set(List *oids)
{
	list_sort(oids, list_oid_cmp);
	list_deduplicate_oid(oids);
	return oids;
}

int
pulsar_depth_of(Oid table)
{
	int depth = 0;
	ListCell *cell;

	check_stack_depth();
	foreach(cell, pulsar_parents_of(table))
	{
		int through = pulsar_depth_of(lfirst_oid(cell)) + 1;

		depth = Max(depth, through);
	}
	return depth;
}

List *
pulsar_heaps_of(Oid table)
{
	List *heaps = NIL;
	ListCell *cell;

	check_stack_depth();
	if (get_rel_relkind(table) == RELKIND_RELATION)
		return list_make1_oid(table);
	if (get_rel_relkind(table) != RELKIND_PARTITIONED_TABLE)
		return NIL;
	foreach(cell, find_inheritance_children_extended(table, false, NoLock, NULL, NULL))
		heaps = list_concat(heaps, pulsar_heaps_of(lfirst_oid(cell)));
	return heaps;
}

List *
pulsar_ancestors_of(const List *tables)
{
	List *ancestors = NIL;
	ListCell *cell;

	foreach(cell, tables)
		ancestors = list_concat_unique_oid(ancestors, pulsar_parents_of(lfirst_oid(cell)));
	for (int i = 0; i < list_length(ancestors); i++)
		ancestors =
			list_concat_unique_oid(ancestors, pulsar_parents_of(list_nth_oid(ancestors, i)));
	return list_difference_oid(ancestors, tables);
}

/* A schema is locked by a part of it, so that its other locks are in nobody's way. */
static LOCKTAG
object_tag(WantedLock lock)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, lock.catalog, lock.object,
					   lock.catalog == NamespaceRelationId ? 1 : 0);
	return tag;
}

static bool
acquire(WantedLock lock, bool wait)
{
	LOCKTAG tag = object_tag(lock);

	if (lock.catalog == RelationRelationId && !wait)
		return ConditionalLockRelationOid(lock.object, lock.mode);
	if (lock.catalog == RelationRelationId)
		LockRelationOid(lock.object, lock.mode);
	else if (LockAcquire(&tag, lock.mode, false, !wait) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	else
		AcceptInvalidationMessages();
	return true;
}

static void
release(WantedLock lock)
{
	LOCKTAG tag = object_tag(lock);

	if (lock.catalog == RelationRelationId)
		UnlockRelationOid(lock.object, lock.mode);
	else
		LockRelease(&tag, lock.mode, false);
}

void
pulsar_lock_schema_weakly(Oid schema)
{
	(void) acquire((WantedLock){NamespaceRelationId, schema, RowShareLock}, true);
}

static WantedLock
new_stream_lock(LOCKMODE mode)
{
	return (WantedLock){PublicationRelationId, InvalidOid, mode};
}

void
pulsar_await_new_streams(void)
{
	(void) acquire(new_stream_lock(RowShareLock), true);
}

LOCKMODE
pulsar_safe_streams_mode(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, pulsar_relation_id(PULSAR_STREAMS_TABLE));
	return LockHeldByMe(&tag, RowShareLock, false) ? RowShareLock : ExclusiveLock;
}

/* Takes all of the locks, or none.  Returns the index of one that is not free, or -1. */
static int
lock_at_once(const WantedLock *locks, int count)
{
	for (int i = 0; i < count; i++)
	{
		if (acquire(locks[i], false))
			continue;
		for (int taken = 0; taken < i; taken++)
			release(locks[taken]);
		return i;
	}
	return -1;
}

typedef struct Locking
{
	const WantedLock *locks;
	int count;
	int patience_ms;
	int next;
} Locking;

/* Leaves LockTimeout changed. */
static void
acquire_in_turn(void *arg)
{
	Locking *locking = arg;
	TimestampTz deadline;

	(void) acquire(locking->locks[0], true);
	deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), locking->patience_ms);
	for (locking->next = 1; locking->next < locking->count; locking->next++)
	{
		LockTimeout = 1 + (int) TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);
		(void) acquire(locking->locks[locking->next], true);
	}
}

/*
 * As lock_at_once(), but waits: for the first as the session's lock_timeout says, and briefly for
 * the rest.
 */
static int
lock_in_turn(const WantedLock *locks, int count, int patience_ms)
{
	int session_timeout = LockTimeout;
	Locking locking = {locks, count, patience_ms, 0};
	ErrorData *error = pulsar_try_in_subtransaction(acquire_in_turn, &locking);

	LockTimeout = session_timeout;
	if (error == NULL)
		return -1;
	if (locking.next == 0 || error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
		ReThrowError(error);
	FreeErrorData(error);
	return locking.next;
}

void
pulsar_lock_together(const PulsarLocks *wanted)
{
	int most = 3 + list_length(wanted->schemas) + list_length(wanted->ancestors) +
			   list_length(wanted->tables);
	WantedLock *locks = palloc(most * sizeof(WantedLock));
	int count = 0;
	int busy;
	ListCell *cell;

	if (OidIsValid(wanted->publication))
		locks[count++] =
			(WantedLock){PublicationRelationId, wanted->publication, AccessExclusiveLock};
	if (wanted->new_stream)
		locks[count++] = new_stream_lock(ExclusiveLock);
	if (wanted->streams_mode != NoLock)
		locks[count++] = (WantedLock){RelationRelationId, pulsar_relation_id(PULSAR_STREAMS_TABLE),
									  wanted->streams_mode};
	foreach(cell, wanted->schemas)
		locks[count++] = (WantedLock){NamespaceRelationId, lfirst_oid(cell), ExclusiveLock};
	foreach(cell, wanted->ancestors)
		locks[count++] =
			(WantedLock){RelationRelationId, lfirst_oid(cell), ShareUpdateExclusiveLock};
	foreach(cell, wanted->tables)
		locks[count++] = (WantedLock){RelationRelationId, lfirst_oid(cell), wanted->mode};

	/* Moving each busy table to the front finds the order in which the writers take them. */
	busy = lock_at_once(locks, count);
	for (int patience_ms = FIRST_PATIENCE_MS; busy >= 0; patience_ms *= 2)
	{
		WantedLock first = locks[busy];

		memmove(locks + 1, locks, busy * sizeof(WantedLock));
		locks[0] = first;
		patience_ms = Min(patience_ms, DeadlockTimeout / 2);
		busy = lock_in_turn(locks, count, patience_ms);
	}
	pfree(locks);
}

void
pulsar_lock_tables(const List *tables, LOCKMODE mode, LOCKMODE streams_mode)
{
	pulsar_lock_together(&(PulsarLocks){tables, mode, streams_mode});
}
