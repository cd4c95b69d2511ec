/* Preloaded into the archive's program, to keep it to the archive's own libraries. Those were built
 * for Debian's paths. On another system, these paths hold nothing, or plug-ins and settings for
 * other versions. All is done through calls and none through variables, so the programs that zkside
 * runs inherit none of it.
 *
 * The functions that are not static take the place of the libraries' own. */
#include "start.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <nss.h>
#include <openssl/crypto.h>
#include <openssl/x509.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ORIGINAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

/* A path within the archive's lib/, in a buffer of PATH_MAX bytes. */
static char *in_lib(char *buffer, const char *name)
{
    Dl_info self;
    dladdr((void *)in_lib, &self);
    int length = (int)(basename(self.dli_fname) - self.dli_fname);
    (void)snprintf(buffer, PATH_MAX, "%.*s%s", length, self.dli_fname, name);
    return buffer;
}

/* OpenSSL's providers, and whatever the host's Kerberos settings name, come from lib/ or fail. */
void *dlopen(const char *path, int flags)
{
    char own[PATH_MAX];
    in_lib(own, "");
    if (path && strncmp(path, own, strlen(own)) != 0)
        path = in_lib(own, basename(path));
    return ORIGINAL(dlopen)(path, flags);
}

/* The program runs itself by /proc/self/exe, which is the loader here. */
int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes, char *const argv[], char *const envp[])
{
    char own[PATH_MAX];
    if (strcmp(path, "/proc/self/exe") == 0)
        path = in_lib(own, "../bin/zkside");
    return ORIGINAL(posix_spawn)(pid, path, actions, attributes, argv, envp);
}

/* The archive has no authorities of its own: the host decides whom to trust. */
const char *X509_get_default_cert_file(void)
{
    static const char *const bundles[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Alpine */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Rocky, Amazon Linux, Fedora */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
        "/etc/ssl/cert.pem",
    };
    for (size_t i = 0; i < sizeof bundles / sizeof *bundles; i++) {
        if (access(bundles[i], F_OK) == 0)
            return bundles[i];
    }
    return bundles[0];
}

CURL *curl_easy_init(void)
{
    CURL *easy = ORIGINAL(curl_easy_init)();
    curl_easy_setopt(easy, CURLOPT_CAINFO, X509_get_default_cert_file());
    return easy;
}

static void reveal_variables(void)
{
    for (char **variable = environ; *variable; variable++) {
        if (strncmp(*variable, HIDDEN_PREFIX, strlen(HIDDEN_PREFIX)) == 0)
            *variable += strlen(HIDDEN_PREFIX);
    }
}

/* Moves the arguments over the loader's options, so that ps shows the command as it was typed. A
 * watchdog also relies on the command line's beginning at program_invocation_name. */
static void restore_command_line(int argc, char **argv)
{
    static const char *const options[] = { LOADER_OPTIONS };
    size_t name_size = strlen(argv[0]) + 1;
    char *next = argv[0] - name_size;
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        next -= strlen(options[i]) + 1;
    const char *program = argv[0] + name_size;
    char *end = strchr(argc > 1 ? argv[argc - 1] : program, '\0');

    for (int i = 0; i < argc; i++) {
        size_t size = strlen(argv[i]) + 1;
        argv[i] = memmove(next, argv[i], size);
        next += size;
    }
    memset(next, 0, (size_t)(end - next));
    program_invocation_name = argv[0];
    program_invocation_short_name = basename(argv[0]);
}

/* glibc gives a constructor the arguments of main(). */
__attribute__((constructor)) static void confine(int argc, char **argv)
{
    reveal_variables();
    restore_command_line(argc, argv);

    /* glibc has these two sources built in. Any other in nsswitch.conf is a module of the host. */
    __nss_configure_lookup("hosts", "files dns");
    static const char *const others[] = { "passwd", "group", "services", "protocols" };
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        __nss_configure_lookup(others[i], "files");

    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
}
