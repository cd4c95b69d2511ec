/* zkside drain, zkside undrain, zkside wait: the steps of a deploy script. */
#include <zkside/base/duration.h>

#include "api/cli/client/host_services.h"
#include "api/cli/wrap/child.h"
#include "api/cli/wrap/hold.h"

#include <signal.h>

static struct {
    char *reason;
    bool all;
    int64_t hold, confirm_timeout, timeout;
} flags = { .hold = HOLD_AS_AGENT, .confirm_timeout = SECONDS(10), .timeout = MINUTES(2) };

static char **select_keys(const Invocation *invocation, unsigned more, GError **error)
{
    return host_services_select(invocation->client, invocation->arguments,
                                SELECT_OFFER_ALL | (flags.all ? SELECT_ALL : 0) | more, error);
}

static Answer *put_drain(Client *client, const char *key, int64_t wait, GError **error)
{
    g_autoptr(GString) target = host_service_target(key, "/drain");
    target_add(target, "reason", flags.reason);
    return host_service_call(client, "PUT", target, wait, error);
}

static bool withdraw(Client *client, char **keys, ServiceReport *report, GError **error)
{
    /* All leave at once; only then is each waited for. */
    for (char **key = keys; *key; key++) {
        g_autoptr(Answer) answer = put_drain(client, *key, 0, error);
        if (!answer)
            return false;
    }

    int64_t deadline = loop_now() + flags.confirm_timeout;
    for (char **key = keys; *key; key++) {
        output_progress("waiting for ZooKeeper to confirm that %s is gone", *key);
        g_autoptr(Answer) answer = put_drain(client, *key, deadline - loop_now(), error);
        if (!answer)
            return false;
        if (!json_get_bool(answer->json, "withdrawn"))
            return error_set(error, ERROR_UNAVAILABLE,
                             "ZooKeeper has not confirmed that %s is gone, so callers may still "
                             "be sent to it.\nThe drain stands, and is carried out when ZooKeeper "
                             "answers. See \"zkside status\", then drain again or undrain.",
                             *key);
        service_report_add(report, answer->json);
    }
    return true;
}

static void on_held(G_GNUC_UNUSED void *data)
{
    loop_stop();
}

static void on_interrupt(G_GNUC_UNUSED int number, void *interrupted)
{
    *(bool *)interrupted = true;
    loop_stop();
}

/* False if Ctrl-C cut it short. */
static bool wait_out_hold(int64_t duration)
{
    bool interrupted = false;
    g_autoptr(SignalWatch) watch = signal_watch_new(SIGINT, on_interrupt, &interrupted);
    g_autoptr(Hold) hold = hold_start(duration, on_held, NULL);
    loop_run();
    return !interrupted;
}

/* Success lets a script stop the program, which is only safe if nobody undid the drain. An agent
 * that has stopped meanwhile registers nothing. */
static bool check_still_out(Client *client, char **keys, GError **error)
{
    for (char **key = keys; *key; key++) {
        g_autoptr(GString) target = host_service_target(*key, "");
        g_autoptr(Answer) answer = client_get(client, target->str, NULL);
        if (answer && !cJSON_IsObject(json_get(answer->json, "drain")))
            return error_set(error, ERROR_CONFLICT, "%s was undrained during the hold", *key);
    }
    return true;
}

