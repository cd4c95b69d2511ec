/* The mirror handlers that turn nodes into services and instances. A node can be both: a child of
 * the root is a service, and so is any deeper node that has had children; any deeper node whose
 * data reads as an instance is one.
 *
 * A *gap* lasts from the start, or from a lost connection, until everything has been read. Each
 * service has a gap of its own within it. A *review* goes through the services in slices. After a
 * lost connection it begins their gaps, and later it ends those that can end. */
#include "catalog_mirror.h"

#include <zkside/base/text.h>

#include <malloc.h>

struct CatalogMirror {
    ServiceTable *table;
    Freshness *freshness;
    const Notifier *notifier;
    char *root;
    Mirror *services;
    Mirror *names; /* on demand: the root's list of children, none of which it reads; else NULL */
    bool last_put_was_instance;
    LogLimit log_limit;

    bool has_rules, rules_read, in_gap;
    int64_t gap_start;
    Timer *review;
    bool begins_all, ends_all;
    char *reviewed; /* the last name so far, or NULL */
};

/* Gaps */

/* An answer depends on the rules too, and on demand on the root's list. */
static bool may_end_gaps(const CatalogMirror *mirror)
{
    return mirror->in_gap && (mirror->rules_read || !mirror->has_rules) &&
           (!mirror->names || mirror_is_synced(mirror->names));
}

static bool is_current(const char *name, int64_t *gap_start, void *data)
{
    const CatalogMirror *mirror = data;
    *gap_start = mirror->gap_start;
    return !mirror->in_gap || mirror->ends_all ||
           (may_end_gaps(mirror) && mirror_is_current(mirror->services, name));
}

/* Reading everything leaves the heap strewn with freed replies, which glibc would keep. */
static void return_memory(G_GNUC_UNUSED void *data)
{
    malloc_trim(0);
}

static void review_slice(void *data)
{
    CatalogMirror *mirror = data;
    int64_t end = loop_slice_end();
    for (const char *name; (name = service_table_next_name(mirror->table, mirror->reviewed));) {
        text_replace(&mirror->reviewed, g_strdup(name));
        if (mirror->begins_all)
            service_table_begin_gap(mirror->table, name, freshness_confirmed_at(mirror->freshness));
        else
            service_table_end_gap_if_current(mirror->table, mirror->reviewed);
        if (loop_slice_is_over(end)) {
            timer_start(mirror->review, 0);
            return;
        }
    }
    mirror->begins_all = false;
    if (!mirror->ends_all)
        return;
    mirror->in_gap = mirror->ends_all = false;
    service_table_note_names_loaded(mirror->table);
    loop_work(return_memory, NULL, NULL);
}

static void start_review(CatalogMirror *mirror)
{
    g_clear_pointer(&mirror->reviewed, g_free);
    timer_ensure(mirror->review, 0);
    service_table_publish_all(mirror->table);
}

static void on_current(const char *path, void *data)
{
    CatalogMirror *mirror = data;
    if (!may_end_gaps(mirror))
        return;
    freshness_catch_up(mirror->freshness);
    if (path)
        service_table_end_gap_if_current(mirror->table, path);
    else
        start_review(mirror);
}

static void on_synced(void *data)
{
    CatalogMirror *mirror = data;
    on_current(NULL, mirror);
    if (may_end_gaps(mirror) && mirror_is_synced(mirror->services))
        mirror->ends_all = true;
}

/* Until the services' gaps have begun, the freshness is what calls them stale. */
static void on_event(ZkEvent event, G_GNUC_UNUSED const char *path, void *data)
{
    CatalogMirror *mirror = data;
    if (event == ZK_EVENT_NEW_SESSION || event == ZK_EVENT_RECONNECTED) {
        while (mirror->begins_all)
            review_slice(mirror);
    } else if (event == ZK_EVENT_DISCONNECTED) {
        mirror->gap_start = catalog_mirror_confirmed_at(mirror);
        mirror->in_gap = mirror->begins_all = true;
        mirror->rules_read = mirror->ends_all = false;
        start_review(mirror);
    }
}

/* Services and instances */

static void put_refusal(CatalogMirror *mirror, const char *path, const ZkReply *reply)
{
    if (service_table_set_refused(mirror->table, path, true))
        log_limited(&mirror->log_limit, LOG_LEVEL_WARNING,
                    "cannot read %s/%s: %s; check its ACL and " ZK_IDENTITY_KEYS, mirror->root,
                    path, zk_result_text(reply->result));
}

/* The name of the service that a node would be an instance of, or NULL. The caller frees it. */
static char *parent_name(const CatalogMirror *mirror, const char *path, const char **id)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return NULL;
    *id = slash + 1;
    g_autofree char *name = g_strndup(path, (size_t)(slash - path));
    return mirror_covers(mirror->services, name) ? g_steal_pointer(&name) : NULL;
}

/* True if the child is an instance. */
static bool put_child(CatalogMirror *mirror, const char *name, const char *id, const ZkReply *reply)
{
    if (reply->result != ZK_OK) {
        service_table_put_unreadable(mirror->table, name, id, NULL);
        return false;
    }
    g_autoptr(GError) error = NULL;
    Instance *instance = instance_parse(name, id, reply->data, reply->length, &error);
    if (instance) {
        service_table_put_instance(mirror->table, instance);
        return true;
    }
    /* An empty persistent node is most likely a nested name that is about to get its first child.
     */
    bool expected = reply->length == 0 && reply->stat.owner == 0;
    if (service_table_put_unreadable(mirror->table, name, id, error->message) && !expected)
        log_limited(&mirror->log_limit, LOG_LEVEL_WARNING, "skipping %s/%s/%s: %s", mirror->root,
                    name, id, error->message);
    return false;
}

