/* zkside disable, enable, split and rules. A change reads the service's rules, edits the JSON and
 * sends it back with If-Match. If another operator was first, it does so again on top of theirs. */
#include <zkside/base/duration.h>
#include <zkside/base/loop.h>
#include <zkside/base/net.h>
#include <zkside/base/text.h>
#include <zkside/instance.h>

#include "api/cli/command.h"
#include "api/cli/output.h"

#define MAX_TRIES 50
#define SETTLE_MS SECONDS(2)
#define SETTLE_POLL_MS 20

static struct {
    char **metadata, *reason;
    bool force, all, clear;
    int64_t duration;
} flags = { .duration = -1 };

/* Showing rules */

/* "k=v k=v", an endpoint or an id. The caller frees it. */
static char *describe_target(const cJSON *rule)
{
    if (json_get(rule, "metadata"))
        return answer_metadata(rule);
    return g_strdup(answer_text(rule, json_get(rule, "endpoint") ? "endpoint" : "id"));
}

static void add_row(Table *table, const char *name, const cJSON *rule)
{
    g_autofree char *target = describe_target(rule);
    g_autofree char *since = answer_time(rule, "since"), *until = answer_time(rule, "until");
    const cJSON *percent = json_get(rule, "percent");
    table_text(table, TONE_PLAIN, name);
    if (percent)
        table_cell(table, TONE_PLAIN, "split %g%%", percent->valuedouble);
    else
        table_text(table, TONE_WARNING, "disabled");
    table_text(table, TONE_PLAIN, target);
    table_text(table, TONE_PLAIN, answer_text(rule, "by"));
    table_text(table, TONE_PLAIN, since);
    table_text(table, TONE_PLAIN, until);
    table_text(table, TONE_PLAIN, answer_text(rule, "reason"));
}

static void note_who_ignores_splits(void)
{
    output_note("picks and proxied requests follow a split. Spring's and other Java callers do "
                "not, nor do DNS answers (A records, SRV) and lists: those spread over all "
                "instances");
}

/* `services` is the first of a list of services' rules, which may be NULL or stand alone. */
static void print_rules(const cJSON *services, const char *problem)
{
    g_autoptr(Table) table = table_new("SERVICE\tRULE\tINSTANCES\tBY\tSINCE\tUNTIL\tREASON");
    bool any_disabled = false, any_split = false;
    if (problem)
        output_warning("%s", problem);
    for (const cJSON *service = services; service; service = service->next) {
        const char *name = answer_text(service, "name");
        const char *own_problem = json_get_string(service, "problem");
        if (own_problem && g_strcmp0(own_problem, problem) != 0)
            output_warning("%s", own_problem);
        const cJSON *disabled = json_get(service, "disabled"), *rule = NULL;
        cJSON_ArrayForEach(rule, disabled) {
            add_row(table, name, rule);
            any_disabled = true;
        }
        if (cJSON_IsObject(json_get(service, "split"))) {
            add_row(table, name, json_get(service, "split"));
            any_split = true;
        }
    }
    if (any_disabled || any_split)
        table_print(table);
    else
        output_line(TONE_FAINT, "No rules are in force.");
    if (any_split)
        note_who_ignores_splits();
}

static int run_rules(const Invocation *invocation, GError **error)
{
    const char *name = invocation->arguments[0];
    g_autoptr(GString) target = target_new(name ? "/v1/rules/" : "/v1/rules", name);
    g_autoptr(Answer) answer = client_get(invocation->client, target->str, error);
    if (!answer || (name && suggest_for_unknown_service(invocation->client, name, error)))
        return EXIT_FAILURE;
    output_staleness(answer->stale);
    if (invocation->json)
        output_json(answer->json);
    else
        print_rules(name ? answer->json : cJSON_GetArrayItem(json_get(answer->json, "services"), 0),
                    json_get_string(answer->json, "problem"));
    return EXIT_SUCCESS;
}

/* Changing rules */

