/*
 * compress.c
 *	  The four codecs.
 */
#include "postgres.h"

#include "common/pg_prng.h"

#include "check.h"
#include "wire/compress.h"

#define HELLO "hello hello hello"
#define HELLO_SIZE 17

/* HELLO as the Java client writes it.  Its zlib stream has no final block and no checksum. */
static const char *const java[] = {
	[PULSAR_CODEC_NONE] = "68656c6c6f2068656c6c6f2068656c6c6f",
	[PULSAR_CODEC_LZ4] = "f00268656c6c6f2068656c6c6f2068656c6c6f",
	[PULSAR_CODEC_ZLIB] = "789cca48cdc9c957c8409000000000ffff",
	[PULSAR_CODEC_ZSTD] = "28b52ffd24116500003068656c6c6f200100314a11a2ed1e0c",
	[PULSAR_CODEC_SNAPPY] = "114068656c6c6f2068656c6c6f2068656c6c6f",
};

static PulsarBytes
from_hex(const char *hex)
{
	StringInfo out = makeStringInfo();

	for (; *hex; hex += 2)
		appendStringInfoChar(out, (char) strtol(pnstrdup(hex, 2), NULL, 16));
	return pulsar_bytes_of(out);
}

/* The fewer letters there are in the alphabet, the better it compresses. */
static PulsarBytes
random_bytes(int size, int alphabet)
{
	char *data = palloc(size);
	pg_prng_state random;

	pg_prng_seed(&random, size);
	for (int i = 0; i < size; i++)
		data[i] = (char) (pg_prng_uint32(&random) % alphabet);
	return pulsar_bytes(data, size);
}

/* The result is absent if the input is refused.  The buffer's earlier contents must survive. */
static PulsarBytes
expand(int codec, PulsarBytes input, uint32 size)
{
	StringInfo out = makeStringInfo();
	const char *problem;

	appendStringInfoChar(out, '>');
	problem = pulsar_decompress(codec, input, size, out);
	CHECK(out->data[0] == '>' && (problem == NULL || out->len == 1));
	return problem ? PULSAR_NO_BYTES : pulsar_bytes(out->data + 1, out->len - 1);
}

/* Returns the codec that was used. */
static PulsarCodec
round_trip(PulsarCodec codec, PulsarBytes input)
{
	StringInfo out = makeStringInfo();
	StringInfo quick = makeStringInfo();
	PulsarCodec used = pulsar_compress_quickly(codec, input, quick);

	CHECK(quick->len <= input.size);
	CHECK(pulsar_same_bytes(expand(used, pulsar_bytes_of(quick), input.size), input));
	appendStringInfoChar(out, '>');
	used = pulsar_compress(codec, input, out);
	CHECK(out->data[0] == '>' && out->len - 1 <= input.size);
	CHECK(pulsar_same_bytes(expand(used, pulsar_bytes(out->data + 1, out->len - 1), input.size),
							input));
	return used;
}

static void
javas_output_is_read(void)
{
	for (int codec = 0; codec < lengthof(java); codec++)
		CHECK(pulsar_same_bytes(expand(codec, from_hex(java[codec]), HELLO_SIZE),
								pulsar_bytes(HELLO, HELLO_SIZE)));
}

static void
what_shrinks_is_compressed(void)
{
	for (PulsarCodec codec = 0; codec < lengthof(java); codec++)
	{
		for (int size = 1000; size <= 1000000; size *= 10)
			CHECK(round_trip(codec, random_bytes(size, 2)) == codec);
	}
}

static void
what_would_grow_is_left_alone(void)
{
	for (PulsarCodec codec = 0; codec < lengthof(java); codec++)
	{
		CHECK(round_trip(codec, pulsar_bytes("", 0)) == PULSAR_CODEC_NONE);
		for (int size = 1; size <= 100000; size *= 10)
			CHECK(round_trip(codec, random_bytes(size, 256)) == PULSAR_CODEC_NONE);
	}
}

/* Random hexadecimal digits, in which the first "period" bytes repeat from "from" on. */
static PulsarBytes
repeating_digits(int size, int period, int from)
{
	char *data = unconstify(char *, random_bytes(size, 16).data);

	for (int i = Max(period, from); i < size; i++)
		data[i] = data[i % period];
	return pulsar_bytes(data, size);
}

static void
samples_agree_with_the_whole(void)
{
	pg_prng_state random;

	pg_prng_seed(&random, 1);
	for (int i = 0; i < 60; i++)
	{
		int size = (int) pg_prng_uint64_range(&random, 600000, 1200000);
		int period = (int) pg_prng_uint64_range(&random, 1, i % 3 == 1 ? 500 : 50000);
		PulsarBytes input = repeating_digits(size, period,
											 i % 3 == 0	  ? size
											 : i % 3 == 1 ? size / 4 * 3
														  : 0);
		StringInfo out = makeStringInfo();

		(void) pulsar_compress_quickly(PULSAR_CODEC_LZ4, input, out);
		CHECK((out->len < size - size / 16) == (i % 3 != 0));
		CHECK(pulsar_codec_if_useful(PULSAR_CODEC_LZ4, input) ==
			  (i % 3 != 0 ? PULSAR_CODEC_LZ4 : PULSAR_CODEC_NONE));
		CHECK(pulsar_codec_if_useful(PULSAR_CODEC_ZSTD, input) == PULSAR_CODEC_ZSTD);
	}
}

static void
the_stated_size_must_be_exact(void)
{
	static const uint32 sizes[] = {0, HELLO_SIZE - 1, HELLO_SIZE + 1, 1 << 30, PG_UINT32_MAX};

	for (int codec = 0; codec < lengthof(java); codec++)
	{
		for (int i = 0; i < lengthof(sizes); i++)
			CHECK(expand(codec, from_hex(java[codec]), sizes[i]).data == NULL);
	}
}

/* Only zlib can lose some of its end, since Java's streams have none. */
static void
cut_input_is_never_misread(void)
{
	for (int codec = 0; codec < lengthof(java); codec++)
	{
		PulsarBytes input = from_hex(java[codec]);

		while (input.size-- > 0)
		{
			PulsarBytes output = expand(codec, input, HELLO_SIZE);

			CHECK(output.data == NULL ||
				  (codec == PULSAR_CODEC_ZLIB &&
				   pulsar_same_bytes(output, pulsar_bytes(HELLO, HELLO_SIZE))));
		}
	}
}

static void
another_codecs_input_is_refused(void)
{
	for (int codec = 0; codec < lengthof(java); codec++)
	{
		for (int taken_for = PULSAR_CODEC_LZ4; taken_for <= lengthof(java); taken_for++)
			CHECK(taken_for == codec ||
				  expand(taken_for, from_hex(java[codec]), HELLO_SIZE).data == NULL);
		CHECK(expand(-1, from_hex(java[codec]), HELLO_SIZE).data == NULL);
	}
}

int
main(void)
{
	RUN(javas_output_is_read);
	RUN(what_shrinks_is_compressed);
	RUN(what_would_grow_is_left_alone);
	RUN(samples_agree_with_the_whole);
	RUN(the_stated_size_must_be_exact);
	RUN(cut_input_is_never_misread);
	RUN(another_codecs_input_is_refused);
	return check_status();
}
