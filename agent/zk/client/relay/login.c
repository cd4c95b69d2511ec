/* Any call into Cyrus SASL may block: on a file, a plug-in or DNS. So they all run on one thread,
 * which also spares that library any locking. It is of a GLib pool, because the process must be
 * able to exit without waiting for it. */
#include "login.h"

#include "tickets.h"

#include <zkside/base/loop.h>

#include <dlfcn.h>
#include <sasl/sasl.h>
#include <stdatomic.h>

/* What ZooKeeper's servers call themselves in DIGEST-MD5, whatever their names. */
#define DIGEST_HOST "zk-sasl-md5"
#define NO_PROOF "the server does not prove by SASL who it is: "
#define CALLBACK(function) ((int (*)(void))(void (*)(void))(function))

struct Login {
    LoginStepped stepped;
    void *data;
    atomic_bool abandoned;
    bool busy; /* the fields below belong to the thread meanwhile */

    char *host;
    char *sasl_file; /* NULL: Kerberos */
    char *user;
    sasl_secret_t *password;
    sasl_callback_t callbacks[3];
    gss_cred_id_t tickets;
    sasl_conn_t *exchange;
    GString *received;
    LoginStep step; /* owns its failure */
};

static void destroy(Login *login)
{
    sasl_dispose(&login->exchange);
    if (login->tickets)
        gss_release_cred(&(OM_uint32){ 0 }, &login->tickets);
    g_string_free(login->received, true);
    g_free((char *)login->step.failure);
    g_free(login->host);
    g_free(login->sasl_file);
    g_free(login->user);
    g_free(login->password);
    g_free(login);
}

static void deliver_step(void *data)
{
    Login *login = data;
    login->busy = false;
    if (login->abandoned)
        destroy(login);
    else
        login->stepped(&login->step, login->data);
}

/* On the thread */

static int skip_other_plugins(G_GNUC_UNUSED void *context, const char *file,
                              sasl_verify_type_t type)
{
    bool is_wanted = type != SASL_VRFY_PLUGIN || g_str_has_suffix(file, "/libdigestmd5.so") ||
                     g_str_has_suffix(file, "/libgssapiv2.so");
    return is_wanted ? SASL_OK : SASL_CONTINUE;
}

/* It would write to syslog. Failures reach our log as the session's problem. */
static int drop_log(G_GNUC_UNUSED void *context, G_GNUC_UNUSED int level,
                    G_GNUC_UNUSED const char *message)
{
    return SASL_OK;
}

/* The plug-ins lie in a folder beside the library, in Debian as in our archive. */
static void load_plugins(void)
{
    static const sasl_callback_t callbacks[] = {
        { SASL_CB_VERIFYFILE, CALLBACK(skip_other_plugins), NULL },
        { SASL_CB_LOG, CALLBACK(drop_log), NULL },
        { SASL_CB_LIST_END, NULL, NULL },
    };
    static bool loaded;
    if (loaded)
        return;
    Dl_info library;
    dladdr(sasl_errstring(SASL_OK, NULL, NULL), &library);
    g_autofree char *folder = g_path_get_dirname(library.dli_fname);
    g_autofree char *plugins = g_build_filename(folder, "sasl2", NULL);
    sasl_set_path(SASL_PATH_TYPE_PLUGIN, plugins);
    loaded = sasl_client_init(callbacks) == SASL_OK;
}

static int give_user(void *context, G_GNUC_UNUSED int id, const char **user, unsigned *length)
{
    const Login *login = context;
    *user = login->user;
    if (length)
        *length = (unsigned)strlen(login->user);
    return SASL_OK;
}

static int give_password(G_GNUC_UNUSED sasl_conn_t *exchange, void *context, G_GNUC_UNUSED int id,
                         sasl_secret_t **password)
{
    const Login *login = context;
    *password = login->password;
    return SASL_OK;
}

/* Returns why it could not, or NULL. */
static char *read_credentials(Login *login)
{
    g_autoptr(GError) error = NULL;
    login->user = config_read_credentials(login->sasl_file, &error);
    if (!login->user)
        return g_strconcat("zookeeper.sasl_file: ", error->message, NULL);
    char *colon = strchr(login->user, ':');
    size_t length = strlen(colon + 1);
    login->password = g_malloc0(sizeof(sasl_secret_t) + length);
    login->password->len = length;
    memcpy((char *)login->password + offsetof(sasl_secret_t, data), colon + 1, length);
    *colon = '\0';
    login->callbacks[0] = (sasl_callback_t){ SASL_CB_AUTHNAME, CALLBACK(give_user), login };
    login->callbacks[1] = (sasl_callback_t){ SASL_CB_PASS, CALLBACK(give_password), login };
    return NULL;
}

