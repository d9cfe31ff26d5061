/*
 * grant.c
 *	  Checking a role's privileges against the table pulsar._grants.
 *
 * Every publishing transaction checks privileges, so each backend caches the whole table until the
 * configuration version changes.  The cache is sorted by topic, because grants match by prefix.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_foreign_server.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "tables/configuration.h"
#include "tables/grant.h"
#include "tables/server.h"

enum
{
	GRANT_SERVER,
	GRANT_SCOPE,
	GRANT_SUBSCRIPTION,
	GRANT_PRIVILEGE,
	GRANT_GRANTEE
};

typedef struct Grant
{
	char *server;
	char *topic; /* without the final "*" of a wildcard */
	bool wildcard;
	char *subscription; /* empty for the topic and all its subscriptions */
	int privilege;
	Oid grantee;
} Grant;

/* Which topics a check is about: the one named, or all or some with that name as a prefix. */
typedef enum Extent
{
	EXTENT_ONE,
	EXTENT_ALL,
	EXTENT_SOME
} Extent;

const char *const pulsar_privilege_names[] = {"publish", "read", "consume", "manage", NULL};

static MemoryContext cache_context;
static List *grants;
static Bitmapset *wildcard_lengths; /* of their topics */
static uint64 cached_version;

static Grant *
read_grant(const Datum *values)
{
	Grant *grant = palloc0(sizeof(Grant));
	char *privilege = TextDatumGetCString(values[GRANT_PRIVILEGE]);
	size_t length;

	grant->server = TextDatumGetCString(values[GRANT_SERVER]);
	grant->topic = TextDatumGetCString(values[GRANT_SCOPE]);
	grant->subscription = TextDatumGetCString(values[GRANT_SUBSCRIPTION]);
	grant->grantee = DatumGetObjectId(values[GRANT_GRANTEE]);
	length = strlen(grant->topic);
	if ((grant->wildcard = length > 0 && grant->topic[length - 1] == '*'))
		grant->topic[length - 1] = '\0';
	for (int i = 0; pulsar_privilege_names[i]; i++)
		grant->privilege |= strcmp(privilege, pulsar_privilege_names[i]) == 0 ? 1 << i : 0;
	return grant;
}

static int
compare_grants(const ListCell *a, const ListCell *b)
{
	return strcmp(((const Grant *) lfirst(a))->topic, ((const Grant *) lfirst(b))->topic);
}

static void
refresh_grants(void)
{
	uint64 version = pulsar_configuration_version();
	PulsarScan scan;

	if (version == cached_version)
		return;
	if (cache_context == NULL)
		cache_context =
			AllocSetContextCreate(TopMemoryContext, "pulsar grants", ALLOCSET_SMALL_SIZES);
	grants = NIL;
	wildcard_lengths = NULL;
	cached_version = 0;
	MemoryContextReset(cache_context);

	pulsar_scan_open(&scan, "_grants", "_grants_pkey", AccessShareLock);
	while (pulsar_scan_next(&scan))
	{
		MemoryContext caller = MemoryContextSwitchTo(cache_context);
		Grant *grant = read_grant(scan.values);

		grants = lappend(grants, grant);
		if (grant->wildcard)
			wildcard_lengths = bms_add_member(wildcard_lengths, (int) strlen(grant->topic));
		MemoryContextSwitchTo(caller);
	}
	pulsar_scan_close(&scan);
	list_sort(grants, compare_grants);
	cached_version = version;
}

static bool
owns_foreign_server(Oid role, const char *name)
{
	HeapTuple tuple = SearchSysCache1(FOREIGNSERVERNAME, CStringGetDatum(name));
	Oid owner;
	Oid wrapper;

	if (!HeapTupleIsValid(tuple))
		return false;
	owner = ((Form_pg_foreign_server) GETSTRUCT(tuple))->srvowner;
	wrapper = ((Form_pg_foreign_server) GETSTRUCT(tuple))->srvfdw;
	ReleaseSysCache(tuple);
	return has_privs_of_role(role, owner) &&
		   strcmp(GetForeignDataWrapper(wrapper)->fdwname, "pulsar") == 0;
}

/* The owners of the foreign servers "pulsar" and "embedded" both own the embedded engine. */
static bool
owns_server(Oid role, const char *server)
{
	return superuser_arg(role) || owns_foreign_server(role, server) ||
		   (strcmp(server, PULSAR_EMBEDDED) == 0 &&
			owns_foreign_server(role, PULSAR_DEFAULT_SERVER));
}

static bool
starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool
grant_covers(const Grant *grant, PulsarSubscriptionRef object, Extent extent)
{
	const char *topic = object.ref.topic;
	bool within = grant->wildcard && starts_with(topic, grant->topic);

	if (extent == EXTENT_SOME)
		return within || starts_with(grant->topic, topic);
	if (grant->subscription[0] != '\0' && !pulsar_same_text(grant->subscription, object.name))
		return false;
	return within || (extent == EXTENT_ONE && strcmp(topic, grant->topic) == 0);
}

/* The place of the first grant whose topic is not before the first "length" bytes of "topic". */
static int
first_grant(const char *topic, int length)
{
	int low = 0;
	int high = list_length(grants);

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (strncmp(((const Grant *) list_nth(grants, middle))->topic, topic, length) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/*
 * Tries the grants on the first "length" bytes of the topic and, if "longer", on all that follows.
 */
static bool
is_granted(PulsarRight right, PulsarSubscriptionRef object, Extent extent, int length, bool longer)
{
	ListCell *cell;

	for_each_from(cell, grants, first_grant(object.ref.topic, length))
	{
		const Grant *grant = lfirst(cell);

		if (strncmp(grant->topic, object.ref.topic, length) != 0 ||
			(!longer && grant->topic[length] != '\0'))
			break;
		if ((grant->privilege & right.privileges) && grant_covers(grant, object, extent) &&
			strcmp(grant->server, object.ref.server) == 0 &&
			has_privs_of_role(right.role, grant->grantee))
			return true;
	}
	return false;
}

static bool
may_use(PulsarRight right, PulsarSubscriptionRef object, Extent extent)
{
	int length;

	/* An owner who is giving many grants would otherwise read them all again after each. */
	if (owns_server(right.role, object.ref.server))
		return true;
	if (right.privileges == 0)
		return false;
	if (object.name && (right.privileges & PULSAR_READ))
		right.privileges |= PULSAR_CONSUME;

	refresh_grants();
	length = (int) strlen(object.ref.topic);
	for (int prefix = -1;
		 (prefix = bms_next_member(wildcard_lengths, prefix)) >= 0 && prefix < length;)
	{
		if (is_granted(right, object, extent, prefix, false))
			return true;
	}
	return is_granted(right, object, extent, length, extent == EXTENT_SOME);
}

bool
pulsar_may_use(PulsarRight right, PulsarSubscriptionRef object)
{
	return may_use(right, object, EXTENT_ONE);
}

bool
pulsar_may_use_all(PulsarRight right, PulsarSubscriptionRef object)
{
	return may_use(right, object, EXTENT_ALL);
}

bool
pulsar_may_use_some(PulsarRight right, PulsarTopicRef ref)
{
	return may_use(right, (PulsarSubscriptionRef){ref, NULL}, EXTENT_SOME);
}
