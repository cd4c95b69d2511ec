/* Merged configuration, and single values. */
#include "routes.h"

#include <zkside/coord_config.h>
#include <zkside/properties_text.h>

typedef struct {
    PropertiesQuery query;
    PropertiesReading reading;
    PropertiesStyle style;
} ConfigRequest;

static bool check_config_request(const ConfigRequest *asked, GError **error)
{
    const char *const *variable = asked->reading.environment;
    if (variable && !asked->reading.resolve)
        return error_set(error, ERROR_INVALID, "env is for placeholders; add resolve=true");
    for (; variable && *variable; variable++)
        if (!strchr(*variable, '='))
            return error_set(error, ERROR_INVALID, "env: expected NAME=VALUE");
    if ((asked->reading.key || asked->style.origins) && asked->style.format != PROPERTIES_JSON)
        return error_set(error, ERROR_INVALID, "key and origins need the format json");
    return properties_check_prefix(asked->style.prefix, error);
}

static bool read_config_request(Request *request, ConfigRequest *asked)
{
    unsigned format = PROPERTIES_JSON, order = ORDER_PROFILE_FIRST;
    if (!request_choice(request, "format", properties_format_names, &format) ||
        !request_choice(request, "order", context_order_names, &order) ||
        !request_flag(request, "resolve", &asked->reading.resolve) ||
        !request_flag(request, "origins", &asked->style.origins))
        return false;
    asked->query = (PropertiesQuery){
        .application = request_subject(request),
        .profiles = request_parameter(request, "profile"),
        .order = order,
        .as_variables = format == PROPERTIES_ENV,
    };
    asked->reading.key = request_parameter(request, "key");
    asked->reading.environment = request_parameters(request, "env");
    asked->style.format = format;
    asked->style.prefix = request_parameter(request, "prefix");
    g_autoptr(GError) error = NULL;
    if (!check_config_request(asked, &error))
        reply_error(request, error);
    return !error;
}

static bool needs_reading(const ConfigRequest *asked)
{
    return asked->reading.key || asked->reading.resolve;
}

static const char *index_of(const Properties *properties, const ConfigRequest *asked)
{
    bool shows_origins = asked->reading.key || asked->style.origins;
    return shows_origins ? properties->origins_index.text : properties->index.text;
}

/* The long work of a reply: merging, then `key` and `resolve` if asked for, then the text. */
typedef struct {
    ConfigRequest asked; /* its texts last until the handler is run again, after the last step */
    Merge *merge;
    Resolving *resolving; /* or NULL */
    PropertiesPosition position;
    GString *body;
} ConfigDraft;

static const Properties *draft_properties(const ConfigDraft *draft, GError **error)
{
    return draft->resolving ? resolving_result(draft->resolving, error)
                            : merge_result(draft->merge);
}

static bool draft_advance(void *data)
{
    ConfigDraft *draft = data;
    const ConfigRequest *asked = &draft->asked;
    if (merge_advance(draft->merge))
        return true;
    if (needs_reading(asked) && !draft->resolving)
        draft->resolving =
            resolving_new(merge_result(draft->merge), &asked->query, &asked->reading);
    if (draft->resolving && resolving_advance(draft->resolving))
        return true;
    const Properties *properties = draft_properties(draft, NULL);
    return properties && !asked->reading.key &&
           properties_append_next(properties, &asked->style, &draft->position, draft->body);
}

static void draft_free(void *data)
{
    ConfigDraft *draft = data;
    g_clear_pointer(&draft->resolving, resolving_free);
    merge_unref(draft->merge);
    if (draft->body)
        g_string_free(draft->body, true);
    g_free(draft);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ConfigDraft, draft_free)

