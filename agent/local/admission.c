#include "admission.h"

#include <string.h>
#include <zkside/base/error.h>

bool admission_check_writable(const LocalServices *local, GError **error)
{
    return !local->config->read_only ||
           error_set(error, ERROR_READ_ONLY,
                     "this agent registers nothing, because read_only is set; restart it without");
}

bool admission_check_not_from_file(const Member *member, GError **error)
{
    return member->source != SOURCE_FILE ||
           error_set(error, ERROR_CONFLICT,
                     "\"%s\" comes from %s; change it there and reload, or drain it", member->key,
                     member->spec->origin);
}

bool admission_check_key(const Member *member, Source source, GError **error)
{
    if (!member)
        return true;
    if (!admission_check_not_from_file(member, error))
        return false;
    if (member->holder || (member->source == SOURCE_ATTACHED && source != SOURCE_ATTACHED))
        return error_set(error, ERROR_CONFLICT,
                         "\"%s\" is held by a running program, such as `zkside run`; stop that, or "
                         "use another key",
                         member->key);
    if (member->source != source)
        return error_set(error, ERROR_CONFLICT,
                         "\"%s\" is registered already; deregister it, or use another key",
                         member->key);
    return true;
}

bool admission_check_service(const LocalServices *local, const ServiceSpec *spec, Source source,
                             GError **error)
{
    if (!admission_check_writable(local, error))
        return false;
    if (local->stopping)
        return error_set(error, ERROR_UNAVAILABLE,
                         "the agent is stopping; try again when it is back");
    const Member *member = g_hash_table_lookup(local->members, spec->key);
    if (!admission_check_key(member, source, error))
        return false;
    const char *rival = member_rival(local, spec);
    if (rival)
        return error_set(error, ERROR_CONFLICT,
                         "\"%s\" has the same name, address and port; use that key, or remove it",
                         rival);
    if (!member && g_hash_table_size(local->members) >= CONFIG_MAX_SERVICES)
        return error_set(error, ERROR_LIMIT,
                         "this host has reached the limit of %d local services; deregister some",
                         CONFIG_MAX_SERVICES);
    return true;
}

bool admission_check_length(const char *what, const char *text, GError **error)
{
    return !text || strlen(text) <= LOCAL_MAX_REASON_BYTES ||
           error_set(error, ERROR_INVALID, "%s: got %zu bytes, expected at most %d", what,
                     strlen(text), LOCAL_MAX_REASON_BYTES);
}
