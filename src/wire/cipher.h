/*
 * cipher.h
 *	  End-to-end encryption, as Pulsar's clients do it.
 *
 * An entry's payload is encrypted with AES-GCM under a data key, after compression and chunking.
 * Its metadata stays readable, and lists the data key wrapped by each recipient's RSA key.
 */
#ifndef PULSAR_CIPHER_H
#define PULSAR_CIPHER_H

#include "wire/entry.h"

/* Of an entry; any more are ignored. */
#define PULSAR_MAX_RECIPIENTS 64

typedef struct PulsarDataKey
{
	int size;
	uint8 bytes[32];
} PulsarDataKey;

typedef struct PulsarRecipient
{
	char *name; /* percent-encoded, so that it is fit for a file's name and any encoding */
	PulsarBytes wrapped;
} PulsarRecipient;

/* Recipient number "index" of an entry, palloc'd.  False if that one is malformed. */
extern bool pulsar_entry_recipient(const Pulsar__Metadata *metadata, int index,
								   PulsarRecipient *recipient);

/* Wraps "key" with the public half of the key in "pem", as a palloc'd value for the metadata. */
extern const char *pulsar_key_wrap(const PulsarDataKey *key, const char *name, PulsarBytes pem,
								   ProtobufCBinaryData *recipient);

/* False unless "pem" is the private key that fits. */
extern bool pulsar_key_unwrap(PulsarBytes wrapped, PulsarBytes pem, PulsarDataKey *key);

/* Appends the reader's entry, encrypted under a new random nonce. */
extern bool pulsar_entry_encrypt(StringInfo out, const PulsarEntryReader *reader,
								 const PulsarDataKey *key, ProtobufCBinaryData *recipients,
								 int count);

/* Appends the reader's payload, decrypted; or nothing, if it is not what was encrypted. */
extern bool pulsar_payload_decrypt(StringInfo out, const PulsarEntryReader *reader,
								   const PulsarDataKey *key);

#endif
