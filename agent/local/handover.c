#include "handover.h"

#include "journal.h"

#include <glib/gstdio.h>
#include <inttypes.h>
#include <string.h>
#include <zkside/base/error.h>

#define EARLIER_SESSIONS 8
/* How long a disk that hangs may hold a registration up. */
#define PATIENCE_MS 1000

/* Each starts the ids of its section's entries. */
static const char *const prefixes[HANDOVER_SECTION_COUNT] = {
    [HANDOVER_NODES] = "node ", [HANDOVER_RETIRED] = "retired ", [HANDOVER_SERVICES] = "service "
};

struct Handover {
    cJSON *identity; /* whose file this is */
    cJSON *left[HANDOVER_SECTION_COUNT];
    ZkSession session;
    GArray *earlier; /* session ids, oldest first */
    char *address;

    Journal *journal; /* NULL if read-only */
    uint64_t revision, wanted, saving, settled;
    bool overdue;
    Timer *hurry, *patience;
    Callback on_settled;
    void *data;
};

static void save_head(Handover *handover)
{
    handover->revision++;
    if (!handover->journal)
        return;
    g_autoptr(cJSON) head = cJSON_Duplicate(handover->identity, true);
    g_autofree char *password =
        g_base64_encode(handover->session.password, sizeof handover->session.password);
    json_add_int64(head, "session", handover->session.id);
    json_add_string(head, "password", password);
    json_add_string(head, "address", handover->address);
    cJSON *earlier = cJSON_AddArrayToObject(head, "earlier");
    for (unsigned i = 0; i < handover->earlier->len; i++)
        json_add_int64(json_append_object(earlier), "session",
                       g_array_index(handover->earlier, int64_t, i));
    journal_set_head(handover->journal, head);
}

static void schedule_hurry(Handover *handover)
{
    if (!handover->saving && handover->wanted > handover->settled)
        timer_ensure(handover->hurry, 0);
}

/* After a failure nothing is left to resume the session from, so nodes may be made all the same. */
static void on_saved(G_GNUC_UNUSED const GError *error, void *data)
{
    Handover *handover = data;
    if (!handover->on_settled)
        return;
    handover->settled = handover->saving;
    handover->saving = 0;
    handover->overdue = false;
    timer_stop(handover->patience);
    schedule_hurry(handover);
    handover->on_settled(handover->data);
}

static void save_now(void *data)
{
    Handover *handover = data;
    handover->saving = handover->revision;
    timer_start(handover->patience, PATIENCE_MS);
    journal_save(handover->journal, on_saved, handover);
}

static void lose_patience(void *data)
{
    Handover *handover = data;
    handover->overdue = true;
    handover->on_settled(handover->data);
}

void handover_hurry(Handover *handover, Callback settled, void *data)
{
    handover->on_settled = settled;
    handover->data = data;
    handover->wanted = handover->revision;
    schedule_hurry(handover);
}

uint64_t handover_revision(const Handover *handover)
{
    return handover->revision;
}

bool handover_is_settled(const Handover *handover, uint64_t revision)
{
    return handover->overdue || handover->settled >= revision;
}

char *handover_boot_id(void)
{
    char *id = NULL;
    if (!g_file_get_contents("/proc/sys/kernel/random/boot_id", &id, NULL, NULL))
        return NULL;
    return g_strchomp(id);
}

static cJSON *identify(const Config *config, const char *boot)
{
    const ZooKeeperConfig *zookeeper = &config->zookeeper;
    GStatBuf folder = { 0 };
    g_stat(config->state_dir, &folder);
    g_autofree char *inode = g_strdup_printf("%" PRIu64, (uint64_t)folder.st_ino);
    g_autofree char *ensemble = g_strconcat(zookeeper->connect, zookeeper->chroot, NULL);
    g_autofree char *credentials = g_compute_checksum_for_string(
        G_CHECKSUM_SHA256, zookeeper->digest ? zookeeper->digest : "", -1);

    cJSON *identity = cJSON_CreateObject();
    /* Containers share their host's boot, so the inode is what tells a copy of the folder. */
    json_add_string(identity, "folder", inode);
    json_add_string(identity, "boot", boot);
    json_add_string(identity, "ensemble", ensemble);
    json_add_string(identity, "root", zookeeper->root);
    json_add_string(identity, "credentials", credentials);
    return identity;
}

static bool shares(const Handover *handover, const cJSON *saved, const char *member)
{
    const char *ours = json_get_string(handover->identity, member);
    return ours && g_strcmp0(ours, json_get_string(saved, member)) == 0;
}

