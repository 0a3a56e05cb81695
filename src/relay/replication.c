#include "relay/replication.h"

#include "relay/timeouts.h"
#include "relay/traffic.h"

static size_t pass(struct stream *from, struct stream *to, struct span input)
{
    if (stream_is_congested(to) && !from->at_end)
        return 0;
    buffer_append_span(stream_output(to), input);
    return input.size;
}

static size_t on_client_input(struct stream *stream, struct span input)
{
    size_t size = pass(stream, &client_of(stream)->backend->stream, input);
    traffic_add(client_of(stream), TRAFFIC_BYTES_RECEIVED, size);
    return size;
}

static void on_client_drained(struct stream *stream)
{
    stream_resume(&client_of(stream)->backend->stream);
}

static struct client *client_on(struct stream *stream)
{
    return backend_of(stream)->borrower;
}

static size_t on_backend_input(struct stream *stream, struct span input)
{
    if (backend_cut_if_fenced(backend_of(stream)))
        return input.size;
    size_t size = pass(stream, &client_on(stream)->stream, input);
    traffic_add(client_on(stream), TRAFFIC_BYTES_SENT, size);
    return size;
}

static void on_backend_drained(struct stream *stream)
{
    stream_resume(&client_on(stream)->stream);
}

static void on_backend_ended(struct stream *stream, const char *error)
{
    backend_fail(backend_of(stream), error ? error : "the server closed the connection",
                 span_of(NULL, 0));
}

static struct backend *detach(struct client *client)
{
    struct backend *backend = client->backend;
    client_detach(client);
    backend_take_back(backend);
    return backend;
}

static void on_at_rest(struct backend *backend)
{
    (void)backend;
}

static void on_lost(struct backend *backend, const char *reason, struct span fatal)
{
    struct client *client = backend->borrower;
    detach(client);
    client_fail_with_backend(client, reason, fatal);
}

void replication_attach(struct client *client, struct backend *backend)
{
    static const struct backend_borrower_ops ops = { .at_rest = on_at_rest, .lost = on_lost };
    static const struct stream_handler handler = { .input = on_backend_input,
                                                   .ended = on_backend_ended,
                                                   .drained = on_backend_drained,
                                                   .is_heard_out = true };
    backend_lend(backend, &ops, client, clock_now_us());
    backend->stream.handler = &handler;
    client_attach(client, backend);
    if (client->pool->settings.policy.releases_after_transaction)
        shared_set(client->record->pins, PIN_STARTUP);
}

void replication_abandon(struct client *client)
{
    if (client->backend)
        backend_close(detach(client), "its replication client has left");
}

const struct client_ops replication_ops = {
    .state = CLIENT_STATE_REPLICATION,
    .stream = { .input = on_client_input, .ended = client_on_ended, .drained = on_client_drained },
    .check_timeouts = timeouts_check_pooled,
    .closing = replication_abandon,
};
