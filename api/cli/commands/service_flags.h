/* The options that describe a service, for "register" and "run". */
#pragma once

#include "api/cli/command.h"

#define SERVICE_FLAGS_HELP                                                                         \
    "A check is KIND=TARGET, then any of its settings after commas: "                              \
    "\"http=/health,interval=1s,fall=2\", \"tcp=8081\", \"grpc=orders.Orders\" or \"ttl=10s\". "   \
    "With none given, the port is checked by TCP; \"none\" turns that off."

extern const Option service_flags[];

/* Replaces a --port of "auto" with a free port, and says whether it did. */
bool service_flags_choose_port(bool *chosen, GError **error);
/* The ServiceSpec of the flags, or those of their file; each is one that the agent takes over
 * REST. */
GPtrArray *service_flags_read(GError **error);
/* `metadata` is key, value, ..., NULL. */
void service_flags_warn_of_weight(char *const *metadata);
/* A --check as a member of a service's "checks". `port` is the service's. */
cJSON *service_flags_parse_check(const char *text, const char *port, GError **error);
/* The body that registers it. The caller frees it. */
char *service_body(const ServiceSpec *spec);
