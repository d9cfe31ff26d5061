/*
 * compress.h
 *	  Pulsar's four compression codecs.
 */
#ifndef PULSAR_COMPRESS_H
#define PULSAR_COMPRESS_H

#include "wire/bytes.h"

/* The values are those of Pulsar's protocol. */
typedef enum PulsarCodec
{
	PULSAR_CODEC_NONE = 0,
	PULSAR_CODEC_LZ4 = 1,
	PULSAR_CODEC_ZLIB = 2,
	PULSAR_CODEC_ZSTD = 3,
	PULSAR_CODEC_SNAPPY = 4
} PulsarCodec;

/* An entry that claims a larger uncompressed size is not read.  An outbox row can be larger. */
#define PULSAR_MAX_UNCOMPRESSED_SIZE (256 * 1024 * 1024)

/* Appends "input", compressed if that makes it smaller.  Returns the codec that was used. */
extern PulsarCodec pulsar_compress(PulsarCodec codec, PulsarBytes input, StringInfo out);

/* The same, but LZ4 gives up a little size for speed. */
extern PulsarCodec pulsar_compress_quickly(PulsarCodec codec, PulsarBytes input, StringInfo out);

/*
 * Returns "codec", or PULSAR_CODEC_NONE if that is LZ4 and samples show that it would hardly shrink
 * the input.  LZ4 is at its slowest on such text as base64.
 */
extern PulsarCodec pulsar_codec_if_useful(PulsarCodec codec, PulsarBytes input);

/* Appends "input" decompressed, which must come to exactly "size" bytes. */
extern const char *pulsar_decompress(int codec, PulsarBytes input, uint32 size, StringInfo out);

#endif
