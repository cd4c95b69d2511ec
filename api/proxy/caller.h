/* One connection from a caller, through whatever it turns out to be: HTTP/1, HTTP/2 or a tunnel. */
#pragma once

#include "dispatch.h"

typedef struct ProxyCaller ProxyCaller;

typedef struct {
    uint16_t port;
    const char *forward_to; /* the service of a `forward` port, or NULL */
    bool is_remote;
} CallerOptions;

/* Takes `fd`. `closed` is called on a later turn, and should free the caller. */
ProxyCaller *proxy_caller_new(const Dispatcher *dispatcher, int fd, const CallerOptions *options,
                              Callback closed, void *data);
/* Breaks off whatever is under way. */
void proxy_caller_free(ProxyCaller *caller);

/* Whether it could be closed with no harm done. */
bool proxy_caller_is_idle(const ProxyCaller *caller);
/* Asks it to send further requests on a new connection. Repeat it until the caller has closed. */
void proxy_caller_stop(ProxyCaller *caller);
