#include "relay/lease.h"

#include "backend/internal_query.h"
#include "relay/cancel.h"
#include "relay/own_queries.h"
#include "relay/reply.h"
#include "relay/traffic.h"
#include "session/arrival.h"
#include "session/defaults.h"
#include "session/learned.h"
#include "session/read_state.h"
#include "session/replay.h"
#include "session/reset.h"
#include "session/sequences.h"
#include "session/sql_names.h"
#include "session/startup_name.h"
#include "session/startup_resets.h"

#include <sys/param.h>

/*
 * A client that draws numbers without a pause gives its backend up once it has had its turn and has
 * read the last one, or at the latest after three turns.
 */
#define DRAWING_TURN_US (100 * US_PER_MS)
/* A client that has read one number may read another. */
#define KEEP_AFTER_READING_US (5 * US_PER_MS)

static const struct pool_policy *policy_of(const struct lease *lease)
{
    return &lease->client->pool->settings.policy;
}

/* Operators see them only where they are what keeps a client on its backend. */
static void publish_pins(struct lease *lease)
{
    uint32_t *flags = &lease->tracker.changes.flags;
    if (lease->client->backend->pending.status == 'I')
        *flags &= ~(uint32_t)SQL_SNAPSHOT;
    if (policy_of(lease)->releases_after_transaction)
        shared_set(lease->client->record->pins,
                   lease->client->session.pins | (*flags & SQL_SNAPSHOT ? PIN_SNAPSHOT : 0));
}

/* The end of a request */

/* For lastval(): see sequences.h. Requests that neither draw nor read leave the time as it is. */
static void note_draws(struct lease *lease, int64_t now)
{
    struct tracker *tracker = &lease->tracker;
    if (tracker->changes.has_read_number) {
        bool has_had_turn = !lease->kept_until || now - lease->first_kept_at > DRAWING_TURN_US;
        lease->kept_until = has_had_turn ? now : now + KEEP_AFTER_READING_US;
    } else if (tracker->changes.has_drawn && policy_of(lease)->releases_after_transaction) {
        lease->first_kept_at = lease->kept_until > now ? lease->first_kept_at : now;
        lease->kept_until =
            MIN(now + sequences_time_to_keep(tracker), lease->first_kept_at + 3 * DRAWING_TURN_US);
    }
    tracker->changes.has_drawn = tracker->changes.has_read_number = false;
}

static void send_ready(struct lease *lease)
{
    struct client *client = lease->client;
    struct backend *backend = client->backend;
    publish_pins(lease);
    client_report_parameters(client, backend->parameters);
    startup_name_note_ready(&lease->tracker);
    write_ready(client_output(client), backend->pending.status);
    int64_t now = clock_now_us();
    traffic_note_query(client, lease->request_at ? now - lease->request_at : 0);
    lease->request_at = pending_count(&backend->pending) ? now : 0;
    if (backend->pending.status != 'I')
        return;

    if (client->intercepted)
        client->relay->interceptor->transaction_ended(client);
    note_draws(lease, now);
    if (lease->run.started_at)
        histogram_add(&backend->owner->record->transactions, now - lease->run.started_at);
    fingerprints_note_run(&client->relay->fingerprints, client->pool, &lease->run, RUN_SUCCEEDED);
    lease->run.started_at = pending_count(&backend->pending) ? now : 0;
}

static void take_ready(struct lease *lease)
{
    const struct pending *pending = &lease->client->backend->pending;
    if (pending->status != 'I' && policy_of(lease)->forbids_transaction_blocks) {
        client_fail(lease->client, "08P01",
                    "transaction blocks not allowed in statement pooling mode");
        return;
    }
    bool is_last = pending_is_all_internal(pending) && !pending->group_open;
    tracker_note_ready(&lease->tracker, is_last);
    if (is_last && pending->status == 'I')
        lease->blocking = (struct blocking_portals){ 0 };
    if (is_last && (pending_count(pending) || lease_next_own_query(&lease->tracker)))
        lease_step(lease, LEASE_HOLD_READY);
    else
        send_ready(lease);
}

/* For lastval(): see sequences.h. */
static bool is_kept_for_a_moment(struct lease *lease, int64_t now)
{
    if (now >= lease->kept_until || lease->client->backend->fence != FENCE_USABLE)
        return false;
    backend_check_rest_after(lease->client->backend, lease->kept_until - now);
    return true;
}

/*
 * For server_reset_query_always: as far as the backend can tell, the client has left. Returns
 * whether there was anything to forget, and so the lease has ended.
 */
static bool forgets_state(struct lease *lease)
{
    struct client *client = lease->client;
    struct session *session = &client->session;
    struct backend_state *state = &client->backend->state;
    const struct settings *settings = client->process->settings;
    if (!settings->server_reset_query_always || !policy_of(lease)->releases_after_transaction ||
        session->pins & PIN_STARTUP || client->is_on_detour)
        return false;
    if (!session_forget_settings(session, &settings->kept_startup_parameters)) {
        client_fail(client, "53200", "out of memory");
        return true;
    }
    if (state->dirtied_by == session->id)
        replay_force(client->backend);
    if (!session->pins && !replay_is_due(&lease->tracker))
        return false;
    lease_abandon(lease);
    session->pins = 0;
    shared_set(client->record->pins, 0);
    return true;
}