/* A finished draft, which the caller frees; or NULL if the request has been dealt with. */
static ConfigDraft *obtain_draft(Request *request, const ConfigRequest *asked, Merge *merge,
                                 Notifier *changes)
{
    static const LongWork kind = { draft_advance, draft_free };
    g_autoptr(ConfigDraft) finished = request_take_work(request, asked->style.stale);
    /* The body says whether it is stale, so it is made again if that has changed. */
    if (finished && finished->asked.style.stale == asked->style.stale)
        return g_steal_pointer(&finished);
    /* A long poll needs no draft while a finished merge shows that nothing has changed. */
    const Properties *merged = needs_reading(asked) ? NULL : merge_result(merge);
    if (merged && request_await_change(request, index_of(merged, asked), changes, NULL))
        return NULL;
    ConfigDraft *draft = g_new(ConfigDraft, 1);
    *draft = (ConfigDraft){ *asked, merge_ref(merge), .body = g_string_new(NULL) };
    return request_do_work(request, &kind, draft, asked->style.stale);
}

static void reply_properties(Request *request, const Properties *properties, ConfigDraft *draft)
{
    const ConfigRequest *asked = &draft->asked;
    reply_etag(request, index_of(properties, asked));
    if (properties->warning) {
        g_autofree char *ascii = g_strescape(properties->warning, NULL);
        reply_header(request, "Zkside-Warning", ascii);
    }
    if (asked->reading.key) {
        g_autoptr(cJSON) json = properties_first_to_json(properties);
        json_add_string(json, "index", index_of(properties, asked));
        cJSON_AddBoolToObject(json, "stale", asked->style.stale);
        reply_json(request, 200, json);
        return;
    }
    reply_string(request, 200, asked->style.format == PROPERTIES_JSON ? MEDIA_JSON : MEDIA_TEXT,
                 g_steal_pointer(&draft->body));
}

static void handle_config(Request *request, void *context)
{
    Agent *agent = context;
    ConfigRequest asked = { 0 };
    if (!read_config_request(request, &asked))
        return;
    PropertiesQuery merging = asked.query;
    if (needs_reading(&asked))
        merging.as_variables = false;

    Notifier *changes = coord_config_changes(agent->coord);
    int64_t stale;
    g_autoptr(GError) error = NULL;
    Merge *merge = coord_properties(agent->coord, &merging, &stale, &error);
    if (!merge) {
        refuse_or_await_loading(request, error, changes, NULL);
        return;
    }
    asked.style.stale = stale >= 0;
    g_autoptr(ConfigDraft) draft = obtain_draft(request, &asked, merge, changes);
    const Properties *properties = draft ? draft_properties(draft, &error) : NULL;
    if (error)
        reply_error(request, error);
    if (!properties || request_await_change(request, index_of(properties, &asked), changes, NULL))
        return;
    reply_staleness(request, stale);
    reply_properties(request, properties, draft);
}

/* By application first, so that "a,prod" follows "a" even if there is an "a+". */
static int compare_contexts(const void *left, const void *right)
{
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    size_t a_length = strcspn(a, ","), b_length = strcspn(b, ",");
    int order = strncmp(a, b, MIN(a_length, b_length));
    if (order != 0 || a_length == b_length)
        return strcmp(a, b);
    return a_length < b_length ? -1 : 1;
}

static void on_contexts(const CoordReply *reply, void *pending)
{
    Request *request = coord_call_end(pending, reply);
    if (!request)
        return;
    g_autoptr(GPtrArray) contexts = g_ptr_array_new();
    for (size_t i = 0; i < reply->length; i++)
        g_ptr_array_add(contexts, (char *)reply->names[i]);
    g_ptr_array_sort(contexts, compare_contexts);

    g_autoptr(cJSON) json = cJSON_CreateObject();
    cJSON *applications = cJSON_AddArrayToObject(json, "applications"), *application = NULL;
    for (unsigned i = 0; i < contexts->len; i++) {
        g_auto(GStrv) parts = g_strsplit(contexts->pdata[i], ",", 2);
        if (g_strcmp0(parts[0], json_get_string(application, "name")) != 0) {
            application = json_append_object(applications);
            json_add_string(application, "name", parts[0]);
            cJSON_AddArrayToObject(application, "profiles");
        }
        if (parts[1])
            json_append_string(json_get(application, "profiles"), parts[1]);
    }
    reply_json(request, 200, json);
}

