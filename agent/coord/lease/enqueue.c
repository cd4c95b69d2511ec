/* Adding an item to a SimpleDistributedQueue. */
#include "lease.h"

/* A path with more children than this is not listed to see whether it is a lock's. */
#define MAX_CHILDREN_TO_VET 32

typedef struct {
    Session *session;
    Caller caller;
    char *path;
    GBytes *content;
    int64_t deadline;
} Addition;

static void addition_free(Addition *addition)
{
    g_free(addition->path);
    g_bytes_unref(addition->content);
    g_free(addition);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Addition, addition_free)

static void inspect(const GError *error, void *data);

static void start(Addition *addition)
{
    session_when_ready(addition->session, addition->deadline, inspect, addition);
}

static void on_added(const ZkReply *reply, void *data)
{
    g_autoptr(Addition) addition = data;
    bool interrupted = session_interrupted(addition->session, reply);
    if (reply->result == ZK_DISCONNECTED)
        start(g_steal_pointer(&addition));
    else if (interrupted)
        /* The format leaves no room for a mark by which the item could be found again. */
        caller_fail(&addition->caller, ERROR_OUTCOME_UNKNOWN,
                    "the connection to ZooKeeper broke, so the item may or may not be in %s; add "
                    "it again if a duplicate does no harm",
                    addition->path);
    else if (reply->result == ZK_OK)
        caller_answer(&addition->caller, &(CoordReply){ .item = strrchr(reply->created, '/') + 1 });
    else
        caller_fail_with(&addition->caller, reply);
}

static void add(Addition *addition)
{
    size_t length;
    const void *bytes = g_bytes_get_data(addition->content, &length);
    g_autofree char *path = g_strconcat(addition->path, "/" QUEUE_ITEM_PREFIX, NULL);
    /* Never null data: Java would delete such an item and return nothing. */
    zk_create(session_zk(addition->session), path, bytes ? bytes : "", length,
              ZK_SEQUENTIAL | ZK_WITH_PARENTS, on_added, addition);
}

static void on_listed(const ZkReply *reply, void *data)
{
    g_autoptr(Addition) addition = data;
    if (session_interrupted(addition->session, reply)) {
        start(g_steal_pointer(&addition));
        return;
    }
    g_autoptr(Lineup) lineup = lineup_new(reply->children, reply->child_count, NULL);
    if (lineup && lineup->count > 0)
        caller_fail(&addition->caller, ERROR_CONFLICT, "%s is in use as %s; use another path",
                    addition->path, lineup->places[0].rule->title);
    else
        add(g_steal_pointer(&addition));
}

static void on_inspected(const ZkReply *reply, void *data)
{
    Addition *addition = data;
    int32_t children = reply->result == ZK_OK ? reply->stat.child_count : 0;
    if (session_interrupted(addition->session, reply)) {
        start(addition);
    } else if (children >= COORD_MAX_QUEUE_ITEMS) {
        caller_fail(&addition->caller, ERROR_LIMIT,
                    "%s holds its limit of %d items; let the consumers catch up", addition->path,
                    COORD_MAX_QUEUE_ITEMS);
        addition_free(addition);
    } else if (children > 0 && children <= MAX_CHILDREN_TO_VET) {
        zk_children(session_zk(addition->session), addition->path, false, on_listed, addition);
    } else {
        add(addition);
    }
}

static void inspect(const GError *error, void *data)
{
    Addition *addition = data;
    if (error) {
        caller_refuse(&addition->caller, error);
        addition_free(addition);
        return;
    }
    zk_exists(session_zk(addition->session), addition->path, false, on_inspected, addition);
}

void coord_enqueue(Coord *coord, const char *path, const void *bytes, size_t length, CoordDone done,
                   void *data)
{
    Caller caller = { done, data };
    if (!coord_admit(coord, path, &caller))
        return;
    Addition *addition = g_new(Addition, 1);
    *addition = (Addition){
        .session = coord->owner,
        .caller = caller,
        .path = g_strdup(path),
        .content = g_bytes_new(bytes, length),
        .deadline = session_deadline(coord->owner),
    };
    start(addition);
}