static int run_drain(const Invocation *invocation, GError **error)
{
    Client *client = invocation->client;
    g_auto(GStrv) keys = select_keys(invocation, 0, error);
    g_autoptr(Answer) status = keys ? client_get(client, "/v1/status", error) : NULL;
    if (!status)
        return EXIT_FAILURE;

    g_autoptr(ServiceReport) report = service_report_new(invocation->json);
    if (!*keys) {
        output_note("this host has no services to drain");
        return EXIT_SUCCESS;
    }
    if (!withdraw(client, keys, report, error))
        return EXIT_FAILURE;
    if (!wait_out_hold(flags.hold == HOLD_AS_AGENT ? hold_of_agent(status->json) : flags.hold)) {
        output_warning("the drain stands, but callers with a cached list may still call");
        return child_signal_code(SIGINT);
    }
    return check_still_out(client, keys, error) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const Option all_options[] = {
    { "all", NULL, "Every instance of NAME on this host; with no name, every service",
      .flag = &flags.all },
    { 0 },
};

const Command drain_command = {
    .name = "drain",
    .arguments = "[KEY-OR-NAME...]",
    .summary = "Withdraw a service, and wait until no caller uses it",
    .description = "It removes the node, waits for ZooKeeper to confirm that, then holds while "
                   "callers' cached lists run out. Once it exits 0 the program can be stopped. The "
                   "drain lasts through reloads and restarts, until \"zkside undrain\".",
    .examples = "zkside drain orders && systemctl restart orders && zkside undrain orders\n"
                "zkside drain --all --reason \"kernel update\"",
    .max_arguments = ANY_NUMBER,
    .json = true,
    .shared_options = all_options,
    .options =
        (const Option[]){
            { "reason", "TEXT", "Why, for whoever looks later", .text = &flags.reason },
            { "hold", "DURATION", HOLD_HELP, .duration = &flags.hold },
            { "timeout", "DURATION", "How long ZooKeeper has to confirm (default: 10s)",
              .duration = &flags.confirm_timeout },
            { 0 },
        },
    .run = run_drain,
};

static bool await_all(Client *client, char **keys, int64_t since, int64_t deadline,
                      ServiceReport *report, GError **error)
{
    for (char **key = keys; *key; key++) {
        g_autoptr(Answer) answer = host_service_await(client, *key, since, deadline, error);
        if (!answer)
            return false;
        service_report_add(report, answer->json);
    }
    return true;
}

static int run_undrain(const Invocation *invocation, GError **error)
{
    int64_t since = loop_now();
    g_auto(GStrv) keys = select_keys(invocation, SELECT_UNUSED_DRAINS, error);
    if (!keys)
        return EXIT_FAILURE;

    g_autoptr(ServiceReport) report = service_report_new(invocation->json);
    g_autoptr(GStrvBuilder) expected = g_strv_builder_new();
    for (char **key = keys; *key; key++) {
        g_autoptr(GString) target = host_service_target(*key, "/drain");
        g_autoptr(Answer) answer =
            host_service_call(invocation->client, "DELETE", target, 0, error);
        if (!answer)
            return EXIT_FAILURE;
        /* A service that was asked for by name is expected back, as when its wrapper restarts. */
        bool is_away = g_str_equal(answer_text(answer->json, "state"), "removed");
        if (flags.timeout == 0 || (is_away && !invocation->arguments[0]))
            service_report_add(report, answer->json);
        else
            g_strv_builder_add(expected, *key);
    }

    g_auto(GStrv) awaited = g_strv_builder_end(expected);
    if (await_all(invocation->client, awaited, since, since + flags.timeout, report, error))
        return EXIT_SUCCESS;
    g_prefix_error(error, "the drain is lifted, but ");
    return EXIT_FAILURE;
}

const Command undrain_command = {
    .name = "undrain",
    .arguments = "[KEY-OR-NAME...]",
    .summary = "End a drain, and wait until the service is back",
    .description = "It exits 0 once the node is back after a fresh pass of its checks. Otherwise "
                   "it says why not and exits 1; the drain is lifted all the same.",
    .examples = "zkside undrain orders\n"
                "zkside undrain --all --timeout 5m",
    .max_arguments = ANY_NUMBER,
    .json = true,
    .shared_options = all_options,
    .options =
        (const Option[]){
            { "timeout", "DURATION", "How long to wait; 0 only lifts the drain (default: 2m)",
              .duration = &flags.timeout },
            { 0 },
        },
    .run = run_undrain,
};

static int run_wait(const Invocation *invocation, GError **error)
{
    /* With no time to wait for a probe, the latest one has to do. */
    int64_t since = flags.timeout == 0 ? 0 : loop_now();
    int64_t deadline = loop_now() + flags.timeout;
    g_auto(GStrv) keys = NULL;
    while (!(keys = select_keys(invocation, invocation->arguments[0] ? SELECT_ALL : 0, error))) {
        if (!host_service_keep_waiting(*error, deadline))
            return EXIT_FAILURE;
        g_clear_error(error);
    }

    g_autoptr(ServiceReport) report = service_report_new(invocation->json);
    return await_all(invocation->client, keys, since, deadline, report, error) ? EXIT_SUCCESS
                                                                               : EXIT_FAILURE;
}

const Command wait_command = {
    .name = "wait",
    .arguments = "[KEY-OR-NAME...]",
    .summary = "Wait until a service of this host is registered",
    .description = "It exits 0 once the node is there and each check has passed since the wait "
                   "began, else says why not and exits 1. A name stands for all its instances on "
                   "this host. The service, and the agent, may start after the wait has.",
    .examples = "systemctl start orders && zkside wait orders\n"
                "zkside wait --all --timeout 5m",
    .max_arguments = ANY_NUMBER,
    .json = true,
    .options =
        (const Option[]){
            { "all", NULL, "Every service of this host", .flag = &flags.all },
            { "timeout", "DURATION", "How long to wait; 0 only looks (default: 2m)",
              .duration = &flags.timeout },
            { 0 },
        },
    .run = run_wait,
};
