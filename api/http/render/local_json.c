#include "local_json.h"

static cJSON *check_json(CheckStatus check, bool trusted)
{
    cJSON *json = cJSON_CreateObject();
    json_add_string(json, "kind", check_kind_name(check.spec->kind));
    cJSON_AddBoolToObject(json, "implicit", check.spec->implicit);
    cJSON_AddBoolToObject(json, "up", check.up);
    json_add_string(json, "outcome", probe_outcome_name(check.outcome));
    json_add_string(json, "summary", check.summary);
    cJSON_AddItemToObject(json, "age_ms",
                          check.probed_at == 0
                              ? cJSON_CreateNull()
                              : cJSON_CreateNumber((double)(loop_now() - check.probed_at)));
    cJSON_AddNumberToObject(json, "streak", check.streak);
    cJSON_AddNumberToObject(json, "rise", check.spec->rise);
    cJSON_AddNumberToObject(json, "fall", check.spec->fall);
    json_add_count(json, "passes", check.passes);
    json_add_count(json, "failures", check.failures);
    if (trusted) {
        json_add_string(json, "target", check.target);
        json_add_string(json, "output", check.output);
    }
    return json;
}

static void add_own_metadata(cJSON *metadata, const ServiceSpec *spec)
{
    for (char **pair = spec->metadata; *pair; pair += 2)
        json_add_string(metadata, pair[0], pair[1]);
}

static void add_metadata(cJSON *json, const LocalService *service)
{
    cJSON *metadata = cJSON_AddObjectToObject(json, "metadata");
    if (!service->instance) {
        add_own_metadata(metadata, service->spec);
        return;
    }
    const char *key = NULL;
    const char *value = NULL;
    while (instance_next_metadata(service->instance, &key, &value))
        json_add_string(metadata, key, value);
}

static const char *source_name(const LocalService *service)
{
    if (service->attached)
        return "attached";
    return service->spec->origin ? "file" : "api";
}

cJSON *local_drain_json(const Drain *drain)
{
    if (!drain)
        return cJSON_CreateNull();
    cJSON *json = cJSON_CreateObject();
    json_add_string(json, "key", drain->key);
    json_add_string(json, "name", drain->name);
    json_add_string(json, "reason", drain->reason);
    cJSON_AddNumberToObject(json, "since", (double)drain->since);
    return json;
}

void local_json_add_history(cJSON *json, const LocalService *service)
{
    cJSON *history = cJSON_AddArrayToObject(json, "history");
    for (size_t i = 0; i < service->history_length; i++) {
        cJSON *change = json_append_object(history);
        cJSON_AddNumberToObject(change, "at", (double)service->history[i].at);
        json_add_string(change, "state", service->history[i].state);
        json_add_string(change, "reason", service->history[i].reason);
    }
}

cJSON *local_service_json(const LocalService *service, bool trusted)
{
    const ServiceSpec *spec = service->spec;
    const Instance *instance = service->instance;
    cJSON *json = cJSON_CreateObject();
    json_add_string(json, "key", spec->key);
    json_add_string(json, "name", spec->name);
    json_add_string(json, "id", instance ? instance->id : NULL);
    json_add_string(json, "host", instance ? instance->host : NULL);
    cJSON_AddNumberToObject(json, "port", spec->port);
    cJSON_AddBoolToObject(json, "secure", spec->secure);
    cJSON_AddBoolToObject(json, "shared", spec->shared);
    add_metadata(json, service);
    if (service->patched)
        add_own_metadata(cJSON_AddObjectToObject(json, "patched_metadata"), spec);
    if (service->dropped && *service->dropped)
        json_add_strings(json, "dropped", service->dropped);
    json_add_string(json, "source", source_name(service));
    json_add_string(json, "origin", spec->origin);
    cJSON_AddBoolToObject(json, "registered", service->registered);
    cJSON_AddBoolToObject(json, "withdrawn", service->withdrawn);
    cJSON_AddBoolToObject(json, "still_listed", service->still_listed);
    json_add_string(json, "state", service->state);
    json_add_string(json, "reason", service->reason);
    cJSON_AddItemToObject(json, "drain", local_drain_json(service->drain));

    cJSON *checks = cJSON_AddArrayToObject(json, "checks");
    for (size_t i = 0; service->health && i < health_check_count(service->health); i++)
        cJSON_AddItemToArray(checks, check_json(health_check(service->health, i), trusted));
    local_json_add_history(json, service);
    return json;
}
