/* A survey of the whole registry, and the doctor that it feeds. */
#include <zkside/base/net.h>
#include <zkside/diagnosis.h>

#include "survey.h"

struct DoctorJob {
    Doctor *doctor;
    Survey *survey; /* NULL once it has ended */
    DoctorDone done;
    void *data;
};

static bool has_remote_server(const Zk *zk)
{
    const GArray *servers = zk_server_addresses(zk);
    for (unsigned i = 0; i < servers->len; i++) {
        if (!address_is_loopback(&g_array_index(servers, Address, i)))
            return true;
    }
    return false;
}

static void on_surveyed(const GError *error, void *data)
{
    DoctorJob *job = data;
    job->survey = NULL;
    g_autoptr(cJSON) report = error ? NULL : doctor_report(job->doctor);
    job->done(report, error, job->data);
}

DoctorJob *doctor_job_new(Agent *agent, DoctorDone done, void *data, GError **error)
{
    Zk *zk = ensemble_session(agent->ensemble, PURPOSE_WATCHING);
    const char *root = agent->config->zookeeper.root;
    DoctorJob *job = g_new(DoctorJob, 1);
    *job = (DoctorJob){ .doctor = doctor_new(root, has_remote_server(zk)),
                        .done = done,
                        .data = data };
    job->survey = survey_start(zk, root, NULL, job->doctor, on_surveyed, job, error);
    if (!job->survey)
        g_clear_pointer(&job, doctor_job_free);
    return job;
}

void doctor_job_free(DoctorJob *job)
{
    g_clear_pointer(&job->survey, survey_cancel);
    doctor_free(job->doctor);
    g_free(job);
}
