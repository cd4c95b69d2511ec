#include "member.h"

#include "changes.h"
#include "member_state.h"
#include "store.h"

#include <string.h>
#include <zkside/base/duration.h>
#include <zkside/base/error.h>

#define LATE_MS 250
#define EXPIRY_RETRY_MS SECONDS(5)

static const char *address_of(const LocalServices *local, const ServiceSpec *spec)
{
    return spec->address ? spec->address : host_address_get(local->host);
}

const char *member_rival(const LocalServices *local, const ServiceSpec *spec)
{
    const char *address = address_of(local, spec);
    g_autofree char *id = address ? instance_id_for(spec->name, address, spec->port) : NULL;
    const char *claimant = id ? writer_claimant(local->writer, spec->name, id) : NULL;
    return g_strcmp0(claimant, spec->key) == 0 ? NULL : claimant;
}

/* The instance as a catalog will read it back, so that the two can be compared. */
static Instance *build_instance(const ServiceSpec *spec, const char *address, const char *zone)
{
    g_autoptr(GPtrArray) metadata = g_ptr_array_new();
    for (char **pair = spec->metadata; pair && pair[0]; pair += 2) {
        g_ptr_array_add(metadata, pair[0]);
        g_ptr_array_add(metadata, pair[1]);
        if (g_str_equal(pair[0], "zone"))
            zone = NULL;
    }
    if (zone) {
        g_ptr_array_add(metadata, "zone");
        g_ptr_array_add(metadata, (char *)zone);
    }
    g_ptr_array_add(metadata, NULL);

    g_autofree char *id = instance_id_for(spec->name, address, spec->port);
    g_autoptr(Instance) written = instance_new(&(InstanceFields){
        .id = id,
        .name = spec->name,
        .host = address,
        .port = spec->port,
        .secure = spec->secure,
        .healthy = true,
        .metadata = (const char *const *)metadata->pdata,
    });
    g_autofree char *data = instance_to_spring(written, 0);
    Instance *read = instance_parse(spec->name, id, data, strlen(data), NULL);
    return read ? read : g_steal_pointer(&written);
}

static void hand_over(const Member *member)
{
    g_autoptr(cJSON) record = NULL;
    if (member->source == SOURCE_ATTACHED) {
        record = store_service_record(member->spec);
    } else {
        record = cJSON_CreateObject();
        json_add_string(record, "key", member->key);
    }
    if (member->health)
        cJSON_AddItemToObject(record, "verdicts", health_save(member->health));
    session_store_put(member->local->session_store, SECTION_SERVICES, member->key, record);
}

static void on_health_changed(void *data)
{
    hand_over(data);
    member_refresh(data);
}

static bool is_passing(const Member *member)
{
    return member->health && health_state(member->health) == HEALTH_PASSING;
}

/* An inherited pass keeps a node in place, but is too old to make one with: the agent may have
 * been down for days. A TTL cannot be probed, so it gets one period's credit. */
static void settle_inheritance(Member *member)
{
    Sight sight = member->node ? writer_node_status(member->node).sight : SIGHT_MISSING;
    if (!member->inherited || sight == SIGHT_UNKNOWN)
        return;
    member->inherited = false;
    if (!is_passing(member) || (sight != SIGHT_MISSING && sight != SIGHT_FOREIGN))
        return;
    for (size_t i = 0; i < health_check_count(member->health); i++) {
        CheckStatus check = health_check(member->health, i);
        if (check.spec->kind != CHECK_TTL && check.probed_at == 0) {
            health_restart(member->health);
            health_heartbeat(member->health, true, NULL);
            return;
        }
    }
}

static Wish wish_of(const Member *member)
{
    const LocalServices *local = member->local;
    if (local->stopping || g_hash_table_contains(local->drains, member->key) || !is_passing(member))
        return WISH_ABSENT;
    bool holder_away = member->source == SOURCE_ATTACHED && !member->holder;
    return member->inherited || holder_away ? WISH_KEEP : WISH_PRESENT;
}

static void on_catalog_changed(G_GNUC_UNUSED const char *name, void *data)
{
    member_refresh(data);
}

/* Listens to the catalog only until it shows the node: a service may have many members here. */
static void follow_catalog(Member *member, bool in_place)
{
    Catalog *catalog = member->local->catalog;
    const Instance *ours = member->instance;
    if (in_place && !member->shown) {
        const Instance *seen = catalog_find_instance(catalog, ours->name, ours->id);
        member->shown = seen && seen->content_hash == ours->content_hash;
    }
    member->shown &= in_place;
    if (!in_place || member->shown)
        g_clear_pointer(&member->catalog_watch, subscription_free);
    else if (!member->catalog_watch)
        member->catalog_watch =
            notifier_subscribe(catalog_changes(catalog), ours->name, on_catalog_changed, member);
}

