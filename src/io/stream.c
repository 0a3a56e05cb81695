#include "io/stream.h"

#include "base/log.h"
#include "io/keepalive.h"
#include "io/transport.h"

#include <assert.h>
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <sys/ioctl.h>
#include <unistd.h>

const char stream_no_room_for_input[] = "out of memory for a message";

static void on_readable(evutil_socket_t fd, short what, void *context);
static void on_writable(evutil_socket_t fd, short what, void *context);

/*
 * By a timer, because libevent runs an activated event before it polls again: a peer that always
 * has more would keep every other socket waiting.
 */
static void read_pending_soon(struct stream *stream)
{
    if (transport_has_pending(stream->tls) &&
        !loop_set_timer(stream->loop, &stream->pending, 0, on_readable, stream))
        event_active(stream->readable, EV_READ, 0);
}

static void set_reading(struct stream *stream, bool wanted)
{
    if (stream->reading == wanted)
        return;
    stream->reading = wanted;
    stream->unwatched = wanted && event_add(stream->readable, NULL) != 0;
    if (!wanted)
        event_del(stream->readable);
    else if (stream->unwatched)
        event_active(stream->readable, EV_READ, 0);
    else
        read_pending_soon(stream);
}

static void end_input(struct stream *stream, const char *error)
{
    uint8_t incarnation = stream->incarnation;
    stream->at_end = true;
    set_reading(stream, false);
    stream_offer_input(stream);
    if (stream->incarnation == incarnation)
        stream->handler->ended(stream, error);
}

static bool watch_for_room(struct stream *stream)
{
    if (!stream->writable)
        stream->writable = event_new(stream->loop->base, stream->fd, EV_WRITE, on_writable, stream);
    return stream->writable && event_add(stream->writable, NULL) == 0;
}

static void wait_until_writable(struct stream *stream)
{
    if (watch_for_room(stream))
        stream->blocked = true;
    else
        end_input(stream, "out of memory");
}

static bool has_room_for_input(const struct stream *stream)
{
    return !stream->at_end && buffer_size(&stream->in) < stream->input_limit &&
           !(stream->filter && stream->filter->is_waiting);
}

/* TLS has something of its own to send first. Until it can, the socket would stay readable. */
static void read_once_writable(struct stream *stream)
{
    set_reading(stream, false);
    wait_until_writable(stream);
}

static struct buffer take_kept(struct stream *stream)
{
    struct buffer kept = stream->in;
    stream->in = (struct buffer){ 0 };
    return kept;
}

static void pass_kept_to_filter(struct stream *stream)
{
    struct buffer kept = take_kept(stream);
    stream->filter->arrived(stream, buffer_span(&kept));
    buffer_free(&kept);
    stream_resume(stream);
}

/* `kept` is the stream's own input, taken out so that it outlives a close by the handler. */
static void offer(struct stream *stream, struct buffer kept, struct span fresh)
{
    uint8_t incarnation = stream->incarnation;
    const struct stream_filter *filter = stream->filter;
    bool from_kept = buffer_size(&kept) > 0;
    if (from_kept)
        buffer_append_span(&kept, fresh);
    struct span input = from_kept ? buffer_span(&kept) : fresh, rest = input;
    stream->offering = true;
    for (size_t taken = 1; taken && rest.size && !kept.failed && stream->filter == filter;) {
        taken = stream->handler->input(stream, rest);
        if (stream->incarnation != incarnation) {
            buffer_free(&kept);
            return;
        }
        rest = span_after(rest, taken);
    }
    stream->offering = false;
    if (from_kept)
        buffer_consume(&kept, input.size - rest.size);
    else
        buffer_append_span(&kept, rest);
    if (kept.failed) {
        buffer_free(&kept);
        end_input(stream, stream_no_room_for_input);
        return;
    }
    stream->in = kept;
    if (stream->filter && !filter)
        pass_kept_to_filter(stream);
    set_reading(stream, has_room_for_input(stream));
}

