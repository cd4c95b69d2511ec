/* All streams share one edge-triggered epoll set, which the loop watches as a single descriptor.
 * That costs one epoll_ctl() in a connection's life, and lets the streams as a whole yield to
 * checks and leases however busy they are.
 *
 * A stream with anything to do is in the queue `runnable`. Running it reads at most once and then
 * sends what has gathered. A write puts its stream at the end of the queue, so everything that one
 * round of reads produces for a socket leaves in one system call. */
#include <zkside/base/stream.h>
#include <zkside/base/tls.h>

#include <errno.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define SHORT_READ_BYTES 4096
#define FULL_BYTES (64 * 1024)
/* A write of this size goes straight to the kernel, which saves copying it. */
#define DIRECT_BYTES (16 * 1024)
/* Each stalled peer strands up to one read. Once they hold this much in all, reads are short. */
#define CROWDED_BYTES ((size_t)16 * 1024 * 1024)
#define EVENTS_PER_POLL 128
#define RUNS_PER_CLOCK_READING 16
#define TURN_US 500
#define MAX_SPARE_BUFFERS 128
#define SPARE_BUFFER_BYTES 2048

struct Stream {
    const StreamHandlers *handlers;
    void *data;
    GList link; /* in `runnable` while `link.data` is set */
    SSL *tls;
    char *tls_failure; /* found, though perhaps not yet reported; or NULL */
    GString *input;    /* offered and not taken; or NULL */
    GString *output;   /* or NULL */
    size_t sent;       /* of `output` */
    size_t stranded;   /* what it adds to `stranded_total` */
    int fd;
    uint32_t serial;
    int error;
    bool accepted : 1, connecting : 1, paused : 1, freed : 1, reads_short : 1;
    /* What epoll has said, and no system call has yet taken back. */
    bool readable : 1, blocked : 1, hung_up : 1, broken : 1;
    /* What is left to do. */
    bool must_offer : 1, must_flush : 1, must_shut_down : 1, woken : 1;
    /* What the handlers have been told. */
    bool ended : 1, failed : 1;
};

static int epoll_fd = -1;
static int splice_pipe[2]; /* empty between two calls of stream_splice() */
static Poller *poller;
static Timer *runner;
static GPtrArray *by_fd;
static size_t stream_count;
static GQueue runnable;
static Stream *running;
static bool in_turn;
static bool closing; /* when the last stream has gone */
static size_t stranded_total;
static GString *spare_buffers[MAX_SPARE_BUFFERS];
static size_t spare_count;

static void schedule(Stream *stream)
{
    if (stream->link.data || stream->freed)
        return;
    stream->link.data = stream;
    g_queue_push_tail_link(&runnable, &stream->link);
    if (!in_turn)
        timer_ensure(runner, 0);
}

static void drop_output(Stream *stream)
{
    GString *output = g_steal_pointer(&stream->output);
    stream->sent = 0;
    if (output && output->allocated_len <= SPARE_BUFFER_BYTES && spare_count < MAX_SPARE_BUFFERS)
        spare_buffers[spare_count++] = g_string_truncate(output, 0);
    else if (output)
        g_string_free(output, true);
}

static void drop_input(Stream *stream)
{
    if (stream->input)
        g_string_free(g_steal_pointer(&stream->input), true);
}

static void fail(Stream *stream, int error, const char *reason)
{
    stream->error = error;
    stream->failed = stream->broken = true;
    drop_output(stream);
    stream->handlers->failed(reason, stream->data);
}

/* Keeps what a failed TLS call has left in errno and in OpenSSL, for fail_with_tls_error(). */
static void note_tls_error(Stream *stream)
{
    int error = errno ?: ECONNRESET;
    char *reason = tls_explain_failure(stream->tls);
    stream->error = reason ? 0 : error;
    stream->tls_failure = reason ?: g_strdup(g_strerror(error));
}

static void fail_with_tls_error(Stream *stream)
{
    fail(stream, stream->error, stream->tls_failure);
}

/* Whether a TLS call that returned `result` only has to wait for the socket. */
static bool tls_must_wait(const Stream *stream, int result)
{
    int error = SSL_get_error(stream->tls, result);
    return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
}