/* Edits `rules`, as read from the agent. `rule` is the one that the command line describes. */
typedef bool (*RulesChange)(const Invocation *invocation, cJSON *rules, const cJSON *rule,
                            GError **error);

static Answer *change_rules(const Invocation *invocation, RulesChange change, const cJSON *rule,
                            GError **error)
{
    g_autoptr(GString) source = target_new("/v1/rules/", invocation->arguments[0]);
    g_autoptr(GString) target = g_string_new(source->str);
    target_add(target, "force", flags.force ? "true" : NULL);
    for (int tries = 1;; tries++) {
        g_autoptr(Answer) read = client_get(invocation->client, source->str, error);
        if (!read || !change(invocation, read->json, rule, error))
            return NULL;
        g_autofree char *body = json_print(read->json);
        g_autofree char *condition = g_strconcat("If-Match: ", read->etag, NULL);
        Call put = { .method = "PUT", .target = target->str, .body = body, .header = condition };
        Answer *answer = client_call(invocation->client, &put, error);
        if (answer || error_code(*error) != ERROR_VERSION_MISMATCH || tries == MAX_TRIES)
            return answer;
        g_clear_error(error);
        g_usleep((gulong)g_random_int_range(0, 5 * tries) * G_TIME_SPAN_MILLISECOND);
    }
}

static bool is_settled(const cJSON *rules, bool awaits_withdrawals)
{
    return !json_get_bool(rules, "settling") &&
           (!awaits_withdrawals || cJSON_GetArraySize(json_get(rules, "still_up")) == 0);
}

/* The rule is in force by now. This waits a moment for the instances' nodes, which Java callers
 * read, to follow it. Takes `answer`, and returns the latest. */
static Answer *await_nodes(const Invocation *invocation, Answer *answer, bool awaits_withdrawals)
{
    g_autoptr(GString) target = target_new("/v1/rules/", invocation->arguments[0]);
    int64_t deadline = loop_now() + SETTLE_MS;
    while (!is_settled(answer->json, awaits_withdrawals) && loop_now() < deadline) {
        g_usleep(SETTLE_POLL_MS * G_TIME_SPAN_MILLISECOND);
        Answer *later = client_get(invocation->client, target->str, NULL);
        if (!later)
            break;
        answer_free(answer);
        answer = later;
    }
    return answer;
}

static int report(const Invocation *invocation, const Answer *answer)
{
    if (invocation->json)
        output_json(answer->json);
    else
        print_rules(answer->json, NULL);
    return EXIT_SUCCESS;
}

static void add_author(cJSON *rule)
{
    const char *user = g_getenv("SUDO_USER");
    g_autofree char *by =
        g_strconcat(user ? user : g_get_user_name(), "@", g_get_host_name(), NULL);
    json_add_string(rule, "by", by);
}

/* A rule with only the instances that the command line names. */
static cJSON *read_target(const Invocation *invocation, GError **error)
{
    const char *instance = invocation->arguments[1];
    if (!instance == !flags.metadata) {
        cli_wrong_call(error, "name either one instance, as HOST:PORT or ID, or some --meta");
        return NULL;
    }
    g_autoptr(cJSON) rule = cJSON_CreateObject();
    if (!instance)
        return options_add_metadata(rule, flags.metadata, error) ? g_steal_pointer(&rule) : NULL;
    g_autofree char *typed_host = NULL;
    uint16_t port = 0;
    g_autofree char *host =
        net_split(instance, 0, &typed_host, &port) ? instance_read_host(typed_host) : NULL;
    g_autofree char *endpoint = host ? net_join(host, port) : NULL;
    json_add_string(rule, endpoint ? "endpoint" : "id", endpoint ? endpoint : instance);
    return g_steal_pointer(&rule);
}

static bool have_same(const cJSON *a, const cJSON *b, const char *name)
{
    return json_get_string(a, name) &&
           g_ascii_strcasecmp(answer_text(a, name), answer_text(b, name)) == 0;
}

