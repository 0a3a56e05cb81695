#include "relay/request.h"

#include "relay/batch.h"
#include "relay/deferred_set.h"
#include "relay/extended.h"
#include "relay/own_queries.h"
#include "relay/query.h"
#include "relay/reply.h"
#include "relay/suitability.h"
#include "relay/timeouts.h"
#include "relay/traffic.h"
#include "session/ensure_prepared.h"
#include "session/prepared.h"
#include "session/startup_resets.h"

#include <sys/param.h>

enum { SMALL_MESSAGE_LIMIT = 10000 }; /* the server's, for all that carry no SQL or data */

/* A client that pipelines without end keeps a backend from others for no longer than this. */
#define PIPELINE_TURN_US (100 * US_PER_MS)

void request_forward(struct client *client, const struct message *request)
{
    buffer_append_span(backend_output(client->backend), message_bytes(request));
    client->body_is_sent = true;
}

static size_t continue_body(struct client *client, struct span input)
{
    struct span part = span_of(input.data, MIN(input.size, client->body_left));
    if (client->body_is_sent && client->backend) {
        if (stream_is_congested(&client->backend->stream))
            return 0;
        buffer_append_span(backend_output(client->backend), part);
        client->backend->pending.request_is_cut = part.size < client->body_left;
    }
    client->body_left -= (uint32_t)part.size;
    if (client->long_scan)
        query_feed_scan(client->long_scan, part);
    if (client->long_scan && !client->body_left)
        query_finish_scan(client);
    return part.size;
}

/* The messages that need a backend */

static enum step on_function_call(struct client *client, const struct message *request)
{
    tracker_note_call(&client->lease->tracker, request);
    request_forward(client, request);
    backend_expect(client->backend,
                   (struct pending_reply){ .kind = PENDING_QUERY, .session = &client->session });
    return STEP_TAKEN;
}

static void expect_sync(struct client *client)
{
    backend_expect(client->backend,
                   (struct pending_reply){ .kind = PENDING_SYNC, .session = &client->session });
    lease_note_sync(client->lease);
}

static enum step send_to_backend(struct client *client, const struct message *request)
{
    switch (request->type) {
    case 'Q':
        return query_send(client, request);
    case 'P':
        return extended_parse(client, request);
    case 'B':
        return extended_bind(client, request);
    case 'D':
        return extended_describe(client, request);
    case 'E':
        return extended_execute(client, request);
    case 'C':
        return extended_close(client, request);
    case 'S':
        request_forward(client, request);
        expect_sync(client);
        return STEP_TAKEN;
    default:
        return on_function_call(client, request);
    }
}

/* A client that pipelines without a pause is brought to rest, so that its lease can end. */
static bool must_come_to_rest(const struct client *client)
{
    const struct backend *backend = client->backend;
    if (!pending_count(&backend->pending) || client->lease->state != LEASE_RELAYING ||
        backend->pending.group_open)
        return false;
    /* Also within a transaction, since any request that is under way may be the one to end it. */
    if (client->relay->usher)
        return true;
    if (backend->pending.status != 'I')
        return false;
    return backend->fence != FENCE_USABLE ||
           (client->pool->queue.waiter_count && !client->session.pins &&
            clock_now_us() - shared_get(backend->record->since) > PIPELINE_TURN_US);
}

static bool must_wait(struct client *client)
{
    struct lease *lease = client->lease;
    if (must_come_to_rest(client))
        lease_step(lease, LEASE_HOLD_REQUESTS);
    if (lease_state_holds_requests(lease->state)) {
        backend_flush(client->backend);
        return true;
    }
    return lease->state == LEASE_FINISHING || stream_is_congested(&client->backend->stream) ||
           pending_count(&client->backend->pending) >= PENDING_LIMIT ||
           shared_get(client->process->shared->suspended);
}

static enum step refuse_reset(struct client *client, uint8_t type)
{
    if (!request_may_be_answered(client))
        return STEP_LATER;
    request_refuse(client, type, &startup_reset_refusal);
    if (type == 'Q')
        request_conclude(client, 'I');
    return STEP_TAKEN;
}

static enum step use_backend(struct client *client, const struct message *request)
{
    if ((!client->backend && !client_acquire(client)) || must_wait(client))
        return STEP_LATER;
    enum suitability suitability =
        client->is_on_detour ? SUITS : suitability_judge(client, request);
    if (suitability != SUITS)
        return suitability == SUITS_NEVER ? refuse_reset(client, request->type) : STEP_LATER;
    struct lease *lease = client->lease;
    if (!lease->run.started_at)
        lease->run.started_at = client->progress_at;
    if (!lease->request_at)
        lease->request_at = client->progress_at;
    client_set_activity(client, CLIENT_ACTIVE, client->progress_at);
    if (!lease->has_prologue)
        lease_send_prologue(lease);
    lease_step(lease, LEASE_REQUEST_OFFERED);

