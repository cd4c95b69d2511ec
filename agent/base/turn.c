/* The wall clock is cheap to read, but it runs on while another thread has the core. The thread's
 * CPU clock does not, but reading it is a system call, which a look-up should not pay for. So that
 * clock is read only once the turns since the last reading add up to UNREAD_LIMIT_US. A turn that
 * ends before then is counted by the wall clock, and a longer one is right to within that limit. */
#include <zkside/base/turn.h>

#include <zkside/base/log.h>

#include <dlfcn.h>
#include <time.h>

#define UNREAD_LIMIT_US 100
#define LONG_TURN_US 1000
#define MINUTE_US ((int64_t)60 * G_USEC_PER_SEC)

const int64_t turn_bounds_us[TURN_BOUNDS] = { 100,  250,  500,   750,   1000,
                                              2000, 5000, 10000, 25000, 100000 };

/* One call of a function, by the wall clock. */
typedef struct {
    const void *function;
    int64_t start, length;
} TurnPart;

static int64_t started_at; /* 0 between turns */
static TurnPart running, longest;
static int64_t cpu_read, unread; /* the last reading, and the wall time of the turns since then */

static TurnCounts counts;
static int64_t minute, minute_max, previous_minute_max;

static int64_t read_cpu_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (int64_t)now.tv_sec * G_USEC_PER_SEC + now.tv_nsec / 1000;
}

static void end_call(int64_t now)
{
    running.length = now - running.start;
    if (running.length >= longest.length)
        longest = running;
}

void turn_enter(const void *function)
{
    int64_t now = g_get_monotonic_time();
    if (!cpu_read)
        cpu_read = read_cpu_clock();
    if (started_at)
        end_call(now);
    else
        started_at = now;
    running = (TurnPart){ function, now };
}

/* `reading` is of the CPU clock, and `wall` the turn's length until then. */
static int64_t cpu_until(int64_t reading, int64_t wall)
{
    return CLAMP(reading - cpu_read - unread, 0, wall);
}

int64_t turn_cpu_so_far_us(void)
{
    return started_at ? cpu_until(read_cpu_clock(), g_get_monotonic_time() - started_at) : 0;
}

static int64_t cpu_of_turn(int64_t wall)
{
    if (unread + wall < UNREAD_LIMIT_US) {
        unread += wall;
        return wall;
    }
    int64_t reading = read_cpu_clock();
    int64_t cpu = cpu_until(reading, wall);
    cpu_read = reading;
    unread = 0;
    return cpu;
}

static void advance_minute(int64_t now)
{
    if (now / MINUTE_US == minute)
        return;
    previous_minute_max = now / MINUTE_US == minute + 1 ? minute_max : 0;
    minute_max = 0;
    minute = now / MINUTE_US;
}

static void log_long_turn(int64_t cpu, int64_t wall)
{
    Dl_info program = { 0 };
    dladdr(longest.function, &program);
    log_debug("a turn of the loop took %.2f ms of CPU and %.2f ms in all, "
              "%.2f ms of them in the function at %#tx",
              (double)cpu / 1e3, (double)wall / 1e3, (double)longest.length / 1e3,
              (const char *)longest.function - (const char *)program.dli_fbase);
}

void turn_end(void)
{
    if (!started_at)
        return;
    int64_t now = g_get_monotonic_time();
    end_call(now);
    int64_t cpu = cpu_of_turn(now - started_at);

    int bucket = 0;
    while (bucket < TURN_BOUNDS && cpu > turn_bounds_us[bucket])
        bucket++;
    counts.buckets[bucket]++;
    counts.sum_us += cpu;
    advance_minute(now);
    minute_max = MAX(minute_max, cpu);

    if (cpu > LONG_TURN_US)
        log_long_turn(cpu, now - started_at);
    started_at = 0;
    longest = (TurnPart){ 0 };
}

TurnCounts turn_counts(void)
{
    advance_minute(g_get_monotonic_time());
    counts.recent_max_us = MAX(minute_max, previous_minute_max);
    return counts;
}
