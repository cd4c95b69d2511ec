#include <zkside/ensemble.h>

struct Freshness {
    bool caught_up;
    int64_t confirmed_at;
    Callback changed;
    void *data;
};

static void on_event(ZkEvent event, G_GNUC_UNUSED const char *path, void *data)
{
    Freshness *freshness = data;
    if (event != ZK_EVENT_DISCONNECTED || !freshness->caught_up)
        return;
    freshness->caught_up = false;
    freshness->confirmed_at = loop_now();
    if (freshness->changed)
        freshness->changed(freshness->data);
}

Freshness *freshness_new(Zk *zk, Callback changed, void *data)
{
    Freshness *freshness = g_new(Freshness, 1);
    *freshness = (Freshness){ .confirmed_at = loop_now(), .changed = changed, .data = data };
    zk_listen(zk, on_event, freshness);
    return freshness;
}

void freshness_free(Freshness *freshness)
{
    g_free(freshness);
}

void freshness_catch_up(Freshness *freshness)
{
    if (freshness->caught_up)
        return;
    freshness->caught_up = true;
    if (freshness->changed)
        freshness->changed(freshness->data);
}

void freshness_restore(Freshness *freshness, int64_t confirmed_at)
{
    freshness->confirmed_at = confirmed_at;
}

int64_t freshness_confirmed_at(const Freshness *freshness)
{
    return freshness->caught_up ? loop_now() : freshness->confirmed_at;
}

int64_t freshness_stale_seconds(const Freshness *freshness)
{
    return freshness->caught_up ? -1 : (loop_now() - freshness->confirmed_at) / 1000;
}
