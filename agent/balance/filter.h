/* The one rule for who gets traffic. */
#pragma once

#include <zkside/balance.h>

typedef bool (*Avoided)(const Instance *instance, const void *data);

/* Puts the instances that answer `query` into `kept`, which has room for all of the service's, and
 * returns how many. `rules` may be NULL. Zones are left to filter_prefer_zone(). */
size_t filter_apply(const Service *service, const ServiceRules *rules, const Query *query,
                    Avoided avoided, const void *data, Instance **kept, const char **why_empty);
/* These narrow `kept` in place, and return how many are left. `zone` may be NULL. */
size_t filter_prefer_zone(Instance **kept, size_t count, const char *zone);
size_t filter_side(Instance **kept, size_t count, const SplitRule *split, bool canary);
/* Likewise, to those that one of `texts` names: by id, or as "host:port". */
size_t filter_named(Instance **kept, size_t count, const char *const *texts);

/* A change of metadata makes a new Instance, which is still the same for these two. */
int instance_is_same(const void *left, const void *right);
GHashTable *instance_table_new(GDestroyNotify free_value);
