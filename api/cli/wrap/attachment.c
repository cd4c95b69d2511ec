/* The wrapper is an *attached caller*: the agent keeps its service for as long as one request stays
 * open, and streams the service's state back on that request.
 *
 *   Phase         Event                                       Next phase
 *   starting      the agent sends the first state             attached
 *                 it refuses, or the timeout passes           over
 *   attached      the stream ends                             attached; it is opened again
 *                 someone deregisters the service             over
 *                 attachment_withdraw()                       withdrawing; over if refused lately
 *   withdrawing   ZooKeeper confirms, or CONFIRM_MS passes    over */
#include "attachment.h"

#include <zkside/base/duration.h>
#include <zkside/base/text.h>

#include "api/cli/client/host_services.h"
#include "api/cli/commands/service_flags.h"
#include "hold.h"

#define CONFIRM_MS 5000
#define LASTING_MS 2000

typedef enum {
    PHASE_STARTING,
    PHASE_ATTACHED, /* or trying to be again */
    PHASE_WITHDRAWING,
    PHASE_OVER,
} Phase;

struct Attachment {
    Client *client;
    char *key, *body;
    Phase phase;
    PendingCall *stream, *call; /* or NULL */
    Timer *next_try, *deadline; /* of the present phase */
    GError *failure;            /* of the last try, until one succeeds */
    RetryState retry;
    char *noted_state, *note;
    Timer *noting;

    bool may_be_listed;
    int64_t unlisted_at; /* 0: never was listed */
    int64_t agent_hold;

    AttachmentStarted started;
    Callback withdrawn;
    void *data;
};

static void enter(Attachment *attachment, Phase phase)
{
    attachment->phase = phase;
    timer_stop(attachment->next_try);
    timer_stop(attachment->deadline);
    g_clear_pointer(&attachment->call, pending_call_cancel);
    if (phase != PHASE_ATTACHED)
        timer_stop(attachment->noting);
    if (phase == PHASE_OVER)
        g_clear_pointer(&attachment->stream, pending_call_cancel);
}

static void finish_withdrawal(Attachment *attachment)
{
    enter(attachment, PHASE_OVER);
    attachment->withdrawn(attachment->data);
}

static void on_status(const Answer *answer, G_GNUC_UNUSED const GError *error, void *data)
{
    Attachment *attachment = data;
    attachment->call = NULL;
    if (answer)
        attachment->agent_hold = hold_of_agent(answer->json);
    if (attachment->phase == PHASE_WITHDRAWING)
        finish_withdrawal(attachment);
}

static void ask_for_hold(Attachment *attachment)
{
    g_clear_pointer(&attachment->call, pending_call_cancel);
    attachment->call =
        client_start(attachment->client, &(Call){ .target = "/v1/status" }, on_status, attachment);
}

static void track_listing(Attachment *attachment, const cJSON *entry)
{
    const char *state = answer_text(entry, "state");
    if (json_get_bool(entry, "withdrawn")) {
        if (attachment->may_be_listed)
            attachment->unlisted_at = loop_now();
        attachment->may_be_listed = false;
    } else if (!g_str_equal(state, "starting") && !g_str_equal(state, "removed")) {
        attachment->may_be_listed = true;
    }
}

static void print_note(void *data)
{
    Attachment *attachment = data;
    output_note("%s: %s", attachment->key, attachment->note);
}

/* A service passes through these states on its way to being registered, so they are printed only
 * if they last. */
static void note_state(Attachment *attachment, const cJSON *entry)
{
    static const char *const brief[] = { "starting", "registering", "disconnected", NULL };
    const char *state = answer_text(entry, "state");
    text_replace(&attachment->note, host_service_describe(entry));
    if (g_strcmp0(state, attachment->noted_state) == 0)
        return;
    text_replace(&attachment->noted_state, g_strdup(state));
    timer_start(attachment->noting, g_strv_contains(brief, state) ? LASTING_MS : 0);
}

/* So that attaching again does not undo a "zkside set", also with an agent that has forgotten the
 * service. */
static void adopt_patched_metadata(Attachment *attachment, const cJSON *entry)
{
    const cJSON *metadata = json_get(entry, "patched_metadata");
    if (!metadata)
        return;
    g_autoptr(cJSON) service = cJSON_Parse(attachment->body);
    cJSON_ReplaceItemInObjectCaseSensitive(service, "metadata", cJSON_Duplicate(metadata, true));
    text_replace(&attachment->body, json_print(service));
}

static void on_event(const char *name, const cJSON *entry, void *data)
{
    Attachment *attachment = data;
    /* The stream ends after this, and the next try is told the reason. */
    if (g_str_equal(name, "problem"))
        return;
    track_listing(attachment, entry);
    if (attachment->phase == PHASE_WITHDRAWING)
        return;
    if (g_str_equal(name, "removed")) {
        output_warning("%s was deregistered; the program runs on, unlisted", attachment->key);
        enter(attachment, PHASE_OVER);
        return;
    }

    note_state(attachment, entry);
    adopt_patched_metadata(attachment, entry);
    attachment->retry = (RetryState){ 0 };
    g_clear_error(&attachment->failure);
    if (attachment->phase == PHASE_STARTING) {
        enter(attachment, PHASE_ATTACHED);
        ask_for_hold(attachment);
        attachment->started(entry, NULL, attachment->data);
    }
}

static bool is_refusal(const GError *error)
{
    return !client_error_is_outage(error);
}

