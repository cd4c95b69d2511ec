/* zkside register, zkside set, zkside deregister, zkside heartbeat */
#include <zkside/base/duration.h>
#include <zkside/base/loop.h>

#include "api/cli/client/host_services.h"
#include "service_flags.h"

/* Time for the first probe, so that the state that is printed is seldom "starting". */
#define SETTLE_MS 500

static struct {
    int64_t wait, timeout;
    char *note;
    char **meta, **unset;
    bool fail, all;
} flags = { .timeout = SECONDS(10) };

static void warn_of_dropped(const cJSON *entry)
{
    g_autofree char *list = answer_list(entry, "dropped");
    if (*list)
        output_warning("%s was registered already, and this dropped: %s. \"zkside set\" changes "
                       "metadata and keeps the rest",
                       answer_text(entry, "key"), list);
}

static int run_register(const Invocation *invocation, GError **error)
{
    g_autoptr(GPtrArray) specs = service_flags_read(error);
    if (!specs)
        return EXIT_FAILURE;

    g_autoptr(ServiceReport) report = service_report_new(invocation->json);
    g_autofree char **keys = g_new0(char *, specs->len + 1);
    for (unsigned i = 0; i < specs->len; i++) {
        const ServiceSpec *spec = specs->pdata[i];
        g_autoptr(GString) target = host_service_target(spec->key, "");
        g_autofree char *body = service_body(spec);
        g_autoptr(Answer) answer = host_service_call(invocation->client, "PUT", target, body,
                                                     SETTLE_MS / specs->len, error);
        if (!answer)
            return EXIT_FAILURE;
        warn_of_dropped(answer->json);
        if (flags.wait == 0)
            service_report_add(report, answer->json);
        else
            keys[i] = spec->key;
    }
    return host_services_await(invocation->client, keys, 0, loop_now() + flags.wait, report, error)
               ? EXIT_SUCCESS
               : EXIT_FAILURE;
}

const Command register_command = {
    .name = "register",
    .summary = "Add a service to this host, or change one",
    .description = "The agent keeps it, through restarts, until \"zkside deregister\". Callers "
                   "find it while its checks pass.\n\n" SERVICE_FLAGS_HELP,
    .examples = "zkside register --name orders --port 8080 --check http=/health\n"
                "zkside register --name orders --port 8080 --meta version=1.10 --wait 30s\n"
                "zkside register --file orders.yaml",
    .json = true,
    .shared_options = service_flags,
    .options =
        (const Option[]){
            { "wait", "DURATION", "Fail unless callers can find it within this time",
              .duration = &flags.wait },
            { 0 },
        },
    .run = run_register,
};

/* The caller frees it. */
static char *patch_of_flags(GError **error)
{
    g_autoptr(cJSON) patch = cJSON_CreateObject();
    cJSON *metadata = options_add_metadata(patch, flags.meta, error);
    if (!metadata)
        return NULL;
    for (char **key = flags.unset; key && *key; key++) {
        if (cJSON_IsString(json_get(metadata, *key))) {
            cli_wrong_call(error, "\"%s\" is both set and unset", *key);
            return NULL;
        }
        cJSON_AddNullToObject(metadata, *key);
    }
    char *weight = cJSON_GetStringValue(json_get(metadata, "weight"));
    if (weight)
        service_flags_warn_of_weight((char *[]){ "weight", weight, NULL });
    if (!metadata->child)
        cli_wrong_call(error, "expected --meta KEY=VALUE or --unset KEY");
    return metadata->child ? json_print(patch) : NULL;
}

/* Sends each service that the command names `patch`, or with NULL deregisters it. */
static int change_services(const Invocation *invocation, const char *patch, unsigned select,
                           GError **error)
{
    Client *client = invocation->client;
    g_auto(GStrv) keys = host_services_select(client, invocation->arguments, select, error);
    if (!keys)
        return EXIT_FAILURE;

    g_autoptr(ServiceReport) report = service_report_new(invocation->json);
    const char *unconfirmed = NULL;
    int64_t deadline = loop_now() + flags.timeout;
    for (char **key = keys; *key; key++) {
        g_autoptr(GString) target = host_service_target(*key, "");
        g_autoptr(Answer) answer = host_service_call(client, patch ? "PATCH" : "DELETE", target,
                                                     patch, deadline - loop_now(), error);
        if (!answer)
            return EXIT_FAILURE;
        service_report_add(report, answer->json);
        if (!unconfirmed && answer->status != 200)
            unconfirmed = *key;
    }
    if (flags.timeout == 0 || !unconfirmed)
        return EXIT_SUCCESS;
    error_set(error, ERROR_UNAVAILABLE,
              patch ? "ZooKeeper does not show the new metadata of %s yet. The agent writes it "
                      "when ZooKeeper answers; see \"zkside status\"."
                    : "ZooKeeper has not confirmed that the node of %s is gone. The agent removes "
                      "it when ZooKeeper answers; see \"zkside status\".",
              unconfirmed);
    return EXIT_FAILURE;
}

