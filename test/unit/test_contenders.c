#include "agent/coord/lease/contenders.h"

#include <zkside/base/error.h>

#define MARK "_c_7d2f0b1e-4a55-4c1b-9e0d-3b6a8c5f1d20-"
#define CONTENDERS(error, ...)                                                                     \
    contenders_new((const char *const[]){ __VA_ARGS__ },                                           \
                   G_N_ELEMENTS(((const char *const[]){ __VA_ARGS__ })), error)

static const Contender *blocker_of(const Contenders *contenders, const char *name)
{
    return contenders_blocker(contenders, contenders_find(contenders, name));
}

static void test_order_follows_the_number_not_the_name(void)
{
    g_autoptr(Contenders) contenders =
        CONTENDERS(NULL, "_c_a-lock-0000000012", "lock-0000000100", "_c_z-lock-0000000003");
    g_assert_cmpstr(contenders->all[0].name, ==, "_c_z-lock-0000000003");
    g_assert_null(contenders_blocker(contenders, &contenders->all[0]));
    g_assert_cmpstr(blocker_of(contenders, "lock-0000000100")->name, ==, "_c_a-lock-0000000012");
    g_assert_null(contenders_find(contenders, "_c_b-lock-0000000012"));
}

static void test_a_java_writer_may_share_its_number_with_its_read_lock(void)
{
    g_autoptr(Contenders) contenders =
        CONTENDERS(NULL, "_c_a-__READ__0000000004", "_c_b-__WRIT__0000000004",
                   "_c_c-__READ__0000000005", "_c_d-__WRIT__0000000006");
    g_assert_cmpstr(blocker_of(contenders, "_c_c-__READ__0000000005")->name, ==,
                    "_c_b-__WRIT__0000000004");
    g_assert_nonnull(blocker_of(contenders, "_c_d-__WRIT__0000000006"));
}

static void test_other_children_are_refused(void)
{
    static const char *const others[] = {
        "sub",
        "qn-0000000001",
        "lock-1",
        "lock-00000000011",
        "lock-",
        MARK "latch-0000000001",
        MARK "__WRIT__0000000001",
        MARK "lock-2147483647",
        MARK "lock--2147483647",
        MARK "lock--2147483648",
        MARK "lock-9999999999",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_null(CONTENDERS(&error, MARK "lock-0000000000", others[i]));
        g_assert_error(error, ERROR_DOMAIN, ERROR_CONFLICT);
    }
}

static void test_only_recipes_that_exclude_each_other_share_a_path(void)
{
    g_autoptr(Contenders) mutex = CONTENDERS(NULL, MARK "lock-0000000000");
    g_assert_true(contenders_admit(mutex, contender_kind_for(RECIPE_SELECTOR), NULL));
    g_assert_false(contenders_admit(mutex, contender_kind_for(RECIPE_LATCH), NULL));
    g_assert_false(contenders_admit(mutex, contender_kind_for(RECIPE_WRITE), NULL));
    g_autoptr(Contenders) readers = CONTENDERS(NULL, MARK "__READ__0000000000");
    g_assert_true(contenders_admit(readers, contender_kind_for(RECIPE_WRITE), NULL));
    g_assert_false(contenders_admit(readers, contender_kind_for(RECIPE_EXCLUSIVE), NULL));
}

static void test_kazoo_nodes_wait_in_the_same_order(void)
{
    g_autoptr(Contenders) contenders =
        CONTENDERS(NULL, MARK "lock-0000000002", "ab__rlock__0000000001", "cd__lock__0000000000");
    g_assert_cmpstr(blocker_of(contenders, MARK "lock-0000000002")->name, ==,
                    "ab__rlock__0000000001");
}

static void test_a_blocker_that_is_gone_is_passed_over(void)
{
    g_autoptr(Contenders) contenders = CONTENDERS(NULL, "__WRIT__0000000000", "__READ__0000000001",
                                                  "__WRIT__0000000002", "__READ__0000000003");
    contenders_mark_gone(contenders, "__WRIT__0000000002");
    g_assert_cmpstr(blocker_of(contenders, "__READ__0000000003")->name, ==, "__WRIT__0000000000");
    contenders_mark_gone(contenders, "__WRIT__0000000000");
    g_assert_null(blocker_of(contenders, "__READ__0000000003"));
    g_assert_cmpuint(contenders->front, ==, 1);
}

