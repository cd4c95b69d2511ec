/* Reading, writing and deleting one node of the configuration tree. */
#include "agent/coord/parts.h"

#include <zkside/base/path.h>
#include <zkside/coord_config.h>

#define MAX_PATH_BYTES 1024
/* How long an answer waits for the merged properties to show the write. */
#define MAX_SETTLING SECONDS(1)

typedef struct Access Access;
struct Access {
    Coord *coord;
    Caller caller;
    void (*start)(Access *access);
    char *path;      /* absolute */
    size_t relative; /* where its part below the root starts */
    GBytes *content;
    int32_t expected;
    int64_t deadline;

    CoordReply result;
    int64_t zxid; /* of the write; 0 for a deletion */
};

static void access_free(Access *access)
{
    g_clear_pointer(&access->content, g_bytes_unref);
    g_free(access->path);
    g_free(access);
}

static Zk *zk_of(const Access *access)
{
    return session_zk(access->coord->observer);
}

static void on_ready(const GError *error, void *data)
{
    Access *access = data;
    if (!error) {
        access->start(access);
        return;
    }
    caller_refuse(&access->caller, error);
    access_free(access);
}

static void begin(Access *access)
{
    session_when_ready(access->coord->observer, access->deadline, on_ready, access);
}

/* Ends the access, or starts it again if the call that failed did nothing. */
static void handle_failure(Access *access, const ZkReply *reply, bool was_write)
{
    bool interrupted = session_interrupted(access->coord->observer, reply);
    if (interrupted && (!was_write || reply->result == ZK_DISCONNECTED)) {
        begin(access);
        return;
    }
    Caller *caller = &access->caller;
    if (interrupted)
        caller_fail(caller, ERROR_OUTCOME_UNKNOWN,
                    "the connection to ZooKeeper broke, so %s may or may not have changed; read it",
                    access->path);
    else if (reply->result == ZK_BAD_VERSION || reply->result == ZK_NODE_EXISTS ||
             (reply->result == ZK_NO_NODE && access->expected != VALUE_WHATEVER &&
              access->expected != VALUE_ABSENT))
        caller_fail(caller, ERROR_VERSION_MISMATCH,
                    "%s is not at the version that was expected; read it again", access->path);
    else if (reply->result == ZK_NO_NODE && !access->content)
        caller_fail(caller, ERROR_NOT_FOUND, "there is no value at %s", access->path);
    else if (reply->result == ZK_NOT_EMPTY)
        caller_fail(caller, ERROR_CONFLICT, "%s has values below it; delete those first",
                    access->path);
    else
        caller_fail_with(caller, reply);
    access_free(access);
}

static void on_read(const ZkReply *reply, void *data)
{
    Access *access = data;
    if (reply->result != ZK_OK) {
        handle_failure(access, reply, false);
        return;
    }
    caller_answer(&access->caller, &(CoordReply){ .data = reply->data,
                                                  .length = reply->length,
                                                  .version = reply->stat.version });
    access_free(access);
}

static void start_read(Access *access)
{
    /* Our server may lag behind the one that took the caller's last write. */
    zk_sync(zk_of(access), NULL, NULL);
    zk_get(zk_of(access), access->path, false, on_read, access);
}

/* Answers once merged properties show the write, so that a caller sees its own. The mirror reads
 * through the same connection, so each round trip of ours lets it take a step. */
static void on_settling(const ZkReply *reply, void *data)
{
    Access *access = data;
    if ((!reply || reply->result == ZK_OK) && loop_now() < access->deadline &&
        !config_tree_shows(access->coord->config_tree, access->path + access->relative,
                           access->zxid)) {
        zk_sync(zk_of(access), on_settling, access);
        return;
    }
    caller_answer(&access->caller, &access->result);
    access_free(access);
}

static void settle(Access *access)
{
    access->deadline = loop_now() + MAX_SETTLING;
    on_settling(NULL, access);
}

static void write_value(Access *access, bool create);

