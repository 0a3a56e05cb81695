#include "hooks/filter.h"

#include "hooks/progress.h"
#include "wire/pairs.h"

#include <sys/param.h>

enum { MB = 1024 * 1024, MAX_HELD_MB = 512, REPLY_HEAD_SIZE = 8 * 1024 };

struct filter {
    struct stream_filter base;
    drover_session *session;
    struct progress progress;
    struct sql_scan_options options; /* as the client was last told */

    struct buffer held;    /* input that the relay may not have yet */
    uint32_t request_left; /* of a long message whose head has been dealt with */
    bool drops_rest;
    size_t charged;       /* to the process, for a long statement that is held or not yet sent */
    bool is_charge_due;   /* that statement is still held */
    struct event *wakeup; /* once what it holds need wait no longer */

    struct buffer cut_reply; /* the start of one whose head has not all left */
    uint32_t reply_left;
};

static struct filter *filter_of(const struct stream *stream)
{
    return container_of(stream->filter, struct filter, base);
}

static struct stream *stream_of(const struct filter *filter)
{
    return &filter->session->client->stream;
}

/* The memory for long statements */

static void discharge(struct filter *filter)
{
    filter->session->hooks->held_bytes -= filter->charged;
    filter->charged = 0;
}

static void discharge_if_sent(struct filter *filter)
{
    if (!filter->is_charge_due && buffer_size(&stream_of(filter)->in) < MESSAGE_HEAD_LIMIT)
        discharge(filter);
}

/* Whether there is room to hold all of the message. */
static bool charge(struct filter *filter, const struct message *request)
{
    struct hooks *hooks = filter->session->hooks;
    if (filter->is_charge_due || message_is_whole(request))
        return true;
    discharge(filter);
    if (request->size > DROVER_MAX_STATEMENT ||
        hooks->held_bytes + request->size > (size_t)MAX_HELD_MB * MB)
        return false;
    filter->charged = request->size;
    filter->is_charge_due = true;
    hooks->held_bytes += filter->charged;
    return true;
}

/* Requests */

static void refuse_for_size(drover_statement *statement, const struct message *request)
{
    if (request->size > DROVER_MAX_STATEMENT)
        drover_statement_refuse(statement, "54000", "the statement is longer than %d MB",
                                DROVER_MAX_STATEMENT / MB);
    else
        drover_statement_refuse(statement, "53200",
                                "the long statements of all clients would take over %d MB",
                                MAX_HELD_MB);
}

/*
 * Where the commands of a Query end can depend on standard_conforming_strings and client_encoding.
 * What runs before it may change those, and the server tells only with its ReadyForQuery.
 */
static bool needs_current_options(const struct filter *filter, const drover_statement *statement)
{
    return statement->type == 'Q' &&
           (filter->progress.awaited_readies || filter->progress.group_has_run) &&
           sql_split_depends_on_options(statement->text);
}

/* False if the statement must wait. */
static bool judge(struct filter *filter, drover_statement *statement, const struct message *request)
{
    if (!message_is_whole(request)) {
        refuse_for_size(statement, request);
    } else if (!statement->is_well_formed) {
        drover_statement_refuse(statement, "08P01", "invalid message format");
    } else if (!needs_current_options(filter, statement)) {
        filter->session->hooks->statement(filter->session, statement);
    } else if (filter->progress.group_has_run) {
        drover_statement_refuse(statement, "0A000",
                                "send a Sync before a Query of several commands that has a "
                                "backslash, or a character beyond ASCII");
    } else {
        filter->base.is_waiting = true;
    }
    return !filter->base.is_waiting;
}

/* False if it must wait, for its rest or for replies. */
static bool take_statement(struct filter *filter, const struct message *request)
{
    bool has_hook = filter->session->hooks->statement != NULL;
    if (has_hook && charge(filter, request) && !message_is_whole(request))
        return false;
    drover_statement statement;
    statement_open(&statement, request, &filter->options);
    if (has_hook && !judge(filter, &statement, request))
        return false;
    filter->is_charge_due = false;
    filter->drops_rest = refusal_is_made(&statement.refusal);
    if (filter->drops_rest)
        statement_write_stand_in(
            &statement, filter->session->client->record->replication != REPLICATION_PHYSICAL,
            &stream_of(filter)->in);
    progress_note_statement(&filter->progress, &statement, &filter->options);
    return true;
}

