/* Opens one connection to a server on the library's behalf: TLS, the request for a session, and
 * SASL, as far as the settings ask for them. */
#pragma once

#include "agent/zk/client/servers.h"
#include "packets.h"

typedef struct Handshake Handshake;

typedef struct {
    /* Says what is wrong, if that is TLS or SASL. The handshake may still succeed afterwards. */
    ServerTroubled troubled;
    /* Hands the stream over, or gives NULL for both after a failure. It should free the handshake.
     */
    void (*finished)(Stream *stream, ConnectReply *reply, void *data);
} HandshakeListener;

/* It has no timeout, since the library has. `config` and `server` must outlive it. */
Handshake *handshake_new(const ZooKeeperConfig *config, const Server *server,
                         const ConnectRequest *request, const HandshakeListener *listener,
                         void *data);
void handshake_free(Handshake *handshake);
