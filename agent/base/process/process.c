/* Our side of a job; watchdog.c has the other. The watchdog's end of the socket closes when
 * it exits, which it does only once the job is dead. */
#include <zkside/base/process.h>

#include "watchdog.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define WAKE_MS 100
#define STATUS_OF_SIGNAL(number) (128 + (number))

struct Process {
    ProcessJob job; /* `watchdog` is 0 until it is known, and once the job is dead */
    int socket;
    Poller *poller;             /* NULL once the job is dead */
    SignalWatch *child_changes; /* or NULL */
    bool only_job, spares_none;
    bool program_runs;
    int status;
    bool abandoned;       /* freed by its owner, and waiting for the watchdog to exit */
    const char *launched; /* the program, if the watchdog is the launcher's child and not ours */
    int start_failure;    /* an errno value, or 0 */
    ProcessFailed failed;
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
    if (process->job.watchdog)
        kill(process->job.watchdog, SIGCONT);
}

static void reap_watchdog(Process *process)
{
    g_clear_pointer(&process->poller, poller_free);
    g_clear_pointer(&process->child_changes, signal_watch_free);
    close(process->socket);
    if (!process->launched) {
        siginfo_t info = { 0 };
        TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)process->job.watchdog, &info, WEXITED | WNOWAIT));
        if (process->only_job && info.si_code != CLD_EXITED)
            job_kill(&process->job, PROCESS_JOB);
        waitpid(process->job.watchdog, NULL, WNOHANG);
    }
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

static void on_started(Process *process, int64_t result)
{
    process->program_runs = result > 0;
    if (result > 0)
        process->job.program = (pid_t)result;
    else
        process->start_failure = (int)-result;
}

static void report_end(const Process *process)
{
    g_autoptr(GError) error = NULL;
    if (process->start_failure) {
        process_error(&error, process->launched, process->start_failure);
        process->failed(error, process->data);
    } else if (process->exited) {
        process->exited(process->status, process->data);
    }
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
        else
            report_end(process);
    } else if (process->abandoned) {
        return;
    } else if (message.kind == WATCHDOG_FORKED) {
        process->job.watchdog = process->job.group = (pid_t)message.value;
        process->start_failure = 0;
        watchdog_send(process->socket, WATCHDOG_START, 0);
    } else if (message.kind == WATCHDOG_STARTED) {
        on_started(process, message.value);
    } else if (message.kind == WATCHDOG_EXITED) {
        on_program_exit(process, (int)message.value);
    } else if (message.kind == WATCHDOG_STOPPED && process->stopped) {
        process->stopped((int)message.value, process->data);
    } else if (message.kind == WATCHDOG_INTERRUPTED && process->interrupted) {
        process->interrupted(process->data);
    }
}

/* These two return an errno value, or 0. */
static int fork_watchdog(Process *process, const ProcessOptions *options)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return errno;
    posix_spawn_file_actions_t actions;
    watchdog_arrange_descriptors(&actions, options);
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
    on_started(process, started.value);
    process->poller = poller_new(process->socket, POLLER_READ, on_message, process);
    return process->start_failure;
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
    process_error(error, options->argv[0], cause);
    return NULL;
}

Process *process_launch(const ProcessOptions *options, ProcessFailed failed, ProcessExited exited,
                        void *data, GError **error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        process_error(error, options->argv[0], errno);
        return NULL;
    }
    bool asked = launcher_ask(ends[1], options, error);
    close(ends[1]);
    if (!asked) {
        close(ends[0]);
        return NULL;
    }
    Process *process = g_new(Process, 1);
    *process = (Process){
        .socket = ends[0],
        .poller = poller_new(ends[0], POLLER_READ, on_message, process),
        .status = STATUS_OF_SIGNAL(SIGKILL),
        .launched = options->argv[0],
        .start_failure = EAGAIN,
        .failed = failed,
        .exited = exited,
        .data = data,
    };
    return process;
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
    if (process && process->poller) {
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
