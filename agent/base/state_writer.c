/* At most one write is under way; what is asked for meanwhile goes into the next. */
#include <zkside/base/duration.h>
#include <zkside/base/log.h>
#include <zkside/base/loop.h>
#include <zkside/base/state_file.h>

#define RETRY_DELAY SECONDS(5)

typedef struct {
    StateSaved saved;
    void *data;
} Waiter;

typedef struct {
    StateWriter *writer; /* NULL once that has been freed */
    char *dir;
    const StateFormat *format;
    void *captured;
    GArray *waiters;

    GMutex mutex; /* held while writing */
    bool written;
    GError *error;
} Write;

struct StateWriter {
    char *dir;
    const StateFormat *format;
    void *owner;
    bool unsaved, urgent;
    GArray *waiters; /* for the next write */
    int64_t not_before;
    Write *write;
    Timer *timer;
    bool failing;
};

static Write *write_new(StateWriter *writer)
{
    Write *write = g_new(Write, 1);
    *write = (Write){
        .writer = writer,
        .dir = g_strdup(writer->dir),
        .format = writer->format,
        .waiters = writer->waiters,
    };
    writer->waiters = g_array_new(false, false, sizeof(Waiter));
    writer->unsaved = writer->urgent = false;
    write->captured = writer->format->capture(writer->owner);
    g_mutex_init(&write->mutex);
    return write;
}

/* Runs once, on a worker or in state_writer_free(), whichever comes first. */
static void write_run(void *data)
{
    Write *write = data;
    g_mutex_lock(&write->mutex);
    const StateFormat *format = write->format;
    if (!write->written && format->store) {
        format->store(write->dir, write->captured, &write->error);
    } else if (!write->written) {
        GBytes *payload =
            format->render ? format->render(write->captured) : g_steal_pointer(&write->captured);
        state_file_write(write->dir, format, payload, &write->error);
    }
    write->written = true;
    g_mutex_unlock(&write->mutex);
}

static void write_free(void *data)
{
    Write *write = data;
    g_array_unref(write->waiters);
    g_clear_error(&write->error);
    g_mutex_clear(&write->mutex);
    g_free(write->dir);
    g_free(write);
}

static void write_report(Write *write)
{
    StateWriter *writer = g_steal_pointer(&write->writer);
    writer->write = NULL;
    if (write->captured)
        write->format->release(write->captured);
    if (write->error && !writer->failing)
        log_error("%s", write->error->message);
    else if (!write->error && writer->failing)
        log_info("%s/%s is being saved again", writer->dir, writer->format->kind);
    writer->failing = write->error != NULL;
    writer->unsaved |= writer->failing;
    writer->not_before =
        loop_now() + MAX(writer->format->min_interval, writer->failing ? RETRY_DELAY : 0);
    for (unsigned i = 0; i < write->waiters->len; i++) {
        const Waiter *waiter = &g_array_index(write->waiters, Waiter, i);
        waiter->saved(write->error, waiter->data);
    }
}

static void schedule(StateWriter *writer)
{
    if (writer->write || !writer->unsaved)
        return;
    if (writer->urgent || writer->waiters->len > 0)
        timer_start(writer->timer, 0);
    else
        timer_ensure(writer->timer, writer->not_before - loop_now());
}

static void finish_write(void *data)
{
    Write *write = data;
    StateWriter *writer = write->writer;
    if (writer) {
        write_report(write);
        schedule(writer);
    }
    write_free(write);
}

static void start_write(void *data)
{
    StateWriter *writer = data;
    writer->write = write_new(writer);
    timer_stop(writer->timer);
    loop_work(write_run, finish_write, writer->write);
}

StateWriter *state_writer_new(const char *dir, const StateFormat *format, void *owner)
{
    state_dir_sweep(dir, format->kind);
    StateWriter *writer = g_new(StateWriter, 1);
    *writer = (StateWriter){
        .dir = g_strdup(dir),
        .format = format,
        .owner = owner,
        .waiters = g_array_new(false, false, sizeof(Waiter)),
        .timer = timer_new(start_write, writer),
    };
    return writer;
}

void state_writer_save(StateWriter *writer, StateSaved saved, void *data)
{
    writer->unsaved = true;
    if (saved)
        g_array_append_vals(writer->waiters, &(Waiter){ saved, data }, 1);
    schedule(writer);
}

void state_writer_save_now(StateWriter *writer)
{
    writer->urgent = true;
    state_writer_save(writer, NULL, NULL);
}

void state_writer_free(StateWriter *writer)
{
    if (!writer)
        return;
    if (writer->write) {
        write_run(writer->write);
        write_report(writer->write);
    }
    /* A waiter that hears of a failure may ask again, so stop once nobody waits. */
    for (bool again = writer->unsaved; again; again = writer->waiters->len > 0) {
        Write *write = write_new(writer);
        write_run(write);
        write_report(write);
        write_free(write);
    }
    timer_free(writer->timer);
    g_array_unref(writer->waiters);
    g_free(writer->dir);
    g_free(writer);
}
