/* A lasting connection to ZooKeeper: one session after another, with the C client's traps hidden.
 * Paths are relative to the chroot. Everything is called, and calls back, on the loop. */
#pragma once

#include <zkside/config.h>

/* Path and data together. A server drops the connection on a packet over 1,048,575 bytes. */
#define ZK_MAX_REQUEST_BYTES 1000000

typedef struct Zk Zk;

typedef enum {
    ZK_OK,
    ZK_NO_NODE,
    ZK_NODE_EXISTS,
    ZK_BAD_VERSION,
    ZK_NOT_EMPTY,
    ZK_EPHEMERAL_PARENT,
    ZK_NOT_AUTHORISED,
    ZK_QUOTA_EXCEEDED,
    ZK_SERVER_TOO_OLD,  /* 3.4 knows neither our creates nor zk_unwatch() */
    ZK_THROTTLED,       /* the server sheds load; it had no effect, and later calls are delayed */
    ZK_DISCONNECTED,    /* never sent, so it had no effect */
    ZK_CONNECTION_LOST, /* sent and not answered: a write may or may not have happened */
    ZK_CLOSED,          /* zk_free() is running: release the call's data and do nothing else */
    ZK_FAILED,          /* also a write over ZK_MAX_REQUEST_BYTES, which is never sent */
} ZkResult;

const char *zk_result_text(ZkResult result);
/* Whether the call failed for want of a connection, so that ZooKeeper has given no answer. */
bool zk_result_is_cut_off(ZkResult result);
/* Cut off or throttled: it says nothing of the node, and the call is worth making again. */
bool zk_result_is_unanswered(ZkResult result);

typedef struct {
    int64_t created_zxid, modified_zxid, children_zxid;
    int64_t created_at, modified_at; /* milliseconds since the epoch, on the leader's clock */
    int64_t owner;                   /* the session of an ephemeral node, else 0 */
    int32_t version, acl_version, data_length, child_count;
    int32_t children_version; /* one more for each child that is made or deleted */
} ZkStat;

/* Whether the node has children, or ever had. */
bool zk_stat_had_children(const ZkStat *stat);

/* Valid during the callback. */
typedef struct {
    ZkResult result;
    const char *path;    /* as asked */
    const char *created; /* zk_create(): the path, with its sequence number */
    ZkStat stat;         /* all calls but zk_delete() and zk_sync() */
    const char *data;    /* zk_get(): terminated; null data reads as empty. Also the ACL as text */
    size_t length;
    const char *const *children; /* zk_children(): unsorted names */
    size_t child_count;
    GBytes *storage; /* zk_children(): a reference to this keeps `children` valid */
    bool is_public;  /* zk_get_acl(): a client with no credentials may read the node */
} ZkReply;

/* Called exactly once per call, never from inside it, in the order of the calls. May be NULL. */
typedef void (*ZkDone)(const ZkReply *reply, void *data);

typedef enum {
    ZK_EVENT_NEW_SESSION,  /* connected and synced, with no watch set: read everything again */
    ZK_EVENT_RECONNECTED,  /* the same session, with its watches; missed ones fire now */
    ZK_EVENT_DISCONNECTED, /* the session may yet live */
    ZK_EVENT_EXPIRED,      /* it is gone, with its ephemeral nodes; a new one follows by itself */
    ZK_EVENT_CREATED,
    ZK_EVENT_DELETED,
    ZK_EVENT_CHANGED,
    ZK_EVENT_CHILDREN,
} ZkEvent;

/* `path` is NULL for the first four events. A resumed session, like a handle that had to be
 * replaced, starts with ZK_EVENT_NEW_SESSION: compare zk_session() to tell. */
typedef void (*ZkListener)(ZkEvent event, const char *path, void *data);

/* For messages about an ACL: the keys that give this agent an identity. */
#define ZK_IDENTITY_KEYS "zookeeper.digest_file, sasl_file or kerberos"

typedef struct {
    int64_t id; /* 0: none */
    unsigned char password[16];
} ZkSession;

typedef struct {
    const char *purpose;   /* for the log: "registration" */
    ZkSession resume;      /* tried first, if its id is not 0 */
    bool watches_are_many; /* the session owns nothing, so it may be replaced to shed watches */
} ZkOptions;

/* Connects in the background, for as long as it takes. The strings in `config` must outlive it.
 * While the chroot is missing it counts as not connected, and ZkStatus.problem says so. */
Zk *zk_new(const ZooKeeperConfig *config, const ZkOptions *options);

typedef enum {
    ZK_CLOSE_SESSION, /* its ephemeral nodes go at once, if ZooKeeper can be told */
    ZK_LEAVE_SESSION, /* for a process about to exit: it lives on, to be resumed or to expire */
} ZkCloseMode;

