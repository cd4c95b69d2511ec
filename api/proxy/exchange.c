/* Both bodies stream, each at the pace of its reader: when one channel is full the other is paused.
 * The request's head is kept to the end, and the start of its body until there is a response, so
 * that it can be sent again:
 *
 *   What went wrong                                    Sent again
 *   no connection, or the server says it did nothing   always
 *   a reset, or a 502, 503 or 504                      GET, HEAD and OPTIONS
 *   anything after the caller has had part of it       never */
#include "exchange.h"

#include <string.h>

#define MAX_KEPT_BODY (64 * 1024)
#define MAX_INFORMATIONAL 1000

/* One of the two channels, as the source of a body. */
typedef struct {
    Channel *channel;
    bool paused;
    bool ended;
} Side;

typedef struct {
    const Dispatcher *dispatcher;
    const ExchangeEvents *events;
    void *data;
    Destination destination;
    Dispatch *dispatch;
    Side caller, instance;
    Head *request, *trailers;
    GString *body; /* what no instance has been sent yet, or another may need; or NULL */
    bool keeps_body, repeatable, grpc, half_closed;
    unsigned informational; /* responses so far */
    unsigned status;        /* of the final response, once it has been sent */
    bool broken_off;
    int64_t began_at_us;
} Exchange;

static void set_paused(Side *side, bool paused)
{
    if (side->paused == paused)
        return;
    side->paused = paused;
    side->channel->operations->pause(side->channel, paused);
}

static void release(Side *side)
{
    Channel *channel = side->channel;
    *side = (Side){ 0 };
    if (channel)
        channel->operations->release(channel);
}

static void drop_body(Exchange *exchange)
{
    exchange->keeps_body = false;
    if (exchange->body)
        g_string_free(g_steal_pointer(&exchange->body), true);
}

static void exchange_free(Exchange *exchange)
{
    release(&exchange->instance);
    release(&exchange->caller);
    g_clear_pointer(&exchange->dispatch, dispatch_free);
    destination_clear(&exchange->destination);
    drop_body(exchange);
    head_free(exchange->request);
    head_free(exchange->trailers);
    g_free(exchange);
}

static ServiceTraffic *traffic_of(Exchange *exchange)
{
    if (exchange->dispatch)
        return dispatch_traffic(exchange->dispatch);
    return proxy_traffic_of(exchange->dispatcher->agent->proxy_traffic, NULL);
}

static void log_access(const Exchange *exchange)
{
    const Head *request = exchange->request;
    const char *target = head_text(request, request->target);
    const char *endpoint = exchange->dispatch ? dispatch_endpoint(exchange->dispatch) : NULL;
    /* Without the query, which often holds secrets. */
    log_info("proxy: %s %s %.*s status=%u instance=%s retries=%u ms=%.1f%s",
             *exchange->destination.name ? exchange->destination.name : "-",
             request->method.length ? head_text(request, request->method) : "-",
             (int)MIN(strcspn(target, "?"), 1000), target, exchange->status, endpoint ?: "-",
             exchange->dispatch ? dispatch_retries(exchange->dispatch) : 0,
             (double)(loop_now_us() - exchange->began_at_us) / 1000,
             exchange->broken_off ? " broken_off" : "");
}

/* Counts, logs and frees the exchange. */
static void finish(Exchange *exchange)
{
    ServiceTraffic *traffic = traffic_of(exchange);
    if (!exchange->dispatch)
        service_traffic_add_request(traffic);
    if (exchange->status >= 500 || exchange->broken_off)
        traffic->errors++;
    if (exchange->dispatcher->agent->config->proxy.access_log)
        log_access(exchange);
    exchange_free(exchange);
}

/* Ends the exchange. A response that has begun is broken off, so that it cannot pass for whole. */
static void refuse(const Refusal *refusal, void *data)
{
    Exchange *exchange = data;
    Channel *caller = exchange->caller.channel;
    if (exchange->status == 0 && !(exchange->grpc && caller->reset_code)) {
        exchange->status = refusal_send(refusal, caller, exchange->grpc);
    } else {
        exchange->broken_off = true;
        if (exchange->grpc && !caller->reset_code)
            refusal_send_trailers(refusal, caller);
    }
    finish(exchange);
}

