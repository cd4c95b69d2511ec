/* zkside run */
#include <zkside/base/duration.h>

#include "api/cli/wrap/attachment.h"
#include "api/cli/wrap/child.h"
#include "api/cli/wrap/hold.h"
#include "service_flags.h"

#include <signal.h>

static struct {
    int64_t hold, timeout;
} flags = { .hold = HOLD_AS_AGENT, .timeout = SECONDS(10) };

typedef struct {
    const Invocation *invocation;
    const ServiceSpec *spec;
    Attachment *attachment; /* NULL once the service is given up */
    Child *child;
    Hold *hold;
    bool stopping;
    int code;
    GError **error;
} Run;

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

static void on_attached(const GError *error, void *data)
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
    const char *variables[] = { "ZKSIDE_KEY", run->spec->key, "ZKSIDE_AGENT", agent, NULL };
    if (!child_start(run->child, run->invocation->child, variables, 0, run->error))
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
    g_autoptr(GPtrArray) specs = service_flags_read(error);
    if (!specs)
        return EXIT_FAILURE;
    if (specs->len > 1)
        return cli_wrong_call(error, "the file holds %u services, and run takes one", specs->len);

    Run run = { .invocation = invocation, .spec = specs->pdata[0], .error = error };
    g_autoptr(Child) child =
        child_new(&(ChildEvents){ on_signal, on_child_exit, on_suspend }, &run);
    run.child = child;
    run.attachment = attachment_new(invocation->client, run.spec, flags.timeout, on_attached, &run);
    loop_run();
    return run.code;
}

const Command run_command = {
    .name = "run",
    .summary = "Run a program, and list it for as long as it runs",
    .description = "It is listed once its checks pass, and withdrawn when it or this wrapper ends, "
                   "in any way. On SIGTERM the wrapper withdraws it, holds while callers' cached "
                   "lists run out, and only then passes the signal on. Ctrl-C or a second signal "
                   "skips the hold. The exit code is the program's.\n\n" SERVICE_FLAGS_HELP,
    .examples =
        "zkside run --name orders --port 8080 -- ./orders\n"
        "zkside run --name orders --port 8080 --check http=/health --hold 5s -- node app.js",
    .child = CHILD_REQUIRED,
    .shared_options = service_flags,
    .options =
        (const Option[]){
            { "hold", "DURATION", HOLD_HELP, .duration = &flags.hold },
            { "timeout", "DURATION", "How long to wait for an agent at the start (default: 10s)",
              .duration = &flags.timeout },
            { 0 },
        },
    .run = run_program,
};
