#include "service.h"

#include <zkside/instance_json.h>

WatchedService *watched_service_new(const char *name)
{
    WatchedService *service = g_new0(WatchedService, 1);
    service->name = g_strdup(name);
    service->instances = g_ptr_array_new_with_free_func((GDestroyNotify)instance_unref);
    return service;
}

void watched_service_free(WatchedService *service)
{
    g_free(service->name);
    g_ptr_array_unref(service->instances);
    g_free(service);
}

static Instance *parse_instance(const char *name, const cJSON *json)
{
    g_autoptr(GPtrArray) metadata = g_ptr_array_new();
    const cJSON *members = json_get(json, "metadata"), *member = NULL;
    cJSON_ArrayForEach(member, members) {
        if (member->string && cJSON_IsString(member)) {
            g_ptr_array_add(metadata, member->string);
            g_ptr_array_add(metadata, member->valuestring);
        }
    }
    g_ptr_array_add(metadata, NULL);
    int64_t port = json_get_integer(json, "port", 0);
    InstanceFields fields = { .id = json_get_string(json, "id"),
                              .name = name,
                              .host = json_get_string(json, "host"),
                              .port = (uint16_t)port,
                              .secure = json_get_bool(json, "secure"),
                              .healthy = json_get_bool(json, "healthy"),
                              .uri = json_get_string(json, "uri"),
                              .metadata = (const char *const *)metadata->pdata };
    return fields.id && fields.host && port > 0 && port <= UINT16_MAX ? instance_new(&fields)
                                                                      : NULL;
}

WatchedService *watched_service_parse(const cJSON *json)
{
    const char *name = json_get_string(json, "name");
    const cJSON *instances = json_get(json, "instances"), *item = NULL;
    if (!name || !cJSON_IsArray(instances))
        return NULL;
    g_autoptr(WatchedService) service = watched_service_new(name);
    service->stale = json_get_bool(json, "stale");
    cJSON_ArrayForEach(item, instances) {
        Instance *instance = parse_instance(name, item);
        if (!instance)
            return NULL;
        g_ptr_array_add(service->instances, instance);
    }
    return g_steal_pointer(&service);
}

char *watched_service_json(const WatchedService *service)
{
    GString *out = g_string_new("{\"name\":");
    json_append_quoted(out, service->name);
    g_string_append(out, ",\"instances\":[");
    for (size_t i = 0; i < service->instances->len; i++) {
        if (i > 0)
            g_string_append_c(out, ',');
        g_string_append(out, instance_json(service->instances->pdata[i]));
    }
    g_string_append(out, "]}");
    return g_string_free(out, false);
}

bool watched_service_same_instances(const WatchedService *a, const WatchedService *b)
{
    if (a->instances->len != b->instances->len)
        return false;
    for (size_t i = 0; i < a->instances->len; i++) {
        const Instance *left = a->instances->pdata[i], *right = b->instances->pdata[i];
        if (left->content_hash != right->content_hash)
            return false;
    }
    return true;
}
