#include "agent/balance/view.h"

#include <string.h>

#define MOST_INSTANCES 32

/* The canaries come first, and only they are in zone b. */
typedef struct {
    Instance *instances[MOST_INSTANCES];
    Service service;
    View *view;
    size_t bytes;
} Fleet;

static void fleet_init(Fleet *fleet, unsigned canaries, unsigned stable)
{
    *fleet = (Fleet){ .service = { .known = true, .count = canaries + stable } };
    fleet->service.instances = fleet->instances;
    fleet->view = view_new("", &fleet->bytes);
    for (unsigned i = 0; i < canaries + stable; i++) {
        g_autofree char *id = g_strdup_printf("%02u", i);
        const char *const metadata[] = { "version", i < canaries ? "2" : "1", "zone",
                                         i < canaries ? "b" : "a", NULL };
        fleet->instances[i] = instance_new(&(InstanceFields){ .id = id,
                                                              .name = "orders",
                                                              .host = "127.0.0.1",
                                                              .port = (uint16_t)(i + 1),
                                                              .healthy = true,
                                                              .metadata = metadata });
    }
}

static void fleet_clear(Fleet *fleet)
{
    view_free(fleet->view);
    g_assert_cmpuint(fleet->bytes, ==, 0);
    for (size_t i = 0; i < fleet->service.count; i++)
        instance_unref(fleet->instances[i]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Fleet, fleet_clear)

static void split(Fleet *fleet, const char *percent, const char *zone)
{
    g_autofree char *text =
        g_strdup_printf("{\"split\":{\"metadata\":{\"version\":\"2\"},\"percent\":%s}}", percent);
    g_autoptr(ServiceRules) rules = service_rules_parse(text, strlen(text), NULL);
    g_assert_nonnull(rules);
    view_load(fleet->view, &fleet->service, rules, &(Query){ .zone = zone }, NULL, NULL);
}

static const Instance *pick(Fleet *fleet, const char *key)
{
    return selection_pick(&fleet->view->selection, key);
}

static bool is_canary(const Instance *instance)
{
    return g_str_equal(instance_metadata(instance, "version"), "2");
}

static void test_the_share_is_exact_and_smooth_whatever_the_counts_and_zones(void)
{
    static const struct {
        unsigned canaries, stable;
        const char *percent, *zone;
        int share;
    } cases[] = {
        { 1, 30, "5", NULL, 500 }, { 30, 1, "5", NULL, 500 },  { 3, 7, "33.33", "a", 3333 },
        { 2, 2, "0.07", "b", 7 },  { 2, 2, "0", NULL, 0 },     { 2, 2, "100", NULL, 10000 },
        { 0, 3, "100", NULL, 0 },  { 3, 0, "0", NULL, 10000 },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Fleet) fleet;
        fleet_init(&fleet, cases[i].canaries, cases[i].stable);
        int canary_picks = 0;
        for (int n = 1; n <= SHARE_WHOLE; n++) {
            if (n % 7 == 1) /* as when an instance comes or goes */
                split(&fleet, cases[i].percent, cases[i].zone);
            if (is_canary(pick(&fleet, NULL)))
                canary_picks++;
            g_assert_cmpint(abs(canary_picks * SHARE_WHOLE - n * cases[i].share), <, SHARE_WHOLE);
        }
        g_assert_cmpint(canary_picks, ==, cases[i].share);
    }
}

static void test_keys_move_only_towards_the_canary(void)
{
    enum {
        KEYS = 4000
    };
    static const char *const percents[] = { "0", "5", "20", "50", "100" };
    const Instance *before[KEYS] = { 0 };
    g_auto(Fleet) fleet;
    fleet_init(&fleet, 3, 9);
    for (size_t i = 0; i < G_N_ELEMENTS(percents); i++) {
        split(&fleet, percents[i], NULL);
        unsigned on_canary = 0;
        for (unsigned k = 0; k < KEYS; k++) {
            g_autofree char *key = g_strdup_printf("user-%u", k);
            const Instance *now = pick(&fleet, key);
            g_assert_true(!before[k] || now == before[k] ||
                          (is_canary(now) && !is_canary(before[k])));
            before[k] = now;
            if (is_canary(now))
                on_canary++;
        }
        g_assert_cmpfloat_with_epsilon(100.0 * on_canary / KEYS, g_ascii_strtod(percents[i], NULL),
                                       2);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/split/share",
                    test_the_share_is_exact_and_smooth_whatever_the_counts_and_zones);
    g_test_add_func("/split/keys", test_keys_move_only_towards_the_canary);
    return g_test_run();
}
