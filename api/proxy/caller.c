/* A connection starts undecided, and is so again after a CONNECT to a service. The first bytes
 * decide:
 *
 *   Where              HTTP/2's preface   An HTTP/1 request   Anything else
 *   the proxy's port   HTTP/2             HTTP/1              HTTP/1, which refuses it
 *   inside a CONNECT   HTTP/2             HTTP/1              a tunnel to one instance
 *
 * A `forward` port is a tunnel from the start.
 *
 * In some protocols, such as MySQL's and SMTP, the server speaks first. So if a caller stays silent
 * inside a CONNECT, an instance is connected to on trial, and whoever speaks first decides. An HTTP
 * client that has merely connected ahead of time is thus still balanced request by request. */
#include "caller.h"

#include "exchange.h"
#include "http2.h"

#include <zkside/base/tunnel.h>

#include <string.h>

#define SILENCE_BEFORE_TRIAL_MS 100

struct ProxyCaller {
    const Dispatcher *dispatcher;
    Arrival arrival;
    Destination *service; /* of its CONNECT or its `forward` port; or NULL */
    Callback closed;
    void *data;

    /* It has one of these three. */
    Stream *stream;
    ProxyConnection *connection;
    Tunnel *tunnel;

    /* Beside `stream`. */
    bool has_spoken, wants_tunnel;
    Timer *timer;
    Dispatch *dispatch;
    Stream *trial;
};

static void close_caller(void *data)
{
    ProxyCaller *caller = data;
    caller->closed(caller->data);
}

static void end_trial(void *data)
{
    ProxyCaller *caller = data;
    g_clear_pointer(&caller->timer, timer_free);
    g_clear_pointer(&caller->dispatch, dispatch_free);
    g_clear_pointer(&caller->trial, stream_free);
}

static void open_tunnel(Stream *from, Stream *to, void *data)
{
    ProxyCaller *caller = data;
    caller->connection = NULL;
    caller->tunnel = tunnel_new(from, to, close_caller, caller);
}

static void tunnel_to_trial(ProxyCaller *caller)
{
    dispatch_traffic(caller->dispatch);
    open_tunnel(g_steal_pointer(&caller->stream), g_steal_pointer(&caller->trial), caller);
    end_trial(caller);
}

static size_t on_trial_spoke(const char *bytes, size_t length, void *data)
{
    ProxyCaller *caller = data;
    /* An HTTP/2 server greets at once too, and its caller is about to send the preface. */
    if (http2_recognises_server(bytes, length))
        stream_pause(caller->trial, true);
    else
        tunnel_to_trial(caller);
    return 0;
}

static void on_trial_failed(G_GNUC_UNUSED const char *reason, void *caller)
{
    end_trial(caller);
}

static void ignore(G_GNUC_UNUSED void *data)
{
}

static void on_connected(G_GNUC_UNUSED Channel *channel, Stream *stream, void *data)
{
    static const StreamHandlers handlers = { on_trial_spoke, end_trial, ignore, on_trial_failed };
    ProxyCaller *caller = data;
    dispatch_report(caller->dispatch, TRY_REJECTED, 0);
    caller->trial = stream;
    stream_set_handlers(stream, &handlers, caller);
    if (caller->wants_tunnel)
        tunnel_to_trial(caller);
}

/* There is no way to tell a caller whose protocol is unknown, so the log is told. */
static void on_refused(const Refusal *refusal, void *data)
{
    static LogLimit log_limit;
    ProxyCaller *caller = data;
    if (!caller->wants_tunnel) {
        end_trial(caller);
        return;
    }
    log_limited(&log_limit, LOG_LEVEL_WARNING, "proxy: closing a connection: %s", refusal->detail);
    dispatch_traffic(caller->dispatch)->errors++;
    stream_reset(g_steal_pointer(&caller->stream));
    close_caller(caller);
}

/* May free the caller. */
static void find_instance(void *data)
{
    static const DispatchEvents events = { on_connected, on_refused };
    ProxyCaller *caller = data;
    g_clear_pointer(&caller->timer, timer_free);
    caller->dispatch =
        dispatch_new(caller->dispatcher, caller->service, PROTOCOL_TCP, false, &events, caller);
    dispatch_start(caller->dispatch);
}

/* May free the caller. */
static void become_tunnel(ProxyCaller *caller)
{
    caller->wants_tunnel = true;
    stream_pause(caller->stream, true);
    if (caller->trial)
        tunnel_to_trial(caller);
    else if (!caller->dispatch)
        find_instance(caller);
}

