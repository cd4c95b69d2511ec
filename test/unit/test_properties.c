#include "agent/coord/config/contexts.h"

#include <zkside/base/error.h>

#define NODES(...) ((const char *const[]){ __VA_ARGS__, NULL })

static const PropertiesQuery plain = { .application = "app", .profiles = "p" };

static GTree *whole_tree(G_GNUC_UNUSED const char *context, void *tree)
{
    return tree;
}

/* Each node is "path=value". The tree is gone before the first step. */
static Merge *begin_merge(PropertiesQuery query, const char *const *nodes)
{
    g_autoptr(GTree) tree = config_values_new();
    for (; *nodes; nodes++) {
        g_auto(GStrv) parts = g_strsplit(*nodes, "=", 2);
        config_values_put(tree, parts[0], parts[1], 0);
    }
    return merge_new(&query, whole_tree, tree);
}

static Properties *merge(PropertiesQuery query, const char *const *nodes)
{
    Merge *merging = begin_merge(query, nodes);
    while (merge_advance(merging))
        g_assert_null(merge_result(merging));
    query.as_variables = false; /* they are already */
    Properties *copy =
        properties_read(merge_result(merging), &query, &(PropertiesReading){ 0 }, NULL);
    g_assert_cmpstr(copy->index.text, ==, merge_result(merging)->index.text);
    merge_unref(merging);
    return copy;
}

static void assert_merged(PropertiesQuery query, const char *const *nodes, const char *expected)
{
    g_autoptr(Properties) properties = merge(query, nodes);
    g_autoptr(GString) text = g_string_new(NULL);
    const Property *property;
    PROPERTIES_FOR_EACH(property, properties) {
        g_string_append_printf(text, "%s=%s;", property->key, property->value);
    }
    g_assert_cmpstr(text->str, ==, expected);
}

static void assert_contexts(const char *application, const char *profiles, ContextOrder order,
                            const char *expected)
{
    g_auto(GStrv) contexts =
        properties_contexts(&(PropertiesQuery){ application, profiles, .order = order });
    g_autofree char *joined = g_strjoinv(" ", contexts);
    g_assert_cmpstr(joined, ==, expected);
}

static void test_contexts_come_in_order_of_precedence(void)
{
    assert_contexts("app", "a, b", ORDER_PROFILE_FIRST,
                    "app,b app,a application,b application,a app application");
    assert_contexts("app", NULL, ORDER_PROFILE_FIRST,
                    "app,default application,default app application");
    assert_contexts("application", "a,a", ORDER_PROFILE_FIRST, "application,a application");
    assert_contexts("app", "a,b", ORDER_APPLICATION_FIRST,
                    "app,b app,a app application,b application,a application");
    assert_contexts("team/app", NULL, ORDER_BOOTSTRAP, "team/app application");
}

