#include "service_state.h"

#include <inttypes.h>
#include <string.h>
#include <zkside/base/text.h>

const char *local_state_name(LocalState state)
{
    static const char *const names[] = {
#define X(state, word) word,
        LOCAL_STATES(X)
#undef X
    };
    return names[state];
}

static LocalState classify_node(const StateFacts *facts)
{
    if (!facts->connection || !facts->connection->connected)
        return LOCAL_DISCONNECTED;
    if (!facts->node.path)
        return LOCAL_CONFLICT;
    if (facts->node.observed == OBSERVED_FOREIGN)
        return facts->shared && facts->node.owner != 0 ? LOCAL_STANDBY : LOCAL_CONFLICT;
    if (facts->node.clash)
        return LOCAL_NAME_CLASH;
    if (facts->node.refusal != ZK_OK)
        return LOCAL_REFUSED;
    if (facts->detached)
        return LOCAL_DETACHED;
    return facts->node.shown ? LOCAL_REGISTERED : LOCAL_REGISTERING;
}

static LocalState classify(const StateFacts *facts)
{
    if (facts->config->read_only)
        return LOCAL_READ_ONLY;
    if (facts->stopping)
        return LOCAL_STOPPING;
    if (facts->drain)
        return LOCAL_DRAINED;
    if (!facts->health)
        return LOCAL_NO_ADDRESS;
    if (facts->disabled)
        return LOCAL_DISABLED;
    switch (health_state(facts->health)) {
    case HEALTH_STARTING:
        return LOCAL_STARTING;
    case HEALTH_FAILING:
        return LOCAL_FAILING;
    case HEALTH_FLAPPING:
        return LOCAL_FLAPPING;
    default:
        return classify_node(facts);
    }
}

static char *describe_conflict(const StateFacts *facts)
{
    if (!facts->node.path) {
        return g_strdup_printf("\"%s\" on this host has the same name, address and port; remove "
                               "one of the two",
                               facts->rival ? facts->rival : "another key");
    }
    if (facts->node.owner == 0)
        return g_strdup_printf("%s is a persistent node that zkside did not make; delete it",
                               facts->node.path);
    return g_strdup_printf("%s belongs to session 0x%" PRIx64 ", which is not this agent's; stop "
                           "whatever else registers this endpoint, or wait for it to expire. If "
                           "several hosts should register it, set shared: true",
                           facts->node.path, (uint64_t)facts->node.owner);
}

static char *describe_refusal(const StateFacts *facts)
{
    if (facts->node.refusal == ZK_NO_NODE)
        return g_strdup_printf("the chroot %s does not exist in ZooKeeper; create it, or correct "
                               "zookeeper.connect",
                               facts->config->zookeeper.chroot);
    if (facts->node.refusal == ZK_NOT_AUTHORISED)
        return g_strdup_printf("not authorised to change %s; check the ACLs of that node and its "
                               "parents, and " ZK_IDENTITY_KEYS,
                               facts->node.path);
    return g_strdup_printf("ZooKeeper refuses to change %s: %s", facts->node.path,
                           zk_result_text(facts->node.refusal));
}

static char *describe_drain(const StateFacts *facts)
{
    GString *text = g_string_new("drained");
    if (g_str_equal(facts->drain->key, HOST_DRAIN_KEY))
        g_string_append(text, " with the whole host");
    if (facts->drain->reason[0])
        g_string_append_printf(text, ": %s", facts->drain->reason);
    if (facts->still_listed)
        g_string_append(text, "; but something else registers the endpoint, so it is still listed");
    g_autofree char *refusal = facts->node.refusal != ZK_OK ? describe_refusal(facts) : NULL;
    if (refusal)
        g_string_append_printf(text, "; %s", refusal);
    return g_string_free(text, false);
}

static char *describe(const StateFacts *facts, LocalState state)
{
    switch (state) {
    case LOCAL_READ_ONLY:
        return g_strdup("read_only is set, so nothing is written to ZooKeeper");
    case LOCAL_STOPPING:
        return g_strdup("the agent is stopping");
    case LOCAL_DRAINED:
        return describe_drain(facts);
    case LOCAL_NO_ADDRESS:
        return g_strconcat("no address to advertise: ", facts->address_reason, NULL);
    case LOCAL_DISABLED:
        return g_strdup(facts->disabled);
    case LOCAL_STARTING:
    case LOCAL_FAILING:
    case LOCAL_FLAPPING:
        return g_strdup(health_reason(facts->health));
    case LOCAL_DISCONNECTED:
        return g_strconcat("not connected to ZooKeeper",
                           facts->connection && facts->connection->problem ? ": " : NULL,
                           facts->connection ? facts->connection->problem : NULL, NULL);
    case LOCAL_STANDBY:
        return g_strdup_printf("session 0x%" PRIx64
                               " lists it; this agent takes over if that node goes",
                               (uint64_t)facts->node.owner);
    case LOCAL_CONFLICT:
        return describe_conflict(facts);
    case LOCAL_NAME_CLASH:
        return g_strdup(facts->node.clash);
    case LOCAL_REFUSED:
        return describe_refusal(facts);
    case LOCAL_DETACHED:
        return g_strdup("waiting for the program that registered it to attach again");
    case LOCAL_REGISTERING:
        return g_strdup(facts->node.observed == OBSERVED_RIGHT
                            ? "ZooKeeper has the node, but this host's catalog does not show it yet"
                            : "the node is being written");
    default:
        return NULL;
    }
}

static void remember(ServiceState *state)
{
    if (state->history_length == LOCAL_HISTORY_LENGTH) {
        g_free(state->history[0].reason);
        state->history_length--;
        memmove(state->history, state->history + 1, state->history_length * sizeof(StateChange));
    }
    state->history[state->history_length++] = (StateChange){
        .at = loop_epoch_now(),
        .state = local_state_name(state->code),
        .reason = g_strdup(state->reason),
    };
}

/* Leaves out the states that pass by themselves, and those that hit every service at once. */
static void log_change(ServiceState *state, const StateFacts *facts)
{
    LocalState code = state->code;
    if (local_state_name(code) == state->logged || code == LOCAL_STARTING ||
        code == LOCAL_REGISTERING || code == LOCAL_DISCONNECTED || code == LOCAL_DETACHED ||
        code == LOCAL_STOPPING || code == LOCAL_NO_ADDRESS)
        return;
    state->logged = local_state_name(code);
    bool intended = code == LOCAL_DRAINED || code == LOCAL_DISABLED || code == LOCAL_STANDBY;
    if (code == LOCAL_REGISTERED)
        log_info("%s: registered as %s", facts->key, facts->node.path);
    else
        log_write(intended ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "%s: not registered: %s",
                  facts->key, state->reason);
}

bool service_state_update(ServiceState *state, const StateFacts *facts)
{
    LocalState code = classify(facts);
    /* An equal reason keeps its memory, which a LocalService of this turn may point to. */
    g_autofree char *reason = describe(facts, code);
    if (g_strcmp0(reason, state->reason) != 0)
        text_replace(&state->reason, g_steal_pointer(&reason));
    if (code == state->code && state->history_length > 0)
        return false;
    state->code = code;
    remember(state);
    log_change(state, facts);
    return true;
}

void service_state_clear(ServiceState *state)
{
    for (size_t i = 0; i < state->history_length; i++)
        g_free(state->history[i].reason);
    g_free(state->reason);
}
