/* Our side of a job; watchdog.c has the other. The watchdog's end of the socket closes when
 * it exits, which it does only once the job is dead. */
#include <zkside/base/error.h>
#include <zkside/base/process.h>

#include "watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define WAKE_MS 100
#define STATUS_OF_SIGNAL(number) (128 + (number))

struct Process {
    ProcessJob job; /* `watchdog` is 0 once the job is dead */
    int socket;
    Poller *poller;
    SignalWatch *child_changes; /* or NULL */
    bool only_job, spares_none;
    bool program_runs;
    int status;
    bool abandoned; /* freed by its owner, and waiting for the watchdog to exit */
    void (*stopped)(int number, void *data);
    Callback interrupted;
    ProcessExited exited;
    void *data;
};

/* A SIGSTOP for the program's group stops the watchdog too, which then reports nothing. */
static void on_child_change(G_GNUC_UNUSED int number, void *data)
{
    const Process *process = data;
    kill(process->job.watchdog, SIGCONT);
}

/* With no more to come from us, the watchdog kills the job. */
static void end_job(const Process *process)
{
    shutdown(process->socket, SHUT_WR);
    kill(process->job.watchdog, SIGCONT);
}

static void reap_watchdog(Process *process)
{
    g_clear_pointer(&process->poller, poller_free);
    g_clear_pointer(&process->child_changes, signal_watch_free);
    close(process->socket);
    siginfo_t info = { 0 };
    TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)process->job.watchdog, &info, WEXITED | WNOWAIT));
    if (process->only_job && info.si_code != CLD_EXITED)
        job_kill(&process->job, PROCESS_JOB);
    waitpid(process->job.watchdog, NULL, WNOHANG);
    process->job.watchdog = 0;
    process->program_runs = false;
}

static void on_program_exit(Process *process, int status)
{
    process->program_runs = false;
    process->status = status;
    /* A shell passes on a child's death by a signal as such an exit code. */
    bool by_signal = status > STATUS_OF_SIGNAL(0) && status <= STATUS_OF_SIGNAL(SIGRTMAX);
    if (!by_signal && !process->spares_none) {
        /* The daemons are to become init's children, not ours. */
        prctl(PR_SET_CHILD_SUBREAPER, 0);
        watchdog_send(process->socket, WATCHDOG_SPARE_DAEMONS, 0);
    }
    end_job(process);
}

static void on_message(G_GNUC_UNUSED unsigned events, void *data)
{
    Process *process = data;
    WatchdogMessage message;
    ssize_t length = recv(process->socket, &message, sizeof message, 0);
    /* A reset says that our last message went unread. The watchdog's own are still to come. */
    if (length < 0)
        return;
    if (length == 0) {
        reap_watchdog(process);
        if (process->abandoned)
            g_free(process);
        else if (process->exited)
            process->exited(process->status, process->data);
    } else if (process->abandoned) {
        return;
    } else if (message.kind == WATCHDOG_EXITED) {
        on_program_exit(process, (int)message.value);
    } else if (message.kind == WATCHDOG_STOPPED && process->stopped) {
        process->stopped((int)message.value, process->data);
    } else if (message.kind == WATCHDOG_INTERRUPTED && process->interrupted) {
        process->interrupted(process->data);
    }
}

static void arrange_descriptors(posix_spawn_file_actions_t *actions, const ProcessOptions *options)
{
    posix_spawn_file_actions_init(actions);
    if (options->output_fd > 0) {
        posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
        posix_spawn_file_actions_adddup2(actions, options->output_fd, STDOUT_FILENO);
        posix_spawn_file_actions_adddup2(actions, options->output_fd, STDERR_FILENO);
    }
    /* ZooKeeper's client and libcurl open their descriptors without close-on-exec. */
    const GArray *kept = options->descriptors;
    int fd = STDERR_FILENO + 1;
    for (unsigned i = 0; kept && i < kept->len; i++, fd++) {
        for (; fd < g_array_index(kept, int, i); fd++)
            posix_spawn_file_actions_addclose(actions, fd);
    }
    posix_spawn_file_actions_addclosefrom_np(actions, fd);
}

