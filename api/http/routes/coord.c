/* Locks, elections, leases, ids and queues. */
#include "coord.h"
#include "routes.h"

/* The route's {path} as ZooKeeper names it. The caller frees it. */
static char *zookeeper_path(const Request *request)
{
    return g_strconcat("/", request_subject(request), NULL);
}

static void add_item(cJSON *json, const CoordReply *reply)
{
    json_add_string(json, "item", reply->item);
    const char *bytes = reply->length ? reply->data : "";
    bool is_text = g_utf8_validate_len(bytes, reply->length, NULL);
    g_autofree char *text = is_text ? g_strndup(bytes, reply->length)
                                    : g_base64_encode((const guchar *)bytes, reply->length);
    json_add_string(json, is_text ? "data" : "data_base64", text);
}

static void reply_lease(Request *request, const CoordReply *reply)
{
    g_autoptr(cJSON) json = cJSON_CreateObject();
    json_add_string(json, "lease", reply->lease);
    json_add_int64(json, "fence", reply->fence);
    cJSON_AddNumberToObject(json, "valid_for_ms", (double)reply->valid_for);
    cJSON_AddNumberToObject(json, "waited_ms", (double)reply->waited);
    if (reply->item)
        add_item(json, reply);
    reply_json(request, 200, json);
}

static void acquire(Request *request, Agent *agent, Recipe recipe)
{
    g_autofree char *path = zookeeper_path(request);
    LeaseAsk ask = {
        .path = path,
        .recipe = recipe,
        .label = request_parameter(request, "id"),
        .ttl = COORD_DEFAULT_TTL,
    };
    if (!request_duration(request, "wait", API_MAX_WAIT, &ask.wait) ||
        !request_duration(request, "ttl", COORD_MAX_TTL, &ask.ttl))
        return;
    if (ask.ttl < COORD_MIN_TTL)
        reply_problem(request, ERROR_INVALID, "ttl: expected at least %dms", COORD_MIN_TTL);
    else if (ask.label && strlen(ask.label) > COORD_MAX_CANDIDATE_BYTES)
        reply_problem(request, ERROR_INVALID, "id: expected at most %d bytes",
                      COORD_MAX_CANDIDATE_BYTES);
    else
        errand_acquire(request, agent->coord, &ask, reply_lease);
}

static void handle_lock(Request *request, Agent *agent)
{
    static const char *const modes[] = { "exclusive", "read", "write", NULL };
    static const Recipe recipes[] = { RECIPE_EXCLUSIVE, RECIPE_READ, RECIPE_WRITE };
    unsigned mode = 0;
    if (request_choice(request, "mode", modes, &mode))
        acquire(request, agent, recipes[mode]);
}

static void handle_stand(Request *request, Agent *agent)
{
    static const char *const names[] = { "latch", "selector", NULL };
    static const Recipe recipes[] = { RECIPE_LATCH, RECIPE_SELECTOR };
    unsigned recipe = 0;
    if (request_choice(request, "recipe", names, &recipe))
        acquire(request, agent, recipes[recipe]);
}

static void handle_claim(Request *request, Agent *agent)
{
    acquire(request, agent, RECIPE_CLAIM);
}

static void handle_election(Request *request, Agent *agent)
{
    g_autofree char *path = zookeeper_path(request);
    Notifier *changes = coord_election_changes(agent->coord);
    ElectionView view;
    g_autoptr(GError) error = NULL;
    if (!coord_election(agent->coord, path, &view, &error)) {
        refuse_or_await_loading(request, error, changes, path);
        return;
    }
    if (request_await_change(request, view.index.text, changes, path))
        return;
    reply_staleness(request, view.stale_seconds);
    if (reply_if_unchanged(request, view.index.text))
        return;

    g_autoptr(cJSON) json = cJSON_CreateObject();
    json_add_string(json, "leader", view.candidates->len ? view.candidates->pdata[0] : NULL);
    cJSON *candidates = cJSON_AddArrayToObject(json, "candidates");
    for (unsigned i = 0; i < view.candidates->len; i++)
        cJSON_AddItemToArray(candidates, cJSON_CreateString(view.candidates->pdata[i]));
    json_add_string(json, "index", view.index.text);
    cJSON_AddBoolToObject(json, "stale", view.stale_seconds >= 0);
    reply_json(request, 200, json);
}

