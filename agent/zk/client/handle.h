/* One handle of ZooKeeper's C client, moved onto the loop. The library's threads only copy what
 * they receive; opening and closing, which block, run on threads of their own. */
#pragma once

#include "servers.h"

#include <zkside/zk.h>

typedef struct Handle Handle;

/* How long to send nothing to a server that has shed this many calls in a row before. */
int64_t handle_throttle_delay(unsigned times);

typedef enum {
    HANDLE_READY,          /* connected, authenticated and synced; may be repeated */
    HANDLE_NO_CHROOT,      /* in place of the first HANDLE_READY */
    HANDLE_ATTEMPT_FAILED, /* one server did not take it; the library tries the next */
    HANDLE_DISCONNECTED,
    HANDLE_EXPIRED,       /* final */
    HANDLE_AUTH_FAILED,   /* final */
    HANDLE_AUTH_DEMANDED, /* final: the server serves only clients that authenticate */
    HANDLE_BROKEN,        /* final: it could not be opened */
} HandleState;

typedef struct {
    void (*state)(HandleState state, void *data);
    void (*watch)(ZkEvent event, const char *path, void *data);
    /* Answers the oldest request that is still unanswered; `reply->path` is not set. */
    void (*reply)(ZkReply *reply, void *data);
    ServerTroubled troubled;
} HandleListener;

typedef struct {
    const GArray *servers;         /* Server, tried in this order */
    const ZooKeeperConfig *config; /* it must last until handle_close() */
    ZkSession session;
} HandleOptions;

Handle *handle_open(const HandleOptions *options, const HandleListener *listener, void *data);
/* The listener hears nothing more. A handle that is not connected cannot close its session. */
void handle_close(Handle *handle, ZkCloseMode close_mode);

/* As the library sees it at this moment, which the listener may not have heard yet. */
bool handle_is_connected(const Handle *handle);
/* These three are for a handle that has been ready. The caller frees the server's "host:port". */
ZkSession handle_session(const Handle *handle);
int64_t handle_session_timeout(const Handle *handle);
char *handle_server(const Handle *handle);

typedef enum {
    REQUEST_GET,
    REQUEST_CHILDREN,
    REQUEST_EXISTS,
    REQUEST_ACL,
    REQUEST_UNWATCH,
    REQUEST_SYNC,
    REQUEST_HEARTBEAT,
    REQUEST_CREATE,
    REQUEST_SET,
    REQUEST_SET_ALL, /* `bytes` is a GVariant of SETS_TYPE */
    REQUEST_DELETE,
    REQUEST_DELETE_PAIR, /* the other path is in `bytes`, with its NUL */
    REQUEST_PROVE,
} RequestKind;

/* The path, version and text of each node. */
#define SETS_TYPE G_VARIANT_TYPE("a(siay)")

typedef struct {
    RequestKind kind;
    bool watch;
    unsigned flags; /* ZkCreateFlags */
    int32_t version, other_version;
    const char *path;
    const char *acl; /* for a create, as a REQUEST_ACL gave it; NULL: as `flags` say */
    const void *bytes;
    size_t length;
} ZkRequest;

/* With ZK_OK one reply follows; otherwise nothing was sent. */
ZkResult handle_send(Handle *handle, const ZkRequest *request);
