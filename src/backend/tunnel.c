#include "backend/tunnel.h"

#include "backend/linger.h"
#include "base/clock.h"

#include <unistd.h>

/* How often a tunnel that is ending looks whether it still has anything to deliver. */
#define REVIEW_US (50 * US_PER_MS)

struct side {
    struct stream stream;
    struct tunnel *tunnel;
    struct side *other;
};

struct tunnel {
    struct process *process;
    struct side secure, plain;
    /* If it is a backend's: its record, and what tells it from a later one with that record. */
    int32_t slot;
    uint64_t backend_key;
    struct event *timer; /* once a side has ended */
    int64_t deadline;
    struct list link;
};

static struct side *side_of(struct stream *stream)
{
    return container_of(stream, struct side, stream);
}

static void close_tunnel(struct tunnel *tunnel)
{
    stream_close(&tunnel->secure.stream);
    stream_close(&tunnel->plain.stream);
    loop_drop_event(&tunnel->timer);
    list_remove(&tunnel->link);
    tunnel->process->tunnel_count--;
    loop_bury(&tunnel->process->loop, tunnel);
    process_release(tunnel->process);
}

static size_t on_input(struct stream *stream, struct span input)
{
    struct stream *other = &side_of(stream)->other->stream;
    if (stream_is_congested(other) && !stream->at_end)
        return 0;
    buffer_append_span(stream_output(other), input);
    return input.size;
}

static bool is_done(const struct side *side)
{
    return side->stream.at_end && buffer_size(&side->stream.out) == 0;
}

static void on_drained(struct stream *stream)
{
    struct side *side = side_of(stream);
    if (is_done(side) && is_done(side->other))
        close_tunnel(side->tunnel);
    else
        stream_resume(&side->other->stream);
}

/* An idle client does not hang up when its session is ended, and a stop must not wait for that. */
static bool has_said_all(struct tunnel *tunnel)
{
    const struct stream *plain = &tunnel->plain.stream;
    return plain->handler->is_heard_out && plain->at_end &&
           !stream_has_unsent(&tunnel->secure.stream);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct tunnel *tunnel = context;
    struct process *process = tunnel->process;
    if (clock_now_us() >= tunnel->deadline || (process->draining && has_said_all(tunnel)) ||
        !loop_set_timer(&process->loop, &tunnel->timer, REVIEW_US, on_timer, tunnel))
        close_tunnel(tunnel);
}

static void on_ended(struct stream *stream, const char *error)
{
    struct side *side = side_of(stream);
    struct tunnel *tunnel = side->tunnel;
    tunnel->deadline = clock_now_us() + LINGER_US;
    if ((error && !stream->handler->is_heard_out) || stream->peer_is_dead ||
        (is_done(side) && is_done(side->other)) ||
        !loop_set_timer(&tunnel->process->loop, &tunnel->timer, REVIEW_US, on_timer, tunnel))
        close_tunnel(tunnel);
    else
        stream_finish(&side->other->stream);
}

/* What the server has said is passed on even if its side fails. */
static void init_side(struct tunnel *tunnel, struct side *side, struct side *other, bool to_server)
{
    static const struct stream_handler client = { .input = on_input,
                                                  .ended = on_ended,
                                                  .drained = on_drained };
    static const struct stream_handler server = {
        .input = on_input, .ended = on_ended, .drained = on_drained, .is_heard_out = true
    };
    stream_init(&side->stream, &tunnel->process->loop, to_server ? &server : &client);
    side->tunnel = tunnel;
    side->other = other;
}

static int open_tunnel(struct process *process, struct stream *secure, bool to_server,
                       const struct backend *backend)
{
    int ends[2];
    struct tunnel *tunnel = calloc(1, sizeof *tunnel);
    if (!tunnel || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0) {
        free(tunnel);
        return -1;
    }
    tunnel->process = process;
    tunnel->slot = backend ? backend->slot : -1;
    tunnel->backend_key = backend ? backend->login.cancel_key : 0;
    init_side(tunnel, &tunnel->secure, &tunnel->plain, to_server);
    init_side(tunnel, &tunnel->plain, &tunnel->secure, !to_server);
    list_push_back(&process->tunnels, &tunnel->link);
    process->tunnel_count++;
    process_hold(process);
    if (stream_open(&tunnel->plain.stream, ends[0]) && stream_move(&tunnel->secure.stream, secure))
        return ends[1];
    close(ends[1]);
    close_tunnel(tunnel);
    return -1;
}

int tunnel_open(struct process *process, struct stream *secure)
{
    return open_tunnel(process, secure, false, NULL);
}

bool tunnel_insert(struct process *process, struct stream *stream, bool to_server,
                   struct span unread)
{
    struct stream_filter *filter = stream->filter;
    buffer_append_span(&stream->in, unread);
    int fd = stream->in.failed ? -1 : open_tunnel(process, stream, to_server, NULL);
    if (fd < 0 && unread.size)
        buffer_free(&stream->in);
    if (fd < 0 || !stream_open(stream, fd))
        return false;
    if (filter)
        stream_set_filter(stream, filter);
    return true;
}

bool tunnel_wrap_backend(struct backend *backend)
{
    int fd = backend->process->draining
                 ? -1
                 : open_tunnel(backend->process, &backend->stream, true, backend);
    return fd >= 0 && stream_open(&backend->stream, fd);
}

static struct tunnel *find_tunnel(const struct backend *backend)
{
    list_for_each (link, &backend->process->tunnels) {
        struct tunnel *tunnel = container_of(link, struct tunnel, link);
        if (tunnel->slot == backend->slot && tunnel->backend_key == backend->login.cancel_key &&
            !tunnel->timer)
            return tunnel;
    }
    return NULL;
}

/* Whatever the server has said meanwhile is in the tunnel, which must then stay. */
static bool is_empty(const struct tunnel *tunnel, const struct backend *backend)
{
    uint8_t byte;
    return buffer_size(&tunnel->plain.stream.out) == 0 &&
           recv(backend->stream.fd, &byte, 1, MSG_PEEK) < 0;
}

bool tunnel_unwrap_backend(struct backend *backend)
{
    struct tunnel *tunnel = find_tunnel(backend);
    if (!tunnel || !is_empty(tunnel, backend))
        return true;
    stream_close(&backend->stream);
    bool moved = stream_move(&backend->stream, &tunnel->secure.stream);
    close_tunnel(tunnel);
    return moved;
}

void tunnel_recall_all(struct process *process)
{
    list_for_each (link, &process->tunnels) {
        struct tunnel *tunnel = container_of(link, struct tunnel, link);
        if (tunnel->slot >= 0 && !tunnel->timer)
            process_evict_backend(process, &process->shared->backends.records[tunnel->slot],
                                  clock_now_us());
    }
}

void tunnel_check_peers(struct process *process)
{
    list_for_each (link, &process->tunnels)
        stream_check_peer(&container_of(link, struct tunnel, link)->secure.stream);
}

void tunnel_close_all(struct process *process)
{
    list_for_each (link, &process->tunnels)
        close_tunnel(container_of(link, struct tunnel, link));
}