    enum step step = send_to_backend(client, request);
    if (step == STEP_TAKEN && client->lease) {
        lease_step(lease, LEASE_REQUEST_TAKEN);
        ensure_prepared_note_taken(&lease->tracker);
        if (client->reader && !client->is_on_detour)
            client->relay->balancer->sent(client, request);
    }
    return step;
}

/* The messages that need none */

/* The server ignores Flush and Sync here, but only until it fails: so they stop with us. */
static enum step during_copy(struct client *client, const struct message *request)
{
    if (request->type == 'H' || request->type == 'S')
        return STEP_TAKEN;
    if (stream_is_congested(&client->backend->stream))
        return STEP_LATER;
    request_forward(client, request);
    if (request->type != 'd')
        pending_end_copy(&client->backend->pending);
    return STEP_TAKEN;
}

/* COPY data may be ahead of the server's request for it; any other is ignored. */
static enum step on_flush_or_stray_copy(struct client *client, uint8_t type)
{
    bool is_held = client->lease && lease_state_holds_requests(client->lease->state);
    if (is_held || (client->lease && type == 'H'))
        backend_flush(client->backend);
    return is_held && type != 'H' ? STEP_LATER : STEP_TAKEN;
}

/* Without a backend there is no transaction and no portal. */
static bool answer_without_backend(struct client *client, const struct message *request)
{
    if (request->type == 'Q')
        return deferred_set_answer_query(client, request);
    if (request->type == 'S' && !request->size) {
        write_ready(client_output(client), 'I');
        return true;
    }
    return request->type == 'C' && extended_close_here(client, request);
}

static bool skips(struct client *client, const struct message *request)
{
    if (client->skip == SKIP_QUERY) {
        client->skip = SKIP_NOTHING;
        write_ready(client_output(client), 'I');
        return true;
    }
    if (request->type == 'S')
        client->skip = SKIP_NOTHING;
    return client->skip == SKIP_TO_SYNC;
}

static bool awaits_replies(struct client *client)
{
    return client->backend && (!backend_await(client->backend) ||
                               (client->lease && client->lease->state == LEASE_FINISHING));
}

/* A client that is still there may want to read the answers to what it sent before. */
static enum step on_terminate(struct client *client)
{
    bool in_copy = client->lease && client->backend->pending.in_copy;
    if (!client->stream.at_end && !in_copy && awaits_replies(client))
        return STEP_LATER;
    if (!client->stream.at_end && buffer_size(&client->stream.out)) {
        stream_finish(&client->stream);
        return STEP_LATER;
    }
    if (client->lease)
        client->backend->may_finish = pending_count(&client->backend->pending) > 0;
    client_close(client, "the client ended the session");
    return STEP_TAKEN;
}

/* This is on every request's path: two bytes of the text rule out all but SHOW and PGPOOL. */
static bool may_be_intercepted(const struct client *client, const struct message *request)
{
    if (client->intercepted || client_is(client, CLIENT_STATE_CONSOLE))
        return true;
    if (request->type != 'Q' && request->type != 'P')
        return false;
    struct span text = request->body;
    size_t at = request->type == 'P' ? strnlen((const char *)text.data, text.size) + 1 : 0;
    if (at + 2 > text.size)
        return false;
    int first = text.data[at] | ' ', second = text.data[at + 1] | ' ';
    return first < 'a' || (first == 's' && second == 'h') || (first == 'p' && second == 'g');
}

static enum step take_request(struct client *client, const struct message *request)
{
    struct backend *backend = client->backend;
    if (request->type == 'X')
        return on_terminate(client);
    if (backend && !client->lease)
        return STEP_LATER; /* until its batch has answered it */
    if (backend && backend->pending.in_copy)
        return during_copy(client, request);
    if (client->skip && skips(client, request))
        return STEP_TAKEN;
    if (strchr("dcfH", request->type))
        return on_flush_or_stray_copy(client, request->type);
    if (!backend && stream_is_congested(&client->stream))
        return STEP_LATER;

