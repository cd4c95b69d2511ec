#include "explain.h"

#include <inttypes.h>
#include <string.h>
#include <zkside/base/error.h>
#include <zkside/base/text.h>

#define MAX_NAMED 10

/* The first few members of a set that may be large. */
typedef struct {
    GString *text;
    size_t count;
} Mentions;

static void mentions_clear(Mentions *mentions)
{
    if (mentions->text)
        g_string_free(mentions->text, true);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Mentions, mentions_clear)

/* `remark` may be NULL. */
static void mention(Mentions *mentions, const char *what, const char *remark)
{
    if (mentions->count++ == 0)
        mentions->text = g_string_new(what);
    else if (mentions->count <= MAX_NAMED)
        g_string_append_printf(mentions->text, ", %s", what);
    if (remark && mentions->count <= MAX_NAMED)
        g_string_append_printf(mentions->text, " (%s)", remark);
}

static void mention_instance(Mentions *mentions, const Instance *instance, const char *remark)
{
    g_autofree char *endpoint = mentions->count < MAX_NAMED ? instance_endpoint(instance) : NULL;
    mention(mentions, endpoint, remark);
}

/* Adds nothing for an empty set. */
static void add_mentions(GPtrArray *steps, const char *step, StepStatus status, const char *fix,
                         const char *heading, Mentions *mentions)
{
    if (mentions->count > MAX_NAMED)
        g_string_append_printf(mentions->text, " and %zu more", mentions->count - MAX_NAMED);
    if (mentions->count > 0)
        step_add(steps, step, status, fix, "%s: %s", heading, mentions->text->str);
}

static void explain_similar(GPtrArray *steps, const GPtrArray *names)
{
    g_auto(Mentions) similar = { 0 };
    for (unsigned i = 0; i < names->len; i++)
        mention(&similar, names->pdata[i], NULL);
    add_mentions(steps, "similar", STEP_WARNING, "Names are exact, letter case included.",
                 "similar names", &similar);
}

static void explain_name(GPtrArray *steps, Agent *agent, const char *name, const Service *service,
                         bool is_local)
{
    /* Spring itself makes nested names, so they get a remark in place of the warning. */
    bool nested = strchr(name, '/') != NULL;
    const ServiceRules *rules = rules_find(agent->rules, name);
    if (service->known)
        step_add(steps, "name", STEP_OK, NULL, "the registry knows %s%s", name,
                 nested ? " (RestTemplate and Gateway cannot call a name with a slash)" : "");
    else if (is_local)
        step_add(steps, "name", STEP_FAILED, "See this host's steps.", "no host has registered %s",
                 name);
    else if (rules && rules->disabled->len > 0)
        step_add(steps, "name", STEP_FAILED,
                 "An agent withdraws a disabled instance. \"zkside enable\" ends a rule, from any "
                 "host.",
                 "%s is not in the registry, and has rules that disable instances", name);
    else
        step_add(steps, "name", STEP_FAILED,
                 "Check the spelling, and that the service uses this ensemble and root. Then run "
                 "\"zkside explain\" on the host that should register it.",
                 "%s is neither in the registry nor among this host's services", name);
    const char *warning = nested ? NULL : instance_name_warning(name);
    if (warning && (service->known || is_local))
        step_add(steps, "name", STEP_WARNING,
                 "Rename the service if a Spring application should call it.", "%s", warning);
}

static void explain_instances(GPtrArray *steps, const Service *service, size_t offered)
{
    size_t count = service->count;
    if (offered > 0)
        step_add(steps, "instances", STEP_OK, NULL, "callers on this host get %zu of %zu", offered,
                 count);
    else if (count > 0)
        step_add(steps, "instances", STEP_FAILED,
                 "The steps after this one say what keeps each instance out.",
                 "%zu registered, but none takes traffic", count);
    else if (service->known)
        step_add(steps, "instances", STEP_FAILED,
                 "Run \"zkside explain\", or see the application's log, on a host that should "
                 "register it.",
                 "it has no instances");
}

static void explain_rules(GPtrArray *steps, const ServiceStatus *status)
{
    if (status->rules_problem)
        step_add(steps, "rules", STEP_WARNING, RULES_FIX, "%s", status->rules_problem);
    unsigned count = g_strv_length(status->rules);
    for (unsigned i = 0; i < MIN(count, MAX_NAMED); i++)
        step_add(steps, "rules", STEP_OK, NULL, "%s", status->rules[i]);
    if (count > MAX_NAMED)
        step_add(steps, "rules", STEP_OK, NULL, "and %u more, which \"zkside rules\" lists",
                 count - MAX_NAMED);
}

