#include "ipc/mailbox.h"

#include "base/fd_passing.h"
#include "wire/crypto.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { MESSAGES_PER_TURN = 64 };

static socklen_t address_of(uint64_t name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    int size =
        snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "droverd/%016" PRIx64, name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)size);
}

static bool receive(struct mailbox *mailbox)
{
    struct ipc_message message;
    struct fd_message in = { .header = &message,
                             .header_size = sizeof message,
                             .body = mailbox->scratch,
                             .body_size = IPC_MAX_BODY_SIZE };
    int error = fd_message_receive(mailbox->fd, &in);
    if (!error && in.sender == getuid())
        mailbox->handler(mailbox->context, &message, span_of(in.body, in.body_size), in.fd);
    else if (!error && in.fd >= 0)
        close(in.fd);
    return !error || error == -EBADMSG;
}

bool mailbox_is_empty(const struct mailbox *mailbox)
{
    return poll(&(struct pollfd){ .fd = mailbox->fd, .events = POLLIN }, 1, 0) == 0;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    for (int count = 0; count < MESSAGES_PER_TURN && receive(context); count++)
        continue;
}

int mailbox_open(struct mailbox *mailbox, struct event_base *base, ipc_handler *handler,
                 void *context)
{
    *mailbox = (struct mailbox){ .fd = -1, .handler = handler, .context = context };
    mailbox->scratch = malloc(IPC_MAX_BODY_SIZE);
    if (!mailbox->scratch || !crypto_random(&mailbox->name, sizeof mailbox->name))
        return ENOMEM;
    mailbox->name |= 1; /* 0 means "none" */
    struct sockaddr_un address;
    socklen_t size = address_of(mailbox->name, &address);
    int on = 1;
    mailbox->fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (mailbox->fd < 0 || setsockopt(mailbox->fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
        bind(mailbox->fd, (struct sockaddr *)&address, size) != 0)
        return errno;
    mailbox->readable = event_new(base, mailbox->fd, EV_READ | EV_PERSIST, on_readable, mailbox);
    return mailbox->readable && event_add(mailbox->readable, NULL) == 0 ? 0 : ENOMEM;
}

void mailbox_close(struct mailbox *mailbox)
{
    loop_drop_event(&mailbox->readable);
    if (mailbox->fd >= 0)
        close(mailbox->fd);
    free(mailbox->scratch);
    *mailbox = (struct mailbox){ .fd = -1 };
}

bool mailbox_post(const struct mailbox *from, uint64_t to, struct ipc_message message,
                  struct span body, int fd)
{
    struct sockaddr_un address;
    socklen_t size = address_of(to, &address);
    return to != 0 && fd_message_send(from->fd, &address, size, span_of(&message, sizeof message),
                                      body, fd) == 0;
}

int mailbox_open_channel(uint64_t to)
{
    struct sockaddr_un address;
    socklen_t size = address_of(to, &address);
    int channel = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (channel >= 0 && connect(channel, (struct sockaddr *)&address, size) != 0) {
        close(channel);
        return -1;
    }
    return channel;
}

bool mailbox_send(int channel, struct ipc_message message, struct span body, int fd)
{
    return fd_message_send(channel, NULL, 0, span_of(&message, sizeof message), body, fd) == 0;
}
