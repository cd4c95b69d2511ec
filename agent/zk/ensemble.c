/* A connect string may name servers of unrelated ensembles, and each session picks its own server.
 * ZooKeeper has no id for an ensemble, so sessions on different servers are compared: each syncs,
 * and takes a *fingerprint* from the stats of the top node and the registry's root. A write between
 * two of those reads makes them differ as well, so only a difference that repeats exactly counts.
 */
#include <zkside/ensemble.h>

#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/text.h>

#include <inttypes.h>

#define FIRST_COMPARISON_MS 250
#define RAREST_COMPARISON_MS MINUTES(1)
#define SILENCE_MS 1500
/* A write that is still wanted is tried again more often than this. */
#define REFUSAL_SHOWN_MS SECONDS(15)

typedef struct {
    Ensemble *ensemble;
    Zk *zk;                        /* NULL while not open */
    uint64_t fingerprint, earlier; /* of this comparison and the one before; 0 if not taken */
    bool unanswered;               /* a read of this comparison was */
} SessionSlot;

struct Ensemble {
    Config *config;
    SessionSlot slots[PURPOSE_COUNT];

    Timer *next_comparison;
    unsigned comparisons; /* since a session last connected */
    unsigned pending_reads;
    char *disagreement; /* NULL while the sessions see the same tree */

    EnsembleFault fault;
};

static const ZkOptions purposes[PURPOSE_COUNT] = {
    [PURPOSE_WATCHING] = { .purpose = "watching", .watches_are_many = true },
    [PURPOSE_REGISTRATION] = { .purpose = "registration" },
    [PURPOSE_COORDINATION] = { .purpose = "coordination" },
    [PURPOSE_CONFIGURATION] = { .purpose = "configuration", .watches_are_many = true },
};

const char *purpose_name(Purpose purpose)
{
    return purposes[purpose].purpose;
}

static bool is_connected(const SessionSlot *slot)
{
    return slot->zk && zk_status(slot->zk)->connected;
}

static bool has_fingerprint(const SessionSlot *slot)
{
    return is_connected(slot) && slot->fingerprint != 0 && !slot->unanswered;
}

static void note_disagreement(Ensemble *ensemble, Purpose a, Purpose b)
{
    char *text =
        g_strdup_printf("this agent's sessions see different trees: %s on %s, and %s on %s",
                        purpose_name(a), ensemble_status(ensemble, a)->server, purpose_name(b),
                        ensemble_status(ensemble, b)->server);
    if (!ensemble->disagreement)
        log_warning("ZooKeeper: %s; check zookeeper.connect", text);
    text_replace(&ensemble->disagreement, text);
}

static void finish_comparison(Ensemble *ensemble)
{
    timer_ensure(ensemble->next_comparison,
                 duration_backoff(FIRST_COMPARISON_MS, RAREST_COMPARISON_MS,
                                  ensemble->comparisons++, g_random_double()));
    for (Purpose a = 0; a < PURPOSE_COUNT; a++) {
        for (Purpose b = a + 1; b < PURPOSE_COUNT; b++) {
            const SessionSlot *first = &ensemble->slots[a], *second = &ensemble->slots[b];
            if (!has_fingerprint(first) || !has_fingerprint(second) ||
                first->fingerprint == second->fingerprint)
                continue;
            if (first->fingerprint == first->earlier && second->fingerprint == second->earlier)
                note_disagreement(ensemble, a, b);
            else
                timer_start(ensemble->next_comparison, SECONDS(1));
            return;
        }
    }
    text_replace(&ensemble->disagreement, NULL);
}

static void on_stat(const ZkReply *reply, void *data)
{
    SessionSlot *slot = data;
    /* An ACL hides a node from all of the sessions alike. */
    if (reply->result != ZK_OK && reply->result != ZK_NO_NODE && reply->result != ZK_NOT_AUTHORISED)
        slot->unanswered = true;
    int64_t facts[] = { reply->stat.created_at, reply->stat.children_zxid };
    slot->fingerprint = text_hash(facts, sizeof facts, slot->fingerprint);
    if (--slot->ensemble->pending_reads == 0)
        finish_comparison(slot->ensemble);
}

static bool uses_several_servers(const Ensemble *ensemble)
{
    const char *seen = NULL;
    for (Purpose purpose = 0; purpose < PURPOSE_COUNT; purpose++) {
        if (!is_connected(&ensemble->slots[purpose]))
            continue;
        const char *server = ensemble_status(ensemble, purpose)->server;
        if (seen && !g_str_equal(seen, server))
            return true;
        seen = server;
    }
    return false;
}

static void start_comparison(void *data)
{
    Ensemble *ensemble = data;
    if (ensemble->pending_reads > 0)
        return;
    if (!uses_several_servers(ensemble)) {
        text_replace(&ensemble->disagreement, NULL);
        return;
    }
    for (SessionSlot *slot = ensemble->slots; slot < ensemble->slots + PURPOSE_COUNT; slot++) {
        *slot = (SessionSlot){ .ensemble = ensemble, .zk = slot->zk, .earlier = slot->fingerprint };
        if (!is_connected(slot))
            continue;
        ensemble->pending_reads += 2;
        zk_heartbeat(slot->zk, NULL, NULL);
        zk_exists(slot->zk, "/", false, on_stat, slot);
        zk_exists(slot->zk, ensemble->config->zookeeper.root, false, on_stat, slot);
    }
}