/* Outstanding calls complete with ZK_CLOSED before it returns. Does not block. Not from inside one
 * of this connection's callbacks. */
void zk_free(Zk *zk, ZkCloseMode close_mode);

/* Listeners stay until zk_free(), and hear the watches of all of the connection's users. */
void zk_listen(Zk *zk, ZkListener listener, void *data);

typedef struct {
    bool connected;
    int64_t since;           /* when `connected` last changed, on loop_now()'s clock */
    int64_t opened_at;       /* the present connection's handshake came after this */
    int64_t session_timeout; /* as granted; as configured before that */
    const char *server;      /* "address:port" while connected, else NULL */
    const char *problem;     /* why it is not connected, else NULL */
    int64_t silent_since;    /* since when a reply is owed and none has come, else 0 */
    ZkResult refusal;        /* ZK_QUOTA_EXCEEDED or ZK_SERVER_TOO_OLD, until a create succeeds */
    int64_t refused_at;      /* when a call last got that result */
    uint64_t sessions, disconnects, reads, writes;
} ZkStatus;

const ZkStatus *zk_status(const Zk *zk);
/* The present session, kept while disconnected. */
ZkSession zk_session(const Zk *zk);
const ZooKeeperConfig *zk_config(const Zk *zk);
/* The servers' addresses (Address) as last resolved; empty before that. */
const GArray *zk_server_addresses(const Zk *zk);

typedef enum {
    ZK_PERSISTENT = 0,
    ZK_EPHEMERAL = 1 << 0,
    ZK_SEQUENTIAL = 1 << 1,
    ZK_CONTAINER = 1 << 2,
    ZK_PROTECTED = 1 << 3, /* with a digest or SASL, others may only read it; else open to all */
    /* Missing parents are made as open containers, also when one is reaped on the way. The reply
     * may then come after those of later calls. ZK_NO_NODE means that the chroot is missing. */
    ZK_WITH_PARENTS = 1 << 4,
    /* Likewise, but as persistent nodes. A container that is later given a value would lose it
     * when its last child goes. */
    ZK_WITH_PERSISTENT_PARENTS = 1 << 5,
} ZkCreateFlags;

#define ZK_ANY_VERSION (-1)

/* Any number of calls may be outstanding; a bounded window of them is on the wire. */
void zk_get(Zk *zk, const char *path, bool watch, ZkDone done, void *data);
void zk_children(Zk *zk, const char *path, bool watch, ZkDone done, void *data);
/* The only call that leaves a watch on a node that is missing. */
void zk_exists(Zk *zk, const char *path, bool watch, ZkDone done, void *data);
void zk_create(Zk *zk, const char *path, const void *bytes, size_t length, unsigned flags,
               ZkDone done, void *data);
/* A persistent node with the ACL that its parent has. The reply may come after those of later
 * calls. */
void zk_create_like_parent(Zk *zk, const char *path, const void *bytes, size_t length, ZkDone done,
                           void *data);
void zk_set(Zk *zk, const char *path, const void *bytes, size_t length, int32_t version,
            ZkDone done, void *data);
void zk_delete(Zk *zk, const char *path, int32_t version, ZkDone done, void *data);
/* Deletes both nodes in one transaction, or neither. The result is that of the first to fail. */
void zk_delete_pair(Zk *zk, const char *path, int32_t version, const char *other_path,
                    int32_t other_version, ZkDone done, void *data);
#define ZK_MAX_SETS 33
typedef struct {
    char *path, *text;
    int32_t version;
} ZkSet;
/* Sets up to ZK_MAX_SETS nodes in one transaction, or none. The result is that of the first to
 * fail. */
void zk_set_all(Zk *zk, const ZkSet *sets, size_t count, ZkDone done, void *data);
void zk_get_acl(Zk *zk, const char *path, ZkDone done, void *data);
/* Drops the watches on a path, for all of the connection's users. */
void zk_unwatch(Zk *zk, const char *path);
/* Whether a watch on the path has been set and has not fired. Only for a session that keeps to
 * zk_can_watch(). */
bool zk_is_watching(const Zk *zk, const char *path);
/* For a session that owns nodes, and so cannot be replaced to shed its watches: whether one more
 * leaves them well within the one packet that they are sent in on a reconnect. */
bool zk_can_watch(const Zk *zk, const char *path);
void zk_sync(Zk *zk, ZkDone done, void *data);
/* A sync that, like the library's pings, is not counted among the reads. */
void zk_heartbeat(Zk *zk, ZkDone done, void *data);
/* A transaction that the leader commits and that changes nothing: unlike a read, its success
 * proves that the session was alive after the call was made. */
void zk_prove_session(Zk *zk, ZkDone done, void *data);

/* Whether ZooKeeper accepts this absolute path. */
bool zk_check_path(const char *path, GError **error);
