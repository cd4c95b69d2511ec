#include "suspects.h"

#include <zkside/balance.h>
#include <zkside/base/duration.h>
#include <zkside/health.h>

#include <string.h>

#define MAX_SUSPECTS 10000
#define PROBE_TIMEOUT SECONDS(1)
/* Of each lane, however many reports come. The burst also bounds the sockets in use. */
#define PROBES_PER_SECOND 100
#define PROBE_BURST 100
#define SHORTEST_INTERVAL 250
#define LONGEST_INTERVAL SECONDS(5)
#define RETAINED_INTERVAL SECONDS(1)

/* Probes that are due wait in lanes, each with a rate limit of its own. So a stream of false
 * reports cannot keep a recovered instance out, nor one retained service delay the verdicts on the
 * next. */
typedef enum {
    LANE_REPORTED,
    LANE_NEWLY_RETAINED,
    LANE_REPEATED,
    LANE_COUNT
} LaneKind;

typedef struct {
    Suspects *suspects;
    GQueue due;                 /* Suspect */
    int64_t budget_spent_until; /* the rate limit's clock */
    Timer *launcher;
} Lane;

typedef struct {
    Suspects *suspects;
    Instance *instance;
    bool reported; /* since the last probe started */
    bool retained;
    bool judged; /* a probe has ended */
    bool avoided;
    unsigned failures;
    Timer *timer; /* runs between probes */
    Probe *probe;
    GQueue *queue; /* the one that `link` is in */
    GList link;
} Suspect;

typedef struct {
    Suspects *suspects;
    char *name;
    Timer *timer;
} Settling;

struct Suspects {
    Catalog *catalog;
    GHashTable *by_instance; /* Instance → Suspect */
    GHashTable *settling;    /* name → Settling */
    Lane lanes[LANE_COUNT];
    size_t avoided_count;
    uint64_t version;
    LogLimit log_limit;
};

static unsigned hash_instance(const void *instance)
{
    return (unsigned)instance_endpoint_hash(instance);
}

/* A change of metadata makes a new Instance of the same suspect. */
static int is_same_instance(const void *left, const void *right)
{
    const Instance *a = left, *b = right;
    return a->port == b->port && strcmp(a->host, b->host) == 0 && strcmp(a->id, b->id) == 0 &&
           strcmp(a->name, b->name) == 0;
}

static void set_avoided(Suspect *suspect, bool avoided)
{
    Suspects *suspects = suspect->suspects;
    if (suspect->avoided == avoided)
        return;
    suspect->avoided = avoided;
    suspects->avoided_count = avoided ? suspects->avoided_count + 1 : suspects->avoided_count - 1;
    suspects->version++;
    notifier_publish(catalog_changes(suspects->catalog), suspect->instance->name);
}

static void dequeue(Suspect *suspect)
{
    if (suspect->queue)
        g_queue_unlink(suspect->queue, &suspect->link);
    suspect->queue = NULL;
}