static void explain_conditions(GPtrArray *steps, const GArray *conditions)
{
    /* A kind with no fix is nothing to warn of. A step has the name of its kind, unless given. */
    static const struct {
        const char *fix, *step;
    } kinds[CONDITION_KIND_COUNT] = {
        [CONDITION_DISABLED] = { "\"zkside enable\" ends a rule, from any host." },
        [CONDITION_OUT_OF_SERVICE] = { "Each has set this itself; in Spring, through "
                                       "/actuator/serviceregistry." },
        [CONDITION_WEIGHT_0] = { "Give each a weight above 0, on its own host." },
        [CONDITION_RETAINED] = { "Each goes when catalog.grace has passed, unless it registers "
                                 "again.",
                                 "held" },
        [CONDITION_AVOIDED] = { "Each returns by itself once it answers again." },
    };
    for (ConditionKind kind = 0; kind < CONDITION_KIND_COUNT; kind++) {
        g_auto(Mentions) instances = { 0 };
        for (unsigned i = 0; i < conditions->len; i++) {
            const Condition *condition = &g_array_index(conditions, Condition, i);
            if (condition->kind == kind)
                mention_instance(&instances, condition->instance, condition->detail);
        }
        add_mentions(steps, kinds[kind].step ?: condition_texts[kind].name,
                     kinds[kind].fix ? STEP_WARNING : STEP_OK, kinds[kind].fix,
                     condition_texts[kind].meaning, &instances);
    }
}

static void explain_unreadable(GPtrArray *steps, Agent *agent, const char *name)
{
    g_autoptr(GArray) nodes = catalog_unreadable(agent->catalog, name);
    g_auto(Mentions) unreadable = { 0 };
    for (unsigned i = 0; i < nodes->len; i++) {
        const UnreadableNode *node = &g_array_index(nodes, UnreadableNode, i);
        mention(&unreadable, node->id, node->reason);
    }
    add_mentions(steps, "unreadable", STEP_WARNING, "Correct the program that writes these nodes.",
                 "skipped, being no instances", &unreadable);
}

static void explain_java(GPtrArray *steps, const Service *service, const GPtrArray *findings)
{
    g_auto(Mentions) nodes = { 0 };
    for (unsigned i = 0; i < findings->len; i++) {
        const Finding *finding = findings->pdata[i];
        if (finding->breaks_spring && finding->is_note) {
            step_add(steps, "java", STEP_SKIPPED, NULL, "%s", finding->detail);
            return;
        }
        if (finding->breaks_spring)
            mention(&nodes, finding->path, NULL);
    }
    add_mentions(steps, "java", STEP_WARNING, "\"zkside doctor\" says what is wrong with each.",
                 "Spring callers see no instance at all, because their look-up throws on", &nodes);
    if (nodes.count == 0 && service->count > 0)
        step_add(steps, "java", STEP_OK, NULL, "Spring can read every node");
}

void explain_lookup(Explanation *explanation, Agent *agent, const DoctorReport *java_report,
                    const char *java_problem, const GPtrArray *similar_names)
{
    const char *name = explanation->name;
    g_autoptr(GError) error = NULL;
    const Selection *selection =
        balancer_select(agent->balancer, &(Query){ .name = name, .zone = "any" }, &error);
    const Service *service = selection ? selection->service : NULL;
    size_t offered = selection ? selection->count : 0;
    explanation->listed = offered > 0;

    GPtrArray *steps = explanation->lookup = step_list_new();
    const ZooKeeperConfig *config = &agent->config->zookeeper;
    step_add(steps, "registry", STEP_OK, NULL, "ensemble %s%s, root %s", config->connect,
             config->chroot, config->root);
    step_add_ensemble(steps, ensemble_fault(agent->ensemble), offered == 0);
    step_add_connection(steps, ensemble_status(agent->ensemble, PURPOSE_WATCHING), config,
                        service ? STEP_WARNING : STEP_FAILED);
    if (!service) {
        bool forbidden = error_code(error) == ERROR_NOT_AUTHORISED;
        step_add(steps, "catalog", STEP_FAILED,
                 forbidden ? "Put credentials that may read it in " ZK_IDENTITY_KEYS "."
                           : "See \"zkside status\", and ask again.",
                 "%s", error->message);
        return;
    }
    int64_t staleness = catalog_staleness(agent->catalog, service);
    if (staleness >= 0)
        step_add(steps, "catalog", STEP_WARNING, NULL,
                 "what follows was last confirmed by ZooKeeper %" PRId64 "s ago", staleness);
    explain_name(steps, agent, name, service, explanation->local->len > 0);
    explain_similar(steps, similar_names);
    explain_instances(steps, service, offered);
    /* Unlike the count above, this shows the effect of the host's zone. */
    selection = balancer_select(agent->balancer, &(Query){ .name = name }, NULL);
    g_auto(ServiceStatus) status = service_status_of(agent, selection);
    explain_rules(steps, &status);
    g_autoptr(GArray) conditions = service_conditions(agent, selection, 0, service->count);
    explain_conditions(steps, conditions);
    explain_unreadable(steps, agent, name);
    if (java_report)
        explain_java(steps, service, java_report->findings);
    else
        step_add(steps, "java", STEP_SKIPPED, NULL, "%s", java_problem);
}
