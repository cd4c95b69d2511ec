/* JSON through cJSON, with the checks that cJSON leaves out. */
#pragma once

#include <cjson/cJSON.h>
#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(cJSON, cJSON_Delete)

/* Refuses invalid UTF-8, NUL in any spelling and malformed escapes, at which cJSON would silently
 * cut a string. `text` need not be terminated. With `rest` NULL only white space may follow the
 * value; otherwise it is set to the first byte after it. */
cJSON *json_parse(const char *text, size_t length, const char **rest, GError **error);

/* The last member with exactly this name, as Jackson reads it; NULL if there is none or `object`
 * is no object. */
cJSON *json_get(const cJSON *object, const char *name);
/* NULL unless the member is a string. */
const char *json_get_string(const cJSON *object, const char *name);
/* False unless the member is `true`. */
bool json_get_bool(const cJSON *object, const char *name);
/* Reads a whole number or a string of digits; anything else gives `fallback`. */
int64_t json_get_integer(const cJSON *object, const char *name, int64_t fallback);

/* cJSON keeps a number only as a double, in which version 1.10 is 1.1. This gives each number in
 * `tree`, which was parsed from `text`, its spelling as `valuestring`. */
void json_literals_attach(cJSON *tree, const char *text, size_t length);
/* A string's value, "true", "false", or a number's attached spelling; else NULL. */
const char *json_literal(const cJSON *item);

/* NULL adds null. Invalid UTF-8 is replaced, so the document stays readable. */
void json_add_string(cJSON *object, const char *name, const char *text);
/* As a decimal string: a double cannot hold 64 bits. */
void json_add_int64(cJSON *object, const char *name, int64_t number);
/* As a number, for a count or a time, which stays far below 2^53. */
void json_add_count(cJSON *object, const char *name, uint64_t count);
/* As text that duration_parse() reads back. */
void json_add_duration(cJSON *object, const char *name, int64_t duration);
/* As an array; `texts` ends with NULL. */
void json_add_strings(cJSON *object, const char *name, const char *const *texts);
/* Adds to an array. Invalid UTF-8 is replaced. */
void json_append_string(cJSON *array, const char *text);
/* Adds a new, empty object to an array and returns it. */
cJSON *json_append_object(cJSON *array);

/* Compact text. The caller frees it with g_free(). */
char *json_print(const cJSON *json);
/* Appends `text`, valid UTF-8, as a quoted JSON string. */
void json_append_quoted(GString *out, const char *text);
