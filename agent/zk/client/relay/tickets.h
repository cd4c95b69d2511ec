/* This process's Kerberos tickets, one for each server. It gets them with a keytab, renews them in
 * the background, and keeps them in memory only. */
#pragma once

#include <zkside/config.h>

#include <gssapi/gssapi.h>

/* The first part of a server's principal. */
#define ZK_SERVICE "zookeeper"

/* The first call starts that work, which lasts as long as the process. */
void tickets_keep(const ZooKeeperConfig *config);
/* Gives GSSAPI's handle on the ticket for a name in the connect string. It blocks until the first
 * request for that ticket has ended. Returns why there is none, or NULL. The caller frees both. */
char *tickets_acquire(const char *host, gss_cred_id_t *tickets);
/* That ticket has not worked, perhaps because keys have changed, so get a new one. For any thread.
 */
void tickets_doubt(const char *host);