    enum step step;
    if (may_be_intercepted(client, request) &&
        client->relay->interceptor->take(client, request, &step))
        return step;
    if (!backend && answer_without_backend(client, request))
        return STEP_TAKEN;
    if ((request->type == 'P' || request->type == 'Q') && extended_awaits_rest(client, request))
        return STEP_LATER;
    return use_backend(client, request);
}

/* Framing */

static bool is_acceptable(struct client *client, enum framing framing,
                          const struct message *request)
{
    if (framing == FRAMING_OK && (!request->type || !strchr("QPBDECSHFXdcf", request->type)))
        client_fail(client, "08P01", "invalid frontend message type %d", request->type);
    else if (framing != FRAMING_OK ||
             request->size >
                 (strchr("QPBFd", request->type) ? MESSAGE_MAX_SIZE - 5 : SMALL_MESSAGE_LIMIT - 4))
        client_fail(client, "08P01", "invalid message length");
    return !client_is(client, CLIENT_STATE_CLOSED);
}

/* COPY data changes nothing here, and may come a line at a time: a run of it is sent as one. */
static size_t pass_copy_data(struct backend *backend, struct span input)
{
    if (!backend || !backend->pending.in_copy || stream_is_congested(&backend->stream))
        return 0;
    size_t size = message_measure_run(input, 'd');
    buffer_append(backend_output(backend), input.data, size);
    return size;
}

/* On a detour nothing goes but that one request, and only once a standby is ready for it. */
static bool awaits_balancer(struct client *client, struct span input)
{
    bool is_taken = client->is_on_detour ||
                    (client->pool && client->pool->settings.balances_reads &&
                     client->relay->balancer && client->relay->balancer->take(client, input));
    return is_taken && !(client->is_on_detour && client->detour_left);
}

static size_t next_request(struct client *client, struct span input)
{
    size_t passed = pass_copy_data(client->backend, input);
    if (passed)
        return passed;
    struct message request = { 0 };
    enum framing framing = message_peek(input, &request);
    if (framing == FRAMING_SHORT || !is_acceptable(client, framing, &request) ||
        !message_has_head(&request))
        return 0;

    client->body_is_sent = false;
    client->has_asked = true;
    if (request.type == 'B' && !client->backend && client->pool && !client->is_on_detour &&
        (passed = deferred_set_answer_group(client, input)))
        return passed;
    if (awaits_balancer(client, input) || take_request(client, &request) == STEP_LATER ||
        client_is(client, CLIENT_STATE_CLOSED))
        return 0;
    if (client->is_on_detour)
        client->detour_left -= (uint32_t)message_bytes(&request).size;
    if (client->lease)
        begin_retry_note(&client->lease->retry, &request);
    if (client->reserved_bytes)
        extended_drop_reservation(client);
    client->body_left = request.size - (uint32_t)request.body.size;
    if (client->body_left && client->body_is_sent)
        client->backend->pending.request_is_cut = true;
    return message_bytes(&request).size;
}

/* The client has nothing more to send for now. */
static void note_end_of_input(struct lease *lease, bool took_any, bool took_all)
{
    struct backend *backend = lease->client->backend;
    if (took_any && took_all && (lease->state == LEASE_RELAYING || lease->state == LEASE_HOLDING))
        lease_ask_ahead(lease);
    if ((lease_state_holds_requests(lease->state) && !backend->pending.in_copy) ||
        pending_is_only_prologue(&backend->pending))
        backend_flush(backend);
    if (!took_any)
        return;
    if (lease->state == LEASE_UNUSED)
        lease_step(lease, LEASE_REQUEST_TAKEN); /* it was skipped, or answered here */

    backend_check_rest(backend);
}

static size_t on_input(struct stream *stream, struct span input)
{
    struct client *client = client_of(stream);
    client->progress_at = clock_now_us();
    struct span rest = input;
    for (size_t taken = 1; taken && rest.size && !client_is(client, CLIENT_STATE_CLOSED);) {
        if (client->relay->usher && !client->is_on_detour &&
            client->relay->usher->see_out(client, rest))
            return input.size;
        taken = client->body_left ? continue_body(client, rest) : next_request(client, rest);
        rest = span_after(rest, taken);
    }
    if (client->pool && !client_is(client, CLIENT_STATE_CLOSED))
        traffic_add(client, TRAFFIC_BYTES_RECEIVED, input.size - rest.size);
    if (client->lease && !client->body_left)
        note_end_of_input(client->lease, rest.size < input.size, rest.size == 0);
    return input.size - rest.size;
}

static void on_drained(struct stream *stream)
{
    struct client *client = client_of(stream);
    client->progress_at = clock_now_us();
    stream_resume(stream);
    if (client->backend)
        stream_resume(&client->backend->stream);
}

