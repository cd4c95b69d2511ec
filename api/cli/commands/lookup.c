/* zkside services, zkside pick */
#include <zkside/base/net.h>

#include "api/cli/command.h"
#include "api/cli/output.h"

static struct {
    char **meta, **exclude, **failed;
    char *zone, *key;
    bool healthy, uri;
} flags;

static const Option filter_options[] = {
    { "meta", "KEY=VALUE", "Only instances with this metadata", .list = &flags.meta },
    { "zone", "ZONE", "Prefer this zone; or \"local\" or \"any\"", .text = &flags.zone },
    { "exclude", "INSTANCE", "Leave out this id or host:port", .list = &flags.exclude },
    { 0 },
};

static bool add_filters(GString *target, GError **error)
{
    if (!target_add_metadata(target, flags.meta, error))
        return false;
    target_add(target, "zone", flags.zone);
    target_add_all(target, "exclude", flags.exclude);
    return true;
}

static void add_counts(Table *table, const cJSON *service)
{
    int instances = (int)json_get_integer(service, "instances", -1);
    int healthy = (int)json_get_integer(service, "healthy", 0);
    /* An agent that watches on demand knows only the names of the rest. */
    if (instances < 0) {
        table_text(table, TONE_PLAIN, NULL);
        table_text(table, TONE_PLAIN, NULL);
        return;
    }
    Tone tone = healthy < instances ? TONE_WARNING : TONE_GOOD;
    table_cell(table, TONE_PLAIN, "%d", instances);
    table_cell(table, healthy == 0 ? TONE_BAD : tone, "%d", healthy);
}

/* For what only adds to a list, which is still worth printing without it. */
static Answer *get_extra(Client *client, const char *target)
{
    g_autoptr(GError) error = NULL;
    Answer *answer = client_get(client, target, &error);
    if (!answer)
        output_warning("rules and conditions are not shown: %s", error->message);
    return answer;
}

/* Adds to the text that `notes` has under `key`, which it borrows. Takes `note`. */
static void add_note(GHashTable *notes, const char *key, char *note)
{
    g_autofree char *added = note;
    const char *earlier = g_hash_table_lookup(notes, key);
    g_hash_table_insert(notes, (char *)key,
                        earlier ? g_strjoin("; ", earlier, added, NULL) : g_strdup(added));
}

static void note_rules(GHashTable *notes, const cJSON *rules)
{
    const char *name = answer_text(rules, "name");
    const cJSON *percent = json_get(json_get(rules, "split"), "percent");
    int disabled = cJSON_GetArraySize(json_get(rules, "disabled"));
    if (percent) {
        g_autofree char *canary = answer_metadata(json_get(rules, "split"));
        add_note(notes, name, g_strdup_printf("%g%% to %s", percent->valuedouble, canary));
    }
    if (disabled > 0)
        add_note(notes, name, g_strdup_printf("%d disabling", disabled));
    if (json_get_string(rules, "problem"))
        add_note(notes, name, g_strdup("unreadable"));
}

static void print_services(Client *client, const cJSON *services)
{
    g_autoptr(Answer) rules = get_extra(client, "/v1/rules");
    g_autoptr(GHashTable) notes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    const cJSON *service = NULL;
    cJSON_ArrayForEach(service, json_get(rules ? rules->json : NULL, "services"))
        note_rules(notes, service);
    bool has_notes = g_hash_table_size(notes) > 0;

    g_autoptr(Table) table =
        table_new(has_notes ? "SERVICE\tINSTANCES\tHEALTHY\tRULES" : "SERVICE\tINSTANCES\tHEALTHY");
    cJSON_ArrayForEach(service, services) {
        table_text(table, TONE_PLAIN, json_get_string(service, "name"));
        add_counts(table, service);
        if (has_notes)
            table_text(table, TONE_WARNING,
                       g_hash_table_lookup(notes, answer_text(service, "name")));
    }
    table_print(table);
}

static char *describe_condition(const cJSON *condition)
{
    g_autofree char *name = g_strdelimit(g_strdup(answer_text(condition, "condition")), "_", ' ');
    const char *detail = answer_text(condition, "detail");
    return strstr(detail, name) ? g_strdup(detail) : g_strconcat(name, ": ", detail, NULL);
}

/* `status` may be NULL. */
static void print_instances(const cJSON *instances, const cJSON *status)
{
    g_autoptr(GHashTable) notes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    g_autoptr(GHashTable) disabled = g_hash_table_new(g_str_hash, g_str_equal);
    const cJSON *condition = NULL, *instance = NULL;
    cJSON_ArrayForEach(condition, json_get(status, "conditions")) {
        add_note(notes, answer_text(condition, "id"), describe_condition(condition));
        if (g_str_equal(answer_text(condition, "condition"), "disabled"))
            g_hash_table_add(disabled, (char *)answer_text(condition, "id"));
    }
    bool has_notes = g_hash_table_size(notes) > 0;

    g_autoptr(Table) table = table_new(has_notes ? "ADDRESS\tSTATUS\tID\tMETADATA\tNOTE"
                                                 : "ADDRESS\tSTATUS\tID\tMETADATA");
    cJSON_ArrayForEach(instance, instances) {
        const char *id = answer_text(instance, "id");
        g_autofree char *endpoint = answer_endpoint(instance);
        g_autofree char *metadata = answer_metadata(instance);
        table_cell(table, TONE_PLAIN, "%s%s", json_get_bool(instance, "secure") ? "https://" : "",
                   endpoint);
        if (g_hash_table_contains(disabled, id))
            table_text(table, TONE_BAD, "disabled");
        else if (json_get_bool(instance, "healthy"))
            table_text(table, TONE_GOOD, "up");
        else
            table_text(table, TONE_BAD, "out");
        table_text(table, TONE_FAINT, id);
        table_text(table, TONE_PLAIN, metadata);
        if (has_notes)
            table_text(table, TONE_WARNING, g_hash_table_lookup(notes, id));
    }
    table_print(table);
}

