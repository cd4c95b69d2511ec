#include "contexts.h"

#include <zkside/base/error.h>
#include <zkside/zk.h>

#define SHARED_CONTEXT "application"
#define DEFAULT_PROFILE "default"
#define MAX_NAME_BYTES 255
#define KEYS_IN_WARNING 3

/* It first merges in the order that was asked for. Properties carry a warning if another order
 * would give other values. So it then merges in each order that ranks the contexts differently, and
 * compares that *rival* with the first result, until one differs. */
struct Merge {
    ContextOrder order;
    bool as_variables;
    char **contexts[ORDER_COUNT];
    GHashTable *values; /* a context to an array of its ConfigValue, sorted by path */
    Properties *merged;

    Properties *making;      /* `merged`, then a rival, and NULL at the end */
    unsigned rank, position; /* of the value that is put next */
    unsigned next_order;     /* to try for a rival */
    GTreeNode *compared;     /* the next of `merged` to compare with the rival */
    GString *keys;           /* the first few on which the two differ */
    unsigned differences;
};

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

static void value_clear(void *value)
{
    g_ref_string_release(((ConfigValue *)value)->text);
}

/* Atomic, since a worker frees the merges that are out of date. */
static void value_unref(void *value)
{
    g_atomic_rc_box_release_full(value, value_clear);
}

GTree *config_values_new(void)
{
    return text_tree_new(NULL, value_unref);
}

const ConfigValue *config_values_put(GTree *values, const char *path, const char *text,
                                     int64_t zxid)
{
    size_t size = strlen(path) + 1;
    ConfigValue *value = g_atomic_rc_box_alloc(sizeof *value + size);
    *value = (ConfigValue){ g_ref_string_new(text), zxid };
    g_tree_replace(values, memcpy(value->path, path, size), value);
    return value;
}

static GPtrArray *values_below(GTree *all, const char *context)
{
    g_autofree char *first = g_strconcat(context, "/", NULL);
    g_autofree char *past = g_strconcat(context, "0", NULL); /* the character after a slash */
    const GTreeNode *end = g_tree_lower_bound(all, past);
    GPtrArray *values = g_ptr_array_new_with_free_func(value_unref);
    for (GTreeNode *node = g_tree_lower_bound(all, first); node != end;
         node = g_tree_node_next(node))
        g_ptr_array_add(values, g_atomic_rc_box_acquire(g_tree_node_value(node)));
    return values;
}

static int compare_with_prefix(const void *prefix, const void *value)
{
    return strncmp(prefix, (*(ConfigValue *const *)value)->path, strlen(prefix));
}

static bool has_children(const GPtrArray *values, const ConfigValue *value)
{
    g_autofree char *prefix = g_strconcat(value->path, "/", NULL);
    return bsearch(prefix, values->pdata, values->len, sizeof(void *), compare_with_prefix) != NULL;
}

/* Puts one value, or returns false if none is left. An empty node with children is no property.
 * Spring lets chance decide between the nodes a.b and a/b. In sorted order the latter wins. */
static bool put_next(Merge *merge)
{
    const char *context = merge->making->contexts[merge->rank];
    if (!context)
        return false;
    const GPtrArray *values = g_hash_table_lookup(merge->values, context);
    if (merge->position == values->len) {
        merge->rank++;
        merge->position = 0;
        return true;
    }
    const ConfigValue *value = values->pdata[merge->position++];
    if (*value->text || !has_children(values, value)) {
        g_autofree char *key = g_strdelimit(g_strdup(value->path + strlen(context) + 1), "/", '.');
        properties_put(merge->making, key, value->text, merge->rank);
    }
    return true;
}

/* Compares the lowest key that is left in either, and removes it from the rival. False if no key is
 * left, or there is no rival. */
