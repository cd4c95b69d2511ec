#include "validity.h"

#include <glib.h>

/* Half a tick at most, since servers grant no timeout under two ticks unless they are told to. */
static int64_t report_interval(int64_t session_timeout)
{
    return session_timeout / 4;
}

int64_t pings_interval(int64_t session_timeout)
{
    return session_timeout / 5;
}

void pings_add(Pings *pings, Ping ping)
{
    for (size_t i = G_N_ELEMENTS(pings->latest) - 1; i > 0; i--)
        pings->latest[i] = pings->latest[i - 1];
    pings->latest[0] = ping;
}

void pings_note_commit(Pings *pings, int64_t write_sent_at, int64_t opened_at,
                       int64_t session_timeout)
{
    pings->heard_at = MAX(pings->heard_at, opened_at);
    for (size_t i = 0; i < G_N_ELEMENTS(pings->latest); i++)
        if (pings->latest[i].answered_at + report_interval(session_timeout) <= write_sent_at)
            pings->heard_at = MAX(pings->heard_at, pings->latest[i].sent_at);
}

int64_t validity_session_deadline(int64_t write_sent_at, int64_t heard_at, int64_t session_timeout)
{
    return MIN(write_sent_at + session_timeout / 2, heard_at + session_timeout);
}

int64_t validity_length(ValidityTerms terms)
{
    return CLAMP(terms.deadline - terms.now, 0, terms.ttl);
}

bool validity_is_fresh(ValidityTerms terms)
{
    return validity_length(terms) >= MIN(terms.ttl, terms.session_timeout * 3 / 8);
}

bool validity_is_usable(ValidityTerms terms)
{
    return validity_length(terms) >= MIN(terms.ttl, terms.session_timeout / 4);
}
