#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/net.h>
#include <zkside/lifecycle.h>

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <systemd/sd-daemon.h>

static const int handled_signals[] = { SIGHUP, SIGINT, SIGTERM, SIGUSR2 };

struct Lifecycle {
    Agent *agent;
    SignalWatch *signals[G_N_ELEMENTS(handled_signals)];
    Timer *watchdog;
    int64_t watchdog_interval;
    bool stopping;
    bool withdrawn; /* or it leaves its nodes, and so has nothing to wait for */
    int64_t hold;   /* still to wait once the nodes are gone */
    Timer *hold_timer;
};

static void stop_loop(G_GNUC_UNUSED void *data)
{
    loop_stop();
}

static void on_withdrawn(void *data)
{
    Lifecycle *lifecycle = data;
    lifecycle->withdrawn = true;
    timer_start(lifecycle->hold_timer, lifecycle->hold);
}

static OnStop stop_mode(const Config *config, int number)
{
    if (number == SIGTERM)
        return config->on_stop;
    return number == SIGUSR2 ? ON_STOP_KEEP : ON_STOP_REMOVE;
}

static void begin_stop(Lifecycle *lifecycle, int number)
{
    const Config *config = lifecycle->agent->config;
    OnStop mode = stop_mode(config, number);
    lifecycle->stopping = true;
    lifecycle->hold = mode == ON_STOP_DRAIN ? config->hold : 0;
    sd_notifyf(false, "STOPPING=1\nEXTEND_TIMEOUT_USEC=%" PRId64,
               (lifecycle->hold + SECONDS(20)) * 1000);

    const char *name = sigabbrev_np(number);
    if (mode == ON_STOP_KEEP) {
        log_info("SIG%s: stopping, and leaving this host's nodes for the next process", name);
        lifecycle->withdrawn = true;
        loop_stop();
        return;
    }
    g_autofree char *hold = duration_format(lifecycle->hold);
    if (lifecycle->hold > 0)
        log_info("SIG%s: removing this host's nodes, then answering for %s more", name, hold);
    else
        log_info("SIG%s: removing this host's nodes and stopping", name);
    local_withdraw_all(lifecycle->agent->local, on_withdrawn, lifecycle);
}

static void on_signal(int number, void *data)
{
    Lifecycle *lifecycle = data;
    if (number == SIGHUP) {
        agent_reload(lifecycle->agent, NULL, NULL);
    } else if (!lifecycle->stopping) {
        begin_stop(lifecycle, number);
    } else {
        /* A second signal skips the hold and the proxy's wait, though not the removal. */
        lifecycle->hold = 0;
        if (lifecycle->withdrawn)
            loop_stop();
    }
}

/* Fed from the loop, so that systemd restarts an agent whose loop is stuck. */
static void feed_watchdog(void *data)
{
    Lifecycle *lifecycle = data;
    sd_notify(false, "WATCHDOG=1");
    timer_start(lifecycle->watchdog, lifecycle->watchdog_interval);
}

static bool is_among(int fd, char **endpoints, int type)
{
    for (; endpoints && *endpoints; endpoints++) {
        if (net_socket_is(fd, *endpoints, type))
            return true;
    }
    return false;
}

bool lifecycle_check_sockets(const Config *config, GError **error)
{
    int count = sd_listen_fds(false);
    for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + count; fd++) {
        if (net_socket_is_unix(fd, config->api.socket) ||
            is_among(fd, config->api.listen, SOCK_STREAM) ||
            is_among(fd, config->monitor_listen, SOCK_STREAM) ||
            is_among(fd, config->dns_listen, SOCK_STREAM) ||
            is_among(fd, config->dns_listen, SOCK_DGRAM) ||
            is_among(fd, config->consul.listen, SOCK_STREAM) ||
            is_among(fd, config->proxy.listen, SOCK_STREAM) ||
            is_among(fd, config->proxy.forward, SOCK_STREAM) || net_drop_if_kept(fd))
            continue;
        g_autofree char *where = net_socket_describe(fd);
        return error_set(error, ERROR_INVALID,
                         "systemd listens on %s for this agent, but no setting does, so its "
                         "callers would hang; name it in api.listen, api.socket, monitor.listen, "
                         "dns.listen, consul.listen or proxy.listen, or change the socket unit "
                         "(systemctl edit zkside.socket, or zkside-dns.socket)",
                         where);
    }
    return true;
}

Lifecycle *lifecycle_new(void)
{
    Lifecycle *lifecycle = g_new0(Lifecycle, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(handled_signals); i++)
        lifecycle->signals[i] = signal_watch_new(handled_signals[i], on_signal, lifecycle);
    lifecycle->watchdog = timer_new(feed_watchdog, lifecycle);
    lifecycle->hold_timer = timer_new(stop_loop, NULL);
    return lifecycle;
}

void lifecycle_run(Lifecycle *lifecycle, Agent *agent)
{
    lifecycle->agent = agent;
    /* Ready without ZooKeeper, so that an outage never blocks a boot. */
    sd_notify(false, "READY=1");
    uint64_t limit_us;
    if (sd_watchdog_enabled(false, &limit_us) > 0) {
        lifecycle->watchdog_interval = MAX((int64_t)limit_us / 1000 / 3, 1);
        feed_watchdog(lifecycle);
    }
    loop_run();
}

void lifecycle_free(Lifecycle *lifecycle)
{
    for (size_t i = 0; i < G_N_ELEMENTS(handled_signals); i++) {
        signal_watch_free(lifecycle->signals[i]);
        /* The process is on its way out, and should still exit 0 if it is signalled again. */
        (void)signal(handled_signals[i], SIG_IGN);
    }
    timer_free(lifecycle->watchdog);
    timer_free(lifecycle->hold_timer);
    g_free(lifecycle);
}
