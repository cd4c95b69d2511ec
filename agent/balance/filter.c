#include "filter.h"

#include <zkside/base/net.h>

#include <string.h>

typedef bool (*Test)(const Instance *instance, const void *data);

Mention mention_parse(const char *text)
{
    Mention mention = { .id = text };
    net_split(text, 0, &mention.host, &mention.port);
    return mention;
}

bool mention_matches(const Mention *mention, const Instance *instance)
{
    return (mention->host && mention->port == instance->port &&
            g_ascii_strcasecmp(mention->host, instance->host) == 0) ||
           strcmp(mention->id, instance->id) == 0;
}

void mention_clear(Mention *mention)
{
    g_clear_pointer(&mention->host, g_free);
}

static bool is_mentioned(const Instance *instance, const void *mention)
{
    return mention_matches(mention, instance);
}

static bool takes_traffic(const Instance *instance, G_GNUC_UNUSED const void *data)
{
    return instance->healthy && instance->weight > 0;
}

bool query_metadata_matches(const char *const *metadata, const Instance *instance)
{
    for (const char *const *pair = metadata; pair && *pair; pair += 2) {
        if (g_strcmp0(instance_metadata(instance, pair[0]), pair[1]) != 0)
            return false;
    }
    return true;
}

static bool has_metadata(const Instance *instance, const void *metadata)
{
    return query_metadata_matches(metadata, instance);
}

/* Spring compares zones without regard to case. */
static bool is_in_zone(const Instance *instance, const void *folded_zone)
{
    const char *zone = instance_metadata(instance, "zone");
    g_autofree char *folded = zone ? g_utf8_casefold(zone, -1) : NULL;
    return g_strcmp0(folded, folded_zone) == 0;
}

/* Moves those for which `test` gives `wanted` to the front. If there is none, nothing has moved. */
static size_t keep(Instance **instances, size_t count, Test test, const void *data, bool wanted)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (test(instances[i], data) == wanted)
            instances[kept++] = instances[i];
    }
    return kept;
}

/* As keep(), unless that would leave nobody. */
static size_t prefer(Instance **instances, size_t count, Test test, const void *data, bool wanted)
{
    size_t kept = keep(instances, count, test, data, wanted);
    return kept > 0 ? kept : count;
}

size_t filter_apply(const Service *service, const Query *query, Avoided avoided, const void *data,
                    Instance **kept, const char **why_empty)
{
    size_t count = service->count;
    if (count > 0)
        memcpy(kept, service->instances, count * sizeof(Instance *));

    *why_empty = service->known ? "none_healthy" : "unknown_name";
    if (!query->all)
        count = keep(kept, count, takes_traffic, NULL, true);
    if (query->metadata && count > 0) {
        *why_empty = "filtered";
        count = keep(kept, count, has_metadata, query->metadata, true);
    }
    for (const char *const *text = query->excluded; text && *text && count > 0; text++) {
        *why_empty = "all_excluded";
        g_auto(Mention) mention = mention_parse(*text);
        count = keep(kept, count, is_mentioned, &mention, false);
    }
    if (count > 0)
        *why_empty = NULL;
    if (query->all)
        return count;

    if (avoided)
        count = prefer(kept, count, avoided, data, false);
    if (query->zone) {
        g_autofree char *folded = g_utf8_casefold(query->zone, -1);
        count = prefer(kept, count, is_in_zone, folded, true);
    }
    return count;
}
