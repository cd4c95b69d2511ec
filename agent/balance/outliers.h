/* Keeps an Outlier for each instance that the proxy has called lately, and ends their ejections on
 * time. outlier.h defines the terms. */
#pragma once

#include <zkside/balance.h>

typedef struct Outliers Outliers;

Outliers *outliers_new(Catalog *catalog);
void outliers_free(Outliers *outliers);

ProxyTry outliers_begin(Outliers *outliers, const Instance *instance);
void outliers_end(Outliers *outliers, const ProxyTry *try, TryOutcome outcome);
/* Whether `picked` should pass this request on to another instance of `selection`. */
bool outliers_pass_over(Outliers *outliers, const Instance *picked, const Selection *selection,
                        bool sticky);
/* Whether `picked` is frozen, and far behind `others`, which do not include it. */
bool outliers_is_frozen_beside(Outliers *outliers, const Instance *picked, const Selection *others);

/* Why the instance is ejected, or NULL. */
const char *outliers_ejection(const Outliers *outliers, const Instance *instance);
bool outliers_eject_any(const Outliers *outliers);
/* Their instances. The caller frees the array. */
GPtrArray *outliers_ejected(const Outliers *outliers);
/* Takes instances back if the service has shrunk so far that answers keep over half of it out. */
void outliers_keep_half(Outliers *outliers, const Service *service);
/* Changes whenever the set of ejected instances does. */
uint64_t outliers_version(const Outliers *outliers);
