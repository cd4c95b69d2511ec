/* How bin/zkside (start.c) hands over to the library that it has preloaded (confine.c). */
#pragma once

/* Put before each LD_* variable, so that the loader does not see it. */
#define HIDDEN_PREFIX "HIDDEN_BY_ZKSIDE_"

/* The loader's command line is: NAME LOADER_OPTIONS NAME PROGRAM ARGUMENT...
 * $ORIGIN is the program's folder, whose path the loader would split if it had a colon. */
#define LOADER_OPTIONS                                                                             \
    "--inhibit-cache", "--library-path", "$ORIGIN", "--preload", "libconfine.so", "--argv0"
