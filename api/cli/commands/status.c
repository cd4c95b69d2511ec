/* zkside status, zkside reload: the running agent itself. */
#include <zkside/base/duration.h>
#include <zkside/base/net.h>
#include <zkside/base/text.h>

#include "api/cli/client/host_services.h"

#define RELOAD_WAIT SECONDS(30)

static int count_of(const cJSON *object, const char *name)
{
    return (int)json_get_integer(object, name, 0);
}

/* The caller frees it. */
static char *format_seconds(const cJSON *object, const char *name)
{
    int64_t seconds = MAX(json_get_integer(object, name, 0), 1);
    return duration_format(SECONDS(seconds < 3600 ? seconds : seconds / 60 * 60));
}

static void add_connection(Table *table, const char *label, const cJSON *connection)
{
    g_autofree char *since = format_seconds(connection, "since_seconds");
    table_text(table, TONE_HEADING, label);
    if (json_get_bool(connection, "connected"))
        table_cell(table, TONE_GOOD, "connected to %s for %s", answer_text(connection, "server"),
                   since);
    else
        table_cell(table, TONE_BAD, "not connected for %s: %s", since,
                   answer_text(connection, "problem"));
}

static void add_catalog(Table *table, const cJSON *status)
{
    const cJSON *catalog = json_get(status, "catalog");
    int services = count_of(catalog, "services"), instances = count_of(catalog, "instances");
    table_text(table, TONE_HEADING, "Catalog");
    if (json_get_bool(status, "ready"))
        table_cell(table, TONE_PLAIN, "%d service%s%s, %d instance%s, %d healthy", services,
                   text_plural(services),
                   g_str_equal(answer_text(catalog, "watch"), "all") ? "" : " watched on demand",
                   instances, text_plural(instances), count_of(catalog, "healthy"));
    else
        table_text(table, TONE_BAD, "not loaded yet, so look-ups fail");

    if (json_get_bool(status, "stale")) {
        g_autofree char *age = format_seconds(status, "stale_seconds");
        table_cell(table, TONE_PLAIN, "%s", "");
        table_cell(table, TONE_WARNING, "stale: ZooKeeper has not confirmed it for %s", age);
    }
}

