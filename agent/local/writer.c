#include "node.h"

#include <string.h>

static void count_standing(Node *node, bool standing)
{
    node->writer->standing += (size_t)standing - (size_t)node->standing;
    node->standing = standing;
}

static void count_remains(const Node *node, int change)
{
    GHashTable *remains = node->writer->remains;
    int count = GPOINTER_TO_INT(g_hash_table_lookup(remains, node->key)) + change;
    if (count > 0)
        g_hash_table_insert(remains, g_strdup(node->key), GINT_TO_POINTER(count));
    else
        g_hash_table_remove(remains, node->key);
}

/* Another owner's node is not ours to hide. */
static void tell_catalog(Node *node)
{
    bool hidden = node->wish == WISH_ABSENT && node->sight != SIGHT_FOREIGN;
    if (hidden == node->hidden)
        return;
    node->hidden = hidden;
    if (hidden)
        catalog_withdraw(node->writer->catalog, node->name, node->id);
    else
        catalog_offer(node->writer->catalog, node->name, node->id);
}

static bool is_finished(const Node *node)
{
    if (node->claimed || node->call != STEP_REST)
        return false;
    return node_is_withdrawn(node) || (!node->written && node->sight == SIGHT_UNKNOWN);
}

static void drop(Node *node)
{
    Writer *writer = node->writer;
    count_standing(node, false);
    count_remains(node, -1);
    session_store_put(writer->session_store, SECTION_NODES, node->path, NULL);
    if (node->written)
        retired_add(writer->retired, node->path);
    g_hash_table_remove(writer->unrecorded, node);
    if (node->link.data)
        g_queue_unlink(&writer->due, &node->link);
    g_hash_table_remove(writer->nodes, node->path);
}

static void advance(Node *node)
{
    Writer *writer = node->writer;
    g_autofree char *key = g_strdup(node->key);
    g_autofree char *former_key = g_steal_pointer(&node->former_key);
    tell_catalog(node);
    if (is_finished(node)) {
        drop(node);
    } else {
        if (writer->connected && node->call == STEP_REST)
            node_take_step(node);
        count_standing(node, !node_is_withdrawn(node));
    }
    if (former_key)
        writer->notice(former_key, writer->data);
    writer->notice(key, writer->data);
}

static void advance_due(void *data)
{
    Writer *writer = data;
    int64_t slice_end = loop_slice_end();
    for (GList *link; (link = g_queue_pop_head_link(&writer->due));) {
        advance(g_steal_pointer(&link->data));
        if (writer->due.length > 0 && loop_slice_is_over(slice_end)) {
            timer_ensure(writer->timer, 0);
            return;
        }
    }
}

static void on_connection_event(Writer *writer, ZkEvent event)
{
    bool new_session = event == ZK_EVENT_NEW_SESSION;
    writer->connected = new_session || event == ZK_EVENT_RECONNECTED;
    if (new_session) {
        if (zk_session(writer->zk).id != session_store_session(writer->session_store).id)
            retired_forget_all(writer->retired);
        session_store_set_session(writer->session_store, zk_session(writer->zk));
        writer->session_revision = session_store_revision(writer->session_store);
    }
    /* The server that we came back to may not have seen a write whose reply was lost. */
    if (event == ZK_EVENT_RECONNECTED)
        zk_sync(writer->zk, NULL, NULL);
    if (writer->connected)
        retired_search(writer->retired, writer->zk);

    GHashTableIter nodes;
    void *value;
    g_hash_table_iter_init(&nodes, writer->nodes);
    while (g_hash_table_iter_next(&nodes, NULL, &value)) {
        Node *node = value;
        /* Missed watches fire only after this, and a delete must not act on an old owner. */
        node->stale |= writer->connected;
        if (new_session)
            node->sight = SIGHT_UNKNOWN;
        node->pace = (Pace){ 0 };
        node_schedule(node);
    }
}

static void on_event(ZkEvent event, const char *path, void *data)
{
    Writer *writer = data;
    if (!path) {
        on_connection_event(writer, event);
        return;
    }
    Node *node = g_hash_table_lookup(writer->nodes, path);
    if (node) {
        node->stale = true;
        node_schedule(node);
    }
}

