/* Rewrites Consul's registration as one of our own, and leaves the values to the reader of that.
 * Each field is taken out of its object as it is read, so whatever is left cannot be honoured. */
#include "registration.h"

#include "documents.h"

#include <zkside/base/error.h>
#include <zkside/base/net.h>

#include <string.h>

/* Consul ignores letter case, and also takes names such as enable_tag_override. */
static bool is_named(const cJSON *field, const char *name)
{
    g_autoptr(GString) given = g_string_new(field->string);
    g_string_replace(given, "_", "", 0);
    return g_ascii_strcasecmp(given->str, name) == 0;
}

static bool names_the_default_scope(const cJSON *field)
{
    return field->string && (is_named(field, "Namespace") || is_named(field, "Partition")) &&
           strcmp(field->valuestring, "default") == 0;
}

/* Clients send every field that they know, with these values for the ones that are not set. */
static bool is_unset(const cJSON *value)
{
    /* Even an empty one asks for a sidecar. */
    if (cJSON_IsObject(value) && is_named(value, "SidecarService"))
        return false;
    for (const cJSON *item = value->child; item; item = item->next) {
        if (!is_unset(item))
            return false;
    }
    if (cJSON_IsString(value))
        return !*value->valuestring || names_the_default_scope(value);
    return !cJSON_IsTrue(value) && value->valuedouble == 0;
}

/* NULL if it is absent. The caller frees it. */
static cJSON *take_field(cJSON *object, const char *name)
{
    for (cJSON *field = object ? object->child : NULL; field; field = field->next) {
        if (is_named(field, name))
            return cJSON_DetachItemViaPointer(object, field);
    }
    return NULL;
}

/* The same, but also NULL if it is not set. */
static cJSON *take(cJSON *object, const char *name)
{
    g_autoptr(cJSON) field = take_field(object, name);
    bool is_set = field && !is_unset(field) && g_strcmp0(field->valuestring, "0s") != 0;
    return is_set ? g_steal_pointer(&field) : NULL;
}

/* `fallback` is Consul's default, or NULL. False if the field is not set. */
static bool move(cJSON *from, const char *name, cJSON *to, const char *our_name,
                 const char *fallback)
{
    cJSON *field = take(from, name);
    if (field)
        cJSON_AddItemToObject(to, our_name, field);
    else if (fallback)
        json_add_string(to, our_name, fallback);
    return field != NULL;
}

static bool check_nothing_left(const cJSON *object, GError **error)
{
    for (const cJSON *field = object->child; field; field = field->next) {
        if (is_unset(field))
            continue;
        bool is_script = is_named(field, "Args") || is_named(field, "ScriptArgs") ||
                         is_named(field, "Script") || is_named(field, "DockerContainerID");
        return error_set(error, ERROR_INVALID, "%s: zkside cannot honour this field; %s",
                         field->string,
                         is_script ? "script checks are allowed only in the agent's own files, as "
                                     "a `command` check in services_dir"
                                   : "leave it out");
    }
    return true;
}

static bool refuse_type(const cJSON *field, const char *name, const char *expected, GError **error)
{
    return error_set(error, ERROR_INVALID, "%s: expected %s", field->string ? field->string : name,
                     expected);
}

static bool add_metadata(cJSON *metadata, const char *key, const char *value, GError **error)
{
    const char *earlier = json_get_string(metadata, key);
    if (!earlier)
        json_add_string(metadata, key, value);
    return !earlier || strcmp(earlier, value) == 0 ||
           error_set(error, ERROR_INVALID,
                     "Tags, Meta and Weights all become metadata, where \"%s\" would be both "
                     "\"%s\" and \"%s\"; keep one",
                     key, earlier, value);
}

