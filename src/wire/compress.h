/*
 * compress.h
 *	  Pulsar's four codecs.
 */
#ifndef PULSAR_COMPRESS_H
#define PULSAR_COMPRESS_H

#include "wire/bytes.h"

/* The numbers are the protocol's. */
typedef enum PulsarCodec
{
	PULSAR_CODEC_NONE = 0,
	PULSAR_CODEC_LZ4 = 1,
	PULSAR_CODEC_ZLIB = 2,
	PULSAR_CODEC_ZSTD = 3,
	PULSAR_CODEC_SNAPPY = 4
} PulsarCodec;

/* No payload is expanded beyond this. */
#define PULSAR_MAX_UNCOMPRESSED_SIZE (256 * 1024 * 1024)

/* Appends "input", compressed if that makes it smaller.  Returns the codec that was used. */
extern PulsarCodec pulsar_compress(PulsarCodec codec, PulsarBytes input, StringInfo out);

/* Appends the expansion of "input", which must have exactly "size" bytes. */
extern const char *pulsar_decompress(int codec, PulsarBytes input, uint32 size, StringInfo out);

#endif
