/*
 * stream.h - a non-blocking socket, plain or TLS, with back-pressure.
 *
 * Input is offered to the handler, which takes what it can; the rest is kept, and offered again
 * with the next bytes or after stream_resume(). Reading pauses while too much is kept. Output is
 * gathered, and written at the end of the loop's turn. Both buffers exist only while they hold
 * something. A handler may close its stream at any time.
 */
#pragma once

#include "io/loop.h"

#include <openssl/types.h>
#include <sys/socket.h>

enum {
    STREAM_INPUT_LIMIT = 80 * 1024, /* room for any message's head */
    STREAM_OUTPUT_LIMIT = 128 * 1024,
};

struct stream;

struct stream_handler {
    /* Returns how much it took. It is called again while it takes something and more is there. */
    size_t (*input)(struct stream *stream, struct span input);
    /* No more input will come. `error` is NULL at a clean end, after which writing may go on. */
    void (*ended)(struct stream *stream, const char *error);
    /* Optional: output that had piled up is gone. */
    void (*drained)(struct stream *stream);
    /* Optional: stream_connect() or stream_start_tls() has succeeded. */
    void (*established)(struct stream *stream);
    /* Optional: false puts the next step of a TLS handshake off, until stream_go_on(). */
    bool (*may_shake_hands)(struct stream *stream);
    /* For a server: when a write fails, output is dropped, and input goes on to its own end. */
    bool is_heard_out;
};

/* Stands between a stream's socket and its handler. */
struct stream_filter {
    /* Appends to the stream's input what the handler may have, and keeps the rest by itself. */
    void (*arrived)(struct stream *stream, struct span bytes);
    /* The output from `at` on is new, and about to be written. It may be changed. */
    void (*leaving)(struct stream *stream, size_t at);
    bool is_waiting; /* nothing is read until stream_run_filter() */
    size_t shown;    /* of the output; the stream's own */
};

/* The error of a stream whose input could not be kept. Its output is still whole. */
extern const char stream_no_room_for_input[];

/* An input handler that takes all, and ignores it. */
size_t stream_discard(struct stream *stream, struct span input);

struct stream {
    struct loop *loop;
    const struct stream_handler *handler;
    void *context;                /* for a handler that is not the stream's owner */
    struct stream_filter *filter; /* or NULL */
    SSL *tls;
    struct event *readable, *writable;
    struct event *pending; /* a timer, for what TLS has read ahead */
    struct buffer in, out;
    struct list resumed_link, dirty_link;
    int fd;
    uint32_t input_limit;
    uint8_t incarnation; /* tells a handler's caller that the socket was closed or replaced */
    bool reading : 1, offering : 1, at_end : 1, connecting : 1, handshaking : 1;
    bool blocked : 1;   /* the socket is full, and `writable` is waiting */
    bool finishing : 1; /* shut down for writing once the output is gone */
    bool unheard : 1;   /* a write has failed, and no other is tried */
    bool unwatched : 1; /* the loop could not take `readable`, so the stream must end */
    bool peer_is_dead : 1;
};

void stream_init(struct stream *stream, struct loop *loop, const struct stream_handler *handler);

/* Takes over a non-blocking socket. On failure it is closed. */
bool stream_open(struct stream *stream, int fd);

/* Starts to connect. Output may be written meanwhile. Returns 0 or an errno. */
int stream_connect(struct stream *stream, const struct sockaddr *address, socklen_t size);

/*
 * Takes over `tls`, which is set to accept or to connect, and starts the handshake after what is
 * in the output. `early` is the start of the handshake, if that has been read already.
 */
void stream_start_tls(struct stream *stream, SSL *tls, struct span early);

static inline bool stream_is_open(const struct stream *stream)
{
    return stream->fd >= 0;
}

/* Where to append output. */
static inline struct buffer *stream_output(struct stream *stream)
{
    if (list_empty(&stream->dirty_link) && !stream->blocked) {
        list_push_back(&stream->loop->dirty, &stream->dirty_link);
        loop_schedule_turn_end(stream->loop);
    }
    return &stream->out;
}

/* Whoever feeds this stream should wait for `drained`. */
static inline bool stream_is_congested(const struct stream *stream)
{
    return buffer_size(&stream->out) >= STREAM_OUTPUT_LIMIT;
}

/* Offers kept input again, at the end of the turn. */
static inline void stream_resume(struct stream *stream)
{
    if ((buffer_size(&stream->in) || stream->offering) && list_empty(&stream->resumed_link)) {
        list_push_back(&stream->loop->resumed, &stream->resumed_link);
        loop_schedule_turn_end(stream->loop);
    }
}

/* Offers kept input again, now. */
void stream_offer_input(struct stream *stream);

/* The filter gets all input that the handler has not taken yet, and all output from now on. */
void stream_set_filter(struct stream *stream, struct stream_filter *filter);

/* Lets the filter release what it has kept, and offers that. Never from the input handler. */
void stream_run_filter(struct stream *stream);

/* Lets the filter, if there is one, see the output now. */
void stream_show_output(struct stream *stream);

/* The same; or takes the step of a handshake that was put off. */
void stream_go_on(struct stream *stream);

/* Puts back bytes that the handler has taken. False from within that, or if memory ran out. */
bool stream_unread(struct stream *stream, struct span bytes);

/* Forgets the kept input, which the caller has dealt with. Never from the input handler. */
void stream_drop_input(struct stream *stream);

/* Reads, without waiting for the loop; never from an input handler. True if anything arrived. */
bool stream_read(struct stream *stream);

void stream_flush(struct stream *stream);

/* Writes what the socket takes, and says whether closing it now could lose any output. */
bool stream_has_unsent(struct stream *stream);

/* Ends the output, once it is written. Input goes on until the peer closes. */
void stream_finish(struct stream *stream);

/* Moves the connection, with what is buffered, to a closed stream. */
bool stream_move(struct stream *to, struct stream *from);

/* Gives up a plain socket without closing it. Kept input is dropped. */
int stream_detach(struct stream *stream);

/* Ends the stream, from the loop, if its peer's machine has gone: see keepalive.h. */
void stream_check_peer(struct stream *stream);

/* Closes with a reset, so that nothing unsent can reach the peer later. Harmless if it is closed.
 */
void stream_abort(struct stream *stream);

/* Writes what the socket takes at once, and closes. Harmless on a closed stream. */
void stream_close(struct stream *stream);
