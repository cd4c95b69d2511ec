/* What a TLS client trusts, and the certificate that it shows. Parsing the system's bundle takes
 * tens of milliseconds, so each set of files is parsed on a worker, shared by all who name it, and
 * parsed again only when a file changes. A renewed file thus needs no restart. */
#pragma once

#include <openssl/ssl.h>

typedef struct {
    char *ca_file;              /* NULL: the system's bundle */
    char *cert_file, *key_file; /* NULL: no certificate of our own */
} TlsFiles;

typedef struct TlsContext TlsContext;
typedef struct TlsRequest TlsRequest;

/* Reads nothing yet. What is read later stays in memory until the last release. */
TlsContext *tls_context_acquire(const TlsFiles *files);
/* For rare connections. Each request waits for a look at the files, and so gets them as they are.
 * The look has a thread of its own, so that it does not queue up behind the disk. */
TlsContext *tls_context_acquire_urgent(const TlsFiles *files);
void tls_context_release(TlsContext *context);

/* Either `settings` or `failure` is NULL. Both are borrowed. */
typedef void (*TlsLoaded)(SSL_CTX *settings, const char *failure, void *data);

/* Calls `loaded` once. With the files in memory that happens at once, the result is NULL, and a
 * change to them is looked for afterwards, so that busy workers delay no connection. Otherwise it
 * happens on a later turn, and frees the request. */
TlsRequest *tls_context_request(TlsContext *context, TlsLoaded loaded, void *data);
void tls_request_cancel(TlsRequest *request);

/* Why the files are unusable, or NULL. It blocks, and is for any thread. The caller frees it. */
char *tls_check_files(const TlsFiles *files);
/* Why the last call on `tls` failed, or NULL if only the socket did. It empties OpenSSL's queue of
 * errors. The caller frees it. */
char *tls_explain_failure(const SSL *tls);

/* Demands a certificate for this host name or address. False if there can be none. */
bool tls_expect_name(X509_VERIFY_PARAM *expected, const char *name);
