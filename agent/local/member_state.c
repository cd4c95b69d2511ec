#include "member_state.h"

#include <inttypes.h>
#include <string.h>

const char *local_state_name(LocalState state)
{
    static const char *const names[] = {
#define X(state, word) word,
        LOCAL_STATES(X)
#undef X
    };
    return names[state];
}

static LocalState classify_node(const Member *member)
{
    const ZkStatus *connection = writer_connection(member->local->writer);
    if (!connection || !connection->connected)
        return LOCAL_DISCONNECTED;
    if (!member->node)
        return LOCAL_CONFLICT;
    NodeStatus node = writer_node_status(member->node);
    if (node.sight == SIGHT_FOREIGN)
        return LOCAL_CONFLICT;
    if (node.clash)
        return LOCAL_NAME_CLASH;
    if (node.refusal != ZK_OK)
        return LOCAL_REFUSED;
    if (member->source == SOURCE_ATTACHED && !member->holder)
        return LOCAL_DETACHED;
    return member->shown ? LOCAL_REGISTERED : LOCAL_REGISTERING;
}

static LocalState classify(const Member *member)
{
    const LocalServices *local = member->local;
    if (local->config->read_only)
        return LOCAL_READ_ONLY;
    if (local->stopping)
        return LOCAL_STOPPING;
    if (g_hash_table_contains(local->drains, member->key))
        return LOCAL_DRAINED;
    if (!member->health)
        return LOCAL_NO_ADDRESS;
    switch (health_state(member->health)) {
    case HEALTH_STARTING:
        return LOCAL_STARTING;
    case HEALTH_FAILING:
        return LOCAL_FAILING;
    case HEALTH_FLAPPING:
        return LOCAL_FLAPPING;
    default:
        return classify_node(member);
    }
}

static char *describe_conflict(const Member *member)
{
    if (!member->node) {
        const char *rival = member_rival(member->local, member->spec);
        return g_strdup_printf("\"%s\" on this host has the same name, address and port; remove "
                               "one of the two",
                               rival ? rival : "another key");
    }
    NodeStatus node = writer_node_status(member->node);
    if (node.owner == 0)
        return g_strdup_printf("%s is a persistent node that zkside did not make; delete it",
                               node.path);
    return g_strdup_printf("%s belongs to session 0x%" PRIx64 ", which is not this agent's; stop "
                           "whatever else registers this endpoint, or wait for it to expire",
                           node.path, (uint64_t)node.owner);
}

static char *describe_refusal(const Member *member)
{
    NodeStatus node = writer_node_status(member->node);
    if (node.refusal == ZK_NO_NODE)
        return g_strdup_printf("the chroot %s does not exist in ZooKeeper; create it, or correct "
                               "zookeeper.connect",
                               member->local->config->zookeeper.chroot);
    if (node.refusal == ZK_NOT_AUTHORISED)
        return g_strdup_printf("not authorised to change %s; check the ACLs of that node and its "
                               "parents, and zookeeper.digest_file",
                               node.path);
    return g_strdup_printf("ZooKeeper refuses to change %s: %s", node.path,
                           zk_result_text(node.refusal));
}

static char *describe_drain(const Member *member)
{
    const Drain *drain = g_hash_table_lookup(member->local->drains, member->key);
    bool refused = member->node && writer_node_status(member->node).refusal != ZK_OK;
    g_autofree char *refusal = refused ? describe_refusal(member) : NULL;
    return g_strconcat("drained", drain->reason[0] ? ": " : "", drain->reason,
                       refusal ? "; " : NULL, refusal, NULL);
}

