/* Merged configuration in each of its formats. */
#pragma once

#include <zkside/coord_config.h>

/* {"index", "stale", "properties"} */
void properties_append_json(const Properties *properties, bool stale, GString *out);
/* A Java .properties file. */
void properties_append_file(const Properties *properties, GString *out);
/* Assignments for a POSIX shell, from a query with `as_variables`. */
void properties_append_variables(const Properties *properties, const char *prefix, GString *out);
