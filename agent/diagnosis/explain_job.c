#include "explain.h"

#include <zkside/base/net.h>

/* How many of this host's services with the name are explained. Those in trouble go first. */
#define MAX_LOCAL 20
#define MAX_LOOPBACK_PROBES 32
#define LOOPBACK_PROBE_TIMEOUT_MS 1000

G_STATIC_ASSERT(LOOPBACK_PROBE_TIMEOUT_MS < EXPLAIN_TIMEOUT_MS);

static const char *const loopbacks[] = { "127.0.0.1", "::1" };

/* One attempt to connect. */
typedef struct {
    ExplainJob *job;
    Probe *probe;
    ProbeOutcome outcome;
} Trial;

/* Finds out whether a program listens on loopback only: it refuses a connection to the advertised
 * address and accepts one to 127.0.0.1 or ::1. */
typedef struct {
    Trial advertised, loopback[G_N_ELEMENTS(loopbacks)];
} LoopbackProbe;

struct ExplainJob {
    /* The search for similar names goes through the catalog and then this host's services. */
    Timer *search;
    bool searches_host;
    char *searched; /* the last name or key so far, or NULL */
    GPtrArray *similar_names;

    Agent *agent;
    char *name;
    char *key; /* if the subject named one local service */
    Callback ready;
    void *data;
    unsigned pending;
    GHashTable *loopback_probes; /* LoopbackProbe, by "host:port" */
    Subscription *loading;       /* while an on-demand catalog fetches the service */
    DoctorJob *doctor;
    const DoctorReport *java_report;
    GError *doctor_error;
};

static void settle(void *data)
{
    ExplainJob *job = data;
    if (--job->pending == 0)
        job->ready(job->data);
}

static int compare_trouble(const void *a, const void *b)
{
    const LocalService *first = a, *second = b;
    if (first->registered == second->registered)
        return 0;
    return first->registered ? 1 : -1;
}

/* LocalService. The caller frees the array. */
static GArray *local_services(const ExplainJob *job)
{
    const char *word = job->key ? job->key : job->name;
    g_auto(GStrv) keys = local_keys(job->agent->local, word);
    GArray *matching = g_array_new(false, false, sizeof(LocalService));
    for (char **key = keys; *key; key++) {
        LocalService service;
        if (local_find(job->agent->local, *key, &service, NULL) &&
            g_str_equal(job->key ? *key : service.spec->name, word))
            g_array_append_val(matching, service);
    }
    g_array_sort(matching, compare_trouble);
    return matching;
}

/* Loopback says nothing about a service that runs on another machine. */
static bool runs_here(const ExplainJob *job, const LocalService *service)
{
    const char *own = service->spec->address;
    return service->instance && (!own || net_is_loopback_host(own) ||
                                 g_strcmp0(own, local_status(job->agent->local).address) == 0);
}

static void on_probed(const ProbeResult *result, void *data)
{
    Trial *trial = data;
    trial->probe = NULL;
    trial->outcome = result->outcome;
    settle(trial->job);
}

static void start_trial(ExplainJob *job, Trial *trial, const char *host, uint16_t port)
{
    trial->job = job;
    trial->probe = probe_connect(host, port, LOOPBACK_PROBE_TIMEOUT_MS, on_probed, trial);
    job->pending++;
}

static void start_loopback_probe(ExplainJob *job, const char *host, uint16_t port)
{
    g_autofree char *endpoint = net_join(host, port);
    if (g_hash_table_size(job->loopback_probes) >= MAX_LOOPBACK_PROBES ||
        g_hash_table_contains(job->loopback_probes, endpoint))
        return;
    LoopbackProbe *probe = g_new0(LoopbackProbe, 1);
    g_hash_table_insert(job->loopback_probes, g_steal_pointer(&endpoint), probe);
    for (size_t i = 0; i < G_N_ELEMENTS(loopbacks); i++)
        start_trial(job, &probe->loopback[i], loopbacks[i], port);
    /* Last, so that a program that starts listening everywhere meanwhile is not misjudged. */
    start_trial(job, &probe->advertised, host, port);
}

static void loopback_probe_free(void *data)
{
    LoopbackProbe *probe = data;
    g_clear_pointer(&probe->advertised.probe, probe_cancel);
    for (size_t i = 0; i < G_N_ELEMENTS(loopbacks); i++)
        g_clear_pointer(&probe->loopback[i].probe, probe_cancel);
    g_free(probe);
}

static void add_if_confined(void *endpoint, void *value, void *confined)
{
    const LoopbackProbe *probe = value;
    for (size_t i = 0; i < G_N_ELEMENTS(loopbacks); i++) {
        if (probe->advertised.outcome == PROBE_REFUSED &&
            probe->loopback[i].outcome == PROBE_PASSED) {
            g_hash_table_insert(confined, endpoint, (char *)loopbacks[i]);
            return;
        }
    }
}

static void start_loopback_probes(ExplainJob *job)
{
    g_autoptr(GArray) services = local_services(job);
    for (unsigned i = 0; i < MIN(services->len, MAX_LOCAL); i++) {
        const LocalService *service = &g_array_index(services, LocalService, i);
        if (!runs_here(job, service))
            continue;
        start_loopback_probe(job, service->instance->host, service->spec->port);
        for (size_t k = 0; k < health_check_count(service->health); k++) {
            CheckStatus check = health_check(service->health, k);
            if (explain_was_refused(&check))
                start_loopback_probe(job, service->instance->host, check.spec->port);
        }
    }
}

/* A slip of the keyboard, or one name within the other: "orders" and "shop/orders-service". */
static bool resembles(const char *name, const char *other)
{
    if (MIN(strlen(name), strlen(other)) >= 3 &&
        (strcasestr(name, other) || strcasestr(other, name)))
        return true;
    return text_is_similar(name, other);
}

