/* What commands print. All text passes through text_printable(), so nothing from the registry can
 * reach a terminal as an escape code. Colour appears only on a terminal, and not with NO_COLOR. */
#pragma once

#include <zkside/base/json.h>

typedef enum {
    TONE_PLAIN,
    TONE_GOOD,
    TONE_WARNING,
    TONE_BAD,
    TONE_FAINT,
    TONE_HEADING
} Tone;

/* On standard output: part of a line, or its end. */
void output_text(Tone tone, const char *format, ...) G_GNUC_PRINTF(2, 3);
void output_line(Tone tone, const char *format, ...) G_GNUC_PRINTF(2, 3);
void output_newline(void);
/* One line of JSON, for --json. */
void output_json(const cJSON *json);
/* A value or a queue item: exactly these bytes to a file or pipe; to a terminal, printable lines.
 */
bool output_raw(const GString *text, GError **error);
/* False, with errno, once standard output has failed: a command that never ends should then. */
bool output_flush(void);

/* Reports go to standard error, after "zkside: ", or once this is set as a line of JSON each. */
void output_report_in_json(bool json);
void output_note(const char *format, ...) G_GNUC_PRINTF(1, 2);
void output_warning(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* `code` is the error's stable name. The message may have several lines. */
void output_error(const char *code, const char *message);
/* A line for people, which JSON leaves out. */
void output_hint(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* Warns if an answer's `stale` is not -1. */
void output_staleness(int64_t stale);

/* A line on standard error that the next one overwrites, and that anything else printed there
 * erases. It shows only on a terminal. */
void output_progress(const char *format, ...) G_GNUC_PRINTF(1, 2);
void output_progress_end(void);

/* Columns, aligned by their width on a terminal. */
typedef struct Table Table;

/* `headings` is separated by tabs, and sets the number of columns; "\t" makes two with no heading
 * line. */
Table *table_new(const char *headings);
/* Fills the next cell, row by row. */
void table_cell(Table *table, Tone tone, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* Likewise; NULL or "" shows as a dash. */
void table_text(Table *table, Tone tone, const char *text);
void table_print(const Table *table);
void table_free(Table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)
