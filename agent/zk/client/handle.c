/* Opens, greets and closes one handle of the library.
 *
 * The *scout* is a sync that is sent before there is a connection. The library has no event for a
 * failed attempt to connect, but it does fail the calls that are pending, so the scout shows it.
 *
 * The *greeting* follows each handshake: the digest, a sync, and the first time a look at the
 * chroot. Only then is the handle ready. A handshake alone proves little, since the server may lag
 * behind its leader, or be about to drop us for the size of our watches.
 *
 * Every callback gets the handle's Inbox as its context. There must be just one, because the
 * library delivers a session event once for each distinct context, in quadratic time. One is
 * enough, because replies come in the order of the requests. So the library holds nothing that the
 * loop owns, and the loop can abandon a handle at any moment. */
#include "library_calls.h"
#include "relay/relay.h"

#include <zkside/base/duration.h>
#include <zkside/base/loop.h>

#include <signal.h>

#define CHROOT_RETRY_MS SECONDS(1)
#define SCOUT_RETRY_MS 100
#define FIRST_THROTTLE_DELAY_MS 50
#define LONGEST_THROTTLE_DELAY_MS SECONDS(1)

struct Handle {
    /* These belong to the thread that opens the library's handle, until `opened`. */
    LibraryLink link;
    char *connect; /* NULL if there can be no relay */
    int timeout;
    clientid_t session;

    const HandleListener *listener;
    void *data;
    Relay *relay; /* NULL without TLS and SASL */
    char *digest;
    Timer *retry;
    Callback retried; /* the step that `retry` repeats */
    unsigned times_throttled;
    ZkCloseMode close_mode;
    bool opened, closed, authenticated, chroot_unseen, ever_connected;
};

/* The library cannot close a connected handle without ending its session. Handles whose session
 * must live on are kept here, with nobody listening, until the process exits. */
static GSList *parked;

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>

/* zookeeper_close() lets its completion thread end before it has queued the last replies and
 * events, and never frees those. No caller can prevent that. The rule also covers our callbacks,
 * so they make nothing but a Message, which the inbox gives an owner on the loop. */
const char *__lsan_default_suppressions(void)
{
    return "leak:libzookeeper_mt.so\n";
}
#endif

/* On the library's threads */

static void on_watch(G_GNUC_UNUSED zhandle_t *library, int type, int state, const char *path,
                     void *context)
{
    if (type == ZOO_SESSION_EVENT)
        inbox_post(context, message_new(MESSAGE_SESSION, state, NULL, 0));
    else
        inbox_post(context, message_new(MESSAGE_WATCH, type, path, strlen(path)));
}

static void on_scout(int code, G_GNUC_UNUSED const char *path, const void *context)
{
    inbox_post(context, message_new(MESSAGE_SCOUT, code, NULL, 0));
}

static void on_first_sync(int code, G_GNUC_UNUSED const char *path, const void *context)
{
    inbox_post(context, message_new(MESSAGE_SYNCED, code, NULL, 0));
}

static void on_chroot(int code, G_GNUC_UNUSED const struct Stat *stat, const void *context)
{
    inbox_post(context, message_new(MESSAGE_CHROOT, code, NULL, 0));
}

static void on_log(const char *line)
{
    static LogLimit limit;
    log_limited(&limit, LOG_LEVEL_DEBUG, "libzookeeper: %s", line);
}

/* On the loop */

static void report(Handle *handle, HandleState state)
{
    handle->listener->state(state, handle->data);
}

int64_t handle_throttle_delay(unsigned times)
{
    return duration_backoff(FIRST_THROTTLE_DELAY_MS, LONGEST_THROTTLE_DELAY_MS, times,
                            g_random_double());
}

static void on_retry(void *data)
{
    Handle *handle = data;
    handle->retried(handle);
}

static void retry_later(Handle *handle, Callback step, int64_t delay)
{
    handle->retried = step;
    timer_start(handle->retry, delay);
}

/* The library refuses the digest between two attempts to connect. Once it has taken it, it sends it
 * first on each connection. No request may go before it, or a server that enforces authentication
 * closes the session. */
static bool authenticate(Handle *handle)
{
    if (handle->digest && !handle->authenticated)
        handle->authenticated = zoo_add_auth(handle->link.library, "digest", handle->digest,
                                             (int)strlen(handle->digest), NULL, NULL) == ZOK;
    return !handle->digest || handle->authenticated;
}

