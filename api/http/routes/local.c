/* /v1/local: this host's services, and what callers may do to them. */
#include "api/http/render/local_json.h"
#include "api/http/server/reply.h"
#include "api/http/server/waiting.h"
#include "local_listing.h"
#include "routes.h"

/* How long a change may take to reach the disk before its caller is told that it is in doubt. */
#define STORAGE_WAIT_MS SECONDS(30)

static cJSON *removed_json(const LocalServices *local, const char *key)
{
    cJSON *json = cJSON_CreateObject();
    json_add_string(json, "key", key);
    json_add_string(json, "state", "removed");
    cJSON_AddFalseToObject(json, "registered");
    cJSON_AddBoolToObject(json, "withdrawn", local_is_withdrawn(local, key));
    return json;
}

static void reply_service(Request *request, unsigned status, const LocalService *service)
{
    g_autoptr(cJSON) json = local_service_json(service, request_is_trusted(request));
    reply_json(request, status, json);
}

/* Replies with a 404 if there is none. */
static bool find_service(Request *request, LocalServices *local, LocalService *service)
{
    g_autoptr(GError) error = NULL;
    if (local_find(local, request_subject(request), service, &error))
        return true;
    reply_error(request, error);
    return false;
}

static void show_service(Request *request, Agent *agent)
{
    int64_t wait = 0;
    LocalService service;
    if (!request_duration(request, "wait", API_MAX_WAIT, &wait) ||
        !find_service(request, agent->local, &service))
        return;
    if (service.registered || wait == 0 ||
        !request_retry(request, local_changes(agent->local), request_subject(request), wait))
        reply_service(request, 200, &service);
}

typedef enum {
    GOAL_REGISTERED,
    GOAL_WITHDRAWN,
    GOAL_SAVED,
} Goal;

/* A caller that waits for its change to reach the disk, and then for ZooKeeper to show it. */
typedef struct {
    Request *request;
    LocalServices *local;
    Goal goal;
    bool needs_service; /* its removal meanwhile is a 404 */
    int64_t wait;
    LocalChange *change; /* NULL once it is done */
    Subscription *subscription;
    Timer *timer;
} Errand;

static void errand_answer(Errand *errand, bool last_chance)
{
    Request *request = errand->request;
    const char *key = request_subject(request);
    LocalService service;
    if (errand->needs_service && !find_service(request, errand->local, &service))
        return;
    bool exists = local_find(errand->local, key, &service, NULL);
    bool reached = errand->goal == GOAL_REGISTERED && exists
                       ? service.registered
                       : local_is_withdrawn(errand->local, key);
    reached = reached || errand->goal == GOAL_SAVED;
    if (!reached && !last_chance)
        return;
    g_autoptr(cJSON) json =
        exists ? local_service_json(&service, true) : removed_json(errand->local, key);
    reply_json(request, reached ? 200 : 202, json);
}

static void errand_on_notice(G_GNUC_UNUSED const char *key, void *data)
{
    errand_answer(data, false);
}

static void errand_on_wait_over(void *data)
{
    errand_answer(data, true);
}

static void errand_on_done(const GError *error, void *data)
{
    Errand *errand = data;
    errand->change = NULL;
    if (error) {
        reply_error(errand->request, error);
        return;
    }
    if (errand->wait > 0) {
        errand->subscription =
            notifier_subscribe(local_changes(errand->local), request_subject(errand->request),
                               errand_on_notice, errand);
        timer_start(errand->timer, errand->wait);
    }
    errand_answer(errand, errand->wait == 0);
}

static void errand_on_timeout(Request *request, void *data)
{
    Errand *errand = data;
    if (errand->change)
        reply_problem(request, ERROR_OUTCOME_UNKNOWN,
                      "the change has not reached the disk yet, and may still be made; it is safe "
                      "to send it again");
    else
        errand_answer(errand, true);
}

static void errand_on_ended(G_GNUC_UNUSED bool answered, void *data)
{
    Errand *errand = data;
    g_clear_pointer(&errand->change, local_change_abandon);
    g_clear_pointer(&errand->subscription, subscription_free);
    timer_free(errand->timer);
    g_free(errand);
}

/* Parks the request. NULL if it has been refused. */
static Errand *errand_start(Request *request, LocalServices *local, Goal goal, bool needs_service)
{
    static const ParkHandlers handlers = { .timed_out = errand_on_timeout,
                                           .ended = errand_on_ended };
    g_autofree Errand *errand = g_new(Errand, 1);
    *errand = (Errand){
        .request = request, .local = local, .goal = goal, .needs_service = needs_service
    };
    if (!request_duration(request, "wait", API_MAX_WAIT, &errand->wait) ||
        !request_park(request, errand->wait + STORAGE_WAIT_MS, &handlers, errand))
        return NULL;
    errand->timer = timer_new(errand_on_wait_over, errand);
    return g_steal_pointer(&errand);
}

