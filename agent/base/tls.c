#include <zkside/base/loop.h>
#include <zkside/base/tls.h>

#include <errno.h>
#include <inttypes.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#define LOOK_INTERVAL_MS 500
#define MAX_FILE_MIB 4

struct TlsContext {
    char *name; /* in `by_name` */
    TlsFiles files;
    GQueue requests;
    SSL_CTX *current; /* `parsed`, as of the last load that has finished */
    int64_t next_look;
    bool loading; /* the fields below belong to a worker meanwhile */
    SSL_CTX *parsed;
    char *stamp; /* of the files that `parsed` came from */
    char *failure;
};

struct TlsRequest {
    TlsContext *context;
    TlsLoaded loaded;
    void *data;
};

static GHashTable *by_name;

TlsContext *tls_context_acquire(const TlsFiles *files)
{
    g_autofree char *name =
        g_strjoin("\n", files->ca_file ?: "", files->cert_file ?: "", files->key_file ?: "", NULL);
    if (!by_name)
        by_name = g_hash_table_new(g_str_hash, g_str_equal);
    TlsContext *context = g_hash_table_lookup(by_name, name);
    if (context)
        return g_rc_box_acquire(context);

    context = g_rc_box_new0(TlsContext);
    context->name = g_steal_pointer(&name);
    context->files = (TlsFiles){
        .ca_file = g_strdup(files->ca_file ?: g_getenv("SSL_CERT_FILE") ?: X509_get_default_cert_file()),
        .cert_file = g_strdup(files->cert_file),
        .key_file = g_strdup(files->key_file),
    };
    g_hash_table_insert(by_name, context->name, context);
    return context;
}

static void clear(void *data)
{
    TlsContext *context = data;
    g_hash_table_remove(by_name, context->name);
    if (g_hash_table_size(by_name) == 0)
        g_clear_pointer(&by_name, g_hash_table_unref);
    SSL_CTX_free(context->current);
    SSL_CTX_free(context->parsed);
    g_free(context->files.ca_file);
    g_free(context->files.cert_file);
    g_free(context->files.key_file);
    g_free(context->stamp);
    g_free(context->failure);
    g_free(context->name);
}

