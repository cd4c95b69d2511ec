#include "agent/rules/marks.h"

#include <string.h>

#define DISABLE_PORT_1 "{\"disabled\":[{\"endpoint\":\"127.0.0.1:1\"}]}"

static ServiceRules *parse(const char *text)
{
    g_autoptr(GError) error = NULL;
    ServiceRules *rules = service_rules_parse(text, strlen(text), &error);
    g_assert_no_error(error);
    return rules;
}

static Instance *make(const char *id, const char *host, uint16_t port, const char *key,
                      const char *value)
{
    return instance_new(&(InstanceFields){ .id = id,
                                           .name = "orders",
                                           .host = host,
                                           .port = port,
                                           .healthy = true,
                                           .metadata = (const char *const[]){ key, value, NULL } });
}

static void test_a_rule_matches_by_id_endpoint_or_all_of_its_metadata(void)
{
    static const struct {
        const char *rule;
        bool matches;
    } cases[] = {
        { "\"id\":\"a\"", true },
        { "\"id\":\"A\"", false },
        { "\"endpoint\":\"[2001:DB8:0::1]:80\"", true },
        { "\"endpoint\":\"[2001:db8::1]:81\"", false },
        { "\"id\":\"before-its-restart\",\"endpoint\":\"[2001:db8::1]:80\"", true },
        { "\"metadata\":{\"zone\":\"b\"}", true },
        { "\"metadata\":{\"zone\":\"b\",\"version\":\"2\"}", false },
    };
    g_autoptr(Instance) instance = make("a", "2001:db8::1", 80, "zone", "b");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = g_strdup_printf("{\"disabled\":[{%s}]}", cases[i].rule);
        g_autoptr(ServiceRules) rules = parse(text);
        g_assert_cmpint(service_rules_disabling(rules, instance) != NULL, ==, cases[i].matches);
    }
}

