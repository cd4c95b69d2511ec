/* One member of a service, and Spring's JSON for it in both directions. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define INSTANCE_MAX_DATA (256 * 1024)
#define SERVICE_NAME_MAX_BYTES 255
#define SERVICE_NAME_MAX_LEVELS 8
#define INSTANCE_MAX_WEIGHT 65535
/* The metadata key in which Spring says whether an instance is up. */
#define SPRING_STATUS_KEY "instance_status"

typedef struct Metadata Metadata;

/* Whose node data it is. Snapshots store these numbers. */
typedef enum {
    INSTANCE_FORMAT_CURATOR, /* Spring's and ours too */
    INSTANCE_FORMAT_DUBBO,
    INSTANCE_FORMAT_HOST_PORT,
    INSTANCE_FORMAT_CUSTOM_PAYLOAD, /* Curator's, with a payload of some application's own class */
    INSTANCE_FORMAT_COUNT
} InstanceFormat;

/* For a message: "its instances are ...". */
const char *instance_format_description(InstanceFormat format);

/* Immutable, and small, since a catalog holds 100,000 of them: with a UUID and an IPv4 address it
 * fills a 112-byte chunk of the heap. Any thread that is kept a reference may read one; only the
 * loop counts references and asks for its JSON. */
typedef struct {
    const char *name;      /* the service: the node's parent, relative to the root */
    const char *host;      /* IPv6 without brackets */
    Metadata *metadata;    /* see instance_metadata() */
    char *rendered;        /* left to the APIs, which keep its JSON here; freed with it */
    uint64_t content_hash; /* of all that its JSON shows */
    grefcount references;
    /* Metadata "weight", rounded and at most INSTANCE_MAX_WEIGHT; 0 only if it says 0, and 1 if it
     * is absent, negative or no number. */
    uint16_t weight;
    uint16_t port; /* the node's; see also instance_http_port() */
    bool secure;
    bool healthy;
    uint8_t format : 7;      /* InstanceFormat */
    bool has_custom_uri : 1; /* it is stored after `host` */
    char id[];               /* the node's name */
} Instance;

/* What an instance is made from. */
typedef struct {
    const char *id;
    const char *name;
    const char *host;
    uint16_t port;
    bool secure;
    bool healthy;
    const char *const *metadata; /* key, value, key, value, NULL; or NULL */
    InstanceFormat format;
    /* Or NULL. Its scheme outranks `secure`. Ignored unless it is a safe URI for `host`. */
    const char *uri;
} InstanceFields;

Instance *instance_new(const InstanceFields *fields);
Instance *instance_ref(Instance *instance);
void instance_unref(Instance *instance);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Instance, instance_unref)

/* Of host and port. Sticky picks depend on it, so it is the same on every host and in every
 * version. */
uint64_t instance_endpoint_hash(const Instance *instance);

/* NULL if the key is absent. */
const char *instance_metadata(const Instance *instance, const char *key);
/* Steps through the metadata: start with `*key` NULL; false after the last pair. */
bool instance_next_metadata(const Instance *instance, const char **key, const char **value);
/* Whether it has all of `metadata`: key, value, key, value, NULL; or NULL. */
bool instance_has_metadata(const Instance *instance, const char *const *metadata);
/* Whether it is healthy and has a weight. */
bool instance_takes_traffic(const Instance *instance);
/* Whether this is its host, and its node's port or its HTTP port. */
bool instance_is_at(const Instance *instance, const char *host, uint16_t port);
/* "host:port", bracketing IPv6. The caller frees it. */
char *instance_endpoint(const Instance *instance);
/* Where callers should send requests. The caller frees it. */
char *instance_uri(const Instance *instance);
/* The same if it is anything but "http[s]://host:port"; else NULL. */
const char *instance_custom_uri(const Instance *instance);
/* The port that answers HTTP, or 0 if the instance speaks none. */
uint16_t instance_http_port(const Instance *instance);

/* Reads any producer's node data. The error says why it is no instance. */
Instance *instance_parse(const char *name, const char *id, const char *data, size_t length,
                         GError **error);
/* The node data that Spring would write. The caller frees it. */
char *instance_to_spring(const Instance *instance, int64_t registered_at_epoch_ms);
/* A Spring instance's node data with another status, and no other byte changed; NULL if the data is
 * not Spring's. `*was` becomes the old status, or NULL if there was none, in which case passing
 * that back as `status` removes the one that was added. The caller frees both. */
char *spring_replace_status(const char *data, const char *status, char **was);
/* Why Spring's look-up of a service would throw on a child with this data; NULL if it would not.
 * The caller frees it. */
char *instance_java_fault(const char *data, size_t length);

/* The name-based UUID of an endpoint of a service. The caller frees it. */
char *instance_id_for(const char *name, const char *host, uint16_t port);

/* `text` as a host that is safe in a URI, a header or a proxy's file, IPv6 being in its shortest
 * form and without brackets; NULL if it is none. The caller frees it. */
char *instance_read_host(const char *text);

/* Whether zkside may register under this name, or advertise this host, with Java able to read it.
 * The error states the rule and does not repeat the text. */
bool instance_check_name(const char *name, GError **error);
bool instance_check_host(const char *host, GError **error);
/* The looser test for a look-up: whether a service of this name can exist in the tree. */
bool instance_check_lookup_name(const char *name, GError **error);
/* What is wrong with the weight in `metadata` (key, value, …), or NULL. The caller frees it. */
char *instance_weight_warning(char *const *metadata);
/* Why Spring's clients cannot call a service of this name, as a clause about "this name"; NULL if
 * they can. */
const char *instance_name_warning(const char *name);
