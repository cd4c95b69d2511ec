#include "daemons.h"

#include <zkside/base/duration.h>

#define CONNECTIONS_PER_DAEMON 256
/* Each daemon but the first is stopped when it has had no connection for this long. */
#define KEEP_EMPTY SECONDS(1)

struct HttpDaemons {
    GPtrArray *all; /* HttpDaemon */
    struct MHD_Daemon *(*start)(void *data);
    Callback after_run;
    void *data;
};

struct HttpDaemon {
    HttpDaemons *daemons;
    struct MHD_Daemon *handle;
    int connections;
    bool is_first;
    Poller *poller;
    Timer *run, *stop;
};

/* libmicrohttpd keeps no timeouts for us, so it asks for one only when it has work left. */
static bool has_work(const HttpDaemon *daemon)
{
    MHD_UNSIGNED_LONG_LONG delay;
    return MHD_get_timeout(daemon->handle, &delay) == MHD_YES;
}

static void run_daemon(void *data)
{
    HttpDaemon *daemon = data;
    MHD_run(daemon->handle);
    daemon->daemons->after_run(daemon->daemons->data);
    if (has_work(daemon))
        daemon_wake(daemon);
}

static void on_activity(G_GNUC_UNUSED unsigned events, void *daemon)
{
    run_daemon(daemon);
}

static void stop_if_spare(void *data)
{
    HttpDaemon *daemon = data;
    if (daemon->connections == 0)
        g_ptr_array_remove(daemon->daemons->all, daemon);
}

static HttpDaemon *daemon_new(HttpDaemons *daemons)
{
    struct MHD_Daemon *handle = daemons->start(daemons->data);
    if (!handle)
        return NULL;
    HttpDaemon *daemon = g_new(HttpDaemon, 1);
    int fd = MHD_get_daemon_info(handle, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    *daemon = (HttpDaemon){
        .daemons = daemons,
        .handle = handle,
        .is_first = daemons->all->len == 0,
        .poller = poller_new(fd, POLLER_READ, on_activity, daemon),
        .run = timer_new(run_daemon, daemon),
        .stop = timer_new(stop_if_spare, daemon),
    };
    g_ptr_array_add(daemons->all, daemon);
    return daemon;
}

static void daemon_free(void *data)
{
    HttpDaemon *daemon = data;
    poller_free(daemon->poller);
    MHD_stop_daemon(daemon->handle);
    timer_free(daemon->run);
    timer_free(daemon->stop);
    g_free(daemon);
}

HttpDaemons *daemons_new(struct MHD_Daemon *(*start)(void *data), Callback after_run, void *data)
{
    HttpDaemons *daemons = g_new(HttpDaemons, 1);
    *daemons = (HttpDaemons){ g_ptr_array_new_with_free_func(daemon_free), start, after_run, data };
    if (!daemon_new(daemons))
        g_clear_pointer(&daemons, daemons_free);
    return daemons;
}

void daemons_free(HttpDaemons *daemons)
{
    g_ptr_array_unref(daemons->all);
    g_free(daemons);
}

bool daemons_run(HttpDaemons *daemons, int32_t wait)
{
    bool busy = false;
    /* The first comes last, and is the only one that waits. */
    for (unsigned i = daemons->all->len; i-- > 0;) {
        HttpDaemon *daemon = daemons->all->pdata[i];
        MHD_run_wait(daemon->handle, i == 0 && !busy ? wait : 0);
        daemons->after_run(daemons->data);
        busy = busy || has_work(daemon);
    }
    return busy;
}

HttpDaemon *daemons_choose(HttpDaemons *daemons)
{
    for (unsigned i = 0; i < daemons->all->len; i++) {
        HttpDaemon *daemon = daemons->all->pdata[i];
        if (daemon->connections < CONNECTIONS_PER_DAEMON)
            return daemon;
    }
    /* Short of descriptors, a crowded daemon is better than none. */
    return daemon_new(daemons) ?: daemons->all->pdata[0];
}

void daemon_add_connection(HttpDaemon *daemon, int fd, const Address *peer)
{
    MHD_add_connection(daemon->handle, fd, &peer->any, sizeof *peer);
    daemon_wake(daemon);
}

void daemon_count_connection(HttpDaemon *daemon, int change)
{
    daemon->connections += change;
    if (daemon->connections == 0 && !daemon->is_first)
        timer_start(daemon->stop, KEEP_EMPTY);
}

void daemon_wake(HttpDaemon *daemon)
{
    timer_ensure(daemon->run, 0);
}
