/* `catalog.watch: on-demand`: watches only the services that were asked for lately, are waited on,
 * or have an instance on this host. */
#pragma once

#include "service_table.h"

typedef struct OnDemand OnDemand;

OnDemand *on_demand_new(const Config *config, Mirror *mirror, const Notifier *notifier,
                        ServiceTable *table);
void on_demand_free(OnDemand *on_demand);

/* Starts or prolongs the watch on a name for a caller. Fails at the limit. */
bool on_demand_ask(OnDemand *on_demand, const char *name, GError **error);
/* A service stays watched from an offer of one of this host's instances until its withdrawal. */
void on_demand_offer(OnDemand *on_demand, const char *name, const char *id);
void on_demand_withdraw(OnDemand *on_demand, const char *name, const char *id);
