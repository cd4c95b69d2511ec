/* A request's target, split before it is decoded: libmicrohttpd decodes first, which turns %2F into
 * a separator and cuts the text at %00. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define TARGET_MAX_PARAMETERS 100

typedef struct {
    char *name, *value;
} Parameter;

/* Starts zeroed. */
typedef struct {
    char *authority; /* "host:port" of a target in absolute form, else NULL */
    char *path;      /* still encoded */
    Parameter *parameters;
    size_t parameter_count;
} RequestTarget;

bool target_parse(RequestTarget *target, const char *text, GError **error);
void target_clear(RequestTarget *target);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RequestTarget, target_clear)

/* Percent-decodes up to `end`, or all of it with NULL, into valid UTF-8 without NUL. The caller
 * frees it. */
char *target_decode(const char *start, const char *end, GError **error);
/* Checks the parameters against a route's list of them. */
bool target_check_parameters(const RequestTarget *target, const char *allowed, GError **error);
