/* Merged configuration, and single values. */
#include "routes.h"

#include "api/http/render/properties.h"

/* Without one, a key such as "path" or "ld.preload" would take over the shell that reads it. */
#define DEFAULT_PREFIX "CONFIG_"
#define MAX_PREFIX_BYTES 64
#define PREFIX_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_"

enum {
    FORMAT_JSON,
    FORMAT_PROPERTIES,
    FORMAT_ENV
};

static void reply_properties(Request *request, const Properties *properties, unsigned format,
                             const char *prefix, bool stale)
{
    GString *body = g_string_new(NULL);
    if (format == FORMAT_PROPERTIES) {
        properties_append_file(properties, body);
    } else if (format == FORMAT_ENV) {
        properties_append_variables(properties, prefix, body);
    } else {
        properties_append_json(properties, stale, body);
    }
    if (properties->warning) {
        g_autofree char *ascii = g_strescape(properties->warning, NULL);
        reply_header(request, "Zkside-Warning", ascii);
    }
    reply_string(request, 200, format == FORMAT_JSON ? MEDIA_JSON : MEDIA_TEXT, body);
}

static void handle_config(Request *request, void *context)
{
    Agent *agent = context;
    static const char *const formats[] = { "json", "properties", "env", NULL };
    unsigned format = FORMAT_JSON, order = ORDER_PROFILE_FIRST;
    if (!request_choice(request, "format", formats, &format) ||
        !request_choice(request, "order", context_order_names, &order))
        return;
    const char *prefix = request_parameter(request, "prefix");
    prefix = prefix ? prefix : DEFAULT_PREFIX;
    if (strlen(prefix) > MAX_PREFIX_BYTES || prefix[strspn(prefix, PREFIX_CHARACTERS)]) {
        reply_problem(request, ERROR_INVALID,
                      "prefix: expected at most %d letters, digits and underscores",
                      MAX_PREFIX_BYTES);
        return;
    }

    Notifier *changes = coord_config_changes(agent->coord);
    int64_t stale;
    g_autoptr(GError) error = NULL;
    PropertiesQuery query = {
        .application = request_subject(request),
        .profiles = request_parameter(request, "profile"),
        .order = order,
        .as_variables = format == FORMAT_ENV,
    };
    const Properties *properties = coord_properties(agent->coord, &query, &stale, &error);
    if (!properties) {
        refuse_or_await_loading(request, error, changes, NULL);
        return;
    }
    if (request_await_change(request, properties->index.text, changes, NULL))
        return;
    reply_staleness(request, stale);
    reply_etag(request, properties->index.text);
    reply_properties(request, properties, format, prefix, stale >= 0);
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
    { "GET", "/v1/config/{app}", ACCESS_TRUSTED, "profile order format prefix index wait",
      handle_config },
    { "GET", "/v1/config-values/{path}", ACCESS_TRUSTED, NULL, handle_get_value },
    { "PUT", "/v1/config-values/{path}", ACCESS_TRUSTED, NULL, handle_put_value },
    { "DELETE", "/v1/config-values/{path}", ACCESS_TRUSTED, NULL, handle_delete_value },
    { 0 },
};
