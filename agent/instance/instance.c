#include <zkside/instance.h>

#include <math.h>
#include <string.h>
#include <zkside/base/net.h>
#include <zkside/base/text.h>

#include "uri.h"

/* The instances of a service mostly have the same metadata, so equal ones are one object. Only the
 * loop makes and releases them. */
struct Metadata {
    uint64_t hash; /* of `text` */
    unsigned users;
    uint32_t length;
    char text[]; /* key, NUL, value, NUL, and so on */
};

/* Where each instance has metadata of its own, one table would take milliseconds to grow. */
static GHashTable *shared_metadata[32];

static unsigned hash_metadata(const void *metadata)
{
    return (unsigned)((const Metadata *)metadata)->hash;
}

static gboolean same_metadata(const void *left, const void *right)
{
    const Metadata *a = left, *b = right;
    return a->length == b->length && memcmp(a->text, b->text, a->length) == 0;
}

static Metadata *metadata_new(const char *const *pairs)
{
    size_t length = 0;
    for (const char *const *text = pairs; text && *text; text++)
        length += strlen(*text) + 1;
    Metadata *metadata = g_malloc0(sizeof(Metadata) + length);
    char *end = metadata->text;
    for (const char *const *text = pairs; text && *text; text++)
        end = g_stpcpy(end, *text) + 1;
    metadata->length = (uint32_t)length;
    metadata->hash = text_hash(metadata->text, length, 0);
    return metadata;
}

static GHashTable *table_for(const Metadata *metadata)
{
    GHashTable **table = &shared_metadata[(metadata->hash >> 32) % G_N_ELEMENTS(shared_metadata)];
    if (!*table)
        *table = g_hash_table_new_full(hash_metadata, same_metadata, g_free, NULL);
    return *table;
}

static Metadata *metadata_obtain(const char *const *pairs)
{
    g_autofree Metadata *wanted = metadata_new(pairs);
    Metadata *metadata = g_hash_table_lookup(table_for(wanted), wanted);
    if (!metadata) {
        metadata = g_steal_pointer(&wanted);
        g_hash_table_add(table_for(metadata), metadata);
    }
    metadata->users++;
    return metadata;
}

static void metadata_release(Metadata *metadata)
{
    if (--metadata->users == 0)
        g_hash_table_remove(table_for(metadata), metadata);
}

/* Negative if it is no weight. */
static double parse_weight(const char *text)
{
    char *rest = NULL;
    double weight = g_ascii_strtod(text, &rest);
    return rest == text || rest[strspn(rest, " \t")] || !isfinite(weight) ? -1 : weight;
}

char *instance_weight_warning(char *const *metadata)
{
    for (char *const *pair = metadata; *pair; pair += 2)
        if (g_str_equal(pair[0], "weight") && parse_weight(pair[1]) < 0)
            return g_strdup_printf(
                "metadata.weight: got \"%s\", expected a number of 0 or more; it counts as 1",
                pair[1]);
    return NULL;
}

/* A fraction is rounded, but never down to 0: whoever writes 0.1 wants little traffic, not none. */
static uint16_t weight_from_text(const char *text)
{
    double weight = text ? parse_weight(text) : 1;
    if (weight < 0)
        return 1;
    if (weight == 0)
        return 0;
    return (uint16_t)lround(CLAMP(weight, 1, INSTANCE_MAX_WEIGHT));
}

static char *plain_uri(const char *host, uint16_t port, bool secure)
{
    g_autofree char *endpoint = net_join(host, port);
    return g_strconcat(secure ? "https://" : "http://", endpoint, NULL);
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
    uint64_t hash = text_hash(parts, sizeof parts, instance->metadata->hash + instance->format);
    const char *uri = instance_custom_uri(instance);
    return uri ? text_hash(uri, strlen(uri), hash) : hash;
}

/* Returns the URI if it has to be stored, which for most instances it has not. */
static const char *accept_uri(const InstanceFields *fields, bool *secure)
{
    Uri uri;
    if (!fields->uri || !uri_split_for_host(fields->uri, fields->host, &uri))
        return NULL;
    *secure = uri.secure;
    g_autofree char *plain = plain_uri(fields->host, fields->port, uri.secure);
    return g_str_equal(fields->uri, plain) ? NULL : fields->uri;
}

Instance *instance_new(const InstanceFields *fields)
{
    bool secure = fields->secure;
    const char *uri = accept_uri(fields, &secure);
    size_t size = offsetof(Instance, id) + strlen(fields->id) + 1 + strlen(fields->host) + 1 +
                  (uri ? strlen(uri) + 1 : 0);
    Instance *instance = g_malloc(MAX(size, sizeof(Instance)));
    *instance = (Instance){
        .name = g_ref_string_new_intern(fields->name),
        .metadata = metadata_obtain(fields->metadata),
        .port = fields->port,
        .secure = secure,
        .healthy = fields->healthy,
        .format = fields->format,
        .has_custom_uri = uri != NULL,
    };
    g_ref_count_init(&instance->references);
    char *host = g_stpcpy(instance->id, fields->id) + 1;
    char *after_host = g_stpcpy(host, fields->host) + 1;
    if (uri)
        g_stpcpy(after_host, uri);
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

bool instance_has_metadata(const Instance *instance, const char *const *metadata)
{
    for (const char *const *pair = metadata; pair && *pair; pair += 2) {
        if (g_strcmp0(instance_metadata(instance, pair[0]), pair[1]) != 0)
            return false;
    }
    return true;
}

bool instance_takes_traffic(const Instance *instance)
{
    return instance->healthy && instance->weight > 0;
}

bool instance_is_at(const Instance *instance, const char *host, uint16_t port)
{
    return (port == instance->port || port == instance_http_port(instance)) &&
           g_ascii_strcasecmp(host, instance->host) == 0;
}

char *instance_endpoint(const Instance *instance)
{
    return net_join(instance->host, instance->port);
}

const char *instance_custom_uri(const Instance *instance)
{
    return instance->has_custom_uri ? instance->host + strlen(instance->host) + 1 : NULL;
}

char *instance_uri(const Instance *instance)
{
    const char *custom = instance_custom_uri(instance);
    return custom ? g_strdup(custom) : plain_uri(instance->host, instance->port, instance->secure);
}

uint16_t instance_http_port(const Instance *instance)
{
    const char *custom = instance_custom_uri(instance);
    Uri uri;
    if (!custom || !uri_split(custom, &uri))
        return instance->port;
    return uri.speaks_http ? uri.port : 0;
}
