/* /v1/local: this host's services, and what callers may do to them. */
#include "api/http/render/local_json.h"
#include "routes.h"

#include <zkside/base/text.h>
#include <zkside/drain_guard.h>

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

/* Replies with a 404 if there is none. */
static bool find_service(Request *request, LocalServices *local, LocalService *service)
{
    g_autoptr(GError) error = NULL;
    if (local_find(local, request_subject(request), service, &error))
        return true;
    reply_error(request, error);
    return false;
}

bool rest_require_address(Request *request, const LocalService *service)
{
    if (service->instance && service->health)
        return true;
    reply_problem(request, ERROR_NOT_READY,
                  "this host has no address to advertise yet; wait, or set \"address\"");
    return false;
}

bool rest_require_addresses(Request *request, LocalServices *local, const GPtrArray *names)
{
    if (local_status(local).address)
        return true;
    LocalService service;
    for (const char *key = NULL; local_next(local, key, &service); key = service.spec->key) {
        if (lookup_names_include(names, service.spec->name) &&
            !rest_require_address(request, &service))
            return false;
    }
    return true;
}

/* Whether it passes its checks, and callers can find it. */
static bool is_serving(const LocalService *service)
{
    return service->registered || service->code == LOCAL_STANDBY;
}

static void show_service(Request *request, void *context)
{
    Agent *agent = context;
    int64_t wait = 0;
    LocalService service;
    if (!request_duration(request, "wait", API_MAX_WAIT, &wait) ||
        !find_service(request, agent->local, &service))
        return;
    if (!is_serving(&service) &&
        request_long_poll(request, local_changes(agent->local), request_subject(request), wait))
        return;
    g_autoptr(cJSON) json = local_service_json(&service, request_is_trusted(request));
    reply_json(request, 200, json);
}

/* Printing 2,000 services takes tens of milliseconds, so the list is sent a service at a time. */
typedef struct {
    Request *request;
    LocalServices *local;
    Index index;
    char **named, **next; /* the keys of the service that is asked for; NULL for all */
    char *key;            /* or else the last so far */
    size_t key_bytes;
    bool has_begun, has_element;
} LocalList;

/* Takes `json`. */
static void append_element(GString *out, LocalList *list, cJSON *json)
{
    g_autofree char *text = json_print(json);
    cJSON_Delete(json);
    g_string_append_printf(out, "%s%s", list->has_element ? "," : "", text);
    list->has_element = true;
}

static bool local_list_next(LocalList *list, LocalService *service)
{
    while (list->named && *list->next) {
        if (local_find(list->local, *list->next++, service, NULL))
            return true;
    }
    if (list->named || !local_next(list->local, list->key, service))
        return false;
    text_replace(&list->key, g_strdup(service->spec->key));
    return true;
}

static bool local_list_write(GString *out, void *data)
{
    LocalList *list = data;
    if (!list->has_begun)
        g_string_append_printf(out, "{\"index\":\"%s\",\"services\":[", list->index.text);
    list->has_begun = true;
    LocalService service;
    if (local_list_next(list, &service)) {
        append_element(out, list, local_service_json(&service, request_is_trusted(list->request)));
        return true;
    }

    g_string_append(out, "],\"unused_drains\":[");
    list->has_element = false;
    g_autoptr(GPtrArray) drains = local_drains(list->local, true);
    for (unsigned i = 0; i < drains->len; i++)
        append_element(out, list, local_drain_json(drains->pdata[i]));
    g_string_append(out, "],\"host_drain\":");
    list->has_element = false;
    append_element(out, list, local_drain_json(local_host_drain(list->local)));
    g_string_append(out, "}\n");
    return false;
}

static size_t local_list_memory(const void *data, G_GNUC_UNUSED GBytes **shared)
{
    const LocalList *list = data;
    return list->key_bytes;
}

static void local_list_free(void *data)
{
    LocalList *list = data;
    g_strfreev(list->named);
    g_free(list->key);
    g_free(list);
}

static void list_services(Request *request, void *context)
{
    Agent *agent = context;
    static const ChunkSource source = { .write = local_list_write,
                                        .free = local_list_free,
                                        .memory = local_list_memory };
    /* The index is taken first, so a change while the list is being sent ends the caller's next
     * wait at once. */
    Index index = index_from_hash(local_version(agent->local));
    if (request_await_change(request, index.text, local_changes(agent->local), NULL))
        return;
    LocalList *list = g_new(LocalList, 1);
    *list = (LocalList){ .request = request, .local = agent->local, .index = index };
    const char *word = request_parameter(request, "service");
    list->named = list->next = word ? local_keys(agent->local, word) : NULL;
    for (char **key = list->named; key && *key; key++)
        list->key_bytes += sizeof *key + strlen(*key);
    reply_chunked(request, MEDIA_JSON, &source, list);
}

