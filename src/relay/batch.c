#include "relay/batch.h"

#include "relay/cancel.h"
#include "relay/reply.h"
#include "relay/traffic.h"
#include "session/arrival.h"
#include "session/ensure_prepared.h"
#include "session/replay.h"
#include "session/sequences.h"

enum { MAX_BATCH_SIZE = 8, MAX_REQUEST_BYTES = 4 * 1024, MAX_BACKLOG_BYTES = 16 * 1024 * 1024 };

struct batch {
    struct relay *relay;
    struct backend *backend;
    struct batch_member {
        struct client *client; /* NULL once it has been answered, or has left */
        uint64_t fingerprint;
        struct server_statement *named; /* what its Bind names; valid until its request is sent */
    } members[MAX_BATCH_SIZE];
    size_t count, running;    /* the member whose statement the server is running */
    struct statement_run run; /* of that statement */
};

/* Who qualifies */

static bool judge_scan(struct batch_member *member, const struct sql_result *scan)
{
    const struct client *client = member->client;
    member->fingerprint = scan->fingerprint;
    struct catalog *catalog = &client->pool->catalog;
    if (!(scan->flags & SQL_BATCHABLE) ||
        !stored_code_is_known(catalog, &scan->names, clock_now_us()))
        return false;
    struct effects effects = stored_code_effects_of(catalog, scan);
    return !effects.flags &&
           !(client->session.has_own_defaults && (scan->may_reset | effects.resets)) &&
           fingerprints_is_proven(&client->relay->fingerprints, client->pool, scan->fingerprint);
}

static bool judge_text(struct batch_member *member, struct backend *backend, struct span text)
{
    struct sql_result scan = sql_scan_text(text, &backend->scan_options);
    bool qualifies = judge_scan(member, &scan);
    sql_result_free(&scan);
    return qualifies;
}

static bool judge_named(struct batch_member *member, struct backend *backend, const char *name)
{
    const struct session *session = &member->client->session;
    const struct prepared *prepared = prepared_find(session, name);
    member->named = prepared ? ensure_prepared_find(session, backend, true, prepared) : NULL;
    return member->named && judge_scan(member, &prepared->statement->scan);
}

/* Takes the next message off `rest`, if it is whole and of that type. */
static bool take(struct span *rest, uint8_t type, struct reader *body)
{
    struct message message;
    if (message_peek(*rest, &message) != FRAMING_OK || !message_is_whole(&message) ||
        message.type != type)
        return false;
    *body = reader_over(message.body);
    *rest = span_after(*rest, message_bytes(&message).size);
    return true;
}

/* A Query; or Parse if the statement is unnamed, Bind, perhaps Describe, Execute and Sync. */
static bool judge_request(struct batch_member *member, struct backend *backend)
{
    struct span rest = buffer_span(&member->client->stream.in);
    struct reader parse, bind, body;
    if (rest.size > MAX_REQUEST_BYTES)
        return false;
    if (take(&rest, 'Q', &body))
        return !rest.size && judge_text(member, backend, body.rest);

    bool parses = take(&rest, 'P', &parse);
    if (!take(&rest, 'B', &bind) || (take(&rest, 'D', &body) && read_u8(&body) != 'P') ||
        !take(&rest, 'E', &body) || !take(&rest, 'S', &body) || rest.size)
        return false;
    read_text(&bind);
    const char *name = read_text(&bind);
    if (!parses)
        return name[0] && judge_named(member, backend, name);
    return !bind.overran && !name[0] && !read_text(&parse)[0] &&
           judge_text(member, backend, span_of_text(read_text(&parse)));
}

/* Not a client that has statements of droverd's own: its request might name one. */
static bool judge(struct batch_member *member, struct backend *backend)
{
    struct client *client = member->client;
    if (!client_is(client, CLIENT_STATE_RELAY))
        return false;
    session_keep_parameters(&client->session, backend);
    return client->session.settings == backend->state.settings &&
           client->waiter.defaults == backend->defaults && !client->session.undone_begin &&
           client_may_use(client, backend) && !client->skip && !client->intercepted &&
           !client->stream.offering && !stream_is_congested(&client->stream) &&
           judge_request(member, backend);
}

