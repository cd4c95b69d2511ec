#include <zkside/base/json.h>
#include <zkside/instance_json.h>

static void append_member(GString *json, const char *lead, const char *text)
{
    g_string_append(json, lead);
    json_append_quoted(json, text);
}

static char *render(const Instance *instance)
{
    g_autofree char *uri = instance_uri(instance);
    g_autoptr(GString) json = g_string_sized_new(500);
    append_member(json, "{\"id\":", instance->id);
    append_member(json, ",\"name\":", instance->name);
    append_member(json, ",\"host\":", instance->host);
    char port[sizeof "65535"];
    g_snprintf(port, sizeof port, "%u", instance->port);
    g_string_append(g_string_append(json, ",\"port\":"), port);
    g_string_append(json, instance->secure ? ",\"secure\":true" : ",\"secure\":false");
    append_member(json, ",\"uri\":", uri);
    g_string_append(json, instance->healthy ? ",\"healthy\":true" : ",\"healthy\":false");
    g_string_append(json, ",\"metadata\":{");
    const char *lead = "";
    for (const char *key = NULL, *value; instance_next_metadata(instance, &key, &value);
         lead = ",") {
        append_member(json, lead, key);
        append_member(json, ":", value);
    }
    return g_strconcat(json->str, "}}", NULL);
}

const char *instance_json(const Instance *instance)
{
    if (!instance->rendered)
        ((Instance *)instance)->rendered = render(instance);
    return instance->rendered;
}
