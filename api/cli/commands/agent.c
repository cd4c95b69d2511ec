/* zkside agent, zkside validate: the commands that read the settings themselves. */
#include "api/cli/command.h"
#include "api/cli/output.h"

#include <errno.h>
#include <unistd.h>

#include <zkside/base/text.h>
#include <zkside/base/tls.h>
#include <zkside/instance.h>

static struct {
    char *config, *zookeeper, *state_dir;
    char **listen;
    bool read_only, dev;
} flags;

/* The installed file, unless it is certain that there is none: one that we may not see is an
 * error to report, and no reason to run with other settings. */
static const char *default_file(void)
{
    return access(CONFIG_DEFAULT_FILE, F_OK) != 0 && errno == ENOENT ? NULL : CONFIG_DEFAULT_FILE;
}

static void add_flag(GStrvBuilder *triples, const char *flag, const char *key, const char *value)
{
    if (value)
        g_strv_builder_add_many(triples, flag, key, value, NULL);
}

static int run_agent(const Invocation *invocation, GError **error)
{
    g_auto(GStrv) environment = g_get_environ();
    const char *connect =
        environment_get((const char *const *)environment, "ZKSIDE_ZOOKEEPER_CONNECT");
    if (flags.dev && (flags.zookeeper || connect))
        return cli_wrong_call(error,
                              "--dev runs its own private ZooKeeper; drop either --dev or %s",
                              flags.zookeeper ? "--zookeeper" : "ZKSIDE_ZOOKEEPER_CONNECT");
    if (flags.dev && flags.state_dir)
        return cli_wrong_call(error, "--dev keeps no state; drop either --dev or --state-dir");

    g_autofree char *listen = flags.listen ? g_strjoinv(",", flags.listen) : NULL;
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    add_flag(builder, "--zookeeper", "zookeeper.connect", flags.zookeeper);
    add_flag(builder, "--listen", "api.listen", listen);
    add_flag(builder, "--state-dir", "state_dir", flags.state_dir);
    add_flag(builder, "--read-only", "read_only", flags.read_only ? "true" : NULL);
    g_auto(GStrv) triples = g_strv_builder_end(builder);

    ConfigSources sources = {
        .file = flags.config || flags.dev ? flags.config : default_file(),
        .environment = (const char *const *)environment,
        .flags = (const char *const *)triples,
        .dev = flags.dev,
    };
    return invocation->run_agent(&sources);
}

const Command agent_command = {
    .name = "agent",
    .summary = "Run this host's agent",
    .description =
        "Flags beat variables such as ZKSIDE_ZOOKEEPER_CONNECT, which beat the file.\n\n"
        "SIGHUP reloads the settings. SIGTERM stops as on_stop says, SIGINT removes this host's "
        "nodes and stops, and SIGUSR2 stops and leaves them for the next process.",
    .examples = "zkside agent --zookeeper zk1:2181,zk2:2181,zk3:2181\n"
                "zkside agent --config zkside.yaml\n"
                "zkside agent --dev",
    .offline = true,
    .options =
        (const Option[]){
            { "config", "FILE", "The settings (default: " CONFIG_DEFAULT_FILE ", if it exists)",
              .text = &flags.config },
            { "zookeeper", "HOSTS", "ZooKeeper's connect string", .text = &flags.zookeeper },
            { "listen", "ADDRESS", "Where the API listens, in place of " CONFIG_DEFAULT_LISTEN,
              .list = &flags.listen },
            { "state-dir", "DIR", "Where state is kept", .text = &flags.state_dir },
            { "read-only", NULL, "Never write to ZooKeeper", .flag = &flags.read_only },
            { "dev", NULL, "Try it out, with a private ZooKeeper and scratch state",
              .flag = &flags.dev },
            { 0 },
        },
    .run = run_agent,
};

/* Takes `note`. */
static void add_note(cJSON *notes, const ServiceSpec *service, char *note)
{
    g_autofree char *text = g_strconcat(service->origin, ": ", note, NULL);
    json_append_string(notes, text);
    g_free(note);
}