/* Removes the rules for the same instances as `target`, and returns the last, or NULL. */
static cJSON *take_rules_for(cJSON *rules, const cJSON *target)
{
    cJSON *disabled = json_get(rules, "disabled"), *taken = NULL;
    for (cJSON *rule = cJSON_GetArrayItem(disabled, 0), *next; rule; rule = next) {
        next = rule->next;
        if (have_same(target, rule, "id") || have_same(target, rule, "endpoint") ||
            cJSON_Compare(json_get(target, "metadata"), json_get(rule, "metadata"), true)) {
            cJSON_Delete(taken);
            taken = cJSON_DetachItemViaPointer(disabled, rule);
        }
    }
    return taken;
}

/* The service's instances, healthy or not, that have the rule's metadata if it has any. */
static Answer *list_instances(const Invocation *invocation, const cJSON *rule, GError **error)
{
    g_autoptr(GString) target = target_new("/v1/services/", invocation->arguments[0]);
    target_add(target, "all", "true");
    target_add(target, "order", "id");
    const cJSON *metadata = json_get(rule, "metadata"), *pair = NULL;
    cJSON_ArrayForEach(pair, metadata) {
        g_autofree char *filter = g_strconcat("meta.", pair->string, NULL);
        target_add(target, filter, pair->valuestring);
    }
    return client_get(invocation->client, target->str, error);
}

/* Whether the rule matches an instance at this moment. A rule for an id also gets its endpoint,
 * which stays the same when the instance restarts. */
static bool resolve(const Invocation *invocation, cJSON *rule, bool *found, GError **error)
{
    g_autoptr(Answer) list = list_instances(invocation, rule, error);
    const cJSON *instances = list ? json_get(list->json, "instances") : NULL, *instance = NULL;
    *found = false;
    cJSON_ArrayForEach(instance, instances) {
        g_autofree char *endpoint = answer_endpoint(instance);
        bool has_id = have_same(rule, instance, "id");
        if (has_id && !json_get(rule, "endpoint"))
            json_add_string(rule, "endpoint", endpoint);
        if (has_id || json_get(rule, "metadata") ||
            g_ascii_strcasecmp(endpoint, answer_text(rule, "endpoint")) == 0)
            *found = true;
    }
    return list != NULL;
}

static bool add_disable(const Invocation *invocation, cJSON *rules, const cJSON *wanted,
                        GError **error)
{
    const char *name = invocation->arguments[0];
    g_autoptr(cJSON) rule = cJSON_Duplicate(wanted, true);
    bool found;
    if (!resolve(invocation, rule, &found, error))
        return false;
    g_autoptr(cJSON) earlier = take_rules_for(rules, rule);
    if (!found && !earlier && !flags.force) {
        g_autofree char *target = describe_target(rule);
        return !suggest_for_unknown_service(invocation->client, name, error) &&
               error_set(error, ERROR_NOT_FOUND,
                         "no instance of %s matches %s; \"zkside services %s\" lists them. To "
                         "disable one that is not registered yet, add --force",
                         name, target, name);
    }
    /* A withdrawn instance is in no list, so its earlier rule is all that knows both of its names.
     */
    for (const char *const *key = (const char *const[]){ "id", "endpoint", "reason", NULL }; *key;
         key++) {
        if (!json_get(rule, *key) && json_get_string(earlier, *key))
            json_add_string(rule, *key, json_get_string(earlier, *key));
    }
    return cJSON_AddItemToArray(json_get(rules, "disabled"), g_steal_pointer(&rule));
}

