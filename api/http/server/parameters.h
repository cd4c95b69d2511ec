/* Reads a request's query. */
#pragma once

#include "request.h"

/* Parameters have been checked against the route's list, and are valid UTF-8 without NUL. NULL if
 * absent. */
const char *request_parameter(const Request *request, const char *name);
/* Every value of a parameter that may repeat, ending with NULL; NULL if there is none. */
const char *const *request_parameters(Request *request, const char *name);
/* The meta.KEY=VALUE parameters as key, value, key, value, NULL; NULL if there is none. */
const char *const *request_metadata(Request *request);

/* These leave `*value` alone when the parameter is absent. On a bad one they reply with a 400 and
 * return false. */
bool request_flag(Request *request, const char *name, bool *value);
bool request_duration(Request *request, const char *name, int64_t longest, int64_t *value);
bool request_integer(Request *request, const char *name, int64_t low, int64_t high, int64_t *value);
/* `*value` becomes the position in `choices`, which ends with NULL. */
bool request_choice(Request *request, const char *name, const char *const *choices,
                    unsigned *value);
