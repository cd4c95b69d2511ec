/* The readers that the tables of keys name. The comment gives the member's type. */
#pragma once

#include "keys.h"

#include <zkside/base/duration.h>

bool read_bool(const Value *value, const Key *key, void *slot, GError **error);     /* bool */
bool read_count(const Value *value, const Key *key, void *slot, GError **error);    /* unsigned */
bool read_port(const Value *value, const Key *key, void *slot, GError **error);     /* uint16_t */
bool read_duration(const Value *value, const Key *key, void *slot, GError **error); /* int64_t */
bool read_choice(const Value *value, const Key *key, void *slot, GError **error);   /* an enum */

/* All char *. */
bool read_text(const Value *value, const Key *key, void *slot, GError **error);
/* Made absolute. */
bool read_path(const Value *value, const Key *key, void *slot, GError **error);
/* One that zkside connects to. */
bool read_host(const Value *value, const Key *key, void *slot, GError **error);
/* One that zkside advertises. */
bool read_address(const Value *value, const Key *key, void *slot, GError **error);

/* For the agent's own keys, in agent_readers.c. */
/* char *: host:port pairs, and then the chroot, if any. */
bool read_connect(const Value *value, const Key *key, void *slot, GError **error);
/* char *: a path in ZooKeeper. */
bool read_znode(const Value *value, const Key *key, void *slot, GError **error);
/* char **: endpoints; the key's `min` is the port of one that names none. */
bool read_listen(const Value *value, const Key *key, void *slot, GError **error);
/* char *: what the named file holds. */
bool read_token_file(const Value *value, const Key *key, void *slot, GError **error);
bool read_digest_file(const Value *value, const Key *key, void *slot, GError **error);
/* char *: the path of a file of secrets, which is read again for each connection. */
bool read_secret_path(const Value *value, const Key *key, void *slot, GError **error);

/* For the keys under `proxy`, in proxy_readers.c. All char **. */
/* Addresses and subnets. */
bool read_subnets(const Value *value, const Key *key, void *slot, GError **error);
/* Those, host names, ".domain" and "*", in lower case. */
bool read_host_patterns(const Value *value, const Key *key, void *slot, GError **error);
/* Endpoint, service, endpoint, service. */
bool read_forwards(const Value *value, const Key *key, void *slot, GError **error);

/* Takes `text` into a member of type char *. Returns true, to end a reader with. */
bool slot_take_string(void *slot, char *text);
/* Likewise copies `texts`, which ends with NULL, into a member of type char **. */
bool slot_copy_strings(void *slot, const GPtrArray *texts);
/* value_text() without white space at its ends. The caller frees it. */
char *value_word(const Value *value, const char *expected, GError **error);
/* net_split(), and the host is one that instance_read_host() takes. */
bool endpoint_split(const char *text, uint16_t default_port, char **host, uint16_t *port);
bool text_is_digits(const char *text);
