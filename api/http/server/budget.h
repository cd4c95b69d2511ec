/* Counts the memory that unsent replies take, and remembers which reply has waited longest. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define BUDGET_BYTES ((size_t)64 * 1000 * 1000)

/* What one reply takes. Its owner embeds it, zeroed, so that a small reply costs no allocation. */
typedef struct {
    GList link; /* its data is the owner while there is a charge */
    size_t own;
    GBytes *shared;
} Charge;

typedef struct Budget Budget;

Budget *budget_new(void);
void budget_free(Budget *budget);

/* Replaces the charge, which becomes the newest. `own` bytes belong to this reply alone. `shared`,
 * which may be NULL, counts once however many replies send it. */
void budget_charge(Budget *budget, Charge *charge, void *owner, size_t own, GBytes *shared);
/* May be repeated. */
void budget_release(Budget *budget, Charge *charge);

size_t budget_used(const Budget *budget);
/* The owners, from that of the oldest charge to that of the newest. */
const GList *budget_owners(const Budget *budget);
