#include <zkside/base/loop.h>
#include <zkside/base/notifier.h>

struct Notifier {
    GHashTable *by_topic; /* topic → GQueue of Subscription, never empty */
    GQueue everything;    /* Subscription */

    GQueue published;          /* topics in the order of publishing; NULL reaches everyone */
    GHashTable *published_set; /* the same, but for NULL */
    bool published_to_all;

    char *topic;       /* being delivered */
    GQueue recipients; /* Subscription, still to hear `topic` */
    Timer *delivery;
};

struct Subscription {
    Notifier *notifier; /* NULL once that is gone */
    char *topic;
    Notice notice;
    void *data;
    GList link;
    GList recipient_link; /* in `recipients` while its data is set */
};

static void each_subscription(Notifier *notifier, GFunc function)
{
    GHashTableIter iterator;
    void *subscriptions;
    g_hash_table_iter_init(&iterator, notifier->by_topic);
    while (g_hash_table_iter_next(&iterator, NULL, &subscriptions))
        g_queue_foreach(subscriptions, function, notifier);
    g_queue_foreach(&notifier->everything, function, notifier);
}

static void add_recipient(void *item, void *data)
{
    Subscription *subscription = item;
    Notifier *notifier = data;
    subscription->recipient_link.data = subscription;
    g_queue_push_tail_link(&notifier->recipients, &subscription->recipient_link);
}

static void start_next_topic(Notifier *notifier)
{
    g_free(notifier->topic);
    notifier->topic = g_queue_pop_head(&notifier->published);
    if (!notifier->topic) {
        notifier->published_to_all = false;
        each_subscription(notifier, add_recipient);
        return;
    }
    g_hash_table_remove(notifier->published_set, notifier->topic);
    GQueue *subscriptions = g_hash_table_lookup(notifier->by_topic, notifier->topic);
    if (subscriptions)
        g_queue_foreach(subscriptions, add_recipient, notifier);
    g_queue_foreach(&notifier->everything, add_recipient, notifier);
}

static void deliver(void *data)
{
    Notifier *notifier = data;
    int64_t end = loop_slice_end();
    do {
        GList *link = g_queue_pop_head_link(&notifier->recipients);
        if (link) {
            Subscription *subscription = g_steal_pointer(&link->data);
            subscription->notice(notifier->topic, subscription->data);
        } else if (g_queue_is_empty(&notifier->published)) {
            return;
        } else {
            start_next_topic(notifier);
        }
    } while (!loop_slice_is_over(end));
    timer_ensure(notifier->delivery, 0);
}

Notifier *notifier_new(void)
{
    Notifier *notifier = g_new0(Notifier, 1);
    notifier->by_topic = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    notifier->published_set = g_hash_table_new(g_str_hash, g_str_equal);
    notifier->delivery = timer_new(deliver, notifier);
    return notifier;
}

static void detach(void *item, G_GNUC_UNUSED void *data)
{
    Subscription *subscription = item;
    subscription->notifier = NULL;
}

void notifier_free(Notifier *notifier)
{
    if (!notifier)
        return;
    each_subscription(notifier, detach);
    g_hash_table_unref(notifier->by_topic);
    g_hash_table_unref(notifier->published_set);
    g_queue_clear_full(&notifier->published, g_free);
    g_free(notifier->topic);
    timer_free(notifier->delivery);
    g_free(notifier);
}

void notifier_publish(Notifier *notifier, const char *topic)
{
    if (!topic) {
        if (notifier->published_to_all)
            return;
        notifier->published_to_all = true;
        g_queue_push_tail(&notifier->published, NULL);
    } else {
        bool heard = notifier->everything.length > 0 || notifier_is_heard(notifier, topic);
        if (!heard || g_hash_table_contains(notifier->published_set, topic))
            return;
        char *copy = g_strdup(topic);
        g_hash_table_add(notifier->published_set, copy);
        g_queue_push_tail(&notifier->published, copy);
    }
    timer_ensure(notifier->delivery, 0);
}

bool notifier_is_heard(const Notifier *notifier, const char *topic)
{
    return g_hash_table_contains(notifier->by_topic, topic);
}

static GQueue *subscriptions_of(Notifier *notifier, const char *topic)
{
    if (!topic)
        return &notifier->everything;
    GQueue *subscriptions = g_hash_table_lookup(notifier->by_topic, topic);
    if (!subscriptions) {
        subscriptions = g_new0(GQueue, 1);
        g_hash_table_insert(notifier->by_topic, g_strdup(topic), subscriptions);
    }
    return subscriptions;
}

Subscription *notifier_subscribe(Notifier *notifier, const char *topic, Notice notice, void *data)
{
    Subscription *subscription = g_new(Subscription, 1);
    *subscription = (Subscription){
        .notifier = notifier,
        .topic = g_strdup(topic),
        .notice = notice,
        .data = data,
        .link.data = subscription,
    };
    g_queue_push_tail_link(subscriptions_of(notifier, topic), &subscription->link);
    return subscription;
}

void subscription_free(Subscription *subscription)
{
    if (!subscription)
        return;
    Notifier *notifier = subscription->notifier;
    if (notifier) {
        if (subscription->recipient_link.data)
            g_queue_unlink(&notifier->recipients, &subscription->recipient_link);
        GQueue *subscriptions = subscriptions_of(notifier, subscription->topic);
        g_queue_unlink(subscriptions, &subscription->link);
        if (subscription->topic && g_queue_is_empty(subscriptions))
            g_hash_table_remove(notifier->by_topic, subscription->topic);
    }
    g_free(subscription->topic);
    g_free(subscription);
}