static void fail_with_socket_error(Stream *stream)
{
    int error = stream->error;
    if (!error)
        getsockopt(stream->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof error });
    fail(stream, error ?: ECONNRESET, g_strerror(error ?: ECONNRESET));
}

static void continue_connecting(Stream *stream)
{
    if (stream->broken && (!stream->tls || SSL_in_before(stream->tls))) {
        fail_with_socket_error(stream);
        return;
    }
    if (stream->blocked)
        return;
    if (stream->tls) {
        errno = 0;
        ERR_clear_error();
        int result = SSL_connect(stream->tls);
        if (result != 1) {
            if (!tls_must_wait(stream, result)) {
                note_tls_error(stream);
                fail_with_tls_error(stream);
            }
            return;
        }
    }
    stream->connecting = false;
    /* The handshake may have read ahead. */
    stream->readable = stream->readable || (stream->tls && SSL_has_pending(stream->tls));
    schedule(stream);
    stream->handlers->writable(stream->data);
}

/* Returns how many bytes the handlers have taken. */
static size_t offer(Stream *stream, const char *bytes, size_t length)
{
    size_t done = 0, taken = 1;
    while (done < length && taken > 0 && !stream->paused && !stream->freed) {
        taken = stream->handlers->received(bytes + done, length - done, stream->data);
        done += taken;
    }
    return done;
}

static void offer_input(Stream *stream)
{
    stream->must_offer = false;
    size_t taken = offer(stream, stream->input->str, stream->input->len);
    if (taken == stream->input->len)
        drop_input(stream);
    else
        g_string_erase(stream->input, 0, (gssize)taken);
}

/* SSL_read() returns one record, and a peer may send each small message in its own. So this takes
 * all that OpenSSL has read ahead. An end or a failure among them is left for the next call. */
static ssize_t receive_tls(Stream *stream, char *buffer, size_t size)
{
    size_t length = 0;
    while (!stream->tls_failure && length < size && (length == 0 || SSL_has_pending(stream->tls))) {
        errno = 0;
        ERR_clear_error();
        int result = SSL_read(stream->tls, buffer + length, (int)(size - length));
        if (result > 0) {
            length += (size_t)result;
        } else if (SSL_get_error(stream->tls, result) == SSL_ERROR_ZERO_RETURN) {
            return (ssize_t)length;
        } else if (tls_must_wait(stream, result)) {
            stream->readable = false;
            break;
        } else {
            note_tls_error(stream);
        }
    }
    if (length == 0 && stream->tls_failure)
        fail_with_tls_error(stream);
    return length > 0 ? (ssize_t)length : -1;
}

/* As recv(), but a failure has been reported when it returns -1. */
static ssize_t receive(Stream *stream, char *buffer, size_t size)
{
    if (stream->tls)
        return receive_tls(stream, buffer, size);
    ssize_t length = recv(stream->fd, buffer, size, 0);
    /* A short read has emptied the socket, but an end that came with it brings no new event. */
    stream->readable = length == (ssize_t)size || (length > 0 && stream->hung_up);
    if (length < 0 && errno != EAGAIN)
        fail(stream, errno, g_strerror(errno));
    return length;
}

static void read_once(Stream *stream)
{
    static char buffer[STREAM_READ_BYTES];
    bool is_short = stream->reads_short || stranded_total >= CROWDED_BYTES;
    ssize_t length = receive(stream, buffer, is_short ? SHORT_READ_BYTES : sizeof buffer);
    if (length == 0 && stream->error && stream->error != EPIPE) {
        /* A write has used the error up, so a reset reads like an orderly end. */
        fail_with_socket_error(stream);
    } else if (length == 0) {
        stream->ended = true;
        stream->handlers->ended(stream->data);
    } else if (length > 0 && stream->input) {
        g_string_append_len(stream->input, buffer, length);
        offer_input(stream);
    } else if (length > 0) {
        size_t taken = offer(stream, buffer, (size_t)length);
        if (taken < (size_t)length && !stream->freed)
            stream->input = g_string_new_len(buffer + taken, length - (gssize)taken);
    }
}

