/* Walks the registry, or one service, and judges each node as a Java caller would meet it. The
 * nodes of different services come interleaved. */
#include "explain.h"

#include <string.h>
#include <zkside/base/error.h>
#include <zkside/base/net.h>
#include <zkside/base/text.h>
#include <zkside/walk.h>

#define MAX_RUNNING 4
/* Higher, so that callers with no token cannot keep an operator out. */
#define MAX_RUNNING_TRUSTED 8
/* Of each kind; more are only counted. */
#define MAX_FINDINGS 500
/* A detail may quote a node's data, which can be large. */
#define MAX_DETAIL_CHARACTERS 400

typedef enum {
    FINDING_ENSEMBLE,
    FINDING_RULES,
    FINDING_BREAKS_JAVA,
    FINDING_MIXED,
    FINDING_NESTED,
    FINDING_FORBIDDEN,
    FINDING_DUPLICATE,
    FINDING_LOOPBACK,
    FINDING_NAMESPACE,
    FINDING_OTHER_FRAMEWORK,
    FINDING_NAME,
    FINDING_OPEN_RULES,
    FINDING_KIND_COUNT
} FindingKind;

static const struct {
    const char *name, *fix;
    bool breaks_spring, is_note;
} kinds[] = {
    [FINDING_ENSEMBLE] = { .name = "ensemble" },
    [FINDING_RULES] = { "rules", RULES_FIX },
    [FINDING_BREAKS_JAVA] = { "breaks_java",
                              "Correct the program that writes the node, or delete the node if it "
                              "is left over. One such node hides the whole service from Spring.",
                              .breaks_spring = true },
    [FINDING_MIXED] = { "breaks_java",
                        "Register the instances that are not Dubbo's under another name.",
                        .breaks_spring = true },
    [FINDING_NESTED] = { "nested_name",
                         "Rename one of the two services, so that no name with "
                         "instances is also the start of another.",
                         .breaks_spring = true },
    [FINDING_FORBIDDEN] = { "not_authorised",
                            "Let callers read the node, or give this agent their "
                            "credentials in " ZK_IDENTITY_KEYS ".",
                            .breaks_spring = true },
    [FINDING_DUPLICATE] = { "duplicate",
                            "Register each endpoint once, by the program or by zkside. After a "
                            "crash the older node goes by itself, when its session expires." },
    [FINDING_LOOPBACK] = { "loopback", "Advertise an address that other hosts can reach: "
                                       "\"address\" in zkside, or "
                                       "spring.cloud.zookeeper.discovery.instance-host." },
    [FINDING_NAMESPACE] = { "namespace",
                            "Nothing, unless a caller looks up every name in the registry.",
                            .is_note = true },
    [FINDING_OTHER_FRAMEWORK] = { "other_framework",
                                  "Nothing, unless a Spring application should call the service.",
                                  .breaks_spring = true, .is_note = true },
    [FINDING_NAME] = { "name_is_no_host",
                       "Rename the service if a Spring application should call it.",
                       .is_note = true },
    [FINDING_OPEN_RULES] = { "open_rules",
                             "Give it an ACL that names every host's identity, with setAcl -R in "
                             "zkCli.sh.",
                             .is_note = true },
};

/* What is remembered of a service until its last node has been seen. */
typedef struct {
    GHashTable *endpoints; /* "host:port" to the first id that had it */
    GStringChunk *texts;   /* of that table, which is then freed in a moment however large */
    GPtrArray *folders;    /* ids */
    size_t leaves;
    /* Of the leaves that are instances. */
    struct {
        size_t count;
        char *first_id;
    } formats[INSTANCE_FORMAT_COUNT];
    /* Id, then why Spring throws, for instances in another framework's format. They are a problem
     * only if the service has nodes of several kinds. */
    GPtrArray *foreign;
} Visit;

struct DoctorJob {
    Ensemble *ensemble;
    bool walking;
    bool whole; /* it reads every service, nested ones included */
    GError *error;
    DoctorDone done; /* NULL once the owner has let go */
    void *data;

    DoctorReport report;
    bool shared;        /* hosts share the registry */
    GHashTable *visits; /* by the service's name */
    GPtrArray *findings[FINDING_KIND_COUNT];
    size_t counts[FINDING_KIND_COUNT];
};

static unsigned running;

static void finding_free(void *data)
{
    Finding *finding = data;
    g_free(finding->service);
    g_free(finding->path);
    g_free(finding->detail);
    g_free(finding->fix);
    g_free(finding);
}

static void visit_free(void *data)
{
    Visit *visit = data;
    g_hash_table_unref(visit->endpoints);
    g_string_chunk_free(visit->texts);
    g_ptr_array_unref(visit->folders);
    g_ptr_array_unref(visit->foreign);
    for (size_t format = 0; format < INSTANCE_FORMAT_COUNT; format++)
        g_free(visit->formats[format].first_id);
    g_free(visit);
}

