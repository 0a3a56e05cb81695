#include "balance/detour_end.h"

#include "backend/internal_query.h"
#include "balance/standby_pools.h"
#include "relay/traffic.h"

#include <assert.h>

#define STAND_IN "BEGIN READ ONLY; SELECT 1 / 0 /* droverd: it has failed on a standby */"

void detour_count_fallback(struct pool *home, enum fallback reason)
{
    const struct node *primary = route_now(&home->owner.route)->primary;
    if (primary)
        standbys_record(home->owner.process->shared, node_address(primary))->fallbacks[reason]++;
}

struct backend *detour_leave_standby(struct detour *detour)
{
    struct client *client = detour->client;
    struct backend *backend = detour->backend;
    detour->backend = NULL;
    if (backend && detour->stage == CHECKING_CATALOG)
        backend_take_back(backend);
    else if (backend)
        lease_end(client->lease);
    return backend;
}

static void close_standby(struct detour *detour, const char *reason)
{
    struct backend *backend = detour_leave_standby(detour);
    if (backend)
        backend_close(backend, reason);
}

static void return_home(struct detour *detour)
{
    struct client *client = detour->client;
    struct backend *backend = detour->home->tracker.backend;
    backend->borrower_ops = detour->lease_ops;
    client->lease = detour->home;
    client->backend = backend;
    shared_set(client->record->backend, backend->slot);
    /* The unnamed statement may be another now. Nothing else has happened to this backend. */
    backend->state.unnamed_is_clients &= backend->state.last_lease == client->session.lease_count;
    backend->state.last_lease = ++client->session.lease_count;
}

/* It has no backend on the standby any more. Its memory lasts until the end of the turn. */
static void end(struct detour *detour)
{
    struct client *client = detour->client;
    assert(!detour->backend && !client->lease);
    client->pool = detour->home_pool;
    if (detour->stage == RUNNING && detour->in_block)
        atom_assign(&client->session.settings, detour->own_settings);
    list_remove(&detour->wait_link);
    pool_give_up(detour->pool, &detour->waiter);
    if (detour->reader->timer)
        event_del(detour->reader->timer);
    if (detour->home)
        return_home(detour);
    client->reply_is_cut &= !client->held_output;
    client->held_output = NULL;
    client->is_on_detour = client->cancel_is_due = false;
    client->skip = SKIP_NOTHING;
    detour->reader->detour = NULL;
    buffer_free(&detour->request);
    buffer_free(&detour->answer);
    buffer_free(&detour->block_error);
    name_set_clear(&detour->names);
    atom_assign(&detour->own_settings, NULL);
    loop_bury(&client->process->loop, detour);
}

/* How much of the request has been taken from the client's input. */
static size_t size_taken(const struct detour *detour)
{
    return detour->is_being_sent ? buffer_size(&detour->request) - detour->client->detour_left : 0;
}

/* An error fails the block that the read was in. */
static void fail_block(struct lease *lease)
{
    struct backend *backend = lease->tracker.backend;
    tracker_note_error(&lease->tracker);
    if (backend->pending.status != 'T')
        return;
    internal_query_write_failure(backend);
    internal_query_send(backend, NULL, NULL);
    lease_step(lease, LEASE_HOLD_REQUESTS);
}

void detour_conclude(struct detour *detour)
{
    struct client *client = detour->client;
    int64_t now = clock_now_us(), took = now - detour->plan.arrived_at;
    end(detour);
    if (detour->in_block && detour->has_failed)
        fail_block(client->lease);
    write_ready(client_output(client), !detour->in_block ? 'I' : detour->has_failed ? 'E' : 'T');
    traffic_note_query(client, took);
    if (!detour->in_block) {
        histogram_add(&client->pool->owner.record->transactions, took);
        if (client->intercepted)
            client->relay->interceptor->transaction_ended(client);
    }
    client_note_rest(client, detour->in_block ? CLIENT_IDLE_IN_TRANSACTION : CLIENT_IDLE, now);
    if (client->lease)
        backend_check_rest(client->backend);
}

