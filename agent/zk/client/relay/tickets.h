/* This process's Kerberos tickets, which it gets with a keytab and keeps in memory only. */
#pragma once

#include <gssapi/gssapi.h>

/* Gives GSSAPI's handle on a ticket-granting ticket that is not about to expire. It may block on
 * the KDC, and is for one thread at a time. Returns why there is none, or NULL. The caller frees
 * both. */
char *tickets_acquire(const char *principal, const char *keytab, gss_cred_id_t *tickets);
/* A ticket has not worked, perhaps because keys have changed, so get new ones. For any thread. */
void tickets_doubt(void);
