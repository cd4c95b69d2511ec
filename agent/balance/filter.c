#include "filter.h"

#include <zkside/base/net.h>

#include <string.h>

/* How many instances ahead a pass asks the processor to fetch. */
#define FETCH_AHEAD 8

typedef bool (*Test)(const Instance *instance, const void *data);

/* An instance as a caller names it: by id, or as "host:port". */
typedef struct {
    const char *id;
    char *host; /* NULL if the text is no endpoint */
    uint16_t port;
} Mention;

static bool is_mentioned(const Instance *instance, const void *data)
{
    for (const Mention *mention = data; mention->id; mention++) {
        if ((mention->host && instance_is_at(instance, mention->host, mention->port)) ||
            strcmp(mention->id, instance->id) == 0)
            return true;
    }
    return false;
}

static bool is_disabled(const Instance *instance, const void *rules)
{
    return service_rules_disabling(rules, instance) != NULL;
}

static bool takes_traffic(const Instance *instance, G_GNUC_UNUSED const void *data)
{
    return instance_takes_traffic(instance);
}

static bool speaks_http(const Instance *instance, G_GNUC_UNUSED const void *data)
{
    return instance_http_port(instance) != 0;
}

static bool has_metadata(const Instance *instance, const void *metadata)
{
    return instance_has_metadata(instance, metadata);
}

/* Spring compares zones without regard to case. */
static bool is_in_zone(const Instance *instance, const void *folded_zone)
{
    const char *zone = instance_metadata(instance, "zone");
    if (!zone || g_str_is_ascii(zone))
        return zone && g_ascii_strcasecmp(zone, folded_zone) == 0;
    g_autofree char *folded = g_utf8_casefold(zone, -1);
    return strcmp(folded, folded_zone) == 0;
}

/* Moves those for which `test` gives `wanted` to the front. If there is none, nothing has moved. */
static size_t keep(Instance **instances, size_t count, Test test, const void *data, bool wanted)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        /* A pick cannot yield, and most of a long pass would be spent waiting for memory. */
        if (i + 2 * (size_t)FETCH_AHEAD < count) {
            __builtin_prefetch(instances[i + 2 * (size_t)FETCH_AHEAD]);
            __builtin_prefetch(instances[i + FETCH_AHEAD]->host);
            __builtin_prefetch(instances[i + FETCH_AHEAD]->metadata);
        }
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

static size_t keep_named(Instance **instances, size_t count, const char *const *texts, bool wanted)
{
    g_autofree Mention *mentions = g_new0(Mention, g_strv_length((char **)texts) + 1);
    for (size_t i = 0; texts[i]; i++) {
        mentions[i].id = texts[i];
        net_split(texts[i], 0, &mentions[i].host, &mentions[i].port);
    }
    count = keep(instances, count, is_mentioned, mentions, wanted);
    for (size_t i = 0; texts[i]; i++)
        g_free(mentions[i].host);
    return count;
}

size_t filter_apply(const Service *service, const ServiceRules *rules, const Query *query,
                    Avoided avoided, const void *data, Instance **kept, const char **why_empty)
{
    size_t count = service->count;
    if (count > 0)
        memcpy(kept, service->instances, count * sizeof(Instance *));

    *why_empty = service->known ? "none_healthy" : "unknown_name";
    if (!query->all)
        count = keep(kept, count, takes_traffic, NULL, true);
    /* Also with none left, since a disabled instance is soon withdrawn or out of service. */
    if (!query->all && rules && rules->disabled->len > 0) {
        *why_empty = "disabled";
        count = keep(kept, count, is_disabled, rules, false);
    }
    if (query->needs_http && count > 0) {
        *why_empty = "no_http";
        count = keep(kept, count, speaks_http, NULL, true);
    }
    if (query->metadata && count > 0) {
        *why_empty = "filtered";
        count = keep(kept, count, has_metadata, query->metadata, true);
    }
    if (query->excluded && *query->excluded && count > 0) {
        *why_empty = "all_excluded";
        count = keep_named(kept, count, query->excluded, false);
    }
    if (count > 0)
        *why_empty = NULL;
    return avoided && !query->all ? prefer(kept, count, avoided, data, false) : count;
}

size_t filter_prefer_zone(Instance **kept, size_t count, const char *zone)
{
    g_autofree char *folded = zone ? g_utf8_casefold(zone, -1) : NULL;
    return zone ? prefer(kept, count, is_in_zone, folded, true) : count;
}

size_t filter_side(Instance **kept, size_t count, const SplitRule *split, bool canary)
{
    return keep(kept, count, has_metadata, split->metadata, canary);
}

size_t filter_named(Instance **kept, size_t count, const char *const *texts)
{
    return keep_named(kept, count, texts, true);
}

const char *selection_explain_empty(const char *why_empty)
{
    static const struct {
        const char *why_empty, *explanation;
    } explanations[] = {
        { "unknown_name", "is not in the registry; /v1/services lists the names that are" },
        { "none_healthy", "has no instance that takes traffic; `zkside explain` says why" },
        { "disabled", "has no healthy instance that is not disabled; see `zkside rules`" },
        { "no_http",
          "has no healthy instance that speaks HTTP; a proxy.forward port can reach it" },
        { "filtered", "has no healthy instance with this metadata" },
        { "all_excluded", "has no healthy instance besides those excluded" },
    };
    size_t i = 0;
    while (i + 1 < G_N_ELEMENTS(explanations) && strcmp(explanations[i].why_empty, why_empty) != 0)
        i++;
    return explanations[i].explanation;
}

static unsigned hash_instance(const void *instance)
{
    return (unsigned)instance_endpoint_hash(instance);
}

int instance_is_same(const void *left, const void *right)
{
    const Instance *a = left, *b = right;
    return a == b || (a->port == b->port && strcmp(a->host, b->host) == 0 &&
                      strcmp(a->id, b->id) == 0 && strcmp(a->name, b->name) == 0);
}

GHashTable *instance_table_new(GDestroyNotify free_value)
{
    return g_hash_table_new_full(hash_instance, instance_is_same, NULL, free_value);
}