/* On standard error, so that the output stays one table. */
static void print_rules(const cJSON *status)
{
    output_flush();
    const cJSON *rule = NULL;
    cJSON_ArrayForEach(rule, json_get(status, "rules"))
        output_note("rule: %s", cJSON_GetStringValue(rule) ?: "");
    if (json_get_string(status, "rules_problem"))
        output_warning("%s", json_get_string(status, "rules_problem"));
}

static bool has_filters(void)
{
    return flags.meta || flags.zone || flags.exclude || flags.healthy;
}

static int list_services(const Invocation *invocation, GError **error)
{
    if (has_filters())
        return cli_wrong_call(error, "filters apply to the instances of one service; name it");
    g_autoptr(Answer) answer = client_get(invocation->client, "/v1/services", error);
    if (!answer)
        return EXIT_FAILURE;

    const cJSON *services = json_get(answer->json, "services");
    if (invocation->json)
        output_json(answer->json);
    else if (cJSON_GetArraySize(services) > 0)
        print_services(invocation->client, services);
    else
        output_note("the registry has no services; \"zkside status\" shows where the agent looks");
    output_staleness(answer->stale);
    return EXIT_SUCCESS;
}

static int list_instances(const Invocation *invocation, const char *name, GError **error)
{
    g_autoptr(GString) target = target_new("/v1/services/", name);
    target_add(target, "order", "id");
    /* Asking for all of them would make the agent ignore the zone. */
    target_add(target, "all", flags.healthy || flags.zone ? NULL : "true");
    if (!add_filters(target, error))
        return EXIT_WRONG_CALL;
    g_autoptr(Answer) answer = client_get(invocation->client, target->str, error);
    if (!answer)
        return EXIT_FAILURE;

    g_autoptr(GString) status_target = target_new("/v1/status/", name);
    g_autoptr(Answer) extra =
        invocation->json ? NULL : get_extra(invocation->client, status_target->str);
    const cJSON *status = extra ? extra->json : NULL;
    const cJSON *instances = json_get(answer->json, "instances");
    if (invocation->json)
        output_json(answer->json);
    else if (cJSON_GetArraySize(instances) > 0)
        print_instances(instances, status);
    else if (suggest_for_unknown_service(invocation->client, name, error))
        return EXIT_FAILURE;
    else
        output_note("%s has no %sinstances; \"zkside explain %s\" may say why", name,
                    has_filters() ? "such " : "", name);
    print_rules(status);
    output_staleness(answer->stale);
    return EXIT_SUCCESS;
}

static int run_services(const Invocation *invocation, GError **error)
{
    const char *name = invocation->arguments[0];
    return name ? list_instances(invocation, name, error) : list_services(invocation, error);
}

const Command services_command = {
    .name = "services",
    .arguments = "[NAME]",
    .summary = "List the registry's services, or the instances of one",
    .examples = "zkside services\n"
                "zkside services orders --meta version=1.10\n"
                "zkside services orders --healthy --json",
    .max_arguments = 1,
    .json = true,
    .shared_options = filter_options,
    .options =
        (const Option[]){
            { "healthy", NULL, "Only those that get traffic; --zone implies it",
              .flag = &flags.healthy },
            { 0 },
        },
    .run = run_services,
};

static int run_pick(const Invocation *invocation, GError **error)
{
    const char *name = invocation->arguments[0];
    if (flags.uri && invocation->json)
        return cli_wrong_call(error, "choose either --uri or --json");
    g_autoptr(GString) target = target_new("/v1/pick/", name);
    if (!add_filters(target, error))
        return EXIT_WRONG_CALL;
    target_add(target, "key", flags.key);
    target_add_all(target, "failed", flags.failed);

    g_autoptr(GError) failure = NULL;
    g_autoptr(Answer) answer = client_get(invocation->client, target->str, &failure);
    if (!answer) {
        if (error_code(failure) != ERROR_NO_INSTANCE ||
            !suggest_for_unknown_service(invocation->client, name, error))
            g_propagate_error(error, g_steal_pointer(&failure));
        return EXIT_FAILURE;
    }

    g_autofree char *endpoint = answer_endpoint(answer->json);
    if (invocation->json)
        output_json(answer->json);
    else
        output_line(TONE_PLAIN, "%s", flags.uri ? answer_text(answer->json, "uri") : endpoint);
    output_staleness(answer->stale);
    return EXIT_SUCCESS;
}

const Command pick_command = {
    .name = "pick",
    .arguments = "NAME",
    .summary = "Print the host:port of one healthy instance",
    .description = "Picks take turns, by weight. With no instance to give, it prints nothing on "
                   "standard output and exits 1.",
    .examples = "curl \"$(zkside pick orders --uri)/orders/7\"\n"
                "zkside pick orders --meta version=1.10 --key customer-42\n"
                "zkside pick orders --failed 192.0.2.7:8080",
    .min_arguments = 1,
    .max_arguments = 1,
    .json = true,
    .shared_options = filter_options,
    .options =
        (const Option[]){
            { "failed", "INSTANCE", "As --exclude, and have the agent probe it",
              .list = &flags.failed },
            { "key", "KEY", "Always the same instance for this key, on every host",
              .text = &flags.key },
            { "uri", NULL, "Print the URI, with its scheme", .flag = &flags.uri },
            { 0 },
        },
    .run = run_pick,
};
