#include "readings.h"

#include "contenders.h"

struct Readings {
    Session *session;
    size_t most;
    GHashTable *readers; /* path to PathReader, while it has callers */
};

typedef struct {
    Readings *readings;
    char *path;
    GQueue callers; /* Caller, the oldest first */

    /* Of the reading that is under way. */
    unsigned serving; /* how many of the callers it is for */
    unsigned calls;   /* that it still waits for */
    bool interrupted, is_missing;
    LockReading *reading;
    GBytes *names;
    Contenders *contenders;
    unsigned next; /* the contender that the next reply is about; replies come in order */
} PathReader;

static void contender_view_clear(void *data)
{
    ContenderView *view = data;
    g_free(view->node);
    g_free(view->label);
}

static void reading_clear(void *data)
{
    LockReading *reading = data;
    g_array_unref(reading->contenders);
    g_clear_error(&reading->error);
    g_free(reading->path);
}

LockReading *lock_reading_ref(const LockReading *reading)
{
    return g_rc_box_acquire((LockReading *)reading);
}

void lock_reading_unref(LockReading *reading)
{
    g_rc_box_release_full(reading, reading_clear);
}

bool lock_reading_check(const LockReading *reading, bool trusted, GError **error)
{
    bool denied = g_error_matches(reading->error, ERROR_DOMAIN, ERROR_NOT_AUTHORISED);
    if (!trusted && (denied || !reading->is_public))
        return error_set(error, ERROR_NOT_AUTHORISED,
                         "an ACL closes %s to ZooKeeper clients with no credentials; ask on the "
                         "Unix socket or with the write token",
                         reading->path);
    if (reading->error)
        g_propagate_error(error, g_error_copy(reading->error));
    return !reading->error;
}

static void begin_reading(const GError *error, void *data);

static void next_round(PathReader *reader)
{
    Session *session = reader->readings->session;
    if (reader->callers.head) {
        session_when_ready(session, session_give_up_at(session), begin_reading, reader);
        return;
    }
    g_hash_table_remove(reader->readings->readers, reader->path);
    g_free(reader->path);
    g_free(reader);
}

static void answer_callers(PathReader *reader, const CoordReply *reply)
{
    for (; reader->serving > 0; reader->serving--) {
        g_autofree Caller *caller = g_queue_pop_head(&reader->callers);
        caller_answer(caller, reply);
    }
}

/* Comes last, since a node that went during the reading blocks nobody. The owners stand first. */
static void count_contenders(const Contenders *contenders, LockReading *reading)
{
    for (size_t i = 0; i < contenders->count; i++) {
        const Contender *contender = &contenders->all[i];
        if (contender->gone)
            continue;
        /* A Java writer may take the read lock too, with a node of the same number. */
        const Contender *blocker = contenders_blocker(contenders, contender);
        if (reading->waiting == 0 && (!blocker || blocker->sequence == contender->sequence))
            reading->owners++;
        else
            reading->waiting++;
    }
}

static Zk *begin_call(PathReader *reader)
{
    reader->calls++;
    return session_zk(reader->readings->session);
}

static void end_call(PathReader *reader, const ZkReply *reply)
{
    Session *session = reader->readings->session;
    LockReading *reading = reader->reading;
    if (session_put_off(session, reply))
        reader->interrupted = true;
    else if (reply->result != ZK_OK && reply->result != ZK_NO_NODE && !reading->error)
        reading->error = reply_to_error(reply);
    if (--reader->calls > 0)
        return;

    if (reader->contenders)
        count_contenders(reader->contenders, reading);
    g_autoptr(GError) outage = reader->interrupted ? session_problem(session) : NULL;
    answer_callers(reader, &(CoordReply){ .error = outage, .reading = outage ? NULL : reading });
    g_clear_pointer(&reader->reading, lock_reading_unref);
    g_clear_pointer(&reader->contenders, contenders_free);
    g_clear_pointer(&reader->names, g_bytes_unref);
    next_round(reader);
}

static void on_acl_read(const ZkReply *reply, void *data)
{
    PathReader *reader = data;
    if (reply->result == ZK_NO_NODE)
        contenders_mark_gone(reader->contenders, strrchr(reply->path, '/') + 1);
    else if (!reply->is_public)
        reader->reading->is_public = false;
    end_call(reader, reply);
}

