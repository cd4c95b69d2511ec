#include "passes.h"

struct Passes {
    GQueue queue; /* Pass */
    Timer *timer;
};

/* It has either `keys` and `visit`, or `done`. */
typedef struct {
    char **keys;
    size_t next;
    KeyVisitor visit;
    Callback done;
    void *data;
} Pass;

/* False if there was nothing to do. */
static bool step(Passes *passes)
{
    Pass *pass = g_queue_peek_head(&passes->queue);
    if (!pass)
        return false;
    if (pass->keys && pass->keys[pass->next]) {
        g_autofree char *key = pass->keys[pass->next++];
        pass->visit(key, pass->data);
        return true;
    }
    g_queue_pop_head(&passes->queue);
    if (pass->done)
        pass->done(pass->data);
    g_free(pass->keys);
    g_free(pass);
    return true;
}

static void run_slice(void *data)
{
    Passes *passes = data;
    int64_t end = loop_slice_end();
    while (step(passes) && !loop_slice_is_over(end))
        continue;
    if (passes->queue.head)
        timer_ensure(passes->timer, 0);
}

static void push(Passes *passes, Pass pass)
{
    g_queue_push_tail(&passes->queue, g_memdup2(&pass, sizeof pass));
    timer_ensure(passes->timer, 0);
}

void passes_add(Passes *passes, char **keys, KeyVisitor visit, void *data)
{
    push(passes, (Pass){ .keys = keys, .visit = visit, .data = data });
}

void passes_await(Passes *passes, Callback done, void *data)
{
    push(passes, (Pass){ .done = done, .data = data });
}

Passes *passes_new(void)
{
    Passes *passes = g_new0(Passes, 1);
    passes->timer = timer_new(run_slice, passes);
    return passes;
}

void passes_free(Passes *passes)
{
    while (step(passes))
        continue;
    timer_free(passes->timer);
    g_free(passes);
}
