/* How long a lease can be promised to its holder.
 *
 * A lock is an ephemeral node, so it lasts as long as its session, which the ensemble's leader ends
 * one timeout after it last heard of it. Only a committed write shows that the session lives: a
 * server that is cut off from the leader goes on answering reads. But a write does not prolong it.
 * The leader hears of a session at a handshake, and otherwise from the reports that its server
 * makes every half tick. So a commit vouches for the contacts that came a report before it, and no
 * promise reaches further than a timeout past the latest of those. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A request that the session's server answered. */
typedef struct {
    int64_t sent_at, answered_at;
} Contact;

typedef struct {
    Contact latest[4];
    int64_t heard_at; /* the leader has heard of the session since then */
} Contacts;

/* How often to make a contact, so that the timeout's half can be promised at any moment. */
int64_t contacts_interval(int64_t session_timeout);
void contacts_add(Contacts *contacts, Contact contact);
/* A write was committed, over a connection whose handshake came after `opened_at`. */
void contacts_note_commit(Contacts *contacts, int64_t write_sent_at, int64_t opened_at,
                          int64_t session_timeout);

/* Until when a session surely lives, given when a write that it committed was sent. */
int64_t promise_horizon(int64_t write_sent_at, int64_t heard_at, int64_t session_timeout);

typedef struct {
    int64_t now, horizon, session_timeout, ttl;
} PromiseTerms;

/* From `now`; 0 when nothing can be promised. */
int64_t promise_length(PromiseTerms terms);
/* Whether another write would add too little to be worth its cost. */
bool promise_is_fresh(PromiseTerms terms);
/* Whether it leaves the holder time to renew. A fresh one always does. */
bool promise_is_usable(PromiseTerms terms);
