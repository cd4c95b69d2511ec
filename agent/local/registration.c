/* What a service desires for its node:
 *
 *     ABSENT    it is drained or disabled, the agent is stopping, or its checks do not pass
 *     KEEP      it passes, but only on the word of the last process: its verdicts are inherited and
 *               its node has not been read yet, or its caller has not attached again. Also while
 *               the rules are not known yet
 *     PRESENT   otherwise
 *
 * A service *expires* when it has failed for its deregister_after, or when its caller has not
 * attached again in time. */
#include "registration.h"

#include "service_state.h"
#include "store.h"

#include <string.h>
#include <zkside/base/countdown.h>
#include <zkside/base/duration.h>
#include <zkside/base/text.h>

#define EXPIRY_RECHECK_MS SECONDS(1)
#define EXPIRY_RETRY_MS SECONDS(5)

struct Registration {
    RegistrationContext *context;
    char *key;
    ServiceSpec *spec;
    ServiceSource source;
    const void *caller;     /* of an attached service; NULL while it is away */
    ServiceSpec *unpatched; /* or NULL */
    char **dropped;         /* or NULL */
    const Drain *drain;     /* its own */
    Drain *host_drain;      /* as it was last told */
    char *disabled;         /* why a rule keeps it out, or NULL */

    Instance *instance; /* NULL while there is no address */
    Health *health;     /* likewise */
    bool inherited;     /* its verdicts are the last process's, and its node has not been read */
    int64_t passed_at;  /* of a heartbeat that came while there was no address; else 0 */

    InstanceNode *node;    /* NULL also if read-only, or if another key has claimed it */
    Subscription *release; /* waits for that key to give it up */

    Countdown *expiry; /* NULL unless it is on its way to expire */
    bool out_of_time;

    ServiceState state;
    LocalCounts counted; /* its part of the context's counts, as last published */
};

static void publish(const Registration *registration)
{
    registration->context->changed(registration->key, registration->context->data);
}

static const char *address_of(const RegistrationContext *context, const ServiceSpec *spec)
{
    return spec->address ? spec->address : host_address_get(context->host);
}

const char *registration_rival(const RegistrationContext *context, const ServiceSpec *spec)
{
    const char *address = address_of(context, spec);
    g_autofree char *id = address ? instance_id_for(spec->name, address, spec->port) : NULL;
    const char *claimant = id ? registrar_claimant(context->registrar, spec->name, id) : NULL;
    return g_strcmp0(claimant, spec->key) == 0 ? NULL : claimant;
}

static bool is_detached(const Registration *registration)
{
    return registration->source == SOURCE_ATTACHED && !registration->caller;
}

static const Drain *drain_of(const Registration *registration)
{
    return registration->drain ? registration->drain : registration->host_drain;
}

static bool is_passing(const Registration *registration)
{
    return registration->health && health_state(registration->health) == HEALTH_PASSING;
}

bool registration_is_withdrawn(const Registration *registration)
{
    return (!registration->node || node_status(registration->node).withdrawn) &&
           !registrar_is_removing(registration->context->registrar, registration->key);
}

/* Another agent makes a node of the same name as ours. An application that registers itself makes
 * one of another name, which only the catalog shows. */
static bool is_still_listed(const Registration *registration)
{
    const Instance *ours = registration->instance;
    if (!drain_of(registration) || !ours || !registration_is_withdrawn(registration))
        return false;
    if (registration->node && node_status(registration->node).observed == OBSERVED_FOREIGN)
        return true;
    Catalog *catalog = registration->context->catalog;
    const Service *service =
        catalog_knows(catalog, ours->name) ? catalog_find(catalog, ours->name, NULL) : NULL;
    for (size_t i = 0; service && i < service->count; i++) {
        const Instance *other = service->instances[i];
        if (other->port == ours->port && other->healthy && g_str_equal(other->host, ours->host) &&
            catalog_find_instance(catalog, other->name, other->id))
            return true;
    }
    return false;
}

static void count(Registration *registration, LocalCounts part)
{
    LocalCounts *counts = &registration->context->counts, *before = &registration->counted;
    counts->registered += part.registered - before->registered;
    counts->withdrawn += part.withdrawn - before->withdrawn;
    counts->from_callers += part.from_callers - before->from_callers;
    counts->missing += part.missing - before->missing;
    counts->still_listed += part.still_listed - before->still_listed;
    *before = part;
}

