/*
 * validator.c
 *	  Checking the options of servers, mappings, foreign tables and their columns.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_foreign_table.h"

#include "api/definition.h"
#include "store/server.h"

static void
check_names(List *options, const char *kind, const char *const *known)
{
	ListCell *cell;

	foreach(cell, options)
	{
		const char *name = lfirst_node(DefElem, cell)->defname;
		const char *const *match = known;

		while (*match && strcmp(*match, name) != 0)
			match++;
		if (*match == NULL)
			pulsar_unknown_name(ERRCODE_FDW_INVALID_OPTION_NAME, kind, name, known);
	}
}

PG_FUNCTION_INFO_V1(pulsar_fdw_validator);

Datum
pulsar_fdw_validator(PG_FUNCTION_ARGS)
{
	static const char *const none[] = {NULL};
	List *options = untransformRelOptions(PG_GETARG_DATUM(0));
	PulsarDefinition definition;
	PulsarColumn column;
	PulsarServer server;

	switch (PG_GETARG_OID(1))
	{
		case ForeignServerRelationId:
			check_names(options, "server option", pulsar_server_options);
			pulsar_server_parse(options, &server);
			break;
		case ForeignTableRelationId:
			check_names(options, "table option", pulsar_table_options);
			pulsar_parse_table_options(options, &definition);
			break;
		case AttributeRelationId:
			check_names(options, "column option", pulsar_column_options);
			pulsar_parse_column_options(options, &column);
			break;
		default:
			check_names(options, "option", none);
			break;
	}
	PG_RETURN_VOID();
}
