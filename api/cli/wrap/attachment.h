/* A registration that lasts as long as its connection to the agent, and that connects again
 * whenever the connection is lost. It notes each change on standard error. */
#pragma once

#include <zkside/base/loop.h>
#include <zkside/config.h>

#include "api/cli/client/client.h"

typedef struct Attachment Attachment;

/* Called once, on a later turn: with the service's entry when an agent has accepted it, or with the
 * agent's refusal, or with why none was found within `timeout`. */
typedef void (*AttachmentStarted)(const cJSON *entry, const GError *error, void *data);

Attachment *attachment_new(Client *client, const ServiceSpec *spec, int64_t timeout,
                           AttachmentStarted started, void *data);
/* The agent withdraws the service as the connection closes. */
void attachment_free(Attachment *attachment);

/* Closes the connection now, and opens another when the loop next runs its timers. */
void attachment_interrupt(Attachment *attachment);

/* Ends the registration. `done` is called on a later turn, when ZooKeeper has confirmed that or a
 * short wait for it is over. */
void attachment_withdraw(Attachment *attachment, Callback done, void *data);
/* How much of `hold`, or of the agent's for HOLD_AS_AGENT, is left: it counts from when the node
 * was last seen to go, and a service that was never listed needs none. */
int64_t attachment_hold_left(const Attachment *attachment, int64_t hold);
