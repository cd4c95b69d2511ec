#include "ids.h"

struct Ids {
    Session *session;
    GHashTable *counters; /* path to Counter, while it has requests */
};

typedef struct {
    Caller caller;
    int64_t count, deadline;
} IdRequest;

typedef struct {
    Ids *ids;
    char *path;
    GQueue requests;  /* IdRequest, oldest first */
    unsigned serving; /* how many of them the write on its way is for */
    int64_t value;    /* the counter before that write */
} Counter;

static void read_counter(const GError *error, void *data);

static void fail_oldest(Counter *counter, const GError *error)
{
    g_autofree IdRequest *request = g_queue_pop_head(&counter->requests);
    caller_refuse(&request->caller, error);
}

static void next_round(Counter *counter)
{
    const IdRequest *oldest = g_queue_peek_head(&counter->requests);
    if (oldest) {
        session_when_ready(counter->ids->session, oldest->deadline, read_counter, counter);
        return;
    }
    g_hash_table_remove(counter->ids->counters, counter->path);
    g_free(counter->path);
    g_free(counter);
}

static void fail_all(Counter *counter, const GError *error)
{
    while (counter->requests.head)
        fail_oldest(counter, error);
    next_round(counter);
}

static void fail_overdue(Counter *counter)
{
    g_autoptr(GError) error = g_error_new(
        ERROR_DOMAIN, ERROR_UNAVAILABLE,
        "others keep changing %s first; try again, and take larger blocks", counter->path);
    const IdRequest *oldest;
    while ((oldest = g_queue_peek_head(&counter->requests)) && oldest->deadline <= loop_now())
        fail_oldest(counter, error);
}

static void on_written(const ZkReply *reply, void *data)
{
    Counter *counter = data;
    if (reply->result == ZK_OK) {
        for (; counter->serving > 0; counter->serving--) {
            g_autofree IdRequest *request = g_queue_pop_head(&counter->requests);
            caller_answer(&request->caller,
                          &(CoordReply){ .first = counter->value + 1, .count = request->count });
            counter->value += request->count;
        }
    } else if (reply->result == ZK_BAD_VERSION || reply->result == ZK_NODE_EXISTS) {
        fail_overdue(counter);
    } else if (!session_interrupted(counter->ids->session, reply)) {
        g_autoptr(GError) error = reply_to_error(reply);
        fail_all(counter, error);
        return;
    }
    next_round(counter);
}

static bool parse_counter(const ZkReply *reply, int64_t *value, GError **error)
{
    *value = 0;
    if (reply->result == ZK_NO_NODE)
        return true;
    if (reply->result != ZK_OK) {
        g_propagate_error(error, reply_to_error(reply));
        return false;
    }
    /* An empty node that has had children may be a container, which ZooKeeper deletes by itself. */
    bool was_parent = zk_stat_had_children(&reply->stat);
    if (reply->stat.owner || (reply->length == 0 ? was_parent : reply->length != sizeof *value))
        return error_set(error, ERROR_CONFLICT,
                         "%s is not a counter (a persistent node of 8 bytes); use another path",
                         reply->path);
    if (reply->length > 0)
        memcpy(value, reply->data, sizeof *value);
    *value = GINT64_FROM_BE(*value);
    return true;
}

static void on_read(const ZkReply *reply, void *data)
{
    Counter *counter = data;
    Session *session = counter->ids->session;
    if (session_interrupted(session, reply)) {
        next_round(counter);
        return;
    }
    int64_t total = 0;
    for (const GList *link = counter->requests.head; link; link = link->next)
        total += ((const IdRequest *)link->data)->count;
    g_autoptr(GError) error = NULL;
    if (parse_counter(reply, &counter->value, &error) && counter->value > INT64_MAX - total)
        error_set(&error, ERROR_CONFLICT, "%s has run out of 64-bit numbers", counter->path);
    if (error) {
        fail_all(counter, error);
        return;
    }

    counter->serving = counter->requests.length;
    int64_t raised = GINT64_TO_BE(counter->value + total);
    if (reply->result == ZK_NO_NODE)
        zk_create(session_zk(session), counter->path, &raised, sizeof raised, ZK_WITH_PARENTS,
                  on_written, counter);
    else
        zk_set(session_zk(session), counter->path, &raised, sizeof raised, reply->stat.version,
               on_written, counter);
}

static void read_counter(const GError *error, void *data)
{
    Counter *counter = data;
    if (error)
        fail_all(counter, error);
    else
        zk_get(session_zk(counter->ids->session), counter->path, false, on_read, counter);
}

Ids *ids_new(Session *session)
{
    Ids *ids = g_new(Ids, 1);
    *ids = (Ids){ session, g_hash_table_new(g_str_hash, g_str_equal) };
    return ids;
}

void ids_free(Ids *ids)
{
    g_hash_table_unref(ids->counters);
    g_free(ids);
}

void ids_take(Ids *ids, const char *path, int64_t count, Caller caller)
{
    IdRequest *request = g_new(IdRequest, 1);
    *request = (IdRequest){ caller, count, session_give_up_at(ids->session) };

    Counter *counter = g_hash_table_lookup(ids->counters, path);
    if (counter) {
        g_queue_push_tail(&counter->requests, request);
        return;
    }
    counter = g_new(Counter, 1);
    *counter = (Counter){ .ids = ids, .path = g_strdup(path) };
    g_queue_push_tail(&counter->requests, request);
    g_hash_table_insert(ids->counters, counter->path, counter);
    next_round(counter);
}