/* Follows the read of the node's ACL, so a node whose ACL is unknown is never shown. */
static void on_node_read(const ZkReply *reply, void *data)
{
    PathReader *reader = data;
    const Contender *contender = &reader->contenders->all[reader->next++];
    if (reply->result == ZK_NO_NODE) {
        contenders_mark_gone(reader->contenders, contender->name);
    } else if (reply->result == ZK_OK && !contender->gone) {
        size_t length = MIN(reply->length, COORD_MAX_CANDIDATE_BYTES);
        ContenderView view = {
            .node = g_strdup(contender->name),
            .label = g_utf8_make_valid(reply->data, (gssize)length),
            .mode = contender->kind->mode,
            .fence = reply->stat.created_zxid,
            .created_at = reply->stat.created_at,
        };
        g_array_append_val(reader->reading->contenders, view);
    }
    end_call(reader, reply);
}

static void read_contenders(PathReader *reader, const ZkReply *listing)
{
    g_autoptr(Contenders) contenders =
        contenders_new(listing->children, listing->child_count, NULL);
    if (!contenders || !contenders_are_well_named(contenders)) {
        error_set(&reader->reading->error, ERROR_CONFLICT,
                  "%s is no lock or election: its children are not all nodes of one such recipe",
                  reader->path);
        return;
    }
    reader->reading->is_election = contenders_are_election(contenders);
    for (size_t i = 0; i < MIN(contenders->count, reader->readings->most); i++) {
        g_autofree char *path = g_strconcat(reader->path, "/", contenders->all[i].name, NULL);
        zk_get_acl(begin_call(reader), path, on_acl_read, reader);
        zk_get(begin_call(reader), path, false, on_node_read, reader);
    }
    reader->names = listing->storage ? g_bytes_ref(listing->storage) : NULL;
    reader->contenders = g_steal_pointer(&contenders);
}

static void on_path_acl_read(const ZkReply *reply, void *data)
{
    PathReader *reader = data;
    reader->reading->is_public = reply->is_public || reply->result == ZK_NO_NODE;
    reader->is_missing = reply->result == ZK_NO_NODE;
    end_call(reader, reply);
}

static void ask_for_listing(PathReader *reader);

static void on_listed(const ZkReply *reply, void *data)
{
    PathReader *reader = data;
    if (reply->result == ZK_OK && reader->is_missing)
        ask_for_listing(reader); /* it has just been made, and its ACL is not known */
    else if (reply->result == ZK_OK)
        read_contenders(reader, reply);
    end_call(reader, reply);
}

static void ask_for_listing(PathReader *reader)
{
    zk_get_acl(begin_call(reader), reader->path, on_path_acl_read, reader);
    zk_children(begin_call(reader), reader->path, false, on_listed, reader);
}

static void begin_reading(const GError *error, void *data)
{
    PathReader *reader = data;
    reader->serving = reader->callers.length;
    if (error) {
        answer_callers(reader, &(CoordReply){ .error = error });
        next_round(reader);
        return;
    }
    reader->interrupted = false;
    reader->next = 0;
    reader->reading = g_rc_box_new(LockReading);
    *reader->reading = (LockReading){
        .path = g_strdup(reader->path),
        .contenders = g_array_new(false, false, sizeof(ContenderView)),
        .is_election = true,
    };
    g_array_set_clear_func(reader->reading->contenders, contender_view_clear);
    /* Our server may lag behind the one that took the last change. */
    zk_sync(session_zk(reader->readings->session), NULL, NULL);
    ask_for_listing(reader);
}

Readings *readings_new(Session *session, size_t most)
{
    Readings *readings = g_new(Readings, 1);
    *readings = (Readings){ session, most, g_hash_table_new(g_str_hash, g_str_equal) };
    return readings;
}

void readings_free(Readings *readings)
{
    g_hash_table_unref(readings->readers);
    g_free(readings);
}

void readings_ask(Readings *readings, const char *path, Caller caller)
{
    PathReader *reader = g_hash_table_lookup(readings->readers, path);
    bool is_new = !reader;
    if (is_new) {
        reader = g_new(PathReader, 1);
        *reader = (PathReader){ .readings = readings, .path = g_strdup(path) };
        g_hash_table_insert(readings->readers, reader->path, reader);
    }
    g_queue_push_tail(&reader->callers, g_memdup2(&caller, sizeof caller));
    if (is_new)
        next_round(reader);
}
