#include "agent/coord/config/properties.h"

#include <zkside/base/error.h>

/* Path, value, path, value, NULL. */
static G_GNUC_NULL_TERMINATED GHashTable *layer_new(const char *path, ...)
{
    GHashTable *layer =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_ref_string_release);
    va_list arguments;
    va_start(arguments, path);
    for (; path; path = va_arg(arguments, const char *))
        g_hash_table_insert(layer, (char *)path, g_ref_string_new(va_arg(arguments, const char *)));
    va_end(arguments);
    return layer;
}

static void assert_merged(GHashTable *const *layers, size_t count, const char *expected)
{
    g_autoptr(Properties) properties = properties_merge(layers, count);
    g_autoptr(GString) json = g_string_new(NULL);
    properties_append_json(properties, json);
    g_assert_cmpstr(json->str, ==, expected);
}

static void assert_contexts(const char *application, const char *profiles, const char *expected)
{
    g_auto(GStrv) contexts = properties_contexts(application, profiles, NULL);
    g_autofree char *joined = g_strjoinv(" ", contexts);
    g_assert_cmpstr(joined, ==, expected);
}

static void test_contexts_come_in_order_of_precedence(void)
{
    assert_contexts("app", "a, b", "app,b app,a application,b application,a app application");
    assert_contexts("app", NULL, "app,default application,default app application");
    assert_contexts("application", "a,a", "application,a application");
}

static void test_names_that_are_not_one_node_are_refused(void)
{
    static const char *const bad[][2] = {
        { "", NULL },
        { "a/b", NULL },
        { "..", NULL },
        { "a,b", NULL },
        { "app", "a,,b" },
        { "app", "a/b" },
        { "app", "a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_null(properties_contexts(bad[i][0], bad[i][1], &error));
        g_assert_error(error, ERROR_DOMAIN, ERROR_INVALID);
    }
}

static void test_an_empty_node_is_a_key_only_as_a_leaf(void)
{
    g_autoptr(GHashTable) high = layer_new("db", "", "db/url", "x", "mode", "", NULL);
    g_autoptr(GHashTable) low = layer_new("db", "own", "db/url", "y", "mode", "fast", NULL);
    assert_merged((GHashTable *[]){ high, low }, 2,
                  "{\"db\":\"own\",\"db.url\":\"x\",\"mode\":\"\"}");
}

static void test_the_nested_spelling_of_a_key_wins(void)
{
    g_autoptr(GHashTable) layer = layer_new("a.b", "dotted", "a", "", "a/b", "nested", NULL);
    assert_merged(&layer, 1, "{\"a.b\":\"nested\"}");
}

static void test_the_index_follows_what_is_visible(void)
{
    g_autoptr(GHashTable) high = layer_new("ab", "c", NULL);
    g_autoptr(GHashTable) hidden = layer_new("ab", "other", NULL);
    g_autoptr(GHashTable) shifted = layer_new("a", "bc", NULL);
    g_autoptr(Properties) alone = properties_merge(&high, 1);
    g_autoptr(Properties) stacked = properties_merge((GHashTable *[]){ high, hidden }, 2);
    g_autoptr(Properties) different = properties_merge(&shifted, 1);
    g_assert_cmpstr(properties_index(alone), ==, properties_index(stacked));
    g_assert_cmpstr(properties_index(alone), !=, properties_index(different));
}

static void test_every_key_makes_a_valid_variable_name(void)
{
    g_autoptr(GHashTable) layer =
        layer_new("$(x)", "a", "9lives", "b", "hosts[0].pool-size", "it's", "é", "c", NULL);
    g_autoptr(Properties) properties = properties_merge(&layer, 1);
    g_autoptr(GString) out = g_string_new(NULL);
    properties_append_variables(properties, "", out);
    g_assert_cmpstr(out->str, ==, "X='a'\n_9LIVES='b'\nHOSTS_0_POOL_SIZE='it'\\''s'\n_='c'\n");
}

static void test_each_key_comes_from_the_first_layer_that_has_it(void)
{
    static const char *const keys[] = { "a", "b.c", "d", "e", "f" };
    static const char *const values[] = { "0", "1", "2", "3" };
    for (int round = 0; round < 500; round++) {
        g_autoptr(GPtrArray) layers =
            g_ptr_array_new_with_free_func((GDestroyNotify)g_hash_table_unref);
        g_autoptr(cJSON) expected = cJSON_CreateObject();
        for (size_t l = 0; l < G_N_ELEMENTS(values); l++)
            g_ptr_array_add(layers, layer_new(NULL, NULL));
        for (size_t k = 0; k < G_N_ELEMENTS(keys); k++) {
            for (size_t l = 0; l < G_N_ELEMENTS(values); l++) {
                if (g_test_rand_int_range(0, 3))
                    continue;
                g_hash_table_insert(layers->pdata[l], (char *)keys[k], g_ref_string_new(values[l]));
                if (!json_get(expected, keys[k]))
                    json_add_string(expected, keys[k], values[l]);
            }
        }
        g_autofree char *text = json_print(expected);
        assert_merged((GHashTable *const *)layers->pdata, layers->len, text);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/properties/contexts", test_contexts_come_in_order_of_precedence);
    g_test_add_func("/properties/names", test_names_that_are_not_one_node_are_refused);
    g_test_add_func("/properties/empty", test_an_empty_node_is_a_key_only_as_a_leaf);
    g_test_add_func("/properties/spellings", test_the_nested_spelling_of_a_key_wins);
    g_test_add_func("/properties/index", test_the_index_follows_what_is_visible);
    g_test_add_func("/properties/variables", test_every_key_makes_a_valid_variable_name);
    g_test_add_func("/properties/layers", test_each_key_comes_from_the_first_layer_that_has_it);
    return g_test_run();
}
