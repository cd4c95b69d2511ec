/* An HTTP/1 connection is opened for one request, and afterwards rests in its origin's `idle`. The
 * one that has rested least is taken first, so that the others expire. HTTP/2 connections are
 * shared: requests wait together for one to open, and a further one is opened only when those that
 * exist are full. */
#include "pool.h"

#include "http2.h"

#include <zkside/base/duration.h>

#include <string.h>

#define SWEEP_INTERVAL 250
/* A server that ends the connection as it restarts looks like one that speaks no HTTP/2. */
#define TRY_HTTP2_AGAIN_AFTER SECONDS(10)

struct Pool {
    GHashTable *origins; /* OriginName → Origin */
    GQueue upstreams;    /* all of them */
    size_t idle_count, max_idle;
    Timer *sweeper;
    TlsContext *tls;
    IsOwnAddress is_own;
    void *data;
};

/* One connection to an origin. */
typedef struct {
    Origin *origin;
    Protocol protocol;
    Connector *connector;
    ProxyConnection *connection;
    Timer *greeting;      /* bounds the wait for an HTTP/2 server's settings */
    PoolRequest *request; /* the one that it is opened for, unless it is shared */
    GList pool_link;
    GList link; /* in `idle` or `shared`, while `link.data` is set */
    int64_t idle_since;
} Upstream;

struct Origin {
    OriginName name;
    char *endpoint;
    Pool *pool;
    unsigned users;
    GQueue idle, shared; /* Upstream */
    Upstream *opening;   /* the next shared one */
    GQueue waiting;      /* PoolRequest, for that */
    int64_t lacks_http2_until;
};

struct PoolRequest {
    Origin *origin;
    Protocol protocol;
    PoolDone done;
    void *data;
    Upstream *upstream; /* its own; NULL while it is in `waiting` */
    GList link;
};

static void open_for(PoolRequest *request);

static bool lacks_http2(const Origin *origin)
{
    return loop_now() < origin->lacks_http2_until;
}

static void leave_queue(Upstream *upstream)
{
    Origin *origin = upstream->origin;
    if (!upstream->link.data)
        return;
    upstream->link.data = NULL;
    if (upstream->protocol == PROTOCOL_HTTP_2) {
        g_queue_unlink(&origin->shared, &upstream->link);
    } else {
        g_queue_unlink(&origin->idle, &upstream->link);
        origin->pool->idle_count--;
    }
}

static void upstream_free(Upstream *upstream)
{
    Origin *origin = upstream->origin;
    leave_queue(upstream);
    if (origin->opening == upstream)
        origin->opening = NULL;
    g_queue_unlink(&origin->pool->upstreams, &upstream->pool_link);
    g_clear_pointer(&upstream->connector, connector_cancel);
    if (upstream->connection)
        upstream->connection->operations->free(upstream->connection);
    timer_free(upstream->greeting);
    origin_release(origin);
    g_free(upstream);
}

static void answer(PoolRequest *request, PoolReply reply)
{
    request->done(&reply, request->data);
    g_free(request);
}

static PoolRequest *next_waiting(Origin *origin)
{
    GList *link = g_queue_pop_head_link(&origin->waiting);
    return link ? link->data : NULL;
}

/* Those that an answer adds to the queue are left for the next connection. */
static void fail_opening(Upstream *upstream, ConnectResult result, const char *reason)
{
    Origin *origin = upstream->origin;
    PoolRequest *request = upstream->request;
    unsigned count = origin->opening == upstream ? origin->waiting.length : 0;
    upstream_free(upstream);
    const PoolReply failure = { .result = result, .reason = reason };
    if (request)
        answer(request, failure);
    for (; count > 0 && (request = next_waiting(origin)); count--) {
        if (request->protocol == PROTOCOL_HTTP_2_OR_1 && lacks_http2(origin))
            open_for(request);
        else
            answer(request, failure);
    }
}

static Channel *open_channel(Upstream *upstream, bool check)
{
    return upstream->connection->operations->open_channel(upstream->connection, check);
}

static void share(Upstream *upstream)
{
    Origin *origin = upstream->origin;
    g_clear_pointer(&upstream->greeting, timer_free);
    origin->opening = NULL;
    origin->lacks_http2_until = 0;
    g_queue_push_head_link(&origin->shared, &upstream->link);
    bool has_served = false;
    for (unsigned count = origin->waiting.length; count > 0 && origin->waiting.head; count--) {
        PoolRequest *request = next_waiting(origin);
        Channel *channel = open_channel(upstream, false);
        if (channel)
            answer(request, (PoolReply){ .channel = channel });
        else if (has_served)
            open_for(request);
        else
            answer(request, (PoolReply){ CONNECT_REFUSED, "it accepts no HTTP/2 stream" });
        has_served = has_served || channel;
    }
}

