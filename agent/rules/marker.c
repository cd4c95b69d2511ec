/* Carries out what marks.h decides. Every agent that may write does so for every service, so that
 * nothing depends on the host that gave the order. Each waits a random moment first, and by then
 * another has usually done the work.
 *
 * A *round* reads a service's rules and a batch of its instances afresh, and then writes them all
 * in one transaction, with the versions that it read. So a status and its mark cannot part, and of
 * two agents that try at once only one succeeds. A round also drops rules that have ended, and
 * deletes a node that has nothing left.
 *
 * If someone deletes or overwrites a node by hand, its marks are *orphans*: only the agents' memory
 * has them. Once no instance is disabled, rounds restore their statuses, and write no rules. */
#include "marks.h"
#include "nodes.h"

#include <zkside/base/duration.h>

#define MIN_DELAY_MS 100
#define MAX_DELAY_MS 600
#define BATCH_NODES (ZK_MAX_SETS - 1)
#define BATCH_BYTES (256 * 1024)
/* Stands for the rules' own node among the ids that are given up on. */
#define RULES_NODE ""

/* The work on one service that has disabled instances or marks. */
typedef struct {
    StatusMarker *marker;
    char *name;
    Subscription *keeps_watched; /* for a catalog that watches on demand */
    Timer *timer;
    /* Ids that cannot be read, written or marked. They are tried again when the rules change. */
    GHashTable *given_up;
    Index index;     /* of the rules for which those were given up */
    bool one_by_one; /* a batch was refused, and only single writes can tell for which node */
    bool hurries;
    GHashTable *marks; /* the last that were seen in the rules' node; or NULL */

    /* The round under way. */
    GPtrArray *ids;      /* NULL between rounds */
    unsigned replies;    /* for `ids`, so far */
    ServiceRules *rules; /* as read, and then as changed; NULL if the round has failed */
    ZkStat stat;         /* of the rules' node */
    GArray *sets;        /* ZkSet */
    unsigned statuses;   /* how many of them are of instances */
    size_t bytes;
    bool changed, goes_on, of_orphans;
} MarkedService;

struct StatusMarker {
    Rules *rules;
    Catalog *catalog;
    char *root;
    Subscription *changes;
    GHashTable *services; /* MarkedService by name */
    LogLimit log_limit;
};

static void set_clear(void *data)
{
    ZkSet *set = data;
    g_free(set->path);
    g_free(set->text);
}

static void service_free(void *data)
{
    MarkedService *service = data;
    subscription_free(service->keeps_watched);
    timer_free(service->timer);
    g_hash_table_unref(service->given_up);
    g_clear_pointer(&service->marks, g_hash_table_unref);
    g_clear_pointer(&service->ids, g_ptr_array_unref);
    service_rules_free(service->rules);
    g_array_unref(service->sets);
    g_free(service->name);
    g_free(service);
}

/* What is due, going by memory alone */

static void add_if_due(const MarkedService *service, const ServiceRules *rules, const char *id,
                       const Instance *instance, GPtrArray *ids)
{
    if (ids->len < (service->one_by_one ? 1 : BATCH_NODES) &&
        !g_hash_table_contains(service->given_up, id) && marks_is_due(rules, id, instance))
        g_ptr_array_add(ids, g_strdup(id));
}

/* The ids for the next round, which may be none; NULL if no round is needed. */
static GPtrArray *find_due(const MarkedService *service)
{
    Catalog *catalog = service->marker->catalog;
    bool is_untidy = false;
    const ServiceRules *rules = rules_stored(service->marker->rules, service->name, &is_untidy);
    const Service *listed = rules ? catalog_find(catalog, service->name, NULL) : NULL;
    g_autoptr(GPtrArray) ids = g_ptr_array_new_with_free_func(g_free);
    if (listed) {
        GHashTableIter marks;
        g_hash_table_iter_init(&marks, rules->marks);
        for (void *id; g_hash_table_iter_next(&marks, &id, NULL);)
            add_if_due(service, rules, id, catalog_find_instance(catalog, service->name, id), ids);
        for (size_t i = 0; i < listed->count; i++) {
            const char *id = listed->instances[i]->id;
            if (!g_hash_table_contains(rules->marks, id) &&
                catalog_find_instance(catalog, service->name, id))
                add_if_due(service, rules, id, listed->instances[i], ids);
        }
    }
    bool tidies = is_untidy && !g_hash_table_contains(service->given_up, RULES_NODE);
    return ids->len > 0 || tidies ? g_steal_pointer(&ids) : NULL;
}