/*
 * This is where a transaction's backend goes back to its pool. No reply is pending and no internal
 * query is due. It stays if a transaction is open, if the policy or a pin keeps it, if the first
 * request has yet to be sent, and while a cancel is under way, whose end leads here again.
 */
static void release_if_done(struct lease *lease)
{
    struct client *client = lease->client;
    bool is_idle =
        pending_is_between_transactions(&client->backend->pending) && !client->session.undone_begin;
    int64_t now = clock_now_us();
    client_note_rest(client, is_idle ? CLIENT_IDLE : CLIENT_IDLE_IN_TRANSACTION, now);
    /* On its next lease it would wait for the same internal queries again, and so for ever. */
    bool first_request_waits =
        lease->state == LEASE_FIRST_REQUEST && buffer_size(&client->stream.in);
    bool keeps_backend = client->session.pins || !policy_of(lease)->releases_after_transaction;
    if (!is_idle || first_request_waits || forgets_state(lease))
        return;
    /* A client that cannot move to the new server must not go on with the old one. */
    if (client->backend->fence != FENCE_USABLE &&
        (keeps_backend || (client->process->draining && !client->process->moves_clients)))
        client_fail(client, "57P01", "terminating connection because %s",
                    client->backend->fence_reason);
    else if (!keeps_backend && !client->backend->cancel && !is_kept_for_a_moment(lease, now))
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
        if (client->ops->settings_replayed || buffer_size(&client->stream.in)) {
            lease_prepare_backend(lease);
            return;
        }
        lease_step(lease, LEASE_REQUEST_TAKEN); /* it has been cancelled meanwhile */
    }
    if (lease->state == LEASE_FINISHING) {
        /* A cancel that is on its way must not strike our own statements. */
        own_query *start = lease_next_own_query(&lease->tracker);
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
    tracker_note_error(&lease->tracker);
    lease->client->skip = SKIP_TO_SYNC;
    reply_forward(lease->client, reply);
    return true;
}

static void note_error(struct lease *lease, struct span fields)
{
    struct client *client = lease->client;
    fingerprints_note_run(&client->relay->fingerprints, client->pool, &lease->run, RUN_FAILED);
    tracker_note_error(&lease->tracker);
    if (client->backend->login.destination.server.role == NODE_ROLE_STANDBY &&
        strcmp(error_field(fields, 'C'), "25006") == 0)
        pool_note_write_refused(client->pool);
    /* For suitability.c, so that it need not happen again. */
    if (startup_resets_is_guard_error(fields))
        defaults_learn(&lease->tracker, SQL_MASK_OF_ALL);
    else if (strcmp(error_field(fields, 'C'), "22023") == 0 &&
             strstr(error_field(fields, 'D'), "temp_buffers"))
        learned_add(client->pool, LESSON_SETS_TEMP_BUFFERS, span_of(NULL, 0));
}

