/* ZooKeeper's operations, as calls on a connection. */
#include "agent/zk/client/calls.h"

#include <zkside/base/error.h>
#include <zkside/base/path.h>

/* The server reaps emptied containers, so parents can vanish between two of our calls. */
#define MAX_CREATE_ROUNDS 5

const char *zk_result_text(ZkResult result)
{
    static const char *const texts[] = {
        [ZK_OK] = "done",
        [ZK_NO_NODE] = "no such node",
        [ZK_NODE_EXISTS] = "the node already exists",
        [ZK_BAD_VERSION] = "the node has another version",
        [ZK_NOT_EMPTY] = "the node has children",
        [ZK_EPHEMERAL_PARENT] = "the parent is an ephemeral node",
        [ZK_NOT_AUTHORISED] = "not authorised by the node's ACL",
        [ZK_QUOTA_EXCEEDED] = "a hard quota on that subtree is used up",
        [ZK_SERVER_TOO_OLD] = "zkside needs ZooKeeper 3.5 or later, and the server is older",
        [ZK_THROTTLED] = "ZooKeeper is overloaded",
        [ZK_DISCONNECTED] = "not connected to ZooKeeper",
        [ZK_CONNECTION_LOST] = "the connection was lost before ZooKeeper answered",
        [ZK_CLOSED] = "the connection is closing",
        [ZK_FAILED] = "ZooKeeper cannot take the request",
    };
    return texts[result];
}

bool zk_result_is_cut_off(ZkResult result)
{
    return result == ZK_DISCONNECTED || result == ZK_CONNECTION_LOST;
}

bool zk_result_is_unanswered(ZkResult result)
{
    return result == ZK_THROTTLED || zk_result_is_cut_off(result);
}

bool zk_stat_had_children(const ZkStat *stat)
{
    return stat->child_count > 0 || stat->children_zxid != stat->created_zxid;
}

static void call_on_path(Zk *zk, RequestKind kind, const char *path, bool watch, ZkDone done,
                         void *data)
{
    calls_add(zk_calls(zk), &(ZkRequest){ .kind = kind, .path = path, .watch = watch }, done, data);
}

void zk_get(Zk *zk, const char *path, bool watch, ZkDone done, void *data)
{
    call_on_path(zk, REQUEST_GET, path, watch, done, data);
}

void zk_children(Zk *zk, const char *path, bool watch, ZkDone done, void *data)
{
    call_on_path(zk, REQUEST_CHILDREN, path, watch, done, data);
}

void zk_exists(Zk *zk, const char *path, bool watch, ZkDone done, void *data)
{
    call_on_path(zk, REQUEST_EXISTS, path, watch, done, data);
}

void zk_unwatch(Zk *zk, const char *path)
{
    call_on_path(zk, REQUEST_UNWATCH, path, false, NULL, NULL);
}

void zk_sync(Zk *zk, ZkDone done, void *data)
{
    call_on_path(zk, REQUEST_SYNC, "/", false, done, data);
}

void zk_heartbeat(Zk *zk, ZkDone done, void *data)
{
    /* The server ignores the path, which only tells whoever reads a trace what this is. */
    call_on_path(zk, REQUEST_HEARTBEAT, "/zkside-heartbeat", false, done, data);
}

void zk_prove_session(Zk *zk, ZkDone done, void *data)
{
    call_on_path(zk, REQUEST_PROVE, "/", false, done, data);
}

void zk_set(Zk *zk, const char *path, const void *bytes, size_t length, int32_t version,
            ZkDone done, void *data)
{
    ZkRequest request = {
        .kind = REQUEST_SET, .path = path, .bytes = bytes, .length = length, .version = version
    };
    calls_add(zk_calls(zk), &request, done, data);
}

void zk_set_all(Zk *zk, const ZkSet *sets, size_t count, ZkDone done, void *data)
{
    g_assert(count > 0 && count <= ZK_MAX_SETS);
    GVariantBuilder builder;
    g_variant_builder_init(&builder, SETS_TYPE);
    for (size_t i = 0; i < count; i++)
        g_variant_builder_add(&builder, "(si^ay)", sets[i].path, sets[i].version, sets[i].text);
    g_autoptr(GVariant) packed = g_variant_ref_sink(g_variant_builder_end(&builder));
    ZkRequest request = {
        .kind = REQUEST_SET_ALL,
        .path = sets[0].path,
        .bytes = g_variant_get_data(packed),
        .length = g_variant_get_size(packed),
    };
    calls_add(zk_calls(zk), &request, done, data);
}

void zk_delete(Zk *zk, const char *path, int32_t version, ZkDone done, void *data)
{
    ZkRequest request = { .kind = REQUEST_DELETE, .path = path, .version = version };
    calls_add(zk_calls(zk), &request, done, data);
}

