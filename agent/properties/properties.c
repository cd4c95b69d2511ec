#include <zkside/properties.h>

#include <zkside/base/text.h>

const char *const context_order_names[ORDER_COUNT + 1] = {
    [ORDER_PROFILE_FIRST] = "profile-first",
    [ORDER_APPLICATION_FIRST] = "application-first",
    [ORDER_BOOTSTRAP] = "bootstrap",
};

static void property_free(void *data)
{
    Property *property = data;
    g_ref_string_release(property->value);
    g_free(property->key);
    g_free(property);
}

Properties *properties_new(char **contexts, bool as_variables)
{
    Properties *properties = g_new0(Properties, 1);
    properties->all = text_tree_new(NULL, property_free);
    if (as_variables)
        properties->unnamed = text_tree_new(NULL, property_free);
    properties->contexts = g_strdupv(contexts);
    return properties;
}

void properties_free(Properties *properties)
{
    g_tree_unref(properties->all);
    g_clear_pointer(&properties->unnamed, g_tree_unref);
    g_strfreev(properties->contexts);
    g_free(properties->warning);
    g_free(properties);
}

const Property *properties_next(const Properties *properties, GTreeNode **node)
{
    *node = *node ? g_tree_node_next(*node) : g_tree_node_first(properties->all);
    return *node ? g_tree_node_value(*node) : NULL;
}

static void put(GTree *tree, const char *key, char *value, unsigned rank)
{
    const Property *present = g_tree_lookup(tree, key);
    if (present && present->rank < rank)
        return;
    Property *property = g_new(Property, 1);
    *property = (Property){ g_strdup(key), g_ref_string_acquire(value), rank };
    g_tree_replace(tree, property->key, property);
}

void properties_put(Properties *properties, const char *key, char *value, unsigned rank)
{
    put(properties->unnamed ?: properties->all, key, value, rank);
}

/* "db.pool-size" becomes DB_POOL_SIZE, and "hosts[0]" HOSTS_0. */
static char *variable_name(const char *key)
{
    GString *name = g_string_new(NULL);
    for (const char *c = key; *c; c++) {
        if (!g_ascii_isalnum(*c))
            continue;
        if (name->len > 0 && !g_ascii_isalnum(c[-1]))
            g_string_append_c(name, '_');
        g_string_append_c(name, g_ascii_toupper(*c));
    }
    return g_string_free(name, false);
}

/* False if none is left. */
static bool name_next(Properties *properties)
{
    GTreeNode *first = properties->unnamed ? g_tree_node_first(properties->unnamed) : NULL;
    if (!first)
        return false;
    const Property *property = g_tree_node_value(first);
    g_autofree char *name = variable_name(property->key);
    put(properties->all, name, property->value, property->rank);
    return g_tree_remove(properties->unnamed, property->key);
}

static bool hash_next(Properties *properties)
{
    const Property *property = properties_next(properties, &properties->hashed);
    if (!property) {
        properties->index = index_from_hash(properties->hash);
        properties->origins_index = index_from_hash(properties->hash ^ properties->origins_hash);
        return false;
    }
    const char *context = properties->contexts[property->rank];
    properties->hash = text_hash(property->key, strlen(property->key), properties->hash);
    properties->hash = text_hash(property->value, strlen(property->value), properties->hash);
    properties->origins_hash = text_hash(context, strlen(context), properties->origins_hash);
    return true;
}

bool properties_advance(Properties *properties)
{
    return !*properties->index.text && (name_next(properties) || hash_next(properties));
}