static void test_a_bad_document_says_what_is_wrong(void)
{
    static const char *const cases[][2] = {
        { "[]", "expected a JSON object" },
        { "{\"version\":2,\"later\":1}", "newer zkside" },
        { "{\"version\":\"x\"}", "version: expected 1" },
        { "{\"disabled\":{}}", "expected a list" },
        { "{\"disabled\":[{}]}", "disabled[0]: expected either" },
        { "{\"disabled\":[{\"id\":\"a\",\"metadata\":{\"k\":\"v\"}}]}", "expected either" },
        { "{\"disabled\":[{\"metadata\":{}}]}", "1 to 16 strings" },
        { "{\"disabled\":[{\"endpoint\":\"host\"}]}", "host:port" },
        { "{\"disabled\":[{\"id\":\"a\",\"until\":\"soon\"}]}", "milliseconds" },
        { "{\"disabled\":[{\"id\":\"a\",\"untill\":1}]}", "unknown member \"untill\"" },
        { "{\"split\":{\"metadata\":{\"v\":2},\"percent\":5}}", "strings" },
        { "{\"split\":{\"metadata\":{\"v\":\"2\"},\"percent\":1e999}}", "from 0 to 100" },
        { "{\"marks\":[{\"id\":\"..\",\"created_zxid\":1,\"version\":1}]}", "expected an id" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_null(service_rules_parse(cases[i][0], strlen(cases[i][0]), &error));
        if (!strstr(error->message, cases[i][1]))
            g_error("%s: %s", cases[i][0], error->message);
    }
}

static void test_rules_end_one_after_another(void)
{
    g_autoptr(ServiceRules) rules = parse(
        "{\"disabled\":[{\"id\":\"a\",\"until\":20},{\"id\":\"b\"},{\"id\":\"c\",\"until\":10}]}");
    g_assert_cmpint(service_rules_next_end(rules), ==, 10);
    g_assert_false(service_rules_drop_ended(rules, 9));
    g_assert_true(service_rules_drop_ended(rules, 10));
    g_assert_cmpint(service_rules_next_end(rules), ==, 20);
    g_assert_true(service_rules_drop_ended(rules, INT64_MAX));
    g_assert_cmpint(service_rules_next_end(rules), ==, 0);
    g_assert_cmpuint(rules->disabled->len, ==, 1);
}

static void test_an_instance_with_no_weight_does_not_keep_a_service_from_being_empty(void)
{
    g_autoptr(Instance) serving = make("a", "127.0.0.1", 1, NULL, NULL);
    g_autoptr(Instance) idle = make("b", "127.0.0.1", 2, "weight", "0");
    g_autoptr(Instance) spare = make("c", "127.0.0.1", 3, NULL, NULL);
    Instance *all[] = { serving, idle, spare };
    g_autoptr(ServiceRules) rules = parse(DISABLE_PORT_1);
    g_assert_true(service_rules_would_empty(NULL, rules, all, 2));
    g_assert_false(service_rules_would_empty(NULL, rules, all, 3));
    g_assert_false(service_rules_would_empty(rules, rules, all, 2));
}

typedef struct {
    const char *id;
    char *data;
    ZkStat stat;
} FakeNode;

/* Decides, and carries the write out. */
static MarkOutcome step(ServiceRules *rules, FakeNode *node)
{
    ZkReply reply = { .data = node->data, .length = strlen(node->data), .stat = node->stat };
    char *written;
    MarkOutcome outcome = marks_decide(rules, "orders", node->id, &reply, &written);
    if (written) {
        text_replace(&node->data, written);
        node->stat.version++;
    }
    return outcome;
}

static FakeNode spring_node(const char *id)
{
    g_autoptr(Instance) instance = make(id, "127.0.0.1", 1, NULL, NULL);
    return (FakeNode){ id, instance_to_spring(instance, 1), { .created_zxid = 7 } };
}

static void test_a_mark_is_undone_only_while_ours_is_the_last_write(void)
{
    static const struct {
        ZkStat later;
        bool is_restored;
    } cases[] = {
        { { .created_zxid = 7, .version = 1 }, true },
        { { .created_zxid = 7, .version = 2 }, false },
        { { .created_zxid = 9, .version = 1 }, false },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(ServiceRules) rules = parse(DISABLE_PORT_1);
        Index index = service_rules_index(rules);
        FakeNode node = spring_node("a");
        g_autofree char *original = g_strdup(node.data);
        g_assert_cmpint(step(rules, &node), ==, MARK_CHANGED);
        g_assert_nonnull(strstr(node.data, "OUT_OF_SERVICE"));
        g_assert_cmpint(step(rules, &node), ==, MARK_NOTHING);
        Index marked = service_rules_index(rules);
        g_assert_cmpstr(marked.text, ==, index.text);

        node.stat = cases[i].later;
        g_ptr_array_set_size(rules->disabled, 0);
        g_assert_cmpint(step(rules, &node), ==, MARK_CHANGED);
        g_assert_cmpint(g_str_equal(node.data, original), ==, cases[i].is_restored);
        g_assert_true(service_rules_is_empty(rules));
        g_free(node.data);
    }
}

static void test_only_springs_nodes_are_marked(void)
{
    g_autoptr(ServiceRules) rules = parse(DISABLE_PORT_1);
    g_autofree char *id = instance_id_for("orders", "127.0.0.1", 1);
    FakeNode node = spring_node(id);
    g_assert_cmpint(step(rules, &node), ==, MARK_NOTHING);

    node.id = "curator";
    text_replace(&node.data, g_strdup("{\"address\":\"127.0.0.1\",\"port\":1,\"payload\":null}"));
    g_assert_cmpint(step(rules, &node), ==, MARK_IMPOSSIBLE);
    g_assert_cmpint(node.stat.version, ==, 0);
    g_free(node.data);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/rules/matching", test_a_rule_matches_by_id_endpoint_or_all_of_its_metadata);
    g_test_add_func("/rules/bad-document", test_a_bad_document_says_what_is_wrong);
    g_test_add_func("/rules/ends", test_rules_end_one_after_another);
    g_test_add_func("/rules/empty",
                    test_an_instance_with_no_weight_does_not_keep_a_service_from_being_empty);
    g_test_add_func("/rules/undo", test_a_mark_is_undone_only_while_ours_is_the_last_write);
    g_test_add_func("/rules/only-spring", test_only_springs_nodes_are_marked);
    return g_test_run();
}
