/* The watchdog stands between zkside and a program that it runs:
 *
 *     zkside ── watchdog ── program ── its descendants
 *
 * It is a *subreaper*: an orphan among its descendants becomes its child, not init's. So no setsid
 * or double fork takes a process out of its sight, and that needs no privilege.
 *
 *   Event                                  What the watchdog does
 *   the program stops or exits             reports it, and goes on
 *   the socket closes, as when we die      kills the whole job, and exits
 *   the deadline passes                    the same
 *   WATCHDOG_SPARE_DAEMONS                 kills what is left in the program's group, and exits
 *   it is killed itself                    nothing, but see kill_on_exit()
 *
 * It leads the program's process group, so that the program does not: setsid(1) would fork and
 * return at once if it did. It blocks all signals, since those sent to the group are the program's.
 *
 * It may be forked from a process with threads, so it takes no lock and never calls malloc(). */
#include "watchdog.h"

#include <zkside/base/error.h>

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NAME "watchdog"
#define ALARM_REPEAT_MS 10
#define DETACH_TIMEOUT_MS 500
#define DETACH_POLL_MS 5

typedef struct {
    int socket;
    ProcessJob job;
    bool program_runs;
    int64_t deadline; /* 0: none */
    timer_t alarm;
} Watchdog;

void watchdog_send(int socket, WatchdogMessageKind kind, int64_t value)
{
    WatchdogMessage message = { kind, value };
    send(socket, &message, sizeof message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void watchdog_arrange_descriptors(posix_spawn_file_actions_t *actions,
                                  const ProcessOptions *options)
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

bool process_error(GError **error, const char *program, int cause)
{
    bool exhausted = cause == EMFILE || cause == ENFILE || cause == EAGAIN || cause == ENOMEM;
    ErrorCode code = cause == ENOENT ? ERROR_NOT_FOUND : exhausted ? ERROR_LIMIT : ERROR_FAILED;
    return error_set(error, code, "cannot run %s: %s", program, g_strerror(cause));
}

/* Has the kernel kill `target`, a process or minus a group, when we die. An end of a pipe in
 * O_ASYNC mode signals its owner when the other end is closed, and both the owner and the signal
 * can be chosen. Both ends are armed, since an exit may close them in either order. Unlike a
 * parent-death signal, this covers groups, and survives a change of user. */
static void kill_on_exit(pid_t target)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    for (int i = 0; i < 2; i++) {
        fcntl(ends[i], F_SETOWN, target);
        fcntl(ends[i], F_SETSIG, SIGKILL);
        fcntl(ends[i], F_SETFL, O_ASYNC);
    }
}

/* With a name and a command line of its own, it is spared by whoever kills zkside by either. The
 * command line is the memory of the arguments, which begins with the program's name. */
static void take_own_name(void)
{
    prctl(PR_SET_NAME, NAME);
    int fd = open("/proc/self/cmdline", O_RDONLY);
    char chunk[4096];
    size_t length = 0;
    for (ssize_t count; (count = read(fd, chunk, sizeof chunk)) > 0;)
        length += (size_t)count;
    close(fd);
    memset(program_invocation_name, 0, length);
    g_strlcpy(program_invocation_name, NAME, length);
}

/* Returns an errno value, or 0. */
static int start_program(ProcessJob *job, const ProcessOptions *options,
                         const posix_spawn_file_actions_t *actions)
{
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    job->watchdog = getpid();
    job->group = getpgrp();
    return posix_spawnp(&job->program, options->argv[0], actions, &attributes, options->argv,
                        options->envp ? options->envp : environ);
}

/* The alarm is a SIGCONT, so it comes through even if the watchdog has been stopped. */
static void set_deadline(Watchdog *watchdog, int64_t deadline)
{
    watchdog->deadline = deadline;
    int64_t left = deadline ? MAX(deadline - loop_now(), 1) : 0;
    /* It repeats, because a SIGSTOP discards a SIGCONT that is pending. */
    struct itimerspec when = { .it_value = { left / 1000, left % 1000 * 1000000 },
                               .it_interval.tv_nsec = ALARM_REPEAT_MS * 1000000L };
    timer_settime(watchdog->alarm, 0, &when, NULL);
}

/* Some programs catch SIGTTIN or SIGTTOU and stop themselves with SIGSTOP. The first signal went to
 * the whole group, so it is still pending here. */
static int cause_of_stop(int number)
{
    sigset_t pending;
    sigpending(&pending);
    bool for_terminal = sigismember(&pending, SIGTTIN) || sigismember(&pending, SIGTTOU);
    return number == SIGSTOP && for_terminal ? SIGTTIN : number;
}

/* Returns whether a child is left. */
static bool reap_children(Watchdog *watchdog)
{
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0) {
        if (pid != watchdog->job.program || !watchdog->program_runs)
            continue;
        if (WIFSTOPPED(status)) {
            watchdog_send(watchdog->socket, WATCHDOG_STOPPED, cause_of_stop(WSTOPSIG(status)));
        } else {
            watchdog->program_runs = false;
            watchdog_send(watchdog->socket, WATCHDOG_EXITED,
                          WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
        }
    }
    return pid == 0;
}

/* Returns what is to be killed, once it is time. */
static ProcessScope watch_job(Watchdog *watchdog)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCHLD);
    sigaddset(&wanted, SIGCONT);
    sigaddset(&wanted, SIGINT);
    int signals = signalfd(-1, &wanted, SFD_NONBLOCK);
    for (;;) {
        struct signalfd_siginfo info;
        while (read(signals, &info, sizeof info) > 0)
            if (info.ssi_signo == SIGINT && info.ssi_code == SI_KERNEL)
                watchdog_send(watchdog->socket, WATCHDOG_INTERRUPTED, 0);
        reap_children(watchdog);

        WatchdogMessage message;
        ssize_t length;
        while ((length = recv(watchdog->socket, &message, sizeof message, MSG_DONTWAIT)) > 0) {
            if (message.kind == WATCHDOG_SPARE_DAEMONS)
                return PROCESS_GROUP;
            set_deadline(watchdog, message.value);
        }
        bool closed = length == 0 || errno != EAGAIN;
        if (closed || (watchdog->deadline && loop_now() >= watchdog->deadline))
            return PROCESS_JOB;

        struct pollfd watched[] = { { .fd = watchdog->socket, .events = POLLIN },
                                    { .fd = signals, .events = POLLIN } };
        poll(watched, G_N_ELEMENTS(watched), -1);
    }
}

