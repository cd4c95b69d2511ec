#include "local_listing.h"

#include "api/http/render/local_json.h"
#include "api/http/server/reply.h"
#include "api/http/server/waiting.h"

#include <zkside/base/text.h>

#define DEFAULT_WAIT_MS SECONDS(30)
#define PRINTING_WAIT_MS SECONDS(30)
#define SERVICES_PER_SLICE 8

typedef struct {
    Request *request;
    LocalServices *local;
    Subscription *subscription; /* while a long poll waits */
    Timer *timer;               /* ends that wait, then runs the slices */
    char **keys;                /* NULL until printing begins */
    char **next;
    GString *text;
} Listing;

static Index current_index(const LocalServices *local)
{
    return index_from_hash(local_version(local));
}

/* Takes `json`. */
static void append_element(GString *text, cJSON *json)
{
    g_autofree char *printed = json_print(json);
    cJSON_Delete(json);
    if (text->str[text->len - 1] != '[')
        g_string_append_c(text, ',');
    g_string_append(text, printed);
}

/* The index is taken first, so a change between two slices ends the caller's next wait at once. */
static void begin(Listing *listing)
{
    g_clear_pointer(&listing->subscription, subscription_free);
    listing->keys = listing->next =
        local_keys(listing->local, request_parameter(listing->request, "service"));
    listing->text = g_string_new(NULL);
    g_string_printf(listing->text, "{\"index\":\"%s\",\"services\":[",
                    current_index(listing->local).text);
}

/* True once the request has been answered. */
static bool print_slice(Listing *listing)
{
    if (!listing->keys)
        begin(listing);
    if (!listing->text)
        return true;
    bool trusted = request_is_trusted(listing->request);
    for (int i = 0; i < SERVICES_PER_SLICE && *listing->next; i++) {
        LocalService service;
        if (local_find(listing->local, *listing->next++, &service, NULL))
            append_element(listing->text, local_service_json(&service, trusted));
    }
    if (*listing->next)
        return false;

    g_string_append(listing->text, "],\"unused_drains\":[");
    g_autoptr(GPtrArray) drains = local_unused_drains(listing->local);
    for (unsigned i = 0; i < drains->len; i++)
        append_element(listing->text, local_drain_json(drains->pdata[i]));
    g_string_append(listing->text, "]}\n");
    reply_string(listing->request, 200, MEDIA_JSON, g_steal_pointer(&listing->text));
    return true;
}

static void on_timer(void *data)
{
    Listing *listing = data;
    if (!print_slice(listing))
        timer_start(listing->timer, 0);
}

static bool caller_is_current(const Listing *listing)
{
    return g_strcmp0(request_parameter(listing->request, "index"),
                     current_index(listing->local).text) == 0;
}

static void on_change(G_GNUC_UNUSED const char *key, void *data)
{
    if (!caller_is_current(data))
        on_timer(data);
}

static void on_time_up(G_GNUC_UNUSED Request *request, void *data)
{
    while (!print_slice(data))
        continue;
}

static void on_ended(G_GNUC_UNUSED bool answered, void *data)
{
    Listing *listing = data;
    g_clear_pointer(&listing->subscription, subscription_free);
    timer_free(listing->timer);
    g_strfreev(listing->keys);
    if (listing->text)
        g_string_free(listing->text, true);
    g_free(listing);
}

void local_listing_serve(Request *request, Agent *agent)
{
    static const ParkHandlers handlers = { .timed_out = on_time_up, .ended = on_ended };
    int64_t wait = DEFAULT_WAIT_MS;
    if (!request_duration(request, "wait", API_MAX_WAIT, &wait))
        return;
    Listing *listing = g_new(Listing, 1);
    *listing = (Listing){
        .request = request,
        .local = agent->local,
        .timer = timer_new(on_timer, listing),
    };
    if (!caller_is_current(listing))
        wait = 0;
    if ((wait == 0 && print_slice(listing)) ||
        !request_park(request, wait + PRINTING_WAIT_MS, &handlers, listing)) {
        on_ended(true, listing);
        return;
    }
    if (wait > 0)
        listing->subscription =
            notifier_subscribe(local_changes(agent->local), NULL, on_change, listing);
    timer_start(listing->timer, wait);
}
