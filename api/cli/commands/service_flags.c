/* Flags become the JSON of a registration, which the agent's own reader then judges: the command
 * line has no rules of its own for what a service is. */
#include "service_flags.h"

#include <string.h>
#include <sys/un.h>
#include <unistd.h>
#include <zkside/base/net.h>
#include <zkside/base/text.h>
#include <zkside/instance.h>

#include "api/cli/output.h"

#define PORT_TRIES 100

static struct {
    char *name, *port, *address, *key, *deregister_after, *file;
    char **meta, **checks;
    bool secure, shared;
} flags;

const Option service_flags[] = {
    { "name", "NAME", "The name that callers look up", .text = &flags.name },
    { "port", "PORT", "The port that it listens on; for run, also \"auto\"", .text = &flags.port },
    { "address", "ADDRESS", "What to advertise (default: the host's address)",
      .text = &flags.address },
    { "key", "KEY", "Its handle on this host (default: NAME-PORT)", .text = &flags.key },
    { "secure", NULL, "It speaks HTTPS", .flag = &flags.secure },
    { "shared", NULL, "Other hosts register this endpoint too", .flag = &flags.shared },
    { "meta", "KEY=VALUE", "Metadata to publish", .list = &flags.meta },
    { "check", "CHECK", "A health check", .list = &flags.checks },
    { "deregister-after", "DURATION", "Drop it once it has failed for this long",
      .text = &flags.deregister_after },
    { "file", "FILE", "YAML or JSON, in place of the options above", .text = &flags.file },
    { 0 },
};

static bool add_header(cJSON *check, const char *header, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(header, ":", 2);
    if (g_strv_length(parts) != 2)
        return error_set(error, ERROR_INVALID, "--check: expected header=NAME:VALUE");
    cJSON *headers = json_get(check, "headers");
    json_add_string(headers ? headers : cJSON_AddObjectToObject(check, "headers"), parts[0],
                    g_strstrip(parts[1]));
    return true;
}

static bool add_setting(cJSON *check, const char *setting, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(setting, "=", 2);
    const char *name = g_strdelimit(parts[0], "-", '_');
    if (g_str_equal(name, "header"))
        return add_header(check, parts[1], error);

    if (g_str_equal(name, "status")) {
        g_auto(GStrv) statuses = g_strsplit(parts[1], ",", 0);
        json_add_strings(check, name, (const char *const *)statuses);
    } else if (g_str_equal(name, "ca_file")) {
        /* The agent has another working directory. */
        g_autofree char *path = g_canonicalize_filename(parts[1], NULL);
        json_add_string(check, name, path);
    } else {
        json_add_string(check, name, parts[1]);
    }
    return true;
}

static bool matches(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, 0, 0);
}

/* False if `text` is no target. */
static bool add_target(cJSON *check, const char *text, const char *port)
{
    if (*text == '/' || place_is_url(text)) {
        json_add_string(check, "http", text);
    } else if (matches("^(?!(http|tcp|grpc|ttl):)([^=/ ]+:)?[0-9]+$", text)) {
        json_add_string(check, "tcp", text);
    } else if (matches("^[a-z_]+($|=|:(?![0-9]+/))", text)) {
        g_auto(GStrv) parts = g_strsplit_set(text, "=:", 2);
        const char *usual = g_str_equal(parts[0], "tcp") ? port : "";
        json_add_string(check, parts[0], parts[1] ? g_strstrip(parts[1]) : usual);
    }
    return check->child != NULL;
}

cJSON *service_flags_parse_check(const char *text, const char *port, GError **error)
{
    /* Only a comma before "word=" separates, so that URLs and values may hold commas. */
    g_auto(GStrv) parts = g_regex_split_simple(", *(?=[a-z_-]+=)", text, 0, 0);
    g_autoptr(cJSON) check = cJSON_CreateObject();
    /* Without its comma, a setting would pass for the end of a path. */
    if (!parts[0] || matches("[ ;][a-z_-]+=", parts[0]) || !add_target(check, parts[0], port)) {
        error_set(error, ERROR_INVALID,
                  "--check: expected KIND=TARGET and then settings after commas, such as "
                  "\"http=/health,interval=1s\", \"tcp=8081\" or a whole http:// URL");
        return NULL;
    }

    for (char **setting = parts + 1; *setting; setting++)
        if (!add_setting(check, *setting, error))
            return NULL;
    return g_steal_pointer(&check);
}

static bool add_checks(cJSON *service, GError **error)
{
    if (!flags.checks)
        return true;
    cJSON *checks = cJSON_AddArrayToObject(service, "checks");
    if (g_strv_contains((const char *const *)flags.checks, "none"))
        return !flags.checks[1] ||
               error_set(error, ERROR_INVALID, "--check none cannot go with other checks");

    for (char **text = flags.checks; *text; text++) {
        cJSON *check = service_flags_parse_check(*text, flags.port, error);
        if (!check)
            return false;
        cJSON_AddItemToArray(checks, check);
    }
    return true;
}

