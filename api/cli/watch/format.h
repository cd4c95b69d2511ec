/* The files that `zkside watch` keeps: their names and contents. No I/O. */
#pragma once

#include "service.h"

#include <zkside/base/resolver.h>

typedef struct {
    GString *text;
    /* Of the instances that are registered by host name: */
    size_t named;
    size_t pending;           /* left out, since the name is still being looked up */
    size_t unresolved;        /* left out, since it has no address */
    const char *failing_host; /* one of those left out; borrowed from the service */
} Rendered;

/* As resolver_peek(). */
typedef const Resolution *(*HostResolver)(const char *host);

typedef struct {
    const char *name, *extension;
    /* Appends to `rendered->text`. */
    void (*render)(const WatchedService *service, HostResolver resolve, Rendered *rendered);
} WatchFormat;

/* Ends with a zeroed row. */
extern const WatchFormat watch_formats[];

/* One path segment that is not hidden, and differs for each service. The caller frees it. */
char *watch_file_name(const WatchFormat *format, const char *service);