static bool read_metadata(cJSON *body, cJSON *metadata, GError **error)
{
    g_autoptr(cJSON) meta = take_field(body, "Meta");
    g_autoptr(cJSON) tags = take(body, "Tags");
    if (meta && !cJSON_IsObject(meta) && !is_unset(meta))
        return refuse_type(meta, "Meta", "an object", error);
    if (tags && !cJSON_IsArray(tags))
        return refuse_type(tags, "Tags", "an array", error);
    for (const cJSON *item = meta ? meta->child : NULL; item; item = item->next) {
        if (!cJSON_IsString(item) || !item->string)
            return refuse_type(meta, "Meta", "strings as its values", error);
        if (!add_metadata(metadata, item->string, item->valuestring, error))
            return false;
    }
    for (const cJSON *item = tags ? tags->child : NULL; item; item = item->next) {
        if (!cJSON_IsString(item))
            return refuse_type(tags, "Tags", "strings", error);
        const char *value;
        g_autofree char *key = document_split_tag(item->valuestring, &value);
        if (*item->valuestring && !add_metadata(metadata, key, value, error))
            return false;
    }

    /* No instance is ever in the state that Weights.Warning is for. */
    g_autoptr(cJSON) weights = take(body, "Weights");
    if (weights && !cJSON_IsObject(weights))
        return refuse_type(weights, "Weights", "an object", error);
    g_autoptr(cJSON) weight = take(weights, "Passing");
    if (weight && !cJSON_IsNumber(weight))
        return refuse_type(weight, "Passing", "a number", error);
    g_autofree char *digits = weight && weight->valuedouble != 1 ? json_print(weight) : NULL;
    return !digits || add_metadata(metadata, "weight", digits, error);
}

static bool read_http(cJSON *from, cJSON *check, GError **error)
{
    g_autoptr(cJSON) method = take(from, "Method");
    if (method && g_strcmp0(method->valuestring, "GET") != 0)
        return refuse_type(method, "Method", "GET, which is all that zkside sends", error);
    g_autoptr(cJSON) headers = take(from, "Header");
    cJSON *lines = cJSON_AddArrayToObject(check, "headers");
    if (headers && !cJSON_IsObject(headers))
        return refuse_type(headers, "Header", "an object", error);
    for (const cJSON *header = headers ? headers->child : NULL; header; header = header->next) {
        if (!cJSON_IsArray(header) && !is_unset(header))
            return refuse_type(headers, "Header", "an array of values for each name", error);
        for (const cJSON *value = header->child; value; value = value->next) {
            if (!cJSON_IsString(value))
                return refuse_type(headers, "Header", "strings as its values", error);
            g_autofree char *line = g_strconcat(header->string, ": ", value->valuestring, NULL);
            json_append_string(lines, line);
        }
    }
    return true;
}

/* The target is "host:port", or "host:port/service". */
static bool read_grpc(const cJSON *target, cJSON *from, cJSON *check, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(target->valuestring ? target->valuestring : "?", "/", 2);
    g_autofree char *host = NULL;
    uint16_t port;
    if (!net_split(parts[0], 0, &host, &port))
        return refuse_type(target, "GRPC", "host:port or host:port/service", error);
    json_add_string(check, "grpc", parts[1] ? parts[1] : "");
    json_add_string(check, "host", host);
    json_add_count(check, "port", port);
    move(from, "GRPCUseTLS", check, "tls", NULL);
    return true;
}

static void ignore(cJSON *object, const char *const *names)
{
    for (; *names; names++)
        cJSON_Delete(take_field(object, *names));
}
#define IGNORE(object, ...) ignore(object, (const char *const[]){ __VA_ARGS__, NULL })

static bool read_probe(cJSON *from, cJSON *check, GError **error)
{
    g_autoptr(cJSON) grpc = take(from, "GRPC");
    move(from, "TCP", check, "tcp", NULL);
    if ((move(from, "HTTP", check, "http", NULL) && !read_http(from, check, error)) ||
        (grpc && !read_grpc(grpc, from, check, error)))
        return false;
    move(from, "Interval", check, "interval", NULL);
    move(from, "Timeout", check, "timeout", "10s");
    move(from, "SuccessBeforePassing", check, "rise", "1");
    move(from, "FailuresBeforeCritical", check, "fall", "1");
    const char *url = json_get_string(check, "http");
    if (json_get_bool(check, "tls") || (url && g_ascii_strncasecmp(url, "https:", 6) == 0))
        move(from, "TLSServerName", check, "server_name", NULL);
    else
        IGNORE(from, "TLSServerName", "TLSSkipVerify");
    return true;
}

