#include "holder.h"

#include "api/cli/output.h"
#include "child.h"

#include <signal.h>
#include <zkside/api_limits.h>
#include <zkside/base/loop.h>

#define ACQUIRE_RETRY 500
#define RENEW_RETRY 100

/* A promise is renewed a quarter of the way through. If that keeps failing, the program is asked
 * to stop with a third of it left, and killed with a tenth left. */
#define RENEW_AFTER(length) ((length) / 4)
#define ASK_BEFORE_END(length) ((length) / 3)
#define KILL_BEFORE_END(length) ((length) / 10)

struct Holder {
    Client *client;
    int stop_signal;

    Timer *next_call, *last_chance;
    Exchange *exchange;
    int64_t asked_at;

    const char *target; /* while it waits */
    int64_t wait_until;
    GError *refusal;

    cJSON *grant;
    int64_t granted_at, promised_until, promise_length;
    bool lost;

    Child *child;
    int status;
};

static void stop_calling(Holder *holder)
{
    timer_stop(holder->next_call);
    g_clear_pointer(&holder->exchange, exchange_cancel);
}

static void on_stop_signal(int number, void *data)
{
    Holder *holder = data;
    holder->stop_signal = number;
    /* The lease is renewed for as long as the program takes to finish. */
    if (child_process(holder->child))
        child_ask_to_stop(holder->child, PROCESS_GROUP, number);
    else
        loop_stop();
}

static char *lease_target(const Holder *holder, const char *suffix)
{
    return g_strconcat("/v1/leases/", answer_text(holder->grant, "lease"), suffix, NULL);
}

/* The promise counts from our own call, so no delay of its reply can stretch it. */
static void note_promise(Holder *holder, const cJSON *json)
{
    int64_t length = json_get_integer(json, "valid_for_ms", 0);
    int64_t until = holder->asked_at + json_get_integer(json, "waited_ms", 0) + length;
    if (until > holder->promised_until) {
        holder->promised_until = until;
        holder->promise_length = length;
    }
}

static int64_t time_to_ask(const Holder *holder)
{
    return holder->promised_until - ASK_BEFORE_END(holder->promise_length);
}

static int64_t time_to_kill(const Holder *holder)
{
    return holder->promised_until - KILL_BEFORE_END(holder->promise_length);
}

static int64_t time_to_renew(const Holder *holder)
{
    return holder->promised_until - holder->promise_length + RENEW_AFTER(holder->promise_length);
}

static void schedule(Holder *holder)
{
    timer_start_at(holder->next_call, time_to_renew(holder));
    timer_start_at(holder->last_chance, time_to_ask(holder));
}

static void lose(Holder *holder, const char *cause)
{
    output_warning("%s; stopping the command", cause);
    holder->lost = true;
    stop_calling(holder);
    timer_stop(holder->last_chance);
    child_ask_to_stop(holder->child, PROCESS_JOB, SIGTERM);
    int64_t grace = time_to_kill(holder) - time_to_ask(holder);
    process_set_deadline(child_process(holder->child),
                         MIN(time_to_kill(holder), loop_now() + grace));
}

static void on_last_chance(void *data)
{
    lose(data, "the lease could not be renewed in time");
}

static void on_renewed(const Answer *answer, const GError *error, void *data)
{
    Holder *holder = data;
    holder->exchange = NULL;
    if (loop_now() >= time_to_kill(holder)) {
        /* We were paused, and the watchdog has acted. */
        on_last_chance(holder);
    } else if (answer) {
        note_promise(holder, answer->json);
        process_set_deadline(child_process(holder->child), time_to_kill(holder));
        schedule(holder);
    } else if (error_code(error) == ERROR_LEASE_LOST) {
        lose(holder, "the lease is lost");
    } else {
        timer_start(holder->next_call, RENEW_RETRY);
    }
}

/* A grant that reached us late, as after a pause, is too short to start a program on. */
static bool refresh_grant(Holder *holder)
{
    if (loop_now() < time_to_renew(holder))
        return true;
    g_autofree char *target = lease_target(holder, NULL);
    holder->asked_at = loop_now();
    g_autoptr(Answer) answer =
        client_call(holder->client, &(Call){ .method = "PUT", .target = target }, NULL);
    if (answer)
        note_promise(holder, answer->json);
    return loop_now() < time_to_ask(holder);
}

static void on_acquired(const Answer *answer, const GError *error, void *data)
{
    Holder *holder = data;
    holder->exchange = NULL;
    bool news = error && (!holder->refusal || !client_error_is_outage(holder->refusal));
    g_clear_error(&holder->refusal);
    if (answer && answer->json) {
        holder->grant = cJSON_Duplicate(answer->json, true);
        holder->granted_at = loop_now();
        note_promise(holder, answer->json);
        loop_stop();
        return;
    }
    bool busy = answer || error_code(error) == ERROR_BUSY;
    holder->refusal = error
                          ? g_error_copy(error)
                          : g_error_new(ERROR_DOMAIN, ERROR_BUSY, "the queue has no item to take");
    if (loop_now() >= holder->wait_until || !(busy || client_error_is_outage(error))) {
        loop_stop();
        return;
    }
    if (news && !busy)
        output_warning("still trying: %s", error->message);
    timer_start(holder->next_call, busy ? 0 : ACQUIRE_RETRY);
}

