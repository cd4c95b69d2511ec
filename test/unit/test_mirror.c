/* A mirror on a real connection, whose handle is a model of a server. The tests decide when each
 * request is carried out and when each answer arrives. */
#include "agent/zk/client/handle.h"

#include <zkside/base/log.h>
#include <zkside/base/loop.h>
#include <zkside/base/path.h>
#include <zkside/mirror.h>

#define ROOT "/r"

typedef struct {
    ZkEvent event;
    char *path; /* NULL for a reply */
    ZkReply reply;
} Answer;

struct Handle {
    const HandleListener *listener;
    void *data;
    int64_t session;
    GHashTable *data_watches, *child_watches;
    GQueue requests, answers;
};

static struct {
    GHashTable *nodes; /* path to ZkStat */
    int64_t zxid;
    Handle *handle;
    const char *closed; /* a path whose watches are used up without an event */
} server;

static struct {
    Zk *zk;
    Mirror *mirror;
    GHashTable *nodes; /* absolute path to the zxid of its last write */
    bool synced;
} client;

static GHashTable *table_new(GDestroyNotify free_value)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_value);
}

static void request_free(void *data)
{
    ZkRequest *request = data;
    g_free((char *)request->path);
    g_free(request);
}

static void answer_free(void *data)
{
    Answer *answer = data;
    g_clear_pointer(&answer->reply.storage, g_bytes_unref);
    g_free(answer->path);
    g_free(answer);
}

/* These take the place of agent/zk's own at link time. */

Handle *handle_open(G_GNUC_UNUSED const HandleOptions *options, const HandleListener *listener,
                    void *data)
{
    server.handle = g_new(Handle, 1);
    *server.handle = (Handle){ listener, data, ++server.zxid, table_new(NULL), table_new(NULL) };
    return server.handle;
}

void handle_close(Handle *handle, G_GNUC_UNUSED ZkCloseMode close_mode)
{
    g_queue_clear_full(&handle->requests, request_free);
    g_queue_clear_full(&handle->answers, answer_free);
    g_hash_table_unref(handle->data_watches);
    g_hash_table_unref(handle->child_watches);
    g_free(handle);
    server.handle = NULL;
}

bool handle_is_connected(G_GNUC_UNUSED const Handle *handle)
{
    return true;
}

ZkSession handle_session(const Handle *handle)
{
    return (ZkSession){ .id = handle->session };
}

int64_t handle_session_timeout(G_GNUC_UNUSED const Handle *handle)
{
    return 60000;
}

char *handle_server(G_GNUC_UNUSED const Handle *handle)
{
    return g_strdup("the model");
}

/* One turn of the loop, since these tests count steps and not time. */
int64_t handle_throttle_delay(G_GNUC_UNUSED unsigned times)
{
    return 0;
}

ZkResult handle_send(Handle *handle, const ZkRequest *request)
{
    ZkRequest *copy = g_memdup2(request, sizeof *request);
    copy->path = g_strdup(request->path);
    g_queue_push_tail(&handle->requests, copy);
    return ZK_OK;
}

/* The server */

static Answer *add_answer(void)
{
    g_queue_push_tail(&server.handle->answers, g_new0(Answer, 1));
    return server.handle->answers.tail->data;
}

static void fire(ZkEvent event, const char *path)
{
    Handle *handle = server.handle;
    bool watched = event != ZK_EVENT_CHILDREN && g_hash_table_remove(handle->data_watches, path);
    if (event == ZK_EVENT_CHILDREN || event == ZK_EVENT_DELETED)
        watched |= g_hash_table_remove(handle->child_watches, path);
    if (watched && g_strcmp0(path, server.closed) != 0)
        *add_answer() = (Answer){ event, g_strdup(path) };
}

static void count_child(const char *path, int change)
{
    g_autofree char *parent = g_path_get_dirname(path);
    ZkStat *stat = g_hash_table_lookup(server.nodes, parent);
    if (stat) {
        stat->child_count += change;
        stat->children_version++;
        stat->children_zxid = server.zxid;
        fire(ZK_EVENT_CHILDREN, parent);
    }
}

/* Makes its parents too. The deepest that change_at_random() writes are ephemeral. */
static void write_node(const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path);
    if (!g_str_equal(path, ROOT) && !g_hash_table_contains(server.nodes, parent))
        write_node(parent);
    ZkStat *stat = g_hash_table_lookup(server.nodes, path);
    fire(stat ? ZK_EVENT_CHANGED : ZK_EVENT_CREATED, path);
    if (!stat) {
        stat = g_new0(ZkStat, 1);
        stat->owner = strlen(path) == strlen(ROOT "/0/0/0") && g_ascii_isdigit(path[3]);
        g_hash_table_insert(server.nodes, g_strdup(path), stat);
        count_child(path, 1);
    }
    stat->modified_zxid = ++server.zxid;
}

