/* Everyone's services, from memory: the mirror of the registry, what is retained through an outage,
 * and the snapshot on disk. */
#pragma once

#include <zkside/base/notifier.h>
#include <zkside/base/sorted.h>
#include <zkside/ensemble.h>
#include <zkside/instance.h>

#define CATALOG_MAX_ON_DEMAND 1000
#define CATALOG_LOAD_WAIT_MS 1000

typedef struct Catalog Catalog;

/* A service as callers see it. Valid until the loop's next turn. */
typedef struct {
    const char *name;
    bool known;        /* the registry has a node of this name, or instances are retained for it */
    bool counted;      /* false for a name that is not watched: it then shows no instances */
    bool in_gap;       /* it has yet to be read on the present connection */
    int64_t gap_start; /* when ZooKeeper last confirmed it before that */
    /* Unique among all services and all their states, so that equal versions mean equal content. */
    uint64_t version;
    Instance *const *instances; /* sorted by id with strcmp(); those that are retained included */
    size_t count, healthy_count;
    Instance *const *retained; /* the ones that are missing from ZooKeeper */
    size_t retained_count;
    int64_t retained_since; /* when ZooKeeper last confirmed those */
} Service;

/* Among instances that are sorted by id, the position of the first whose id sorts after `id`. */
static inline size_t instances_first_after(Instance *const *instances, size_t count, const char *id)
{
    unsigned index;
    return sorted_find((void *const *)instances, (unsigned)count, offsetof(Instance, id), id,
                       &index)
               ? index + 1
               : index;
}

static inline bool service_has_instance(const Service *service, const char *id)
{
    return sorted_find((void *const *)service->instances, (unsigned)service->count,
                       offsetof(Instance, id), id, &(unsigned){ 0 });
}

/* Loads the snapshot, and connects in the background. */
Catalog *catalog_new(const Config *config, Ensemble *ensemble);
void catalog_free(Catalog *catalog);

/* Never an empty list for what is merely not loaded: that is ERROR_NOT_READY, or
 * ERROR_NOT_AUTHORISED or ERROR_LIMIT. An unknown name gives a service that is not `known`. In
 * on-demand mode it starts, or prolongs, the watch on the name. A service that has yet to be read
 * is read before the others. */
const Service *catalog_find(Catalog *catalog, const char *name, GError **error);
/* The same for a walk over all services, which is not to make each count as asked for. */
const Service *catalog_peek(Catalog *catalog, const char *name, GError **error);
/* As catalog_find(), for a caller that takes an unknown name to have no instances: a name that is
 * not known and is being read is ERROR_NOT_READY too. */
const Service *catalog_find_certain(Catalog *catalog, const char *name, GError **error);
/* Whether there is such a service. Unlike catalog_find(), it starts no watch. */
bool catalog_knows(const Catalog *catalog, const char *name);
/* For while the registry is being read, and not on demand: the names that `host` spells, in any
 * letter case and with a dot for each slash. ERROR_NOT_READY until those have been read. The caller
 * frees it. */
GPtrArray *catalog_find_spellings(Catalog *catalog, const char *host, GError **error);
/* After ERROR_NOT_READY: whether a load is under way that is worth CATALOG_LOAD_WAIT_MS. */
bool catalog_is_loading(const Catalog *catalog);
/* Whether that load has yet to read the service, or with NULL any service. So a name that is not
 * known may be about to appear. The end of that is published as a change. */
bool catalog_is_reading(const Catalog *catalog, const Service *service);
/* Whether the names of all services can be told; fails as catalog_find() does. */
bool catalog_check_listable(const Catalog *catalog, GError **error);
/* The known service whose name sorts next after `after`, which need not exist; the first for NULL,
 * and NULL after the last. A walk may span turns: it meets each service once at most, and misses
 * none that is there throughout. */
const Service *catalog_next(const Catalog *catalog, const char *after);
/* For an index that must never lag, as notices do: `observer` is called from within each change of
 * a service's `known`, and must not call the catalog. There is one at most; NULL removes it. */
typedef void (*NameObserver)(const Service *service, void *data);
void catalog_observe_names(Catalog *catalog, NameObserver observer, void *data);
/* Changes whenever any service does. */
uint64_t catalog_version(const Catalog *catalog);

/* Whole seconds for which the answer has not been confirmed by ZooKeeper, or -1 while it is fresh.
 * With `service` NULL, for the catalog as a whole. */
int64_t catalog_staleness(const Catalog *catalog, const Service *service);

/* The traffic rules have been read on the present connection. They are part of each answer, so no
 * service is loaded or fresh before this. */
void catalog_note_rules_read(Catalog *catalog);

/* The topic is a service's name, published when it changes or loads; everything is published when
 * readiness or staleness changes. A service with a subscriber stays watched. */
Notifier *catalog_changes(Catalog *catalog);

/* A host sees its own writes. What it withdraws is hidden at once, connected or not, and is never
 * retained, until it is offered again. Offering also keeps the service watched. Both may be
 * repeated.
 */
void catalog_withdraw(Catalog *catalog, const char *name, const char *id);
void catalog_offer(Catalog *catalog, const char *name, const char *id);
/* The instance, if callers see it and ZooKeeper has it. */
const Instance *catalog_find_instance(Catalog *catalog, const char *name, const char *id);

/* A node under a service that is no instance. */
typedef struct {
    const char *name, *id;
    const char *reason;
} UnreadableNode;

/* Those of one service, or with `name` NULL of all, sorted. The caller frees the array. */
GArray *catalog_unreadable(Catalog *catalog, const char *name);

typedef struct {
    bool ready; /* able to answer look-ups, stale ones included */
    size_t services, instances, healthy, retained, unreadable;
    uint64_t changes;
    const char *snapshot_problem; /* why it could not be read or written, else NULL */
} CatalogStatus;

/* As CatalogStatus.ready. */
bool catalog_is_ready(const Catalog *catalog);
CatalogStatus catalog_status(const Catalog *catalog);
