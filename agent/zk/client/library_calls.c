#include "library_calls.h"

/* Servers send it since 3.7, but the library's header does not name it. */
#define ZQUOTAEXCEEDED_CODE (-125)

static ZkResult result_from_code(int code)
{
    switch (code) {
    case ZOK:
        return ZK_OK;
    case ZNONODE:
        return ZK_NO_NODE;
    case ZNODEEXISTS:
        return ZK_NODE_EXISTS;
    case ZBADVERSION:
        return ZK_BAD_VERSION;
    case ZNOTEMPTY:
        return ZK_NOT_EMPTY;
    case ZNOCHILDRENFOREPHEMERALS:
        return ZK_EPHEMERAL_PARENT;
    case ZNOAUTH:
    case ZINVALIDACL:
        return ZK_NOT_AUTHORISED;
    case ZQUOTAEXCEEDED_CODE:
        return ZK_QUOTA_EXCEEDED;
    case ZUNIMPLEMENTED:
        return ZK_SERVER_TOO_OLD;
    case ZTHROTTLEDOP:
        return ZK_THROTTLED;
    case ZINVALIDSTATE:
        return ZK_DISCONNECTED;
    case ZCONNECTIONLOSS:
    case ZOPERATIONTIMEOUT:
    case ZSESSIONEXPIRED:
    case ZSESSIONMOVED:
    case ZRUNTIMEINCONSISTENCY:
    case ZAUTHFAILED:
    case ZSESSIONCLOSEDREQUIRESASLAUTH:
    case ZCLOSING:
        return ZK_CONNECTION_LOST;
    default:
        return ZK_FAILED;
    }
}

/* On the library's threads */

static void post_reply(const void *context, Message *message, const struct Stat *stat)
{
    if (stat)
        message->stat = (ZkStat){
            .created_zxid = stat->czxid,
            .modified_zxid = stat->mzxid,
            .children_zxid = stat->pzxid,
            .created_at = stat->ctime,
            .modified_at = stat->mtime,
            .owner = stat->ephemeralOwner,
            .version = stat->version,
            .acl_version = stat->aversion,
            .data_length = stat->dataLength,
            .child_count = stat->numChildren,
            .children_version = stat->cversion,
        };
    inbox_post(context, message);
}

static void on_data(int code, const char *data, int length, const struct Stat *stat,
                    const void *context)
{
    size_t size = data ? (size_t)MAX(length, 0) : 0;
    post_reply(context, message_new(MESSAGE_REPLY, code, data, size), stat);
}

static void on_created(int code, const char *path, const struct Stat *stat, const void *context)
{
    on_data(code, path, path ? (int)strlen(path) : 0, stat, context);
}

static void on_stat(int code, const struct Stat *stat, const void *context)
{
    on_data(code, NULL, 0, stat, context);
}

static void on_done(int code, const void *context)
{
    on_stat(code, NULL, context);
}

static void on_sync(int code, G_GNUC_UNUSED const char *path, const void *context)
{
    on_done(code, context);
}

/* The leader checks the session before the node or its ACL, and commits a refusal too. */
static void on_proof(int code, const void *context)
{
    on_done(code == ZNOAUTH || code == ZNONODE ? ZOK : code, context);
}

static void on_children(int code, const struct String_vector *names, const struct Stat *stat,
                        const void *context)
{
    size_t count = names ? (size_t)MAX(names->count, 0) : 0;
    post_reply(context, message_new_names(code, names ? names->data : NULL, count), stat);
}

/* As text, an ACL has three lines for each entry: its rights as a number, its scheme and its id. */
static void on_acl(int code, struct ACL_vector *acl, struct Stat *stat, const void *context)
{
    g_autoptr(GString) text = g_string_new(NULL);
    bool is_public = false;
    for (int i = 0; acl && i < acl->count; i++) {
        const struct ACL *entry = &acl->data[i];
        g_string_append_printf(text, "%d\n%s\n%s\n", entry->perms, entry->id.scheme ?: "",
                               entry->id.id ?: "");
        if ((entry->perms & ZOO_PERM_READ) && g_strcmp0(entry->id.scheme, "world") == 0)
            is_public = true;
    }
    Message *message = message_new(MESSAGE_REPLY, code, text->str, text->len);
    message->is_public = is_public;
    post_reply(context, message, stat);
}

/* On the loop */

ZkReply requests_read_reply(const Message *message, GBytes *storage)
{
    const char *text = message->name_count > 0 ? "" : message->text;
    return (ZkReply){
        .result = result_from_code(message->code),
        .created = text,
        .stat = message->stat,
        .data = text,
        .length = message->length,
        .children = message->name_count > 0 ? (const char *const *)message->text : NULL,
        .child_count = message->name_count,
        .storage = storage,
        .is_public = message->is_public,
    };
}

