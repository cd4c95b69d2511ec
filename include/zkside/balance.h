/* Who gets traffic. Lists, picks, events, DNS and the proxy all go through balancer_select(), so
 * they never disagree. */
#pragma once

#include <zkside/base/text.h>
#include <zkside/join.h>
#include <zkside/rules.h>

#define BALANCER_SETTLE_MS 100

typedef struct Balancer Balancer;

/* Lists end with NULL, and may themselves be NULL. */
typedef struct {
    const char *name;
    const char *const *metadata; /* key, value, key, value; all must match */
    const char *zone;            /* a name, "local" or "any"; NULL: as configured */
    bool all;                    /* also those that get no traffic; ignores zones */
    const char *const *excluded; /* ids or "host:port" */
    bool needs_http;             /* for the proxy, which has rotations of its own */
    /* The caller neither picks nor rotates, so it pushes no other query's rotation out. */
    bool only_looks;
    bool walks_all; /* it takes each service in turn; see catalog_peek() */
} Query;

/* The instances that answer a query. Valid until the next balancer_select() or turn. */
typedef struct {
    const Service *service;
    Instance *const *instances; /* sorted by id */
    size_t count;
    Index index; /* follows the content alone */
    /* With no instance: "unknown_name", "none_healthy", "disabled", "filtered", "all_excluded" or
     * "no_http". */
    const char *why_empty;
    /* A better answer is about to come, so a caller that can should wait for the change that ends
     * this. Either retained instances are getting their first probe, for BALANCER_SETTLE_MS at
     * most, or the name is not known and is being read. */
    bool settling;
} Selection;

Balancer *balancer_new(Catalog *catalog, const Rules *rules, const Config *config);
void balancer_reload(Balancer *balancer, const Config *config);
void balancer_free(Balancer *balancer);

/* Fails as catalog_find() does. Changes are published on catalog_changes(). */
Selection *balancer_select(Balancer *balancer, const Query *query, GError **error);

/* A `why_empty` as the rest of a sentence about the service. */
const char *selection_explain_empty(const char *why_empty);
/* Whether a better answer than this selection, or this error, is about to come. */
bool selection_is_worth_waiting_for(const Selection *selection, const GError *error,
                                    const Catalog *catalog);

/* The service that a host name stands for: without regard to letter case, and with a dot for each
 * slash. ERROR_UNKNOWN_SERVICE if there is none, in which case no watch has been started, and
 * ERROR_NOT_READY while the reading of the registry may yet find one. */
const Service *balancer_find_by_host(Balancer *balancer, const char *host, GError **error);
/* Whether some service's host name ends with a dot and then `ending`. */
bool balancer_has_host_ending(const Balancer *balancer, const char *ending);

/* The position that a list puts first; each call moves it on. 0 when empty. */
size_t selection_rotate(Selection *selection);
/* The next instance by weight, or with a `key` always the same one. NULL when empty. Under a
 * split it first chooses a side, and so may leave the preferred zone and `instances`. */
const Instance *selection_pick(Selection *selection, const char *key);
/* The instances that picks on one side of a split choose among. While nothing is split, or one side
 * has no instance, that is `selection` itself. */
const Selection *selection_side(const Selection *selection, bool canary);
/* It may be unfinished. It is kept until the selection changes, so all callers must pass the same
 * `text`. The caller releases it. */
Join *selection_join(Selection *selection, InstanceText text);

/* A caller could not reach the instances in `failed`, which are among those that `query` excludes:
 * probes each, and avoids it until it answers. Anything that is not registered is ignored. */
void balancer_report_failures(Balancer *balancer, const Query *query, const char *const *failed);
/* NULL unless the instance is avoided. */
const char *balancer_why_avoided(const Balancer *balancer, const Instance *instance);
size_t balancer_avoided_count(const Balancer *balancer);

/* As selection_pick() on the selection for `query`, which is not empty, but passing over an
 * instance that is backed up or still recovering. That may select again. `query->excluded` holds
 * the ids that the request has tried. Neither gives a canary more than its share. */
const Instance *balancer_pick_for_request(Balancer *balancer, const Query *query,
                                          Selection *selection, const char *key);

/* One try of a proxied request on one instance, until the head of its answer. */
typedef struct CalledInstance CalledInstance;
typedef struct {
    CalledInstance *called;
    int64_t began_at_us;
} ProxyTry;

typedef enum {
    TRY_SUCCEEDED,
    TRY_REJECTED,    /* any other answer: the instance is alive, but its speed says nothing */
    TRY_UNAVAILABLE, /* 502, 503 or 504 */
    TRY_RESET,
    TRY_UNREACHABLE,
    TRY_ABANDONED, /* it ended for a reason that is not the instance's */
} TryOutcome;

ProxyTry balancer_begin_try(Balancer *balancer, const Instance *instance);
void balancer_end_try(Balancer *balancer, Instance *instance, const ProxyTry *try,
                      TryOutcome outcome);
