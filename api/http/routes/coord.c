/* Locks, elections, leases, ids and queues. */
#include "routes.h"

/* A call ends by itself, at the latest when its connection gives up. This only backs that up. */
#define CALL_TIMEOUT MINUTES(1)
/* How long a refusal waits for the name of the lock's owner. */
#define OWNER_TIMEOUT SECONDS(1)

static void on_call_timeout(Request *request, G_GNUC_UNUSED void *work)
{
    reply_problem(request, ERROR_OUTCOME_UNKNOWN,
                  "the agent stopped waiting before ZooKeeper answered, so the call may or may not "
                  "have taken effect");
}

Pending *coord_call_begin(Request *request, bool is_write)
{
    static const PendingKind kind = { .timed_out = on_call_timeout };
    if (is_write)
        request_answer_is_receipt(request);
    Pending *pending = pending_new(request, CALL_TIMEOUT, &kind);
    return pending ? pending_ref(pending) : NULL;
}

Request *coord_call_end(Pending *pending, const CoordReply *reply)
{
    Request *request = pending_request(pending);
    pending_unref(pending);
    if (request && reply->error)
        reply_error(request, reply->error);
    return reply->error ? NULL : request;
}

void coord_call_reply_empty(const CoordReply *reply, void *pending)
{
    Request *request = coord_call_end(pending, reply);
    if (request)
        reply_empty(request, reply->pending ? 202 : 204);
}

void refuse_or_await_loading(Request *request, const GError *error, Notifier *changes,
                             const char *topic)
{
    if (error_code(error) != ERROR_NOT_READY ||
        !request_retry(request, changes, topic, COORD_TIMEOUT))
        reply_error(request, error);
}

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

static void on_lease(const CoordReply *reply, void *pending)
{
    Request *request = coord_call_end(pending, reply);
    if (!request)
        return;
    g_autoptr(cJSON) json = cJSON_CreateObject();
    json_add_string(json, "lease", reply->lease);
    json_add_int64(json, "fence", reply->fence);
    cJSON_AddNumberToObject(json, "valid_for_ms", (double)reply->valid_for);
    cJSON_AddNumberToObject(json, "waited_ms", (double)reply->waited);
    if (reply->item)
        add_item(json, reply);
    if (reply->warning) {
        g_autofree char *ascii = g_strescape(reply->warning, "\"");
        reply_header(request, "Zkside-Warning", ascii);
    }
    reply_json(request, 200, json);
}

/* What must be given back if the caller does not get its answer. */
typedef struct {
    Coord *coord;
    LeaseId lease;
    bool granted;
} Acquisition;

static void give_back(void *work)
{
    const Acquisition *acquisition = work;
    if (acquisition->granted)
        coord_release(acquisition->coord, acquisition->lease.text, 0, NULL, NULL);
    else
        coord_withdraw(acquisition->coord, acquisition->lease.text);
}

static void on_acquired(const CoordReply *reply, void *pending)
{
    if (!reply->error && pending_request(pending)) {
        Acquisition *acquisition = pending_work(pending);
        acquisition->granted = true;
        g_strlcpy(acquisition->lease.text, reply->lease, sizeof acquisition->lease.text);
    } else if (!reply->error) {
        const Agent *agent = pending_context(pending);
        coord_release(agent->coord, reply->lease, 0, NULL, NULL);
    }
    on_lease(reply, pending);
}

/* The ensemble's clock may be ahead of ours. */
static int64_t age_of(const ContenderView *contender)
{
    return MAX(g_get_real_time() / 1000 - contender->created_at, 0);
}

/* `work` is a LockReading, or NULL if there is none. */
static void reply_busy(Request *request, void *work)
{
    const LockReading *reading = work;
    g_autoptr(GString) detail = g_string_new(NULL);
    g_string_printf(detail, "/%s is taken", request_subject(request));
    if (reading && reading->contenders->len > 0) {
        const ContenderView *owner = &g_array_index(reading->contenders, ContenderView, 0);
        g_autofree char *age = duration_format_age(age_of(owner));
        g_autofree char *label = text_printable(*owner->label ? owner->label : owner->node);
        g_string_append_printf(detail, " by %s, which asked for it %s ago", label, age);
        if (reading->owners > 1)
            g_string_append_printf(detail, ", and by %u more", reading->owners - 1);
    }
    reply_problem(request, ERROR_BUSY, "%s; try again, or pass a longer wait", detail->str);
}

static void on_owner_read(const CoordReply *reply, void *data)
{
    g_autoptr(Pending) pending = data;
    if (pending_request(pending))
        reply_busy(pending_request(pending), (void *)reply->reading);
}

