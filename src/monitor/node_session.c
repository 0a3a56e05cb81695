#include "monitor/node_session.h"

#include "base/clock.h"
#include "monitor/probe.h"

void node_session_init(struct node_session *session, struct process *process,
                       const struct node_session_ops *ops)
{
    *session = (struct node_session){ .ops = ops, .process = process };
    stream_init(&session->stream, &process->loop, NULL);
}

void node_session_close(struct node_session *session)
{
    dial_abandon(&session->dial);
    dial_hang_up(&session->stream);
    buffer_free(&session->row);
    session->is_open = session->is_asking = false;
}

static void fail(struct node_session *session, const char *reason)
{
    char copy[256];
    (void)snprintf(copy, sizeof copy, "%s", reason);
    node_session_close(session);
    session->ops->changed(session, copy);
}

static void take_answer(struct node_session *session)
{
    struct buffer row = session->row;
    struct reader reader = reader_over(buffer_span(&row));
    session->row = (struct buffer){ 0 };
    if (session->is_asking && read_u16(&reader)) {
        session->is_asking = false;
        session->ops->answered(session, reader);
    } else {
        fail(session, "it does not answer");
    }
    buffer_free(&row);
}

static size_t on_input(struct stream *stream, struct span input)
{
    struct node_session *session = container_of(stream, struct node_session, stream);
    struct message reply;
    enum framing framing = message_peek_whole(input, MESSAGE_HEAD_LIMIT, &reply);
    if (framing == FRAMING_INVALID)
        fail(session, "it does not speak PostgreSQL's protocol");
    if (framing != FRAMING_OK)
        return 0;
    if (reply.type == 'E')
        fail(session, error_field(reply.body, 'M'));
    else if (reply.type == 'D' && !buffer_size(&session->row))
        buffer_append_span(&session->row, reply.body);
    else if (reply.type == 'Z')
        take_answer(session);
    return message_bytes(&reply).size;
}

static void on_ended(struct stream *stream, const char *error)
{
    fail(container_of(stream, struct node_session, stream),
         error ? error : "it closed the connection");
}

static void on_dialed(void *context, const struct dial_result *result)
{
    static const struct stream_handler handler = { .input = on_input, .ended = on_ended };
    struct node_session *session = context;
    session->dial = NULL;
    if (result->outcome != DIAL_READY) {
        fail(session, error_field(result->error, 'M'));
        return;
    }
    session->stream.handler = &handler;
    session->server = result->inspection->server;
    session->dialed_at = result->destination.dialed_at;
    session->is_open = true;
    write_parse(stream_output(&session->stream), "", session->ops->question);
    session->ops->changed(session, NULL);
}

void node_session_open(struct node_session *session, const struct node *node)
{
    /* The role's own defaults must neither stop the question, nor redirect it. */
    static const char parameters[] = "application_name\0droverd read index\0"
                                     "search_path\0pg_catalog\0"
                                     "statement_timeout\0"
                                     "0\0"
                                     "default_transaction_isolation\0read committed";
    if (session->is_open || session->dial)
        return;
    struct secret plain = { .kind = SECRET_PLAIN };
    struct dial_request request = { .node = node,
                                    .parameters = span_of(parameters, sizeof parameters),
                                    .eviction = EVICT_UNNEEDED,
                                    .inspects = true,
                                    .is_quiet = true };
    probe_choose_login(session->process->config, node, &request, &plain);
    session->dial = dial_start(session->process, &session->stream, &request, on_dialed, session);
}

void node_session_ask(struct node_session *session)
{
    struct buffer *out = stream_output(&session->stream);
    session->is_asking = true;
    session->asked_at = clock_now_us();
    write_bind_and_execute(out, "", NULL, true);
    write_empty_message(out, 'S');
}