static int run_disable(const Invocation *invocation, GError **error)
{
    if (flags.duration == 0)
        return cli_wrong_call(error, "--for: expected a duration above 0");
    g_autoptr(cJSON) rule = read_target(invocation, error);
    if (!rule)
        return EXIT_WRONG_CALL;
    add_author(rule);
    if (flags.reason)
        json_add_string(rule, "reason", flags.reason);
    if (flags.duration > 0)
        json_add_count(rule, "until", (uint64_t)(loop_epoch_now() + flags.duration));
    g_autoptr(Answer) answer = change_rules(invocation, add_disable, rule, error);
    if (!answer)
        return EXIT_FAILURE;

    answer = await_nodes(invocation, answer, true);
    const cJSON *still_up = json_get(answer->json, "still_up");
    int count = cJSON_GetArraySize(still_up);
    if (count > 0)
        output_warning("the node of %s still says that it is up, so callers that read ZooKeeper "
                       "themselves may go on calling it",
                       cJSON_GetStringValue(still_up->child));
    if (count > 1)
        output_warning("likewise %d more; \"zkside rules %s --json\" lists them", count - 1,
                       invocation->arguments[0]);
    report(invocation, answer);
    output_hint("Spring's callers follow when their cached list runs out, by default within 35s.");
    return EXIT_SUCCESS;
}

static bool remove_disable(const Invocation *invocation, cJSON *rules, const cJSON *wanted,
                           GError **error)
{
    if (!wanted)
        return cJSON_ReplaceItemInObjectCaseSensitive(rules, "disabled", cJSON_CreateArray());
    g_autoptr(cJSON) target = cJSON_Duplicate(wanted, true);
    bool found;
    if (!resolve(invocation, target, &found, error))
        return false;
    g_autoptr(cJSON) taken = take_rules_for(rules, target);
    const char *name = invocation->arguments[0];
    /* Enabling twice is no error, but a slip must not pass for success. */
    if (taken || (found && cJSON_GetArraySize(json_get(rules, "disabled")) == 0))
        return true;
    g_autofree char *text = describe_target(target);
    return error_set(error, ERROR_NOT_FOUND,
                     "%s has no rule for %s; \"zkside rules %s\" lists those that it has", name,
                     text, name);
}

static int run_enable(const Invocation *invocation, GError **error)
{
    if (flags.all && (invocation->arguments[1] || flags.metadata))
        return cli_wrong_call(error, "--all goes with neither an instance nor --meta");
    g_autoptr(cJSON) target = flags.all ? NULL : read_target(invocation, error);
    if (!target && !flags.all)
        return EXIT_WRONG_CALL;
    const char *name = invocation->arguments[0];
    if (!flags.force && suggest_for_unknown_service(invocation->client, name, error))
        return EXIT_FAILURE;
    g_autoptr(Answer) answer = change_rules(invocation, remove_disable, target, error);
    if (!answer)
        return EXIT_FAILURE;
    answer = await_nodes(invocation, answer, false);
    return report(invocation, answer);
}

static bool set_split(G_GNUC_UNUSED const Invocation *invocation, cJSON *rules, const cJSON *split,
                      G_GNUC_UNUSED GError **error)
{
    cJSON_DeleteItemFromObjectCaseSensitive(rules, "split");
    return !split || cJSON_AddItemToObject(rules, "split", cJSON_Duplicate(split, true));
}

static cJSON *read_split(const Invocation *invocation, GError **error)
{
    const char *text = invocation->arguments[2];
    size_t digits = strspn(text, G_CSET_DIGITS ".");
    char *rest = NULL;
    double percent = g_ascii_strtod(text, &rest);
    if (digits == 0 || rest != text + digits || (*rest && !g_str_equal(rest, "%")) ||
        percent > 100) {
        cli_wrong_call(error, "got \"%s\", expected a percentage from 0 to 100, such as 5%%", text);
        return NULL;
    }
    if (!strchr(invocation->arguments[1], '=') || invocation->arguments[1][0] == '=') {
        cli_wrong_call(error, "got \"%s\", expected the canary's metadata, such as version=2",
                       invocation->arguments[1]);
        return NULL;
    }
    g_autoptr(cJSON) split = cJSON_CreateObject();
    cJSON_AddNumberToObject(split, "percent", percent);
    add_author(split);
    return options_add_metadata(split, (char *[]){ invocation->arguments[1], NULL }, error)
               ? g_steal_pointer(&split)
               : NULL;
}

