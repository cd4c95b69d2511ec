/* Changing a service that is registered already. */
#pragma once

#include <zkside/config.h>

/* `spec` with a JSON merge patch (RFC 7386) applied to its metadata. `patch` is an object or null,
 * and has been through json_literals_attach(). Errors are ERROR_INVALID. */
ServiceSpec *spec_patch_metadata(const ServiceSpec *spec, const cJSON *patch, GError **error);
/* What `old` has and `spec` leaves out, as phrases that any caller may see. A setting that has
 * merely changed is not listed. The caller frees the list. */
char **spec_list_dropped(const ServiceSpec *old, const ServiceSpec *spec);
