/* A failover must not depend on the KDC. A ticket-granting ticket is not enough for that, since
 * each server takes only a ticket for its own name. So all of those are fetched ahead, and again
 * at half of their lives.
 *
 * Each has a thread, so that a wait for the KDC or for DNS holds up no login and no other ticket.
 * A new ticket is made in a cache apart, and replaces the old one only when it is whole. */
#include "tickets.h"

#include <zkside/base/duration.h>
#include <zkside/base/loop.h>
#include <zkside/base/net.h>
#include <zkside/base/text.h>

#include <gssapi/gssapi_krb5.h>

/* The library tries servers several times a second, which is too often to trouble a KDC. */
#define SHORTEST_INTERVAL_MS SECONDS(2)
#define LONGEST_RETRY_MS MINUTES(1)
/* A thread's sleep does not count the time that the host is suspended. */
#define LONGEST_SLEEP_MS MINUTES(1)

typedef struct {
    char *host, *cache_name;
    GAsyncQueue *doubts; /* anything in it asks for a new ticket early */

    /* Under `mutex`, which is never held while blocking. */
    bool has_asked;
    int64_t good_until;
    char *failure; /* of the last request */
} Ticket;

static char *principal, *keytab_path;
static GHashTable *by_host; /* Ticket */
static GMutex mutex;
static GCond asked;

/* On a ticket's thread */

static krb5_error_code log_in(krb5_context context, krb5_ccache cache)
{
    g_autofree char *keytab_name = g_strconcat("FILE:", keytab_path, NULL);
    krb5_principal client = NULL;
    krb5_keytab keytab = NULL;
    krb5_get_init_creds_opt *options = NULL;
    krb5_creds granting = { 0 };
    krb5_error_code code = krb5_parse_name(context, principal, &client);
    code = code ?: krb5_kt_resolve(context, keytab_name, &keytab);
    code = code ?: krb5_get_init_creds_opt_alloc(context, &options);
    code = code ?: krb5_get_init_creds_opt_set_out_ccache(context, options, cache);
    code = code ?: krb5_get_init_creds_keytab(context, &granting, client, keytab, 0, NULL, options);

    krb5_free_cred_contents(context, &granting);
    krb5_get_init_creds_opt_free(context, options);
    if (keytab)
        krb5_kt_close(context, keytab);
    krb5_free_principal(context, client);
    return code;
}

/* It names the server as GSSAPI will, which therefore finds the ticket in the cache. */
static krb5_error_code add_service_ticket(krb5_context context, krb5_ccache cache, const char *host,
                                          int64_t *lifetime)
{
    krb5_creds wanted = { 0 }, *got = NULL;
    krb5_error_code code = krb5_cc_get_principal(context, cache, &wanted.client);
    if (!code)
        code = krb5_sname_to_principal(context, host, ZK_SERVICE, KRB5_NT_SRV_HST, &wanted.server);
    code = code ?: krb5_get_credentials(context, 0, cache, &wanted, &got);
    /* Unsigned, as Kerberos means its times to be read after 2038. */
    if (got)
        *lifetime =
            SECONDS((int64_t)((uint32_t)got->times.endtime - (uint32_t)got->times.authtime));
    krb5_free_creds(context, got);
    krb5_free_cred_contents(context, &wanted);
    return code;
}

/* Returns why it could not, or NULL. */
static char *request(const Ticket *ticket, int64_t *lifetime)
{
    krb5_context context = NULL;
    krb5_ccache fresh = NULL, in_use = NULL;
    krb5_error_code code = krb5_init_context(&context);
    code = code ?: krb5_cc_new_unique(context, "MEMORY", NULL, &fresh);
    code = code ?: log_in(context, fresh);
    g_autofree char *subject =
        code ? g_strdup_printf("%s from the keytab %s", principal, keytab_path)
             : g_strconcat("the service " ZK_SERVICE "/", ticket->host, NULL);
    code = code ?: add_service_ticket(context, fresh, ticket->host, lifetime);
    code = code ?: krb5_cc_resolve(context, ticket->cache_name, &in_use);
    code = code ?: krb5_cc_move(context, fresh, in_use);

    char *failure = NULL;
    if (code) {
        const char *message = krb5_get_error_message(context, code);
        failure = g_strdup_printf("no Kerberos ticket for %s: %s", subject, message);
        krb5_free_error_message(context, message);
    }
    if (code && fresh)
        krb5_cc_destroy(context, fresh);
    if (in_use)
        krb5_cc_close(context, in_use);
    krb5_free_context(context);
    return failure;
}

