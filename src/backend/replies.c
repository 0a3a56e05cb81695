#include "backend/replies.h"

#include "backend/internal_query.h"
#include "base/clock.h"
#include "wire/pairs.h"

#include <sys/param.h>

static size_t continue_reply(struct backend *backend, struct span input)
{
    struct pending *pending = &backend->pending;
    struct span part = span_of(input.data, MIN(input.size, pending->reply_left));
    pending->reply_left -= (uint32_t)part.size;
    if (backend->reply_is_internal)
        internal_query_take_rest(backend, part);
    else if (pending->reply_session)
        backend->borrower_ops->data(backend, pending->reply_session, part);
    return part.size;
}

/* The client hears of it with its next ReadyForQuery, if the change is still there by then. */
static void take_parameter(struct backend *backend, struct span body)
{
    struct pair pair;
    if (!pairs_next(&body, &pair))
        return;
    struct buffer pairs = { 0 };
    struct atom *parameters = NULL;
    buffer_append_span(&pairs,
                       atom_span(backend->reported ? backend->reported : backend->parameters));
    pairs_set(&pairs, pair.name, pair.value);
    if (!atom_take(&parameters, &pairs))
        backend_out_of_memory(backend);
    else if (backend->reported)
        atom_assign(&backend->reported, parameters);
    else
        backend_set_parameters(backend, parameters);
    atom_assign(&parameters, NULL);
}

/* The server has now reported what the prologue and the request have changed between them. */
static void end_assumption(struct backend *backend, const struct pending_reply *head)
{
    if (backend->reported != backend->parameters && backend->borrower_ops && head &&
        head->kind != PENDING_INTERNAL)
        backend->borrower_ops->reply(backend, head, &(struct message){ .type = 'S' });
    backend_set_parameters(backend, backend->reported);
    atom_assign(&backend->reported, NULL);
}

/* PostgreSQL 13 reports each change at once, and may then be unable to encode the way back. */
static bool reports_passing_role(const struct pending_reply *head, struct span body)
{
    struct pair pair;
    return head && head->changes_role && pairs_next(&body, &pair) &&
           (strcmp(pair.name, "session_authorization") == 0 ||
            strcmp(pair.name, "is_superuser") == 0);
}

/* False if the reply makes no sense here. */
static bool take_reply(struct backend *backend, const struct message *reply)
{
    const struct pending_reply *head = pending_head(&backend->pending);
    bool is_internal = head && head->kind == PENDING_INTERNAL;
    if (message_is_fatal(reply)) {
        backend_fail(backend, error_field(reply->body, 'M'), reply->body);
        return true;
    }
    if (reply->type == 'S' && reports_passing_role(head, reply->body))
        return true;
    if (reply->type == 'S' && backend->reported) {
        take_parameter(backend, reply->body);
        return true;
    }
    if (reply->type == 'Z' && backend->reported)
        end_assumption(backend, head);
    if (reply->type == 'Z')
        backend->pending.status = reply->body.size == 1 ? reply->body.data[0] : 'E';
    if (reply->type == 'Z' && pending_count(&backend->pending) > 1)
        backend->ready_at = clock_now_us();

    /* Notifications, notices and parameters may come at any time, even to an idle backend. */
    bool fits = reply->type == 'A' || reply->type == 'N' || reply->type == 'S' || is_internal;
    if (is_internal && reply->type != 'A')
        internal_query_take_reply(backend, reply);
    else if (backend->borrower_ops)
        fits = backend->borrower_ops->reply(backend, head, reply);
    if (reply->type == 'S')
        take_parameter(backend, reply->body);
    return fits;
}

static size_t next_reply(struct backend *backend, struct span input)
{
    /* Rows are most of all traffic, and change nothing: a run of whole ones is sent as one. */
    const struct pending_reply *head = pending_head(&backend->pending);
    bool is_row = input.data[0] == 'D' || input.data[0] == 'd';
    size_t rows = is_row && head && !head->hidden ? message_measure_run(input, input.data[0]) : 0;
    if (rows) {
        if (head->session)
            backend->borrower_ops->data(backend, head->session, span_of(input.data, rows));
        return rows;
    }

    struct message reply;
    enum framing framing = message_peek(input, &reply);
    if (framing == FRAMING_SHORT || (framing == FRAMING_OK && !message_has_head(&reply)))
        return 0;
    if (framing == FRAMING_OK) {
        backend->pending.reply_left = reply.size - (uint32_t)reply.body.size;
        backend->pending.reply_session = NULL;
        backend->reply_is_internal = false;
        if (take_reply(backend, &reply))
            return message_bytes(&reply).size;
    }
    backend_fail(backend, "it sent a message that was not expected", span_of(NULL, 0));
    return 0;
}

size_t replies_read(struct stream *stream, struct span input)
{
    struct backend *backend = backend_of(stream);
    if (backend_cut_if_fenced(backend))
        return input.size;
    if (backend->downstream && stream_is_congested(backend->downstream) && !stream->at_end)
        return 0;

    struct span rest = input;
    for (size_t taken = 1; taken && rest.size;) {
        taken =
            backend->pending.reply_left ? continue_reply(backend, rest) : next_reply(backend, rest);
        rest = span_after(rest, taken);
        if (backend->activity == BACKEND_CLOSING)
            return input.size;
    }
    /* A backend is not passed on with a part of a message still to be read. */
    if (rest.size == 0 && pending_count(&backend->pending) == 0)
        backend_check_rest(backend);
    else if (backend->borrower_ops)
        backend->borrower_ops->progress(backend);
    return input.size - rest.size;
}
