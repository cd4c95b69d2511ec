/* This host's services: what should be in ZooKeeper, and repairing the difference. */
#pragma once

#include <zkside/health.h>
#include <zkside/rules.h>

#define LOCAL_HISTORY_LENGTH 10
#define LOCAL_MAX_REASON_BYTES 512
/* How long a restarted agent waits for the caller of an attached service to attach again. */
#define LOCAL_ATTACH_GRACE_MS 5000

typedef struct LocalServices LocalServices;

/* Takes up the stored registrations, drains and session, starts the checks and connects in the
 * background. */
LocalServices *local_new(Config *config, Ensemble *ensemble, Catalog *catalog, const Rules *rules);
/* Starts to apply the differences, and calls `done` when it has, at the latest in local_free(). One
 * reload at a time. On failure nothing has changed, and `done` is not called. */
bool local_reload(LocalServices *local, Config *config, Callback done, void *data, GError **error);

/* For a stopping agent: removes every node and registers no more. `done` is called once, on a
 * later turn, when ZooKeeper has confirmed that or a short wait for it is over. */
void local_withdraw_all(LocalServices *local, Callback done, void *data);
/* Unless local_withdraw_all() came first, the session and its nodes are left for the next
 * process. */
void local_free(LocalServices *local);

/* Enumerator and word. A service is in the first state that applies. */
#define LOCAL_STATES(X)                                                                            \
    X(LOCAL_READ_ONLY, "read_only")                                                                \
    X(LOCAL_STOPPING, "stopping")                                                                  \
    X(LOCAL_DRAINED, "drained")                                                                    \
    X(LOCAL_NO_ADDRESS, "no_address")                                                              \
    X(LOCAL_DISABLED, "disabled") /* by a rule of the fleet */                                     \
    X(LOCAL_STARTING, "starting")                                                                  \
    X(LOCAL_FAILING, "failing")                                                                    \
    X(LOCAL_FLAPPING, "flapping")                                                                  \
    X(LOCAL_DISCONNECTED, "disconnected")                                                          \
    X(LOCAL_STANDBY, "standby")       /* it is shared, and another agent has its node */           \
    X(LOCAL_CONFLICT, "conflict")     /* another session, or another key, has its node */          \
    X(LOCAL_NAME_CLASH, "name_clash") /* its node would break the Java readers of others */        \
    X(LOCAL_REFUSED, "refused")       /* by ZooKeeper: see `refusal` */                            \
    X(LOCAL_DETACHED, "detached")     /* its caller has not come back since a restart */           \
    X(LOCAL_REGISTERING, "registering")                                                            \
    X(LOCAL_REGISTERED, "registered")

typedef enum {
#define X(state, word) state,
    LOCAL_STATES(X)
#undef X
    LOCAL_STATE_COUNT
} LocalState;

const char *local_state_name(LocalState state);

typedef struct {
    int64_t at; /* milliseconds since the epoch */
    const char *state;
    char *reason; /* or NULL */
} StateChange;

/* The key and the name of the whole host's drain. No service can have that key. */
#define HOST_DRAIN_KEY "*"

typedef struct {
    char *key;
    char *name;    /* of the service that had the key when it was drained */
    char *reason;  /* "" if none was given */
    int64_t since; /* milliseconds since the epoch */
} Drain;

/* One service of this host. Valid until the loop's next turn. */
typedef struct {
    const ServiceSpec *spec;
    const Instance *instance; /* what is or would be registered; NULL while there is no address */
    const Health *health;     /* NULL while there is no address */
    bool registered;          /* ZooKeeper has our node and the catalog shows it */
    bool withdrawn;           /* ZooKeeper has confirmed that it has no node of ours */
    bool still_listed; /* it is drained and withdrawn, but someone else registers its endpoint */
    bool attached;     /* it lasts as long as the connection that registered it */
    LocalState code;
    const char *state;  /* local_state_name(code) */
    const char *reason; /* why it is not registered, else NULL; safe for any caller */
    const Drain *drain; /* its own, else the host's, or NULL */
    bool patched;       /* it is attached, and its metadata is no longer what its caller sent */
    const char *const *dropped; /* what its last registration left out of the one before */
    const char *path;           /* of its node, under the chroot; NULL while it has none */
    int64_t node_owner;         /* the session that has that node; 0 if none, or it is persistent */
    ZkResult refusal;           /* of the last call, else ZK_OK; ZK_NO_NODE is a missing chroot */
    const StateChange *history; /* oldest first, ending with the present state */
    size_t history_length;
} LocalService;

