/* What the proxy has seen of one instance, and whether it should get the next request. No I/O.
 * Times are in microseconds.
 *
 * An instance that fails several requests in a row is ejected: avoided for a time that doubles with
 * each relapse. It then recovers: it is listed again, and its share of proxied requests grows from
 * a tenth to the whole.
 *
 *   State       Event                         Next state
 *   sound       5 failures in a row           ejected
 *   ejected     its time is over              recovering
 *   recovering  2 failures in a row           ejected, for twice as long
 *   recovering  5 s have passed               sound
 *
 * Apart from that, an instance is backed up while requests pile up on it because it is frozen or
 * far slower than a peer. That is decided afresh for each request, and has no state. */
#pragma once

#include <zkside/balance.h>

/* Starts zeroed. */
typedef struct {
    unsigned waiting;     /* requests that have no answer yet */
    unsigned unanswered;  /* those of them that were sent since its last answer */
    int64_t silent_since; /* when the first of those was sent */
    int64_t latency;      /* a moving average of the time to a good answer; 0 before the first */
    int64_t last_used;
    TryOutcome last_outcome;

    unsigned failures;  /* in a row */
    unsigned ejections; /* in a row */
    bool ejected;
    TryOutcome ejected_for;
    int64_t recovering_since; /* 0 if it never was */
    double credit;            /* towards the next request that it takes while it recovers */
} Outlier;

void outlier_begin(Outlier *outlier, int64_t now);
/* True if it has now failed often enough to be ejected. */
bool outlier_end(Outlier *outlier, TryOutcome outcome, int64_t began_at, int64_t now);
/* Returns for how long. */
int64_t outlier_eject(Outlier *outlier, int64_t now);
void outlier_readmit(Outlier *outlier, int64_t now);

/* False for the share of its turns that a recovering instance passes on. */
bool outlier_takes_turn(Outlier *outlier, int64_t now);
/* False if it cannot be backed up, whatever its peers do. This spares most requests a comparison.
 */
bool outlier_lags(const Outlier *outlier, int64_t now);
/* `share` is its weight divided by the peer's. */
bool outlier_is_backed_up(const Outlier *outlier, const Outlier *peer, double share, int64_t now);
/* Silent for so long that even the requests that should stick to it go elsewhere. */
bool outlier_is_frozen(const Outlier *outlier, int64_t now);