static char *describe(const Member *member, LocalState state)
{
    const LocalServices *local = member->local;
    const ZkStatus *connection = writer_connection(local->writer);
    switch (state) {
    case LOCAL_READ_ONLY:
        return g_strdup("read_only is set, so nothing is written to ZooKeeper");
    case LOCAL_STOPPING:
        return g_strdup("the agent is stopping");
    case LOCAL_DRAINED:
        return describe_drain(member);
    case LOCAL_NO_ADDRESS:
        return g_strconcat("no address to advertise: ", host_address_reason(local->host), NULL);
    case LOCAL_STARTING:
    case LOCAL_FAILING:
    case LOCAL_FLAPPING:
        return g_strdup(health_reason(member->health));
    case LOCAL_DISCONNECTED:
        return g_strconcat("not connected to ZooKeeper",
                           connection && connection->problem ? ": " : NULL,
                           connection ? connection->problem : NULL, NULL);
    case LOCAL_CONFLICT:
        return describe_conflict(member);
    case LOCAL_NAME_CLASH:
        return g_strdup(writer_node_status(member->node).clash);
    case LOCAL_REFUSED:
        return describe_refusal(member);
    case LOCAL_DETACHED:
        return g_strdup("waiting for the program that registered it to attach again");
    case LOCAL_REGISTERING:
        return g_strdup(writer_node_status(member->node).sight == SIGHT_RIGHT
                            ? "ZooKeeper has the node, but this host's catalog does not show it yet"
                            : "the node is being written");
    default:
        return NULL;
    }
}

static void remember(Member *member)
{
    if (member->history_length == LOCAL_HISTORY_LENGTH) {
        g_free(member->history[0].reason);
        member->history_length--;
        memmove(member->history, member->history + 1, member->history_length * sizeof(StateChange));
    }
    member->history[member->history_length++] = (StateChange){
        .at = loop_epoch_now(),
        .state = local_state_name(member->state),
        .reason = g_strdup(member->reason),
    };
}

/* Leaves out the states that pass by themselves, and those that hit every service at once. */
static void log_state(Member *member)
{
    LocalState state = member->state;
    if (state == member->logged || state == LOCAL_STARTING || state == LOCAL_REGISTERING ||
        state == LOCAL_DISCONNECTED || state == LOCAL_DETACHED || state == LOCAL_STOPPING ||
        state == LOCAL_NO_ADDRESS)
        return;
    member->logged = state;
    if (state == LOCAL_REGISTERED)
        log_info("%s: registered as %s", member->key, writer_node_status(member->node).path);
    else
        log_write(state == LOCAL_DRAINED ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING,
                  "%s: not registered: %s", member->key, member->reason);
}

bool member_state_is_withdrawn(const Member *member)
{
    return (!member->node || writer_node_status(member->node).withdrawn) &&
           !writer_has_remains(member->local->writer, member->key);
}

void member_state_update(Member *member)
{
    LocalServices *local = member->local;
    LocalState state = classify(member);
    bool withdrawn = member_state_is_withdrawn(member);
    if (state != member->state || withdrawn != member->withdrawn)
        local_publish(local, member->key);
    member->withdrawn = withdrawn;

    /* An equal reason keeps its memory, which a view of this turn may point to. */
    g_autofree char *reason = describe(member, state);
    if (g_strcmp0(reason, member->reason) != 0) {
        g_free(member->reason);
        member->reason = g_steal_pointer(&reason);
    }
    if (state == member->state)
        return;
    local->registered -= member->state == LOCAL_REGISTERED;
    local->registered += state == LOCAL_REGISTERED;
    member->state = state;
    remember(member);
    log_state(member);
}

LocalService member_state_view(Member *member)
{
    /* The reason follows each probe and each attempt to connect, which send no notice. */
    member_state_update(member);
    NodeStatus node = member->node ? writer_node_status(member->node) : (NodeStatus){ 0 };
    return (LocalService){
        .spec = member->spec,
        .instance = member->instance,
        .health = member->health,
        .registered = member->state == LOCAL_REGISTERED,
        .withdrawn = member->withdrawn,
        .attached = member->source == SOURCE_ATTACHED,
        .code = member->state,
        .state = local_state_name(member->state),
        .reason = member->reason,
        .drain = g_hash_table_lookup(member->local->drains, member->key),
        .path = node.path,
        .node_owner = node.owner,
        .refusal = node.refusal,
        .history = member->history,
        .history_length = member->history_length,
    };
}