static int run_split(const Invocation *invocation, GError **error)
{
    if (invocation->argument_count != (flags.clear ? 1 : 3))
        return cli_wrong_call(error, "expected NAME KEY=VALUE PERCENT, or NAME --clear");
    const char *name = invocation->arguments[0];
    g_autoptr(cJSON) split = flags.clear ? NULL : read_split(invocation, error);
    if (!split && !flags.clear)
        return EXIT_WRONG_CALL;
    if (!flags.force && suggest_for_unknown_service(invocation->client, name, error))
        return EXIT_FAILURE;
    g_autoptr(Answer) answer = change_rules(invocation, set_split, split, error);
    if (!answer)
        return EXIT_FAILURE;
    bool found;
    if (split && resolve(invocation, split, &found, NULL) && !found)
        output_warning("no instance of %s has %s yet; until one does, the others get everything",
                       name, invocation->arguments[1]);
    if (split && invocation->json)
        note_who_ignores_splits();
    return report(invocation, answer);
}

const Command disable_command = {
    .name = "disable",
    .arguments = "NAME [HOST:PORT|ID]",
    .summary = "Take any host's instance out of traffic, for the whole fleet",
    .description = "Every agent stops offering it. Its own agent withdraws its node; if it is a "
                   "Spring application, its status becomes OUT_OF_SERVICE. The rule outlives the "
                   "instance's restart, until \"zkside enable\" or the end that --for gives it.",
    .examples = "zkside disable orders 192.0.2.7:8080 --reason \"heap dump\" --for 30m\n"
                "zkside disable orders --meta zone=b",
    .min_arguments = 1,
    .max_arguments = 2,
    .json = true,
    .options =
        (const Option[]){
            { "meta", "KEY=VALUE", "All instances with this metadata, later ones included",
              .list = &flags.metadata },
            { "reason", "TEXT", "Why, for whoever looks later", .text = &flags.reason },
            { "for", "DURATION", "End the rule after this long (default: never)",
              .duration = &flags.duration },
            { "force", NULL, "Also if it matches no instance, or leaves the service with none",
              .flag = &flags.force },
            { 0 },
        },
    .run = run_disable,
};

const Command enable_command = {
    .name = "enable",
    .arguments = "NAME [HOST:PORT|ID]",
    .summary = "End a rule that \"zkside disable\" made",
    .description = "Name the instances as the rule does. A Spring instance gets its status back "
                   "only if zkside changed it.",
    .examples = "zkside enable orders 192.0.2.7:8080\n"
                "zkside enable orders --all",
    .min_arguments = 1,
    .max_arguments = 2,
    .json = true,
    .options =
        (const Option[]){
            { "meta", "KEY=VALUE", "The rule with this metadata", .list = &flags.metadata },
            { "all", NULL, "Every such rule of the service; a split stays", .flag = &flags.all },
            { "force", NULL, "Also if the stored rules cannot be read, which it replaces",
              .flag = &flags.force },
            { 0 },
        },
    .run = run_enable,
};

const Command split_command = {
    .name = "split",
    .arguments = "NAME [KEY=VALUE PERCENT]",
    .summary = "Give a share of a service's traffic to a canary",
    .description = "The instances with that metadata get that share of every agent's picks and "
                   "proxied requests, however many they are. While one side has no instance, the "
                   "other gets everything.\n\n"
                   "Spring's and other Java callers do not follow a split, nor do DNS answers (A "
                   "records, SRV) and lists.",
    .examples = "zkside split orders version=2 5%\n"
                "zkside split orders --clear",
    .min_arguments = 1,
    .max_arguments = 3,
    .json = true,
    .options =
        (const Option[]){
            { "clear", NULL, "End the split", .flag = &flags.clear },
            { "force", NULL, "Also for a service that is not registered yet",
              .flag = &flags.force },
            { 0 },
        },
    .run = run_split,
};

const Command rules_command = {
    .name = "rules",
    .arguments = "[NAME]",
    .summary = "Show what is disabled or split, and by whom",
    .examples = "zkside rules\n"
                "zkside rules orders --json",
    .max_arguments = 1,
    .json = true,
    .run = run_rules,
};
