#include "relay/peer_cancel.h"

#include "io/endpoint.h"
#include "io/offload.h"
#include "relay/cancel_key.h"
#include "wire/startup.h"

#include <stdio.h>
#include <sys/param.h>
#include <utlist.h>

#define ANSWER_TIMEOUT_US (10 * US_PER_S)
/* Anybody can send a request, so one for a silent peer must not keep others from a child. */
#define CROWD_CHECK_US (2 * US_PER_S)

enum { MAX_REQUESTS_PER_PEER = 256 };

struct peer_cancel {
    struct stream stream;
    struct client *requester;
    struct config *config; /* which holds the peer */
    const struct peer *peer;
    uint64_t key;
    int64_t deadline;
    bool has_turn; /* it is one of the peer's pool_size */
    struct offload *lookup;
    struct endpoints endpoints;
    size_t next_endpoint;
    struct peer_cancel *prev, *next; /* in the relay's list, the oldest first */
};

enum framing peer_cancel_peek(const struct settings *settings, struct span input)
{
    const uint32_t head[] = { htonl(CANCEL_REQUEST_SIZE), htonl(CANCEL_REQUEST_CODE) };
    if (!settings->peer_id || memcmp(input.data, head, MIN(input.size, sizeof head)) != 0)
        return FRAMING_INVALID;
    if (input.size < CANCEL_REQUEST_SIZE)
        return FRAMING_SHORT;
    struct reader key = reader_over(span_after(input, sizeof head));
    return read_u64(&key) & CANCEL_KEY_FROM_PEER ? FRAMING_OK : FRAMING_INVALID;
}

static const struct peer *next_peer(const struct settings *settings, const struct peer *after,
                                    uint64_t key)
{
    for (size_t i = after ? (size_t)(after - settings->peers) + 1 : 0; i < settings->peer_count;
         i++)
        if (settings->peers[i].id != settings->peer_id &&
            cancel_key_may_be_of(key, settings->peers[i].id))
            return &settings->peers[i];
    return NULL;
}

/* How many are ahead of it for the same peer. */
static int place_in_line(const struct peer_cancel *cancel)
{
    int place = 0;
    for (const struct peer_cancel *other = cancel->requester->relay->peer_cancels; other != cancel;
         other = other->next)
        place += other->peer->id == cancel->peer->id;
    return place;
}

static void leave_line(struct peer_cancel *cancel)
{
    struct relay *relay = cancel->requester->relay;
    offload_abandon(&cancel->lookup);
    stream_close(&cancel->stream);
    DL_DELETE(relay->peer_cancels, cancel);
    for (struct peer_cancel *other = relay->peer_cancels; other; other = other->next) {
        if (other->peer->id == cancel->peer->id && !other->has_turn &&
            other->deadline > clock_now_us()) {
            other->has_turn = cancel->has_turn;
            client_check_timeouts_soon(other->requester);
            break;
        }
    }
}

/* Whatever can fail is left to check_timeouts(), so that no failure leads to the next by a call. */
static void join_line(struct peer_cancel *cancel, const struct peer *peer)
{
    cancel->peer = peer;
    cancel->deadline = clock_now_us() + ANSWER_TIMEOUT_US;
    cancel->endpoints = (struct endpoints){ 0 };
    cancel->next_endpoint = 0;
    DL_APPEND(cancel->requester->relay->peer_cancels, cancel);
    int place = place_in_line(cancel);
    cancel->has_turn = place < peer->pool_size;
    if (place >= MAX_REQUESTS_PER_PEER)
        cancel->deadline = 0;
    client_check_timeouts_soon(cancel->requester);
}

/* `error` is NULL if the peer has taken the request. It does not say whether it knew the key. */
static void finish_with_peer(struct peer_cancel *cancel, const char *error)
{
    const struct peer *next = next_peer(cancel->config->settings, cancel->peer, cancel->key);
    if (error)
        log_message(LEVEL_WARNING, "could not pass a cancel request to peer %d at %s port %d: %s",
                    cancel->peer->id, cancel->peer->host, cancel->peer->port, error);
    if (next) {
        leave_line(cancel);
        join_line(cancel, next);
    } else {
        client_close(cancel->requester, "a cancel request");
    }
}

