/* What lets the next process carry on unnoticed, kept in the files of session_file.h. It holds
 * the ZooKeeper session, the nodes that the session may own, each service's verdicts, the attached
 * services and the detected address.
 *
 * The next process trusts the list of nodes: a node that the session owns and the list lacks would
 * stay registered for ever. So a node may be made only if the file lists it, or if the file does
 * not hold the session. Apart from that, trouble with the disk never holds the agent up. */
#pragma once

#include <zkside/base/notifier.h>
#include <zkside/zk.h>

typedef struct SessionStore SessionStore;

typedef enum {
    SECTION_NODES,      /* by path */
    SECTION_TOMBSTONES, /* by path */
    SECTION_SERVICES,   /* by key */
    SECTION_COUNT,
} SessionSection;

/* Reads what the last process left, as far as it holds for this configuration and `boot`, the
 * kernel's id for the present boot. With `read_only` it neither reads nor writes. */
SessionStore *session_store_new(const Config *config, const char *boot);
/* Saves it, blocking. */
void session_store_free(SessionStore *store);

/* The entries that the last process left, as an array, or NULL. The caller frees it. Nodes stay in
 * the file until they are removed; other entries only if they are put again. */
cJSON *session_store_take(SessionStore *store, SessionSection section);
/* Sets an entry, or with `value` NULL removes it. It is saved within a moment. */
void session_store_put(SessionStore *store, SessionSection section, const char *id,
                       const cJSON *value);

/* The session to resume; its id is 0 if there is none. */
ZkSession session_store_session(const SessionStore *store);
/* The one before becomes an earlier session. An id of 0 leaves nothing to resume. */
void session_store_set_session(SessionStore *store, ZkSession session);
bool session_store_is_earlier_session(const SessionStore *store, int64_t id);
/* False if the state folder shows that this is the first agent to use it. */
bool session_store_may_have_predecessor(const SessionStore *store);

/* NULL if there is none. */
const char *session_store_address(const SessionStore *store);
void session_store_set_address(SessionStore *store, const char *address);

typedef enum {
    SAVE_PENDING,
    SAVE_SLOW,   /* still pending, but only what must be on disk should go on waiting */
    SAVE_DONE,   /* the disk holds nothing older: the file was written, or else deleted */
    SAVE_FAILED, /* an older file remains */
} SaveProgress;

/* Grows with every change. */
uint64_t session_store_revision(const SessionStore *store);
/* Saves at once, also if the last attempt failed. Returns the revision to ask about. */
uint64_t session_store_flush(SessionStore *store);
SaveProgress session_store_progress(const SessionStore *store, uint64_t revision);
/* Whether a node may be made, given the revision at which it came to be wanted. It may on
 * SAVE_DONE. On SAVE_FAILED only a new session may make it. Never SAVE_SLOW. */
SaveProgress session_store_node_progress(const SessionStore *store, const char *path,
                                         uint64_t revision);
/* Notices that the answers of those two may have changed. */
Subscription *session_store_subscribe(SessionStore *store, Notice notice, void *data);