void stream_offer_input(struct stream *stream)
{
    if (buffer_size(&stream->in))
        offer(stream, take_kept(stream), span_of(NULL, 0));
}

static void offer_filtered(struct stream *stream, struct span fresh)
{
    stream->filter->arrived(stream, fresh);
    offer(stream, take_kept(stream), span_of(NULL, 0));
}

void stream_set_filter(struct stream *stream, struct stream_filter *filter)
{
    stream->filter = filter;
    filter->shown = buffer_size(&stream->out);
    if (!stream->offering)
        pass_kept_to_filter(stream);
}

void stream_run_filter(struct stream *stream)
{
    assert(!stream->offering);
    offer_filtered(stream, span_of(NULL, 0));
}

/* For when output that has been shown is written or dropped. */
static void note_output_shown(struct stream *stream)
{
    if (stream->filter)
        stream->filter->shown = buffer_size(&stream->out);
}

void stream_show_output(struct stream *stream)
{
    if (stream->filter && stream->filter->shown < buffer_size(&stream->out)) {
        stream->filter->leaving(stream, stream->filter->shown);
        note_output_shown(stream);
    }
}

/* The start of a message that the last read cut in two is moved, and not the many bytes after it.
 */
static void offer_arrival(struct stream *stream, uint8_t *landing, size_t size)
{
    struct span kept = buffer_span(&stream->in);
    if (kept.size && kept.size <= LOOP_HEADROOM) {
        landing = memcpy(landing - kept.size, kept.data, kept.size);
        size += kept.size;
        buffer_free(&stream->in);
    }
    offer(stream, take_kept(stream), span_of(landing, size));
}

static void announce_established(struct stream *stream)
{
    if (stream->handler->established)
        stream->handler->established(stream);
}

static void continue_handshake(struct stream *stream)
{
    if (stream->handler->may_shake_hands && !stream->handler->may_shake_hands(stream)) {
        set_reading(stream, false);
        return;
    }
    struct io_result result = transport_handshake(stream->tls);
    if (result.status == IO_DONE) {
        stream->handshaking = false;
        read_pending_soon(stream);
        announce_established(stream);
    } else if (result.status == IO_WANTS_WRITE) {
        read_once_writable(stream);
    } else if (result.status != IO_WANTS_READ) {
        end_input(stream, result.error ? result.error : "closed during the TLS handshake");
    }
}

void stream_go_on(struct stream *stream)
{
    if (!stream->handshaking) {
        stream_offer_input(stream);
        return;
    }
    set_reading(stream, true);
    continue_handshake(stream);
}

bool stream_unread(struct stream *stream, struct span bytes)
{
    struct buffer input = { 0 };
    buffer_append_span(&input, bytes);
    buffer_append_span(&input, buffer_span(&stream->in));
    bool is_possible = !input.failed && !stream->offering;
    buffer_free(is_possible ? &stream->in : &input);
    if (is_possible)
        stream->in = input;
    return is_possible;
}

void stream_drop_input(struct stream *stream)
{
    assert(!stream->offering);
    buffer_free(&stream->in);
    set_reading(stream, has_room_for_input(stream));
}

bool stream_read(struct stream *stream)
{
    if (!stream->reading || stream->offering || stream->connecting)
        return false;
    if (stream->handshaking) {
        continue_handshake(stream);
        return false;
    }
    uint8_t *landing = stream->loop->scratch + LOOP_HEADROOM;
    struct io_result result = transport_read(stream->fd, stream->tls, landing, LOOP_SCRATCH_SIZE);
    if (stream->tls && buffer_size(&stream->out))
        stream_output(stream); /* it may have been waiting for this read */
    if (result.status == IO_DONE) {
        if (result.read_again)
            event_active(stream->readable, EV_READ, 0);
        if (result.size == LOOP_SCRATCH_SIZE)
            read_pending_soon(stream);
        if (stream->filter)
            offer_filtered(stream, span_of(landing, result.size));
        else
            offer_arrival(stream, landing, result.size);
    } else if (result.status == IO_WANTS_WRITE) {
        read_once_writable(stream);
    } else if (result.status != IO_WANTS_READ) {
        end_input(stream, result.error);
    }
    return result.status == IO_DONE;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct stream *stream = context;
    if (stream->peer_is_dead)
        end_input(stream, strerror(ETIMEDOUT));
    else if (stream->unwatched)
        end_input(stream, "out of memory, or of epoll watches");
    else
        stream_read(stream);
}

