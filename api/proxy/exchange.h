/* Carries one request from a caller's channel to an instance's, and the response back. */
#pragma once

#include "dispatch.h"

/* How an HTTP/1 caller's connection goes on when it has stopped being a series of requests. */
typedef struct {
    /* After an upgrade, or a CONNECT to another host. Hands both streams over. */
    void (*tunnel)(Stream *caller, Stream *instance, void *data);
    /* After a CONNECT to a service. Hands the stream over. */
    void (*connect)(Stream *caller, const Destination *service, void *data);
} ExchangeEvents;

/* Takes the channel and the request. The exchange ends by itself, at the latest when the channel
 * fails. */
void exchange_start(const Dispatcher *dispatcher, const Arrival *arrival, Channel *caller,
                    Head *request, const ExchangeEvents *events, void *data);