/* Sending */

static void send_message(const struct batch_member *member, struct backend *backend,
                         const struct message *request)
{
    static const uint8_t kinds[] = {
        ['P'] = PENDING_PARSE,   ['B'] = PENDING_BIND, ['D'] = PENDING_DESCRIBE,
        ['E'] = PENDING_EXECUTE, ['S'] = PENDING_SYNC, ['Q'] = PENDING_QUERY
    };
    struct session *session = &member->client->session;
    struct pending_reply entry = { .kind = kinds[request->type], .session = session };
    if (request->type == 'P' || request->type == 'Q')
        entry.effect = EFFECT_UNNAMED_REPLACED;
    if (request->type == 'P' &&
        !(entry.statement = statement_intern(session->table, span_after(request->body, 1),
                                             &backend->scan_options)))
        backend_out_of_memory(backend);
    if (request->type == 'B' && member->named) {
        traffic_add(member->client, TRAFFIC_BINDS, 1);
        entry.key = member->named->key;
        server_statements_touch(&backend->statements, member->named);
        server_statement_write_renamed(backend_output(backend), request, entry.key);
    } else {
        buffer_append_span(backend_output(backend), message_bytes(request));
    }
    backend_expect(backend, entry);
    statement_assign(&entry.statement, NULL);
}

static void send_request(const struct batch_member *member, struct backend *backend, int64_t now)
{
    struct client *client = member->client;
    client_attach(client, backend);
    client_set_activity(client, CLIENT_ACTIVE, now);
    session_note_arrival(&client->session, backend);
    sequences_discard_on_arrival(backend);
    struct span rest = buffer_span(&client->stream.in);
    for (struct message request; message_peek(rest, &request) == FRAMING_OK;) {
        send_message(member, backend, &request);
        rest = span_after(rest, message_bytes(&request).size);
    }
    traffic_add(client, TRAFFIC_BYTES_RECEIVED, buffer_size(&client->stream.in));
    stream_drop_input(&client->stream);
}

/* Replies */

static void note_run(struct batch *batch, enum run_outcome outcome)
{
    fingerprints_note_run(&batch->relay->fingerprints, pool_of(batch->backend), &batch->run,
                          outcome);
}

static void start_run(struct batch *batch, int64_t now)
{
    uint64_t fingerprint =
        batch->running < batch->count ? batch->members[batch->running].fingerprint : 0;
    batch->run = (struct statement_run){ .fingerprint = fingerprint, .started_at = now };
}

static struct backend *end_batch(struct batch *batch)
{
    note_run(batch, RUN_FAILED);
    backend_take_back(batch->backend);
    loop_bury(&batch->relay->process->loop, batch);
    return batch->backend;
}

/* What runs for nobody may run for long, and is ended as it is for any client that leaves. */
static void close_if_deserted(struct batch *batch)
{
    for (size_t i = batch->running; i < batch->count; i++) {
        if (batch->members[i].client) {
            cancel_if_due(batch->backend);
            return;
        }
    }
    backend_close(end_batch(batch), "all the clients of its batch have left");
}

static void take_ready(struct batch *batch)
{
    struct backend *backend = batch->backend;
    struct client *client = batch->members[batch->running].client;
    int64_t now = clock_now_us();
    note_run(batch, client ? RUN_SUCCEEDED : RUN_FAILED);
    batch->members[batch->running++].client = NULL;
    if (client) {
        client_report_parameters(client, backend->parameters);
        write_ready(client_output(client), 'I');
        int64_t took = now - shared_get(client->record->since);
        histogram_add(&backend->owner->record->transactions, took);
        traffic_note_query(client, took);
        client_detach(client);
        client_note_rest(client, CLIENT_IDLE, now);
    }
    start_run(batch, now);
    if (batch->running < batch->count)
        close_if_deserted(batch);
}

/* The others cannot wait for a client that does not read. */
static void check_backlog(struct client *client)
{
    if (!client || buffer_size(&client->stream.out) <= MAX_BACKLOG_BYTES)
        return;
    client_log(client, LEVEL_WARNING,
               "closing a client: it does not read a large result, and others share its backend");
    client_close(client, "it did not read the result of a batched statement");
}

