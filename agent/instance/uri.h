/* The URIs that an instance may have. They come from other people's nodes, and end up in shell
 * variables, HTTP requests and proxies' files, so only a plain subset is let through. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Points into the text that was split. */
typedef struct {
    bool secure, speaks_http;
    const char *host; /* IPv6 in brackets; not terminated */
    size_t host_length;
    uint16_t port;    /* the scheme's own if the URI names none */
    const char *path; /* "" or from the first slash */
} Uri;

/* False unless `text` is scheme://host[:port][/path] with a scheme that we know. */
bool uri_split(const char *text, Uri *uri);
/* As uri_split(), and also false unless the URI names `host` and its path is safe to pass on. */
bool uri_split_for_host(const char *text, const char *host, Uri *uri);
