/*
 * publication.c
 *	  What a publication says about a table, read from PostgreSQL's catalogs.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_publication_rel.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "tables/publication.h"

List *
pulsar_parents_of(Oid table)
{
	Relation catalog = table_open(InheritsRelationId, AccessShareLock);
	List *parents = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	CHECK_FOR_INTERRUPTS();
	ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(table));
	scan = systable_beginscan(catalog, InheritsRelidSeqnoIndexId, true, NULL, 1, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		parents = lappend_oid(parents, ((Form_pg_inherits) GETSTRUCT(tuple))->inhparent);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return parents;
}

/* A table that is not locked can lose its parent between the two lookups. */
List *
pulsar_partition_ancestors(Oid table)
{
	List *ancestors = NIL;
	List *parents;

	while (get_rel_relispartition(table) && (parents = pulsar_parents_of(table)) != NIL)
	{
		table = linitial_oid(parents);
		ancestors = lappend_oid(ancestors, table);
	}
	return ancestors;
}

static bool
is_publishable(Oid table)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(table));
	Form_pg_class class;
	bool publishable;

	if (!HeapTupleIsValid(tuple))
		return false;
	class = (Form_pg_class) GETSTRUCT(tuple);
	publishable =
		(class->relkind == RELKIND_RELATION || class->relkind == RELKIND_PARTITIONED_TABLE) &&
		class->relpersistence == RELPERSISTENCE_PERMANENT && table >= FirstNormalObjectId &&
		class->relnamespace != get_namespace_oid("pulsar", true);
	ReleaseSysCache(tuple);
	return publishable;
}

static bool
has_whole_schema(const Publication *publication, Oid table)
{
	return publication->alltables ||
		   SearchSysCacheExists2(PUBLICATIONNAMESPACEMAP,
								 ObjectIdGetDatum(get_rel_namespace(table)),
								 ObjectIdGetDatum(publication->oid));
}

/* Whether the publication names the table or its schema. */
static bool
has_directly(const Publication *publication, Oid table)
{
	return has_whole_schema(publication, table) ||
		   SearchSysCacheExists2(PUBLICATIONRELMAP, ObjectIdGetDatum(table),
								 ObjectIdGetDatum(publication->oid));
}

Oid
pulsar_published_as(const Publication *publication, Oid table)
{
	Oid topmost;
	ListCell *cell;

	CHECK_FOR_INTERRUPTS();
	if (!is_publishable(table))
		return InvalidOid;
	topmost = has_directly(publication, table) ? table : InvalidOid;
	foreach(cell, pulsar_partition_ancestors(table))
	{
		if (is_publishable(lfirst_oid(cell)) && has_directly(publication, lfirst_oid(cell)))
			topmost = lfirst_oid(cell);
	}
	return publication->pubviaroot || !OidIsValid(topmost) ? topmost : table;
}

Oid
pulsar_publication_owner(Oid publication)
{
	return GetSysCacheOid1(PUBLICATIONOID, Anum_pg_publication_pubowner,
						   ObjectIdGetDatum(publication));
}

List *
pulsar_publication_candidates(const Publication *publication)
{
	/* The first call returns the leaves, and the second the roots. */
	List *tops = publication->alltables
					 ? list_concat(GetAllTablesPublicationRelations(false),
								   GetAllTablesPublicationRelations(true))
					 : list_concat(GetPublicationRelations(publication->oid, PUBLICATION_PART_ROOT),
								   GetAllSchemaPublicationRelations(publication->oid,
																	PUBLICATION_PART_ROOT));
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, tops)
		tables = GetPubPartitionOptionRelations(tables, PUBLICATION_PART_ALL, lfirst_oid(cell));
	list_sort(tables, list_oid_cmp);
	list_deduplicate_oid(tables);
	return tables;
}

/* Returns a copy of a variable-length column of the table's row in pg_publication_rel, or NULL. */
static void *
membership_column(const Publication *publication, Oid table, AttrNumber column)
{
	HeapTuple tuple = SearchSysCache2(PUBLICATIONRELMAP, ObjectIdGetDatum(table),
									  ObjectIdGetDatum(publication->oid));
	void *copy;
	Datum value;
	bool isnull;

	if (!HeapTupleIsValid(tuple))
		return NULL;
	value = SysCacheGetAttr(PUBLICATIONRELMAP, tuple, column, &isnull);
	copy = isnull ? NULL : PG_DETOAST_DATUM_COPY(value);
	ReleaseSysCache(tuple);
	return copy;
}

List *
pulsar_publication_column_list(const Publication *publication, Oid table)
{
	const int2vector *listed =
		membership_column(publication, table, Anum_pg_publication_rel_prattrs);
	List *attnums = NIL;

	for (int i = 0; listed && i < listed->dim1; i++)
		attnums = lappend_int(attnums, listed->values[i]);
	return attnums;
}

char *
pulsar_publication_filter(const Publication *publication, Oid table)
{
	const text *filter = membership_column(publication, table, Anum_pg_publication_rel_prqual);

	return filter && !has_whole_schema(publication, table) ? text_to_cstring(filter) : NULL;
}
