/* A disable and a guarded drain that each count the other's instance could leave a service with
 * none. So a disable is decided and written under the drains' lock. */
#include <zkside/base/error.h>
#include <zkside/drain_guard.h>

#define LOCK_WAIT_MS SECONDS(3)

typedef struct {
    Agent *agent;
    RulesEdit edit; /* with texts of its own */
    LeaseId lease;  /* empty unless it has the lock */
    RulesEdited done;
    void *data;
} GuardedEdit;

static void finish(const GError *error, void *data)
{
    g_autofree GuardedEdit *guarded = data;
    if (*guarded->lease.text && guarded->agent->coord)
        coord_release(guarded->agent->coord, guarded->lease.text, 0, NULL, NULL);
    guarded->done(error, guarded->data);
    service_rules_free(guarded->edit.wanted);
    g_free((char *)guarded->edit.name);
    g_free((char *)guarded->edit.expected);
}

static void on_locked(const CoordReply *reply, void *data)
{
    GuardedEdit *guarded = data;
    ErrorCode code = reply->error ? error_code(reply->error) : ERROR_FAILED;
    if (code == ERROR_BUSY || code == ERROR_UNAVAILABLE || code == ERROR_LIMIT) {
        g_autoptr(GError) error = NULL;
        error_set(&error, ERROR_UNAVAILABLE,
                  "nothing was disabled, since the drains' lock cannot be had: %s. To go ahead "
                  "without it use --force, or force=true over REST",
                  code == ERROR_BUSY ? "a drain is under way" : reply->error->message);
        finish(error, guarded);
        return;
    }
    /* Any other failure, such as an ACL, lasts. It must not keep a sick instance in traffic. */
    if (!reply->error)
        g_strlcpy(guarded->lease.text, reply->lease, sizeof guarded->lease.text);
    RulesEdit edit = guarded->edit;
    guarded->edit.wanted = NULL;
    rules_edit(guarded->agent->rules, guarded->agent->catalog, &edit, finish, guarded);
}

static bool disables_more(Agent *agent, const RulesEdit *edit)
{
    const Service *service =
        edit->wanted->disabled->len > 0 ? catalog_find(agent->catalog, edit->name, NULL) : NULL;
    for (size_t i = 0; service && i < service->count; i++) {
        const Instance *instance = service->instances[i];
        if (service_rules_disabling(edit->wanted, instance) &&
            !rules_disabling(agent->rules, instance))
            return true;
    }
    return false;
}

void drain_guard_edit_rules(Agent *agent, const RulesEdit *edit, RulesEdited done, void *data)
{
    if (edit->force || !disables_more(agent, edit)) {
        rules_edit(agent->rules, agent->catalog, edit, done, data);
        return;
    }
    GuardedEdit *guarded = g_new(GuardedEdit, 1);
    *guarded = (GuardedEdit){ .agent = agent, .edit = *edit, .done = done, .data = data };
    guarded->edit.name = g_strdup(edit->name);
    guarded->edit.expected = g_strdup(edit->expected);
    const LeaseAsk ask = { .path = DRAIN_GUARD_LOCK,
                           .recipe = RECIPE_EXCLUSIVE,
                           .wait = LOCK_WAIT_MS,
                           .ttl = DRAIN_GUARD_OVERHEAD_MS };
    coord_acquire(agent->coord, &ask, on_locked, guarded);
}
