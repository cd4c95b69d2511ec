/* The traffic rules of one service as a value, and its JSON, which is both the data of the
 * service's node and the body of the REST API. No I/O. Times are milliseconds since the epoch. */
#pragma once

#include <zkside/base/json.h>
#include <zkside/base/text.h>
#include <zkside/instance.h>

#define RULES_FORMAT_VERSION 1
#define RULES_MAX_DISABLED 256
#define RULES_MAX_TEXT_BYTES 512
/* A share is counted in hundredths of a percent. */
#define SHARE_WHOLE 10000

/* Takes instances out of traffic: those with this id or this endpoint, or else all that have this
 * metadata. */
typedef struct {
    char *id;   /* or NULL */
    char *host; /* or NULL */
    uint16_t port;
    char **metadata; /* key, value, key, value, NULL; or NULL */
    char *reason;    /* "" if none was given */
    char *by;
    int64_t since;
    int64_t until; /* 0: until it is enabled */
} DisableRule;

/* Gives a share of picks to the canary: the instances that have this metadata. */
typedef struct {
    char **metadata;
    unsigned share;
    char *by;
    int64_t since;
} SplitRule;

/* Records that an agent has set a Spring instance's status to OUT_OF_SERVICE. The mark holds only
 * while that write is the last one to that very node. */
typedef struct {
    char *id;
    int64_t created_zxid;
    int32_t version;
    char *was; /* the status before; NULL if it had none */
} StatusMark;

typedef struct {
    GPtrArray *disabled; /* DisableRule */
    SplitRule *split;    /* or NULL */
    GHashTable *marks;   /* StatusMark by id */
} ServiceRules;

ServiceRules *service_rules_new(void);
void service_rules_free(ServiceRules *rules);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ServiceRules, service_rules_free)

/* Errors are ERROR_INVALID. Empty text is no rules. */
ServiceRules *service_rules_parse(const char *text, size_t length, GError **error);
ServiceRules *service_rules_from_json(const cJSON *json, GError **error);
/* Without the marks, which are the agents' own. `rules` may be NULL. */
cJSON *service_rules_to_json(const ServiceRules *rules);
/* The node's data, marks included. The caller frees it. */
char *service_rules_print(const ServiceRules *rules);
/* Follows what operators have set, and not the marks. `rules` may be NULL. */
Index service_rules_index(const ServiceRules *rules);

/* Whether there is a rule. There may be marks even if not. */
bool service_rules_any(const ServiceRules *rules);
/* Neither a rule nor a mark: its node can go. */
bool service_rules_is_empty(const ServiceRules *rules);
/* Drops the rules whose end has come; true if there was one. */
bool service_rules_drop_ended(ServiceRules *rules, int64_t now);
/* The earliest end of a rule; 0 if none has one. */
int64_t service_rules_next_end(const ServiceRules *rules);
void service_rules_add_mark(ServiceRules *rules, const StatusMark *mark);

/* The first rule that disables the instance, or NULL. `rules` may be NULL. */
const DisableRule *service_rules_disabling(const ServiceRules *rules, const Instance *instance);
/* Whether some of these instances get traffic under `before`, and none would under `after`. */
bool service_rules_would_empty(const ServiceRules *before, const ServiceRules *after,
                               Instance *const *instances, size_t count);
/* "disabled by ann@host1 until 2027-01-04T18:00:00Z: bad disk". The caller frees it. */
char *disable_rule_describe(const DisableRule *rule);
