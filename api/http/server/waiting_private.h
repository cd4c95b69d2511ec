/* What parked requests, long polls and streams have in common. */
#pragma once

#include "server_private.h"
#include "waiting.h"

struct Waiting {
    Request *request;
    const ParkHandlers *handlers;
    void *data;
    Timer *timer; /* calls `timed_out` */
    GList link;
    bool suspended;
    bool is_stream; /* goes on waiting after its answer is queued */
};
