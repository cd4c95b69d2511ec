/* What the files of this module share. */
#pragma once

#include "session.h"

#include <zkside/base/loop.h>

typedef struct ConfigTree ConfigTree;

struct Coord {
    Config *config;
    /* Two connections, so that a large configuration tree can neither delay a renewal nor keep the
     * locks' session from reconnecting. */
    Session *owner, *observer;

    GHashTable *leases;         /* id to Lease */
    GHashTable *lines, *queues; /* path to Site */
    char *mark;                 /* begins the name of each node that this process puts in a line */
    GHashTable *joined;         /* the paths of lines that it has stood in */
    GHashTable *counters;       /* path to Counter */
    GHashTable *elections;      /* path to Election */
    Notifier *election_changes;
    Freshness *election_freshness; /* NULL until first used */
    ConfigTree *config_tree;
};

/* Whether a recipe may live at this path. */
bool coord_check_path(const Coord *coord, const char *path, GError **error);
bool coord_check_writable(const Coord *coord, GError **error);
/* Makes both checks, and answers the caller if one fails. */
bool coord_admit(const Coord *coord, const char *path, Caller *caller);

/* The observer session's listener; `data` is the Coord. */
void elections_notice(SessionEvent event, const char *path, void *data);
void election_free(void *data);

ConfigTree *config_tree_new(Coord *coord);
/* Close the observer first. */
void config_tree_free(ConfigTree *tree);
/* Whether merged properties no longer predate a write to `path` (relative to the root): the one of
 * `zxid`, or with 0 its deletion. */
bool config_tree_shows(const ConfigTree *tree, const char *path, int64_t zxid);
