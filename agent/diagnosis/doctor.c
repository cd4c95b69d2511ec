#include "doctor.h"

#include <string.h>
#include <zkside/base/net.h>
#include <zkside/base/text.h>
#include <zkside/instance.h>

/* A detail may quote a node's data, which can be large. */
#define MAX_DETAIL_CHARACTERS 400

typedef enum {
    FINDING_ENSEMBLE,
    FINDING_BREAKS_JAVA,
    FINDING_MIXED,
    FINDING_NESTED,
    FINDING_FORBIDDEN,
    FINDING_DUPLICATE,
    FINDING_LOOPBACK,
    FINDING_NAMESPACE,
    FINDING_OTHER_FRAMEWORK,
    FINDING_NAME,
    FINDING_KIND_COUNT
} FindingKind;

static const struct {
    const char *name, *fix;
    bool breaks_spring, is_note;
} kinds[] = {
    [FINDING_ENSEMBLE] = { .name = "ensemble" },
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
                            "credentials in zookeeper.digest_file.",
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
};

/* What is remembered of a service until its last node has been seen. */
typedef struct {
    GHashTable *endpoints; /* "host:port" to the first id that had it */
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

struct Doctor {
    DoctorReport report;
    bool shared;        /* hosts share the registry */
    GHashTable *visits; /* by the service's name */
    GPtrArray *findings[FINDING_KIND_COUNT];
    size_t counts[FINDING_KIND_COUNT];
};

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
    g_ptr_array_unref(visit->folders);
    g_ptr_array_unref(visit->foreign);
    for (size_t format = 0; format < INSTANCE_FORMAT_COUNT; format++)
        g_free(visit->formats[format].first_id);
    g_free(visit);
}

Doctor *doctor_new(const char *root, bool remote)
{
    Doctor *doctor = g_new0(Doctor, 1);
    doctor->report.root = g_strdup(root);
    doctor->report.findings = g_ptr_array_new();
    doctor->shared = remote;
    doctor->visits = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, visit_free);
    for (size_t kind = 0; kind < FINDING_KIND_COUNT; kind++)
        doctor->findings[kind] = g_ptr_array_new_with_free_func(finding_free);
    return doctor;
}

void doctor_free(Doctor *doctor)
{
    for (size_t kind = 0; kind < FINDING_KIND_COUNT; kind++)
        g_ptr_array_unref(doctor->findings[kind]);
    g_hash_table_unref(doctor->visits);
    g_free(doctor->report.root);
    g_ptr_array_unref(doctor->report.findings);
    g_free(doctor);
}

/* `id` is NULL for the service's own node. */
G_GNUC_PRINTF(5, 6)
static void find(Doctor *doctor, FindingKind kind, const char *service, const char *id,
                 const char *format, ...)
{
    if (doctor->counts[kind]++ >= DOCTOR_MAX_FINDINGS)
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
    finding->path = g_build_path("/", "/", doctor->report.root, service, id, NULL);
    finding->detail =
        g_utf8_substring(detail, 0, MIN(g_utf8_strlen(detail, -1), MAX_DETAIL_CHARACTERS));
    g_ptr_array_add(doctor->findings[kind], finding);
}

