/* Curator's "uriSpec": a template for the instance's URI. It is either text, such as
 * "{scheme}://{address}:{port}/shop", or the same cut into a list of literal and variable parts. */
#include "formats.h"

#include <string.h>
#include <zkside/base/error.h>
#include <zkside/base/json.h>
#include <zkside/base/text.h>

#include "uri.h"

/* Looked up once, since a large node may use each variable many times. */
typedef struct {
    const char *name, *id, *address, *service_type;
    int64_t port, tls_port, registered_at; /* -1: none */
} Variables;

static void append_number(GString *uri, int64_t number)
{
    if (number >= 0)
        g_string_append_printf(uri, "%" G_GINT64_FORMAT, number);
}

static void append_text(GString *uri, const char *text)
{
    g_string_append(uri, text ? text : "");
}

/* As in Curator, an unknown variable stands for nothing. */
static void append_variable(GString *uri, const Variables *variables, const char *name)
{
    if (g_str_equal(name, "scheme")) {
        append_text(uri, variables->tls_port > 0 ? "https" : "http");
    } else if (g_str_equal(name, "address")) {
        append_text(uri, variables->address);
    } else if (g_str_equal(name, "port")) {
        append_number(uri, variables->port);
    } else if (g_str_equal(name, "ssl-port")) {
        append_number(uri, variables->tls_port);
    } else if (g_str_equal(name, "name")) {
        append_text(uri, variables->name);
    } else if (g_str_equal(name, "id")) {
        append_text(uri, variables->id);
    } else if (g_str_equal(name, "registration-time-utc")) {
        append_number(uri, variables->registered_at);
    } else if (g_str_equal(name, "service-type") && variables->service_type) {
        g_autofree char *lower = g_ascii_strdown(variables->service_type, -1);
        append_text(uri, lower);
    } else if (g_str_equal(name, "[") || g_str_equal(name, "]")) {
        append_text(uri, *name == '[' ? "{" : "}");
    }
}

/* Stops at the limit of a node's size, which repeated variables could pass many times over. */
static void append_part(GString *uri, const Variables *variables, const char *value, bool variable)
{
    if (!value || uri->len >= INSTANCE_MAX_DATA)
        return;
    if (variable)
        append_variable(uri, variables, value);
    else
        append_text(uri, value);
}

static bool append_parts(GString *uri, const Variables *variables, const cJSON *spec,
                         GError **error)
{
    const cJSON *parts = json_get(spec, "parts");
    if (!cJSON_IsObject(spec) || (parts && !cJSON_IsArray(parts)))
        return error_set(error, ERROR_INVALID,
                         "\"uriSpec\" is neither null, a template nor a list of \"parts\"");
    const cJSON *part = NULL;
    cJSON_ArrayForEach(part, parts) {
        if (!cJSON_IsObject(part))
            return error_set(error, ERROR_INVALID, "a part of \"uriSpec\" is not an object");
        append_part(uri, variables, json_literal(json_get(part, "value")),
                    g_strcmp0(json_literal(json_get(part, "variable")), "true") == 0);
    }
    return true;
}

static bool append_template(GString *uri, const Variables *variables, const char *template,
                            GError **error)
{
    for (bool variable = false;; variable = !variable) {
        size_t length = strcspn(template, "{}");
        g_autofree char *value = g_strndup(template, length);
        append_part(uri, variables, variable ? g_strstrip(value) : value, variable);
        if (!template[length] && !variable)
            return true;
        if (template[length] != (variable ? '}' : '{'))
            return error_set(error, ERROR_INVALID, "the braces of \"uriSpec\" do not pair up");
        template += length + 1;
    }
}

char *curator_build_uri(const cJSON *node, const char *address, int64_t port, GError **error)
{
    const cJSON *spec = json_get(node, "uriSpec");
    if (!spec || cJSON_IsNull(spec))
        return g_strdup("");
    Variables variables = {
        .name = json_literal(json_get(node, "name")),
        .id = json_literal(json_get(node, "id")),
        .address = address,
        .service_type = json_get_string(node, "serviceType"),
        .port = port,
        .tls_port = json_get_integer(node, "sslPort", -1),
        .registered_at = json_get_integer(node, "registrationTimeUTC", 0),
    };
    g_autoptr(GString) uri = g_string_new(NULL);
    bool built = cJSON_IsString(spec) ? append_template(uri, &variables, spec->valuestring, error)
                                      : append_parts(uri, &variables, spec, error);
    return built ? g_string_free(g_steal_pointer(&uri), false) : NULL;
}

char *curator_uri(const cJSON *node, const InstanceFields *fields)
{
    g_autofree char *address = strchr(fields->host, ':') ? g_strconcat("[", fields->host, "]", NULL)
                                                         : g_strdup(fields->host);
    g_autofree char *text =
        curator_build_uri(node, address, json_get_integer(node, "port", -1), NULL);
    Uri uri;
    bool is_split = text && uri_split(text, &uri);
    if (is_split && uri.port == fields->port)
        return g_steal_pointer(&text);
    if (!is_split || !uri.secure || !fields->secure)
        return NULL;

    /* With both ports, "{scheme}://{address}:{port}" is https on the plain one, which cannot work.
     * Spring's load balancer calls the TLS port instead. */
    text_replace(&text, curator_build_uri(node, address, fields->port, NULL));
    return uri_split(text, &uri) && uri.port == fields->port ? g_steal_pointer(&text) : NULL;
}

bool curator_has_custom_payload(const cJSON *node)
{
    const char *class = json_get_string(json_get(node, "payload"), "@class");
    return class && !g_str_equal(class, SPRING_PAYLOAD_CLASS);
}