static void send_scout(void *data)
{
    Handle *handle = data;
    if (authenticate(handle)) {
        zoo_async(handle->link.library, "/", on_scout, handle->link.inbox);
        return;
    }
    retry_later(handle, send_scout, SCOUT_RETRY_MS);
    report(handle, HANDLE_ATTEMPT_FAILED);
}

static void look_for_chroot(void *data)
{
    Handle *handle = data;
    zoo_aexists(handle->link.library, "/", 0, on_chroot, handle->link.inbox);
}

static void greet(void *data)
{
    Handle *handle = data;
    handle->ever_connected = true;
    if (authenticate(handle))
        zoo_async(handle->link.library, "/", on_first_sync, handle->link.inbox);
}

static void deliver_session(Handle *handle, int state)
{
    timer_stop(handle->retry);
    handle->times_throttled = 0;
    if (state == ZOO_CONNECTED_STATE)
        greet(handle);
    else if (state == ZOO_EXPIRED_SESSION_STATE)
        report(handle, HANDLE_EXPIRED);
    else if (state == ZOO_AUTH_FAILED_STATE)
        report(handle, HANDLE_AUTH_FAILED);
    else
        report(handle, HANDLE_DISCONNECTED);
}

static void deliver_watch(Handle *handle, const Message *message)
{
    const struct {
        int type;
        ZkEvent event;
    } events[] = {
        { ZOO_CREATED_EVENT, ZK_EVENT_CREATED },
        { ZOO_DELETED_EVENT, ZK_EVENT_DELETED },
        { ZOO_CHANGED_EVENT, ZK_EVENT_CHANGED },
        { ZOO_CHILD_EVENT, ZK_EVENT_CHILDREN },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(events); i++)
        if (events[i].type == message->code)
            handle->listener->watch(events[i].event, message->text, handle->data);
}

static void deliver_chroot(Handle *handle, int code)
{
    if (code == ZNONODE) {
        retry_later(handle, look_for_chroot, CHROOT_RETRY_MS);
        report(handle, HANDLE_NO_CHROOT);
    } else if (code == ZOK || code == ZNOAUTH) {
        handle->chroot_unseen = false;
        report(handle, HANDLE_READY);
    } else if (code == ZTHROTTLEDOP) {
        retry_later(handle, look_for_chroot, handle_throttle_delay(handle->times_throttled++));
    }
}

static void deliver_synced(Handle *handle, int code)
{
    if (code == ZTHROTTLEDOP)
        retry_later(handle, greet, handle_throttle_delay(handle->times_throttled++));
    else if (code == ZSESSIONCLOSEDREQUIRESASLAUTH)
        report(handle, HANDLE_AUTH_DEMANDED);
    else if (code != ZOK)
        report(handle, HANDLE_ATTEMPT_FAILED);
    else if (handle->chroot_unseen)
        look_for_chroot(handle);
    else
        report(handle, HANDLE_READY);
}

static void deliver_scout(Handle *handle, int code)
{
    if (code == ZSESSIONCLOSEDREQUIRESASLAUTH) {
        report(handle, HANDLE_AUTH_DEMANDED);
    } else if (!handle->ever_connected) {
        zoo_async(handle->link.library, "/", on_scout, handle->link.inbox);
        report(handle, HANDLE_ATTEMPT_FAILED);
    }
}

static void deliver(const Message *message, GBytes *storage, void *data)
{
    Handle *handle = data;
    switch (message->kind) {
    case MESSAGE_REPLY: {
        ZkReply reply = requests_read_reply(message, storage);
        handle->listener->reply(&reply, handle->data);
        break;
    }
    case MESSAGE_WATCH:
        deliver_watch(handle, message);
        break;
    case MESSAGE_SESSION:
        deliver_session(handle, message->code);
        break;
    case MESSAGE_SCOUT:
        deliver_scout(handle, message->code);
        break;
    case MESSAGE_SYNCED:
        deliver_synced(handle, message->code);
        break;
    case MESSAGE_CHROOT:
        deliver_chroot(handle, message->code);
        break;
    }
}

static void open_library(void *data)
{
    Handle *handle = data;
    if (!handle->connect)
        return;
    /* The library's threads inherit this mask. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    handle->link.library = zookeeper_init2(handle->connect, on_watch, handle->timeout,
                                           &handle->session, handle->link.inbox, 0, on_log);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    /* Otherwise it calls getaddrinfo() on every turn of its loop, numeric hosts or not. */
    if (handle->link.library)
        zoo_set_servers_resolution_delay(handle->link.library, -1);
}

