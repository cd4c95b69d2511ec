#include "session_store.h"

#include "session_file.h"

#include <glib/gstdio.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>
#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/loop.h>
#include <zkside/base/state_file.h>
#include <zkside/base/text.h>

#define EARLIER_SESSIONS 8
#define SLOW_MS SECONDS(2)
/* Giving up on the disk costs a new session, which other hosts notice, so it takes longer. */
#define HUNG_MS SECONDS(10)

/* Each starts the ids of its section's entries. */
static const char *const prefixes[SECTION_COUNT] = {
    [SECTION_NODES] = "node ", [SECTION_TOMBSTONES] = "retired ", [SECTION_SERVICES] = "service "
};

typedef struct {
    uint64_t added_at; /* the revision since which there has been an entry with this id */
    uint64_t hash;     /* of its value */
} SessionEntry;

struct SessionStore {
    cJSON *identity; /* whose file this is */
    cJSON *inherited[SECTION_COUNT];
    bool may_have_predecessor;
    ZkSession session;
    GArray *earlier; /* session ids, oldest first */
    char *address;
    GHashTable *entries; /* id to SessionEntry */
    GHashTable *changes; /* since the last save started, as in SessionUpdate */
    bool closing;

    SessionFile *file;   /* only the save that is under way may use it */
    StateWriter *writer; /* NULL if read-only */
    uint64_t revision;
    uint64_t started, ended; /* the revisions of the last save that started, and that ended */
    uint64_t saved;          /* the disk holds nothing older than this revision */
    int64_t started_at;      /* of the save that is under way */
    int64_t session_on_disk; /* the id that the next process may find, counting that save */
    Timer *timer;            /* marks SLOW_MS and HUNG_MS */
    Notifier *notifier;
};

typedef struct {
    SessionFile *file;
    SessionUpdate update;
    int64_t session_on_disk_before;
} SessionSave;

/* Containers share their host's boot, so the inode is what tells a copy of the folder. */
static void add_folder_identity(cJSON *identity, const char *dir)
{
    GStatBuf folder = { 0 };
    g_stat(dir, &folder);
    g_autofree char *inode = g_strdup_printf("%" PRIu64, (uint64_t)folder.st_ino);
    cJSON_DeleteItemFromObjectCaseSensitive(identity, "folder");
    json_add_string(identity, "folder", inode);
}

static cJSON *identify(const Config *config, const char *boot)
{
    const ZooKeeperConfig *zookeeper = &config->zookeeper;
    g_autofree char *ensemble = g_strconcat(zookeeper->connect, zookeeper->chroot, NULL);
    g_autofree char *identities =
        g_strjoin("\n", zookeeper->digest ?: "", zookeeper->sasl_user, NULL);
    g_autofree char *credentials = g_compute_checksum_for_string(G_CHECKSUM_SHA256, identities, -1);

    cJSON *identity = cJSON_CreateObject();
    add_folder_identity(identity, config->state_dir);
    json_add_string(identity, "boot", boot);
    json_add_string(identity, "ensemble", ensemble);
    json_add_string(identity, "root", zookeeper->root);
    json_add_string(identity, "credentials", credentials);
    return identity;
}

static cJSON *describe_session(const SessionStore *store)
{
    cJSON *head = cJSON_Duplicate(store->identity, true);
    g_autofree char *password =
        g_base64_encode(store->session.password, sizeof store->session.password);
    json_add_int64(head, "session", store->session.id);
    json_add_string(head, "password", password);
    json_add_string(head, "address", store->address);
    cJSON *earlier = cJSON_AddArrayToObject(head, "earlier");
    for (unsigned i = 0; i < store->earlier->len; i++)
        json_add_int64(json_append_object(earlier), "session",
                       g_array_index(store->earlier, int64_t, i));
    return head;
}

