/* Calls the agent's REST API: blocking, on the loop, or as a stream of events. */
#pragma once

#include <zkside/base/json.h>

#include "members.h"
#include "places.h"

/* How long the agent gets to answer, beyond a call's own `wait`. */
#define CLIENT_TIMEOUT_MS 10000

typedef struct Client Client;

/* Takes `places`. Once an agent has answered, all later calls go to the same place. */
Client *client_new(Places *places);
/* Cancel its pending calls first. */
void client_free(Client *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Client, client_free)

/* The socket or URL in use; NULL before the first answer. */
const char *client_place(const Client *client);

/* The start of a call's target: `route`, then `name` (or NULL) escaped but for its slashes. */
GString *target_new(const char *route, const char *name);
/* Likewise for a ZooKeeper path, which may be given without its first slash. */
GString *target_for_node(const char *route, const char *path);
/* Adds a query parameter, unless `value` is NULL. */
void target_add(GString *target, const char *parameter, const char *value);
/* Adds one for each value; `values` may be NULL. */
void target_add_all(GString *target, const char *parameter, char *const *values);
void target_add_duration(GString *target, const char *parameter, int64_t duration);

/* All of it is copied when the call starts. */
typedef struct {
    const char *method; /* NULL: GET */
    const char *target; /* path and query */
    const char *body;   /* or NULL */
    size_t body_length; /* 0: up to the NUL */
    const char *header; /* one more, as "Name: value"; or NULL */
    int64_t wait;       /* how long the agent was told that it may delay its answer */
    bool raw;           /* the answer need not be JSON */
} Call;

typedef struct {
    unsigned status; /* 2xx */
    GString *body;
    cJSON *json;   /* NULL only after a `raw` call, a 202 or a 204 */
    char *etag;    /* as sent, with its quotes; or NULL */
    int64_t stale; /* seconds, from Zkside-Stale; -1 if the answer is fresh */
} Answer;

void answer_free(Answer *answer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Answer, answer_free)

/* A problem document becomes an error of ERROR_DOMAIN with its code and detail. Failures to get
 * any answer have this domain instead. */
#define CLIENT_ERROR client_error_domain()
GQuark client_error_domain(void);
typedef enum {
    CLIENT_UNREACHABLE, /* nothing was sent */
    CLIENT_LOST,        /* the connection broke or stayed silent; the call may have been applied */
} ClientError;

/* The stable name of an error of any domain. */
const char *client_error_name(const GError *error);
/* Whether the agent, or its ZooKeeper, is away: the same call may succeed later. */
bool client_error_is_outage(const GError *error);

/* Blocks, so not for use while the loop runs. */
Answer *client_call(Client *client, const Call *call, GError **error);
Answer *client_get(Client *client, const char *target, GError **error);

typedef struct PendingCall PendingCall;
/* One of `answer` and `error` is NULL. Called once, on a later turn; the pending call is gone. */
typedef void (*CallDone)(const Answer *answer, const GError *error, void *data);
/* `json` is the event's data, or NULL if that is not JSON. */
typedef void (*CallEvent)(const char *name, const cJSON *json, void *data);

PendingCall *client_start(Client *client, const Call *call, CallDone done, void *data);
/* For server-sent events. The call's `wait` is the longest silence to expect, or 0 for any. A
 * stream has no good end, so `done` always gets an error. */
PendingCall *client_stream(Client *client, const Call *call, CallEvent event, CallDone done,
                           void *data);
/* Takes the first complete event off the front of `buffer`; false if there is none yet. Comments
 * are dropped. `name` becomes "message" for an event that has none. */
bool client_next_event(GString *buffer, GString *name, GString *data);
/* Closes the connection, and calls nothing more. Allowed inside its own `event`. */
void pending_call_cancel(PendingCall *pending);

/* Every command that rides out failures spaces its tries, and reports them, through a RetryState.
 */

/* The longest pause between two tries, in milliseconds. */
typedef enum {
    RETRY_URGENT = 100, /* a lease or a node is running out, or someone is waiting at a prompt */
    RETRY_RELAXED = 1000,
} RetryUrgency;

/* A run of failures. It starts zeroed, and is zeroed again after a success. */
typedef struct {
    unsigned failures;
    bool refused; /* the latest was a refusal, as opposed to an outage */
} RetryState;

/* Counts a failure, and returns how long to pause. Unless `note` is NULL it warns "note: error",
 * for the first failure of a run and when outages turn into refusals or back. */
int64_t retry_after(RetryState *retry, RetryUrgency urgency, const char *note, const GError *error);
/* Likewise, and sleeps for that long. Not for use while the loop runs. */
void retry_sleep(RetryState *retry, RetryUrgency urgency, const char *note, const GError *error);