/* Writes until the output is gone or the socket is full. */
static struct io_result write_output(struct stream *stream)
{
    struct io_result result = { .status = IO_DONE };
    stream_show_output(stream);
    if (stream->out.failed)
        return (struct io_result){ .status = IO_FAILED, .error = "out of memory" };
    if (stream->unheard)
        buffer_free(&stream->out);
    while (buffer_size(&stream->out) && result.status == IO_DONE) {
        result = transport_write(stream->fd, stream->tls, buffer_span(&stream->out));
        buffer_consume(&stream->out, result.size);
        if (!stream->tls && result.status == IO_DONE && buffer_size(&stream->out))
            result.status = IO_WANTS_WRITE;
    }
    note_output_shown(stream);
    return result;
}

/* A peer that has closed has often said why, and that is worth more than EPIPE. */
static void fail_output(struct stream *stream, const char *error)
{
    uint8_t incarnation = stream->incarnation;
    if (stream->out.failed)
        log_message(LEVEL_ERROR, "out of memory for a connection's output");
    buffer_free(&stream->out);
    note_output_shown(stream);
    stream->unheard = true;
    stream_read(stream);
    if (stream->incarnation == incarnation)
        end_input(stream, error ? error : "connection closed");
}

/* What has arrived can still be read after a shutdown, and then the input is sure to end. */
static void hear_out(struct stream *stream)
{
    buffer_free(&stream->out);
    stream->unheard = true;
    shutdown(stream->fd, SHUT_RDWR);
}

void stream_flush(struct stream *stream)
{
    if (!stream_is_open(stream)) {
        buffer_free(&stream->out);
        return;
    }
    if (stream->connecting || stream->handshaking)
        return;
    bool was_congested = stream_is_congested(stream);
    struct io_result result = write_output(stream);
    if (result.status == IO_END || result.status == IO_FAILED) {
        if (!stream->handler->is_heard_out || stream->out.failed) {
            fail_output(stream, result.error);
            return;
        }
        hear_out(stream);
    } else if (result.status == IO_WANTS_WRITE) {
        wait_until_writable(stream);
    } else if (result.status == IO_DONE && stream->finishing && !stream->unheard) {
        transport_say_goodbye(stream->tls);
        shutdown(stream->fd, SHUT_WR);
    }
    bool relieved = was_congested ? !stream_is_congested(stream) : stream->finishing;
    if (relieved && stream_is_open(stream) && stream->handler->drained)
        stream->handler->drained(stream);
}

static void finish_connecting(struct stream *stream)
{
    int error = 0;
    socklen_t size = sizeof error;
    if (getsockopt(stream->fd, SOL_SOCKET, SO_ERROR, &error, &size) != 0)
        error = errno;
    if (error) {
        end_input(stream, strerror(error));
        return;
    }
    stream->connecting = false;
    set_reading(stream, true);
    stream_output(stream);
    announce_established(stream);
}

static void on_writable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct stream *stream = context;
    stream->blocked = false;
    if (stream->tls)
        set_reading(stream, has_room_for_input(stream));
    if (stream->connecting)
        finish_connecting(stream);
    else if (stream->handshaking)
        continue_handshake(stream);
    else
        stream_flush(stream);
}

void stream_init(struct stream *stream, struct loop *loop, const struct stream_handler *handler)
{
    *stream = (struct stream){
        .loop = loop, .handler = handler, .fd = -1, .input_limit = STREAM_INPUT_LIMIT
    };
    list_init(&stream->resumed_link);
    list_init(&stream->dirty_link);
}

