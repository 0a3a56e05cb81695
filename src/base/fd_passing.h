/* fd_passing.h - a header, a body and perhaps a descriptor, as one message on a Unix socket. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/span.h"

/* The receiver fills in the buffers. body_size goes in as the room, and comes out as the size. */
struct fd_message {
    void *header, *body;
    size_t header_size, body_size;
    int fd;       /* the receiver's to close; -1 if none came, or there was no room for it */
    uid_t sender; /* (uid_t)-1 unless the socket has SO_PASSCRED */
};

union fd_control {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(struct ucred))];
};

/* `to` is NULL on a connected socket. `fd` may be -1, and stays open. Returns 0 or -errno. */
static inline int fd_message_send(int channel, const void *to, socklen_t to_size,
                                  struct span header, struct span body, int fd)
{
    struct iovec parts[] = { { (void *)header.data, header.size },
                             { (void *)body.data, body.size } };
    struct msghdr message = {
        .msg_name = (void *)to, .msg_namelen = to_size, .msg_iov = parts, .msg_iovlen = 2
    };
    union fd_control control = { .space = { 0 } };
    if (fd >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof fd);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.space + CMSG_LEN(0), &fd, sizeof fd);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(sizeof fd);
    }
    return sendmsg(channel, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* Keeps the first descriptor and closes any others. */
static inline void fd_message_read_control(struct fd_message *out, const struct cmsghdr *control)
{
    if (control->cmsg_type == SCM_CREDENTIALS)
        memcpy(&out->sender, CMSG_DATA(control) + offsetof(struct ucred, uid), sizeof out->sender);
    size_t size = control->cmsg_type == SCM_RIGHTS ? control->cmsg_len - CMSG_LEN(0) : 0;
    for (size_t at = 0; at + sizeof(int) <= size; at += sizeof(int)) {
        int fd;
        memcpy(&fd, CMSG_DATA(control) + at, sizeof fd);
        if (out->fd < 0)
            out->fd = fd;
        else
            close(fd);
    }
}

/* Returns 0 or -errno. A message that is too short or too long is dropped, with -EBADMSG. */
static inline int fd_message_receive(int channel, struct fd_message *out)
{
    struct iovec parts[] = { { out->header, out->header_size }, { out->body, out->body_size } };
    union fd_control control;
    struct msghdr message = {
        .msg_iov = parts, .msg_iovlen = 2, .msg_control = &control, .msg_controllen = sizeof control
    };
    out->fd = -1;
    out->sender = (uid_t)-1;
    ssize_t size = recvmsg(channel, &message, MSG_CMSG_CLOEXEC);
    if (size < 0)
        return -errno;
    for (struct cmsghdr *at = CMSG_FIRSTHDR(&message); at; at = CMSG_NXTHDR(&message, at))
        fd_message_read_control(out, at);
    if ((size_t)size < out->header_size || message.msg_flags & MSG_TRUNC) {
        if (out->fd >= 0)
            close(out->fd);
        return -EBADMSG;
    }
    out->body_size = (size_t)size - out->header_size;
    return 0;
}