static void close_library(void *data)
{
    Handle *handle = data;
    zookeeper_close(handle->link.library);
}

static void handle_free(void *data)
{
    Handle *handle = data;
    g_clear_pointer(&handle->relay, relay_free);
    inbox_free(handle->link.inbox);
    g_free(handle->connect);
    g_free(handle->digest);
    g_free(handle);
}

static void finish(Handle *handle)
{
    if (!handle->link.library)
        handle_free(handle);
    else if (handle->close_mode == ZK_LEAVE_SESSION)
        parked = g_slist_prepend(parked, handle);
    else
        loop_work_at_once(close_library, handle_free, handle);
}

static void on_opened(void *data)
{
    Handle *handle = data;
    handle->opened = true;
    if (handle->closed) {
        finish(handle);
    } else if (!handle->link.library) {
        report(handle, HANDLE_BROKEN);
    } else {
        send_scout(handle);
        inbox_open(handle->link.inbox);
    }
}

/* Tells the library where to connect, and which session to ask for. */
static void set_target(Handle *handle, const GArray *addresses, const char *chroot,
                       ZkSession session)
{
    g_autofree char *list = servers_format(addresses);
    handle->connect = g_strconcat(list, chroot, NULL);
    handle->session.client_id = session.id;
    memcpy(handle->session.passwd, session.password, sizeof handle->session.passwd);
}

static void choose_target(Handle *handle, const HandleOptions *options)
{
    const ZooKeeperConfig *config = options->config;
    if (config->tls || config->sasl_user) {
        handle->relay = relay_new(config, options->servers, options->session,
                                  handle->listener->troubled, handle->data);
        if (handle->relay)
            set_target(handle, relay_addresses(handle->relay), config->chroot,
                       relay_library_session(handle->relay));
        return;
    }
    g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(Address));
    for (unsigned i = 0; i < options->servers->len; i++)
        g_array_append_val(addresses, g_array_index(options->servers, Server, i).address);
    set_target(handle, addresses, config->chroot, options->session);
}

Handle *handle_open(const HandleOptions *options, const HandleListener *listener, void *data)
{
    static bool configured;
    if (!configured) {
        zoo_set_debug_level(ZOO_LOG_LEVEL_WARN);
        zoo_deterministic_conn_order(1);
        configured = true;
    }

    Handle *handle = g_new0(Handle, 1);
    handle->link.inbox = inbox_new(deliver, handle);
    handle->timeout = (int)MIN(options->config->session_timeout, INT_MAX / 2);
    handle->listener = listener;
    handle->data = data;
    choose_target(handle, options);
    handle->digest = g_strdup(options->config->digest);
    handle->link.has_identity = handle->digest || options->config->sasl_user;
    handle->chroot_unseen = *options->config->chroot != '\0';
    handle->retry = timer_new(on_retry, handle);
    loop_work_at_once(open_library, on_opened, handle);
    return handle;
}

void handle_close(Handle *handle, ZkCloseMode close_mode)
{
    inbox_close(handle->link.inbox);
    if (handle->relay)
        relay_stop(handle->relay);
    handle->closed = true;
    handle->close_mode = close_mode;
    timer_free(handle->retry);
    if (handle->opened)
        finish(handle);
}

bool handle_is_connected(const Handle *handle)
{
    return handle->opened && handle->link.library &&
           zoo_state(handle->link.library) == ZOO_CONNECTED_STATE;
}

ZkResult handle_send(Handle *handle, const ZkRequest *request)
{
    return requests_send(&handle->link, request);
}

ZkSession handle_session(const Handle *handle)
{
    if (handle->relay)
        return relay_session(handle->relay);
    const clientid_t *id = zoo_client_id(handle->link.library);
    ZkSession session = { .id = id->client_id };
    memcpy(session.password, id->passwd, sizeof session.password);
    return session;
}

int64_t handle_session_timeout(const Handle *handle)
{
    return zoo_recv_timeout(handle->link.library);
}

char *handle_server(const Handle *handle)
{
    if (handle->relay)
        return address_endpoint(relay_server(handle->relay));
    Address address;
    socklen_t length = sizeof address;
    if (!zookeeper_get_connected_host(handle->link.library, &address.any, &length))
        return g_strdup("a server that has just gone");
    return address_endpoint(&address);
}
