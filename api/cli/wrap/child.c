#include "child.h"

#include <zkside/base/error.h>
#include <zkside/base/loop.h>

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL_BASE 128

struct ChildSignals {
    Process *const *child;
    GPtrArray *watches; /* SignalWatch */
};

static GArray *inherited; /* int, ascending */

static int compare_descriptors(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

void child_note_descriptors(void)
{
    inherited = g_array_new(false, false, sizeof(int));
    g_autoptr(GDir) open_now = g_dir_open("/proc/self/fd", 0, NULL);
    for (const char *name; open_now && (name = g_dir_read_name(open_now));) {
        int fd = (int)g_ascii_strtoll(name, NULL, 10);
        if (fd > STDERR_FILENO && !(fcntl(fd, F_GETFD) & FD_CLOEXEC))
            g_array_append_val(inherited, fd);
    }
    g_array_sort(inherited, compare_descriptors);
}

Process *child_spawn(char *const *argv, const char *const *variables, int64_t deadline,
                     ProcessExited exited, void *data, GError **error)
{
    g_auto(GStrv) environment = g_get_environ();
    for (; variables && *variables; variables += 2)
        environment = g_environ_setenv(environment, variables[0], variables[1], true);

    ProcessOptions options = {
        .argv = argv,
        .envp = environment,
        .descriptors = inherited,
        .guarded = true,
        .deadline = deadline,
        .foreground = true,
    };
    return process_spawn(&options, exited, data, error);
}

int child_spawn_failure_code(const GError *error)
{
    return error_code(error) == ERROR_NOT_FOUND ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

int child_signal_code(int number)
{
    return EXIT_SIGNAL_BASE + number;
}

void child_repeat_interrupt(int code)
{
    int terminal = code == child_signal_code(SIGINT) ? open("/dev/tty", O_RDONLY | O_NONBLOCK) : -1;
    if (terminal < 0)
        return;
    close(terminal);
    (void)signal(SIGINT, SIG_DFL);
    (void)raise(SIGINT);
}

static void pass_on(int number, void *data)
{
    const ChildSignals *signals = data;
    if (*signals->child)
        process_signal_child(*signals->child, number);
}

static bool is_ignored(int number)
{
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

ChildSignals *child_signals_new(Process *const *child, void (*stop)(int number, void *data),
                                void *data)
{
    static const int stopping[] = { SIGTERM, SIGINT, SIGHUP, SIGQUIT };
    ChildSignals *signals = g_new0(ChildSignals, 1);
    signals->child = child;
    signals->watches = g_ptr_array_new_with_free_func((GDestroyNotify)signal_watch_free);
    for (size_t i = 0; i < G_N_ELEMENTS(stopping); i++)
        if (stopping[i] != SIGHUP || !is_ignored(SIGHUP))
            g_ptr_array_add(signals->watches, signal_watch_new(stopping[i], stop, data));
    g_ptr_array_add(signals->watches, signal_watch_new(SIGUSR1, pass_on, signals));
    g_ptr_array_add(signals->watches, signal_watch_new(SIGUSR2, pass_on, signals));
    return signals;
}

void child_signals_free(ChildSignals *signals)
{
    g_ptr_array_unref(signals->watches);
    g_free(signals);
}
