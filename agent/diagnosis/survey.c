#include "survey.h"

#include <zkside/base/error.h>
#include <zkside/instance.h>

/* Small, so that the catalog's own reads on this connection never wait long behind ours. */
#define WINDOW 64

struct Survey {
    Zk *zk;
    char *root;
    bool whole;
    Doctor *doctor; /* NULL once cancelled */
    SurveyDone done;
    void *data;
    GQueue unlisted; /* Folder: its children have not been asked for */
    GQueue listed;   /* Folder: some of its children have not been read */
    unsigned outstanding;
    GError *error;
};

/* The root, or a service. Its queue and each call in flight hold a reference. */
typedef struct {
    Survey *survey;
    char *name; /* "" for the root */
    unsigned depth;
    bool readable;
    GQueue unread; /* names of children */
} Folder;

static unsigned running;

static bool is_live(const Survey *survey)
{
    return survey->doctor && !survey->error;
}

static void add_folder(Survey *survey, const char *name, unsigned depth)
{
    Folder *folder = g_rc_box_new0(Folder);
    *folder = (Folder){ survey, g_strdup(name), depth, true, G_QUEUE_INIT };
    g_queue_push_tail(&survey->unlisted, folder);
}

static void finish_folder(void *data)
{
    Folder *folder = data;
    const Survey *survey = folder->survey;
    if (is_live(survey) && folder->depth > 0)
        doctor_finish_service(survey->doctor, folder->name, folder->readable);
    g_queue_clear_full(&folder->unread, g_free);
    g_free(folder->name);
}

static void folder_release(void *folder)
{
    g_rc_box_release_full(folder, finish_folder);
}

static void finish(Survey *survey)
{
    g_queue_clear_full(&survey->unlisted, folder_release);
    g_queue_clear_full(&survey->listed, folder_release);
    if (survey->doctor)
        survey->done(survey->error, survey->data);
    g_clear_error(&survey->error);
    g_free(survey->root);
    g_free(survey);
    running--;
}

static void fail(Survey *survey, const ZkReply *reply)
{
    if (survey->error)
        return;
    if (reply->result == ZK_NOT_AUTHORISED)
        error_set(&survey->error, ERROR_NOT_AUTHORISED,
                  "the ACL of %s does not let this agent read it; check zookeeper.digest_file",
                  survey->root);
    else
        error_set(&survey->error, ERROR_UNAVAILABLE, "reading the registry failed: %s; try again",
                  zk_result_text(reply->result));
}

static void on_children(const ZkReply *reply, void *data);
static void on_node(const ZkReply *reply, void *data);

/* Reads go before listings, so that few lists are in memory at a time. */
static bool send_next(Survey *survey)
{
    Folder *folder = g_queue_peek_head(&survey->listed);
    if (folder) {
        g_autofree char *id = g_queue_pop_head(&folder->unread);
        g_autofree char *path = g_build_path("/", "/", survey->root, folder->name, id, NULL);
        bool last = g_queue_is_empty(&folder->unread);
        zk_get(survey->zk, path, false, on_node,
               last ? g_queue_pop_head(&survey->listed) : g_rc_box_acquire(folder));
        return true;
    }
    folder = g_queue_pop_head(&survey->unlisted);
    if (folder) {
        g_autofree char *path = g_build_path("/", "/", survey->root, folder->name, NULL);
        zk_children(survey->zk, path, false, on_children, folder);
    }
    return folder != NULL;
}

static void after_reply(Survey *survey)
{
    survey->outstanding--;
    while (is_live(survey) && survey->outstanding < WINDOW && send_next(survey))
        survey->outstanding++;
    if (survey->outstanding == 0)
        finish(survey);
}

static void on_children(const ZkReply *reply, void *data)
{
    Folder *folder = data;
    Survey *survey = folder->survey;
    if (reply->result == ZK_NOT_AUTHORISED && folder->depth > 0)
        folder->readable = false;
    else if (reply->result != ZK_OK && reply->result != ZK_NO_NODE)
        fail(survey, reply);

    for (size_t i = 0; reply->result == ZK_OK && i < reply->child_count; i++) {
        if (folder->depth == 0)
            add_folder(survey, reply->children[i], 1);
        else
            g_queue_push_tail(&folder->unread, g_strdup(reply->children[i]));
    }
    if (g_queue_is_empty(&folder->unread))
        folder_release(folder);
    else
        g_queue_push_tail(&survey->listed, folder);
    after_reply(survey);
}

static void visit(const Folder *folder, const ZkReply *reply)
{
    Survey *survey = folder->survey;
    g_autofree char *id = g_path_get_basename(reply->path);
    ExaminedNode node = { .service = folder->name, .id = id };
    if (reply->result == ZK_OK) {
        node.data = reply->data;
        node.length = reply->length;
        node.is_folder = zk_stat_had_children(&reply->stat);
    }
    doctor_examine(survey->doctor, &node);

    if (node.is_folder && survey->whole && folder->depth < SERVICE_NAME_MAX_LEVELS) {
        g_autofree char *name = g_strconcat(folder->name, "/", id, NULL);
        add_folder(survey, name, folder->depth + 1);
    }
}

static void on_node(const ZkReply *reply, void *data)
{
    Folder *folder = data;
    Survey *survey = folder->survey;
    bool exists = reply->result == ZK_OK || reply->result == ZK_NOT_AUTHORISED;
    if (exists && is_live(survey))
        visit(folder, reply);
    else if (reply->result != ZK_NO_NODE)
        fail(survey, reply);
    folder_release(folder);
    after_reply(survey);
}

static void on_synced(const ZkReply *reply, void *survey)
{
    if (reply->result != ZK_OK)
        fail(survey, reply);
    after_reply(survey);
}

Survey *survey_start(Zk *zk, const char *root, const char *name, Doctor *doctor, SurveyDone done,
                     void *data, GError **error)
{
    if (!zk_status(zk)->connected) {
        error_set(error, ERROR_UNAVAILABLE,
                  "the agent is not connected to ZooKeeper; \"zkside status\" says why");
        return NULL;
    }
    if (running >= SURVEY_MAX_RUNNING) {
        error_set(error, ERROR_LIMIT,
                  "the registry is being read %d times over, which is the limit; try again later",
                  SURVEY_MAX_RUNNING);
        return NULL;
    }
    running++;
    Survey *survey = g_new(Survey, 1);
    *survey = (Survey){ .zk = zk,
                        .root = g_strdup(root),
                        .whole = !name,
                        .doctor = doctor,
                        .done = done,
                        .data = data,
                        .outstanding = 1 };
    add_folder(survey, name ? name : "", name ? 1 : 0);
    /* Whoever has just repaired a node, through another server, must see the repair. */
    zk_sync(zk, on_synced, survey);
    return survey;
}

void survey_cancel(Survey *survey)
{
    survey->doctor = NULL;
}