static void schedule(MarkedService *service)
{
    timer_ensure(service->timer,
                 service->hurries ? 0 : g_random_int_range(MIN_DELAY_MS, MAX_DELAY_MS));
}

/* A round */

static void end_round(MarkedService *service)
{
    g_clear_pointer(&service->ids, g_ptr_array_unref);
    g_clear_pointer(&service->rules, service_rules_free);
    g_array_set_size(service->sets, 0);
    if (service->goes_on)
        schedule(service);
}

static void give_up(MarkedService *service, const char *id, const char *cause)
{
    LogLimit *limit = &service->marker->log_limit;
    if (*id)
        log_limited(
            limit, LOG_LEVEL_WARNING,
            "cannot change the status of %s/%s, so Java callers do not follow its rules: %s",
            service->name, id, cause);
    else
        log_limited(limit, LOG_LEVEL_INFO, "cannot tidy the rules of %s: %s", service->name, cause);
    g_hash_table_add(service->given_up, g_strdup(id));
    service->goes_on = true;
}

/* For what may work later: no answer, or another agent was first. */
static void try_again(MarkedService *service)
{
    g_clear_pointer(&service->rules, service_rules_free);
    service->hurries = false;
    service->goes_on = true;
}

static void on_written(const ZkReply *reply, void *data)
{
    MarkedService *service = data;
    ZkResult result = reply->result;
    if (result == ZK_CLOSED)
        return;
    service->goes_on = true;
    if (result == ZK_OK) {
        service->hurries = true;
        if (service->statuses > 0)
            log_limited(&service->marker->log_limit, LOG_LEVEL_INFO,
                        "changed the status of %u Spring instance%s of %s to follow its rules",
                        service->statuses, text_plural(service->statuses), service->name);
    } else if (zk_result_is_unanswered(result) || result == ZK_BAD_VERSION ||
               result == ZK_NO_NODE) {
        try_again(service);
    } else if (service->ids->len > 1) {
        service->one_by_one = true;
    } else {
        give_up(service, service->ids->len ? service->ids->pdata[0] : RULES_NODE,
                zk_result_text(result));
    }
    end_round(service);
}

static void write_round(MarkedService *service)
{
    const Rules *rules = service->marker->rules;
    if (!service->rules || (service->of_orphans ? service->sets->len == 0 : !service->changed)) {
        service->goes_on = service->goes_on || service->of_orphans;
        end_round(service);
        return;
    }
    g_autofree char *path = rules_path(rules, service->name);
    bool is_empty = service_rules_is_empty(service->rules);
    service->statuses = service->sets->len;
    if (is_empty && service->sets->len == 0 && service->stat.child_count == 0) {
        zk_delete(rules_session(rules), path, service->stat.version, on_written, service);
        return;
    }
    /* A node with children is the root of a nested registry's rules, and can only be emptied. */
    bool stays = is_empty && service->stat.child_count > 0;
    if (!service->of_orphans) {
        ZkSet set = { g_steal_pointer(&path),
                      stays ? g_strdup("") : service_rules_print(service->rules),
                      service->stat.version };
        g_array_append_val(service->sets, set);
    }
    zk_set_all(rules_session(rules), (ZkSet *)(void *)service->sets->data, service->sets->len,
               on_written, service);
}

