#include "doctor.h"

#include <string.h>
#include <zkside/base/net.h>
#include <zkside/instance.h>

/* A detail may quote a node's data, which can be large. */
#define MAX_DETAIL_CHARACTERS 400

typedef enum {
    FINDING_BREAKS_JAVA,
    FINDING_NESTED,
    FINDING_FORBIDDEN,
    FINDING_DUPLICATE,
    FINDING_LOOPBACK,
    FINDING_NAMESPACE,
    FINDING_KIND_COUNT
} FindingKind;

static const struct {
    const char *name, *fix;
    bool breaks_spring, is_note;
} kinds[] = {
    [FINDING_BREAKS_JAVA] = { "breaks_java",
                              "Correct the program that writes the node, or delete the node if it "
                              "is left over. One such node hides the whole service from Spring.", .breaks_spring = true },
    [FINDING_NESTED] = { "nested_name", "Rename one of the two services, so that no name with "
                                        "instances is also the start of another.", .breaks_spring = true },
    [FINDING_FORBIDDEN] = { "not_authorised", "Let callers read the node, or give this agent their "
                                              "credentials in zookeeper.digest_file.", .breaks_spring = true },
    [FINDING_DUPLICATE] = { "duplicate",
                            "Register each endpoint once, by the program or by zkside. After a "
                            "crash the older node goes by itself, when its session expires." },
    [FINDING_LOOPBACK] = { "loopback", "Advertise an address that other hosts can reach: "
                                       "\"address\" in zkside, or "
                                       "spring.cloud.zookeeper.discovery.instance-host." },
    [FINDING_NAMESPACE] = { "namespace",
                            "Nothing, unless a caller looks up every name in the registry.", .is_note = true },
};

/* What is remembered of a service until its last node has been seen. */
typedef struct {
    GHashTable *endpoints; /* "host:port" to the first id that had it */
    GPtrArray *folders;    /* ids */
    size_t leaves;
} Visit;

struct Doctor {
    DoctorReport report;
    bool shared; /* hosts share the registry */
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
    if (fault)
        find(doctor, FINDING_BREAKS_JAVA, node->service, node->id,
             "Spring's look-up of %s throws on this node: %s", node->service, fault);
    g_autoptr(Instance) instance =
        instance_parse(node->service, node->id, node->data, node->length, NULL);
    if (instance)
        examine_endpoint(doctor, visit, instance);
}

void doctor_finish_service(Doctor *doctor, const char *name, bool readable)
{
    const Visit *visit = visit_of(doctor, name);
    if (!readable)
        find(doctor, FINDING_FORBIDDEN, name, NULL,
             "its ACL forbids listing it, so the look-up throws for callers with our credentials");

    /* Spring allows nested names. They do harm only where the outer name is a service too. */
    for (unsigned i = 0; i < visit->folders->len; i++) {
        const char *id = visit->folders->pdata[i];
        if (visit->leaves > 0)
            find(doctor, FINDING_NESTED, name, id,
                 "Spring's look-up of %s throws on this node, the folder of %s/%s", name, name, id);
        else
            find(doctor, FINDING_NAMESPACE, name, id,
                 "a look-up of %s would throw, but that is only the start of %s/%s", name, name,
                 id);
    }
    if (visit->leaves > 0 || visit->folders->len == 0)
        doctor->report.services++;
    g_hash_table_remove(doctor->visits, name);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp((*(const Finding *const *)a)->path, (*(const Finding *const *)b)->path);
}

const DoctorReport *doctor_finish(Doctor *doctor)
{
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
