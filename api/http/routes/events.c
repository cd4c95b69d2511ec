/* The event stream. It keeps no backlog of events, only the names of services that have changed
 * since they were last sent, so a slow reader skips to the present. */
#include "routes.h"

#include <string.h>

/* The most of a list that one stream copies at a time; the rest stays shared. */
#define PIECE_BYTES ((size_t)16 * 1024)

/* A stream remembers each service that it follows, so the totals have limits: one for streams of
 * all services, and a lower one for named services, which each have a subscription. */
#define MAX_FOLLOWED_IN_WHOLE 1000000
#define MAX_FOLLOWED_BY_NAME 100000

static size_t whole_catalog_streams, named_services;

typedef struct {
    Request *request;
    Agent *agent;
    Query query;
    GPtrArray *names; /* those asked for; empty for all */
    GPtrArray *subscriptions;

    /* Names are interned, so all streams share them. */
    GHashTable *sent;   /* name → a hash of the state last sent */
    GQueue changed;     /* names */
    GHashTable *queued; /* the same, as a set */
    /* A review goes through all the names. The first one sends the first state. */
    bool review_wanted, reviewing;
    unsigned reviewed_count;
    char *reviewed;      /* the last name so far, or NULL */
    GHashTable *put_off; /* names of the first state that wait for their first probes */
    bool synced, failed;

    /* Of the event being sent. */
    char *name;        /* until its head is written */
    GBytes *instances; /* from then on */
    size_t offset;
} EventStream;

static GHashTable *name_table_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, (GDestroyNotify)g_ref_string_release,
                                 NULL);
}

static void queue_name(EventStream *events, const char *name)
{
    if (g_hash_table_contains(events->queued, name))
        return;
    char *copy = g_ref_string_new_intern(name);
    g_hash_table_add(events->queued, copy);
    g_queue_push_tail(&events->changed, copy);
}

static void on_change(const char *name, void *data)
{
    EventStream *events = data;
    /* Names come and go without end, so a reader that is far behind gets a review instead. That
     * would not meet a service that has gone, which the reader must hear of if it knows it. */
    if (name &&
        (events->changed.length <= g_hash_table_size(events->sent) + 1000 ||
         g_hash_table_contains(events->sent, name) || g_hash_table_contains(events->put_off, name)))
        queue_name(events, name);
    else
        events->review_wanted = true;
    request_wake_stream(events->request);
}

/* NULL at the end of the review. */
static char *review_next(EventStream *events)
{
    const char *name = NULL;
    if (events->names->len == 0) {
        const Service *service = catalog_next(events->agent->catalog, events->reviewed);
        name = service ? service->name : NULL;
    } else if (events->reviewed_count < events->names->len) {
        name = events->names->pdata[events->reviewed_count];
    }
    text_replace(&events->reviewed, g_strdup(name));
    events->reviewed_count = name ? events->reviewed_count + 1 : 0;
    events->reviewing = name != NULL;
    return name ? g_ref_string_new_intern(name) : NULL;
}

/* `name` is NULL if it is not about one service. */
static void append_problem(GString *out, ErrorCode code, const char *detail, const char *name)
{
    g_autoptr(cJSON) problem = problem_new(code, detail);
    if (name)
        json_add_string(problem, "name", name);
    g_autofree char *text = json_print(problem);
    g_string_append_printf(out, "event: problem\ndata: %s\n\n", text);
}

/* Silence would leave the reader trusting its last list. What would refuse a new request ends the
 * stream; one service that cannot be read does not end a stream of all. */
static void report_problem(EventStream *events, const char *name, const GError *error, GString *out)
{
    events->failed = events->names->len > 0 || error_code(error) == ERROR_INVALID;
    g_hash_table_remove(events->sent, name);
    append_problem(out, error_code(error), error->message, name);
}

static void *state_of(const char *index, bool stale)
{
    return GSIZE_TO_POINTER(text_hash(index, strlen(index), stale) | 1);
}

/* Starts an event for the service, unless the reader already has this state. False if the stream
 * must wait for its long work, and then try again. */
