/*
 * route.c
 *	  Hashing keys as the Java client does.
 */
#include "postgres.h"

#include "check.h"
#include "wire/route.h"

/* The copy has no room to spare, so the sanitizer sees a read past its end. */
static PulsarBytes
key_of(const char *key, int size)
{
	return pulsar_bytes(memcpy(palloc(size), key, size), size);
}

#define HASH(literal) pulsar_java_hash(key_of(literal, sizeof(literal) - 1))
#define MURMUR3(literal) pulsar_murmur3_hash(key_of(literal, sizeof(literal) - 1))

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
		CHECK(pulsar_java_hash(key_of(u8"\U0001f600", size)) <= PG_INT32_MAX);
}

/* The lengths leave every remainder of a block. */
static void
murmur3_is_the_java_clients(void)
{
	CHECK(MURMUR3("") == 0);
	CHECK(MURMUR3("hello") == 613153351);
	CHECK(MURMUR3("1234567890") == 839148365);
	CHECK(MURMUR3("customer-42") == 220234549);
	CHECK(MURMUR3(u8"h\u00e9llo") == 1017094248);
	CHECK(MURMUR3(u8"k\U0001f600") == 1566111102);
	CHECK(MURMUR3(u8"\U0001f469\u200d\U0001f469\u200d\U0001f467") == 1253261708);
}

int
main(void)
{
	RUN(hashes_are_the_java_clients);
	RUN(characters_count_as_utf16);
	RUN(a_cut_character_is_not_read_past);
	RUN(murmur3_is_the_java_clients);
	return check_status();
}