/* `id` is NULL for the service's own node. */
G_GNUC_PRINTF(5, 6)
static void find(DoctorJob *job, FindingKind kind, const char *service, const char *id,
                 const char *format, ...)
{
    if (job->counts[kind]++ >= MAX_FINDINGS)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *detail = g_utf8_make_valid(text, -1);

    Finding *finding = g_new(Finding, 1);
    finding->kind = kinds[kind].name;
    finding->fix = g_strdup(kinds[kind].fix);
    finding->is_note = kinds[kind].is_note;
    finding->breaks_spring = kinds[kind].breaks_spring;
    finding->service = g_strdup(service);
    finding->path = g_build_path("/", "/", job->report.root, service, id, NULL);
    finding->detail =
        g_utf8_substring(detail, 0, MIN(g_utf8_strlen(detail, -1), MAX_DETAIL_CHARACTERS));
    g_ptr_array_add(job->findings[kind], finding);
}

static Visit *visit_of(DoctorJob *job, const char *service)
{
    Visit *visit = g_hash_table_lookup(job->visits, service);
    if (!visit) {
        visit = g_new0(Visit, 1);
        visit->endpoints = g_hash_table_new(g_str_hash, g_str_equal);
        visit->texts = g_string_chunk_new(2048);
        visit->folders = g_ptr_array_new_with_free_func(g_free);
        visit->foreign = g_ptr_array_new_with_free_func(g_free);
        g_hash_table_insert(job->visits, g_strdup(service), visit);
    }
    return visit;
}

/* Connecting to the unspecified address also reaches the caller's own host. */
static bool means_own_host(const char *host)
{
    Address address;
    return net_is_loopback_host(host) ||
           (address_parse(host, 0, &address) && address_is_wildcard(&address));
}

static void examine_endpoint(DoctorJob *job, Visit *visit, const Instance *instance)
{
    g_autofree char *spelt = instance_endpoint(instance);
    g_autofree char *endpoint = g_ascii_strdown(spelt, -1);
    if (means_own_host(instance->host))
        find(job, FINDING_LOOPBACK, instance->name, instance->id,
             "%s sends each caller to its own host, and hosts share this registry", endpoint);
    else
        job->shared = true;

    const char *twin = g_hash_table_lookup(visit->endpoints, endpoint);
    if (twin)
        find(job, FINDING_DUPLICATE, instance->name, instance->id,
             "%s is also registered as %s, so it gets a double share of calls", endpoint, twin);
    else
        g_hash_table_insert(visit->endpoints, g_string_chunk_insert(visit->texts, endpoint),
                            g_string_chunk_insert(visit->texts, instance->id));
}

static void find_java_fault(DoctorJob *job, const char *service, const char *id, const char *fault)
{
    find(job, FINDING_BREAKS_JAVA, service, id, "Spring's look-up of %s throws on this node: %s",
         service, fault);
}

/* It has, or once had, children: it is part of a nested name. */
static bool is_folder(const ZkReply *node)
{
    return node->result == ZK_OK && zk_stat_had_children(&node->stat);
}

static void examine_node(DoctorJob *job, const char *service, const char *id, const ZkReply *node)
{
    Visit *visit = visit_of(job, service);
    job->report.nodes++;
    if (is_folder(node) && node->length == 0) {
        g_ptr_array_add(visit->folders, g_strdup(id));
        return;
    }
    visit->leaves++;
    if (node->result != ZK_OK) {
        find(job, FINDING_FORBIDDEN, service, id,
             "its ACL forbids reading it, so the look-up throws for callers with our credentials");
        return;
    }

    g_autofree char *fault = instance_java_fault(node->data, node->length);
    g_autoptr(Instance) instance = instance_parse(service, id, node->data, node->length, NULL);
    InstanceFormat format = instance ? instance->format : INSTANCE_FORMAT_CURATOR;
    if (fault && format == INSTANCE_FORMAT_CURATOR) {
        find_java_fault(job, service, id, fault);
    } else if (fault && format != INSTANCE_FORMAT_DUBBO) {
        g_ptr_array_add(visit->foreign, g_strdup(id));
        g_ptr_array_add(visit->foreign, g_steal_pointer(&fault));
    }
    if (!instance)
        return;
    if (visit->formats[format].count++ == 0)
        visit->formats[format].first_id = g_strdup(id);
    examine_endpoint(job, visit, instance);
}

/* An instance of any format but Dubbo's, or NULL. */
static const char *find_non_dubbo(const Visit *visit)
{
    for (size_t format = 0; format < INSTANCE_FORMAT_COUNT; format++) {
        if (format != INSTANCE_FORMAT_DUBBO && visit->formats[format].count > 0)
            return visit->formats[format].first_id;
    }
    return NULL;
}

