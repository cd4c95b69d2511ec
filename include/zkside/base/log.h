/* One line on standard error per event. Any thread may log. Messages pass through
 * text_printable(), so text from the registry cannot forge a line. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO,
    LOG_LEVEL_DEBUG
} LogLevel;
typedef enum {
    LOG_FORMAT_TEXT,
    LOG_FORMAT_JSON
} LogFormat;

void log_configure(LogLevel level, LogFormat format);
void log_write(LogLevel level, const char *format, ...) G_GNUC_PRINTF(2, 3);

#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)

/* Lets one kind of message through a few times a minute; the next line that passes says how many
 * were dropped. Starts zeroed. */
typedef struct {
    int64_t window_start;
    unsigned written;
    unsigned dropped;
} LogLimit;

void log_limited(LogLimit *limit, LogLevel level, const char *format, ...) G_GNUC_PRINTF(3, 4);