static void send_body(Side *from, Channel *to, const char *bytes, size_t length)
{
    to->operations->send_body(to, bytes, length);
    if (to->operations->is_full(to))
        set_paused(from, true);
}

static void resume_if_room(Side *from, const Channel *to)
{
    if (from->paused && to && !to->operations->is_full(to))
        set_paused(from, false);
}

/* Upgrades and CONNECT */

static Stream *take_stream(Side *side)
{
    Channel *channel = g_steal_pointer(&side->channel);
    return channel->operations->take_stream(channel);
}

static Stream *accept_connect(Exchange *exchange)
{
    static const char established[] = "HTTP/1.1 200 Connection established\r\n\r\n";
    exchange->status = 200;
    Stream *stream = take_stream(&exchange->caller);
    stream_write(stream, established, sizeof established - 1);
    return stream;
}

/* The response */

/* True if the request is on its way again, in which case the exchange may have ended. */
static bool retry(Exchange *exchange, RetryCause cause)
{
    if (!exchange->keeps_body || exchange->half_closed ||
        !dispatch_retry(exchange->dispatch, cause))
        return false;
    release(&exchange->instance);
    dispatch_start(exchange->dispatch);
    return true;
}

static TryOutcome judge(const Head *response)
{
    const char *grpc_status = head_value(response, FIELD_GRPC_STATUS) ?: "0";
    if ((response->status >= 502 && response->status <= 504) || strcmp(grpc_status, "14") == 0)
        return TRY_UNAVAILABLE;
    return response->status < 400 && strcmp(grpc_status, "0") == 0 ? TRY_SUCCEEDED : TRY_REJECTED;
}

static void name_instance(Exchange *exchange, Head *response)
{
    if (!exchange->destination.is_service)
        return;
    /* An instance that is itself a gateway may have passed on the name of its own callee. */
    for (unsigned i = 0; head_field(response, FIELD_ZKSIDE_INSTANCE) && i < response->count; i++) {
        if (response->fields[i].kind == FIELD_ZKSIDE_INSTANCE)
            response->fields[i].dropped = true;
    }
    head_add(response, "Zkside-Instance", dispatch_endpoint(exchange->dispatch));
}

static void on_instance_failed(ChannelFailure failure, const char *reason, void *data)
{
    Exchange *exchange = data;
    /* The response is whole, and the instance did not want the rest of the request. */
    if (exchange->instance.ended) {
        finish(exchange);
        return;
    }
    /* What follows a caller's leaving, or an old connection's end, says nothing of the instance. */
    bool is_verdict =
        (failure == CHANNEL_BROKEN || failure == CHANNEL_MALFORMED) && !exchange->half_closed;
    dispatch_report(exchange->dispatch, is_verdict ? TRY_RESET : TRY_ABANDONED, 0);
    bool is_of_connection = failure == CHANNEL_UNPROCESSED || failure == CHANNEL_STALE;
    if ((exchange->repeatable || failure == CHANNEL_UNPROCESSED) &&
        retry(exchange, is_of_connection ? RETRY_NEW_CONNECTION : RETRY_FAILED))
        return;

    /* A gRPC caller reads a meaning into the code, such as that its deadline has passed. */
    exchange->caller.channel->reset_code = exchange->instance.channel->reset_code;
    g_auto(Refusal) refusal = { 0 };
    refusal_set(&refusal, failure == CHANNEL_MALFORMED ? REFUSAL_BAD_RESPONSE : REFUSAL_TERMINATED,
                "no whole response came from %s for \"%s\": %s",
                dispatch_endpoint(exchange->dispatch), exchange->destination.name, reason);
    refuse(&refusal, exchange);
}

