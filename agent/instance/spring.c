/* Node data as Spring writes it, member for member: Curator before 4.0 throws on any other key. */
#include <zkside/instance.h>

#include <inttypes.h>
#include <string.h>
#include <zkside/base/json.h>

#include "formats.h"

#define URI_SPEC                                                                                   \
    "{\"parts\":[{\"value\":\"scheme\",\"variable\":true},"                                        \
    "{\"value\":\"://\",\"variable\":false},{\"value\":\"address\",\"variable\":true},"            \
    "{\"value\":\":\",\"variable\":false},{\"value\":\"port\",\"variable\":true}]}"

static cJSON *build_payload(const Instance *instance)
{
    cJSON *payload = cJSON_CreateObject();
    json_add_string(payload, "@class", SPRING_PAYLOAD_CLASS);
    json_add_string(payload, "id", instance->name);
    json_add_string(payload, "name", instance->name);

    cJSON *metadata = cJSON_AddObjectToObject(payload, "metadata");
    if (!instance_metadata(instance, SPRING_STATUS_KEY))
        json_add_string(metadata, SPRING_STATUS_KEY, SPRING_STATUS_UP);
    const char *key = NULL;
    const char *value = NULL;
    while (instance_next_metadata(instance, &key, &value))
        json_add_string(metadata, key, value);
    return payload;
}

char *instance_to_spring(const Instance *instance, int64_t registered_at_epoch_ms)
{
    /* Java pastes the address into a URI as it stands, so IPv6 needs its brackets. */
    g_autofree char *address = instance_endpoint(instance);
    *strrchr(address, ':') = '\0';
    g_autofree char *registered_at = g_strdup_printf("%" PRId64, registered_at_epoch_ms);

    g_autoptr(cJSON) root = cJSON_CreateObject();
    json_add_string(root, "name", instance->name);
    json_add_string(root, "id", instance->id);
    json_add_string(root, "address", address);
    /* Some Java callers take a secure instance's port from one member and some from the other. */
    cJSON_AddNumberToObject(root, "port", instance->port);
    cJSON_AddItemToObject(root, "sslPort",
                          instance->secure ? cJSON_CreateNumber(instance->port)
                                           : cJSON_CreateNull());
    cJSON_AddItemToObject(root, "payload", build_payload(instance));
    cJSON_AddRawToObject(root, "registrationTimeUTC", registered_at);
    json_add_string(root, "serviceType", "DYNAMIC");
    cJSON_AddRawToObject(root, "uriSpec", URI_SPEC);
    return json_print(root);
}
