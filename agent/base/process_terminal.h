/* Makes a child, which has a process group of its own, behave on a terminal as part of our job. */
#pragma once

#include <zkside/base/process.h>

#include "process_guardian.h"

#include <sys/types.h>

typedef struct Terminal Terminal;

/* NULL if we have no controlling terminal. To be called before the child starts. */
Terminal *terminal_share(Process *process, const Guardian *guardian);
void terminal_set_child(Terminal *terminal, pid_t child);
void terminal_set_events(Terminal *terminal, const TerminalEvents *events, void *data);
/* Takes the terminal back, if the child has it. */
void terminal_free(Terminal *terminal);