static void add_catalog_troubles(Table *table, const cJSON *catalog)
{
    static const struct {
        const char *member, *meaning;
    } counts[] = {
        { "held", "missing from ZooKeeper, and still served after an outage" },
        { "avoided", "avoided since a caller could not connect" },
        { "unreadable", "skipped as unreadable; see \"zkside doctor\"" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(counts); i++) {
        int count = count_of(catalog, counts[i].member);
        if (count > 0) {
            table_cell(table, TONE_PLAIN, "%s", "");
            table_cell(table, TONE_WARNING, "%d %s", count, counts[i].meaning);
        }
    }
    if (json_get_string(catalog, "snapshot_problem")) {
        table_text(table, TONE_HEADING, "Snapshot");
        table_text(table, TONE_WARNING, json_get_string(catalog, "snapshot_problem"));
    }
}

static void add_proxy(Table *table, const cJSON *proxy)
{
    g_autofree char *listeners = answer_list(proxy, "listen");
    g_autofree char *passed = answer_list(proxy, "pass_through");
    table_text(table, TONE_HEADING, "Proxy");
    if (*listeners)
        table_cell(table, TONE_PLAIN, "on %s%s%s", listeners, *passed ? "; passes through " : "",
                   passed);
    else
        table_text(table, TONE_FAINT, "off");
    const cJSON *forward = NULL;
    cJSON_ArrayForEach(forward, json_get(proxy, "forward")) {
        table_text(table, TONE_HEADING, "Forward");
        table_cell(table, TONE_PLAIN, "%s to %s", answer_text(forward, "listen"),
                   answer_text(forward, "service"));
    }
}

static void print_agent(const cJSON *status, const char *place)
{
    g_autoptr(Table) table = table_new("\t");
    g_autofree char *uptime = format_seconds(status, "uptime_seconds");
    table_text(table, TONE_HEADING, "Agent");
    table_cell(table, TONE_PLAIN, "zkside %s at %s, up for %s%s", answer_text(status, "version"),
               place, uptime, json_get_bool(status, "read_only") ? ", read-only" : "");

    const cJSON *zookeeper = json_get(status, "zookeeper");
    add_connection(table, "ZooKeeper", zookeeper);
    const cJSON *connection = NULL;
    cJSON_ArrayForEach(connection, json_get(zookeeper, "connections")) {
        if (g_str_equal(connection->string, "watching"))
            continue; /* the row above */
        g_autofree char *label = g_strdup_printf("  %s", connection->string);
        add_connection(table, label, connection);
    }
    if (json_get_string(zookeeper, "fault")) {
        table_text(table, TONE_HEADING, "Fault");
        table_text(table, TONE_BAD, json_get_string(zookeeper, "fault"));
    }
    table_text(table, TONE_HEADING, "Registry");
    table_cell(table, TONE_PLAIN, "%s on %s", answer_text(zookeeper, "root"),
               answer_text(zookeeper, "connect"));
    add_catalog(table, status);
    add_catalog_troubles(table, json_get(status, "catalog"));

    const cJSON *fault = NULL;
    cJSON_ArrayForEach(fault, json_get(json_get(status, "local"), "unreadable_files")) {
        table_text(table, TONE_HEADING, "State");
        table_text(table, TONE_WARNING, cJSON_IsString(fault) ? fault->valuestring : "");
    }

    const char *address = json_get_string(status, "address");
    table_text(table, TONE_HEADING, "Address");
    table_cell(table, address ? TONE_PLAIN : TONE_WARNING, "%s (%s)", address ? address : "none",
               answer_text(status, "address_reason"));
    if (json_get_string(status, "zone")) {
        table_text(table, TONE_HEADING, "Zone");
        table_text(table, TONE_PLAIN, json_get_string(status, "zone"));
    }
    add_proxy(table, json_get(status, "proxy"));
    table_print(table);
}

static void print_local(const cJSON *local)
{
    g_autoptr(Table) table = table_new("KEY\tSERVICE\tADDRESS\tSTATE");
    const cJSON *services = json_get(local, "services"), *drains = json_get(local, "unused_drains");
    const cJSON *entry = NULL;
    cJSON_ArrayForEach(entry, services) {
        g_autofree char *state = host_service_describe(entry);
        g_autofree char *endpoint = answer_endpoint(entry);
        table_text(table, TONE_PLAIN, json_get_string(entry, "key"));
        table_text(table, TONE_PLAIN, json_get_string(entry, "name"));
        table_text(table, TONE_PLAIN, endpoint);
        table_text(table, host_service_tone(entry), state);
    }
    cJSON_ArrayForEach(entry, drains) {
        const char *reason = answer_text(entry, "reason");
        table_text(table, TONE_PLAIN, json_get_string(entry, "key"));
        table_text(table, TONE_PLAIN, json_get_string(entry, "name"));
        table_text(table, TONE_PLAIN, NULL);
        table_cell(table, TONE_WARNING, "away, and drained%s%s", *reason ? ": " : "", reason);
    }

    output_newline();
    if (cJSON_GetArraySize(services) + cJSON_GetArraySize(drains) > 0)
        table_print(table);
    else
        output_line(TONE_FAINT, "This host has no services of its own.");

    const cJSON *host_drain = json_get(local, "host_drain");
    const char *reason = answer_text(host_drain, "reason");
    if (cJSON_IsObject(host_drain))
        output_line(TONE_WARNING,
                    "The whole host is drained%s%s. \"zkside undrain --all\" lifts that.",
                    *reason ? ": " : "", reason);
}

static int run_status(const Invocation *invocation, GError **error)
{
    g_autoptr(Answer) status = client_get(invocation->client, "/v1/status", error);
    g_autoptr(Answer) local = status ? client_get(invocation->client, "/v1/local", error) : NULL;
    if (!local)
        return EXIT_FAILURE;

    if (invocation->json) {
        cJSON_AddItemReferenceToObject(status->json, "local_services",
                                       json_get(local->json, "services"));
        output_json(status->json);
    } else {
        print_agent(status->json, client_place(invocation->client));
        print_local(local->json);
    }
    return EXIT_SUCCESS;
}

const Command status_command = {
    .name = "status",
    .summary = "Show the connection, the catalog and this host's services",
    .examples = "zkside status\n"
                "zkside status --json | jq .zookeeper.connected",
    .json = true,
    .run = run_status,
};

static int run_reload(const Invocation *invocation, GError **error)
{
    Call call = { .method = "POST", .target = "/v1/reload", .wait = RELOAD_WAIT };
    g_autoptr(Answer) answer = client_call(invocation->client, &call, error);
    if (!answer)
        return EXIT_FAILURE;

    if (invocation->json)
        output_json(answer->json);
    else
        output_line(TONE_GOOD, "reloaded");
    const cJSON *key = NULL;
    cJSON_ArrayForEach(key, json_get(answer->json, "needs_restart"))
        if (cJSON_IsString(key))
            output_warning("%s has changed, and needs a restart of the agent", key->valuestring);
    return EXIT_SUCCESS;
}

const Command reload_command = {
    .name = "reload",
    .summary = "Have the agent read its files again",
    .description = "Only the differences are applied. A bad file changes nothing, and its error is "
                   "printed here, as is each changed setting that needs a restart.",
    .examples = "zkside reload",
    .json = true,
    .run = run_reload,
};
