/* What may be a service's name or an instance's host. No message repeats the text that it refuses,
 * so callers decide whether that is safe to show. */
#include <zkside/instance.h>

#include <string.h>
#include <uuid.h>
#include <zkside/base/error.h>
#include <zkside/base/net.h>
#include <zkside/base/path.h>

#define HOST_MAX_BYTES 253
#define LABEL_MAX_BYTES 63
#define LETTERS_AND_DIGITS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS

bool instance_check_lookup_name(const char *name, GError **error)
{
    if (strlen(name) > SERVICE_NAME_MAX_BYTES)
        return error_set(error, ERROR_INVALID, "a name has at most %d bytes",
                         SERVICE_NAME_MAX_BYTES);
    if (!g_utf8_validate(name, -1, NULL))
        return error_set(error, ERROR_INVALID, "a name must be UTF-8");
    gunichar forbidden = path_find_forbidden(name);
    if (forbidden)
        return error_set(error, ERROR_INVALID, "ZooKeeper allows no U+%04X in a name", forbidden);

    const char *level = name;
    for (unsigned levels = 1; levels <= SERVICE_NAME_MAX_LEVELS; levels++) {
        size_t length = strcspn(level, "/");
        if (length <= 2 && strspn(level, ".") == length)
            return error_set(error, ERROR_INVALID,
                             "neither a name nor a part between its slashes may be empty, "
                             "\".\" or \"..\"");
        if (!level[length])
            return true;
        level += length + 1;
    }
    return error_set(error, ERROR_INVALID, "a name has at most %d levels", SERVICE_NAME_MAX_LEVELS);
}

bool instance_check_name(const char *name, GError **error)
{
    if (!instance_check_lookup_name(name, error))
        return false;
    for (const char *c = name; *c; c = g_utf8_next_char(c))
        if (!g_unichar_isalnum(g_utf8_get_char(c)) && !strchr("-_.:/", *c))
            return error_set(
                error, ERROR_INVALID,
                "a service's name may hold only letters, digits and - _ . : /, and no spaces");
    return true;
}

char *instance_read_host(const char *text)
{
    size_t length = strlen(text);
    Address address;
    if (strchr(text, ':')) {
        if (strchr(text, '%') || !address_parse(text, 0, &address))
            return NULL;
        return address_host(&address);
    }
    bool is_name = length > 0 && length <= HOST_MAX_BYTES + 1 && !strchr("-.", text[0]) &&
                   strspn(text, LETTERS_AND_DIGITS "-_.") == length && !strstr(text, "..");
    return is_name ? g_strdup(text) : NULL;
}

/* java.net.URI finds no host in a name that breaks the rules of RFC 2396. `name` is from
 * instance_read_host(), so no label is empty. */
static bool java_reads_host_name(const char *name, size_t max_label)
{
    for (const char *label = name;;) {
        size_t length = strcspn(label, ".");
        if (length > max_label || label[0] == '-' || label[length - 1] == '-')
            return false;
        if (label[length] && label[length + 1]) {
            label += length + 1;
            continue;
        }
        /* A lone label may start with a digit, as a container's id does. */
        return label == name || g_ascii_isalpha(label[0]);
    }
}

const char *instance_name_warning(const char *name)
{
    Address address;
    g_autofree char *host = strpbrk(name, "_:") ? NULL : instance_read_host(name);
    if (host && (address_parse(host, 0, &address) || java_reads_host_name(host, SIZE_MAX)))
        return NULL;
    return "Spring's RestTemplate and Gateway cannot call this name, since it is not valid as the "
           "host of a URI; use only a-z, digits and \"-\"";
}

bool instance_check_host(const char *host, GError **error)
{
    g_autofree char *plain = instance_read_host(host);
    Address address;
    if (plain && address_parse(plain, 0, &address))
        return !address_is_wildcard(&address) ||
               error_set(error, ERROR_INVALID,
                         "callers cannot reach a wildcard address; give one of this host's own");
    if (plain && strchr(plain, '_'))
        return error_set(error, ERROR_INVALID,
                         "Java cannot call a host with \"_\" in its name; give its IP address");
    if (!plain || !java_reads_host_name(plain, LABEL_MAX_BYTES) ||
        !plain[strspn(plain, G_CSET_DIGITS ".")])
        return error_set(error, ERROR_INVALID,
                         "an address is an IP address or a host name, with no scheme, port or "
                         "%%interface");
    return true;
}

char *instance_id_for(const char *name, const char *host, uint16_t port)
{
    /* Changing this, or the text below, would rename every node at the next upgrade. */
    static const uuid_t namespace = { 0x7a, 0x6b, 0x73, 0x69, 0x64, 0x65, 0x4e, 0x91,
                                      0xb3, 0x5c, 0x0d, 0xe2, 0x48, 0x17, 0xa6, 0xf9 };
    g_autofree char *plain = instance_read_host(host);
    g_autofree char *lower = g_ascii_strdown(plain ? plain : host, -1);
    g_autofree char *text = g_strdup_printf("%s\n%s\n%u", name, lower, port);

    uuid_t uuid;
    uuid_generate_sha1(uuid, namespace, text, strlen(text));
    char *id = g_malloc(UUID_STR_LEN);
    uuid_unparse_lower(uuid, id);
    return id;
}
