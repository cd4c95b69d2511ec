/* Consul's HTTP API, as a translation of the catalog and of this host's services. */
#pragma once

#include <zkside/agent.h>
#include <zkside/http.h>

typedef struct ConsulApi ConsulApi;

ConsulApi *consul_api_new(Agent *agent);
/* Opens the listeners that the configuration names, if any. */
bool consul_api_serve(ConsulApi *api, HttpServer *server, GError **error);
/* Call it after http_server_free(). */
void consul_api_free(ConsulApi *api);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ConsulApi, consul_api_free)
