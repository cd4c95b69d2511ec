#include "registrar.h"

#include "tombstones.h"

#include <string.h>

/* A server expires a session up to one tick late. This is its default. */
#define TICK_MS 2000

struct Registrar {
    char *root;
    Ensemble *ensemble;
    NodeContext context; /* its `zk` is NULL until there is a node */
    Tombstones *tombstones;

    GHashTable *claims;      /* path to NodeClaim */
    GHashTable *removing;    /* key to the number of its claims that are so */
    GHashTable *unwithdrawn; /* the NodeClaims whose node we may have to delete */
    Notifier *releases;      /* the topic is a node's id */

    /* NodeClaims to advance. With a timer each, 2,000 would stand ahead of every other timer. */
    GQueue due;
    Timer *advance_timer, *replace_timer;
    RegistrarNotice notice;
    void *data;
};

typedef struct {
    Registrar *registrar;
    InstanceNode *node;
    char *key;
    char *former_key; /* which has yet to hear that another key has taken its node over */
    bool released;
    bool removing; /* it is released and may still be there, so it counts in `removing` */
    GList link;    /* in `due`, if its data is set */
} NodeClaim;

static char *path_of(const Registrar *registrar, const char *name, const char *id)
{
    return g_build_path("/", registrar->root, name, id, NULL);
}

static void set_removing(NodeClaim *claim, bool is_removing)
{
    if (claim->removing == is_removing)
        return;
    claim->removing = is_removing;
    GHashTable *removing = claim->registrar->removing;
    int count = GPOINTER_TO_INT(g_hash_table_lookup(removing, claim->key)) + (is_removing ? 1 : -1);
    if (count > 0)
        g_hash_table_insert(removing, g_strdup(claim->key), GINT_TO_POINTER(count));
    else
        g_hash_table_remove(removing, claim->key);
}

static void claim_free(void *data)
{
    NodeClaim *claim = data;
    node_free(claim->node);
    g_free(claim->former_key);
    g_free(claim->key);
    g_free(claim);
}

static bool drop_if_finished(NodeClaim *claim)
{
    Registrar *registrar = claim->registrar;
    NodeStatus node = node_status(claim->node);
    set_removing(claim, claim->released && !node.withdrawn && !node.disposable);
    if (!claim->released || !node.disposable)
        return false;
    session_store_put(registrar->context.session_store, SECTION_NODES, node.path, NULL);
    if (node.written)
        tombstones_add(registrar->tombstones, node.path);
    if (node.watches_absence)
        zk_unwatch(registrar->context.zk, node.path);
    if (claim->link.data)
        g_queue_unlink(&registrar->due, &claim->link);
    g_hash_table_remove(registrar->unwithdrawn, claim);
    g_hash_table_remove(registrar->claims, node.path);
    registrar->context.node_count--;
    return true;
}

static void advance(NodeClaim *claim)
{
    Registrar *registrar = claim->registrar;
    g_autofree char *key = g_strdup(claim->key);
    g_autofree char *former_key = g_steal_pointer(&claim->former_key);
    if (!node_advance(claim->node))
        timer_ensure(registrar->replace_timer, 0);
    NodeStatus node = node_status(claim->node);
    if (node.withdrawn || node.observed == OBSERVED_FOREIGN)
        g_hash_table_remove(registrar->unwithdrawn, claim);
    else
        g_hash_table_add(registrar->unwithdrawn, claim);
    drop_if_finished(claim);
    if (former_key)
        registrar->notice(former_key, registrar->data);
    registrar->notice(key, registrar->data);
}

static void advance_due(void *data)
{
    Registrar *registrar = data;
    int64_t slice_end = loop_slice_end();
    for (GList *link; (link = g_queue_pop_head_link(&registrar->due));) {
        advance(g_steal_pointer(&link->data));
        if (registrar->due.length > 0 && loop_slice_is_over(slice_end)) {
            timer_ensure(registrar->advance_timer, 0);
            return;
        }
    }
}

static void schedule(void *data)
{
    NodeClaim *claim = data;
    if (claim->link.data)
        return;
    claim->link.data = claim;
    g_queue_push_tail_link(&claim->registrar->due, &claim->link);
    timer_ensure(claim->registrar->advance_timer, 0);
}

