/* Each service's rules are one child of zookeeper.rules_root, named as the service with "/" and "%"
 * escaped. A node that cannot be read changes nothing, like a bad reload: the rules last read stay
 * in force. A rule ends by this host's own clock, so it ends on time even with ZooKeeper away. */
#include "nodes.h"

#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/state_file.h>
#include <zkside/mirror.h>

/* Timers run on the monotonic clock, and ends are on the wall clock, which can jump. */
#define LONGEST_WAIT_FOR_END_MS SECONDS(10)
/* After this, look-ups stop waiting for a server that has gone silent during the first load. */
#define LONGEST_SILENCE_MS (CATALOG_LOAD_WAIT_MS / 2)

typedef struct {
    ServiceRules *rules; /* NULL if the node has never been readable, or is empty */
    bool has_ended_rule;
    char *problem;
} RulesNode;

struct Rules {
    Zk *zk;
    Catalog *catalog;
    char *root, *source;
    Mirror *mirror;
    GHashTable *nodes; /* RulesNode by the service's name */
    char *problem;
    bool known, root_exists;
    uint64_t version;
    Notifier *changes;
    Timer *next_end;
    int64_t next_end_at; /* 0: none */
    StateWriter *writer;
    LogLimit log_limit;
};

static const StateFormat format = { .kind = "rules", .version = 1 };

static void node_free(void *data)
{
    RulesNode *node = data;
    service_rules_free(node->rules);
    g_free(node->problem);
    g_free(node);
}

static RulesNode *ensure_node(Rules *rules, const char *name)
{
    RulesNode *node = g_hash_table_lookup(rules->nodes, name);
    if (!node) {
        node = g_new0(RulesNode, 1);
        g_hash_table_insert(rules->nodes, g_strdup(name), node);
    }
    return node;
}

static void note_change(Rules *rules, const char *name, bool changes_traffic)
{
    if (changes_traffic) {
        rules->version++;
        notifier_publish(rules->changes, name);
        if (rules->writer)
            state_writer_save(rules->writer);
        log_limited(&rules->log_limit, LOG_LEVEL_INFO, "the traffic rules of %s have changed",
                    name);
    }
    notifier_publish(catalog_changes(rules->catalog), name);
}

/* Ends */

static void expect_end(Rules *rules, const ServiceRules *service)
{
    int64_t end = service_rules_next_end(service);
    if (!end || (rules->next_end_at && rules->next_end_at <= end))
        return;
    rules->next_end_at = end;
    timer_start(rules->next_end, CLAMP(end - loop_epoch_now(), 1, LONGEST_WAIT_FOR_END_MS));
}

static void drop_ended(void *data)
{
    Rules *rules = data;
    rules->next_end_at = 0;
    GHashTableIter all;
    g_hash_table_iter_init(&all, rules->nodes);
    for (void *name, *value; g_hash_table_iter_next(&all, &name, &value);) {
        RulesNode *node = value;
        if (!node->rules)
            continue;
        if (service_rules_drop_ended(node->rules, loop_epoch_now())) {
            node->has_ended_rule = true;
            note_change(rules, name, true);
        }
        expect_end(rules, node->rules);
    }
}

/* Changes to the copy */

/* Takes `service`, which is NULL if the node is gone or empty. */
static void put_rules(Rules *rules, const char *name, ServiceRules *service)
{
    if (!service && !g_hash_table_contains(rules->nodes, name))
        return;
    RulesNode *node = ensure_node(rules, name);
    node->has_ended_rule = service && service_rules_drop_ended(service, loop_epoch_now());
    Index before = service_rules_index(node->rules), after = service_rules_index(service);
    service_rules_free(node->rules);
    node->rules = service;
    g_clear_pointer(&node->problem, g_free);
    note_change(rules, name, !g_str_equal(before.text, after.text));
    if (service)
        expect_end(rules, service);
    else
        g_hash_table_remove(rules->nodes, name);
}

/* With `name` NULL, of the root. */
static void put_problem(Rules *rules, const char *name, const char *cause, const char *fix)
{
    char **slot = name ? &ensure_node(rules, name)->problem : &rules->problem;
    g_autofree char *path = name ? rules_path(rules, name) : g_strdup(rules->root);
    g_autofree char *problem =
        g_strdup_printf("cannot read the traffic rules in %s: %s; %s", path, cause, fix);
    if (g_strcmp0(problem, *slot) == 0)
        return;
    log_limited(&rules->log_limit, LOG_LEVEL_WARNING, "%s", problem);
    text_replace(slot, g_steal_pointer(&problem));
    notifier_publish(catalog_changes(rules->catalog), name);
}

static void put_data(Rules *rules, const char *name, const char *data, size_t length)
{
    g_autoptr(GError) error = NULL;
    ServiceRules *service = length > 0 ? service_rules_parse(data, length, &error) : NULL;
    if (error)
        put_problem(rules, name, error->message, "those last read, if any, stay in force");
    else
        put_rules(rules, name, service);
}

