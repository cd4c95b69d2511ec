#include <zkside/properties.h>

const char *const context_order_names[ORDER_COUNT + 1] = {
    [ORDER_PROFILE_FIRST] = "profile-first",
    [ORDER_APPLICATION_FIRST] = "application-first",
    [ORDER_BOOTSTRAP] = "bootstrap",
};

static int compare_keys(const void *a, const void *b, G_GNUC_UNUSED void *data)
{
    return strcmp(a, b);
}

static void property_free(void *data)
{
    Property *property = data;
    g_ref_string_release(property->value);
    g_free(property->key);
    g_free(property);
}

Properties *properties_new(char **contexts)
{
    Properties *properties = g_new0(Properties, 1);
    properties->all = g_tree_new_full(compare_keys, NULL, NULL, property_free);
    properties->contexts = g_strdupv(contexts);
    return properties;
}

void properties_free(Properties *properties)
{
    g_tree_unref(properties->all);
    g_strfreev(properties->contexts);
    g_free(properties->warning);
    g_free(properties);
}

void properties_put(Properties *properties, const char *key, char *value, unsigned rank)
{
    const Property *present = g_tree_lookup(properties->all, key);
    if (present && present->rank < rank)
        return;
    Property *property = g_new(Property, 1);
    *property = (Property){ g_strdup(key), g_ref_string_acquire(value), rank };
    g_tree_replace(properties->all, property->key, property);
}

Properties *properties_finish(Properties *properties)
{
    uint64_t hash = 0, origins = 0;
    const Property *property;
    PROPERTIES_FOR_EACH(property, properties) {
        const char *context = properties->contexts[property->rank];
        hash = text_hash(property->key, strlen(property->key), hash);
        hash = text_hash(property->value, strlen(property->value), hash);
        origins = text_hash(context, strlen(context), origins);
    }
    properties->index = index_from_hash(hash);
    properties->origins_index = index_from_hash(hash ^ origins);
    return properties;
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

Properties *properties_as_variables(const Properties *properties)
{
    Properties *variables = properties_new(properties->contexts);
    variables->warning = g_strdup(properties->warning);
    const Property *property;
    PROPERTIES_FOR_EACH(property, properties) {
        g_autofree char *name = variable_name(property->key);
        properties_put(variables, name, property->value, property->rank);
    }
    return properties_finish(variables);
}
