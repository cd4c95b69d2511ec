#include "raw_text.h"

#include "output.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>
#include <zkside/api_limits.h>
#include <zkside/base/error.h>

GString *raw_text_read(const char *argument, GError **error)
{
    if (argument)
        return g_string_new(argument);
    g_autoptr(GString) text = g_string_sized_new(API_MAX_BODY + 1);
    g_string_set_size(text, fread(text->str, 1, API_MAX_BODY + 1, stdin));
    if (ferror(stdin))
        error_set(error, ERROR_FAILED, "cannot read standard input: %s", g_strerror(errno));
    else if (text->len > API_MAX_BODY)
        error_set(error, ERROR_TOO_LARGE, "the input is past the limit of %zu bytes", API_MAX_BODY);
    else
        return g_steal_pointer(&text);
    return NULL;
}

char *raw_text_as_utf8(const GString *text)
{
    return g_utf8_make_valid(text->str, (gssize)text->len);
}

bool raw_text_print(const GString *text, GError **error)
{
    bool written = true;
    if (isatty(STDOUT_FILENO)) {
        g_autofree char *whole = raw_text_as_utf8(text);
        g_auto(GStrv) lines = g_strsplit(whole, "\n", -1);
        for (char **line = lines; *line && (**line || line[1]); line++)
            output_line(TONE_PLAIN, "%s", *line);
    } else {
        written = fwrite(text->str, 1, text->len, stdout) == text->len;
    }
    return (written && output_flush()) ||
           error_set(error, ERROR_FAILED, "cannot write the output: %s", g_strerror(errno));
}
