/*
 * route.c
 *	  Hashing keys as the Java client does.
 */
#include "postgres.h"

#include "check.h"
#include "wire/route.h"

/* The copy has no room to spare, so the sanitizer sees a read past its end. */
static uint32
hash_of(const char *key, int size)
{
	return pulsar_java_hash(pulsar_bytes(memcpy(palloc(size), key, size), size));
}

#define HASH(literal) hash_of(literal, sizeof(literal) - 1)

static void
hashes_are_the_java_clients(void)
{
	CHECK(HASH("") == 0);
	CHECK(HASH("hello") == 99162322);
	CHECK(HASH("customer-42") == 375372493);
	CHECK(HASH("1234567890") == 93320859);
	CHECK(HASH("polygenelubricants") == 0); /* the least integer, before its sign is dropped */
}

static void
characters_count_as_utf16(void)
{
	CHECK(HASH(u8"h\u00e9llo") == 103094734);
	CHECK(HASH(u8"\u65e5\u672c") == 835047);
	CHECK(HASH(u8"k\U0001f600") == 1875726);
	CHECK(HASH(u8"\U0001f469\u200d\U0001f469\u200d\U0001f467") == 1226182698);

	/* The edges of the surrogate pairs, and a NUL */
	CHECK(HASH(u8"\uffff") == 0xffff);
	CHECK(HASH(u8"\U00010000") == 0xd800 * 31 + 0xdc00);
	CHECK(HASH(u8"\U0010ffff") == 0xdbff * 31 + 0xdfff);
	CHECK(HASH("a\0") == 'a' * 31);
}

static void
a_cut_character_is_not_read_past(void)
{
	for (int size = 1; size < 4; size++)
		CHECK(hash_of(u8"\U0001f600", size) <= PG_INT32_MAX);
}

int
main(void)
{
	RUN(hashes_are_the_java_clients);
	RUN(characters_count_as_utf16);
	RUN(a_cut_character_is_not_read_past);
	return check_status();
}
