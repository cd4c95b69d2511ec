/* Wires the recipes to their two sessions, and checks each call before it passes it on. */
#include "agent/coord/config/config_tree.h"
#include "agent/coord/lease/elections.h"
#include "agent/coord/lease/recipe_path.h"
#include "ids.h"

#include <zkside/base/path.h>

#define MAX_PATH_BYTES 255
#define MAX_PATH_LEVELS 8

struct Coord {
    Config *config;

    Session *owner;
    RecipePaths *paths;
    Ids *ids;
    Readings *owner_readings; /* here, so that a refusal opens no other session */

    Session *observer;
    Readings *readings;
    Elections *elections;
    ConfigTree *config_tree;
};

static void on_owner_event(SessionEvent event, const char *path, void *data)
{
    const Coord *coord = data;
    if (event == SESSION_READY) {
        recipe_paths_resume(coord->paths);
    } else if (event == SESSION_EXPIRED) {
        recipe_paths_expire(coord->paths);
    } else {
        /* A queue watches its own path, and a lock its children. */
        g_autofree char *parent = g_path_get_dirname(path);
        recipe_paths_wake(coord->paths, &queue_recipe, path);
        recipe_paths_wake(coord->paths, &lock_recipe, parent);
    }
}

static void on_observer_event(SessionEvent event, G_GNUC_UNUSED const char *path, void *data)
{
    const Coord *coord = data;
    if (event == SESSION_READY)
        elections_resume(coord->elections);
}

Coord *coord_new(Config *config, Ensemble *ensemble)
{
    Coord *coord = g_new(Coord, 1);
    coord->config = config_ref(config);
    coord->owner = session_new(ensemble, SESSION_OWNER, on_owner_event, coord);
    coord->paths = recipe_paths_new(coord->owner);
    coord->ids = ids_new(coord->owner);
    coord->owner_readings = readings_new(coord->owner, 1);
    coord->observer = session_new(ensemble, SESSION_OBSERVER, on_observer_event, coord);
    coord->readings = readings_new(coord->observer, COORD_MAX_CANDIDATES);
    coord->elections = elections_new(coord->observer, coord->readings);
    coord->config_tree = config_tree_new(coord->observer, config->zookeeper.config_root);
    return coord;
}

void coord_free(Coord *coord)
{
    if (!coord)
        return;
    /* Closing the session would hand its locks on while their owners still count on them. */
    bool in_use = recipe_paths_have_valid_lease(coord->paths);
    session_close(coord->owner, in_use ? ZK_LEAVE_SESSION : ZK_CLOSE_SESSION);
    session_close(coord->observer, ZK_CLOSE_SESSION);
    recipe_paths_free(coord->paths);
    ids_free(coord->ids);
    elections_free(coord->elections);
    readings_free(coord->readings);
    readings_free(coord->owner_readings);
    config_tree_free(coord->config_tree);
    session_free(coord->owner);
    session_free(coord->observer);
    config_unref(coord->config);
    g_free(coord);
}

