/* Only names that the catalog knows are looked up, so that the made-up names which search lists
 * produce never start a watch. Most services are called as their host names are. The others are in
 * an index, which follows each name as it comes and goes. */
#include "directory.h"

#include <zkside/base/error.h>
#include <zkside/base/text.h>

struct Directory {
    Catalog *catalog;
    WatchMode watch;
    GHashTable *spellings; /* host name to a GPtrArray of the other names that answer to it */
    GHashTable *endings;   /* what follows a dot in a host name, to the number of such names */
};

static char *fold(const char *name)
{
    return g_strdelimit(g_ascii_strdown(name, -1), "/", '.');
}

static bool is_folded(const char *name)
{
    return !strpbrk(name, "/ABCDEFGHIJKLMNOPQRSTUVWXYZ");
}

static void count_endings(Directory *directory, const char *folded, int step)
{
    for (const char *dot = strchr(folded, '.'); dot; dot = strchr(dot + 1, '.')) {
        int count = GPOINTER_TO_INT(g_hash_table_lookup(directory->endings, dot + 1)) + step;
        if (count > 0)
            g_hash_table_insert(directory->endings, g_strdup(dot + 1), GINT_TO_POINTER(count));
        else
            g_hash_table_remove(directory->endings, dot + 1);
    }
}

static void follow_name(const Service *service, void *data)
{
    Directory *directory = data;
    g_autofree char *folded = fold(service->name);
    count_endings(directory, folded, service->known ? 1 : -1);
    if (is_folded(service->name))
        return;
    GPtrArray *spellings = g_hash_table_lookup(directory->spellings, folded);
    if (!spellings) {
        spellings = g_ptr_array_new_with_free_func(g_free);
        g_hash_table_insert(directory->spellings, g_strdup(folded), spellings);
    }
    unsigned position;
    if (service->known)
        g_ptr_array_add(spellings, g_strdup(service->name));
    else if (g_ptr_array_find_with_equal_func(spellings, service->name, g_str_equal, &position))
        g_ptr_array_remove_index(spellings, position);
    if (spellings->len == 0)
        g_hash_table_remove(directory->spellings, folded);
}

/* The known names that answer to a host name, best first. They are copies, since looking one up
 * may change the index. The caller frees the array. */
static GPtrArray *spellings_of(const Directory *directory, const char *folded)
{
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    const GPtrArray *others = g_hash_table_lookup(directory->spellings, folded);
    for (unsigned i = 0; others && i < others->len; i++)
        g_ptr_array_add(names, g_strdup(others->pdata[i]));
    g_ptr_array_sort(names, text_compare_elements);
    if (catalog_knows(directory->catalog, folded))
        g_ptr_array_insert(names, 0, g_strdup(folded));
    return names;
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
 * node that the name may be nested in. */
static bool load_parents(Directory *directory, const char *folded, GError **error)
{
    for (const char *dot = strchr(folded, '.'); dot; dot = strchr(dot + 1, '.')) {
        g_autofree char *top = g_strndup(folded, (size_t)(dot - folded));
        g_autoptr(GPtrArray) spellings = spellings_of(directory, top);
        for (size_t i = 0; i < spellings->len; i++) {
            if (!catalog_find(directory->catalog, spellings->pdata[i], error))
                return false;
        }
    }
    return true;
}

/* While the registry is being read, the index lacks the names that have not had their turn. */
static const Service *find_early(Directory *directory, const char *host, GError **error)
{
    /* To the catalog that would be the root, and so ask for everything. */
    if (!*host)
        return not_found(host, error);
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
    Catalog *catalog = directory->catalog;
    if (directory->watch == WATCH_ALL && !catalog_is_ready(catalog))
        return find_early(directory, host, error);
    if (!catalog_check_listable(catalog, error))
        return NULL;
    /* Most callers write a service's very name, which saves folding it. */
    if (is_folded(host) && catalog_knows(catalog, host)) {
        const Service *service = catalog_find(catalog, host, error);
        if (!service || service->count > 0)
            return service;
    }
    g_autofree char *folded = fold(host);
    g_autoptr(GPtrArray) spellings = spellings_of(directory, folded);
    if (spellings->len > 0)
        return find_among(directory, spellings, error);
    if (directory->watch == WATCH_ON_DEMAND && !load_parents(directory, folded, error))
        return NULL;
    if (!catalog_is_reading(catalog, NULL))
        return not_found(host, error);
    if (directory->watch == WATCH_ALL)
        return find_early(directory, host, error);
    error_set(error, ERROR_NOT_READY, "the registry's names are being read again; try again");
    return NULL;
}

bool directory_has_ending(const Directory *directory, const char *ending)
{
    /* Until all names are known, any may turn out to be the ending of one. */
    g_autofree char *folded = fold(ending);
    return !catalog_is_ready(directory->catalog) || catalog_is_reading(directory->catalog, NULL) ||
           g_hash_table_contains(directory->endings, folded);
}

Directory *directory_new(Catalog *catalog, WatchMode watch)
{
    Directory *directory = g_new0(Directory, 1);
    directory->catalog = catalog;
    directory->watch = watch;
    directory->spellings =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_ptr_array_unref);
    directory->endings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (const Service *service = catalog_next(catalog, NULL); service;
         service = catalog_next(catalog, service->name))
        follow_name(service, directory);
    catalog_observe_names(catalog, follow_name, directory);
    return directory;
}

void directory_free(Directory *directory)
{
    catalog_observe_names(directory->catalog, NULL, NULL);
    g_hash_table_unref(directory->endings);
    g_hash_table_unref(directory->spellings);
    g_free(directory);
}
