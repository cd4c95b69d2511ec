#include "marks.h"

#define OUT_OF_SERVICE "OUT_OF_SERVICE"
/* Keeps the rules' node, with a batch of instances, within one request. */
#define MAX_MARKS 4000

static bool needs_mark(const ServiceRules *rules, const Instance *instance)
{
    if (!instance || !instance->healthy || instance->format != INSTANCE_FORMAT_CURATOR ||
        !service_rules_disabling(rules, instance))
        return false;
    if (g_hash_table_size(rules->marks) >= MAX_MARKS &&
        !g_hash_table_contains(rules->marks, instance->id))
        return false;
    g_autofree char *id_from_zkside =
        instance_id_for(instance->name, instance->host, instance->port);
    return !g_str_equal(instance->id, id_from_zkside);
}

bool marks_is_due(const ServiceRules *rules, const char *id, const Instance *instance)
{
    if (g_hash_table_contains(rules->marks, id))
        return !instance || instance->healthy || !service_rules_disabling(rules, instance);
    return needs_mark(rules, instance);
}

MarkOutcome marks_decide(ServiceRules *rules, const char *name, const char *id, const ZkReply *node,
                         char **new_data)
{
    *new_data = NULL;
    g_autoptr(Instance) instance =
        node->result == ZK_OK ? instance_parse(name, id, node->data, node->length, NULL) : NULL;
    const StatusMark *mark = g_hash_table_lookup(rules->marks, id);
    bool holds = mark && instance && mark->created_zxid == node->stat.created_zxid &&
                 mark->version == node->stat.version;
    if (holds && service_rules_disabling(rules, instance))
        return MARK_NOTHING;

    g_autofree char *was = NULL;
    if (holds) {
        *new_data = spring_replace_status(node->data, mark->was, &was);
    } else if (needs_mark(rules, instance)) {
        *new_data = spring_replace_status(node->data, OUT_OF_SERVICE, &was);
        if (*new_data) {
            service_rules_add_mark(rules, &(StatusMark){ (char *)id, node->stat.created_zxid,
                                                         node->stat.version + 1, was });
            return MARK_CHANGED;
        }
        if (!mark)
            return MARK_IMPOSSIBLE;
    }
    return g_hash_table_remove(rules->marks, id) ? MARK_CHANGED : MARK_NOTHING;
}
