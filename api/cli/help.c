/* The text of --help. Its layout is regular, so that manual pages can be made from it: a usage
 * line, paragraphs, then the sections "Commands:", "Options:" and "Examples:". */
#include "command.h"

#include <string.h>

#define LINE_WIDTH 80
#define INDENT 2

/* Continues a line that is already `indent` columns long. */
static void print_wrapped(FILE *stream, const char *text, int indent)
{
    g_auto(GStrv) words = g_strsplit(text, " ", 0);
    int column = indent;
    for (char **word = words; *word; word++) {
        if (word != words && column + 1 + (int)strlen(*word) > LINE_WIDTH)
            column = fprintf(stream, "\n%*s", indent, "") - 1;
        else if (word != words)
            column += fprintf(stream, " ");
        column += fprintf(stream, "%s", *word);
    }
    fputc('\n', stream);
}

/* `rows` holds a term, its explanation, the next term and so on. */
static void print_section(FILE *stream, const char *title, GPtrArray *rows)
{
    int width = 0;
    for (unsigned i = 0; i < rows->len; i += 2)
        width = MAX(width, (int)strlen(rows->pdata[i]));

    fprintf(stream, "\n%s:\n", title);
    for (unsigned i = 0; i < rows->len; i += 2) {
        int column = fprintf(stream, "%*s%-*s  ", INDENT, "", width, (char *)rows->pdata[i]);
        print_wrapped(stream, rows->pdata[i + 1], column);
    }
}

static void print_usage(FILE *stream, const char *path, const Command *command)
{
    static const char *const child_usage[] = {
        [CHILD_NONE] = "",
        [CHILD_OPTIONAL] = " [-- PROGRAM [ARGUMENT...]]",
        [CHILD_REQUIRED] = " -- PROGRAM [ARGUMENT...]",
    };
    fprintf(stream, "Usage: %s%s [OPTION...]", path, command->subcommands ? " COMMAND" : "");
    if (command->arguments)
        fprintf(stream, " %s", command->arguments);
    fprintf(stream, "%s\n", child_usage[command->child]);
}

static void print_description(FILE *stream, const Command *command)
{
    g_autofree char *text = g_strconcat(command->summary, ".", command->description ? "\n\n" : "",
                                        command->description, NULL);
    g_auto(GStrv) paragraphs = g_strsplit(text, "\n\n", 0);
    for (char **paragraph = paragraphs; *paragraph; paragraph++) {
        fputc('\n', stream);
        print_wrapped(stream, *paragraph, 0);
    }
}

static void print_commands(FILE *stream, const Command *const *commands)
{
    g_autoptr(GPtrArray) rows = g_ptr_array_new_with_free_func(g_free);
    for (; *commands; commands++) {
        g_ptr_array_add(rows, g_strdup((*commands)->name));
        g_ptr_array_add(rows, g_strdup((*commands)->summary));
    }
    print_section(stream, "Commands", rows);
}

static void print_options(FILE *stream, GPtrArray *options)
{
    g_autoptr(GPtrArray) rows = g_ptr_array_new_with_free_func(g_free);
    for (unsigned i = 0; i < options->len; i++) {
        const Option *option = options->pdata[i];
        g_ptr_array_add(
            rows, g_strconcat("--", option->name, option->value ? " " : "", option->value, NULL));
        g_ptr_array_add(rows, g_strconcat(option->help, option->list ? " (repeatable)" : "", NULL));
    }
    print_section(stream, "Options", rows);
}

static void print_examples(FILE *stream, const char *examples)
{
    g_auto(GStrv) lines = g_strsplit(examples, "\n", 0);
    fputs("\nExamples:\n", stream);
    for (char **line = lines; *line; line++)
        fprintf(stream, "%*s%s\n", INDENT, "", *line);
}

void help_print(FILE *stream, const char *path, const Command *command, GPtrArray *options)
{
    print_usage(stream, path, command);
    print_description(stream, command);
    if (command->subcommands)
        print_commands(stream, command->subcommands);
    print_options(stream, options);
    print_examples(stream, command->examples);
}