/* Returns when to do it again. `failures` counts those in a row. */
static int64_t renew(Ticket *ticket, unsigned *failures)
{
    int64_t started = loop_now(), lifetime = 0;
    char *failure = request(ticket, &lifetime);
    g_autofree char *life = duration_format(lifetime);
    if (!failure)
        log_write(*failures ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG,
                  "got a Kerberos ticket for %s, valid for %s", ticket->host, life);
    else if (*failures == 0)
        log_warning("cannot prepare the next login to %s: %s", ticket->host, failure);
    *failures = failure ? *failures + 1 : 0;

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);
    text_replace(&ticket->failure, failure);
    ticket->has_asked = true;
    g_cond_broadcast(&asked);
    if (failure)
        return loop_now() + duration_backoff(SHORTEST_INTERVAL_MS, LONGEST_RETRY_MS, *failures,
                                             g_random_double());
    ticket->good_until = started + lifetime;
    return started + lifetime / 2;
}

static void sleep_until(const Ticket *ticket, int64_t due)
{
    g_usleep(SHORTEST_INTERVAL_MS * G_TIME_SPAN_MILLISECOND);
    for (int64_t left; (left = MIN(due - loop_now(), LONGEST_SLEEP_MS)) > 0;)
        if (g_async_queue_timeout_pop(ticket->doubts, (uint64_t)left * G_TIME_SPAN_MILLISECOND))
            break;
    while (g_async_queue_try_pop(ticket->doubts))
        continue;
}

static void *keep(void *ticket)
{
    for (unsigned failures = 0;;)
        sleep_until(ticket, renew(ticket, &failures));
    return NULL;
}

/* On other threads */

void tickets_keep(const ZooKeeperConfig *config)
{
    if (by_host)
        return;
    principal = g_strdup(config->principal);
    keytab_path = g_strdup(config->keytab);
    by_host = g_hash_table_new(g_str_hash, g_str_equal);
    g_auto(GStrv) endpoints = g_strsplit(config->connect, ",", -1);
    for (char **endpoint = endpoints; *endpoint; endpoint++) {
        g_autofree char *host = NULL;
        if (!net_split(*endpoint, 1, &host, &(uint16_t){ 0 }) ||
            g_hash_table_contains(by_host, host))
            continue;
        Ticket *ticket = g_new0(Ticket, 1);
        ticket->cache_name = g_strconcat("MEMORY:zkside/", host, NULL);
        ticket->doubts = g_async_queue_new();
        ticket->host = g_steal_pointer(&host);
        g_hash_table_insert(by_host, ticket->host, ticket);
        g_thread_unref(g_thread_new("ticket", keep, ticket));
    }
}

char *tickets_acquire(const char *host, gss_cred_id_t *tickets)
{
    const Ticket *ticket = g_hash_table_lookup(by_host, host);
    g_mutex_lock(&mutex);
    while (!ticket->has_asked)
        g_cond_wait(&asked, &mutex);
    char *failure = loop_now() >= ticket->good_until ? g_strdup(ticket->failure) : NULL;
    g_mutex_unlock(&mutex);

    gss_key_value_set_desc store = { 1, &(gss_key_value_element_desc){ "ccache",
                                                                       ticket->cache_name } };
    if (!failure && GSS_ERROR(gss_acquire_cred_from(&(OM_uint32){ 0 }, GSS_C_NO_NAME,
                                                    GSS_C_INDEFINITE, gss_mech_set_krb5,
                                                    GSS_C_INITIATE, &store, tickets, NULL, NULL)))
        failure = g_strdup_printf("no Kerberos ticket for %s that is still valid; check the clock",
                                  principal);
    if (failure)
        tickets_doubt(host);
    return failure;
}

void tickets_doubt(const char *host)
{
    Ticket *ticket = g_hash_table_lookup(by_host, host);
    g_async_queue_push(ticket->doubts, ticket);
}
