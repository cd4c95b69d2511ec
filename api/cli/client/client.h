/* Calls the agent's REST API: blocking, on the loop, or as a stream of events. */
#pragma once

#include <zkside/base/json.h>

#include "call_target.h"
#include "places.h"

/* How long the agent gets to answer, beyond a call's own `wait`. */
#define CLIENT_PATIENCE_MS 10000

typedef struct Client Client;

/* Takes `places`. Once an agent has answered, all later calls go to the same place. */
Client *client_new(Places *places);
/* Cancel its exchanges first. */
void client_free(Client *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Client, client_free)

/* The socket or URL in use; NULL before the first answer. */
const char *client_place(const Client *client);

/* All of it is copied when the call starts. */
typedef struct {
    const char *method; /* NULL: GET */
    const char *target; /* path and query */
    const char *body;   /* or NULL */
    size_t body_length; /* 0: up to the NUL */
    const char *header; /* one more, as "Name: value"; or NULL */
    int64_t wait;       /* how long the agent was told that it may hold the call */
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

/* A string member of an answer; "" if it is absent or null. */
const char *answer_text(const cJSON *object, const char *name);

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

typedef struct Exchange Exchange;
/* One of `answer` and `error` is NULL. Called once, on a later turn; the exchange is gone. */
typedef void (*ExchangeDone)(const Answer *answer, const GError *error, void *data);
/* `json` is the event's data, or NULL if that is not JSON. */
typedef void (*ExchangeEvent)(const char *name, const cJSON *json, void *data);

Exchange *client_start(Client *client, const Call *call, ExchangeDone done, void *data);
/* For server-sent events. The call's `wait` is the longest silence to expect, or 0 for any. A
 * stream has no good end, so `done` always gets an error. */
Exchange *client_stream(Client *client, const Call *call, ExchangeEvent event, ExchangeDone done,
                        void *data);
/* Closes the connection, and calls nothing more. Allowed inside its own `event`. */
void exchange_cancel(Exchange *exchange);
