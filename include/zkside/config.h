/* Settings: YAML files, variables and flags, read into typed values that never change. */
#pragma once

#include <zkside/base/json.h>
#include <zkside/base/log.h>

#define CONFIG_DEFAULT_FILE "/etc/zkside/zkside.yaml"
#define CONFIG_DEFAULT_LISTEN "127.0.0.1:7181"
#define CONFIG_MAX_FILE_BYTES (4 * 1024 * 1024)
#define CONFIG_MAX_SERVICES 2000

/* Each has a row in agent/config/check_spec.c and, unless it is ttl, in agent/health/probe.c. */
typedef enum {
    CHECK_HTTP,
    CHECK_TCP,
    CHECK_GRPC,
    CHECK_COMMAND,
    CHECK_TTL,
    CHECK_KIND_COUNT
} CheckKind;

typedef struct {
    unsigned low, high; /* inclusive */
} StatusRange;

typedef struct {
    CheckKind kind;
    bool implicit; /* the TCP check of a service that names none */
    int64_t interval, timeout;
    unsigned rise, fall;

    /* http, tcp and grpc: where to connect, with the service's defaults filled in. */
    char *host; /* NULL: the advertised address */
    uint16_t port;
    bool tls;
    char *ca_file, *cert_file, *key_file, *server_name; /* or NULL */

    char *path;          /* http: path and query, as sent */
    char *credentials;   /* http: "user:password" from the URL, or NULL; a secret */
    char **headers;      /* http: "Name: value", or NULL; secrets */
    GArray *statuses;    /* http: StatusRange */
    char *body_contains; /* http; or NULL */
    char *grpc_service;  /* grpc */
    char **command;      /* command */
    int64_t ttl;         /* ttl */
} CheckSpec;

const char *check_kind_name(CheckKind kind);
bool check_spec_equal(const CheckSpec *a, const CheckSpec *b);

/* A service of this host, as a file or a request describes it. */
typedef struct {
    char *key;
    char *name;
    char *address; /* NULL: the host's */
    uint16_t port;
    bool secure;
    bool shared;              /* several hosts register this endpoint, and all but one stand by */
    char **metadata;          /* key, value, key, value, NULL; in the order given */
    GPtrArray *checks;        /* CheckSpec */
    int64_t deregister_after; /* 0: never */
    char *origin;             /* "file:line" or the variable's name; NULL for a request */
} ServiceSpec;

/* Reads the body of a registration. Nothing is expanded, and what only a file may hold is refused.
 * The key is `key`; a body that names another is an error. With `key` NULL it is the body's or the
 * default. Errors are ERROR_INVALID. */
ServiceSpec *service_spec_from_json(const char *key, const char *text, size_t length,
                                    GError **error);
/* What service_spec_from_json() reads back as an equal spec; includes secrets. */
cJSON *service_spec_to_json(const ServiceSpec *spec);
/* The services of one file in the format of `services_dir`, as ServiceSpec. */
GPtrArray *service_specs_load(const char *path, GError **error);
/* Ignores `origin` and the order of the metadata. */
bool service_spec_equal(const ServiceSpec *a, const ServiceSpec *b);
bool service_spec_has_ttl(const ServiceSpec *spec);
ServiceSpec *service_spec_ref(ServiceSpec *spec);
void service_spec_unref(ServiceSpec *spec);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ServiceSpec, service_spec_unref)

typedef struct {
    char *connect; /* "host:port,host:port", normalised, without the chroot */
    char *chroot;  /* "" or "/path" */
    char *root;    /* "/services": a leading slash and no trailing one */
    char *config_root;
    char *rules_root; /* NULL: the agent has no traffic rules */
    int64_t session_timeout;
    char *digest; /* "user:password" from digest_file, or NULL; a secret */
    bool tls;
    char *ca_file, *cert_file, *key_file; /* or NULL */
    char *sasl_file;                      /* for DIGEST-MD5; or NULL */
    char *principal, *keytab;             /* for Kerberos; or NULL */
    char *sasl_user; /* the principal, or who sasl_file named when it was loaded; NULL: no SASL */
} ZooKeeperConfig;

/* The "user:password" that a secret file holds at present. Blocks. The caller frees it. */
char *config_read_credentials(const char *path, GError **error);

/* The lists end with NULL. All but `listen` may themselves be NULL. */
typedef struct {
    char **listen;
    char **forward; /* endpoint, service, endpoint, service */
    unsigned retries;
    char **pass_through; /* hosts, ".domain", subnets and "*" */
    char **allow_from;   /* subnets */
    char *ca_file, *cert_file, *key_file;
    bool access_log;
} ProxyConfig;

typedef enum {
    ON_STOP_REMOVE,
    ON_STOP_DRAIN,
    ON_STOP_KEEP
} OnStop;
typedef enum {
    WATCH_ALL,
    WATCH_ON_DEMAND
} WatchMode;

/* As it is typed. */
const char *watch_mode_name(WatchMode mode);

typedef struct {
    char *file; /* NULL if none was read */
    ZooKeeperConfig zookeeper;
    char *address;              /* NULL: detect it */
    const char *address_reason; /* why it is that one; NULL with no address */
    char *zone;                 /* or NULL */
    bool prefer_zone;
    bool read_only; /* there may still be services, which must then not be registered */
    OnStop on_stop;
    int64_t hold;
    char *state_dir;
    struct {
        char **listen; /* "host:port"; possibly empty */
        char *socket;
        char *token, *read_token; /* the files' contents, or NULL; secrets */
    } api;
    char **monitor_listen; /* possibly empty */
    char **dns_listen;     /* possibly empty */
    struct {
        char **listen; /* possibly empty */
        char *datacenter;
    } consul;
    ProxyConfig proxy;
    struct {
        WatchMode watch;
        int64_t grace;
        int64_t idle; /* on demand: how long a service stays watched after its last look-up */
    } catalog;
    struct {
        LogLevel level;
        LogFormat format;
    } log;
    char *services_dir;  /* or NULL */
    GPtrArray *services; /* ServiceSpec, those of services_dir included */
} Config;

/* Where settings come from; kept, to read them again on a reload. */
typedef struct {
    const char *file;               /* NULL: variables and flags alone */
    const char *const *environment; /* "NAME=value", ending with NULL */
    /* Triples of flag, key and value ("--listen", "api.listen", "127.0.0.1:1"), ending with NULL;
     * or NULL. */
    const char *const *flags;
    bool dev; /* the flags name a private ZooKeeper, so a file that names another is refused */
} ConfigSources;

/* Blocks on files, touches no shared state, and so may run on a worker. Errors are ERROR_CONFIG. */
Config *config_load(const ConfigSources *sources, GError **error);
Config *config_ref(Config *config);
void config_unref(Config *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Config, config_unref)

/* A reload applies the services, `zone`, `prefer_zone`, `on_stop`, `hold`, the tokens, `log`, and
 * the proxy's keys but for its listeners and files.
 * This gives `fresh`, not yet shared, the running values of all other keys, and returns the names
 * of those that differed and so need a restart. The caller frees the list. */
char **config_keep_fixed_keys(Config *fresh, const Config *running);

/* Where an agent with default settings has its socket, most likely first. The caller frees it. */
char **config_default_sockets(const char *const *environment);

/* Strips, in place, a byte-order mark and the white space around a token. False unless what is left
 * is one word of printable ASCII. */
bool config_tidy_token(char *token);

/* NULL if the variable is unset or empty. */
const char *environment_get(const char *const *environment, const char *name);