static void update_state(Registration *registration)
{
    RegistrationContext *context = registration->context;
    const StateFacts facts = {
        .key = registration->key,
        .config = context->config,
        .stopping = context->stopping,
        .drain = drain_of(registration),
        .disabled = registration->disabled,
        .shared = registration->spec->shared,
        .still_listed = is_still_listed(registration),
        .health = registration->health,
        .address_reason = host_address_reason(context->host),
        .connection = registrar_connection(context->registrar),
        .node = registration->node ? node_status(registration->node) : (NodeStatus){ 0 },
        .rival = registration->release ? registration_rival(context, registration->spec) : NULL,
        .detached = is_detached(registration),
    };
    bool changed = service_state_update(&registration->state, &facts);
    bool withdrawn = registration_is_withdrawn(registration);
    if (changed || withdrawn != registration->counted.withdrawn)
        publish(registration);
    LocalState code = registration->state.code;
    count(registration, (LocalCounts){
                            .registered = code == LOCAL_REGISTERED,
                            .withdrawn = withdrawn,
                            .from_callers = registration->source != SOURCE_FILE,
                            .missing = code != LOCAL_REGISTERED && code != LOCAL_STANDBY &&
                                       code != LOCAL_DISABLED && !facts.drain,
                            .still_listed = facts.still_listed && !facts.shared,
                        });
}

LocalService registration_view(Registration *registration)
{
    /* The reason follows each probe and each attempt to connect, which send no notice. */
    update_state(registration);
    const ServiceState *state = &registration->state;
    NodeStatus node = registration->node ? node_status(registration->node) : (NodeStatus){ 0 };
    return (LocalService){
        .spec = registration->spec,
        .instance = registration->instance,
        .health = registration->health,
        .registered = state->code == LOCAL_REGISTERED,
        .withdrawn = registration->counted.withdrawn,
        .still_listed = is_still_listed(registration),
        .patched = registration->unpatched != NULL,
        .dropped = (const char *const *)registration->dropped,
        .attached = registration->source == SOURCE_ATTACHED,
        .code = state->code,
        .state = local_state_name(state->code),
        .reason = state->reason,
        .drain = drain_of(registration),
        .path = node.path,
        .node_owner = node.owner,
        .refusal = node.refusal,
        .history = state->history,
        .history_length = state->history_length,
    };
}

/* False while it recovers, and while the agent is unable to probe it. */
static bool failed_last_probe(const Health *health)
{
    for (size_t i = 0; i < health_check_count(health); i++) {
        CheckStatus check = health_check(health, i);
        bool unprobed = check.outcome == PROBE_NOT_RUN ||
                        (check.outcome == PROBE_NONE && check.spec->kind != CHECK_TTL);
        if (!check.up && !unprobed && check.outcome != PROBE_PASSED)
            return true;
    }
    return false;
}

bool registration_is_overdue(const Registration *registration)
{
    return registration->out_of_time && registration->source == SOURCE_API &&
           failed_last_probe(registration->health);
}

static void on_expiry(void *data)
{
    Registration *registration = data;
    registration->out_of_time = true;
    bool expired = is_detached(registration) || registration_is_overdue(registration);
    /* It counts on in either case, since removing a stored registration can fail. */
    countdown_start(registration->expiry, expired ? EXPIRY_RETRY_MS : EXPIRY_RECHECK_MS);
    if (expired)
        registration->context->expired(registration, registration->context->data);
}

static void stop_expiry(Registration *registration)
{
    g_clear_pointer(&registration->expiry, countdown_free);
    registration->out_of_time = false;
}

/* How long it may go on as it is; 0 for ever. A flapping service passes its checks. */
static int64_t time_allowed(const Registration *registration)
{
    if (is_detached(registration))
        return LOCAL_ATTACH_GRACE_MS;
    HealthState state = registration->health ? health_state(registration->health) : HEALTH_PASSING;
    bool failing = state == HEALTH_STARTING || state == HEALTH_FAILING;
    bool removable =
        registration->source == SOURCE_API && !registration->context->config->read_only;
    return failing && removable ? registration->spec->deregister_after : 0;
}

static void update_expiry(Registration *registration)
{
    int64_t allowed = time_allowed(registration);
    if (allowed == 0) {
        stop_expiry(registration);
    } else if (!registration->expiry) {
        registration->expiry = countdown_new(on_expiry, registration);
        countdown_start(registration->expiry, allowed);
    }
}