static void decide(MarkedService *service, const char *id, const ZkReply *reply)
{
    char *new_data;
    MarkOutcome outcome = marks_decide(service->rules, service->name, id, reply, &new_data);
    if (outcome == MARK_IMPOSSIBLE)
        give_up(service, id, "its node is not Spring's");
    if (outcome == MARK_CHANGED)
        service->changed = true;
    if (service->of_orphans && !new_data)
        g_hash_table_add(service->given_up, g_strdup(id)); /* its status is another's */
    if (new_data) {
        ZkSet set = { g_strdup(reply->path), new_data, reply->stat.version };
        g_array_append_val(service->sets, set);
        service->bytes += reply->length;
    }
}

static void on_instance_read(const ZkReply *reply, void *data)
{
    MarkedService *service = data;
    if (reply->result == ZK_CLOSED)
        return;
    const char *id = service->ids->pdata[service->replies++];
    if (zk_result_is_unanswered(reply->result))
        try_again(service);
    else if (reply->result != ZK_OK && reply->result != ZK_NO_NODE)
        give_up(service, id, zk_result_text(reply->result));
    else if (service->rules && service->bytes < BATCH_BYTES)
        decide(service, id, reply);
    if (service->replies == service->ids->len)
        write_round(service);
}

static void on_rules_read(const ZkReply *reply, void *data)
{
    MarkedService *service = data;
    if (reply->result == ZK_CLOSED)
        return;
    if (zk_result_is_unanswered(reply->result))
        try_again(service);
    if (reply->result == ZK_OK && reply->length > 0)
        service->rules = service_rules_parse(reply->data, reply->length, NULL);
    service->stat = reply->stat;
    service->changed =
        service->rules && (service_rules_drop_ended(service->rules, loop_epoch_now()) ||
                           service_rules_is_empty(service->rules));
    if (service->ids->len == 0)
        write_round(service);
}

/* Following the catalog and the rules */

static bool has_work_in_store(const StatusMarker *marker, const char *name)
{
    bool is_untidy = false;
    const ServiceRules *rules = rules_stored(marker->rules, name, &is_untidy);
    return rules && (is_untidy || rules->disabled->len > 0 || g_hash_table_size(rules->marks) > 0);
}

static gboolean has_departed(void *id, G_GNUC_UNUSED void *value, void *data)
{
    const MarkedService *service = data;
    bool is_untidy;
    const ServiceRules *rules = rules_stored(service->marker->rules, service->name, &is_untidy);
    return !g_str_equal(id, RULES_NODE) && !g_hash_table_contains(rules->marks, id) &&
           !catalog_find_instance(service->marker->catalog, service->name, id);
}

static void read_instances(MarkedService *service)
{
    const StatusMarker *marker = service->marker;
    service->replies = 0;
    service->bytes = 0;
    service->goes_on = false;
    for (unsigned i = 0; i < service->ids->len; i++) {
        g_autofree char *node =
            g_strjoin("/", marker->root, service->name, service->ids->pdata[i], NULL);
        zk_get(rules_session(marker->rules), node, false, on_instance_read, service);
    }
}

/* False if there are none left. Mostly there were none: this agent only missed the write that
 * dropped its marks, just before the node went. */
static bool restore_orphans(MarkedService *service)
{
    Catalog *catalog = service->marker->catalog;
    if (!service->marks || rules_problem(service->marker->rules, service->name))
        return false;
    if (catalog_staleness(catalog, NULL) >= 0)
        return true;
    g_autoptr(ServiceRules) orphans = service_rules_new();
    g_autoptr(GPtrArray) ids = g_ptr_array_new_with_free_func(g_free);
    GHashTableIter marks;
    g_hash_table_iter_init(&marks, service->marks);
    for (void *id, *mark; g_hash_table_iter_next(&marks, &id, &mark);) {
        const Instance *instance = catalog_find_instance(catalog, service->name, id);
        if (instance && !instance->healthy) {
            service_rules_add_mark(orphans, mark);
            add_if_due(service, orphans, id, instance, ids);
        }
    }
    if (ids->len == 0)
        return false;
    service->ids = g_steal_pointer(&ids);
    service->rules = g_steal_pointer(&orphans);
    read_instances(service);
    return true;
}