/* Of an error of GSSAPI, only the part in brackets says anything. The caller frees it. */
static char *describe_error(const Login *login)
{
    static const char preamble[] = "may provide more information (";
    const char *detail = sasl_errdetail(login->exchange), *inner = strstr(detail, preamble);
    if (!inner || !g_str_has_suffix(inner, ")"))
        return g_utf8_make_valid(detail, -1);
    inner += strlen(preamble);
    return g_utf8_make_valid(inner, (gssize)strlen(inner) - 1);
}

static bool note_result(Login *login, int result, unsigned length)
{
    login->step.length = length;
    login->step.is_complete = result == SASL_OK;
    return result == SASL_OK || result == SASL_CONTINUE;
}

/* Returns why it could not, or NULL. */
static char *start(Login *login)
{
    bool is_kerberos = !login->sasl_file;
    char *failure =
        is_kerberos ? tickets_acquire(login->host, &login->tickets) : read_credentials(login);
    if (failure)
        return failure;

    load_plugins();
    int result = sasl_client_new(ZK_SERVICE, is_kerberos ? login->host : DIGEST_HOST, NULL, NULL,
                                 login->callbacks, 0, &login->exchange);
    if (result != SASL_OK)
        return g_strconcat("cannot start SASL: ", sasl_errstring(result, NULL, NULL), NULL);
    /* Left to find them itself, the plug-in would leak its handle on them. */
    if (is_kerberos)
        sasl_setprop(login->exchange, SASL_GSS_CREDS, login->tickets);
    /* ZooKeeper uses none of SASL's own encryption, so `max_ssf` stays 0. */
    sasl_setprop(login->exchange, SASL_SEC_PROPS,
                 &(sasl_security_properties_t){ .security_flags = SASL_SEC_MUTUAL_AUTH });

    /* With room for a first token, DIGEST-MD5 would try to reuse the last login, which Java does
     * not support. */
    unsigned length = 0;
    result = sasl_client_start(login->exchange, is_kerberos ? "GSSAPI" : "DIGEST-MD5", NULL,
                               is_kerberos ? &login->step.token : NULL, &length, NULL);
    if (note_result(login, result, length))
        return NULL;
    if (result == SASL_NOMECH)
        return g_strconcat("a plug-in of Cyrus SASL is missing; install ",
                           is_kerberos ? "libsasl2-modules-gssapi-mit" : "libsasl2-modules", NULL);
    g_autofree char *detail = describe_error(login);
    if (!is_kerberos)
        return g_strconcat("cannot start SASL: ", detail, NULL);
    tickets_doubt(login->host);
    return g_strdup_printf("no Kerberos ticket for the service " ZK_SERVICE "/%s: %s", login->host,
                           detail);
}

static char *answer(Login *login)
{
    /* Cyrus SASL 2.1.28 crashes on DIGEST-MD5's final proof if no challenge came before it. */
    if (login->step.length == 0 && g_ascii_strncasecmp(login->received->str, "rspauth=", 8) == 0)
        return g_strdup(NO_PROOF "it sent no challenge");
    unsigned length = 0;
    int result =
        sasl_client_step(login->exchange, login->received->str, (unsigned)login->received->len,
                         NULL, &login->step.token, &length);
    if (note_result(login, result, length))
        return NULL;
    g_autofree char *detail = describe_error(login);
    return g_strconcat(NO_PROOF, detail, NULL);
}

static void run_step(void *item, G_GNUC_UNUSED void *data)
{
    Login *login = item;
    if (!login->abandoned)
        login->step.failure = login->exchange ? answer(login) : start(login);
    loop_post(deliver_step, login);
}

/* On the loop */

void login_step(Login *login, const char *token, size_t length)
{
    static GThreadPool *pool;
    if (!pool)
        pool = g_thread_pool_new(run_step, NULL, 1, false, NULL);
    g_string_append_len(g_string_truncate(login->received, 0), token, (gssize)length);
    login->busy = true;
    g_thread_pool_push(pool, login, NULL);
}

Login *login_new(const ZooKeeperConfig *config, const char *host, LoginStepped stepped, void *data)
{
    Login *login = g_new(Login, 1);
    *login = (Login){
        .stepped = stepped,
        .data = data,
        .host = g_strdup(host),
        .sasl_file = g_strdup(config->sasl_file),
        .received = g_string_new(NULL),
    };
    if (config->principal)
        tickets_keep(config);
    login_step(login, "", 0);
    return login;
}

void login_free(Login *login)
{
    login->abandoned = true;
    if (!login->busy)
        destroy(login);
}
