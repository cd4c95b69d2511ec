#include "metadata.h"

#include <math.h>
#include <string.h>
#include <zkside/base/net.h>
#include <zkside/base/text.h>

/* A fraction is rounded, but never down to 0: whoever writes 0.1 wants little traffic, not none. */
static uint16_t weight_from_text(const char *text)
{
    if (!text)
        return 1;
    char *rest = NULL;
    double weight = g_ascii_strtod(text, &rest);
    if (rest == text || rest[strspn(rest, " \t")] || !isfinite(weight) || weight < 0)
        return 1;
    if (weight == 0)
        return 0;
    return (uint16_t)lround(CLAMP(weight, 1, INSTANCE_MAX_WEIGHT));
}

static const char *scheme_prefix(bool secure)
{
    return secure ? "https://" : "http://";
}

uint64_t instance_endpoint_hash(const Instance *instance)
{
    return text_hash(instance->host, strlen(instance->host), instance->port);
}

static uint64_t hash_content(const Instance *instance)
{
    const uint64_t parts[] = {
        GUINT64_TO_LE(text_hash(instance->id, strlen(instance->id), instance->healthy)),
        GUINT64_TO_LE(text_hash(instance->name, strlen(instance->name), instance->secure)),
        GUINT64_TO_LE(instance_endpoint_hash(instance)),
    };
    return text_hash(parts, sizeof parts, instance->metadata->hash);
}

Instance *instance_new(const InstanceFields *fields)
{
    size_t size = offsetof(Instance, id) + strlen(fields->id) + 1 + strlen(fields->host) + 1;
    Instance *instance = g_malloc(MAX(size, sizeof(Instance)));
    *instance = (Instance){
        .name = g_ref_string_new_intern(fields->name),
        .metadata = metadata_obtain(fields->metadata),
        .port = fields->port,
        .secure = fields->secure,
        .healthy = fields->healthy,
    };
    g_ref_count_init(&instance->references);
    char *host = g_stpcpy(instance->id, fields->id) + 1;
    g_stpcpy(host, fields->host);
    instance->host = host;
    instance->content_hash = hash_content(instance);
    instance->weight = weight_from_text(instance_metadata(instance, "weight"));
    return instance;
}

Instance *instance_ref(Instance *instance)
{
    g_ref_count_inc(&instance->references);
    return instance;
}

void instance_unref(Instance *instance)
{
    if (!instance || !g_ref_count_dec(&instance->references))
        return;
    g_ref_string_release((char *)instance->name);
    metadata_release(instance->metadata);
    g_free(instance->rendered);
    g_free(instance);
}

bool instance_next_metadata(const Instance *instance, const char **key, const char **value)
{
    const Metadata *metadata = instance->metadata;
    const char *next = *key ? *value + strlen(*value) + 1 : metadata->text;
    if (next == metadata->text + metadata->length)
        return false;
    *key = next;
    *value = next + strlen(next) + 1;
    return true;
}

const char *instance_metadata(const Instance *instance, const char *key)
{
    const char *name = NULL;
    const char *value = NULL;
    while (instance_next_metadata(instance, &name, &value))
        if (g_str_equal(name, key))
            return value;
    return NULL;
}

char *instance_endpoint(const Instance *instance)
{
    return net_join(instance->host, instance->port);
}

char *instance_uri(const Instance *instance)
{
    g_autofree char *endpoint = instance_endpoint(instance);
    return g_strconcat(scheme_prefix(instance->secure), endpoint, NULL);
}
