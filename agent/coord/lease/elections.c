#include "elections.h"

#include "contenders.h"

#include <zkside/mirror_cache.h>

/* A change of ACL fires no watch, so a caller that finds a reading this old starts a new one. */
#define REREAD_AFTER SECONDS(2)

struct Elections {
    Session *session;
    Notifier *changes;
    GHashTable *unsettled; /* Election: those that are being read, or wait for the session */

    /* NULL until first used. */
    Mirror *mirror;
    MirrorCache *followed;
    Freshness *freshness;
};

typedef struct {
    char *id; /* NULL while it is being read, or if the node has gone */
    bool is_public;
} ElectionCandidate;

typedef struct {
    GPtrArray *names;       /* of the candidates' nodes, in order */
    GHashTable *candidates; /* name to ElectionCandidate, a counted box */
    bool is_public;         /* the path itself */
    GError *error;
} ElectionReading;

typedef struct {
    Elections *elections;
    char *path;

    ElectionReading *next; /* under way */
    unsigned calls;        /* that it still waits for */
    bool again;            /* the path has changed since it began */
    bool spoiled;          /* it is not to be shown */

    ElectionReading *last; /* NULL until it has been read */
    int64_t read_at;
    GPtrArray *ids; /* borrowed from `last`, the leader's first */
    Index index;
    bool is_public; /* the path and every candidate */
} Election;

static void candidate_clear(void *data)
{
    g_free(((ElectionCandidate *)data)->id);
}

static void candidate_unref(void *data)
{
    g_rc_box_release_full(data, candidate_clear);
}

static ElectionReading *reading_new(void)
{
    ElectionReading *reading = g_new0(ElectionReading, 1);
    reading->names = g_ptr_array_new_with_free_func(g_free);
    reading->candidates = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, candidate_unref);
    return reading;
}

static void reading_free(ElectionReading *reading)
{
    g_hash_table_unref(reading->candidates);
    g_ptr_array_unref(reading->names);
    g_clear_error(&reading->error);
    g_free(reading);
}

static void election_free(void *data)
{
    Election *election = data;
    g_hash_table_remove(election->elections->unsettled, election);
    g_clear_pointer(&election->last, reading_free);
    g_ptr_array_unref(election->ids);
    g_free(election->path);
    g_free(election);
}

static void catch_up(void *data)
{
    const Elections *elections = data;
    /* One that was never read is not served, so it cannot be stale. */
    const Election *election;
    GHashTableIter unsettled;
    g_hash_table_iter_init(&unsettled, elections->unsettled);
    while (g_hash_table_iter_next(&unsettled, (void **)&election, NULL))
        if (election->last)
            return;
    if (mirror_is_synced(elections->mirror))
        freshness_catch_up(elections->freshness);
}

static void publish(Election *election, ElectionReading *reading)
{
    g_clear_pointer(&election->last, reading_free);
    election->last = reading;
    election->read_at = loop_now();
    election->is_public = reading->is_public;
    g_ptr_array_set_size(election->ids, 0);
    uint64_t hash = 0;
    for (unsigned i = 0; i < reading->names->len; i++) {
        const char *name = reading->names->pdata[i];
        const ElectionCandidate *candidate = g_hash_table_lookup(reading->candidates, name);
        if (!candidate->id)
            continue;
        if (!candidate->is_public)
            election->is_public = false;
        g_ptr_array_add(election->ids, candidate->id);
        hash = text_hash(name, strlen(name), hash);
    }
    election->index = index_from_hash(hash);
    notifier_publish(election->elections->changes, election->path);
}

static void read_election(Election *election);

static Zk *begin_call(Election *election)
{
    election->calls++;
    return session_zk(election->elections->session);
}

static void end_call(Election *election, const ZkReply *reply)
{
    Elections *elections = election->elections;
    ElectionReading *reading = election->next;
    if (session_put_off(elections->session, reply))
        election->spoiled = true;
    else if (reply->result != ZK_OK && reply->result != ZK_NO_NODE && !reading->error)
        reading->error = reply_to_error(reply);
    if (--election->calls > 0)
        return;

    election->next = NULL;
    if (election->spoiled) {
        reading_free(reading);
    } else {
        publish(election, reading);
        g_hash_table_remove(elections->unsettled, election);
        catch_up(elections);
    }
    if (election->again || election->spoiled)
        read_election(election);
}

