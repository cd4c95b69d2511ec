#include "agent/health/health_body.h"

#include <string.h>

/* In the samples, ' stands for ". Each is fed whole, and byte by byte. */
static void assert_all_mean(BodyMeaning meaning, const char *const *samples)
{
    for (; *samples; samples++) {
        g_autofree char *text = g_strdelimit(g_strdup(*samples), "'", '"');
        g_autofree HealthBody *whole = health_body_new(), *in_pieces = health_body_new();
        health_body_feed(whole, text, strlen(text));
        for (const char *c = text; *c; c++)
            health_body_feed(in_pieces, c, 1);
        BodyReport report = health_body_finish(whole);
        if (report.meaning != meaning || health_body_finish(in_pieces).meaning != meaning)
            g_test_fail_printf("%s means %d, not %d", text, report.meaning, meaning);
        g_assert_true((report.word != NULL) == (report.meaning == BODY_SAYS_DOWN));
    }
}

static void test_down_in_each_format(void)
{
    static const char *const samples[] = {
        "{'components':{'db':{'status':'UP'}},'status':'OUT_OF_SERVICE'}", /* Actuator */
        "{'status':{'code':'DOWN','description':''},'details':{}}",        /* its Status class */
        "{'outcome':'DOWN','checks':[]}",                                  /* MicroProfile 1 */
        "{'status':'fail','version':'1'}",                                 /* health+json */
        "{ 'Status' : 'Unhealthy' }",                                      /* ASP.NET Core */
        "Unhealthy\n",
        "{'deadlocks':{'healthy':true},'db':{'healthy':false,'error':{}}}", /* Dropwizard */
        "[{'name':'db','healthy':false,'critical':true}]",
        "{'status':'shutting_down','info':{}}",                      /* Terminus */
        "{'cluster_name':'up','status':'red','timed_out':false}",    /* Elasticsearch */
        "{'name':'k','status':{'overall':{'level':'unavailable'}}}", /* Kibana */
        "{'health':'false','reason':''}",                            /* etcd */
        "{'status':'Unavailable'}",                                  /* health-go */
        "{'status':'NOT_SERVING'}",
        "{'status':'ok','healthy':false}",
        "{'state':'DOWN'}",
        "{'status':503}",
        "'DOWN'",
        "status: down",
        "status: DOWN\ndetails:\n  database: the connection was refused\n",
        "DOWN: the database does not accept connections",
        "CRITICAL - no disk space is left on /var",
        "\nUnhealthy (2 of 3 checks failed)",
        "error: no connection",
        "{'success':false}",
        "<Health><status>DOWN</status><details><db><status>UP</status></db></details></Health>",
        "\xef\xbb\xbf<?xml version='1.0'?>\n<h:health xmlns:h='urn:h' h:status='fail'/>",
        "<a>\n <status>\n  <code><![CDATA[OUT_OF_SERVICE]]></code>\n </status>\n <cut",
        "<status>DOWN</status>",
        "\xef\xbb\xbf{'load':NaN,'note':'caf\xe9 \\u0000 \\'},\\\\','status':'DOWN'}",
        "{'status':'DOWN','details':{'cut",
        NULL,
    };
    assert_all_mean(BODY_SAYS_DOWN, samples);
}

static void test_up_outranks_the_components(void)
{
    static const char *const samples[] = {
        "{'components':{'db':{'status':'DOWN'}},'status':'UP'}",
        "{'status':'pass','cache':{'healthy':false},'state':'unknown','error':{}}",
        "{'status':{'code':'UP','db':{'status':'DOWN'}},'checks':[{'status':'DOWN'}]}",
        "{'note':'\\'status\\':\\'DOWN\\'','status':'green'}",
        "{'a':[[[[{'status':'DOWN'}]]]],'ok':true}",
        "{'status':'ok','up':503}",
        "Healthy",
        "OK\nfailed: 1 of the last 1000 requests",
        "<Health><db status='DOWN'><status>DOWN</status></db><status>UP</status></Health>",
        NULL,
    };
    assert_all_mean(BODY_SAYS_UP, samples);
}

static void test_warnings_are_neither_up_nor_down(void)
{
    static const char *const samples[] = {
        "{'status':'DEGRADED','db':{'healthy':false}}",
        "{'status':'warn'}",
        "{'status':'yellow'}",
        "{'status':'Partially Available'}",
        NULL,
    };
    assert_all_mean(BODY_SAYS_OTHER, samples);
}

static void test_ordinary_pages_say_nothing(void)
{
    static const char *const samples[] = {
        "",
        "503",
        "<html><h1>Down</h1></html>",
        "<!DOCTYPE html><html status='down'><status>Down</status></html>",
        "<health><cache>down</cache><a><a><a><a><status>DOWN</status></a></a></a></a></health>",
        "Failed: 0, passed: 12",
        "error: none",
        "Maintenance: on Sunday",
        "Error rate: 0.1%",
        "fail-over is armed",
        "No error was found while checking {'status':'DOWN'}",
        "{'status':0,'error':false,'name':'red','code':500}",
        "{'status':null}",
        "{'status':['DOWN']}",
        "[{'status':'failed'},{'healthy':false,'critical':false}]",
        "{'orders':{'status':'failed'}}",
        "{}}]]{'status':'DOWN'}",
        NULL,
    };
    assert_all_mean(BODY_SAYS_NOTHING, samples);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/health-body/down", test_down_in_each_format);
    g_test_add_func("/health-body/up", test_up_outranks_the_components);
    g_test_add_func("/health-body/warnings", test_warnings_are_neither_up_nor_down);
    g_test_add_func("/health-body/ordinary-pages", test_ordinary_pages_say_nothing);
    return g_test_run();
}