static void feed_heartbeat(Request *request, Agent *agent)
{
    static const char *const statuses[] = { "pass", "fail", NULL };
    unsigned status = 0;
    if (!request_choice(request, "status", statuses, &status))
        return;
    g_autoptr(GError) error = NULL;
    LocalService service;
    bool passed = status == 0, unsaved;
    if (!local_heartbeat(agent->local, request_subject(request), passed,
                         request_parameter(request, "note"), &unsaved, &error)) {
        reply_error(request, error);
    } else if (unsaved) {
        Errand *errand = errand_start(request, agent->local, GOAL_SAVED, true);
        if (errand)
            errand->change = local_save_heartbeat(agent->local, passed, errand_on_done, errand);
    } else if (find_service(request, agent->local, &service)) {
        reply_service(request, 200, &service);
    }
}

/* A caller whose connection holds a service. */
typedef struct {
    Request *request;
    LocalServices *local;
    Subscription *subscription;
    bool has_news;
} Holder;

static bool holder_fill(GString *out, void *data)
{
    Holder *holder = data;
    const char *key = request_subject(holder->request);
    if (!holder->has_news)
        return true;
    holder->has_news = false;

    LocalService service;
    bool held = local_is_attached_by(holder->local, key, holder) &&
                local_find(holder->local, key, &service, NULL);
    g_autoptr(cJSON) json =
        held ? local_service_json(&service, true) : removed_json(holder->local, key);
    g_autofree char *text = json_print(json);
    g_string_append_printf(out, "event: %s\ndata: %s\n\n", held ? "state" : "removed", text);
    return held;
}

static void holder_on_notice(G_GNUC_UNUSED const char *key, void *data)
{
    Holder *holder = data;
    holder->has_news = true;
    request_wake_stream(holder->request);
}

static void holder_on_ended(bool stopping, void *data)
{
    Holder *holder = data;
    g_clear_pointer(&holder->subscription, subscription_free);
    local_detach(holder->local, request_subject(holder->request), holder, stopping);
    g_free(holder);
}

static void attach_service(Request *request, LocalServices *local, ServiceSpec *spec)
{
    static const StreamHandlers handlers = { .fill = holder_fill, .ended = holder_on_ended };
    if (request_parameter(request, "wait")) {
        reply_problem(request, ERROR_INVALID,
                      "wait does not go with attach=true; read the stream's state events instead");
        return;
    }
    Holder *holder = g_new(Holder, 1);
    *holder = (Holder){ .request = request, .local = local, .has_news = true };
    g_autoptr(GError) error = NULL;
    if (!local_attach(local, spec, holder, &error))
        reply_error(request, error);
    if (error || !request_stream(request, &handlers, holder)) {
        holder_on_ended(false, holder);
        return;
    }
    holder->subscription =
        notifier_subscribe(local_changes(local), spec->key, holder_on_notice, holder);
}

static void register_service(Request *request, Agent *agent)
{
    bool attach = false;
    if (!request_flag(request, "attach", &attach))
        return;
    size_t length;
    const char *body = request_body(request, &length);
    g_autoptr(GError) error = NULL;
    g_autoptr(ServiceSpec) spec =
        service_spec_from_json(request_subject(request), body, length, &error);
    if (!spec) {
        reply_problem(request, ERROR_INVALID, "%s", error->message);
        return;
    }
    if (attach) {
        attach_service(request, agent->local, spec);
        return;
    }
    Errand *errand = errand_start(request, agent->local, GOAL_REGISTERED, true);
    if (errand)
        errand->change = local_register(agent->local, spec, errand_on_done, errand);
}

static void deregister_service(Request *request, Agent *agent)
{
    Errand *errand = errand_start(request, agent->local, GOAL_WITHDRAWN, false);
    if (errand)
        errand->change =
            local_deregister(agent->local, request_subject(request), errand_on_done, errand);
}

static void drain_service(Request *request, Agent *agent)
{
    Errand *errand = errand_start(request, agent->local, GOAL_WITHDRAWN, false);
    if (errand)
        errand->change = local_drain(agent->local, request_subject(request),
                                     request_parameter(request, "reason"), errand_on_done, errand);
}

static void undrain_service(Request *request, Agent *agent)
{
    LocalService service;
    bool exists = local_find(agent->local, request_subject(request), &service, NULL);
    Errand *errand = errand_start(request, agent->local, GOAL_REGISTERED, exists);
    if (errand)
        errand->change =
            local_undrain(agent->local, request_subject(request), errand_on_done, errand);
}

const Route routes_local[] = {
    { "GET", "/v1/local", ACCESS_READ, "service index wait", local_listing_serve },
    { "GET", "/v1/local/{key}", ACCESS_READ, "wait", show_service },
    { "PUT", "/v1/local/{key}", ACCESS_TRUSTED, "wait attach", register_service },
    { "DELETE", "/v1/local/{key}", ACCESS_TRUSTED, "wait", deregister_service },
    { "PUT", "/v1/local/{key}/heartbeat", ACCESS_TRUSTED, "status note", feed_heartbeat },
    { "PUT", "/v1/local/{key}/drain", ACCESS_TRUSTED, "reason wait", drain_service },
    { "DELETE", "/v1/local/{key}/drain", ACCESS_TRUSTED, "wait", undrain_service },
    { 0 },
};
