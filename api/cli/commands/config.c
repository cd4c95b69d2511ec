/* zkside config get, set, delete, list and watch */
#include "api/cli/command.h"
#include "api/cli/output.h"

#include <zkside/base/duration.h>

#define POLL_LENGTH MINUTES(5)

static struct {
    char *profile, *order, *format, *prefix, *version;
    bool create;
} flags;

static Answer *call_value(const Invocation *invocation, const char *method, const GString *value,
                          GError **error)
{
    /* "/config/orders/port" would silently become a value of an application named "config". */
    const char *path = invocation->arguments[0];
    if (*path == '/') {
        error_set(error, ERROR_INVALID,
                  "a value's path is relative to the configuration root, such as orders/db.url");
        return NULL;
    }
    g_autoptr(GString) target = target_new("/v1/config-values/", path);
    g_autofree char *match =
        flags.version ? g_strdup_printf("If-Match: \"%s\"", flags.version) : NULL;
    Call call = {
        .method = method,
        .target = target->str,
        .body = value ? value->str : NULL,
        .body_length = value ? value->len : 0,
        .header = flags.create ? "If-None-Match: *" : match,
        .raw = g_str_equal(method, "GET"),
    };
    return client_call(invocation->client, &call, error);
}

static int run_get(const Invocation *invocation, GError **error)
{
    g_autoptr(Answer) answer = call_value(invocation, "GET", NULL, error);
    if (!answer)
        return EXIT_FAILURE;
    if (!invocation->json)
        return output_raw(answer->body, error) ? EXIT_SUCCESS : EXIT_FAILURE;
    g_autoptr(cJSON) json = cJSON_CreateObject();
    g_autofree char *value = g_utf8_make_valid(answer->body->str, (gssize)answer->body->len);
    json_add_string(json, "value", value);
    cJSON_AddNumberToObject(json, "version",
                            answer->etag ? g_ascii_strtod(answer->etag + 1, NULL) : 0);
    output_json(json);
    return EXIT_SUCCESS;
}

static bool check_condition(GError **error)
{
    if (flags.version && flags.create)
        return error_set(error, ERROR_INVALID, "give --if-version or --create, not both");
    return !flags.version ||
           g_ascii_string_to_unsigned(flags.version, 10, 0, INT32_MAX, NULL, NULL) ||
           error_set(error, ERROR_INVALID, "--if-version: got \"%s\", expected a number such as 3",
                     flags.version);
}

