/* The writer's insides: writer.c keeps the nodes and the connection, and node.c makes one node's
 * calls and reads their replies. */
#pragma once

#include "nesting.h"
#include "retired.h"
#include "writer.h"

struct Writer {
    const ZooKeeperConfig *config;
    Ensemble *ensemble;
    Catalog *catalog;
    SessionStore *session_store;
    Zk *zk; /* NULL until there is a node */
    Nesting *nesting;
    Retired *retired;
    bool connected;
    uint64_t session_revision; /* of the session_store, that records the session */

    GHashTable *nodes;      /* path to Node */
    GHashTable *remains;    /* key to the number of its released nodes */
    GHashTable *unrecorded; /* the Nodes that wait for the session_store to be saved */
    GQueue due;             /* Nodes to advance */
    Timer *timer, *replace_timer;
    Subscription *saves;
    size_t standing; /* nodes that are not known to be withdrawn */
    uint64_t repairs;
    WriterNotice notice;
    void *data;
};

struct Node {
    Writer *writer;
    char *path, *name, *id, *key;
    char *former_key; /* which has yet to hear that another key has taken its node over */
    bool claimed;
    GList link; /* in `due`, if its data is set */

    Wish wish;
    Instance *instance;
    int64_t registered_at; /* 0 until the node has been made or found */
    uint64_t revision;     /* of the session_store, that records the wish */

    Sight sight;
    bool stale;
    ZkStat stat;
    uint64_t found_hash; /* of the data that was last read or written */
    bool written;        /* by this process or the last, at any time */
    bool placed;         /* it has been right since the wish last changed */
    bool standing, hidden;

    Step call; /* STEP_REST while none is outstanding */
    ZkResult refusal;
    char *clash;
    Pace pace;
    Timer *retry;
};

/* Has the writer look at a Node on a later turn. */
void node_schedule(void *data);
/* Starts the plan's next step. It needs a connection, and no call outstanding. */
void node_take_step(Node *node);
bool node_is_withdrawn(const Node *node);
/* For a node of our session: SIGHT_RIGHT or SIGHT_WRONG. */
Sight node_compare_data(const Node *node);