static void on_response_head(Head *head, void *data)
{
    g_autoptr(Head) response = head;
    Exchange *exchange = data;
    if (response->status == 101 &&
        !(exchange->request->upgrade && response->upgrade && exchange->caller.ended)) {
        on_instance_failed(CHANNEL_MALFORMED, "it switched protocols unasked", exchange);
        return;
    }
    if (response->status >= 200 || response->status == 101) {
        TryOutcome outcome = judge(response);
        dispatch_report(exchange->dispatch, outcome, response->status);
        if (outcome == TRY_UNAVAILABLE && exchange->repeatable && retry(exchange, RETRY_FAILED))
            return;
        exchange->status = response->status;
        if (outcome == TRY_UNAVAILABLE && response->status < 500)
            traffic_of(exchange)->errors++;
        drop_body(exchange);
        service_traffic_add_latency(traffic_of(exchange), loop_now_us() - exchange->began_at_us);
        destination_rewrite_location(&exchange->destination, exchange->request, response);
        name_instance(exchange, response);
        exchange->instance.channel->sink = exchange->caller.channel;
    }
    Channel *caller = exchange->caller.channel;
    caller->operations->send_head(caller, response);
    if (response->status < 200 && ++exchange->informational > MAX_INFORMATIONAL)
        on_instance_failed(CHANNEL_MALFORMED, "it sends informational responses without end",
                           exchange);
}

static void on_response_body(const char *bytes, size_t length, void *data)
{
    Exchange *exchange = data;
    send_body(&exchange->instance, exchange->caller.channel, bytes, length);
}

static void on_response_end(const Head *trailers, void *data)
{
    Exchange *exchange = data;
    if (exchange->status == 101) {
        Stream *instance = take_stream(&exchange->instance);
        exchange->events->tunnel(take_stream(&exchange->caller), instance, exchange->data);
        finish(exchange);
        return;
    }
    Channel *caller = exchange->caller.channel;
    caller->operations->send_end(caller, trailers);
    exchange->instance.ended = true;
    /* An instance may answer early and read on, except in gRPC, where the status ends the call. */
    if (exchange->caller.ended || exchange->grpc)
        finish(exchange);
    else
        set_paused(&exchange->instance, false);
}

static void on_instance_drained(void *data)
{
    Exchange *exchange = data;
    resume_if_room(&exchange->caller, exchange->instance.channel);
}

/* The request */

static void end_request(Exchange *exchange, Channel *instance)
{
    instance->operations->send_end(instance, exchange->trailers);
    if (exchange->half_closed)
        instance->operations->half_close(instance);
}

static void send_request(Exchange *exchange, Channel *instance)
{
    static const ChannelEvents events = { .head = on_response_head,
                                          .body = on_response_body,
                                          .end = on_response_end,
                                          .drained = on_instance_drained,
                                          .failed = on_instance_failed };
    instance->events = &events;
    instance->data = exchange;
    exchange->instance.channel = instance;

    Head *request = exchange->request;
    const Destination *destination = &exchange->destination;
    if (destination->is_service)
        head_set(request, &request->authority, dispatch_endpoint(exchange->dispatch));
    else
        request->authority = destination->authority;
    request->secure = dispatch_is_secure(exchange->dispatch);
    instance->operations->send_head(instance, request);
    if (exchange->body)
        instance->operations->send_body(instance, exchange->body->str, exchange->body->len);
    if (exchange->caller.ended)
        end_request(exchange, instance);
    /* Only an HTTP/2 server can say that it has not acted on a request that it was sent. */
    if (!exchange->repeatable && request->version != HTTP_2)
        drop_body(exchange);
    resume_if_room(&exchange->caller, instance);
}

static void on_connected(Channel *channel, Stream *stream, void *data)
{
    Exchange *exchange = data;
    if (channel) {
        send_request(exchange, channel);
        return;
    }
    exchange->events->tunnel(accept_connect(exchange), stream, exchange->data);
    finish(exchange);
}

static void on_request_body(const char *bytes, size_t length, void *data)
{
    Exchange *exchange = data;
    Channel *instance = exchange->instance.channel;
    if (instance && (exchange->body ? exchange->body->len : 0) + length > MAX_KEPT_BODY)
        drop_body(exchange);
    if (exchange->keeps_body)
        exchange->body = g_string_append_len(exchange->body ?: g_string_sized_new(length), bytes,
                                             (gssize)length);
    if (instance)
        send_body(&exchange->caller, instance, bytes, length);
    else
        set_paused(&exchange->caller, true);
}