/* These two return an errno value, or 0. */
static int fork_watchdog(Process *process, const ProcessOptions *options)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return errno;
    posix_spawn_file_actions_t actions;
    arrange_descriptors(&actions, options);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0) {
        close(ends[0]);
        watchdog_main(ends[1], options, &actions);
    }
    int cause = errno;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return cause;
    }
    process->socket = ends[0];
    process->job =
        (ProcessJob){ .watchdog = pid, .group = options->in_our_group ? getpgrp() : pid };
    setpgid(pid, process->job.group);
    return 0;
}

static int start_program(Process *process, const ProcessOptions *options)
{
    if (options->only_job) {
        prctl(PR_SET_CHILD_SUBREAPER, 1);
        process->child_changes = signal_watch_new(SIGCHLD, on_child_change, process);
    }
    if (options->starting)
        options->starting(process->job.group, process->data);
    watchdog_send(process->socket, WATCHDOG_START, options->deadline);
    /* If the program kills or stops its group at once, the watchdog may not get to answer. */
    WatchdogMessage started = { 0 };
    while (poll(&(struct pollfd){ .fd = process->socket, .events = POLLIN }, 1, WAKE_MS) <= 0)
        kill(process->job.watchdog, SIGCONT);
    recv(process->socket, &started, sizeof started, 0);
    if (started.value < 0)
        return (int)-started.value;
    process->job.program = (pid_t)started.value;
    process->program_runs = started.value > 0;
    process->poller = poller_new(process->socket, POLLER_READ, on_message, process);
    return 0;
}

Process *process_spawn(const ProcessOptions *options, ProcessExited exited, void *data,
                       GError **error)
{
    Process *process = g_new(Process, 1);
    *process = (Process){
        .only_job = options->only_job,
        .status = STATUS_OF_SIGNAL(SIGKILL),
        .stopped = options->stopped,
        .interrupted = options->interrupted,
        .exited = exited,
        .data = data,
    };
    int cause = fork_watchdog(process, options);
    if (cause == 0)
        cause = start_program(process, options);
    if (cause == 0)
        return process;

    process_free_and_wait(process);
    bool exhausted = cause == EMFILE || cause == ENFILE || cause == EAGAIN || cause == ENOMEM;
    ErrorCode code = cause == ENOENT ? ERROR_NOT_FOUND : exhausted ? ERROR_LIMIT : ERROR_FAILED;
    error_set(error, code, "cannot run %s: %s", options->argv[0], g_strerror(cause));
    return NULL;
}

pid_t process_group(const Process *process)
{
    pid_t group = process->program_runs ? getpgid(process->job.program) : -1;
    return group > 0 ? group : process->job.group;
}

static bool collect(const JobMember *member, void *members)
{
    g_array_append_vals(members, member, 1);
    return true;
}

void process_signal(Process *process, ProcessScope scope, int number)
{
    if (!process->program_runs)
        return;
    if (scope == PROCESS_PROGRAM) {
        kill(process->job.program, number);
        return;
    }
    /* All are listed first, so that what a handler starts in order to clean up is left alone. */
    g_autoptr(GArray) members = g_array_new(false, false, sizeof(JobMember));
    job_visit(&process->job, scope, collect, members);
    kill(-process->job.watchdog, number);
    for (unsigned i = 0; i < members->len; i++) {
        const JobMember *member = &g_array_index(members, JobMember, i);
        if (member->group != process->job.watchdog)
            kill(member->pid, number);
    }
}

void process_spare_none(Process *process)
{
    process->spares_none = true;
}

void process_set_deadline(Process *process, int64_t deadline)
{
    if (process->program_runs)
        watchdog_send(process->socket, WATCHDOG_DEADLINE, deadline);
}

void process_free(Process *process)
{
    if (process && process->job.watchdog) {
        end_job(process);
        process->abandoned = true;
    } else {
        g_free(process);
    }
}

void process_free_and_wait(Process *process)
{
    if (process->job.watchdog) {
        end_job(process);
        reap_watchdog(process);
    }
    g_free(process);
}
