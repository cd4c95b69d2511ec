#include "dispatch.h"

#include <zkside/base/error.h>

#include <string.h>

/* Longer than a look-up waits, since an unchanged program will not ask again. */
#define LOAD_WAIT SECONDS(5)
#define MAX_UNDER_WAY 16384

struct Dispatch {
    const Dispatcher *dispatcher;
    const Destination *destination;
    Protocol protocol;
    bool repeatable;
    const DispatchEvents *events;
    void *data;

    Instance *instance; /* NULL for a host that is passed through */
    Origin *origin;     /* NULL until one has been chosen */
    bool secure;
    ProxyTry try; /* under way while `called` is set */
    PoolRequest *connecting;

    GPtrArray *tried; /* ids; or NULL */
    unsigned retries;
    bool wants_new_connection;
    ServiceTraffic *traffic;

    /* While the service is being loaded. */
    Subscription *changes;
    Timer *load_timer;
};

Dispatch *dispatch_new(const Dispatcher *dispatcher, const Destination *destination,
                       Protocol protocol, bool repeatable, const DispatchEvents *events, void *data)
{
    Dispatch *dispatch = g_new(Dispatch, 1);
    *dispatch = (Dispatch){ dispatcher, destination, protocol, repeatable, events, data };
    dispatcher->agent->proxy_traffic->under_way++;
    return dispatch;
}

void dispatch_report(Dispatch *dispatch, TryOutcome outcome, unsigned status)
{
    if (!dispatch->try.called)
        return;
    Agent *agent = dispatch->dispatcher->agent;
    balancer_end_try(agent->balancer, dispatch->instance, &dispatch->try, outcome);
    bool failed = status >= 500 || outcome == TRY_UNAVAILABLE || outcome == TRY_RESET ||
                  outcome == TRY_UNREACHABLE;
    proxy_traffic_add_try(agent->proxy_traffic, dispatch->instance, failed);
    dispatch->try.called = NULL;
}

static void stop_waiting(Dispatch *dispatch)
{
    g_clear_pointer(&dispatch->changes, subscription_free);
    g_clear_pointer(&dispatch->load_timer, timer_free);
}

void dispatch_free(Dispatch *dispatch)
{
    dispatch_report(dispatch, TRY_ABANDONED, 0);
    stop_waiting(dispatch);
    g_clear_pointer(&dispatch->connecting, pool_request_cancel);
    g_clear_pointer(&dispatch->origin, origin_release);
    g_clear_pointer(&dispatch->tried, g_ptr_array_unref);
    instance_unref(dispatch->instance);
    dispatch->dispatcher->agent->proxy_traffic->under_way--;
    g_free(dispatch);
}

static void count_request(Dispatch *dispatch, const char *service)
{
    if (dispatch->traffic)
        return;
    dispatch->traffic = proxy_traffic_of(dispatch->dispatcher->agent->proxy_traffic, service);
    service_traffic_add_request(dispatch->traffic);
}

ServiceTraffic *dispatch_traffic(Dispatch *dispatch)
{
    count_request(dispatch, NULL);
    return dispatch->traffic;
}

static void aim_at(Dispatch *dispatch, const Instance *instance)
{
    const Destination *destination = dispatch->destination;
    bool is_http = dispatch->protocol != PROTOCOL_TCP;
    OriginName name = { destination->name, destination->port, destination->secure,
                        destination->caller_is_remote };
    if (instance)
        name =
            (OriginName){ instance->host, is_http ? instance_http_port(instance) : instance->port,
                          is_http && (instance->secure || destination->secure) };
    Origin *origin = pool_origin(dispatch->dispatcher->pool, &name);
    g_clear_pointer(&dispatch->origin, origin_release);
    g_clear_pointer(&dispatch->instance, instance_unref);
    dispatch->origin = origin;
    dispatch->secure = name.secure;
    dispatch->instance = instance ? instance_ref((Instance *)instance) : NULL;
}

static Query query_for(const Dispatch *dispatch, const char *service)
{
    const Destination *destination = dispatch->destination;
    return (Query){
        .name = service,
        .metadata = (const char *const *)destination->metadata,
        /* As on a pick: a key must lead to the same instance from every zone. */
        .zone = destination->key ? "any" : destination->zone,
        .excluded = dispatch->tried ? (const char *const *)dispatch->tried->pdata : NULL,
        .needs_http = dispatch->protocol != PROTOCOL_TCP,
    };
}

