/*
 * language.h
 *	  Knowing who called a function of the language "pulsar", which runs as its owner.
 */
#ifndef PULSAR_SESSION_LANGUAGE_H
#define PULSAR_SESSION_LANGUAGE_H

#include "fmgr.h"

/* The role that called the innermost such function; outside of one, the current user. */
extern Oid pulsar_caller(void);

extern bool pulsar_in_admin_function(void);

/* Calls "function" with the rights of pulsar_caller(). */
extern Datum pulsar_call_as_caller(PGFunction function, FunctionCallInfo fcinfo);

#endif