/* After a restart, the last process's verdicts are enough to keep a node that is there. They are
 * too old to make one, since the agent may have been down for days: that takes a new probe. A `ttl`
 * check cannot be probed, so it is given one more period. */
static void review_inherited_verdicts(Registration *registration)
{
    Observed observed =
        registration->node ? node_status(registration->node).observed : OBSERVED_MISSING;
    if (!registration->inherited || observed == OBSERVED_UNKNOWN)
        return;
    registration->inherited = false;
    if (!is_passing(registration) || (observed != OBSERVED_MISSING && observed != OBSERVED_FOREIGN))
        return;
    for (size_t i = 0; i < health_check_count(registration->health); i++) {
        CheckStatus check = health_check(registration->health, i);
        if (check.spec->kind != CHECK_TTL && check.probed_at == 0) {
            health_restart(registration->health);
            health_heartbeat(registration->health, true, NULL);
            return;
        }
    }
}

static Desired desired_by(const Registration *registration)
{
    if (registration->context->stopping || drain_of(registration) || registration->disabled ||
        !is_passing(registration))
        return DESIRED_ABSENT;
    bool rules_unknown = !rules_are_known(registration->context->rules);
    return registration->inherited || is_detached(registration) || rules_unknown ? DESIRED_KEEP
                                                                                 : DESIRED_PRESENT;
}

void registration_refresh(Registration *registration)
{
    const Instance *instance = registration->instance;
    const DisableRule *rule =
        instance ? rules_disabling(registration->context->rules, instance) : NULL;
    text_replace(&registration->disabled, rule ? disable_rule_describe(rule) : NULL);
    review_inherited_verdicts(registration);
    if (registration->node) {
        node_expect_others(registration->node,
                           registration->spec->shared || drain_of(registration));
        node_set_desired(registration->node, desired_by(registration), registration->instance);
    }
    update_expiry(registration);
    update_state(registration);
}

static void save_for_restart(const Registration *registration)
{
    g_autoptr(cJSON) record = NULL;
    if (registration->source == SOURCE_ATTACHED) {
        record = store_service_record(registration->spec);
        if (registration->unpatched)
            cJSON_AddItemToObject(record, "unpatched",
                                  store_service_record(registration->unpatched));
    } else {
        record = cJSON_CreateObject();
        json_add_string(record, "key", registration->key);
    }
    if (registration->health)
        cJSON_AddItemToObject(record, "verdicts", health_save(registration->health));
    session_store_put(registration->context->session_store, SECTION_SERVICES, registration->key,
                      record);
}

static void on_health_changed(void *registration)
{
    save_for_restart(registration);
    registration_refresh(registration);
}

static void release_node(Registration *registration)
{
    g_clear_pointer(&registration->release, subscription_free);
    if (registration->node)
        registrar_release(registration->context->registrar, g_steal_pointer(&registration->node));
}

static void on_node_released(G_GNUC_UNUSED const char *id, void *registration)
{
    registration_configure(registration);
}

