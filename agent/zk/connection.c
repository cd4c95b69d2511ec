/* Keeps a connection alive, with one handle of the C library after another.
 *
 * A handle is *ready* when it is connected and has greeted its server (see client/handle.c). One
 * that has been ready is left to reconnect by itself, since it holds the session and the watches.
 * But the library never gives up: a rebuilt or restored ensemble refuses it for ever, and so does a
 * server that cannot take its watches. So in time it is replaced by a handle that asks for the same
 * session, and either gets it or learns that it has expired. T is the session timeout.
 *
 *   state         event                                             next state
 *   no handle     the back-off is over, and the names resolve       new handle
 *   new handle    it is ready                                       connected
 *                 each address has failed, or T/3 passes unanswered no handle; probe the servers
 *   connected     the connection is lost                            reconnecting
 *                 the same, with more watches than fit in a packet  no handle, and no session
 *   reconnecting  it is ready                                       connected
 *                 T passes, or sooner if the addresses change       new handle
 *   any           the session has expired                           new handle, for a new session
 *                 the server refuses our credentials                no handle
 */
#include "agent/zk/client/calls.h"
#include "agent/zk/client/servers.h"

#include <zkside/base/duration.h>
#include <zkside/base/text.h>

#include <inttypes.h>

#define FIRST_RETRY_MS 100
#define LONGEST_RETRY_MS SECONDS(3)
/* Every host loses its server at the same moment, and each will read the whole tree again. */
#define REREAD_SPREAD_MS SECONDS(1)
/* An eighth of what a server accepts in one packet. */
#define MAX_OWNER_WATCH_BYTES (128 * 1024)

typedef struct {
    ZkListener call;
    void *data;
} ListenerEntry;

typedef struct {
    ZkEvent event;
    char path[];
} MissedWatch;

struct Zk {
    ZooKeeperConfig config;
    char *purpose;
    bool watches_are_many;
    GArray *listeners;
    Servers *servers;
    Calls *calls;
    Timer *timer; /* ends the back-off, or the time that a handle has to connect */

    Handle *handle;
    bool has_been_ready; /* the present handle */
    unsigned failures;   /* of the handle's attempts */
    unsigned retries;    /* handles since the last that was ready */
    GPtrArray *missed;   /* MissedWatch: fired between the handshake and being ready */

    ZkSession session;
    int64_t first_refused_at, last_refused_at; /* SASL's refusals since it was last connected */
    ZkStatus status;
    LogLimit log_limit;
};

static void emit(Zk *zk, ZkEvent event, const char *path)
{
    for (unsigned i = 0; i < zk->listeners->len; i++) {
        ListenerEntry listener = g_array_index(zk->listeners, ListenerEntry, i);
        listener.call(event, path, listener.data);
    }
}

/* Logs the problem if it differs from the last one. */
G_GNUC_PRINTF(2, 3) static void set_problem(Zk *zk, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *problem = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (g_strcmp0(problem, zk->status.problem) != 0)
        log_limited(&zk->log_limit, LOG_LEVEL_WARNING, "ZooKeeper (%s): %s", zk->purpose, problem);
    text_replace((char **)&zk->status.problem, problem);
}

static int64_t attempt_timeout(const Zk *zk)
{
    return MAX(zk->status.session_timeout / 3, SECONDS(1));
}

static void note_disconnected(Zk *zk)
{
    if (!zk->status.connected)
        return;
    zk->status.connected = false;
    zk->status.since = loop_now();
    zk->status.disconnects++;
    set_problem(zk, "lost the connection to %s", zk->status.server);
    text_replace((char **)&zk->status.server, NULL);
    calls_use(zk->calls, NULL);
    timer_start(zk->timer, attempt_timeout(zk));
    emit(zk, ZK_EVENT_DISCONNECTED, NULL);
}

