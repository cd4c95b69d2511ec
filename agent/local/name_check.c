/* A check reads the name's own folder and each folder above it. What was found in one folder is
 * kept for a moment, and shared by all the names at or below it. */
#include "name_check.h"

#include <zkside/base/loop.h>
#include <zkside/base/path.h>
#include <zkside/base/text.h>
#include <zkside/walk.h>

/* A folder's instances are nearly always of one format, so only a few of them are read. */
#define SAMPLED_INSTANCES 3
#define UUID_VERSION_AT 14

struct NameChecker {
    Zk *zk;
    char *root;
    GHashTable *folders; /* name to ServiceFolder */
    Timer *sweep;
    Notifier *notifier;  /* the topic is a folder's name, published when it has been read */
    uint64_t dubbo_free; /* the version of the last service that had no Dubbo instance */
};

typedef struct {
    NameChecker *checker;
    char *name;
    bool reading;
    int64_t fresh_until;
    unsigned sampled;
    bool has_instances, has_ours; /* the second: of the format that we write */
    char *dubbo, *custom;         /* the id of an instance of that format, or NULL */
    char *nested;                 /* the name of a folder inside that has children, or NULL */
} ServiceFolder;

static void folder_free(void *data)
{
    ServiceFolder *folder = data;
    g_free(folder->dubbo);
    g_free(folder->custom);
    g_free(folder->nested);
    g_free(folder->name);
    g_free(folder);
}

static gboolean is_outdated(G_GNUC_UNUSED void *name, void *value, G_GNUC_UNUSED void *data)
{
    const ServiceFolder *folder = value;
    return !folder->reading && loop_now() >= folder->fresh_until;
}

static void sweep(void *data)
{
    NameChecker *checker = data;
    g_hash_table_foreach_remove(checker->folders, is_outdated, NULL);
    if (g_hash_table_size(checker->folders) > 0)
        timer_start(checker->sweep, NAME_CHECK_FRESH_MS);
}

/* Nearly all instances are named by a UUID, and no service is. Ours are of version 5. */
static WalkStep choose_child(G_GNUC_UNUSED const char *name, const char *child, void *data)
{
    ServiceFolder *folder = data;
    if (!g_uuid_string_is_valid(child))
        return WALK_READ;
    folder->has_instances = true;
    if (child[UUID_VERSION_AT] == '5')
        folder->has_ours = true;
    return !folder->has_ours && folder->sampled++ < SAMPLED_INSTANCES ? WALK_READ : WALK_SKIP;
}

static void note_instance(ServiceFolder *folder, const Instance *instance)
{
    folder->has_instances = true;
    if (instance->format == INSTANCE_FORMAT_CURATOR)
        folder->has_ours = true;
    else if (instance->format == INSTANCE_FORMAT_DUBBO)
        text_replace(&folder->dubbo, g_strdup(instance->id));
    else if (instance->format == INSTANCE_FORMAT_CUSTOM_PAYLOAD)
        text_replace(&folder->custom, g_strdup(instance->id));
}

/* A node that we may not read stands in nobody's way. */
static bool visit_child(const char *name, const char *child, const ZkReply *reply, void *data)
{
    ServiceFolder *folder = data;
    if (reply->result != ZK_OK)
        return false;
    g_autoptr(Instance) instance = instance_parse(name, child, reply->data, reply->length, NULL);
    if (instance)
        note_instance(folder, instance);
    else if (reply->stat.child_count > 0 && !folder->nested)
        folder->nested = g_strjoin("/", name, child, NULL);
    return false;
}

static void on_folder_read(ZkResult result, void *data)
{
    ServiceFolder *folder = data;
    folder->reading = false;
    folder->fresh_until = zk_result_is_unanswered(result) ? 0 : loop_now() + NAME_CHECK_FRESH_MS;
    notifier_publish(folder->checker->notifier, folder->name);
    timer_ensure(folder->checker->sweep, NAME_CHECK_FRESH_MS);
}