/* When it will have failed for its deregister_after; 0 if that is not counting. */
static int64_t deadline_of(const Member *member)
{
    if (member->source != SOURCE_API || member->spec->deregister_after == 0 ||
        member->failing_since == 0 || member->local->config->read_only)
        return 0;
    return member->failing_since + member->spec->deregister_after;
}

/* False while it recovers, and while the agent is unable to probe it. */
static bool failed_last_probe(const Member *member)
{
    for (size_t i = 0; i < health_check_count(member->health); i++) {
        CheckStatus check = health_check(member->health, i);
        bool unprobed = check.outcome == PROBE_NOT_RUN ||
                        (check.outcome == PROBE_NONE && check.spec->kind != CHECK_TTL);
        if (!check.up && !unprobed && check.outcome != PROBE_PASSED)
            return true;
    }
    return false;
}

bool member_is_overdue(const Member *member)
{
    int64_t deadline = deadline_of(member);
    return deadline != 0 && loop_now() >= deadline && failed_last_probe(member);
}

static void expire_at(Member *member, int64_t time)
{
    member->expires_at = MAX(time, loop_now());
    timer_start_at(member->expiry, member->expires_at);
}

static void follow_deadline(Member *member)
{
    HealthState state = member->health ? health_state(member->health) : HEALTH_PASSING;
    if (state != HEALTH_STARTING && state != HEALTH_FAILING)
        member->failing_since = 0;
    else if (member->failing_since == 0)
        member->failing_since = loop_now();
    if (member->source == SOURCE_ATTACHED)
        return;
    int64_t deadline = deadline_of(member);
    if (deadline == 0)
        timer_stop(member->expiry);
    else
        expire_at(member, MAX(deadline, member->deferred_until));
}

static void on_expiry(void *data)
{
    Member *member = data;
    /* A timer this late means that the agent was paused. What came meanwhile is yet to be read. */
    bool late = loop_now() - member->expires_at > LATE_MS;
    if (member->source == SOURCE_ATTACHED && !late) {
        log_info("%s: removed, since its caller did not attach again", member->key);
        member_remove(member);
        return;
    }
    bool overdue = !late && member_is_overdue(member);
    member->deferred_until = loop_now() + (late || overdue ? EXPIRY_RETRY_MS : SECONDS(1));
    expire_at(member, member->deferred_until);
    if (overdue)
        changes_expire(member->local->changes, member->key);
}

void member_refresh(Member *member)
{
    settle_inheritance(member);
    Wish wish = wish_of(member);
    if (member->node)
        writer_want(member->node, wish, member->instance);
    follow_catalog(member, member->node && wish != WISH_ABSENT &&
                               writer_node_status(member->node).sight == SIGHT_RIGHT);
    follow_deadline(member);
    member_state_update(member);
}

static void release_node(Member *member)
{
    LocalServices *local = member->local;
    g_clear_pointer(&member->catalog_watch, subscription_free);
    g_hash_table_remove(local->doubles, member);
    if (!member->node)
        return;
    writer_release(g_steal_pointer(&member->node));
    timer_ensure(local->doubles_timer, 0);
}

static void claim_node(Member *member)
{
    LocalServices *local = member->local;
    if (member->node || !member->instance || local->config->read_only)
        return;
    if (member_rival(local, member->spec)) {
        g_hash_table_add(local->doubles, member);
        return;
    }
    g_hash_table_remove(local->doubles, member);
    member->node =
        writer_claim(local->writer, member->key, member->instance->name, member->instance->id);
}

static void set_instance(Member *member, const char *address)
{
    g_autoptr(Instance) fresh =
        address ? build_instance(member->spec, address, member->local->config->zone) : NULL;
    const Instance *old = member->instance;
    if (fresh && old && fresh->content_hash == old->content_hash)
        return;
    if (!fresh || !old || !g_str_equal(fresh->id, old->id))
        release_node(member);
    g_clear_pointer(&member->instance, instance_unref);
    member->instance = g_steal_pointer(&fresh);
    member->shown = false;
    local_publish(member->local, member->key);
}

static bool is_within_ttl(const ServiceSpec *spec, int64_t heartbeat_at)
{
    for (unsigned i = 0; i < spec->checks->len; i++) {
        const CheckSpec *check = spec->checks->pdata[i];
        if (check->kind == CHECK_TTL && loop_now() - heartbeat_at >= check->ttl)
            return false;
    }
    return heartbeat_at != 0;
}