static void drop_handle(Zk *zk)
{
    note_disconnected(zk);
    handle_close(g_steal_pointer(&zk->handle), ZK_CLOSE_SESSION);
    zk->has_been_ready = false;
    zk->failures = 0;
    g_ptr_array_set_size(zk->missed, 0);
    calls_abandon(zk->calls);
}

static void back_off(Zk *zk)
{
    /* Short enough to find the session alive when the ensemble returns with it. */
    int64_t longest = CLAMP(zk->status.session_timeout / 5, FIRST_RETRY_MS, LONGEST_RETRY_MS);
    timer_start(zk->timer,
                duration_backoff(FIRST_RETRY_MS, longest, zk->retries++, g_random_double()));
}

static void on_probed(const char *findings, bool any_accepted, void *data)
{
    Zk *zk = data;
    if (any_accepted)
        set_problem(zk, "%s", findings);
    else
        set_problem(zk, "no server of %s accepts a connection. %s", zk->config.connect, findings);
}

static void give_up_on_handle(Zk *zk)
{
    servers_probe(zk->servers);
    drop_handle(zk);
    back_off(zk);
}

static void on_ready(Zk *zk)
{
    if (zk->status.connected)
        return;
    bool same_handle = zk->has_been_ready;
    ZkSession session = handle_session(zk->handle);
    bool same_session = session.id == zk->session.id;
    zk->session = session;
    zk->has_been_ready = true;
    zk->retries = 0;
    zk->first_refused_at = zk->last_refused_at = 0;
    servers_stop_probing(zk->servers);
    timer_stop(zk->timer);

    zk->status.connected = true;
    zk->status.since = loop_now();
    zk->status.session_timeout = handle_session_timeout(zk->handle);
    if (!same_session || zk->status.sessions == 0)
        zk->status.sessions++;
    text_replace((char **)&zk->status.server, handle_server(zk->handle));
    text_replace((char **)&zk->status.problem, NULL);
    log_limited(&zk->log_limit, LOG_LEVEL_INFO,
                "ZooKeeper (%s): connected to %s, %s session 0x%" PRIx64 ", timeout %" PRId64 " ms",
                zk->purpose, zk->status.server, same_session ? "same" : "new", (uint64_t)session.id,
                zk->status.session_timeout);

    calls_use(zk->calls, zk->handle);
    emit(zk, same_handle ? ZK_EVENT_RECONNECTED : ZK_EVENT_NEW_SESSION, NULL);
    for (unsigned i = 0; i < zk->missed->len; i++) {
        const MissedWatch *missed = zk->missed->pdata[i];
        emit(zk, missed->event, missed->path);
    }
    g_ptr_array_set_size(zk->missed, 0);
}

static void on_disconnected(Zk *zk)
{
    note_disconnected(zk);
    if (!zk->has_been_ready) {
        timer_ensure(zk->timer, attempt_timeout(zk));
    } else if (zk->watches_are_many && calls_watch_bytes(zk->calls) > ZK_MAX_REQUEST_BYTES) {
        /* It would be dropped after every handshake, for ever (ZOOKEEPER-706). */
        log_info("ZooKeeper (%s): too many watches to send again; reading everything afresh",
                 zk->purpose);
        drop_handle(zk);
        zk->session = (ZkSession){ 0 };
        timer_start(zk->timer, g_random_int_range(0, REREAD_SPREAD_MS));
    }
}

static void open_handle(Zk *zk);

static void on_expired(Zk *zk)
{
    drop_handle(zk);
    set_problem(zk, "session 0x%" PRIx64 " has expired", (uint64_t)zk->session.id);
    bool had_session = zk->session.id != 0;
    zk->session = (ZkSession){ 0 };
    /* The addresses have just been shown to work. */
    if (had_session)
        open_handle(zk);
    else
        back_off(zk);
    emit(zk, ZK_EVENT_EXPIRED, NULL);
}

static void fail_handle(Zk *zk, const char *problem)
{
    drop_handle(zk);
    servers_stop_probing(zk->servers);
    set_problem(zk, "%s", problem);
    back_off(zk);
}

