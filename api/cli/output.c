#include "output.h"

#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/text.h>

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define COLUMN_GAP 2
#define ERASE_LINE "\r\033[K"
#define WRAP_OFF "\033[?7l"
#define WRAP_ON "\033[?7h"

/* Declares `text`: the printable result of the calling function's `format` and its arguments. */
#define FORMAT_PRINTABLE(text)                                                                     \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    g_autofree char *unsafe = g_strdup_vprintf(format, arguments);                                 \
    va_end(arguments);                                                                             \
    g_autofree char *text = text_printable(unsafe)

typedef struct {
    char *text;
    Tone tone;
} Cell;

struct Table {
    unsigned columns;
    GArray *cells; /* Cell */
};

static bool progress_shown, reports_in_json;

static bool is_terminal(FILE *stream)
{
    return isatty(fileno(stream)) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

static void paint(FILE *stream, Tone tone, const char *text)
{
    static const char *const codes[] = {
        [TONE_GOOD] = "32", [TONE_WARNING] = "33", [TONE_BAD] = "31",
        [TONE_FAINT] = "2", [TONE_HEADING] = "1",
    };
    const char *no_color = g_getenv("NO_COLOR");
    if (tone != TONE_PLAIN && !(no_color && *no_color) && is_terminal(stream))
        fprintf(stream, "\033[%sm%s\033[0m", codes[tone], text);
    else
        fputs(text, stream);
}

void output_text(Tone tone, const char *format, ...)
{
    FORMAT_PRINTABLE(text);
    paint(stdout, tone, text);
}

void output_line(Tone tone, const char *format, ...)
{
    FORMAT_PRINTABLE(text);
    paint(stdout, tone, text);
    output_newline();
}

void output_newline(void)
{
    putchar('\n');
}

static void print_json(FILE *stream, const cJSON *json)
{
    /* JSON escapes the ASCII control characters, but terminals also obey U+0080 to U+009F. */
    g_autofree char *text = json ? json_print(json) : g_strdup("null");
    for (const char *at = text; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        if (g_unichar_iscntrl(character))
            fprintf(stream, "\\u%04x", character);
        else
            fwrite(at, 1, (size_t)(g_utf8_next_char(at) - at), stream);
    }
    fputc('\n', stream);
}

void output_json(const cJSON *json)
{
    print_json(stdout, json);
}

bool output_flush(void)
{
    static int failure;
    if (!failure && (fflush(stdout) != 0 || ferror(stdout)))
        failure = errno ? errno : EIO;
    errno = failure;
    return !failure;
}

bool output_raw(const GString *text, GError **error)
{
    bool written = true;
    if (isatty(STDOUT_FILENO)) {
        g_autofree char *whole = g_utf8_make_valid(text->str, (gssize)text->len);
        g_auto(GStrv) lines = g_strsplit(whole, "\n", -1);
        for (char **line = lines; *line && (**line || line[1]); line++)
            output_line(TONE_PLAIN, "%s", *line);
    } else {
        written = fwrite(text->str, 1, text->len, stdout) == text->len;
    }
    return (written && output_flush()) ||
           error_set(error, ERROR_FAILED, "cannot write the output: %s", g_strerror(errno));
}

void output_report_in_json(bool json)
{
    reports_in_json = json;
}

static void report_json(const char *level, const char *code, const char *text)
{
    g_autoptr(cJSON) json = cJSON_CreateObject();
    json_add_string(json, "level", level);
    if (code)
        json_add_string(json, "code", code);
    json_add_string(json, "detail", text);
    print_json(stderr, json);
}

/* Further lines of an error are indented, so that they cannot pass for messages. */
static void report_text(Tone tone, const char *text)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", 0);
    paint(stderr, tone, "zkside:");
    for (char **line = lines; *line; line++) {
        g_autofree char *printable = text_printable(*line);
        fprintf(stderr, "%s%s\n", line == lines ? " " : "  ", printable);
    }
}