/* The format of all the service's instances. Curator's stands for a mix too, and for none. */
static InstanceFormat sole_format(const Visit *visit)
{
    InstanceFormat sole = INSTANCE_FORMAT_CURATOR;
    unsigned present = 0;
    for (InstanceFormat format = 0; format < INSTANCE_FORMAT_COUNT; format++) {
        if (visit->formats[format].count > 0) {
            sole = format;
            present++;
        }
    }
    return present == 1 ? sole : INSTANCE_FORMAT_CURATOR;
}

static void judge_service(DoctorJob *job, const char *name, const Visit *visit)
{
    InstanceFormat format = sole_format(visit);
    if (format != INSTANCE_FORMAT_CURATOR) {
        find(job, FINDING_OTHER_FRAMEWORK, name, NULL,
             "its instances are %s, which Spring cannot look up",
             instance_format_description(format));
        return;
    }
    for (unsigned i = 0; i < visit->foreign->len; i += 2)
        find_java_fault(job, name, visit->foreign->pdata[i], visit->foreign->pdata[i + 1]);

    const char *dubbo = visit->formats[INSTANCE_FORMAT_DUBBO].first_id;
    if (dubbo)
        find(job, FINDING_MIXED, name, NULL,
             "it mixes Dubbo's nodes, such as %s, with others, such as %s. Dubbo's consumers throw "
             "on the others, and Spring's on Dubbo's",
             dubbo, find_non_dubbo(visit));

    /* A nested name has its note already. */
    const char *warning = strchr(name, '/') ? NULL : instance_name_warning(name);
    if (warning && visit->leaves > 0)
        find(job, FINDING_NAME, name, NULL, "%s", warning);
}

/* `readable` is false if its ACL forbids listing its nodes. */
static void finish_service(DoctorJob *job, const char *name, bool readable)
{
    const Visit *visit = visit_of(job, name);
    if (!readable)
        find(job, FINDING_FORBIDDEN, name, NULL,
             "its ACL forbids listing it, so the look-up throws for callers with our credentials");

    judge_service(job, name, visit);

    /* Spring allows nested names. They do harm only where the outer name is a service too. */
    for (unsigned i = 0; i < visit->folders->len; i++) {
        const char *id = visit->folders->pdata[i];
        if (visit->leaves > 0)
            find(job, FINDING_NESTED, name, id,
                 "Spring's look-up of %s throws on this node, the folder of %s/%s", name, name, id);
        else
            find(job, FINDING_NAMESPACE, name, id,
                 "a look-up of %s would throw, but that is only the start of %s/%s. "
                 "RestTemplate and Gateway cannot call a name with a slash",
                 name, name, id);
    }
    if (visit->leaves > 0 || visit->folders->len == 0)
        job->report.services++;
    g_hash_table_remove(job->visits, name);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp((*(const Finding *const *)a)->path, (*(const Finding *const *)b)->path);
}

static void find_rules_problem(DoctorJob *job, const Agent *agent, const char *name)
{
    const char *problem = rules_problem(agent->rules, name);
    GPtrArray *findings = job->findings[FINDING_RULES];
    if (!problem || findings->len == MAX_FINDINGS)
        return;
    find(job, FINDING_RULES, name ?: "", NULL, "%s", problem);
    Finding *finding = findings->pdata[findings->len - 1];
    text_replace(&finding->path,
                 g_build_path("/", agent->config->zookeeper.rules_root, name, NULL));
}

static void on_rules_acl(const ZkReply *reply, void *data)
{
    DoctorJob *job = data;
    /* All rights, as ZooKeeper's open ACL has them. */
    if (reply->result != ZK_OK || !strstr(reply->data, "31\nworld\nanyone\n"))
        return;
    find(job, FINDING_OPEN_RULES, "", NULL,
         "any client of ZooKeeper may change the traffic rules, and so take instances out");
    Finding *finding = job->findings[FINDING_OPEN_RULES]->pdata[0];
    text_replace(&finding->path, g_strdup(reply->path));
}

/* The problems come from memory, since the rules lie outside the registry. The ACL matters only to
 * a site that has identities, and its reply comes before the walk's. */
static void examine_rules(DoctorJob *job, const Agent *agent, Zk *zk)
{
    const ZooKeeperConfig *config = &agent->config->zookeeper;
    if (config->digest || config->sasl_user)
        zk_get_acl(zk, config->rules_root, on_rules_acl, job);
    find_rules_problem(job, agent, NULL);
    g_autoptr(GPtrArray) names = rules_names(agent->rules);
    for (unsigned i = 0; i < names->len && !rules_problem(agent->rules, NULL); i++)
        find_rules_problem(job, agent, names->pdata[i]);
}

