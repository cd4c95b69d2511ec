#include <zkside/base/countdown.h>

/* A wake-up that is later than this shows lost time. A countdown also runs this much past its end,
 * so that after a pause that ended just in time, what waits in the sockets is still read. */
#define SLACK_MS 20
/* A process that is always late must still time others out in the end. */
#define MAX_EXTENSIONS 10

struct Countdown {
    Timer *timer;
    Callback expired;
    void *data;
    int64_t duration;
    int64_t wake_at;
    int64_t left; /* after `wake_at` */
    int64_t lost;
    unsigned extensions;
};

/* A pause shows only if a wake-up falls into it. With one halfway, no pause that is missed can take
 * more than half of the time. */
static void sleep_on(Countdown *countdown)
{
    int64_t step = MIN(countdown->left, MAX((countdown->duration + 1) / 2, SLACK_MS));
    if (countdown->left > SLACK_MS)
        step = MIN(step, countdown->left - SLACK_MS);
    countdown->left -= step;
    countdown->wake_at = loop_now() + step;
    timer_start(countdown->timer, step);
}

static int64_t lateness(const Countdown *countdown)
{
    int64_t late = loop_now() - countdown->wake_at;
    return late > SLACK_MS ? late : 0;
}

static void on_wake(void *data)
{
    Countdown *countdown = data;
    int64_t late = lateness(countdown);
    countdown->lost += late;
    countdown->wake_at = loop_now();
    if (late > 0 && countdown->extensions++ < MAX_EXTENSIONS)
        countdown->left = MIN(countdown->left + late, countdown->duration + SLACK_MS);
    if (countdown->left > 0)
        sleep_on(countdown);
    else
        countdown->expired(countdown->data);
}

Countdown *countdown_new(Callback expired, void *data)
{
    Countdown *countdown = g_new(Countdown, 1);
    *countdown =
        (Countdown){ .timer = timer_new(on_wake, countdown), .expired = expired, .data = data };
    return countdown;
}

void countdown_start(Countdown *countdown, int64_t duration)
{
    countdown->duration = duration;
    countdown->left = duration + SLACK_MS;
    countdown->lost = 0;
    countdown->extensions = 0;
    sleep_on(countdown);
}

int64_t countdown_lost_time(const Countdown *countdown)
{
    return countdown->lost + lateness(countdown);
}

void countdown_free(Countdown *countdown)
{
    timer_free(countdown->timer);
    g_free(countdown);
}