static char **children_of(const char *parent)
{
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    GHashTableIter nodes;
    g_hash_table_iter_init(&nodes, server.nodes);
    for (char *path; g_hash_table_iter_next(&nodes, (void **)&path, NULL);)
        if (path_is_under(path, parent) && strrchr(path, '/') == path + strlen(parent))
            g_strv_builder_add(names, strrchr(path, '/') + 1);
    return g_strv_builder_end(names);
}

static void delete_subtree(const char *path)
{
    g_auto(GStrv) names = children_of(path);
    for (char **name = names; *name; name++) {
        g_autofree char *child = g_strjoin("/", path, *name, NULL);
        delete_subtree(child);
    }
    if (g_hash_table_remove(server.nodes, path)) {
        server.zxid++;
        fire(ZK_EVENT_DELETED, path);
        count_child(path, -1);
    }
}

static void carry_out(const ZkRequest *request, ZkReply *reply)
{
    Handle *handle = server.handle;
    const ZkStat *stat = g_hash_table_lookup(server.nodes, request->path);
    bool lists = request->kind == REQUEST_CHILDREN;
    reply->result = stat ? ZK_OK : ZK_NO_NODE;
    if (request->watch && (stat || request->kind == REQUEST_EXISTS))
        g_hash_table_add(lists ? handle->child_watches : handle->data_watches,
                         g_strdup(request->path));
    if (stat)
        reply->stat = *stat;
    if (stat && lists) {
        char **names = children_of(request->path);
        reply->children = (const char *const *)names;
        reply->child_count = g_strv_length(names);
        reply->storage = g_bytes_new_with_free_func(names, 0, (GDestroyNotify)g_strfreev, names);
    }
}

static void serve_one(bool throttled)
{
    ZkRequest *request = g_queue_pop_head(&server.handle->requests);
    if (!request)
        return;
    ZkReply *reply = &add_answer()->reply;
    reply->result = ZK_THROTTLED;
    if (!throttled)
        carry_out(request, reply);
    request_free(request);
}

static void deliver_one(void)
{
    Handle *handle = server.handle;
    Answer *answer = g_queue_pop_head(&handle->answers);
    if (!answer)
        return;
    if (answer->path)
        handle->listener->watch(answer->event, answer->path, handle->data);
    else
        handle->listener->reply(&answer->reply, handle->data);
    answer_free(answer);
}

static void report(HandleState state)
{
    client.synced = false;
    server.handle->listener->state(state, server.handle->data);
}

/* The client */

static char *absolute(const char *path)
{
    return g_build_path("/", ROOT, path, NULL);
}

static void on_put(const char *path, const ZkReply *reply, G_GNUC_UNUSED void *data)
{
    g_hash_table_insert(client.nodes, absolute(path), GINT_TO_POINTER(reply->stat.modified_zxid));
}

/* Each removal uses a slice up, so that other news can come between any two. */
static void on_removed(const char *path, G_GNUC_UNUSED bool live, G_GNUC_UNUSED void *data)
{
    g_autofree char *key = absolute(path);
    g_assert_true(g_hash_table_remove(client.nodes, key));
    for (int64_t end = loop_slice_end(); !loop_slice_is_over(end);)
        continue;
}

static void on_synced(G_GNUC_UNUSED void *data)
{
    client.synced = true;
}

static bool on_unchanged(const char *path, G_GNUC_UNUSED void *data)
{
    g_autofree char *key = absolute(path);
    g_assert_true(g_hash_table_contains(client.nodes, key));
    return true;
}

static void stop_loop(G_GNUC_UNUSED void *data)
{
    loop_stop();
}

static void turn(void)
{
    g_autoptr(Timer) timer = timer_new(stop_loop, NULL);
    timer_start(timer, 0);
    loop_run();
}

static void step(void)
{
    serve_one(false);
    deliver_one();
    turn();
}

static void step_until_synced(void)
{
    while (!client.synced)
        step();
}