static void on_stream_end(G_GNUC_UNUSED const Answer *answer, const GError *error, void *data)
{
    Attachment *attachment = data;
    attachment->stream = NULL;
    if (attachment->phase == PHASE_WITHDRAWING)
        return;
    if (attachment->phase == PHASE_STARTING && is_refusal(error)) {
        enter(attachment, PHASE_OVER);
        attachment->started(NULL, error, attachment->data);
        return;
    }
    g_clear_error(&attachment->failure);
    attachment->failure = g_error_copy(error);
    g_clear_pointer(&attachment->noted_state, g_free);
    /* A restarted agent keeps the node of an absent caller only briefly. */
    RetryUrgency urgency = is_refusal(error) ? RETRY_RELAXED : RETRY_URGENT;
    const char *note =
        attachment->phase == PHASE_STARTING ? "waiting for an agent" : "trying again";
    timer_start(attachment->next_try, retry_after(&attachment->retry, urgency, note, error));
}

static void attach(Attachment *attachment)
{
    g_autoptr(GString) target = host_service_target(attachment->key, "?attach=true");
    Call call = { .method = "PUT", .target = target->str, .body = attachment->body };
    attachment->stream =
        client_stream(attachment->client, &call, on_event, on_stream_end, attachment);
}

static void on_deleted(const Answer *answer, const GError *error, void *data)
{
    Attachment *attachment = data;
    attachment->call = NULL;
    if (error && !is_refusal(error)) {
        timer_start(attachment->next_try,
                    retry_after(&attachment->retry, RETRY_URGENT, NULL, error));
        return;
    }
    /* Without confirmation it is the deadline that ends the wait, with a warning. */
    if (!answer || json_get_bool(answer->json, "withdrawn")) {
        if (answer)
            track_listing(attachment, answer->json);
        output_note("%s: withdrawn", attachment->key);
        ask_for_hold(attachment);
    }
}

static void send_delete(Attachment *attachment)
{
    g_autoptr(GString) target = host_service_target(attachment->key, "");
    target_add_duration(target, "wait", CONFIRM_MS);
    Call call = { .method = "DELETE", .target = target->str, .wait = CONFIRM_MS };
    attachment->call = client_start(attachment->client, &call, on_deleted, attachment);
}

static void on_retry(void *data)
{
    Attachment *attachment = data;
    if (attachment->phase == PHASE_WITHDRAWING)
        send_delete(attachment);
    else
        attach(attachment);
}

static void on_deadline(void *data)
{
    Attachment *attachment = data;
    if (attachment->phase == PHASE_STARTING) {
        enter(attachment, PHASE_OVER);
        if (!attachment->failure)
            error_set(&attachment->failure, ERROR_UNAVAILABLE,
                      "the agent does not answer; it may be paused or overloaded");
        attachment->started(NULL, attachment->failure, attachment->data);
        return;
    }
    if (attachment->phase == PHASE_WITHDRAWING && attachment->may_be_listed)
        output_warning("ZooKeeper has not confirmed that %s is gone, so callers may still be sent "
                       "to it",
                       attachment->key);
    finish_withdrawal(attachment);
}

Attachment *attachment_new(Client *client, const ServiceSpec *spec, int64_t timeout,
                           AttachmentStarted started, void *data)
{
    Attachment *attachment = g_new(Attachment, 1);
    *attachment = (Attachment){
        .client = client,
        .key = g_strdup(spec->key),
        .body = service_body(spec),
        .next_try = timer_new(on_retry, attachment),
        .deadline = timer_new(on_deadline, attachment),
        .noting = timer_new(print_note, attachment),
        .agent_hold = hold_of_agent(NULL),
        .started = started,
        .data = data,
    };
    /* Even an agent that is there needs a moment to answer. */
    timer_start(attachment->deadline, MAX(timeout, SECONDS(1)));
    attach(attachment);
    return attachment;
}

void attachment_free(Attachment *attachment)
{
    enter(attachment, PHASE_OVER);
    timer_free(attachment->next_try);
    timer_free(attachment->deadline);
    g_clear_error(&attachment->failure);
    g_free(attachment->noted_state);
    g_free(attachment->note);
    timer_free(attachment->noting);
    g_free(attachment->key);
    g_free(attachment->body);
    g_free(attachment);
}

void attachment_interrupt(Attachment *attachment)
{
    if (attachment->phase != PHASE_ATTACHED)
        return;
    g_clear_pointer(&attachment->stream, pending_call_cancel);
    g_clear_pointer(&attachment->noted_state, g_free);
    timer_start(attachment->next_try, RETRY_URGENT);
}

void attachment_withdraw(Attachment *attachment, Callback done, void *data)
{
    attachment->withdrawn = done;
    attachment->data = data;
    /* After a removal or a refusal the key may be someone else's. */
    bool owns_key = attachment->phase == PHASE_ATTACHED &&
                    !(attachment->failure && is_refusal(attachment->failure));
    enter(attachment, owns_key ? PHASE_WITHDRAWING : PHASE_OVER);
    timer_start(attachment->deadline, owns_key ? CONFIRM_MS : 0);
    if (owns_key)
        send_delete(attachment);
}

int64_t attachment_hold_left(const Attachment *attachment, int64_t hold)
{
    if (hold == HOLD_AS_AGENT)
        hold = attachment->agent_hold;
    if (attachment->may_be_listed)
        return hold;
    return attachment->unlisted_at ? MAX(attachment->unlisted_at + hold - loop_now(), 0) : 0;
}