static void on_contended(const CoordReply *reply, void *data)
{
    Request *request = pending_request(data);
    if (!request || !g_error_matches(reply->error, ERROR_DOMAIN, ERROR_BUSY)) {
        on_acquired(reply, data);
        return;
    }
    static const PendingKind kind = { .timed_out = reply_busy };
    g_autoptr(Pending) pending = data;
    const Agent *agent = pending_context(pending);
    g_autofree char *path = zookeeper_path(request);
    if (pending_new(request, OWNER_TIMEOUT, &kind))
        coord_read_owner(agent->coord, path, on_owner_read, pending_ref(pending));
}

/* An empty queue is no fault. */
static void on_claimed(const CoordReply *reply, void *pending)
{
    Request *request = pending_request(pending);
    if (request && g_error_matches(reply->error, ERROR_DOMAIN, ERROR_BUSY))
        reply_empty(request, 204);
    on_acquired(reply, pending);
}

static void on_acquire_cut_short(Request *request, G_GNUC_UNUSED void *work)
{
    reply_problem(request, ERROR_UNAVAILABLE, "%s",
                  request_is_stopping(request)
                      ? "the agent is stopping; ask again"
                      : "nothing is granted to a caller that may have left; ask again, and keep "
                        "both directions of the connection open until the answer");
}

/* Waits for a lease, or with the parameter `lease` re-enters one. */
static void await_lease(Request *request, Coord *coord, const LeaseAsk *ask)
{
    static const PendingKind kind = { .timed_out = on_acquire_cut_short,
                                      .undo = give_back,
                                      .free_work = g_free,
                                      .open_ended = true };
    Pending *pending = pending_new(request, ask->wait + CALL_TIMEOUT, &kind);
    if (!pending)
        return;
    Acquisition *acquisition = g_new(Acquisition, 1);
    *acquisition = (Acquisition){ .coord = coord };
    pending_set_work(pending, acquisition);

    CoordDone done = ask->recipe == RECIPE_CLAIM ? on_claimed : on_contended;
    const char *lease = request_parameter(request, "lease");
    if (lease)
        coord_renew(coord, lease, ask, done, pending_ref(pending));
    else
        acquisition->lease = coord_acquire(coord, ask, done, pending_ref(pending));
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
        await_lease(request, agent->coord, &ask);
}

static void handle_lock(Request *request, void *agent)
{
    static const char *const modes[] = { "exclusive", "read", "write", NULL };
    static const Recipe recipes[] = { RECIPE_EXCLUSIVE, RECIPE_READ, RECIPE_WRITE };
    unsigned mode = 0;
    if (request_choice(request, "mode", modes, &mode))
        acquire(request, agent, recipes[mode]);
}

static void handle_stand(Request *request, void *agent)
{
    static const char *const names[] = { "latch", "selector", NULL };
    static const Recipe recipes[] = { RECIPE_LATCH, RECIPE_SELECTOR };
    unsigned recipe = 0;
    if (request_choice(request, "recipe", names, &recipe))
        acquire(request, agent, recipes[recipe]);
}

static void handle_claim(Request *request, void *agent)
{
    acquire(request, agent, RECIPE_CLAIM);
}

static void on_lock_read(const CoordReply *reply, void *pending)
{
    Request *request = coord_call_end(pending, reply);
    if (!request)
        return;
    const LockReading *reading = reply->reading;
    g_autoptr(GError) error = NULL;
    if (!lock_reading_check(reading, request_is_trusted(request), &error)) {
        reply_error(request, error);
        return;
    }
    g_autoptr(cJSON) json = cJSON_CreateObject();
    cJSON *owners = cJSON_AddArrayToObject(json, "owners");
    cJSON *waiting = cJSON_AddArrayToObject(json, "waiting");
    for (unsigned i = 0; i < reading->contenders->len; i++) {
        const ContenderView *contender = &g_array_index(reading->contenders, ContenderView, i);
        cJSON *item = json_append_object(i < reading->owners ? owners : waiting);
        json_add_string(item, "host", *contender->label ? contender->label : NULL);
        json_add_string(item, "mode", contender->mode);
        json_add_count(item, "age_ms", (uint64_t)age_of(contender));
        json_add_int64(item, "fence", contender->fence);
        json_add_string(item, "node", contender->node);
    }
    json_add_count(json, "count", reading->owners + reading->waiting);
    reply_json(request, 200, json);
}

static void handle_show_lock(Request *request, void *context)
{
    Agent *agent = context;
    g_autofree char *path = zookeeper_path(request);
    Pending *pending = coord_call_begin(request, false);
    if (pending)
        coord_read_lock(agent->coord, path, on_lock_read, pending);
}

