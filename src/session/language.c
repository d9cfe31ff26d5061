/*
 * language.c
 *	  The language "pulsar": PL/pgSQL that runs with its owner's rights, and knows who called it.
 *
 * The admin functions must check their caller's grants, and then write tables that the caller
 * cannot.  SECURITY DEFINER would allow the writes, but hides who the caller is.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_proc.h"
#include "commands/event_trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "base/version.h"
#include "compat.h"
#include "session/language.h"

/*
 * Who called the innermost function of this language.  Invalid outside of one, and during
 * pulsar_call_as_caller().
 */
static Oid caller;

Oid
pulsar_caller(void)
{
	return OidIsValid(caller) ? caller : GetUserId();
}

bool
pulsar_in_admin_function(void)
{
	return OidIsValid(caller);
}

/* Calls "function" as "user", with "caller" set to "on_behalf_of" meanwhile. */
static Datum
call_as(Oid user, Oid on_behalf_of, PGFunction function, FunctionCallInfo fcinfo)
{
	Oid outer_caller = caller;
	volatile Datum result = 0;
	Oid outer_user;
	int context;

	GetUserIdAndSecContext(&outer_user, &context);
	PG_TRY();
	{
		SetUserIdAndSecContext(user, context | SECURITY_LOCAL_USERID_CHANGE);
		caller = on_behalf_of;
		result = function(fcinfo);
	}
	PG_FINALLY();
	{
		caller = outer_caller;
		SetUserIdAndSecContext(outer_user, context);
	}
	PG_END_TRY();
	return result;
}

Datum
pulsar_call_as_caller(PGFunction function, FunctionCallInfo fcinfo)
{
	return call_as(pulsar_caller(), InvalidOid, function, fcinfo);
}

PG_FUNCTION_INFO_V1(pulsar_language_handler);

Datum
pulsar_language_handler(PG_FUNCTION_ARGS)
{
	static PGFunction plpgsql;
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(fcinfo->flinfo->fn_oid));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", fcinfo->flinfo->fn_oid);
	owner = ((Form_pg_proc) GETSTRUCT(tuple))->proowner;
	ReleaseSysCache(tuple);

	/* The application's DDL must work while the database awaits an update. */
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		pulsar_require_current_version();

	if (plpgsql == NULL)
		plpgsql = (PGFunction) load_external_function("$libdir/plpgsql", "plpgsql_call_handler",
													  true, NULL);
	return call_as(owner, GetUserId(), plpgsql, fcinfo);
}

static Datum
execute_statement(PG_FUNCTION_ARGS)
{
	SPI_connect();
	if (SPI_execute(TextDatumGetCString(PG_GETARG_DATUM(0)), false, 0) < 0)
		elog(ERROR, "could not execute a statement as the caller");
	SPI_finish();
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pulsar_sql_execute_as_caller);

Datum
pulsar_sql_execute_as_caller(PG_FUNCTION_ARGS)
{
	return pulsar_call_as_caller(execute_statement, fcinfo);
}

/*
 * Runs a statement that may call code which the role in the second argument has chosen, such as a
 * table's checks.  As in pipe/role.c it runs as that role, unless the caller would gain rights by
 * that.  Any setting that the code changes is put back, since our function goes on afterwards.
 */
PG_FUNCTION_INFO_V1(pulsar_sql_execute_as_owner);

Datum
pulsar_sql_execute_as_owner(PG_FUNCTION_ARGS)
{
	Oid owner = PG_GETARG_OID(1);
	Oid role = pulsar_caller();
	int level = NewGUCNestLevel();
	Oid user;
	int context;

	if (member_can_set_role(role, owner) && !member_can_set_role(owner, role))
		role = owner;

	/* After an error, the abort restores both the context and the settings. */
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(user, context | SECURITY_RESTRICTED_OPERATION | SECURITY_NOFORCE_RLS);
	call_as(role, InvalidOid, execute_statement, fcinfo);
	SetUserIdAndSecContext(user, context);
	AtEOXact_GUC(false, level);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(pulsar_sql_caller);

Datum
pulsar_sql_caller(PG_FUNCTION_ARGS)
{
	PG_RETURN_OID(pulsar_caller());
}