static ElectionCandidate *candidate_of(const Election *election, const ZkReply *reply)
{
    return g_hash_table_lookup(election->next->candidates, strrchr(reply->path, '/') + 1);
}

static void on_id_read(const ZkReply *reply, void *data)
{
    size_t length = MIN(reply->length, COORD_MAX_CANDIDATE_BYTES);
    if (reply->result == ZK_OK)
        candidate_of(data, reply)->id = g_utf8_make_valid(reply->data, (gssize)length);
    end_call(data, reply);
}

static void on_candidate_acl_read(const ZkReply *reply, void *data)
{
    ElectionCandidate *candidate = candidate_of(data, reply);
    candidate->is_public = reply->is_public;
    if (reply->result != ZK_OK)
        g_clear_pointer(&candidate->id, g_free);
    end_call(data, reply);
}

/* A node's data never changes, so a public candidate is read once. Only the leader is read every
 * time, which bounds the cost of noticing a closed ACL. */
static void add_candidate(Election *election, const char *name)
{
    ElectionReading *reading = election->next;
    ElectionCandidate *known =
        election->last ? g_hash_table_lookup(election->last->candidates, name) : NULL;
    bool reuse = known && known->id && known->is_public && reading->names->len > 0;
    char *key = g_strdup(name);
    g_ptr_array_add(reading->names, key);
    g_hash_table_insert(reading->candidates, key,
                        reuse ? g_rc_box_acquire(known) : g_rc_box_new0(ElectionCandidate));
    if (reuse)
        return;
    g_autofree char *path = g_strconcat(election->path, "/", name, NULL);
    zk_get(begin_call(election), path, false, on_id_read, election);
    zk_get_acl(begin_call(election), path, on_candidate_acl_read, election);
}

static void on_path_acl_read(const ZkReply *reply, void *data)
{
    Election *election = data;
    election->next->is_public = reply->is_public;
    /* The path has just gone, and with it the ACL that says who may see its listing. */
    if (reply->result == ZK_NO_NODE)
        election->spoiled = true;
    end_call(election, reply);
}

static void on_listed(const ZkReply *reply, void *data)
{
    Election *election = data;
    ElectionReading *reading = election->next;
    reading->is_public = reply->result == ZK_NO_NODE;
    if (reply->result == ZK_OK) {
        zk_get_acl(begin_call(election), election->path, on_path_acl_read, election);
        g_autoptr(Contenders) contenders =
            contenders_new(reply->children, reply->child_count, NULL);
        if (contenders && contenders_are_election(contenders))
            for (size_t i = 0; i < MIN(contenders->count, COORD_MAX_CANDIDATES); i++)
                add_candidate(election, contenders->all[i].name);
        else
            error_set(&reading->error, ERROR_CONFLICT,
                      "%s is no election: its children are not all nodes of a LeaderLatch, or all "
                      "of a LeaderSelector",
                      election->path);
    }
    end_call(election, reply);
}

static void read_election(Election *election)
{
    g_hash_table_add(election->elections->unsettled, election);
    election->again = election->next || !session_is_ready(election->elections->session);
    if (election->again)
        return;
    election->spoiled = false;
    election->next = reading_new();
    zk_children(begin_call(election), election->path, false, on_listed, election);
}

void elections_resume(Elections *elections)
{
    g_autoptr(GList) unsettled = g_hash_table_get_keys(elections->unsettled);
    for (GList *link = unsettled; link; link = link->next)
        read_election(link->data);
}

/* The mirror's paths have no leading slash. */

static void on_news(const char *path, void *data)
{
    const Elections *elections = data;
    Election *election = mirror_cache_find(elections->followed, path);
    /* The first reading waits until the path is watched. */
    if (election && (election->last || election->next || mirror_is_loaded(elections->mirror, path)))
        read_election(election);
}