static void on_name_surveyed(const char *path, void *data)
{
    Writer *writer = data;
    Node *node = g_hash_table_lookup(writer->nodes, path);
    if (node)
        node_schedule(node);
}

static void connect_once(Writer *writer)
{
    if (writer->zk)
        return;
    writer->zk = ensemble_resume(writer->ensemble, PURPOSE_REGISTRATION,
                                 session_store_session(writer->session_store));
    writer->nesting = nesting_new(writer->zk, writer->config->root, on_name_surveyed, writer);
    zk_listen(writer->zk, on_event, writer);
}

/* Closing the session takes all its nodes away, and the new one makes them again. */
static void replace_session(void *data)
{
    Writer *writer = data;
    log_warning("replacing the registration session, since a new node cannot be recorded in the "
                "state folder; a restart will not be able to resume the new one");
    ensemble_close(writer->ensemble, PURPOSE_REGISTRATION, ZK_CLOSE_SESSION);
    g_clear_pointer(&writer->nesting, nesting_free);
    writer->zk = NULL;
    session_store_set_session(writer->session_store, (ZkSession){ 0 });
    connect_once(writer);
    on_connection_event(writer, ZK_EVENT_DISCONNECTED);
}

static void on_session_saved(G_GNUC_UNUSED const char *topic, void *data)
{
    Writer *writer = data;
    GHashTableIter waiting;
    g_hash_table_iter_init(&waiting, writer->unrecorded);
    for (void *node; g_hash_table_iter_next(&waiting, &node, NULL);)
        node_schedule(node);
    g_hash_table_remove_all(writer->unrecorded);
}

static char *path_of(const Writer *writer, const char *name, const char *id)
{
    return g_build_path("/", writer->config->root, name, id, NULL);
}

static void node_free(void *data)
{
    Node *node = data;
    timer_free(node->retry);
    g_clear_pointer(&node->instance, instance_unref);
    g_free(node->clash);
    g_free(node->former_key);
    g_free(node->key);
    g_free(node->id);
    g_free(node->name);
    g_free(node->path);
    g_free(node);
}

Node *writer_claim(Writer *writer, const char *key, const char *name, const char *id)
{
    g_autofree char *path = path_of(writer, name, id);
    Node *node = g_hash_table_lookup(writer->nodes, path);
    if (node) {
        count_remains(node, -1);
        g_free(node->former_key);
        node->former_key = node->key;
    } else {
        node = g_new(Node, 1);
        *node = (Node){
            .writer = writer,
            .path = g_steal_pointer(&path),
            .name = g_strdup(name),
            .id = g_strdup(id),
            .retry = timer_new(node_schedule, node),
        };
        g_hash_table_insert(writer->nodes, node->path, node);
        count_standing(node, true);
    }
    node->key = g_strdup(key);
    node->claimed = true;

    g_autoptr(cJSON) record = cJSON_CreateObject();
    json_add_string(record, "key", key);
    json_add_string(record, "name", name);
    json_add_string(record, "id", id);
    session_store_put(writer->session_store, SECTION_NODES, node->path, record);
    connect_once(writer);
    node_schedule(node);
    return node;
}

void writer_want(Node *node, Wish wish, Instance *instance)
{
    if (wish == node->wish && instance == node->instance)
        return;
    g_autoptr(Instance) replaced = node->instance;
    node->instance = instance ? instance_ref(instance) : NULL;
    node->wish = wish;
    node->revision = session_store_revision(node->writer->session_store);
    node->pace = (Pace){ 0 };
    if (node->sight == SIGHT_RIGHT || node->sight == SIGHT_WRONG)
        node->sight = node_compare_data(node);
    node->placed = node->sight == SIGHT_RIGHT && wish == WISH_PRESENT;
    if (wish != WISH_ABSENT && !node->hidden)
        catalog_offer(node->writer->catalog, node->name, node->id);
    tell_catalog(node);
    node_schedule(node);
}

void writer_release(Node *node)
{
    writer_want(node, WISH_ABSENT, NULL);
    node->claimed = false;
    count_remains(node, 1);
    if (is_finished(node))
        drop(node);
    else
        node_schedule(node);
}

