/* Finds out why no server grants a session, which the library never says. It sends each one "srvr",
 * the only four-letter command that ZooKeeper allows by default, and reports what happens. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct ServerProbe ServerProbe;

/* `findings` says what each server did, with the likely causes. */
typedef void (*ServerProbeDone)(const char *findings, bool any_accepted, void *data);

/* `addresses` holds at least one Address. `done` is called once, within 2 s and on a later turn,
 * and may free the probe. */
ServerProbe *server_probe_new(const GArray *addresses, ServerProbeDone done, void *data);
void server_probe_free(ServerProbe *probe);