static void claim_node(Registration *registration)
{
    Registrar *registrar = registration->context->registrar;
    const Instance *instance = registration->instance;
    if (registration->node || !instance || registration->context->config->read_only)
        return;
    g_clear_pointer(&registration->release, subscription_free);
    if (registrar_claimant(registrar, instance->name, instance->id))
        registration->release =
            registrar_await_release(registrar, instance->id, on_node_released, registration);
    else
        registration->node =
            registrar_claim(registrar, registration->key, instance->name, instance->id);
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

static void set_instance(Registration *registration, const char *address)
{
    const char *zone = registration->context->config->zone;
    g_autoptr(Instance) fresh = address ? build_instance(registration->spec, address, zone) : NULL;
    const Instance *old = registration->instance;
    if (fresh && old && fresh->content_hash == old->content_hash)
        return;
    if (!fresh || !old || !g_str_equal(fresh->id, old->id))
        release_node(registration);
    g_clear_pointer(&registration->instance, instance_unref);
    registration->instance = g_steal_pointer(&fresh);
    publish(registration);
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

static void configure(Registration *registration, const cJSON *verdicts)
{
    ServiceSpec *spec = registration->spec;
    const char *address = address_of(registration->context, spec);
    set_instance(registration, address);
    if (!address) {
        g_clear_pointer(&registration->health, health_free);
    } else if (registration->health) {
        health_update(registration->health, spec, address);
    } else {
        registration->health = health_new(spec, address, verdicts, on_health_changed, registration);
        registration->inherited = verdicts != NULL;
        if (is_within_ttl(spec, registration->passed_at))
            health_heartbeat(registration->health, true, NULL);
        registration->passed_at = 0;
    }
    claim_node(registration);
    on_health_changed(registration);
}

void registration_configure(Registration *registration)
{
    configure(registration, NULL);
}

void registration_update(Registration *registration, ServiceSpec *spec, ServiceSource source,
                         const void *caller, const cJSON *verdicts)
{
    g_autoptr(ServiceSpec) old = registration->spec;
    bool same = old && source == registration->source && service_spec_equal(old, spec);
    if (old && old->deregister_after != spec->deregister_after)
        stop_expiry(registration);
    registration->spec = service_spec_ref(spec);
    if (source != registration->source) {
        g_clear_pointer(&registration->unpatched, service_spec_unref);
        g_clear_pointer(&registration->dropped, g_strfreev);
    }
    registration->source = source;
    registration->caller = caller;
    if (!same) {
        g_autofree char *warning = instance_weight_warning(spec->metadata);
        if (warning)
            log_warning("%s: %s", registration->key, warning);
        configure(registration, verdicts);
        publish(registration);
    } else if (caller) {
        registration_refresh(registration);
    }
}

void registration_await_caller(Registration *registration)
{
    registration->caller = NULL;
    registration_refresh(registration);
}

static void note_drain(Registration *registration)
{
    /* The program was probably replaced while it was drained, so its last pass proves nothing. */
    if (!drain_of(registration) && registration->health) {
        health_restart(registration->health);
        stop_expiry(registration);
    }
    on_health_changed(registration);
}

void registration_set_drain(Registration *registration, const Drain *drain)
{
    registration->drain = drain;
    note_drain(registration);
}

void registration_note_host_drain(Registration *registration)
{
    if (registration->host_drain == registration->context->host_drain)
        return;
    drain_unref(registration->host_drain);
    registration->host_drain = drain_ref(registration->context->host_drain);
    note_drain(registration);
}

void registration_set_unpatched(Registration *registration, ServiceSpec *spec)
{
    service_spec_unref(registration->unpatched);
    registration->unpatched = spec ? service_spec_ref(spec) : NULL;
    save_for_restart(registration);
}

ServiceSpec *registration_unpatched(const Registration *registration)
{
    return registration->unpatched;
}

void registration_set_dropped(Registration *registration, char **dropped)
{
    g_strfreev(registration->dropped);
    registration->dropped = dropped;
    g_autofree char *list = g_strjoinv(", ", dropped);
    if (*list)
        log_info("%s: registered again, which dropped: %s", registration->key, list);
}

bool registration_heartbeat(Registration *registration, bool passed, const char *note)
{
    if (!service_spec_has_ttl(registration->spec))
        return false;
    if (registration->health) {
        health_heartbeat(registration->health, passed, note);
        on_health_changed(registration);
    } else {
        registration->passed_at = passed ? loop_now() : 0;
    }
    return true;
}

ServiceSpec *registration_spec(const Registration *registration)
{
    return registration->spec;
}

ServiceSource registration_source(const Registration *registration)
{
    return registration->source;
}

const void *registration_caller(const Registration *registration)
{
    return registration->caller;
}

Registration *registration_new(RegistrationContext *context, const char *key, const Drain *drain)
{
    Registration *registration = g_new(Registration, 1);
    *registration = (Registration){
        .context = context,
        .key = g_strdup(key),
        .drain = drain,
        .host_drain = drain_ref(context->host_drain),
    };
    return registration;
}

static void destroy(Registration *registration)
{
    subscription_free(registration->release);
    drain_unref(registration->host_drain);
    g_clear_pointer(&registration->instance, instance_unref);
    health_free(registration->health);
    stop_expiry(registration);
    service_spec_unref(registration->spec);
    service_state_clear(&registration->state);
    service_spec_unref(registration->unpatched);
    g_strfreev(registration->dropped);
    g_free(registration->disabled);
    g_free(registration->key);
    g_free(registration);
}

void registration_remove(Registration *registration)
{
    RegistrationContext *context = registration->context;
    release_node(registration);
    count(registration, (LocalCounts){ 0 });
    session_store_put(context->session_store, SECTION_SERVICES, registration->key, NULL);
    publish(registration);
    destroy(registration);
}

void registration_free(Registration *registration)
{
    save_for_restart(registration);
    destroy(registration);
}
