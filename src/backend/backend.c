#include "backend/backend.h"

#include "backend/replies.h"
#include "backend/server_cancel.h"
#include "base/clock.h"
#include "wire/pairs.h"

#include <unistd.h>

/* What a departed client left running gets this long to finish, and so does each cancel. */
#define CLOSE_GRACE_US (500 * US_PER_MS)
enum { MAX_CANCELS_AT_CLOSE = 20 };

static void on_closed(struct stream *stream, const char *error)
{
    (void)error;
    backend_free(backend_of(stream));
}

static void on_lost(struct stream *stream, const char *error)
{
    backend_fail(backend_of(stream), error ? error : "the server closed the connection",
                 span_of(NULL, 0));
}

static void on_drained(struct stream *stream)
{
    struct backend *backend = backend_of(stream);
    if (backend->borrower_ops)
        backend->borrower_ops->progress(backend);
}

static const struct stream_handler open_handler = {
    .input = replies_read, .ended = on_lost, .drained = on_drained, .is_heard_out = true
};
static const struct stream_handler closing_handler = { .input = stream_discard,
                                                       .ended = on_closed };

static void log_backend(const struct backend *backend, enum log_level level, const char *what,
                        const char *reason)
{
    const struct pool_key *key = &backend->owner->key;
    log_about(&(struct log_subject){ .user = key->user, .database = key->database }, level,
              "%s a backend: %s", what, reason);
}

/* Of the owner's counts, the one that a backend in that activity is in. */
static _Atomic uint32_t *count_for(const struct backend *backend, enum backend_activity activity)
{
    if (activity == BACKEND_OPENING)
        return &backend->owner->record->opening;
    bool serves = activity < BACKEND_MOVING && backend->fence < FENCE_LEAVE;
    return serves ? &backend->owner->record->open : NULL;
}

static void recount(struct backend *backend, enum backend_activity activity)
{
    _Atomic uint32_t *from = count_for(backend, backend->activity),
                     *to = count_for(backend, activity);
    backend->activity = activity;
    if (to && to != from)
        shared_add(*to, 1);
    if (from && to != from)
        shared_add(*from, -1U);
}

void backend_set_activity(struct backend *backend, enum backend_activity activity, int64_t now)
{
    assert(backend->activity != BACKEND_CLOSING);
    recount(backend, activity);
    shared_set(backend->record->activity, activity);
    shared_set(backend->record->since, now);
}

void backend_set_held(struct backend *backend, bool held)
{
    if (backend->held == held)
        return;
    backend->held = held;
    (held ? process_hold : process_release)(backend->process);
}

struct sql_scan_options scan_options_of(const struct atom *parameters)
{
    const char *encoding = pairs_find(atom_span(parameters), "client_encoding");
    const char *standard = pairs_find(atom_span(parameters), "standard_conforming_strings");
    return (struct sql_scan_options){ sql_encoding_from_name(encoding ? encoding : "UTF8"),
                                      standard && strcmp(standard, "off") == 0 };
}

void backend_set_parameters(struct backend *backend, struct atom *parameters)
{
    atom_assign(&backend->parameters, parameters);
    backend->scan_options = scan_options_of(parameters);
}

int64_t idle_session_timeout_of(const struct atom *settings, int64_t default_timeout)
{
    const char *text = pairs_find(atom_span(settings), "idle_session_timeout");
    int64_t timeout;
    /* That setting of ours has the same unit and range. */
    return text && settings_parse_number("tcp_user_timeout", text, &timeout) ? timeout
                                                                             : default_timeout;
}

void backend_flush(struct backend *backend)
{
    if (pending_count(&backend->pending) && backend->pending.unflushed) {
        write_empty_message(backend_output(backend), 'H');
        backend->pending.unflushed = false;
    }
}

bool backend_await(struct backend *backend)
{
    if (pending_count(&backend->pending) == 0 || pending_is_only_prologue(&backend->pending))
        return true;
    backend_flush(backend);
    return false;
}

