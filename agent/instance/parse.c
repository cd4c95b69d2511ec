/* The reading rule for node data, whoever wrote it. docs/interop.md states it for users. */
#include <zkside/instance.h>

#include <string.h>
#include <zkside/base/error.h>
#include <zkside/base/json.h>
#include <zkside/base/net.h>

#include "formats.h"

#define MAX_ENDPOINT_BYTES 300

/* The formats whose data is a JSON object. The first that recognises a node reads it. */
typedef struct {
    InstanceFormat format;
    const char *description;
    bool (*recognises)(const cJSON *node); /* NULL in the last row, which takes the rest */
    char *(*uri)(const cJSON *node, const InstanceFields *fields);
} JsonFormat;

static const JsonFormat json_formats[] = {
    { INSTANCE_FORMAT_DUBBO, "Dubbo's", dubbo_wrote, dubbo_uri },
    { INSTANCE_FORMAT_CUSTOM_PAYLOAD, "Curator's with a payload class of their own",
      curator_has_custom_payload, curator_uri },
    { INSTANCE_FORMAT_CURATOR, "Spring's", NULL, curator_uri },
};

const char *instance_format_description(InstanceFormat format)
{
    const JsonFormat *row = json_formats;
    while (row->recognises && row->format != format)
        row++;
    return format == INSTANCE_FORMAT_HOST_PORT ? "plain host:port" : row->description;
}

static const JsonFormat *find_format(const cJSON *node)
{
    const JsonFormat *format = json_formats;
    while (format->recognises && !format->recognises(node))
        format++;
    return format;
}

/* 0 unless the member is a usable port; Druid writes -1 for one that it does not use. */
static uint16_t usable_port(const cJSON *root, const char *name)
{
    int64_t port = json_get_integer(root, name, 0);
    return port >= 1 && port <= UINT16_MAX ? (uint16_t)port : 0;
}

/* As Spring's load balancer reads it. */
static bool status_is_up(const char *status)
{
    return !status || !status[strspn(status, " \t\r\n")] ||
           g_ascii_strcasecmp(status, SPRING_STATUS_UP) == 0;
}

/* Curator reads null as false, and Jackson takes 0 and "false" for false. */
static bool is_enabled(const cJSON *enabled)
{
    if (cJSON_IsString(enabled))
        return g_ascii_strcasecmp(enabled->valuestring, "false") != 0;
    if (cJSON_IsNumber(enabled))
        return enabled->valuedouble != 0;
    return !cJSON_IsFalse(enabled) && !cJSON_IsNull(enabled);
}

static bool holds_number(const cJSON *object)
{
    for (const cJSON *member = object->child; member; member = member->next)
        if (cJSON_IsNumber(member))
            return true;
    return false;
}

/* Key, value, ..., NULL, all borrowed from `object`. Of a repeated key the last value counts, as
 * in Java. Values that are no scalars are left out. */
static const char **collect_metadata(const cJSON *object)
{
    size_t members = (size_t)cJSON_GetArraySize(object);
    const char **pairs = g_new(const char *, 2 * members + 1);
    const char **end = pairs;
    g_autoptr(GHashTable) slots = members > 1 ? g_hash_table_new(g_str_hash, g_str_equal) : NULL;

    for (const cJSON *member = object->child; member; member = member->next) {
        const char *value = json_literal(member);
        if (!value)
            continue;
        const char **slot = slots ? g_hash_table_lookup(slots, member->string) : NULL;
        if (!slot) {
            slot = end;
            end += 2;
            if (slots)
                g_hash_table_insert(slots, member->string, (void *)slot);
        }
        slot[0] = member->string;
        slot[1] = value;
    }
    *end = NULL;
    return pairs;
}

static char *read_address(const char *text, GError **error)
{
    char *host = instance_read_host(text);
    if (!host)
        error_set(error, ERROR_INVALID, "its address is neither a host name nor an IP address");
    return host;
}

static Instance *parse_endpoint(InstanceFields fields, const char *data, size_t length,
                                GError **error)
{
    g_autofree char *text = g_strndup(data, MIN(length, MAX_ENDPOINT_BYTES));
    g_autofree char *address = NULL;
    if (length > MAX_ENDPOINT_BYTES || !net_split(g_strstrip(text), 0, &address, &fields.port)) {
        error_set(error, ERROR_INVALID, "its data is neither a JSON object nor host:port");
        return NULL;
    }
    g_autofree char *host = read_address(address, error);
    fields.host = host;
    fields.format = INSTANCE_FORMAT_HOST_PORT;
    return host ? instance_new(&fields) : NULL;
}

static Instance *parse_object(InstanceFields fields, const char *data, size_t length,
                              GError **error)
{
    const char *rest = NULL; /* Java ignores what follows the object */
    g_autoptr(cJSON) root = json_parse(data, length, &rest, error);
    if (!root)
        return NULL;

    fields.host = json_get_string(root, "address");
    uint16_t tls_port = usable_port(root, "sslPort");
    fields.secure = tls_port != 0;
    fields.port = fields.secure ? tls_port : usable_port(root, "port");
    if (!fields.host || !fields.port) {
        error_set(error, ERROR_INVALID, "it has no %s",
                  fields.host ? "\"port\" or \"sslPort\" from 1 to 65535" : "\"address\"");
        return NULL;
    }

    g_autofree char *host = read_address(fields.host, error);
    if (!host)
        return NULL;
    fields.host = host;

    const cJSON *metadata = json_get(json_get(root, "payload"), "metadata");
    g_autofree const char **pairs = NULL;
    if (cJSON_IsObject(metadata)) {
        if (holds_number(metadata))
            json_literals_attach(root, data, length);
        pairs = collect_metadata(metadata);
    }
    fields.metadata = pairs;
    fields.healthy = is_enabled(json_get(root, "enabled")) &&
                     status_is_up(json_literal(json_get(metadata, SPRING_STATUS_KEY)));

    const JsonFormat *format = find_format(root);
    g_autofree char *uri = format->uri(root, &fields);
    fields.format = format->format;
    fields.uri = uri;
    return instance_new(&fields);
}

Instance *instance_parse(const char *name, const char *id, const char *data, size_t length,
                         GError **error)
{
    if (length > INSTANCE_MAX_DATA) {
        error_set(error, ERROR_TOO_LARGE, "its data is over the limit of %d KiB",
                  INSTANCE_MAX_DATA / 1024);
        return NULL;
    }
    /* A producer written in C may have stored its string's terminator. */
    length = length ? strnlen(data, length) : 0;
    if (!length) {
        error_set(error, ERROR_INVALID, "it has no data");
        return NULL;
    }
    if (!g_utf8_validate(name, -1, NULL) || !g_utf8_validate(id, -1, NULL)) {
        error_set(error, ERROR_INVALID, "its path is not UTF-8");
        return NULL;
    }
    InstanceFields fields = { .id = id, .name = name, .healthy = true };
    if (memchr(data, '{', length))
        return parse_object(fields, data, length, error);
    return parse_endpoint(fields, data, length, error);
}