static void on_put(const char *path, const ZkReply *reply, void *data)
{
    CatalogMirror *mirror = data;
    const char *id;
    g_autofree char *name = parent_name(mirror, path, &id);
    bool had_children = reply->result == ZK_OK && zk_stat_had_children(&reply->stat);
    if (*path && (!name || had_children))
        service_table_put_service(mirror->table, path);
    /* A refusal lasts until on_loaded(), or the service would show only some of its instances. */
    if (reply->result != ZK_OK)
        put_refusal(mirror, path, reply);
    mirror->last_put_was_instance = name && put_child(mirror, name, id, reply);
}

static bool on_unchanged(const char *path, void *data)
{
    const CatalogMirror *mirror = data;
    const char *id;
    g_autofree char *name = parent_name(mirror, path, &id);
    return name && service_table_confirm_instance(mirror->table, name, id);
}

/* A STATIC or PERMANENT instance costs one read and one watch, like an ephemeral one. */
static bool is_leaf(G_GNUC_UNUSED const char *path, void *data)
{
    const CatalogMirror *mirror = data;
    return mirror->last_put_was_instance;
}

static void on_removed(const char *path, bool live, void *data)
{
    CatalogMirror *mirror = data;
    service_table_set_refused(mirror->table, path, false);
    service_table_remove_service(mirror->table, path);
    const char *id;
    g_autofree char *name = parent_name(mirror, path, &id);
    if (name)
        service_table_remove_child(mirror->table, name, id, live);
}

static void on_loaded(const char *path, void *data)
{
    CatalogMirror *mirror = data;
    if (!mirror_is_refused(mirror->services, path))
        service_table_set_refused(mirror->table, path, false);
    service_table_note_loaded(mirror->table, path);
}

static bool is_in_use(const char *path, void *data)
{
    const CatalogMirror *mirror = data;
    return notifier_is_heard(mirror->notifier, path);
}

static const MirrorHandlers service_handlers = {
    .put = on_put,
    .removed = on_removed,
    .synced = on_synced,
    .loaded = on_loaded,
    .is_leaf = is_leaf,
    .is_in_use = is_in_use,
    .unchanged = on_unchanged,
    .current = on_current,
};

/* The top-level names, on demand */

static void on_root_put(const char *path, const ZkReply *reply, void *data)
{
    CatalogMirror *mirror = data;
    if (reply->result == ZK_OK)
        return;
    put_refusal(mirror, path, reply);
    service_table_set_names(mirror->table, NULL, 0);
}

static void on_root_listed(const char *path, const ZkReply *reply, void *data)
{
    CatalogMirror *mirror = data;
    service_table_set_names(mirror->table, reply->children, reply->child_count);
    service_table_set_refused(mirror->table, path, false);
}

static void on_root_removed(const char *path, G_GNUC_UNUSED bool live, void *data)
{
    on_root_listed(path, &(ZkReply){ 0 }, data);
}

static bool wants_no_child(G_GNUC_UNUSED const char *parent, G_GNUC_UNUSED const char *child,
                           G_GNUC_UNUSED void *data)
{
    return false;
}

static const MirrorHandlers name_handlers = {
    .put = on_root_put,
    .removed = on_root_removed,
    .synced = on_synced,
    .listed = on_root_listed,
    .wants = wants_no_child,
};

CatalogMirror *catalog_mirror_new(const Config *config, Zk *zk, Freshness *freshness,
                                  const Notifier *notifier, ServiceTable *table)
{
    CatalogMirror *mirror = g_new(CatalogMirror, 1);
    *mirror = (CatalogMirror){
        .table = table,
        .freshness = freshness,
        .notifier = notifier,
        .root = g_strdup(config->zookeeper.root),
        .has_rules = config->zookeeper.rules_root != NULL,
        .in_gap = true,
        .gap_start = freshness_confirmed_at(freshness),
        .review = timer_new(review_slice, mirror),
    };
    zk_listen(zk, on_event, mirror);
    mirror->services = mirror_new(zk, mirror->root, &service_handlers, mirror);
    if (config->catalog.watch == WATCH_ON_DEMAND)
        mirror->names = mirror_new(zk, mirror->root, &name_handlers, mirror);
    service_table_set_mirror(table, mirror->services, mirror->names != NULL, is_current, mirror);
    mirror_follow(mirror->names ? mirror->names : mirror->services, "");
    return mirror;
}

void catalog_mirror_free(CatalogMirror *mirror)
{
    mirror_free(mirror->services);
    mirror_free(mirror->names);
    timer_free(mirror->review);
    g_free(mirror->reviewed);
    g_free(mirror->root);
    g_free(mirror);
}

Mirror *catalog_mirror_services(const CatalogMirror *mirror)
{
    return mirror->services;
}

void catalog_mirror_note_rules_read(CatalogMirror *mirror)
{
    mirror->rules_read = true;
    on_synced(mirror);
}

void catalog_mirror_restore(CatalogMirror *mirror, int64_t confirmed_at)
{
    freshness_restore(mirror->freshness, confirmed_at);
    mirror->gap_start = confirmed_at;
}

bool catalog_mirror_is_in_gap(const CatalogMirror *mirror)
{
    return mirror->in_gap;
}

int64_t catalog_mirror_confirmed_at(const CatalogMirror *mirror)
{
    return mirror->in_gap ? mirror->gap_start : freshness_confirmed_at(mirror->freshness);
}