bool registration_read_status(const char *status, bool *passing)
{
    *passing = g_strcmp0(status, "passing") == 0 || g_strcmp0(status, "warning") == 0;
    return *passing || g_strcmp0(status, "critical") == 0;
}

static bool read_check(cJSON *from, cJSON *service, bool *starts_passing, GError **error)
{
    if (is_unset(from))
        return true;
    if (!cJSON_IsObject(from))
        return refuse_type(from, "Checks", "an object for each check", error);
    cJSON *checks = json_get(service, "checks");
    cJSON *check = json_append_object(checks);
    bool passing = false;
    g_autoptr(cJSON) status = take(from, "Status");
    if (status && !registration_read_status(status->valuestring, &passing))
        return refuse_type(status, "Status", "passing, warning or critical", error);
    g_autoptr(cJSON) id = take(from, "CheckID");
    if (cJSON_IsString(id)) {
        g_autofree char *key =
            g_strdup_printf(CONSUL_CHECK_KEY, (size_t)cJSON_GetArraySize(checks));
        if (!add_metadata(json_get(service, "metadata"), key, id->valuestring, error))
            return false;
    }
    if (move(from, "TTL", check, "ttl", NULL)) {
        *starts_passing = passing;
        IGNORE(from, "Timeout", "SuccessBeforePassing", "FailuresBeforeCritical");
    } else if (!read_probe(from, check, error)) {
        return false;
    }
    cJSON *limit = take(from, "DeregisterCriticalServiceAfter");
    if (limit)
        cJSON_ReplaceItemInObject(service, "deregister_after", limit);
    IGNORE(from, "Name", "Notes", "Method", "DisableRedirects", "FailuresBeforeWarning",
           "OutputMaxSize", "ServiceID");
    return check_nothing_left(from, error);
}

static bool read_checks(cJSON *body, cJSON *service, bool *starts_passing, GError **error)
{
    g_autoptr(cJSON) first = take(body, "Check");
    g_autoptr(cJSON) others = take(body, "Checks");
    if (others && !cJSON_IsArray(others))
        return refuse_type(others, "Checks", "an array", error);
    if (first && !read_check(first, service, starts_passing, error))
        return false;
    for (cJSON *check = others ? others->child : NULL; check; check = check->next) {
        if (!read_check(check, service, starts_passing, error))
            return false;
    }
    unsigned ttl_count = 0;
    for (const cJSON *check = json_get(service, "checks")->child; check; check = check->next)
        ttl_count += json_get(check, "ttl") ? 1 : 0;
    return ttl_count <= 1 ||
           error_set(error, ERROR_INVALID, "TTL: a service has one heartbeat; keep one TTL check");
}

static bool read_service(cJSON *body, cJSON *service, bool *starts_passing, GError **error)
{
    cJSON *metadata = cJSON_AddObjectToObject(service, "metadata");
    cJSON_AddArrayToObject(service, "checks");
    json_add_string(service, "deregister_after", "never");
    move(body, "Name", service, "name", NULL);
    move(body, "ID", service, "key", json_get_string(service, "name"));
    move(body, "Address", service, "address", NULL);
    move(body, "Port", service, "port", NULL);
    /* Nothing else can change the tags, and the token has been read from the request. */
    IGNORE(body, "EnableTagOverride", "Token");
    const char *id = json_get_string(service, "key");
    return read_metadata(body, metadata, error) &&
           (!id || add_metadata(metadata, CONSUL_ID_KEY, id, error)) &&
           read_checks(body, service, starts_passing, error) && check_nothing_left(body, error);
}

ServiceSpec *registration_read(const char *text, size_t length, bool *starts_passing,
                               GError **error)
{
    *starts_passing = false;
    g_autoptr(cJSON) body = json_parse(text, length, NULL, NULL);
    if (!cJSON_IsObject(body)) {
        error_set(error, ERROR_INVALID, "expected JSON such as {\"Name\":\"orders\",\"Port\":80}");
        return NULL;
    }
    g_autoptr(cJSON) service = cJSON_CreateObject();
    if (!read_service(body, service, starts_passing, error))
        return NULL;
    g_autofree char *ours = json_print(service);
    return service_spec_from_json(NULL, ours, strlen(ours), error);
}