static void on_connection_event(Registrar *registrar, ZkEvent event)
{
    NodeContext *context = &registrar->context;
    bool new_session = event == ZK_EVENT_NEW_SESSION;
    context->connected = new_session || event == ZK_EVENT_RECONNECTED;
    if (new_session && context->orphans_until == 0 &&
        session_store_may_have_predecessor(context->session_store))
        context->orphans_until = loop_now() + zk_status(context->zk)->session_timeout + TICK_MS;
    if (new_session) {
        if (zk_session(context->zk).id != session_store_session(context->session_store).id)
            tombstones_forget_all(registrar->tombstones);
        session_store_set_session(context->session_store, zk_session(context->zk));
        context->session_revision = session_store_revision(context->session_store);
    }
    /* The server that we came back to may not have seen a write whose reply was lost. */
    if (event == ZK_EVENT_RECONNECTED)
        zk_sync(context->zk, NULL, NULL);
    if (context->connected)
        tombstones_search(registrar->tombstones, context->zk);

    GHashTableIter claims;
    g_hash_table_iter_init(&claims, registrar->claims);
    for (void *claim; g_hash_table_iter_next(&claims, NULL, &claim);)
        node_note_connection(((NodeClaim *)claim)->node, new_session);
}

static void on_event(ZkEvent event, const char *path, void *data)
{
    Registrar *registrar = data;
    const NodeClaim *claim = path ? g_hash_table_lookup(registrar->claims, path) : NULL;
    if (claim)
        node_note_change(claim->node);
    else if (!path)
        on_connection_event(registrar, event);
}

static void open_session(Registrar *registrar)
{
    NodeContext *context = &registrar->context;
    context->zk = ensemble_resume(registrar->ensemble, PURPOSE_REGISTRATION,
                                  session_store_session(context->session_store));
    context->name_checker = name_checker_new(context->zk, registrar->root);
    zk_listen(context->zk, on_event, registrar);
}

static void close_session(Registrar *registrar, ZkCloseMode close_mode)
{
    ensemble_close(registrar->ensemble, PURPOSE_REGISTRATION, close_mode);
    name_checker_free(registrar->context.name_checker);
    if (close_mode == ZK_CLOSE_SESSION) {
        session_store_set_session(registrar->context.session_store, (ZkSession){ 0 });
        tombstones_forget_all(registrar->tombstones);
    }
}

/* Closing the session takes all its nodes away, and the new one makes them again. */
static void replace_session(void *data)
{
    Registrar *registrar = data;
    log_warning("replacing the registration session, since a new node cannot be recorded in the "
                "state folder; a restart will not be able to resume the new one");
    close_session(registrar, ZK_CLOSE_SESSION);
    open_session(registrar);
    on_connection_event(registrar, ZK_EVENT_DISCONNECTED);
}

static NodeClaim *claim_node(Registrar *registrar, const char *key, const char *name,
                             const char *id, bool inherited)
{
    g_autofree char *path = path_of(registrar, name, id);
    NodeClaim *claim = g_hash_table_lookup(registrar->claims, path);
    if (claim) {
        set_removing(claim, false);
        g_free(claim->former_key);
        claim->former_key = claim->key;
    } else {
        claim = g_new0(NodeClaim, 1);
        claim->registrar = registrar;
        claim->node = node_new(&registrar->context, path, name, id, inherited, schedule, claim);
        g_hash_table_insert(registrar->claims, g_strdup(path), claim);
        g_hash_table_add(registrar->unwithdrawn, claim);
        registrar->context.node_count++;
    }
    claim->key = g_strdup(key);
    claim->released = false;

    g_autoptr(cJSON) record = cJSON_CreateObject();
    json_add_string(record, "key", key);
    json_add_string(record, "name", name);
    json_add_string(record, "id", id);
    session_store_put(registrar->context.session_store, SECTION_NODES, path, record);
    if (!registrar->context.zk)
        open_session(registrar);
    schedule(claim);
    return claim;
}

InstanceNode *registrar_claim(Registrar *registrar, const char *key, const char *name,
                              const char *id)
{
    return claim_node(registrar, key, name, id, false)->node;
}

void registrar_release(Registrar *registrar, InstanceNode *node)
{
    const char *path = node_status(node).path;
    NodeClaim *claim = g_hash_table_lookup(registrar->claims, path);
    notifier_publish(registrar->releases, strrchr(path, '/') + 1);
    node_expect_others(node, false);
    node_set_desired(node, DESIRED_ABSENT, NULL);
    claim->released = true;
    if (!drop_if_finished(claim))
        schedule(claim);
}

