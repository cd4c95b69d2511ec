/* Runs the probes of all suspects, and knows which are avoided. suspicion.h defines the terms. */
#pragma once

#include <zkside/catalog.h>

typedef struct Suspects Suspects;

Suspects *suspects_new(Catalog *catalog);
void suspects_free(Suspects *suspects);

void suspects_report(Suspects *suspects, Instance *instance);
/* Keeps probing the service's retained instances for as long as they are retained. */
void suspects_watch_retained(Suspects *suspects, const Service *service);
/* Whether first verdicts on this service's retained instances are about to come. */
bool suspects_are_settling(const Suspects *suspects, const char *name);

bool suspects_avoid(const Suspects *suspects, const Instance *instance);
size_t suspects_avoided_count(const Suspects *suspects);
/* Changes whenever the set of avoided instances does. */
uint64_t suspects_version(const Suspects *suspects);
