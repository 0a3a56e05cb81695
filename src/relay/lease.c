#include "relay/lease.h"

#include "relay/cancel.h"
#include "relay/reply.h"
#include "session/read_state.h"
#include "session/reset.h"
#include "session/sequences.h"
#include "session/sql_names.h"
#include "session/sync_settings.h"

static const struct pool_policy *policy_of(const struct lease *lease)
{
    return &lease->client->pool->settings.policy;
}

/* Operators see them only where they are what keeps a client on its backend. */
static void publish_pins(const struct lease *lease)
{
    if (policy_of(lease)->releases_after_transaction)
        shared_set(lease->client->record->pins, lease->client->session.pins);
}

/* The start: the client's settings go onto the backend */

/* The backend's history, not the client, may be at fault: temp_buffers is fixed once in use. */
static bool deserves_another_backend(const struct lease *lease, struct span error)
{
    const struct backend *backend = lease->client->backend;
    /* Only that refusal has a detail; a value out of range has none. */
    bool is_fixed = strstr(error_field(error, 'D'), "temp_buffers") && backend->record->uses > 1;
    return lease->state == LEASE_SYNCING && (backend->state.has_used_temp || is_fixed ||
                                             strcmp(error_field(error, 'C'), "57014") == 0);
}

static void on_settings_synced(void *context, struct span rows, struct span error)
{
    (void)rows;
    struct lease *lease = context;
    struct client *client = lease->client;
    bool was_awaited = lease->state == LEASE_SYNCING || lease->state == LEASE_FINISHING;
    sync_settings_finish(&lease->tracker, error);
    /* Whatever is still to be done is found when the backend comes to rest. */
    if (!was_awaited || tracker_should_retry(&lease->tracker, error) || !error.size)
        return;
    if (deserves_another_backend(lease, error)) {
        backend_close(lease_end(lease), "it would not take a client's settings");
        client_requeue(client);
    } else if (client->ops->settings_synced) {
        client->ops->settings_synced(client, error);
    } else {
        client_fail(client, error_field(error, 'C'), "could not restore the session's settings: %s",
                    error_field(error, 'M'));
    }
}

/* Called again after each sync that the client had to wait for. */
static void prepare_backend(struct lease *lease)
{
    struct client *client = lease->client;
    if (sync_settings_is_due(&lease->tracker)) {
        bool waits = client->ops->settings_synced || !sync_settings_is_harmless(&lease->tracker);
        sync_settings_start(&lease->tracker, waits ? SYNC_AWAITED : SYNC_AHEAD, on_settings_synced,
                            lease);
        if (waits) {
            lease_step(lease, LEASE_AWAIT_SYNC);
            return;
        }
    }
    if (client->ops->settings_synced) {
        client->ops->settings_synced(client, span_of(NULL, 0));
        return;
    }
    sequences_discard_on_arrival(client->backend);
    stream_resume(&client->stream);
}

void lease_keep_after_login(struct lease *lease)
{
    lease_step(lease, LEASE_REQUEST_TAKEN);
    publish_pins(lease);
}

/* The end of a request: our own queries run before the client hears ReadyForQuery */

static void on_startup_restored(void *context, struct span rows, struct span error)
{
    (void)rows;
    /* It has failed the client's transaction, so the client must hear of it. */
    if (error.size)
        write_error(client_output(((struct lease *)context)->client), "ERROR", error);
}

static void restore_startup_in_transaction(struct tracker *tracker)
{
    sync_settings_restore_startup(tracker, on_startup_restored,
                                  container_of(tracker, struct lease, tracker));
}

static void restore_startup(struct tracker *tracker)
{
    sync_settings_start(tracker, SYNC_OWN_RESET, on_settings_synced,
                        container_of(tracker, struct lease, tracker));
}

typedef void own_query(struct tracker *tracker);

/* NULL if none is due. */
static own_query *next_own_query(const struct tracker *tracker)
{
    if (tracker->backend->pending.status != 'I')
        return buffer_size(&tracker->changes.resets) ? restore_startup_in_transaction : NULL;
    if (sql_names_are_borrowed(tracker))
        return sql_names_return;
    if (sequences_need_check(tracker, tracker->changes.flags))
        return sequences_end_checks;
    if (read_state_is_due(tracker))
        return read_state_start;
    return tracker->backend->state.settings != tracker->session->settings ? restore_startup : NULL;
}

