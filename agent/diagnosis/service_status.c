/* Whether an instance gets traffic is read off the balancer's own selection. This file only finds
 * the words for it, so the two cannot disagree. */
#include <zkside/base/net.h>
#include <zkside/diagnosis.h>

const ConditionText condition_texts[CONDITION_KIND_COUNT] = {
    [CONDITION_DISABLED] = { "disabled", "taken out of traffic by a rule" },
    [CONDITION_OUT_OF_SERVICE] = { "out_of_service", "out of service" },
    [CONDITION_WEIGHT_0] = { "weight_0", "given no traffic by the metadata \"weight\"" },
    [CONDITION_RETAINED] = { "retained",
                             "missing from ZooKeeper since an outage, and still listed" },
    [CONDITION_AVOIDED] = { "avoided", "avoided" },
    [CONDITION_OTHER_ZONE] = { "other_zone", "not used while this host's zone has an instance" },
    [CONDITION_CANARY] = { "canary", "on the canary's side of the split" },
    [CONDITION_NO_SHARE] = { "no_share", "on the side of the split that gets 0%" },
};

/* Takes `detail`. */
static void add(GArray *conditions, const Instance *instance, ConditionKind kind, char *detail)
{
    Condition condition = { instance, kind, detail };
    g_array_append_val(conditions, condition);
}

static void condition_clear(void *condition)
{
    g_free(((Condition *)condition)->detail);
}

static char *why_out_of_service(const Instance *instance)
{
    const char *status = instance_metadata(instance, "instance_status");
    if (status && *status && g_ascii_strcasecmp(status, "UP") != 0)
        return g_strconcat("its instance_status is ", status, NULL);
    return g_strdup("its node says that it is not enabled");
}

/* True if it found something that can keep the instance out of a selection. */
static bool add_obstacles(GArray *conditions, const Agent *agent, const ServiceRules *rules,
                          const Instance *instance)
{
    unsigned before = conditions->len;
    const DisableRule *rule = service_rules_disabling(rules, instance);
    /* Disabling a JVM's instance also sets it out of service, which is no second reason. */
    if (rule)
        add(conditions, instance, CONDITION_DISABLED, disable_rule_describe(rule));
    else if (!instance->healthy)
        add(conditions, instance, CONDITION_OUT_OF_SERVICE, why_out_of_service(instance));
    if (instance->weight == 0)
        add(conditions, instance, CONDITION_WEIGHT_0, NULL);
    const char *why_avoided = balancer_why_avoided(agent->balancer, instance);
    if (why_avoided)
        add(conditions, instance, CONDITION_AVOIDED, g_strdup(why_avoided));
    return conditions->len > before;
}

static bool is_canary(const SplitRule *split, const Instance *instance)
{
    return split && instance_has_metadata(instance, (const char *const *)split->metadata);
}

/* Some of a service's instances, which are asked about in the service's order. */
typedef struct {
    Instance *const *instances;
    size_t count, position;
} Subset;

static Subset subset_after(Instance *const *instances, size_t count, const char *id)
{
    return (Subset){ instances, count, instances_first_after(instances, count, id) };
}

static bool subset_has(Subset *subset, const Instance *instance)
{
    bool has = subset->position < subset->count && subset->instances[subset->position] == instance;
    if (has)
        subset->position++;
    return has;
}

GArray *service_conditions(const Agent *agent, const Selection *selection, size_t from, size_t to)
{
    GArray *conditions = g_array_new(false, false, sizeof(Condition));
    g_array_set_clear_func(conditions, condition_clear);
    const Service *service = selection->service;
    const ServiceRules *rules = rules_find(agent->rules, service->name);
    const SplitRule *split = rules ? rules->split : NULL;
    const Selection *stable_side = selection_side(selection, false);
    const Selection *canary_side = selection_side(selection, true);
    const char *before = from > 0 ? service->instances[from - 1]->id : "";
    Subset retained = subset_after(service->retained, service->retained_count, before);
    Subset stable = subset_after(stable_side->instances, stable_side->count, before);
    Subset canaries = subset_after(canary_side->instances, canary_side->count, before);
    for (size_t i = from; i < to; i++) {
        const Instance *instance = service->instances[i];
        if (subset_has(&retained, instance))
            add(conditions, instance, CONDITION_RETAINED, NULL);
        bool has_obstacle = add_obstacles(conditions, agent, rules, instance);
        bool canary = is_canary(split, instance);
        bool is_picked = subset_has(&stable, instance);
        is_picked = subset_has(&canaries, instance) || is_picked;
        if (!is_picked && !has_obstacle)
            add(conditions, instance, CONDITION_OTHER_ZONE, NULL);
        if (canary)
            add(conditions, instance, CONDITION_CANARY, NULL);
        if (split && is_picked && stable_side != selection &&
            split->share == (canary ? 0 : SHARE_WHOLE))
            add(conditions, instance, CONDITION_NO_SHARE, NULL);
    }
    return conditions;
}

static void append_pairs(GString *text, char *const *metadata)
{
    for (char *const *pair = metadata; *pair; pair += 2)
        g_string_append_printf(text, "%s%s=%s", pair == metadata ? "" : " ", pair[0], pair[1]);
}

static char *describe_disabling(const DisableRule *rule)
{
    g_autofree char *endpoint = rule->host ? net_join(rule->host, rule->port) : NULL;
    GString *text = g_string_new(endpoint ? endpoint : rule->id);
    if (text->len == 0)
        append_pairs(g_string_append(text, "every instance with "), rule->metadata);
    g_autofree char *description = disable_rule_describe(rule);
    g_string_append_printf(text, " is %s", description);
    return g_string_free(text, false);
}

static char *describe_split(const SplitRule *split, const Selection *selection)
{
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%g%% of picks and proxied requests go to ",
                    100.0 * split->share / SHARE_WHOLE);
    append_pairs(text, split->metadata);
    if (*split->by)
        g_string_append_printf(text, ", set by %s", split->by);
    bool falls_back = selection->count > 0 && selection_side(selection, true) == selection;
    if (falls_back && !is_canary(split, selection->instances[0]))
        g_string_append(text, "; no such instance takes traffic, so the others get it all");
    else if (falls_back && split->share < SHARE_WHOLE)
        g_string_append(text, "; no other instance takes traffic, so those get it all");
    return g_string_free(text, false);
}

ServiceStatus service_status_of(const Agent *agent, const Selection *selection)
{
    const char *name = selection->service->name;
    const ServiceRules *rules = rules_find(agent->rules, name);
    const SplitRule *split = rules ? rules->split : NULL;
    GPtrArray *sentences = g_ptr_array_new();
    if (split)
        g_ptr_array_add(sentences, describe_split(split, selection));
    for (unsigned i = 0; rules && i < rules->disabled->len; i++)
        g_ptr_array_add(sentences, describe_disabling(rules->disabled->pdata[i]));
    g_ptr_array_add(sentences, NULL);
    return (ServiceStatus){
        .rules = (char **)g_ptr_array_free(sentences, false),
        /* That rules are off is no fault. */
        .rules_problem =
            agent->config->zookeeper.rules_root ? rules_problem(agent->rules, name) : NULL,
    };
}

void service_status_clear(ServiceStatus *status)
{
    g_clear_pointer(&status->rules, g_strfreev);
}
