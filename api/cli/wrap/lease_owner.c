/* The agent *grants* a lease, and with each grant or renewal says for how long it is *valid*: until
 * then nobody else can have it. The program must be dead before that time, so each validity is
 * divided up like this:
 *
 *   Time left           What happens, unless a renewal has succeeded meanwhile
 *   three quarters      renew, and keep trying
 *   a third             give the lease up for lost, and ask the job to stop
 *   a tenth             the watchdog kills the job, even if we are paused
 *
 * If the agent says that the lease is lost, the last two steps are taken early. */
#include "lease_owner.h"

#include "api/cli/output.h"
#include "child.h"

#include <signal.h>
#include <zkside/api_limits.h>
#include <zkside/base/loop.h>

#define RENEW_AFTER(length) ((length) / 4)
#define ASK_BEFORE_END(length) ((length) / 3)
#define KILL_BEFORE_END(length) ((length) / 10)

struct LeaseOwner {
    Client *client;
    int stop_signal;

    Timer *next_call, *give_up;
    PendingCall *pending;
    int64_t asked_at;
    RetryState retry;

    const char *target; /* while it waits */
    int64_t wait_until;
    GError *refusal;

    cJSON *grant;
    int64_t granted_at, valid_until, validity;
    bool lost;

    const char *reentry_target; /* NULL unless the lock is to be kept */
    int64_t at_least;

    Child *child;
    int status;
};

static void stop_calling(LeaseOwner *owner)
{
    timer_stop(owner->next_call);
    g_clear_pointer(&owner->pending, pending_call_cancel);
}

static void on_stop_signal(int number, void *data)
{
    LeaseOwner *owner = data;
    owner->stop_signal = number;
    /* The lease is renewed for as long as the program takes to finish. */
    if (child_process(owner->child))
        child_ask_to_stop(owner->child, PROCESS_GROUP, number);
    else
        loop_stop();
}

static GString *lease_target(const LeaseOwner *owner)
{
    return target_new("/v1/leases/", answer_text(owner->grant, "lease"));
}

/* The validity counts from our own call, so no delay of its reply can stretch it. */
static void note_validity(LeaseOwner *owner, const cJSON *json)
{
    int64_t length = json_get_integer(json, "valid_for_ms", 0);
    int64_t until = owner->asked_at + json_get_integer(json, "waited_ms", 0) + length;
    if (until > owner->valid_until) {
        owner->valid_until = until;
        owner->validity = length;
    }
}

static int64_t time_to_ask(const LeaseOwner *owner)
{
    return owner->valid_until - ASK_BEFORE_END(owner->validity);
}

static int64_t time_to_kill(const LeaseOwner *owner)
{
    return owner->valid_until - KILL_BEFORE_END(owner->validity);
}

static int64_t time_to_renew(const LeaseOwner *owner)
{
    return owner->valid_until - owner->validity + RENEW_AFTER(owner->validity);
}

static void schedule(LeaseOwner *owner)
{
    timer_start_at(owner->next_call, time_to_renew(owner));
    timer_start_at(owner->give_up, time_to_ask(owner));
}

static void lose(LeaseOwner *owner, const char *cause)
{
    output_warning("%s; stopping the command", cause);
    owner->lost = true;
    stop_calling(owner);
    timer_stop(owner->give_up);
    child_ask_to_stop(owner->child, PROCESS_JOB, SIGTERM);
    int64_t grace = time_to_kill(owner) - time_to_ask(owner);
    process_set_deadline(child_process(owner->child), MIN(time_to_kill(owner), loop_now() + grace));
}

static void on_give_up(void *data)
{
    lose(data, "the lease could not be renewed in time");
}

static void on_renewed(const Answer *answer, const GError *error, void *data)
{
    LeaseOwner *owner = data;
    owner->pending = NULL;
    if (loop_now() >= time_to_kill(owner)) {
        /* We were paused, and the watchdog has acted. */
        on_give_up(owner);
    } else if (answer) {
        note_validity(owner, answer->json);
        process_set_deadline(child_process(owner->child), time_to_kill(owner));
        schedule(owner);
    } else if (error_code(error) == ERROR_LEASE_LOST) {
        lose(owner, "the lease is lost");
    } else {
        timer_start(owner->next_call, retry_after(&owner->retry, RETRY_URGENT, NULL, error));
    }
}

