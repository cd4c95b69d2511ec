#include <zkside/base/process.h>
#include <zkside/base/resolver.h>
#include <zkside/base/stream.h>
#include <zkside/base/transfer.h>
#include <zkside/cli.h>
#include <zkside/consul.h>
#include <zkside/dev_mode.h>
#include <zkside/dns.h>
#include <zkside/lifecycle.h>
#include <zkside/proxy.h>
#include <zkside/rest.h>

#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SHORTEST_TIME_SLICE_NS 100000

/* On a core that it shares, the loop would wait for the rest of another thread's time slice, which
 * is over a millisecond, and would make the instance that it calls wait as long. Since Linux 6.12,
 * a thread that asks for short slices runs sooner and gives way sooner, for the same share of the
 * core. Older kernels ignore the request. The other threads must inherit it: if the loop's slices
 * were the shorter, it would interrupt libzookeeper at each reply, and a load would cost double. */
static void ask_for_short_time_slices(void)
{
    /* The kernel's struct sched_attr, which glibc has only since 2.41. */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t slice, deadline, period;
    } wanted = { .size = sizeof wanted,
                 .nice = getpriority(PRIO_PROCESS, 0),
                 .slice = SHORTEST_TIME_SLICE_NS };
    if (sched_getscheduler(0) == SCHED_OTHER)
        syscall(SYS_sched_setattr, 0, &wanted, 0);
}

static void tune_process(void)
{
    /* 10,000 callers may wait, and the usual soft limit is 1,024. */
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = MAX(descriptors.rlim_cur, MIN(descriptors.rlim_max, 65536));
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
    /* A fixed threshold stops glibc from raising it, after which big passing buffers, such as a
     * snapshot, would stay resident. */
    mallopt(M_MMAP_THRESHOLD, 512 * 1024);
    mallopt(M_TRIM_THRESHOLD, 1024 * 1024);
    /* glibc would put off merging the small blocks that are freed, and then merge those of a
     * thousand slices in the one turn that next needs a large block. */
    mallopt(M_MXFAST, 0);
    ask_for_short_time_slices();
}

static bool serve(const ConfigSources *sources, void *lifecycle, GError **error)
{
    g_autoptr(Config) config = config_load(sources, error);
    if (!config)
        return false;
    log_configure(config->log.level, config->log.format);
    if (!lifecycle_check_sockets(config, error))
        return false;
    log_info("zkside %s is starting, with its state in %s", ZKSIDE_VERSION, config->state_dir);

    g_autoptr(Agent) agent = agent_new(sources, config, error);
    g_autoptr(ConsulApi) consul = consul_api_new(agent);
    g_autoptr(HttpServer) http = agent ? http_server_new(error) : NULL;
    if (!http || !rest_api_serve(http, agent, error) || !consul_api_serve(consul, http, error))
        return false;
    g_autoptr(DnsServer) dns = dns_server_new(agent, error);
    g_autoptr(ProxyServer) proxy = dns ? proxy_server_new(agent, error) : NULL;
    if (!proxy)
        return false;
    lifecycle_run(lifecycle, agent);
    proxy_server_finish(proxy);
    return true;
}

static int run_agent(const ConfigSources *sources)
{
    tune_process();
    g_autoptr(Lifecycle) lifecycle = lifecycle_new();
    g_autoptr(GError) error = NULL;
    streams_open();
    bool served = sources->dev ? dev_mode_run(sources, serve, lifecycle, &error)
                               : serve(sources, lifecycle, &error);
    streams_close();
    if (served)
        return 0;
    log_error("%s", error->message);
    return 1;
}

int main(int argc, char **argv)
{
    process_run_if_launcher(argv);
    (void)signal(SIGPIPE, SIG_IGN);
    log_configure(LOG_LEVEL_INFO, LOG_FORMAT_TEXT);
    loop_open();
    int status = cli_main(argc, argv, run_agent);
    transfer_close();
    resolver_close();
    loop_close();
    return status;
}