static void set_up(void)
{
    static const MirrorHandlers handlers = { on_put, on_removed, on_synced,
                                             .unchanged = on_unchanged };
    ZooKeeperConfig config = { .connect = "127.0.0.1:1", .session_timeout = 60000 };
    server.nodes = table_new(g_free);
    client.nodes = table_new(NULL);
    client.zk = zk_new(&config, &(ZkOptions){ .purpose = "test" });
    client.mirror = mirror_new(client.zk, ROOT, &handlers, NULL);
    mirror_follow(client.mirror, "");
    while (!server.handle)
        turn();
    report(HANDLE_READY);
}

static void tear_down(void)
{
    zk_free(client.zk, ZK_CLOSE_SESSION);
    mirror_free(client.mirror);
    g_hash_table_unref(client.nodes);
    g_hash_table_unref(server.nodes);
}

static bool mirror_equals_subtree(const char *top)
{
    GHashTableIter nodes;
    g_hash_table_iter_init(&nodes, server.nodes);
    for (void *path, *stat; g_hash_table_iter_next(&nodes, &path, &stat);)
        if (path_is_under(path, top) && GPOINTER_TO_INT(g_hash_table_lookup(client.nodes, path)) !=
                                            ((ZkStat *)stat)->modified_zxid)
            return false;
    g_hash_table_iter_init(&nodes, client.nodes);
    for (void *path; g_hash_table_iter_next(&nodes, &path, NULL);)
        if (path_is_under(path, top) && !g_hash_table_contains(server.nodes, path))
            return false;
    return true;
}

static bool mirror_equals_tree(void)
{
    return mirror_equals_subtree(ROOT);
}

static void write_big_service(const char *service)
{
    for (unsigned i = 0; i < 1500; i++) {
        g_autofree char *path = g_strdup_printf("%s/%u", service, i);
        write_node(path);
    }
}

static void test_a_subtree_that_vanished_is_removed_in_slices_and_not_read(void)
{
    set_up();
    write_big_service(ROOT "/a");
    step_until_synced();
    g_assert_true(mirror_equals_tree());

    report(HANDLE_EXPIRED);
    g_hash_table_remove_all(server.nodes);
    uint64_t reads = zk_status(client.zk)->reads;
    report(HANDLE_READY);
    while (!client.synced) {
        unsigned before = g_hash_table_size(client.nodes);
        step();
        g_assert_cmpuint(before - g_hash_table_size(client.nodes), <, 10);
    }
    g_assert_cmpuint(g_hash_table_size(client.nodes), ==, 0);
    g_assert_cmpuint(zk_status(client.zk)->reads - reads, <, 600);
    tear_down();
}

/* News overtakes a load, so the new list arrives while the old children still wait their turn. */
static void test_a_subtree_may_go_and_come_back_during_a_load(void)
{
    const char *const services[] = { ROOT "/a", ROOT "/b" };
    for (size_t replaced = 0; replaced < G_N_ELEMENTS(services); replaced++) {
        set_up();
        write_big_service(services[0]);
        write_big_service(services[1]);
        while (g_hash_table_size(client.nodes) < 100)
            step();
        delete_subtree(services[replaced]);
        write_big_service(services[replaced]);
        for (int i = 0; i < 10000; i++)
            step();
        g_assert_true(client.synced && mirror_equals_tree());
        tear_down();
    }
}

static void test_a_list_removes_a_child_whose_watch_was_lost(void)
{
    set_up();
    write_big_service(ROOT "/a");
    step_until_synced();
    int64_t start = loop_now();
    uint64_t repairs = mirror_repair_count();
    const char *const lost[] = { ROOT "/a/7", ROOT "/a/8", ROOT "/a" };
    for (size_t i = 0; i < G_N_ELEMENTS(lost); i++) {
        server.closed = lost[i];
        delete_subtree(lost[i]);
        server.closed = NULL;
        while (!mirror_equals_tree()) {
            /* The background comparison would need minutes to get there. */
            g_assert_cmpint(loop_now() - start, <, 20000);
            step();
        }
    }
    g_assert_cmpuint(mirror_repair_count() - repairs, ==, G_N_ELEMENTS(lost));
    tear_down();
}

static void change_at_random(GRand *random)
{
    g_autoptr(GString) path = g_string_new(ROOT);
    bool deletes = g_rand_int_range(random, 0, 5) == 0;
    for (int depth = g_rand_int_range(random, 0, 3) + !deletes; depth > 0; depth--)
        g_string_append_printf(path, "/%d", g_rand_int_range(random, 0, 3));
    (deletes ? delete_subtree : write_node)(path->str);
}