static bool on_reply(struct backend *backend, const struct pending_reply *head,
                     const struct message *reply)
{
    struct batch *batch = backend->borrower;
    if (reply->type == 'S' && head) {
        note_run(batch, RUN_CHANGED_SESSION);
        /* With others behind the statement, the server cannot be asked what else it has left. */
        backend_close_on_release(backend, "a batched statement changed its session");
    }
    if (reply->type == 'S' || reply->type == 'A' || !head)
        return reply->type == 'S' || reply->type == 'A' || reply->type == 'N';

    batch->run.reply_bytes += reply->body.size;
    enum reply_event event = reply_take(backend, NULL, reply);
    if (event == REPLY_ERROR)
        note_run(batch, RUN_FAILED);
    if (event == REPLY_READY)
        take_ready(batch);
    else if (event == REPLY_TAKEN || event == REPLY_ERROR)
        check_backlog(batch->members[batch->running].client);
    return event != REPLY_UNEXPECTED && event != REPLY_COPY_IN;
}

static void on_data(struct backend *backend, void *session, struct span bytes)
{
    struct batch *batch = backend->borrower;
    batch->run.reply_bytes += bytes.size;
    reply_forward_data(client_of_session(session), bytes);
    check_backlog(client_of_session(session));
}

static void on_at_rest(struct backend *backend)
{
    if (backend->cancel)
        return;
    end_batch(backend->borrower);
    if (backend->pending.status != 'I')
        backend_close_on_release(backend, "a batch left a transaction open");
    backend->state.unnamed_is_clients = false;
    pool_release(backend, clock_now_us());
}

/* The server's last word goes to the client whose statement was running. */
static void on_lost(struct backend *backend, const char *reason, struct span fatal)
{
    struct batch *batch = backend->borrower;
    end_batch(batch);
    for (size_t i = batch->running; i < batch->count; i++) {
        struct client *client = batch->members[i].client;
        if (!client)
            continue;
        client_detach(client);
        client_fail_with_backend(client, reason, i == batch->running ? fatal : span_of(NULL, 0));
    }
}

bool batch_start(struct client *first, struct backend *backend)
{
    static const struct backend_borrower_ops ops = { on_reply, on_data, cancel_if_due, on_at_rest,
                                                     on_lost };
    struct pool *pool = first->pool;
    if (!pool->settings.batch_reads || replay_is_dirty(backend, NULL) || backend->state.seeded_by)
        return false;

    /* A batch is no longer than it must be for this backend and the idle ones to serve all. */
    size_t share =
        (pool->queue.waiter_count + 1 + pool->queue.idle_count) / (pool->queue.idle_count + 1);
    struct batch draft = { .relay = first->relay, .backend = backend };
    struct waiter *waiter = &first->waiter;
    for (; share > 1 && waiter && draft.count < share && draft.count < MAX_BATCH_SIZE;
         draft.count++) {
        draft.members[draft.count].client = client_of_waiter(waiter);
        if (!judge(&draft.members[draft.count], backend))
            break;
        waiter = pool_next_waiter(pool, draft.count ? waiter : NULL);
    }
    struct batch *batch = draft.count > 1 ? malloc(sizeof *batch) : NULL;
    if (!batch)
        return false;

    int64_t now = clock_now_us();
    *batch = draft;
    backend_lend(backend, &ops, batch, now);
    for (size_t i = 0; i < batch->count; i++) {
        if (i > 0)
            pool_end_wait(pool, &batch->members[i].client->waiter, now);
        send_request(&batch->members[i], backend, now);
    }
    start_run(batch, now);
    shared_add(pool->owner.record->batched, batch->count);
    return true;
}

void batch_abandon(struct client *client)
{
    struct batch *batch = client->backend->borrower;
    for (size_t i = batch->running; i < batch->count; i++)
        if (batch->members[i].client == client)
            batch->members[i].client = NULL;
    client_detach(client);
    close_if_deserted(batch);
}
