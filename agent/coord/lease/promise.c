#include "promise.h"

#include <glib.h>

/* Half a tick at most, since servers grant no timeout under two ticks unless they are told to. */
static int64_t report_interval(int64_t session_timeout)
{
    return session_timeout / 4;
}

int64_t contacts_interval(int64_t session_timeout)
{
    return session_timeout / 5;
}

void contacts_add(Contacts *contacts, Contact contact)
{
    for (size_t i = G_N_ELEMENTS(contacts->latest) - 1; i > 0; i--)
        contacts->latest[i] = contacts->latest[i - 1];
    contacts->latest[0] = contact;
}

void contacts_note_commit(Contacts *contacts, int64_t write_sent_at, int64_t opened_at,
                          int64_t session_timeout)
{
    contacts->heard_at = MAX(contacts->heard_at, opened_at);
    for (size_t i = 0; i < G_N_ELEMENTS(contacts->latest); i++)
        if (contacts->latest[i].answered_at + report_interval(session_timeout) <= write_sent_at)
            contacts->heard_at = MAX(contacts->heard_at, contacts->latest[i].sent_at);
}

int64_t promise_horizon(int64_t write_sent_at, int64_t heard_at, int64_t session_timeout)
{
    return MIN(write_sent_at + session_timeout / 2, heard_at + session_timeout);
}

int64_t promise_length(PromiseTerms terms)
{
    return CLAMP(terms.horizon - terms.now, 0, terms.ttl);
}

bool promise_is_fresh(PromiseTerms terms)
{
    return promise_length(terms) >= MIN(terms.ttl, terms.session_timeout * 3 / 8);
}

bool promise_is_usable(PromiseTerms terms)
{
    return promise_length(terms) >= MIN(terms.ttl, terms.session_timeout / 4);
}