static void add_earlier(Handover *handover, int64_t id)
{
    if (id == 0)
        return;
    if (handover->earlier->len == EARLIER_SESSIONS)
        g_array_remove_index(handover->earlier, 0);
    g_array_append_val(handover->earlier, id);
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

static void take_section(Handover *handover, HandoverSection section, GHashTable *entries)
{
    handover->left[section] = cJSON_CreateArray();
    GHashTableIter all;
    g_hash_table_iter_init(&all, entries);
    for (void *id, *entry; g_hash_table_iter_next(&all, &id, &entry);) {
        if (g_str_has_prefix(id, prefixes[section]))
            cJSON_AddItemToArray(handover->left[section], cJSON_Duplicate(entry, true));
    }
}

static void take_up(Handover *handover, const cJSON *saved, GHashTable *entries)
{
    bool same_tree = shares(handover, saved, "ensemble") && shares(handover, saved, "root");
    if (same_tree)
        handover->address = g_strdup(json_get_string(saved, "address"));
    /* A reboot looks just like a clone of the disk, whose original may be running. So the sessions
     * of another boot are not ours, and their nodes are waited out. */
    if (!shares(handover, saved, "boot"))
        return;

    const cJSON *earlier = NULL;
    cJSON_ArrayForEach(earlier, json_get(saved, "earlier"))
        add_earlier(handover, json_get_integer(earlier, "session", 0));
    /* Nodes made with other credentials carry the wrong ACL, so a new session replaces them. */
    if (same_tree && shares(handover, saved, "credentials"))
        handover->session = read_session(saved);
    else
        add_earlier(handover, json_get_integer(saved, "session", 0));

    take_section(handover, HANDOVER_SERVICES, entries);
    if (same_tree) {
        take_section(handover, HANDOVER_NODES, entries);
        take_section(handover, HANDOVER_RETIRED, entries);
    }
}

static void load(Handover *handover, const char *dir)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GHashTable) entries =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)cJSON_Delete);
    g_autoptr(cJSON) saved = journal_read(dir, entries, &error);
    if (saved && shares(handover, saved, "folder"))
        take_up(handover, saved, entries);
    else if (saved)
        log_info("%s is a copy of another agent's, so its session is left alone", dir);
    else if (error_code(error) != ERROR_NOT_FOUND)
        log_warning("starting a new session, in place of the saved one: %s", error->message);
}

Handover *handover_new(const Config *config, const char *boot)
{
    Handover *handover = g_new0(Handover, 1);
    handover->identity = identify(config, boot);
    handover->earlier = g_array_new(false, false, sizeof(int64_t));
    handover->hurry = timer_new(save_now, handover);
    handover->patience = timer_new(lose_patience, handover);
    if (!config->read_only) {
        load(handover, config->state_dir);
        handover->journal = journal_new(config->state_dir);
        save_head(handover);
    }
    return handover;
}

void handover_free(Handover *handover)
{
    if (!handover)
        return;
    handover->on_settled = NULL;
    journal_free(handover->journal);
    for (size_t section = 0; section < HANDOVER_SECTION_COUNT; section++)
        cJSON_Delete(handover->left[section]);
    timer_free(handover->hurry);
    timer_free(handover->patience);
    g_array_unref(handover->earlier);
    cJSON_Delete(handover->identity);
    g_free(handover->address);
    g_free(handover);
}

cJSON *handover_take(Handover *handover, HandoverSection section)
{
    return g_steal_pointer(&handover->left[section]);
}

void handover_put(Handover *handover, HandoverSection section, const char *id, const cJSON *entry)
{
    g_autofree char *full_id = g_strconcat(prefixes[section], id, NULL);
    if (handover->journal && journal_put(handover->journal, full_id, entry))
        handover->revision++;
}

ZkSession handover_session(const Handover *handover)
{
    return handover->session;
}

void handover_set_session(Handover *handover, ZkSession session)
{
    if (session.id == handover->session.id)
        return;
    add_earlier(handover, handover->session.id);
    handover->session = session;
    save_head(handover);
}

bool handover_is_earlier_session(const Handover *handover, int64_t id)
{
    for (unsigned i = 0; i < handover->earlier->len; i++) {
        if (g_array_index(handover->earlier, int64_t, i) == id)
            return true;
    }
    return false;
}

const char *handover_address(const Handover *handover)
{
    return handover->address;
}

void handover_set_address(Handover *handover, const char *address)
{
    if (g_strcmp0(address, handover->address) == 0)
        return;
    g_free(handover->address);
    handover->address = g_strdup(address);
    save_head(handover);
}
