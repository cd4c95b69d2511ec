/* zkside config get, set, delete, list and watch */
#include "api/cli/client/app_config.h"
#include "api/cli/command.h"
#include "api/cli/output.h"
#include "api/cli/watch/rounds.h"

#include <unistd.h>
#include <zkside/base/duration.h>
#include <zkside/base/loop.h>

#define POLL_LENGTH MINUTES(5)

static struct {
    ConfigFlags view;
    char *format, *version, *out;
    bool create, resolve;
} flags;

/* Single values */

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

static Properties *read_properties(const Invocation *invocation, const Answer *answer,
                                   bool as_variables, GError **error)
{
    PropertiesReading reading = { .key = invocation->arguments[1],
                                  .resolve = flags.resolve,
                                  .environment = (const char **)environ };
    return app_config_read(answer, invocation->arguments[0], &flags.view, &reading, as_variables,
                           error);
}

static int get_effective_value(const Invocation *invocation, GError **error)
{
    g_autoptr(GString) target = app_config_target(invocation->arguments[0], &flags.view, NULL);
    g_autoptr(Answer) answer = client_get(invocation->client, target->str, error);
    if (!answer)
        return EXIT_FAILURE;
    output_staleness(answer->stale);
    g_autoptr(Properties) found = read_properties(invocation, answer, false, error);
    if (!found)
        return EXIT_FAILURE;
    g_autoptr(cJSON) json = properties_first_to_json(found);
    if (invocation->json) {
        output_json(json);
        return EXIT_SUCCESS;
    }
    output_note("%s comes from %s", answer_text(json, "key"), answer_text(json, "context"));
    g_autoptr(GString) value = g_string_new(answer_text(json, "value"));
    return output_raw(value, error) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run_get(const Invocation *invocation, GError **error)
{
    if (invocation->argument_count == 2)
        return get_effective_value(invocation, error);
    if (flags.view.profile || flags.view.order || flags.resolve)
        return cli_wrong_call(error, "for the value that an application sees, give its name and "
                                     "the key apart, as in: orders db.url");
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

/* Merged properties */

/* What `list` and `watch` show. With --resolve it is made here, and otherwise by the agent. */
typedef struct {
    const Invocation *invocation;
    PropertiesFormat format;
    char *index; /* of the agent's latest answer; or NULL */
    char *shown; /* the index of what was made from that; or NULL */

    /* The rest is for `watch`. */
    PendingCall *pending;
    Timer *next_call;
    RetryState retry;
    WatchFiles *file; /* or NULL */
    WatchRounds *rounds;
    bool only_prints;
} ConfigView;

static void view_clear(ConfigView *view)
{
    g_clear_pointer(&view->pending, pending_call_cancel);
    g_clear_pointer(&view->next_call, timer_free);
    g_clear_pointer(&view->rounds, watch_rounds_free);
    g_free(view->shown);
    g_free(view->index);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ConfigView, view_clear)

static bool choose_format(ConfigView *view, GError **error)
{
    if (view->invocation->json && flags.format)
        return error_set(error, ERROR_INVALID, "choose either --format or --json");
    view->format = view->invocation->json ? PROPERTIES_JSON : PROPERTIES_FILE;
    if (!flags.format)
        return true;
    for (view->format = 0; properties_format_names[view->format]; view->format++)
        if (g_ascii_strcasecmp(flags.format, properties_format_names[view->format]) == 0)
            return true;
    return error_set(error, ERROR_INVALID, "--format: got \"%s\", expected properties, env or json",
                     flags.format);
}

static GString *view_target(const ConfigView *view)
{
    return app_config_target(view->invocation->arguments[0], &flags.view,
                             flags.resolve ? NULL : properties_format_names[view->format]);
}

/* Takes in an answer, and returns the text to show for it. */
static GString *view_update(ConfigView *view, const Answer *answer, GError **error)
{
    const char *etag = answer->etag ? answer->etag : "";
    text_replace(&view->index, g_strstrip(g_strdelimit(g_strdup(etag), "\"", ' ')));
    g_autoptr(GString) text = g_string_new(flags.resolve ? NULL : answer->body->str);
    g_autoptr(Properties) resolved = NULL;
    if (flags.resolve) {
        resolved = read_properties(view->invocation, answer, view->format == PROPERTIES_ENV, error);
        if (!resolved)
            return NULL;
        PropertiesStyle style = { view->format, flags.view.prefix, .stale = answer->stale >= 0 };
        properties_append(resolved, &style, text);
    }
    if (view->format == PROPERTIES_JSON && !g_str_has_suffix(text->str, "\n"))
        g_string_append_c(text, '\n');
    text_replace(&view->shown, g_strdup(resolved ? resolved->index.text : view->index));
    return g_steal_pointer(&text);
}

static int list_applications(const Invocation *invocation, GError **error)
{
    if (flags.view.profile || flags.view.order || flags.view.prefix || flags.format ||
        flags.resolve)
        return cli_wrong_call(error, "name the application whose properties you want");
    g_autoptr(Answer) answer = client_get(invocation->client, "/v1/config", error);
    if (!answer)
        return EXIT_FAILURE;
    const cJSON *applications = json_get(answer->json, "applications"), *application;
    if (invocation->json) {
        output_json(answer->json);
        return EXIT_SUCCESS;
    }
    if (cJSON_GetArraySize(applications) == 0) {
        output_note("the configuration tree is empty; add a value with zkside config set");
        return EXIT_SUCCESS;
    }
    g_autoptr(Table) table = table_new("APPLICATION\tPROFILES");
    cJSON_ArrayForEach(application, applications) {
        g_autofree char *profiles = answer_list(application, "profiles");
        table_text(table, TONE_PLAIN, answer_text(application, "name"));
        table_text(table, TONE_PLAIN, profiles);
    }
    table_print(table);
    return EXIT_SUCCESS;
}

static int run_list(const Invocation *invocation, GError **error)
{
    if (invocation->argument_count == 0)
        return list_applications(invocation, error);
    g_auto(ConfigView) view = { .invocation = invocation };
    if (!choose_format(&view, error))
        return EXIT_WRONG_CALL;
    g_autoptr(GString) target = view_target(&view);
    g_autoptr(Answer) answer =
        client_call(invocation->client, &(Call){ .target = target->str, .raw = true }, error);
    if (!answer)
        return EXIT_FAILURE;
    output_staleness(answer->stale);
    g_autoptr(GString) text = view_update(&view, answer, error);
    return text && output_raw(text, error) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void take_answer(ConfigView *view, const Answer *answer)
{
    g_autofree char *before = g_strdup(view->shown), *index_before = g_strdup(view->index);
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) text = view_update(view, answer, &error);
    if (!text && !before)
        watch_rounds_finish(view->rounds, EXIT_FAILURE, error);
    else if (!text && g_strcmp0(index_before, view->index) != 0)
        output_warning("changing nothing until this is mended: %s", error->message);
    if (!text || g_strcmp0(before, view->shown) == 0)
        return;

    output_staleness(answer->stale);
    if (view->file)
        watch_files_set_text(view->file, text->str);
    if (!view->only_prints) {
        watch_rounds_note_change(view->rounds);
        return;
    }
    if (before && view->format != PROPERTIES_JSON)
        output_newline();
    if (!output_raw(text, &error) || round_flags.once)
        watch_rounds_finish(view->rounds, error ? EXIT_FAILURE : EXIT_SUCCESS, error);
}

static void on_polled(const Answer *answer, const GError *error, void *data)
{
    ConfigView *view = data;
    view->pending = NULL;
    if (answer) {
        view->retry = (RetryState){ 0 };
        take_answer(view, answer);
        if (!round_flags.once)
            timer_start(view->next_call, 0);
        return;
    }
    /* Once a program depends on it, not even a refusal ends the watch. */
    bool will_pass = client_error_is_outage(error) || error_code(error) == ERROR_NOT_READY;
    if (!round_flags.once && (will_pass || (!view->only_prints && view->shown)))
        timer_start(view->next_call,
                    retry_after(&view->retry, RETRY_RELAXED, "trying again", error));
    else
        watch_rounds_finish(view->rounds, EXIT_FAILURE, error);
}

static void poll_agent(void *data)
{
    ConfigView *view = data;
    g_autoptr(GString) target = view_target(view);
    target_add(target, "index", view->index);
    if (view->index)
        target_add_duration(target, "wait", POLL_LENGTH);
    Call call = { .target = target->str, .wait = view->index ? POLL_LENGTH : 0, .raw = true };
    view->pending = client_start(view->invocation->client, &call, on_polled, view);
}

static int run_watch(const Invocation *invocation, GError **error)
{
    g_auto(ConfigView)
        view = { .invocation = invocation, .only_prints = !flags.out && !invocation->child };
    if (!choose_format(&view, error))
        return EXIT_WRONG_CALL;
    if (flags.out) {
        view.file = watch_files_new_single(flags.out, invocation->child, error);
        if (!view.file)
            return EXIT_FAILURE;
    }
    view.rounds = watch_rounds_new(view.file, invocation->child);
    view.next_call = timer_new(poll_agent, &view);
    poll_agent(&view);
    return watch_rounds_run(view.rounds, error);
}

static const Option version_options[] = {
    { "if-version", "N", "Only if the value is still at this version, as get --json shows it",
      .text = &flags.version },
    { 0 },
};

static const Option view_options[] = {
    { "profile", "A,B", "The active profiles; a later one wins (default: default)",
      .text = &flags.view.profile },
    { "order", "ORDER",
      "How Spring ranks contexts: profile-first (default), application-first or bootstrap",
      .text = &flags.view.order },
    { "resolve", NULL, "Replace ${...} placeholders, from the properties and this environment",
      .flag = &flags.resolve },
    { 0 },
};

#define FORMAT_OPTIONS                                                                             \
    { "format", "FORMAT", "One of properties, env or json (default: properties)",                  \
      .text = &flags.format },                                                                     \
    {                                                                                              \
        "prefix", "TEXT", "What the names start with in the format env (default: CONFIG_)",        \
            .text = &flags.view.prefix                                                             \
    }

static const Command get_command = {
    .name = "get",
    .arguments = "PATH | APPLICATION KEY",
    .summary = "Print one value",
    .description = "PATH is below the configuration root: a context, then the key.\n\n"
                   "With APPLICATION and KEY it prints the value that the application would see, "
                   "and names the context that it comes from.",
    .examples = "zkside config get orders,prod/db.url\n"
                "zkside config get orders db.url --profile prod --resolve",
    .min_arguments = 1,
    .max_arguments = 2,
    .json = true,
    .options = view_options,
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
    .arguments = "[APPLICATION]",
    .summary = "Print the properties that a Spring application would see",
    .description = "With no name, it lists the applications and their profiles.",
    .examples = "zkside config list\n"
                "zkside config list orders --profile prod\n"
                "zkside config list orders --resolve --format env > orders.env",
    .max_arguments = 1,
    .json = true,
    .options = (const Option[]){ FORMAT_OPTIONS, { 0 } },
    .shared_options = view_options,
    .run = run_list,
};

static const Command watch_config_command = {
    .name = "watch",
    .arguments = "APPLICATION",
    .summary = "Follow those properties, or keep them in a file",
    .description = "Prints them now and after each change. An empty line separates the versions; "
                   "in JSON each is one line. Carries on while the agent restarts.\n\n"
                   "With --out or a program, it prints no values. The program runs once per batch "
                   "of changes to the file, and again if it fails.",
    .examples = "zkside config watch orders --profile prod --json\n"
                "zkside config watch orders --out orders.properties -- systemctl reload orders",
    .min_arguments = 1,
    .max_arguments = 1,
    .child = CHILD_OPTIONAL,
    .json = true,
    .options =
        (const Option[]){
            FORMAT_OPTIONS,
            { "out", "FILE", "The file to keep; a new one is private", .text = &flags.out },
            ROUND_OPTIONS,
            { 0 },
        },
    .shared_options = view_options,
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
