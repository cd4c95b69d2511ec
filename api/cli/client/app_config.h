/* An application's properties, fetched from the agent. Placeholders are resolved on this side, so
 * the environment, which often holds secrets, never leaves the process. */
#pragma once

#include "client.h"

#include <zkside/properties_text.h>

/* As the options of the same names; each may be NULL. */
typedef struct {
    char *profile, *order, *prefix;
} ConfigFlags;

/* Asks for an answer in `format`; or with NULL, for one that app_config_read() takes. */
GString *app_config_target(const char *application, const ConfigFlags *flags, const char *format);
/* Fails as properties_read() does. */
Properties *app_config_read(const Answer *answer, const char *application, const ConfigFlags *flags,
                            const PropertiesReading *reading, bool as_variables, GError **error);

/* Blocks. Adds the properties to `*environment`, named as in the format env, with their
 * placeholders resolved against it. As in Spring, a variable that is set already beats a property.
 */
bool app_config_add_variables(Client *client, const char *application, const ConfigFlags *flags,
                              char ***environment, GError **error);
