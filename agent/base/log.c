#include <zkside/base/duration.h>
#include <zkside/base/json.h>
#include <zkside/base/log.h>
#include <zkside/base/text.h>

#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#define LIMIT_WINDOW MINUTES(1)
#define LIMIT_LINES 5
/* Well under journald's line limit, past which the rest would start an entry of its own. */
#define MAX_MESSAGE_BYTES 2000

static const struct {
    const char *name;
    int priority;
} levels[] = {
    [LOG_LEVEL_ERROR] = { "error", LOG_ERR },
    [LOG_LEVEL_WARNING] = { "warning", LOG_WARNING },
    [LOG_LEVEL_INFO] = { "info", LOG_INFO },
    [LOG_LEVEL_DEBUG] = { "debug", LOG_DEBUG },
};

static _Atomic LogLevel threshold = LOG_LEVEL_INFO;
static _Atomic LogFormat line_format = LOG_FORMAT_TEXT;
static atomic_bool to_journal;
static GMutex limits_mutex;

/* systemd names the journal's stream, since a parent may have redirected ours elsewhere. */
static bool writes_to_journal(void)
{
    struct stat status;
    if (fstat(STDERR_FILENO, &status) < 0)
        return false;
    g_autofree char *stream =
        g_strdup_printf("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return g_strcmp0(stream, g_getenv("JOURNAL_STREAM")) == 0;
}

void log_configure(LogLevel level, LogFormat format)
{
    threshold = level;
    line_format = format;
    to_journal = writes_to_journal();
}

static char *timestamp(void)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *seconds = g_date_time_format(now, "%FT%T");
    return g_strdup_printf("%s.%03dZ", seconds, g_date_time_get_microsecond(now) / 1000);
}

G_GNUC_PRINTF(3, 0)
static void write_line(LogLevel level, unsigned dropped, const char *format, va_list arguments)
{
    g_autoptr(GString) raw = g_string_new(NULL);
    g_string_vprintf(raw, format, arguments);
    if (raw->len > MAX_MESSAGE_BYTES)
        g_string_append(g_string_truncate(raw, MAX_MESSAGE_BYTES), "...");
    if (dropped > 0)
        g_string_append_printf(raw, " (%u similar messages were dropped)", dropped);
    g_autofree char *message = text_printable(raw->str);
    g_autofree char *time = timestamp();

    g_autoptr(GString) line = g_string_new(NULL);
    if (to_journal)
        g_string_append_printf(line, "<%d>", levels[level].priority);
    if (line_format == LOG_FORMAT_JSON) {
        g_string_append_printf(line, "{\"time\":\"%s\",\"level\":\"%s\",\"message\":", time,
                               levels[level].name);
        json_append_quoted(line, message);
        g_string_append_c(line, '}');
    } else if (to_journal) {
        g_string_append(line, message);
    } else {
        g_string_append_printf(line, "%s %-7s %s", time, levels[level].name, message);
    }
    g_string_append_c(line, '\n');
    (void)fputs(line->str, stderr);
}

void log_write(LogLevel level, const char *format, ...)
{
    if (level > threshold)
        return;
    va_list arguments;
    va_start(arguments, format);
    write_line(level, 0, format, arguments);
    va_end(arguments);
}

static bool limit_admits(LogLimit *limit, unsigned *dropped)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&limits_mutex);
    int64_t now = g_get_monotonic_time() / 1000;
    if (limit->written == 0 || now - limit->window_start >= LIMIT_WINDOW) {
        *dropped = limit->dropped;
        *limit = (LogLimit){ .window_start = now };
    }
    bool admitted = limit->written < LIMIT_LINES;
    if (admitted)
        limit->written++;
    else
        limit->dropped++;
    return admitted;
}

void log_limited(LogLimit *limit, LogLevel level, const char *format, ...)
{
    unsigned dropped = 0;
    if (level > threshold || !limit_admits(limit, &dropped))
        return;
    va_list arguments;
    va_start(arguments, format);
    write_line(level, dropped, format, arguments);
    va_end(arguments);
}