static void handle_applications(Request *request, void *context)
{
    Agent *agent = context;
    Pending *pending = coord_call_begin(request, false);
    if (pending)
        coord_call_value(agent->coord, &(ValueAsk){ .action = VALUE_LIST_ROOT }, on_contexts,
                         pending);
}

static void on_value(const CoordReply *reply, void *pending)
{
    Request *request = coord_call_end(pending, reply);
    if (!request)
        return;
    g_autofree char *version = g_strdup_printf("%d", reply->version);
    reply_etag(request, version);
    reply_bytes(request, 200, "application/octet-stream", reply->data, reply->length);
}

static void on_written(const CoordReply *reply, void *pending)
{
    Request *request = coord_call_end(pending, reply);
    if (!request)
        return;
    g_autofree char *tag = g_strdup_printf("\"%d\"", reply->version);
    reply_header(request, "ETag", tag);
    g_autoptr(cJSON) json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "version", reply->version);
    reply_json(request, reply->created ? 201 : 200, json);
}

/* Takes a version with its quotes or without. */
static bool parse_tag(const char *tag, int32_t *expected)
{
    if (g_str_equal(tag, "*")) {
        *expected = VALUE_PRESENT;
        return true;
    }
    size_t length = strlen(tag);
    bool quoted = length >= 2 && tag[0] == '"' && tag[length - 1] == '"';
    g_autofree char *digits = quoted ? g_strndup(tag + 1, length - 2) : g_strdup(tag);
    guint64 version;
    if (!g_ascii_string_to_unsigned(digits, 10, 0, INT32_MAX, &version, NULL))
        return false;
    *expected = (int32_t)version;
    return true;
}

/* A condition that is not understood is refused, since ignoring it could overwrite a value. */
static bool read_condition(Request *request, bool may_create, int32_t *expected)
{
    const char *match = request_header(request, "If-Match");
    const char *none_match = request_header(request, "If-None-Match");
    if (none_match)
        *expected = VALUE_ABSENT;
    if (none_match ? may_create && !match && g_str_equal(none_match, "*")
                   : !match || parse_tag(match, expected))
        return true;
    reply_problem(request, ERROR_INVALID,
                  "expected If-Match with one version such as \"3\" or with *, or on a PUT "
                  "If-None-Match: *");
    return false;
}

static void call_value(Request *request, Agent *agent, ValueAsk ask, CoordDone done)
{
    bool is_write = ask.action != VALUE_GET;
    ask.path = request_subject(request);
    ask.bytes = request_body(request, &ask.length);
    ask.expected = VALUE_WHATEVER;
    if (is_write && !read_condition(request, ask.action == VALUE_SET, &ask.expected))
        return;
    Pending *pending = coord_call_begin(request, is_write);
    if (pending)
        coord_call_value(agent->coord, &ask, done, pending);
}

static void handle_get_value(Request *request, void *agent)
{
    call_value(request, agent, (ValueAsk){ .action = VALUE_GET }, on_value);
}

static void handle_put_value(Request *request, void *agent)
{
    call_value(request, agent, (ValueAsk){ .action = VALUE_SET }, on_written);
}

static void handle_delete_value(Request *request, void *agent)
{
    call_value(request, agent, (ValueAsk){ .action = VALUE_DELETE }, coord_call_reply_empty);
}

const Route routes_config[] = {
    { "GET", "/v1/config", ACCESS_TRUSTED, NULL, handle_applications },
    { "GET", "/v1/config/{app}", ACCESS_TRUSTED,
      "profile order format prefix key resolve env+ origins index wait", handle_config },
    { "GET", "/v1/config-values/{path}", ACCESS_TRUSTED, NULL, handle_get_value },
    { "PUT", "/v1/config-values/{path}", ACCESS_TRUSTED, NULL, handle_put_value },
    { "DELETE", "/v1/config-values/{path}", ACCESS_TRUSTED, NULL, handle_delete_value },
    { 0 },
};