/* The sorted keys of the services whose key or name is `word`, or for NULL of all. The caller frees
 * the list. */
char **local_keys(const LocalServices *local, const char *word);
/* Walks by key, as catalog_next() does by name. False after the last. */
bool local_next(LocalServices *local, const char *after, LocalService *service);
/* An unknown key is ERROR_UNKNOWN_SERVICE. */
bool local_find(LocalServices *local, const char *key, LocalService *service, GError **error);
/* Whether ZooKeeper has confirmed that no node is left of this key, which may be gone itself. */
bool local_is_withdrawn(const LocalServices *local, const char *key);
/* The drains (const Drain) of single keys, sorted: all, or only those whose service is gone for
 * now. The caller frees the array. */
GPtrArray *local_drains(const LocalServices *local, bool only_unused);
/* The drain that keeps every service out, or NULL. */
const Drain *local_host_drain(const LocalServices *local);

/* Changes that last. They are made in the order of the calls, and each is on disk before `done` is
 * called, once, on a later turn. One that fails has changed nothing, unless that is with
 * ERROR_OUTCOME_UNKNOWN. */
typedef struct LocalChange LocalChange;
typedef void (*LocalDone)(const GError *error, void *data);

typedef enum {
    CHANGE_REGISTER,
    CHANGE_DEREGISTER,
    CHANGE_PATCH,
    CHANGE_DRAIN,
    CHANGE_UNDRAIN,
    CHANGE_DRAIN_HOST, /* these two need no key */
    CHANGE_UNDRAIN_HOST,
    /* The agent itself asks for these. */
    CHANGE_EXPIRE,    /* deregisters the service, if it is still overdue when its turn comes */
    CHANGE_RECONCILE, /* makes the key's stored registration agree with the table */
} ChangeKind;

typedef struct {
    ChangeKind kind;
    const char *key;
    ServiceSpec *spec;     /* to register */
    const char *reason;    /* of a drain; NULL keeps that of an earlier one */
    const cJSON *metadata; /* a JSON merge patch for the service's metadata */
    bool awaits_heartbeat; /* of a registration, which then does not itself count as one */
} ChangeRequest;

LocalChange *local_change(LocalServices *local, const ChangeRequest *request, LocalDone done,
                          void *data);
/* The change goes ahead, but `done` is not called. */
void local_change_abandon(LocalChange *change);

/* Feeds the service's `ttl` checks, with effect at once. `note` may be NULL. If it sets `*unsaved`,
 * a restart could undo the heartbeat, so call local_save_heartbeat() before acknowledging it. */
bool local_heartbeat(LocalServices *local, const char *key, bool passed, const char *note,
                     bool *unsaved, GError **error);
/* Only a heartbeat that did not pass can fail here, since forgetting a pass is safe. */
LocalChange *local_save_heartbeat(LocalServices *local, bool passed, LocalDone done, void *data);

/* Registers a service for as long as its caller stays. `caller` is any address that identifies it.
 */
bool local_attach(LocalServices *local, ServiceSpec *spec, const void *caller, GError **error);
/* False once the service has been deregistered, or a file has taken its key. */
bool local_is_attached_by(const LocalServices *local, const char *key, const void *caller);
/* Removes the service at once, or with `keep` leaves it for the next process to attach again. */
void local_detach(LocalServices *local, const char *key, const void *caller, bool keep);

/* How many services are so, as of the last notice. */
typedef struct {
    size_t registered, withdrawn, from_callers;
    size_t missing;      /* callers cannot find it, though no drain or rule keeps it out */
    size_t still_listed; /* and not shared */
} LocalCounts;

typedef struct {
    const char *address; /* advertised; NULL while there is none */
    const char *address_reason;
    size_t services;
    LocalCounts counts;
    uint64_t repairs;
    const ZkStatus *connection; /* NULL while none is open */
} LocalStatus;

LocalStatus local_status(const LocalServices *local);
/* Why each stored registration or drain that could not be read is so, as sorted texts. The caller
 * frees the array. */
GPtrArray *local_unreadable_files(const LocalServices *local);
/* The topic is a service's key. */
Notifier *local_changes(LocalServices *local);
/* Changes with every notice. It starts at random, so one process's does not pass for another's. */
uint64_t local_version(const LocalServices *local);
