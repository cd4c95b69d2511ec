/* An operator's change: read the service's node, check that its rules are those that the operator
 * saw, and write with the version that was read. The version also moves when an agent records a
 * mark, so a write that loses a race starts again from the read. */
#include "nodes.h"

#include <zkside/base/error.h>

#define MAX_ROUNDS 20
/* Leaves room for the marks in one request. */
#define MAX_RULES_BYTES (256 * 1024)

typedef struct {
    Rules *rules;
    Catalog *catalog;
    char *name, *path, *expected;
    ServiceRules *wanted;
    bool force;
    char *written; /* the node's new data; NULL if it is to go */
    unsigned rounds;
    RulesEdited done;
    void *data;
} EditJob;

static void finish(EditJob *job, const GError *error)
{
    job->done(error, job->data);
    service_rules_free(job->wanted);
    g_free(job->written);
    g_free(job->expected);
    g_free(job->path);
    g_free(job->name);
    g_free(job);
}

static void fail(EditJob *job, ZkResult result, bool was_write)
{
    g_autoptr(GError) error = NULL;
    if (result == ZK_NOT_AUTHORISED)
        error_set(&error, ERROR_NOT_AUTHORISED,
                  "the ACL of %s does not let this agent change it; " ZK_IDENTITY_KEYS " needs "
                  "the identity that made the rules",
                  job->path);
    else if (was_write && (result == ZK_CONNECTION_LOST || result == ZK_CLOSED))
        error_set(&error, ERROR_OUTCOME_UNKNOWN, "%s; read the rules to see whether they changed",
                  zk_result_text(result));
    else
        error_set(&error, zk_result_is_unanswered(result) ? ERROR_UNAVAILABLE : ERROR_FAILED,
                  "the rules in %s were not changed: %s", job->path, zk_result_text(result));
    finish(job, error);
}

static void on_read(const ZkReply *reply, void *data);

static void on_written(const ZkReply *reply, void *data)
{
    EditJob *job = data;
    ZkResult result = reply->result;
    bool lost_race = result == ZK_BAD_VERSION || result == ZK_NODE_EXISTS || result == ZK_NO_NODE;
    if (result == ZK_OK) {
        rules_note_written(job->rules, job->name, job->written);
        finish(job, NULL);
    } else if (lost_race && ++job->rounds < MAX_ROUNDS) {
        zk_get(rules_session(job->rules), job->path, false, on_read, job);
    } else {
        fail(job, result, true);
    }
}

/* An ACL cannot say "any host's principal", so to protect the root with that of one host, such as
 * zkside/host1, would lock all other hosts out. A digest is the same on every host. */
static bool has_only_host_identity(const ZooKeeperConfig *config)
{
    return config->principal && strchr(config->principal, '/') && !config->digest;
}

static void on_root_created(const ZkReply *reply, void *data)
{
    EditJob *job = data;
    /* A server checks the ACL first, so it may refuse a root that exists. */
    if (reply->result != ZK_OK && reply->result != ZK_NODE_EXISTS &&
        reply->result != ZK_NOT_AUTHORISED) {
        fail(job, reply->result, false);
        return;
    }
    Zk *zk = rules_session(job->rules);
    if (reply->result == ZK_OK && has_only_host_identity(zk_config(zk)))
        log_warning("any client of ZooKeeper may change the traffic rules, since this host's "
                    "principal is not that of the others; give %s an ACL that names them all",
                    zk_config(zk)->rules_root);
    /* With SASL, hosts often have identities of their own, so the root says who may change rules.
     */
    if (zk_config(zk)->sasl_user)
        zk_create_like_parent(zk, job->path, job->written, strlen(job->written), on_written, job);
    else
        zk_create(zk, job->path, job->written, strlen(job->written),
                  ZK_PROTECTED | ZK_WITH_PERSISTENT_PARENTS, on_written, job);
}

/* The root is protected too, since its ACL decides who may create and delete the nodes in it. It is
 * no container, which anyone could make again once the server had reaped it. */
static void create(EditJob *job)
{
    Zk *zk = rules_session(job->rules);
    unsigned protection = has_only_host_identity(zk_config(zk)) ? 0 : ZK_PROTECTED;
    g_autofree char *root = g_path_get_dirname(job->path);
    zk_create(zk, root, NULL, 0, protection | ZK_WITH_PERSISTENT_PARENTS, on_root_created, job);
}

static void fill_origin(char **by, int64_t *since)
{
    if (!**by)
        text_replace(by, g_utf8_make_valid(g_get_host_name(), -1));
    if (!*since)
        *since = loop_epoch_now();
}