/* A grant that reached us late, as after a pause, is too short to start a program on. */
static bool refresh_grant(LeaseOwner *owner)
{
    if (loop_now() < time_to_renew(owner))
        return true;
    g_autoptr(GString) target = lease_target(owner);
    owner->asked_at = loop_now();
    g_autoptr(Answer) answer =
        client_call(owner->client, &(Call){ .method = "PUT", .target = target->str }, NULL);
    if (answer)
        note_validity(owner, answer->json);
    return loop_now() < time_to_ask(owner);
}

static void on_acquired(const Answer *answer, const GError *error, void *data)
{
    LeaseOwner *owner = data;
    owner->pending = NULL;
    g_clear_error(&owner->refusal);
    if (answer && answer->json) {
        owner->grant = cJSON_Duplicate(answer->json, true);
        owner->granted_at = loop_now();
        note_validity(owner, answer->json);
        loop_stop();
        return;
    }
    bool busy = answer || error_code(error) == ERROR_BUSY;
    owner->refusal = error ? g_error_copy(error)
                           : g_error_new(ERROR_DOMAIN, ERROR_BUSY, "the queue has no item to take");
    if (loop_now() >= owner->wait_until || !(busy || client_error_is_outage(error))) {
        loop_stop();
        return;
    }
    if (busy) {
        owner->retry = (RetryState){ 0 };
        timer_start(owner->next_call, 0);
    } else {
        timer_start(owner->next_call,
                    retry_after(&owner->retry, RETRY_RELAXED, "trying again", error));
    }
}

static void call_agent(void *data)
{
    LeaseOwner *owner = data;
    owner->asked_at = loop_now();
    if (owner->grant) {
        g_autoptr(GString) target = lease_target(owner);
        Call call = { .method = "PUT", .target = target->str };
        owner->pending = client_start(owner->client, &call, on_renewed, owner);
        return;
    }
    int64_t wait = CLAMP(owner->wait_until - owner->asked_at, 0, API_MAX_WAIT);
    g_autoptr(GString) target = g_string_new(owner->target);
    target_add_duration(target, "wait", wait);
    Call call = { .method = "POST", .target = target->str, .wait = wait };
    owner->pending = client_start(owner->client, &call, on_acquired, owner);
}

static void on_exited(int status, void *data)
{
    LeaseOwner *owner = data;
    owner->status = status;
    if (!owner->lost && status == child_signal_code(SIGKILL) && loop_now() >= time_to_kill(owner)) {
        output_warning("the lease could not be renewed in time, so the command was killed");
        owner->lost = true;
    }
    stop_calling(owner);
    timer_stop(owner->give_up);
    loop_stop();
}

LeaseOwner *lease_owner_new(Client *client)
{
    LeaseOwner *owner = g_new0(LeaseOwner, 1);
    owner->client = client;
    owner->child =
        child_new(&(ChildEvents){ .signalled = on_stop_signal, .exited = on_exited }, owner);
    owner->next_call = timer_new(call_agent, owner);
    owner->give_up = timer_new(on_give_up, owner);
    return owner;
}

void lease_owner_free(LeaseOwner *owner)
{
    child_free(owner->child);
    timer_free(owner->next_call);
    timer_free(owner->give_up);
    g_clear_error(&owner->refusal);
    cJSON_Delete(owner->grant);
    g_free(owner);
}

GString *lease_owner_target(const char *route, const char *path, int64_t ttl)
{
    GString *target = target_for_node(route, path);
    if (ttl != LEASE_USUAL_TTL)
        target_add_duration(target, "ttl", ttl);
    return target;
}

