#include "servers.h"

#include <zkside/base/duration.h>
#include <zkside/base/resolver.h>
#include <zkside/base/text.h>

#include <errno.h>

#define DEFAULT_PORT 2181
#define PROBE_TIMEOUT_MS SECONDS(2)
#define PROBE_INTERVAL_MS SECONDS(5)
/* With the newline it is as long as a TLS record's header, so a TLS port refuses it at once. */
#define PROBE_COMMAND "srvr\n"
#define NO_REPLY "no reply; the host may be down, or a firewall may drop the packets"

typedef struct {
    Servers *servers;
    char *host;
    uint16_t port;
    Lookup *lookup;
} Name;

/* The conversation with one server. */
typedef struct {
    Servers *servers;
    Server server;
    Connector *connector;
    Stream *stream;
    bool accepted;
    bool fell_back, tls_timed_out; /* TLS got no answer, so it is asked in the clear */
    char *finding;                 /* so far */
} ProbedServer;

struct Servers {
    Name *names;
    size_t name_count, pending;
    TlsContext *tls;
    GArray *list, *found; /* Server */
    GArray *addresses;    /* those of `list` */
    GHashTable *causes;   /* by endpoint */
    char *failure;
    bool moved;
    unsigned first;

    ProbedServer *probed; /* while a probe runs */
    unsigned probed_count, probes_pending;
    Timer *end_of_probe;
    int64_t next_probe_at;

    Callback resolved;
    ServersProbed on_probed;
    void *data;
};

Connector *server_connect(const Server *server, int64_t timeout, Connected connected, void *data)
{
    ConnectOptions options = {
        .host = server->name,
        .address = &server->address,
        .port = address_port(&server->address),
        .timeout = timeout,
        .tls = server->tls,
    };
    return connector_start(&options, connected, data);
}

/* Probing */

static const char *interpret(const ProbedServer *probed, const char *answer)
{
    static const char tls_alert = 21;
    if (probed->tls_timed_out)
        return "accepts the connection and does not finish the TLS handshake; it may hang";
    if (probed->servers->tls && (!answer || *answer == tls_alert))
        return "accepts the connection and closes it; this host may have reached the server's "
               "maxClientCnxns, or the server's TLS may be broken";
    if (!answer)
        return "accepts the connection and closes it; this host may have reached the server's "
               "maxClientCnxns, or the port may expect TLS";
    if (*answer == tls_alert)
        return "expects TLS; set zookeeper.tls, or use the server's clientPort";
    if (probed->fell_back)
        return "does not speak TLS; use the server's secureClientPort, or remove zookeeper.tls";
    if (strstr(answer, "not currently serving"))
        return "running but not serving; it is starting, or its ensemble has no quorum";
    if (g_str_has_prefix(answer, "Zookeeper version") || g_str_has_prefix(answer, "srvr is not"))
        return "running but gave no session; it may be overloaded, or have older data than "
               "this agent has seen";
    return "does not answer as ZooKeeper would; check the port in zookeeper.connect";
}

static void finish_server(ProbedServer *probed, const char *finding)
{
    text_replace(&probed->finding, g_strdup(finding));
    g_clear_pointer(&probed->stream, stream_free);
    if (--probed->servers->probes_pending == 0)
        timer_start(probed->servers->end_of_probe, 0);
}

static size_t on_answer(const char *bytes, size_t length, void *probed)
{
    g_autofree char *answer = g_strndup(bytes, MIN(length, 128));
    finish_server(probed, interpret(probed, answer));
    return length;
}

static void on_closed(void *probed)
{
    finish_server(probed, interpret(probed, NULL));
}

static void on_sent(G_GNUC_UNUSED void *data)
{
}

static void on_failed(const char *reason, void *data)
{
    ProbedServer *probed = data;
    finish_server(probed, stream_error(probed->stream) ? interpret(probed, NULL) : reason);
}

