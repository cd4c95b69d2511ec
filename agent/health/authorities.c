#include "authorities.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <sys/stat.h>
#include <zkside/base/loop.h>

#define LOOK_INTERVAL_MS 500
#define MAX_FILE_MIB 4

struct Authorities {
    char *file; /* "" for the system's */
    GQueue requests;
    X509_STORE *current; /* `store`, as of the last load that has finished */
    int64_t next_look;
    bool loading; /* the fields below belong to a worker meanwhile */
    X509_STORE *store;
    struct stat parsed; /* the file that `store` came from */
    char *failure;
};

struct AuthoritiesRequest {
    Authorities *authorities;
    AuthoritiesLoaded loaded;
    void *data;
};

static GHashTable *by_file;

Authorities *authorities_acquire(const char *file)
{
    const char *key = file ? file : "";
    if (!by_file)
        by_file = g_hash_table_new(g_str_hash, g_str_equal);
    Authorities *authorities = g_hash_table_lookup(by_file, key);
    if (authorities)
        return g_rc_box_acquire(authorities);

    authorities = g_rc_box_new0(Authorities);
    authorities->file = g_strdup(key);
    g_hash_table_insert(by_file, authorities->file, authorities);
    return authorities;
}

static void clear(void *data)
{
    Authorities *authorities = data;
    g_hash_table_remove(by_file, authorities->file);
    if (g_hash_table_size(by_file) == 0)
        g_clear_pointer(&by_file, g_hash_table_unref);
    X509_STORE_free(authorities->current);
    X509_STORE_free(authorities->store);
    g_free(authorities->failure);
    g_free(authorities->file);
}

void authorities_release(Authorities *authorities)
{
    g_rc_box_release_full(authorities, clear);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

/* A request may name any path, and reading a pipe, a device or a file of /proc, whose size shows as
 * 0, could hold a worker for ever. NULL if it is none of those. */
static const char *objection_to(const struct stat *file)
{
    if (!S_ISREG(file->st_mode))
        return "not a regular file";
    if (file->st_size > (off_t)MAX_FILE_MIB * 1024 * 1024)
        return "over the limit of " G_STRINGIFY(MAX_FILE_MIB) " MiB";
    return file->st_size == 0 ? "it is empty" : NULL;
}

/* On a worker. */
static void load(void *data)
{
    Authorities *authorities = data;
    const char *path = *authorities->file ? authorities->file : g_getenv("SSL_CERT_FILE");
    if (!path)
        path = X509_get_default_cert_file();

    struct stat found;
    const char *problem = stat(path, &found) < 0 ? g_strerror(errno) : objection_to(&found);
    if (!problem && authorities->store && is_same_file(&found, &authorities->parsed))
        return;
    g_clear_pointer(&authorities->store, X509_STORE_free);
    g_clear_pointer(&authorities->failure, g_free);
    if (problem) {
        authorities->failure = g_strdup_printf("%s: %s", path, problem);
        return;
    }

    X509_STORE *store = X509_STORE_new();
    if (store && X509_STORE_load_file(store, path)) {
        /* As curl does: an intermediate authority in the file is trusted without its root. */
        X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
        authorities->store = store;
        authorities->parsed = found;
    } else {
        authorities->failure = g_strdup_printf("%s: cannot read PEM certificates from it", path);
        X509_STORE_free(store);
    }
    ERR_clear_error();
}

static void on_loaded(void *data)
{
    Authorities *authorities = data;
    X509_STORE_free(authorities->current);
    authorities->current = authorities->store;
    if (authorities->current)
        X509_STORE_up_ref(authorities->current);
    while (!g_queue_is_empty(&authorities->requests)) {
        g_autofree AuthoritiesRequest *request = g_queue_pop_head(&authorities->requests);
        request->loaded(authorities->store, authorities->failure, request->data);
    }
    authorities->loading = false;
    authorities_release(authorities);
}

AuthoritiesRequest *authorities_request(const char *file, AuthoritiesLoaded loaded, void *data)
{
    Authorities *authorities = authorities_acquire(file);
    if (!authorities->loading && (!authorities->current || loop_now() >= authorities->next_look)) {
        authorities->loading = true;
        authorities->next_look = loop_now() + LOOK_INTERVAL_MS;
        /* This reference also serves the requests that wait for the load. */
        loop_work(load, on_loaded, g_rc_box_acquire(authorities));
    }

    AuthoritiesRequest *request = NULL;
    if (authorities->current) {
        loaded(authorities->current, NULL, data);
    } else {
        request = g_new(AuthoritiesRequest, 1);
        *request = (AuthoritiesRequest){ authorities, loaded, data };
        g_queue_push_tail(&authorities->requests, request);
    }
    authorities_release(authorities);
    return request;
}

void authorities_cancel(AuthoritiesRequest *request)
{
    g_queue_remove(&request->authorities->requests, request);
    g_free(request);
}

static bool is_for_name(X509 *certificate, const char *name)
{
    size_t length = g_str_has_suffix(name, ".") ? strlen(name) - 1 : strlen(name);
    int as_address = X509_check_ip_asc(certificate, name, 0);
    /* As in curl, an IP address may also be the common name of a certificate with no others. */
    if (as_address >= 0 && X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1) >= 0)
        return as_address == 1;
    return X509_check_host(certificate, name, length, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, NULL) ==
           1;
}

bool authorities_verify(X509_STORE_CTX *chain, const char *name, bool may_be_nameless)
{
    if (X509_verify_cert(chain) != 1)
        return false;
    X509 *certificate = X509_STORE_CTX_get0_cert(chain);
    bool is_itself_trusted = X509_STORE_CTX_get_num_untrusted(chain) == 0;
    bool is_nameless = X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1) < 0;
    if ((may_be_nameless && is_itself_trusted && is_nameless) || is_for_name(certificate, name))
        return true;
    X509_STORE_CTX_set_error(chain, X509_V_ERR_HOSTNAME_MISMATCH);
    return false;
}