static void configure(Member *member, const cJSON *verdicts)
{
    const char *address = address_of(member->local, member->spec);
    set_instance(member, address);
    if (!address) {
        g_clear_pointer(&member->health, health_free);
    } else if (member->health) {
        health_update(member->health, member->spec, address);
    } else {
        member->health = health_new(member->spec, address, verdicts, on_health_changed, member);
        member->inherited = verdicts != NULL;
        if (is_within_ttl(member->spec, member->passed_at))
            health_heartbeat(member->health, true, NULL);
        member->passed_at = 0;
    }
    claim_node(member);
    hand_over(member);
    member_refresh(member);
}

void member_configure(Member *member)
{
    configure(member, NULL);
}

Member *member_find(const LocalServices *local, const char *key, GError **error)
{
    Member *member = g_hash_table_lookup(local->members, key);
    if (!member)
        error_set(error, ERROR_UNKNOWN_SERVICE,
                  "this host has no service with the key \"%s\"; register it, or see /v1/local "
                  "for the keys",
                  key);
    return member;
}

Member *member_new(LocalServices *local, const char *key)
{
    Member *member = g_new(Member, 1);
    *member = (Member){
        .local = local,
        .key = g_strdup(key),
        .expiry = timer_new(on_expiry, member),
        .state = LOCAL_STATE_COUNT,
        .logged = LOCAL_STATE_COUNT,
    };
    g_hash_table_insert(local->members, member->key, member);
    return member;
}

static void index_name(const Member *member)
{
    GHashTable *keys = g_hash_table_lookup(member->local->named, member->spec->name);
    if (!keys) {
        keys = g_hash_table_new(g_str_hash, g_str_equal);
        g_hash_table_insert(member->local->named, g_strdup(member->spec->name), keys);
    }
    g_hash_table_add(keys, member->key);
}

static void unindex_name(const Member *member)
{
    GHashTable *keys = g_hash_table_lookup(member->local->named, member->spec->name);
    g_hash_table_remove(keys, member->key);
    if (g_hash_table_size(keys) == 0)
        g_hash_table_remove(member->local->named, member->spec->name);
}

Member *member_put(LocalServices *local, ServiceSpec *spec, Source source, const cJSON *verdicts)
{
    Member *member = g_hash_table_lookup(local->members, spec->key);
    if (!member)
        member = member_new(local, spec->key);
    g_autoptr(ServiceSpec) old = member->spec;
    bool same = old && source == member->source && service_spec_equal(old, spec);
    if (old)
        unindex_name(member);
    member->spec = service_spec_ref(spec);
    index_name(member);
    member->source = source;
    if (same)
        return member;
    if (source != SOURCE_ATTACHED)
        member->holder = NULL;
    if (!g_hash_table_contains(local->drains, spec->key) &&
        store_is_unreadable(local->store, STORE_DRAIN, spec->key)) {
        Drain *drain =
            drain_new(spec->key, spec->name,
                      "its stored drain cannot be read; see \"zkside status\"", loop_epoch_now());
        g_hash_table_replace(local->drains, drain->key, drain);
    }
    configure(member, verdicts);
    local_publish(local, member->key);
    return member;
}

void member_await_holder(Member *member)
{
    member->holder = NULL;
    expire_at(member, loop_now() + LOCAL_ATTACH_GRACE_MS);
    member_refresh(member);
}

bool member_heartbeat(Member *member, bool passed, const char *note)
{
    bool has_ttl = service_spec_has_ttl(member->spec);
    if (has_ttl && member->health) {
        health_heartbeat(member->health, passed, note);
        on_health_changed(member);
    } else if (has_ttl) {
        member->passed_at = passed ? loop_now() : 0;
    }
    return has_ttl;
}

static void destroy(Member *member)
{
    g_clear_pointer(&member->catalog_watch, subscription_free);
    g_clear_pointer(&member->instance, instance_unref);
    health_free(member->health);
    timer_free(member->expiry);
    service_spec_unref(member->spec);
    for (size_t i = 0; i < member->history_length; i++)
        g_free(member->history[i].reason);
    g_free(member->reason);
    g_free(member->key);
    g_free(member);
}

void member_remove(Member *member)
{
    LocalServices *local = member->local;
    release_node(member);
    local->registered -= member->state == LOCAL_REGISTERED;
    session_store_put(local->session_store, SECTION_SERVICES, member->key, NULL);
    local_publish(local, member->key);
    unindex_name(member);
    g_hash_table_remove(local->members, member->key);
    destroy(member);
}

void member_free(Member *member)
{
    hand_over(member);
    destroy(member);
}
