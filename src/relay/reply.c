#include "relay/reply.h"

#include "relay/traffic.h"
#include "session/sql_names.h"
#include "session/startup_resets.h"
#include "session/statement_replies.h"

void reply_forward_data(struct client *client, struct span bytes)
{
    client->reply_is_cut = client->backend->pending.reply_left > 0;
    buffer_append_span(client_output(client), bytes);
    traffic_add(client, TRAFFIC_BYTES_SENT, bytes.size);
}

/* A listener knows its own notifications by the process id that it was told at its login. */
static struct span rename_sender(struct client *client, const struct message *notification)
{
    struct span bytes = message_bytes(notification), body = notification->body;
    if (body.size < 4 || load_u32(body.data) != client->backend->login.cancel_key >> 32)
        return bytes;
    size_t header_size = bytes.size - body.size;
    uint64_t key = shared_get(client->process->shared->cancel_keys[client->index]);
    buffer_append(client_output(client), bytes.data, header_size);
    write_u32(client_output(client), (uint32_t)(key >> 32));
    return span_after(body, 4);
}

void reply_forward(struct client *client, const struct message *reply)
{
    client->backend->pending.reply_session = &client->session;
    reply_forward_data(client,
                       reply->type == 'A' ? rename_sender(client, reply) : message_bytes(reply));
}

void reply_write_refusal(struct client *client, const struct refusal *refusal)
{
    write_own_error(client_output(client), "ERROR", refusal->sqlstate, refusal->text,
                    refusal->routine);
}

static void forward_spliced_error(struct client *client, const struct tracker *tracker,
                                  const struct message *reply)
{
    size_t mark = message_begin(client_output(client), 'E');
    startup_resets_correct_error(tracker, reply->body, client_output(client));
    message_end(client_output(client), mark);
}

/* The client hears of an error even if the message that failed was ours. */
static void take_error(struct backend *backend, const struct tracker *tracker,
                       const struct message *reply)
{
    const struct pending_reply *head = pending_head(&backend->pending);
    struct client *client = client_of_session(head->session);
    const struct refusal *refusal = head->hidden && startup_resets_is_guard_error(reply->body)
                                        ? &startup_reset_refusal
                                        : head->refusal;
    bool is_spliced = head->is_spliced && message_is_whole(reply);
    backend->pending.in_copy = false;
    statement_replies_note_error(backend, head, reply->body);
    /* After an error the server ignores all up to the next Sync, which may not have been sent yet.
     */
    bool has_sync = head->kind >= PENDING_SYNC || pending_skip_to_sync(&backend->pending);
    if (!client)
        return;
    if (!has_sync)
        client->skip = SKIP_TO_SYNC;

    struct span cause = tracker ? sql_names_first_error(tracker, reply->body) : span_of(NULL, 0);
    if (refusal)
        reply_write_refusal(client, refusal);
    else if (cause.size)
        write_error(client_output(client), "ERROR", cause);
    else if (is_spliced)
        forward_spliced_error(client, tracker, reply);
    else
        reply_forward(client, reply);
}

static void note_for_session(struct tracker *tracker, const struct pending_reply *head,
                             const struct message *reply)
{
    struct client *client = client_of_session(tracker->session);
    if (head->effect == EFFECT_DESCRIBED || head->effect == EFFECT_UNNAMED_DESCRIBED)
        statement_replies_note_description(tracker, head, reply);
    else if (reply->type == 'C' && statement_replies_note_tag(tracker, reply->body) &&
             client->intercepted)
        client->relay->interceptor->statements_dropped(client);
}

enum reply_event reply_take(struct backend *backend, struct tracker *tracker,
                            const struct message *reply)
{
    struct pending_reply *head = pending_at(&backend->pending, 0);
    struct client *client = head->hidden ? NULL : client_of_session(head->session);
    bool is_last = pending_ends_with(head, reply->type);
    if (reply->type == 'E') {
        take_error(backend, tracker, reply);
        return REPLY_ERROR;
    }
    /* What was sent after a COPY FROM STDIN would be read as its data. */
    if ((reply->type == 'Z' && !is_last) ||
        (reply->type == 'G' && pending_count(&backend->pending) > 1))
        return REPLY_UNEXPECTED;

    if (tracker)
        note_for_session(tracker, head, reply);
    if (head->is_spliced && reply->type == 'C')
        head->hidden = startup_resets_note_complete(tracker);
    if (is_last && head->effect)
        statement_replies_note_success(backend, tracker, head);
    if (is_last)
        pending_pop(&backend->pending);
    if (reply->type == 'Z')
        return REPLY_READY;
    if (client)
        reply_forward(client, reply);
    if (reply->type != 'G')
        return REPLY_TAKEN;
    backend->pending.in_copy = true;
    return REPLY_COPY_IN;
}
