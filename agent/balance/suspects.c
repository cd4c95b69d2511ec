#include "suspects.h"

#include "filter.h"
#include "suspicion.h"

#include <zkside/balance.h>
#include <zkside/base/duration.h>

#define MAX_SUSPECTS 10000
#define PROBE_TIMEOUT SECONDS(1)

typedef struct {
    Suspects *suspects;
    GQueue due; /* Suspect */
    ProbeRate rate;
    Timer *launcher;
} ProbeQueue;

typedef struct {
    Suspects *suspects;
    Instance *instance;
    Suspicion suspicion;
    Timer *timer; /* runs between probes */
    Probe *probe;
    GQueue *queue; /* the one that `link` is in */
    GList link;
} Suspect;

/* A service whose retained instances are getting their first probes. */
typedef struct {
    Suspects *suspects;
    char *name;
    Timer *timer;
} Settling;

struct Suspects {
    Catalog *catalog;
    GHashTable *by_instance; /* Instance → Suspect */
    GHashTable *settling;    /* name → Settling */
    ProbeQueue queues[PROBES_QUEUE_COUNT];
    size_t avoided_count;
    uint64_t version;
    LogLimit log_limit;
};

/* Call it after anything that may have changed whether the suspect is avoided. */
static void publish(Suspect *suspect, bool was_avoided)
{
    Suspects *suspects = suspect->suspects;
    if (suspect->suspicion.avoided == was_avoided)
        return;
    suspects->avoided_count =
        was_avoided ? suspects->avoided_count - 1 : suspects->avoided_count + 1;
    suspects->version++;
    notifier_publish(catalog_changes(suspects->catalog), suspect->instance->name);
}

static void set_avoided(Suspect *suspect, bool avoided)
{
    bool was_avoided = suspect->suspicion.avoided;
    suspect->suspicion.avoided = avoided;
    publish(suspect, was_avoided);
}

static void dequeue(Suspect *suspect)
{
    if (suspect->queue)
        g_queue_unlink(suspect->queue, &suspect->link);
    suspect->queue = NULL;
}

static void enqueue(void *data)
{
    Suspect *suspect = data;
    ProbeQueue *queue = &suspect->suspects->queues[suspicion_queue(&suspect->suspicion)];
    dequeue(suspect);
    suspect->queue = &queue->due;
    g_queue_push_tail_link(suspect->queue, &suspect->link);
    timer_ensure(queue->launcher, 0);
}

static void suspect_free(void *data)
{
    Suspect *suspect = data;
    dequeue(suspect);
    g_clear_pointer(&suspect->probe, probe_cancel);
    timer_free(suspect->timer);
    instance_unref(suspect->instance);
    g_free(suspect);
}

/* Only what is listed is ever probed. */
static bool is_still_suspect(Suspect *suspect)
{
    Catalog *catalog = suspect->suspects->catalog;
    const Instance *instance = suspect->instance;
    const Instance *listed = catalog_find_instance(catalog, instance->name, instance->id);
    suspect->suspicion.retained = !listed;
    if (listed)
        return instance_is_same(listed, instance) && suspicion_lasts(&suspect->suspicion);

    const Service *service = catalog_find(catalog, instance->name, NULL);
    return service && service_has_instance(service, instance->id);
}

static void on_verdict(const ProbeResult *result, void *data)
{
    Suspect *suspect = data;
    const Instance *instance = suspect->instance;
    suspect->probe = NULL;
    const Suspicion before = suspect->suspicion, *after = &suspect->suspicion;
    timer_start_at(suspect->timer, suspicion_observe(&suspect->suspicion, result->outcome,
                                                     loop_now(), g_random_double()));
    publish(suspect, before.avoided);

    g_autofree char *endpoint = instance_endpoint(instance);
    LogLimit *limit = &suspect->suspects->log_limit;
    if (before.failures == 0 && after->failures > 0)
        log_limited(limit, LOG_LEVEL_WARNING, "avoiding %s of %s: %s", endpoint, instance->name,
                    result->summary);
    else if (before.failures > 0 && after->failures == 0)
        log_limited(limit, LOG_LEVEL_INFO, "%s of %s answers again", endpoint, instance->name);
}

static void launch_probes(void *data)
{
    ProbeQueue *queue = data;
    Suspects *suspects = queue->suspects;
    for (;;) {
        Suspect *suspect = g_queue_peek_head(&queue->due);
        if (!suspect)
            return;
        if (!is_still_suspect(suspect)) {
            set_avoided(suspect, false);
            g_hash_table_remove(suspects->by_instance, suspect->instance);
            continue;
        }
        int64_t wait = probe_rate_take(&queue->rate, loop_now());
        if (wait > 0) {
            timer_start(queue->launcher, wait);
            return;
        }
        dequeue(suspect);
        suspect->probe = probe_connect(suspect->instance->host, suspect->instance->port,
                                       PROBE_TIMEOUT, on_verdict, suspect);
    }
}