/* A TLS file that cannot be used is only a note, because the unit validates before it starts, and
 * one service's certificate must not keep the others from being registered. */
static void note_service(const ServiceSpec *service, cJSON *notes)
{
    g_autofree char *weight = instance_weight_warning(service->metadata);
    const char *warnings[] = { weight, instance_name_warning(service->name) };
    for (size_t i = 0; i < G_N_ELEMENTS(warnings); i++)
        if (warnings[i])
            add_note(notes, service, g_strconcat(service->name, ": ", warnings[i], NULL));
    for (unsigned i = 0; i < service->checks->len; i++) {
        const CheckSpec *check = service->checks->pdata[i];
        TlsFiles files = { check->ca_file, check->cert_file, check->key_file };
        g_autofree char *failure =
            check->ca_file || check->cert_file ? tls_check_files(&files) : NULL;
        if (failure)
            add_note(notes, service,
                     g_strdup_printf("a check of %s will fail: %s", service->key, failure));
        if (check->implicit)
            add_note(notes, service,
                     g_strdup_printf("%s has only the implicit TCP check, which passes as soon as "
                                     "the port is open and even while the program hangs; an http "
                                     "check says more",
                                     service->key));
    }
}

/* The agent opens them only when an instance needs TLS. */
static bool check_proxy_files(const ProxyConfig *proxy, GError **error)
{
    if (!proxy->ca_file && !proxy->cert_file)
        return true;
    g_autofree char *failure =
        tls_check_files(&(TlsFiles){ proxy->ca_file, proxy->cert_file, proxy->key_file });
    return !failure || error_set(error, ERROR_CONFIG, "proxy: %s", failure);
}

static void print_verdict(const Config *config, const cJSON *notes)
{
    unsigned count = config->services->len;
    output_text(TONE_PLAIN, "%s: ", config->file ? config->file : "The ZKSIDE_ variables");
    output_text(TONE_GOOD, "valid");
    output_line(TONE_PLAIN, ", with %u service%s", count, text_plural(count));
    const cJSON *note = NULL;
    cJSON_ArrayForEach(note, notes) {
        output_text(TONE_WARNING, "note: ");
        output_line(TONE_PLAIN, "%s", note->valuestring);
    }
}

static int run_validate(const Invocation *invocation, GError **error)
{
    g_auto(GStrv) environment = g_get_environ();
    ConfigSources sources = {
        .file = invocation->arguments[0] ? invocation->arguments[0] : default_file(),
        .environment = (const char *const *)environment,
    };
    g_autoptr(Config) config = config_load(&sources, error);
    if (config && !check_proxy_files(&config->proxy, error))
        g_clear_pointer(&config, config_unref);

    g_autoptr(cJSON) verdict = cJSON_CreateObject();
    cJSON_AddBoolToObject(verdict, "valid", config != NULL);
    json_add_string(verdict, "file", sources.file);
    json_add_string(verdict, "error", config ? NULL : (*error)->message);
    cJSON *notes = cJSON_AddArrayToObject(verdict, "notes");
    for (unsigned i = 0; config && i < config->services->len; i++)
        note_service(config->services->pdata[i], notes);

    if (invocation->json)
        output_json(verdict);
    else if (config)
        print_verdict(config, notes);
    return config ? EXIT_SUCCESS : EXIT_FAILURE;
}

const Command validate_command = {
    .name = "validate",
    .arguments = "[FILE]",
    .summary = "Check the settings without applying them",
    .description =
        "It reads them as the agent would, with the ZKSIDE_ variables and services_dir, "
        "and opens the files of TLS. FILE defaults to " CONFIG_DEFAULT_FILE ", if that exists.",
    .examples = "zkside validate\n"
                "zkside validate zkside.yaml && zkside reload",
    .max_arguments = 1,
    .json = true,
    .offline = true,
    .run = run_validate,
};