static void on_available(void *data)
{
    Upstream *upstream = data;
    Origin *origin = upstream->origin;
    upstream->link.data = upstream;
    upstream->idle_since = loop_now();
    if (upstream->protocol == PROTOCOL_HTTP_2) {
        share(upstream);
        return;
    }
    g_queue_push_head_link(&origin->idle, &upstream->link);
    if (++origin->pool->idle_count > origin->pool->max_idle)
        timer_start(origin->pool->sweeper, 0);
}

static void on_closed(void *data)
{
    Upstream *upstream = data;
    upstream->connection = NULL;
    if (upstream->origin->opening != upstream) {
        upstream_free(upstream);
        return;
    }
    upstream->origin->lacks_http2_until = loop_now() + TRY_HTTP2_AGAIN_AFTER;
    fail_opening(upstream, CONNECT_REFUSED, "it does not answer in HTTP/2");
}

static void on_greeting_late(void *upstream)
{
    fail_opening(upstream, CONNECT_TIMED_OUT, "timed out");
}

static void on_connected(ConnectResult result, Stream *stream, const char *reason, void *data)
{
    static const ConnectionEvents events = { .available = on_available, .closed = on_closed };
    Upstream *upstream = data;
    upstream->connector = NULL;
    if (!stream) {
        /* A TLS server may turn the offer of HTTP/2 down by ending the handshake. */
        if (result == CONNECT_TLS_FAILED && upstream->protocol == PROTOCOL_HTTP_2)
            upstream->origin->lacks_http2_until = loop_now() + TRY_HTTP2_AGAIN_AFTER;
        fail_opening(upstream, result, reason);
    } else if (upstream->protocol == PROTOCOL_HTTP_2) {
        upstream->connection = http2_to_instance(stream, &events, upstream);
        upstream->greeting = timer_new(on_greeting_late, upstream);
        timer_start(upstream->greeting, POOL_CONNECT_TIMEOUT_MS);
    } else if (upstream->protocol == PROTOCOL_HTTP_1) {
        upstream->connection = http1_to_instance(stream, &events, upstream);
        Channel *channel = open_channel(upstream, false);
        answer(g_steal_pointer(&upstream->request), (PoolReply){ .channel = channel });
    } else {
        PoolRequest *request = upstream->request;
        upstream_free(upstream);
        answer(request, (PoolReply){ .stream = stream });
    }
}

static bool is_allowed(const Address *address, void *data)
{
    const Origin *origin = ((Upstream *)data)->origin;
    return !origin->pool->is_own(address, origin->pool->data) &&
           !(origin->name.off_loopback &&
             (address_is_loopback(address) || address_is_wildcard(address)));
}

static Upstream *upstream_new(Origin *origin, Protocol protocol)
{
    Pool *pool = origin->pool;
    Upstream *upstream = g_new(Upstream, 1);
    *upstream = (Upstream){ .origin = origin, .protocol = protocol, .pool_link.data = upstream };
    origin->users++;
    g_queue_push_tail_link(&pool->upstreams, &upstream->pool_link);
    const ConnectOptions options = {
        .host = origin->name.host,
        .port = origin->name.port,
        .timeout = POOL_CONNECT_TIMEOUT_MS,
        .tls = origin->name.secure ? pool->tls : NULL,
        .protocols = protocol == PROTOCOL_HTTP_2 ? "\2h2" : "\10http/1.1",
        .is_allowed = is_allowed,
    };
    upstream->connector = connector_start(&options, on_connected, upstream);
    return upstream;
}

static Protocol spoken_protocol(const Origin *origin, Protocol wanted)
{
    if (wanted != PROTOCOL_HTTP_2_OR_1)
        return wanted;
    return lacks_http2(origin) ? PROTOCOL_HTTP_1 : PROTOCOL_HTTP_2;
}

static void open_for(PoolRequest *request)
{
    Origin *origin = request->origin;
    Protocol protocol = spoken_protocol(origin, request->protocol);
    if (protocol != PROTOCOL_HTTP_2) {
        request->upstream = upstream_new(origin, protocol);
        request->upstream->request = request;
        return;
    }
    g_queue_push_tail_link(&origin->waiting, &request->link);
    if (!origin->opening)
        origin->opening = upstream_new(origin, protocol);
}