int lease_owner_acquire(LeaseOwner *owner, const char *target, int64_t wait, GError **error)
{
    owner->target = target;
    owner->wait_until = wait == LEASE_FOR_EVER ? INT64_MAX : loop_now() + wait;
    for (;;) {
        owner->lost = false;
        g_clear_pointer(&owner->grant, cJSON_Delete);
        owner->valid_until = 0;
        owner->retry = (RetryState){ 0 };
        call_agent(owner);
        loop_run();
        stop_calling(owner);
        if (owner->stop_signal || !owner->grant || refresh_grant(owner))
            break;
        /* The grant came too late to use. Unless it is released, we would wait behind it for the
         * whole of its ttl. */
        owner->lost = true;
        lease_owner_release(owner, 0);
    }

    if (owner->stop_signal) {
        lease_owner_release(owner, 0);
        return child_signal_code(owner->stop_signal);
    }
    if (owner->grant)
        return EXIT_SUCCESS;
    bool busy = error_code(owner->refusal) == ERROR_BUSY;
    g_propagate_error(error, g_steal_pointer(&owner->refusal));
    return busy ? EX_TEMPFAIL : EXIT_FAILURE;
}

const cJSON *lease_owner_grant(const LeaseOwner *owner)
{
    return owner->grant;
}

void lease_owner_keep_once_started(LeaseOwner *owner, const char *target, int64_t at_least)
{
    owner->reentry_target = at_least > 0 ? target : NULL;
    owner->at_least = at_least;
}

/* The agent learns how long to keep a lock from a release, and we may be killed before our last.
 * So we enter the lock again, and release that entry. */
static void ask_to_keep(LeaseOwner *owner)
{
    g_autoptr(GString) target = g_string_new(owner->reentry_target);
    target_add(target, "lease", answer_text(owner->grant, "lease"));
    g_autoptr(Answer) answer =
        client_call(owner->client, &(Call){ .method = "POST", .target = target->str }, NULL);
    if (answer)
        lease_owner_release(owner, owner->at_least);
}

int lease_owner_run(LeaseOwner *owner, char *const *argv, GError **error)
{
    static const char *const variables[][2] = { { "ZKSIDE_FENCE", "fence" },
                                                { "ZKSIDE_LEASE", "lease" },
                                                { "ZKSIDE_ITEM", "item" } };
    g_auto(GStrv) environment = g_get_environ();
    for (size_t i = 0; i < G_N_ELEMENTS(variables); i++) {
        const char *value = json_get_string(owner->grant, variables[i][1]);
        if (value)
            environment = g_environ_setenv(environment, variables[i][0], value, true);
    }
    if (!child_start(owner->child, argv, environment, time_to_kill(owner), error))
        return child_spawn_failure_code(*error);
    if (owner->reentry_target)
        ask_to_keep(owner);
    schedule(owner);
    loop_run();
    return owner->lost && owner->status == EXIT_SUCCESS ? EXIT_FAILURE : owner->status;
}

bool lease_owner_may_try_again(const LeaseOwner *owner)
{
    return owner->lost && !owner->stop_signal;
}

void lease_owner_release(LeaseOwner *owner, int64_t at_least)
{
    if (!owner->grant)
        return;
    g_autoptr(GString) target = lease_target(owner);
    int64_t keep = owner->granted_at + at_least - loop_now();
    if (keep > 0)
        target_add_duration(target, "after", keep);
    g_autoptr(GError) error = NULL;
    g_autoptr(Answer) answer =
        client_call(owner->client, &(Call){ .method = "DELETE", .target = target->str }, &error);
    /* One that we gave up for lost may be alive in the agent, and block the next contender. */
    if (!answer && !owner->lost)
        output_warning("could not release the lease: %s", error->message);
}

bool lease_owner_acknowledge(LeaseOwner *owner, GError **error)
{
    g_autoptr(GString) target = g_string_append(lease_target(owner), "/ack");
    g_autoptr(Answer) answer =
        client_call(owner->client, &(Call){ .method = "POST", .target = target->str }, error);
    if (!answer)
        g_prefix_error(error, "the item may be delivered again: ");
    return answer != NULL;
}