static void send_ready(struct lease *lease)
{
    struct client *client = lease->client;
    struct backend *backend = client->backend;
    publish_pins(lease);
    client_report_parameters(client, backend->parameters);
    write_ready(client_output(client), backend->pending.status);
    if (backend->pending.status != 'I')
        return;

    if (client->intercepted)
        client->relay->interceptor->transaction_ended(client);
    int64_t now = clock_now_us();
    if (lease->run.started_at)
        histogram_add(&backend->owner->record->transactions, now - lease->run.started_at);
    fingerprints_note_run(&client->relay->fingerprints, client->pool, &lease->run, RUN_SUCCEEDED);
    lease->run.started_at = pending_count(&backend->pending) ? now : 0;
}

static void take_ready(struct lease *lease)
{
    const struct pending *pending = &lease->client->backend->pending;
    bool is_last = pending_count(pending) == 0 && !pending->group_open;
    tracker_note_ready(&lease->tracker, is_last);
    if (is_last && pending->status == 'I')
        lease->blocking = (struct blocking_portals){ 0 };
    if (is_last && next_own_query(&lease->tracker))
        lease_step(lease, LEASE_HOLD_READY);
    else
        send_ready(lease);
}

/* This is where a transaction's backend goes back to its pool. */
static void release_if_done(struct lease *lease)
{
    struct client *client = lease->client;
    bool is_idle = pending_is_between_transactions(&client->backend->pending);
    int64_t now = clock_now_us();
    client_note_rest(client, is_idle ? CLIENT_IDLE : CLIENT_IDLE_IN_TRANSACTION, now);
    /* On its next lease it would wait for the same internal queries again, and so for ever. */
    bool is_awaited = lease->state == LEASE_FIRST_REQUEST && buffer_size(&client->stream.in);
    bool keeps = client->session.pins || !policy_of(lease)->releases_after_transaction;
    if (!is_idle || is_awaited)
        return;
    /* A client that cannot move to the new server must not go on with the old one. */
    if (client->backend->fence != FENCE_USABLE && (keeps || client->process->draining))
        client_fail(client, "57P01", "terminating connection because %s",
                    client->backend->fence_reason);
    else if (!keeps && !client->backend->cancel)
        pool_release(lease_end(lease), now);
}

/* What the backend tells its borrower */

static void on_at_rest(struct backend *backend)
{
    struct lease *lease = backend->borrower;
    struct client *client = lease->client;
    if (backend->pending.request_is_cut)
        return;
    lease_step(lease, LEASE_AT_REST);

    if (lease->state == LEASE_UNUSED) {
        if (client->ops->settings_synced || buffer_size(&client->stream.in) ||
            sync_settings_is_due(&lease->tracker)) {
            prepare_backend(lease);
            return;
        }
        lease_step(lease, LEASE_REQUEST_TAKEN); /* it has been cancelled meanwhile */
    }
    if (lease->state == LEASE_FINISHING) {
        /* A cancel that is on its way must not strike our own statements. */
        own_query *start = next_own_query(&lease->tracker);
        if (start && !backend->cancel)
            start(&lease->tracker);
        if (start)
            return;
        lease_step(lease, LEASE_READY_SENT);
        send_ready(lease);
    }
    release_if_done(lease);
}

/* statement_timeout runs on within a group, and may fail a Flush, which has no reply of its own. */
static bool take_unasked_error(struct lease *lease, const struct message *reply)
{
    if (reply->type != 'E' || !lease->client->backend->pending.group_open)
        return false;
    lease->client->skip = SKIP_TO_SYNC;
    reply_forward(lease->client, reply);
    return true;
}

static void note_error(struct lease *lease, struct span fields)
{
    struct client *client = lease->client;
    fingerprints_note_run(&client->relay->fingerprints, client->pool, &lease->run, RUN_FAILED);
    if (client->backend->login.destination.server.role == NODE_ROLE_STANDBY &&
        strcmp(error_field(fields, 'C'), "25006") == 0)
        pool_note_write_refused(client->pool);
}

