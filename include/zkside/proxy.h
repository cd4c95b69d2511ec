/* The proxy, on the listeners that the configuration names, if any. */
#pragma once

#include <zkside/agent.h>

typedef struct ProxyServer ProxyServer;

ProxyServer *proxy_server_new(Agent *agent, GError **error);
/* Runs the loop until the requests under way have finished, for a bounded time. */
void proxy_server_finish(ProxyServer *server);
/* Breaks off what is left. Call it before agent_free(). */
void proxy_server_free(ProxyServer *server);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProxyServer, proxy_server_free)
