/* zkside drain, zkside undrain, zkside wait: the steps of a deploy script. */
#include <zkside/api_limits.h>
#include <zkside/base/duration.h>

#include "api/cli/client/host_services.h"
#include "api/cli/wrap/child.h"
#include "api/cli/wrap/hold.h"

#include <signal.h>

#define NOT_GIVEN (-1)
#define CONFIRM_MS SECONDS(10)
/* Another agent that registers the same endpoint makes the node again well within this time. */
#define TAKEOVER_MS 300
/* As long as the agent may take over min_healthy, beyond its timeout. */
#define GUARD_MS SECONDS(30)

static struct {
    char *reason, *min_healthy;
    bool all;
    int64_t hold, drain_timeout, timeout;
} flags = { .hold = HOLD_AS_AGENT, .drain_timeout = NOT_GIVEN, .timeout = MINUTES(2) };

static bool means_host(const Invocation *invocation)
{
    return flags.all && !invocation->arguments[0];
}

static char **select_keys(const Invocation *invocation, unsigned more, GError **error)
{
    return host_services_select(invocation->client, invocation->arguments,
                                SELECT_OFFER_ALL | (flags.all ? SELECT_ALL : 0) | more, error);
}

/* With `key` NULL, for the whole host. */
static GString *drain_target(const char *key)
{
    GString *target = key ? host_service_target(key, "/drain") : target_new("/v1/drain", NULL);
    target_add(target, "reason", flags.reason);
    return target;
}

/* A conflict says that the drain stands while the endpoint is still listed. That is no reason to
 * leave the other services in, and check_still_out() reports it. */
static bool put_drain(Client *client, GString *target, int64_t wait, bool *withdrawn,
                      GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Answer) answer = client_call(
        client, &(Call){ .method = "PUT", .target = target->str, .wait = wait }, &failure);
    *withdrawn = !answer || json_get_bool(answer->json, "withdrawn");
    if (answer || g_error_matches(failure, ERROR_DOMAIN, ERROR_CONFLICT))
        return true;
    g_propagate_error(error, g_steal_pointer(&failure));
    return false;
}

/* Drains all of `keys`, or with NULL the host, or else nothing. */
static bool drain_if_enough_stay(Client *client, char **keys, GError **error)
{
    int64_t deadline = loop_now() + MAX(flags.drain_timeout, 0);
    output_progress("waiting until %s healthy instances would stay", flags.min_healthy);
    for (bool withdrawn;; g_clear_error(error)) {
        int64_t timeout = CLAMP(deadline - loop_now(), 0, API_MAX_WAIT);
        g_autoptr(GString) target = drain_target(keys ? keys[0] : NULL);
        target_add(target, "min_healthy", flags.min_healthy);
        target_add_duration(target, "timeout", timeout);
        target_add_all(target, "with", keys ? keys + 1 : NULL);
        if (put_drain(client, target, timeout + GUARD_MS, &withdrawn, error))
            return true;
        if (!g_error_matches(*error, ERROR_DOMAIN, ERROR_TOO_FEW) || loop_now() >= deadline)
            return false;
    }
}

/* With `key` NULL, the whole host. With `deadline` 0 it does not wait. */
static bool withdraw(Client *client, const char *key, int64_t deadline, GError **error)
{
    const char *what = key ? key : "each service";
    int64_t wait = CLAMP(deadline - loop_now(), 0, API_MAX_WAIT);
    g_autoptr(GString) target = drain_target(key);
    target_add_duration(target, "wait", wait);
    output_progress("waiting for ZooKeeper to confirm that %s is gone", what);
    bool withdrawn;
    if (!put_drain(client, target, wait, &withdrawn, error))
        return false;
    return withdrawn || deadline == 0 ||
           error_set(error, ERROR_UNAVAILABLE,
                     "ZooKeeper has not confirmed that %s is gone, so callers may still "
                     "be sent to it.\nThe drain stands, and is carried out when ZooKeeper "
                     "answers. See \"zkside status\", then drain again or undrain.",
                     what);
}