static void break_on_write(Stream *stream, int error)
{
    stream->error = error;
    stream->broken = stream->readable = stream->hung_up = true;
    drop_output(stream);
    schedule(stream);
}

/* Sends the output and then `more`, as far as the kernel takes them. Returns how much of `more`. */
static size_t send_plain(Stream *stream, const void *more, size_t length, int flags)
{
    size_t gathered = stream->output ? stream->output->len - stream->sent : 0;
    struct iovec parts[] = { { gathered ? stream->output->str + stream->sent : NULL, gathered },
                             { (void *)more, length } };
    ssize_t result =
        length ? sendmsg(stream->fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 },
                         MSG_NOSIGNAL)
               : send(stream->fd, parts[0].iov_base, gathered, MSG_NOSIGNAL | flags);
    if (result < 0 && errno != EAGAIN) {
        break_on_write(stream, errno);
        return length;
    }
    size_t sent = (size_t)MAX(result, 0);
    stream->blocked = sent < gathered + length;
    stream->sent += MIN(sent, gathered);
    if (sent < gathered)
        return 0;
    drop_output(stream);
    return sent - gathered;
}

static void send_tls(Stream *stream)
{
    while (stream->sent < stream->output->len) {
        size_t sent = 0;
        ERR_clear_error();
        int result = SSL_write_ex(stream->tls, stream->output->str + stream->sent,
                                  stream->output->len - stream->sent, &sent);
        if (result != 1) {
            if (tls_must_wait(stream, result))
                stream->blocked = true;
            else
                break_on_write(stream, errno ?: EPIPE);
            return;
        }
        stream->sent += sent;
    }
    drop_output(stream);
}

static void flush(Stream *stream)
{
    /* The last bytes wait for the shutdown that follows, and then leave in one packet with it. */
    int flags = stream->must_shut_down ? MSG_MORE : 0;
    if (stream->broken)
        drop_output(stream);
    else if (!stream->blocked && stream->output && stream->tls)
        send_tls(stream);
    else if (!stream->blocked && stream->output)
        send_plain(stream, NULL, 0, flags);
    if (stream->output) {
        g_string_erase(stream->output, 0, (gssize)stream->sent);
        stream->sent = 0;
        return;
    }
    stream->must_flush = false;
    if (stream->must_shut_down && !stream->broken) {
        stream->must_shut_down = false;
        if (stream->tls)
            SSL_shutdown(stream->tls);
        shutdown(stream->fd, SHUT_WR);
    }
    stream->handlers->writable(stream->data);
}

static bool is_live(const Stream *stream)
{
    return !stream->freed && !stream->failed;
}

static bool can_read(const Stream *stream)
{
    return stream->readable && !stream->paused && !stream->ended && is_live(stream);
}

static bool can_offer(const Stream *stream)
{
    return stream->must_offer && stream->input && !stream->paused && is_live(stream);
}

static void run(Stream *stream)
{
    if (stream->failed)
        return;
    if (stream->connecting) {
        continue_connecting(stream);
        return;
    }
    if (stream->broken && (stream->ended || (stream->accepted && stream->paused))) {
        fail_with_socket_error(stream);
        return;
    }
    if (can_offer(stream))
        offer_input(stream);
    else if (can_read(stream))
        read_once(stream);
    if (stream->woken && is_live(stream)) {
        stream->woken = false;
        stream->handlers->writable(stream->data);
    }
    if (stream->must_flush && is_live(stream))
        flush(stream);
    if (can_offer(stream) || can_read(stream) ||
        (stream->broken && stream->ended && is_live(stream)))
        schedule(stream);
}

/* Between two runs, what a stream holds can only wait for its peer or for its handlers. */
static void count_stranded(Stream *stream)
{
    stranded_total -= stream->stranded;
    stream->stranded =
        (stream->input ? stream->input->len : 0) + (stream->output ? stream->output->len : 0);
    stranded_total += stream->stranded;
}

