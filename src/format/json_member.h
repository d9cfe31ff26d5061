/*
 * json_member.h
 *	  Reads single members of small JSON documents, such as HTTP responses and credentials files.
 *
 * These functions serve code that must not be interrupted by an error, so malformed input gives
 * NULL.  Results are palloc'd, and are in UTF-8 whatever the server's encoding.
 */
#ifndef PULSAR_JSON_MEMBER_H
#define PULSAR_JSON_MEMBER_H

/*
 * The text of the first top-level member called "name".  NULL if that member is absent or is not a
 * string, number or boolean; or if "json" is NULL, or is malformed anywhere up to the member's end.
 */
extern char *pulsar_json_get_text(const char *json, const char *name);

/* Whether that member is an array that has the string "text". */
extern bool pulsar_json_lists_text(const char *json, const char *name, const char *text);

/*
 * Like pulsar_json_get_text(), for a claim of a JSON Web Token.  The token's signature is not
 * verified.
 */
extern char *pulsar_jwt_claim(const char *token, const char *name);

#endif
