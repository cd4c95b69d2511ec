#include <zkside/agent.h>
#include <zkside/base/error.h>
#include <zkside/base/state_file.h>

#include <unistd.h>

typedef struct {
    AgentReloaded done;
    void *data;
} ReloadCaller;

typedef struct Reload Reload;

typedef struct {
    Agent agent; /* first, so that an Agent leads back here */
    const ConfigSources *sources;
    int state_lock;
    /* One reload runs at a time, or an older reading could be applied after a newer one. */
    Reload *reload;
    GArray *callers; /* for the next reload */
} Daemon;

struct Reload {
    Daemon *daemon;        /* NULL once that has been freed */
    ConfigSources sources; /* a copy, since the worker may outlast the agent */
    GArray *callers;
    Config *config;
    GError *error;
    char **needs_restart;
};

Agent *agent_new(const ConfigSources *sources, Config *config, GError **error)
{
    int state_lock = state_dir_lock(config->state_dir, error);
    if (state_lock < 0)
        return NULL;

    Daemon *daemon = g_new(Daemon, 1);
    *daemon = (Daemon){
        .agent = { .config = config_ref(config), .started_at = loop_now() },
        .sources = sources,
        .state_lock = state_lock,
        .callers = g_array_new(false, false, sizeof(ReloadCaller)),
    };
    g_autoptr(Agent) agent = &daemon->agent;
    agent->ensemble = ensemble_new(config);
    agent->catalog = catalog_new(config, agent->ensemble);
    agent->rules = rules_new(config, agent->ensemble, agent->catalog);
    agent->marker =
        config->read_only ? NULL : status_marker_new(config, agent->rules, agent->catalog);
    agent->local = local_new(config, agent->ensemble, agent->catalog, agent->rules);
    agent->balancer = balancer_new(agent->catalog, agent->rules, config);
    agent->coord = coord_new(config, agent->ensemble);
    return g_steal_pointer(&agent);
}

static void answer(GArray *callers, const GError *error, const char *const *needs_restart)
{
    for (unsigned i = 0; i < callers->len; i++) {
        const ReloadCaller *caller = &g_array_index(callers, ReloadCaller, i);
        if (caller->done)
            caller->done(error, needs_restart, caller->data);
    }
    g_array_set_size(callers, 0);
}

void agent_free(Agent *agent)
{
    if (!agent)
        return;
    Daemon *daemon = (Daemon *)agent;
    g_autoptr(GError) stopping = NULL;
    error_set(&stopping, ERROR_UNAVAILABLE, "the agent is stopping");
    if (daemon->reload) {
        daemon->reload->daemon = NULL;
        answer(daemon->reload->callers, stopping, NULL);
    }
    answer(daemon->callers, stopping, NULL);
    g_array_unref(daemon->callers);

    g_clear_pointer(&agent->coord, coord_free);
    g_clear_pointer(&agent->balancer, balancer_free);
    g_clear_pointer(&agent->local, local_free);
    catalog_free(agent->catalog);
    status_marker_free(agent->marker);
    rules_free(agent->rules);
    ensemble_free(agent->ensemble);
    config_unref(agent->config);
    close(daemon->state_lock);
    g_free(daemon);
}

static void start_reload(Daemon *daemon);

static void read_settings(void *data)
{
    Reload *reload = data;
    reload->config = config_load(&reload->sources, &reload->error);
}

static void finish_reload(void *data)
{
    g_autofree Reload *reload = data;
    g_autoptr(Config) config = reload->config;
    g_autoptr(GError) error = reload->error;
    g_autoptr(GArray) callers = reload->callers;
    g_auto(GStrv) needs_restart = reload->needs_restart;
    g_free((char *)reload->sources.file);
    g_strfreev((char **)reload->sources.environment);
    g_strfreev((char **)reload->sources.flags);
    Daemon *daemon = reload->daemon;
    if (!daemon)
        return;

    if (error)
        log_error("the reload changed nothing: %s", error->message);
    else
        log_info("reloaded the configuration");
    for (char **key = needs_restart; key && *key; key++)
        log_warning("%s has changed, which needs a restart", *key);
    answer(callers, error, (const char *const *)needs_restart);
    daemon->reload = NULL;
    if (daemon->callers->len > 0)
        start_reload(daemon);
}

/* On success finish_reload() follows, on a later turn. */
static bool apply(Agent *agent, Reload *reload)
{
    Config *config = reload->config;
    g_auto(GStrv) needs_restart = config_keep_fixed_keys(config, agent->config);
    if (!local_reload(agent->local, config, finish_reload, reload, &reload->error))
        return false;
    balancer_reload(agent->balancer, config);
    log_configure(config->log.level, config->log.format);
    config_unref(agent->config);
    agent->config = config_ref(config);
    reload->needs_restart = g_steal_pointer(&needs_restart);
    return true;
}

static void on_settings_read(void *data)
{
    Reload *reload = data;
    if (!reload->daemon || !reload->config || !apply(&reload->daemon->agent, reload))
        finish_reload(reload);
}

static void start_reload(Daemon *daemon)
{
    daemon->reload = g_new(Reload, 1);
    *daemon->reload = (Reload){
        .daemon = daemon,
        .sources.file = g_strdup(daemon->sources->file),
        .sources.environment =
            (const char *const *)g_strdupv((char **)daemon->sources->environment),
        .sources.flags = (const char *const *)g_strdupv((char **)daemon->sources->flags),
        .sources.dev = daemon->sources->dev,
        .callers = daemon->callers,
    };
    daemon->callers = g_array_new(false, false, sizeof(ReloadCaller));
    loop_work(read_settings, on_settings_read, daemon->reload);
}

void agent_reload(Agent *agent, AgentReloaded done, void *data)
{
    Daemon *daemon = (Daemon *)agent;
    g_array_append_vals(daemon->callers, &(ReloadCaller){ done, data }, 1);
    if (!daemon->reload)
        start_reload(daemon);
}
