#include <zkside/base/loop.h>
#include <zkside/base/tls.h>

#include <errno.h>
#include <inttypes.h>
#include <openssl/err.h>
#include <openssl/pkcs12.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#define LOOK_INTERVAL_MS 500
#define MAX_FILE_MIB 4

struct TlsContext {
    char *name; /* in `by_name` */
    TlsFiles files;
    bool is_urgent;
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

static char *trusted_file(const TlsFiles *files)
{
    return (char *)(files->ca_file ?: g_getenv("SSL_CERT_FILE") ?: X509_get_default_cert_file());
}

static TlsContext *acquire(const TlsFiles *files, bool is_urgent)
{
    g_autofree char *name = g_strjoin("\n", is_urgent ? "urgent" : "", files->ca_file ?: "",
                                      files->cert_file ?: "", files->key_file ?: "", NULL);
    if (!by_name)
        by_name = g_hash_table_new(g_str_hash, g_str_equal);
    TlsContext *context = g_hash_table_lookup(by_name, name);
    if (context)
        return g_rc_box_acquire(context);

    context = g_rc_box_new0(TlsContext);
    context->name = g_steal_pointer(&name);
    context->is_urgent = is_urgent;
    context->files = (TlsFiles){
        .ca_file = g_strdup(trusted_file(files)),
        .cert_file = g_strdup(files->cert_file),
        .key_file = g_strdup(files->key_file),
    };
    g_hash_table_insert(by_name, context->name, context);
    return context;
}

TlsContext *tls_context_acquire(const TlsFiles *files)
{
    return acquire(files, false);
}

TlsContext *tls_context_acquire_urgent(const TlsFiles *files)
{
    return acquire(files, true);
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

static bool is_pkcs12(const char *bytes, size_t length)
{
    PKCS12 *store = d2i_PKCS12(NULL, &(const unsigned char *){ (void *)bytes }, (long)length);
    PKCS12_free(store);
    return store != NULL;
}

/* The command of openssl that reads these bytes as DER, or NULL. */
static const char *der_reader(const char *bytes, size_t length)
{
    X509 *certificate = d2i_X509(NULL, &(const unsigned char *){ (void *)bytes }, (long)length);
    EVP_PKEY *key =
        d2i_AutoPrivateKey(NULL, &(const unsigned char *){ (void *)bytes }, (long)length);
    const char *command = certificate ? "x509" : key ? "pkey" : NULL;
    X509_free(certificate);
    EVP_PKEY_free(key);
    return command;
}

/* Says that `path` is unusable. For what people have at hand in place of PEM, it adds the command
 * that writes `output` from it. `part` holds the options of "openssl pkcs12" for what is wanted. */
static char *explain_unusable(const char *path, const char *problem, const char *part,
                              const char *output)
{
    g_autofree char *bytes = NULL;
    size_t length = 0;
    g_file_get_contents(path, &bytes, &length, NULL);
    g_autofree char *quoted = g_shell_quote(path);
    /* JKS and JCEKS. */
    if (length >= 4 &&
        (!memcmp(bytes, "\xfe\xed\xfe\xed", 4) || !memcmp(bytes, "\xce\xce\xce\xce", 4)))
        return g_strdup_printf(
            "%s: a Java key store, expected PEM; convert it with: keytool -importkeystore "
            "-srckeystore %s -destkeystore %s.p12 -deststoretype PKCS12 && openssl pkcs12 "
            "-legacy -in %s.p12 %s -out %s",
            path, quoted, output, output, part, output);
    /* Older Javas encrypt a store with RC2, hence -legacy. */
    if (length > 0 && is_pkcs12(bytes, length))
        return g_strdup_printf("%s: a Java key store (PKCS#12), expected PEM; convert it with: "
                               "openssl pkcs12 -legacy -in %s %s -out %s",
                               path, quoted, part, output);
    const char *reader = length > 0 ? der_reader(bytes, length) : NULL;
    if (reader)
        return g_strdup_printf(
            "%s: DER, expected PEM; convert it with: openssl %s -inform DER -in %s -out %s", path,
            reader, quoted, output);
    if (!bytes)
        return g_strdup_printf("%s: this user may not read it", path);
    /* As when it is pasted into YAML, or joined to a file that lacks its last newline. */
    bool is_misplaced = g_regex_match_simple("[\t -~]-----BEGIN", bytes, G_REGEX_RAW, 0);
    return g_strdup_printf("%s: %s%s", path, problem,
                           is_misplaced ? "; each -----BEGIN must start a line" : "");
}

/* OpenSSL would otherwise ask the terminal. */
// NOLINTNEXTLINE(readability-non-const-parameter)
static int refuse_password(G_GNUC_UNUSED char *buffer, G_GNUC_UNUSED int size,
                           G_GNUC_UNUSED int writing, void *was_asked)
{
    if (was_asked)
        *(bool *)was_asked = true;
    return -1;
}

static char *read_key(SSL_CTX *settings, const TlsFiles *files)
{
    bool is_encrypted = false;
    BIO *file = BIO_new_file(files->key_file, "re");
    EVP_PKEY *key =
        file ? PEM_read_bio_PrivateKey(file, NULL, refuse_password, &is_encrypted) : NULL;
    BIO_free(file);
    bool was_read = key != NULL;
    bool matches =
        key && SSL_CTX_use_PrivateKey(settings, key) && SSL_CTX_check_private_key(settings);
    EVP_PKEY_free(key);
    if (matches)
        return NULL;

    g_autofree char *quoted = g_shell_quote(files->key_file);
    if (is_encrypted)
        return g_strdup_printf("%s: the key is encrypted; remove its password with: openssl pkey "
                               "-in %s -out host.key",
                               files->key_file, quoted);
    g_autofree char *problem = g_strdup_printf(
        "%sexpected the PEM key of %s", was_read ? "the key does not match the certificate; " : "",
        files->cert_file);
    return explain_unusable(files->key_file, problem, "-nocerts -noenc", "host.key");
}

/* Returns why it could not, or NULL. */
static char *read_files(SSL_CTX *settings, const TlsFiles *files)
{
    if (!settings || !SSL_CTX_load_verify_file(settings, files->ca_file))
        return explain_unusable(files->ca_file, "cannot read PEM certificates from it", "-nokeys",
                                "ca.pem");
    if (!files->cert_file)
        return NULL;
    SSL_CTX_set_default_passwd_cb(settings, refuse_password);
    if (!SSL_CTX_use_certificate_chain_file(settings, files->cert_file))
        return explain_unusable(files->cert_file, "cannot read a PEM certificate from it",
                                "-nokeys", "host.pem");
    return read_key(settings, files);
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

char *tls_check_files(const TlsFiles *files)
{
    TlsContext context = { .files = { trusted_file(files), files->cert_file, files->key_file } };
    load(&context);
    SSL_CTX_free(context.parsed);
    g_free(context.stamp);
    return context.failure;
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
    if (context->is_urgent)
        g_clear_pointer(&context->current, SSL_CTX_free);
    if (!context->loading && (!context->current || loop_now() >= context->next_look)) {
        context->loading = true;
        context->next_look = loop_now() + LOOK_INTERVAL_MS;
        /* This reference also serves the requests that wait for the load. */
        (context->is_urgent ? loop_work_at_once : loop_work)(load, on_loaded,
                                                             g_rc_box_acquire(context));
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

bool tls_expect_name(X509_VERIFY_PARAM *expected, const char *name)
{
    if (g_hostname_is_ip_address(name))
        return X509_VERIFY_PARAM_set1_ip_asc(expected, name);
    X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    size_t length = g_str_has_suffix(name, ".") ? strlen(name) - 1 : strlen(name);
    return X509_VERIFY_PARAM_set1_host(expected, name, length);
}

static const char *explain_verdict(long verdict)
{
    switch (verdict) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return "the server's certificate is for another name";
    case X509_V_ERR_CERT_HAS_EXPIRED:
        return "the server's certificate has expired, or its issuer's";
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
        return "the server's certificate is from an issuer that is not trusted; check ca_file";
    default:
        return "the server's certificate is not valid";
    }
}

/* Servers differ in the alert that they choose, so our own certificate tells more. NULL if the
 * alert is about something else. */
static const char *explain_alert(const SSL *tls, int alert)
{
    if (alert != SSL_AD_BAD_CERTIFICATE && alert != SSL_AD_UNSUPPORTED_CERTIFICATE &&
        alert != SSL_AD_CERTIFICATE_REVOKED && alert != SSL_AD_CERTIFICATE_EXPIRED &&
        alert != SSL_AD_CERTIFICATE_UNKNOWN && alert != SSL_AD_UNKNOWN_CA &&
        alert != SSL_AD_CERTIFICATE_REQUIRED)
        return NULL;
    const X509 *ours = SSL_get_certificate(tls);
    if (!ours)
        return "the server demands a client certificate; set cert_file and key_file";
    if (X509_cmp_current_time(X509_get0_notAfter(ours)) < 0)
        return "this host's certificate has expired; renew cert_file";
    return "the server refuses this host's certificate; it must trust the issuer of cert_file";
}

char *tls_explain_failure(const SSL *tls)
{
    long verdict = SSL_get_verify_result(tls);
    unsigned long error = ERR_peek_error();
    ERR_clear_error();
    if (verdict != X509_V_OK)
        return g_strdup_printf("TLS: %s (%s)", explain_verdict(verdict),
                               X509_verify_cert_error_string(verdict));
    const char *cause = ERR_reason_error_string(error);
    if (!cause)
        return NULL;
    const char *meaning = ERR_GET_REASON(error) == SSL_R_WRONG_VERSION_NUMBER
                              ? "the server does not speak TLS"
                              : explain_alert(tls, ERR_GET_REASON(error) - SSL_AD_REASON_OFFSET);
    return meaning ? g_strdup_printf("TLS: %s (%s)", meaning, cause)
                   : g_strconcat("TLS: ", cause, NULL);
}