/* A change waits twice: for the disk, and then, for as long as the parameter `wait` allows, for
 * ZooKeeper to show it. The handlers from here to begin_change() do the second wait. */
static bool keep_waiting(Request *request, LocalServices *local, const char *key)
{
    int64_t wait = 0;
    request_duration(request, "wait", API_MAX_WAIT, &wait);
    return request_retry(request, local_changes(local), key, wait);
}

static void reply_when(bool reached, Request *request, LocalServices *local)
{
    const char *key = request_subject(request);
    if (!reached && keep_waiting(request, local, key))
        return;
    LocalService service;
    g_autoptr(cJSON) json = local_find(local, key, &service, NULL)
                                ? local_service_json(&service, request_is_trusted(request))
                                : removed_json(local, key);
    reply_json(request, reached ? 200 : 202, json);
}

static void await_registered(Request *request, void *context)
{
    Agent *agent = context;
    LocalService service;
    if (find_service(request, agent->local, &service))
        reply_when(is_serving(&service), request, agent->local);
}

static void await_withdrawn(Request *request, void *context)
{
    Agent *agent = context;
    reply_when(local_is_withdrawn(agent->local, request_subject(request)), request, agent->local);
}

static void await_patched(Request *request, void *context)
{
    Agent *agent = context;
    LocalService service;
    if (find_service(request, agent->local, &service))
        reply_when(service.registered || (service.withdrawn && service.code != LOCAL_REGISTERING),
                   request, agent->local);
}

static void refuse_still_listed(Request *request, const LocalService *service)
{
    reply_problem(
        request, ERROR_CONFLICT,
        "\"%s\" is drained here, but callers are still sent to it, because another agent or the "
        "application itself registers the same endpoint. The drain stands; drain it there too",
        service->spec->key);
}

static void await_drained(Request *request, void *context)
{
    Agent *agent = context;
    LocalService service;
    if (local_find(agent->local, request_subject(request), &service, NULL) && service.still_listed)
        refuse_still_listed(request, &service);
    else
        await_withdrawn(request, agent);
}

/* After the host's drain has been made or lifted. A shared service is meant to outlast it. */
static void await_host(Request *request, void *context)
{
    Agent *agent = context;
    const Drain *host_drain = local_host_drain(agent->local);
    LocalStatus status = local_status(agent->local);
    LocalService service;
    for (const char *key = NULL;
         host_drain && status.counts.still_listed > 0 && local_next(agent->local, key, &service);
         key = service.spec->key) {
        if (service.still_listed && !service.spec->shared) {
            refuse_still_listed(request, &service);
            return;
        }
    }
    bool withdrawn = status.counts.withdrawn == status.services;
    bool reached = host_drain ? withdrawn : status.counts.missing == 0;
    if (!reached && keep_waiting(request, agent->local, NULL))
        return;

    g_autoptr(cJSON) json = cJSON_CreateObject();
    cJSON_AddItemToObject(json, "host_drain", local_drain_json(host_drain));
    cJSON_AddBoolToObject(json, "withdrawn", withdrawn);
    cJSON *list = cJSON_AddArrayToObject(json, "drains");
    g_autoptr(GPtrArray) drains = local_drains(agent->local, false);
    for (unsigned i = 0; i < drains->len; i++)
        cJSON_AddItemToArray(list, local_drain_json(drains->pdata[i]));
    reply_json(request, reached ? 200 : 202, json);
}

/* For the end of a drain that had no service. One may have come since. */
static void await_undrained(Request *request, void *context)
{
    Agent *agent = context;
    LocalService service;
    if (local_find(agent->local, request_subject(request), &service, NULL))
        await_registered(request, agent);
    else
        await_withdrawn(request, agent);
}

static void on_storage_timeout(Request *request, G_GNUC_UNUSED void *change)
{
    reply_problem(request, ERROR_OUTCOME_UNKNOWN,
                  "the change has not reached the disk yet, and may still be made; it is safe to "
                  "send it again");
}

/* NULL if the request has been refused. Otherwise start the change with on_stored(), and make it
 * the pending request's work. */
static Pending *begin_change(Request *request, RouteHandler once_stored)
{
    static const PendingKind kind = { .timed_out = on_storage_timeout,
                                      .free_work = (GDestroyNotify)local_change_abandon };
    int64_t wait = 0;
    if (!request_duration(request, "wait", API_MAX_WAIT, &wait))
        return NULL;
    request_set_handler(request, once_stored);
    return pending_new(request, wait + STORAGE_WAIT_MS, &kind);
}

