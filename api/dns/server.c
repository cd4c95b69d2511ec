#include <zkside/base/error.h>
#include <zkside/dns.h>

#include "listener.h"

struct DnsServer {
    DnsResponder *responder;
    GSList *udp, *tcp;
};

static DnsFinding find(const char *name, const Selection **selection, void *data)
{
    const Agent *agent = data;
    g_autoptr(GError) error = NULL;
    const Service *service = balancer_find_by_host(agent->balancer, name, &error);
    *selection = service
                     ? balancer_select(agent->balancer, &(Query){ .name = service->name }, &error)
                     : NULL;
    if (*selection)
        return DNS_FOUND_SERVICE;
    if (error_code(error) == ERROR_UNKNOWN_SERVICE || error_code(error) == ERROR_INVALID)
        return DNS_FOUND_NOTHING;
    return selection_is_worth_waiting_for(NULL, error, agent->catalog) ? DNS_FOUND_LOADING
                                                                       : DNS_FOUND_FAILURE;
}

static bool is_suffix(const char *name, void *agent)
{
    return balancer_has_host_ending(((Agent *)agent)->balancer, name);
}

static bool listen_on(DnsServer *server, const char *endpoint, GError **error)
{
    DnsUdp *udp = dns_udp_new(endpoint, server->responder, error);
    if (!udp)
        return false;
    server->udp = g_slist_prepend(server->udp, udp);
    DnsTcp *tcp = dns_tcp_new(endpoint, server->responder, error);
    if (!tcp)
        return false;
    server->tcp = g_slist_prepend(server->tcp, tcp);
    log_info("answering DNS for " DNS_ZONE " on %s", endpoint);
    return true;
}

DnsServer *dns_server_new(Agent *agent, GError **error)
{
    g_autoptr(DnsServer) server = g_new0(DnsServer, 1);
    char **endpoints = agent->config->dns_listen;
    if (!endpoints[0])
        return g_steal_pointer(&server);

    const DnsSource source = {
        .find = find, .is_suffix = is_suffix, .resolve = resolver_peek, .data = agent
    };
    server->responder = dns_responder_new(&source, &agent->dns_traffic);
    for (char **endpoint = endpoints; *endpoint; endpoint++) {
        if (!listen_on(server, *endpoint, error)) {
            g_prefix_error(error, "dns.listen: ");
            return NULL;
        }
    }
    return g_steal_pointer(&server);
}

void dns_server_free(DnsServer *server)
{
    if (!server)
        return;
    g_slist_free_full(server->udp, (GDestroyNotify)dns_udp_free);
    g_slist_free_full(server->tcp, (GDestroyNotify)dns_tcp_free);
    dns_responder_free(server->responder);
    g_free(server);
}