static void test_bad_names_are_refused(void)
{
    static const char *const bad[][2] = {
        { "", NULL },       { "a//b", NULL }, { "a/", NULL },
        { "a/../b", NULL }, { "..", NULL },   { "a,b", NULL },
        { "app", "a,,b" },  { "app", "a/b" }, { "app", "a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        g_autoptr(GError) error = NULL;
        PropertiesQuery query = { .application = bad[i][0], .profiles = bad[i][1] };
        g_assert_false(properties_check_query(&query, &error));
        g_assert_error(error, ERROR_DOMAIN, ERROR_INVALID);
    }
}

static void test_an_empty_node_is_a_key_only_as_a_leaf(void)
{
    assert_merged(plain,
                  NODES("app/db=", "app/db/url=x", "app/mode=", "application/db=own",
                        "application/db/url=y", "application/mode=fast"),
                  "db=own;db.url=x;mode=;");
    assert_merged(plain,
                  NODES("app/a=", "app/a-b=", "app/a/c=x", "app/a0=", "app-b/d=y", "app0/e=z"),
                  "a-b=;a.c=x;a0=;");
}

static void test_the_nested_spelling_of_a_key_wins(void)
{
    assert_merged(plain, NODES("app/a.b=dotted", "app/a=", "app/a/b=nested"), "a.b=nested;");
}

static void test_the_index_follows_what_is_visible(void)
{
    g_autoptr(Properties) alone = merge(plain, NODES("app/ab=c"));
    g_autoptr(Properties) stacked = merge(plain, NODES("app/ab=c", "application/ab=other"));
    g_autoptr(Properties) shifted = merge(plain, NODES("app/a=bc"));
    g_assert_cmpstr(alone->index.text, ==, stacked->index.text);
    g_assert_cmpstr(alone->index.text, !=, shifted->index.text);
}

static void test_keys_become_variables_before_they_are_merged(void)
{
    PropertiesQuery query = plain;
    query.as_variables = true;
    assert_merged(query,
                  NODES("app/$(x)=a", "app/hosts[0].pool-size=b", "application/hosts/0/pool.size=c",
                        "application/X=d"),
                  "HOSTS_0_POOL_SIZE=b;X=a;");
}

static void test_the_warning_names_the_keys_that_depend_on_the_order(void)
{
    g_autoptr(Properties) agreed = merge(
        plain, NODES("app/a=1", "application,p/a=1", "app/b=2", "application,p/b=3", "app,p/b=4"));
    g_assert_null(agreed->warning);
    g_autoptr(Properties) torn = merge(plain, NODES("app/size=1", "application,p/size=2"));
    g_assert_nonnull(strstr(torn->warning, "application-first disagree on size;"));
    g_autoptr(Properties) by_default =
        merge((PropertiesQuery){ .application = "app" }, NODES("app,default/size=1"));
    g_assert_nonnull(strstr(by_default->warning, "bootstrap disagree on size;"));
    g_autoptr(Properties) many =
        merge((PropertiesQuery){ "app", .order = ORDER_BOOTSTRAP },
              NODES("app,default/a=1", "app/b=1", "app/c=1", "app,default/c=2", "app,default/d=1",
                    "app,default/e=1", "app/f=1"));
    g_assert_nonnull(strstr(many->warning, "profile-first disagree on a, c, d and 1 more;"));
}

static void test_each_key_comes_from_the_first_context_that_has_it(void)
{
    static const char *const keys[] = { "a", "b.c", "d", "e", "f" };
    g_auto(GStrv) contexts = properties_contexts(&plain);
    for (int round = 0; round < 500; round++) {
        g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
        g_autoptr(GString) expected = g_string_new(NULL);
        for (size_t k = 0; k < G_N_ELEMENTS(keys); k++) {
            bool found = false;
            for (int c = 0; contexts[c]; c++) {
                if (g_test_rand_int_range(0, 3))
                    continue;
                g_autofree char *node = g_strdup_printf("%s/%s=%d", contexts[c], keys[k], c);
                g_strv_builder_add(builder, node);
                if (!found)
                    g_string_append_printf(expected, "%s=%d;", keys[k], c);
                found = true;
            }
        }
        g_auto(GStrv) nodes = g_strv_builder_end(builder);
        assert_merged(plain, (const char *const *)nodes, expected->str);
    }
}

/* Of the key "x". */
static char *resolve(PropertiesQuery query, const char *const *nodes, GError **error)
{
    g_autoptr(Properties) merged = merge(query, nodes);
    PropertiesReading reading = { "x", true, NODES("DB_HOST=from-env", "no equals sign") };
    g_autoptr(Properties) read = properties_read(merged, &query, &reading, error);
    return read ? g_strdup(((Property *)g_tree_lookup(read->all, "x"))->value) : NULL;
}

static void test_only_bootstrap_ranks_the_tree_above_the_environment(void)
{
    const char *const *nodes = NODES("app/x=${db.host}", "app/db.host=from-tree");
    PropertiesQuery query = plain;
    g_autofree char *imported = resolve(query, nodes, NULL);
    query.order = ORDER_BOOTSTRAP;
    g_autofree char *bootstrapped = resolve(query, nodes, NULL);
    g_assert_cmpstr(imported, ==, "from-env");
    g_assert_cmpstr(bootstrapped, ==, "from-tree");
}

static void assert_refused(const char *const *nodes, ErrorCode code)
{
    g_autoptr(GError) error = NULL;
    g_assert_null(resolve(plain, nodes, &error));
    g_assert_error(error, ERROR_DOMAIN, (int)code);
    g_assert_null(strstr(error->message, "hunter2"));
}

static void test_a_failed_placeholder_shows_no_value(void)
{
    assert_refused(NODES("app/x=hunter2${a.${secret}}", "app/secret=hunter2"), ERROR_CONFLICT);
    assert_refused(NODES("app/x=${y}", "app/y=hunter2${x}"), ERROR_CONFLICT);
}

static void test_placeholders_cannot_grow_without_end(void)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, "app/x=${k0}", "app/k60=", NULL);
    for (int i = 0; i < 60; i++) {
        g_autofree char *node = g_strdup_printf("app/k%d=${k%d}${k%d}", i, i + 1, i + 1);
        g_strv_builder_add(builder, node);
    }
    g_auto(GStrv) doubling = g_strv_builder_end(builder);
    assert_refused((const char *const *)doubling, ERROR_LIMIT);

    g_autoptr(GString) deep = g_string_new("app/x=");
    for (int i = 0; i < 20000; i++)
        g_string_append(deep, "${");
    assert_refused(NODES(deep->str), ERROR_LIMIT);
    g_autofree char *braces = g_strnfill(20000, '}');
    assert_refused(NODES(g_string_append(deep, braces)->str), ERROR_LIMIT);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/properties/contexts", test_contexts_come_in_order_of_precedence);
    g_test_add_func("/properties/names", test_bad_names_are_refused);
    g_test_add_func("/properties/empty", test_an_empty_node_is_a_key_only_as_a_leaf);
    g_test_add_func("/properties/spellings", test_the_nested_spelling_of_a_key_wins);
    g_test_add_func("/properties/index", test_the_index_follows_what_is_visible);
    g_test_add_func("/properties/variables", test_keys_become_variables_before_they_are_merged);
    g_test_add_func("/properties/warning",
                    test_the_warning_names_the_keys_that_depend_on_the_order);
    g_test_add_func("/properties/precedence",
                    test_each_key_comes_from_the_first_context_that_has_it);
    g_test_add_func("/properties/environment",
                    test_only_bootstrap_ranks_the_tree_above_the_environment);
    g_test_add_func("/properties/failures", test_a_failed_placeholder_shows_no_value);
    g_test_add_func("/properties/growth", test_placeholders_cannot_grow_without_end);
    return g_test_run();
}
