#include <zkside/base/acceptor.h>
#include <zkside/base/log.h>
#include <zkside/base/loop.h>

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#define ACCEPTS_PER_TURN 32
#define PAUSE_MS 100

struct Acceptor {
    int fd;
    Poller *poller;
    Timer *pause;
    Accepted accepted;
    bool (*make_room)(int listening_fd, void *data);
    void *data;
    LogLimit log_limit;
};

/* Asking is cheaper than an accept4() that finds nobody, which makes a socket and discards it. */
static bool caller_is_waiting(const Acceptor *acceptor)
{
    return poll(&(struct pollfd){ .fd = acceptor->fd, .events = POLLIN }, 1, 0) > 0;
}

static void on_incoming(G_GNUC_UNUSED unsigned events, void *data)
{
    Acceptor *acceptor = data;
    for (int i = 0; i < ACCEPTS_PER_TURN && (i == 0 || caller_is_waiting(acceptor)); i++) {
        Address peer = { .v6 = { 0 } };
        int fd = accept4(acceptor->fd, &peer.any, &(socklen_t){ sizeof peer },
                         SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            acceptor->accepted(fd, &peer, acceptor->data);
        } else if (errno != EAGAIN && errno != ECONNABORTED) {
            const char *cause = g_strerror(errno);
            if (acceptor->make_room && acceptor->make_room(acceptor->fd, acceptor->data))
                return;
            /* Out of descriptors, the socket stays readable and would keep the loop spinning. */
            log_limited(&acceptor->log_limit, LOG_LEVEL_WARNING, "cannot accept a connection: %s",
                        cause);
            poller_set(acceptor->poller, 0);
            timer_start(acceptor->pause, PAUSE_MS);
            return;
        }
    }
}

static void resume(void *data)
{
    Acceptor *acceptor = data;
    poller_set(acceptor->poller, POLLER_READ);
}

Acceptor *acceptor_new(int listening_fd, Accepted accepted, void *data)
{
    Acceptor *acceptor = g_new(Acceptor, 1);
    *acceptor = (Acceptor){
        .fd = listening_fd,
        .poller = poller_new(listening_fd, POLLER_READ, on_incoming, acceptor),
        .pause = timer_new(resume, acceptor),
        .accepted = accepted,
        .data = data,
    };
    return acceptor;
}

void acceptor_on_shortage(Acceptor *acceptor, bool (*make_room)(int listening_fd, void *data))
{
    acceptor->make_room = make_room;
}

void acceptor_free(Acceptor *acceptor)
{
    if (!acceptor)
        return;
    poller_free(acceptor->poller);
    timer_free(acceptor->pause);
    close(acceptor->fd);
    g_free(acceptor);
}
