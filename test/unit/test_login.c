/* SASL's packets and tokens, from a server that cannot be trusted. test/system/secure has real
 * ones. */
#include "agent/zk/client/relay/login.h"
#include "agent/zk/client/relay/packets.h"

#include <zkside/base/loop.h>
#include <zkside/base/text.h>

#include <glib/gstdio.h>
#include <unistd.h>

#define CHALLENGE "realm=\"zk-sasl-md5\",nonce=\"abc\",charset=utf-8,algorithm=md5-sess"
#define REPLY_HEAD(length)                                                                         \
    "\0\0\0" length "\0\0\0\1"                                                                     \
    "\0\0\0\0\0\0\0\0"
#define READ_REPLY(bytes, reply) sasl_reply_read(bytes, sizeof(bytes) - 1, reply)

static ZooKeeperConfig config;
static struct {
    char *failure, *token;
    bool is_complete;
} latest;

static void on_stepped(const LoginStep *step, G_GNUC_UNUSED void *data)
{
    text_replace(&latest.failure, g_strdup(step->failure));
    text_replace(&latest.token, step->failure ? NULL : g_strndup(step->token ?: "", step->length));
    latest.is_complete = step->is_complete;
    loop_stop();
}

static Login *start(const char *credentials)
{
    g_assert_true(g_file_set_contents(config.sasl_file, credentials, -1, NULL));
    Login *login = login_new(&config, "zk.test", on_stepped, NULL);
    loop_run();
    return login;
}

static void answer(Login *login, const char *token)
{
    login_step(login, token, strlen(token));
    loop_run();
}

static void test_each_login_reads_the_file(void)
{
    const char *const files[] = { "first:hunter2\n", "\xef\xbb\xbfsecond:hunter2\r\n" };
    const char *const answers[] = { "username=\"first\",*", "username=\"second\",*" };
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        Login *login = start(files[i]);
        g_assert_cmpstr(latest.token, ==, "");
        answer(login, CHALLENGE);
        g_assert_true(g_pattern_match_simple(answers[i], latest.token));
        g_assert_nonnull(strstr(latest.token, "digest-uri=\"zookeeper/zk-sasl-md5\""));
        g_assert_null(strstr(latest.token, "hunter2"));
        g_assert_false(latest.is_complete);
        login_free(login);
    }
    login_free(start("hunter2\n"));
    g_assert_true(g_pattern_match_simple("*user:password", latest.failure));
}

static void test_only_a_proof_completes_a_login(void)
{
    const char *const tokens[] = { "rspauth=00000000000000000000000000000000", "rspauth=", "\xff" };
    for (size_t i = 0; i < G_N_ELEMENTS(tokens); i++) {
        for (int challenged = 0; challenged <= 1; challenged++) {
            Login *login = start("me:hunter2");
            if (challenged)
                answer(login, CHALLENGE);
            answer(login, tokens[i]);
            g_assert_false(latest.is_complete);
            g_assert_nonnull(latest.failure);
            login_free(login);
        }
    }
}

static void test_a_token_must_fill_its_reply(void)
{
    SaslReply reply;
    g_assert_cmpint(READ_REPLY(REPLY_HEAD("\26") "\0\0\0\0\0\0\0\2ab", &reply), ==, PACKET_WHOLE);
    g_assert_cmpmem(reply.token, reply.token_length, "ab", 2);
    g_assert_cmpint(READ_REPLY(REPLY_HEAD("\26") "\0\0\0\0\0\0\0\2a", &reply), ==, PACKET_PARTIAL);
    g_assert_cmpint(READ_REPLY(REPLY_HEAD("\26") "\0\0\0\0\0\0\0\3ab", &reply), ==, PACKET_INVALID);
    g_assert_cmpint(READ_REPLY(REPLY_HEAD("\20") "\0\0\0\0", &reply), ==, PACKET_INVALID);
    g_assert_cmpint(READ_REPLY("\xff\xff\xff\xff", &reply), ==, PACKET_INVALID);
    g_assert_cmpint(READ_REPLY(REPLY_HEAD("\20") "\xff\xff\xff\x8d", &reply), ==, PACKET_WHOLE);
    g_assert_true(reply.refused);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/login/each_login_reads_the_file", test_each_login_reads_the_file);
    g_test_add_func("/login/only_a_proof_completes_a_login", test_only_a_proof_completes_a_login);
    g_test_add_func("/login/a_token_must_fill_its_reply", test_a_token_must_fill_its_reply);
    close(g_file_open_tmp(NULL, &config.sasl_file, NULL));
    loop_open();
    int status = g_test_run();
    loop_close();
    g_unlink(config.sasl_file);
    return status;
}
