/* Look-ups run on GLib's thread pools rather than libuv's: getaddrinfo() cannot be cancelled, and
 * libuv would wait for one that hangs before the process could exit. */
#include <zkside/base/duration.h>
#include <zkside/base/loop.h>
#include <zkside/base/resolver.h>

#include <netdb.h>
#include <string.h>

#define MAX_NAMES 16384
#define MAX_ADDRESSES 32
#define THREADS_PER_MODE 16
#define ANSWER_LIFETIME SECONDS(30)
#define FAILURE_LIFETIME SECONDS(2)

typedef struct {
    char *host;
    Resolution resolution;
    int64_t expires; /* 0 until there is an answer */
    bool asking[2];  /* by ResolveMode */
    GQueue waiting;  /* Lookup */
    GList age_link;
} CachedName;

struct Lookup {
    CachedName *name; /* NULL when the cache is full of names that are still being looked up */
    GList link;
    Timer *timer;
    Resolved resolved;
    void *data;
};

typedef struct {
    char *host;
    ResolveMode mode;
    int result;
    GArray *addresses;
} Question;

static GHashTable *names;
static GQueue by_age; /* CachedName, least recently used first */
static GThreadPool *pools[2];

static void name_free(void *data)
{
    CachedName *name = data;
    g_queue_unlink(&by_age, &name->age_link);
    g_free((Address *)name->resolution.addresses);
    g_free(name->host);
    g_free(name);
}

static void name_answer(CachedName *name, const Address *addresses, size_t count,
                        const char *failure)
{
    g_free((Address *)name->resolution.addresses);
    name->resolution =
        (Resolution){ g_memdup2(addresses, count * sizeof *addresses), count, failure };
}

static void take_answer(void *data)
{
    g_autofree Question *question = data;
    g_autofree char *host = question->host;
    g_autoptr(GArray) addresses = question->addresses;
    CachedName *name = names ? g_hash_table_lookup(names, host) : NULL;
    if (!name)
        return;

    name->asking[question->mode] = false;
    name->expires = loop_now() + (question->result == 0 ? ANSWER_LIFETIME : FAILURE_LIFETIME);
    bool is_gone = question->mode == RESOLVE_CACHED &&
                   (question->result == EAI_NONAME || question->result == EAI_NODATA);
    if (question->result == 0)
        name_answer(name, (const Address *)(void *)addresses->data, addresses->len, NULL);
    else if (is_gone || name->resolution.count == 0)
        name_answer(name, NULL, 0, gai_strerror(question->result));

    for (GList *link = name->waiting.head; link; link = link->next)
        timer_start(((Lookup *)link->data)->timer, 0);
}

/* On a thread of the pool. */
static void ask_system(void *item, G_GNUC_UNUSED void *data)
{
    Question *question = item;
    struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
    struct addrinfo *found = NULL;
    question->result = getaddrinfo(question->host, NULL, &hints, &found);
    if (question->result == 0) {
        for (const struct addrinfo *info = found; info && question->addresses->len < MAX_ADDRESSES;
             info = info->ai_next) {
            Address address = { .v6 = { 0 } };
            memcpy(&address, info->ai_addr, MIN(info->ai_addrlen, sizeof address));
            g_array_append_val(question->addresses, address);
        }
        freeaddrinfo(found);
    }
    loop_post(take_answer, question);
}

static void name_ask(CachedName *name, ResolveMode mode)
{
    if (name->asking[mode])
        return;
    name->asking[mode] = true;
    if (!pools[mode])
        pools[mode] = g_thread_pool_new(ask_system, NULL, THREADS_PER_MODE, false, NULL);
    Question *question = g_new(Question, 1);
    *question = (Question){
        .host = g_strdup(name->host),
        .mode = mode,
        .addresses = g_array_new(false, false, sizeof(Address)),
    };
    g_thread_pool_push(pools[mode], question, NULL);
}

static bool make_room(void)
{
    if (by_age.length < MAX_NAMES)
        return true;
    GList *link = g_queue_pop_head_link(&by_age);
    g_queue_push_tail_link(&by_age, link);
    CachedName *oldest = link->data;
    if (oldest->asking[RESOLVE_CACHED] || oldest->asking[RESOLVE_URGENT] || oldest->waiting.length)
        return false;
    return g_hash_table_remove(names, oldest->host);
}

/* Finds or adds the name, and starts a look-up if one is due. */
static CachedName *name_use(const char *host, ResolveMode mode)
{
    if (!names)
        names = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, name_free);
    CachedName *name = g_hash_table_lookup(names, host);
    if (name) {
        g_queue_unlink(&by_age, &name->age_link);
    } else {
        if (!make_room() && mode != RESOLVE_URGENT)
            return NULL;
        name = g_new(CachedName, 1);
        *name = (CachedName){ .host = g_strdup(host), .age_link.data = name };
        g_hash_table_insert(names, name->host, name);
        Address numeric;
        if (address_parse(host, 0, &numeric)) {
            name_answer(name, &numeric, 1, NULL);
            name->expires = INT64_MAX;
        }
    }
    g_queue_push_tail_link(&by_age, &name->age_link);
    if (name->expires != INT64_MAX && (mode == RESOLVE_URGENT || name->expires <= loop_now()))
        name_ask(name, mode);
    return name;
}

static void finish_lookup(void *data)
{
    Lookup *lookup = data;
    Resolution resolution = { .failure = "too many names are being looked up" };
    if (lookup->name)
        resolution = lookup->name->resolution;
    if (resolution.count == 0 && !resolution.failure)
        resolution.failure = "the resolver did not answer in time";
    /* Still waiting during the call, which keeps the name's addresses from being evicted. */
    lookup->resolved(&resolution, lookup->data);
    lookup_cancel(lookup);
}

Lookup *resolver_lookup(const char *host, ResolveMode mode, Resolved resolved, void *data)
{
    CachedName *name = name_use(host, mode);
    Lookup *lookup = g_new(Lookup, 1);
    *lookup = (Lookup){
        .name = name,
        .link.data = lookup,
        .timer = timer_new(finish_lookup, lookup),
        .resolved = resolved,
        .data = data,
    };
    if (name)
        g_queue_push_tail_link(&name->waiting, &lookup->link);
    bool waits =
        name && name->asking[mode] && (mode == RESOLVE_URGENT || name->resolution.count == 0);
    timer_start(lookup->timer, waits ? RESOLVER_TIMEOUT_MS : 0);
    return lookup;
}

void lookup_cancel(Lookup *lookup)
{
    if (!lookup)
        return;
    if (lookup->name)
        g_queue_unlink(&lookup->name->waiting, &lookup->link);
    timer_free(lookup->timer);
    g_free(lookup);
}

const Resolution *resolver_peek(const char *host)
{
    const CachedName *name = name_use(host, RESOLVE_CACHED);
    return name && name->expires != 0 ? &name->resolution : NULL;
}

void resolver_close(void)
{
    g_clear_pointer(&names, g_hash_table_unref);
}
