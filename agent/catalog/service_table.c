/* There is an entry for each name that there is anything to remember about. After any change to an
 * entry, refresh() works out its Service again:
 *
 * - It is *known* if the registry has a node of that name, the snapshot had one, or it has
 *   instances.
 * - It is *counted* if its instances can be told: they have been read from ZooKeeper or the
 *   snapshot, and no ACL hides them. Otherwise it shows none, and a look-up of it fails.
 * - One that is new to a re-read is not known until it has been read whole, so that no list is ever
 *   partial. That includes a name that had an entry, but was not known, when the gap began. */
#include "service_table.h"

#include "instance_set.h"

#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/path.h>
#include <zkside/base/text.h>

static const char refusal[] = "not authorised: its ACL does not let this agent read it";

typedef struct {
    Service service; /* owns its name */
    ServiceTable *table;
    InstanceSet *instances;
    Timer *timer;           /* the instance set's; NULL until it is needed */
    GHashTable *unreadable; /* id to reason, or NULL */
    unsigned refused_count; /* the unreadable that an ACL refuses */
    bool has_node;          /* says the mirror */
    bool below_refusal;     /* that node was found while an ancestor was refused, as it still is */
    bool read;              /* whole, from ZooKeeper; a gap undoes that unless it is known */
    bool in_snapshot;       /* until ZooKeeper has been read */
    bool restored;          /* its instances came from the snapshot; likewise */
    bool in_last_list;      /* on demand: only while the root's list is compared */
    bool named;             /* on demand: among the root's children */
    bool watched;           /* on demand: followed by the mirror */
} ServiceEntry;

struct ServiceTable {
    const Mirror *mirror;
    bool on_demand;
    IsCurrent is_current;
    void *is_current_data;
    Notifier *notifier;
    Callback changed;
    void *data;
    NameObserver observer; /* or NULL */
    void *observer_data;
    char *root;
    int64_t grace;

    GHashTable *entries; /* by name */
    GTree *sorted;       /* the same, for walks that span turns */
    GHashTable *refused; /* the paths that an ACL keeps from us; "" is the root */
    GPtrArray *unknown;  /* ServiceEntry: this turn's answers for unknown names */
    Timer *next_turn;
    uint64_t last_version;
    CatalogStatus totals; /* its counts only */
    bool names_loaded;    /* from ZooKeeper or the snapshot */
    LogLimit log_limit;
};

/* Entries */

static void begin_gap(ServiceEntry *entry, int64_t confirmed_at)
{
    instance_set_begin_gap(entry->instances, confirmed_at);
    entry->read = entry->read && entry->service.known;
    entry->service.in_gap = true;
    entry->service.gap_start = instance_set_view(entry->instances).gap_start;
}

static void start_empty(ServiceEntry *entry)
{
    entry->instances = instance_set_new();
    int64_t gap_start;
    entry->read =
        entry->table->is_current(entry->service.name, &gap_start, entry->table->is_current_data);
    if (!entry->read)
        begin_gap(entry, gap_start);
}

static ServiceEntry *entry_new(ServiceTable *table, const char *name)
{
    ServiceEntry *entry = g_new0(ServiceEntry, 1);
    entry->service.name = g_strdup(name);
    entry->service.version = ++table->last_version;
    entry->table = table;
    start_empty(entry);
    entry->service.counted = (entry->read || table->names_loaded) && !table->on_demand;
    return entry;
}

static void entry_free(void *data)
{
    ServiceEntry *entry = data;
    instance_set_free(entry->instances);
    g_clear_pointer(&entry->timer, timer_free);
    g_clear_pointer(&entry->unreadable, g_hash_table_unref);
    g_free((char *)entry->service.name);
    g_free(entry);
}

static ServiceEntry *find(const ServiceTable *table, const char *name)
{
    return g_hash_table_lookup(table->entries, name);
}

