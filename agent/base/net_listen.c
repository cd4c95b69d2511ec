#include <zkside/base/error.h>
#include <zkside/base/net.h>

#include <errno.h>
#include <fcntl.h>
#include <glib-unix.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define SOCKET_MODE 0660
#define KEPT_PREFIX "kept-"

static int end_of_inherited(void)
{
    int count = sd_listen_fds(false);
    return SD_LISTEN_FDS_START + MAX(count, 0);
}

static int adopt(int fd)
{
    g_unix_set_fd_nonblocking(fd, true, NULL);
    return fd;
}

static int fail(int fd, const char *where, GError **error)
{
    int cause = errno;
    if (fd >= 0)
        close(fd);
    error_set(error, ERROR_FAILED, "cannot listen on %s: %s%s", where, g_strerror(cause),
              cause == EADDRINUSE ? "; is another agent running?" : "");
    return -1;
}

static bool parse_endpoint(const char *endpoint, Address *address)
{
    g_autofree char *host = NULL;
    uint16_t port;
    return net_split(endpoint, 0, &host, &port) &&
           address_parse(g_ascii_strcasecmp(host, "localhost") ? host : "127.0.0.1", port, address);
}

bool net_socket_is(int fd, const char *endpoint, int type)
{
    Address address;
    return parse_endpoint(endpoint, &address) &&
           sd_is_socket_sockaddr(fd, type, &address.any, address_length(&address),
                                 type == SOCK_STREAM ? 1 : -1) > 0;
}

bool net_socket_is_unix(int fd, const char *path)
{
    return sd_is_socket_unix(fd, SOCK_STREAM, 1, path, 0) > 0;
}

char *net_socket_describe(int fd)
{
    union {
        Address inet;
        struct sockaddr_un local;
    } name = { .local = { 0 } };
    if (getsockname(fd, &name.inet.any, &(socklen_t){ sizeof name }) < 0)
        return g_strdup_printf("descriptor %d", fd);
    if (sd_is_socket_inet(fd, AF_UNSPEC, 0, -1, 0) <= 0)
        return g_strdup_printf("the socket \"%.*s\"", (int)sizeof name.local.sun_path,
                               name.inet.any.sa_family == AF_UNIX ? name.local.sun_path : "");
    g_autofree char *endpoint = address_endpoint(&name.inet);
    return g_strdup_printf("%s (%s)", endpoint,
                           sd_is_socket(fd, AF_UNSPEC, SOCK_DGRAM, -1) > 0 ? "UDP" : "TCP");
}

int net_listen(const char *endpoint, int type, GError **error)
{
    Address address;
    if (!parse_endpoint(endpoint, &address)) {
        error_set(error, ERROR_INVALID,
                  "cannot listen on %s: expected a numeric address and a port", endpoint);
        return -1;
    }
    for (int fd = SD_LISTEN_FDS_START; fd < end_of_inherited(); fd++) {
        if (net_socket_is(fd, endpoint, type))
            return adopt(fd);
    }

    int fd = socket(address.any.sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int on = 1;
    /* For datagrams SO_REUSEADDR would let two agents share the port. IPV6_V6ONLY lets a list hold
     * both [::] and 0.0.0.0. */
    if (fd < 0 ||
        (type == SOCK_STREAM && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0) ||
        (address.any.sa_family == AF_INET6 &&
         setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on) < 0) ||
        bind(fd, &address.any, address_length(&address)) < 0 ||
        (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
        return fail(fd, endpoint, error);
    return fd;
}

static int unix_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* A killed agent leaves its socket file behind. */
static void remove_dead_socket(const struct sockaddr_un *address)
{
    struct stat status;
    if (lstat(address->sun_path, &status) < 0 || !S_ISSOCK(status.st_mode))
        return;
    int fd = unix_socket();
    if (fd < 0)
        return;
    if (connect(fd, (const struct sockaddr *)address, sizeof *address) < 0 && errno == ECONNREFUSED)
        unlink(address->sun_path);
    close(fd);
}

int net_listen_unix(const char *path, bool *created, GError **error)
{
    *created = false;
    for (int fd = SD_LISTEN_FDS_START; fd < end_of_inherited(); fd++) {
        if (net_socket_is_unix(fd, path))
            return adopt(fd);
    }

    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (g_strlcpy(address.sun_path, path, sizeof address.sun_path) >= sizeof address.sun_path) {
        errno = ENAMETOOLONG;
        return fail(-1, path, error);
    }
    g_autofree char *folder = g_path_get_dirname(path);
    if (g_mkdir_with_parents(folder, 0755) < 0)
        return fail(-1, path, error);
    remove_dead_socket(&address);

    /* Nobody can connect before listen(), so the mode is in force from the first caller on. */
    int fd = unix_socket();
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof address) < 0 ||
        chmod(path, SOCKET_MODE) < 0 || listen(fd, SOMAXCONN) < 0)
        return fail(fd, path, error);
    *created = true;
    return fd;
}

void net_keep_across_restarts(int fd)
{
    if (fd >= SD_LISTEN_FDS_START && fd < end_of_inherited())
        return;
    g_autofree char *id = g_uuid_string_random();
    g_autofree char *message = g_strconcat("FDSTORE=1\nFDNAME=" KEPT_PREFIX, id, NULL);
    sd_pid_notify_with_fds(0, false, message, &fd, 1);
}

bool net_drop_if_kept(int fd)
{
    g_auto(GStrv) names = NULL;
    int position = fd - SD_LISTEN_FDS_START;
    if (sd_listen_fds_with_names(false, &names) <= position ||
        !g_str_has_prefix(names[position], KEPT_PREFIX))
        return false;
    sd_notifyf(false, "FDSTOREREMOVE=1\nFDNAME=%s", names[position]);
    /* Its number stays taken, so that no new socket passes for an inherited one. */
    return dup3(STDERR_FILENO, fd, O_CLOEXEC) == fd;
}
