/* A terminal gives its input and its Ctrl-C to one process group, the *foreground*. The program
 * normally has a group of its own, so that a SIGTERM for ours does not reach it before its callers
 * have had time to leave (hold.h). We then *lend* it the terminal by making its group the
 * foreground.
 *
 *   The wrapper was started                       The program
 *   alone, at a shell's prompt                    is lent the terminal from its start
 *   in a script or pipeline, stdin the terminal   runs in our group, since the others need the
 *                                                 terminal too
 *   in the background, or with another stdin      is lent the terminal once the kernel has stopped
 *                                                 it for using it, and we are in the foreground
 *
 * The shell sees only our group. So when the program is suspended we suspend ourselves, and when we
 * are continued we continue the program. */
#include "terminal.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

struct Terminal {
    int fd;
    bool shares_group;
    bool wanted, lent;
    bool asked_to_stop; /* by a SIGTSTP that came to us */
    bool suspended;
    Callback suspending;
    void *data;
};

static bool is_ours(const Terminal *terminal)
{
    return tcgetpgrp(terminal->fd) == getpgrp();
}

static void set_foreground(const Terminal *terminal, pid_t group)
{
    /* A process in the background is stopped for this call unless it blocks SIGTTOU. */
    sigset_t blocked, before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTTOU);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    tcsetpgrp(terminal->fd, group);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void take_back(Terminal *terminal)
{
    if (terminal->lent)
        set_foreground(terminal, getpgrp());
    terminal->lent = false;
}

/* False if the terminal is not ours to lend. */
static bool lend(Terminal *terminal, pid_t group)
{
    if (!is_ours(terminal))
        return false;
    set_foreground(terminal, group);
    terminal->lent = true;
    return true;
}

/* Returns once we are continued; or at once if no shell could continue us, since the kernel then
 * drops the signal. */
static void suspend(Terminal *terminal, int number)
{
    terminal->suspending(terminal->data);
    take_back(terminal);
    terminal->suspended = true;

    sigset_t stopping, before;
    sigemptyset(&stopping);
    sigaddset(&stopping, number);
    pthread_sigmask(SIG_UNBLOCK, &stopping, &before);
    /* A Ctrl-Z that we saw has already stopped the rest of our group. */
    kill(terminal->asked_to_stop ? getpid() : 0, number);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    terminal->asked_to_stop = false;
}

void terminal_on_continued(Terminal *terminal, Process *process)
{
    if (!terminal->suspended)
        return;
    if (terminal->wanted)
        lend(terminal, process_group(process));
    process_signal(process, PROCESS_GROUP, SIGCONT);
    terminal->suspended = false;
}

void terminal_on_suspend_request(Terminal *terminal, Process *process)
{
    terminal->asked_to_stop = true;
    /* In a group of its own the program may ignore the request, so there we wait for it to stop. */
    if (process_group(process) == getpgrp()) {
        suspend(terminal, SIGTSTP);
        terminal_on_continued(terminal, process);
    }
}

void terminal_on_stopped(Terminal *terminal, Process *process, int number)
{
    pid_t group = process_group(process);
    if (group == getpgrp())
        return;
    if (number == SIGTTIN || number == SIGTTOU) {
        terminal->wanted = true;
        /* From the background it waits for our SIGCONT: any sooner it would only stop again. */
        if (lend(terminal, group))
            process_signal(process, PROCESS_GROUP, SIGCONT);
        else
            suspend(terminal, number);
    } else if (number == SIGTSTP || terminal->asked_to_stop || terminal->lent) {
        suspend(terminal, SIGTSTP);
        terminal_on_continued(terminal, process);
    }
}

/* A script's shell leads its group, as does a pipeline's first command, whose output is a pipe. */
static bool is_alone(void)
{
    return getpgrp() == getpid() && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
}

Terminal *terminal_new(Callback suspending, void *data)
{
    int fd = open("/dev/tty", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    Terminal *terminal = g_new(Terminal, 1);
    *terminal = (Terminal){ .fd = fd, .suspending = suspending, .data = data };
    terminal->shares_group = is_ours(terminal) && isatty(STDIN_FILENO) && !is_alone();
    return terminal;
}

bool terminal_shares_group(const Terminal *terminal)
{
    return terminal->shares_group;
}

void terminal_on_starting(Terminal *terminal, pid_t group)
{
    terminal->wanted = is_alone() && lend(terminal, group);
}

void terminal_free(Terminal *terminal)
{
    take_back(terminal);
    close(terminal->fd);
    g_free(terminal);
}