/* Waiting for a backend */

/* Answers with an error the request for which a client is still waiting to start. */
static void fail_unsent(struct client *client, const char *sqlstate, const char *text)
{
    struct span input = buffer_span(&client->stream.in);
    /* Its transaction is open as far as it knows, and there is no backend to fail that on. */
    if (client->session.undone_begin) {
        client_fail(client, sqlstate, "%s", text);
        return;
    }
    write_own_error(client_output(client), "ERROR", sqlstate, text, NULL);
    client->skip =
        input.size && (input.data[0] == 'Q' || input.data[0] == 'F') ? SKIP_QUERY : SKIP_TO_SYNC;
    client_note_rest(client, CLIENT_IDLE, clock_now_us());
}

static void on_granted(struct waiter *waiter, struct backend *backend)
{
    struct client *client = client_of_waiter(waiter);
    if (!client_may_use(client, backend)) {
        backend_release_soon(backend);
        client_fail(client, "28000", "PostgreSQL now demands %s: log in again",
                    server_auth_needs_password(backend->login.method)
                        ? "a password of this user"
                        : "a stricter login of this user");
    } else if (!batch_start(client, backend)) {
        lease_begin(client, backend);
    }
}

/*
 * What may pass fails only the statement, but PgBouncer's clients expect to be closed. A login that
 * the server refuses ends any client.
 */
static void on_refused(struct waiter *waiter, struct span error, const struct dial_result *attempt)
{
    struct client *client = client_of_waiter(waiter);
    if ((attempt && attempt->outcome != DIAL_UNAVAILABLE) ||
        client->process->settings->is_pgbouncer) {
        client_fail_with(client, error);
        return;
    }
    client_log(client, LEVEL_WARNING, "%s", error_field(error, 'M'));
    fail_unsent(client, error_field(error, 'C'), error_field(error, 'M'));
}

static void on_cancel_at_console(struct client *client)
{
    if (client->intercepted)
        client->relay->interceptor->cancel(client);
}

static void on_cancel_unsent(struct client *client)
{
    bool is_waiting = client->lease ? lease_state_is_unused(client->lease->state) &&
                                          !client->skip && buffer_size(&client->stream.in)
                                    : pool_give_up(client->pool, &client->waiter);
    if (is_waiting)
        fail_unsent(client, "57014", "canceling statement due to user request");
    else
        on_cancel_at_console(client);
}

static void on_closing(struct client *client)
{
    if (client->lease)
        lease_abandon(client->lease);
    else if (client->backend)
        batch_abandon(client);
    if (client->long_scan)
        query_finish_scan(client);
    extended_drop_reservation(client);
    if (client->intercepted)
        client->relay->interceptor->closing(client);
}

const struct client_ops relay_ops = {
    .state = CLIENT_STATE_RELAY,
    .stream = { .input = on_input, .ended = client_on_ended, .drained = on_drained },
    .waiter = { .granted = on_granted, .refused = on_refused },
    .check_timeouts = timeouts_check_pooled,
    .cancel_unsent = on_cancel_unsent,
    .closing = on_closing,
};

const struct client_ops console_ops = {
    .state = CLIENT_STATE_CONSOLE,
    .stream = { .input = on_input, .ended = client_on_ended, .drained = on_drained },
    .check_timeouts = timeouts_check_console,
    .cancel_unsent = on_cancel_at_console,
    .closing = on_closing,
};

/* For the interceptor */

bool request_may_be_answered(struct client *client)
{
    return !awaits_replies(client) && !stream_is_congested(&client->stream) &&
           !(client->backend && client->backend->pending.reply_left);
}

void request_conclude(struct client *client, uint8_t status_without_backend)
{
    struct backend *backend = client->backend;
    if (backend && backend->pending.group_open) {
        write_empty_message(backend_output(backend), 'S');
        expect_sync(client);
        return;
    }
    uint8_t status = backend ? backend->pending.status : status_without_backend;
    if (status == 'I' && client->intercepted)
        client->relay->interceptor->transaction_ended(client);
    write_ready(client_output(client), status);
}

void request_refuse(struct client *client, uint8_t type, const struct refusal *refusal)
{
    if (client->lease && !pending_is_between_transactions(&client->backend->pending))
        tracker_refuse(&client->lease->tracker, refusal, EFFECT_NONE);
    else
        reply_write_refusal(client, refusal);
    if (type != 'Q' && type != 'F')
        client->skip = SKIP_TO_SYNC;
}
