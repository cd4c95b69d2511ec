/* The launcher forks watchdogs in the agent's place. A fork copies the page tables of the process
 * that calls it, so in the agent it would block the loop for longer the more memory the agent has.
 * Running this program afresh for each job would cost ten times as much, to load its libraries.
 *
 * So it is run afresh once, for the first job, and stays small. Each message on its socket asks for
 * one watchdog, and has the job's arguments, its environment and two descriptors. The launcher
 * exits when that socket closes. If it is killed, jobs go on, and the next one starts another. */
#include "watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAME "watchdog-launcher"
#define MAX_REQUEST_BYTES (200 * 1024) /* about what a socket's buffer holds */

typedef struct {
    int socket, output;
} JobDescriptors;

typedef struct {
    _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(JobDescriptors))];
} DescriptorSpace;

static pid_t launcher; /* 0: none */
static int launcher_socket;

static bool start_launcher(GError **error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return process_error(error, "the " NAME, errno);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    /* This path gives the running version, also after an upgrade has replaced the file.
     * In the archive, packaging/archive/confine.c puts another in its place. */
    int cause = posix_spawn(&launcher, "/proc/self/exe", &actions, &attributes,
                            (char *[]){ NAME, NULL }, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    launcher_socket = ends[0];
    if (cause == 0)
        return true;
    close(launcher_socket);
    return process_error(error, "/proc/self/exe as the " NAME, cause);
}

bool launcher_ask(int socket, const ProcessOptions *options, GError **error)
{
    if (launcher && waitpid(launcher, NULL, WNOHANG) != 0) {
        close(launcher_socket);
        launcher = 0;
    }
    if (!launcher && !start_launcher(error))
        return false;

    g_autoptr(GVariant) request =
        g_variant_new("(^aay^aay)", options->argv, options->envp ? options->envp : environ);
    struct iovec payload = { (void *)g_variant_get_data(request), g_variant_get_size(request) };
    if (payload.iov_len > MAX_REQUEST_BYTES)
        return process_error(error, options->argv[0], E2BIG);
    DescriptorSpace control = { 0 };
    struct msghdr message = { .msg_iov = &payload,
                              .msg_iovlen = 1,
                              .msg_control = &control,
                              .msg_controllen = sizeof control };
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(JobDescriptors)),
                                .cmsg_level = SOL_SOCKET,
                                .cmsg_type = SCM_RIGHTS };
    memcpy(CMSG_DATA(header), &(JobDescriptors){ socket, options->output_fd },
           sizeof(JobDescriptors));
    /* If someone had stopped it, every check would time out. */
    kill(launcher, SIGCONT);
    /* Either it is hundreds of jobs behind, or it has just died. Neither is this job's fault. */
    return sendmsg(launcher_socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 ||
           process_error(error, options->argv[0], EAGAIN);
}

static void become_watchdog(const struct msghdr *message, size_t length, JobDescriptors fds)
{
    GVariant *request = g_variant_new_from_data(
        G_VARIANT_TYPE("(aayaay)"), message->msg_iov->iov_base, length, true, NULL, NULL);
    ProcessOptions options = { .output_fd = fds.output };
    g_variant_get(request, "(^a&ay^a&ay)", &options.argv, &options.envp);
    posix_spawn_file_actions_t actions;
    watchdog_arrange_descriptors(&actions, &options);
    /* Otherwise requests would still be accepted after the launcher's death. */
    close(STDIN_FILENO);
    setpgid(0, 0);
    watchdog_send(fds.socket, WATCHDOG_FORKED, getpid());
    watchdog_main(fds.socket, &options, &actions);
}

void process_run_if_launcher(char **argv)
{
    if (g_strcmp0(argv[0], NAME) != 0)
        return;
    prctl(PR_SET_NAME, NAME);
    /* The kernel then reaps the watchdogs. */
    (void)signal(SIGCHLD, SIG_IGN);
    for (;;) {
        static char request[MAX_REQUEST_BYTES];
        DescriptorSpace control;
        struct msghdr message = { .msg_iov = &(struct iovec){ request, sizeof request },
                                  .msg_iovlen = 1,
                                  .msg_control = &control,
                                  .msg_controllen = sizeof control };
        ssize_t length = recvmsg(STDIN_FILENO, &message, 0);
        if (length <= 0 || message.msg_controllen != sizeof control)
            _exit(0);
        JobDescriptors fds;
        memcpy(&fds, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof fds);
        if (fork() == 0)
            become_watchdog(&message, (size_t)length, fds);
        close(fds.socket);
        close(fds.output);
    }
}
