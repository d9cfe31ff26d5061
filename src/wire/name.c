/*
 * name.c
 *	  Checks and parses the names of tenants, namespaces, topics and subscriptions.
 *
 * We accept only names that every broker interprets alike, and that are safe in a REST path.
 */
#include "postgres.h"

#include "wire/name.h"

#define PARTITION_INFIX "-partition-"
#define DIGITS "0123456789"

static bool
take_prefix(const char **text, const char *prefix)
{
	size_t length = strlen(prefix);

	if (strncmp(*text, prefix, length) != 0)
		return false;
	*text += length;
	return true;
}

/* Checks one of the slash-separated parts of a name. */
static const char *
check_part(const char *part, size_t length)
{
	if (length == 0)
		return "a part of the name is empty";
	if (length > PULSAR_MAX_NAME_LENGTH)
		return "a part of the name is longer than 255 bytes";
	if (length <= 2 && strspn(part, ".") >= length)
		return "a part of the name is \".\" or \"..\"";
	if (part[0] == ' ' || part[length - 1] == ' ')
		return "a part of the name begins or ends with a space";
	for (size_t i = 0; i < length; i++)
	{
		if ((unsigned char) part[i] < ' ' || part[i] == 0x7f)
			return "the name holds a control character";
		if (part[i] == '\\')
			return "the name holds a backslash";
	}
	return NULL;
}

/* Tenants and namespaces allow fewer characters than topics and subscriptions do. */
static const char *
check_plain_part(const char *part, size_t length)
{
	for (size_t i = 0; i < length; i++)
	{
		char letter = (char) (part[i] | ('a' - 'A'));

		if ((letter < 'a' || letter > 'z') && strchr(DIGITS "_=:.-", part[i]) == NULL)
			return "the name of a tenant or namespace can hold only letters, digits and _=:.-";
	}
	return check_part(part, length);
}

const char *
pulsar_check_tenant(const char *name)
{
	return check_plain_part(name, strlen(name));
}

const char *
pulsar_check_namespace(const char *name)
{
	const char *slash = strchr(name, '/');
	const char *problem;

	if (slash == NULL || strchr(slash + 1, '/'))
		return "a namespace is written tenant/namespace";
	problem = check_plain_part(name, slash - name);
	return problem ? problem : check_plain_part(slash + 1, strlen(slash + 1));
}

const char *
pulsar_check_subscription(const char *name)
{
	const char *rest = name;

	if (strcmp(name, "__compaction") == 0 || strcmp(name, "pulsar.dedup") == 0 ||
		take_prefix(&rest, "pulsar.repl"))
		return "the name is reserved for the broker's own use";
	if (strchr(name, '/'))
		return "the name holds a slash";
	return check_part(name, strlen(name));
}

/* Moves a partition suffix from topic->local to topic->partition. */
static const char *
split_partition(PulsarTopicName *topic)
{
	char *infix = strstr(topic->local, PARTITION_INFIX);
	const char *number;
	size_t digits;

	topic->partition = -1;
	if (infix == NULL)
		return NULL;
	number = infix + strlen(PARTITION_INFIX);
	digits = strspn(number, DIGITS);
	if (digits == 0 || digits > 9 || number[digits] != '\0' || (digits > 1 && number[0] == '0'))
		return "\"-partition-\" can be followed only by the number of a partition";
	topic->partition = (int) strtol(number, NULL, 10);
	*infix = '\0';
	return NULL;
}

const char *
pulsar_parse_topic(const char *name, const char *namespace, PulsarTopicName *topic)
{
	static const char *const shape =
		"a topic is written topic, tenant/namespace/topic or persistent://tenant/namespace/topic";
	const char *rest = name;
	const char *problem;
	const char *slash;
	int slashes = 0;
	bool persistent;

	if (name[0] == '\0')
		return "the name is empty";
	if (name[0] == '~')
		return "a leading \"~\" marks a pattern, and a single topic is needed here";
	if (strchr(name, ','))
		return "a comma separates topics, and a single topic is needed here";

	persistent = !take_prefix(&rest, "non-persistent://");
	if (persistent && !take_prefix(&rest, "persistent://") && strstr(rest, "://"))
		return "a full name begins with persistent:// or non-persistent://";

	for (const char *at = rest; *at; at++)
		slashes += *at == '/';
	if (slashes != 2 && (slashes != 0 || rest != name))
		return shape;

	slash = strrchr(rest, '/');
	topic->namespace = slash ? pnstrdup(rest, slash - rest) : pstrdup(namespace);
	topic->local = pstrdup(slash ? slash + 1 : rest);
	if ((problem = pulsar_check_namespace(topic->namespace)) != NULL)
		return problem;
	if ((problem = split_partition(topic)) != NULL)
		return problem;
	if ((problem = check_part(topic->local, strlen(topic->local))) != NULL)
		return problem;

	topic->full =
		psprintf("%spersistent://%s/%s", persistent ? "" : "non-", topic->namespace, topic->local);
	return NULL;
}

char *
pulsar_partition_name(const char *topic, int partition)
{
	return partition < 0 ? pstrdup(topic) : psprintf("%s" PARTITION_INFIX "%d", topic, partition);
}
