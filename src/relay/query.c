#include "relay/query.h"

#include "relay/own_queries.h"
#include "session/aborted_transaction.h"
#include "session/defaults.h"
#include "session/prepared.h"
#include "session/sequences.h"
#include "session/sql_names.h"
#include "session/startup_resets.h"

static void note_query_sent(struct lease *lease, const struct sql_result *scan)
{
    startup_resets_follow_query(&lease->tracker, scan);
    lease_note_sync(lease);
    bool has_names = sql_names_are_involved(&lease->tracker, scan);
    if (has_names)
        sql_names_expect_tags(&lease->tracker, scan);
    if (scan->flags & SQL_COPY || has_names)
        lease_step(lease, LEASE_HOLD_REQUESTS);
}

/* A message that is too large to be handled whole is scanned as it passes */

struct long_message {
    struct sql_scan scan;

    uint8_t type;
    bool text_ended;
    char name[NAME_SIZE];
};

void query_feed_scan(struct long_message *message, struct span part)
{
    const uint8_t *end = memchr(part.data, 0, part.size);
    if (!message->text_ended)
        sql_scan_feed(&message->scan, end ? span_of(part.data, (size_t)(end - part.data)) : part);
    message->text_ended |= end != NULL;
}

void query_scan_rest(struct client *client, uint8_t type, const char *name, struct span text)
{
    struct long_message *message = calloc(1, sizeof *message);
    if (!message) {
        backend_out_of_memory(client->backend);
        return;
    }
    message->type = type;

    name_copy(message->name, name);
    sql_scan_init(&message->scan, &client->backend->scan_options);
    query_feed_scan(message, text);
    client->long_scan = message;
}

void query_finish_scan(struct client *client)
{
    struct long_message *message = client->long_scan;
    struct sql_result scan = sql_scan_finish(&message->scan);
    bool is_forbidden = client->lease && message->type == 'Q' &&
                        defaults_forbid_long_query(&client->lease->tracker, &scan);
    if (is_forbidden) {
        /* Without its last bytes the server will not run it. */
        buffer_free(backend_output(client->backend));
        client->backend->pending.request_is_cut = true;
    } else if (client->lease && message->type == 'Q') {
        /* It is too late to send anything ahead of it: see query_send(). */
        if (tracker_flags_of(&client->lease->tracker, &scan) & SQL_LASTVAL)
            peers_announce_lastval(&client->pool->peers);
        scan.is_exact &= !(scan.flags & SQL_RESETS);
        tracker_note(&client->lease->tracker, &scan, NULL);
        note_query_sent(client->lease, &scan);
    } else if (client->lease) {
        tracker_note_parse(&client->lease->tracker, &scan);
        prepared_remember_scan(&client->session, message->name, &scan);
    }
    sql_result_free(&scan);

    free(message);
    client->long_scan = NULL;
    if (is_forbidden)
        client_fail(client, startup_reset_refusal.sqlstate, "%s", startup_reset_refusal.text);
}

/* A Query */

/* `scan` is NULL if the text is not all here. */
static void send_query(struct client *client, const struct message *request,
                       const struct sql_result *scan)
{
    struct tracker *tracker = &client->lease->tracker;
    bool tracks = tracker_tracks_state(tracker);
    struct buffer text = { 0 };
    tracker_note(tracker, scan, NULL);
    bool is_spliced = scan && startup_resets_may_splice(tracker, scan) &&
                      startup_resets_splice(tracker, request->body, scan, &text);
    if (is_spliced)
        write_message(backend_output(client->backend), 'Q', buffer_span(&text));
    else
        request_forward(client, request);
    if (text.failed)
        backend_out_of_memory(client->backend);
    if (text.data)
        buffer_free(&text);
    backend_expect(client->backend,
                   (struct pending_reply){ .kind = PENDING_QUERY,
                                           .effect = tracks ? EFFECT_UNNAMED_REPLACED : 0,
                                           .is_spliced = is_spliced,
                                           .session = &client->session });
}

/* Sends what must run ahead of a Query. */
static enum step send_ahead_of_query(struct tracker *tracker, struct span text,
                                     const struct sql_result *scan)
{
    struct backend *backend = tracker->backend;
    bool has_names = sql_names_are_involved(tracker, scan);
    uint32_t flags = tracker_flags_of(tracker, scan);
    bool checks = sequences_need_check(tracker, flags);
    if ((has_names || checks) && !backend_await(backend))
        return STEP_LATER;
    bool executes = has_names && scan->flags & SQL_EXECUTE && tracker->session->prepared;
    bool is_lifted = (executes || checks) && aborted_transaction_lift(backend, text);
    if (has_names)
        sql_names_borrow(tracker, scan, is_lifted || backend->pending.status != 'E');
    if (scan->flags & SQL_EXECUTE)
        sql_names_check_runs(tracker, scan);
    if (flags & SQL_LASTVAL)
        sequences_check(tracker, scan, NULL);
    else if (scan->may_draw)
        sequences_prepare_draw(tracker);
    if (is_lifted)
        aborted_transaction_restore(backend);
    return STEP_TAKEN;
}

enum step query_send(struct client *client, const struct message *request)
{
    struct lease *lease = client->lease;
    if (!message_is_whole(request)) {
        if (lease_must_await_prologue(lease, NULL))
            return STEP_LATER;
        /* Whether it names lastval will be known only once it has been sent. */
        sequences_discard_stale(&lease->tracker);
        send_query(client, request, NULL);
        query_scan_rest(client, 'Q', "", request->body);
        return STEP_TAKEN;
    }
    struct sql_result scan = sql_scan_text(request->body, &client->backend->scan_options);
    enum step step = lease_must_await_prologue(lease, &scan)
                         ? STEP_LATER
                         : send_ahead_of_query(&lease->tracker, request->body, &scan);
    if (step == STEP_TAKEN) {
        lease_note_statement(lease, &scan);
        send_query(client, request, &scan);
        note_query_sent(lease, &scan);
    }
    sql_result_free(&scan);
    return step;
}
