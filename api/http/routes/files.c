/* Files that are compiled into the program: the status page, and the API's description. */
#include "routes.h"

#include <string.h>

static const struct {
    const char *path, *text;
} files[] = {
#include "embedded_files.inc"
};

static const char *media_type_of(const char *path)
{
    static const struct {
        const char *suffix, *media_type;
    } types[] = {
        { ".html", "text/html; charset=utf-8" },
        { ".css", "text/css; charset=utf-8" },
        { ".js", "text/javascript; charset=utf-8" },
        { ".svg", "image/svg+xml" },
        { ".yaml", "application/yaml" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        if (g_str_has_suffix(path, types[i].suffix))
            return types[i].media_type;
    }
    return MEDIA_TEXT;
}

static void reply_file(Request *request, const char *path)
{
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        if (strcmp(files[i].path, path) != 0)
            continue;
        /* Nothing inline and nothing from elsewhere, and no script may turn a string into markup.
         */
        reply_header(
            request, "Content-Security-Policy",
            "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
            "connect-src 'self'; base-uri 'none'; form-action 'none'; "
            "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'");
        reply_header(request, "X-Content-Type-Options", "nosniff");
        reply_header(request, "Cache-Control", "no-cache");
        size_t length = strlen(files[i].text);
        reply_etag(request, index_from_bytes(files[i].text, length).text);
        reply_bytes(request, 200, media_type_of(path), files[i].text, length);
        return;
    }
    reply_problem(request, ERROR_NOT_FOUND, "the status page has no file %s", path);
}

static void get_page(Request *request, G_GNUC_UNUSED void *context)
{
    reply_file(request, "ui/index.html");
}

static void get_page_file(Request *request, G_GNUC_UNUSED void *context)
{
    g_autofree char *path = g_strconcat("ui/", request_subject(request), NULL);
    reply_file(request, path);
}

static void get_description(Request *request, G_GNUC_UNUSED void *context)
{
    reply_file(request, "openapi.yaml");
}

const Route routes_files[] = {
    { "GET", "/", ACCESS_READ, NULL, get_page },
    { "GET", "/ui/{file}", ACCESS_READ, NULL, get_page_file },
    { "GET", "/v1/openapi.yaml", ACCESS_READ, NULL, get_description },
    { 0 },
};
