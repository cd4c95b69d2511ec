#include <zkside/ensemble.h>

struct Ensemble {
    Config *config;
    Zk *sessions[PURPOSE_COUNT]; /* NULL while not open */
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

Ensemble *ensemble_new(Config *config)
{
    Ensemble *ensemble = g_new0(Ensemble, 1);
    ensemble->config = config_ref(config);
    return ensemble;
}

void ensemble_free(Ensemble *ensemble)
{
    for (Purpose purpose = 0; purpose < PURPOSE_COUNT; purpose++)
        ensemble_close(ensemble, purpose, ZK_CLOSE_SESSION);
    config_unref(ensemble->config);
    g_free(ensemble);
}

Zk *ensemble_resume(Ensemble *ensemble, Purpose purpose, ZkSession session)
{
    if (!ensemble->sessions[purpose]) {
        ZkOptions options = purposes[purpose];
        options.resume = session;
        ensemble->sessions[purpose] = zk_new(&ensemble->config->zookeeper, &options);
    }
    return ensemble->sessions[purpose];
}

Zk *ensemble_session(Ensemble *ensemble, Purpose purpose)
{
    return ensemble_resume(ensemble, purpose, (ZkSession){ 0 });
}

void ensemble_close(Ensemble *ensemble, Purpose purpose, ZkCloseMode close_mode)
{
    /* Cleared afterwards, so that the callbacks of outstanding calls do not open another. */
    zk_free(ensemble->sessions[purpose], close_mode);
    ensemble->sessions[purpose] = NULL;
}

const ZkStatus *ensemble_status(const Ensemble *ensemble, Purpose purpose)
{
    const Zk *zk = ensemble->sessions[purpose];
    return zk ? zk_status(zk) : NULL;
}