static void on_reply(const char *path, G_GNUC_UNUSED const ZkReply *reply, void *data)
{
    on_news(path, data);
}

static void on_removed(const char *path, G_GNUC_UNUSED bool live, void *data)
{
    on_news(path, data);
}

static bool wants_child(G_GNUC_UNUSED const char *parent, G_GNUC_UNUSED const char *child,
                        G_GNUC_UNUSED void *data)
{
    return false;
}

static bool is_awaited(const char *path, void *data)
{
    const Elections *elections = data;
    g_autofree char *topic = g_strconcat("/", path, NULL);
    return notifier_is_heard(elections->changes, topic);
}

static int64_t keep_for(void *value, void *data)
{
    const Election *election = value;
    return election->next || is_awaited(election->path + 1, data) ? MIRROR_CACHE_IN_USE : 0;
}

static void start_mirror(Elections *elections)
{
    static const MirrorHandlers handlers = {
        .put = on_reply,
        .listed = on_reply,
        .removed = on_removed,
        .loaded = on_news,
        .synced = catch_up,
        .wants = wants_child,
        .is_in_use = is_awaited,
    };
    static const MirrorCachePolicy policy = {
        .limit = COORD_MAX_ELECTIONS,
        .keep_for = keep_for,
        .free_value = election_free,
    };
    Zk *zk = session_zk(elections->session);
    elections->freshness = freshness_new(zk, NULL, NULL);
    elections->mirror = mirror_new(zk, "/", &handlers, elections);
    elections->followed = mirror_cache_new(elections->mirror, &policy, elections);
}

Elections *elections_new(Session *session)
{
    Elections *elections = g_new(Elections, 1);
    *elections = (Elections){
        .session = session,
        .changes = notifier_new(),
        .unsettled = g_hash_table_new(NULL, NULL),
    };
    return elections;
}

void elections_free(Elections *elections)
{
    g_clear_pointer(&elections->followed, mirror_cache_free);
    g_clear_pointer(&elections->mirror, mirror_free);
    g_clear_pointer(&elections->freshness, freshness_free);
    g_hash_table_unref(elections->unsettled);
    notifier_free(elections->changes);
    g_free(elections);
}

static Election *follow(Elections *elections, const char *path, GError **error)
{
    if (!elections->mirror)
        start_mirror(elections);
    Election *election = mirror_cache_use(elections->followed, path + 1);
    if (election)
        return election;
    if (!mirror_cache_make_room(elections->followed)) {
        error_set(error, ERROR_LIMIT, "callers are waiting on this agent's limit of %d elections",
                  COORD_MAX_ELECTIONS);
        return NULL;
    }
    election = g_new(Election, 1);
    *election =
        (Election){ .elections = elections, .path = g_strdup(path), .ids = g_ptr_array_new() };
    mirror_cache_add(elections->followed, path + 1, election);
    return election;
}

bool elections_view(Elections *elections, const char *path, bool trusted, ElectionView *view,
                    GError **error)
{
    Election *election = follow(elections, path, error);
    if (!election)
        return false;
    if (!election->last)
        return error_set(
            error, ERROR_NOT_READY,
            "%s has not been read from ZooKeeper yet; try again, and see zkside status", path);
    if (!election->next && loop_now() - election->read_at >= REREAD_AFTER)
        read_election(election);

    const GError *failure = election->last->error;
    bool denied = failure && error_code(failure) == ERROR_NOT_AUTHORISED;
    if (!trusted && (denied || !election->is_public))
        return error_set(error, ERROR_NOT_AUTHORISED,
                         "an ACL closes %s to ZooKeeper clients with no credentials; ask on the "
                         "Unix socket or with the write token",
                         path);
    if (failure) {
        g_propagate_error(error, g_error_copy(failure));
        return false;
    }
    *view = (ElectionView){
        .candidates = election->ids,
        .index = election->index,
        .stale_seconds = freshness_stale_seconds(elections->freshness),
    };
    return true;
}

Notifier *elections_changes(const Elections *elections)
{
    return elections->changes;
}
