/* Lists and picks. */
#include "routes.h"

#include <zkside/instance_json.h>

#include <string.h>

/* `failed` excludes as `exclude` does, and has the instance probed. */
static const char **report_failures(Request *request, Agent *agent, Query *query)
{
    const char *const *failed = request_parameters(request, "failed");
    if (!failed)
        return NULL;
    GPtrArray *excluded = g_ptr_array_new_null_terminated(0, NULL, true);
    for (const char *const *text = query->excluded; text && *text; text++)
        g_ptr_array_add(excluded, (char *)*text);
    for (const char *const *text = failed; *text; text++)
        g_ptr_array_add(excluded, (char *)*text);
    const char **list = (const char **)g_ptr_array_free(excluded, false);
    query->excluded = list;
    if (!request_is_retried(request))
        balancer_report_failures(agent->balancer, query, failed);
    return list;
}

/* NULL if the request has been dealt with. */
static Selection *select_for(Request *request, Agent *agent, bool any_zone, const char **name)
{
    Query query = { .name = *name = lookup_name(request, request_subject(request)) };
    if (!query.name || !lookup_read_filters(request, &query))
        return NULL;
    if (any_zone)
        query.zone = "any";
    G_GNUC_UNUSED g_autofree const char **excluded = report_failures(request, agent, &query);
    return lookup_select(request, agent, &query);
}

static void refuse_pick(Request *request, const char *name, const char *reason)
{
    g_autofree char *detail = g_strdup_printf("\"%s\" %s", name, selection_explain_empty(reason));
    g_autoptr(cJSON) problem = problem_new(ERROR_NO_INSTANCE, detail);
    json_add_string(problem, "reason", reason);
    reply_json_as(request, problem_status(ERROR_NO_INSTANCE), MEDIA_PROBLEM, problem);
}

static void get_pick(Request *request, void *context)
{
    Agent *agent = context;
    enum {
        FORMAT_JSON,
        FORMAT_TEXT,
        FORMAT_URI
    };
    static const char *const formats[] = { "json", "text", "uri", NULL };
    unsigned format = FORMAT_JSON;
    if (!request_choice(request, "format", formats, &format))
        return;
    const char *key = request_parameter(request, "key"), *name;
    if (key && !*key) {
        reply_problem(request, ERROR_INVALID, "key: got \"\", expected the text to stick by");
        return;
    }
    Selection *selection = select_for(request, agent, key != NULL, &name);
    if (!selection)
        return;

    reply_staleness(request, catalog_staleness(agent->catalog, selection->service));
    const Instance *instance = selection_pick(selection, key);
    if (!instance) {
        refuse_pick(request, name, selection->why_empty);
    } else if (format == FORMAT_JSON) {
        reply_line(request, MEDIA_JSON, instance_json(instance));
    } else {
        g_autofree char *text =
            format == FORMAT_URI ? instance_uri(instance) : instance_endpoint(instance);
        reply_line(request, MEDIA_TEXT, text);
    }
}

static void get_list(Request *request, void *context)
{
    Agent *agent = context;
    enum {
        ORDER_ROTATE,
        ORDER_ID
    };
    static const char *const orders[] = { "rotate", "id", NULL };
    unsigned order = ORDER_ROTATE;
    if (!request_choice(request, "order", orders, &order))
        return;
    const char *name;
    Selection *selection = select_for(request, agent, false, &name);
    if (!selection ||
        request_await_change(request, selection->index.text, catalog_changes(agent->catalog), name))
        return;

    int64_t staleness = catalog_staleness(agent->catalog, selection->service);
    g_autoptr(Join) join = lookup_join(request, selection, staleness >= 0);
    if (!join)
        return;
    reply_staleness(request, staleness);
    bool rotates = !reply_etag(request, join_index(join)) && order == ORDER_ROTATE;
    g_autoptr(GString) head = g_string_sized_new(256);
    lookup_append_list_head(head, name, join, staleness >= 0);
    size_t offset;
    GBytes *instances = join_text(join, rotates ? selection_rotate(selection) : 0, &offset);
    reply_rotated(request, head, instances, offset, LOOKUP_LIST_TAIL);
}

/* Rendered once per state of the catalog, however many callers wait on it. */
static struct {
    uint64_t version;
    GBytes *entries;
    Index index;
} overview;

typedef struct {
    const Catalog *catalog;
    uint64_t version; /* at the start */
    char *name;       /* the last so far, or NULL */
    GString *out;
} OverviewDraft;

static bool overview_draft_advance(void *data)
{
    OverviewDraft *draft = data;
    const Service *service = catalog_next(draft->catalog, draft->name);
    if (!service)
        return false;
    text_replace(&draft->name, g_strdup(service->name));
    g_string_append(draft->out, "{\"name\":");
    json_append_quoted(draft->out, service->name);
    char counts[80] = ",\"instances\":null,\"healthy\":null},";
    if (service->counted)
        g_snprintf(counts, sizeof counts, ",\"instances\":%zu,\"healthy\":%zu},", service->count,
                   service->healthy_count);
    g_string_append(draft->out, counts);
    return true;
}

static void overview_draft_free(void *data)
{
    OverviewDraft *draft = data;
    if (draft->out)
        g_string_free(draft->out, true);
    g_free(draft->name);
    g_free(draft);
}

/* False if the request has been dealt with. */
static bool update_overview(Request *request, const Catalog *catalog, bool stale)
{
    static const LongWork rendering = { overview_draft_advance, overview_draft_free };
    OverviewDraft *draft = request_take_work(request, stale);
    if (!draft && overview.entries && overview.version == catalog_version(catalog))
        return true;
    if (!draft) {
        draft = g_new(OverviewDraft, 1);
        *draft = (OverviewDraft){ catalog, catalog_version(catalog), .out = g_string_new(NULL) };
        if (!request_do_work(request, &rendering, draft, stale))
            return false;
    }
    g_clear_pointer(&overview.entries, g_bytes_unref);
    overview.version = draft->version;
    overview.index = index_from_bytes(draft->out->str, draft->out->len);
    overview.entries = g_string_free_to_bytes(g_steal_pointer(&draft->out));
    overview_draft_free(draft);
    return true;
}

static void get_services(Request *request, void *context)
{
    Agent *agent = context;
    g_autoptr(GError) error = NULL;
    if (!catalog_check_listable(agent->catalog, &error)) {
        reply_error(request, error);
        return;
    }
    int64_t staleness = catalog_staleness(agent->catalog, NULL);
    if (!update_overview(request, agent->catalog, staleness >= 0))
        return;
    if (request_await_change(request, overview.index.text, catalog_changes(agent->catalog), NULL))
        return;
    reply_staleness(request, staleness);
    reply_etag(request, overview.index.text);
    g_autoptr(GString) head = g_string_new(NULL);
    g_string_printf(head, "{\"index\":\"%s\",\"stale\":%s,\"services\":[", overview.index.text,
                    staleness >= 0 ? "true" : "false");
    reply_rotated(request, head, overview.entries, 0, LOOKUP_LIST_TAIL);
}

const Route routes_lookup[] = {
    { "GET", "/v1/pick/{name}", ACCESS_READ, LOOKUP_FILTERS " failed+ key format", get_pick },
    { "GET", "/v1/services/{name}", ACCESS_READ, LOOKUP_FILTERS " failed+ all order index wait",
      get_list },
    { "GET", "/v1/services", ACCESS_READ, "index wait", get_services },
    { 0 },
};
