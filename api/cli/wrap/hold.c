#include "hold.h"

#include <zkside/base/duration.h>

#include "api/cli/output.h"

#include <inttypes.h>

#define USUAL_HOLD SECONDS(40)

struct Hold {
    int64_t end;
    Timer *timer;
    Callback done;
    void *data;
};

int64_t hold_of_agent(const cJSON *status)
{
    return json_get_integer(status, "hold_ms", USUAL_HOLD);
}

static int64_t whole_seconds(int64_t duration)
{
    return (duration + 999) / 1000;
}

static void tick(void *data)
{
    Hold *hold = data;
    int64_t left = hold->end - loop_now();
    if (left <= 0) {
        output_progress_end();
        hold->done(hold->data);
        return;
    }
    output_progress("%" PRId64 "s left (Ctrl-C skips it) ", whole_seconds(left));
    timer_start(hold->timer, left - SECONDS(whole_seconds(left) - 1));
}

Hold *hold_start(int64_t duration, Callback done, void *data)
{
    if (duration > 0)
        output_note("holding for %" PRId64 "s, until callers' cached lists have run out",
                    whole_seconds(duration));
    Hold *hold = g_new(Hold, 1);
    *hold = (Hold){ .end = loop_now() + duration, .done = done, .data = data };
    hold->timer = timer_new(tick, hold);
    timer_start(hold->timer, 0);
    return hold;
}

void hold_free(Hold *hold)
{
    output_progress_end();
    timer_free(hold->timer);
    g_free(hold);
}
