/* The archive's bin/zkside. A program can name its loader only by an absolute path, so this static
 * one finds the archive and has the loader in it run the real program:
 *
 *   bin/zkside       this
 *   libexec/zkside   glibc's loader, under the name that ps is to show
 *   lib/zkside       the same program as in the Debian package, beside its libraries
 *
 * It is not a shell script, since a host may have no shell, and a shell changes the environment. */
#include "start.h"

#include <err.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define CANNOT_RUN 126 /* as in a shell */

static char *joined(const char *start, const char *end)
{
    char *text;
    if (asprintf(&text, "%s%s", start, end) < 0)
        err(CANNOT_RUN, NULL);
    return text;
}

int main(int argc, char **argv)
{
    /* Unlike /proc/self/exe, this works where /proc is not mounted. */
    char *self = realpath((const char *)getauxval(AT_EXECFN), NULL);
    if (!self || argc < 1)
        err(CANNOT_RUN, "cannot find its own folder");
    const char *folder = dirname(dirname(self));

    /* They name libraries for the host's glibc, and are meant for the programs that we run. */
    for (char **variable = environ; *variable; variable++) {
        if (strncmp(*variable, "LD_", strlen("LD_")) == 0)
            *variable = joined(HIDDEN_PREFIX, *variable);
    }

    char *head[] = { argv[0], LOADER_OPTIONS, argv[0], joined(folder, "/lib/zkside") };
    size_t head_count = sizeof head / sizeof *head;
    char **command = calloc(head_count + (size_t)argc, sizeof *command);
    if (!command)
        err(CANNOT_RUN, NULL);
    memcpy(command, head, sizeof head);
    memcpy(command + head_count, argv + 1, (size_t)argc * sizeof *argv);

    char *loader = joined(folder, "/libexec/zkside");
    execv(loader, command);
    err(CANNOT_RUN, "bin/zkside needs the rest of its archive: %s", loader);
}
