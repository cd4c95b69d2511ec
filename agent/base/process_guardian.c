#include "process_guardian.h"

#include <zkside/base/loop.h>

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Only the terminal's Ctrl-C comes from the kernel. */
static void report_interrupt(int signals)
{
    struct signalfd_siginfo info;
    if (read(signals, &info, sizeof info) == sizeof info && info.ssi_code == SI_KERNEL)
        send(STDIN_FILENO, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Forked from a process with threads, so it makes nothing but system calls. */
G_GNUC_NORETURN static void guard(int lifeline, int64_t deadline)
{
    if (setpgid(0, 0) < 0)
        _exit(1);
    /* Under its own name it survives someone killing every process called zkside. */
    prctl(PR_SET_NAME, "guardian");
    dup2(lifeline, STDIN_FILENO);
    closefrom(STDIN_FILENO + 1);

    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    struct pollfd watched[] = { { .fd = STDIN_FILENO, .events = POLLIN },
                                { .fd = signalfd(-1, &interrupt, SFD_NONBLOCK),
                                  .events = POLLIN } };
    for (;;) {
        int wait = deadline == 0 ? -1 : (int)CLAMP(deadline - loop_now(), 0, INT_MAX);
        bool ready = poll(watched, G_N_ELEMENTS(watched), wait) > 0;
        if (ready && watched[1].revents)
            report_interrupt(watched[1].fd);
        if (ready && watched[0].revents
                ? read(STDIN_FILENO, &deadline, sizeof deadline) != sizeof deadline
                : wait == 0)
            break;
    }
    kill(0, SIGKILL);
    _exit(1);
}

int guardian_start(Guardian *guardian, int64_t deadline)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return errno;

    /* It keeps every signal blocked, since those sent to the group are meant for the child. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0)
        guard(ends[1], deadline);
    int cause = errno;
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return cause;
    }
    setpgid(pid, pid);
    *guardian = (Guardian){ .pid = pid, .lifeline = ends[0] };
    return 0;
}

void guardian_set_deadline(const Guardian *guardian, int64_t deadline)
{
    if (guardian->pid > 0)
        send(guardian->lifeline, &deadline, sizeof deadline, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void guardian_stop(Guardian *guardian)
{
    if (guardian->pid == 0)
        return;
    kill(guardian->pid, SIGKILL);
    waitpid(guardian->pid, NULL, 0);
    close(guardian->lifeline);
    guardian->pid = 0;
}