static void on_connected(ConnectResult result, Stream *stream, const char *reason, void *data)
{
    static const StreamHandlers handlers = { on_answer, on_closed, on_sent, on_failed };
    ProbedServer *probed = data;
    probed->connector = NULL;
    if (result == CONNECT_OK) {
        probed->accepted = true;
        text_replace(&probed->finding, g_strdup("accepts the connection and says nothing; it may "
                                                "hang, or not be ZooKeeper"));
        probed->stream = stream;
        stream_set_handlers(stream, &handlers, probed);
        stream_write(stream, PROBE_COMMAND, strlen(PROBE_COMMAND));
    } else if (probed->server.tls && (result == CONNECT_REFUSED || result == CONNECT_TIMED_OUT)) {
        probed->server.tls = NULL;
        probed->fell_back = true;
        probed->tls_timed_out = result == CONNECT_TIMED_OUT;
        probed->connector = server_connect(&probed->server, PROBE_TIMEOUT_MS, on_connected, probed);
    } else if (g_str_equal(reason, g_strerror(ECONNRESET)) ||
               g_str_equal(reason, g_strerror(EPIPE))) {
        /* These two come only after a connection has been made. */
        probed->accepted = true;
        on_closed(probed);
    } else {
        probed->accepted = probed->server.tls != NULL;
        finish_server(probed, result == CONNECT_TIMED_OUT ? NO_REPLY : reason);
    }
}

static void start_server(Servers *servers, ProbedServer *probed, const Server *server)
{
    g_autofree char *endpoint = address_endpoint(&server->address);
    const char *cause = g_hash_table_lookup(servers->causes, endpoint);
    *probed = (ProbedServer){
        .servers = servers,
        .server = *server,
        .accepted = cause != NULL,
        .finding = g_strdup(NO_REPLY),
    };
    if (cause)
        finish_server(probed, cause);
    else
        probed->connector = server_connect(server, PROBE_TIMEOUT_MS, on_connected, probed);
}

static void end_probe(Servers *servers)
{
    for (unsigned i = 0; i < servers->probed_count; i++) {
        ProbedServer *probed = &servers->probed[i];
        g_clear_pointer(&probed->connector, connector_cancel);
        stream_free(probed->stream);
        g_free(probed->finding);
    }
    g_clear_pointer(&servers->probed, g_free);
    servers->probed_count = 0;
    timer_stop(servers->end_of_probe);
}

/* Neighbours in the list that did the same share one finding. */
static void report(void *data)
{
    Servers *servers = data;
    g_autoptr(GString) findings = g_string_new(NULL);
    bool any_accepted = false;
    for (unsigned i = 0; i < servers->probed_count; i++) {
        const ProbedServer *server = &servers->probed[i];
        bool is_last = i + 1 == servers->probed_count;
        any_accepted = any_accepted || server->accepted;
        g_autofree char *endpoint = address_endpoint(&server->server.address);
        g_string_append(findings, endpoint);
        if (!is_last && g_str_equal(server->finding, server[1].finding))
            g_string_append(findings, ", ");
        else
            g_string_append_printf(findings, ": %s%s", server->finding, is_last ? "" : ". ");
    }
    if (servers->failure)
        g_string_append_printf(findings, ". Also, %s", servers->failure);
    end_probe(servers);
    servers->on_probed(findings->str, any_accepted, servers->data);
}

void servers_probe(Servers *servers)
{
    if (servers->probed || loop_now() < servers->next_probe_at)
        return;
    servers->next_probe_at = loop_now() + PROBE_INTERVAL_MS;
    servers->probed_count = servers->probes_pending = servers->addresses->len;
    servers->probed = g_new(ProbedServer, servers->probed_count);
    timer_start(servers->end_of_probe, PROBE_TIMEOUT_MS * (servers->tls ? 2 : 1));
    for (unsigned i = 0; i < servers->probed_count; i++)
        start_server(servers, &servers->probed[i], &g_array_index(servers->list, Server, i));
}

void servers_note_cause(Servers *servers, const Server *server, const char *cause)
{
    g_hash_table_insert(servers->causes, address_endpoint(&server->address), g_strdup(cause));
}

void servers_stop_probing(Servers *servers)
{
    end_probe(servers);
    servers->next_probe_at = 0;
}

/* Names and addresses */

Servers *servers_new(const ZooKeeperConfig *config, Callback resolved, ServersProbed on_probed,
                     void *data)
{
    g_auto(GStrv) endpoints = g_strsplit(config->connect, ",", -1);
    TlsFiles files = { config->ca_file, config->cert_file, config->key_file };
    Servers *servers = g_new(Servers, 1);
    *servers = (Servers){
        .names = g_new0(Name, g_strv_length(endpoints)),
        .addresses = g_array_new(false, false, sizeof(Address)),
        .list = g_array_new(false, false, sizeof(Server)),
        .found = g_array_new(false, false, sizeof(Server)),
        .causes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .tls = config->tls ? tls_context_acquire_urgent(&files) : NULL,
        .first = g_random_int() / 2, /* spreads the hosts over the ensemble */
        .end_of_probe = timer_new(report, servers),
        .resolved = resolved,
        .on_probed = on_probed,
        .data = data,
    };
    for (char **endpoint = endpoints; *endpoint; endpoint++) {
        Name *name = &servers->names[servers->name_count++];
        name->servers = servers;
        if (!net_split(*endpoint, DEFAULT_PORT, &name->host, &name->port))
            g_error("the connect string was not validated");
    }
    return servers;
}

