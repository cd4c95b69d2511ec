/* Walks from the table of commands to the one that was named, and runs it. */
#include "api/cli/wrap/child.h"
#include "command.h"
#include "output.h"

#include <errno.h>

static int print_version(const Invocation *invocation, G_GNUC_UNUSED GError **error)
{
    puts(invocation->json ? "{\"version\":\"" ZKSIDE_VERSION "\"}" : "zkside " ZKSIDE_VERSION);
    return EXIT_SUCCESS;
}

static const Command version_command = {
    .name = "version",
    .summary = "Show the version of this program",
    .examples = "zkside version",
    .json = true,
    .offline = true,
    .run = print_version,
};

static const Command *const commands[] = {
    &agent_command,    &validate_command,     &reload_command,     &status_command,
    &services_command, &pick_command,         &watch_command,      &run_command,
    &register_command, &set_metadata_command, &deregister_command, &heartbeat_command,
    &drain_command,    &undrain_command,      &wait_command,       &disable_command,
    &enable_command,   &split_command,        &rules_command,      &explain_command,
    &doctor_command,   &lock_command,         &elect_command,      &config_command,
    &id_command,       &queue_command,        &version_command,    NULL,
};

static const Command program = {
    .name = "zkside",
    .summary = "Service discovery sidecar for Spring Cloud Zookeeper registries",
    .description = "One agent runs on each host. It registers and health-checks the host's "
                   "programs, and answers look-ups from memory. The other commands talk to it, "
                   "and each has a --help of its own.\n\n"
                   "The exit code is 0 for success, 1 for a failure and 2 for a wrong call. A "
                   "command that wraps a program returns that program's code.",
    .examples = "zkside agent --dev\n"
                "zkside run --name orders --port 8080 -- python3 -m http.server -b 127.0.0.1 8080\n"
                "zkside pick orders",
    .subcommands = commands,
};

static struct {
    bool help, version, json;
    char *agent, *token_file;
} common;

static const Option help_option = { "help", NULL, "Show this help", .flag = &common.help };
static const Option version_option = { "version", NULL, "Show the version",
                                       .flag = &common.version };
static const Option json_option = { "json", NULL, "Print JSON, for scripts", .flag = &common.json };
static const Option client_options[] = {
    { "agent", "WHERE", "The agent's socket or URL (default: $ZKSIDE_AGENT, else the usual places)",
      .text = &common.agent },
    { "token-file", "FILE", "Holds the token for an agent reached by URL",
      .text = &common.token_file },
    { 0 },
};

static void add_options(GPtrArray *all, const Option *options)
{
    for (; options && options->name; options++)
        g_ptr_array_add(all, (void *)options);
}

static GPtrArray *options_of(const Command *command)
{
    GPtrArray *all = g_ptr_array_new();
    add_options(all, command->shared_options);
    add_options(all, command->options);
    if (command->json)
        g_ptr_array_add(all, (void *)&json_option);
    if (command->run && !command->offline)
        add_options(all, client_options);
    if (command == &program)
        g_ptr_array_add(all, (void *)&version_option);
    g_ptr_array_add(all, (void *)&help_option);
    return all;
}

/* The position of the first word that can name a command. The options that all commands share may
 * come before it. */
static unsigned find_command_word(GPtrArray *words)
{
    unsigned position = 1;
    for (; position < words->len && g_str_has_prefix(words->pdata[position], "-"); position++)
        for (const Option *option = client_options; option->name; option++)
            if (g_str_has_prefix(words->pdata[position], "--") &&
                g_str_equal((char *)words->pdata[position] + 2, option->name)) {
                position++;
                break;
            }
    return position;
}

static const Command *find_subcommand(const Command *parent, const char *name, GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_null_terminated(0, NULL, true);
    for (const Command *const *command = parent->subcommands; *command; command++) {
        if (g_str_equal((*command)->name, name))
            return *command;
        g_ptr_array_add(names, (void *)(*command)->name);
    }
    g_autofree char *suggestion = suggest_closest(name, (const char *const *)names->pdata);
    cli_wrong_call(error, "there is no command \"%s\".%s", name, suggestion);
    return NULL;
}

/* Moves the words that name the command from `words` to `path`. */
static const Command *find_command(GPtrArray *words, GString *path, GError **error)
{
    const Command *command = &program;
    unsigned position = 0;
    while (command->subcommands && (position = find_command_word(words)) < words->len) {
        const char *name = g_ptr_array_remove_index(words, position);
        if (g_str_equal(name, "help")) {
            common.help = true;
            continue;
        }
        command = find_subcommand(command, name, error);
        if (!command)
            return NULL;
        g_string_append_printf(path, " %s", name);
    }
    return command;
}