static void await_first_bytes(ProxyCaller *caller, Stream *stream);

static void on_connect(Stream *stream, const Destination *service, void *data)
{
    ProxyCaller *caller = data;
    caller->connection = NULL;
    caller->arrival.connected = caller->service = g_new(Destination, 1);
    destination_copy(caller->service, service);
    await_first_bytes(caller, stream);
    caller->timer = timer_new(find_instance, caller);
    timer_start(caller->timer, SILENCE_BEFORE_TRIAL_MS);
}

static void on_request(Channel *channel, Head *request, void *data)
{
    static const ExchangeEvents events = { open_tunnel, on_connect };
    ProxyCaller *caller = data;
    exchange_start(caller->dispatcher, &caller->arrival, channel, request, &events, caller);
}

static void on_connection_closed(void *data)
{
    ProxyCaller *caller = data;
    caller->connection = NULL;
    close_caller(caller);
}

static size_t on_first_bytes(const char *bytes, size_t length, void *data)
{
    static const ConnectionEvents events = { .request = on_request,
                                             .closed = on_connection_closed };
    ProxyCaller *caller = data;
    bool had_spoken = caller->has_spoken;
    caller->has_spoken = true;
    Guess http2 = http2_recognises_client(bytes, length), http1 = GUESS_UNDECIDED;
    if (http2 == GUESS_NO)
        http1 = caller->service ? http1_recognises(bytes, length) : GUESS_YES;

    if (http2 == GUESS_YES || http1 == GUESS_YES) {
        end_trial(caller);
        caller->connection = (http2 == GUESS_YES ? http2_from_caller : http1_from_caller)(
            g_steal_pointer(&caller->stream), &events, caller);
    } else if (http1 == GUESS_NO) {
        become_tunnel(caller);
    } else if (!had_spoken) {
        end_trial(caller);
        caller->timer = timer_new(close_caller, caller);
        timer_start(caller->timer, HEAD_TIMEOUT_MS);
    }
    return 0;
}

static void on_ended(void *data)
{
    ProxyCaller *caller = data;
    if (caller->service && caller->has_spoken)
        become_tunnel(caller);
    else
        close_caller(caller);
}

static void on_failed(G_GNUC_UNUSED const char *reason, void *caller)
{
    close_caller(caller);
}

static void await_first_bytes(ProxyCaller *caller, Stream *stream)
{
    static const StreamHandlers handlers = { on_first_bytes, on_ended, ignore, on_failed };
    caller->stream = stream;
    caller->has_spoken = false;
    stream_set_handlers(stream, &handlers, caller);
}

static void forward(ProxyCaller *caller, const char *service)
{
    caller->service = g_new(Destination, 1);
    *caller->service = (Destination){ .is_service = true, .is_exact = true };
    g_strlcpy(caller->service->name, service, sizeof caller->service->name);
    caller->wants_tunnel = true;
    stream_pause(caller->stream, true);
    caller->timer = timer_new(find_instance, caller);
    timer_start(caller->timer, 0);
}

ProxyCaller *proxy_caller_new(const Dispatcher *dispatcher, int fd, const CallerOptions *options,
                              Callback closed, void *data)
{
    ProxyCaller *caller = g_new(ProxyCaller, 1);
    *caller = (ProxyCaller){
        .dispatcher = dispatcher,
        .arrival = { .port = options->port, .caller_is_remote = options->is_remote },
        .closed = closed,
        .data = data,
    };
    Address own;
    if (options->is_remote && getsockname(fd, &own.any, &(socklen_t){ sizeof own }) == 0)
        caller->arrival.own_address = address_host(&own);
    await_first_bytes(caller, stream_new_accepted(fd));
    if (options->forward_to)
        forward(caller, options->forward_to);
    return caller;
}

void proxy_caller_free(ProxyCaller *caller)
{
    end_trial(caller);
    stream_free(caller->stream);
    if (caller->connection)
        caller->connection->operations->free(caller->connection);
    g_clear_pointer(&caller->tunnel, tunnel_free);
    if (caller->service)
        destination_clear(caller->service);
    g_free(caller->service);
    g_free((char *)caller->arrival.own_address);
    g_free(caller);
}

bool proxy_caller_is_idle(const ProxyCaller *caller)
{
    if (caller->connection)
        return caller->connection->operations->is_idle(caller->connection);
    return caller->stream && !caller->has_spoken && !caller->wants_tunnel;
}

void proxy_caller_stop(ProxyCaller *caller)
{
    if (caller->connection)
        caller->connection->operations->stop(caller->connection);
}
