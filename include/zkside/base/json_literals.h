/* Numbers in JSON as they were typed. cJSON keeps only a double, in which version 1.10 is 1.1. */
#pragma once

#include <zkside/base/json.h>

/* Gives each number in `tree`, which was parsed from `text`, its spelling as `valuestring`. */
void json_literals_attach(cJSON *tree, const char *text, size_t length);

/* A string's value, "true", "false", or a number's attached spelling; else NULL. */
const char *json_literal(const cJSON *item);
