/*
 * mailbox.h - messages between the daemon's processes, each with at most one descriptor.
 * A mailbox is a datagram socket with a random abstract name, so it leaves no file and works
 * across an upgrade. Any local user can write to such a name: what others send is dropped.
 * A full mailbox loses messages, so a sender either tries again or can do without.
 */
#pragma once

#include "io/loop.h"

enum ipc_kind {
    IPC_CANCEL,      /* a cancel key; the descriptor is closed when the cancel is dealt with */
    IPC_KILL,        /* a client's id */
    IPC_OFFER,       /* somebody waits in that pool, so transfer its idle backends */
    IPC_BACKEND,     /* a backend that is being transferred */
    IPC_REVIEW,      /* something in shared memory has changed: look at it all */
    IPC_REVIEW_POOL, /* look at that pool alone */
    IPC_CHECK_NODES, /* to the monitor: a connection has failed in the cluster with that id */
    IPC_LOOK_UP,   /* to the monitor: a user's name, the sender's index, and whether it is urgent */
    IPC_LOOKED_UP, /* the hash of a user's name */
    IPC_VACATE,    /* that pool's database is to be left unused; to the monitor, the name's hash */
    IPC_READ_INDEX,   /* to the monitor: a read waits for the standby at that address */
    IPC_STANDBY_NEWS, /* from the monitor: a wait for a standby may be over */
    /* Between releases (move/generations.h), so these numbers and struct ipc_message never change.
     */
    IPC_TO_OLD_MONITOR = 1000, /* the sender's mailbox, and what is paused */
    IPC_TO_NEW_MONITOR = 1001, /* the backends that are open */
    IPC_CANCEL_OLD = 1002,     /* to the old monitor: as IPC_CANCEL, without the index */
};

enum { IPC_MAX_BODY_SIZE = 160 * 1024 };

struct ipc_message {
    uint32_t kind;
    int32_t index; /* of the shared record that it is about */
    uint64_t subject;
};

/* The receiver owns `fd`, which is -1 for all but cancels and IPC_BACKEND. */
typedef void ipc_handler(void *context, const struct ipc_message *message, struct span body,
                         int fd);

struct mailbox {
    uint64_t name;
    int fd;
    struct event *readable;
    uint8_t *scratch;
    ipc_handler *handler;
    void *context;
};

/* Returns 0 or an errno. Close it in either case. */
int mailbox_open(struct mailbox *mailbox, struct event_base *base, ipc_handler *handler,
                 void *context);
void mailbox_close(struct mailbox *mailbox);
bool mailbox_is_empty(const struct mailbox *mailbox);

/* Sends a copy of `fd` too, unless it is -1. False if that mailbox is full or gone. */
bool mailbox_post(const struct mailbox *from, uint64_t to, struct ipc_message message,
                  struct span body, int fd);

/*
 * A channel is tied to the socket that had the name when the channel was opened, so nothing sent
 * over it can reach a stranger who takes the name of a dead process. Returns a descriptor, or -1.
 */
int mailbox_open_channel(uint64_t to);
bool mailbox_send(int channel, struct ipc_message message, struct span body, int fd);
