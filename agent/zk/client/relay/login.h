/* Our side of one SASL exchange, with DIGEST-MD5 or Kerberos. It only makes and checks tokens. */
#pragma once

#include <zkside/config.h>

typedef struct Login Login;

typedef struct {
    const char *failure; /* or NULL */
    const char *token;   /* for the server; it may be empty */
    size_t length;
    bool is_complete; /* the server has proved itself; a token that is not empty is our last */
} LoginStep;

/* It may free the login, which ends the life of `step`. */
typedef void (*LoginStepped)(const LoginStep *step, void *data);

/* Calls `stepped` with the first token, on a later turn. `host` is the server's name. */
Login *login_new(const ZooKeeperConfig *config, const char *host, LoginStepped stepped, void *data);
/* Calls `stepped` with the answer to the server's token. One step at a time. */
void login_step(Login *login, const char *token, size_t length);
/* At any time. It does not wait for a step that is under way. */
void login_free(Login *login);
