/* An instance as the REST API shows it, and as `zkside watch` writes it to a file. */
#pragma once

#include <zkside/instance.h>

/* One line. It is rendered when first asked for, and then kept with the instance, because a host
 * calls few of the services that it knows. */
const char *instance_json(const Instance *instance);