/* Opening */

struct backend *backend_new(struct backend_owner *owner, int32_t slot)
{
    struct process *process = owner->process;
    struct backend *backend = calloc(1, sizeof *backend);
    if (!backend) {
        shared_release_backend(process->shared, slot);
        return NULL;
    }
    backend->process = process;
    backend->owner = owner;
    backend->slot = slot;
    backend->record = &process->shared->backends.records[slot];
    backend->activity = BACKEND_MOVING; /* which is in none of the owner's counts */
    backend->pending.status = 'I';
    shared_set(backend->record->process, process->index);
    shared_set(backend->record->pool, owner->index);
    shared_set(backend->record->client, -1);
    stream_init(&backend->stream, &process->loop, &open_handler);
    server_statements_init(&backend->statements);
    fair_resource_init(&backend->idle_link);
    list_push_back(&owner->backends, &backend->owner_link);
    return backend;
}

void backend_start(struct backend *backend)
{
    backend->stream.handler = &open_handler;
    backend_judge_fence(backend);
    backend_set_activity(backend, BACKEND_CLEANING, clock_now_us());
}

static void take_login(struct backend *backend, const struct dial_result *result)
{
    backend->login =
        (struct backend_login){ .destination = result->destination,
                                .endpoint = *result->endpoint,
                                .cancel_key = result->cancel_key,
                                .target = result->target,
                                .method = result->method,
                                .has_login_trigger = result->has_login_trigger,
                                .has_strict_isolation = result->inspection->has_strict_isolation,
                                .overrides_date_style = result->inspection->overrides_date_style,
                                .has_role = result->inspection->has_role,
                                .idle_session_timeout = result->inspection->idle_session_timeout };
    if (backend->opened_for)
        buffer_append_span(&backend->login_notices, result->notices);
    backend->state.may_defer = result->inspection->is_deferrable;
    backend->record->node = result->node;
    backend->record->defaults_hash = result->inspection->defaults_hash;
    backend->record->cluster = result->destination.cluster;
    backend->record->address = result->destination.address;
    backend->record->endpoint_hash = endpoint_hash(result->endpoint);
    backend->record->dialed_at = result->destination.dialed_at;
    backend->free_since = backend->record->connected_at = clock_now_us();
    backend->record->server_pid = (int32_t)(result->cancel_key >> 32);
    backend->record->tls = backend->stream.tls != NULL;
    backend->record->socket = socket_facts_of(&backend->stream);
    atom_assign(&backend->login.parameters, result->parameters);
    backend_set_parameters(backend, result->parameters);
    shared_add(backend->owner->record->backends_opened, 1);
    backend_start(backend);
}

static void on_dialed(void *context, const struct dial_result *result)
{
    struct backend *backend = context;
    bool is_open = result->outcome == DIAL_READY;
    backend->dial = NULL;
    if (is_open)
        take_login(backend, result);
    else
        backend_free(backend);
    backend->owner->ops->opened(backend->owner, is_open ? backend : NULL, backend->opened_for,
                                result);
}

bool backend_open(struct backend *backend, const struct dial_request *request, void *opened_for)
{
    const struct node *primary = request->route->primary;
    backend->record->node = primary ? primary->id : 0;
    backend->record->id = ++backend->process->shared->last_client_id;
    backend->opened_for = opened_for;
    backend_set_activity(backend, BACKEND_OPENING, clock_now_us());
    backend->dial = dial_start(backend->process, &backend->stream, request, on_dialed, backend);
    if (!backend->dial)
        backend_free(backend);
    return backend->dial != NULL;
}

/* Its borrower */

void backend_lend(struct backend *backend, const struct backend_borrower_ops *ops, void *borrower,
                  int64_t now)
{
    assert(!backend->borrower_ops && !fair_resource_is_idle(&backend->idle_link));
    /* On a standby, a snapshot may be kept from one read to the next. */
    assert(pending_count(&backend->pending) == 0 &&
           (backend->pending.status == 'I' || backend->owner->key.standby));
    backend->borrower_ops = ops;
    backend->borrower = borrower;
    backend_set_activity(backend, BACKEND_LENT, now);
}

