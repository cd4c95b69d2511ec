/* This host's services, as commands name, await and show them. Everything here blocks. */
#pragma once

#include "api/cli/command.h"
#include "api/cli/output.h"

typedef enum {
    SELECT_ALL = 1,           /* every match of the name, or with no name every service */
    SELECT_UNUSED_DRAINS = 2, /* also drains whose service is away */
    SELECT_OFFER_ALL = 4,     /* the command has --all to suggest */
} SelectFlags;

/* The keys that `words`, each a key or a name, stand for. A word with no match is
 * ERROR_UNKNOWN_SERVICE, with a suggestion. The caller frees the list. */
char **host_services_select(Client *client, char *const *words, unsigned flags, GError **error);

/* "/v1/local/KEY", then `suffix`. */
GString *host_service_target(const char *key, const char *suffix);
/* `body` may be NULL. `wait` is passed on unless it is 0, cut to the longest that the agent takes.
 */
Answer *host_service_call(Client *client, const char *method, GString *target, const char *body,
                          int64_t wait, GError **error);

/* Whether a command that waits should try again after this error; if so it shows the error as
 * progress and pauses briefly. */
bool host_service_keep_waiting(const GError *error, int64_t deadline);

/* Collects the entries that a command ends with: a line each at once, or for --json one
 * {"services":[...]} when it is freed. */
typedef struct ServiceReport ServiceReport;
ServiceReport *service_report_new(bool json);
void service_report_add(ServiceReport *report, const cJSON *entry);
/* The drains that remain; for --json they become the member "drains". */
void service_report_add_drains(ServiceReport *report, const cJSON *drains);
void service_report_free(ServiceReport *report);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ServiceReport, service_report_free)

/* Waits, up to `deadline`, until each service is registered and all its checks have passed at or
 * after `since`, and reports it. Both times are on loop_now()'s clock. */
bool host_services_await(Client *client, char *const *keys, int64_t since, int64_t deadline,
                         ServiceReport *report, GError **error);

/* "state" or "state: reason". The caller frees it. */
char *host_service_describe(const cJSON *entry);
Tone host_service_tone(const cJSON *entry);