/* Starts to read it, unless that was done a moment ago. */
static ServiceFolder *get_folder(NameChecker *checker, const char *name)
{
    static const WalkHandlers handlers = { .choose = choose_child,
                                           .visit = visit_child,
                                           .done = on_folder_read };
    ServiceFolder *folder = g_hash_table_lookup(checker->folders, name);
    if (folder && !is_outdated(NULL, folder, NULL))
        return folder;

    folder = g_new(ServiceFolder, 1);
    *folder = (ServiceFolder){ .checker = checker, .name = g_strdup(name), .reading = true };
    g_hash_table_replace(checker->folders, folder->name, folder);
    walk_start(checker->zk, checker->root, name, &handlers, folder);
    return folder;
}

/* One of the name's folders that is still being read, or NULL. */
static const ServiceFolder *find_unread(NameChecker *checker, const char *name)
{
    const ServiceFolder *unread = NULL;
    g_autofree char *level = g_strdup(name);
    do {
        const ServiceFolder *folder = get_folder(checker, level);
        if (folder->reading)
            unread = folder;
    } while (path_go_up(level));
    return unread;
}

static char *describe_dubbo(const char *name, const char *id)
{
    return g_strdup_printf("\"%s\" is the name of a Dubbo application (node %s), whose consumers "
                           "would throw on our node; choose another name",
                           name, id);
}

static char *describe_clash(const NameChecker *checker, const char *name)
{
    g_autofree char *level = g_strdup(name);
    while (path_go_up(level)) {
        const ServiceFolder *parent = g_hash_table_lookup(checker->folders, level);
        if (parent->has_instances)
            return g_strdup_printf("\"%s\" has instances, and a name inside it would break Java's "
                                   "look-up of them; choose a name that is not under \"%s/\"",
                                   level, level);
    }
    const ServiceFolder *own = g_hash_table_lookup(checker->folders, name);
    if (own->nested)
        return g_strdup_printf("\"%s\" is in use, so Java's look-up of \"%s\" would throw; "
                               "choose a name with no other service inside it",
                               own->nested, name);
    if (own->dubbo)
        return describe_dubbo(name, own->dubbo);
    if (own->custom && !own->has_ours)
        return g_strdup_printf(
            "the instances of \"%s\" have a payload class of their own (node %s), "
            "whose readers would throw on our node; choose another name",
            name, own->custom);
    return NULL;
}

char *name_check_for_dubbo(NameChecker *checker, Catalog *catalog, const char *name)
{
    /* The nodes of one name ask one after another, and share one look at its instances. */
    const Service *service = catalog_find(catalog, name, NULL);
    if (!service || service->version == checker->dubbo_free ||
        catalog_staleness(catalog, service) >= 0)
        return NULL;
    for (size_t i = 0; i < service->count; i++) {
        const Instance *instance = service->instances[i];
        if (instance->format == INSTANCE_FORMAT_DUBBO &&
            catalog_find_instance(catalog, name, instance->id))
            return describe_dubbo(name, instance->id);
    }
    checker->dubbo_free = service->version;
    return NULL;
}

void name_check_start(NameChecker *checker, const char *name)
{
    find_unread(checker, name);
}

NameVerdict name_check(NameChecker *checker, const char *name, char **reason)
{
    if (find_unread(checker, name))
        return NAME_PENDING;
    *reason = describe_clash(checker, name);
    return *reason ? NAME_CLASH : NAME_CLEAR;
}

Subscription *name_check_subscribe(NameChecker *checker, const char *name, Notice notice,
                                   void *data)
{
    return notifier_subscribe(checker->notifier, find_unread(checker, name)->name, notice, data);
}

void name_check_note_instance(NameChecker *checker, const char *name)
{
    get_folder(checker, name)->has_instances = true;
    g_autofree char *level = g_strdup(name);
    while (path_go_up(level)) {
        ServiceFolder *parent = get_folder(checker, level);
        if (!parent->nested)
            parent->nested = g_strdup(name);
    }
}

NameChecker *name_checker_new(Zk *zk, const char *root)
{
    NameChecker *checker = g_new(NameChecker, 1);
    *checker = (NameChecker){
        .zk = zk,
        .root = g_strdup(root),
        .folders = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, folder_free),
        .sweep = timer_new(sweep, checker),
        .notifier = notifier_new(),
    };
    return checker;
}

void name_checker_free(NameChecker *checker)
{
    if (!checker)
        return;
    notifier_free(checker->notifier);
    timer_free(checker->sweep);
    g_hash_table_unref(checker->folders);
    g_free(checker->root);
    g_free(checker);
}
