#include <zkside/dns.h>

#include "directory.h"
#include "listener.h"

struct DnsServer {
    DnsDirectory *directory;
    DnsResponder *responder;
    GSList *udp, *tcp;
};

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

    server->directory = dns_directory_new(agent);
    DnsSource source = dns_directory_source(server->directory);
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
    dns_directory_free(server->directory);
    g_free(server);
}