static void on_state(HandleState state, void *data)
{
    Zk *zk = data;
    switch (state) {
    case HANDLE_READY:
        on_ready(zk);
        break;
    case HANDLE_DISCONNECTED:
        on_disconnected(zk);
        break;
    case HANDLE_EXPIRED:
        on_expired(zk);
        break;
    case HANDLE_ATTEMPT_FAILED:
        if (zk->has_been_ready)
            break;
        if (++zk->failures >= servers_addresses(zk->servers)->len &&
            !handle_is_connected(zk->handle))
            give_up_on_handle(zk);
        else
            timer_start(zk->timer, attempt_timeout(zk));
        break;
    case HANDLE_NO_CHROOT:
        timer_stop(zk->timer);
        servers_stop_probing(zk->servers);
        set_problem(zk, "the chroot %s does not exist; create it, or correct zookeeper.connect",
                    zk->config.chroot);
        break;
    case HANDLE_AUTH_FAILED:
        fail_handle(zk, "not authorised: the server refuses zookeeper.digest_file");
        break;
    case HANDLE_AUTH_DEMANDED:
        fail_handle(zk, "the server closes sessions that do not authenticate as it demands: by "
                        "SASL, with zookeeper.sasl_file or zookeeper.kerberos, or by a digest, "
                        "with zookeeper.digest_file");
        break;
    case HANDLE_BROKEN:
        fail_handle(zk, "cannot start a client; descriptors or memory may have run out");
        break;
    }
}

static void on_watch(ZkEvent event, const char *path, void *data)
{
    Zk *zk = data;
    calls_note_fired_watch(zk->calls, event, path);
    if (zk->status.connected) {
        emit(zk, event, path);
        return;
    }
    size_t size = strlen(path) + 1;
    MissedWatch *missed = g_malloc(sizeof(MissedWatch) + size);
    missed->event = event;
    memcpy(missed->path, path, size);
    g_ptr_array_add(zk->missed, missed);
}

static void on_reply(ZkReply *reply, void *data)
{
    Zk *zk = data;
    calls_answer(zk->calls, reply);
}

static void on_troubled(const Server *server, const char *cause, bool has_session, void *data)
{
    Zk *zk = data;
    servers_note_cause(zk->servers, server, cause);
    if (has_session) {
        zk->last_refused_at = loop_now();
        zk->first_refused_at = zk->first_refused_at ?: zk->last_refused_at;
    }
    /* A handle that has been ready is not given up for a long time, so no probe would tell. Nor
     * would one if another server takes the handle. */
    g_autofree char *endpoint = address_endpoint(&server->address);
    if (zk->has_been_ready && !zk->status.connected)
        set_problem(zk, "%s: %s", endpoint, cause);
    else if (zk->retries == 0 && servers_addresses(zk->servers)->len > 1)
        log_limited(&zk->log_limit, LOG_LEVEL_WARNING, "ZooKeeper (%s): %s: %s", zk->purpose,
                    endpoint, cause);
}

static void open_handle(Zk *zk)
{
    static const HandleListener listener = { on_state, on_watch, on_reply, on_troubled };
    /* A server renews a session before it refuses the password. Asking on would keep our nodes and
     * locks there for ever, with nobody able to remove them. */
    if (zk->last_refused_at - zk->first_refused_at > zk->status.session_timeout)
        zk->session = (ZkSession){ 0 };
    g_autoptr(GArray) servers = servers_for_handle(zk->servers);
    HandleOptions options = { .servers = servers, .config = &zk->config, .session = zk->session };
    zk->status.opened_at = loop_now();
    zk->handle = handle_open(&options, &listener, zk);
    timer_start(zk->timer, attempt_timeout(zk));
}

