#include "backend/internal_query.h"

enum { MAX_ROW_BYTES = 1 << 20, MAX_ROW_BYTES_OF_JOB = 256 << 20 };

static void close_own_objects(struct buffer *out)
{
    write_target(out, 'C', 'P', INTERNAL_NAME);
    write_target(out, 'C', 'S', INTERNAL_NAME);
}

void internal_query_add(struct backend *backend, const char *sql)
{
    struct buffer *out = backend_output(backend);
    close_own_objects(out);
    write_parse(out, INTERNAL_NAME, sql);
    write_bind_and_execute(out, INTERNAL_NAME, NULL, true);
}

void internal_query_add_buffer(struct backend *backend, struct buffer *sql)
{
    internal_query_add(backend, buffer_text(sql));
    if (sql->failed)
        backend_out_of_memory(backend);
    buffer_free(sql);
}

void internal_query_add_all(struct backend *backend, struct buffer *statements)
{
    if (statements->failed)
        backend_out_of_memory(backend);
    for (struct reader reader = reader_over(buffer_span(statements)); reader.rest.size;)
        internal_query_add(backend, read_text(&reader));
    buffer_free(statements);
}

void internal_query_write_failure(struct backend *backend)
{
    write_target(backend_output(backend), 'D', 'S', OWN_NAME_PREFIX "refused");
}

static struct pending_reply reply_for(internal_query_handler *done, void *context)
{
    return (struct pending_reply){
        .kind = PENDING_INTERNAL, .hidden = true, .done = done, .context = context
    };
}

void internal_query_send(struct backend *backend, internal_query_handler *done, void *context)
{
    struct buffer *out = backend_output(backend);
    close_own_objects(out);
    write_empty_message(out, 'S');
    backend_expect(backend, reply_for(done, context));
}

void internal_query_send_job(struct backend *backend, internal_query_handler *done, void *context)
{
    static const char failure[] = "C" SQLSTATE_BACKEND_LOST "\0Mout of memory";
    internal_query_send(backend, done, context);
    if (backend->pending.queue.failed)
        done(context, span_of(NULL, 0), span_of(failure, sizeof failure));
    else
        pending_at(&backend->pending, pending_count(&backend->pending) - 1)->is_job = true;
}

static void write_unnamed(struct buffer *out, const char *sql)
{
    write_parse(out, "", sql);
    write_bind_and_execute(out, "", NULL, false);
}

void internal_query_send_prologue(struct backend *backend, struct span statements,
                                  internal_query_handler *done, void *context)
{
    struct buffer *out = backend_output(backend);
    struct pending_reply entry = reply_for(done, context);
    entry.ends_at_error = true;
    entry.commands_left = 2;
    write_unnamed(out, "BEGIN ISOLATION LEVEL READ COMMITTED");
    for (struct reader reader = reader_over(statements); reader.rest.size; entry.commands_left++)
        write_unnamed(out, read_text(&reader));
    write_unnamed(out, "COMMIT");
    backend->state.unnamed_is_clients = false;
    backend_expect(backend, entry);
}

void internal_query_join_group(struct backend *backend, void *session, size_t count)
{
    static const uint8_t kinds[] = { PENDING_CLOSE, PENDING_CLOSE, PENDING_PARSE, PENDING_BIND,
                                     PENDING_EXECUTE };
    struct pending_reply entry = { .hidden = true, .session = session };
    if (!count)
        return;
    /* A portal that stayed open would forbid COPY FREEZE for the rest of the transaction. */
    close_own_objects(backend_output(backend));
    for (size_t i = 0; i < count * ARRAY_LENGTH(kinds) + 2; i++) {
        entry.kind = kinds[i % ARRAY_LENGTH(kinds)];
        backend_expect(backend, entry);
    }
}

static void send_simple(struct backend *backend, const char *sql, struct pending_reply entry)
{
    write_query(backend_output(backend), sql);
    backend->state.unnamed_is_clients = false;
    backend_expect(backend, entry);
}

void internal_query_simple(struct backend *backend, const char *sql, internal_query_handler *done)
{
    send_simple(backend, sql, reply_for(done, backend));
}

void internal_query_simple_after(struct backend *backend, const char *first, const char *sql,
                                 internal_query_handler *done)
{
    struct pending_reply entry = reply_for(done, backend);
    entry.ends_at_error = true;
    write_unnamed(backend_output(backend), first);
    send_simple(backend, sql, entry);
}

static void finish(struct backend *backend)
{
    static const char too_large[] = "C54000\0Mthe answer is too large";
    struct pending_reply entry = *pending_at(&backend->pending, 0);
    struct buffer rows = backend->internal_rows, error = backend->internal_error;
    backend->internal_rows = backend->internal_error = (struct buffer){ 0 };
    pending_pop(&backend->pending);
    if (entry.done && (rows.failed || error.failed))
        entry.done(entry.context, span_of(NULL, 0), span_of(too_large, sizeof too_large));
    else if (entry.done)
        entry.done(entry.context, buffer_span(&rows), buffer_span(&error));
    buffer_free(&rows);
    buffer_free(&error);
}

void internal_query_take_reply(struct backend *backend, const struct message *reply)
{
    struct pending_reply *head = pending_at(&backend->pending, 0);
    if (reply->type == 'Z' ||
        (reply->type == 'C' && head->commands_left && --head->commands_left == 0)) {
        finish(backend);
    } else if (reply->type == 'E') {
        buffer_append_span(&backend->internal_error, reply->body);
        if (head->ends_at_error)
            finish(backend);
    } else if (reply->type == 'D') {
        backend->reply_is_internal = true;
        internal_query_take_rest(backend, message_bytes(reply));
    }
}

void internal_query_take_rest(struct backend *backend, struct span part)
{
    size_t limit = pending_at(&backend->pending, 0)->is_job ? MAX_ROW_BYTES_OF_JOB : MAX_ROW_BYTES;
    backend->internal_rows.failed |= buffer_size(&backend->internal_rows) > limit;
    buffer_append_span(&backend->internal_rows, part);
}

void write_sql_literal(struct buffer *sql, const char *text)
{
    buffer_append_text(sql, "E'");
    for (const uint8_t *at = (const uint8_t *)text; *at; at++) {
        if (*at >= ' ' && *at <= '~' && *at != '\'' && *at != '\\')
            buffer_append_byte(sql, *at);
        else
            buffer_printf(sql, "\\x%02x", *at);
    }
    buffer_append_byte(sql, '\'');
}