static const Service *find_service(Agent *agent, const Destination *destination, GError **error)
{
    /* During the first load, a service that is not known may only be waiting its turn. */
    Catalog *catalog = agent->catalog;
    bool is_early = agent->config->catalog.watch == WATCH_ALL && !catalog_is_ready(catalog);
    if (destination->is_exact && (is_early || catalog_knows(catalog, destination->name))) {
        const Service *service = catalog_find(catalog, destination->name, error);
        if (!service || service->known)
            return service;
    }
    return balancer_find_by_host(agent->balancer, destination->name, error);
}

static bool refuse_empty(Refusal *refusal, const char *name, const char *why_empty)
{
    bool is_unknown = strcmp(why_empty, "unknown_name") == 0;
    refusal_set(refusal, is_unknown ? REFUSAL_UNKNOWN_SERVICE : REFUSAL_NO_INSTANCE, "\"%s\" %s",
                name, selection_explain_empty(why_empty));
    refusal->why_empty = why_empty;
    return false;
}

static bool refuse_for_error(Refusal *refusal, const char *name, const GError *error)
{
    switch (error_code(error)) {
    case ERROR_UNKNOWN_SERVICE:
        return refuse_empty(refusal, name, "unknown_name");
    case ERROR_INVALID:
        return refusal_set(refusal, REFUSAL_MALFORMED, "%s", error->message);
    case ERROR_NOT_AUTHORISED:
        return refusal_set(refusal, REFUSAL_DENIED, "%s", error->message);
    default:
        return refusal_set(refusal, REFUSAL_NOT_READY, "%s", error->message);
    }
}

bool dispatcher_may_know(const Dispatcher *dispatcher, const Destination *destination,
                         Refusal *refusal)
{
    g_autoptr(GError) error = NULL;
    return find_service(dispatcher->agent, destination, &error) ||
           error_code(error) != ERROR_UNKNOWN_SERVICE ||
           refuse_for_error(refusal, destination->name, error);
}

static void on_catalog_change(G_GNUC_UNUSED const char *topic, void *dispatch)
{
    dispatch_start(dispatch);
}

static void on_load_late(void *dispatch)
{
    dispatch_start(dispatch);
}

/* False once it has waited long enough. */
static bool wait_for_load(Dispatch *dispatch)
{
    if (dispatch->load_timer)
        return timer_is_running(dispatch->load_timer);
    dispatch->changes = notifier_subscribe(catalog_changes(dispatch->dispatcher->agent->catalog),
                                           NULL, on_catalog_change, dispatch);
    dispatch->load_timer = timer_new(on_load_late, dispatch);
    timer_start(dispatch->load_timer, LOAD_WAIT);
    return true;
}

/* False with no refusal means that it waits, and starts again by itself. */
static bool choose_first(Dispatch *dispatch, Refusal *refusal)
{
    Agent *agent = dispatch->dispatcher->agent;
    const Destination *destination = dispatch->destination;
    if (agent->proxy_traffic->under_way > MAX_UNDER_WAY ||
        streams_count() >= dispatch->dispatcher->max_streams)
        return refusal_set(refusal, REFUSAL_AT_LIMIT,
                           "the proxy is at its limit of requests under way; try again");
    if (!destination->is_service) {
        aim_at(dispatch, NULL);
        return true;
    }
    g_autoptr(GError) error = NULL;
    const Service *service = find_service(agent, destination, &error);
    const Query query = query_for(dispatch, service ? service->name : NULL);
    Selection *selection = service ? balancer_select(agent->balancer, &query, &error) : NULL;
    if (selection_is_worth_waiting_for(selection, error, agent->catalog) && wait_for_load(dispatch))
        return false;
    if (!selection)
        return refuse_for_error(refusal, destination->name, error);
    count_request(dispatch, service->name);
    if (selection->count == 0)
        return refuse_empty(refusal, service->name, selection->why_empty);
    aim_at(dispatch,
           balancer_pick_for_request(agent->balancer, &query, selection, destination->key));
    return true;
}

