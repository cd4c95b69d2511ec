/* zkside's own REST API, and what another API on the same server shares with it. */
#pragma once

#include <zkside/agent.h>
#include <zkside/http.h>

/* Opens the listeners that the agent's configuration names. */
bool rest_api_serve(HttpServer *server, Agent *agent, GError **error);

/* The access rules, as for HttpApi.check_access. `token` is one that came by some other way than
 * the Authorization header, or NULL. `socket` is where the same route needs no token, or NULL. */
bool rest_check_access(const Request *request, const Config *config, const char *token,
                       const char *socket, Access needed, bool *trusted, GError **error);

/* Spring accepts "/a/b" for the service "a/b". Replies with a 400 and returns NULL for a name that
 * no service can have. */
const char *lookup_name(Request *request, const char *text);
/* NULL if the request has been dealt with: refused, or pending until the service is loaded. */
Selection *lookup_select(Request *request, Agent *agent, const Query *query);

/* Whether this service, or each that has one of these names (NULL: any), has an address. If not,
 * the request has been refused. */
bool rest_require_address(Request *request, const LocalService *service);
bool rest_require_addresses(Request *request, LocalServices *local, const GPtrArray *names);

/* These answer the request if the change fails. Once it is on disk, `once_stored` is run as the
 * request's handler. */
void rest_change_local(Request *request, LocalServices *local, const ChangeRequest *change,
                       RouteHandler once_stored);
void rest_heartbeat(Request *request, LocalServices *local, const char *key, bool passed,
                    const char *note, RouteHandler once_stored);