static bool is_running(const JobMember *member, G_GNUC_UNUSED void *data)
{
    return member->state == 'R' || member->state == 'D';
}

/* After "setsid daemon &" a shell can exit before the daemon has left its group. */
static void let_daemons_detach(const Watchdog *watchdog)
{
    int64_t end = loop_now() + DETACH_TIMEOUT_MS;
    if (watchdog->deadline)
        end = MIN(end, watchdog->deadline);
    while (loop_now() < end && job_visit(&watchdog->job, PROCESS_GROUP, is_running, NULL))
        poll(NULL, 0, DETACH_POLL_MS);
}

void watchdog_main(int socket, const ProcessOptions *options,
                   const posix_spawn_file_actions_t *actions)
{
    Watchdog watchdog = { .socket = STDIN_FILENO, .program_runs = true };
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGCONT);
    /* If whoever started zkside ignored SIGCHLD, there would be no exit status to collect. */
    (void)signal(SIGCHLD, SIG_DFL);
    WatchdogMessage start;
    if (recv(socket, &start, sizeof start, 0) <= 0)
        _exit(0);

    struct sigevent alarm = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT };
    int cause = timer_create(LOOP_CLOCK, &alarm, &watchdog.alarm) < 0
                    ? errno
                    : start_program(&watchdog.job, options, actions);
    if (cause != 0) {
        watchdog_send(socket, WATCHDOG_STARTED, -cause);
        _exit(0);
    }

    dup2(socket, watchdog.socket);
    closefrom(watchdog.socket + 1);
    kill_on_exit(watchdog.job.program);
    kill_on_exit(-watchdog.job.program);
    /* In our parent's group it would share any SIGKILL that is sent there. */
    if (options->in_our_group)
        setsid();
    else
        kill_on_exit(-watchdog.job.group);
    take_own_name();
    set_deadline(&watchdog, start.value);
    watchdog_send(watchdog.socket, WATCHDOG_STARTED, watchdog.job.program);

    ProcessScope scope = watch_job(&watchdog);
    if (reap_children(&watchdog)) {
        if (scope == PROCESS_GROUP)
            let_daemons_detach(&watchdog);
        job_kill(&watchdog.job, scope);
    }
    _exit(0);
}