static void act_at_random(GRand *random, bool live_changes)
{
    int roll = g_rand_int_range(random, 0, 100);
    if (roll < 1) {
        report(HANDLE_EXPIRED);
        for (int changes = 0; changes < 5; changes++)
            change_at_random(random);
        report(HANDLE_READY);
    } else if (roll < 12) {
        if (live_changes)
            change_at_random(random);
    } else if (roll < 50) {
        serve_one(roll < 15);
    } else if (roll < 95) {
        deliver_one();
    } else {
        turn();
    }
}

static void test_any_history_ends_with_the_tree(void)
{
    for (guint32 seed = 0; seed < 200; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        set_up();
        mirror_follow(client.mirror, seed % 2 ? "0/1" : "");
        for (int i = 0; i < 1000; i++)
            act_at_random(random, true);
        for (int i = 0; i < 500; i++)
            step();
        if (!client.synced || !mirror_equals_tree())
            g_test_fail_printf("seed %u", seed);
        tear_down();
    }
}

static void test_a_subtree_is_current_only_when_it_is_right(void)
{
    const char *const paths[] = { "0", "1", "2", "0/0", "1/2", "2/1/0", "none" };
    unsigned early = 0;
    for (guint32 seed = 0; seed < 100; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        set_up();
        for (int i = 0; i < 40; i++)
            change_at_random(random);
        for (int i = 0; i < 1000; i++) {
            act_at_random(random, false);
            const char *path = paths[g_rand_int_range(random, 0, G_N_ELEMENTS(paths))];
            g_autofree char *top = absolute(path);
            if (!mirror_is_current(client.mirror, path))
                mirror_hurry(client.mirror, path);
            else if (mirror_equals_subtree(top))
                early += !mirror_is_synced(client.mirror);
            else
                g_test_fail_printf("seed %u, step %d: %s", seed, i, path);
        }
        step_until_synced();
        tear_down();
    }
    g_assert_cmpuint(early, >, 1000);
}

static void test_a_subtree_that_was_hurried_stays_current_during_the_load(void)
{
    set_up();
    for (unsigned i = 0; i < 1000; i++) {
        g_autofree char *path = g_strdup_printf(ROOT "/s%u", i);
        write_node(path);
    }
    while (g_hash_table_size(client.nodes) < 10)
        step();
    /* A load begins at the end of the list. */
    g_auto(GStrv) names = children_of(ROOT);
    mirror_hurry(client.mirror, names[0]);
    while (!mirror_is_current(client.mirror, names[0]))
        step();
    g_autofree char *child = g_strdup_printf(ROOT "/%s/new", names[0]);
    write_node(child);
    while (!g_hash_table_contains(client.nodes, child))
        step();
    g_assert_cmpuint(g_hash_table_size(client.nodes), <, 900);
    tear_down();
}

static void test_a_subtree_is_read_again_though_its_ancestor_is_let_go_meanwhile(void)
{
    set_up();
    write_node(ROOT "/a/b/old");
    mirror_follow(client.mirror, "a/b");
    step_until_synced();
    report(HANDLE_EXPIRED);
    write_node(ROOT "/a/b/new");
    report(HANDLE_READY);
    mirror_unfollow(client.mirror, "");
    step_until_synced();
    g_assert_true(mirror_equals_subtree(ROOT "/a/b"));
    tear_down();
}

static void count_reply(G_GNUC_UNUSED const ZkReply *reply, void *count)
{
    ++*(unsigned *)count;
}

static void test_more_calls_than_the_wake_up_pipe_holds_wait_their_turn(void)
{
    set_up();
    unsigned answered = 0;
    for (unsigned i = 0; i < 70000; i++)
        zk_get(client.zk, "/other", false, count_reply, &answered);
    while (answered < 70000) {
        g_assert_cmpuint(server.handle->requests.length, <=, 256);
        serve_one(false);
        deliver_one();
    }
    tear_down();
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    log_configure(LOG_LEVEL_ERROR, LOG_FORMAT_TEXT);
    loop_open();
#define ADD(name) g_test_add_func("/mirror/" #name, test_##name)
    ADD(a_subtree_that_vanished_is_removed_in_slices_and_not_read);
    ADD(a_subtree_may_go_and_come_back_during_a_load);
    ADD(a_list_removes_a_child_whose_watch_was_lost);
    ADD(any_history_ends_with_the_tree);
    ADD(a_subtree_is_current_only_when_it_is_right);
    ADD(a_subtree_that_was_hurried_stays_current_during_the_load);
    ADD(a_subtree_is_read_again_though_its_ancestor_is_let_go_meanwhile);
    ADD(more_calls_than_the_wake_up_pipe_holds_wait_their_turn);
    int status = g_test_run();
    loop_close();
    return status;
}