static bool begin_event(EventStream *events, char *name, GString *out)
{
    Query query = events->query;
    query.name = name;
    query.walks_all = events->names->len == 0;
    g_autoptr(GError) error = NULL;
    Selection *selection = balancer_select(events->agent->balancer, &query, &error);
    g_hash_table_remove(events->put_off, name);
    if (!selection) {
        report_problem(events, name, error, out);
        return true;
    }
    /* The end of the wait comes as a change. */
    if (selection->settling) {
        if (!events->synced)
            g_hash_table_add(events->put_off, g_ref_string_acquire(name));
        return true;
    }
    bool stale = catalog_staleness(events->agent->catalog, selection->service) >= 0;
    bool is_gone = events->names->len == 0 && !selection->service->known;
    void *before = g_hash_table_lookup(events->sent, name);
    bool is_news = before ? before != state_of(selection->index.text, stale) : !is_gone;
    if (is_news) {
        g_autoptr(Join) join = lookup_join(events->request, selection, stale);
        if (!join)
            return false;
        /* The service has changed while the list was made. */
        if (!g_str_equal(join_index(join), selection->index.text)) {
            queue_name(events, name);
            is_gone = false;
        }
        g_hash_table_insert(events->sent, g_ref_string_acquire(name),
                            state_of(join_index(join), stale));
        g_string_append(out, "event: service\ndata: ");
        lookup_append_list_head(out, name, join, stale);
        events->instances = g_bytes_ref(join_text(join, 0, &events->offset));
    }
    if (is_gone)
        g_hash_table_remove(events->sent, name);
    return true;
}

static void continue_event(EventStream *events, GString *out)
{
    size_t length;
    const char *bytes = g_bytes_get_data(events->instances, &length);
    if (length > 0)
        length--; /* the last comma */
    size_t piece = MIN(length - events->offset, PIECE_BYTES);
    g_string_append_len(out, bytes + events->offset, (gssize)piece);
    events->offset += piece;
    if (events->offset == length) {
        g_string_append(out, LOOKUP_LIST_TAIL "\n");
        g_clear_pointer(&events->instances, g_bytes_unref);
    }
}

static bool write_events(GString *out, void *data)
{
    EventStream *events = data;
    /* The next event begins in a piece of its own, so access and the budget are checked first. */
    if (events->instances) {
        continue_event(events, out);
        return true;
    }
    int64_t slice_end = loop_slice_end();
    while (out->len < PIECE_BYTES && !events->failed) {
        if (events->instances) {
            continue_event(events, out);
        } else if (events->name) {
            if (!begin_event(events, events->name, out))
                break;
            request_drop_work(events->request);
            g_clear_pointer(&events->name, g_ref_string_release);
        } else if (events->reviewing && (!events->synced || events->changed.length == 0)) {
            events->name = review_next(events);
        } else if (!events->synced && g_hash_table_size(events->put_off) == 0) {
            g_string_append(out, "event: synced\ndata: {}\n\n");
            events->synced = true;
        } else if (events->changed.length > 0) {
            events->name = g_queue_pop_head(&events->changed);
            g_hash_table_remove(events->queued, events->name);
        } else if (events->review_wanted) {
            events->review_wanted = false;
            events->reviewing = true;
        } else {
            break;
        }
        /* A review of services that have not changed is work without output. */
        if (!events->instances && loop_slice_is_over(slice_end)) {
            request_wake_stream(events->request);
            break;
        }
    }
    return !events->failed;
}

static size_t event_stream_memory(const void *data, GBytes **shared)
{
    const EventStream *events = data;
    *shared = events->instances;
    return 0;
}

static void event_stream_free(void *data)
{
    EventStream *events = data;
    if (events->names->len == 0)
        whole_catalog_streams--;
    named_services -= events->names->len;
    g_ptr_array_unref(events->subscriptions);
    g_ptr_array_unref(events->names);
    g_hash_table_unref(events->sent);
    g_hash_table_unref(events->put_off);
    g_hash_table_unref(events->queued);
    g_queue_clear_full(&events->changed, (GDestroyNotify)g_ref_string_release);
    g_free(events->reviewed);
    g_clear_pointer(&events->name, g_ref_string_release);
    g_clear_pointer(&events->instances, g_bytes_unref);
    g_free(events);
}

/* The names asked for, all loaded; NULL if the request has been dealt with. */
static GPtrArray *read_names(Request *request, Agent *agent, Query query)
{
    g_autoptr(GPtrArray) names = lookup_read_services(request);
    if (!names)
        return NULL;
    /* Starts all on-demand loads before waiting for the first. */
    for (unsigned i = 0; i < names->len; i++)
        catalog_find(agent->catalog, names->pdata[i], NULL);
    for (unsigned i = 0; i < names->len; i++) {
        query.name = names->pdata[i];
        if (!lookup_select(request, agent, &query))
            return NULL;
    }
    return g_steal_pointer(&names);
}

