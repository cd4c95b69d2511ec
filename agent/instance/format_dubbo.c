/* Dubbo's nodes: Curator's JSON with a payload class of Dubbo's own. The node's port usually speaks
 * Dubbo's binary protocol. The metadata key "dubbo.endpoints" lists every port with its protocol,
 * as a JSON array inside a string. */
#include "formats.h"

#include <string.h>
#include <zkside/base/net.h>

#define ENDPOINTS_KEY "dubbo.endpoints"

bool dubbo_wrote(const cJSON *node)
{
    const cJSON *payload = json_get(node, "payload");
    const char *class = json_get_string(payload, "@class");
    if (class)
        return g_str_has_prefix(class, "org.apache.dubbo.");
    /* Some versions of dubbo-go name no class. */
    const cJSON *metadata = json_get(payload, "metadata");
    return json_get(metadata, ENDPOINTS_KEY) || json_get(metadata, "dubbo.metadata.storage-type");
}

/* The node's own port if it answers HTTP, else the first that does; 0 if none does. */
static uint16_t find_http_port(const cJSON *endpoints, uint16_t own)
{
    static const char *const over_http[] = { "tri", "rest", "grpc", "http", NULL };
    uint16_t found = 0;
    const cJSON *endpoint = NULL;
    cJSON_ArrayForEach(endpoint, endpoints) {
        const char *protocol = json_get_string(endpoint, "protocol");
        int64_t port = json_get_integer(endpoint, "port", 0);
        if (!protocol || !g_strv_contains(over_http, protocol) || port < 1 || port > UINT16_MAX)
            continue;
        if (!found || port == own)
            found = (uint16_t)port;
    }
    return found;
}

char *dubbo_uri(const cJSON *node, const InstanceFields *fields)
{
    const char *text =
        json_get_string(json_get(json_get(node, "payload"), "metadata"), ENDPOINTS_KEY);
    g_autoptr(cJSON) endpoints = text ? json_parse(text, strlen(text), NULL, NULL) : NULL;
    uint16_t http_port = find_http_port(endpoints, fields->port);
    g_autofree char *endpoint = net_join(fields->host, http_port ? http_port : fields->port);
    if (!http_port)
        return g_strconcat("dubbo://", endpoint, NULL);
    return g_strconcat(fields->secure ? "https://" : "http://", endpoint, NULL);
}