static ServiceEntry *ensure(ServiceTable *table, const char *name)
{
    ServiceEntry *entry = find(table, name);
    if (entry)
        return entry;
    entry = entry_new(table, name);
    g_hash_table_insert(table->entries, (char *)entry->service.name, entry);
    g_tree_insert(table->sorted, (char *)entry->service.name, entry);
    return entry;
}

/* Visits the entries at or below `top`; all of them for "". `visit` may free its entry. */
static void each_entry(ServiceTable *table, const char *top,
                       void (*visit)(ServiceEntry *entry, void *data), void *data)
{
    /* Names that start alike lie together. */
    g_autoptr(GPtrArray) entries = g_ptr_array_new();
    for (GTreeNode *node = g_tree_lower_bound(table->sorted, top);
         node && g_str_has_prefix(g_tree_node_key(node), top); node = g_tree_node_next(node))
        if (!*top || path_is_under(g_tree_node_key(node), top))
            g_ptr_array_add(entries, g_tree_node_value(node));
    for (unsigned i = 0; i < entries->len; i++)
        visit(entries->pdata[i], data);
}

static void clear_unreadable(ServiceEntry *entry)
{
    if (entry->unreadable)
        entry->table->totals.unreadable -= g_hash_table_size(entry->unreadable);
    g_clear_pointer(&entry->unreadable, g_hash_table_unref);
    entry->refused_count = 0;
}

/* `reason` is NULL for a child that is sound or gone. True if that is news. */
static bool set_unreadable(ServiceEntry *entry, const char *id, const char *reason)
{
    const char *old = entry->unreadable ? g_hash_table_lookup(entry->unreadable, id) : NULL;
    if (g_strcmp0(old, reason) == 0)
        return false;
    if (old) {
        if (g_str_equal(old, refusal))
            entry->refused_count--;
        g_hash_table_remove(entry->unreadable, id);
        entry->table->totals.unreadable--;
    }
    if (reason) {
        if (reason == refusal)
            entry->refused_count++;
        if (!entry->unreadable)
            entry->unreadable = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
        g_hash_table_insert(entry->unreadable, g_strdup(id), g_strdup(reason));
        entry->table->totals.unreadable++;
    }
    return true;
}

/* What callers see */

/* The path whose ACL keeps us from knowing the service's instances, or NULL. */
static const char *refused_path(const ServiceEntry *entry)
{
    GHashTable *refused = entry->table->refused;
    if (g_hash_table_size(refused) == 0)
        return NULL;
    if (entry->refused_count > 0 && instance_set_view(entry->instances).count == 0)
        return entry->service.name;

    /* A name that we have no node for may lie below an ancestor that we cannot list. */
    g_autofree char *path = g_strdup(entry->service.name);
    for (;;) {
        const char *found = g_hash_table_lookup(refused, path);
        if (found || (entry->has_node && !entry->below_refusal) || !*path)
            return found;
        if (!path_go_up(path))
            *path = '\0';
    }
}

static bool is_counted(const ServiceEntry *entry)
{
    const ServiceTable *table = entry->table;
    if (refused_path(entry))
        return false;
    if (entry->restored)
        return true;
    if (table->on_demand)
        return mirror_is_loaded(table->mirror, entry->service.name);
    /* A name that the snapshot has without its instances was refused to us then. */
    return entry->read || (table->names_loaded && !entry->in_snapshot);
}

static void update_totals(CatalogStatus *totals, const Service *old, const Service *new)
{
    if (new->known && !old->known)
        totals->services++;
    else if (old->known && !new->known)
        totals->services--;
    totals->instances += new->count - old->count;
    totals->healthy += new->healthy_count - old->healthy_count;
    totals->retained += new->retained_count - old->retained_count;
}

static void on_entry_due(void *data);