static bool compare_next(Merge *merge)
{
    GTreeNode *first = g_tree_node_first(merge->making->all);
    if (merge->making == merge->merged || (!first && !merge->compared))
        return false;
    const Property *own = merge->compared ? g_tree_node_value(merge->compared) : NULL;
    const Property *rival = first ? g_tree_node_value(first) : NULL;
    bool takes_own = own && (!rival || strcmp(own->key, rival->key) <= 0);
    bool takes_rival = rival && (!own || strcmp(own->key, rival->key) >= 0);
    bool differs = !takes_own || !takes_rival || !g_str_equal(own->value, rival->value);
    if (differs && merge->differences++ < KEYS_IN_WARNING)
        g_string_append_printf(merge->keys, "%s%.100s", merge->differences > 1 ? ", " : "",
                               (const char *)g_tree_node_key(takes_own ? merge->compared : first));
    if (takes_own)
        merge->compared = g_tree_node_next(merge->compared);
    if (takes_rival)
        g_tree_remove(merge->making->all, rival->key);
    return true;
}

/* An order's contexts that have nodes, as one text. The caller frees it. */
static char *ranking(const Merge *merge, unsigned order)
{
    GString *text = g_string_new(NULL);
    for (char **context = merge->contexts[order]; *context; context++)
        if (((const GPtrArray *)g_hash_table_lookup(merge->values, *context))->len > 0)
            g_string_append_printf(text, "%s\n", *context);
    return g_string_free(text, false);
}

/* It names keys, but no values. */
static void warn_of_rival(Merge *merge)
{
    if (merge->differences > KEYS_IN_WARNING)
        g_string_append_printf(merge->keys, " and %u more", merge->differences - KEYS_IN_WARNING);
    merge->merged->warning = g_strdup_printf(
        "the orders %s (used here) and %s disagree on %s; choose the order that the Spring "
        "application uses",
        context_order_names[merge->order], context_order_names[merge->next_order - 1],
        merge->keys->str);
}

static void drop_rival(Merge *merge)
{
    if (merge->making && merge->making != merge->merged)
        properties_free(merge->making);
    merge->making = NULL;
}

static void begin_rival(Merge *merge)
{
    g_autofree char *own = ranking(merge, merge->order);
    for (; !merge->making && merge->next_order < ORDER_COUNT; merge->next_order++) {
        g_autofree char *other = ranking(merge, merge->next_order);
        if (!g_str_equal(other, own))
            merge->making = properties_new(merge->contexts[merge->next_order], merge->as_variables);
    }
    merge->rank = 0;
    merge->compared = g_tree_node_first(merge->merged->all);
}

bool merge_advance(Merge *merge)
{
    if (!merge->making)
        return false;
    if (put_next(merge) || properties_advance(merge->making) || compare_next(merge))
        return true;
    drop_rival(merge);
    if (merge->differences > 0)
        warn_of_rival(merge);
    else
        begin_rival(merge);
    return merge->making != NULL;
}

const Properties *merge_result(const Merge *merge)
{
    return merge->making ? NULL : merge->merged;
}

Merge *merge_new(const PropertiesQuery *query, ContextValues values_of, void *data)
{
    Merge *merge = g_atomic_rc_box_new(Merge);
    *merge = (Merge){
        .order = query->order,
        .as_variables = query->as_variables,
        .values =
            g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_ptr_array_unref),
        .keys = g_string_new(NULL),
    };
    PropertiesQuery each = *query;
    for (each.order = 0; each.order < ORDER_COUNT; each.order++)
        merge->contexts[each.order] = properties_contexts(&each);
    /* This order has every context that another has. */
    for (char **context = merge->contexts[ORDER_PROFILE_FIRST]; *context; context++)
        g_hash_table_insert(merge->values, *context,
                            values_below(values_of(*context, data), *context));
    merge->making = merge->merged =
        properties_new(merge->contexts[query->order], query->as_variables);
    return merge;
}

Merge *merge_ref(Merge *merge)
{
    return g_atomic_rc_box_acquire(merge);
}

static void merge_clear(void *data)
{
    Merge *merge = data;
    drop_rival(merge);
    properties_free(merge->merged);
    g_hash_table_unref(merge->values);
    for (size_t i = 0; i < ORDER_COUNT; i++)
        g_strfreev(merge->contexts[i]);
    g_string_free(merge->keys, true);
}

void merge_unref(Merge *merge)
{
    g_atomic_rc_box_release_full(merge, merge_clear);
}