static bool choose_again(Dispatch *dispatch, RetryCause cause)
{
    Balancer *balancer = dispatch->dispatcher->agent->balancer;
    const Instance *failed = dispatch->instance;
    if (!dispatch->tried)
        dispatch->tried = g_ptr_array_new_null_terminated(2, g_free, true);
    if (cause != RETRY_NEW_CONNECTION)
        g_ptr_array_add(dispatch->tried, g_strdup(failed->id));
    const Query query = query_for(dispatch, failed->name);
    Selection *selection = balancer_select(balancer, &query, NULL);
    if (!selection || selection->count == 0)
        return false;
    const Instance *next =
        balancer_pick_for_request(balancer, &query, selection, dispatch->destination->key);
    /* Moving the last requests off an instance that gets no new ones multiplies nothing. */
    bool adds_load = cause == RETRY_FAILED && (!balancer_why_avoided(balancer, failed) ||
                                               balancer_why_avoided(balancer, next));
    if (adds_load && !service_traffic_may_retry(dispatch->traffic, loop_now()))
        return false;
    aim_at(dispatch, next);
    return true;
}

bool dispatch_retry(Dispatch *dispatch, RetryCause cause)
{
    if (cause == RETRY_NEW_CONNECTION && dispatch->wants_new_connection)
        cause = RETRY_UNREACHED;
    if (dispatch->retries >= dispatch->dispatcher->agent->config->proxy.retries ||
        !(dispatch->instance ? choose_again(dispatch, cause) : cause == RETRY_NEW_CONNECTION))
        return false;
    if (cause == RETRY_NEW_CONNECTION)
        dispatch->wants_new_connection = true;
    dispatch->retries++;
    dispatch_traffic(dispatch)->retries++;
    return true;
}

static void on_pool_reply(const PoolReply *reply, void *data)
{
    static const RefusalKind refusals[] = {
        [CONNECT_NO_ADDRESS] = REFUSAL_NO_ADDRESS,
        [CONNECT_NOT_ALLOWED] = REFUSAL_LOOP,
        [CONNECT_REFUSED] = REFUSAL_CONNECTION_REFUSED,
        [CONNECT_TIMED_OUT] = REFUSAL_CONNECTION_TIMEOUT,
        [CONNECT_TLS_FAILED] = REFUSAL_TLS,
        [CONNECT_OWN_TROUBLE] = REFUSAL_OWN_TROUBLE,
    };
    Dispatch *dispatch = data;
    dispatch->connecting = NULL;
    if (reply->result == CONNECT_OK) {
        dispatch->events->connected(reply->channel, reply->stream, dispatch->data);
        return;
    }
    /* Neither the agent's own trouble nor a caller's choice of TLS is the instance's fault. */
    bool is_verdict = reply->result != CONNECT_OWN_TROUBLE && !dispatch->destination->secure;
    dispatch_report(dispatch, is_verdict ? TRY_UNREACHABLE : TRY_ABANDONED, 0);
    if (dispatch_retry(dispatch, RETRY_UNREACHED)) {
        dispatch_start(dispatch);
        return;
    }
    g_auto(Refusal) refusal = { 0 };
    refusal_set(&refusal, refusals[reply->result], "cannot connect to %s for \"%s\": %s",
                dispatch_endpoint(dispatch), dispatch->destination->name,
                reply->result == CONNECT_NOT_ALLOWED ? "that leads back to the proxy or its host"
                                                     : reply->reason);
    dispatch->events->refused(&refusal, dispatch->data);
}

void dispatch_start(Dispatch *dispatch)
{
    g_auto(Refusal) refusal = { 0 };
    if (!dispatch->origin && !choose_first(dispatch, &refusal)) {
        if (refusal.detail)
            dispatch->events->refused(&refusal, dispatch->data);
        return;
    }
    stop_waiting(dispatch);
    if (dispatch->instance)
        dispatch->try =
            balancer_begin_try(dispatch->dispatcher->agent->balancer, dispatch->instance);
    bool may_reuse = !dispatch->wants_new_connection || dispatch->protocol == PROTOCOL_HTTP_2;
    Channel *channel =
        may_reuse ? origin_reuse(dispatch->origin, dispatch->protocol, !dispatch->repeatable)
                  : NULL;
    if (channel)
        dispatch->events->connected(channel, NULL, dispatch->data);
    else
        dispatch->connecting =
            origin_connect(dispatch->origin, dispatch->protocol, on_pool_reply, dispatch);
}

const char *dispatch_endpoint(const Dispatch *dispatch)
{
    return dispatch->origin ? origin_endpoint(dispatch->origin) : NULL;
}

bool dispatch_is_secure(const Dispatch *dispatch)
{
    return dispatch->secure;
}

unsigned dispatch_retries(const Dispatch *dispatch)
{
    return dispatch->retries;
}
