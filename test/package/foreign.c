/* Stands for any library of the host that the archive cannot use: zkside ends if it loads this. */
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

__attribute__((constructor)) static void end_zkside(void)
{
    char name[16];
    prctl(PR_GET_NAME, name);
    if (strcmp(name, "zkside") == 0)
        _exit(99);
}
