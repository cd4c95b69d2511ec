/* A child stays unreaped until its Process is freed, so that its id, which is also its group's,
 * cannot pass to a stranger while we may still signal it. */
#include <zkside/base/error.h>
#include <zkside/base/loop.h>
#include <zkside/base/process.h>

#include "process_guardian.h"
#include "process_terminal.h"
#include "process_tether.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

struct Process {
    pid_t pid;
    pid_t group;
    int pidfd;
    Poller *poller; /* NULL once it has exited */
    Guardian guardian;
    Tether tether;
    Terminal *terminal; /* or NULL */
    bool abandoned;     /* freed by its owner, and waiting to be reaped */
    ProcessExited exited;
    void *data;
};

static void reap(Process *process)
{
    if (process->pid > 0)
        waitpid(process->pid, NULL, 0);
    if (process->pidfd >= 0)
        close(process->pidfd);
    g_free(process);
}

static void on_exit_of_child(G_GNUC_UNUSED unsigned events, void *data)
{
    Process *process = data;
    siginfo_t info = { 0 };
    waitid(P_PID, (id_t)process->pid, &info, WEXITED | WNOWAIT);
    g_clear_pointer(&process->poller, poller_free);
    g_clear_pointer(&process->terminal, terminal_free);
    if (process->abandoned)
        reap(process);
    else if (process->exited)
        process->exited(info.si_status + (info.si_code == CLD_EXITED ? 0 : 128), process->data);
}

/* ZooKeeper's client and libcurl open their descriptors without close-on-exec. */
static void close_all_but(posix_spawn_file_actions_t *actions, const GArray *kept)
{
    int fd = STDERR_FILENO + 1;
    for (unsigned i = 0; kept && i < kept->len; i++, fd++) {
        for (; fd < g_array_index(kept, int, i); fd++)
            posix_spawn_file_actions_addclose(actions, fd);
    }
    posix_spawn_file_actions_addclosefrom_np(actions, fd);
}

/* Returns an errno value, or 0. */
static int spawn(Process *process, const ProcessOptions *options)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (options->output_fd > 0) {
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
        posix_spawn_file_actions_adddup2(&actions, options->output_fd, STDOUT_FILENO);
        posix_spawn_file_actions_adddup2(&actions, options->output_fd, STDERR_FILENO);
    }
    close_all_but(&actions, options->descriptors);

    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setpgroup(&attributes, process->group);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);

    pid_t pid;
    int cause = posix_spawnp(&pid, options->argv[0], &actions, &attributes, options->argv,
                             options->envp ? options->envp : environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (cause != 0)
        return cause;

    process->pid = pid;
    if (!options->guarded)
        process->group = pid;
    tether_tie(&process->tether, process->group);
    process->pidfd = pidfd_open(pid, 0);
    return process->pidfd < 0 ? errno : 0;
}

Process *process_spawn(const ProcessOptions *options, ProcessExited exited, void *data,
                       GError **error)
{
    g_autoptr(Process) process = g_new(Process, 1);
    *process = (Process){ .pidfd = -1, .exited = exited, .data = data };
    int cause = options->tethered ? tether_open(&process->tether) : 0;
    if (cause == 0 && options->guarded) {
        cause = guardian_start(&process->guardian, options->deadline);
        process->group = process->guardian.pid;
    }
    if (cause == 0 && options->foreground)
        process->terminal = terminal_share(process, &process->guardian);
    if (cause == 0)
        cause = spawn(process, options);
    if (cause != 0) {
        bool exhausted = cause == EMFILE || cause == ENFILE || cause == EAGAIN || cause == ENOMEM;
        ErrorCode code = cause == ENOENT ? ERROR_NOT_FOUND : exhausted ? ERROR_LIMIT : ERROR_FAILED;
        error_set(error, code, "cannot run %s: %s", options->argv[0], g_strerror(cause));
        return NULL;
    }
    process->poller = poller_new(process->pidfd, POLLER_READ, on_exit_of_child, process);
    if (process->terminal)
        terminal_set_child(process->terminal, process->pid);
    return g_steal_pointer(&process);
}

void process_signal(Process *process, int number)
{
    if (process->group > 0)
        kill(-process->group, number);
    /* A child may leave the group, as an interactive shell does. */
    if (process->pid > 0 && getpgid(process->pid) != process->group)
        kill(getpgid(process->pid) == process->pid ? -process->pid : process->pid, number);
}

void process_signal_child(Process *process, int number)
{
    kill(process->pid, number);
}

void process_watch_terminal(Process *process, const TerminalEvents *events, void *data)
{
    if (process->terminal)
        terminal_set_events(process->terminal, events, data);
}

void process_set_deadline(Process *process, int64_t deadline)
{
    guardian_set_deadline(&process->guardian, deadline);
}

void process_free(Process *process)
{
    if (!process)
        return;
    g_clear_pointer(&process->terminal, terminal_free);
    process_signal(process, SIGKILL);
    guardian_stop(&process->guardian);
    tether_close(&process->tether);
    /* One that is stuck in the kernel dies late, and the loop must not wait for it. */
    if (process->poller)
        process->abandoned = true;
    else
        reap(process);
}