static const DoctorReport *finish_report(DoctorJob *job)
{
    const EnsembleFault *fault = ensemble_fault(job->ensemble);
    if (fault) {
        find(job, FINDING_ENSEMBLE, "", NULL, "%s", fault->detail);
        Finding *finding = job->findings[FINDING_ENSEMBLE]->pdata[0];
        text_replace(&finding->fix, g_strdup(fault->fix));
    }
    for (FindingKind kind = 0; kind < FINDING_KIND_COUNT; kind++) {
        if (kind == FINDING_LOOPBACK && !job->shared)
            continue;
        g_ptr_array_sort(job->findings[kind], compare_paths);
        g_ptr_array_extend(job->report.findings, job->findings[kind], NULL, NULL);
        if (!kinds[kind].is_note)
            job->report.omitted += job->counts[kind] - job->findings[kind]->len;
    }
    return &job->report;
}

/* ZooKeeper on another host shows that hosts share the registry. */
static bool has_remote_server(const Zk *zk)
{
    const GArray *servers = zk_server_addresses(zk);
    for (unsigned i = 0; i < servers->len; i++) {
        if (!address_is_loopback(&g_array_index(servers, Address, i)))
            return true;
    }
    return false;
}

/* Each child of the root is a service. */
static WalkStep choose(const char *folder, G_GNUC_UNUSED const char *child, void *data)
{
    const DoctorJob *job = data;
    if (!job->done)
        return WALK_SKIP;
    return *folder ? WALK_READ : WALK_ENTER;
}

static bool read_child(const char *folder, const char *child, const ZkReply *reply, void *data)
{
    DoctorJob *job = data;
    examine_node(job, folder, child, reply);
    if (!is_folder(reply) || !job->whole)
        return false;
    g_auto(GStrv) levels = g_strsplit(folder, "/", -1);
    return g_strv_length(levels) < SERVICE_NAME_MAX_LEVELS;
}

static void leave(const char *folder, bool readable, void *data)
{
    DoctorJob *job = data;
    if (*folder)
        finish_service(job, folder, readable);
    else if (!readable)
        error_set(&job->error, ERROR_NOT_AUTHORISED,
                  "the ACL of %s does not let this agent read it; check " ZK_IDENTITY_KEYS,
                  job->report.root);
}

static void on_walked(ZkResult result, void *data)
{
    DoctorJob *job = data;
    job->walking = false;
    running--;
    if (!job->done) {
        doctor_job_free(job);
        return;
    }
    if (result != ZK_OK && !job->error)
        error_set(&job->error, ERROR_UNAVAILABLE, "reading the registry failed: %s; try again",
                  zk_result_text(result));
    job->done(job->error ? NULL : finish_report(job), job->error, job->data);
}

DoctorJob *doctor_job_new(Agent *agent, const char *name, bool trusted, DoctorDone done, void *data,
                          GError **error)
{
    /* Whoever has just repaired a node, through another server, must see the repair. */
    static const WalkHandlers handlers = { choose, read_child, leave, on_walked,
                                           .sync_first = true };
    Zk *zk = ensemble_session(agent->ensemble, PURPOSE_WATCHING);
    if (!ensemble_check_answering(agent->ensemble, PURPOSE_WATCHING, error))
        return NULL;
    unsigned limit = trusted ? MAX_RUNNING_TRUSTED : MAX_RUNNING;
    if (running >= limit) {
        error_set(error, ERROR_LIMIT,
                  "the registry is being read %u times over, which is the limit; try again later",
                  limit);
        return NULL;
    }
    running++;
    const char *root = agent->config->zookeeper.root;
    DoctorJob *job = g_new(DoctorJob, 1);
    *job =
        (DoctorJob){ .ensemble = agent->ensemble,
                     .report = { .root = g_strdup(root), .findings = g_ptr_array_new() },
                     .shared = has_remote_server(zk),
                     .visits = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, visit_free),
                     .whole = !name,
                     .walking = true,
                     .done = done,
                     .data = data };
    for (size_t kind = 0; kind < FINDING_KIND_COUNT; kind++)
        job->findings[kind] = g_ptr_array_new_with_free_func(finding_free);
    if (job->whole && agent->config->zookeeper.rules_root)
        examine_rules(job, agent, zk);
    walk_start(zk, root, name ? name : "", &handlers, job);
    return job;
}

void doctor_job_free(DoctorJob *job)
{
    /* Its reads count towards the limit until they are answered. Otherwise callers who hang up
     * could queue any number of them for a slow server. */
    job->done = NULL;
    if (job->walking)
        return;
    for (size_t kind = 0; kind < FINDING_KIND_COUNT; kind++)
        g_ptr_array_unref(job->findings[kind]);
    g_hash_table_unref(job->visits);
    g_ptr_array_unref(job->report.findings);
    g_clear_error(&job->error);
    g_free(job->report.root);
    g_free(job);
}
