/* Limits of the REST API that the command line has to know too. */
#pragma once

#include <zkside/base/duration.h>

#define API_MAX_BODY ((size_t)64 * 1024)
#define API_MAX_WAIT MINUTES(10)
/* How long a lock may stay taken after its release. */
#define API_MAX_KEEP DAYS(1)
