/* Gives one handle of the library TLS and SASL, which Debian's build of it lacks. The library
 * connects to the relay on loopback, as if to the servers, and the relay connects to them. */
#pragma once

#include "agent/zk/client/servers.h"

#include <zkside/zk.h>

typedef struct Relay Relay;

/* `servers` holds Server, and `session` is the one to ask for. NULL if it cannot listen. `config`
 * and the servers' names must last until relay_stop(). */
Relay *relay_new(const ZooKeeperConfig *config, const GArray *servers, ZkSession session,
                 ServerTroubled troubled, void *data);
/* Makes no more connections and reports nothing more. A connection that is up goes on, so that the
 * library can still close its session, or keep it alive. */
void relay_stop(Relay *relay);
/* Once the library has gone. Before that, another process could take a port that it connects to. */
void relay_free(Relay *relay);

/* For the library: an Address in place of each server's, and the session to open with. */
const GArray *relay_addresses(const Relay *relay);
ZkSession relay_library_session(const Relay *relay);

/* What the server of the latest connection granted, and that server's address. */
ZkSession relay_session(const Relay *relay);
const Address *relay_server(const Relay *relay);