static void start_dispatch(Exchange *exchange, Protocol protocol)
{
    static const DispatchEvents events = { on_connected, refuse };
    exchange->dispatch = dispatch_new(exchange->dispatcher, &exchange->destination, protocol,
                                      exchange->repeatable, &events, exchange);
    dispatch_start(exchange->dispatch);
}

/* A CONNECT to a service chooses no instance yet, since what it carries may be many requests. */
static void start_connect(Exchange *exchange)
{
    g_auto(Refusal) refusal = { 0 };
    if (!exchange->destination.is_service) {
        start_dispatch(exchange, PROTOCOL_TCP);
    } else if (dispatcher_may_know(exchange->dispatcher, &exchange->destination, &refusal)) {
        exchange->events->connect(accept_connect(exchange), &exchange->destination, exchange->data);
        exchange_free(exchange);
    } else {
        refuse(&refusal, exchange);
    }
}

static void on_request_end(const Head *trailers, void *data)
{
    Exchange *exchange = data;
    exchange->caller.ended = true;
    if (!exchange->dispatch) {
        start_connect(exchange);
        return;
    }
    exchange->trailers = trailers ? head_copy_fields(trailers) : NULL;
    /* Nothing more can pile up, and a paused connection would not show that the caller has left. */
    set_paused(&exchange->caller, false);
    if (exchange->instance.channel)
        end_request(exchange, exchange->instance.channel);
    if (exchange->instance.ended)
        finish(exchange);
}

static void on_caller_drained(void *data)
{
    Exchange *exchange = data;
    resume_if_room(&exchange->instance, exchange->caller.channel);
}

/* It may have left, or may be waiting for the answer. The instance is shown what a direct call
 * would have shown it, and decides. */
static void on_caller_half_closed(void *data)
{
    Exchange *exchange = data;
    Channel *instance = exchange->instance.channel;
    exchange->half_closed = true;
    if (instance)
        instance->operations->half_close(instance);
}

static void on_caller_failed(ChannelFailure failure, const char *reason, void *data)
{
    Exchange *exchange = data;
    if (exchange->instance.channel)
        exchange->instance.channel->reset_code = exchange->caller.channel->reset_code;
    exchange->broken_off = failure == CHANNEL_STALLED;
    if (failure != CHANNEL_MALFORMED || exchange->instance.ended) {
        finish(exchange);
        return;
    }
    g_auto(Refusal) refusal = { 0 };
    refusal_set(&refusal, REFUSAL_MALFORMED, "the request cannot be passed on: %s", reason);
    refuse(&refusal, exchange);
}

/* An instance is spoken to as the caller speaks, since a direct call would have been. */
static Protocol protocol_for(const Exchange *exchange)
{
    if (exchange->request->version != HTTP_2)
        return PROTOCOL_HTTP_1;
    return exchange->grpc ? PROTOCOL_HTTP_2 : PROTOCOL_HTTP_2_OR_1;
}

void exchange_start(const Dispatcher *dispatcher, const Arrival *arrival, Channel *caller,
                    Head *request, const ExchangeEvents *events, void *data)
{
    static const ChannelEvents caller_events = { .body = on_request_body,
                                                 .end = on_request_end,
                                                 .drained = on_caller_drained,
                                                 .half_closed = on_caller_half_closed,
                                                 .failed = on_caller_failed };
    Exchange *exchange = g_new(Exchange, 1);
    *exchange = (Exchange){
        .dispatcher = dispatcher,
        .events = events,
        .data = data,
        .caller.channel = caller,
        .request = request,
        .keeps_body = true,
        .repeatable = head_method_is(request, "GET") || head_method_is(request, "HEAD") ||
                      head_method_is(request, "OPTIONS"),
        .grpc = head_is_grpc(request),
        .began_at_us = loop_now_us(),
    };
    caller->events = &caller_events;
    caller->data = exchange;

    g_auto(Refusal) refusal = { 0 };
    if (!destination_find(&exchange->destination, request, arrival,
                          &dispatcher->agent->config->proxy, &refusal))
        refuse(&refusal, exchange);
    else if (!head_method_is(request, "CONNECT"))
        start_dispatch(exchange, protocol_for(exchange));
}
