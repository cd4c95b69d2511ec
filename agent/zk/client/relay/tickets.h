/* This process's Kerberos tickets, which it gets with a keytab and keeps in memory only. */
#pragma once

#include <glib.h>

/* Sees to a ticket-granting ticket that is not about to expire, and makes it the one that GSSAPI
 * uses on the calling thread. It may block on the KDC, and is for one thread at a time. Returns why
 * there is none, or NULL. The caller frees it. */
char *tickets_prepare(const char *principal, const char *keytab);
/* A ticket has not worked, perhaps because keys have changed, so get new ones. For any thread. */
void tickets_doubt(void);
