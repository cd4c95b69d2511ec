#include <zkside/base/connector.h>
#include <zkside/base/resolver.h>

#include <errno.h>
#include <openssl/ssl.h>
#include <string.h>
#include <unistd.h>

#define MAX_ADDRESSES 4

struct Connector {
    ConnectOptions options;
    Connected connected;
    void *data;
    int64_t deadline;
    Timer *timer; /* ends the present attempt */
    TlsRequest *tls_request;
    SSL_CTX *tls_settings;
    Lookup *lookup;
    Address known; /* a copy of ConnectOptions.address */
    Address addresses[MAX_ADDRESSES];
    size_t count, tried;
    Stream *stream;
    ConnectResult result; /* of the present attempt, should its timer end it */
    char *reason;
};

void connector_cancel(Connector *connector)
{
    g_clear_pointer(&connector->tls_request, tls_request_cancel);
    g_clear_pointer(&connector->lookup, lookup_cancel);
    SSL_CTX_free(connector->tls_settings);
    stream_free(connector->stream);
    timer_free(connector->timer);
    g_free((char *)connector->options.host);
    g_free(connector->reason);
    g_free(connector);
}

static void end_attempt(Connector *connector, ConnectResult result, const char *reason)
{
    g_clear_pointer(&connector->stream, stream_free);
    connector->result = result;
    g_free(connector->reason);
    connector->reason = g_strdup(reason);
    timer_start(connector->timer, 0);
}

static void end_attempt_with_errno(Connector *connector, int error)
{
    bool is_ours = error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS ||
                   error == EADDRNOTAVAIL || error == ENOSPC;
    end_attempt(connector, is_ours ? CONNECT_OWN_TROUBLE : CONNECT_REFUSED, g_strerror(error));
}

static void on_writable(void *data)
{
    Connector *connector = data;
    connector->connected(CONNECT_OK, g_steal_pointer(&connector->stream), NULL, connector->data);
    connector_cancel(connector);
}

static void on_failed(const char *reason, void *data)
{
    Connector *connector = data;
    int error = stream_error(connector->stream);
    if (error)
        end_attempt_with_errno(connector, error);
    else
        end_attempt(connector, CONNECT_TLS_FAILED, reason);
}

/* The name in TLS's greeting (SNI) may not be an address, have an underscore or end in a dot.
 * Java's servers refuse the connection otherwise. */
static bool send_name(SSL *tls, const char *host)
{
    if (g_hostname_is_ip_address(host) || strchr(host, '_'))
        return true;
    g_autofree char *name = g_strndup(host, strlen(host) - (g_str_has_suffix(host, ".") ? 1 : 0));
    return SSL_set_tlsext_host_name(tls, name);
}

static void start_tls(Connector *connector)
{
    const ConnectOptions *options = &connector->options;
    SSL *tls = SSL_new(connector->tls_settings);
    if (!tls) {
        end_attempt_with_errno(connector, ENOMEM);
        return;
    }
    stream_use_tls(connector->stream, tls);
    if (options->protocols)
        SSL_set_alpn_protos(tls, (const unsigned char *)options->protocols,
                            (unsigned)strlen(options->protocols));
    if (!tls_expect_name(SSL_get0_param(tls), options->host) || !send_name(tls, options->host))
        end_attempt(connector, CONNECT_TLS_FAILED, "TLS: no certificate can be for this name");
}

static void try_next_address(Connector *connector)
{
    /* The time that is left is shared, so that one silent address does not hide the others. */
    int64_t share =
        (connector->deadline - loop_now()) / (int64_t)(connector->count - connector->tried);
    timer_start(connector->timer, MAX(share, 1));
    connector->result = CONNECT_TIMED_OUT;

    Address *address = &connector->addresses[connector->tried++];
    address_set_port(address, connector->options.port);
    if (connector->options.is_allowed && !connector->options.is_allowed(address, connector->data)) {
        connector->tried = connector->count;
        end_attempt(connector, CONNECT_NOT_ALLOWED, "the address is not allowed");
        return;
    }
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 ||
        (connect(fd, &address->any, address_length(address)) < 0 && errno != EINPROGRESS)) {
        end_attempt_with_errno(connector, errno);
        if (fd >= 0)
            close(fd);
        return;
    }
    net_tune_connection(fd);
    static const StreamHandlers handlers = { .writable = on_writable, .failed = on_failed };
    connector->stream = stream_new_connecting(fd);
    stream_set_handlers(connector->stream, &handlers, connector);
    if (connector->tls_settings)
        start_tls(connector);
}

static void on_attempt_over(void *data)
{
    Connector *connector = data;
    g_clear_pointer(&connector->stream, stream_free);
    if (connector->tried < connector->count) {
        try_next_address(connector);
        return;
    }
    connector->connected(connector->result, NULL,
                         connector->result == CONNECT_TIMED_OUT ? "timed out" : connector->reason,
                         connector->data);
    connector_cancel(connector);
}

static void on_resolved(const Resolution *resolution, void *data)
{
    Connector *connector = data;
    connector->lookup = NULL;
    if (resolution->count == 0) {
        end_attempt(connector, CONNECT_NO_ADDRESS, resolution->failure);
        return;
    }
    connector->count = MIN(resolution->count, MAX_ADDRESSES);
    memcpy(connector->addresses, resolution->addresses, connector->count * sizeof(Address));
    try_next_address(connector);
}

static void resolve(Connector *connector)
{
    Address address;
    if (connector->known.any.sa_family != AF_UNSPEC)
        on_resolved(&(Resolution){ .addresses = &connector->known, .count = 1 }, connector);
    else if (address_parse(connector->options.host, 0, &address))
        on_resolved(&(Resolution){ .addresses = &address, .count = 1 }, connector);
    else
        connector->lookup =
            resolver_lookup(connector->options.host, RESOLVE_CACHED, on_resolved, connector);
}

static void on_tls_loaded(SSL_CTX *settings, const char *failure, void *data)
{
    Connector *connector = data;
    connector->tls_request = NULL;
    if (!settings) {
        end_attempt(connector, CONNECT_OWN_TROUBLE, failure);
        return;
    }
    SSL_CTX_up_ref(settings);
    connector->tls_settings = settings;
    resolve(connector);
}

Connector *connector_start(const ConnectOptions *options, Connected connected, void *data)
{
    Connector *connector = g_new(Connector, 1);
    *connector = (Connector){
        .options = *options,
        .connected = connected,
        .data = data,
        .deadline = loop_now() + options->timeout,
        .timer = timer_new(on_attempt_over, connector),
        .result = CONNECT_TIMED_OUT,
    };
    connector->options.host = g_strdup(options->host);
    if (options->address)
        connector->known = *options->address;
    timer_start(connector->timer, options->timeout);
    if (options->tls)
        connector->tls_request = tls_context_request(options->tls, on_tls_loaded, connector);
    else
        resolve(connector);
    return connector;
}
