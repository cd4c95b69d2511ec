#include "answers.h"

#include <zkside/base/duration.h>
#include <zkside/base/text.h>

/* More than the callers that may wait. A query that is forgotten gets a new index, which only ends
 * one wait early. */
#define MAX_ANSWERS 16384
#define MAX_BODY_BYTES ((size_t)32 * 1024 * 1024)
#define LARGE_BODY_BYTES ((size_t)256 * 1024)
#define PAUSE_PER_RENDERING 10
#define LONGEST_PAUSE SECONDS(5)

struct Answers {
    Catalog *catalog;
    GHashTable *by_query;
    GQueue by_age; /* the one asked for longest ago is first */
    size_t body_bytes;

    Subscription *subscription;
    uint64_t notices; /* they tell of rules and avoided instances too, unlike catalog_version() */
    Notifier *registry_changes;
    Timer *pause;
    int64_t published_at, rendering_us; /* time spent rendering since the last notice */
};

static void publish_when_due(void *data)
{
    Answers *answers = data;
    int64_t pause = MIN(answers->rendering_us * PAUSE_PER_RENDERING / 1000, LONGEST_PAUSE);
    int64_t left = answers->published_at + pause - loop_now();
    if (left > 0) {
        timer_start(answers->pause, left);
        return;
    }
    answers->published_at = loop_now();
    answers->rendering_us = 0;
    notifier_publish(answers->registry_changes, NULL);
}

static void on_change(G_GNUC_UNUSED const char *name, void *data)
{
    Answers *answers = data;
    answers->notices++;
    timer_ensure(answers->pause, 0);
}

Answers *answers_new(Catalog *catalog)
{
    Answers *answers = g_new(Answers, 1);
    *answers = (Answers){
        .catalog = catalog,
        .by_query = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free),
        .subscription = notifier_subscribe(catalog_changes(catalog), NULL, on_change, answers),
        .registry_changes = notifier_new(),
        .pause = timer_new(publish_when_due, answers),
    };
    return answers;
}

void body_clear(Body *body)
{
    /* Freeing thousands of parts, or megabytes of text, would be a long turn. */
    if (body->text && g_bytes_get_size(body->text) > LARGE_BODY_BYTES) {
        loop_work((Callback)g_bytes_unref, NULL, g_steal_pointer(&body->text));
        loop_work((Callback)g_hash_table_unref, NULL, g_steal_pointer(&body->parts));
    }
    g_clear_pointer(&body->text, g_bytes_unref);
    g_clear_pointer(&body->parts, g_hash_table_unref);
}

static size_t body_memory(const Body *body)
{
    /* A part costs as much again in the heap and in its table. */
    return body->text ? g_bytes_get_size(body->text) +
                            2 * sizeof(BodyPart) * g_hash_table_size(body->parts)
                      : 0;
}

static void drop_body(Answers *answers, KeptAnswer *answer)
{
    answers->body_bytes -= body_memory(&answer->body);
    body_clear(&answer->body);
}

static void forget_oldest(Answers *answers)
{
    KeptAnswer *oldest = g_queue_pop_head_link(&answers->by_age)->data;
    drop_body(answers, oldest);
    g_hash_table_remove(answers->by_query, &oldest->query);
}

void answers_free(Answers *answers)
{
    while (answers->by_age.length > 0)
        forget_oldest(answers);
    g_hash_table_unref(answers->by_query);
    subscription_free(answers->subscription);
    notifier_free(answers->registry_changes);
    timer_free(answers->pause);
    g_free(answers);
}

KeptAnswer *answers_find(Answers *answers, uint64_t query)
{
    KeptAnswer *answer = g_hash_table_lookup(answers->by_query, &query);
    if (answer) {
        g_queue_unlink(&answers->by_age, &answer->link);
    } else {
        if (answers->by_age.length == MAX_ANSWERS)
            forget_oldest(answers);
        answer = g_new(KeptAnswer, 1);
        *answer = (KeptAnswer){ .query = query, .link.data = answer };
        g_hash_table_insert(answers->by_query, &answer->query, answer);
    }
    g_queue_push_tail_link(&answers->by_age, &answer->link);
    return answer;
}

void answers_store(Answers *answers, KeptAnswer *answer, Body body, int64_t spent_us)
{
    if (body.hash != answer->body.hash)
        answer->index = MAX(answer->index + 1, (uint64_t)g_get_real_time() / 1000);
    drop_body(answers, answer);
    answers->body_bytes += body_memory(&body);
    for (GList *link = answers->by_age.head; link && answers->body_bytes > MAX_BODY_BYTES;
         link = link->next)
        drop_body(answers, link->data);
    answer->body = body;
    answers->rendering_us += spent_us;
}

uint64_t answers_registry_source(const Answers *answers)
{
    /* Both only rise, so their sum changes whenever either does. */
    return catalog_version(answers->catalog) + answers->notices;
}

Notifier *answers_registry_changes(Answers *answers)
{
    return answers->registry_changes;
}