static int run_set(const Invocation *invocation, GError **error)
{
    if (!check_condition(error))
        return EXIT_WRONG_CALL;
    g_autoptr(GString) value = options_argument_or_input(invocation->arguments[1], error);
    g_autoptr(Answer) answer = value ? call_value(invocation, "PUT", value, error) : NULL;
    if (answer && invocation->json)
        output_json(answer->json);
    return answer ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run_delete(const Invocation *invocation, GError **error)
{
    if (!check_condition(error))
        return EXIT_WRONG_CALL;
    g_autoptr(Answer) answer = call_value(invocation, "DELETE", NULL, error);
    return answer ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const char *chosen_format(const Invocation *invocation)
{
    if (invocation->json)
        return "json";
    return flags.format ? flags.format : "properties";
}

/* With an `index`, waits for the properties to differ from it. */
static Answer *call_properties(const Invocation *invocation, const char *index, GError **error)
{
    if (invocation->json && flags.format) {
        error_set(error, ERROR_INVALID, "choose either --format or --json");
        return NULL;
    }
    g_autoptr(GString) target = target_new("/v1/config/", invocation->arguments[0]);
    target_add(target, "profile", flags.profile);
    target_add(target, "order", flags.order);
    target_add(target, "format", chosen_format(invocation));
    target_add(target, "prefix", flags.prefix);
    target_add(target, "index", index);
    if (index)
        target_add_duration(target, "wait", POLL_LENGTH);
    Call call = { .target = target->str, .wait = index ? POLL_LENGTH : 0, .raw = true };
    return client_call(invocation->client, &call, error);
}

static bool print_properties(const Answer *answer, GError **error)
{
    output_staleness(answer->stale);
    g_autoptr(GString) text = g_string_new_len(answer->body->str, (gssize)answer->body->len);
    if (answer->json && !g_str_has_suffix(text->str, "\n"))
        g_string_append_c(text, '\n');
    return output_raw(text, error);
}

static int run_list(const Invocation *invocation, GError **error)
{
    g_autoptr(Answer) answer = call_properties(invocation, NULL, error);
    return answer && print_properties(answer, error) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run_watch(const Invocation *invocation, GError **error)
{
    g_autofree char *index = NULL;
    for (RetryState retry = { 0 };;) {
        g_autoptr(GError) failure = NULL;
        g_autoptr(Answer) answer = call_properties(invocation, index, &failure);
        if (!answer) {
            if (!client_error_is_outage(failure) && error_code(failure) != ERROR_NOT_READY) {
                g_propagate_error(error, g_steal_pointer(&failure));
                return EXIT_FAILURE;
            }
            retry_sleep(&retry, RETRY_RELAXED, "trying again", failure);
            continue;
        }
        retry = (RetryState){ 0 };
        g_autofree char *before = g_steal_pointer(&index);
        index = g_strstrip(g_strdelimit(g_strdup(answer->etag ? answer->etag : ""), "\"", ' '));
        if (g_strcmp0(before, index) == 0)
            continue;
        if (before && !answer->json)
            output_newline();
        if (!print_properties(answer, error))
            return EXIT_FAILURE;
    }
}

static const Option version_options[] = {
    { "if-version", "N", "Only if the value is still at this version, as get --json shows it",
      .text = &flags.version },
    { 0 },
};

static const Option view_options[] = {
    { "profile", "A,B", "The active profiles; a later one wins (default: default)",
      .text = &flags.profile },
    { "order", "ORDER",
      "How Spring ranks contexts: profile-first (default), application-first or bootstrap",
      .text = &flags.order },
    { "format", "FORMAT", "One of properties, env or json (default: properties)",
      .text = &flags.format },
    { "prefix", "TEXT", "What the names start with in the format env (default: CONFIG_)",
      .text = &flags.prefix },
    { 0 },
};

static const Command get_command = {
    .name = "get",
    .arguments = "PATH",
    .summary = "Print one value",
    .description = "PATH is below the configuration root: a context, then the key.",
    .examples = "zkside config get orders,prod/db.url",
    .min_arguments = 1,
    .max_arguments = 1,
    .json = true,
    .run = run_get,
};

static const Command set_command = {
    .name = "set",
    .arguments = "PATH [VALUE]",
    .summary = "Write one value",
    .description = "With no VALUE, standard input is the value, a final newline included. That "
                   "keeps a secret out of the process list.",
    .examples = "zkside config set orders/db.pool.size 20\n"
                "zkside config set orders/db.pool.size 30 --if-version 0",
    .min_arguments = 1,
    .max_arguments = 2,
    .json = true,
    .options =
        (const Option[]){
            { "create", NULL, "Only if there is no such value yet", .flag = &flags.create },
            { 0 },
        },
    .shared_options = version_options,
    .run = run_set,
};

static const Command delete_command = {
    .name = "delete",
    .arguments = "PATH",
    .summary = "Delete one value",
    .examples = "zkside config delete orders/db.pool.size",
    .min_arguments = 1,
    .max_arguments = 1,
    .options = version_options,
    .run = run_delete,
};

static const Command list_command = {
    .name = "list",
    .arguments = "APPLICATION",
    .summary = "Print the properties that a Spring application would see",
    .examples = "zkside config list orders --profile prod\n"
                "zkside config list orders --format env > orders.env",
    .min_arguments = 1,
    .max_arguments = 1,
    .json = true,
    .options = view_options,
    .run = run_list,
};

static const Command watch_config_command = {
    .name = "watch",
    .arguments = "APPLICATION",
    .summary = "Print those properties now and after each change",
    .description = "An empty line separates the versions; in JSON each is one line. Carries on "
                   "while the agent restarts.",
    .examples = "zkside config watch orders --profile prod --json",
    .min_arguments = 1,
    .max_arguments = 1,
    .json = true,
    .options = view_options,
    .run = run_watch,
};

const Command config_command = {
    .name = "config",
    .summary = "Read and write Spring's configuration tree",
    .examples = "zkside config set orders/db.pool.size 20\n"
                "zkside config list orders --profile prod",
    .subcommands = (const Command *const[]){ &get_command, &set_command, &delete_command,
                                             &list_command, &watch_config_command, NULL },
};