static GHashTable *no_changes(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

static void *capture(void *owner)
{
    SessionStore *store = owner;
    SessionSave *save = g_new(SessionSave, 1);
    *save = (SessionSave){
        .file = store->file,
        .update = { describe_session(store), store->changes, .is_last = store->closing },
        .session_on_disk_before = store->session_on_disk,
    };
    store->changes = no_changes();
    store->started = ++store->revision;
    store->started_at = loop_now();
    store->session_on_disk = store->session.id;
    timer_start(store->timer, SLOW_MS);
    return save;
}

static bool write_save(const char *dir, void *captured, GError **error)
{
    SessionSave *save = captured;
    state_dir_make(dir, NULL);
    add_folder_identity(save->update.head, dir);
    bool saved = session_file_save(save->file, dir, &save->update, error);
    g_hash_table_unref(save->update.changes);
    return saved;
}

static void finish_save(void *owner, void *captured, const GError *error)
{
    SessionSave *save = captured;
    SessionStore *store = owner;
    store->ended = store->started;
    if (!error || save->update.deleted)
        store->saved = store->ended;
    if (error)
        store->session_on_disk = save->update.deleted ? 0 : save->session_on_disk_before;
    timer_stop(store->timer);
    notifier_publish(store->notifier, NULL);
    cJSON_Delete(save->update.head);
    g_free(save);
}

static bool is_saving_for(const SessionStore *store, int64_t duration)
{
    return store->started > store->ended && loop_now() - store->started_at >= duration;
}

static void on_save_delayed(void *data)
{
    SessionStore *store = data;
    notifier_publish(store->notifier, NULL);
    if (!is_saving_for(store, HUNG_MS))
        timer_start(store->timer, SLOW_MS);
}

uint64_t session_store_revision(const SessionStore *store)
{
    return store->revision;
}

uint64_t session_store_flush(SessionStore *store)
{
    if (store->writer && store->saved < store->revision) {
        if (store->ended == store->revision)
            store->revision++;
        if (store->started < store->revision)
            state_writer_save_now(store->writer);
    }
    return store->revision;
}

SaveProgress session_store_progress(const SessionStore *store, uint64_t revision)
{
    if (!store->writer || store->saved >= revision)
        return SAVE_DONE;
    if (store->ended >= revision)
        return SAVE_FAILED;
    return is_saving_for(store, SLOW_MS) ? SAVE_SLOW : SAVE_PENDING;
}

SaveProgress session_store_node_progress(const SessionStore *store, const char *path,
                                         uint64_t revision)
{
    /* Waiting for the whole revision saves the verdict that lets the next process keep the node. */
    SaveProgress progress = session_store_progress(store, revision);
    if (progress == SAVE_PENDING)
        return SAVE_PENDING;
    g_autofree char *id = g_strconcat(prefixes[SECTION_NODES], path, NULL);
    const SessionEntry *entry = g_hash_table_lookup(store->entries, id);
    if (store->session_on_disk != store->session.id || entry->added_at <= store->saved)
        return SAVE_DONE;
    return is_saving_for(store, 0) && !is_saving_for(store, HUNG_MS) ? SAVE_PENDING : SAVE_FAILED;
}

Subscription *session_store_subscribe(SessionStore *store, Notice notice, void *data)
{
    return notifier_subscribe(store->notifier, NULL, notice, data);
}

static void note_change(SessionStore *store)
{
    store->revision++;
    if (store->writer)
        state_writer_save(store->writer);
}

/* False if that changes nothing. */
static bool set_entry(SessionStore *store, const char *id, const cJSON *value, uint64_t revision)
{
    g_autofree char *text = value ? json_print(value) : NULL;
    const SessionEntry *old = g_hash_table_lookup(store->entries, id);
    SessionEntry entry = { old ? old->added_at : revision, 0 };
    if (text) {
        entry.hash = text_hash(text, strlen(text), 0);
        if (old && old->hash == entry.hash)
            return false;
        g_hash_table_insert(store->entries, g_strdup(id), g_memdup2(&entry, sizeof entry));
    } else if (!g_hash_table_remove(store->entries, id)) {
        return false;
    }
    if (store->file)
        g_hash_table_insert(store->changes, g_strdup(id), g_steal_pointer(&text));
    return true;
}

void session_store_put(SessionStore *store, SessionSection section, const char *id,
                       const cJSON *value)
{
    g_autofree char *full_id = g_strconcat(prefixes[section], id, NULL);
    if (set_entry(store, full_id, value, store->revision + 1))
        note_change(store);
}

cJSON *session_store_take(SessionStore *store, SessionSection section)
{
    return g_steal_pointer(&store->inherited[section]);
}

static void add_earlier(SessionStore *store, int64_t id)
{
    if (id == 0)
        return;
    if (store->earlier->len == EARLIER_SESSIONS)
        g_array_remove_index(store->earlier, 0);
    g_array_append_val(store->earlier, id);
}

ZkSession session_store_session(const SessionStore *store)
{
    return store->session;
}

void session_store_set_session(SessionStore *store, ZkSession session)
{
    if (session.id == store->session.id)
        return;
    add_earlier(store, store->session.id);
    store->session = session;
    note_change(store);
}

bool session_store_is_earlier_session(const SessionStore *store, int64_t id)
{
    for (unsigned i = 0; i < store->earlier->len; i++) {
        if (g_array_index(store->earlier, int64_t, i) == id)
            return true;
    }
    return false;
}

bool session_store_may_have_predecessor(const SessionStore *store)
{
    return store->may_have_predecessor;
}

const char *session_store_address(const SessionStore *store)
{
    return store->address;
}

void session_store_set_address(SessionStore *store, const char *address)
{
    if (g_strcmp0(address, store->address) == 0)
        return;
    text_replace(&store->address, g_strdup(address));
    note_change(store);
}

static void inherit_section(SessionStore *store, SessionSection section, GHashTable *values)
{
    store->inherited[section] = cJSON_CreateArray();
    GHashTableIter all;
    g_hash_table_iter_init(&all, values);
    for (void *id, *value; g_hash_table_iter_next(&all, &id, &value);) {
        if (!g_str_has_prefix(id, prefixes[section]))
            continue;
        cJSON_AddItemToArray(store->inherited[section], cJSON_Duplicate(value, true));
        if (section == SECTION_NODES)
            set_entry(store, id, value, 0);
    }
}

static ZkSession read_session(const cJSON *saved)
{
    ZkSession session = { .id = json_get_integer(saved, "session", 0) };
    const char *encoded = json_get_string(saved, "password");
    size_t length = 0;
    g_autofree unsigned char *password = g_base64_decode(encoded ? encoded : "", &length);
    memcpy(session.password, password, MIN(length, sizeof session.password));
    return session;
}

static bool shares(const SessionStore *store, const cJSON *saved, const char *name)
{
    const char *ours = json_get_string(store->identity, name);
    return ours && g_strcmp0(ours, json_get_string(saved, name)) == 0;
}

static void inherit(SessionStore *store, const char *dir, const cJSON *saved)
{
    bool same_tree = shares(store, saved, "ensemble") && shares(store, saved, "root");
    if (same_tree)
        store->address = g_strdup(json_get_string(saved, "address"));
    /* A reboot looks just like a clone of the disk, whose original may be running. So the sessions
     * of another boot are not ours, and their nodes are waited out. */
    if (!shares(store, saved, "boot"))
        return;

    g_autoptr(GHashTable) values =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)cJSON_Delete);
    bool complete = session_file_collect(dir, saved, values);
    if (!complete)
        log_warning("starting a new session, since %s/session-changes is damaged or lost", dir);

    const cJSON *earlier = NULL;
    cJSON_ArrayForEach(earlier, json_get(saved, "earlier"))
        add_earlier(store, json_get_integer(earlier, "session", 0));
    /* Nodes made with other credentials carry the wrong ACL, so a new session replaces them. */
    if (complete && same_tree && shares(store, saved, "credentials"))
        store->session = read_session(saved);
    else
        add_earlier(store, json_get_integer(saved, "session", 0));
    store->session_on_disk = store->session.id;

    inherit_section(store, SECTION_SERVICES, values);
    if (same_tree) {
        inherit_section(store, SECTION_NODES, values);
        inherit_section(store, SECTION_TOMBSTONES, values);
    }
}

