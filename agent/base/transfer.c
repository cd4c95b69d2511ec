#include <zkside/base/loop.h>
#include <zkside/base/transfer.h>

struct Transfer {
    CURL *easy;
    TransferDone done;
    void *data;
    Timer *refusal; /* reports a transfer that libcurl would not take */
};

static CURLM *multi;
static Timer *timer;
static GHashTable *pollers; /* descriptor → Poller */

static void finish(Transfer *transfer, CURLcode result)
{
    Transfer finished = *transfer;
    transfer_cancel(transfer);
    finished.done(result, finished.data);
}

static void drive(curl_socket_t fd, int events)
{
    int count;
    curl_multi_socket_action(multi, fd, events, &count);
    const CURLMsg *message;
    while (multi && (message = curl_multi_info_read(multi, &count))) {
        char *transfer;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
        finish((Transfer *)(void *)transfer, message->data.result);
    }
}

static void on_socket_ready(unsigned events, void *fd)
{
    drive(GPOINTER_TO_INT(fd), (events & POLLER_READ ? CURL_CSELECT_IN : 0) |
                                   (events & POLLER_WRITE ? CURL_CSELECT_OUT : 0));
}

static void on_timeout(G_GNUC_UNUSED void *data)
{
    drive(CURL_SOCKET_TIMEOUT, 0);
}

static int watch_socket(G_GNUC_UNUSED CURL *easy, curl_socket_t fd, int what,
                        G_GNUC_UNUSED void *data, G_GNUC_UNUSED void *socket_data)
{
    void *key = GINT_TO_POINTER(fd);
    unsigned events =
        (what & CURL_POLL_IN ? POLLER_READ : 0U) | (what & CURL_POLL_OUT ? POLLER_WRITE : 0U);
    Poller *poller = g_hash_table_lookup(pollers, key);
    if (what == CURL_POLL_REMOVE)
        g_hash_table_remove(pollers, key);
    else if (poller)
        poller_set(poller, events);
    else
        g_hash_table_insert(pollers, key, poller_new(fd, events, on_socket_ready, key));
    return 0;
}

static int set_timeout(G_GNUC_UNUSED CURLM *handle, long delay, G_GNUC_UNUSED void *data)
{
    if (delay < 0)
        timer_stop(timer);
    else
        timer_start(timer, delay);
    return 0;
}

static void on_refusal(void *transfer)
{
    finish(transfer, CURLE_FAILED_INIT);
}

Transfer *transfer_start(CURL *easy, TransferDone done, void *data)
{
    if (!multi) {
        curl_global_init(CURL_GLOBAL_DEFAULT);
        multi = curl_multi_init();
        timer = timer_new(on_timeout, NULL);
        pollers = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)poller_free);
        curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
        curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, set_timeout);
    }
    Transfer *transfer = g_new(Transfer, 1);
    *transfer = (Transfer){ .easy = easy, .done = done, .data = data };
    curl_easy_setopt(easy, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    if (curl_multi_add_handle(multi, easy) != CURLM_OK) {
        transfer->refusal = timer_new(on_refusal, transfer);
        timer_start(transfer->refusal, 0);
    }
    return transfer;
}

void transfer_cancel(Transfer *transfer)
{
    if (!transfer)
        return;
    curl_multi_remove_handle(multi, transfer->easy);
    timer_free(transfer->refusal);
    g_free(transfer);
}

const char *transfer_header(CURL *easy, const char *name)
{
    struct curl_header *header = NULL;
    CURLHcode found = curl_easy_header(easy, name, 0, CURLH_HEADER | CURLH_TRAILER, -1, &header);
    return found == CURLHE_OK ? header->value : NULL;
}

void transfer_close(void)
{
    if (!multi)
        return;
    curl_multi_cleanup(g_steal_pointer(&multi));
    g_clear_pointer(&pollers, g_hash_table_unref);
    g_clear_pointer(&timer, timer_free);
    curl_global_cleanup();
}
