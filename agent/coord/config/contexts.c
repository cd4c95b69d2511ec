#include "contexts.h"

#include <zkside/base/error.h>
#include <zkside/zk.h>

#define SHARED_CONTEXT "application"
#define DEFAULT_PROFILE "default"
#define MAX_NAME_BYTES 255
#define KEYS_IN_WARNING 3

static bool is_name(const char *name, const char *forbidden)
{
    g_autofree char *path = g_strconcat("/", name, NULL);
    return *name && strlen(name) <= MAX_NAME_BYTES && !strpbrk(name, forbidden) &&
           zk_check_path(path, NULL);
}

/* The caller frees the list. */
static char **active_profiles(const PropertiesQuery *query)
{
    const char *unset = query->order == ORDER_BOOTSTRAP ? "" : DEFAULT_PROFILE;
    char **profiles =
        g_strsplit(query->profiles && *query->profiles ? query->profiles : unset, ",", -1);
    for (char **profile = profiles; *profile; profile++)
        g_strstrip(*profile);
    return profiles;
}

bool properties_check_query(const PropertiesQuery *query, GError **error)
{
    if (!is_name(query->application, ","))
        return error_set(error, ERROR_INVALID,
                         "application: got \"%s\", expected a name such as orders or team/orders, "
                         "of at most %d bytes and with no comma",
                         query->application, MAX_NAME_BYTES);
    g_auto(GStrv) profiles = active_profiles(query);
    if (g_strv_length(profiles) > COORD_MAX_PROFILES)
        return error_set(error, ERROR_INVALID, "profile: got %u, expected at most %d",
                         g_strv_length(profiles), COORD_MAX_PROFILES);
    for (char **profile = profiles; *profile; profile++)
        if (!is_name(*profile, "/"))
            return error_set(error, ERROR_INVALID,
                             "profile: got \"%s\", expected a name of 1 to %d bytes with no slash",
                             *profile, MAX_NAME_BYTES);
    return true;
}

static void add_context(GPtrArray *contexts, const char *name, const char *profile)
{
    char *context = g_strjoin(",", name, profile, NULL);
    if (g_ptr_array_find_with_equal_func(contexts, context, g_str_equal, NULL))
        g_free(context);
    else
        g_ptr_array_add(contexts, context);
}

char **properties_contexts(const PropertiesQuery *query)
{
    g_auto(GStrv) profiles = active_profiles(query);
    const char *const names[] = { query->application, SHARED_CONTEXT };
    GPtrArray *contexts = g_ptr_array_new();
    for (size_t n = 0; n < G_N_ELEMENTS(names); n++) {
        for (unsigned i = g_strv_length(profiles); i > 0; i--)
            add_context(contexts, names[n], profiles[i - 1]);
        if (query->order != ORDER_PROFILE_FIRST)
            add_context(contexts, names[n], NULL);
    }
    for (size_t n = 0; n < G_N_ELEMENTS(names); n++)
        add_context(contexts, names[n], NULL);
    g_ptr_array_add(contexts, NULL);
    return (char **)g_ptr_array_free(contexts, false);
}

static int compare_text(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void apply_context(Properties *merged, unsigned rank, GHashTable *values)
{
    /* Spring lets chance decide between the nodes a.b and a/b. In sorted order the latter wins. */
    g_autoptr(GList) paths = g_list_sort(g_hash_table_get_keys(values), compare_text);
    g_autoptr(GHashTable) parents = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (const GList *link = paths; link; link = link->next)
        g_hash_table_add(parents, g_path_get_dirname(link->data));

    g_autofree char *prefix = g_strconcat(merged->contexts[rank], "/", NULL);
    for (const GList *link = paths; link; link = link->next) {
        const char *path = link->data;
        const ConfigValue *value = g_hash_table_lookup(values, path);
        if (!g_str_has_prefix(path, prefix) ||
            (!*value->text && g_hash_table_contains(parents, path)))
            continue;
        g_autofree char *key = g_strdelimit(g_strdup(path + strlen(prefix)), "/", '.');
        properties_put(merged, key, value->text, rank);
    }
}

static Properties *merge(const PropertiesQuery *query, ContextValues values_of, void *data)
{
    g_auto(GStrv) contexts = properties_contexts(query);
    g_autoptr(Properties) merged = properties_new(contexts);
    for (unsigned rank = 0; contexts[rank]; rank++)
        apply_context(merged, rank, values_of(contexts[rank], data));
    return query->as_variables ? properties_as_variables(merged)
                               : properties_finish(g_steal_pointer(&merged));
}

/* Its contexts that may have nodes, in order, as one text. The caller frees it. */
static char *ranking(const PropertiesQuery *query, ContextValues values_of, void *data)
{
    GString *text = g_string_new(NULL);
    g_auto(GStrv) contexts = properties_contexts(query);
    for (char **context = contexts; *context; context++)
        if (g_hash_table_size(values_of(*context, data)) > 0)
            g_string_append_printf(text, "%s\n", *context);
    return g_string_free(text, false);
}

/* The keys that the two do not agree on, sorted. The caller frees the list. */
static GList *differing_keys(const Properties *one, const Properties *other)
{
    GList *keys = NULL;
    const Property *property;
    PROPERTIES_FOR_EACH(property, one) {
        const Property *rival = g_tree_lookup(other->all, property->key);
        if (!rival || !g_str_equal(rival->value, property->value))
            keys = g_list_prepend(keys, property->key);
    }
    PROPERTIES_FOR_EACH(property, other) {
        if (!g_tree_lookup(one->all, property->key))
            keys = g_list_prepend(keys, property->key);
    }
    return g_list_sort(keys, compare_text);
}

/* NULL if every order gives the same as `merged`. It names keys, but no values. */
static char *describe_disagreement(const PropertiesQuery *query, const Properties *merged,
                                   ContextValues values_of, void *data)
{
    g_autofree char *own_ranking = ranking(query, values_of, data);
    PropertiesQuery other = *query;
    for (other.order = 0; other.order < ORDER_COUNT; other.order++) {
        g_autofree char *other_ranking = ranking(&other, values_of, data);
        if (g_str_equal(other_ranking, own_ranking))
            continue;
        g_autoptr(Properties) rival = merge(&other, values_of, data);
        g_autoptr(GList) keys = differing_keys(merged, rival);
        if (!keys)
            continue;
        GString *text = g_string_new(NULL);
        g_string_printf(text, "the orders %s (used here) and %s disagree on ",
                        context_order_names[query->order], context_order_names[other.order]);
        const GList *link = keys;
        for (int i = 0; link && i < KEYS_IN_WARNING; i++, link = link->next)
            g_string_append_printf(text, "%s%.100s", i > 0 ? ", " : "", (const char *)link->data);
        if (link)
            g_string_append_printf(text, " and %u more", g_list_length((GList *)link));
        g_string_append(text, "; choose the order that the Spring application uses");
        return g_string_free(text, false);
    }
    return NULL;
}

Properties *properties_merge(const PropertiesQuery *query, ContextValues values_of, void *data)
{
    Properties *properties = merge(query, values_of, data);
    properties->warning = describe_disagreement(query, properties, values_of, data);
    return properties;
}
