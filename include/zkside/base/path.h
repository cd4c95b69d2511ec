/* ZooKeeper's paths and service names: levels with slashes between them. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Whether `path` is `top` or lies below it. */
bool path_is_under(const char *path, const char *top);
/* Cuts the last level off, in place; false if there is no slash. */
bool path_go_up(char *path);
/* The first character of `path`, valid UTF-8, that ZooKeeper refuses; 0 if there is none. */
gunichar path_find_forbidden(const char *path);
