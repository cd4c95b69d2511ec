/* A call is first *waiting*, then *sent*. Replies come in order, so each one answers the oldest
 * sent call. A waiting call that cannot be sent, as while there is no connection, is *refused*. Its
 * callback still waits for those of all earlier calls, so that callers can rely on the order. */
#include "calls.h"

#include <zkside/base/duration.h>
#include <zkside/base/loop.h>
#include <zkside/base/text.h>

/* The most calls that are sent and unanswered. More would not make reads faster, and with no limit
 * they would fill the library's wake-up pipe, after which it closes its socket without an event. */
#define WINDOW 256
/* A 3.4 server drops the connection at each request that it does not know. */
#define FIRST_OLD_SERVER_DELAY_MS SECONDS(4)
#define LONGEST_OLD_SERVER_DELAY_MS MINUTES(1)

typedef struct {
    GList link;
    ZkRequest request;
    ZkResult refusal; /* not ZK_OK: it will not be sent, and waits for its turn to say so */
    ZkDone done;
    void *data;
    char storage[]; /* the path, the bytes, and the ACL */
} QueuedCall;

struct Calls {
    GQueue sent, waiting;
    bool was_full; /* the last call that was sent filled the window */
    Handle *handle;
    Timer *refuse;
    Timer *throttle; /* nothing is sent while it runs */
    unsigned times_throttled, times_too_old;
    int64_t too_old_until; /* requests that need 3.5 are refused here until then */
    ZkStatus *status;
    size_t chroot_length;
    GHashTable *watches; /* a set of watch_key() */
    size_t watch_bytes;
    size_t asked_watch_bytes; /* of the watches that unanswered calls ask for */
};

typedef enum {
    WATCH_DATA,
    WATCH_CHILDREN
} WatchKind;

/* A hash in place of the path saves a copy of each. */
static void *watch_key(WatchKind kind, const char *path)
{
    return GSIZE_TO_POINTER(text_hash(path, strlen(path), kind));
}

static size_t watch_size(const Calls *calls, const char *path)
{
    return sizeof(int32_t) + calls->chroot_length + strlen(path);
}

static void add_watch(Calls *calls, WatchKind kind, const char *path)
{
    if (calls->watch_bytes > ZK_MAX_REQUEST_BYTES)
        return;
    if (g_hash_table_add(calls->watches, watch_key(kind, path)))
        calls->watch_bytes += watch_size(calls, path);
    /* From here on the handle is not reconnected but replaced, however many more there are. So the
     * count stays as it is, and a large registry pays nothing for the set. */
    if (calls->watch_bytes > ZK_MAX_REQUEST_BYTES)
        g_hash_table_remove_all(calls->watches);
}

static void remove_watch(Calls *calls, WatchKind kind, const char *path)
{
    if (g_hash_table_remove(calls->watches, watch_key(kind, path)))
        calls->watch_bytes -= watch_size(calls, path);
}

static void remove_watches(Calls *calls, const char *path)
{
    remove_watch(calls, WATCH_DATA, path);
    remove_watch(calls, WATCH_CHILDREN, path);
}

static QueuedCall *first_call(const GQueue *queue)
{
    return queue->head ? queue->head->data : NULL;
}

static void complete_first(Calls *calls, GQueue *queue, ZkReply *reply)
{
    g_autofree QueuedCall *call = g_queue_pop_head_link(queue)->data;
    reply->path = call->request.path;
    if (call->request.watch)
        calls->asked_watch_bytes -= watch_size(calls, call->request.path);
    if (call->done)
        call->done(reply, call->data);
}

static void fail_first(Calls *calls, GQueue *queue, ZkResult result)
{
    complete_first(calls, queue, &(ZkReply){ .result = result, .data = "" });
}

static void note_refusal(Calls *calls, ZkResult result)
{
    calls->status->refusal = result;
    calls->status->refused_at = loop_now();
}

static ZkResult send_call(Calls *calls, const ZkRequest *request)
{
    bool needs_3_5 = request->kind == REQUEST_CREATE || request->kind == REQUEST_UNWATCH;
    if (needs_3_5 && loop_now() < calls->too_old_until) {
        note_refusal(calls, ZK_SERVER_TOO_OLD);
        return ZK_SERVER_TOO_OLD;
    }
    return handle_send(calls->handle, request);
}

static void send_waiting(void *data)
{
    Calls *calls = data;
    /* A full window is refilled in one go, not at each reply. Calls that leave together share their
     * wake-ups and their TLS records, here and in the server. */
    if (calls->was_full && calls->sent.length > WINDOW / 2)
        return;
    calls->was_full = false;
    for (QueuedCall *call; calls->sent.length < WINDOW && (call = first_call(&calls->waiting));) {
        if (call->refusal == ZK_OK && timer_is_running(calls->throttle))
            return;
        if (call->refusal == ZK_OK)
            call->refusal = send_call(calls, &call->request);
        if (call->refusal != ZK_OK) {
            if (calls->sent.length == 0)
                timer_ensure(calls->refuse, 0);
            return;
        }
        if (calls->sent.length == 0)
            calls->status->silent_since = loop_now();
        g_queue_push_tail_link(&calls->sent, g_queue_pop_head_link(&calls->waiting));
        calls->was_full = calls->sent.length == WINDOW;
        if (call->request.kind >= REQUEST_CREATE)
            calls->status->writes++;
        else if (call->request.kind != REQUEST_HEARTBEAT)
            calls->status->reads++;
    }
}