/* A JVM takes a new id at each start, so a rule outlives a restart only if it has the endpoint. */
static void complete(EditJob *job)
{
    for (unsigned i = 0; i < job->wanted->disabled->len; i++) {
        DisableRule *rule = job->wanted->disabled->pdata[i];
        fill_origin(&rule->by, &rule->since);
        const Instance *instance = rule->id && !rule->host
                                       ? catalog_find_instance(job->catalog, job->name, rule->id)
                                       : NULL;
        if (instance) {
            rule->host = g_strdup(instance->host);
            rule->port = instance->port;
        }
    }
    if (job->wanted->split)
        fill_origin(&job->wanted->split->by, &job->wanted->split->since);
}

static bool check_expected(const EditJob *job, const ServiceRules *present, GError **error)
{
    Index index = service_rules_index(present);
    if (!job->expected)
        return !service_rules_any(present) ||
               error_set(error, ERROR_VERSION_MISMATCH,
                         "%s has rules already; read them, and send their ETag as If-Match",
                         job->name);
    return g_str_equal(job->expected, "*") || g_str_equal(job->expected, index.text) ||
           error_set(error, ERROR_VERSION_MISMATCH,
                     "the rules of %s have changed since they were read; read them again",
                     job->name);
}

static bool check_wanted(const EditJob *job, const ServiceRules *present, GError **error)
{
    int64_t end = service_rules_next_end(job->wanted);
    if (end && end <= loop_epoch_now())
        return error_set(error, ERROR_INVALID,
                         "until: that time is past; expected milliseconds since the epoch");
    if (job->force || job->wanted->disabled->len == 0)
        return true;
    const Service *service = catalog_find(job->catalog, job->name, error);
    return service &&
           (!service_rules_would_empty(present, job->wanted, service->instances, service->count) ||
            error_set(error, ERROR_CONFLICT,
                      "that would leave %s with no instance that takes traffic; if that is "
                      "meant, use --force, or force=true over REST",
                      job->name));
}

/* Sets `written`. */
static bool decide(EditJob *job, const ZkReply *reply, GError **error)
{
    g_autoptr(GError) unreadable = NULL;
    g_autoptr(ServiceRules) present = service_rules_parse(reply->data, reply->length, &unreadable);
    if (!present && !job->force)
        return error_set(error, ERROR_CONFLICT,
                         "%s holds rules that this agent cannot read (%s); to replace them use "
                         "--force, or force=true over REST",
                         job->path, unreadable->message);
    complete(job);
    if (present)
        service_rules_drop_ended(present, loop_epoch_now());
    if ((present && !check_expected(job, present, error)) || !check_wanted(job, present, error))
        return false;

    g_hash_table_remove_all(job->wanted->marks);
    g_autofree char *without_marks = service_rules_print(job->wanted);
    if (strlen(without_marks) > MAX_RULES_BYTES)
        return error_set(error, ERROR_TOO_LARGE, "a service's rules may have at most %d KiB",
                         MAX_RULES_BYTES / 1024);
    if (present) {
        g_hash_table_unref(job->wanted->marks);
        job->wanted->marks = g_hash_table_ref(present->marks);
    }
    text_replace(&job->written,
                 service_rules_is_empty(job->wanted) ? NULL : service_rules_print(job->wanted));
    return true;
}

static void on_read(const ZkReply *reply, void *data)
{
    EditJob *job = data;
    Zk *zk = rules_session(job->rules);
    bool exists = reply->result == ZK_OK;
    g_autoptr(GError) error = NULL;
    if (!exists && reply->result != ZK_NO_NODE) {
        fail(job, reply->result, false);
    } else if (!decide(job, reply, &error)) {
        finish(job, error);
    } else if (!exists && job->written) {
        create(job);
    } else if (!exists) {
        on_written(&(ZkReply){ .result = ZK_OK }, job);
    } else if (job->written || reply->stat.child_count > 0) {
        const char *text = job->written ? job->written : "";
        zk_set(zk, job->path, text, strlen(text), reply->stat.version, on_written, job);
    } else {
        zk_delete(zk, job->path, reply->stat.version, on_written, job);
    }
}

void rules_edit(Rules *rules, Catalog *catalog, const RulesEdit *edit, RulesEdited done, void *data)
{
    EditJob *job = g_new(EditJob, 1);
    *job = (EditJob){
        .rules = rules,
        .catalog = catalog,
        .name = g_strdup(edit->name),
        .path = rules_path(rules, edit->name),
        .expected = g_strdup(edit->expected),
        .wanted = edit->wanted,
        .force = edit->force,
        .done = done,
        .data = data,
    };
    /* A follower may lag behind the host on which the operator read the rules. */
    zk_sync(rules_session(rules), NULL, NULL);
    zk_get(rules_session(rules), job->path, false, on_read, job);
}
