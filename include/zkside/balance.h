/* Who gets traffic. Lists, picks, events and DNS all go through balancer_select(), so they never
 * disagree. */
#pragma once

#include <zkside/base/text.h>
#include <zkside/catalog.h>

#define BALANCER_SETTLE_MS 100

typedef struct Balancer Balancer;

/* Lists end with NULL, and may themselves be NULL. */
typedef struct {
    const char *name;
    const char *const *metadata; /* key, value, key, value; all must match */
    const char *zone;            /* a name, "local" or "any"; NULL: as configured */
    bool all;                    /* also those that get no traffic; ignores zones */
    const char *const *excluded; /* ids or "host:port" */
    /* The caller neither picks nor rotates, so it pushes no other query's rotation out. */
    bool only_looks;
} Query;

/* Whether the instance has all of `metadata`, given as in a Query. */
bool query_metadata_matches(const char *const *metadata, const Instance *instance);

/* The instances that answer a query. Valid until the next balancer_select() or turn. */
typedef struct {
    const Service *service;
    Instance *const *instances; /* sorted by id */
    size_t count;
    Index index; /* follows the content alone */
    /* With no instance: "unknown_name", "none_healthy", "filtered" or "all_excluded". */
    const char *why_empty;
    /* Held instances are getting their first probe. A caller that can should wait for the change
     * that ends this, which comes within BALANCER_SETTLE_MS. */
    bool settling;
} Selection;

Balancer *balancer_new(Catalog *catalog, const Config *config);
void balancer_reload(Balancer *balancer, const Config *config);
void balancer_free(Balancer *balancer);

/* Fails as catalog_find() does. Changes are published on catalog_changes(). */
Selection *balancer_select(Balancer *balancer, const Query *query, GError **error);

/* The position that a list puts first; each call moves it on. 0 when empty. */
size_t selection_rotate(Selection *selection);
/* The next instance by weight, or with a `key` always the same one. NULL when empty. */
const Instance *selection_pick(Selection *selection, const char *key);
/* The text of every instance, each followed by a comma. It is kept until the selection changes, so
 * all callers must pass the same `text`. `*offset` is where `position` starts. */
typedef const char *(*InstanceText)(const Instance *instance);
GBytes *selection_join(Selection *selection, InstanceText text, size_t position, size_t *offset);

/* A caller could not reach `instance`, an id or "host:port" of this service: probes it, and avoids
 * it until it answers. Anything that is not registered is ignored. */
void balancer_report_failure(Balancer *balancer, const char *name, const char *instance);
bool balancer_is_avoiding(const Balancer *balancer, const Instance *instance);
size_t balancer_avoided_count(const Balancer *balancer);
