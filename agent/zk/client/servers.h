/* The ensemble's servers: their addresses, and why none grants a session. The library is given
 * numbers only: it resolves names on its I/O thread, where a slow resolver stops the pings and a
 * failing one makes it spin. */
#pragma once

#include <zkside/base/loop.h>
#include <zkside/base/net.h>

typedef struct Servers Servers;

/* `findings` says what each server did, with the likely causes. */
typedef void (*ServersProbed)(const char *findings, bool any_accepted, void *data);

Servers *servers_new(const char *connect, Callback resolved, ServersProbed on_probed, void *data);
void servers_free(Servers *servers);

/* Looks the names up again, unless that is under way, and calls `resolved` on a later turn. */
void servers_resolve(Servers *servers);
/* Address, sorted; the last ones found if no name resolves now. */
const GArray *servers_addresses(const Servers *servers);
/* Why some name did not resolve the last time, or NULL. */
const char *servers_failure(const Servers *servers);
/* Whether the addresses differ from those of the last servers_next_list(). */
bool servers_have_moved(const Servers *servers);
/* The list for a new handle, starting at another server each time. The caller frees it. */
char *servers_next_list(Servers *servers);

/* The library never says why a server grants no session. This sends each address "srvr", the only
 * four-letter command that ZooKeeper allows by default, and calls `on_probed` within 2 s. It does
 * nothing if the last probe began under 5 s ago. */
void servers_probe(Servers *servers);
/* For when the cause is known, or gone. */
void servers_stop_probing(Servers *servers);

/* At least one address, from `first` round, as the library reads them. The caller frees it. */
char *servers_format(const GArray *addresses, unsigned first);