void rules_note_written(Rules *rules, const char *name, const char *data)
{
    put_data(rules, name, data, data ? strlen(data) : 0);
}

/* The mirror's handlers */

static char *child_name(const char *name)
{
    GString *child = g_string_new(name);
    g_string_replace(child, "%", "%25", 0);
    g_string_replace(child, "/", "%2F", 0);
    return g_string_free(child, false);
}

/* The service that a child of the root stands for, or NULL. The caller frees it. */
static char *service_name(const char *child)
{
    g_autofree char *name = g_uri_unescape_string(child, NULL);
    if (!name || !instance_check_lookup_name(name, NULL))
        return NULL;
    g_autofree char *canonical = child_name(name);
    return g_str_equal(canonical, child) ? g_steal_pointer(&name) : NULL;
}

static void on_put(const char *path, const ZkReply *reply, void *data)
{
    Rules *rules = data;
    g_autofree char *name = service_name(path);
    if (*path && !name)
        return;
    if (!name)
        rules->root_exists = true;
    if (reply->result != ZK_OK)
        put_problem(rules, name, zk_result_text(reply->result),
                    "check its ACL and " ZK_IDENTITY_KEYS);
    else if (name)
        put_data(rules, name, reply->data, reply->length);
}

static void on_reread(const ZkReply *reply, void *rules)
{
    if (reply->result == ZK_OK)
        on_put(strrchr(reply->path, '/') + 1, reply, rules);
}

void rules_reread(Rules *rules, const char *name)
{
    g_autofree char *path = rules->root ? rules_path(rules, name) : NULL;
    if (path)
        zk_get(rules->zk, path, false, on_reread, rules);
}

/* Drops what the mirror never saw, and so cannot report as removed: rules that were loaded from
 * disk or written by this host. */
static void keep_only(Rules *rules, const char *const *children, size_t count)
{
    g_clear_pointer(&rules->problem, g_free);
    g_autoptr(GHashTable) listed = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < count; i++)
        g_hash_table_add(listed, (char *)children[i]);
    g_autoptr(GPtrArray) names = rules_stored_names(rules);
    for (unsigned i = 0; i < names->len; i++) {
        g_autofree char *child = child_name(names->pdata[i]);
        if (!g_hash_table_contains(listed, child))
            put_rules(rules, names->pdata[i], NULL);
    }
}

static void on_listed(const char *path, const ZkReply *reply, void *rules)
{
    if (!*path)
        keep_only(rules, reply->children, reply->child_count);
}

static void on_removed(const char *path, G_GNUC_UNUSED bool live, void *data)
{
    Rules *rules = data;
    g_autofree char *name = service_name(path);
    if (name) {
        put_rules(rules, name, NULL);
    } else if (!*path) {
        rules->root_exists = false;
        keep_only(rules, NULL, 0);
    }
}

static void on_synced(void *data)
{
    Rules *rules = data;
    if (!rules->root_exists)
        keep_only(rules, NULL, 0);
    catalog_note_rules_read(rules->catalog);
    if (rules->known)
        return;
    rules->known = true;
    rules->version++;
    notifier_publish(rules->changes, NULL);
    notifier_publish(catalog_changes(rules->catalog), NULL);
}

static bool is_leaf(const char *path, G_GNUC_UNUSED void *data)
{
    return *path != '\0';
}

static bool wants(const char *parent, G_GNUC_UNUSED const char *child, G_GNUC_UNUSED void *data)
{
    return *parent == '\0';
}

/* The saved copy. It has no marks, which mean something only beside a fresh read of their nodes. */

static void *capture(void *owner)
{
    const Rules *rules = owner;
    g_autoptr(cJSON) json = cJSON_CreateObject();
    json_add_string(json, "source", rules->source);
    cJSON *services = cJSON_AddObjectToObject(json, "services");
    GHashTableIter all;
    g_hash_table_iter_init(&all, rules->nodes);
    for (void *name; g_hash_table_iter_next(&all, &name, NULL);) {
        const ServiceRules *service = rules_find(rules, name);
        if (service)
            cJSON_AddItemToObject(services, name, service_rules_to_json(service));
    }
    return json_print(json);
}

static bool write_file(const char *dir, void *text, GError **error)
{
    return state_file_write(dir, &format, g_bytes_new(text, strlen(text)), error);
}

static void on_saved(G_GNUC_UNUSED void *owner, void *text, G_GNUC_UNUSED const GError *error)
{
    g_free(text);
}

/* False if there is a file that cannot be used. */
static bool load(Rules *rules, const char *dir)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(cJSON) json = state_file_read_json(dir, &format, &error);
    if (!json && error_code(error) == ERROR_NOT_FOUND)
        return true;
    const cJSON *services = json_get(json, "services");
    if (!cJSON_IsObject(services) ||
        g_strcmp0(json_get_string(json, "source"), rules->source) != 0) {
        log_warning("ignoring the saved traffic rules: %s",
                    error ? error->message : "they are of another registry");
        return false;
    }
    for (const cJSON *service = services->child; service; service = service->next)
        put_rules(rules, service->string, service_rules_from_json(service, NULL));
    return true;
}

