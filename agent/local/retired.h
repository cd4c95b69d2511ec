/* The nodes that the present session made and has deleted again. An ensemble that is restored from
 * a backup brings them back along with the session, which would then keep them for ever. */
#pragma once

#include "session_store.h"

#define RETIRED_MAX_NODES 1000

typedef struct Retired Retired;
typedef void (*RetiredFound)(const char *path, void *data);

Retired *retired_new(SessionStore *session_store, RetiredFound found, void *data);
/* After the connection has been freed. */
void retired_free(Retired *retired);

/* Calls `found` for each of the last process, and leaves it to the caller to add them again. */
void retired_inherit(Retired *retired);
/* Past the limit, the oldest is forgotten. */
void retired_add(Retired *retired, const char *path);
void retired_forget_all(Retired *retired);
/* Calls `found` for each that ZooKeeper has as a node of this connection's session. */
void retired_search(Retired *retired, Zk *zk);