static void put_back(struct client *client, struct span request)
{
    struct buffer input = { 0 };
    assert(!client->stream.offering);
    buffer_append_span(&input, request);
    buffer_append_span(&input, buffer_span(&client->stream.in));
    buffer_free(&client->stream.in);
    client->stream.in = input;
}

static void go_on_at_home(struct detour *detour)
{
    struct client *client = detour->client;
    end(detour);
    stream_resume(&client->stream);
    if (client->stream.in.failed)
        client_fail(client, "53200", "out of memory");
}

void detour_conclude_by_stand_in(struct detour *detour)
{
    struct buffer request = { 0 };
    write_query(&request, STAND_IN);
    put_back(detour->client, buffer_span(&request));
    detour->client->stream.in.failed |= request.failed;
    buffer_free(&request);
    detour->reader->has_stand_in = true;
    go_on_at_home(detour);
}

void detour_hide_stand_in(struct read_client *reader, const struct message *sent)
{
    struct pending *pending = &reader->client->backend->pending;
    reader->has_stand_in = false;
    if (!span_equal(sent->body, span_of(STAND_IN, sizeof STAND_IN)) || !pending_count(pending))
        return;
    struct pending_reply *entry = pending_at(pending, pending_count(pending) - 1);
    entry->session = NULL;
    entry->hidden = true;
}

void detour_fail(struct detour *detour, struct span error)
{
    struct client *client = detour->client;
    assert(!client->stream.offering);
    buffer_consume(&client->stream.in, buffer_size(&detour->request) - size_taken(detour));
    write_error(stream_output(&client->stream), "ERROR", error);
    detour->has_failed = true;
    detour_conclude(detour);
}

void detour_fall_back(struct detour *detour, enum fallback reason)
{
    static const char cancelled[] = "C57014\0Mcanceling statement due to user request\0";
    struct client *client = detour->client;
    if (detour->is_cancelled) {
        detour_fail(detour, span_of(cancelled, sizeof cancelled));
        return;
    }
    if (size_taken(detour))
        put_back(client, span_of(buffer_span(&detour->request).data, size_taken(detour)));
    read_only_block_end_twin(&detour->reader->block);
    /* Its standby has just been found wanting, and there is time left for another. */
    if (reason <= FALLBACK_LAG && !detour->plan.is_second_draw && clock_now_us() < detour->deadline)
        detour->reader->second_draw_since = detour->plan.arrived_at;
    else
        detour->reader->has_fallen_back = true;
    if (detour->reader->has_fallen_back && reason != FALLBACKS)
        detour_count_fallback(detour->home_pool, reason);
    go_on_at_home(detour);
}

void detour_abandon(struct detour *detour)
{
    bool is_at_rest = detour->backend && detour->is_answered && !detour->backend->cancel &&
                      pending_is_empty(&detour->backend->pending) &&
                      detour->backend->pending.status == 'I';
    if (is_at_rest)
        backend_release_soon(detour_leave_standby(detour));
    close_standby(detour, "its client left in the middle of a request");
    end(detour);
}

void detour_refuse_settings(struct detour *detour)
{
    if (!detour->is_cancelled)
        standby_pool_shun(detour->pool, FALLBACK_SETTINGS);
    close_standby(detour, "it would not take a client's settings");
    detour_fall_back(detour, FALLBACK_SETTINGS);
}

bool detour_cancel(struct detour *detour)
{
    struct client *client = detour->client;
    detour->is_cancelled = true;
    /* The primary must not be cut off in the midst of the question. */
    if (detour->stage == CONFIRMING || detour->is_answered)
        return true;
    if (detour->is_being_sent && (!client->detour_left || !client->held_output))
        return false;
    close_standby(detour, "its client's request was cancelled before it was sent");
    detour_fall_back(detour, FALLBACKS);
    return true;
}
