#include "nesting.h"

#include <string.h>
#include <zkside/base/loop.h>
#include <zkside/base/path.h>
#include <zkside/instance.h>

struct Nesting {
    Zk *zk;
    char *root;
    GHashTable *surveys; /* name to Survey */
    Timer *sweep;
    NestingWake wake;
    void *data;
};

/* What one folder holds. All services at or below it share the survey. */
typedef struct {
    Nesting *nesting;
    char *name;
    unsigned outstanding;
    bool interrupted;
    int64_t fresh_until;
    bool has_instances;
    char *nested; /* the name of a folder inside that has members, or NULL */
    GHashTable *waiters;
} Survey;

static void survey_free(void *data)
{
    Survey *survey = data;
    g_hash_table_unref(survey->waiters);
    g_free(survey->nested);
    g_free(survey->name);
    g_free(survey);
}

static gboolean survey_is_spent(G_GNUC_UNUSED void *name, void *value, G_GNUC_UNUSED void *data)
{
    const Survey *survey = value;
    return survey->outstanding == 0 && loop_now() >= survey->fresh_until;
}

static void sweep(void *data)
{
    Nesting *nesting = data;
    g_hash_table_foreach_remove(nesting->surveys, survey_is_spent, NULL);
    if (g_hash_table_size(nesting->surveys) > 0)
        timer_start(nesting->sweep, NESTING_FRESH_MS);
}

/* A folder that is missing, or that we may not read, stands in nobody's way. */
static void survey_count_reply(Survey *survey, ZkResult result)
{
    survey->interrupted |= zk_result_is_unanswered(result);
    if (--survey->outstanding > 0)
        return;
    survey->fresh_until = survey->interrupted ? 0 : loop_now() + NESTING_FRESH_MS;

    Nesting *nesting = survey->nesting;
    GHashTableIter waiters;
    void *waiter;
    g_hash_table_iter_init(&waiters, survey->waiters);
    while (g_hash_table_iter_next(&waiters, &waiter, NULL))
        nesting->wake(waiter, nesting->data);
    g_hash_table_remove_all(survey->waiters);
    timer_ensure(nesting->sweep, NESTING_FRESH_MS);
}

static void on_child(const ZkReply *reply, void *data)
{
    if (reply->result == ZK_CLOSED)
        return;
    Survey *survey = data;
    if (reply->result == ZK_OK) {
        const char *id = strrchr(reply->path, '/') + 1;
        g_autoptr(Instance) instance =
            instance_parse(survey->name, id, reply->data, reply->length, NULL);
        if (instance)
            survey->has_instances = true;
        else if (reply->stat.child_count > 0 && !survey->nested)
            survey->nested = g_strjoin("/", survey->name, id, NULL);
    }
    survey_count_reply(survey, reply->result);
}

static void on_children(const ZkReply *reply, void *data)
{
    if (reply->result == ZK_CLOSED)
        return;
    Survey *survey = data;
    for (size_t i = 0; reply->result == ZK_OK && i < reply->child_count; i++) {
        /* Nearly all instances are named by a UUID, and no service is: that saves the reads. */
        if (g_uuid_string_is_valid(reply->children[i])) {
            survey->has_instances = true;
            continue;
        }
        g_autofree char *path = g_strjoin("/", reply->path, reply->children[i], NULL);
        survey->outstanding++;
        zk_get(survey->nesting->zk, path, false, on_child, survey);
    }
    survey_count_reply(survey, reply->result);
}

static Survey *survey_ensure(Nesting *nesting, const char *name)
{
    Survey *survey = g_hash_table_lookup(nesting->surveys, name);
    if (survey && !survey_is_spent(NULL, survey, NULL))
        return survey;

    survey = g_new(Survey, 1);
    *survey = (Survey){
        .nesting = nesting,
        .name = g_strdup(name),
        .outstanding = 1,
        .waiters = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    g_hash_table_replace(nesting->surveys, survey->name, survey);
    g_autofree char *path = g_build_path("/", nesting->root, name, NULL);
    zk_children(nesting->zk, path, false, on_children, survey);
    return survey;
}

NestingVerdict nesting_check(Nesting *nesting, const char *name, const char *waiter, char **reason)
{
    Survey *own = survey_ensure(nesting, name);
    Survey *pending = own->outstanding > 0 ? own : NULL;
    const Survey *occupied = NULL;
    g_autofree char *level = g_strdup(name);
    while (path_go_up(level)) {
        Survey *parent = survey_ensure(nesting, level);
        if (parent->outstanding > 0)
            pending = parent;
        else if (parent->has_instances)
            occupied = parent;
    }

    if (pending) {
        g_hash_table_add(pending->waiters, g_strdup(waiter));
        return NESTING_PENDING;
    }
    if (occupied)
        *reason = g_strdup_printf("\"%s\" has instances, and a name inside it would break Java's "
                                  "look-up of them; choose a name that is not under \"%s/\"",
                                  occupied->name, occupied->name);
    else if (own->nested)
        *reason = g_strdup_printf("\"%s\" is in use, so Java's look-up of \"%s\" would throw; "
                                  "choose a name with no other service inside it",
                                  own->nested, name);
    return occupied || own->nested ? NESTING_CLASH : NESTING_CLEAR;
}

void nesting_note_instance(Nesting *nesting, const char *name)
{
    survey_ensure(nesting, name)->has_instances = true;
    g_autofree char *level = g_strdup(name);
    while (path_go_up(level)) {
        Survey *parent = survey_ensure(nesting, level);
        if (!parent->nested)
            parent->nested = g_strdup(name);
    }
}

Nesting *nesting_new(Zk *zk, const char *root, NestingWake wake, void *data)
{
    Nesting *nesting = g_new(Nesting, 1);
    *nesting = (Nesting){
        .zk = zk,
        .root = g_strdup(root),
        .surveys = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, survey_free),
        .sweep = timer_new(sweep, nesting),
        .wake = wake,
        .data = data,
    };
    return nesting;
}

void nesting_free(Nesting *nesting)
{
    if (!nesting)
        return;
    timer_free(nesting->sweep);
    g_hash_table_unref(nesting->surveys);
    g_free(nesting->root);
    g_free(nesting);
}