void tls_context_release(TlsContext *context)
{
    g_rc_box_release_full(context, clear);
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

/* A text that changes whenever one of the files does; NULL, with a failure, if one is unusable. */
static char *stamp_files(const TlsFiles *files, char **failure)
{
    g_autoptr(GString) stamp = g_string_new(NULL);
    const char *paths[] = { files->ca_file, files->cert_file, files->key_file, NULL };
    for (const char **path = paths; *path; path++) {
        struct stat file;
        const char *problem = stat(*path, &file) < 0 ? g_strerror(errno) : objection_to(&file);
        if (problem) {
            *failure = g_strdup_printf("%s: %s", *path, problem);
            return NULL;
        }
        g_string_append_printf(stamp, "%ju %ju %jd %jd.%ld\n", (uintmax_t)file.st_dev,
                               (uintmax_t)file.st_ino, (intmax_t)file.st_size,
                               (intmax_t)file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
    }
    return g_strdup(stamp->str);
}

/* Returns why it could not, or NULL. */
static char *read_files(SSL_CTX *settings, const TlsFiles *files)
{
    if (!settings || !SSL_CTX_load_verify_file(settings, files->ca_file))
        return g_strdup_printf("%s: cannot read PEM certificates from it", files->ca_file);
    if (!files->cert_file)
        return NULL;
    /* Without a password OpenSSL would ask the terminal for that of an encrypted key. */
    SSL_CTX_set_default_passwd_cb_userdata(settings, "");
    if (!SSL_CTX_use_certificate_chain_file(settings, files->cert_file))
        return g_strdup_printf("%s: cannot read a PEM certificate from it", files->cert_file);
    if (!SSL_CTX_use_PrivateKey_file(settings, files->key_file, SSL_FILETYPE_PEM) ||
        !SSL_CTX_check_private_key(settings))
        return g_strdup_printf("%s: expected the PEM key of %s, with no password", files->key_file,
                               files->cert_file);
    return NULL;
}

/* Accepts a name mismatch for some certificates that list no names (have no subjectAltName). One
 * that is itself in the CA file identifies its server exactly, since only the holder of its key can
 * present it. Any other may have an IP address as its common name, as curl allows. */
static int excuse_nameless(int verified, X509_STORE_CTX *chain)
{
    int fault = X509_STORE_CTX_get_error(chain);
    X509 *certificate = X509_STORE_CTX_get0_cert(chain);
    if (verified ||
        (fault != X509_V_ERR_HOSTNAME_MISMATCH && fault != X509_V_ERR_IP_ADDRESS_MISMATCH) ||
        X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1) >= 0)
        return verified;

    bool excused = X509_STORE_CTX_get_num_untrusted(chain) == 0;
    if (!excused && fault == X509_V_ERR_IP_ADDRESS_MISMATCH) {
        char *address = X509_VERIFY_PARAM_get1_ip_asc(X509_STORE_CTX_get0_param(chain));
        excused = address &&
                  X509_check_host(certificate, address, 0, X509_CHECK_FLAG_NO_WILDCARDS, NULL) == 1;
        OPENSSL_free(address);
    }
    if (excused)
        X509_STORE_CTX_set_error(chain, X509_V_OK);
    return excused;
}

/* On a worker. */
static void load(void *data)
{
    TlsContext *context = data;
    g_clear_pointer(&context->failure, g_free);
    g_autofree char *earlier = context->stamp;
    context->stamp = stamp_files(&context->files, &context->failure);
    if (context->parsed && g_strcmp0(context->stamp, earlier) == 0)
        return;
    g_clear_pointer(&context->parsed, SSL_CTX_free);
    if (context->failure)
        return;

    SSL_CTX *settings = SSL_CTX_new(TLS_client_method());
    context->failure = read_files(settings, &context->files);
    ERR_clear_error();
    if (context->failure) {
        SSL_CTX_free(settings);
        return;
    }
    /* As curl does: an intermediate authority in the file is trusted without its root. */
    X509_STORE_set_flags(SSL_CTX_get_cert_store(settings), X509_V_FLAG_PARTIAL_CHAIN);
    SSL_CTX_set_verify(settings, SSL_VERIFY_PEER, excuse_nameless);
    SSL_CTX_set_min_proto_version(settings, TLS1_2_VERSION);
    context->parsed = settings;
}

static void on_loaded(void *data)
{
    TlsContext *context = data;
    SSL_CTX_free(context->current);
    context->current = context->parsed;
    if (context->current)
        SSL_CTX_up_ref(context->current);
    while (!g_queue_is_empty(&context->requests)) {
        g_autofree TlsRequest *request = g_queue_pop_head(&context->requests);
        request->loaded(context->current, context->failure, request->data);
    }
    context->loading = false;
    tls_context_release(context);
}

TlsRequest *tls_context_request(TlsContext *context, TlsLoaded loaded, void *data)
{
    if (!context->loading && (!context->current || loop_now() >= context->next_look)) {
        context->loading = true;
        context->next_look = loop_now() + LOOK_INTERVAL_MS;
        /* This reference also serves the requests that wait for the load. */
        loop_work(load, on_loaded, g_rc_box_acquire(context));
    }
    if (context->current) {
        loaded(context->current, NULL, data);
        return NULL;
    }
    TlsRequest *request = g_new(TlsRequest, 1);
    *request = (TlsRequest){ context, loaded, data };
    g_queue_push_tail(&context->requests, request);
    return request;
}

void tls_request_cancel(TlsRequest *request)
{
    g_queue_remove(&request->context->requests, request);
    g_free(request);
}
