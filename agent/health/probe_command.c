/* The command check: passes when the program exits with 0. It is killed with all its descendants
 * when it times out or the agent dies. */
#include "probe.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>
#include <zkside/base/error.h>
#include <zkside/base/process.h>

/* Output past PROBE_MAX_OUTPUT is read and dropped, so that the program can finish; up to here. */
#define MAX_DRAINED_MIB 16

typedef struct {
    Attempt *attempt;
    Process *process;
    int output_fd;
    Poller *poller;
    size_t drained;
} CommandProbe;

/* Only listed variables are passed on: any other may hold a secret that the settings refer to. */
static char **environment_for(const ProbeTarget *target)
{
    static const char *const inherited[] = { "PATH", "HOME", "LANG", "TZ" };
    char **environment = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(inherited); i++) {
        const char *value = g_getenv(inherited[i]);
        if (value)
            environment = g_environ_setenv(environment, inherited[i], value, true);
    }
    g_autofree char *port = g_strdup_printf("%u", target->service->port);
    environment = g_environ_setenv(environment, "SERVICE_NAME", target->service->name, true);
    environment = g_environ_setenv(environment, "SERVICE_ADDRESS", target->advertised, true);
    return g_environ_setenv(environment, "SERVICE_PORT", port, true);
}

static void read_output(G_GNUC_UNUSED unsigned events, void *data)
{
    CommandProbe *command = data;
    Attempt *attempt = command->attempt;
    char bytes[64 * 1024];
    ssize_t length = read(command->output_fd, bytes, sizeof bytes);
    if (length == 0)
        g_clear_pointer(&command->poller, poller_free);
    if (length <= 0)
        return;

    attempt_add_output(attempt, bytes, (size_t)length);
    command->drained += (size_t)length;
    if (command->drained > (size_t)MAX_DRAINED_MIB * 1024 * 1024)
        attempt_finish(attempt, ATTEMPT_FAILED, "wrote more than %d MiB", MAX_DRAINED_MIB);
}

static void on_exited(int status, void *data)
{
    CommandProbe *command = data;
    read_output(POLLER_READ, command);
    attempt_finish(command->attempt, status == 0 ? ATTEMPT_PASSED : ATTEMPT_FAILED,
                   "exit status %d", status);
}

static void on_failed(const GError *error, void *data)
{
    Attempt *attempt = ((CommandProbe *)data)->attempt;
    if (g_error_matches(error, ERROR_DOMAIN, ERROR_LIMIT))
        attempt_finish(attempt, ATTEMPT_NOT_RUN,
                       "the agent could not probe: it is out of descriptors, processes or memory");
    else
        attempt_finish_unprepared(attempt, "the command cannot be started", error->message);
}

static void *start(Attempt *attempt)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        attempt_finish_errno(attempt, errno);
        return NULL;
    }
    CommandProbe *command = g_new0(CommandProbe, 1);
    command->output_fd = ends[0];
    command->poller = poller_new(ends[0], POLLER_READ, read_output, command);
    command->attempt = attempt;

    g_auto(GStrv) environment = environment_for(attempt->target);
    ProcessOptions options = { .argv = attempt->target->check->command,
                               .envp = environment,
                               .output_fd = ends[1] };
    g_autoptr(GError) error = NULL;
    command->process = process_launch(&options, on_failed, on_exited, command, &error);
    if (error)
        on_failed(error, command);
    close(ends[1]);
    return command;
}

static void stop(void *state)
{
    CommandProbe *command = state;
    g_clear_pointer(&command->process, process_free);
    g_clear_pointer(&command->poller, poller_free);
    close(command->output_fd);
    g_free(command);
}

static char *describe(const ProbeTarget *target)
{
    return g_strjoinv(" ", target->check->command);
}

const ProbeKind probe_kind_command = {
    .advice = "Run the command as the agent's user, with an empty environment, and see why it does "
              "not exit with 0.",
    .describe = describe,
    .start = start,
    .stop = stop,
};