static void connect_to_next_endpoint(struct peer_cancel *cancel, const char *error)
{
    while (cancel->next_endpoint < cancel->endpoints.count) {
        const struct endpoint *endpoint = &cancel->endpoints.found[cancel->next_endpoint++];
        int failure = stream_connect(&cancel->stream, &endpoint->any, endpoint->size);
        if (!failure) {
            write_cancel_request(stream_output(&cancel->stream),
                                 cancel->key | CANCEL_KEY_FROM_PEER);
            return;
        }
        error = strerror(failure);
    }
    finish_with_peer(cancel, error);
}

static void on_peer_ended(struct stream *stream, const char *error)
{
    struct peer_cancel *cancel = container_of(stream, struct peer_cancel, stream);
    if (stream->connecting) {
        stream_close(stream);
        connect_to_next_endpoint(cancel, error);
    } else {
        finish_with_peer(cancel, error);
    }
}

static size_t on_peer_input(struct stream *stream, struct span input)
{
    finish_with_peer(container_of(stream, struct peer_cancel, stream), "it refused the request");
    return input.size;
}

static void on_resolved(void *job, void *context)
{
    struct peer_cancel *cancel = context;
    cancel->lookup = NULL;
    cancel->endpoints = *(struct endpoints *)job;
    connect_to_next_endpoint(cancel, cancel->endpoints.error);
}

static void dial_peer(struct peer_cancel *cancel)
{
    struct endpoints *endpoints = &cancel->endpoints;
    (void)snprintf(endpoints->host, sizeof endpoints->host, "%s", cancel->peer->host);
    endpoints->port = cancel->peer->port;
    if (endpoints_parse(endpoints))
        connect_to_next_endpoint(cancel, endpoints->error);
    else if (!(cancel->lookup = offload_start(cancel->stream.loop, endpoints, sizeof *endpoints,
                                              endpoints_resolve, on_resolved, cancel)))
        finish_with_peer(cancel, "too many host names are being looked up");
}

static int64_t check_timeouts(struct client *requester, int64_t now)
{
    struct peer_cancel *cancel = requester->context;
    const struct peer *peer = cancel->peer;
    bool is_late = now - requester->record->connected_at >= CROWD_CHECK_US;
    if (!cancel->deadline)
        finish_with_peer(cancel, "too many requests are waiting for it");
    else if (now >= cancel->deadline || (is_late && process_is_crowded(requester->process)))
        finish_with_peer(cancel, "it does not answer");
    else if (cancel->has_turn && !cancel->endpoints.port)
        dial_peer(cancel);
    return cancel->peer != peer ? now : MIN(cancel->deadline, now + CROWD_CHECK_US);
}

/* Some drivers send the request and hang up at once. */
static void on_requester_ended(struct stream *stream, const char *error)
{
    (void)stream, (void)error;
}

static void on_requester_closing(struct client *requester)
{
    struct peer_cancel *cancel = requester->context;
    leave_line(cancel);
    config_unref(cancel->config);
    loop_bury(&requester->process->loop, cancel);
}

bool peer_cancel_start(struct client *requester, uint64_t key)
{
    static const struct client_ops ops = {
        .state = CLIENT_STATE_CANCEL,
        .stream = { .input = stream_discard, .ended = on_requester_ended },
        .check_timeouts = check_timeouts,
        .closing = on_requester_closing,
    };
    static const struct stream_handler handler = { .input = on_peer_input, .ended = on_peer_ended };
    struct process *process = requester->process;
    const struct peer *peer =
        process->settings->peer_id ? next_peer(process->settings, NULL, key) : NULL;
    struct peer_cancel *cancel = peer ? calloc(1, sizeof *cancel) : NULL;
    if (!cancel)
        return false;
    cancel->requester = requester;
    cancel->config = config_ref(process->config);
    cancel->key = key;
    stream_init(&cancel->stream, &process->loop, &handler);
    client_set_state(requester, &ops, cancel);
    join_line(cancel, peer);
    return true;
}
