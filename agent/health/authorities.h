/* The certificate authorities that TLS probes trust. Parsing the system's bundle takes tens of
 * milliseconds, and libcurl would do it on the loop, remembering one file at most. So each file is
 * parsed on a worker, shared by the checks that name it, and parsed again only when it changes. */
#pragma once

#include <openssl/x509_vfy.h>
#include <stdbool.h>

typedef struct Authorities Authorities;
typedef struct AuthoritiesRequest AuthoritiesRequest;

/* Keeps a file's certificates in memory until released. NULL stands for the system's. */
Authorities *authorities_acquire(const char *file);
void authorities_release(Authorities *authorities);

/* Either `store` or `failure` is NULL. Both are borrowed. */
typedef void (*AuthoritiesLoaded)(X509_STORE *store, const char *failure, void *data);

/* Calls `loaded` once. With the file in memory that happens at once, the result is NULL, and a
 * change to the file is looked for afterwards: busy workers must not time a probe out. Otherwise it
 * happens on a later turn, and frees the request. */
AuthoritiesRequest *authorities_request(const char *file, AuthoritiesLoaded loaded, void *data);
void authorities_cancel(AuthoritiesRequest *request);

/* For SSL_CTX_set_cert_verify_callback(): whether the server's chain is trusted, and is for `name`,
 * a host name or an IP address. With `may_be_nameless`, a certificate that is itself among the
 * authorities and lists no names is accepted too: only the holder of its key can present it. */
bool authorities_verify(X509_STORE_CTX *chain, const char *name, bool may_be_nameless);