static bool on_reply(struct backend *backend, const struct pending_reply *head,
                     const struct message *reply)
{
    struct lease *lease = backend->borrower;
    struct client *client = lease->client;
    lease->retry.is_possible = false;
    if (reply->type == 'S') {
        if (head) {
            tracker_note_report(&lease->tracker, reply->body);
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
    if (reply->type == 'D' && !head->hidden)
        tracker_note_rows(&lease->tracker, message_bytes(reply));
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
    tracker_note_rows(&lease->tracker, bytes);
    reply_forward_data(client_of_session(session), bytes);
}

static void on_progress(struct backend *backend)
{
    struct lease *lease = backend->borrower;
    cancel_if_due(backend);
    stream_resume(&lease->client->stream);
}

/* The client has its last ReadyForQuery, and release_if_done() would leave nothing of it behind. */
static bool is_as_good_as_released(const struct lease *lease)
{
    const struct client *client = lease->client;
    const struct pending *pending = &client->backend->pending;
    return (lease->state == LEASE_RELAYING || lease->state == LEASE_HOLDING) &&
           pending_is_empty(pending) && !pending->request_is_cut &&
           pending_is_between_transactions(pending) && !client->session.undone_begin &&
           !client->session.pins && policy_of(lease)->releases_after_transaction &&
           !client->is_on_detour && !client->process->settings->server_reset_query_always;
}

static void on_lost(struct backend *backend, const char *reason, struct span fatal)
{
    struct lease *lease = backend->borrower;
    struct client *client = lease->client;
    struct span begin = begin_retry_messages(&lease->retry);
    bool is_unused = lease_state_is_unused(lease->state) ||
                     (begin.size && stream_unread(&client->stream, begin));
    bool is_done = is_as_good_as_released(lease);
    lease_end(lease);
    if (is_unused)
        client_requeue(client);
    else if (is_done)
        client_note_rest(client, CLIENT_IDLE, clock_now_us());
    else
        client_fail_with_backend(client, reason, fatal);
}

/* Beginning and ending */

static struct lease *lease_new(struct client *client, struct backend *backend, int64_t now)
{
    static const struct backend_borrower_ops ops = { on_reply, on_data, on_progress, on_at_rest,
                                                     on_lost };
    struct relay *relay = client->relay;
    struct lease *lease = relay->spare_leases ? relay->spare_leases : calloc(1, sizeof *lease);
    if (!lease)
        return NULL;
    relay->spare_leases = lease->next_spare;
    lease_step(lease, LEASE_BEGIN);
    lease->client = client;
    lease->tracker.session = &client->session;
    lease->tracker.backend = backend;
    client->lease = lease;

    backend_lend(backend, &ops, lease, now);
    backend->downstream = &client->stream;
    client_attach(client, backend);
    return lease;
}

void lease_keep_after_login(struct lease *lease)
{
    lease_step(lease, LEASE_REQUEST_TAKEN);
    lease->has_prologue = true;
    publish_pins(lease);
}

bool lease_resume(struct client *client, struct backend *backend)
{
    struct lease *lease = lease_new(client, backend, clock_now_us());
    if (lease) {
        lease_keep_after_login(lease);
        lease->fitting.has_unknown_past = lease->fitting.is_past_begin = true;
        lease->tracker.changes.wrote |= !tracker_tracks_state(&lease->tracker);
        backend_check_rest_after(backend, 0); /* its server may have been left meanwhile */
    }
    return lease != NULL;
}

/* An error too shows that the connection is alive. */
static void on_checked(void *context, struct span rows, struct span error)
{
    (void)rows;
    if (!error.size)
        return;
    log_message(LEVEL_WARNING, "server_check_query failed: %s", error_field(error, 'M'));
    backend_close_on_release(context, "server_check_query failed");
}

/* A firewall may have forgotten an idle connection. Only a lease that is unused can take another.
 */
static bool begins_with_check(struct lease *lease, int64_t now)
{
    struct client *client = lease->client;
    const struct settings *settings = client->process->settings;
    if (!settings->server_check_query || !client_is(client, CLIENT_STATE_RELAY) ||
        client->is_on_detour || now - client->backend->free_since < settings->server_check_delay)
        return false;
    internal_query_simple(client->backend, settings->server_check_query, on_checked);
    lease_step(lease, LEASE_AWAIT_REPLAY);
    return true;
}

void lease_begin(struct client *client, struct backend *backend)
{
    int64_t now = clock_now_us();
    struct lease *lease = lease_new(client, backend, now);
    if (!lease) {
        backend_release_soon(backend);
        client_fail(client, "53200", "out of memory");
        return;
    }
    /* A login runs nothing of the client's. */
    if (client_is(client, CLIENT_STATE_RELAY)) {
        session_note_arrival(&client->session, backend);
        client_set_activity(client, CLIENT_ACTIVE, now);
        lease->retry.is_possible = route_can_fail_over(&client->pool->owner.route) &&
                                   policy_of(lease)->releases_after_transaction &&
                                   !client->is_on_detour && !client->session.undone_begin;
    }
    if (!begins_with_check(lease, now))
        lease_prepare_backend(lease);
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
    atom_assign(&lease->fitting.begin, NULL);
    lease->fitting = (struct fitting){ 0 };
    lease->has_prologue = lease->retry.is_possible = false;
    lease->retry.size = 0;
    lease->kept_until = lease->first_kept_at = lease->request_at = 0;
    lease->next_spare = client->relay->spare_leases;
    client->relay->spare_leases = lease;
    client->lease = NULL;
    return backend;
}

void lease_abandon(struct lease *lease)
{
    const struct session *session = &lease->client->session;
    const struct pending *pending = &lease->client->backend->pending;
    struct stored_code code = lease->tracker.stored_code;
    lease->tracker.stored_code = (struct stored_code){ 0 };
    bool has_state = session->pins || lease->tracker.forecast.flags ||
                     read_state_is_due(&lease->tracker) ||
                     sql_names_are_borrowed(&lease->tracker) ||
                     (!tracker_tracks_state(&lease->tracker) && lease->tracker.changes.wrote);
    bool is_unused = lease_state_is_unused(lease->state);
    struct backend *backend = lease_end(lease);

    const char *reason = pool_reason_to_close(backend);
    if (!pending_is_empty(pending) || pending->request_is_cut || pending->group_open ||
        backend->cancel || buffer_size(&backend->stream.in))
        reason = "its client left in the middle of a request";
    if (reason || is_unused)
        stored_code_clear(&code);
    if (reason)
        backend_close(backend, reason);
    else if (is_unused)
        backend_release_soon(backend);
    else
        reset_start(backend, session->startup, has_state, &code);
}

void lease_free_spares(struct relay *relay)
{
    for (struct lease *lease; (lease = relay->spare_leases);) {
        relay->spare_leases = lease->next_spare;
        free(lease);
    }
}