static bool withdraw_all(Client *client, char **keys, GError **error)
{
    if (flags.min_healthy && !drain_if_enough_stay(client, keys, error))
        return false;
    /* All leave at once; only then is each waited for. */
    for (char **key = keys; key && *key; key++)
        if (!withdraw(client, *key, 0, error))
            return false;
    int64_t deadline =
        loop_now() + (flags.drain_timeout == NOT_GIVEN ? CONFIRM_MS : flags.drain_timeout);
    for (char **key = keys; key && *key; key++)
        if (!withdraw(client, *key, deadline, error))
            return false;
    return keys || withdraw(client, NULL, deadline, error);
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

/* Success lets a script stop the program, which is only safe if nobody undid the drain, and nobody
 * else lists the endpoint. A shared service is meant to outlast the drain of a host. An agent that
 * has stopped meanwhile registers nothing. `report` may be NULL. */
static bool check_still_out(Client *client, char **keys, bool of_host, ServiceReport *report,
                            GError **error)
{
    for (char **key = keys; *key; key++) {
        g_autoptr(GString) target = host_service_target(*key, "");
        g_autoptr(Answer) answer = client_get(client, target->str, NULL);
        if (!answer)
            continue;
        if (!cJSON_IsObject(json_get(answer->json, "drain")))
            return error_set(error, ERROR_CONFLICT, "%s was undrained during the hold", *key);
        if (json_get_bool(answer->json, "still_listed") &&
            !(of_host && json_get_bool(answer->json, "shared")))
            return error_set(error, ERROR_CONFLICT,
                             "%s is still listed, because another agent or the application itself "
                             "registers the same endpoint.\nThe drain stands on this host. Drain "
                             "it there too, or take it out everywhere with \"zkside disable\".",
                             *key);
        if (report)
            service_report_add(report, answer->json);
    }
    return true;
}

static int run_drain(const Invocation *invocation, GError **error)
{
    if (flags.min_healthy &&
        !g_ascii_string_to_unsigned(flags.min_healthy, 10, 0, INT32_MAX, NULL, NULL))
        return cli_wrong_call(error, "--min-healthy: got \"%s\", expected a number of instances",
                              flags.min_healthy);
    Client *client = invocation->client;
    bool of_host = means_host(invocation);
    g_auto(GStrv) keys = select_keys(invocation, 0, error);
    g_autoptr(Answer) status = keys ? client_get(client, "/v1/status", error) : NULL;
    if (!status)
        return EXIT_FAILURE;

    g_autoptr(ServiceReport) report = service_report_new(invocation->json);
    if (!withdraw_all(client, of_host ? NULL : keys, error))
        return EXIT_FAILURE;
    if (of_host) {
        output_note("this host is drained, and services that come later stay out too, until "
                    "\"zkside undrain --all\"");
        /* Some may have come while it waited. */
        g_strfreev(keys);
        keys = select_keys(invocation, 0, error);
    }
    if (!keys || !*keys)
        return keys ? EXIT_SUCCESS : EXIT_FAILURE;

    g_usleep(TAKEOVER_MS * G_TIME_SPAN_MILLISECOND);
    if (!check_still_out(client, keys, of_host, report, error))
        return EXIT_FAILURE;
    if (!wait_out_hold(flags.hold == HOLD_AS_AGENT ? hold_of_agent(status->json) : flags.hold)) {
        output_warning("the drain stands, but callers with a cached list may still call");
        return child_signal_code(SIGINT);
    }
    return check_still_out(client, keys, of_host, NULL, error) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const Option all_options[] = {
    { "all", NULL, "Every instance of NAME on this host; with no name, the host itself",
      .flag = &flags.all },
    { 0 },
};

const Command drain_command = {
    .name = "drain",
    .arguments = "[KEY-OR-NAME...]",
    .summary = "Withdraw a service, and wait until no caller uses it",
    .description = "It removes the node, waits for ZooKeeper to confirm that, then holds while "
                   "callers' cached lists run out. Once it exits 0 the program can be stopped. The "
                   "drain lasts through reloads and restarts, until \"zkside undrain\".\n\nWith "
                   "--all and no name it drains the host, which also keeps out services that come "
                   "later. It fails if something else registers the same endpoint.",
    .examples = "zkside drain orders && systemctl restart orders && zkside undrain orders\n"
                "zkside drain orders --min-healthy 2 --timeout 5m\n"
                "zkside drain --all --reason \"kernel update\"",
    .max_arguments = ANY_NUMBER,
    .json = true,
    .shared_options = all_options,
    .options =
        (const Option[]){
            { "reason", "TEXT", "Why, for whoever looks later", .text = &flags.reason },
            { "hold", "DURATION", HOLD_HELP, .duration = &flags.hold },
            { "min-healthy", "N", "Refuse if fewer instances would be left to take traffic",
              .text = &flags.min_healthy },
            { "timeout", "DURATION",
              "How long ZooKeeper has to confirm; if given, also how long --min-healthy waits "
              "(default: 10s)",
              .duration = &flags.drain_timeout },
            { 0 },
        },
    .run = run_drain,
};

/* Lifts the host's drain, and lists the drains that remain. Adds the keys of the other services to
 * `expected`. */
static bool undrain_host(Client *client, GStrvBuilder *expected, ServiceReport *report,
                         GError **error)
{
    g_autoptr(Answer) lifted =
        client_call(client, &(Call){ .method = "DELETE", .target = "/v1/drain" }, error);
    g_autoptr(Answer) local = lifted ? client_get(client, "/v1/local", error) : NULL;
    if (!local)
        return false;
    service_report_add_drains(report, json_get(lifted->json, "drains"));
    const cJSON *entry = NULL;
    cJSON_ArrayForEach(entry, json_get(local->json, "services")) {
        if (cJSON_IsObject(json_get(entry, "drain")))
            continue;
        if (flags.timeout == 0 || g_str_equal(answer_text(entry, "state"), "disabled"))
            service_report_add(report, entry);
        else
            g_strv_builder_add(expected, answer_text(entry, "key"));
    }
    return true;
}

static bool undrain_keys(Client *client, char **keys, GStrvBuilder *expected, ServiceReport *report,
                         GError **error)
{
    for (char **key = keys; *key; key++) {
        g_autoptr(GString) target = host_service_target(*key, "/drain");
        g_autoptr(Answer) answer = host_service_call(client, "DELETE", target, NULL, 0, error);
        if (!answer)
            return false;
        /* One that is away is expected too, as when its wrapper restarts. */
        if (flags.timeout == 0)
            service_report_add(report, answer->json);
        else
            g_strv_builder_add(expected, *key);
    }
    return true;
}

static int run_undrain(const Invocation *invocation, GError **error)
{
    Client *client = invocation->client;
    int64_t since = loop_now();
    g_auto(GStrv) keys = select_keys(invocation, SELECT_UNUSED_DRAINS, error);
    if (!keys)
        return EXIT_FAILURE;

    g_autoptr(ServiceReport) report = service_report_new(invocation->json);
    g_autoptr(GStrvBuilder) expected = g_strv_builder_new();
    if (means_host(invocation) ? !undrain_host(client, expected, report, error)
                               : !undrain_keys(client, keys, expected, report, error))
        return EXIT_FAILURE;
    g_auto(GStrv) awaited = g_strv_builder_end(expected);
    if (host_services_await(client, awaited, since, since + flags.timeout, report, error))
        return EXIT_SUCCESS;
    g_prefix_error(error, "the drain is lifted, but ");
    return EXIT_FAILURE;
}

const Command undrain_command = {
    .name = "undrain",
    .arguments = "[KEY-OR-NAME...]",
    .summary = "End a drain, and wait until the service is back",
    .description =
        "It exits 0 once the node is back after a fresh pass of its checks. Otherwise "
        "it says why not and exits 1; the drain is lifted all the same.\n\nWith --all and no name "
        "it lifts only the drain of the host, and lists the services that stay drained.",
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
    return host_services_await(invocation->client, keys, since, deadline, report, error)
               ? EXIT_SUCCESS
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
