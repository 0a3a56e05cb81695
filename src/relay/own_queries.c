#include "relay/own_queries.h"

#include "backend/internal_query.h"
#include "catalog/catalog_check.h"
#include "session/read_state.h"
#include "session/replay.h"
#include "session/sequences.h"
#include "session/sql_names.h"
#include "session/startup_name.h"
#include "session/startup_resets.h"

/* How often a lease looks whether somebody else has finished reading the catalog. */
#define CATALOG_POLL_US (2 * US_PER_MS)

/* The start: the client's settings go onto the backend */

/* The backend's history, not the client, may be at fault: temp_buffers is fixed once in use. */
static bool deserves_another_backend(const struct lease *lease, struct span error)
{
    const struct backend *backend = lease->client->backend;
    /* Only that refusal has a detail; a value out of range has none. */
    bool is_fixed = strstr(error_field(error, 'D'), "temp_buffers") && backend->record->uses > 1;
    return lease->state == LEASE_REPLAYING && (backend->state.has_used_temp || is_fixed ||
                                               strcmp(error_field(error, 'C'), "57014") == 0);
}

static void fail_for_settings(struct client *client, struct span error)
{
    client_fail(client, error_field(error, 'C'), "could not restore the session's settings: %s",
                error_field(error, 'M'));
}

static void on_settings_replayed(void *context, struct span rows, struct span error)
{
    (void)rows;
    struct lease *lease = context;
    struct client *client = lease->client;
    replay_finish(&lease->tracker, error);
    /* Whatever is still to be done is found when the backend comes to rest. */
    if (tracker_should_retry(&lease->tracker, error) || !error.size)
        return;
    if (client->is_on_detour) {
        client->relay->balancer->settings_refused(client);
    } else if (!client->ops->settings_replayed && replay_drop_refused(&lease->tracker, error)) {
        write_error(client_output(client), "WARNING", error);
    } else if (deserves_another_backend(lease, error)) {
        backend_close(lease_end(lease), "it would not take a client's settings");
        client_requeue(client);
    } else if (client->ops->settings_replayed) {
        client->ops->settings_replayed(client, error);
    } else {
        fail_for_settings(client, error);
    }
}

void lease_prepare_backend(struct lease *lease)
{
    struct client *client = lease->client;
    /* A prologue leaves an unnamed statement behind, which only tracking hides from the client. */
    if (replay_is_due(&lease->tracker) &&
        (client->ops->settings_replayed || !tracker_tracks_state(&lease->tracker) ||
         !replay_can_go_ahead(&lease->tracker))) {
        replay_start(&lease->tracker, false, on_settings_replayed, lease);
        lease_step(lease, LEASE_AWAIT_REPLAY);
    } else if (client->ops->settings_replayed) {
        client->ops->settings_replayed(client, span_of(NULL, 0));
    } else {
        stream_resume(&client->stream);
    }
}

static void on_prologue_done(void *context, struct span rows, struct span error)
{
    (void)rows;
    static const char reason[] = "it would not take a client's settings";
    struct lease *lease = context;
    struct client *client = lease->client;
    const struct pending *pending = &client->backend->pending;
    if (!error.size)
        return;
    if (client->is_on_detour) {
        client->relay->balancer->settings_refused(client);
        return;
    }
    /* A cancel that was meant for the request has come too soon, which is all the same to it. */
    bool may_pass = strcmp(error_field(error, 'C'), "57014") == 0 ||
                    replay_drop_refused(&lease->tracker, error);
    bool fails_request_alone = may_pass && !pending->group_open && !pending->request_is_cut &&
                               pending_count_requests(pending) == 1;
    backend_close(lease_end(lease), reason);
    if (!fails_request_alone) {
        fail_for_settings(client, error);
        return;
    }
    write_error(client_output(client), "ERROR", error);
    write_ready(client_output(client), 'I');
    client_note_rest(client, CLIENT_IDLE, clock_now_us());
}

