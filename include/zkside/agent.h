/* The running agent: its parts, in one place for the APIs to use. */
#pragma once

#include <zkside/balance.h>
#include <zkside/coord.h>
#include <zkside/dns_traffic.h>
#include <zkside/local.h>
#include <zkside/proxy_traffic.h>

typedef struct {
    Config *config; /* replaced by a reload */
    Ensemble *ensemble;
    Catalog *catalog;
    Rules *rules;
    StatusMarker *marker; /* NULL in a read-only agent */
    LocalServices *local;
    Balancer *balancer;
    Coord *coord;
    DnsTraffic dns_traffic;
    ProxyTraffic *proxy_traffic;        /* the proxy's own; NULL while it is off */
    const struct Router *consul_router; /* counts the requests to Consul's API; NULL while off */
    uint64_t consul_rendered_instances; /* for Consul's lists, not counting cached ones */
    int64_t started_at;                 /* on loop_now()'s clock */
} Agent;

/* `sources` must outlive the agent. */
Agent *agent_new(const ConfigSources *sources, Config *config, GError **error);
void agent_free(Agent *agent);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Agent, agent_free)

/* `needs_restart` names the changed keys that were not applied; it is NULL with an error. */
typedef void (*AgentReloaded)(const GError *error, const char *const *needs_restart, void *data);
/* Reads the settings again, off the loop, and applies them. A bad file changes nothing. `done` is
 * called once, on a later turn, and may be NULL. */
void agent_reload(Agent *agent, AgentReloaded done, void *data);