static void show_election(Request *request, void *context)
{
    Agent *agent = context;
    g_autofree char *path = zookeeper_path(request);
    Notifier *changes = coord_election_changes(agent->coord);
    ElectionView view;
    g_autoptr(GError) error = NULL;
    if (!coord_election(agent->coord, path, request_is_trusted(request), &view, &error)) {
        refuse_or_await_loading(request, error, changes, path);
        return;
    }
    if (request_await_change(request, view.index.text, changes, path))
        return;
    reply_staleness(request, view.stale_seconds);
    reply_etag(request, view.index.text);

    g_autoptr(cJSON) json = cJSON_CreateObject();
    const ContenderView *all = (const ContenderView *)(void *)view.candidates->data;
    json_add_string(json, "leader", view.candidates->len > 0 ? all[0].label : NULL);
    cJSON *candidates = cJSON_AddArrayToObject(json, "candidates");
    for (unsigned i = 0; i < view.candidates->len; i++)
        json_append_string(candidates, all[i].label);
    json_add_string(json, "index", view.index.text);
    cJSON_AddBoolToObject(json, "stale", view.stale_seconds >= 0);
    reply_json(request, 200, json);
}

/* After an interruption the handler starts again, and finds the outage or a new connection. */
static void on_election_refreshed(const CoordReply *reply, void *data)
{
    g_autoptr(Pending) pending = data;
    Request *request = pending_request(pending);
    if (request && !reply->error)
        request_set_handler(request, show_election);
    if (request)
        request_run_handler(request);
}

/* What a caller with no token may see depends on the ACLs, which may have changed unannounced. */
static void handle_election(Request *request, void *context)
{
    Agent *agent = context;
    if (request_is_trusted(request)) {
        show_election(request, agent);
        return;
    }
    g_autofree char *path = zookeeper_path(request);
    Pending *pending = coord_call_begin(request, false);
    if (pending)
        coord_refresh_election(agent->coord, path, on_election_refreshed, pending);
}

static void handle_renew(Request *request, void *context)
{
    Agent *agent = context;
    Pending *pending = coord_call_begin(request, true);
    if (pending)
        coord_renew(agent->coord, request_subject(request), NULL, on_lease, pending);
}

static void handle_release(Request *request, void *context)
{
    Agent *agent = context;
    int64_t keep = 0;
    if (!request_duration(request, "after", API_MAX_KEEP, &keep))
        return;
    Pending *pending = coord_call_begin(request, true);
    if (pending)
        coord_release(agent->coord, request_subject(request), keep, coord_call_reply_empty,
                      pending);
}

static void handle_acknowledge(Request *request, void *context)
{
    Agent *agent = context;
    Pending *pending = coord_call_begin(request, true);
    if (pending)
        coord_acknowledge(agent->coord, request_subject(request), coord_call_reply_empty, pending);
}

static void on_ids(const CoordReply *reply, void *pending)
{
    Request *request = coord_call_end(pending, reply);
    if (!request)
        return;
    g_autoptr(cJSON) json = cJSON_CreateObject();
    json_add_int64(json, "first", reply->first);
    cJSON_AddNumberToObject(json, "count", (double)reply->count);
    reply_json(request, 200, json);
}

static void handle_ids(Request *request, void *context)
{
    Agent *agent = context;
    int64_t count = 1;
    if (!request_integer(request, "count", 1, COORD_MAX_ID_BLOCK, &count))
        return;
    g_autofree char *path = zookeeper_path(request);
    Pending *pending = coord_call_begin(request, true);
    if (pending)
        coord_take_ids(agent->coord, path, count, on_ids, pending);
}

static void on_added(const CoordReply *reply, void *pending)
{
    Request *request = coord_call_end(pending, reply);
    if (!request)
        return;
    g_autoptr(cJSON) json = cJSON_CreateObject();
    json_add_string(json, "item", reply->item);
    reply_json(request, 201, json);
}

static void handle_add(Request *request, void *context)
{
    Agent *agent = context;
    size_t length;
    const char *body = request_body(request, &length);
    g_autofree char *path = zookeeper_path(request);
    Pending *pending = coord_call_begin(request, true);
    if (pending)
        coord_enqueue(agent->coord, path, body, length, on_added, pending);
}

const Route routes_coord[] = {
    { "POST", "/v1/locks/{path}", ACCESS_TRUSTED, "mode wait ttl lease", handle_lock },
    { "GET", "/v1/locks/{path}", ACCESS_READ, NULL, handle_show_lock },
    { "POST", "/v1/elections/{path}", ACCESS_TRUSTED, "id recipe wait ttl lease", handle_stand },
    { "GET", "/v1/elections/{path}", ACCESS_READ, "index wait", handle_election },
    { "PUT", "/v1/leases/{lease}", ACCESS_TRUSTED, NULL, handle_renew },
    { "DELETE", "/v1/leases/{lease}", ACCESS_TRUSTED, "after", handle_release },
    { "POST", "/v1/leases/{lease}/ack", ACCESS_TRUSTED, NULL, handle_acknowledge },
    { "POST", "/v1/ids/{path}", ACCESS_TRUSTED, "count", handle_ids },
    { "POST", "/v1/queues/{path}", ACCESS_TRUSTED, NULL, handle_add },
    { "POST", "/v1/claims/{path}", ACCESS_TRUSTED, "wait ttl", handle_claim },
    { 0 },
};
