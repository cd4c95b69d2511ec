#include "tombstones.h"

#include "visits.h"

struct Tombstones {
    SessionStore *session_store;
    Zk *zk;            /* of the last search; NULL stops that */
    GQueue paths;      /* oldest first */
    GHashTable *links; /* path to its link in `paths` */
    Visits *visits;
    TombstoneFound found;
    void *data;
};

static void forget_oldest(Tombstones *tombstones)
{
    g_autofree char *path = g_queue_pop_head(&tombstones->paths);
    g_hash_table_remove(tombstones->links, path);
    session_store_put(tombstones->session_store, SECTION_TOMBSTONES, path, NULL);
}

void tombstones_add(Tombstones *tombstones, const char *path)
{
    GList *link = g_hash_table_lookup(tombstones->links, path);
    if (link) {
        g_queue_unlink(&tombstones->paths, link);
        g_queue_push_tail_link(&tombstones->paths, link);
        return;
    }
    if (tombstones->paths.length == TOMBSTONES_MAX)
        forget_oldest(tombstones);
    g_queue_push_tail(&tombstones->paths, g_strdup(path));
    g_hash_table_insert(tombstones->links, tombstones->paths.tail->data, tombstones->paths.tail);
    g_autoptr(cJSON) record = cJSON_CreateString(path);
    session_store_put(tombstones->session_store, SECTION_TOMBSTONES, path, record);
}

void tombstones_forget_all(Tombstones *tombstones)
{
    tombstones->zk = NULL;
    while (tombstones->paths.length > 0)
        forget_oldest(tombstones);
}

/* A search that is cut off is made again on reconnecting. */
static void on_stat(const ZkReply *reply, void *data)
{
    Tombstones *tombstones = data;
    if (reply->result == ZK_THROTTLED)
        zk_exists(tombstones->zk, reply->path, false, on_stat, tombstones);
    if (reply->result == ZK_OK &&
        reply->stat.owner == session_store_session(tombstones->session_store).id)
        tombstones->found(reply->path, tombstones->data);
}

static void look_for(const char *path, void *data)
{
    Tombstones *tombstones = data;
    if (tombstones->zk)
        zk_exists(tombstones->zk, path, false, on_stat, tombstones);
}

void tombstones_search(Tombstones *tombstones, Zk *zk)
{
    tombstones->zk = zk;
    g_autoptr(GStrvBuilder) paths = g_strv_builder_new();
    for (const GList *link = tombstones->paths.head; link; link = link->next)
        g_strv_builder_add(paths, link->data);
    visits_add(tombstones->visits, g_strv_builder_end(paths), look_for, tombstones);
}

Tombstones *tombstones_new(SessionStore *session_store, TombstoneFound found, void *data)
{
    Tombstones *tombstones = g_new(Tombstones, 1);
    *tombstones = (Tombstones){
        .session_store = session_store,
        .links = g_hash_table_new(g_str_hash, g_str_equal),
        .visits = visits_new(),
        .found = found,
        .data = data,
    };
    return tombstones;
}

void tombstones_inherit(Tombstones *tombstones)
{
    g_autoptr(cJSON) left = session_store_take(tombstones->session_store, SECTION_TOMBSTONES);
    const cJSON *record = NULL;
    cJSON_ArrayForEach(record, left) {
        if (cJSON_IsString(record) && zk_check_path(record->valuestring, NULL))
            tombstones->found(record->valuestring, tombstones->data);
    }
}

void tombstones_free(Tombstones *tombstones)
{
    tombstones->zk = NULL;
    visits_free(tombstones->visits);
    g_hash_table_unref(tombstones->links);
    g_queue_clear_full(&tombstones->paths, g_free);
    g_free(tombstones);
}
