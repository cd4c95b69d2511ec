#include "child.h"

#include "terminal.h"

#include <zkside/base/error.h>

#include <fcntl.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL_BASE 128

struct Child {
    ChildEvents events;
    void *data;
    Process *process;   /* or NULL */
    Terminal *terminal; /* or NULL */

    /* A signalfd, since the loop's signal watches do not tell who sent a signal. */
    int signals;
    Poller *poller;
    sigset_t mask_before;
    int shared_signal; /* the one in hand, if the terminal has sent it to the program too; or 0 */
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

static void send_signal(Child *child, ProcessScope scope, int number)
{
    /* Many programs take a second Ctrl-C to mean that they should not clean up. */
    if (child->process && number != child->shared_signal)
        process_signal(child->process, scope, number);
}

void child_pass_on(Child *child, int number)
{
    send_signal(child, PROCESS_PROGRAM, number);
}

void child_ask_to_stop(Child *child, ProcessScope scope, int number)
{
    process_spare_none(child->process);
    send_signal(child, scope, number);
    /* A program that someone has stopped would never act on it. */
    send_signal(child, scope, SIGCONT);
}

static bool is_ignored(int number)
{
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

/* Job control is ours to handle only while a program runs on a terminal. */
static void choose_signals(Child *child)
{
    static const int always[] = { SIGTERM, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2 };
    static const int on_terminal[] = { SIGCONT, SIGTSTP, SIGWINCH };
    sigset_t caught = child->mask_before;
    for (size_t i = 0; i < G_N_ELEMENTS(always); i++)
        sigaddset(&caught, always[i]);
    for (size_t i = 0; child->terminal && i < G_N_ELEMENTS(on_terminal); i++)
        sigaddset(&caught, on_terminal[i]);
    if (!is_ignored(SIGHUP))
        sigaddset(&caught, SIGHUP);
    pthread_sigmask(SIG_SETMASK, &caught, NULL);
    child->signals = signalfd(child->signals, &caught, SFD_CLOEXEC);
}

static void on_signal(G_GNUC_UNUSED unsigned events, void *data)
{
    Child *child = data;
    struct signalfd_siginfo info;
    if (read(child->signals, &info, sizeof info) != sizeof info)
        return;
    int number = (int)info.ssi_signo;
    /* A terminal signals a whole group, but for a hang-up, which goes to the session's leader. */
    if (info.ssi_code == SI_KERNEL && number != SIGHUP && child->process &&
        process_group(child->process) == getpgrp())
        child->shared_signal = number;

    if (number == SIGTERM || number == SIGINT || number == SIGQUIT || number == SIGHUP) {
        child->events.signalled(number, child->data);
    } else if (number == SIGUSR1 || number == SIGUSR2) {
        child_pass_on(child, number);
    } else if (number == SIGCONT && child->terminal) {
        terminal_on_continued(child->terminal, child->process);
    } else if (number == SIGTSTP && child->terminal) {
        send_signal(child, PROCESS_GROUP, number);
        terminal_on_suspend_request(child->terminal, child->process);
    } else if (number == SIGWINCH) {
        send_signal(child, PROCESS_GROUP, number);
    }
    child->shared_signal = 0;
}

static void on_interrupted(void *data)
{
    Child *child = data;
    child->shared_signal = SIGINT;
    child->events.signalled(SIGINT, child->data);
    child->shared_signal = 0;
}

static void on_starting(pid_t group, void *data)
{
    const Child *child = data;
    if (child->terminal)
        terminal_on_starting(child->terminal, group);
}

static void on_stopped(int number, void *data)
{
    const Child *child = data;
    if (child->terminal)
        terminal_on_stopped(child->terminal, child->process, number);
}

static void on_suspending(void *data)
{
    const Child *child = data;
    if (child->events.suspending)
        child->events.suspending(child->data);
}

static void forget_program(Child *child)
{
    g_clear_pointer(&child->process, process_free_and_wait);
    g_clear_pointer(&child->terminal, terminal_free);
    choose_signals(child);
}

static void on_exited(int status, void *data)
{
    Child *child = data;
    forget_program(child);
    child->events.exited(status, child->data);
}

Child *child_new(const ChildEvents *events, void *data)
{
    Child *child = g_new(Child, 1);
    *child = (Child){ .events = *events, .data = data, .signals = -1 };
    pthread_sigmask(SIG_SETMASK, NULL, &child->mask_before);
    choose_signals(child);
    child->poller = poller_new(child->signals, POLLER_READ, on_signal, child);
    return child;
}

void child_free(Child *child)
{
    forget_program(child);
    poller_free(child->poller);
    /* A signal that came after the program's end must not replace its exit code. */
    struct signalfd_siginfo late;
    while (read(child->signals, &late, sizeof late) > 0)
        continue;
    close(child->signals);
    pthread_sigmask(SIG_SETMASK, &child->mask_before, NULL);
    g_free(child);
}

bool child_start(Child *child, char *const *argv, char *const *environment, int64_t deadline,
                 GError **error)
{
    child->terminal = terminal_new(on_suspending, child);
    choose_signals(child);
    ProcessOptions options = {
        .argv = argv,
        .envp = environment,
        .descriptors = inherited,
        .deadline = deadline,
        .in_our_group = child->terminal && terminal_shares_group(child->terminal),
        .only_job = true,
        .starting = on_starting,
        .stopped = on_stopped,
        .interrupted = on_interrupted,
    };
    child->process = process_spawn(&options, on_exited, child, error);
    if (!child->process)
        forget_program(child);
    return child->process != NULL;
}

Process *child_process(const Child *child)
{
    return child->process;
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
