/* Reading, writing and deleting one node of the configuration tree, straight in ZooKeeper. */
#include "config_tree.h"

#include <zkside/base/path.h>

#define MAX_PATH_BYTES 1024
/* How long an answer waits for the merged properties to show the write. */
#define MAX_SETTLING SECONDS(1)

typedef struct ValueCall ValueCall;
struct ValueCall {
    ConfigTree *tree;
    Session *session;
    Caller caller;
    void (*start)(ValueCall *call);
    char *path;      /* absolute */
    size_t relative; /* where its part below the root starts */
    GBytes *content;
    int32_t expected;
    int64_t deadline;

    CoordReply result;
    int64_t zxid; /* of the write; 0 for a deletion */
};

static void call_free(ValueCall *call)
{
    g_clear_pointer(&call->content, g_bytes_unref);
    g_free(call->path);
    g_free(call);
}

static Zk *zk_of(const ValueCall *call)
{
    return session_zk(call->session);
}

static void on_ready(const GError *error, void *data)
{
    ValueCall *call = data;
    if (!error) {
        call->start(call);
        return;
    }
    caller_refuse(&call->caller, error);
    call_free(call);
}

static void begin(ValueCall *call)
{
    session_when_ready(call->session, call->deadline, on_ready, call);
}

/* Answers the caller, or starts again if the request that failed did nothing. */
static void handle_failure(ValueCall *call, const ZkReply *reply, bool was_write)
{
    bool interrupted = session_interrupted(call->session, reply);
    if (interrupted && (!was_write || reply->result == ZK_DISCONNECTED)) {
        begin(call);
        return;
    }
    Caller *caller = &call->caller;
    if (interrupted)
        caller_fail(caller, ERROR_OUTCOME_UNKNOWN,
                    "the connection to ZooKeeper broke, so %s may or may not have changed; read it",
                    call->path);
    else if (reply->result == ZK_BAD_VERSION || reply->result == ZK_NODE_EXISTS ||
             (reply->result == ZK_NO_NODE && call->expected != VALUE_WHATEVER &&
              call->expected != VALUE_ABSENT))
        caller_fail(caller, ERROR_VERSION_MISMATCH,
                    "%s is not at the version that was expected; read it again", call->path);
    else if (reply->result == ZK_NO_NODE && !call->content)
        caller_fail(caller, ERROR_NOT_FOUND, "there is no value at %s", call->path);
    else if (reply->result == ZK_NOT_EMPTY)
        caller_fail(caller, ERROR_CONFLICT, "%s has values below it; delete those first",
                    call->path);
    else
        caller_fail_with(caller, reply);
    call_free(call);
}

static void on_read(const ZkReply *reply, void *data)
{
    ValueCall *call = data;
    if (reply->result != ZK_OK) {
        handle_failure(call, reply, false);
        return;
    }
    caller_answer(&call->caller, &(CoordReply){ .data = reply->data,
                                                .length = reply->length,
                                                .version = reply->stat.version });
    call_free(call);
}

static void start_read(ValueCall *call)
{
    /* Our server may lag behind the one that took the caller's last write. */
    zk_sync(zk_of(call), NULL, NULL);
    zk_get(zk_of(call), call->path, false, on_read, call);
}

static void on_listed(const ZkReply *reply, void *data)
{
    ValueCall *call = data;
    if (reply->result != ZK_OK && reply->result != ZK_NO_NODE) {
        handle_failure(call, reply, false);
        return;
    }
    caller_answer(&call->caller,
                  &(CoordReply){ .names = reply->children, .length = reply->child_count });
    call_free(call);
}

static void start_list(ValueCall *call)
{
    zk_sync(zk_of(call), NULL, NULL);
    zk_children(zk_of(call), call->path, false, on_listed, call);
}

/* Answers once merged properties show the write, so that a caller sees its own. The mirror reads
 * through the same connection, so each round trip of ours lets it take a step. */
static void on_settling(const ZkReply *reply, void *data)
{
    ValueCall *call = data;
    if ((!reply || reply->result == ZK_OK) && loop_now() < call->deadline &&
        !config_tree_shows(call->tree, call->path + call->relative, call->zxid)) {
        zk_sync(zk_of(call), on_settling, call);
        return;
    }
    caller_answer(&call->caller, &call->result);
    call_free(call);
}