/* One that is free on every address, in IPv4 and IPv6; or 0. */
static uint16_t find_free_port(void)
{
    Address address = { .v6.sin6_family = AF_INET6 };
    int fd = socket(AF_INET6, SOCK_STREAM, 0);
    if (fd >= 0) {
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int));
    } else {
        address.any.sa_family = AF_INET;
        fd = socket(AF_INET, SOCK_STREAM, 0);
    }
    if (fd >= 0 && bind(fd, &address.any, address_length(&address)) == 0)
        getsockname(fd, &address.any, &(socklen_t){ sizeof address });
    close(fd);
    return address_port(&address);
}

/* The port must stay free for the program, so the kernel may offer it to another wrapper meanwhile.
 * Each wrapper therefore holds an abstract socket that is named after its port, until it exits. */
static bool claim_port(uint16_t port)
{
    struct sockaddr_un name = { .sun_family = AF_UNIX };
    g_snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "zkside-port-%u", port);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&name, sizeof name) == 0)
        return true;
    close(fd);
    return false;
}

bool service_flags_choose_port(bool *chosen, GError **error)
{
    *chosen = g_strcmp0(flags.port, "auto") == 0;
    for (int i = 0; *chosen && i < PORT_TRIES; i++) {
        uint16_t port = find_free_port();
        if (port && claim_port(port)) {
            text_replace(&flags.port, g_strdup_printf("%u", port));
            return true;
        }
    }
    return !*chosen || error_set(error, ERROR_LIMIT, "--port auto: found no free port");
}

static ServiceSpec *read_body(const char *key, const char *body, GError **error)
{
    return service_spec_from_json(key, body, strlen(body), error);
}

static ServiceSpec *spec_of_flags(GError **error)
{
    if (!flags.name || !flags.port) {
        error_set(error, ERROR_INVALID, "expected --name and --port, or --file");
        return NULL;
    }
    if (!g_ascii_string_to_unsigned(flags.port, 10, 1, UINT16_MAX, NULL, NULL)) {
        error_set(error, ERROR_INVALID, "--port: got \"%s\", expected a number from 1 to 65535",
                  flags.port);
        return NULL;
    }

    g_autoptr(cJSON) service = cJSON_CreateObject();
    json_add_string(service, "name", flags.name);
    json_add_string(service, "port", flags.port);
    cJSON_AddBoolToObject(service, "secure", flags.secure);
    cJSON_AddBoolToObject(service, "shared", flags.shared);
    if (flags.address)
        json_add_string(service, "address", flags.address);
    if (flags.deregister_after)
        json_add_string(service, "deregister_after", flags.deregister_after);
    if (!options_add_metadata(service, flags.meta, error) || !add_checks(service, error))
        return NULL;

    g_autofree char *body = json_print(service);
    return read_body(flags.key, body, error);
}

static GPtrArray *specs_of_file(GError **error)
{
    if (flags.name || flags.port || flags.address || flags.key || flags.secure || flags.shared ||
        flags.meta || flags.checks || flags.deregister_after) {
        error_set(error, ERROR_INVALID, "--file describes the whole service; drop the other flags");
        return NULL;
    }
    g_autoptr(GPtrArray) specs = service_specs_load(flags.file, error);
    if (specs && specs->len == 0) {
        error_set(error, ERROR_CONFIG, "%s holds no service", flags.file);
        return NULL;
    }

    /* Refused here, so that a file is not left half registered. */
    for (unsigned i = 0; specs && i < specs->len; i++) {
        const ServiceSpec *spec = specs->pdata[i];
        g_autofree char *body = service_body(spec);
        g_autoptr(GError) refusal = NULL;
        g_autoptr(ServiceSpec) accepted = read_body(spec->key, body, &refusal);
        if (!accepted) {
            error_set(error, ERROR_CONFIG, "%s: %s", spec->origin, refusal->message);
            return NULL;
        }
    }
    return g_steal_pointer(&specs);
}

static GPtrArray *read_specs(GError **error)
{
    if (flags.file)
        return specs_of_file(error);
    ServiceSpec *spec = spec_of_flags(error);
    if (!spec)
        return NULL;
    GPtrArray *specs = g_ptr_array_new_with_free_func((GDestroyNotify)service_spec_unref);
    g_ptr_array_add(specs, spec);
    return specs;
}

void service_flags_warn_of_weight(char *const *metadata)
{
    g_autofree char *warning = instance_weight_warning(metadata);
    if (warning)
        output_warning("%s", warning);
}

GPtrArray *service_flags_read(GError **error)
{
    GPtrArray *specs = read_specs(error);
    for (unsigned i = 0; specs && i < specs->len; i++) {
        const ServiceSpec *spec = specs->pdata[i];
        const char *warning = instance_name_warning(spec->name);
        if (warning)
            output_warning("%s: %s", spec->name, warning);
        service_flags_warn_of_weight(spec->metadata);
    }
    return specs;
}

char *service_body(const ServiceSpec *spec)
{
    g_autoptr(cJSON) json = service_spec_to_json(spec);
    return json_print(json);
}
