/* Gathers the facts for explain.h: some are at hand, and some take a probe or a read. */
#include <zkside/base/net.h>
#include <zkside/diagnosis.h>

#include "explain.h"
#include "reach.h"
#include "survey.h"

/* Of this host's services with the name, so many are explained; those in trouble go first. */
#define MAX_LOCAL 20
#define MAX_REACHES 32

G_STATIC_ASSERT(REACH_TIMEOUT_MS < EXPLAIN_TIMEOUT_MS);

struct ExplainJob {
    Agent *agent;
    char *name;
    char *key; /* if the subject named one local service */
    Callback ready;
    void *data;
    unsigned pending;
    GHashTable *reaches;   /* Reach, by "host:port" */
    Subscription *loading; /* while an on-demand catalog fetches the service */
    Survey *survey;
    Doctor *doctor;
    GError *survey_error;
};

static void settle(void *data)
{
    ExplainJob *job = data;
    if (--job->pending == 0)
        job->ready(job->data);
}

static int compare_trouble(const void *a, const void *b)
{
    return ((const LocalService *)a)->registered - ((const LocalService *)b)->registered;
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

static void start_reach(ExplainJob *job, const char *host, uint16_t port)
{
    g_autofree char *endpoint = net_join(host, port);
    if (g_hash_table_size(job->reaches) >= MAX_REACHES ||
        g_hash_table_contains(job->reaches, endpoint))
        return;
    g_hash_table_insert(job->reaches, g_steal_pointer(&endpoint),
                        reach_new(host, port, settle, job));
    job->pending++;
}

static const char *only_on(const ExplainJob *job, const LocalService *service, uint16_t port)
{
    g_autofree char *endpoint = net_join(service->instance->host, port);
    const Reach *reach = g_hash_table_lookup(job->reaches, endpoint);
    return reach ? reach_only_on(reach) : NULL;
}

static void start_reaches(ExplainJob *job)
{
    g_autoptr(GArray) services = local_services(job);
    for (unsigned i = 0; i < MIN(services->len, MAX_LOCAL); i++) {
        const LocalService *service = &g_array_index(services, LocalService, i);
        if (!runs_here(job, service))
            continue;
        start_reach(job, service->instance->host, service->spec->port);
        for (size_t k = 0; k < health_check_count(service->health); k++) {
            CheckStatus check = health_check(service->health, k);
            if (was_refused_at_advertised(&check))
                start_reach(job, service->instance->host, check.spec->port);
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

static void on_surveyed(const GError *error, void *data)
{
    ExplainJob *job = data;
    job->survey = NULL;
    job->survey_error = error ? g_error_copy(error) : NULL;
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

ExplainJob *explain_job_new(Agent *agent, const char *subject, Callback ready, void *data)
{
    ExplainJob *job = g_new(ExplainJob, 1);
    *job = (ExplainJob){ .agent = agent, .ready = ready, .data = data };
    job->reaches =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)reach_free);
    resolve_subject(job, subject);
    start_reaches(job);

    if (is_loading(job)) {
        job->loading =
            notifier_subscribe(catalog_changes(agent->catalog), job->name, on_catalog_change, job);
        job->pending++;
    }
    const char *root = agent->config->zookeeper.root;
    job->doctor = doctor_new(root, false);
    job->survey = survey_start(ensemble_session(agent->ensemble, PURPOSE_WATCHING), root, job->name,
                               job->doctor, on_surveyed, job, &job->survey_error);
    job->pending += job->survey != NULL;
    return job;
}

bool explain_job_is_ready(const ExplainJob *job)
{
    return job->pending == 0;
}

void explain_job_free(ExplainJob *job)
{
    g_clear_pointer(&job->survey, survey_cancel);
    g_clear_pointer(&job->loading, subscription_free);
    g_clear_error(&job->survey_error);
    g_hash_table_unref(job->reaches);
    doctor_free(job->doctor);
    g_free(job->name);
    g_free(job->key);
    g_free(job);
}

static void add_history(cJSON *history, const LocalService *service)
{
    for (size_t i = 0; i < service->history_length; i++) {
        const StateChange *change = &service->history[i];
        cJSON *entry = json_append_object(history);
        json_add_count(entry, "at", (uint64_t)change->at);
        json_add_string(entry, "state", change->state);
        json_add_string(entry, "reason", change->reason);
    }
}

static void add_local(cJSON *entry, const ExplainJob *job, const LocalService *service,
                      bool trusted)
{
    LocalFacts facts = { .service = service,
                         .local = local_status(job->agent->local),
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

    json_add_string(entry, "key", service->spec->key);
    json_add_string(entry, "state", service->state);
    explain_local(cJSON_AddArrayToObject(entry, "steps"), &facts);
    add_history(cJSON_AddArrayToObject(entry, "history"), service);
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
static size_t add_lookup(cJSON *steps, const ExplainJob *job, bool is_local)
{
    Agent *agent = job->agent;
    g_autoptr(GError) error = NULL;
    const Selection *selection =
        balancer_select(agent->balancer, &(Query){ .name = job->name, .zone = "any" }, &error);
    const Service *service = selection ? selection->service : NULL;
    size_t offered = selection ? selection->count : 0;

    g_autoptr(GPtrArray) avoided = g_ptr_array_new();
    for (size_t i = 0; service && i < service->count; i++) {
        if (balancer_is_avoiding(agent->balancer, service->instances[i]))
            g_ptr_array_add(avoided, service->instances[i]);
    }
    bool may_be_misspelt = service && service->count == 0 && !is_local;
    g_autoptr(GPtrArray) names = may_be_misspelt ? known_names(agent) : NULL;
    g_autoptr(GArray) unreadable = catalog_unreadable(agent->catalog, job->name);
    const GError *unsurveyed = job->survey_error;
    g_autoptr(cJSON) java = job->survey || unsurveyed ? NULL : doctor_report(job->doctor);

    LookupFacts facts = {
        .name = job->name,
        .config = &agent->config->zookeeper,
        .connection = ensemble_status(agent->ensemble, PURPOSE_WATCHING),
        .staleness = catalog_staleness(agent->catalog, service),
        .service = service,
        .error = error,
        .is_local = is_local,
        .offered = offered,
        .names = names,
        .avoided = avoided,
        .unreadable = unreadable,
        .java_report = java,
        .java_problem = unsurveyed ? unsurveyed->message : "its nodes were not read in time",
    };
    explain_lookup(steps, &facts);
    return offered;
}

cJSON *explain_job_report(ExplainJob *job, bool trusted)
{
    cJSON *report = cJSON_CreateObject();
    json_add_string(report, "name", job->name);

    cJSON *problem = NULL;
    cJSON *local = cJSON_AddArrayToObject(report, "local");
    g_autoptr(GArray) services = local_services(job);
    unsigned shown = MIN(services->len, MAX_LOCAL);
    for (unsigned i = 0; i < shown; i++) {
        const LocalService *service = &g_array_index(services, LocalService, i);
        cJSON *entry = json_append_object(local);
        add_local(entry, job, service, trusted);
        if (!problem && (problem = explain_first_failure(json_get(entry, "steps"))))
            json_add_string(problem, "key", service->spec->key);
    }
    json_add_count(report, "local_omitted", services->len - shown);

    cJSON *lookup = cJSON_AddArrayToObject(report, "lookup");
    cJSON_AddBoolToObject(report, "listed", add_lookup(lookup, job, shown > 0) > 0);
    if (!problem)
        problem = explain_first_failure(lookup);
    cJSON_AddItemToObject(report, "problem", problem ? problem : cJSON_CreateNull());
    return report;
}
