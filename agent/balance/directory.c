/* A name is looked up in an index of the catalog's names first, so that the made-up names which
 * search lists produce never start a watch. The index is built again when a new name shows up. */
#include "directory.h"

#include <zkside/base/error.h>
#include <zkside/base/loop.h>
#include <zkside/base/text.h>

/* A name that has gone gives no notice of its own, and lingers in the index for this long. */
#define SWEEP_INTERVAL_MS 1000

struct Directory {
    Catalog *catalog;
    WatchMode watch;
    Subscription *changes;
    GHashTable *spellings; /* host name to a GPtrArray of the services that answer to it */
    GHashTable *suffixes;  /* tails of those host names, borrowed from them */
    bool outdated;
    uint64_t version;
    int64_t built_at;
};

static char *fold(const char *name)
{
    return g_strdelimit(g_ascii_strdown(name, -1), "/", '.');
}

static void add_name(Directory *directory, const char *name)
{
    g_autofree char *folded = fold(name);
    bool plain = g_str_equal(folded, name);
    GPtrArray *spellings = g_hash_table_lookup(directory->spellings, folded);
    if (!spellings) {
        for (char *dot = strchr(folded, '.'); dot; dot = strchr(dot + 1, '.'))
            g_hash_table_add(directory->suffixes, dot + 1);
        spellings = g_ptr_array_new_with_free_func(g_free);
        g_hash_table_insert(directory->spellings, g_steal_pointer(&folded), spellings);
    }
    g_ptr_array_insert(spellings, plain ? 0 : -1, g_strdup(name));
}

static bool rebuild(Directory *directory, GError **error)
{
    Catalog *catalog = directory->catalog;
    g_autoptr(GPtrArray) services = catalog_list(catalog, error);
    if (!services)
        return false;
    g_hash_table_remove_all(directory->suffixes);
    g_hash_table_remove_all(directory->spellings);
    for (size_t i = 0; i < services->len; i++)
        add_name(directory, ((const Service *)services->pdata[i])->name);
    directory->outdated = false;
    directory->version = catalog_version(catalog);
    directory->built_at = loop_now();
    return true;
}

static void on_change(const char *name, void *data)
{
    Directory *directory = data;
    if (directory->outdated)
        return;
    g_autofree char *folded = name ? fold(name) : NULL;
    GPtrArray *spellings = name ? g_hash_table_lookup(directory->spellings, folded) : NULL;
    directory->outdated =
        !spellings || !g_ptr_array_find_with_equal_func(spellings, name, g_str_equal, NULL);
}

static const Service *not_found(const char *host, GError **error)
{
    error_set(error, ERROR_UNKNOWN_SERVICE, "no service is called \"%s\"", host);
    return NULL;
}

/* Of services whose names differ only in ways that a host name cannot tell, the first with
 * instances wins. The letter case that was asked for has no say, since resolvers scramble it. */
static const Service *find_among(Directory *directory, const GPtrArray *spellings, GError **error)
{
    const char *first_known = NULL;
    for (size_t i = 0; i < spellings->len; i++) {
        const Service *service = catalog_find(directory->catalog, spellings->pdata[i], error);
        if (!service || service->count > 0)
            return service;
        if (service->known && !first_known)
            first_known = spellings->pdata[i];
    }
    return first_known ? catalog_find(directory->catalog, first_known, error)
                       : not_found(spellings->pdata[0], error);
}

/* In on-demand mode, nested names are not listed until their top node is watched. This loads each
 * node that the name may be nested in, and says whether there is one. */
static bool load_parents(Directory *directory, const char *folded, bool *found, GError **error)
{
    for (const char *dot = strchr(folded, '.'); dot; dot = strchr(dot + 1, '.')) {
        g_autofree char *top = g_strndup(folded, (size_t)(dot - folded));
        const GPtrArray *spellings = g_hash_table_lookup(directory->spellings, top);
        for (size_t i = 0; spellings && i < spellings->len; i++) {
            if (!catalog_find(directory->catalog, spellings->pdata[i], error))
                return false;
            *found = true;
        }
    }
    return true;
}

/* During the first load there is no list of all names to make the index from. */
static const Service *find_early(Directory *directory, const char *host, GError **error)
{
    g_autofree char *folded = fold(host);
    const Service *plain = catalog_find(directory->catalog, folded, error);
    if (!plain || plain->count > 0)
        return plain;
    g_autoptr(GPtrArray) spellings = catalog_find_spellings(directory->catalog, folded, error);
    if (!spellings)
        return NULL;
    g_ptr_array_sort(spellings, text_compare_elements);
    g_ptr_array_insert(spellings, 0, g_steal_pointer(&folded));
    return find_among(directory, spellings, error);
}

const Service *directory_find(Directory *directory, const char *host, GError **error)
{
    if (directory->outdated && directory->watch == WATCH_ALL &&
        !catalog_is_ready(directory->catalog))
        return find_early(directory, host, error);
    if (directory->outdated && !rebuild(directory, error))
        return NULL;
    /* Most callers write the name as it is in the index, which saves folding it. */
    const GPtrArray *spellings = g_hash_table_lookup(directory->spellings, host);
    g_autofree char *folded = spellings ? NULL : fold(host);
    if (spellings || (spellings = g_hash_table_lookup(directory->spellings, folded)))
        return find_among(directory, spellings, error);

    bool has_parent = false;
    if (directory->watch == WATCH_ON_DEMAND && !load_parents(directory, folded, &has_parent, error))
        return NULL;
    /* The notice of a parent's load, or of a new service, may still be on its way. */
    bool due = has_parent || catalog_knows(directory->catalog, host) ||
               loop_now() - directory->built_at >= SWEEP_INTERVAL_MS;
    if (due && directory->version != catalog_version(directory->catalog) &&
        !rebuild(directory, error))
        return NULL;
    spellings = g_hash_table_lookup(directory->spellings, folded);
    return spellings ? find_among(directory, spellings, error) : not_found(host, error);
}

bool directory_has_ending(const Directory *directory, const char *ending)
{
    /* Until all names are known, any may turn out to be the ending of one. */
    g_autofree char *folded = fold(ending);
    return !catalog_is_ready(directory->catalog) ||
           g_hash_table_contains(directory->suffixes, folded);
}

Directory *directory_new(Catalog *catalog, WatchMode watch)
{
    Directory *directory = g_new0(Directory, 1);
    directory->catalog = catalog;
    directory->watch = watch;
    directory->spellings =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_ptr_array_unref);
    directory->suffixes = g_hash_table_new(g_str_hash, g_str_equal);
    directory->outdated = true;
    directory->changes = notifier_subscribe(catalog_changes(catalog), NULL, on_change, directory);
    return directory;
}

void directory_free(Directory *directory)
{
    subscription_free(directory->changes);
    g_hash_table_unref(directory->suffixes);
    g_hash_table_unref(directory->spellings);
    g_free(directory);
}
