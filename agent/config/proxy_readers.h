/* Readers for the keys under `proxy`. Each member is a char **. */
#pragma once

#include "keys.h"

/* Addresses and subnets. */
bool read_subnets(const Value *value, const Key *key, void *slot, GError **error);
/* Those, host names, ".domain" and "*", in lower case. */
bool read_host_patterns(const Value *value, const Key *key, void *slot, GError **error);
/* Endpoint, service, endpoint, service. */
bool read_forwards(const Value *value, const Key *key, void *slot, GError **error);
