/* Cuts a stream of bytes into server-sent events. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Takes the first complete event off the front of `buffer`; false if there is none yet. Comments
 * are dropped. `name` becomes "message" for an event that has none. */
bool event_reader_next(GString *buffer, GString *name, GString *data);
