#include <zkside/base/duration.h>
#include <zkside/base/log.h>
#include <zkside/base/loop.h>
#include <zkside/base/state_file.h>

#define RETRY_DELAY SECONDS(5)

typedef struct {
    StateWriter *writer; /* NULL once it has been finished */
    GMutex mutex;        /* held while writing */
    bool written;
    void *captured;
    GError *error;
} StateWrite;

struct StateWriter {
    char *dir;
    const StateWriterHandlers *handlers;
    void *owner;
    bool unsaved, urgent, failing;
    int64_t not_before;
    StateWrite *write; /* NULL unless one is under way */
    Timer *timer;
};

static StateWrite *write_new(StateWriter *writer)
{
    writer->unsaved = writer->urgent = false;
    StateWrite *write = g_new(StateWrite, 1);
    *write = (StateWrite){ .writer = writer, .captured = writer->handlers->capture(writer->owner) };
    g_mutex_init(&write->mutex);
    return write;
}

/* Writes once, on a worker or in state_writer_free(), whichever comes first. */
static void write_run(void *data)
{
    StateWrite *write = data;
    g_mutex_lock(&write->mutex);
    if (!write->written)
        write->writer->handlers->write(write->writer->dir, write->captured, &write->error);
    write->written = true;
    g_mutex_unlock(&write->mutex);
}

static void schedule(StateWriter *writer)
{
    if (writer->unsaved && !writer->write)
        timer_start_at(writer->timer, writer->urgent ? 0 : writer->not_before);
}

static void write_finish(StateWrite *write)
{
    StateWriter *writer = g_steal_pointer(&write->writer);
    const StateWriterHandlers *handlers = writer->handlers;
    writer->write = NULL;
    if (write->error && !writer->failing)
        log_error("%s", write->error->message);
    else if (!write->error && writer->failing)
        log_info("%s/%s is being saved again", writer->dir, handlers->name);
    writer->failing = write->error != NULL;
    if (writer->failing)
        writer->unsaved = true;
    writer->not_before =
        loop_now() + MAX(handlers->min_interval, writer->failing ? RETRY_DELAY : 0);
    handlers->finish(writer->owner, write->captured, write->error);
    schedule(writer);
}

static void write_free(void *data)
{
    StateWrite *write = data;
    if (write->writer)
        write_finish(write);
    g_clear_error(&write->error);
    g_mutex_clear(&write->mutex);
    g_free(write);
}

static void start_write(void *data)
{
    StateWriter *writer = data;
    writer->write = write_new(writer);
    loop_work(write_run, write_free, writer->write);
}

StateWriter *state_writer_new(const char *dir, const StateWriterHandlers *handlers, void *owner)
{
    state_dir_sweep(dir, handlers->name);
    StateWriter *writer = g_new(StateWriter, 1);
    *writer = (StateWriter){
        .dir = g_strdup(dir),
        .handlers = handlers,
        .owner = owner,
        .timer = timer_new(start_write, writer),
    };
    return writer;
}

void state_writer_save(StateWriter *writer)
{
    if (writer->unsaved)
        return;
    writer->unsaved = true;
    schedule(writer);
}

void state_writer_save_now(StateWriter *writer)
{
    if (writer->urgent)
        return;
    writer->unsaved = writer->urgent = true;
    schedule(writer);
}

void state_writer_free(StateWriter *writer)
{
    if (!writer)
        return;
    if (writer->write) {
        write_run(writer->write);
        write_finish(writer->write);
    }
    if (writer->unsaved) {
        StateWrite *write = write_new(writer);
        write_run(write);
        write_free(write);
    }
    timer_free(writer->timer);
    g_free(writer->dir);
    g_free(writer);
}
