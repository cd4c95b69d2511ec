/* A server looks at a ticket only when a connection is made. So nothing is renewed in the
 * background: a connection that finds the tickets too old gets new ones, and reads the keytab. */
#include "tickets.h"

#include <zkside/base/duration.h>
#include <zkside/base/loop.h>
#include <zkside/base/text.h>

#include <gssapi/gssapi_krb5.h>
#include <stdatomic.h>

#define CACHE_NAME "MEMORY:zkside"
/* The library tries servers several times a second, which is too often to trouble a KDC. */
#define SHORTEST_INTERVAL_MS SECONDS(2)
#define EXPIRY_MARGIN_MS MINUTES(5)

static atomic_bool doubted;
static int64_t good_until, next_request_at;
static char *failure; /* of the last request */

static krb5_error_code request_ticket(krb5_context context, const char *principal,
                                      const char *keytab_path, int64_t *lifetime)
{
    g_autofree char *keytab_name = g_strconcat("FILE:", keytab_path, NULL);
    krb5_principal client = NULL;
    krb5_keytab keytab = NULL;
    krb5_ccache cache = NULL;
    krb5_get_init_creds_opt *options = NULL;
    krb5_creds ticket = { 0 };
    krb5_error_code code = krb5_parse_name(context, principal, &client);
    code = code ?: krb5_kt_resolve(context, keytab_name, &keytab);
    code = code ?: krb5_cc_resolve(context, CACHE_NAME, &cache);
    code = code ?: krb5_get_init_creds_opt_alloc(context, &options);
    code = code ?: krb5_get_init_creds_opt_set_out_ccache(context, options, cache);
    code = code ?: krb5_get_init_creds_keytab(context, &ticket, client, keytab, 0, NULL, options);
    /* Unsigned, as Kerberos means its times to be read after 2038. */
    *lifetime =
        SECONDS((int64_t)((uint32_t)ticket.times.endtime - (uint32_t)ticket.times.authtime));

    krb5_free_cred_contents(context, &ticket);
    krb5_get_init_creds_opt_free(context, options);
    if (cache)
        krb5_cc_close(context, cache);
    if (keytab)
        krb5_kt_close(context, keytab);
    krb5_free_principal(context, client);
    return code;
}

static void renew(const char *principal, const char *keytab)
{
    int64_t started = loop_now(), lifetime = 0;
    krb5_context context = NULL;
    krb5_error_code code = krb5_init_context(&context);
    code = code ?: request_ticket(context, principal, keytab, &lifetime);
    if (code) {
        const char *message = krb5_get_error_message(context, code);
        text_replace(&failure, g_strdup_printf("no Kerberos ticket for %s from the keytab %s: %s",
                                               principal, keytab, message));
        krb5_free_error_message(context, message);
    } else {
        text_replace(&failure, NULL);
        good_until = started + lifetime - MIN(lifetime / 2, EXPIRY_MARGIN_MS);
    }
    krb5_free_context(context);
    next_request_at = loop_now() + SHORTEST_INTERVAL_MS;
}

char *tickets_acquire(const char *principal, const char *keytab, gss_cred_id_t *tickets)
{
    int64_t now = loop_now();
    if (now >= next_request_at && (atomic_exchange(&doubted, false) || now >= good_until))
        renew(principal, keytab);
    if (failure && now >= good_until)
        return g_strdup(failure);
    gss_key_value_set_desc store = { 1, &(gss_key_value_element_desc){ "ccache", CACHE_NAME } };
    OM_uint32 status =
        gss_acquire_cred_from(&(OM_uint32){ 0 }, GSS_C_NO_NAME, GSS_C_INDEFINITE, gss_mech_set_krb5,
                              GSS_C_INITIATE, &store, tickets, NULL, NULL);
    if (!GSS_ERROR(status))
        return NULL;
    tickets_doubt();
    return g_strdup_printf("no Kerberos ticket for %s that is still valid; check the clock",
                           principal);
}

void tickets_doubt(void)
{
    doubted = true;
}
