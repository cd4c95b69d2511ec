#include "explain.h"

#include <inttypes.h>
#include <zkside/base/net.h>

#define FIX_LOOPBACK                                                                               \
    "Have the program listen on the advertised address, or on all (0.0.0.0 or ::). Checking "      \
    "localhost instead would list an instance that no other host can reach."

typedef struct {
    const LocalService *service;
    LocalStatus local;
    const Config *config;
    GHashTable *confined;
    bool trusted;
} LocalFacts;

bool explain_was_refused(const CheckStatus *check)
{
    return check->outcome == PROBE_REFUSED && check->spec->kind != CHECK_TTL && !check->spec->host;
}

/* The loopback address to which this port is confined, or NULL. */
static const char *only_on(const LocalFacts *facts, uint16_t port)
{
    g_autofree char *endpoint = net_join(facts->service->instance->host, port);
    return g_hash_table_lookup(facts->confined, endpoint);
}

static void explain_configuration(GPtrArray *steps, const LocalFacts *facts)
{
    const ServiceSpec *spec = facts->service->spec;
    if (facts->service->code == LOCAL_READ_ONLY)
        step_add(steps, "configuration", STEP_FAILED,
                 "Remove read_only, or --read-only, and restart the agent.",
                 "the agent is read-only, so it registers nothing");
    else if (spec->origin)
        step_add(steps, "configuration", STEP_OK, NULL, "defined in %s", spec->origin);
    else
        step_add(steps, "configuration", STEP_OK, NULL, "registered through the API%s",
                 facts->service->attached ? ", for as long as its caller stays connected" : "");
}

static void explain_address(GPtrArray *steps, const LocalFacts *facts)
{
    const Instance *instance = facts->service->instance;
    const char *why =
        facts->service->spec->address ? "set for this service" : facts->local.address_reason;
    if (!instance) {
        step_add(steps, "address", STEP_FAILED,
                 "Set \"address\" to what callers should connect to, and restart the agent.",
                 "there is no address to advertise: %s", why);
        return;
    }
    g_autofree char *endpoint = instance_endpoint(instance);
    const char *loopback = only_on(facts, instance->port);
    if (loopback)
        step_add(steps, "address", STEP_FAILED, FIX_LOOPBACK,
                 "the program listens on loopback only (%s), but the host advertises %s", loopback,
                 endpoint);
    else
        step_add(steps, "address", STEP_OK, NULL, "advertises %s (%s)", endpoint, why);
}

static const char *probe_fix(const CheckStatus *check)
{
    if (check->spec->kind == CHECK_TTL || check->outcome == PROBE_FAILED)
        return check->advice;
    switch (check->outcome) {
    case PROBE_REFUSED:
        return "Nothing listens there. Start the program, or correct the port.";
    case PROBE_TIMED_OUT:
        return "See whether the program is stuck or overloaded, or a firewall drops the probe. If "
               "it is merely slow, raise the check's timeout.";
    case PROBE_NOT_RUN:
        return "If the agent is short of descriptors, raise its limit (LimitNOFILE) or find what "
               "uses them up. If it was held up, see whether the host is overloaded.";
    default:
        return "Wait for the first probe to finish.";
    }
}

static void explain_probe(GPtrArray *steps, const LocalFacts *facts, const CheckStatus *check)
{
    const char *loopback = explain_was_refused(check) ? only_on(facts, check->spec->port) : NULL;
    g_autoptr(GString) detail = g_string_new(check->spec->implicit ? "implicit " : "");
    g_string_append_printf(detail, "%s check", check_kind_name(check->spec->kind));
    if (facts->trusted)
        g_string_append_printf(detail, " (%s)", check->target);
    g_string_append_printf(detail, ": %s", check->summary);
    if (check->probed_at)
        g_string_append_printf(detail, ", %" PRId64 "s ago",
                               (loop_now() - check->probed_at) / 1000);
    if (loopback && !only_on(facts, facts->service->spec->port))
        g_string_append_printf(detail, "; the checked port listens on loopback only (%s)",
                               loopback);

    if (check->outcome == PROBE_PASSED) {
        step_add(steps, "probe", STEP_OK, NULL, "%s", detail->str);
        return;
    }
    ExplainStep *step = step_add(steps, "probe", check->up ? STEP_WARNING : STEP_FAILED,
                                 loopback ? FIX_LOOPBACK : probe_fix(check), "%s", detail->str);
    if (facts->trusted && *check->output)
        step->output = g_strdup(check->output);
}

static void explain_passing(GPtrArray *steps, const Health *health)
{
    for (size_t i = 0; i < health_check_count(health); i++) {
        CheckStatus check = health_check(health, i);
        if (check.streak > 0) {
            step_add(steps, "health", STEP_WARNING, NULL,
                     "passing, but the %s check has had %u of the %u failures that withdraw it",
                     check_kind_name(check.spec->kind), check.streak, check.spec->fall);
            return;
        }
    }
    step_add(steps, "health", STEP_OK, NULL, "%s",
             health_check_count(health) > 0 ? "passing" : "it has no checks, so it always passes");
}