/* Whether every service can be followed. Replies if not. */
static bool check_whole_catalog(Request *request, Agent *agent, Query query)
{
    g_autoptr(GError) error = NULL;
    if (agent->config->catalog.watch == WATCH_ON_DEMAND) {
        reply_problem(
            request, ERROR_INVALID,
            "this agent watches services on demand (catalog.watch), so name them: service=NAME");
        return false;
    }
    query.name = "any";
    if (!catalog_check_listable(agent->catalog, &error) ||
        !balancer_select(agent->balancer, &query, &error)) {
        reply_error(request, error);
        return false;
    }
    return true;
}

/* Replies if there is no room for one more stream. */
static bool check_followed(Request *request, const Agent *agent, const GPtrArray *names)
{
    /* Trusted callers have a tenth more, as their reserve. */
    size_t tenths = request_is_trusted(request) ? 11 : 10;
    size_t services = names->len == 0 ? catalog_status(agent->catalog).services : 0;
    if (whole_catalog_streams * services >= MAX_FOLLOWED_IN_WHOLE / 10 * tenths)
        reply_problem(request, ERROR_LIMIT,
                      "the agent is at its limit of %zu streams that follow all %zu services; name "
                      "those you need: service=NAME",
                      whole_catalog_streams, services);
    else if (names->len > 0 && named_services >= MAX_FOLLOWED_BY_NAME / 10 * tenths)
        reply_problem(request, ERROR_LIMIT,
                      "the agent is at its limit of %d services named by streams; try again",
                      MAX_FOLLOWED_BY_NAME);
    else
        return true;
    return false;
}

/* A browser's EventSource gives up for good on any status but 200, and comes back by itself after a
 * stream that ends. So it gets a refusal that time will mend as a stream of one event. */
static ErrorHead format_for_event_source(GString *body, ErrorCode code, const char *detail)
{
    if (code != ERROR_NOT_READY && code != ERROR_UNAVAILABLE && code != ERROR_LIMIT)
        return problem_format(body, code, detail);
    g_string_append(body, "retry: 1000\n");
    append_problem(body, code, detail, NULL);
    return (ErrorHead){ 200, MEDIA_EVENTS };
}

static bool read_heartbeat(Request *request, int64_t *heartbeat)
{
    *heartbeat = 0;
    if (!request_duration(request, "heartbeat", STREAM_MAX_SILENCE, heartbeat))
        return false;
    if (!request_parameter(request, "heartbeat") || *heartbeat >= SECONDS(1))
        return true;
    reply_problem(request, ERROR_INVALID, "heartbeat: expected at least 1s");
    return false;
}

static void get_events(Request *request, void *context)
{
    Agent *agent = context;
    const char *accept = request_header(request, "Accept");
    if (accept && strstr(accept, MEDIA_EVENTS))
        request_set_error_format(request, format_for_event_source);
    int64_t heartbeat;
    Query query = { .only_looks = true };
    if (!read_heartbeat(request, &heartbeat) || !lookup_read_filters(request, &query))
        return;
    g_autoptr(GPtrArray) names = read_names(request, agent, query);
    if (!names || (names->len == 0 && !check_whole_catalog(request, agent, query)) ||
        !check_followed(request, agent, names))
        return;

    EventStream *events = g_new(EventStream, 1);
    *events = (EventStream){
        .request = request,
        .agent = agent,
        .query = query,
        .names = g_ptr_array_ref(names),
        .subscriptions = g_ptr_array_new_with_free_func((GDestroyNotify)subscription_free),
        .sent = name_table_new(),
        .reviewing = true,
        .put_off = name_table_new(),
        .queued = g_hash_table_new(g_str_hash, g_str_equal),
    };
    for (unsigned i = 0; i < MAX(names->len, 1); i++)
        g_ptr_array_add(events->subscriptions,
                        notifier_subscribe(catalog_changes(agent->catalog),
                                           names->len > 0 ? names->pdata[i] : NULL, on_change,
                                           events));
    if (names->len == 0)
        whole_catalog_streams++;
    named_services += names->len;

    static const ChunkSource source = { .write = write_events,
                                        .free = event_stream_free,
                                        .memory = event_stream_memory };
    reply_stream(request, heartbeat, &source, events);
}

const Route routes_events[] = {
    { "GET", "/v1/events", ACCESS_READ, "service+ " LOOKUP_FILTERS " all heartbeat", get_events },
    { 0 },
};