static bool check_arguments(const Command *command, const Invocation *invocation, GError **error)
{
    if (invocation->argument_count > command->max_arguments)
        return error_set(error, ERROR_INVALID, "\"%s\" is one argument too many%s",
                         invocation->arguments[command->max_arguments],
                         command->child ? "; put \"--\" before the program to run" : "");
    if (invocation->argument_count < command->min_arguments)
        return error_set(error, ERROR_INVALID, "expected %s", command->arguments);
    /* Most often a shell variable that is not set. */
    bool is_list = command->max_arguments == ANY_NUMBER;
    if (is_list ? g_strv_contains((const char *const *)invocation->arguments, "")
                : g_strcmp0(invocation->arguments[0], "") == 0)
        return error_set(error, ERROR_INVALID, "got an empty argument, expected %s",
                         command->arguments);
    if (command->child == CHILD_REQUIRED && !invocation->child)
        return error_set(error, ERROR_INVALID, "expected \"--\" and then the program to run");
    return true;
}

static Client *open_client(GError **error)
{
    g_auto(GStrv) environment = g_get_environ();
    g_autoptr(Places) places =
        places_new(common.agent, common.token_file, (const char *const *)environment, error);
    return places ? client_new(g_steal_pointer(&places)) : NULL;
}

/* `rest` is what follows "--". */
static int invoke(const Command *command, char **arguments, char **rest, AgentRunner run_agent,
                  GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_addv(builder, (const char **)arguments);
    if (command->child == CHILD_NONE)
        g_strv_builder_addv(builder, (const char **)rest);
    g_auto(GStrv) all = g_strv_builder_end(builder);

    Invocation invocation = {
        .arguments = all,
        .argument_count = g_strv_length(all),
        .child = command->child != CHILD_NONE && *rest ? rest : NULL,
        .json = common.json,
        .run_agent = run_agent,
    };
    if (!check_arguments(command, &invocation, error))
        return EXIT_WRONG_CALL;

    if (invocation.child)
        child_note_descriptors();
    g_autoptr(Client) client = command->offline ? NULL : open_client(error);
    if (!command->offline && !client)
        return EXIT_FAILURE;
    invocation.client = client;
    return command->run(&invocation, error);
}

/* `words` are all that has been typed; the last, which may be empty, is the one to complete. */
static int complete(GPtrArray *words)
{
    const char *current = g_ptr_array_remove_index(words, words->len - 1);
    g_autoptr(GString) path = g_string_new(NULL);
    const Command *command = find_command(words, path, NULL);
    if (!command)
        return EXIT_FAILURE;
    for (unsigned i = 1; i + 1 < words->len; i++)
        if (g_str_equal(words->pdata[i], "--agent"))
            common.agent = words->pdata[i + 1];
    g_autoptr(Client) client = open_client(NULL);
    g_autoptr(GPtrArray) options = options_of(command);
    complete_print(command, options, (char **)words->pdata + 1, current, client);
    return EXIT_SUCCESS;
}

static int dispatch(char **argv, GString *path, AgentRunner run_agent, GError **error)
{
    g_autoptr(GPtrArray) words = g_ptr_array_new_null_terminated(1, NULL, true);
    g_ptr_array_add(words, (void *)program.name);
    char **rest = *argv ? argv + 1 : argv;
    if (g_strcmp0(*rest, "--complete") == 0 && rest[1]) {
        while (*++rest)
            g_ptr_array_add(words, *rest);
        return complete(words);
    }
    for (; *rest && !g_str_equal(*rest, "--"); rest++)
        g_ptr_array_add(words, *rest);
    if (*rest)
        rest++;
    /* Looked for ahead of the options, since a mistake among them is to be reported in JSON too. */
    output_report_in_json(g_strv_contains((const char *const *)words->pdata, "--json"));

    const Command *command = find_command(words, path, error);
    if (!command)
        return EXIT_WRONG_CALL;

    GPtrArray *options = options_of(command);
    g_auto(GStrv) arguments = g_strdupv((char **)words->pdata);
    int code = EXIT_SUCCESS;
    if (!options_parse(options, &arguments, error)) {
        code = EXIT_WRONG_CALL;
    } else if (common.help) {
        help_print(stdout, path->str, command, options);
    } else if (common.version) {
        print_version(&(Invocation){ 0 }, error);
    } else if (command->subcommands) {
        help_print(stderr, path->str, command, options);
        code = EXIT_WRONG_CALL;
    } else {
        code = invoke(command, arguments + 1, rest, run_agent, error);
    }
    options_free(options);
    return code;
}

int cli_main(int argc, char **argv, AgentRunner run_agent)
{
    g_assert(!argv[argc]);
    g_autoptr(GString) path = g_string_new(program.name);
    g_autoptr(GError) error = NULL;
    int code = dispatch(argv, path, run_agent, &error);

    if (!output_flush() && code == EXIT_SUCCESS) {
        code = EXIT_FAILURE;
        if (errno != EPIPE)
            error_set(&error, ERROR_FAILED, "cannot write the output: %s", g_strerror(errno));
    }
    if (!error) {
        child_repeat_interrupt(code);
        return code;
    }

    if (code == EXIT_FAILURE && error_code(error) == ERROR_INVALID)
        code = EXIT_WRONG_CALL;
    bool wrong_call = code == EXIT_WRONG_CALL;
    output_error(wrong_call ? error_code_name(ERROR_INVALID) : client_error_name(error),
                 error->message);
    if (wrong_call)
        output_hint("See \"%s --help\".", path->str);
    return code;
}
