#include "outliers.h"

#include "filter.h"
#include "outlier.h"

#include <zkside/base/duration.h>
#include <zkside/base/loop.h>

#define FORGET_AFTER MINUTES(2)
#define PEERS_TO_COMPARE 3

struct CalledInstance {
    Outliers *outliers;
    Instance *instance;
    Outlier outlier;
    Timer *timer; /* ends an ejection, or else forgets the instance once it is unused */
};

struct Outliers {
    Catalog *catalog;
    GHashTable *by_instance; /* Instance → CalledInstance */
    size_t ejected_count;
    size_t next_peer;
    uint64_t version;
    LogLimit log_limit;
};

static void called_instance_free(void *data)
{
    CalledInstance *called = data;
    timer_free(called->timer);
    instance_unref(called->instance);
    g_free(called);
}

Outliers *outliers_new(Catalog *catalog)
{
    Outliers *outliers = g_new0(Outliers, 1);
    outliers->catalog = catalog;
    outliers->by_instance = instance_table_new(called_instance_free);
    return outliers;
}

void outliers_free(Outliers *outliers)
{
    g_hash_table_unref(outliers->by_instance);
    g_free(outliers);
}

static void publish(CalledInstance *called)
{
    called->outliers->version++;
    notifier_publish(catalog_changes(called->outliers->catalog), called->instance->name);
}

static void readmit(CalledInstance *called)
{
    outlier_readmit(&called->outlier, loop_now_us());
    called->outliers->ejected_count--;
    timer_start(called->timer, FORGET_AFTER);
    publish(called);
}

static void on_timer(void *data)
{
    CalledInstance *called = data;
    const Outlier *outlier = &called->outlier;
    if (outlier->ejected)
        readmit(called);
    else if (outlier->waiting > 0 || loop_now() - outlier->last_used / 1000 < FORGET_AFTER)
        timer_start(called->timer, FORGET_AFTER);
    else
        g_hash_table_remove(called->outliers->by_instance, called->instance);
}

ProxyTry outliers_begin(Outliers *outliers, const Instance *instance)
{
    CalledInstance *called = g_hash_table_lookup(outliers->by_instance, instance);
    if (!called) {
        called = g_new(CalledInstance, 1);
        *called = (CalledInstance){ .outliers = outliers,
                                    .instance = instance_ref((Instance *)instance),
                                    .timer = timer_new(on_timer, called) };
        timer_start(called->timer, FORGET_AFTER);
        g_hash_table_insert(outliers->by_instance, called->instance, called);
    }
    ProxyTry try = { called, loop_now_us() };
    outlier_begin(&called->outlier, try.began_at_us);
    return try;
}

static CalledInstance *ejected_for_answers(const Outliers *outliers, const Instance *instance)
{
    CalledInstance *called = g_hash_table_lookup(outliers->by_instance, instance);
    return called && called->outlier.ejected && called->outlier.ejected_for == TRY_UNAVAILABLE
               ? called
               : NULL;
}

/* When most of a service answers 503, it is overloaded or its own dependency is down, and sending
 * everything to the rest would only make that worse. Negative if too many are out already. */
static int64_t room_for_ejections(const Outliers *outliers, const Service *service)
{
    int64_t serving = 0, ejected = 0;
    for (size_t i = 0; i < service->count; i++) {
        if (!instance_takes_traffic(service->instances[i]))
            continue;
        serving++;
        if (ejected_for_answers(outliers, service->instances[i]))
            ejected++;
    }
    return serving / 2 - ejected;
}

void outliers_keep_half(Outliers *outliers, const Service *service)
{
    if (outliers->ejected_count == 0)
        return;
    int64_t room = room_for_ejections(outliers, service);
    for (size_t i = 0; i < service->count && room < 0; i++) {
        CalledInstance *called = ejected_for_answers(outliers, service->instances[i]);
        if (called && instance_takes_traffic(service->instances[i])) {
            readmit(called);
            room++;
        }
    }
}