static void start_round(void *data)
{
    MarkedService *service = data;
    StatusMarker *marker = service->marker;
    if (service->ids) {
        service->goes_on = true;
        return;
    }
    service->of_orphans = !has_work_in_store(marker, service->name);
    if (service->of_orphans) {
        if (!restore_orphans(service))
            g_hash_table_remove(marker->services, service->name);
        return;
    }
    Index index = service_rules_index(rules_find(marker->rules, service->name));
    if (!g_str_equal(index.text, service->index.text)) {
        g_hash_table_remove_all(service->given_up);
        service->one_by_one = false;
        service->index = index;
    }
    g_hash_table_foreach_remove(service->given_up, has_departed, service);

    /* Turning fresh again is published, which brings this back. */
    bool is_fresh = catalog_staleness(marker->catalog, NULL) < 0;
    service->ids = is_fresh ? find_due(service) : NULL;
    if (!service->ids) {
        service->hurries = false;
        return;
    }
    g_autofree char *path = rules_path(marker->rules, service->name);
    zk_get(rules_session(marker->rules), path, false, on_rules_read, service);
    read_instances(service);
}

static void ignore_notice(G_GNUC_UNUSED const char *topic, G_GNUC_UNUSED void *data)
{
}

/* NULL if there is nothing to look after in this service. */
static MarkedService *look_after(StatusMarker *marker, const char *name)
{
    MarkedService *service = g_hash_table_lookup(marker->services, name);
    if (!service && has_work_in_store(marker, name)) {
        service = g_new(MarkedService, 1);
        *service = (MarkedService){
            .marker = marker,
            .name = g_strdup(name),
            .keeps_watched =
                notifier_subscribe(catalog_changes(marker->catalog), name, ignore_notice, NULL),
            .timer = timer_new(start_round, service),
            .given_up = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
            .sets = g_array_new(false, false, sizeof(ZkSet)),
        };
        g_array_set_clear_func(service->sets, set_clear);
        g_hash_table_insert(marker->services, service->name, service);
    }
    if (!service)
        return NULL;
    bool is_untidy;
    const ServiceRules *rules = rules_stored(marker->rules, name, &is_untidy);
    if (rules && g_hash_table_size(rules->marks) > 0) {
        g_clear_pointer(&service->marks, g_hash_table_unref);
        service->marks = g_hash_table_ref(rules->marks);
    }
    schedule(service);
    return service;
}

static void on_change(const char *name, void *data)
{
    StatusMarker *marker = data;
    if (name) {
        look_after(marker, name);
        return;
    }
    g_autoptr(GPtrArray) names = rules_stored_names(marker->rules);
    for (unsigned i = 0; i < names->len; i++)
        look_after(marker, names->pdata[i]);
    GHashTableIter all;
    g_hash_table_iter_init(&all, marker->services);
    for (void *service; g_hash_table_iter_next(&all, NULL, &service);)
        schedule(service);
}

StatusMarker *status_marker_new(const Config *config, Rules *rules, Catalog *catalog)
{
    StatusMarker *marker = g_new(StatusMarker, 1);
    *marker = (StatusMarker){
        .rules = rules,
        .catalog = catalog,
        .root = g_strdup(config->zookeeper.root),
        .changes = notifier_subscribe(catalog_changes(catalog), NULL, on_change, marker),
        .services = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, service_free),
    };
    return marker;
}

void status_marker_free(StatusMarker *marker)
{
    if (!marker)
        return;
    subscription_free(marker->changes);
    g_hash_table_unref(marker->services);
    g_free(marker->root);
    g_free(marker);
}

void status_marker_hurry(StatusMarker *marker, const char *name)
{
    MarkedService *service = look_after(marker, name);
    if (!service)
        return;
    service->hurries = true;
    g_hash_table_remove_all(service->given_up);
    timer_start(service->timer, 0);
}

bool status_marker_is_busy(const StatusMarker *marker, const char *name)
{
    const MarkedService *service = marker ? g_hash_table_lookup(marker->services, name) : NULL;
    g_autoptr(GPtrArray) ids = service ? find_due(service) : NULL;
    return ids != NULL;
}