static void handle_renew(Request *request, Agent *agent)
{
    Errand *errand = errand_new(request, agent->coord, reply_lease);
    if (errand)
        coord_renew(agent->coord, request_subject(request), errand_done, errand);
}

static void handle_release(Request *request, Agent *agent)
{
    int64_t keep = 0;
    if (!request_duration(request, "after", API_MAX_KEEP, &keep))
        return;
    Errand *errand = errand_new(request, agent->coord, reply_done);
    if (errand)
        coord_release(agent->coord, request_subject(request), keep, errand_done, errand);
}

static void handle_acknowledge(Request *request, Agent *agent)
{
    Errand *errand = errand_new(request, agent->coord, reply_done);
    if (errand)
        coord_acknowledge(agent->coord, request_subject(request), errand_done, errand);
}

static void reply_ids(Request *request, const CoordReply *reply)
{
    g_autoptr(cJSON) json = cJSON_CreateObject();
    json_add_int64(json, "first", reply->first);
    cJSON_AddNumberToObject(json, "count", (double)reply->count);
    reply_json(request, 200, json);
}

static void handle_ids(Request *request, Agent *agent)
{
    int64_t count = 1;
    if (!request_integer(request, "count", 1, COORD_MAX_ID_BLOCK, &count))
        return;
    g_autofree char *path = zookeeper_path(request);
    Errand *errand = errand_new(request, agent->coord, reply_ids);
    if (errand)
        coord_take_ids(agent->coord, path, count, errand_done, errand);
}

static void reply_added(Request *request, const CoordReply *reply)
{
    g_autoptr(cJSON) json = cJSON_CreateObject();
    json_add_string(json, "item", reply->item);
    reply_json(request, 201, json);
}

static void handle_add(Request *request, Agent *agent)
{
    size_t length;
    const char *body = request_body(request, &length);
    g_autofree char *path = zookeeper_path(request);
    Errand *errand = errand_new(request, agent->coord, reply_added);
    if (errand)
        coord_enqueue(agent->coord, path, body, length, errand_done, errand);
}

const Route routes_coord[] = {
    { "POST", "/v1/locks/{path}", ACCESS_TRUSTED, "mode wait ttl lease", handle_lock },
    { "POST", "/v1/elections/{path}", ACCESS_TRUSTED, "id recipe wait ttl lease", handle_stand },
    { "GET", "/v1/elections/{path}", ACCESS_READ, "index wait", handle_election },
    { "PUT", "/v1/leases/{lease}", ACCESS_TRUSTED, NULL, handle_renew },
    { "DELETE", "/v1/leases/{lease}", ACCESS_TRUSTED, "after", handle_release },
    { "POST", "/v1/leases/{lease}/ack", ACCESS_TRUSTED, NULL, handle_acknowledge },
    { "POST", "/v1/ids/{path}", ACCESS_TRUSTED, "count", handle_ids },
    { "POST", "/v1/queues/{path}", ACCESS_TRUSTED, NULL, handle_add },
    { "POST", "/v1/claims/{path}", ACCESS_TRUSTED, "wait ttl", handle_claim },
    { "GET", "/v1/config/{app}", ACCESS_TRUSTED, "profile format prefix index wait",
      handle_config },
    { "GET", "/v1/config-values/{path}", ACCESS_TRUSTED, NULL, handle_get_value },
    { "PUT", "/v1/config-values/{path}", ACCESS_TRUSTED, NULL, handle_put_value },
    { "DELETE", "/v1/config-values/{path}", ACCESS_TRUSTED, NULL, handle_delete_value },
    { 0 },
};
