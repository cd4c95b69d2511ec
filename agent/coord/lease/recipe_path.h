/* The *recipe paths* that this agent is using: each is the ZooKeeper path of a lock, an election or
 * a queue, with the leases that the agent has there. A path's leases share each listing of its
 * children. What the children mean is up to its RecipeKind, which lock.c and queue.c provide.
 *
 * Restoring ZooKeeper from a backup can bring back a node that the agent deleted, together with its
 * session. Nobody else would ever remove such a *stray*. So after each reconnect the agent *sweeps*
 * the paths that it has used, and deletes every node of its own that no lease accounts for. */
#pragma once

#include "lease.h"

typedef struct RecipePaths RecipePaths;
typedef struct RecipePath RecipePath;

/* But for the first two, these are called only while the session is ready. */
typedef struct {
    /* The recipe's own state for a path, which the other functions get. */
    void *(*open)(RecipePath *path);
    void (*close)(void *state);

    /* A new lease comes as LEASE_CHANGED. */
    void (*lease_event)(void *state, Lease *lease, LeaseEvent event);
    /* A watch on the path or on one of its children has fired. */
    void (*woken)(void *state);
    /* What is known of the path may be out of date, and its watches may be lost. */
    void (*refresh)(void *state);
    /* Answers recipe_path_list(). A missing path has no children; any other failure is `error`. */
    void (*listed)(void *state, const ZkReply *listing, const GError *error);

    /* Whether a child with this name may be a node of this process. */
    bool (*may_be_ours)(const char *name);
    /* The name proves it. Otherwise only the node's session does. */
    bool names_are_unique;
} RecipeKind;

RecipePaths *recipe_paths_new(Session *session);
/* Close the session first. Refuses the callers that still wait. */
void recipe_paths_free(RecipePaths *paths);
/* For SESSION_READY, SESSION_EXPIRED, and a watch that concerns the path `name`. */
void recipe_paths_resume(RecipePaths *paths);
void recipe_paths_expire(RecipePaths *paths);
void recipe_paths_wake(RecipePaths *paths, const RecipeKind *kind, const char *name);

/* Starts a lease, unless the agent is at its limit. Then the result is empty. */
LeaseId recipe_paths_add_lease(RecipePaths *paths, const RecipeKind *kind, const LeaseAsk *ask,
                               Caller caller);
Lease *recipe_paths_find_lease(const RecipePaths *paths, const char *id);
bool recipe_paths_have_valid_lease(const RecipePaths *paths);

/* A new reference. A path lives while it has a reference or a lease. */
RecipePath *recipe_path_obtain(RecipePaths *paths, const RecipeKind *kind, const char *name);
RecipePath *recipe_path_ref(RecipePath *path);
void recipe_path_unref(RecipePath *path);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RecipePath, recipe_path_unref)

const char *recipe_path_name(const RecipePath *path);
Session *recipe_path_session(const RecipePath *path);
void *recipe_path_state(const RecipePath *path);
/* Its leases, the oldest first. */
const GList *recipe_path_leases(const RecipePath *path);
/* The same with a reference to each, so that they may end along the way. The caller frees it. */
GList *recipe_path_copy_leases(const RecipePath *path);

/* Does nothing while a listing is on its way. */
void recipe_path_list(RecipePath *path, bool watch);
bool recipe_path_is_listing(const RecipePath *path);
/* Keeps the path, and calls `refresh` in half a second. */
void recipe_path_refresh_soon(RecipePath *path);
void recipe_path_sweep(RecipePath *path);

/* The recipes: locks and elections in lock.c, and queues in queue.c. */

extern const RecipeKind lock_recipe, queue_recipe;

/* Copies `bytes`. */
void queue_add(RecipePaths *paths, const char *path, const void *bytes, size_t length,
               Caller caller);
/* For a claim that is held: deletes its item and ends it. */
void queue_acknowledge(Lease *claim, Caller caller);