/* Returns how much of the input is dealt with. */
static size_t take_request(struct filter *filter, struct span input)
{
    struct span part = span_of(input.data, MIN(input.size, filter->request_left));
    filter->request_left -= (uint32_t)part.size;
    if (!part.size) {
        struct message request;
        enum framing framing = message_peek(input, &request);
        if (framing == FRAMING_SHORT || (framing == FRAMING_OK && !message_has_head(&request)))
            return 0;
        filter->drops_rest = false;
        if (framing == FRAMING_INVALID) /* whoever reads this header ends the connection */
            request = (struct message){ .body = span_of(input.data + MESSAGE_HEADER_SIZE, 0) };
        else if (request.type != 'Q' && request.type != 'P')
            progress_note_request(&filter->progress, &request);
        else if (!take_statement(filter, &request))
            return 0;
        part = message_bytes(&request);
        filter->request_left = request.size - (uint32_t)request.body.size;
    }
    if (!filter->drops_rest)
        buffer_append_span(&stream_of(filter)->in, part);
    return part.size;
}

bool filter_see_out(struct filter *filter)
{
    struct client *client = filter->session->client;
    struct buffer held = filter->held;
    filter->held = (struct buffer){ 0 };
    bool has_gone = client->process->moves_clients && filter_is_at_rest(filter) &&
                    client->relay->usher->see_out(client, buffer_span(&held));
    if (has_gone)
        buffer_free(&held);
    else
        filter->held = held;
    return has_gone;
}

static void on_wakeup(evutil_socket_t fd, short what, void *filter)
{
    (void)fd, (void)what;
    if (!filter_see_out(filter))
        stream_run_filter(stream_of(filter));
}

/* What it holds is looked at from the loop, since the relay may be reading the input just now. */
static void wake_soon(struct filter *filter)
{
    struct stream *stream = stream_of(filter);
    if (!loop_set_timer(stream->loop, &filter->wakeup, 0, on_wakeup, filter))
        stream_output(stream)->failed = true;
}

/*
 * A client that is to move takes its next statement along unseen, so that only one hook sees it.
 * That waits for the replies before it, or a client that pipelines would never move.
 */
static bool hold_for_move(struct filter *filter, struct span fresh)
{
    const struct client *client = filter->session->client;
    uint8_t type = fresh.size ? fresh.data[0] : 0;
    if (!client->process->moves_clients || client->cannot_move || buffer_size(&filter->held) ||
        filter->request_left || (type != 'Q' && type != 'P' && type != 'B') ||
        !progress_is_between_groups(&filter->progress))
        return false;
    buffer_append_span(&filter->held, fresh);
    stream_of(filter)->in.failed |= filter->held.failed;
    filter->base.is_waiting = true;
    if (!filter->progress.awaited_readies)
        wake_soon(filter);
    return true;
}

static void on_arrived(struct stream *stream, struct span fresh)
{
    struct filter *filter = filter_of(stream);
    if (hold_for_move(filter, fresh))
        return;
    filter->progress.now = filter->session->client->progress_at = clock_now_us();
    filter->base.is_waiting = false;
    bool was_holding = buffer_size(&filter->held) > 0;
    if (was_holding)
        buffer_append_span(&filter->held, fresh);
    struct span input = was_holding ? buffer_span(&filter->held) : fresh, rest = input;
    for (size_t taken = 1; taken && rest.size; rest = span_after(rest, taken))
        taken = take_request(filter, rest);
    if (was_holding)
        buffer_consume(&filter->held, input.size - rest.size);
    else
        buffer_append_span(&filter->held, rest);
    stream->in.failed |= filter->held.failed || filter->progress.requests.failed;
}

/* Replies */

static void note_parameter(struct filter *filter, struct pair pair)
{
    if (strcmp(pair.name, "client_encoding") == 0)
        filter->options.encoding = sql_encoding_from_name(pair.value);
    else if (strcmp(pair.name, "standard_conforming_strings") == 0)
        filter->options.backslash_escapes = strcmp(pair.value, "off") == 0;
}

static void note_parameters(struct filter *filter, struct span pairs)
{
    for (struct pair pair; pairs_next(&pairs, &pair);)
        note_parameter(filter, pair);
}

