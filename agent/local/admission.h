/* What a caller may do to this host's services. Each check fails with the message for the caller.
 */
#pragma once

#include "member.h"

bool admission_check_writable(const LocalServices *local, GError **error);
bool admission_check_not_from_file(const Member *member, GError **error);
/* `member` is the one that has the key, or NULL. */
bool admission_check_key(const Member *member, Source source, GError **error);
/* All that registering takes. */
bool admission_check_service(const LocalServices *local, const ServiceSpec *spec, Source source,
                             GError **error);
/* A reason or a note, which may be NULL. */
bool admission_check_length(const char *what, const char *text, GError **error);
