#include <zkside/dev_mode.h>

#include <zkside/base/error.h>
#include <zkside/base/log.h>
#include <zkside/base/loop.h>
#include <zkside/base/net.h>
#include <zkside/base/process.h>

#include <errno.h>
#include <ftw.h>
#include <glib-unix.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SERVER_JAR "/usr/share/java/zookeeper.jar"
#define INSTALL_HINT "run `apt install default-jre-headless libzookeeper-java`"

enum {
    START_TIMEOUT = 60000,
    START_POLL = 25
};

/* A real server on loopback. */
typedef struct {
    Address address;
    Process *process;
} DevZooKeeper;

/* The server cannot report a port that it chose, so the kernel chooses one for us first. */
static bool choose_port(Address *address, GError **error)
{
    address_parse("127.0.0.1", 0, address);
    socklen_t length = address_length(address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool chosen = fd >= 0 && bind(fd, &address->any, length) == 0 &&
                  getsockname(fd, &address->any, &length) == 0;
    if (!chosen)
        error_set(error, ERROR_FAILED, "no loopback port for ZooKeeper: %s", g_strerror(errno));
    if (fd >= 0)
        close(fd);
    return chosen;
}

static void on_server_exit(int status, G_GNUC_UNUSED void *data)
{
    log_error("the private ZooKeeper of --dev exited with status %d; restart zkside", status);
}

static bool spawn_server(DevZooKeeper *server, const char *dir, int output_fd, GError **error)
{
    g_autofree char *file = g_build_filename(dir, "zoo.cfg", NULL);
    /* The file is in Java's properties format, where a backslash escapes. */
    g_autoptr(GString) data_dir = g_string_new(dir);
    g_string_replace(data_dir, "\\", "\\\\", 0);
    g_autofree char *settings = g_strdup_printf("dataDir=%s/zookeeper\n"
                                                "clientPortAddress=127.0.0.1\n"
                                                "clientPort=%u\n"
                                                "admin.enableServer=false\n"
                                                "tickTime=500\n"
                                                "maxSessionTimeout=120000\n"
                                                "forceSync=no\n"
                                                "preAllocSize=1024\n",
                                                data_dir->str, address_port(&server->address));
    if (!g_file_set_contents(file, settings, -1, error))
        return false;

    char *argv[] = { "java",
                     "-Xmx256m",
                     "-XX:+UseSerialGC",
                     "-XX:TieredStopAtLevel=1",
                     "-XX:-UsePerfData",
                     "-Dzookeeper.jmx.log4j.disable=true",
                     "-cp",
                     SERVER_JAR,
                     "org.apache.zookeeper.server.ZooKeeperServerMain",
                     file,
                     NULL };
    ProcessOptions options = { .argv = argv, .output_fd = output_fd };
    server->process = process_spawn(&options, on_server_exit, NULL, error);
    return server->process != NULL;
}

/* It accepts connections a moment before it serves them; only then does "srvr" name a mode. */
static bool is_serving(const Address *address)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    struct timeval timeout = { .tv_sec = 1 };
    char answer[1024] = "";
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    if (connect(fd, &address->any, address_length(address)) == 0 &&
        send(fd, "srvr", 4, MSG_NOSIGNAL) == 4)
        recv(fd, answer, sizeof answer - 1, MSG_WAITALL);
    close(fd);
    return strstr(answer, "Mode: ") != NULL;
}

/* The loop is not running yet, so the end of the server's output is how we learn of its exit. */
static bool await_server(const DevZooKeeper *server, int output_fd, GError **error)
{
    g_autoptr(GString) output = g_string_new(NULL);
    for (int64_t deadline = loop_now() + START_TIMEOUT; loop_now() < deadline;) {
        if (is_serving(&server->address))
            return true;
        if (poll(&(struct pollfd){ .fd = output_fd, .events = POLLIN }, 1, START_POLL) <= 0)
            continue;
        char chunk[1024];
        ssize_t length = read(output_fd, chunk, sizeof chunk);
        if (length <= 0)
            return error_set(error, ERROR_FAILED, "the private ZooKeeper exited at once: %s",
                             g_strstrip(output->str));
        g_string_append_len(output, chunk, length);
    }
    return error_set(error, ERROR_FAILED, "the private ZooKeeper did not start within %d s: %s",
                     START_TIMEOUT / 1000, g_strstrip(output->str));
}

/* Blocks until it serves, keeping its data under `dir`. It goes away with this process, however
 * that ends. */
static bool start_server(DevZooKeeper *server, const char *dir, GError **error)
{
    g_autofree char *java = g_find_program_in_path("java");
    if (!java || access(SERVER_JAR, R_OK) < 0)
        return error_set(error, ERROR_NOT_FOUND, "--dev needs %s; " INSTALL_HINT,
                         java ? SERVER_JAR : "java on the PATH");

    int ends[2];
    if (!choose_port(&server->address, error) || !g_unix_open_pipe(ends, FD_CLOEXEC, error))
        return false;
    bool spawned = spawn_server(server, dir, ends[1], error);
    close(ends[1]);
    bool serving = spawned && await_server(server, ends[0], error);
    close(ends[0]);
    return serving;
}

static void add_flag(GPtrArray *flags, const char *key, const char *value)
{
    g_ptr_array_add(flags, g_strdup("--dev"));
    g_ptr_array_add(flags, g_strdup(key));
    g_ptr_array_add(flags, g_strdup(value));
}

/* An agent at the usual port keeps the usual socket, where commands look for it. Any other has its
 * own, in its state folder, so that several can run side by side. */
static bool add_places(GPtrArray *flags, ConfigSources sources, const char *scratch, GError **error)
{
    sources.flags = (const char *const *)flags->pdata;
    g_autoptr(Config) config = config_load(&sources, error);
    if (!config)
        return false;
    if (g_strv_contains((const char *const *)config->api.listen, CONFIG_DEFAULT_LISTEN))
        add_flag(flags, "api.socket", config->api.socket);
    g_autofree char *state = g_build_filename(scratch, "state", NULL);
    add_flag(flags, "state_dir", state);
    return true;
}

static bool serve_with(const DevZooKeeper *server, const char *scratch, ConfigSources sources,
                       DevServe serve, void *data, GError **error)
{
    g_autofree char *connect = address_endpoint(&server->address);
    log_info("started a private ZooKeeper on %s", connect);

    g_autoptr(GPtrArray) flags = g_ptr_array_new_null_terminated(0, g_free, true);
    for (const char *const *given = sources.flags; given && *given; given++)
        g_ptr_array_add(flags, g_strdup(*given));
    add_flag(flags, "zookeeper.connect", connect);
    if (!add_places(flags, sources, scratch, error))
        return false;
    sources.flags = (const char *const *)flags->pdata;
    return serve(&sources, data, error);
}

static int remove_entry(const char *path, G_GNUC_UNUSED const struct stat *status,
                        G_GNUC_UNUSED int kind, G_GNUC_UNUSED struct FTW *walk)
{
    return remove(path);
}

bool dev_mode_run(const ConfigSources *sources, DevServe serve, void *data, GError **error)
{
    g_autofree char *scratch = g_dir_make_tmp("zkside-dev-XXXXXX", error);
    if (!scratch)
        return false;
    DevZooKeeper server = { 0 };
    bool served = start_server(&server, scratch, error) &&
                  serve_with(&server, scratch, *sources, serve, data, error);
    g_clear_pointer(&server.process, process_free_and_wait);
    nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return served;
}