static void schedule(ServiceEntry *entry)
{
    int64_t deadline = instance_set_deadline(entry->instances);
    if (deadline == INSTANCE_SET_NEVER) {
        g_clear_pointer(&entry->timer, timer_free);
        return;
    }
    if (!entry->timer)
        entry->timer = timer_new(on_entry_due, entry);
    timer_start_at(entry->timer, deadline);
}

/* `changed` is whether the instance set says that it has. */
static void refresh(ServiceEntry *entry, bool changed)
{
    ServiceTable *table = entry->table;
    Service *service = &entry->service;
    const Service old = *service;
    InstanceSetView view = instance_set_view(entry->instances);
    service->known = entry->has_node || entry->named || entry->in_snapshot || view.count > 0;
    entry->below_refusal = entry->below_refusal && refused_path(entry);
    service->counted = is_counted(entry);
    service->in_gap = view.in_gap;
    bool is_partial = service->counted && !entry->read && !entry->restored;
    if (is_partial)
        service->known = false;
    if (!service->counted || is_partial)
        view = (InstanceSetView){ 0 };
    service->instances = view.instances;
    service->count = view.count;
    service->healthy_count = view.healthy_count;
    service->retained = view.retained;
    service->retained_count = view.retained_count;
    service->retained_since = view.retained_since;
    update_totals(&table->totals, &old, service);
    if (service->known != old.known && table->observer)
        table->observer(service, table->observer_data);
    schedule(entry);

    if ((changed && service->counted && !is_partial) || service->counted != old.counted ||
        service->known != old.known) {
        service->version = ++table->last_version;
        table->totals.changes++;
        notifier_publish(table->notifier, service->name);
        table->changed(table->data);
    } else if (service->in_gap != old.in_gap) {
        notifier_publish(table->notifier, service->name);
    }
}

/* Also frees an entry with nothing left in it, so not while a caller may have its Service. */
static void refresh_or_free(ServiceEntry *entry, bool changed)
{
    refresh(entry, changed);
    InstanceSetView view = instance_set_view(entry->instances);
    if (entry->service.known || entry->has_node || entry->watched || view.count > 0 ||
        view.has_withdrawals || instance_set_deadline(entry->instances) == 0)
        return;
    clear_unreadable(entry);
    g_tree_remove(entry->table->sorted, entry->service.name);
    g_hash_table_remove(entry->table->entries, entry->service.name);
}

static void refresh_visitor(ServiceEntry *entry, G_GNUC_UNUSED void *data)
{
    refresh_or_free(entry, false);
}

static void on_entry_due(void *data)
{
    ServiceEntry *entry = data;
    refresh_or_free(entry, instance_set_tick(entry->instances, loop_now()));
}

void service_table_publish_all(ServiceTable *table)
{
    notifier_publish(table->notifier, NULL);
    table->changed(table->data);
}

static void forget_unknown(void *data)
{
    ServiceTable *table = data;
    g_ptr_array_set_size(table->unknown, 0);
}

ServiceTable *service_table_new(const Config *config, Notifier *notifier, Callback changed,
                                void *data)
{
    ServiceTable *table = g_new(ServiceTable, 1);
    *table = (ServiceTable){
        .notifier = notifier,
        .changed = changed,
        .data = data,
        .root = g_strdup(config->zookeeper.root),
        .grace = config->catalog.grace,
        .entries = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, entry_free),
        .sorted = text_tree_new(NULL, NULL),
        .refused = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .unknown = g_ptr_array_new_with_free_func(entry_free),
        .next_turn = timer_new(forget_unknown, table),
    };
    return table;
}

void service_table_set_mirror(ServiceTable *table, const Mirror *mirror, bool on_demand,
                              IsCurrent is_current, void *data)
{
    table->mirror = mirror;
    table->on_demand = on_demand;
    table->is_current = is_current;
    table->is_current_data = data;
}

void service_table_free(ServiceTable *table)
{
    g_tree_unref(table->sorted);
    g_hash_table_unref(table->entries);
    g_hash_table_unref(table->refused);
    g_ptr_array_unref(table->unknown);
    timer_free(table->next_turn);
    g_free(table->root);
    g_free(table);
}

