/* Readers for the kinds of value that several keys have. The comment gives the member's type. */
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

/* Takes `text` into a member of type char *. Returns true, to end a reader with. */
bool slot_take_string(void *slot, char *text);
/* value_text() without white space at its ends. The caller frees it. */
char *value_word(const Value *value, const char *expected, GError **error);
/* net_split(), and the host is one that instance_read_host() takes. */
bool endpoint_split(const char *text, uint16_t default_port, char **host, uint16_t *port);
bool text_is_digits(const char *text);