static void destroy(Stream *stream)
{
    stranded_total -= stream->stranded;
    drop_input(stream);
    g_free(stream->tls_failure);
    g_free(stream);
    if (--stream_count > 0)
        return;
    while (spare_count > 0)
        g_string_free(spare_buffers[--spare_count], true);
    if (closing)
        streams_close();
}

static void run_turn(G_GNUC_UNUSED void *data)
{
    in_turn = true;
    int64_t end = loop_now_us() + TURN_US;
    for (unsigned runs = 1; runnable.head; runs++) {
        running = runnable.head->data;
        g_queue_pop_head_link(&runnable)->data = NULL;
        run(running);
        if (running->freed)
            destroy(running);
        else
            count_stranded(running);
        running = NULL;
        if (runs % RUNS_PER_CLOCK_READING == 0 && loop_now_us() >= end)
            break;
    }
    in_turn = false;
    if (runnable.head)
        timer_ensure(runner, 0);
}

static void on_events(G_GNUC_UNUSED unsigned ready, G_GNUC_UNUSED void *data)
{
    struct epoll_event events[EVENTS_PER_POLL];
    int count = epoll_wait(epoll_fd, events, EVENTS_PER_POLL, 0);
    in_turn = true;
    for (int i = 0; i < count; i++) {
        /* A child between fork and exec can keep a closed socket in the set, hence the serial. */
        Stream *stream = by_fd->pdata[(uint32_t)events[i].data.u64];
        if (!stream || stream->serial != events[i].data.u64 >> 32)
            continue;
        uint32_t what = events[i].events;
        if (what & (EPOLLIN | EPOLLRDHUP | EPOLLHUP | EPOLLERR))
            stream->readable = true;
        if (what & (EPOLLRDHUP | EPOLLHUP | EPOLLERR))
            stream->hung_up = true;
        if (what & EPOLLOUT)
            stream->blocked = false;
        if (what & EPOLLERR)
            stream->broken = true;
        schedule(stream);
    }
    run_turn(NULL);
}

void streams_open(void)
{
    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (epoll_fd < 0 || pipe2(splice_pipe, O_CLOEXEC | O_NONBLOCK) < 0)
        g_error("cannot make an epoll set and a pipe: %s", g_strerror(errno));
    /* A pipe counts pieces of up to a page, and they are not always full. */
    fcntl(splice_pipe[1], F_SETPIPE_SZ, 2 * STREAM_READ_BYTES);
    poller = poller_new(epoll_fd, POLLER_READ, on_events, NULL);
    runner = timer_new(run_turn, NULL);
    by_fd = g_ptr_array_new();
}

size_t streams_count(void)
{
    return stream_count;
}

void streams_close(void)
{
    closing = stream_count > 0;
    if (closing)
        return;
    g_clear_pointer(&by_fd, g_ptr_array_unref);
    g_clear_pointer(&runner, timer_free);
    g_clear_pointer(&poller, poller_free);
    close(epoll_fd);
    close(splice_pipe[0]);
    close(splice_pipe[1]);
}

static Stream *stream_new(int fd)
{
    static uint32_t serial;
    Stream *stream = g_new(Stream, 1);
    *stream = (Stream){ .fd = fd, .serial = ++serial };
    stream_count++;
    if ((unsigned)fd >= by_fd->len)
        g_ptr_array_set_size(by_fd, fd + 1);
    by_fd->pdata[fd] = stream;
    struct epoll_event event = { .events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
                                 .data.u64 = (uint64_t)serial << 32 | (uint32_t)fd };
    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0)
        break_on_write(stream, errno);
    return stream;
}

Stream *stream_new_accepted(int fd)
{
    Stream *stream = stream_new(fd);
    stream->accepted = true;
    return stream;
}

Stream *stream_new_connecting(int fd)
{
    Stream *stream = stream_new(fd);
    stream->connecting = stream->blocked = true;
    return stream;
}

void stream_use_tls(Stream *stream, SSL *tls)
{
    stream->tls = tls;
    SSL_set_fd(tls, stream->fd);
    SSL_set_read_ahead(tls, true);
    SSL_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                          SSL_MODE_RELEASE_BUFFERS);
    /* Many servers close without a last alert, and the protocols on top frame their messages. */
    SSL_set_options(tls, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION);
}