static void enqueue(Suspect *suspect)
{
    LaneKind kind = suspect->judged ? LANE_REPEATED : LANE_NEWLY_RETAINED;
    Lane *lane = &suspect->suspects->lanes[suspect->reported ? LANE_REPORTED : kind];
    dequeue(suspect);
    suspect->queue = &lane->due;
    g_queue_push_tail_link(suspect->queue, &suspect->link);
    timer_ensure(lane->launcher, 0);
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

static int compare_id(const void *id, const void *element)
{
    return strcmp(id, (*(Instance *const *)element)->id);
}

/* Only what is listed is ever probed. */
static bool is_still_suspect(Suspect *suspect)
{
    Catalog *catalog = suspect->suspects->catalog;
    const Instance *instance = suspect->instance;
    const Instance *listed = catalog_find_instance(catalog, instance->name, instance->id);
    suspect->retained = !listed;
    if (listed)
        return is_same_instance(listed, instance) && (suspect->reported || suspect->avoided);

    const Service *service = catalog_find(catalog, instance->name, NULL);
    return service && service->count > 0 &&
           bsearch(instance->id, service->instances, service->count, sizeof(Instance *),
                   compare_id);
}

static void on_verdict(const ProbeResult *result, void *data)
{
    Suspect *suspect = data;
    const Instance *instance = suspect->instance;
    suspect->probe = NULL;
    bool dead = result->outcome == PROBE_NONE ? suspect->avoided : result->outcome != PROBE_PASSED;
    if (dead != (suspect->judged && suspect->avoided)) {
        g_autofree char *endpoint = instance_endpoint(instance);
        LogLimit *limit = &suspect->suspects->log_limit;
        if (dead)
            log_limited(limit, LOG_LEVEL_WARNING, "avoiding %s of %s: %s", endpoint, instance->name,
                        result->summary);
        else
            log_limited(limit, LOG_LEVEL_INFO, "%s of %s answers again", endpoint, instance->name);
    }
    suspect->judged = true;
    set_avoided(suspect, dead);

    int64_t pause = suspect->retained ? RETAINED_INTERVAL : SHORTEST_INTERVAL;
    if (dead)
        pause = duration_backoff((int64_t)SHORTEST_INTERVAL * 2, LONGEST_INTERVAL,
                                 suspect->failures, g_random_double());
    suspect->failures = dead ? suspect->failures + 1 : 0;
    timer_start(suspect->timer, pause);
}

static void launch_probes(void *data)
{
    Lane *lane = data;
    Suspects *suspects = lane->suspects;
    const int64_t cost = SECONDS(1) / PROBES_PER_SECOND;
    for (;;) {
        Suspect *suspect = g_queue_peek_head(&lane->due);
        if (!suspect)
            return;
        if (!is_still_suspect(suspect)) {
            set_avoided(suspect, false);
            g_hash_table_remove(suspects->by_instance, suspect->instance);
            continue;
        }
        int64_t now = loop_now();
        int64_t spent_until = MAX(lane->budget_spent_until, now - PROBE_BURST * cost) + cost;
        if (spent_until > now) {
            timer_start(lane->launcher, spent_until - now);
            return;
        }
        lane->budget_spent_until = spent_until;
        dequeue(suspect);
        suspect->reported = false;
        suspect->probe = probe_connect(suspect->instance->host, suspect->instance->port,
                                       PROBE_TIMEOUT, on_verdict, suspect);
    }
}

static void on_pause_over(void *suspect)
{
    enqueue(suspect);
}

static Suspect *add_suspect(Suspects *suspects, Instance *instance)
{
    if (g_hash_table_size(suspects->by_instance) >= MAX_SUSPECTS)
        return NULL;
    Suspect *suspect = g_new(Suspect, 1);
    *suspect = (Suspect){
        .suspects = suspects,
        .instance = instance_ref(instance),
        .timer = timer_new(on_pause_over, suspect),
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
    if (!suspect || suspect->avoided || suspect->reported)
        return;
    suspect->reported = true;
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

/* A host that is gone refuses nothing, so its probe takes the whole timeout, and a large service
 * has more instances than can be probed at once. Callers wait for neither. Those that are slow to
 * answer are avoided until they do, and those not yet probed are taken to be like most that were.
 */
static void presume_verdicts(Suspects *suspects, const Service *service)
{
    g_autoptr(GPtrArray) undecided = g_ptr_array_new();
    size_t answered = 0, silent = 0;
    for (size_t i = 0; i < service->retained_count; i++) {
        Suspect *suspect = g_hash_table_lookup(suspects->by_instance, service->retained[i]);
        if (!suspect)
            continue;
        answered += suspect->judged && !suspect->avoided;
        silent += suspect->judged ? suspect->avoided : suspect->probe != NULL;
        if (!suspect->judged)
            g_ptr_array_add(undecided, suspect);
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
        if (instance->healthy && !g_hash_table_contains(suspects->by_instance, instance))
            added |= add_suspect(suspects, instance) != NULL;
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
    suspects->by_instance =
        g_hash_table_new_full(hash_instance, is_same_instance, NULL, suspect_free);
    suspects->settling = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, settling_free);
    for (Lane *lane = suspects->lanes; lane < suspects->lanes + LANE_COUNT; lane++)
        *lane = (Lane){ .suspects = suspects,
                        .budget_spent_until = INT64_MIN,
                        .launcher = timer_new(launch_probes, lane) };
    return suspects;
}

void suspects_free(Suspects *suspects)
{
    g_hash_table_unref(suspects->by_instance);
    g_hash_table_unref(suspects->settling);
    for (size_t i = 0; i < LANE_COUNT; i++)
        timer_free(suspects->lanes[i].launcher);
    g_free(suspects);
}

bool suspects_avoid(const Suspects *suspects, const Instance *instance)
{
    const Suspect *suspect = g_hash_table_lookup(suspects->by_instance, instance);
    return suspect && suspect->avoided;
}

size_t suspects_avoided_count(const Suspects *suspects)
{
    return suspects->avoided_count;
}

uint64_t suspects_version(const Suspects *suspects)
{
    return suspects->version;
}