void backend_take_back(struct backend *backend)
{
    assert(backend->borrower_ops);
    if (backend->reported)
        backend_close_on_release(backend, "it has yet to report its parameters");
    backend->borrower_ops = NULL;
    backend->borrower = NULL;
    backend->downstream = NULL;
}

void backend_mark_cleaning(struct backend *backend)
{
    assert(!backend->borrower_ops);
    backend->free_since = clock_now_us();
    backend_set_activity(backend, BACKEND_CLEANING, backend->free_since);
}

static void on_rest_timer(evutil_socket_t fd, short what, void *backend)
{
    (void)fd, (void)what;
    backend_check_rest(backend);
}

void backend_check_rest_after(struct backend *backend, int64_t delay_us)
{
    if (!loop_set_timer(&backend->process->loop, &backend->timer, delay_us, on_rest_timer, backend))
        backend_out_of_memory(backend);
}

void backend_release_soon(struct backend *backend)
{
    backend_mark_cleaning(backend);
    backend_check_rest_after(backend, 0);
}

void backend_check_rest(struct backend *backend)
{
    if (!pending_is_empty(&backend->pending) || buffer_size(&backend->stream.in))
        return;
    if (backend->borrower_ops) {
        backend->borrower_ops->at_rest(backend);
        return;
    }
    if (backend->activity != BACKEND_CLEANING)
        return;
    if (backend->pending.status != 'I')
        backend_close_on_release(backend, "its reset left a transaction open");
    if (backend->close_reason) {
        backend_close(backend, backend->close_reason);
        return;
    }
    backend_set_held(backend, false);
    backend->owner->ops->ready(backend);
}

/* Cancelling */

static void on_cancel_done(void *context, bool may_yet_arrive)
{
    struct backend *backend = context;
    backend->cancel = NULL;
    shared_set(backend->record->is_cancelled, false);
    if (may_yet_arrive)
        backend_close_on_release(backend, "a cancel request for it may still arrive");
    backend_check_rest(backend);
}

void backend_cancel(struct backend *backend, int ack)
{
    if (backend->cancel) {
        if (ack >= 0)
            close(ack);
        return;
    }
    /* The node only lends its name and timeout, so after a reload another will do. */
    const struct settings *settings = backend->process->settings;
    const struct node *node = nodes_find(settings, backend->login.destination.address);
    struct dial_request request = { .node = node ? node : settings->numbered.nodes,
                                    .user = backend->owner->key.user,
                                    .database = backend->owner->key.database,
                                    .endpoint = &backend->login.endpoint,
                                    .with_tls = backend->record->tls };
    backend->cancel = server_cancel_start(backend->process, &request, backend->login.cancel_key,
                                          ack, on_cancel_done, backend);
    shared_set(backend->record->is_cancelled, backend->cancel != NULL);
}

/* Closing */

void backend_judge_fence(struct backend *backend)
{
    const char *reason;
    backend->node_epoch = backend->process->shared->node_epoch;
    if (backend->dial || backend->fence == FENCE_CUT || backend->owner->key.standby)
        return;
    enum fence_verdict verdict =
        fence_judge(backend->process->shared, &backend->login.destination, &reason);
    if (verdict <= backend->fence)
        return;
    /* Its transaction may never end, so it gives up its place in the pool now. */
    enum backend_activity activity = backend->activity;
    recount(backend, BACKEND_MOVING);
    backend->fence = verdict;
    backend->fence_reason = reason;
    recount(backend, activity);
    if (verdict >= FENCE_LEAVE)
        backend->record->slot = SLOT_EXEMPT;
}