static bool on_reply(struct backend *backend, const struct pending_reply *head,
                     const struct message *reply)
{
    struct lease *lease = backend->borrower;
    struct client *client = lease->client;
    if (reply->type == 'S') {
        if (head) {
            tracker_note_report(&lease->tracker);
            fingerprints_note_run(&client->relay->fingerprints, client->pool, &lease->run,
                                  RUN_CHANGED_SESSION);
        }
        return true;
    }
    if (reply->type == 'A' || (reply->type == 'N' && !head)) {
        if (!lease_state_is_unused(lease->state))
            reply_forward(client, reply);
        return true;
    }
    if (!head)
        return take_unasked_error(lease, reply);

    lease->run.reply_bytes += reply->body.size;
    enum reply_event event = reply_take(backend, &lease->tracker, reply);
    if (event == REPLY_READY)
        take_ready(lease);
    else if (event == REPLY_COPY_IN)
        lease_step(lease, LEASE_HOLD_REQUESTS);
    else if (event == REPLY_ERROR)
        note_error(lease, reply->body);
    return event != REPLY_UNEXPECTED;
}

static void on_data(struct backend *backend, void *session, struct span bytes)
{
    struct lease *lease = backend->borrower;
    lease->run.reply_bytes += bytes.size;
    reply_forward_data(client_of_session(session), bytes);
}

static void on_progress(struct backend *backend)
{
    struct lease *lease = backend->borrower;
    cancel_if_due(backend);
    stream_resume(&lease->client->stream);
}

static void on_lost(struct backend *backend, const char *reason, struct span fatal)
{
    struct lease *lease = backend->borrower;
    struct client *client = lease->client;
    bool is_unused = lease_state_is_unused(lease->state);
    lease_end(lease);
    if (is_unused)
        client_requeue(client);
    else
        client_fail_with_backend(client, reason, fatal);
}

/* Beginning and ending */

void lease_begin(struct client *client, struct backend *backend)
{
    static const struct backend_borrower_ops ops = { on_reply, on_data, on_progress, on_at_rest,
                                                     on_lost };
    struct relay *relay = client->relay;
    struct lease *lease = relay->spare_leases ? relay->spare_leases : calloc(1, sizeof *lease);
    if (!lease) {
        backend_release_soon(backend);
        client_fail(client, "53200", "out of memory");
        return;
    }
    relay->spare_leases = lease->next_spare;
    lease_step(lease, LEASE_BEGIN);
    lease->client = client;
    lease->tracker.session = &client->session;
    lease->tracker.backend = backend;
    client->lease = lease;

    int64_t now = clock_now_us();
    backend_lend(backend, &ops, lease, now);
    backend->downstream = &client->stream;
    client_attach(client, backend);
    /* A login runs nothing of the client's. */
    if (client_is(client, CLIENT_STATE_RELAY)) {
        session_note_arrival(&client->session, backend);
        client_set_activity(client, CLIENT_ACTIVE, now);
    }
    prepare_backend(lease);
}

struct backend *lease_end(struct lease *lease)
{
    struct client *client = lease->client;
    struct backend *backend = client->backend;
    fingerprints_note_run(&client->relay->fingerprints, client->pool, &lease->run, RUN_FAILED);
    lease_step(lease, LEASE_END);
    client_detach(client);
    backend_take_back(backend);
    tracker_clear(&lease->tracker);
    lease->run = (struct statement_run){ 0 };
    lease->blocking = (struct blocking_portals){ 0 };
    lease->next_spare = client->relay->spare_leases;
    client->relay->spare_leases = lease;
    client->lease = NULL;
    return backend;
}

void lease_abandon(struct lease *lease)
{
    const struct session *session = &lease->client->session;
    const struct pending *pending = &lease->client->backend->pending;
    bool has_state = session->pins || read_state_is_due(&lease->tracker) ||
                     sql_names_are_borrowed(&lease->tracker);
    bool is_unused = lease_state_is_unused(lease->state);
    struct backend *backend = lease_end(lease);

    const char *reason = pool_reason_to_close(backend);
    if (!pending_is_empty(pending) || pending->request_is_cut || pending->group_open ||
        backend->cancel || buffer_size(&backend->stream.in))
        reason = "its client left in the middle of a request";
    if (reason)
        backend_close(backend, reason);
    else if (is_unused)
        backend_release_soon(backend);
    else
        reset_start(backend, session->startup, has_state);
}

void lease_free_spares(struct relay *relay)
{
    for (struct lease *lease; (lease = relay->spare_leases);) {
        relay->spare_leases = lease->next_spare;
        free(lease);
    }
}
