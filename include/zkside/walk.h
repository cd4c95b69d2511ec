/* Reads a subtree once, straight from ZooKeeper, and leaves no watch. A folder is a node whose
 * children are listed. Folders are named relative to the walk's root, with no leading slash; the
 * root itself is "". A node that is missing, or goes during the walk, is passed over. */
#pragma once

#include <zkside/zk.h>

typedef enum {
    WALK_SKIP,
    WALK_READ,  /* read its data, and pass that to `visit` */
    WALK_ENTER, /* list it as a folder, without reading its data */
} WalkStep;

typedef struct {
    /* What to do with one child of a folder. */
    WalkStep (*choose)(const char *folder, const char *child, void *data);
    /* `reply->result` is ZK_OK or ZK_NOT_AUTHORISED. True enters the child as a folder too. */
    bool (*visit)(const char *folder, const char *child, const ZkReply *reply, void *data);
    /* Optional: the folder's own children have all been visited, or its ACL hides them. */
    void (*leave)(const char *folder, bool readable, void *data);
    /* Called last, on a later turn, with ZK_OK or the failure that ended the walk (ZK_CLOSED during
     * zk_free()). */
    void (*done)(ZkResult result, void *data);
    /* Whether to let the server catch up with the leader first. */
    bool sync_first;
} WalkHandlers;

/* Starts at the folder `top`. `handlers` must outlive the walk. */
void walk_start(Zk *zk, const char *root, const char *top, const WalkHandlers *handlers,
                void *data);