void stream_set_handlers(Stream *stream, const StreamHandlers *handlers, void *data)
{
    stream->handlers = handlers;
    stream->data = data;
    /* The new owner has seen neither what is waiting nor the end. */
    if (stream->ended)
        stream->readable = true;
    stream->ended = false;
    stream->paused = true;
    stream_pause(stream, false);
}

void stream_free(Stream *stream)
{
    if (!stream)
        return;
    if (stream->link.data)
        g_queue_unlink(&runnable, &stream->link);
    by_fd->pdata[stream->fd] = NULL;
    SSL_free(stream->tls);
    close(stream->fd);
    drop_output(stream);
    stream->freed = true;
    if (stream != running)
        destroy(stream);
}

void stream_reset(Stream *stream)
{
    setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
               sizeof(struct linger));
    stream_free(stream);
}

static void request_flush(Stream *stream)
{
    stream->must_flush = true;
    schedule(stream);
}

GString *stream_output(Stream *stream)
{
    request_flush(stream);
    if (!stream->output)
        stream->output = spare_count ? spare_buffers[--spare_count] : g_string_sized_new(1000);
    return stream->output;
}

void stream_write(Stream *stream, const void *bytes, size_t length)
{
    size_t sent = 0;
    if (length >= DIRECT_BYTES && !stream->tls && !stream->blocked && !stream->broken) {
        request_flush(stream);
        sent = send_plain(stream, bytes, length, 0);
    }
    if (sent < length)
        g_string_append_len(stream_output(stream), (const char *)bytes + sent,
                            (gssize)(length - sent));
}

bool stream_can_splice(const Stream *stream)
{
    return !stream->tls;
}

void stream_shorten_reads(Stream *stream, bool shorten)
{
    stream->reads_short = shorten;
}

size_t stream_splice(Stream *from, Stream *to, size_t length)
{
    if (!can_read(from) || to->tls || to->blocked || to->broken || stranded_total >= CROWDED_BYTES)
        return 0;
    ssize_t moved = splice(from->fd, NULL, splice_pipe[1], NULL, length, 0);
    if (moved < 0 && errno != EAGAIN)
        from->error = errno; /* for the next read to report */
    if (moved <= 0)
        return 0;

    request_flush(to);
    if (to->output)
        send_plain(to, NULL, 0, MSG_MORE);
    ssize_t sent = to->output ? 0 : splice(splice_pipe[0], NULL, to->fd, NULL, (size_t)moved, 0);
    /* The pipe is shared, so what the socket has not taken waits like any other output. */
    size_t rest = (size_t)(moved - MAX(sent, 0));
    if (rest > 0) {
        GString *output = stream_output(to);
        g_string_set_size(output, output->len + rest);
        if (read(splice_pipe[0], output->str + output->len - rest, rest) != (ssize_t)rest)
            g_error("the pipe has lost what was spliced into it");
    }
    return (size_t)moved;
}

void stream_shutdown(Stream *stream)
{
    stream->must_shut_down = true;
    request_flush(stream);
}

bool stream_has_unsent(const Stream *stream)
{
    return stream->must_flush;
}

bool stream_is_full(const Stream *stream)
{
    return stream->output && (stream->blocked || stream->output->len - stream->sent >= FULL_BYTES);
}

void stream_wake(Stream *stream)
{
    stream->woken = true;
    schedule(stream);
}

void stream_pause(Stream *stream, bool paused)
{
    if (stream->paused == paused)
        return;
    stream->paused = paused;
    stream->must_offer = true;
    if (stream->broken || (!paused && (stream->input || stream->readable)))
        schedule(stream);
}

bool stream_has_news(const Stream *stream, bool check)
{
    if (!check && !stream->readable)
        return false;
    return (stream->tls && SSL_has_pending(stream->tls)) ||
           recv(stream->fd, &(char){ 0 }, 1, MSG_PEEK) >= 0 || errno != EAGAIN;
}

bool stream_is_open(const Stream *stream)
{
    return !stream->hung_up && !stream->broken && !stream->ended;
}

int stream_error(const Stream *stream)
{
    return stream->error;
}