/* Whether a recipe may live at this path. */
static bool check_path(const Coord *coord, const char *path, GError **error)
{
    if (!zk_check_path(path, error))
        return false;
    unsigned levels = 0;
    for (const char *c = path; *c; c++)
        if (*c == '/')
            levels++;
    if (!path[1] || strlen(path) > MAX_PATH_BYTES || levels > MAX_PATH_LEVELS)
        return error_set(error, ERROR_INVALID, "a path has 1 to %d levels and at most %d bytes",
                         MAX_PATH_LEVELS, MAX_PATH_BYTES);

    const struct {
        const char *path, *use;
    } reserved[] = {
        { coord->config->zookeeper.root, "the service registry" },
        { coord->config->zookeeper.config_root, "the configuration tree" },
        { coord->config->zookeeper.rules_root, "the traffic rules" }, /* NULL if there are none */
        { "/zookeeper", "ZooKeeper's own data" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(reserved); i++)
        if (reserved[i].path &&
            (path_is_under(path, reserved[i].path) || path_is_under(reserved[i].path, path)))
            return error_set(error, ERROR_INVALID, "%s is in or above %s (%s); use another path",
                             path, reserved[i].use, reserved[i].path);
    return true;
}

/* These three answer the caller if the call may not go on. */
static bool admit_write(const Coord *coord, Caller *caller)
{
    if (coord->config->read_only)
        caller_fail(caller, ERROR_READ_ONLY,
                    "this would write to ZooKeeper, and the agent runs with read_only");
    return !coord->config->read_only;
}

static bool admit_path(const Coord *coord, const char *path, Caller *caller)
{
    g_autoptr(GError) error = NULL;
    if (!check_path(coord, path, &error))
        caller_refuse(caller, error);
    return !error;
}

static bool admit_recipe(const Coord *coord, const char *path, Caller *caller)
{
    return admit_write(coord, caller) && admit_path(coord, path, caller);
}

LeaseId coord_acquire(Coord *coord, const LeaseAsk *ask, CoordDone done, void *data)
{
    Caller caller = { done, data };
    if (!admit_recipe(coord, ask->path, &caller))
        return (LeaseId){ "" };
    LeaseAsk labelled = *ask;
    if (!labelled.label)
        labelled.label = coord->config->address ? coord->config->address : g_get_host_name();
    const RecipeKind *kind = ask->recipe == RECIPE_CLAIM ? &queue_recipe : &lock_recipe;
    return recipe_paths_add_lease(coord->paths, kind, &labelled, caller);
}

void coord_withdraw(Coord *coord, const char *id)
{
    Lease *lease = recipe_paths_find_lease(coord->paths, id);
    if (lease)
        lease_withdraw(lease);
}

/* Answers the caller if there is none. */
static Lease *find_held(const Coord *coord, const char *id, Caller *caller)
{
    Lease *lease = recipe_paths_find_lease(coord->paths, id);
    return lease_check_held(lease, caller) ? lease : NULL;
}

void coord_renew(Coord *coord, const char *id, const LeaseAsk *ask, CoordDone done, void *data)
{
    Caller caller = { done, data };
    Lease *lease = find_held(coord, id, &caller);
    if (lease)
        lease_renew(lease, ask, caller);
}

void coord_release(Coord *coord, const char *id, int64_t keep, CoordDone done, void *data)
{
    Caller caller = { done, data };
    Lease *lease = find_held(coord, id, &caller);
    if (lease)
        lease_release(lease, keep, caller);
}

void coord_enqueue(Coord *coord, const char *path, const void *bytes, size_t length, CoordDone done,
                   void *data)
{
    Caller caller = { done, data };
    if (admit_recipe(coord, path, &caller))
        queue_add(coord->paths, path, bytes, length, caller);
}

void coord_acknowledge(Coord *coord, const char *id, CoordDone done, void *data)
{
    Caller caller = { done, data };
    Lease *lease = find_held(coord, id, &caller);
    if (lease && lease_recipe(lease) == RECIPE_CLAIM)
        queue_acknowledge(lease, caller);
    else if (lease)
        caller_fail(&caller, ERROR_INVALID, "the lease is no claim on a queue item; release it");
}

void coord_take_ids(Coord *coord, const char *path, int64_t count, CoordDone done, void *data)
{
    Caller caller = { done, data };
    if (admit_recipe(coord, path, &caller))
        ids_take(coord->ids, path, count, caller);
}

void coord_read_lock(Coord *coord, const char *path, CoordDone done, void *data)
{
    Caller caller = { done, data };
    if (admit_path(coord, path, &caller))
        readings_ask(coord->readings, path, caller);
}

void coord_read_owner(Coord *coord, const char *path, CoordDone done, void *data)
{
    Caller caller = { done, data };
    if (admit_path(coord, path, &caller))
        readings_ask(coord->owner_readings, path, caller);
}

void coord_refresh_election(Coord *coord, const char *path, CoordDone done, void *data)
{
    elections_refresh(coord->elections, path, (Caller){ done, data });
}

bool coord_election(Coord *coord, const char *path, bool trusted, ElectionView *view,
                    GError **error)
{
    return check_path(coord, path, error) &&
           elections_view(coord->elections, path, trusted, view, error);
}

Notifier *coord_election_changes(Coord *coord)
{
    return elections_changes(coord->elections);
}

Merge *coord_properties(Coord *coord, const PropertiesQuery *query, int64_t *stale_seconds,
                        GError **error)
{
    return config_tree_properties(coord->config_tree, query, stale_seconds, error);
}

Notifier *coord_config_changes(Coord *coord)
{
    return config_tree_changes(coord->config_tree);
}

void coord_call_value(Coord *coord, const ValueAsk *ask, CoordDone done, void *data)
{
    Caller caller = { done, data };
    if (ask->action == VALUE_GET || ask->action == VALUE_LIST_ROOT || admit_write(coord, &caller))
        config_value_call(coord->config_tree, coord->observer, coord->config->zookeeper.config_root,
                          ask, caller);
}
