/*
 * compress.c
 *	  Pulsar's four compression codecs.
 *
 * LZ4 and Snappy payloads are raw blocks; zlib and zstd payloads have their usual headers.
 */
#include "postgres.h"

#include <lz4.h>
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

#include "utils/memutils.h"

#include "wire/compress.h"

/* On JSON this saves a quarter of LZ4's time for 1% of the size, and far more on random text. */
#define QUICK_ACCELERATION 6

/*
 * Samples of a long input.  The short ones cost little, and usually settle it.  The long one is
 * well above LZ4's window of 64 kB, so it also finds what repeats only between large messages.
 */
#define SHORT_SAMPLES 8
#define SHORT_SAMPLE_SIZE (2 * 1024)
#define LONG_SAMPLE_SIZE (128 * 1024)
#define MIN_SAMPLED_SIZE (4 * LONG_SAMPLE_SIZE)
#define LEAST_SAVING 16 /* one part in so many */

/* Compresses into the free space of "out", leaving out->len.  Returns the size, or 0 on failure. */
static size_t
compress_with(PulsarCodec codec, int acceleration, PulsarBytes input, StringInfo out)
{
	size_t size = input.size;

	switch (codec)
	{
		case PULSAR_CODEC_NONE:
			break;
		case PULSAR_CODEC_LZ4:
		{
			int room = LZ4_compressBound(input.size);

			return LZ4_compress_fast(input.data, pulsar_reserve(out, room), input.size, room,
									 acceleration);
		}
		case PULSAR_CODEC_ZLIB:
		{
			uLongf room = input.size;
			Bytef *to = (Bytef *) pulsar_reserve(out, input.size);

			return compress(to, &room, (const Bytef *) input.data, size) == Z_OK ? room : 0;
		}
		case PULSAR_CODEC_ZSTD:
			size = ZSTD_compress(pulsar_reserve(out, input.size), size, input.data, size,
								 ZSTD_CLEVEL_DEFAULT);
			return ZSTD_isError(size) ? 0 : size;
		case PULSAR_CODEC_SNAPPY:
		{
			size_t room = snappy_max_compressed_length(size);
			char *to = pulsar_reserve(out, (int) room);

			return snappy_compress(input.data, size, to, &room) == SNAPPY_OK ? room : 0;
		}
	}
	return 0;
}

static PulsarCodec
append_compressed(PulsarCodec codec, int acceleration, PulsarBytes input, StringInfo out)
{
	size_t size = input.size > 0 ? compress_with(codec, acceleration, input, out) : 0;

	if (size == 0 || size >= (size_t) input.size)
	{
		pulsar_append(out, input);
		return PULSAR_CODEC_NONE;
	}
	out->len += (int) size;
	return codec;
}

PulsarCodec
pulsar_compress(PulsarCodec codec, PulsarBytes input, StringInfo out)
{
	return append_compressed(codec, 1, input, out);
}

PulsarCodec
pulsar_compress_quickly(PulsarCodec codec, PulsarBytes input, StringInfo out)
{
	return append_compressed(codec, QUICK_ACCELERATION, input, out);
}

static bool
sample_shrinks(const char *start, int size)
{
	int room = size - size / LEAST_SAVING;
	char *out = palloc(room);
	bool fits = LZ4_compress_fast(start, out, size, room, QUICK_ACCELERATION) > 0;

	pfree(out);
	return fits;
}

PulsarCodec
pulsar_codec_if_useful(PulsarCodec codec, PulsarBytes input)
{
	int stride = input.size / SHORT_SAMPLES;

	if (codec != PULSAR_CODEC_LZ4 || input.size < MIN_SAMPLED_SIZE)
		return codec;
	for (int at = 0; at < SHORT_SAMPLES * stride; at += stride)
	{
		if (sample_shrinks(input.data + at, SHORT_SAMPLE_SIZE))
			return codec;
	}
	return sample_shrinks(input.data + input.size / 2, LONG_SAMPLE_SIZE) ? codec
																		 : PULSAR_CODEC_NONE;
}

/* The Java client ends its stream with a flush and no trailer, which uncompress() refuses. */
static bool
inflate_zlib(PulsarBytes input, char *to, uint32 size)
{
	/* One spare byte of output space reveals a stream that is longer than its stated size. */
	z_stream stream = {.next_in = (Bytef *) input.data,
					   .avail_in = input.size,
					   .next_out = (Bytef *) to,
					   .avail_out = size + 1};
	int status;

	if (inflateInit(&stream) != Z_OK)
		return false;
	status = inflate(&stream, Z_SYNC_FLUSH);
	inflateEnd(&stream);
	return (status == Z_OK || status == Z_STREAM_END) && stream.total_out == size;
}

const char *
pulsar_decompress(int codec, PulsarBytes input, uint32 size, StringInfo out)
{
	size_t written = size;
	char *to;
	bool ok;

	if (size >= MaxAllocSize)
		return "it expands to more than 1 GB";
	to = pulsar_reserve(out, (int) size + 1);

	switch (codec)
	{
		case PULSAR_CODEC_NONE:
			ok = (uint32) input.size == size;
			if (ok)
				memcpy(to, input.data, size);
			break;
		case PULSAR_CODEC_LZ4:
			ok = LZ4_decompress_safe(input.data, to, input.size, (int) size) == (int) size;
			break;
		case PULSAR_CODEC_ZLIB:
			ok = inflate_zlib(input, to, size);
			break;
		case PULSAR_CODEC_ZSTD:
			ok = ZSTD_decompress(to, size, input.data, input.size) == size;
			break;
		case PULSAR_CODEC_SNAPPY:
			ok = snappy_uncompress(input.data, input.size, to, &written) == SNAPPY_OK &&
				 written == size;
			break;
		default:
			return "its compression is of an unknown kind";
	}
	if (!ok)
		return "it does not decompress to its stated size";
	out->len += (int) size;
	return NULL;
}
