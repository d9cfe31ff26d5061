/*
 * route.c
 *	  Hashing keys to partitions.  Only clients route, so we must agree with the others.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "wire/route.h"

/* String.hashCode() runs over UTF-16 code units. */
uint32
pulsar_java_hash(PulsarBytes key)
{
	const unsigned char *at = (const unsigned char *) key.data;
	const unsigned char *end = at + key.size;
	uint32 hash = 0;

	while (at < end)
	{
		int length = *at < 0x80 ? 1 : pg_utf_mblen(at);
		pg_wchar code;

		if (length > end - at)
			length = 1;
		code = length == 1 ? *at : utf8_to_unicode(at);
		at += length;

		if (code >= 0x10000)
		{
			hash = hash * 31 + 0xd800 + ((code - 0x10000) >> 10);
			code = 0xdc00 + (code & 0x3ff);
		}
		hash = hash * 31 + code;
	}
	return hash & 0x7fffffff;
}
