#include "inbox.h"

#include <zkside/base/loop.h>

struct Inbox {
    /* Shared with the library's threads. */
    GMutex lock;
    GQueue posted;
    bool announced; /* the loop will look at `posted` without being told again */
    bool closed;    /* written on the loop only */

    GQueue taken;
    Timer *next_slice;
    InboxReader read;
    void *data;
};

static Message *allocate(MessageKind kind, int code, size_t size)
{
    Message *message = g_malloc(sizeof(Message) + size + 1);
    *message = (Message){ .link.data = message, .kind = kind, .code = code };
    message->text[size] = '\0';
    return message;
}

Message *message_new(MessageKind kind, int code, const char *text, size_t length)
{
    Message *message = allocate(kind, code, length);
    message->length = length;
    if (length > 0)
        memcpy(message->text, text, length);
    return message;
}

Message *message_new_names(int code, char *const *names, size_t count)
{
    size_t size = count * sizeof(char *);
    for (size_t i = 0; i < count; i++)
        size += strlen(names[i]) + 1;
    Message *message = allocate(MESSAGE_REPLY, code, size);
    message->name_count = count;
    char **pointers = (char **)message->text;
    char *end = (char *)&pointers[count];
    for (size_t i = 0; i < count; i++) {
        pointers[i] = end;
        end = stpcpy(end, names[i]) + 1;
    }
    return message;
}

static Message *take(Inbox *inbox)
{
    if (!inbox->taken.head) {
        g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inbox->lock);
        inbox->taken = inbox->posted;
        g_queue_init(&inbox->posted);
        inbox->announced = inbox->taken.head != NULL;
    }
    GList *link = g_queue_pop_head_link(&inbox->taken);
    return link ? link->data : NULL;
}

static void deliver_slice(void *data)
{
    Inbox *inbox = data;
    int64_t end = loop_slice_end();
    for (Message *message; !inbox->closed && (message = take(inbox));) {
        /* Made here, where the leak checker sees it: it overlooks the library's threads. */
        g_autoptr(GBytes) storage = g_bytes_new_take(message, sizeof *message);
        inbox->read(message, storage, inbox->data);
        if (!inbox->closed && loop_slice_is_over(end)) {
            timer_start(inbox->next_slice, 0);
            break;
        }
    }
}

static void discard(GQueue *messages)
{
    for (GList *link; (link = g_queue_pop_head_link(messages));)
        g_free(link->data);
}

static void clear(void *data)
{
    Inbox *inbox = data;
    discard(&inbox->posted);
    discard(&inbox->taken);
    g_mutex_clear(&inbox->lock);
}

static void deliver_posted(void *inbox)
{
    deliver_slice(inbox);
    g_atomic_rc_box_release_full(inbox, clear);
}

void inbox_post(const void *context, Message *message)
{
    Inbox *inbox = (Inbox *)context;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inbox->lock);
    if (inbox->closed) {
        g_free(message);
        return;
    }
    g_queue_push_tail_link(&inbox->posted, &message->link);
    if (inbox->announced)
        return;
    inbox->announced = true;
    Inbox *reference = g_atomic_rc_box_acquire(inbox);
    /* First, or the loop would wake only to wait for the lock. */
    g_clear_pointer(&locker, g_mutex_locker_free);
    loop_post(deliver_posted, reference);
}

Inbox *inbox_new(InboxReader read, void *data)
{
    Inbox *inbox = g_atomic_rc_box_new0(Inbox);
    g_mutex_init(&inbox->lock);
    inbox->announced = true; /* by inbox_open() */
    inbox->next_slice = timer_new(deliver_slice, inbox);
    inbox->read = read;
    inbox->data = data;
    return inbox;
}

void inbox_open(Inbox *inbox)
{
    deliver_slice(inbox);
}

void inbox_close(Inbox *inbox)
{
    g_mutex_lock(&inbox->lock);
    inbox->closed = true;
    g_mutex_unlock(&inbox->lock);
    timer_free(inbox->next_slice);
}

void inbox_free(Inbox *inbox)
{
    g_atomic_rc_box_release_full(inbox, clear);
}