/* Answers */

static void explain_refusal(const ServiceTable *table, const char *path, GError **error)
{
    error_set(error, ERROR_NOT_AUTHORISED,
              "not authorised to read %s%s%s in ZooKeeper; check its ACL and " ZK_IDENTITY_KEYS,
              table->root, *path ? "/" : "", path);
}

const Service *service_table_find(const ServiceTable *table, const char *name)
{
    const ServiceEntry *entry = find(table, name);
    return entry ? &entry->service : NULL;
}

const Service *service_table_look_up(ServiceTable *table, const char *name, GError **error)
{
    ServiceEntry *entry = find(table, name);
    if (!entry) {
        entry = entry_new(table, name);
        g_ptr_array_add(table->unknown, entry);
        timer_ensure(table->next_turn, 0);
    }
    const char *refused = entry->service.counted && entry->has_node ? NULL : refused_path(entry);
    if (refused)
        explain_refusal(table, refused, error);
    return entry->service.counted && !refused ? &entry->service : NULL;
}

bool service_table_check_listable(const ServiceTable *table, GError **error)
{
    if (g_hash_table_contains(table->refused, ""))
        explain_refusal(table, "", error);
    return service_table_status(table).ready;
}

void service_table_observe_names(ServiceTable *table, NameObserver observer, void *data)
{
    table->observer = observer;
    table->observer_data = data;
}

const Service *service_table_next(const ServiceTable *table, const char *after)
{
    for (GTreeNode *node = g_tree_upper_bound(table->sorted, after ?: ""); node;
         node = g_tree_node_next(node)) {
        const ServiceEntry *entry = g_tree_node_value(node);
        if (entry->service.known)
            return &entry->service;
    }
    return NULL;
}

const Instance *service_table_find_instance(const ServiceTable *table, const char *name,
                                            const char *id)
{
    const ServiceEntry *entry = find(table, name);
    return entry && entry->service.counted ? instance_set_find_confirmed(entry->instances, id)
                                           : NULL;
}

static void add_unreadable(ServiceEntry *entry, void *data)
{
    GArray *nodes = data;
    if (!entry || !entry->unreadable)
        return;
    GHashTableIter children;
    g_hash_table_iter_init(&children, entry->unreadable);
    for (void *id, *reason; g_hash_table_iter_next(&children, &id, &reason);) {
        UnreadableNode node = { entry->service.name, id, reason };
        g_array_append_val(nodes, node);
    }
}

static int compare_unreadable(const void *first, const void *second)
{
    const UnreadableNode *a = first, *b = second;
    int order = strcmp(a->name, b->name);
    return order != 0 ? order : strcmp(a->id, b->id);
}

GArray *service_table_unreadable(ServiceTable *table, const char *name)
{
    GArray *nodes = g_array_new(false, false, sizeof(UnreadableNode));
    if (name)
        add_unreadable(find(table, name), nodes);
    else if (table->totals.unreadable > 0)
        each_entry(table, "", add_unreadable, nodes);
    g_array_sort(nodes, compare_unreadable);
    return nodes;
}

CatalogStatus service_table_status(const ServiceTable *table)
{
    CatalogStatus status = table->totals;
    status.ready = table->names_loaded && !g_hash_table_contains(table->refused, "");
    return status;
}

/* From the mirror */

static ServiceEntry *put_service(ServiceTable *table, const char *name)
{
    ServiceEntry *entry = ensure(table, name);
    if (entry->has_node)
        return entry;
    /* An ancestor that has opened counts as refused until all below it has been read. */
    entry->below_refusal = !table->on_demand && refused_path(entry);
    entry->has_node = true;
    refresh(entry, false);

    /* Until now, a nested service looked like a child of its parent that is no instance. */
    g_autofree char *above = g_strdup(name);
    ServiceEntry *parent = path_go_up(above) ? find(table, above) : NULL;
    if (parent && set_unreadable(parent, name + strlen(above) + 1, NULL))
        refresh(parent, false);
    return entry;
}

