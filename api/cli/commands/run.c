/* zkside run */
#include <zkside/base/duration.h>
#include <zkside/base/text.h>

#include "api/cli/client/app_config.h"
#include "api/cli/client/host_services.h"
#include "api/cli/wrap/attachment.h"
#include "api/cli/wrap/child.h"
#include "api/cli/wrap/hold.h"
#include "api/cli/wrap/proxy_variables.h"
#include "service_flags.h"

#include <signal.h>

static struct {
    int64_t hold, timeout;
    bool proxy, config;
    ConfigFlags view;
} flags = { .hold = HOLD_AS_AGENT, .timeout = SECONDS(10) };

typedef struct {
    const Invocation *invocation;
    const ServiceSpec *spec;
    char **argv, **environment; /* the program's */
    Attachment *attachment;     /* NULL once the service is given up */
    Child *child;
    Hold *hold;
    bool stopping;
    int code;
    GError **error;
} Run;

static void run_clear(Run *run)
{
    g_strfreev(run->argv);
    g_strfreev(run->environment);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Run, run_clear)

static void set_variable(Run *run, const char *name, const char *value)
{
    run->environment = g_environ_setenv(run->environment, name, value, true);
}

static void describe_service(Run *run, bool port_is_chosen)
{
    g_autofree char *port = g_strdup_printf("%u", run->spec->port);
    set_variable(run, "ZKSIDE_KEY", run->spec->key);
    set_variable(run, "SERVICE_NAME", run->spec->name);
    set_variable(run, "SERVICE_PORT", port);
    if (!port_is_chosen)
        return;
    set_variable(run, "PORT", port);
    for (char **argument = run->argv; *argument; argument++) {
        GString *text = g_string_new(*argument);
        g_string_replace(text, "{port}", port, 0);
        text_replace(argument, g_string_free(text, false));
    }
}

static bool ask_agent(Run *run, GError **error)
{
    Client *client = run->invocation->client;
    g_autoptr(Answer) status = client_get(client, "/v1/status", error);
    if (!status)
        return false;
    set_variable(run, "SERVICE_ADDRESS",
                 run->spec->address ?: answer_text(status->json, "address"));
    return (!flags.config || app_config_add_variables(client, run->spec->name, &flags.view,
                                                      &run->environment, error)) &&
           (!flags.proxy ||
            proxy_variables_set(&run->environment, status->json, client_place(client), error));
}

/* It comes before the registration, so that a program that cannot start is never listed. */
static bool prepare_environment(Run *run, int64_t deadline, GError **error)
{
    while ((flags.proxy || flags.config) && !ask_agent(run, error)) {
        if (!host_service_keep_waiting(*error, deadline))
            return false;
        g_clear_error(error);
    }
    output_progress_end();
    return true;
}

static void detach(Run *run)
{
    g_clear_pointer(&run->attachment, attachment_free);
    g_clear_pointer(&run->hold, hold_free);
}

static void end(Run *run, int code)
{
    detach(run);
    run->code = code;
    loop_stop();
}

static void on_child_exit(int status, void *data)
{
    end(data, status);
}

/* A suspended program still accepts connections, so a TCP check would keep it listed. */
static void on_suspend(void *data)
{
    const Run *run = data;
    if (run->attachment)
        attachment_interrupt(run->attachment);
}

static void on_attached(const cJSON *entry, const GError *error, void *data)
{
    Run *run = data;
    if (error) {
        g_propagate_error(run->error, g_error_copy(error));
        end(run, EXIT_FAILURE);
        return;
    }

    const char *place = client_place(run->invocation->client);
    g_autofree char *agent =
        place_is_url(place) ? g_strdup(place) : g_canonicalize_filename(place, NULL);
    set_variable(run, "ZKSIDE_AGENT", agent);
    set_variable(run, "SERVICE_ADDRESS", answer_text(entry, "host"));
    if (!child_start(run->child, run->argv, run->environment, 0, run->error))
        end(run, child_spawn_failure_code(*run->error));
}

static void stop_child(Run *run, int number)
{
    detach(run);
    child_ask_to_stop(run->child, PROCESS_GROUP, number);
}