static Suspect *add_suspect(Suspects *suspects, Instance *instance)
{
    if (g_hash_table_size(suspects->by_instance) >= MAX_SUSPECTS)
        return NULL;
    Suspect *suspect = g_new(Suspect, 1);
    *suspect = (Suspect){
        .suspects = suspects,
        .instance = instance_ref(instance),
        .timer = timer_new(enqueue, suspect),
        .link.data = suspect,
    };
    g_hash_table_insert(suspects->by_instance, instance, suspect);
    enqueue(suspect);
    return suspect;
}

void suspects_report(Suspects *suspects, Instance *instance)
{
    Suspect *suspect = g_hash_table_lookup(suspects->by_instance, instance);
    if (!suspect)
        suspect = add_suspect(suspects, instance);
    if (!suspect || suspect->suspicion.avoided || suspect->suspicion.reported)
        return;
    suspect->suspicion.reported = true;
    if (suspect->queue)
        enqueue(suspect);
}

static void settling_free(void *data)
{
    Settling *settling = data;
    timer_free(settling->timer);
    g_free(settling->name);
    g_free(settling);
}

/* Callers do not wait for every first probe. A host that is gone refuses nothing, so its probe
 * takes the whole timeout, and a large service has more instances than can be probed at once. So an
 * instance whose probe is still running is avoided until it answers, and those that have not been
 * probed yet are presumed to be like most of those that have. */
static void presume_verdicts(Suspects *suspects, const Service *service)
{
    g_autoptr(GPtrArray) undecided = g_ptr_array_new();
    size_t answered = 0, silent = 0;
    for (size_t i = 0; i < service->retained_count; i++) {
        Suspect *suspect = g_hash_table_lookup(suspects->by_instance, service->retained[i]);
        if (!suspect)
            continue;
        if (!suspect->suspicion.probed)
            g_ptr_array_add(undecided, suspect);
        if (suspect->suspicion.probed && !suspect->suspicion.avoided)
            answered++;
        else if (suspect->suspicion.probed || suspect->probe)
            silent++;
    }
    for (unsigned i = 0; i < undecided->len; i++) {
        Suspect *suspect = undecided->pdata[i];
        if (suspect->probe || silent > answered)
            set_avoided(suspect, true);
    }
}

static void on_settled(void *data)
{
    Settling *settling = data;
    const Service *service = catalog_find(settling->suspects->catalog, settling->name, NULL);
    if (service)
        presume_verdicts(settling->suspects, service);
    notifier_publish(catalog_changes(settling->suspects->catalog), settling->name);
    g_hash_table_remove(settling->suspects->settling, settling->name);
}

void suspects_watch_retained(Suspects *suspects, const Service *service)
{
    bool added = false;
    for (size_t i = 0; i < service->retained_count; i++) {
        Instance *instance = service->retained[i];
        if (instance->healthy && !g_hash_table_contains(suspects->by_instance, instance) &&
            add_suspect(suspects, instance))
            added = true;
    }
    if (!added || suspects_are_settling(suspects, service->name))
        return;
    Settling *settling = g_new(Settling, 1);
    *settling = (Settling){ suspects, g_strdup(service->name), timer_new(on_settled, settling) };
    g_hash_table_insert(suspects->settling, settling->name, settling);
    timer_start(settling->timer, BALANCER_SETTLE_MS);
}

bool suspects_are_settling(const Suspects *suspects, const char *name)
{
    return g_hash_table_contains(suspects->settling, name);
}

Suspects *suspects_new(Catalog *catalog)
{
    Suspects *suspects = g_new0(Suspects, 1);
    suspects->catalog = catalog;
    suspects->by_instance = instance_table_new(suspect_free);
    suspects->settling = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, settling_free);
    for (size_t i = 0; i < PROBES_QUEUE_COUNT; i++) {
        ProbeQueue *queue = &suspects->queues[i];
        *queue = (ProbeQueue){ .suspects = suspects, .launcher = timer_new(launch_probes, queue) };
    }
    return suspects;
}

void suspects_free(Suspects *suspects)
{
    g_hash_table_unref(suspects->by_instance);
    g_hash_table_unref(suspects->settling);
    for (size_t i = 0; i < PROBES_QUEUE_COUNT; i++)
        timer_free(suspects->queues[i].launcher);
    g_free(suspects);
}

bool suspects_avoid(const Suspects *suspects, const Instance *instance)
{
    if (suspects->avoided_count == 0)
        return false;
    const Suspect *suspect = g_hash_table_lookup(suspects->by_instance, instance);
    return suspect && suspect->suspicion.avoided;
}

size_t suspects_avoided_count(const Suspects *suspects)
{
    return suspects->avoided_count;
}

uint64_t suspects_version(const Suspects *suspects)
{
    return suspects->version;
}