static void on_written(const ZkReply *reply, void *data)
{
    Access *access = data;
    bool creating = access->result.created;
    if (reply->result == ZK_OK) {
        access->result.version = reply->stat.version;
        access->zxid = reply->stat.modified_zxid;
        settle(access);
    } else if (reply->result == (creating ? ZK_NODE_EXISTS : ZK_NO_NODE) &&
               access->expected == VALUE_WHATEVER) {
        write_value(access, !creating);
    } else {
        handle_failure(access, reply, true);
    }
}

static int32_t version_of(const Access *access)
{
    return access->expected >= 0 ? access->expected : ZK_ANY_VERSION;
}

static void write_value(Access *access, bool create)
{
    size_t length;
    const void *bytes = g_bytes_get_data(access->content, &length);
    bytes = bytes ? bytes : "";
    access->result.created = create;
    if (create)
        zk_create(zk_of(access), access->path, bytes, length, ZK_WITH_PERSISTENT_PARENTS,
                  on_written, access);
    else
        zk_set(zk_of(access), access->path, bytes, length, version_of(access), on_written, access);
}

static void start_write(Access *access)
{
    write_value(access, access->expected == VALUE_ABSENT);
}

static void prune(Access *access);

static void on_pruned(const ZkReply *reply, void *data)
{
    Access *access = data;
    if (reply->result != ZK_OK) {
        on_settling(reply->result == ZK_CLOSED ? reply : NULL, access);
        return;
    }
    path_go_up(access->path);
    prune(access);
}

static void on_parent_inspected(const ZkReply *reply, void *data)
{
    Access *access = data;
    if (reply->result == ZK_OK && reply->stat.child_count == 0 && reply->stat.data_length == 0)
        zk_delete(zk_of(access), reply->path, reply->stat.version, on_pruned, access);
    else
        on_settling(reply, access);
}

/* An empty node that has lost its last child would turn into a property with the value "", and
 * override other contexts. So it goes too, unless it is the context itself. */
static void prune(Access *access)
{
    access->deadline = loop_now() + MAX_SETTLING;
    g_autofree char *parent = g_path_get_dirname(access->path);
    if (strlen(parent) > access->relative && strchr(parent + access->relative, '/'))
        zk_exists(zk_of(access), parent, false, on_parent_inspected, access);
    else
        settle(access);
}

static void on_deleted(const ZkReply *reply, void *data)
{
    if (reply->result == ZK_OK)
        prune(data);
    else
        handle_failure(data, reply, true);
}

static void start_delete(Access *access)
{
    zk_delete(zk_of(access), access->path, version_of(access), on_deleted, access);
}

/* Copies `wanted`, and takes its content. */
static void open_access(const Access *wanted, const char *path)
{
    Access *access = g_memdup2(wanted, sizeof *wanted);
    Coord *coord = access->coord;
    access->path = g_strconcat(coord->config->zookeeper.config_root, "/", path, NULL);
    access->relative = strlen(access->path) - strlen(path);

    g_autoptr(GError) error = NULL;
    if (strlen(path) > MAX_PATH_BYTES)
        error_set(&error, ERROR_INVALID, "a value's path has at most %d bytes", MAX_PATH_BYTES);
    if (error || !zk_check_path(access->path, &error) ||
        (access->start != start_read && !coord_check_writable(coord, &error))) {
        on_ready(error, access);
        return;
    }
    access->deadline = session_deadline(coord->observer);
    begin(access);
}

void coord_get_value(Coord *coord, const char *path, CoordDone done, void *data)
{
    open_access(&(Access){ .coord = coord,
                           .caller = { done, data },
                           .start = start_read,
                           .expected = VALUE_WHATEVER },
                path);
}

void coord_set_value(Coord *coord, const char *path, const void *bytes, size_t length,
                     int32_t expected, CoordDone done, void *data)
{
    open_access(&(Access){ .coord = coord,
                           .caller = { done, data },
                           .start = start_write,
                           .content = g_bytes_new(bytes, length),
                           .expected = expected },
                path);
}

void coord_delete_value(Coord *coord, const char *path, int32_t expected, CoordDone done,
                        void *data)
{
    open_access(
        &(Access){
            .coord = coord, .caller = { done, data }, .start = start_delete, .expected = expected },
        path);
}
