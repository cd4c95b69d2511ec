/* How long a lease is valid: the time for which its owner may count on nobody else getting it.
 *
 * A lock is an ephemeral node, so it lasts as long as its session. The ensemble's leader ends a
 * session one timeout after it last heard of it. The *session deadline* is the time until which the
 * session surely lives, and no lease is valid beyond it. Two facts set it:
 *
 * - Only a committed write shows that the session lives, because a server that is cut off from the
 *   leader goes on answering reads. The deadline is at most half a timeout after such a write.
 * - A write does not prolong the session. The leader hears of a session at its handshake, and then
 *   from its server, which reports every half tick. So once a write commits, the leader has
 *   heard of every ping that was answered half a tick before it. The deadline is at most a timeout
 *   after the latest of those pings. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A read that the agent timed, and that the session's server answered. */
typedef struct {
    int64_t sent_at, answered_at;
} Ping;

typedef struct {
    Ping latest[4];
    int64_t heard_at; /* the leader has heard of the session since then */
} Pings;

/* How often to ping, so that a lease can be valid for half the timeout at any moment. */
int64_t pings_interval(int64_t session_timeout);
void pings_add(Pings *pings, Ping ping);
/* A write was committed, over a connection whose handshake came after `opened_at`. */
void pings_note_commit(Pings *pings, int64_t write_sent_at, int64_t opened_at,
                       int64_t session_timeout);

/* Until when a session surely lives, given when a write that it committed was sent. */
int64_t validity_session_deadline(int64_t write_sent_at, int64_t heard_at, int64_t session_timeout);

typedef struct {
    int64_t now, deadline, session_timeout, ttl;
} ValidityTerms;

/* From `now`; 0 once the session deadline has passed. */
int64_t validity_length(ValidityTerms terms);
/* Whether another write would add too little to be worth its cost. */
bool validity_is_fresh(ValidityTerms terms);
/* Whether it leaves the owner time to renew. A fresh one always does. */
bool validity_is_usable(ValidityTerms terms);