/* Puts the hook's error in place of the server's, if that is what the output has at `at`. */
static void restore_refusal(struct filter *filter, size_t at)
{
    struct buffer *out = &stream_of(filter)->out, rest = { 0 };
    struct span bytes = span_after(buffer_span(out), at);
    struct message error;
    struct hook_refusal refusal;
    if (message_peek(bytes, &error) != FRAMING_OK || error.type != 'E' ||
        !message_is_whole(&error) ||
        !refusal_read_error(error.body, filter->options.encoding == SQL_ENCODING_UTF8, &refusal))
        return;
    buffer_append_span(&rest, span_after(bytes, message_bytes(&error).size));
    out->end = out->start + (uint32_t)at;
    write_own_error(out, "ERROR", refusal.sqlstate, refusal.message, NULL);
    buffer_append_span(out, buffer_span(&rest));
    out->failed |= rest.failed;
    buffer_free(&rest);
}

/* Returns how much of `bytes` is dealt with: nothing, until the reply's head is there. */
static size_t take_reply(struct filter *filter, struct span bytes)
{
    struct message reply;
    if (message_peek(bytes, &reply) != FRAMING_OK ||
        reply.body.size < MIN(reply.size, (uint32_t)REPLY_HEAD_SIZE))
        return 0;
    if (reply.type == 'S')
        note_parameters(filter, reply.body);
    else if (reply.type != 'D')
        progress_note_reply(&filter->progress, &reply);
    filter->reply_left = reply.size - (uint32_t)reply.body.size;
    return message_bytes(&reply).size;
}

/* A replication client's output is cut anywhere. */
static size_t continue_cut_reply(struct filter *filter, struct span bytes)
{
    struct buffer *cut = &filter->cut_reply;
    size_t before = buffer_size(cut), added = MIN(bytes.size, (size_t)REPLY_HEAD_SIZE);
    buffer_append(cut, bytes.data, added);
    stream_of(filter)->out.failed |= cut->failed;
    size_t taken = take_reply(filter, buffer_span(cut));
    if (!taken)
        return added;
    buffer_free(cut);
    return taken - before;
}

static size_t take_output(struct filter *filter, size_t at)
{
    const struct buffer *out = &stream_of(filter)->out;
    assert(out->data && at < buffer_size(out));
    size_t skipped = MIN(buffer_size(out) - at, filter->reply_left), taken = 0;
    filter->reply_left -= (uint32_t)skipped;
    if (skipped)
        return skipped;
    if (!buffer_size(&filter->cut_reply)) {
        if (filter->session->hooks->statement)
            restore_refusal(filter, at);
        taken = take_reply(filter, span_after(buffer_span(out), at));
    }
    return taken ? taken : continue_cut_reply(filter, span_after(buffer_span(out), at));
}

static void on_leaving(struct stream *stream, size_t at)
{
    struct filter *filter = filter_of(stream);
    filter->progress.now = clock_now_us();
    while (at < buffer_size(&stream->out) && !stream->out.failed)
        at += take_output(filter, at);
    discharge_if_sent(filter);
    if (filter->base.is_waiting && !filter->progress.awaited_readies)
        wake_soon(filter);
}

struct filter *filter_new(drover_session *session)
{
    struct filter *filter = calloc(1, sizeof *filter);
    if (!filter)
        return NULL;
    filter->base = (struct stream_filter){ .arrived = on_arrived, .leaving = on_leaving };
    filter->session = filter->progress.session = session;
    return filter;
}

void filter_start(struct filter *filter)
{
    note_parameters(filter, atom_span(filter->session->client->session.parameters));
    filter->progress.is_skipping = filter->session->client->skip == SKIP_TO_SYNC;
    stream_set_filter(stream_of(filter), &filter->base);
}

bool filter_is_at_rest(struct filter *filter)
{
    stream_show_output(stream_of(filter));
    return !buffer_size(&filter->held) && !buffer_size(&stream_of(filter)->in) &&
           !filter->request_left && !buffer_size(&filter->cut_reply) && !filter->reply_left &&
           progress_is_at_rest(&filter->progress);
}

struct texts *filter_texts(struct filter *filter)
{
    return &filter->progress.texts;
}

void filter_free(struct filter *filter)
{
    stream_show_output(stream_of(filter));
    stream_of(filter)->filter = NULL;
    filter->progress.now = clock_now_us();
    if (!filter->session->client->has_moved)
        progress_cut_off(&filter->progress);
    progress_free(&filter->progress);
    discharge(filter);
    loop_drop_event(&filter->wakeup);
    buffer_free(&filter->held);
    buffer_free(&filter->cut_reply);
    free(filter);
}
