/* The members of an agent's answer, as text to show. The caller frees all but answer_text(). */
#pragma once

#include <zkside/base/json.h>

/* "" if the member is absent or null. */
const char *answer_text(const cJSON *object, const char *name);
/* A list of strings, with commas between them. */
char *answer_list(const cJSON *object, const char *name);
/* Milliseconds since the epoch, in local time; "" if there is none. */
char *answer_time(const cJSON *object, const char *name);
/* Its `metadata`, as "key=value key=value". */
char *answer_metadata(const cJSON *object);
/* Its `host` and `port`. */
char *answer_endpoint(const cJSON *object);
