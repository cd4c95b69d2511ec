#include "documents.h"

#include <zkside/base/json.h>

#include <string.h>

/* Constant, so that a body changes only when its content does. Clients wait on X-Consul-Index. */
#define INDEXES "'CreateIndex':1,'ModifyIndex':1"
#define NO_PROXY "{'MeshGateway':{},'Expose':{}}"

void document_append(GString *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    for (const char *letter = format; *letter; letter++) {
        if (*letter == '$')
            json_append_quoted(out, va_arg(arguments, const char *));
        else if (*letter == '#')
            g_string_append_printf(out, "%u", va_arg(arguments, unsigned));
        else if (*letter == '@')
            g_string_append(out, va_arg(arguments, const char *));
        else
            g_string_append_c(out, *letter == '\'' ? '"' : *letter);
    }
    va_end(arguments);
}

void document_close(GString *out, char bracket)
{
    if (out->str[out->len - 1] == ',')
        g_string_truncate(out, out->len - 1);
    g_string_append_c(out, bracket);
}

char *document_tag(const char *key, const char *value)
{
    if (g_str_has_prefix(key, CONSUL_ID_KEY))
        return NULL;
    return g_strconcat(key, *value ? "=" : "", value, NULL);
}

char *document_split_tag(const char *tag, const char **value)
{
    const char *equals = strchrnul(tag, '=');
    *value = *equals ? equals + 1 : equals;
    return g_strndup(tag, (size_t)(equals - tag));
}

/* The metadata, as an array of tags or as an object. The caller frees it. */
static char *metadata_json(const Instance *instance, bool as_tags)
{
    GString *out = g_string_new(as_tags ? "[" : "{");
    const char *key = NULL, *value = NULL;
    while (instance_next_metadata(instance, &key, &value)) {
        g_autofree char *tag = document_tag(key, value);
        if (tag && as_tags)
            document_append(out, "$,", tag);
        else if (tag)
            document_append(out, "$:$,", key, value);
    }
    document_close(out, as_tags ? ']' : '}');
    return g_string_free(out, false);
}

/* Traefik tells instances apart by the ids of node and service, so each node needs one. */
static void append_node_members(GString *out, const ConsulEntry *entry, const char *meta_name)
{
    const char *host = entry->instance->host;
    const char *zone = instance_metadata(entry->instance, "zone");
    g_autofree char *id = instance_id_for("", host, 0);
    document_append(out, "'ID':$,'Node':$,'Address':$,'Datacenter':$,'TaggedAddresses':{},$:", id,
                    host, host, entry->datacenter, meta_name);
    document_append(out, zone ? "{'zone':$}," : "{},", zone);
}

/* Consul has no weight of 0. Such an instance is critical. */
static unsigned weight_of(const Instance *instance)
{
    return MAX(instance->weight, 1);
}

void document_node(GString *out, const ConsulEntry *entry)
{
    document_append(out, "{");
    append_node_members(out, entry, "Meta");
    document_append(out, INDEXES "}");
}

void document_service(GString *out, const ConsulEntry *entry)
{
    const Instance *instance = entry->instance;
    g_autofree char *tags = metadata_json(instance, true);
    g_autofree char *meta = metadata_json(instance, false);
    document_append(out,
                    "{'ID':$,'Service':$,'Tags':@,'Address':$,'Meta':@,'Port':#,"
                    "'Weights':{'Passing':#,'Warning':1},'EnableTagOverride':false,"
                    "'Proxy':" NO_PROXY ",'Connect':{}," INDEXES "}",
                    entry->id, instance->name, tags, instance->host, meta, (unsigned)instance->port,
                    weight_of(instance));
}

void document_catalog_entry(GString *out, const ConsulEntry *entry)
{
    const Instance *instance = entry->instance;
    g_autofree char *tags = metadata_json(instance, true);
    g_autofree char *meta = metadata_json(instance, false);
    document_append(out, "{");
    append_node_members(out, entry, "NodeMeta");
    document_append(out,
                    "'ServiceKind':'','ServiceID':$,'ServiceName':$,'ServiceTags':@,"
                    "'ServiceAddress':$,'ServiceWeights':{'Passing':#,'Warning':1},'ServiceMeta':@,"
                    "'ServicePort':#,'ServiceEnableTagOverride':false,'ServiceProxy':" NO_PROXY ","
                    "'ServiceConnect':{}," INDEXES "}",
                    entry->id, instance->name, tags, instance->host, weight_of(instance), meta,
                    (unsigned)instance->port);
}

void document_check(GString *out, const ConsulEntry *entry, const ConsulCheck *check)
{
    const Instance *instance = entry->instance;
    g_autofree char *tags = metadata_json(instance, true);
    document_append(out,
                    "{'Node':$,'CheckID':$,'Name':$,'Status':$,'Notes':$,'Output':$,'ServiceID':$,"
                    "'ServiceName':$,'ServiceTags':@,'Type':$,'Definition':{}," INDEXES "}",
                    instance->host, check->id, check->name, check->passing ? "passing" : "critical",
                    check->notes, check->output, entry->id, instance->name, tags, check->type);
}

/* Traefik's watch follows the checks, so the output names the port, which may be all that changes.
 */
void document_traffic_check(GString *out, const ConsulEntry *entry)
{
    g_autofree char *id = g_strconcat("service:", entry->id, NULL);
    g_autofree char *name = g_strdup_printf("Service '%s' check", entry->instance->name);
    g_autofree char *output =
        g_strdup_printf("port %u gets %s", entry->instance->port,
                        entry->passing ? "traffic" : "no traffic; `zkside explain` says why");
    document_check(out, entry, &(ConsulCheck){ id, name, "", "", output, entry->passing });
}

void document_health_entry(GString *out, const ConsulEntry *entry)
{
    document_append(out, "{'Node':");
    document_node(out, entry);
    document_append(out, ",'Service':");
    document_service(out, entry);
    document_append(out, ",'Checks':[");
    document_traffic_check(out, entry);
    document_append(out, "]}");
}
