/* How a caller shows that its service is still there: by heartbeats, or by staying attached.
 * Neither waits for the disk. */
#include "admission.h"

#include <zkside/base/error.h>

bool local_heartbeat(LocalServices *local, const char *key, bool passed, const char *note,
                     bool *unsaved, GError **error)
{
    Member *member =
        admission_check_length("note", note, error) ? member_find(local, key, error) : NULL;
    if (!member)
        return false;
    uint64_t before = session_store_revision(local->session_store);
    bool fed = member_heartbeat(member, passed, note);
    uint64_t after = session_store_revision(local->session_store);
    *unsaved = after != before ||
               (!passed && session_store_progress(local->session_store, after) != SAVE_DONE);
    return fed ||
           error_set(error, ERROR_CONFLICT,
                     "\"%s\" has no ttl check to feed; give it one, such as {\"ttl\": \"10s\"}",
                     key);
}

bool local_attach(LocalServices *local, ServiceSpec *spec, const void *holder, GError **error)
{
    if (!admission_check_service(local, spec, SOURCE_ATTACHED, error))
        return false;
    Member *member = g_hash_table_lookup(local->members, spec->key);
    if (!member)
        member = member_new(local, spec->key);
    member->holder = holder;
    timer_stop(member->expiry);
    member_put(local, spec, SOURCE_ATTACHED, NULL);
    /* A caller that comes back after a restart of the agent says nothing new of its health. */
    if (!member->health || health_state(member->health) != HEALTH_FAILING)
        member_heartbeat(member, true, NULL);
    member_refresh(member);
    return true;
}

bool local_is_attached_by(const LocalServices *local, const char *key, const void *holder)
{
    const Member *member = g_hash_table_lookup(local->members, key);
    return member && member->holder == holder;
}

void local_detach(LocalServices *local, const char *key, const void *holder, bool keep)
{
    if (!local_is_attached_by(local, key, holder))
        return;
    Member *member = g_hash_table_lookup(local->members, key);
    if (keep) {
        member_await_holder(member);
    } else {
        log_info("%s: removed, since its caller has gone", key);
        member_remove(member);
    }
}
