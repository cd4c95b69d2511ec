/* What the completion scripts of bash, zsh and fish offer. Each runs "zkside --complete WORD...",
 * which prints a line for each choice, with its meaning after a tab. The shell picks those that
 * match. The single line ":files" or ":folders" asks the shell to offer those. */
#include "command.h"
#include "output.h"

#include <string.h>

static void offer(const char *prefix, const char *word, const char *meaning)
{
    output_text(TONE_PLAIN, "%s%s", prefix, word);
    putchar('\t');
    output_line(TONE_PLAIN, "%s", meaning);
}

static void offer_from_agent(Client *client, const char *target, const char *word,
                             const char *meaning)
{
    g_autoptr(Answer) answer = client ? client_get(client, target, NULL) : NULL;
    const cJSON *services = answer ? json_get(answer->json, "services") : NULL, *service = NULL;
    cJSON_ArrayForEach(service, services)
        offer("", answer_text(service, word), answer_text(service, meaning));
}

/* The option that `word` names, if it takes a value. */
static const Option *find_valued_option(GPtrArray *options, const char *word)
{
    for (unsigned i = 0; g_str_has_prefix(word, "--") && i < options->len; i++) {
        const Option *option = options->pdata[i];
        if (option->value && g_str_equal(option->name, word + 2))
            return option;
    }
    return NULL;
}

/* The usage line says what the first argument is. A command that takes a list takes more alike. */
static void offer_arguments(const Command *command, unsigned given, Client *client)
{
    if (!command->arguments || (given > 0 && command->max_arguments != ANY_NUMBER))
        return;
    const char *kind = command->arguments + strspn(command->arguments, "[");
    if (g_str_has_prefix(kind, "FILE"))
        puts(":files");
    else if (g_str_has_prefix(kind, "KEY-OR-NAME"))
        offer_from_agent(client, "/v1/local", "key", "state");
    else if (g_str_has_prefix(kind, "NAME"))
        offer_from_agent(client, "/v1/services", "name", "");
}

void complete_print(const Command *command, GPtrArray *options, char **words, const char *current,
                    Client *client)
{
    const Option *open = NULL; /* it still lacks its value */
    unsigned given = 0;
    for (; *words; words++) {
        if (!open && **words != '-')
            given++;
        open = open ? NULL : find_valued_option(options, *words);
    }

    if (open) {
        if (g_str_equal(open->value, "FILE") || g_str_equal(open->value, "WHERE"))
            puts(":files");
        else if (g_str_equal(open->value, "DIR"))
            puts(":folders");
    } else if (*current == '-') {
        for (unsigned i = 0; i < options->len; i++) {
            const Option *option = options->pdata[i];
            offer("--", option->name, option->help);
        }
    } else if (command->subcommands) {
        for (const Command *const *each = command->subcommands; *each; each++)
            offer("", (*each)->name, (*each)->summary);
    } else {
        offer_arguments(command, given, client);
    }
}
