#include "agent/coord/lease/lease.h"

#include <zkside/base/path.h>

#define MAX_PATH_BYTES 255
#define MAX_PATH_LEVELS 8

Coord *coord_new(Config *config, Ensemble *ensemble)
{
    Coord *coord = g_new(Coord, 1);
    *coord = (Coord){
        .config = config_ref(config),
        .owner = session_new(ensemble, SESSION_OWNER, leases_notice, coord),
        .observer = session_new(ensemble, SESSION_OBSERVER, elections_notice, coord),
        .leases = g_hash_table_new(g_str_hash, g_str_equal),
        .lines = g_hash_table_new(g_str_hash, g_str_equal),
        .queues = g_hash_table_new(g_str_hash, g_str_equal),
        .mark = line_mark_new(),
        .joined = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .counters = g_hash_table_new(g_str_hash, g_str_equal),
        .elections = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, election_free),
        .election_changes = notifier_new(),
    };
    coord->config_tree = config_tree_new(coord);
    return coord;
}

void coord_free(Coord *coord)
{
    if (!coord)
        return;
    /* Closing the session would hand its locks on while their holders still count on them. */
    session_close(coord->owner, leases_are_promised(coord) ? ZK_LEAVE_SESSION : ZK_CLOSE_SESSION);
    session_close(coord->observer, ZK_CLOSE_SESSION);
    leases_drop(coord);
    config_tree_free(coord->config_tree);
    g_hash_table_unref(coord->leases);
    g_hash_table_unref(coord->lines);
    g_hash_table_unref(coord->queues);
    g_free(coord->mark);
    g_hash_table_unref(coord->joined);
    g_hash_table_unref(coord->counters);
    g_hash_table_unref(coord->elections);
    g_clear_pointer(&coord->election_freshness, freshness_free);
    notifier_free(coord->election_changes);
    session_free(coord->owner);
    session_free(coord->observer);
    config_unref(coord->config);
    g_free(coord);
}

bool coord_check_path(const Coord *coord, const char *path, GError **error)
{
    if (!zk_check_path(path, error))
        return false;
    unsigned levels = 0;
    for (const char *c = path; *c; c++)
        levels += *c == '/';
    if (!path[1] || strlen(path) > MAX_PATH_BYTES || levels > MAX_PATH_LEVELS)
        return error_set(error, ERROR_INVALID, "a path has 1 to %d levels and at most %d bytes",
                         MAX_PATH_LEVELS, MAX_PATH_BYTES);

    const struct {
        const char *path, *use;
    } reserved[] = {
        { coord->config->zookeeper.root, "the service registry" },
        { coord->config->zookeeper.config_root, "the configuration tree" },
        { "/zookeeper", "ZooKeeper's own data" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(reserved); i++)
        if (path_is_under(path, reserved[i].path) || path_is_under(reserved[i].path, path))
            return error_set(error, ERROR_INVALID, "%s is in or above %s (%s); use another path",
                             path, reserved[i].use, reserved[i].path);
    return true;
}

bool coord_check_writable(const Coord *coord, GError **error)
{
    return !coord->config->read_only ||
           error_set(error, ERROR_READ_ONLY,
                     "this would write to ZooKeeper, and the agent runs with read_only");
}

bool coord_admit(const Coord *coord, const char *path, Caller *caller)
{
    g_autoptr(GError) error = NULL;
    if (coord_check_writable(coord, &error) && coord_check_path(coord, path, &error))
        return true;
    caller_refuse(caller, error);
    return false;
}