Rules *rules_new(const Config *config, Ensemble *ensemble, Catalog *catalog)
{
    static const MirrorHandlers mirror_handlers = {
        .put = on_put,
        .removed = on_removed,
        .synced = on_synced,
        .is_leaf = is_leaf,
        .listed = on_listed,
        .wants = wants,
    };
    static const StateWriterHandlers writer_handlers = {
        .name = "rules",
        .min_interval = 100,
        .capture = capture,
        .write = write_file,
        .finish = on_saved,
    };
    Rules *rules = g_new(Rules, 1);
    *rules = (Rules){
        .zk = ensemble_session(ensemble, PURPOSE_WATCHING),
        .catalog = catalog,
        .root = g_strdup(config->zookeeper.rules_root),
        .nodes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, node_free),
        .changes = notifier_new(),
        .next_end = timer_new(drop_ended, rules),
        .known = !config->zookeeper.rules_root,
    };
    if (!rules->root) {
        rules->problem = g_strdup("traffic rules are off, since their default place lies inside "
                                  "zookeeper.root; set zookeeper.rules_root");
        return rules;
    }
    rules->source = g_strconcat(config->zookeeper.chroot, rules->root, NULL);
    bool loaded = load(rules, config->state_dir);
    /* A catalog that is ready this early has a snapshot, so an earlier process has read the rules.
     */
    rules->known = catalog_is_ready(catalog);
    rules->writer = state_writer_new(config->state_dir, &writer_handlers, rules);
    if (!loaded)
        state_writer_save(rules->writer);
    rules->mirror = mirror_new(rules->zk, rules->root, &mirror_handlers, rules);
    mirror_follow(rules->mirror, "");
    return rules;
}

void rules_free(Rules *rules)
{
    if (!rules)
        return;
    g_clear_pointer(&rules->writer, state_writer_free);
    mirror_free(rules->mirror);
    notifier_free(rules->changes);
    timer_free(rules->next_end);
    g_hash_table_unref(rules->nodes);
    g_free(rules->problem);
    g_free(rules->source);
    g_free(rules->root);
    g_free(rules);
}

/* Questions */

const ServiceRules *rules_find(const Rules *rules, const char *name)
{
    const RulesNode *node = g_hash_table_lookup(rules->nodes, name);
    return node && node->rules && service_rules_any(node->rules) ? node->rules : NULL;
}

const DisableRule *rules_disabling(const Rules *rules, const Instance *instance)
{
    return service_rules_disabling(rules_find(rules, instance->name), instance);
}

uint64_t rules_version(const Rules *rules)
{
    return rules->version;
}

Notifier *rules_changes(const Rules *rules)
{
    return rules->changes;
}

bool rules_are_known(const Rules *rules)
{
    return rules->known;
}

bool rules_are_loading(const Rules *rules)
{
    const ZkStatus *status = zk_status(rules->zk);
    bool hangs = status->silent_since && loop_now() - status->silent_since > LONGEST_SILENCE_MS;
    return !rules->known && status->connected && !hangs;
}

const char *rules_problem(const Rules *rules, const char *name)
{
    const RulesNode *node = name ? g_hash_table_lookup(rules->nodes, name) : NULL;
    return node && node->problem ? node->problem : rules->problem;
}

GPtrArray *rules_stored_names(const Rules *rules)
{
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    GHashTableIter all;
    g_hash_table_iter_init(&all, rules->nodes);
    for (void *name; g_hash_table_iter_next(&all, &name, NULL);)
        g_ptr_array_add(names, g_strdup(name));
    g_ptr_array_sort(names, text_compare_elements);
    return names;
}

GPtrArray *rules_names(const Rules *rules)
{
    GPtrArray *names = rules_stored_names(rules);
    for (unsigned i = names->len; i-- > 0;) {
        const RulesNode *node = g_hash_table_lookup(rules->nodes, names->pdata[i]);
        if (!node->problem && !service_rules_any(node->rules))
            g_ptr_array_remove_index(names, i);
    }
    return names;
}

const ServiceRules *rules_stored(const Rules *rules, const char *name, bool *is_untidy)
{
    const RulesNode *node = g_hash_table_lookup(rules->nodes, name);
    if (!node || node->problem)
        return NULL;
    *is_untidy = node->has_ended_rule || service_rules_is_empty(node->rules);
    return node->rules;
}

Zk *rules_session(const Rules *rules)
{
    return rules->zk;
}

char *rules_path(const Rules *rules, const char *name)
{
    g_autofree char *child = child_name(name);
    return g_strconcat(rules->root, "/", child, NULL);
}