static void call_agent(void *data)
{
    Holder *holder = data;
    holder->asked_at = loop_now();
    if (holder->grant) {
        g_autofree char *target = lease_target(holder, NULL);
        Call call = { .method = "PUT", .target = target };
        holder->exchange = client_start(holder->client, &call, on_renewed, holder);
        return;
    }
    int64_t wait = CLAMP(holder->wait_until - holder->asked_at, 0, API_MAX_WAIT);
    g_autoptr(GString) target = g_string_new(holder->target);
    target_add_duration(target, "wait", wait);
    Call call = { .method = "POST", .target = target->str, .wait = wait };
    holder->exchange = client_start(holder->client, &call, on_acquired, holder);
}

static void on_exited(int status, void *data)
{
    Holder *holder = data;
    holder->status = status;
    if (!holder->lost && status == child_signal_code(SIGKILL) &&
        loop_now() >= time_to_kill(holder)) {
        output_warning("the lease could not be renewed in time, so the command was killed");
        holder->lost = true;
    }
    stop_calling(holder);
    timer_stop(holder->last_chance);
    loop_stop();
}

Holder *holder_new(Client *client)
{
    Holder *holder = g_new0(Holder, 1);
    holder->client = client;
    holder->child =
        child_new(&(ChildEvents){ .signalled = on_stop_signal, .exited = on_exited }, holder);
    holder->next_call = timer_new(call_agent, holder);
    holder->last_chance = timer_new(on_last_chance, holder);
    return holder;
}

void holder_free(Holder *holder)
{
    child_free(holder->child);
    timer_free(holder->next_call);
    timer_free(holder->last_chance);
    g_clear_error(&holder->refusal);
    cJSON_Delete(holder->grant);
    g_free(holder);
}

GString *holder_target(const char *route, const char *path, int64_t ttl)
{
    GString *target = target_for_node(route, path);
    if (ttl != HOLDER_USUAL_TTL)
        target_add_duration(target, "ttl", ttl);
    return target;
}

int holder_acquire(Holder *holder, const char *target, int64_t wait, GError **error)
{
    holder->target = target;
    holder->wait_until = wait == HOLDER_FOR_EVER ? INT64_MAX : loop_now() + wait;
    for (;;) {
        holder->lost = false;
        g_clear_pointer(&holder->grant, cJSON_Delete);
        holder->promised_until = 0;
        call_agent(holder);
        loop_run();
        stop_calling(holder);
        if (holder->stop_signal || !holder->grant || refresh_grant(holder))
            break;
        /* If it is alive in the agent, we would wait behind it for the whole of its ttl. */
        holder->lost = true;
        holder_release(holder, 0);
    }

    if (holder->stop_signal) {
        holder_release(holder, 0);
        return child_signal_code(holder->stop_signal);
    }
    if (holder->grant)
        return EXIT_SUCCESS;
    bool busy = error_code(holder->refusal) == ERROR_BUSY;
    g_propagate_error(error, g_steal_pointer(&holder->refusal));
    return busy ? EX_TEMPFAIL : EXIT_FAILURE;
}

const cJSON *holder_grant(const Holder *holder)
{
    return holder->grant;
}

int holder_run(Holder *holder, char *const *argv, GError **error)
{
    const char *item = json_get_string(holder->grant, "item");
    const char *const variables[] = {
        "ZKSIDE_FENCE",
        answer_text(holder->grant, "fence"),
        "ZKSIDE_LEASE",
        answer_text(holder->grant, "lease"),
        item ? "ZKSIDE_ITEM" : NULL,
        item,
        NULL,
    };
    if (!child_start(holder->child, argv, variables, time_to_kill(holder), error))
        return child_spawn_failure_code(*error);
    schedule(holder);
    loop_run();
    return holder->lost && holder->status == EXIT_SUCCESS ? EXIT_FAILURE : holder->status;
}

bool holder_is_lost(const Holder *holder)
{
    return holder->lost;
}

bool holder_was_stopped(const Holder *holder)
{
    return holder->stop_signal != 0;
}

void holder_release(Holder *holder, int64_t at_least)
{
    if (!holder->grant)
        return;
    g_autofree char *lease = lease_target(holder, NULL);
    g_autoptr(GString) target = g_string_new(lease);
    int64_t keep = holder->granted_at + at_least - loop_now();
    if (keep > 0)
        target_add_duration(target, "after", keep);
    g_autoptr(GError) error = NULL;
    g_autoptr(Answer) answer =
        client_call(holder->client, &(Call){ .method = "DELETE", .target = target->str }, &error);
    /* One that we gave up for lost may be alive in the agent, holding up the next in line. */
    if (!answer && !holder->lost)
        output_warning("could not release the lease: %s", error->message);
}

bool holder_acknowledge(Holder *holder, GError **error)
{
    g_autofree char *target = lease_target(holder, "/ack");
    g_autoptr(Answer) answer =
        client_call(holder->client, &(Call){ .method = "POST", .target = target }, error);
    if (!answer)
        g_prefix_error(error, "the item may be delivered again: ");
    return answer != NULL;
}