void servers_free(Servers *servers)
{
    for (size_t i = 0; i < servers->name_count; i++) {
        g_clear_pointer(&servers->names[i].lookup, lookup_cancel);
        g_free(servers->names[i].host);
    }
    end_probe(servers);
    timer_free(servers->end_of_probe);
    g_free(servers->names);
    g_array_unref(servers->addresses);
    g_array_unref(servers->list);
    g_array_unref(servers->found);
    g_hash_table_unref(servers->causes);
    g_clear_pointer(&servers->tls, tls_context_release);
    g_free(servers->failure);
    g_free(servers);
}

static int compare_servers(const void *left, const void *right)
{
    const Server *a = left, *b = right;
    size_t length = MIN(address_length(&a->address), address_length(&b->address));
    return memcmp(&a->address, &b->address, length) ?: strcmp(a->name, b->name);
}

static bool same_servers(const GArray *a, const GArray *b)
{
    if (a->len != b->len)
        return false;
    for (unsigned i = 0; i < a->len; i++)
        if (compare_servers(&g_array_index(a, Server, i), &g_array_index(b, Server, i)) != 0)
            return false;
    return true;
}

static void adopt_found(Servers *servers)
{
    g_array_sort(servers->found, compare_servers);
    if (servers->found->len > 0 && !same_servers(servers->found, servers->list)) {
        g_array_set_size(servers->list, 0);
        g_array_append_vals(servers->list, servers->found->data, servers->found->len);
        g_array_set_size(servers->addresses, 0);
        for (unsigned i = 0; i < servers->list->len; i++)
            g_array_append_val(servers->addresses, g_array_index(servers->list, Server, i).address);
        servers->moved = true;
    }
    g_array_set_size(servers->found, 0);
}

static void on_resolved(const Resolution *resolution, void *data)
{
    Name *name = data;
    Servers *servers = name->servers;
    name->lookup = NULL;
    for (size_t i = 0; i < resolution->count; i++) {
        Server server = { resolution->addresses[i], name->host, servers->tls };
        address_set_port(&server.address, name->port);
        g_array_append_val(servers->found, server);
    }
    if (resolution->count == 0 && !servers->failure)
        servers->failure =
            g_strdup_printf("cannot resolve %s: %s", name->host, resolution->failure);
    if (--servers->pending == 0) {
        adopt_found(servers);
        servers->resolved(servers->data);
    }
}

void servers_resolve(Servers *servers)
{
    if (servers->pending > 0)
        return;
    g_clear_pointer(&servers->failure, g_free);
    servers->pending = servers->name_count;
    for (size_t i = 0; i < servers->name_count; i++) {
        Name *name = &servers->names[i];
        name->lookup = resolver_lookup(name->host, RESOLVE_URGENT, on_resolved, name);
    }
}

const GArray *servers_addresses(const Servers *servers)
{
    return servers->addresses;
}

const char *servers_failure(const Servers *servers)
{
    return servers->failure;
}

bool servers_have_moved(const Servers *servers)
{
    return servers->moved;
}

GArray *servers_for_handle(Servers *servers)
{
    servers->moved = false;
    g_hash_table_remove_all(servers->causes);
    unsigned count = servers->list->len, first = servers->first++;
    GArray *list = g_array_sized_new(false, false, sizeof(Server), count);
    for (unsigned i = 0; i < count; i++)
        g_array_append_val(list, g_array_index(servers->list, Server, (first + i) % count));
    return list;
}

char *servers_format(const GArray *addresses)
{
    /* After a failure the library steps two places (ZOOKEEPER-2466), so it would never try half of
     * an even list. Repeating one address makes the length odd. */
    unsigned count = addresses->len | 1;
    GString *list = g_string_new(NULL);
    for (unsigned i = 0; i < count; i++) {
        const Address *address = &g_array_index(addresses, Address, i % addresses->len);
        g_autofree char *host = address_host(address);
        /* It splits at the last colon and knows no brackets. */
        g_string_append_printf(list, "%s%s:%u", i > 0 ? "," : "", host, address_port(address));
    }
    return g_string_free(list, false);
}
