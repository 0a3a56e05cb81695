#include "io/ring.h"

#include "base/log.h"
#include "io/stream.h"

#include <errno.h>
#include <liburing.h>
#include <stdlib.h>

/* A larger write is worth a call of its own, and may have to tell its stream's feeder. */
enum { RING_ENTRIES = 256, LARGEST_WRITE = 16 * 1024 };

struct ring {
    struct io_uring queue;
    bool is_broken;
};

struct ring *ring_new(void)
{
    struct ring *ring = calloc(1, sizeof *ring);
    if (!ring)
        return NULL;
    /* The flags need Linux 6.1, by when a send with MSG_DONTWAIT surely ends at once. */
    int error = io_uring_queue_init(RING_ENTRIES, &ring->queue,
                                    IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
                                        IORING_SETUP_SUBMIT_ALL);
    if (error == 0)
        return ring;
    free(ring);
    errno = -error;
    return NULL;
}

void ring_free(struct ring *ring)
{
    if (ring)
        io_uring_queue_exit(&ring->queue);
    free(ring);
}

static bool suits(const struct stream *stream)
{
    size_t size = buffer_size(&stream->out);
    return size > 0 && size <= LARGEST_WRITE && stream_is_open(stream) && !stream->tls &&
           !stream->connecting && !stream->unheard && !stream->out.failed && !stream->filter;
}

static void submit(struct ring *ring, unsigned count)
{
    int submitted = io_uring_submit_and_wait(&ring->queue, count);
    /* What it has not taken points into buffers that are about to change: never call it again. */
    if (submitted != (int)count) {
        ring->is_broken = true;
        log_message(LEVEL_WARNING, "io_uring failed, and is not used any more: %s",
                    strerror(submitted < 0 ? -submitted : EAGAIN));
    }
    struct io_uring_cqe *done;
    for (int i = 0; i < submitted; i++) {
        while (io_uring_wait_cqe(&ring->queue, &done) != 0)
            continue;
        struct stream *stream = io_uring_cqe_get_data(done);
        if (done->res > 0)
            buffer_consume(&stream->out, (size_t)done->res);
        io_uring_cqe_seen(&ring->queue, done);
    }
}

void ring_write(struct ring *ring, struct list *dirty)
{
    unsigned count = 0;
    if (ring->is_broken || dirty->next == dirty->prev)
        return;
    list_for_each (link, dirty) {
        struct stream *stream = container_of(link, struct stream, dirty_link);
        if (!suits(stream))
            continue;
        struct span bytes = buffer_span(&stream->out);
        struct io_uring_sqe *send = io_uring_get_sqe(&ring->queue);
        io_uring_prep_send(send, stream->fd, bytes.data, bytes.size, MSG_NOSIGNAL | MSG_DONTWAIT);
        io_uring_sqe_set_data(send, stream);
        if (++count == RING_ENTRIES)
            break;
    }
    if (count)
        submit(ring, count);
}