/* Only an error has a `code`. */
static void report(Tone tone, const char *level, const char *code, const char *text)
{
    output_flush();
    output_progress_end();
    if (reports_in_json)
        report_json(level, code, text);
    else
        report_text(tone, text);
}

void output_note(const char *format, ...)
{
    FORMAT_PRINTABLE(text);
    report(TONE_FAINT, "note", NULL, text);
}

void output_warning(const char *format, ...)
{
    FORMAT_PRINTABLE(text);
    report(TONE_WARNING, "warning", NULL, text);
}

void output_error(const char *code, const char *message)
{
    report(TONE_BAD, "error", code, message);
}

void output_hint(const char *format, ...)
{
    FORMAT_PRINTABLE(text);
    if (!reports_in_json)
        fprintf(stderr, "%s\n", text);
}

void output_staleness(int64_t stale)
{
    if (stale < 0)
        return;
    g_autofree char *age = duration_format(SECONDS(MAX(stale, 1)));
    output_warning("this may be out of date: ZooKeeper has not confirmed it for %s", age);
}

void output_progress(const char *format, ...)
{
    /* From the background it would overwrite the shell's prompt. */
    if (reports_in_json || !is_terminal(stderr) || tcgetpgrp(STDERR_FILENO) != getpgrp())
        return;
    FORMAT_PRINTABLE(text);
    output_flush();
    /* A line that wrapped could not be erased. */
    fprintf(stderr, ERASE_LINE WRAP_OFF "%s" WRAP_ON, text);
    progress_shown = true;
}

void output_progress_end(void)
{
    if (progress_shown)
        fputs(ERASE_LINE, stderr);
    progress_shown = false;
}

static void cell_clear(void *cell)
{
    g_free(((Cell *)cell)->text);
}

Table *table_new(const char *headings)
{
    g_auto(GStrv) names = g_strsplit(headings, "\t", 0);
    Table *table = g_new0(Table, 1);
    table->columns = g_strv_length(names);
    table->cells = g_array_new(false, false, sizeof(Cell));
    g_array_set_clear_func(table->cells, cell_clear);
    if (headings[strspn(headings, "\t")])
        for (char **name = names; *name; name++)
            table_cell(table, TONE_HEADING, "%s", *name);
    return table;
}

void table_cell(Table *table, Tone tone, const char *format, ...)
{
    FORMAT_PRINTABLE(text);
    Cell cell = { g_steal_pointer(&text), tone };
    g_array_append_val(table->cells, cell);
}

void table_text(Table *table, Tone tone, const char *text)
{
    bool is_empty = !text || !*text;
    table_cell(table, is_empty ? TONE_FAINT : tone, "%s", is_empty ? "-" : text);
}

static int display_width(const char *text)
{
    int width = 0;
    for (; *text; text = g_utf8_next_char(text)) {
        gunichar character = g_utf8_get_char(text);
        if (!g_unichar_iszerowidth(character))
            width += g_unichar_iswide(character) ? 2 : 1;
    }
    return width;
}

void table_print(const Table *table)
{
    g_assert(table->cells->len % table->columns == 0);
    const Cell *cells = &g_array_index(table->cells, Cell, 0);
    g_autofree int *widths = g_new0(int, table->columns);
    for (unsigned i = 0; i < table->cells->len; i++)
        widths[i % table->columns] = MAX(widths[i % table->columns], display_width(cells[i].text));

    int padding = 0; /* owed to the next cell that has text, so that no line ends in spaces */
    for (unsigned i = 0; i < table->cells->len; i++) {
        if (*cells[i].text) {
            printf("%*s", padding, "");
            paint(stdout, cells[i].tone, cells[i].text);
            padding = 0;
        }
        padding += widths[i % table->columns] - display_width(cells[i].text) + COLUMN_GAP;
        if ((i + 1) % table->columns == 0) {
            output_newline();
            padding = 0;
        }
    }
}

void table_free(Table *table)
{
    g_array_unref(table->cells);
    g_free(table);
}
