/* Walks the registry, or one service, and shows each node to a doctor. */
#include <zkside/base/error.h>
#include <zkside/base/net.h>
#include <zkside/walk.h>

#include "doctor.h"

#define MAX_RUNNING 4
/* Higher, so that callers with no token cannot keep an operator out. */
#define MAX_RUNNING_TRUSTED 8

struct DoctorJob {
    Ensemble *ensemble;
    Doctor *doctor;
    bool walking;
    char *root;
    bool whole; /* it reads every service, nested ones included */
    GError *error;
    DoctorDone done; /* NULL once the owner has let go */
    void *data;
};

static unsigned running;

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

static bool visit(const char *folder, const char *child, const ZkReply *reply, void *data)
{
    DoctorJob *job = data;
    ExaminedNode node = { .service = folder, .id = child };
    if (reply->result == ZK_OK) {
        node.data = reply->data;
        node.length = reply->length;
        node.is_folder = zk_stat_had_children(&reply->stat);
    }
    doctor_examine(job->doctor, &node);
    if (!node.is_folder || !job->whole)
        return false;
    g_auto(GStrv) levels = g_strsplit(folder, "/", -1);
    return g_strv_length(levels) < SERVICE_NAME_MAX_LEVELS;
}

static void leave(const char *folder, bool readable, void *data)
{
    DoctorJob *job = data;
    if (*folder)
        doctor_finish_service(job->doctor, folder, readable);
    else if (!readable)
        error_set(&job->error, ERROR_NOT_AUTHORISED,
                  "the ACL of %s does not let this agent read it; check zookeeper.digest_file",
                  job->root);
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
    const DoctorReport *report =
        job->error ? NULL : doctor_finish(job->doctor, ensemble_fault(job->ensemble));
    job->done(report, job->error, job->data);
}

DoctorJob *doctor_job_new(Agent *agent, const char *name, bool trusted, DoctorDone done, void *data,
                          GError **error)
{
    /* Whoever has just repaired a node, through another server, must see the repair. */
    static const WalkHandlers handlers = { choose, visit, leave, on_walked, .sync_first = true };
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
    *job = (DoctorJob){ .ensemble = agent->ensemble,
                        .doctor = doctor_new(root, has_remote_server(zk)),
                        .root = g_strdup(root),
                        .whole = !name,
                        .walking = true,
                        .done = done,
                        .data = data };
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
    doctor_free(job->doctor);
    g_clear_error(&job->error);
    g_free(job->root);
    g_free(job);
}