PoolRequest *origin_connect(Origin *origin, Protocol protocol, PoolDone done, void *data)
{
    PoolRequest *request = g_new(PoolRequest, 1);
    *request = (PoolRequest){ origin, protocol, done, data, .link.data = request };
    open_for(request);
    return request;
}

void pool_request_cancel(PoolRequest *request)
{
    if (request->upstream)
        upstream_free(request->upstream);
    else
        g_queue_unlink(&request->origin->waiting, &request->link);
    g_free(request);
}

static bool has_expired(const Upstream *upstream, int64_t now)
{
    return now - upstream->idle_since >= upstream->connection->idle_limit;
}

Channel *origin_reuse(Origin *origin, Protocol protocol, bool check)
{
    protocol = spoken_protocol(origin, protocol);
    if (protocol == PROTOCOL_TCP)
        return NULL;
    int64_t now = loop_now();
    GList *next = protocol == PROTOCOL_HTTP_2 ? origin->shared.head : origin->idle.head;
    while (next) {
        Upstream *upstream = next->data;
        next = next->next;
        if (protocol == PROTOCOL_HTTP_1 && has_expired(upstream, now))
            return NULL;
        /* One that is unusable stays where it is. It is about to notice that it has been closed. */
        Channel *channel = open_channel(upstream, check);
        if (!channel)
            continue;
        upstream->idle_since = now;
        if (protocol == PROTOCOL_HTTP_1)
            leave_queue(upstream);
        return channel;
    }
    return NULL;
}

/* Returns whether the origin can be forgotten. */
static int sweep_origin(G_GNUC_UNUSED void *name, void *value, void *clock)
{
    Origin *origin = value;
    Pool *pool = origin->pool;
    int64_t now = *(int64_t *)clock;
    while (origin->idle.tail &&
           (has_expired(origin->idle.tail->data, now) || pool->idle_count > pool->max_idle * 7 / 8))
        upstream_free(origin->idle.tail->data);
    for (GList *next = origin->shared.head; next;) {
        Upstream *upstream = next->data;
        next = next->next;
        if (!upstream->connection->operations->is_idle(upstream->connection))
            upstream->idle_since = now;
        else if (has_expired(upstream, now))
            upstream_free(upstream);
    }
    return origin->users == 0 && !lacks_http2(origin);
}

static void sweep(void *data)
{
    Pool *pool = data;
    int64_t now = loop_now();
    g_hash_table_foreach_remove(pool->origins, sweep_origin, &now);
    if (g_hash_table_size(pool->origins) > 0)
        timer_start(pool->sweeper, SWEEP_INTERVAL);
}

static unsigned hash_name(const void *key)
{
    const OriginName *name = key;
    return g_str_hash(name->host) * 31 + name->port;
}

static int is_same_name(const void *left, const void *right)
{
    const OriginName *a = left, *b = right;
    return a->port == b->port && a->secure == b->secure && a->off_loopback == b->off_loopback &&
           strcmp(a->host, b->host) == 0;
}

static void origin_free(void *data)
{
    Origin *origin = data;
    g_free((char *)origin->name.host);
    g_free(origin->endpoint);
    g_free(origin);
}

Origin *pool_origin(Pool *pool, const OriginName *name)
{
    Origin *origin = g_hash_table_lookup(pool->origins, name);
    if (!origin) {
        origin = g_new(Origin, 1);
        *origin =
            (Origin){ .name = *name, .endpoint = net_join(name->host, name->port), .pool = pool };
        origin->name.host = g_strdup(name->host);
        g_hash_table_insert(pool->origins, &origin->name, origin);
        timer_ensure(pool->sweeper, SWEEP_INTERVAL);
    }
    origin->users++;
    return origin;
}

void origin_release(Origin *origin)
{
    origin->users--;
}

const char *origin_endpoint(const Origin *origin)
{
    return origin->endpoint;
}

Pool *pool_new(const TlsFiles *tls_files, size_t max_idle, IsOwnAddress is_own, void *data)
{
    Pool *pool = g_new(Pool, 1);
    *pool = (Pool){
        .origins = g_hash_table_new_full(hash_name, is_same_name, NULL, origin_free),
        .max_idle = max_idle,
        .sweeper = timer_new(sweep, pool),
        .tls = tls_context_acquire(tls_files),
        .is_own = is_own,
        .data = data,
    };
    return pool;
}

void pool_free(Pool *pool)
{
    while (pool->upstreams.head)
        upstream_free(pool->upstreams.head->data);
    g_hash_table_unref(pool->origins);
    timer_free(pool->sweeper);
    tls_context_release(pool->tls);
    g_free(pool);
}