Subscription *registrar_await_release(Registrar *registrar, const char *id, Notice notice,
                                      void *data)
{
    return notifier_subscribe(registrar->releases, id, notice, data);
}

const char *registrar_claimant(const Registrar *registrar, const char *name, const char *id)
{
    g_autofree char *path = path_of(registrar, name, id);
    const NodeClaim *claim = g_hash_table_lookup(registrar->claims, path);
    return claim && !claim->released ? claim->key : NULL;
}

/* For a node that our session may own, and that no service of this process has asked for. */
static void remove_unless_claimed(Registrar *registrar, const char *key, const char *name,
                                  const char *id)
{
    if (!key || !name || !id || !instance_check_name(name, NULL) || !g_uuid_string_is_valid(id))
        return;
    g_autofree char *path = path_of(registrar, name, id);
    if (!g_hash_table_contains(registrar->claims, path))
        registrar_release(registrar, claim_node(registrar, key, name, id, true)->node);
}

static void on_tombstone_found(const char *path, void *data)
{
    Registrar *registrar = data;
    g_autofree char *root = g_build_path("/", registrar->root, "/", NULL);
    if (!g_str_has_prefix(path, root))
        return;
    g_autofree char *name = g_path_get_dirname(path + strlen(root));
    const char *id = strrchr(path, '/') + 1;
    remove_unless_claimed(registrar, id, name, id);
}

Registrar *registrar_new(const char *root, Ensemble *ensemble, Catalog *catalog,
                         SessionStore *session_store, RegistrarNotice notice, void *data)
{
    Registrar *registrar = g_new(Registrar, 1);
    *registrar = (Registrar){
        .root = g_strdup(root),
        .ensemble = ensemble,
        .context = { .catalog = catalog, .session_store = session_store },
        .tombstones = tombstones_new(session_store, on_tombstone_found, registrar),
        .claims = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, claim_free),
        .removing = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .unwithdrawn = g_hash_table_new(NULL, NULL),
        .releases = notifier_new(),
        .advance_timer = timer_new(advance_due, registrar),
        .replace_timer = timer_new(replace_session, registrar),
        .notice = notice,
        .data = data,
    };
    g_autoptr(cJSON) inherited = session_store_take(session_store, SECTION_NODES);
    const cJSON *record = NULL;
    cJSON_ArrayForEach(record, inherited)
        remove_unless_claimed(registrar, json_get_string(record, "key"),
                              json_get_string(record, "name"), json_get_string(record, "id"));
    /* The catalog's snapshot may be older than these deletions. Treating each as a node to remove
     * hides it from the catalog. */
    tombstones_inherit(registrar->tombstones);
    return registrar;
}

static void forget_if_withdrawn(void *path, void *claim, void *session_store)
{
    if (node_status(((NodeClaim *)claim)->node).withdrawn)
        session_store_put(session_store, SECTION_NODES, path, NULL);
}

void registrar_free(Registrar *registrar, ZkCloseMode close_mode)
{
    close_session(registrar, close_mode);
    if (close_mode == ZK_CLOSE_SESSION)
        g_hash_table_foreach(registrar->claims, forget_if_withdrawn,
                             registrar->context.session_store);
    tombstones_free(registrar->tombstones);
    timer_free(registrar->replace_timer);
    timer_free(registrar->advance_timer);
    notifier_free(registrar->releases);
    g_hash_table_unref(registrar->unwithdrawn);
    g_hash_table_unref(registrar->removing);
    g_hash_table_unref(registrar->claims);
    g_free(registrar->root);
    g_free(registrar);
}

bool registrar_is_removing(const Registrar *registrar, const char *key)
{
    return g_hash_table_contains(registrar->removing, key);
}

bool registrar_is_all_withdrawn(const Registrar *registrar)
{
    return g_hash_table_size(registrar->unwithdrawn) == 0;
}

const ZkStatus *registrar_connection(const Registrar *registrar)
{
    return ensemble_status(registrar->ensemble, PURPOSE_REGISTRATION);
}

uint64_t registrar_repairs(const Registrar *registrar)
{
    return registrar->context.repairs;
}