static Visit *visit_of(Doctor *doctor, const char *service)
{
    Visit *visit = g_hash_table_lookup(doctor->visits, service);
    if (!visit) {
        visit = g_new0(Visit, 1);
        visit->endpoints = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
        visit->folders = g_ptr_array_new_with_free_func(g_free);
        visit->foreign = g_ptr_array_new_with_free_func(g_free);
        g_hash_table_insert(doctor->visits, g_strdup(service), visit);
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

static void examine_endpoint(Doctor *doctor, Visit *visit, const Instance *instance)
{
    g_autofree char *spelt = instance_endpoint(instance);
    g_autofree char *endpoint = g_ascii_strdown(spelt, -1);
    if (means_own_host(instance->host))
        find(doctor, FINDING_LOOPBACK, instance->name, instance->id,
             "%s sends each caller to its own host, and hosts share this registry", endpoint);
    else
        doctor->shared = true;

    const char *twin = g_hash_table_lookup(visit->endpoints, endpoint);
    if (twin)
        find(doctor, FINDING_DUPLICATE, instance->name, instance->id,
             "%s is also registered as %s, so it gets a double share of calls", endpoint, twin);
    else
        g_hash_table_insert(visit->endpoints, g_steal_pointer(&endpoint), g_strdup(instance->id));
}

static void find_java_fault(Doctor *doctor, const char *service, const char *id, const char *fault)
{
    find(doctor, FINDING_BREAKS_JAVA, service, id, "Spring's look-up of %s throws on this node: %s",
         service, fault);
}

void doctor_examine(Doctor *doctor, const ExaminedNode *node)
{
    Visit *visit = visit_of(doctor, node->service);
    doctor->report.nodes++;
    if (node->is_folder && node->length == 0) {
        g_ptr_array_add(visit->folders, g_strdup(node->id));
        return;
    }
    visit->leaves++;
    if (!node->data) {
        find(doctor, FINDING_FORBIDDEN, node->service, node->id,
             "its ACL forbids reading it, so the look-up throws for callers with our credentials");
        return;
    }

    g_autofree char *fault = instance_java_fault(node->data, node->length);
    g_autoptr(Instance) instance =
        instance_parse(node->service, node->id, node->data, node->length, NULL);
    InstanceFormat format = instance ? instance->format : INSTANCE_FORMAT_CURATOR;
    if (fault && format == INSTANCE_FORMAT_CURATOR) {
        find_java_fault(doctor, node->service, node->id, fault);
    } else if (fault && format != INSTANCE_FORMAT_DUBBO) {
        g_ptr_array_add(visit->foreign, g_strdup(node->id));
        g_ptr_array_add(visit->foreign, g_steal_pointer(&fault));
    }
    if (!instance)
        return;
    if (visit->formats[format].count++ == 0)
        visit->formats[format].first_id = g_strdup(node->id);
    examine_endpoint(doctor, visit, instance);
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

static void judge_service(Doctor *doctor, const char *name, const Visit *visit)
{
    InstanceFormat format = sole_format(visit);
    if (format != INSTANCE_FORMAT_CURATOR) {
        find(doctor, FINDING_OTHER_FRAMEWORK, name, NULL,
             "its instances are %s, which Spring cannot look up",
             instance_format_description(format));
        return;
    }
    for (unsigned i = 0; i < visit->foreign->len; i += 2)
        find_java_fault(doctor, name, visit->foreign->pdata[i], visit->foreign->pdata[i + 1]);

    const char *dubbo = visit->formats[INSTANCE_FORMAT_DUBBO].first_id;
    if (dubbo)
        find(doctor, FINDING_MIXED, name, NULL,
             "it mixes Dubbo's nodes, such as %s, with others, such as %s. Dubbo's consumers throw "
             "on the others, and Spring's on Dubbo's",
             dubbo, find_non_dubbo(visit));

    /* A nested name has its note already. */
    const char *warning = strchr(name, '/') ? NULL : instance_name_warning(name);
    if (warning && visit->leaves > 0)
        find(doctor, FINDING_NAME, name, NULL, "%s", warning);
}

void doctor_finish_service(Doctor *doctor, const char *name, bool readable)
{
    const Visit *visit = visit_of(doctor, name);
    if (!readable)
        find(doctor, FINDING_FORBIDDEN, name, NULL,
             "its ACL forbids listing it, so the look-up throws for callers with our credentials");

    judge_service(doctor, name, visit);

    /* Spring allows nested names. They do harm only where the outer name is a service too. */
    for (unsigned i = 0; i < visit->folders->len; i++) {
        const char *id = visit->folders->pdata[i];
        if (visit->leaves > 0)
            find(doctor, FINDING_NESTED, name, id,
                 "Spring's look-up of %s throws on this node, the folder of %s/%s", name, name, id);
        else
            find(doctor, FINDING_NAMESPACE, name, id,
                 "a look-up of %s would throw, but that is only the start of %s/%s. "
                 "RestTemplate and Gateway cannot call a name with a slash",
                 name, name, id);
    }
    if (visit->leaves > 0 || visit->folders->len == 0)
        doctor->report.services++;
    g_hash_table_remove(doctor->visits, name);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp((*(const Finding *const *)a)->path, (*(const Finding *const *)b)->path);
}

const DoctorReport *doctor_finish(Doctor *doctor, const EnsembleFault *fault)
{
    if (fault) {
        find(doctor, FINDING_ENSEMBLE, "", NULL, "%s", fault->detail);
        Finding *finding = doctor->findings[FINDING_ENSEMBLE]->pdata[0];
        text_replace(&finding->fix, g_strdup(fault->fix));
    }
    for (FindingKind kind = 0; kind < FINDING_KIND_COUNT; kind++) {
        if (kind == FINDING_LOOPBACK && !doctor->shared)
            continue;
        g_ptr_array_sort(doctor->findings[kind], compare_paths);
        g_ptr_array_extend(doctor->report.findings, doctor->findings[kind], NULL, NULL);
        if (!kinds[kind].is_note)
            doctor->report.omitted += doctor->counts[kind] - doctor->findings[kind]->len;
    }
    return &doctor->report;
}
