#include <zkside/base/path.h>

bool path_is_under(const char *path, const char *top)
{
    size_t length = strlen(top);
    return strncmp(path, top, length) == 0 && (path[length] == '\0' || path[length] == '/');
}

bool path_go_up(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
    return slash != NULL;
}

/* As the server's PathUtils, which sees a character past U+FFFF as two forbidden surrogates. */
gunichar path_find_forbidden(const char *path)
{
    for (; *path; path = g_utf8_next_char(path)) {
        gunichar c = g_utf8_get_char(path);
        if (c < 0x20 || (c >= 0x7f && c <= 0x9f) || (c >= 0xd800 && c <= 0xf8ff) || c >= 0xfff0)
            return c;
    }
    return 0;
}
