#include "backend/server_cancel.h"

#include "base/clock.h"

#include <unistd.h>

#define ANSWER_TIMEOUT_US (10 * US_PER_S)

struct server_cancel {
    struct stream stream;
    uint64_t key;
    int ack;
    server_cancel_handler *done;
    void *context;
    struct dial *dial;
    struct event *timer;
};

void server_cancel_abandon(struct server_cancel **cancel)
{
    struct server_cancel *gone = *cancel;
    if (!gone)
        return;
    *cancel = NULL;
    dial_abandon(&gone->dial);
    stream_close(&gone->stream);
    loop_drop_event(&gone->timer);
    if (gone->ack >= 0)
        close(gone->ack);
    loop_bury(gone->stream.loop, gone);
}

static void log_failure(const char *error)
{
    log_message(LEVEL_WARNING, "could not pass a cancel request to the server: %s", error);
}

static void finish(struct server_cancel *cancel, const char *error)
{
    server_cancel_handler *done = cancel->done;
    void *context = cancel->context;
    bool may_yet_arrive = error && stream_is_open(&cancel->stream);
    if (error)
        log_failure(error);
    server_cancel_abandon(&cancel);
    done(context, may_yet_arrive);
}

/* The server closes the connection once it has signalled the backend. */
static void on_ended(struct stream *stream, const char *error)
{
    finish(container_of(stream, struct server_cancel, stream), error);
}

static void on_timeout(evutil_socket_t fd, short what, void *cancel)
{
    (void)fd, (void)what;
    finish(cancel, "it does not answer");
}

static void on_dialed(void *context, const struct dial_result *result)
{
    static const struct stream_handler handler = { .input = stream_discard, .ended = on_ended };
    struct server_cancel *cancel = context;
    cancel->dial = NULL;
    if (result->outcome != DIAL_READY) {
        finish(cancel, error_field(result->error, 'M'));
        return;
    }
    cancel->stream.handler = &handler;
    write_cancel_request(stream_output(&cancel->stream), cancel->key);
}

struct server_cancel *server_cancel_start(struct process *process, const struct dial_request *way,
                                          uint64_t key, int ack, server_cancel_handler *done,
                                          void *context)
{
    struct server_cancel *cancel = malloc(sizeof *cancel);
    if (cancel) {
        *cancel =
            (struct server_cancel){ .key = key, .ack = ack, .done = done, .context = context };
        stream_init(&cancel->stream, &process->loop, NULL);
        cancel->dial = dial_start(process, &cancel->stream, way, on_dialed, cancel);
        if (cancel->dial &&
            loop_set_timer(&process->loop, &cancel->timer, ANSWER_TIMEOUT_US, on_timeout, cancel))
            return cancel;
    } else if (ack >= 0) {
        close(ack);
    }
    log_failure("out of memory");
    server_cancel_abandon(&cancel);
    return NULL;
}