static void settle(ValueCall *call)
{
    call->deadline = loop_now() + MAX_SETTLING;
    on_settling(NULL, call);
}

static void write_value(ValueCall *call, bool create);

static void on_written(const ZkReply *reply, void *data)
{
    ValueCall *call = data;
    bool creating = call->result.created;
    if (reply->result == ZK_OK) {
        call->result.version = reply->stat.version;
        call->zxid = reply->stat.modified_zxid;
        settle(call);
    } else if (reply->result == (creating ? ZK_NODE_EXISTS : ZK_NO_NODE) &&
               call->expected == VALUE_WHATEVER) {
        write_value(call, !creating);
    } else {
        handle_failure(call, reply, true);
    }
}

static int32_t version_of(const ValueCall *call)
{
    return call->expected >= 0 ? call->expected : ZK_ANY_VERSION;
}

static void write_value(ValueCall *call, bool create)
{
    size_t length;
    const void *bytes = g_bytes_get_data(call->content, &length);
    bytes = bytes ? bytes : "";
    call->result.created = create;
    if (create)
        zk_create(zk_of(call), call->path, bytes, length, ZK_WITH_PERSISTENT_PARENTS, on_written,
                  call);
    else
        zk_set(zk_of(call), call->path, bytes, length, version_of(call), on_written, call);
}

static void start_write(ValueCall *call)
{
    write_value(call, call->expected == VALUE_ABSENT);
}

static void prune(ValueCall *call);

static void on_pruned(const ZkReply *reply, void *data)
{
    ValueCall *call = data;
    if (reply->result != ZK_OK) {
        on_settling(reply->result == ZK_CLOSED ? reply : NULL, call);
        return;
    }
    path_go_up(call->path);
    prune(call);
}

static void on_parent_inspected(const ZkReply *reply, void *data)
{
    ValueCall *call = data;
    if (reply->result == ZK_OK && reply->stat.child_count == 0 && reply->stat.data_length == 0)
        zk_delete(zk_of(call), reply->path, reply->stat.version, on_pruned, call);
    else
        on_settling(reply, call);
}

/* An empty node that has lost its last child would turn into a property with the value "", and
 * override other contexts. So it goes too, unless it is the context itself. */
static void prune(ValueCall *call)
{
    call->deadline = loop_now() + MAX_SETTLING;
    g_autofree char *parent = g_path_get_dirname(call->path);
    if (strlen(parent) > call->relative && strchr(parent + call->relative, '/'))
        zk_exists(zk_of(call), parent, false, on_parent_inspected, call);
    else
        settle(call);
}

static void on_deleted(const ZkReply *reply, void *data)
{
    if (reply->result == ZK_OK)
        prune(data);
    else
        handle_failure(data, reply, true);
}

static void start_delete(ValueCall *call)
{
    zk_delete(zk_of(call), call->path, version_of(call), on_deleted, call);
}

void config_value_call(ConfigTree *tree, Session *session, const char *root, const ValueAsk *ask,
                       Caller caller)
{
    static void (*const starts[])(ValueCall *) = {
        [VALUE_GET] = start_read,
        [VALUE_SET] = start_write,
        [VALUE_DELETE] = start_delete,
        [VALUE_LIST_ROOT] = start_list,
    };
    ValueCall *call = g_new(ValueCall, 1);
    *call = (ValueCall){
        .tree = tree,
        .session = session,
        .caller = caller,
        .start = starts[ask->action],
        .path = g_strjoin("/", root, ask->path, NULL),
        .relative = strlen(root) + 1,
        .content = ask->action == VALUE_SET ? g_bytes_new(ask->bytes, ask->length) : NULL,
        .expected = ask->expected,
    };
    g_autoptr(GError) error = NULL;
    if (ask->path && strlen(ask->path) > MAX_PATH_BYTES)
        error_set(&error, ERROR_INVALID, "a value's path has at most %d bytes", MAX_PATH_BYTES);
    if (error || !zk_check_path(call->path, &error)) {
        on_ready(error, call);
        return;
    }
    call->deadline = session_give_up_at(session);
    begin(call);
}
