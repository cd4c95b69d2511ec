/* Carries what the library's threads receive over to the loop, in order and in slices. */
#pragma once

#include <zkside/zk.h>

typedef struct Inbox Inbox;

typedef enum {
    MESSAGE_REPLY,
    MESSAGE_WATCH,
    MESSAGE_SESSION,
    MESSAGE_SCOUT,
    MESSAGE_SYNCED,
    MESSAGE_CHROOT,
} MessageKind;

/* One block of memory. */
typedef struct {
    GList link;
    MessageKind kind;
    int code; /* a result, an event type or a state */
    ZkStat stat;
    bool is_public;
    size_t length, name_count;
    char text[]; /* terminated; or `name_count` pointers, then the names */
} Message;

/* `text` may be NULL if `length` is 0. */
Message *message_new(MessageKind kind, int code, const char *text, size_t length);
Message *message_new_names(int code, char *const *names, size_t count);

/* A reference to `storage` keeps the message. */
typedef void (*InboxReader)(const Message *message, GBytes *storage, void *data);

/* Keeps what is posted until inbox_open(). */
Inbox *inbox_new(InboxReader read, void *data);
void inbox_open(Inbox *inbox);
/* The reader, which may be the caller, hears nothing more. */
void inbox_close(Inbox *inbox);
/* After inbox_close(), once no thread can post. Not from inside the reader. */
void inbox_free(Inbox *inbox);

/* Takes `message`. For any thread, with the Inbox as the library hands its context back. */
void inbox_post(const void *context, Message *message);
