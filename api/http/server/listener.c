#include "server_private.h"

#include <zkside/base/net.h>

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#define ACCEPTS_PER_TURN 16
#define PAUSE_WHEN_STARVED 50

struct Listener {
    HttpServer *server;
    Entrance entrance;
    int fd;
    Poller *poller;
    char *own_path; /* a socket file to remove, or NULL */
    int spare_fd;   /* given up for a moment, to refuse a caller when there is no other */
    Timer *pause;
    LogLimit log_limit;
};

static int open_spare(void)
{
    return open("/", O_PATH | O_CLOEXEC);
}

static void refuse(Listener *listener, int fd, const char *detail)
{
    log_limited(&listener->log_limit, LOG_LEVEL_WARNING, "refusing a caller: %s", detail);
    reply_raw_problem(fd, ERROR_LIMIT, detail);
    /* Closing with unread input would reset the connection, and the answer with it. */
    char unread[4096];
    shutdown(fd, SHUT_WR);
    recv(fd, unread, sizeof unread, MSG_DONTWAIT);
    close(fd);
}

static void survive_without_descriptors(Listener *listener)
{
    if (connections_shed_one(listener->server))
        return;
    if (listener->spare_fd >= 0)
        close(listener->spare_fd);
    int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        refuse(listener, fd,
               "the agent has run out of file descriptors; raise its limit on open files");
    } else if (errno != EAGAIN) {
        poller_set(listener->poller, 0);
        timer_start(listener->pause, PAUSE_WHEN_STARVED);
    }
    listener->spare_fd = open_spare();
}

static void on_pause_over(void *data)
{
    Listener *listener = data;
    poller_set(listener->poller, POLLER_READ);
}

static bool accept_caller(Listener *listener)
{
    HttpServer *server = listener->server;
    struct sockaddr_storage peer;
    socklen_t length = sizeof peer;
    int fd = accept4(listener->fd, (struct sockaddr *)&peer, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)
            survive_without_descriptors(listener);
        return false;
    }
    if (server->traffic.connections >= server->max_connections && !connections_shed_one(server)) {
        g_autofree char *detail = g_strdup_printf(
            "the agent is at its limit of %zu connections; try again", server->max_connections);
        refuse(listener, fd, detail);
        return true;
    }
    server->accepting = listener->entrance;
    MHD_add_connection(server->daemon, fd, (struct sockaddr *)&peer, length);
    server_pump_soon(server);
    return true;
}

/* Cheaper than an accept that fails: the kernel makes a socket before it looks for a caller. */
static bool has_caller(const Listener *listener)
{
    return poll(&(struct pollfd){ .fd = listener->fd, .events = POLLIN }, 1, 0) > 0;
}

static void on_caller(G_GNUC_UNUSED unsigned events, void *listener)
{
    for (int i = 0; i < ACCEPTS_PER_TURN; i++)
        if (!accept_caller(listener) || !has_caller(listener))
            return;
}

static Listener *listener_new(HttpServer *server, int fd, Entrance entrance)
{
    Listener *listener = g_new(Listener, 1);
    *listener = (Listener){
        .server = server,
        .entrance = entrance,
        .fd = fd,
        .poller = poller_new(fd, POLLER_READ, on_caller, listener),
        .spare_fd = open_spare(),
        .pause = timer_new(on_pause_over, listener),
    };
    return listener;
}

Listener *listener_new_tcp(HttpServer *server, const char *endpoint, bool is_monitor,
                           GError **error)
{
    int fd = net_listen(endpoint, SOCK_STREAM, error);
    if (fd < 0)
        return NULL;
    Address address = { .v6 = { 0 } };
    getsockname(fd, &address.any, &(socklen_t){ sizeof address });
    log_info("serving %s on http://%s", is_monitor ? "metrics and health" : "the API", endpoint);
    return listener_new(
        server, fd,
        (Entrance){ .is_loopback = address_is_loopback(&address), .is_monitor = is_monitor });
}

Listener *listener_new_unix(HttpServer *server, const char *path, GError **error)
{
    bool created;
    int fd = net_listen_unix(path, &created, error);
    if (fd < 0)
        return NULL;
    log_info("serving the API on the socket %s", path);
    Listener *listener = listener_new(server, fd, (Entrance){ .is_socket = true });
    listener->own_path = created ? g_strdup(path) : NULL;
    return listener;
}

void listener_free(Listener *listener)
{
    poller_free(listener->poller);
    timer_free(listener->pause);
    if (listener->own_path)
        unlink(listener->own_path);
    close(listener->fd);
    if (listener->spare_fd >= 0)
        close(listener->spare_fd);
    g_free(listener->own_path);
    g_free(listener);
}