static int send_create(LibraryLink *link, const ZkRequest *request, const char *bytes)
{
    struct ACL entries[] = { { ZOO_PERM_ALL, ZOO_AUTH_IDS },
                             { ZOO_PERM_READ, ZOO_ANYONE_ID_UNSAFE } };
    struct ACL_vector protected = { G_N_ELEMENTS(entries), entries };
    bool protect = link->has_identity && (request->flags & ZK_PROTECTED);
    const struct ACL_vector *acl = protect ? &protected : &ZOO_OPEN_ACL_UNSAFE;

    g_auto(GStrv) lines = g_strsplit(request->acl ?: "", "\n", -1);
    struct ACL_vector given = { .count = (int32_t)(g_strv_length(lines) / 3) };
    g_autofree struct ACL *given_entries = given.data = g_new(struct ACL, (size_t)given.count);
    for (size_t i = 0; i < (size_t)given.count; i++) {
        char **fields = &lines[3 * i];
        given_entries[i] =
            (struct ACL){ (int32_t)strtol(fields[0], NULL, 10), { fields[1], fields[2] } };
    }

    bool sequential = request->flags & ZK_SEQUENTIAL;
    int mode = sequential ? ZOO_PERSISTENT_SEQUENTIAL : ZOO_PERSISTENT;
    if (request->flags & ZK_EPHEMERAL)
        mode = sequential ? ZOO_EPHEMERAL_SEQUENTIAL : ZOO_EPHEMERAL;
    else if (request->flags & ZK_CONTAINER)
        mode = ZOO_CONTAINER;
    return zoo_acreate2(link->library, request->path, bytes, (int)request->length,
                        request->acl ? &given : acl, mode, on_created, link->inbox);
}

static int send_sets(LibraryLink *link, const ZkRequest *request)
{
    g_autoptr(GBytes) bytes = g_bytes_new(request->bytes, request->length);
    g_autoptr(GVariant) sets = g_variant_ref_sink(g_variant_new_from_bytes(SETS_TYPE, bytes, true));
    zoo_op_t operations[ZK_MAX_SETS];
    size_t count = g_variant_n_children(sets);
    for (size_t i = 0; i < count; i++) {
        const char *path, *text;
        int32_t version;
        g_variant_get_child(sets, i, "(&si^&ay)", &path, &version, &text);
        zoo_set_op_init(&operations[i], path, text, (int)strlen(text), version, NULL);
    }
    return zoo_amulti(link->library, (int)count, operations, link->multi_results, on_done,
                      link->inbox);
}

static int send_request(LibraryLink *link, const ZkRequest *request)
{
    zhandle_t *library = link->library;
    Inbox *inbox = link->inbox;
    const char *path = request->path;
    /* NULL would be stored as null data, on which Curator's recipes throw. */
    const char *bytes = request->bytes ? request->bytes : "";
    zoo_op_t operations[2];

    switch (request->kind) {
    case REQUEST_GET:
        return zoo_aget(library, path, request->watch, on_data, inbox);
    case REQUEST_CHILDREN:
        return zoo_aget_children2(library, path, request->watch, on_children, inbox);
    case REQUEST_EXISTS:
        return zoo_aexists(library, path, request->watch, on_stat, inbox);
    case REQUEST_ACL:
        return zoo_aget_acl(library, path, on_acl, inbox);
    case REQUEST_UNWATCH:
        /* Never `local`, which crashes. The header's callback type has one star too many. */
        return zoo_aremove_all_watches(library, path, ZWATCHTYPE_ANY, 0,
                                       (void_completion_t *)on_done, inbox);
    case REQUEST_SYNC:
    case REQUEST_HEARTBEAT:
        return zoo_async(library, path, on_sync, inbox);
    case REQUEST_CREATE:
        return send_create(link, request, bytes);
    case REQUEST_SET:
        return zoo_aset(library, path, bytes, (int)request->length, request->version, on_stat,
                        inbox);
    case REQUEST_SET_ALL:
        return send_sets(link, request);
    case REQUEST_DELETE:
        return zoo_adelete(library, path, request->version, on_done, inbox);
    case REQUEST_DELETE_PAIR:
        zoo_delete_op_init(&operations[0], path, request->version);
        zoo_delete_op_init(&operations[1], bytes, request->other_version);
        return zoo_amulti(library, 2, operations, link->multi_results, on_done, inbox);
    case REQUEST_PROVE:
        zoo_check_op_init(&operations[0], path, ZK_ANY_VERSION);
        return zoo_amulti(library, 1, operations, link->multi_results, on_proof, inbox);
    }
    g_assert_not_reached();
}

ZkResult requests_send(LibraryLink *link, const ZkRequest *request)
{
    return result_from_code(send_request(link, request));
}