void zk_delete_pair(Zk *zk, const char *path, int32_t version, const char *other_path,
                    int32_t other_version, ZkDone done, void *data)
{
    ZkRequest request = {
        .kind = REQUEST_DELETE_PAIR,
        .path = path,
        .version = version,
        .bytes = other_path,
        .length = strlen(other_path) + 1,
        .other_version = other_version,
    };
    calls_add(zk_calls(zk), &request, done, data);
}

void zk_get_acl(Zk *zk, const char *path, ZkDone done, void *data)
{
    call_on_path(zk, REQUEST_ACL, path, false, done, data);
}

/* A create that takes several calls. */
typedef struct {
    Zk *zk;
    ZkRequest request; /* owns its path and bytes */
    unsigned rounds;
    ZkResult obstacle; /* why a parent could not be made; ZK_NO_NODE if none was refused */
    ZkDone done;
    void *data;
} Creation;

static Creation *creation_new(Zk *zk, const ZkRequest *request, ZkDone done, void *data)
{
    Creation *creation = g_new(Creation, 1);
    *creation = (Creation){ .zk = zk, .request = *request, .done = done, .data = data };
    creation->request.path = g_strdup(request->path);
    creation->request.bytes = g_memdup2(request->bytes, request->length);
    return creation;
}

static void creation_free(Creation *creation)
{
    g_free((void *)creation->request.path);
    g_free((void *)creation->request.bytes);
    g_free(creation);
}

static void on_parent_created(const ZkReply *reply, void *data)
{
    Creation *creation = data;
    /* A server checks the ACL first, so it may refuse a parent that exists. A refusal therefore
     * ends nothing; it is kept to explain the create, should that fail. */
    if (reply->result != ZK_OK && reply->result != ZK_NODE_EXISTS && reply->result != ZK_NO_NODE)
        creation->obstacle = reply->result;
}

static void create_parents(Creation *creation)
{
    const char *path = creation->request.path;
    unsigned flags = creation->request.flags & ZK_WITH_PARENTS ? ZK_CONTAINER : ZK_PERSISTENT;
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        g_autofree char *parent = g_strndup(path, (size_t)(slash - path));
        zk_create(creation->zk, parent, NULL, 0, flags, on_parent_created, creation);
    }
}

static void on_created(const ZkReply *reply, void *data)
{
    Creation *creation = data;
    if (reply->result == ZK_NO_NODE && ++creation->rounds < MAX_CREATE_ROUNDS) {
        creation->obstacle = ZK_NO_NODE;
        create_parents(creation);
        calls_add(zk_calls(creation->zk), &creation->request, on_created, creation);
        return;
    }
    ZkReply outcome = *reply;
    if (reply->result == ZK_NO_NODE)
        outcome.result = creation->obstacle;
    if (creation->done)
        creation->done(&outcome, creation->data);
    creation_free(creation);
}

void zk_create(Zk *zk, const char *path, const void *bytes, size_t length, unsigned flags,
               ZkDone done, void *data)
{
    ZkRequest request = {
        .kind = REQUEST_CREATE, .path = path, .bytes = bytes, .length = length, .flags = flags
    };
    if (!(flags & (ZK_WITH_PARENTS | ZK_WITH_PERSISTENT_PARENTS))) {
        calls_add(zk_calls(zk), &request, done, data);
        return;
    }
    calls_add(zk_calls(zk), &request, on_created, creation_new(zk, &request, done, data));
}

static void on_parent_acl(const ZkReply *reply, void *data)
{
    Creation *creation = data;
    creation->request.acl = reply->data;
    if (reply->result == ZK_OK)
        calls_add(zk_calls(creation->zk), &creation->request, creation->done, creation->data);
    else if (creation->done)
        creation->done(reply, creation->data);
    creation_free(creation);
}

void zk_create_like_parent(Zk *zk, const char *path, const void *bytes, size_t length, ZkDone done,
                           void *data)
{
    ZkRequest request = { .kind = REQUEST_CREATE, .path = path, .bytes = bytes, .length = length };
    g_autofree char *parent = g_path_get_dirname(path);
    zk_get_acl(zk, parent, on_parent_acl, creation_new(zk, &request, done, data));
}

bool zk_check_path(const char *path, GError **error)
{
    if (*path != '/')
        return error_set(error, ERROR_INVALID, "a ZooKeeper path must start with \"/\"");
    if (!g_utf8_validate(path, -1, NULL))
        return error_set(error, ERROR_INVALID, "a ZooKeeper path must be valid UTF-8");
    gunichar forbidden = path_find_forbidden(path);
    if (forbidden)
        return error_set(error, ERROR_INVALID, "ZooKeeper does not allow U+%04X in a path",
                         forbidden);
    g_auto(GStrv) parts = g_strsplit(path + 1, "/", -1);
    for (char **part = parts; *part; part++)
        if (!**part || g_str_equal(*part, ".") || g_str_equal(*part, ".."))
            return error_set(error, ERROR_INVALID,
                             "no part of a ZooKeeper path may be empty, \".\" or \"..\"");
    return true;
}