static void on_stored(const GError *error, void *pending)
{
    pending_set_work(pending, NULL);
    Request *request = pending_request(pending);
    if (request && error)
        reply_error(request, error);
    else if (request)
        request_run_handler(request);
}

void rest_change_local(Request *request, LocalServices *local, const ChangeRequest *change,
                       RouteHandler once_stored)
{
    Pending *pending = begin_change(request, once_stored);
    if (pending)
        pending_set_work(pending, local_change(local, change, on_stored, pending));
}

/* Makes the change to the request's key. */
static void submit(Request *request, Agent *agent, ChangeRequest change, RouteHandler once_stored)
{
    change.key = request_subject(request);
    rest_change_local(request, agent->local, &change, once_stored);
}

void rest_heartbeat(Request *request, LocalServices *local, const char *key, bool passed,
                    const char *note, RouteHandler once_stored)
{
    g_autoptr(GError) error = NULL;
    bool unsaved;
    if (!local_heartbeat(local, key, passed, note, &unsaved, &error)) {
        reply_error(request, error);
    } else if (unsaved) {
        Pending *pending = begin_change(request, once_stored);
        if (pending)
            pending_set_work(pending, local_save_heartbeat(local, passed, on_stored, pending));
    } else {
        request_set_handler(request, once_stored);
        once_stored(request, request_context(request));
    }
}

static void feed_heartbeat(Request *request, void *context)
{
    Agent *agent = context;
    static const char *const statuses[] = { "pass", "fail", NULL };
    unsigned status = 0;
    if (request_choice(request, "status", statuses, &status))
        rest_heartbeat(request, agent->local, request_subject(request), status == 0,
                       request_parameter(request, "note"), show_service);
}

/* A caller whose service lasts as long as its connection. */
typedef struct {
    Request *request;
    LocalServices *local;
    Subscription *subscription;
    bool has_news;
} AttachedCaller;

static bool attached_caller_write(GString *out, void *data)
{
    AttachedCaller *caller = data;
    const char *key = request_subject(caller->request);
    if (!caller->has_news)
        return true;
    caller->has_news = false;

    LocalService service;
    bool attached = local_is_attached_by(caller->local, key, caller) &&
                    local_find(caller->local, key, &service, NULL);
    g_autoptr(cJSON) json = attached
                                ? local_service_json(&service, request_is_trusted(caller->request))
                                : removed_json(caller->local, key);
    g_autofree char *text = json_print(json);
    g_string_append_printf(out, "event: %s\ndata: %s\n\n", attached ? "state" : "removed", text);
    return attached;
}

static void attached_caller_notice(G_GNUC_UNUSED const char *key, void *data)
{
    AttachedCaller *caller = data;
    caller->has_news = true;
    request_wake_stream(caller->request);
}

static void attached_caller_free(void *data)
{
    AttachedCaller *caller = data;
    subscription_free(caller->subscription);
    local_detach(caller->local, request_subject(caller->request), caller,
                 request_is_stopping(caller->request));
    g_free(caller);
}

static void attach_service(Request *request, LocalServices *local, ServiceSpec *spec)
{
    static const ChunkSource source = { .write = attached_caller_write,
                                        .free = attached_caller_free };
    if (request_parameter(request, "wait")) {
        reply_problem(request, ERROR_INVALID,
                      "wait does not go with attach=true; read the stream's state events instead");
        return;
    }
    AttachedCaller *caller = g_new(AttachedCaller, 1);
    *caller = (AttachedCaller){ .request = request, .local = local, .has_news = true };
    g_autoptr(GError) error = NULL;
    if (!local_attach(local, spec, caller, &error)) {
        reply_error(request, error);
        g_free(caller);
        return;
    }
    caller->subscription =
        notifier_subscribe(local_changes(local), spec->key, attached_caller_notice, caller);
    reply_stream(request, 0, &source, caller);
}

static void register_service(Request *request, void *context)
{
    Agent *agent = context;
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
    if (attach)
        attach_service(request, agent->local, spec);
    else
        submit(request, agent, (ChangeRequest){ .kind = CHANGE_REGISTER, .spec = spec },
               await_registered);
}

static void deregister_service(Request *request, void *agent)
{
    submit(request, agent, (ChangeRequest){ .kind = CHANGE_DEREGISTER }, await_withdrawn);
}

