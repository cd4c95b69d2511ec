/* Makes a wrapped program behave on a terminal as it would without the wrapper. */
#pragma once

#include <zkside/base/process.h>

typedef struct Terminal Terminal;

/* NULL if we have no controlling terminal. `suspending` is called before we suspend ourselves. */
Terminal *terminal_new(Callback suspending, void *data);
/* Takes the terminal back, if the program has it. */
void terminal_free(Terminal *terminal);

/* Whether the program is to run in our own process group. */
bool terminal_shares_group(const Terminal *terminal);

void terminal_on_starting(Terminal *terminal, pid_t group);
void terminal_on_stopped(Terminal *terminal, Process *process, int number);
/* We have been sent SIGTSTP, and so has the program. */
void terminal_on_suspend_request(Terminal *terminal, Process *process);
/* We have been sent SIGCONT. */
void terminal_on_continued(Terminal *terminal, Process *process);
