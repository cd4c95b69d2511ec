/* Keeps watch on a subtree and reports its nodes and their changes. It keeps names and stamps,
 * not data: the owner stores what it makes of that. Paths are relative to the mirror's root, with
 * no leading slash. A watch that the server drops is found and set again in the background. */
#pragma once

#include <zkside/zk.h>

typedef struct Mirror Mirror;

typedef struct {
    /* A node appeared, changed or was read again. Parents come first, the followed node itself
     * included. If `reply->result` is not ZK_OK the server refuses the node, usually for its ACL.
     * It is then tried again every few seconds, since a change of ACL fires no watch. */
    void (*put)(const char *path, const ZkReply *reply, void *data);
    /* `live` is false when it went missing while nobody was watching. Children that were
     * still there follow their parent, over later turns and before `synced`. */
    void (*removed)(const char *path, bool live, void *data);
    /* Optional: everything followed has been read, at first and after each gap. */
    void (*synced)(void *data);
    /* Optional: a subtree has been read whole, after it was followed, opened as a leaf, or refused.
     */
    void (*loaded)(const char *path, void *data);
    /* Optional, asked after the `put` of a persistent node that has never had children: true saves
     * the list and the watch that would notice its first child. That child is then found in the
     * background, or by mirror_open_leaf(). */
    bool (*is_leaf)(const char *path, void *data);
    /* Optional: the names of a node's children, after its `put` and whenever they change. An
     * ephemeral node is never listed. */
    void (*listed)(const char *path, const ZkReply *reply, void *data);
    /* Optional, asked after `listed` about each child that the mirror does not have yet. False
     * leaves the child unread and unwatched, until the next list asks again. */
    bool (*wants)(const char *parent, const char *child, void *data);
    /* Optional: whether a caller that used a subtree long ago is still waiting on it. */
    bool (*is_in_use)(const char *path, void *data);
    /* Optional, and saves reading everything again in a new session: a node with no children is as
     * it was at its last `put`. False if the owner wants the `put` all the same. */
    bool (*unchanged)(const char *path, void *data);
    /* Optional: mirror_is_current() has turned true for this parent, or with NULL, may have for
     * any path. */
    void (*current)(const char *path, void *data);
} MirrorHandlers;

/* Follows nothing until told to. Free `zk` before the mirror. Handlers may not follow or unfollow,
 * except `synced`. */
Mirror *mirror_new(Zk *zk, const char *root, const MirrorHandlers *handlers, void *data);
void mirror_free(Mirror *mirror);

/* Follows the subtree at `path`, which need not exist; "" is the whole root. */
void mirror_follow(Mirror *mirror, const char *path);
/* Forgets it, with no `removed` calls. */
void mirror_unfollow(Mirror *mirror, const char *path);
/* If the path is a leaf or lies below one, starts watching that leaf's children. True until they
 * have been read. */
bool mirror_open_leaf(Mirror *mirror, const char *path);
/* A caller has used this subtree, so it is read early after a gap, and lost watches are looked for
 * there first. */
void mirror_note_use(Mirror *mirror, const char *path);
/* A caller is waiting for this subtree, which need not exist, so it is read before the rest. Ask
 * again after `current` with NULL, since more of the way to it may be known by then. */
void mirror_hurry(Mirror *mirror, const char *path);

/* A *stamp* stands for a node's data and ACL as of its last `put`. 0 if there is none. */
uint64_t mirror_stamp(const Mirror *mirror, const char *parent, const char *child);
/* Before the first connection: the owner has this child of a followed node from an earlier
 * process, as if it had been given its `put` then. */
void mirror_remember(Mirror *mirror, const char *parent, const char *child, uint64_t stamp);
/* Calls `visit` with the name of each child that has been listed. It may not change the mirror. */
void mirror_each_child(const Mirror *mirror, const char *path,
                       void (*visit)(const char *name, void *data), void *data);

/* Whether everything followed has been read, with no loss of the connection since. */
bool mirror_is_synced(const Mirror *mirror);
/* The same for one subtree, or for the fact that there is none at this path. */
bool mirror_is_current(const Mirror *mirror, const char *path);
/* Whether a followed subtree has been read whole, and is not being read after a refusal. */
bool mirror_is_loaded(const Mirror *mirror, const char *path);
bool mirror_is_refused(const Mirror *mirror, const char *path);
/* Whether the path lies in a followed subtree. */
bool mirror_covers(const Mirror *mirror, const char *path);

/* How many nodes the agent's mirrors have found changed without an event, and read again. */
uint64_t mirror_repair_count(void);