static const char *describe(TryOutcome outcome)
{
    if (outcome == TRY_UNAVAILABLE)
        return "it keeps answering proxied requests with 502, 503 or 504";
    return outcome == TRY_RESET ? "it keeps breaking off proxied requests"
                                : "the proxy cannot connect to it";
}

void outliers_end(Outliers *outliers, const ProxyTry *try, TryOutcome outcome)
{
    CalledInstance *called = try->called;
    int64_t now = loop_now_us();
    if (!outlier_end(&called->outlier, outcome, try->began_at_us, now))
        return;
    if (outcome == TRY_UNAVAILABLE) {
        const Service *service = catalog_find(outliers->catalog, called->instance->name, NULL);
        if (!service || room_for_ejections(outliers, service) <= 0)
            return;
    }
    int64_t duration = outlier_eject(&called->outlier, now) / 1000;
    outliers->ejected_count++;
    timer_start(called->timer, duration);
    publish(called);

    g_autofree char *endpoint = instance_endpoint(called->instance);
    g_autofree char *shown = duration_format(duration);
    log_limited(&outliers->log_limit, LOG_LEVEL_WARNING, "avoiding %s of %s for %s: %s", endpoint,
                called->instance->name, shown, describe(outcome));
}

/* Comparing with a few peers, others each time, keeps the cost the same for any size of service. */
static bool is_backed_up(Outliers *outliers, const Instance *picked, const Outlier *outlier,
                         const Selection *selection, int64_t now)
{
    size_t compared = 0, behind = 0;
    for (size_t i = 0; i < selection->count && compared < PEERS_TO_COMPARE; i++) {
        const Instance *other = selection->instances[outliers->next_peer++ % selection->count];
        if (other == picked)
            continue;
        compared++;
        const CalledInstance *peer = g_hash_table_lookup(outliers->by_instance, other);
        if (peer && outlier_is_backed_up(outlier, &peer->outlier,
                                         (double)picked->weight / other->weight, now))
            behind++;
    }
    return 2 * behind >= compared;
}

bool outliers_pass_over(Outliers *outliers, const Instance *picked, const Selection *selection,
                        bool sticky)
{
    CalledInstance *called = g_hash_table_lookup(outliers->by_instance, picked);
    if (!called || selection->count < 2)
        return false;
    Outlier *outlier = &called->outlier;
    int64_t now = loop_now_us();
    if (sticky && !outlier_is_frozen(outlier, now))
        return false;
    return !outlier_takes_turn(outlier, now) ||
           (outlier_lags(outlier, now) && is_backed_up(outliers, picked, outlier, selection, now));
}

bool outliers_is_frozen_beside(Outliers *outliers, const Instance *picked, const Selection *others)
{
    const CalledInstance *called = g_hash_table_lookup(outliers->by_instance, picked);
    int64_t now = loop_now_us();
    return called && outlier_is_frozen(&called->outlier, now) &&
           is_backed_up(outliers, picked, &called->outlier, others, now);
}

const char *outliers_ejection(const Outliers *outliers, const Instance *instance)
{
    if (outliers->ejected_count == 0)
        return NULL;
    const CalledInstance *called = g_hash_table_lookup(outliers->by_instance, instance);
    return called && called->outlier.ejected ? describe(called->outlier.ejected_for) : NULL;
}

bool outliers_eject_any(const Outliers *outliers)
{
    return outliers->ejected_count > 0;
}

GPtrArray *outliers_ejected(const Outliers *outliers)
{
    GPtrArray *ejected = g_ptr_array_new();
    GHashTableIter all;
    g_hash_table_iter_init(&all, outliers->by_instance);
    for (void *instance, *called; ejected->len < outliers->ejected_count &&
                                  g_hash_table_iter_next(&all, &instance, &called);) {
        if (((CalledInstance *)called)->outlier.ejected)
            g_ptr_array_add(ejected, instance);
    }
    return ejected;
}

uint64_t outliers_version(const Outliers *outliers)
{
    return outliers->version;
}