static void load(SessionStore *store, const char *dir)
{
    /* An agent leaves some file behind, unless it cannot write. */
    g_autoptr(GDir) listing = g_dir_open(dir, 0, NULL);
    store->may_have_predecessor = !listing || g_dir_read_name(listing) || access(dir, W_OK) < 0;

    g_autoptr(GError) error = NULL;
    g_autoptr(cJSON) saved = session_file_read(dir, &error);
    if (saved && shares(store, saved, "folder"))
        inherit(store, dir, saved);
    else if (saved)
        log_info("%s is a copy of another agent's, so its session is left alone", dir);
    else if (error_code(error) != ERROR_NOT_FOUND)
        log_warning("starting a new session, in place of the saved one: %s", error->message);
}

SessionStore *session_store_new(const Config *config, const char *boot)
{
    static const StateWriterHandlers handlers = {
        .name = SESSION_FILE,
        .min_interval = 200,
        .capture = capture,
        .write = write_save,
        .finish = finish_save,
    };
    SessionStore *store = g_new(SessionStore, 1);
    *store = (SessionStore){
        .identity = identify(config, boot),
        .earlier = g_array_new(false, false, sizeof(int64_t)),
        .entries = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .changes = no_changes(),
        .timer = timer_new(on_save_delayed, store),
        .notifier = notifier_new(),
    };
    if (!config->read_only) {
        store->file = session_file_new();
        load(store, config->state_dir);
        store->writer = state_writer_new(config->state_dir, &handlers, store);
    }
    return store;
}

void session_store_free(SessionStore *store)
{
    /* Also if nothing has changed, since the file may have been deleted. */
    if (store->session.id != 0)
        note_change(store);
    store->closing = true;
    state_writer_free(store->writer);
    g_clear_pointer(&store->file, session_file_free);
    g_hash_table_unref(store->changes);
    for (size_t section = 0; section < SECTION_COUNT; section++)
        cJSON_Delete(store->inherited[section]);
    notifier_free(store->notifier);
    timer_free(store->timer);
    g_hash_table_unref(store->entries);
    g_array_unref(store->earlier);
    cJSON_Delete(store->identity);
    g_free(store->address);
    g_free(store);
}