void service_table_put_service(ServiceTable *table, const char *name)
{
    put_service(table, name);
}

void service_table_remove_service(ServiceTable *table, const char *name)
{
    ServiceEntry *entry = find(table, name);
    if (!entry)
        return;
    entry->has_node = false;
    refresh_or_free(entry, false);
}

void service_table_put_instance(ServiceTable *table, Instance *instance)
{
    ServiceEntry *entry = put_service(table, instance->name);
    set_unreadable(entry, instance->id, NULL);
    bool changed = instance_set_put(entry->instances, instance);
    refresh(entry, changed);
    /* This host may be waiting to see its own node confirmed, though callers see no difference. */
    if (!changed)
        notifier_publish(table->notifier, entry->service.name);
}

bool service_table_confirm_instance(ServiceTable *table, const char *name, const char *id)
{
    const ServiceEntry *entry = find(table, name);
    Instance *instance = entry ? instance_set_find(entry->instances, id) : NULL;
    if (instance)
        service_table_put_instance(table, instance_ref(instance));
    return instance != NULL;
}

bool service_table_put_unreadable(ServiceTable *table, const char *name, const char *id,
                                  const char *reason)
{
    ServiceEntry *entry = put_service(table, name);
    g_autofree char *path = g_strconcat(name, "/", id, NULL);
    const ServiceEntry *nested = find(table, path);
    if (!reason)
        reason = refusal;
    bool news = set_unreadable(entry, id, nested && nested->has_node ? NULL : reason);
    refresh(entry, instance_set_discard(entry->instances, id));
    return news && !nested;
}

void service_table_remove_child(ServiceTable *table, const char *name, const char *id, bool live)
{
    ServiceEntry *entry = find(table, name);
    if (!entry)
        return;
    set_unreadable(entry, id, NULL);
    refresh_or_free(entry, live ? instance_set_remove(entry->instances, id, loop_now())
                                : instance_set_miss(entry->instances, id));
}

bool service_table_set_refused(ServiceTable *table, const char *path, bool refused)
{
    bool news = refused ? g_hash_table_add(table->refused, g_strdup(path))
                        : g_hash_table_remove(table->refused, path);
    /* A node that is no service has no service below it. */
    if (news && (!*path || find(table, path))) {
        each_entry(table, path, refresh_visitor, NULL);
        service_table_publish_all(table);
    }
    return news;
}

/* Gaps */

const char *service_table_next_name(const ServiceTable *table, const char *after)
{
    GTreeNode *node = g_tree_upper_bound(table->sorted, after ?: "");
    return node ? g_tree_node_key(node) : NULL;
}

void service_table_begin_gap(ServiceTable *table, const char *name, int64_t confirmed_at)
{
    begin_gap(find(table, name), confirmed_at);
}

void service_table_end_gap_if_current(ServiceTable *table, const char *name)
{
    ServiceEntry *entry = find(table, name);
    /* A name with no entry may have become answerable. */
    if (!entry)
        notifier_publish(table->notifier, name);
    if (!entry || !entry->service.in_gap ||
        !table->is_current(name, &(int64_t){ 0 }, table->is_current_data))
        return;
    entry->read = true;
    entry->in_snapshot = entry->restored = false;
    bool changed = instance_set_end_gap(entry->instances, loop_now(), table->grace);
    InstanceSetView view = instance_set_view(entry->instances);
    if (changed && view.retained_count > 0) {
        g_autofree char *grace = duration_format(table->grace);
        log_limited(&table->log_limit, LOG_LEVEL_WARNING,
                    "%s came back with %zu of its %zu instances; retaining the others for up to %s",
                    entry->service.name, view.count - view.retained_count, view.count_before_loss,
                    grace);
    }
    refresh_or_free(entry, changed);
}