static int run_set(const Invocation *invocation, GError **error)
{
    g_autofree char *patch = patch_of_flags(error);
    unsigned select = SELECT_OFFER_ALL | (flags.all ? SELECT_ALL : 0);
    return patch ? change_services(invocation, patch, select, error) : EXIT_WRONG_CALL;
}

const Command set_metadata_command = {
    .name = "set",
    .arguments = "KEY-OR-NAME...",
    .summary = "Change the metadata of a service of this host",
    .description = "The instance stays listed, its checks carry on, and other keys keep their "
                   "values. A service under \"zkside run\" keeps the change until that ends. A "
                   "service that comes from a file is changed there.",
    .examples = "zkside set orders --meta weight=5\n"
                "zkside set orders --meta version=1.11 --unset canary",
    .min_arguments = 1,
    .max_arguments = ANY_NUMBER,
    .json = true,
    .options =
        (const Option[]){
            { "meta", "KEY=VALUE", "Metadata to add or change", .list = &flags.meta },
            { "unset", "KEY", "Metadata to remove", .list = &flags.unset },
            { "all", NULL, "Every instance of NAME on this host", .flag = &flags.all },
            { "timeout", "DURATION",
              "How long ZooKeeper has to confirm; 0 does not wait (default: 10s)",
              .duration = &flags.timeout },
            { 0 },
        },
    .run = run_set,
};

static int run_deregister(const Invocation *invocation, GError **error)
{
    return change_services(invocation, NULL, 0, error);
}

const Command deregister_command = {
    .name = "deregister",
    .arguments = "KEY-OR-NAME...",
    .summary = "Remove a service from this host",
    .description = "Callers with a cached list may go on calling for a while; \"zkside drain\" "
                   "waits for that. A service that comes from a file is removed there.",
    .examples = "zkside deregister orders-8080",
    .min_arguments = 1,
    .max_arguments = ANY_NUMBER,
    .json = true,
    .options =
        (const Option[]){
            { "timeout", "DURATION",
              "How long ZooKeeper has to confirm; 0 does not wait (default: 10s)",
              .duration = &flags.timeout },
            { 0 },
        },
    .run = run_deregister,
};

static int run_heartbeat(const Invocation *invocation, GError **error)
{
    char *own_key[] = { getenv("ZKSIDE_KEY"), NULL };
    char **words = invocation->arguments[0] ? invocation->arguments : own_key;
    if (!*words)
        return cli_wrong_call(error, "expected a service's key or name");
    g_auto(GStrv) keys = host_services_select(invocation->client, words, 0, error);
    if (!keys)
        return EXIT_FAILURE;

    for (char **key = keys; *key; key++) {
        g_autoptr(GString) target = host_service_target(*key, "/heartbeat");
        target_add(target, "status", flags.fail ? "fail" : NULL);
        target_add(target, "note", flags.note);
        g_autoptr(Answer) answer =
            host_service_call(invocation->client, "PUT", target, NULL, 0, error);
        if (!answer)
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

const Command heartbeat_command = {
    .name = "heartbeat",
    .arguments = "[KEY-OR-NAME...]",
    .summary = "Feed a service's ttl check",
    .description =
        "It prints nothing unless it fails. A program under \"zkside run\" need not name "
        "the service, since ZKSIDE_KEY does.",
    .examples = "while ./one-round-of-work; do zkside heartbeat reports; done\n"
                "zkside heartbeat reports --fail --note \"disk is full\"",
    .max_arguments = ANY_NUMBER,
    .options =
        (const Option[]){
            { "fail", NULL, "Withdraw it now, until the next passing heartbeat",
              .flag = &flags.fail },
            { "note", "TEXT", "Shown as the check's output", .text = &flags.note },
            { 0 },
        },
    .run = run_heartbeat,
};