static void replace_handle_if_overdue(Zk *zk)
{
    int64_t left = zk->status.since + zk->status.session_timeout - loop_now();
    /* The old addresses are of no use then. Still, a session that owns nodes waits for half of T,
     * the longest validity of a lease: if the handle connects just as it is closed, the session
     * ends. */
    if (servers_have_moved(zk->servers))
        left -= zk->status.session_timeout / (zk->watches_are_many ? 1 : 2);
    if (left > 0) {
        timer_start(zk->timer, MIN(left, attempt_timeout(zk)));
    } else if (handle_is_connected(zk->handle) && left > -2 * zk->status.session_timeout) {
        /* It is greeting its server. Closing it now would end the session. */
        timer_start(zk->timer, FIRST_RETRY_MS);
    } else {
        drop_handle(zk);
        open_handle(zk);
    }
}

static void on_resolved(void *data)
{
    Zk *zk = data;
    if (zk->handle) {
        if (zk->has_been_ready && !zk->status.connected)
            replace_handle_if_overdue(zk);
    } else if (servers_addresses(zk->servers)->len > 0) {
        open_handle(zk);
    } else {
        set_problem(zk, "%s", servers_failure(zk->servers));
        back_off(zk);
    }
}

static void on_timer(void *data)
{
    Zk *zk = data;
    if (!zk->handle || zk->has_been_ready)
        servers_resolve(zk->servers);
    else if (handle_is_connected(zk->handle) && zk->failures <= servers_addresses(zk->servers)->len)
        timer_start(zk->timer, attempt_timeout(zk)); /* the library times a silent server out */
    else
        give_up_on_handle(zk);
}

Zk *zk_new(const ZooKeeperConfig *config, const ZkOptions *options)
{
    Zk *zk = g_new0(Zk, 1);
    zk->config = *config;
    zk->config.chroot = config->chroot ?: "";
    zk->purpose = g_strdup(options->purpose);
    zk->watches_are_many = options->watches_are_many;
    zk->session = options->resume;
    zk->status = (ZkStatus){
        .since = loop_now(),
        .session_timeout = config->session_timeout,
        .problem = g_strdup("still connecting"),
    };
    zk->listeners = g_array_new(false, false, sizeof(ListenerEntry));
    zk->missed = g_ptr_array_new_with_free_func(g_free);
    zk->servers = servers_new(config, on_resolved, on_probed, zk);
    zk->calls = calls_new(&zk->status, zk->config.chroot);
    zk->timer = timer_new(on_timer, zk);
    servers_resolve(zk->servers);
    return zk;
}

void zk_free(Zk *zk, ZkCloseMode close_mode)
{
    if (!zk)
        return;
    calls_free(zk->calls);
    if (zk->handle)
        handle_close(zk->handle, close_mode);
    timer_free(zk->timer);
    servers_free(zk->servers);
    g_ptr_array_unref(zk->missed);
    g_array_unref(zk->listeners);
    text_replace((char **)&zk->status.server, NULL);
    text_replace((char **)&zk->status.problem, NULL);
    g_free(zk->purpose);
    g_free(zk);
}

void zk_listen(Zk *zk, ZkListener listener, void *data)
{
    ListenerEntry entry = { listener, data };
    g_array_append_val(zk->listeners, entry);
}

const ZkStatus *zk_status(const Zk *zk)
{
    return &zk->status;
}

ZkSession zk_session(const Zk *zk)
{
    return zk->session;
}

const ZooKeeperConfig *zk_config(const Zk *zk)
{
    return &zk->config;
}

const GArray *zk_server_addresses(const Zk *zk)
{
    return servers_addresses(zk->servers);
}

bool zk_is_watching(const Zk *zk, const char *path)
{
    return calls_is_watching(zk->calls, path);
}

bool zk_can_watch(const Zk *zk, const char *path)
{
    return calls_watch_bytes(zk->calls) + calls_asked_watch_bytes(zk->calls) + strlen(path) <=
           MAX_OWNER_WATCH_BYTES;
}

Calls *zk_calls(Zk *zk)
{
    return zk->calls;
}
