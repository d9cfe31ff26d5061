/*
 * file.h
 *	  The small files that options name: certificates, keys and tokens.
 */
#ifndef PULSAR_FILE_H
#define PULSAR_FILE_H

#include "wire/bytes.h"
#include "wire/error.h"

/*
 * Reads a regular file of up to a megabyte into "context", without any byte order mark, and
 * terminates it.  Returns no bytes on failure.  "option" names the file in the error.
 */
extern PulsarBytes pulsar_read_file(MemoryContext context, const char *option, const char *path,
									PulsarError *error);

#endif
