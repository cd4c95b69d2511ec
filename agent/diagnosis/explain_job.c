#include <zkside/base/net.h>
#include <zkside/diagnosis.h>

#include "explain.h"
#include "loopback_probe.h"

/* How many of this host's services with the name are explained. Those in trouble go first. */
#define MAX_LOCAL 20
#define MAX_LOOPBACK_PROBES 32

G_STATIC_ASSERT(LOOPBACK_PROBE_TIMEOUT_MS < EXPLAIN_TIMEOUT_MS);

struct ExplainJob {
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
    g_autoptr(GArray) all = local_list(job->agent->local, job->key ? job->key : job->name);
    GArray *matching = g_array_new(false, false, sizeof(LocalService));
    for (unsigned i = 0; i < all->len; i++) {
        const LocalService *service = &g_array_index(all, LocalService, i);
        if (job->key ? g_str_equal(service->spec->key, job->key)
                     : g_str_equal(service->spec->name, job->name))
            g_array_append_vals(matching, service, 1);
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

static bool was_refused_at_advertised(const CheckStatus *check)
{
    return check->outcome == PROBE_REFUSED && check->spec->kind != CHECK_TTL && !check->spec->host;
}

static void start_loopback_probe(ExplainJob *job, const char *host, uint16_t port)
{
    g_autofree char *endpoint = net_join(host, port);
    if (g_hash_table_size(job->loopback_probes) >= MAX_LOOPBACK_PROBES ||
        g_hash_table_contains(job->loopback_probes, endpoint))
        return;
    g_hash_table_insert(job->loopback_probes, g_steal_pointer(&endpoint),
                        loopback_probe_new(host, port, settle, job));
    job->pending++;
}

static const char *only_on(const ExplainJob *job, const LocalService *service, uint16_t port)
{
    g_autofree char *endpoint = net_join(service->instance->host, port);
    const LoopbackProbe *probe = g_hash_table_lookup(job->loopback_probes, endpoint);
    return probe ? loopback_probe_only_on(probe) : NULL;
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
            if (was_refused_at_advertised(&check))
                start_loopback_probe(job, service->instance->host, check.spec->port);
        }
    }
}

static bool is_loading(const ExplainJob *job)
{
    Catalog *catalog = job->agent->catalog;
    return !catalog_find(catalog, job->name, NULL) && catalog_is_loading(catalog);
}

static void on_catalog_change(G_GNUC_UNUSED const char *topic, void *data)
{
    ExplainJob *job = data;
    if (is_loading(job))
        return;
    g_clear_pointer(&job->loading, subscription_free);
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
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)loopback_probe_free);
    resolve_subject(job, subject);
    start_loopback_probes(job);

    if (is_loading(job)) {
        job->loading =
            notifier_subscribe(catalog_changes(agent->catalog), job->name, on_catalog_change, job);
        job->pending++;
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
    g_free(job->name);
    g_free(job->key);
    g_free(job);
}

static GPtrArray *local_steps(const ExplainJob *job, const LocalService *service, bool trusted)
{
    LocalFacts facts = { .service = service,
                         .local = local_status(job->agent->local),
                         .fault = ensemble_fault(job->agent->ensemble),
                         .config = job->agent->config,
                         .now = loop_now(),
                         .trusted = trusted };
    if (service->health) {
        facts.check_count = health_check_count(service->health);
        facts.health = health_state(service->health);
        facts.health_reason = health_reason(service->health);
        facts.only_on = only_on(job, service, service->spec->port);
    }
    g_autofree CheckFacts *checks = g_new0(CheckFacts, facts.check_count);
    for (size_t i = 0; i < facts.check_count; i++) {
        checks[i].status = health_check(service->health, i);
        if (was_refused_at_advertised(&checks[i].status))
            checks[i].only_on = only_on(job, service, checks[i].status.spec->port);
    }
    facts.checks = checks;

    GPtrArray *steps = step_list_new();
    explain_local(steps, &facts);
    return steps;
}

/* Borrowed names, each once. The caller frees the array. */
static GPtrArray *known_names(Agent *agent)
{
    GPtrArray *names = g_ptr_array_new();
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) services = catalog_list(agent->catalog, NULL);
    g_autoptr(GArray) local = local_list(agent->local, NULL);
    unsigned listed = services ? services->len : 0;
    for (unsigned i = 0; i < listed + local->len; i++) {
        char *name = i < listed ? (char *)((const Service *)services->pdata[i])->name
                                : g_array_index(local, LocalService, i - listed).spec->name;
        if (g_hash_table_add(seen, name))
            g_ptr_array_add(names, name);
    }
    return names;
}

/* Returns how many instances callers get. */
static size_t add_lookup(GPtrArray *steps, const ExplainJob *job, bool is_local)
{
    Agent *agent = job->agent;
    g_autoptr(GError) error = NULL;
    const Selection *selection =
        balancer_select(agent->balancer, &(Query){ .name = job->name, .zone = "any" }, &error);
    const Service *service = selection ? selection->service : NULL;
    size_t offered = selection ? selection->count : 0;

    g_autoptr(GPtrArray) avoided = g_ptr_array_new();
    for (size_t i = 0; service && i < service->count; i++) {
        const char *reason = balancer_why_avoided(agent->balancer, service->instances[i]);
        if (reason) {
            g_ptr_array_add(avoided, service->instances[i]);
            g_ptr_array_add(avoided, (char *)reason);
        }
    }
    bool may_be_misspelt = service && service->count == 0 && !is_local;
    g_autoptr(GPtrArray) names = may_be_misspelt ? known_names(agent) : NULL;
    g_autoptr(GArray) unreadable = catalog_unreadable(agent->catalog, job->name);

    LookupFacts facts = {
        .name = job->name,
        .config = &agent->config->zookeeper,
        .connection = ensemble_status(agent->ensemble, PURPOSE_WATCHING),
        .fault = ensemble_fault(agent->ensemble),
        .staleness = catalog_staleness(agent->catalog, service),
        .service = service,
        .error = error,
        .is_local = is_local,
        .offered = offered,
        .names = names,
        .avoided = avoided,
        .unreadable = unreadable,
        .java_report = job->java_report,
        .java_problem =
            job->doctor_error ? job->doctor_error->message : "its nodes were not read in time",
    };
    explain_lookup(steps, &facts);
    return offered;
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
        .lookup = step_list_new(),
    };
    for (unsigned i = 0; i < shown; i++) {
        const LocalService *service = &g_array_index(services, LocalService, i);
        LocalExplanation local = { *service, local_steps(job, service, trusted) };
        g_array_append_val(explanation->local, local);
        const ExplainStep *failure = step_first_failure(local.steps);
        if (failure && !explanation->problem) {
            explanation->problem = failure;
            explanation->problem_key = service->spec->key;
        }
    }
    explanation->listed = add_lookup(explanation->lookup, job, shown > 0) > 0;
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
