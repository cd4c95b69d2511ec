/* A service's rules must survive being written back, and a status that was marked must come back as
 * it was. The same input is tried as both kinds of node. */
#include <string.h>
#include <zkside/service_rules.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void try_as_rules(const char *text, size_t size)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(ServiceRules) rules = service_rules_parse(text, size, &error);
    g_assert((rules == NULL) == (error != NULL));
    if (!rules)
        return;
    g_autofree char *stored = service_rules_print(rules);
    g_autoptr(ServiceRules) again = service_rules_parse(stored, strlen(stored), &error);
    g_assert_no_error(error);
    Index index = service_rules_index(rules), index_again = service_rules_index(again);
    g_assert_cmpstr(index.text, ==, index_again.text);
    g_assert_cmpuint(g_hash_table_size(rules->marks), ==, g_hash_table_size(again->marks));
    for (unsigned i = 0; i < rules->disabled->len; i++)
        g_free(disable_rule_describe(rules->disabled->pdata[i]));
}

static void try_as_instance(const char *text)
{
    g_autoptr(Instance) before = instance_parse("orders", "a", text, strlen(text), NULL);
    g_autofree char *was = NULL, *ours = NULL;
    g_autofree char *marked =
        before && before->healthy ? spring_replace_status(text, "OUT_OF_SERVICE", &was) : NULL;
    if (!marked)
        return;
    g_autoptr(Instance) during = instance_parse("orders", "a", marked, strlen(marked), NULL);
    g_assert(during && !during->healthy);
    g_autofree char *restored = spring_replace_status(marked, was, &ours);
    g_autoptr(Instance) after = instance_parse("orders", "a", restored, strlen(restored), NULL);
    g_assert(after && after->healthy);
    g_assert(was || g_str_equal(restored, text));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    try_as_rules((const char *)data, size);
    try_as_instance(text);
    return 0;
}
