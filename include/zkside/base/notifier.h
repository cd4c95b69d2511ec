/* Tells subscribers that something changed. Notices are coalesced per topic and delivered on later
 * turns of the loop, in slices, so publishing is cheap and never re-enters the publisher. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Notifier Notifier;
typedef struct Subscription Subscription;

/* `topic` is NULL when everything may have changed. */
typedef void (*Notice)(const char *topic, void *data);

Notifier *notifier_new(void);
/* Subscriptions may outlive it; they hear nothing more. */
void notifier_free(Notifier *notifier);

/* A NULL topic reaches every subscriber. */
void notifier_publish(Notifier *notifier, const char *topic);
/* Whether someone subscribes to this very topic. */
bool notifier_is_heard(const Notifier *notifier, const char *topic);

/* A NULL topic hears every topic. */
Subscription *notifier_subscribe(Notifier *notifier, const char *topic, Notice notice, void *data);
/* Safe at any time, also inside a notice. */
void subscription_free(Subscription *subscription);