/* Nothing waits on a server that may be dead: no cancel, no orderly close, no slot. */
void backend_cut(struct backend *backend)
{
    log_backend(backend, backend->borrower_ops ? LEVEL_WARNING : LEVEL_DEBUG, "cutting",
                backend->fence_reason);
    if (backend->fence == FENCE_CUT)
        stream_abort(&backend->stream);
    if (backend->borrower_ops)
        backend->borrower_ops->lost(backend, backend->fence_reason, span_of(NULL, 0));
    backend_free(backend);
}

void backend_close_on_release(struct backend *backend, const char *reason)
{
    if (!backend->close_reason)
        backend->close_reason = reason;
}

static void on_close_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct backend *backend = context;
    bool may_run_on = backend->may_finish && !backend->owner->ops->is_wanted(backend);
    if ((!may_run_on && ++backend->cancels_sent > MAX_CANCELS_AT_CLOSE) ||
        !loop_set_timer(&backend->process->loop, &backend->timer, CLOSE_GRACE_US, on_close_timer,
                        backend))
        backend_free(backend);
    else if (!may_run_on)
        backend_cancel(backend, -1);
}

void backend_close(struct backend *backend, const char *reason)
{
    assert(!backend->borrower_ops && reason);
    if (backend->activity == BACKEND_CLOSING || backend_cut_if_fenced(backend))
        return;
    log_backend(backend, LEVEL_DEBUG, "closing", reason);
    backend->close_reason = reason;
    loop_drop_event(&backend->timer);
    if (backend->dial || !stream_is_open(&backend->stream) ||
        !loop_set_timer(&backend->process->loop, &backend->timer, CLOSE_GRACE_US, on_close_timer,
                        backend)) {
        backend_free(backend);
        return;
    }
    backend_set_activity(backend, BACKEND_CLOSING, clock_now_us());
    backend_set_held(backend, true);
    backend->stream.handler = &closing_handler;
    /* What a job works for, such as another pool's catalog, may be gone before the backend is. */
    pending_end_jobs(&backend->pending);
    if (!backend->pending.request_is_cut)
        write_empty_message(backend_output(backend), 'X');
    stream_finish(&backend->stream);
    stream_resume(&backend->stream);
    backend->owner->ops->closed(backend);
}

void backend_fail(struct backend *backend, const char *reason, struct span fatal)
{
    log_backend(backend, backend->activity == BACKEND_LENT ? LEVEL_WARNING : LEVEL_INFO, "lost",
                reason);
    backend->owner->ops->failed(backend);
    stream_abort(&backend->stream);
    if (backend->borrower_ops)
        backend->borrower_ops->lost(backend, reason, fatal);
    backend_free(backend);
}

void backend_free(struct backend *backend)
{
    struct process *process = backend->process;
    assert(!backend->borrower_ops && !list_empty(&backend->owner_link));
    if (backend->dial || backend->pending.request_is_cut || backend->activity == BACKEND_CLOSING)
        stream_close(&backend->stream);
    else
        dial_hang_up(&backend->stream);
    dial_abandon(&backend->dial);
    server_cancel_abandon(&backend->cancel);
    recount(backend, BACKEND_CLOSING);
    pending_clear(&backend->pending);
    server_statements_clear(&backend->statements);
    atom_assign(&backend->state.settings, NULL);
    atom_assign(&backend->state.settings_before, NULL);
    atom_assign(&backend->defaults, NULL);
    atom_assign(&backend->login.parameters, NULL);
    atom_assign(&backend->parameters, NULL);
    atom_assign(&backend->reported, NULL);
    buffer_free(&backend->login_notices);
    buffer_free(&backend->internal_rows);
    buffer_free(&backend->internal_error);
    loop_drop_event(&backend->timer);
    list_remove(&backend->owner_link);
    if (backend->slot >= 0)
        shared_release_backend(process->shared, backend->slot);
    backend->owner->ops->closed(backend);
    loop_bury(&process->loop, backend);
    backend_set_held(backend, false);
}

void backend_hand_over(struct backend *backend)
{
    backend->slot = -1;
    stream_close(&backend->stream); /* first, so that the server is not sent Terminate */
    backend_free(backend);
}