static void patch_service(Request *request, void *agent)
{
    size_t length;
    const char *body = request_body(request, &length);
    g_autoptr(cJSON) patch = json_parse(body, length, NULL, NULL);
    const cJSON *metadata = json_get(patch, "metadata");
    if (cJSON_GetArraySize(patch) != 1 || !(cJSON_IsObject(metadata) || cJSON_IsNull(metadata))) {
        reply_problem(request, ERROR_INVALID,
                      "expected a JSON merge patch of the metadata alone, such as "
                      "{\"metadata\":{\"weight\":\"5\",\"canary\":null}}; to change anything else, "
                      "register the service again");
        return;
    }
    json_literals_attach(patch, body, length);
    submit(request, agent, (ChangeRequest){ .kind = CHANGE_PATCH, .metadata = metadata },
           await_patched);
}

static void on_guard_done(const GError *error, void *pending)
{
    drain_guard_free(pending_work(pending));
    on_stored(error, pending);
}

static void on_guard_cut_short(Request *request, G_GNUC_UNUSED void *guard)
{
    reply_problem(request, ERROR_OUTCOME_UNKNOWN,
                  "the wait was cut short, and the drain may or may not have been made; send it "
                  "again, and keep both directions of the connection open");
}

/* With `key` NULL, drains the whole host. */
static void drain(Request *request, Agent *agent, const char *key, RouteHandler once_stored)
{
    static const PendingKind kind = { .timed_out = on_guard_cut_short,
                                      .free_work = (GDestroyNotify)drain_guard_free,
                                      .open_ended = true };
    GuardedDrain guarded = { .reason = request_parameter(request, "reason") };
    int64_t min_healthy = -1, wait = 0;
    if (!request_integer(request, "min_healthy", 0, INT32_MAX, &min_healthy) ||
        !request_duration(request, "timeout", API_MAX_WAIT, &guarded.timeout) ||
        !request_duration(request, "wait", API_MAX_WAIT, &wait))
        return;
    const char *const *others = request_parameters(request, "with");
    if (min_healthy < 0 && (others || request_parameter(request, "timeout"))) {
        reply_problem(request, ERROR_INVALID, "timeout and with go only with min_healthy");
        return;
    }
    if (min_healthy <= 0 && !others) {
        ChangeRequest change = { .kind = key ? CHANGE_DRAIN : CHANGE_DRAIN_HOST,
                                 .key = key,
                                 .reason = guarded.reason };
        rest_change_local(request, agent->local, &change, once_stored);
        return;
    }

    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    if (key)
        g_strv_builder_add(builder, key);
    if (others)
        g_strv_builder_addv(builder, (const char **)others);
    g_auto(GStrv) keys = g_strv_builder_end(builder);
    guarded.keys = key ? keys : NULL;
    guarded.min_healthy = (size_t)min_healthy;
    request_set_handler(request, once_stored);
    Pending *pending = pending_new(request, guarded.timeout + DRAIN_GUARD_OVERHEAD_MS, &kind);
    if (pending)
        pending_set_work(pending, drain_guard_new(agent, &guarded, on_guard_done, pending));
}

static void drain_service(Request *request, void *agent)
{
    drain(request, agent, request_subject(request), await_drained);
}

static void drain_host(Request *request, void *agent)
{
    drain(request, agent, NULL, await_host);
}

static void undrain_host(Request *request, void *context)
{
    Agent *agent = context;
    rest_change_local(request, agent->local, &(ChangeRequest){ .kind = CHANGE_UNDRAIN_HOST },
                      await_host);
}

static void undrain_service(Request *request, void *context)
{
    Agent *agent = context;
    LocalService service;
    bool exists = local_find(agent->local, request_subject(request), &service, NULL);
    submit(request, agent, (ChangeRequest){ .kind = CHANGE_UNDRAIN },
           exists ? await_registered : await_undrained);
}

const Route routes_local[] = {
    { "GET", "/v1/local", ACCESS_READ, "service index wait", list_services },
    { "GET", "/v1/local/{key}", ACCESS_READ, "wait", show_service },
    { "PUT", "/v1/local/{key}", ACCESS_TRUSTED, "wait attach", register_service },
    { "PATCH", "/v1/local/{key}", ACCESS_TRUSTED, "wait", patch_service },
    { "DELETE", "/v1/local/{key}", ACCESS_TRUSTED, "wait", deregister_service },
    { "PUT", "/v1/local/{key}/heartbeat", ACCESS_TRUSTED, "status note", feed_heartbeat },
    { "PUT", "/v1/local/{key}/drain", ACCESS_TRUSTED, "reason wait min_healthy timeout with+",
      drain_service },
    { "DELETE", "/v1/local/{key}/drain", ACCESS_TRUSTED, "wait", undrain_service },
    { "PUT", "/v1/drain", ACCESS_TRUSTED, "reason wait min_healthy timeout", drain_host },
    { "DELETE", "/v1/drain", ACCESS_TRUSTED, "wait", undrain_host },
    { 0 },
};
