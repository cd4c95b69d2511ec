/* Who leads an election, for those who only look on. Standing is a lock's business; see line.c. */
#include "agent/coord/parts.h"
#include "lineup.h"

#define POLL_INTERVAL SECONDS(1)

typedef struct {
    Coord *coord;
    char *path;
    int64_t used_at;
    Timer *poll; /* while it may not be read, since a change of ACL fires no watch */

    unsigned calls;   /* of the reading under way */
    bool again;       /* it changed during that reading */
    GPtrArray *names; /* of its nodes, in order */
    GHashTable *ids;  /* name to id: a node's data never changes, so it is read once */

    GError *error;
    GPtrArray *candidates; /* NULL until it has been read */
    Index index;
} Election;

static void read_election(void *data);

void election_free(void *data)
{
    Election *election = data;
    timer_free(election->poll);
    g_ptr_array_unref(election->names);
    g_hash_table_unref(election->ids);
    g_clear_error(&election->error);
    g_clear_pointer(&election->candidates, g_ptr_array_unref);
    g_free(election->path);
    g_free(election);
}

static GHashTable *id_table_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

static void publish(Election *election)
{
    g_autoptr(GHashTable) known = g_steal_pointer(&election->ids);
    election->ids = id_table_new();
    g_clear_pointer(&election->candidates, g_ptr_array_unref);
    election->candidates = g_ptr_array_new_with_free_func(g_free);
    uint64_t hash = 0;
    for (unsigned i = 0; i < election->names->len; i++) {
        const char *name = election->names->pdata[i];
        const char *id = g_hash_table_lookup(known, name);
        if (!id)
            continue; /* it left while we were reading */
        g_hash_table_insert(election->ids, g_strdup(name), g_strdup(id));
        g_ptr_array_add(election->candidates, g_strdup(id));
        hash = text_hash(name, strlen(name), hash);
    }
    election->index = index_from_hash(hash);
    freshness_catch_up(election->coord->election_freshness);
    notifier_publish(election->coord->election_changes, election->path);
}

static void end_call(Election *election)
{
    if (--election->calls > 0 || !session_is_ready(election->coord->observer))
        return;
    publish(election);
    if (election->again)
        read_election(election);
}

static void on_id_read(const ZkReply *reply, void *data)
{
    Election *election = data;
    if (reply->result == ZK_OK) {
        size_t length = MIN(reply->length, COORD_MAX_CANDIDATE_BYTES);
        g_hash_table_insert(election->ids, g_path_get_basename(reply->path),
                            g_utf8_make_valid(reply->data, (gssize)length));
    } else if (reply->result != ZK_NO_NODE &&
               !session_interrupted(election->coord->observer, reply) && !election->error) {
        election->error = reply_to_error(reply);
        timer_start(election->poll, POLL_INTERVAL);
    }
    end_call(election);
}

static void read_ids(Election *election, const ZkReply *listing)
{
    g_autoptr(Lineup) lineup =
        lineup_new(listing->children, listing->child_count, &election->error);
    if (lineup && lineup->count > 0 && lineup->places[0].rule->family == FAMILY_READ_WRITE)
        error_set(&election->error, ERROR_CONFLICT, "it is a read-write lock, not an election");
    if (!lineup || election->error) {
        g_prefix_error(&election->error, "%s: ", election->path);
        return;
    }
    for (size_t i = 0; i < MIN(lineup->count, COORD_MAX_CANDIDATES); i++) {
        const char *name = lineup->places[i].name;
        g_ptr_array_add(election->names, g_strdup(name));
        if (g_hash_table_contains(election->ids, name))
            continue;
        g_autofree char *path = g_strconcat(election->path, "/", name, NULL);
        election->calls++;
        zk_get(session_zk(election->coord->observer), path, false, on_id_read, election);
    }
}

static void on_awaited(const ZkReply *reply, void *data)
{
    Election *election = data;
    if (!session_interrupted(election->coord->observer, reply) && reply->result != ZK_NO_NODE)
        election->again = true;
    end_call(election);
}

static void on_listed(const ZkReply *reply, void *data)
{
    Election *election = data;
    Session *session = election->coord->observer;
    if (!session_interrupted(session, reply)) {
        g_clear_error(&election->error);
        g_ptr_array_set_size(election->names, 0);
        if (reply->result == ZK_OK) {
            read_ids(election, reply);
        } else if (reply->result != ZK_NO_NODE) {
            election->error = reply_to_error(reply);
            timer_start(election->poll, POLL_INTERVAL);
        } else {
            election->calls++;
            zk_exists(session_zk(session), election->path, true, on_awaited, election);
        }
    }
    end_call(election);
}

static void read_election(void *data)
{
    Election *election = data;
    Session *session = election->coord->observer;
    election->again = election->calls > 0;
    if (election->again || !session_is_ready(session))
        return;
    election->calls++;
    zk_children(session_zk(session), election->path, true, on_listed, election);
}

void elections_notice(SessionEvent event, const char *path, void *data)
{
    const Coord *coord = data;
    Election *election = path ? g_hash_table_lookup(coord->elections, path) : NULL;
    if (election)
        read_election(election);
    if (event != SESSION_READY)
        return;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, coord->elections);
    while (g_hash_table_iter_next(&iterator, NULL, (void **)&election))
        read_election(election);
}

/* Forgets the election that was asked about longest ago, among those that nobody waits on. */
static bool make_room(Coord *coord)
{
    Election *election, *oldest = NULL;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, coord->elections);
    while (g_hash_table_iter_next(&iterator, NULL, (void **)&election))
        if (!election->calls && !notifier_is_heard(coord->election_changes, election->path) &&
            (!oldest || election->used_at < oldest->used_at))
            oldest = election;
    if (!oldest)
        return false;
    zk_unwatch(session_zk(coord->observer), oldest->path);
    return g_hash_table_remove(coord->elections, oldest->path);
}

static Election *follow(Coord *coord, const char *path, GError **error)
{
    if (!coord_check_path(coord, path, error))
        return NULL;
    if (g_hash_table_size(coord->elections) >= COORD_MAX_ELECTIONS && !make_room(coord)) {
        error_set(error, ERROR_LIMIT, "callers are waiting on this agent's limit of %d elections",
                  COORD_MAX_ELECTIONS);
        return NULL;
    }
    if (!coord->election_freshness)
        coord->election_freshness = freshness_new(session_zk(coord->observer), NULL, NULL);
    Election *election = g_new(Election, 1);
    *election = (Election){
        .coord = coord,
        .path = g_strdup(path),
        .poll = timer_new(read_election, election),
        .names = g_ptr_array_new_with_free_func(g_free),
        .ids = id_table_new(),
    };
    g_hash_table_insert(coord->elections, election->path, election);
    read_election(election);
    return election;
}

bool coord_election(Coord *coord, const char *path, ElectionView *view, GError **error)
{
    Election *election = g_hash_table_lookup(coord->elections, path);
    if (!election)
        election = follow(coord, path, error);
    if (!election)
        return false;
    election->used_at = loop_now();
    if (election->error) {
        g_propagate_error(error, g_error_copy(election->error));
        return false;
    }
    if (!election->candidates)
        return error_set(
            error, ERROR_NOT_READY,
            "%s has not been read from ZooKeeper yet; try again, and see zkside status", path);
    *view = (ElectionView){
        .candidates = election->candidates,
        .index = election->index,
        .stale_seconds = freshness_stale_seconds(coord->election_freshness),
    };
    return true;
}

Notifier *coord_election_changes(Coord *coord)
{
    return coord->election_changes;
}
