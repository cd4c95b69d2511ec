#include "elections.h"

#include <zkside/mirror_cache.h>

/* A change of ACL fires no watch, so any caller that finds a reading this old starts a new one. */
#define REREAD_AFTER SECONDS(2)
/* So that callers with no token cannot keep trusted ones from reading an election. */
#define TRUSTED_RESERVE 64

struct Elections {
    Session *session;
    Readings *readings;
    Notifier *changes;
    GHashTable *unsettled; /* Election: those that are being read, or wait for the session */

    /* NULL until first used. */
    Mirror *mirror;
    MirrorCache *followed;
    Freshness *freshness;
};

typedef struct {
    Elections *elections;
    char *path;
    LockReading *last; /* NULL until it has been read */
    int64_t read_at;
    Index index;
} Election;

static void election_free(void *data)
{
    Election *election = data;
    g_hash_table_remove(election->elections->unsettled, election);
    g_clear_pointer(&election->last, lock_reading_unref);
    g_free(election->path);
    g_free(election);
}

static bool is_unsettled(const Election *election)
{
    return g_hash_table_contains(election->elections->unsettled, election);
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

/* After an outage the election stays unsettled, so it is read again when the session is ready. */
static void on_read(const CoordReply *reply, void *data)
{
    Elections *elections = data;
    const LockReading *reading = reply->reading;
    Election *election = reading ? mirror_cache_find(elections->followed, reading->path + 1) : NULL;
    if (!election || election->last == reading)
        return;
    g_clear_pointer(&election->last, lock_reading_unref);
    election->last = lock_reading_ref(reading);
    election->read_at = loop_now();
    uint64_t hash = 0;
    for (unsigned i = 0; i < reading->contenders->len; i++) {
        const char *node = g_array_index(reading->contenders, ContenderView, i).node;
        hash = text_hash(node, strlen(node), hash);
    }
    election->index = index_from_hash(hash);
    notifier_publish(elections->changes, election->path);
    g_hash_table_remove(elections->unsettled, election);
    catch_up(elections);
}

static void read_election(Election *election)
{
    Elections *elections = election->elections;
    g_hash_table_add(elections->unsettled, election);
    if (session_is_ready(elections->session))
        readings_ask(elections->readings, election->path, (Caller){ on_read, elections });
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
    if (election &&
        (election->last || is_unsettled(election) || mirror_is_loaded(elections->mirror, path)))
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
    return is_awaited(election->path + 1, data) ? MIRROR_CACHE_IN_USE : 0;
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

Elections *elections_new(Session *session, Readings *readings)
{
    Elections *elections = g_new(Elections, 1);
    *elections = (Elections){
        .session = session,
        .readings = readings,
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

static Election *follow(Elections *elections, const char *path, bool trusted, GError **error)
{
    if (!elections->mirror)
        start_mirror(elections);
    Election *election = mirror_cache_use(elections->followed, path + 1);
    if (election)
        return election;
    if (!mirror_cache_make_room(elections->followed, trusted ? TRUSTED_RESERVE : 0)) {
        error_set(error, ERROR_LIMIT, "callers are waiting on this agent's limit of %d elections",
                  COORD_MAX_ELECTIONS);
        return NULL;
    }
    election = g_new(Election, 1);
    *election = (Election){ .elections = elections, .path = g_strdup(path) };
    mirror_cache_add(elections->followed, path + 1, election);
    return election;
}

typedef struct {
    Elections *elections;
    Caller caller;
} Refresh;

static void on_refreshed(const CoordReply *reply, void *data)
{
    g_autofree Refresh *refresh = data;
    on_read(reply, refresh->elections);
    caller_answer(&refresh->caller, reply);
}

void elections_refresh(Elections *elections, const char *path, Caller caller)
{
    Election *election =
        elections->followed ? mirror_cache_use(elections->followed, path + 1) : NULL;
    bool has_begun = election && (election->last || is_unsettled(election));
    if (!has_begun || freshness_stale_seconds(elections->freshness) >= 0) {
        caller_answer(&caller, &(CoordReply){ 0 });
        return;
    }
    Refresh refresh = { elections, caller };
    readings_ask(elections->readings, path,
                 (Caller){ on_refreshed, g_memdup2(&refresh, sizeof refresh) });
}

bool elections_view(Elections *elections, const char *path, bool trusted, ElectionView *view,
                    GError **error)
{
    Election *election = follow(elections, path, trusted, error);
    if (!election)
        return false;
    if (!election->last)
        return error_set(
            error, ERROR_NOT_READY,
            "%s has not been read from ZooKeeper yet; try again, and see zkside status", path);
    if (!is_unsettled(election) && loop_now() - election->read_at >= REREAD_AFTER)
        read_election(election);

    if (!lock_reading_check(election->last, trusted, error))
        return false;
    if (!election->last->is_election)
        return error_set(error, ERROR_CONFLICT,
                         "%s is a lock, and no election; see zkside lock --show", path);
    *view = (ElectionView){
        .candidates = election->last->contenders,
        .index = election->index,
        .stale_seconds = freshness_stale_seconds(elections->freshness),
    };
    return true;
}

Notifier *elections_changes(const Elections *elections)
{
    return elections->changes;
}
