/* A tombstone is the path of a node that the present session made and has deleted again. An
 * ensemble that is restored from a backup brings such nodes back along with the session, which
 * would then keep them for ever. So they are looked for after each reconnect. */
#pragma once

#include "session_store.h"

#define TOMBSTONES_MAX 1000

typedef struct Tombstones Tombstones;
typedef void (*TombstoneFound)(const char *path, void *data);

Tombstones *tombstones_new(SessionStore *session_store, TombstoneFound found, void *data);
/* After the connection has been freed. */
void tombstones_free(Tombstones *tombstones);

/* Calls `found` for each that the last process left. The caller adds those that should stay. */
void tombstones_inherit(Tombstones *tombstones);
/* Past the limit, the oldest is forgotten. */
void tombstones_add(Tombstones *tombstones, const char *path);
/* For the end of their session. */
void tombstones_forget_all(Tombstones *tombstones);
/* Calls `found` for each that ZooKeeper has as a node of this connection's session. */
void tombstones_search(Tombstones *tombstones, Zk *zk);
