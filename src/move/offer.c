#include "move/offer.h"

#include "base/fd_passing.h"

#include <sys/mman.h>

/* Each is a message of that one byte, with a descriptor. The bytes come as a file, of any size. */
enum part { PART_SAVED = 's', PART_CLIENT = 'c', PART_BACKEND = 'b' };

/* An objection follows the second. */
enum { ANSWER_TAKEN = 'Y', ANSWER_DECLINED = 'N' };

static bool send_part(int end, uint8_t part, int fd)
{
    return fd_message_send(end, NULL, 0, span_of(&part, 1), span_of(NULL, 0), fd) == 0;
}

bool offer_make(struct span saved, int fd, int backend_fd, int ends[2])
{
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    int file = memfd_create("droverd-client", MFD_CLOEXEC);
    bool is_sent = file >= 0 && write(file, saved.data, saved.size) == (ssize_t)saved.size &&
                   send_part(ends[0], PART_SAVED, file) && send_part(ends[0], PART_CLIENT, fd) &&
                   (backend_fd < 0 || send_part(ends[0], PART_BACKEND, backend_fd));
    if (file >= 0)
        close(file);
    if (!is_sent) {
        close(ends[0]);
        close(ends[1]);
    }
    return is_sent;
}

void offer_withdraw(int end)
{
    shutdown(end, SHUT_RD);
}

enum offer_answer offer_read_answer(int end, char objection[OFFER_OBJECTION_SIZE])
{
    uint8_t answer = 0;
    struct fd_message in = { &answer, objection, 1, OFFER_OBJECTION_SIZE - 1, -1, 0 };
    int error = fd_message_receive(end, &in);
    /* That comes first if the other end was closed with a part unread. */
    if (error == -ECONNRESET)
        error = fd_message_receive(end, &in);
    if (error)
        return error == -EAGAIN ? OFFER_OPEN : OFFER_DROPPED;
    objection[in.body_size] = '\0';
    /* A child that could not set itself up sends what it would send a client. */
    return answer == ANSWER_TAKEN      ? OFFER_TAKEN
           : answer == ANSWER_DECLINED ? OFFER_DECLINED
                                       : OFFER_DROPPED;
}

/* -1 if it is missing, or there is no room for it. */
static int receive_part(int end, uint8_t expected)
{
    uint8_t part = 0;
    struct fd_message in = { .header = &part, .header_size = 1 };
    if (fd_message_receive(end, &in) != 0)
        return -1;
    if (part != expected && in.fd >= 0)
        close(in.fd);
    return part == expected ? in.fd : -1;
}

bool offer_receive(int end, struct buffer *saved, int *fd, int *backend_fd)
{
    int file = receive_part(end, PART_SAVED);
    if (file < 0)
        return false;
    off_t size = lseek(file, 0, SEEK_END);
    bool is_read = size > 0 && buffer_reserve(saved, (size_t)size) &&
                   pread(file, saved->data, (size_t)size, 0) == size;
    saved->end = is_read ? (uint32_t)size : 0;
    close(file);
    *fd = is_read ? receive_part(end, PART_CLIENT) : -1;
    *backend_fd = *fd >= 0 ? receive_part(end, PART_BACKEND) : -1;
    return *fd >= 0;
}

bool offer_answer(int end, const char *objection)
{
    uint8_t answer = objection ? ANSWER_DECLINED : ANSWER_TAKEN;
    return fd_message_send(end, NULL, 0, span_of(&answer, 1),
                           span_of_text(objection ? objection : ""), -1) == 0;
}
