/* A name is looked up in an index of the catalog's names first, so that the made-up names which
 * search lists produce never start a watch. The index is built again when a new name shows up. */
#include "directory.h"

#include <zkside/base/error.h>
#include <zkside/base/loop.h>

/* A name that has gone gives no notice of its own, and lingers in the index for this long. */
#define SWEEP_INTERVAL_MS 1000

struct DnsDirectory {
    Agent *agent;
    Subscription *changes;
    GHashTable *spellings; /* DNS name to a GPtrArray of the services that answer to it */
    GHashTable *suffixes;  /* tails of those DNS names, borrowed from them */
    bool outdated;
    uint64_t version;
    int64_t built_at;
};

static char *fold(const char *name)
{
    return g_strdelimit(g_ascii_strdown(name, -1), "/", '.');
}

static void add_name(DnsDirectory *directory, const char *name)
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

static bool rebuild(DnsDirectory *directory)
{
    Catalog *catalog = directory->agent->catalog;
    g_autoptr(GPtrArray) services = catalog_list(catalog, NULL);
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
    DnsDirectory *directory = data;
    if (directory->outdated)
        return;
    g_autofree char *folded = name ? fold(name) : NULL;
    GPtrArray *spellings = name ? g_hash_table_lookup(directory->spellings, folded) : NULL;
    directory->outdated =
        !spellings || !g_ptr_array_find_with_equal_func(spellings, name, g_str_equal, NULL);
}

static DnsFinding select_service(DnsDirectory *directory, const char *name,
                                 const Selection **selection)
{
    g_autoptr(GError) error = NULL;
    *selection = balancer_select(directory->agent->balancer, &(Query){ .name = name }, &error);
    if (*selection)
        return (*selection)->service->known ? DNS_FOUND_SERVICE : DNS_FOUND_NOTHING;
    if (error_code(error) == ERROR_INVALID)
        return DNS_FOUND_NOTHING;
    bool loading =
        error_code(error) == ERROR_NOT_READY && catalog_is_loading(directory->agent->catalog);
    return loading ? DNS_FOUND_LOADING : DNS_FOUND_FAILURE;
}

/* Of services whose names differ only in ways that DNS cannot tell, the first with instances wins.
 * The question's own letter case has no say, since resolvers scramble it. */
static DnsFinding select_among(DnsDirectory *directory, const GPtrArray *spellings,
                               const Selection **selection)
{
    const char *first_known = NULL;
    for (size_t i = 0; i < spellings->len; i++) {
        DnsFinding finding = select_service(directory, spellings->pdata[i], selection);
        if (finding == DNS_FOUND_NOTHING)
            continue;
        if (finding != DNS_FOUND_SERVICE || (*selection)->service->count > 0)
            return finding;
        if (!first_known)
            first_known = spellings->pdata[i];
    }
    return first_known ? select_service(directory, first_known, selection) : DNS_FOUND_NOTHING;
}

/* In on-demand mode, nested names are not listed until their top node is watched. A service is
 * found if some node that the name may be nested in has been loaded. */
static DnsFinding load_parents(DnsDirectory *directory, const char *folded)
{
    DnsFinding result = DNS_FOUND_NOTHING;
    for (const char *dot = strchr(folded, '.'); dot; dot = strchr(dot + 1, '.')) {
        g_autofree char *top = g_strndup(folded, (size_t)(dot - folded));
        const GPtrArray *spellings = g_hash_table_lookup(directory->spellings, top);
        for (size_t i = 0; spellings && i < spellings->len; i++) {
            const Selection *parent = NULL;
            DnsFinding finding = select_service(directory, spellings->pdata[i], &parent);
            if (finding == DNS_FOUND_LOADING || finding == DNS_FOUND_FAILURE)
                return finding;
            result = DNS_FOUND_SERVICE;
        }
    }
    return result;
}

static DnsFinding find(const char *name, const Selection **selection, void *data)
{
    DnsDirectory *directory = data;
    if (directory->outdated && !rebuild(directory))
        return DNS_FOUND_FAILURE;
    g_autofree char *folded = fold(name);
    const GPtrArray *spellings = g_hash_table_lookup(directory->spellings, folded);
    if (spellings)
        return select_among(directory, spellings, selection);

    bool on_demand = directory->agent->config->catalog.watch == WATCH_ON_DEMAND;
    DnsFinding parent = on_demand ? load_parents(directory, folded) : DNS_FOUND_NOTHING;
    if (parent == DNS_FOUND_LOADING || parent == DNS_FOUND_FAILURE)
        return parent;
    /* The notice of a parent's load may still be on its way. */
    bool due = parent == DNS_FOUND_SERVICE || loop_now() - directory->built_at >= SWEEP_INTERVAL_MS;
    if (due && directory->version != catalog_version(directory->agent->catalog) &&
        !rebuild(directory))
        return DNS_FOUND_FAILURE;
    spellings = g_hash_table_lookup(directory->spellings, folded);
    return spellings ? select_among(directory, spellings, selection) : DNS_FOUND_NOTHING;
}

static bool is_suffix(const char *name, void *data)
{
    const DnsDirectory *directory = data;
    g_autofree char *folded = fold(name);
    return g_hash_table_contains(directory->suffixes, folded);
}

DnsDirectory *dns_directory_new(Agent *agent)
{
    DnsDirectory *directory = g_new0(DnsDirectory, 1);
    directory->agent = agent;
    directory->spellings =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_ptr_array_unref);
    directory->suffixes = g_hash_table_new(g_str_hash, g_str_equal);
    directory->outdated = true;
    directory->changes =
        notifier_subscribe(catalog_changes(agent->catalog), NULL, on_change, directory);
    return directory;
}

void dns_directory_free(DnsDirectory *directory)
{
    if (!directory)
        return;
    subscription_free(directory->changes);
    g_hash_table_unref(directory->suffixes);
    g_hash_table_unref(directory->spellings);
    g_free(directory);
}

DnsSource dns_directory_source(DnsDirectory *directory)
{
    return (DnsSource){
        .find = find, .is_suffix = is_suffix, .resolve = resolver_peek, .data = directory
    };
}