void lease_send_prologue(struct lease *lease)
{
    struct backend *backend = lease->client->backend;
    struct buffer statements = { 0 };
    lease->has_prologue = true;
    if (replay_is_due(&lease->tracker))
        replay_list_ahead(&lease->tracker, &statements);
    sequences_list_on_arrival(backend, &statements);
    if (statements.failed)
        backend_out_of_memory(backend);
    else if (buffer_size(&statements))
        internal_query_send_prologue(backend, buffer_span(&statements), on_prologue_done, lease);
    if (statements.data)
        buffer_free(&statements);
}

/* The end of a request: our own queries run before the client hears ReadyForQuery */

static void on_startup_restored(void *context, struct span rows, struct span error)
{
    (void)rows;
    struct client *client = ((struct lease *)context)->client;
    /* It has failed the client's transaction, so the client must hear of it. */
    if (error.size && client->backend->pending.status != 'I')
        write_error(client_output(client), "ERROR", error);
}

static void restore_startup_in_transaction(struct tracker *tracker)
{
    startup_resets_restore_in_transaction(tracker, on_startup_restored,
                                          container_of(tracker, struct lease, tracker));
}

static void on_name_restored(void *lease, struct span rows, struct span error)
{
    startup_name_take_rows(&((struct lease *)lease)->tracker, rows);
    on_startup_restored(lease, rows, error);
}

static void restore_name(struct tracker *tracker)
{
    startup_name_restore(tracker, on_name_restored, container_of(tracker, struct lease, tracker));
}

static void replay_after_own_reset(struct tracker *tracker)
{
    replay_start(tracker, true, on_settings_replayed, container_of(tracker, struct lease, tracker));
}

void lease_check_catalog(struct tracker *tracker)
{
    if (catalog_is_being_read(tracker_catalog(tracker), clock_now_us()))
        backend_check_rest_after(tracker->backend, CATALOG_POLL_US);
    else
        catalog_check_start(tracker_catalog(tracker), tracker->backend, NULL, NULL);
}

/*
 * A client that keeps its backend anyway is judged when it leaves (see reset.h), unless stored code
 * could reset its startup settings, or those of others.
 */
static bool judges_stored_code(const struct tracker *tracker)
{
    return tracker->session->has_own_defaults || tracker->stored_code.defines_reset ||
           (tracker_tracks_state(tracker) && !(tracker->session->pins & PINS_FOR_GOOD));
}

own_query *lease_next_own_query(struct tracker *tracker)
{
    own_query *last = startup_name_may_be_lost(tracker) ? restore_name : NULL;
    if (tracker->backend->pending.status != 'I')
        return buffer_size(&tracker->changes.resets) ? restore_startup_in_transaction : last;
    if (sql_names_are_borrowed(tracker))
        return sql_names_return;
    if (judges_stored_code(tracker)) {
        if (stored_code_needs_check(&tracker->stored_code, tracker_catalog(tracker), false))
            return lease_check_catalog;
        tracker_conclude_stored_code(tracker);
    }
    if (sequences_need_check(tracker, tracker->changes.flags))
        return sequences_end_checks;
    if (read_state_is_due(tracker))
        return read_state_start;
    return tracker->backend->state.settings != tracker->session->settings ? replay_after_own_reset
                                                                          : last;
}

void lease_ask_ahead(struct lease *lease)
{
    struct tracker *tracker = &lease->tracker;
    const struct pending *pending = &tracker->backend->pending;
    if (!judges_stored_code(tracker) || !tracker_will_be_idle(tracker) ||
        tracker->changes.flags & SQL_COPY || sql_names_are_borrowed(tracker) ||
        tracker->backend->cancel || !pending_ends_with_sole_request(pending))
        return;
    struct catalog *catalog = tracker_catalog(tracker);
    /* Its own DDL will call for a check that is sent after the commit. */
    bool checks = !tracker->changes.affects_catalog &&
                  stored_code_needs_check(&tracker->stored_code, catalog, true) &&
                  !catalog_is_being_read(catalog, clock_now_us());
    bool reads = read_state_is_due(tracker) && !tracker->changes.affects_catalog;
    if (reads)
        read_state_start(tracker);
    if (checks)
        catalog_check_start(catalog, tracker->backend, NULL, NULL);
    if (checks || reads)
        lease_step(lease, LEASE_HOLD_REQUESTS);
}