void service_table_note_names_loaded(ServiceTable *table)
{
    table->names_loaded = true;
    service_table_publish_all(table);
}

/* From this host */

void service_table_withdraw(ServiceTable *table, const char *name, const char *id)
{
    ServiceEntry *entry = ensure(table, name);
    refresh(entry, instance_set_withdraw(entry->instances, id, loop_now()));
}

void service_table_offer(ServiceTable *table, const char *name, const char *id)
{
    ServiceEntry *entry = find(table, name);
    if (entry)
        refresh(entry, instance_set_offer(entry->instances, id));
}

bool service_table_has_withdrawals(const ServiceTable *table, const char *name)
{
    const ServiceEntry *entry = find(table, name);
    return entry && instance_set_view(entry->instances).has_withdrawals;
}

/* On demand */

static void unname_if_absent(ServiceEntry *entry, G_GNUC_UNUSED void *data)
{
    bool is_absent = entry->named && !entry->in_last_list;
    entry->in_last_list = false;
    if (is_absent) {
        entry->named = false;
        refresh_or_free(entry, false);
    }
}

void service_table_set_names(ServiceTable *table, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        ServiceEntry *entry = ensure(table, names[i]);
        entry->in_last_list = true;
        if (!entry->named) {
            entry->named = true;
            refresh(entry, false);
        }
    }
    each_entry(table, "", unname_if_absent, NULL);
    if (!table->names_loaded)
        service_table_note_names_loaded(table);
}

void service_table_watch(ServiceTable *table, const char *name)
{
    ServiceEntry *entry = ensure(table, name);
    entry->watched = true;
    refresh(entry, false);
}

static void note_read(ServiceEntry *entry, G_GNUC_UNUSED void *data)
{
    entry->read = true;
    refresh_or_free(entry, false);
}

void service_table_note_loaded(ServiceTable *table, const char *name)
{
    if (table->on_demand)
        each_entry(table, name, note_read, NULL);
    /* Also when all that was learnt is that we may not read it. */
    notifier_publish(table->notifier, name);
}

static void empty_if_uncovered(ServiceEntry *entry, G_GNUC_UNUSED void *data)
{
    if (mirror_covers(entry->table->mirror, entry->service.name))
        return;
    instance_set_free(entry->instances);
    start_empty(entry);
    clear_unreadable(entry);
    entry->has_node = false;
    refresh_or_free(entry, true);
}

static gboolean is_uncovered_path(void *path, G_GNUC_UNUSED void *value, void *data)
{
    const ServiceTable *table = data;
    return *(char *)path && !mirror_covers(table->mirror, path);
}

void service_table_unwatch(ServiceTable *table, const char *name)
{
    ServiceEntry *entry = find(table, name);
    entry->watched = false;
    refresh_or_free(entry, false);
    g_hash_table_foreach_remove(table->refused, is_uncovered_path, table);
    each_entry(table, name, empty_if_uncovered, NULL);
}

/* The snapshot */

void service_table_restore(ServiceTable *table, const Snapshot *snapshot)
{
    table->names_loaded = true;
    /* First, so that the lists of missing instances, which are soon freed, lie together. */
    for (unsigned i = 0; i < snapshot->services->len; i++)
        ensure(table, g_array_index(snapshot->services, SnapshotService, i).name);
    for (unsigned i = 0; i < snapshot->services->len; i++) {
        const SnapshotService *service = &g_array_index(snapshot->services, SnapshotService, i);
        ServiceEntry *entry = ensure(table, service->name);
        entry->in_snapshot = true;
        entry->restored = service->instances && (entry->watched || !table->on_demand);
        if (entry->restored)
            instance_set_restore(entry->instances, service->instances, entry->service.gap_start);
        refresh(entry, true);
    }
}