/* NULL after the last. */
static const char *next_name(ExplainJob *job)
{
    const Service *service =
        job->searches_host ? NULL : catalog_next(job->agent->catalog, job->searched);
    if (service) {
        text_replace(&job->searched, g_strdup(service->name));
        return service->name;
    }
    LocalService local;
    bool found = local_next(job->agent->local, job->searches_host ? job->searched : NULL, &local);
    job->searches_host = true;
    text_replace(&job->searched, found ? g_strdup(local.spec->key) : NULL);
    return found ? local.spec->name : NULL;
}

static void search_similar(void *data)
{
    ExplainJob *job = data;
    int64_t end = loop_slice_end();
    for (const char *other; (other = next_name(job));) {
        if (!g_str_equal(other, job->name) && resembles(job->name, other) &&
            !(job->searches_host &&
              (catalog_knows(job->agent->catalog, other) ||
               g_ptr_array_find_with_equal_func(job->similar_names, other, g_str_equal, NULL))))
            g_ptr_array_add(job->similar_names, g_strdup(other));
        if (loop_slice_is_over(end)) {
            timer_start(job->search, 0);
            return;
        }
    }
    settle(job);
}

/* Only a name that leads nowhere may be misspelt. */
static void start_search(ExplainJob *job)
{
    const Service *service = catalog_find(job->agent->catalog, job->name, NULL);
    g_autoptr(GArray) local = local_services(job);
    if (!service || service->count > 0 || local->len > 0)
        return;
    timer_start(job->search, 0);
    job->pending++;
}

static bool is_loading(const ExplainJob *job)
{
    Catalog *catalog = job->agent->catalog;
    return !catalog_find_certain(catalog, job->name, NULL) && catalog_is_loading(catalog);
}

static void on_catalog_change(G_GNUC_UNUSED const char *topic, void *data)
{
    ExplainJob *job = data;
    if (is_loading(job))
        return;
    g_clear_pointer(&job->loading, subscription_free);
    start_search(job);
    settle(job);
}

static void on_examined(const DoctorReport *report, const GError *error, void *data)
{
    ExplainJob *job = data;
    job->java_report = report;
    job->doctor_error = error ? g_error_copy(error) : NULL;
    settle(job);
}

static void resolve_subject(ExplainJob *job, const char *subject)
{
    job->name = g_strdup(subject);
    g_autoptr(GArray) named = local_services(job);
    LocalService keyed;
    if (named->len == 0 && local_find(job->agent->local, subject, &keyed, NULL)) {
        job->key = job->name;
        job->name = g_strdup(keyed.spec->name);
    }
}

ExplainJob *explain_job_new(Agent *agent, const char *subject, bool trusted, Callback ready,
                            void *data)
{
    ExplainJob *job = g_new(ExplainJob, 1);
    *job = (ExplainJob){ .agent = agent, .ready = ready, .data = data };
    job->loopback_probes =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, loopback_probe_free);
    job->search = timer_new(search_similar, job);
    job->similar_names = g_ptr_array_new_with_free_func(g_free);
    resolve_subject(job, subject);
    start_loopback_probes(job);

    if (is_loading(job)) {
        job->loading =
            notifier_subscribe(catalog_changes(agent->catalog), job->name, on_catalog_change, job);
        job->pending++;
    } else {
        start_search(job);
    }
    job->doctor = doctor_job_new(agent, job->name, trusted, on_examined, job, &job->doctor_error);
    if (job->doctor)
        job->pending++;
    return job;
}

bool explain_job_is_ready(const ExplainJob *job)
{
    return job->pending == 0;
}

void explain_job_free(ExplainJob *job)
{
    g_clear_pointer(&job->doctor, doctor_job_free);
    g_clear_pointer(&job->loading, subscription_free);
    g_clear_error(&job->doctor_error);
    g_hash_table_unref(job->loopback_probes);
    timer_free(job->search);
    g_free(job->searched);
    g_ptr_array_unref(job->similar_names);
    g_free(job->name);
    g_free(job->key);
    g_free(job);
}

Explanation *explain_job_report(ExplainJob *job, bool trusted)
{
    g_autoptr(GArray) services = local_services(job);
    unsigned shown = MIN(services->len, MAX_LOCAL);
    Explanation *explanation = g_new(Explanation, 1);
    *explanation = (Explanation){
        .name = job->name,
        .local = g_array_new(false, false, sizeof(LocalExplanation)),
        .local_omitted = services->len - shown,
    };
    g_autoptr(GHashTable) confined = g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_foreach(job->loopback_probes, add_if_confined, confined);
    for (unsigned i = 0; i < shown; i++) {
        const LocalService *service = &g_array_index(services, LocalService, i);
        LocalExplanation local = { *service,
                                   explain_local(job->agent, service, confined, trusted) };
        g_array_append_val(explanation->local, local);
        const ExplainStep *failure = step_first_failure(local.steps);
        if (failure && !explanation->problem) {
            explanation->problem = failure;
            explanation->problem_key = service->spec->key;
        }
    }
    explain_lookup(explanation, job->agent, job->java_report,
                   job->doctor_error ? job->doctor_error->message
                                     : "its nodes were not read in time",
                   job->similar_names);
    if (!explanation->problem)
        explanation->problem = step_first_failure(explanation->lookup);
    return explanation;
}

void explanation_free(Explanation *explanation)
{
    for (unsigned i = 0; i < explanation->local->len; i++)
        g_ptr_array_unref(g_array_index(explanation->local, LocalExplanation, i).steps);
    g_array_unref(explanation->local);
    g_ptr_array_unref(explanation->lookup);
    g_free(explanation);
}