static void on_event(ZkEvent event, G_GNUC_UNUSED const char *path, void *data)
{
    Ensemble *ensemble = data;
    if (event != ZK_EVENT_NEW_SESSION && event != ZK_EVENT_RECONNECTED)
        return;
    ensemble->comparisons = 0;
    timer_start(ensemble->next_comparison, FIRST_COMPARISON_MS);
}

Ensemble *ensemble_new(Config *config)
{
    Ensemble *ensemble = g_new0(Ensemble, 1);
    ensemble->config = config_ref(config);
    ensemble->next_comparison = timer_new(start_comparison, ensemble);
    return ensemble;
}

void ensemble_free(Ensemble *ensemble)
{
    for (Purpose purpose = 0; purpose < PURPOSE_COUNT; purpose++)
        ensemble_close(ensemble, purpose, ZK_CLOSE_SESSION);
    timer_free(ensemble->next_comparison);
    config_unref(ensemble->config);
    g_free(ensemble->disagreement);
    g_free((char *)ensemble->fault.detail);
    g_free(ensemble);
}

Zk *ensemble_resume(Ensemble *ensemble, Purpose purpose, ZkSession session)
{
    SessionSlot *slot = &ensemble->slots[purpose];
    if (!slot->zk) {
        ZkOptions options = purposes[purpose];
        options.resume = session;
        slot->zk = zk_new(&ensemble->config->zookeeper, &options);
        zk_listen(slot->zk, on_event, ensemble);
    }
    return slot->zk;
}

Zk *ensemble_session(Ensemble *ensemble, Purpose purpose)
{
    return ensemble_resume(ensemble, purpose, (ZkSession){ 0 });
}

void ensemble_close(Ensemble *ensemble, Purpose purpose, ZkCloseMode close_mode)
{
    /* Cleared afterwards, so that the callbacks of outstanding calls do not open another. */
    zk_free(ensemble->slots[purpose].zk, close_mode);
    ensemble->slots[purpose].zk = NULL;
}

const ZkStatus *ensemble_status(const Ensemble *ensemble, Purpose purpose)
{
    const Zk *zk = ensemble->slots[purpose].zk;
    return zk ? zk_status(zk) : NULL;
}

/* Takes `detail`. */
static const EnsembleFault *make_fault(Ensemble *ensemble, char *detail, const char *fix)
{
    text_replace((char **)&ensemble->fault.detail, detail);
    ensemble->fault.fix = fix;
    return &ensemble->fault;
}

static bool is_silent(const ZkStatus *status)
{
    return status->connected && status->silent_since != 0 &&
           loop_now() - status->silent_since >= SILENCE_MS;
}

static const EnsembleFault *session_fault(Ensemble *ensemble, Purpose purpose)
{
    const ZkStatus *status = ensemble_status(ensemble, purpose);
    if (!status)
        return NULL;
    if (is_silent(status))
        return make_fault(
            ensemble,
            g_strdup_printf("%s has not answered for %" PRId64
                            "s; it hangs, is cut off from its leader, or the network drops packets",
                            status->server, (loop_now() - status->silent_since) / SECONDS(1)),
            "Look at that server. The agent moves to another one by itself.");

    if (status->refusal == ZK_OK || loop_now() - status->refused_at > REFUSAL_SHOWN_MS)
        return NULL;
    if (status->refusal == ZK_SERVER_TOO_OLD)
        return make_fault(
            ensemble, g_strdup(zk_result_text(ZK_SERVER_TOO_OLD)),
            "Upgrade the ensemble. Until then look-ups work, but no node can be made.");
    return make_fault(ensemble,
                      g_strdup_printf("a hard quota is used up, so ZooKeeper refuses writes for %s",
                                      purpose_name(purpose)),
                      "Raise the quota (listquota and setquota in zkCli.sh), or delete nodes.");
}

bool ensemble_check_answering(Ensemble *ensemble, Purpose purpose, GError **error)
{
    const ZkStatus *status = ensemble_status(ensemble, purpose);
    if (!status->connected)
        return error_set(error, ERROR_UNAVAILABLE, "the agent is not connected to ZooKeeper: %s",
                         status->problem);
    if (is_silent(status))
        return error_set(error, ERROR_UNAVAILABLE, "ZooKeeper at %s",
                         session_fault(ensemble, purpose)->detail);
    return true;
}

const EnsembleFault *ensemble_fault(Ensemble *ensemble)
{
    if (ensemble->disagreement)
        return make_fault(
            ensemble, g_strdup(ensemble->disagreement),
            "Name the servers of one ensemble only in zookeeper.connect, and restart the agent. If "
            "they are of one ensemble, a server's data has diverged: wipe it.");
    const EnsembleFault *fault = NULL;
    for (Purpose purpose = 0; !fault && purpose < PURPOSE_COUNT; purpose++)
        fault = session_fault(ensemble, purpose);
    return fault;
}