static bool adopt(struct stream *stream, int fd)
{
    stream->fd = fd;
    stream->readable = loop_new_event(stream->loop, fd, EV_READ | EV_PERSIST, on_readable, stream);
    if (!stream->readable)
        stream_close(stream);
    return stream_is_open(stream);
}

bool stream_open(struct stream *stream, int fd)
{
    if (!adopt(stream, fd))
        return false;
    set_reading(stream, true);
    return true;
}

int stream_connect(struct stream *stream, const struct sockaddr *address, socklen_t size)
{
    int on = 1;
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    if (address->sa_family != AF_UNIX) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    }
    if (connect(fd, address, size) != 0 && errno != EINPROGRESS) {
        int error = errno;
        close(fd);
        return error;
    }
    if (!adopt(stream, fd))
        return ENOMEM;
    stream->connecting = true;
    if (watch_for_room(stream))
        return 0;
    stream_close(stream);
    return ENOMEM;
}

void stream_start_tls(struct stream *stream, SSL *tls, struct span early)
{
    bool announced = write_output(stream).status == IO_DONE;
    stream->tls = tls;
    stream->handshaking = true;
    if (!tls || !announced || !transport_begin_tls(stream->fd, stream->tls, early))
        end_input(stream, "could not start TLS");
    else if (early.size || !SSL_is_server(tls))
        continue_handshake(stream);
}

void stream_finish(struct stream *stream)
{
    stream->finishing = true;
    stream_output(stream);
}

int stream_detach(struct stream *stream)
{
    int fd = stream->fd;
    uint8_t incarnation = stream->incarnation;
    void *context = stream->context;
    loop_drop_event(&stream->readable);
    loop_drop_event(&stream->writable);
    loop_drop_event(&stream->pending);
    list_remove(&stream->resumed_link);
    list_remove(&stream->dirty_link);
    buffer_free(&stream->in);
    buffer_free(&stream->out);
    stream_init(stream, stream->loop, stream->handler);
    stream->incarnation = (uint8_t)(incarnation + 1);
    stream->context = context;
    return fd;
}

bool stream_move(struct stream *to, struct stream *from)
{
    to->tls = from->tls;
    to->in = take_kept(from);
    to->out = from->out;
    from->out = (struct buffer){ 0 };
    if (!stream_open(to, stream_detach(from)))
        return false;
    stream_output(to);
    stream_resume(to);
    return true;
}

static bool can_write(const struct stream *stream)
{
    return stream_is_open(stream) && !stream->connecting && !stream->handshaking &&
           !stream->unheard;
}

bool stream_has_unsent(struct stream *stream)
{
    if (!can_write(stream))
        return false;
    int queued = 0;
    enum io_status status = write_output(stream).status;
    if (status != IO_DONE)
        return status == IO_WANTS_WRITE;
    return ioctl(stream->fd, SIOCOUTQNSD, &queued) == 0 && queued > 0;
}

size_t stream_discard(struct stream *stream, struct span input)
{
    (void)stream;
    return input.size;
}

void stream_check_peer(struct stream *stream)
{
    if (!stream_is_open(stream) || !keepalive_peer_is_dead(stream->fd))
        return;
    stream->peer_is_dead = stream->unheard = true;
    shutdown(stream->fd, SHUT_RDWR);
    event_active(stream->readable, EV_READ, 0);
}

void stream_abort(struct stream *stream)
{
    struct linger at_once = { .l_onoff = 1 };
    if (stream_is_open(stream))
        setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    stream->unheard = true;
    stream_close(stream);
}

void stream_close(struct stream *stream)
{
    if (can_write(stream) && write_output(stream).status == IO_DONE && !stream->finishing)
        transport_say_goodbye(stream->tls);
    if (stream->tls)
        SSL_free(stream->tls);
    int fd = stream_detach(stream);
    if (fd >= 0)
        close(fd);
}
