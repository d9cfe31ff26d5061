/*
 * units.c
 *	  Durations and sizes as people type them: in PostgreSQL's units, and in pulsar-admin's.
 */
#include "postgres.h"

#include <math.h>

#include "store/units.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define MAX_QUANTITY 9e15 /* exact as a double */

typedef struct Unit
{
	const char *names; /* each between spaces */
	double factor;
} Unit;

static const Unit time_units[] = {
	{" ms msec millisecond milliseconds ", 1},
	{"  s sec secs second seconds ", 1000},
	{" m min mins minute minutes ", 60e3},
	{" h hr hrs hour hours ", 3600e3},
	{" d day days ", 86400e3},
	{" w week weeks ", 7 * 86400e3},
	{" y year years ", 365 * 86400e3},
	{NULL, 0},
};

static const Unit size_units[] = {
	{"  b byte bytes ", 1}, {" k kb kib ", 0x1p10}, {" m mb mib ", 0x1p20},
	{" g gb gib ", 0x1p30}, {" t tb tib ", 0x1p40}, {NULL, 0},
};

/* Takes a number and its unit from "text".  Returns their product, or NaN. */
static double
take_term(const char **text, const Unit *units, bool *bare)
{
	size_t digits = strspn(*text, "0123456789.");
	char name[16] = " ";
	size_t length;
	char *end;
	double number = strtod(*text, &end);

	if (digits == 0 || end != *text + digits)
		return NAN;
	end += strspn(end, " ");
	length = strspn(end, LETTERS);
	if (length > sizeof(name) - 3)
		return NAN;
	for (size_t i = 0; i < length; i++)
		name[i + 1] = (char) pg_ascii_tolower(end[i]);
	name[length + 1] = ' ';
	*bare = length == 0;
	*text = end + length + strspn(end + length, " ");

	for (; units->names; units++)
	{
		if (strstr(units->names, name))
			return number * units->factor;
	}
	return NAN;
}

static int64
parse_quantity(const char *name, const char *text, const Unit *units, const char *examples)
{
	const char *rest = text + strspn(text, " ");
	bool bare = false;
	double total;

	if (strcmp(rest, "-1") == 0)
		return -1;
	total = take_term(&rest, units, &bare);
	while (*rest && !isnan(total))
	{
		total += bare ? NAN : take_term(&rest, units, &bare);
		if (bare)
			total = NAN;
	}

	if (!(total <= MAX_QUANTITY))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for \"%s\": \"%s\"", name, text),
				errhint("Write it like %s.", examples));
	return (int64) ceil(total);
}

int64
pulsar_parse_milliseconds(const char *name, const char *text)
{
	return parse_quantity(name, text, time_units, "\"500 ms\", \"30 s\", \"5 min\" or \"7 days\"");
}

int64
pulsar_parse_bytes(const char *name, const char *text)
{
	return parse_quantity(name, text, size_units, "\"512 kB\", \"100 MB\" or \"1 GB\"");
}
