#include "listener.h"

#include <zkside/base/acceptor.h>
#include <zkside/base/log.h>

#include <fcntl.h>
#include <netinet/tcp.h>
#include <unistd.h>

/* The kernel would otherwise keep megabytes for each caller that does not read, where the budget
 * for unsent replies cannot see them. It makes longer replies dearer. Accepted sockets inherit the
 * setting. */
#define MAX_UNSENT_IN_KERNEL (256 * 1024)

struct HttpListener {
    ConnectionSet *connections;
    Router *router;
    ListenerKind kind;
    Acceptor *acceptor;
    char *own_path; /* a socket file to remove, or NULL */
    int spare_fd;   /* given up for a moment, to refuse a caller when there is no other */
    LogLimit log_limit;
};

static int open_spare(void)
{
    return open("/", O_PATH | O_CLOEXEC);
}

static void refuse(HttpListener *listener, int fd, const char *detail)
{
    log_limited(&listener->log_limit, LOG_LEVEL_WARNING, "refusing a caller: %s", detail);
    socket_send_error(fd, listener->router, ERROR_LIMIT, detail);
    /* Closing with unread input would reset the connection, and the answer with it. */
    char unread[4096];
    shutdown(fd, SHUT_WR);
    recv(fd, unread, sizeof unread, MSG_DONTWAIT);
    close(fd);
}

static bool on_no_descriptor(int listening_fd, void *data)
{
    HttpListener *listener = data;
    if (connection_set_shed_one(listener->connections))
        return true;
    if (listener->spare_fd >= 0)
        close(listener->spare_fd);
    int fd = accept4(listening_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0)
        refuse(listener, fd,
               "the agent has run out of file descriptors; raise its limit on open files");
    listener->spare_fd = open_spare();
    return fd >= 0;
}

static void on_accepted(int fd, const Address *peer, void *data)
{
    HttpListener *listener = data;
    g_autoptr(GError) error = NULL;
    if (!connection_set_add(listener->connections, fd, peer, listener->router, listener->kind,
                            &error))
        refuse(listener, fd, error->message);
}

static HttpListener *listener_new(ConnectionSet *connections, Router *router, int fd,
                                  ListenerKind kind)
{
    HttpListener *listener = g_new(HttpListener, 1);
    *listener = (HttpListener){
        .connections = connections,
        .router = router,
        .kind = kind,
        .acceptor = acceptor_new(fd, on_accepted, listener),
        .spare_fd = open_spare(),
    };
    acceptor_on_shortage(listener->acceptor, on_no_descriptor);
    return listener;
}

HttpListener *listener_new_tcp(ConnectionSet *connections, Router *router, const char *endpoint,
                               bool is_monitor, GError **error)
{
    int fd = net_listen(endpoint, SOCK_STREAM, error);
    if (fd < 0)
        return NULL;
    Address address = { .v6 = { 0 } };
    getsockname(fd, &address.any, &(socklen_t){ sizeof address });
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){ MAX_UNSENT_IN_KERNEL }, sizeof(int));
    return listener_new(
        connections, router, fd,
        (ListenerKind){ .is_loopback = address_is_loopback(&address), .is_monitor = is_monitor });
}

HttpListener *listener_new_unix(ConnectionSet *connections, Router *router, const char *path,
                                GError **error)
{
    bool created;
    int fd = net_listen_unix(path, &created, error);
    if (fd < 0)
        return NULL;
    HttpListener *listener =
        listener_new(connections, router, fd, (ListenerKind){ .is_socket = true });
    listener->own_path = created ? g_strdup(path) : NULL;
    return listener;
}

void listener_free(HttpListener *listener)
{
    if (listener->own_path)
        unlink(listener->own_path);
    acceptor_free(listener->acceptor);
    if (listener->spare_fd >= 0)
        close(listener->spare_fd);
    g_free(listener->own_path);
    g_free(listener);
}
