/* Turns changes into rounds of writing the files and running the command, one at a time. */
#pragma once

#include "files.h"

typedef struct {
    WatchFiles *files;    /* borrowed; or NULL */
    char *const *command; /* or NULL */
    int64_t interval, timeout;
    bool once;
    /* Called after the round of `once`, or if the command cannot be started at all. */
    void (*finished)(int exit_code, const GError *error, void *data);
    void *data;
} RoundSettings;

typedef struct WatchRounds WatchRounds;

WatchRounds *watch_rounds_new(const RoundSettings *settings);
/* Kills a command that is still running. */
void watch_rounds_free(WatchRounds *rounds);
void watch_rounds_note_change(WatchRounds *rounds);
