/*
 * wrappers.c
 *	  Gives an ordinary server, under Valgrind, some of the checks that it was built without.
 *
 * Valgrind finds these wrappers in a preloaded library, and runs each in place of the server's
 * function of that name.  The library is loaded into other programs too, so it must not refer to
 * the server's variables.
 */
#include "postgres.h"

#include <valgrind/memcheck.h>

#include "access/xact.h"
#include "catalog/catalog.h"
#include "storage/lmgr.h"
#include "storage/sinval.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#define WORDS Datum a, Datum b, Datum c, Datum d, Datum e

/*
 * Wraps a function of up to five arguments, "a" to "e".  The statements "before" and "after" run
 * around the call, which gives "result".  NONE stands for the main program.
 */
#define WRAP(function, before, after)                                                              \
	extern PGDLLEXPORT Datum I_WRAP_SONAME_FNNAME_ZU(NONE, function)(WORDS);                       \
	Datum I_WRAP_SONAME_FNNAME_ZU(NONE, function)(WORDS)                                           \
	{                                                                                              \
		OrigFn original;                                                                           \
		Datum result;                                                                              \
                                                                                                   \
		VALGRIND_GET_ORIG_FN(original);                                                            \
		before;                                                                                    \
		CALL_FN_W_5W(result, original, a, b, c, d, e);                                             \
		after;                                                                                     \
		return result;                                                                             \
	}

static void
require(bool condition, const char *problem)
{
	if (!condition)
		VALGRIND_PRINTF_BACKTRACE("%s\n", problem);
}

static void
require_transaction(void)
{
	require(IsTransactionState(), "Catalog access outside a transaction");
}

static void
require_lock(Datum opened)
{
	Relation relation = (Relation) DatumGetPointer(opened);

	require(relation == NULL || CheckRelationLockedByMe(relation, AccessShareLock, true),
			"Relation opened without a lock");
}

/* Older servers write to their own catalogs without one. */
static void
require_snapshot(Datum written)
{
	require(IsCatalogRelation((Relation) DatumGetPointer(written)) ||
				HaveRegisteredOrActiveSnapshot(),
			"Write without a snapshot");
}

/*
 * Valgrind does not see what other processes write.  Padding that this process once copied to
 * shared memory would stay undefined, though another had reused the place.  8 kB is the largest
 * size class.
 */
static void
define_shared(Datum object)
{
	if (object != 0)
		(void) VALGRIND_MAKE_MEM_DEFINED(object, 8192);
}

/* The same holds for the queue of invalidation messages.  A negative count means an overflow. */
static void
define_messages(Datum messages, int count)
{
	(void) VALGRIND_MAKE_MEM_DEFINED(messages, Max(count, 0) * sizeof(SharedInvalidationMessage));
}

/* clang-format off */

/*
 * Lets Valgrind see each palloc.  An AllocSet calls malloc for a chunk that is large beside its
 * maximum block size, and calls free when that chunk is freed or the context is reset.  With these
 * sizes, only chunks of up to 8 bytes (16 from PostgreSQL 16) still share a block.
 */
WRAP(AllocSetContextCreateInternal, (c = 0, d = e = 144), )

WRAP(dsa_get_address, , define_shared(result))
WRAP(SIGetDataEntries, , define_messages(a, (int) result))

WRAP(SearchCatCache1, require_transaction(), )
WRAP(SearchCatCache2, require_transaction(), )
WRAP(SearchCatCache3, require_transaction(), )
WRAP(SearchCatCache4, require_transaction(), )
WRAP(RelationIdGetRelation, require_transaction(), )

WRAP(relation_open, , require_lock(result))
WRAP(try_relation_open, , require_lock(result))

WRAP(simple_heap_insert, require_snapshot(a), )
WRAP(simple_heap_update, require_snapshot(a), )
WRAP(simple_heap_delete, require_snapshot(a), )
