#include "retired.h"

struct Retired {
    SessionStore *session_store;
    Zk *zk;            /* of the last search */
    GQueue paths;      /* oldest first */
    GHashTable *links; /* path to its link in `paths` */
    RetiredFound found;
    void *data;
};

static void forget_oldest(Retired *retired)
{
    g_autofree char *path = g_queue_pop_head(&retired->paths);
    g_hash_table_remove(retired->links, path);
    session_store_put(retired->session_store, SECTION_TOMBSTONES, path, NULL);
}

void retired_add(Retired *retired, const char *path)
{
    GList *link = g_hash_table_lookup(retired->links, path);
    if (link) {
        g_queue_unlink(&retired->paths, link);
        g_queue_push_tail_link(&retired->paths, link);
        return;
    }
    if (retired->paths.length == RETIRED_MAX_NODES)
        forget_oldest(retired);
    g_queue_push_tail(&retired->paths, g_strdup(path));
    g_hash_table_insert(retired->links, retired->paths.tail->data, retired->paths.tail);
    g_autoptr(cJSON) record = cJSON_CreateString(path);
    session_store_put(retired->session_store, SECTION_TOMBSTONES, path, record);
}

void retired_forget_all(Retired *retired)
{
    while (retired->paths.length > 0)
        forget_oldest(retired);
}

/* A search that is cut off is made again on reconnecting. */
static void on_stat(const ZkReply *reply, void *data)
{
    Retired *retired = data;
    if (reply->result == ZK_THROTTLED)
        zk_exists(retired->zk, reply->path, false, on_stat, retired);
    if (reply->result == ZK_OK &&
        reply->stat.owner == session_store_session(retired->session_store).id)
        retired->found(reply->path, retired->data);
}

void retired_search(Retired *retired, Zk *zk)
{
    retired->zk = zk;
    for (const GList *link = retired->paths.head; link; link = link->next)
        zk_exists(zk, link->data, false, on_stat, retired);
}

Retired *retired_new(SessionStore *session_store, RetiredFound found, void *data)
{
    Retired *retired = g_new(Retired, 1);
    *retired = (Retired){
        .session_store = session_store,
        .links = g_hash_table_new(g_str_hash, g_str_equal),
        .found = found,
        .data = data,
    };
    return retired;
}

void retired_inherit(Retired *retired)
{
    g_autoptr(cJSON) left = session_store_take(retired->session_store, SECTION_TOMBSTONES);
    const cJSON *record = NULL;
    cJSON_ArrayForEach(record, left) {
        if (cJSON_IsString(record) && zk_check_path(record->valuestring, NULL))
            retired->found(record->valuestring, retired->data);
    }
}

void retired_free(Retired *retired)
{
    g_hash_table_unref(retired->links);
    g_queue_clear_full(&retired->paths, g_free);
    g_free(retired);
}