static void deliver_refusals(void *data)
{
    Calls *calls = data;
    /* Those that the callbacks add wait for the next turn. */
    for (unsigned left = calls->waiting.length; left > 0 && calls->sent.length == 0; left--) {
        ZkResult refusal = first_call(&calls->waiting)->refusal;
        if (refusal == ZK_OK)
            break;
        fail_first(calls, &calls->waiting, refusal);
        if (!calls->waiting.head)
            break;
    }
    send_waiting(calls);
}

Calls *calls_new(ZkStatus *status, const char *chroot)
{
    Calls *calls = g_new0(Calls, 1);
    calls->refuse = timer_new(deliver_refusals, calls);
    calls->throttle = timer_new(send_waiting, calls);
    calls->watches = g_hash_table_new(NULL, NULL);
    calls->status = status;
    calls->chroot_length = strlen(chroot);
    return calls;
}

void calls_free(Calls *calls)
{
    calls_use(calls, NULL);
    while (calls->sent.head)
        fail_first(calls, &calls->sent, ZK_CLOSED);
    while (calls->waiting.head)
        fail_first(calls, &calls->waiting, ZK_CLOSED);
    timer_free(calls->refuse);
    timer_free(calls->throttle);
    g_hash_table_unref(calls->watches);
    g_free(calls);
}

void calls_add(Calls *calls, const ZkRequest *request, ZkDone done, void *data)
{
    size_t path_size = strlen(request->path) + 1;
    bool fits = calls->chroot_length + path_size + request->length <= ZK_MAX_REQUEST_BYTES;
    size_t length = fits ? request->length : 0;

    size_t acl_size = request->acl ? strlen(request->acl) + 1 : 0;
    QueuedCall *call = g_malloc(sizeof(QueuedCall) + path_size + length + acl_size);
    *call = (QueuedCall){ .link.data = call, .request = *request, .done = done, .data = data };
    call->request.path = memcpy(call->storage, request->path, path_size);
    if (length > 0)
        call->request.bytes = memcpy(call->storage + path_size, request->bytes, length);
    else
        call->request.bytes = NULL;
    if (request->acl)
        call->request.acl = memcpy(call->storage + path_size + length, request->acl, acl_size);
    if (!fits)
        call->refusal = ZK_FAILED;
    else if (!calls->handle)
        call->refusal = ZK_DISCONNECTED;
    if (request->watch)
        calls->asked_watch_bytes += watch_size(calls, request->path);
    /* At once, so that nobody relies on a watch that is about to go. */
    if (request->kind == REQUEST_UNWATCH)
        remove_watches(calls, request->path);

    g_queue_push_tail_link(&calls->waiting, &call->link);
    send_waiting(calls);
}

void calls_use(Calls *calls, Handle *handle)
{
    calls->handle = handle;
    for (GList *link = calls->waiting.head; link && !handle; link = link->next) {
        QueuedCall *call = link->data;
        if (call->refusal == ZK_OK)
            call->refusal = ZK_DISCONNECTED;
    }
    send_waiting(calls);
}

/* The replies to a whole window of calls count as one reason to back off. */
static void note_result(Calls *calls, const ZkRequest *request, ZkResult result)
{
    int64_t now = loop_now();
    calls->status->silent_since = calls->sent.length > 1 ? now : 0;

    if (result == ZK_THROTTLED && !timer_is_running(calls->throttle))
        timer_start(calls->throttle, handle_throttle_delay(calls->times_throttled++));
    else if (result == ZK_OK && request->kind != REQUEST_HEARTBEAT)
        calls->times_throttled = 0;

    if (result == ZK_SERVER_TOO_OLD && now >= calls->too_old_until)
        calls->too_old_until =
            now + duration_backoff(FIRST_OLD_SERVER_DELAY_MS, LONGEST_OLD_SERVER_DELAY_MS,
                                   calls->times_too_old++, g_random_double());
    if (result == ZK_SERVER_TOO_OLD || result == ZK_QUOTA_EXCEEDED)
        note_refusal(calls, result);
    else if (result == ZK_OK && request->kind == REQUEST_CREATE)
        calls->status->refusal = ZK_OK;
}

void calls_answer(Calls *calls, ZkReply *reply)
{
    const ZkRequest *request = &first_call(&calls->sent)->request;
    note_result(calls, request, reply->result);
    bool found = reply->result == ZK_OK;
    if (request->watch &&
        (found || (request->kind == REQUEST_EXISTS && reply->result == ZK_NO_NODE)))
        add_watch(calls, request->kind == REQUEST_CHILDREN ? WATCH_CHILDREN : WATCH_DATA,
                  request->path);
    else if (request->kind == REQUEST_UNWATCH && found)
        remove_watches(calls, request->path);
    complete_first(calls, &calls->sent, reply);
    send_waiting(calls);
}

void calls_abandon(Calls *calls)
{
    g_hash_table_remove_all(calls->watches);
    calls->watch_bytes = 0;
    calls->status->silent_since = 0;
    calls_use(calls, NULL);
    while (calls->sent.head)
        fail_first(calls, &calls->sent, ZK_CONNECTION_LOST);
    send_waiting(calls);
}

void calls_note_fired_watch(Calls *calls, ZkEvent event, const char *path)
{
    if (event == ZK_EVENT_DELETED)
        remove_watches(calls, path);
    else
        remove_watch(calls, event == ZK_EVENT_CHILDREN ? WATCH_CHILDREN : WATCH_DATA, path);
}

bool calls_is_watching(const Calls *calls, const char *path)
{
    return g_hash_table_contains(calls->watches, watch_key(WATCH_DATA, path)) ||
           g_hash_table_contains(calls->watches, watch_key(WATCH_CHILDREN, path));
}

size_t calls_watch_bytes(const Calls *calls)
{
    return calls->watch_bytes;
}

size_t calls_asked_watch_bytes(const Calls *calls)
{
    return calls->asked_watch_bytes;
}
