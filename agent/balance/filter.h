/* The one rule for who gets traffic. */
#pragma once

#include <zkside/balance.h>

typedef bool (*Avoided)(const Instance *instance, const void *data);

/* Puts the instances that answer `query` into `kept`, which has room for all of the service's, and
 * returns how many. `rules` may be NULL. Zones are left to filter_prefer_zone(). */
size_t filter_apply(const Service *service, const ServiceRules *rules, const Query *query,
                    Avoided avoided, const void *data, Instance **kept, const char **why_empty);
/* These two narrow `kept` in place, and return how many are left. `zone` may be NULL. */
size_t filter_prefer_zone(Instance **kept, size_t count, const char *zone);
size_t filter_side(Instance **kept, size_t count, const SplitRule *split, bool canary);

/* A change of metadata makes a new Instance, which is still the same for these two. */
int instance_is_same(const void *left, const void *right);
GHashTable *instance_table_new(GDestroyNotify free_value);

/* An instance as a caller names it: by id, or as "host:port". */
typedef struct {
    const char *id;
    char *host; /* NULL if the text is no endpoint */
    uint16_t port;
} Mention;

Mention mention_parse(const char *text);
bool mention_matches(const Mention *mention, const Instance *instance);
void mention_clear(Mention *mention);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Mention, mention_clear)
