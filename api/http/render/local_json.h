/* A service of this host, as the API shows it. */
#pragma once

#include <zkside/local.h>

/* `trusted` adds each check's target and output. The caller frees it. */
cJSON *local_service_json(const LocalService *service, bool trusted);
cJSON *local_drain_json(const Drain *drain);
/* Adds the member "history". */
void local_json_add_history(cJSON *json, const LocalService *service);
