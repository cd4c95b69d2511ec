/* What a command is. Dispatch, option parsing, help and suggestions all come from these rows. */
#pragma once

#include <zkside/base/error.h>
#include <zkside/cli.h>

#include "api/cli/client/client.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define EXIT_WRONG_CALL 2
#define ANY_NUMBER UINT_MAX

/* Set one of the four targets. One that is not given on the command line keeps its value, so a
 * number's initialiser is its default. Text and lists start as NULL, are valid UTF-8 unless they
 * name a FILE or DIR, and are freed after the command has run. */
typedef struct {
    const char *name;  /* without the dashes; NULL ends a list */
    const char *value; /* such as "FILE"; NULL for a flag */
    const char *help;  /* a phrase with no full stop; ends with "(default: X)" if there is one */
    bool *flag;
    char **text;
    char ***list;      /* may be repeated */
    int64_t *duration; /* milliseconds */
} Option;

typedef struct {
    char **arguments; /* ends with NULL */
    unsigned argument_count;
    char **child;   /* what follows "--", or NULL */
    bool json;      /* --json was given */
    Client *client; /* NULL for an offline command */
    AgentRunner run_agent;
} Invocation;

typedef enum {
    CHILD_NONE, /* what follows "--" is then ordinary arguments */
    CHILD_OPTIONAL,
    CHILD_REQUIRED
} ChildUse;

typedef struct Command Command;
struct Command {
    const char *name;
    const char *arguments;   /* for the usage line, such as "[NAME]"; or NULL */
    const char *summary;     /* one short line with no full stop */
    const char *description; /* wrapped for display; "\n\n" starts a paragraph; or NULL */
    const char *examples;    /* command lines, separated by "\n" */
    unsigned min_arguments, max_arguments;
    ChildUse child;
    bool json;    /* takes --json */
    bool offline; /* talks to no agent */
    const Option *options, *shared_options;
    /* Returns the exit code. An `error` is printed; the agent's "invalid_request" turns
     * EXIT_FAILURE into EXIT_WRONG_CALL. */
    int (*run)(const Invocation *invocation, GError **error);
    const Command *const *subcommands; /* in place of `run`; ends with NULL */
};

/* From options.c. */

/* `options` holds const Option. Removes the options from `*words`, leaving the arguments. */
bool options_parse(GPtrArray *options, char ***words, GError **error);
/* Frees the text and lists that were read, and `options` itself. */
void options_free(GPtrArray *options);

/* Adds the member "metadata", from each KEY=VALUE of --meta, and returns it. `pairs` may be NULL.
 */
cJSON *options_add_metadata(cJSON *object, char *const *pairs, GError **error);
/* Likewise adds a filter for each. */
bool target_add_metadata(GString *target, char *const *pairs, GError **error);
/* `argument`, or if that is NULL all of standard input, which may be bytes of any kind. */
GString *options_argument_or_input(const char *argument, GError **error);
/* Fills `error` and returns EXIT_WRONG_CALL. The message is followed by a pointer to --help. */
int cli_wrong_call(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* From suggest.c. */

/* ` Did you mean "X"?`, or "" if no candidate is close. The caller frees it. */
char *suggest_closest(const char *word, const char *const *candidates);

/* Whether the agent is sure that the registry has no such service. If so it fills `error`, with a
 * suggestion. Blocks. */
bool suggest_for_unknown_service(Client *client, const char *name, GError **error);
/* Warns of each name that the registry lacks while it has one like it. Blocks. */
void suggest_for_awaited_services(Client *client, char *const *names);

/* From complete.c. `words` come before `current`, and lack those that name the command. `client`
 * may be NULL. */
void complete_print(const Command *command, GPtrArray *options, char **words, const char *current,
                    Client *client);

/* From help.c. `path` is what was typed to reach the command, such as "zkside config get".
 * `options` holds const Option. */
void help_print(FILE *stream, const char *path, const Command *command, GPtrArray *options);

extern const Command agent_command, config_command, deregister_command, doctor_command,
    disable_command, drain_command, enable_command, rules_command, split_command, elect_command,
    explain_command, heartbeat_command, id_command, lock_command, pick_command, queue_command,
    register_command, reload_command, run_command, services_command, set_metadata_command,
    status_command, undrain_command, validate_command, wait_command, watch_command;
