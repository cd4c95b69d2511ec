/* The ensemble's servers: their addresses, and why none grants a session. The library is given
 * numbers only: it resolves names on its I/O thread, where a slow resolver stops the pings and a
 * failing one makes it spin. */
#pragma once

#include <zkside/base/connector.h>
#include <zkside/config.h>

typedef struct Servers Servers;

/* One address of a name in the connect string. The pointers last as long as the Servers. */
typedef struct {
    Address address;
    const char *name;
    TlsContext *tls; /* NULL: in the clear */
} Server;

/* With TLS, it uses the files as they are now, and the certificate must be for the server's name.
 */
Connector *server_connect(const Server *server, int64_t timeout, Connected connected, void *data);

/* TLS or SASL is why an attempt to connect fails. `has_session`: the server has granted or renewed
 * the session all the same. */
typedef void (*ServerTroubled)(const Server *server, const char *cause, bool has_session,
                               void *data);

/* `findings` says what each server did, with the likely causes. */
typedef void (*ServersProbed)(const char *findings, bool any_accepted, void *data);

Servers *servers_new(const ZooKeeperConfig *config, Callback resolved, ServersProbed on_probed,
                     void *data);
void servers_free(Servers *servers);

/* Looks the names up again, unless that is under way, and calls `resolved` on a later turn. */
void servers_resolve(Servers *servers);
/* Address, sorted; the last ones found if no name resolves now. */
const GArray *servers_addresses(const Servers *servers);
/* Why some name did not resolve the last time, or NULL. */
const char *servers_failure(const Servers *servers);
/* Whether the addresses differ from those of the last servers_for_handle(). */
bool servers_have_moved(const Servers *servers);
/* Server, for a new handle, starting at another one each time. The caller frees the array. */
GArray *servers_for_handle(Servers *servers);

/* The library never says why a server grants no session. This sends each address "srvr", the only
 * four-letter command that ZooKeeper allows by default, and calls `on_probed` within 2 s, or 4 s
 * with TLS. It does nothing if the last probe began under 5 s ago. */
void servers_probe(Servers *servers);
/* Until there is a new handle, a probe reports this for the server, and does not ask it. */
void servers_note_cause(Servers *servers, const Server *server, const char *cause);
/* For when the cause is known, or gone. */
void servers_stop_probing(Servers *servers);

/* At least one address, as the library reads them. The caller frees it. */
char *servers_format(const GArray *addresses);
