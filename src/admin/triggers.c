/*
 * triggers.c
 *	  The statement triggers of the extension's own tables.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "base/relation_id.h"
#include "ipc/shmem.h"
#include "ipc/worker_xact.h"
#include "session/language.h"
#include "tables/configuration.h"

PG_FUNCTION_INFO_V1(pulsar_on_configuration_change);

/* Fires on the tables whose contents processes cache. */
Datum
pulsar_on_configuration_change(PG_FUNCTION_ARGS)
{
	pulsar_invalidate_configuration();
	return PointerGetDatum(NULL);
}

PG_FUNCTION_INFO_V1(pulsar_on_restore);

/*
 * Fires on the tables that C inserts into, which fires no trigger.  So the worker knows nothing of
 * these rows, and must be replaced.  Unless our own SQL writes them they come from a dump, and the
 * worker must also stay away until the restore has ended.
 */
Datum
pulsar_on_restore(PG_FUNCTION_ARGS)
{
	if (!pulsar_in_worker && !pulsar_in_admin_function())
		pulsar_restore_begin();
	pulsar_database_pin(MyDatabaseId, pulsar_relation_id(PULSAR_INSTALLATION_TABLE));
	pg_atomic_fetch_add_u32(&pulsar_database->restores, 1);
	pg_atomic_clear_flag(&pulsar_database->resumed);
	return PointerGetDatum(NULL);
}