static void test_only_curators_own_names_make_an_election(void)
{
    static const struct {
        const char *name;
        bool is_election;
    } cases[] = {
        { MARK "latch-0000000001", true },    { MARK "lock-0000000001", true },
        { "latch-0000000001", true },         { "unlock-0000000001", false },
        { "door-lock-0000000001", false },    { MARK "unlock-0000000001", false },
        { MARK "__WRIT__0000000001", false },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Contenders) contenders = CONTENDERS(NULL, cases[i].name);
        g_assert_true(contenders_are_election(contenders) == cases[i].is_election);
    }
}

/* Curator's rule, as it states it: a writer must be first, and a reader must follow no writer. */
static bool may_hold(const GPtrArray *arrivals, unsigned position)
{
    bool reads = strstr(arrivals->pdata[position], "__READ__");
    for (unsigned i = 0; i < position; i++)
        if (!reads || strstr(arrivals->pdata[i], "__WRIT__"))
            return false;
    return true;
}

static Contenders *shuffled_contenders(const GPtrArray *arrivals)
{
    g_autofree const char **names = g_new(const char *, arrivals->len + 1);
    for (unsigned i = 0; i < arrivals->len; i++) {
        unsigned other = (unsigned)g_test_rand_int_range(0, (int)i + 1);
        names[i] = other < i ? names[other] : NULL;
        names[other] = arrivals->pdata[i];
    }
    return contenders_new(names, arrivals->len, NULL);
}

/* Members come and go at random. Each looks at the path only on joining and when the one node that
 * it watches goes, and must still hold exactly when Curator's rule says so. */
static void check_watching_one_node_is_enough(Recipe one, Recipe other)
{
    g_autoptr(GPtrArray) arrivals = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) watched = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (int step = 0; step < 3000; step++) {
        g_autofree char *gone = NULL;
        if (g_test_rand_int_range(0, 16) < (int)arrivals->len) {
            gone = g_ptr_array_steal_index(arrivals,
                                           (unsigned)g_test_rand_int_range(0, (int)arrivals->len));
        } else {
            const ContenderKind *kind =
                contender_kind_for(g_test_rand_int_range(0, 3) ? one : other);
            g_ptr_array_add(arrivals, g_strdup_printf("_c_%08x-%s%010d", g_test_rand_int(),
                                                      kind->marker, step));
        }
        g_autoptr(Contenders) contenders = shuffled_contenders(arrivals);
        for (unsigned i = 0; i < arrivals->len; i++) {
            const char *name = arrivals->pdata[i];
            const char *watch = g_hash_table_lookup(watched, name);
            if (!watch || g_strcmp0(watch, gone) == 0) {
                const Contender *blocker = blocker_of(contenders, name);
                watch = blocker ? blocker->name : "";
                g_hash_table_insert(watched, g_strdup(name), g_strdup(watch));
            }
            g_assert_cmpint(*watch == '\0', ==, may_hold(arrivals, i));
        }
    }
}

static void test_watching_one_node_is_enough(void)
{
    check_watching_one_node_is_enough(RECIPE_READ, RECIPE_WRITE);
    check_watching_one_node_is_enough(RECIPE_EXCLUSIVE, RECIPE_SELECTOR);
    check_watching_one_node_is_enough(RECIPE_LATCH, RECIPE_LATCH);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/contenders/order", test_order_follows_the_number_not_the_name);
    g_test_add_func("/contenders/shared-number",
                    test_a_java_writer_may_share_its_number_with_its_read_lock);
    g_test_add_func("/contenders/others", test_other_children_are_refused);
    g_test_add_func("/contenders/families", test_only_recipes_that_exclude_each_other_share_a_path);
    g_test_add_func("/contenders/one-watch", test_watching_one_node_is_enough);
    g_test_add_func("/contenders/kazoo", test_kazoo_nodes_wait_in_the_same_order);
    g_test_add_func("/contenders/gone", test_a_blocker_that_is_gone_is_passed_over);
    g_test_add_func("/contenders/election", test_only_curators_own_names_make_an_election);
    return g_test_run();
}
