/* A connection's outstanding calls: answers them in order, keeps a bounded window of them on the
 * wire, backs off from a server that turns them down, and counts the watches that they leave. */
#pragma once

#include "handle.h"

typedef struct Calls Calls;

/* Counts reads and writes in `status`. */
Calls *calls_new(ZkStatus *status, const char *chroot);
/* Completes every call with ZK_CLOSED. */
void calls_free(Calls *calls);

/* The queue of a connection. */
Calls *zk_calls(Zk *zk);

/* Copies the request. */
void calls_add(Calls *calls, const ZkRequest *request, ZkDone done, void *data);
/* Sends on `handle` from now on. With NULL, calls that have not been sent fail. */
void calls_use(Calls *calls, Handle *handle);
/* The handle's next reply. */
void calls_answer(Calls *calls, ZkReply *reply);
/* The handle is gone, with its watches and the replies that it owed. */
void calls_abandon(Calls *calls);

void calls_note_fired_watch(Calls *calls, ZkEvent event, const char *path);
bool calls_is_watching(const Calls *calls, const char *path);
/* The size of the one packet that the library sends all watches in on a reconnect. Once it is over
 * ZK_MAX_REQUEST_BYTES it stays so for this handle, whose watches are then not tracked. */
size_t calls_watch_bytes(const Calls *calls);
/* What the calls that have no answer yet may add to that. */
size_t calls_asked_watch_bytes(const Calls *calls);