static void explain_health(GPtrArray *steps, const LocalFacts *facts)
{
    static const char *const fixes[] = {
        [HEALTH_STARTING] = "It is registered as soon as every check has passed once.",
        [HEALTH_FAILING] = "It returns once the check has passed \"rise\" times in a row.",
        [HEALTH_FLAPPING] = "Find out why it keeps going down. To let it back in now, drain and "
                            "undrain it.",
    };
    const Health *health = facts->service->health;
    for (size_t i = 0; health && i < health_check_count(health); i++) {
        CheckStatus check = health_check(health, i);
        explain_probe(steps, facts, &check);
    }
    if (!health)
        step_add(steps, "health", STEP_SKIPPED, NULL, "no check runs without an address");
    else if (health_state(health) == HEALTH_PASSING)
        explain_passing(steps, health);
    else
        step_add(steps, "health", STEP_FAILED, fixes[health_state(health)], "%s",
                 health_reason(health));
}

static void explain_drain(GPtrArray *steps, const LocalService *service)
{
    if (!service->drain) {
        step_add(steps, "drain", STEP_OK, NULL, "not drained");
        return;
    }
    const char *reason = service->drain->reason;
    bool of_host = g_str_equal(service->drain->key, HOST_DRAIN_KEY);
    g_autofree char *fix = g_strdup_printf("Run \"zkside undrain %s\" when it should get traffic.",
                                           of_host ? "--all" : service->spec->key);
    step_add(steps, "drain", STEP_FAILED, fix, "%sdrained%s%s", of_host ? "the whole host is " : "",
             *reason ? ": " : "", reason);
    if (service->still_listed)
        step_add(steps, "drain", STEP_WARNING, "Drain it on each host that registers it.",
                 "something else registers the endpoint, so it is still listed");
}

static void explain_acl(GPtrArray *steps, const LocalFacts *facts)
{
    const LocalService *service = facts->service;
    const ZooKeeperConfig *zookeeper = &facts->config->zookeeper;
    if (service->refusal == ZK_NOT_AUTHORISED)
        step_add(steps, "acl", STEP_FAILED,
                 zookeeper->digest || zookeeper->sasl_user
                     ? "Correct the credentials in " ZK_IDENTITY_KEYS ", or grant "
                       "that user the right to create and delete there."
                     : "Put credentials that may create and delete there in " ZK_IDENTITY_KEYS
                       ", and restart the agent.",
                 "an ACL on the way to %s/%s does not let this agent write", zookeeper->root,
                 service->spec->name);
    else if (service->registered)
        step_add(steps, "acl", STEP_OK, NULL, "ZooKeeper accepted the node");
    else
        step_add(steps, "acl", STEP_SKIPPED, NULL, "no write has been refused by an ACL");
}

static void explain_conflict(GPtrArray *steps, const LocalService *service)
{
    if (service->node_owner)
        step_add(steps, "node", STEP_FAILED,
                 "Stop the other agent or service that registers this name, address and port. If "
                 "it has died, wait: its node goes when its session expires.",
                 "%s (owner: session 0x%" PRIx64 ")", service->reason,
                 (uint64_t)service->node_owner);
    else
        step_add(steps, "node", STEP_FAILED,
                 "Remove the other registration of this name, address and port. zkside deletes no "
                 "node that is not its own.",
                 "%s", service->reason);
}

static void explain_node(GPtrArray *steps, const LocalService *service)
{
    static const char *const fixes[LOCAL_STATE_COUNT] = {
        [LOCAL_STOPPING] = "Start the agent again once it has stopped.",
        [LOCAL_DISABLED] =
            "See \"zkside rules\", and run \"zkside enable\" when it should get traffic.",
        [LOCAL_NAME_CLASH] = "Rename one of the two services.",
        [LOCAL_REFUSED] = "See the agent's log. It keeps trying.",
        [LOCAL_DETACHED] = "See whether the \"zkside run\" that registered it still runs.",
        [LOCAL_REGISTERING] = "This takes milliseconds. If it lasts, see \"zkside status\".",
    };
    if (service->registered)
        step_add(steps, "node", STEP_OK, NULL, "%s belongs to our session, 0x%" PRIx64,
                 service->path, (uint64_t)service->node_owner);
    else if (service->code == LOCAL_STANDBY)
        step_add(steps, "node", STEP_OK, NULL, "standing by: %s", service->reason);
    else if (service->code == LOCAL_CONFLICT)
        explain_conflict(steps, service);
    else if (service->code == LOCAL_REFUSED && service->refusal == ZK_NO_NODE)
        step_add(steps, "node", STEP_FAILED,
                 "Create the chroot that zookeeper.connect ends in, or correct it.", "%s",
                 service->reason);
    else if (fixes[service->code] && service->refusal != ZK_NOT_AUTHORISED)
        step_add(steps, "node", STEP_FAILED, fixes[service->code], "%s", service->reason);
    else
        step_add(steps, "node", STEP_SKIPPED, NULL, "none is written until the steps above pass");
}

GPtrArray *explain_local(Agent *agent, const LocalService *service, GHashTable *confined,
                         bool trusted)
{
    const LocalFacts facts = { service, local_status(agent->local), agent->config, confined,
                               trusted };
    GPtrArray *steps = step_list_new();
    explain_configuration(steps, &facts);
    explain_address(steps, &facts);
    explain_health(steps, &facts);
    explain_drain(steps, service);
    step_add_ensemble(steps, ensemble_fault(agent->ensemble), !service->registered);
    step_add_connection(steps, facts.local.connection, &agent->config->zookeeper, STEP_FAILED);
    explain_acl(steps, &facts);
    explain_node(steps, service);
    return steps;
}