static void on_held(void *data)
{
    stop_child(data, SIGTERM);
}

static void on_withdrawn(void *data)
{
    Run *run = data;
    run->hold = hold_start(attachment_hold_left(run->attachment, flags.hold), on_held, run);
}

static void on_signal(int number, void *data)
{
    Run *run = data;
    if (!child_process(run->child)) {
        if (run->attachment)
            end(run, child_signal_code(number));
    } else if (number == SIGHUP || number == SIGQUIT) {
        /* Servers take these to mean reload, or dump your threads. */
        child_pass_on(run->child, number);
    } else if (number == SIGTERM && !run->stopping) {
        run->stopping = true;
        attachment_withdraw(run->attachment, on_withdrawn, run);
    } else {
        run->stopping = true;
        stop_child(run, number);
    }
}

static int run_program(const Invocation *invocation, GError **error)
{
    if (!flags.config && (flags.view.profile || flags.view.order))
        return cli_wrong_call(error, "--profile and --order apply to --config; add that");
    bool port_is_chosen;
    if (!service_flags_choose_port(&port_is_chosen, error))
        return EXIT_FAILURE;
    g_autoptr(GPtrArray) specs = service_flags_read(error);
    if (!specs)
        return EXIT_FAILURE;
    if (specs->len > 1)
        return cli_wrong_call(error, "the file holds %u services, and run takes one", specs->len);

    g_auto(Run) run = { .invocation = invocation,
                        .spec = specs->pdata[0],
                        .argv = g_strdupv(invocation->child),
                        .environment = g_get_environ(),
                        .error = error };
    describe_service(&run, port_is_chosen);
    int64_t deadline = loop_now() + flags.timeout;
    if (!prepare_environment(&run, deadline, error))
        return EXIT_FAILURE;

    g_autoptr(Child) child =
        child_new(&(ChildEvents){ on_signal, on_child_exit, on_suspend }, &run);
    run.child = child;
    run.attachment =
        attachment_new(invocation->client, run.spec, deadline - loop_now(), on_attached, &run);
    loop_run();
    return run.code;
}

const Command run_command = {
    .name = "run",
    .summary = "Run a program, and list it for as long as it runs",
    .description = "It is listed once its checks pass, and withdrawn when it or this wrapper ends, "
                   "in any way. On SIGTERM the wrapper withdraws it, holds while callers' cached "
                   "lists run out, and only then passes the signal on. Ctrl-C or a second signal "
                   "skips the hold. The exit code is the program's.\n\n"
                   "The program gets SERVICE_NAME, SERVICE_ADDRESS and SERVICE_PORT. With \"--port "
                   "auto\" it is given a free port, in PORT and in place of {port} in its "
                   "arguments.\n\n"
                   "With --proxy, its calls to outside hosts are refused unless those are in "
                   "no_proxy or in the agent's proxy.pass_through.\n\n" SERVICE_FLAGS_HELP,
    .examples =
        "zkside run --name orders --port 8080 -- ./orders\n"
        "zkside run --name orders --port 8080 --check http=/health --hold 5s -- node app.js\n"
        "zkside run --name api --port auto --proxy --config -- ./api --port {port}",
    .child = CHILD_REQUIRED,
    .shared_options = service_flags,
    .options =
        (const Option[]){
            { "proxy", NULL, "Set http_proxy and the like, so that it can call http://NAME/",
              .flag = &flags.proxy },
            { "config", NULL, "Give it the service's Spring properties, as CONFIG_ variables",
              .flag = &flags.config },
            { "profile", "A,B", "The active profiles; a later one wins (default: default)",
              .text = &flags.view.profile },
            { "order", "ORDER", "How Spring ranks contexts, as for \"config list\"",
              .text = &flags.view.order },
            { "hold", "DURATION", HOLD_HELP, .duration = &flags.hold },
            { "timeout", "DURATION", "How long to wait for an agent at the start (default: 10s)",
              .duration = &flags.timeout },
            { 0 },
        },
    .run = run_program,
};
