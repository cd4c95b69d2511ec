#include "properties.h"

#include <zkside/base/error.h>
#include <zkside/zk.h>

#define SHARED_CONTEXT "application"
#define DEFAULT_PROFILE "default"
#define MAX_NAME_BYTES 255

typedef struct {
    char *key;
    char *value; /* a GRefString, shared with the layer */
} Property;

struct Properties {
    GArray *list; /* Property */
    Index index;
};

static bool check_name(const char *what, const char *name, GError **error)
{
    g_autofree char *path = g_strconcat("/", name, NULL);
    if (*name && strlen(name) <= MAX_NAME_BYTES && !strpbrk(name, "/,") &&
        zk_check_path(path, NULL))
        return true;
    return error_set(error, ERROR_INVALID,
                     "%s: got \"%s\", expected a node name of 1 to %d bytes with no slash or comma",
                     what, name, MAX_NAME_BYTES);
}

static void add_context(GPtrArray *contexts, const char *name, const char *profile)
{
    char *context = g_strjoin(",", name, profile, NULL);
    if (g_ptr_array_find_with_equal_func(contexts, context, g_str_equal, NULL))
        g_free(context);
    else
        g_ptr_array_add(contexts, context);
}

char **properties_contexts(const char *application, const char *profiles, GError **error)
{
    if (!check_name("application", application, error))
        return NULL;
    g_auto(GStrv) active = g_strsplit(profiles && *profiles ? profiles : DEFAULT_PROFILE, ",", -1);
    unsigned count = g_strv_length(active);
    if (count > COORD_MAX_PROFILES) {
        error_set(error, ERROR_INVALID, "profile: got %u, expected at most %d", count,
                  COORD_MAX_PROFILES);
        return NULL;
    }
    for (unsigned i = 0; i < count; i++)
        if (!check_name("profile", g_strstrip(active[i]), error))
            return NULL;

    GPtrArray *contexts = g_ptr_array_new();
    /* Spring Cloud documents the application's own contexts as beating the shared ones. But with
     * spring.config.import, Spring Boot lifts all that have a profile above the rest. */
    const char *const names[] = { application, SHARED_CONTEXT };
    for (size_t n = 0; n < G_N_ELEMENTS(names); n++)
        for (unsigned i = count; i > 0; i--)
            add_context(contexts, names[n], active[i - 1]);
    for (size_t n = 0; n < G_N_ELEMENTS(names); n++)
        add_context(contexts, names[n], NULL);
    g_ptr_array_add(contexts, NULL);
    return (char **)g_ptr_array_free(contexts, false);
}

static int compare_text(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void apply_layer(GHashTable *merged, GHashTable *layer)
{
    /* Spring lets chance decide between the nodes a.b and a/b. In sorted order the latter wins. */
    g_autoptr(GList) paths = g_list_sort(g_hash_table_get_keys(layer), compare_text);
    g_autoptr(GHashTable) parents = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (const GList *link = paths; link; link = link->next)
        g_hash_table_add(parents, g_path_get_dirname(link->data));

    for (const GList *link = paths; link; link = link->next) {
        char *value = g_hash_table_lookup(layer, link->data);
        if (*value || !g_hash_table_contains(parents, link->data))
            g_hash_table_insert(merged, g_strdelimit(g_strdup(link->data), "/", '.'), value);
    }
}

static void property_clear(void *data)
{
    Property *property = data;
    g_free(property->key);
    g_ref_string_release(property->value);
}

Properties *properties_merge(GHashTable *const *layers, size_t count)
{
    g_autoptr(GHashTable) merged = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = count; i > 0; i--)
        apply_layer(merged, layers[i - 1]);

    Properties *properties = g_new(Properties, 1);
    properties->list = g_array_sized_new(false, false, sizeof(Property), g_hash_table_size(merged));
    g_array_set_clear_func(properties->list, property_clear);
    uint64_t hash = 0;
    g_autoptr(GList) keys = g_list_sort(g_hash_table_get_keys(merged), compare_text);
    for (const GList *link = keys; link; link = link->next) {
        Property property = { g_strdup(link->data),
                              g_ref_string_acquire(g_hash_table_lookup(merged, link->data)) };
        g_array_append_val(properties->list, property);
        hash = text_hash(property.key, strlen(property.key), hash);
        hash = text_hash(property.value, strlen(property.value), hash);
    }
    properties->index = index_from_hash(hash);
    return properties;
}

void properties_free(Properties *properties)
{
    g_array_unref(properties->list);
    g_free(properties);
}

const char *properties_index(const Properties *properties)
{
    return properties->index.text;
}

void properties_append_json(const Properties *properties, GString *out)
{
    g_string_append_c(out, '{');
    for (unsigned i = 0; i < properties->list->len; i++) {
        const Property *property = &g_array_index(properties->list, Property, i);
        if (i > 0)
            g_string_append_c(out, ',');
        json_append_quoted(out, property->key);
        g_string_append_c(out, ':');
        json_append_quoted(out, property->value);
    }
    g_string_append_c(out, '}');
}

/* As java.util.Properties stores text, in ASCII, so that it loads the same in any encoding. */
static void append_escaped(GString *out, const char *text, bool is_key)
{
    g_autofree gunichar2 *units = g_utf8_to_utf16(text, -1, NULL, NULL, NULL);
    for (size_t i = 0; units && units[i]; i++) {
        gunichar2 unit = units[i];
        if (unit == '\n') {
            g_string_append(out, "\\n");
        } else if (unit < ' ' || unit > '~') {
            g_string_append_printf(out, "\\u%04X", unit);
        } else {
            if (unit == '\\' || (is_key ? strchr(" =:#!", unit) != NULL : unit == ' ' && i == 0))
                g_string_append_c(out, '\\');
            g_string_append_c(out, (char)unit);
        }
    }
}

void properties_append_file(const Properties *properties, GString *out)
{
    for (unsigned i = 0; i < properties->list->len; i++) {
        const Property *property = &g_array_index(properties->list, Property, i);
        append_escaped(out, property->key, true);
        g_string_append_c(out, '=');
        append_escaped(out, property->value, false);
        g_string_append_c(out, '\n');
    }
}

/* "db.pool-size" becomes DB_POOL_SIZE, and "hosts[0]" HOSTS_0. */
static void append_variable_name(GString *out, const char *prefix, const char *key)
{
    size_t start = out->len;
    g_string_append(out, prefix);
    size_t words_start = out->len;
    for (const char *c = key; *c; c++) {
        if (!g_ascii_isalnum(*c))
            continue;
        if (out->len > words_start && !g_ascii_isalnum(c[-1]))
            g_string_append_c(out, '_');
        g_string_append_c(out, g_ascii_toupper(*c));
    }
    if (out->len == start || g_ascii_isdigit(out->str[start]))
        g_string_insert_c(out, (gssize)start, '_');
}

void properties_append_variables(const Properties *properties, const char *prefix, GString *out)
{
    for (unsigned i = 0; i < properties->list->len; i++) {
        const Property *property = &g_array_index(properties->list, Property, i);
        append_variable_name(out, prefix, property->key);
        g_autofree char *quoted = g_shell_quote(property->value);
        g_string_append_printf(out, "=%s\n", quoted);
    }
}
