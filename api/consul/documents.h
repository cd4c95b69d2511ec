/* Consul's JSON documents. Consul has nodes, which have services, which have checks. Here a node is
 * an address that has instances, and each instance has one check: whether it gets traffic. */
#pragma once

#include <zkside/instance.h>

/* Metadata that keeps the ids that a caller chose when it registered: of the service, and of each
 * check by its number. It is not shown as tags or as Meta. */
#define CONSUL_ID_KEY "consul_id"
#define CONSUL_CHECK_KEY CONSUL_ID_KEY "_of_check_%zu"

/* An instance as Consul would see it. */
typedef struct {
    const Instance *instance;
    const char *datacenter;
    const char *id;
    bool passing;
} ConsulEntry;

typedef struct {
    const char *id, *name, *type, *notes, *output;
    bool passing;
} ConsulCheck;

/* Appends `format` with a double quote for each single one. A $ takes a string and quotes it, a #
 * takes an unsigned number, and an @ takes JSON text. */
void document_append(GString *out, const char *format, ...);
/* Ends an array or object, each of whose members is followed by a comma. */
void document_close(GString *out, char bracket);

/* The tag for a pair of metadata, or NULL if it is not shown. The caller frees it. */
char *document_tag(const char *key, const char *value);
/* The key that a tag stands for, which the caller frees; `*value` points into the tag. */
char *document_split_tag(const char *tag, const char **value);

typedef void (*DocumentWriter)(GString *out, const ConsulEntry *entry);
void document_node(GString *out, const ConsulEntry *entry);
void document_service(GString *out, const ConsulEntry *entry);
void document_traffic_check(GString *out, const ConsulEntry *entry);
/* Those three together, as /v1/health/service has them. */
void document_health_entry(GString *out, const ConsulEntry *entry);
/* The node and the service, as /v1/catalog/service has them. */
void document_catalog_entry(GString *out, const ConsulEntry *entry);
void document_check(GString *out, const ConsulEntry *entry, const ConsulCheck *check);