const char *writer_claimant(const Writer *writer, const char *name, const char *id)
{
    g_autofree char *path = path_of(writer, name, id);
    const Node *node = g_hash_table_lookup(writer->nodes, path);
    return node && node->claimed ? node->key : NULL;
}

/* For a node of ours that this process has no record of. */
static void remove_unless_claimed(Writer *writer, const char *key, const char *name, const char *id)
{
    if (!key || !name || !id || !instance_check_name(name, NULL) || !g_uuid_string_is_valid(id))
        return;
    g_autofree char *path = path_of(writer, name, id);
    if (g_hash_table_contains(writer->nodes, path))
        return;
    Node *node = writer_claim(writer, key, name, id);
    node->written = true;
    writer_release(node);
}

static void on_retired_found(const char *path, void *data)
{
    Writer *writer = data;
    g_autofree char *root = g_build_path("/", writer->config->root, "/", NULL);
    if (!g_str_has_prefix(path, root))
        return;
    g_autofree char *name = g_path_get_dirname(path + strlen(root));
    const char *id = strrchr(path, '/') + 1;
    remove_unless_claimed(writer, id, name, id);
}

Writer *writer_new(const ZooKeeperConfig *config, Ensemble *ensemble, Catalog *catalog,
                   SessionStore *session_store, WriterNotice notice, void *data)
{
    Writer *writer = g_new(Writer, 1);
    *writer = (Writer){
        .config = config,
        .ensemble = ensemble,
        .catalog = catalog,
        .session_store = session_store,
        .nodes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, node_free),
        .remains = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .unrecorded = g_hash_table_new(NULL, NULL),
        .retired = retired_new(session_store, on_retired_found, writer),
        .timer = timer_new(advance_due, writer),
        .replace_timer = timer_new(replace_session, writer),
        .saves = session_store_subscribe(session_store, on_session_saved, writer),
        .notice = notice,
        .data = data,
    };
    g_autoptr(cJSON) left = session_store_take(session_store, SECTION_NODES);
    const cJSON *record = NULL;
    cJSON_ArrayForEach(record, left)
        remove_unless_claimed(writer, json_get_string(record, "key"),
                              json_get_string(record, "name"), json_get_string(record, "id"));
    /* The catalog's snapshot may be older than their removal. As nodes, they are kept out of it. */
    retired_inherit(writer->retired);
    return writer;
}

static void forget_if_withdrawn(void *path, void *node, void *session_store)
{
    if (node_is_withdrawn(node))
        session_store_put(session_store, SECTION_NODES, path, NULL);
}

void writer_free(Writer *writer, ZkCloseMode close_mode)
{
    if (!writer)
        return;
    ensemble_close(writer->ensemble, PURPOSE_REGISTRATION, close_mode);
    if (close_mode == ZK_CLOSE_SESSION) {
        session_store_set_session(writer->session_store, (ZkSession){ 0 });
        retired_forget_all(writer->retired);
        g_hash_table_foreach(writer->nodes, forget_if_withdrawn, writer->session_store);
    }
    nesting_free(writer->nesting);
    retired_free(writer->retired);
    subscription_free(writer->saves);
    timer_free(writer->replace_timer);
    timer_free(writer->timer);
    g_hash_table_unref(writer->unrecorded);
    g_hash_table_unref(writer->remains);
    g_hash_table_unref(writer->nodes);
    g_free(writer);
}

bool writer_has_remains(const Writer *writer, const char *key)
{
    return g_hash_table_contains(writer->remains, key);
}

bool writer_is_clear(const Writer *writer)
{
    return writer->standing == 0;
}

NodeStatus writer_node_status(const Node *node)
{
    return (NodeStatus){
        .path = node->path,
        .sight = node->sight,
        .owner = node->stat.owner,
        .withdrawn = node_is_withdrawn(node),
        .refusal = node->refusal,
        .clash = node->clash,
    };
}

const ZkStatus *writer_connection(const Writer *writer)
{
    return ensemble_status(writer->ensemble, PURPOSE_REGISTRATION);
}

uint64_t writer_repairs(const Writer *writer)
{
    return writer->repairs;
}
