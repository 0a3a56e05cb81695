#include "move/departure.h"

#include "backend/tunnel.h"
#include "hooks/session.h"
#include "move/offer.h"
#include "move/saved_client.h"
#include "relay/lease.h"

#include <poll.h>
#include <unistd.h>

#define SWEEP_US (20 * US_PER_MS)
/* A client that has just logged in has come to run something, and may. */
#define FIRST_REQUEST_US (250 * US_PER_MS)
/* One that says nothing in its login, such as a probe of the port, holds up a stop for no longer.
 */
#define SILENT_LOGIN_US (2 * US_PER_S)
/* A client that has something to say or to hear waits this long for another process. */
#define OFFER_TIMEOUT_US (2 * US_PER_S)
/* After an offer that has come to nothing, clients are served here for a while. */
#define PAUSE_AFTER_DROP_US US_PER_S
#define PAUSE_AFTER_TIMEOUT_US (5 * US_PER_S)
enum { MAX_OPEN_OFFERS = 16 };

/* A client that is in no process. */
struct departure {
    struct departures *departures;
    struct list link;
    struct buffer saved;
    struct client_sockets sockets;
    int end;
    struct event *answered;
    int64_t offered_at;
    bool has_work; /* buffered input or output */
};

static void sweep(evutil_socket_t fd, short what, void *context);

static struct process *process_of(const struct departures *departures)
{
    return departures->logins->relay->process;
}

static void sweep_after(struct departures *departures, int64_t delay)
{
    loop_set_timer(&process_of(departures)->loop, &departures->timer, delay, sweep, departures);
}

static bool is_between_transactions(const struct client *client)
{
    /* What it runs is not followed, and may go on for ever. */
    if (client_is(client, CLIENT_STATE_REPLICATION))
        return true;
    if ((!client_is(client, CLIENT_STATE_RELAY) && !client_is(client, CLIENT_STATE_CONSOLE)) ||
        shared_get(client->record->activity) != CLIENT_IDLE || client->body_left ||
        client->session.undone_begin)
        return false;
    const struct backend *backend = client->backend;
    return !backend || (client->lease && client->lease->state == LEASE_RELAYING &&
                        pending_is_empty(&backend->pending) &&
                        pending_is_between_transactions(&backend->pending));
}

/* Ending */

static bool has_session(const struct client *client)
{
    return client_is(client, CLIENT_STATE_RELAY) && client->backend &&
           !client->pool->settings.policy.releases_after_transaction;
}

static bool waits_to_begin(const struct client *client)
{
    if (client_is(client, CLIENT_STATE_LOGIN))
        return waiter_is_queued(&client->waiter) || login_is_paused(client);
    return waiter_is_queued(&client->waiter) && !client->session.undone_begin;
}

/* The console has gone with the port, so nobody can end a pause. */
static bool will_never_begin(const struct client *client)
{
    if (!client_is(client, CLIENT_STATE_LOGIN))
        return waits_to_begin(client) && pool_is_paused(client->pool);
    if (!login_awaits_client(client))
        return login_is_paused(client);
    return !login_of(client)->chore.is_due &&
           clock_now_us() - client->record->since > SILENT_LOGIN_US;
}

/* PgBouncer waits for each backend to be released, so for sessions too, and for no waiter. */
static bool is_due_to_end(const struct client *client, struct span unread)
{
    if (client->process->settings->is_pgbouncer && !client->process->expiring &&
        (has_session(client) || waits_to_begin(client)))
        return !has_session(client);
    bool is_new = !client->has_asked &&
                  (unread.size || clock_now_us() - client->record->since < FIRST_REQUEST_US);
    return (!is_new && is_between_transactions(client)) || will_never_begin(client);
}

static bool end(struct client *client, struct span unread)
{
    if (!is_due_to_end(client, unread))
        return false;
    client_fail(client, "57P01", "terminating connection because droverd is shutting down");
    return true;
}

/* Moving */

/* Where the pools are shared with the new processes, a waiter is better off keeping its place. */
static bool waits_in_vain(const struct client *client)
{
    return client_is(client, CLIENT_STATE_RELAY) && waiter_is_queued(&client->waiter) &&
           !client->session.undone_begin && !client->is_on_detour &&
           (client->process->shared->is_superseded ||
            route_is_outdated(&client->pool->owner.route));
}

static bool is_sound(const struct stream *stream)
{
    return stream_is_open(stream) && !stream->at_end && !stream->finishing && !stream->unheard &&
           !stream->out.failed;
}

/* One that is about to give its backend back does that first. */
static bool may_take_along(const struct client *client, const struct backend *backend)
{
    return (client->session.pins || !client->lease ||
            !client->pool->settings.policy.releases_after_transaction) &&
           is_sound(&backend->stream) && !backend->cancel && !backend->reported &&
           backend->fence == FENCE_USABLE;
}

static bool may_move(const struct client *client)
{
    return (is_between_transactions(client) || waits_in_vain(client)) &&
           is_sound(&client->stream) && hooks_let_move(client) &&
           (!client->backend || may_take_along(client, client->backend));
}

static void take_back(struct departure *departure, const char *objection)
{
    struct relay *relay = departure->departures->logins->relay;
    struct client_sockets *sockets = &departure->sockets;
    const char *failure;
    struct client *client = saved_client_restore(relay, buffer_span(&departure->saved), sockets->fd,
                                                 sockets->backend_fd, &failure);
    sockets->fd = sockets->backend_fd = -1;
    if (!client) {
        log_message(
            LEVEL_ERROR,
            "out of memory: a client that could not move to another process was disconnected");
    } else if (objection) {
        client->cannot_move = true;
        client_log(client, LEVEL_WARNING, "a client stays with the old process, because %s",
                   objection);
    }
    if (client)
        hooks_resume_session(client, buffer_span(&departure->saved));
}

/* Acts on the answer, if there is one. */
static void settle(struct departure *departure)
{
    struct departures *departures = departure->departures;
    struct process *process = process_of(departures);
    char objection[OFFER_OBJECTION_SIZE];
    enum offer_answer answer = offer_read_answer(departure->end, objection);
    if (answer == OFFER_OPEN)
        return;
    if (answer == OFFER_TAKEN)
        process_report_end(process, true);
    else
        take_back(departure, answer == OFFER_DECLINED ? objection : NULL);
    if (answer == OFFER_DROPPED)
        departures->resume_at = clock_now_us() + PAUSE_AFTER_DROP_US;
    client_sockets_release(process->shared, &departure->sockets);
    event_free(departure->answered);
    close(departure->end);
    crypto_free_buffer(&departure->saved);
    list_remove(&departure->link);
    free(departure);
    departures->open_count--;
    process->record->clients--;
    sweep_after(departures, 0);
    process_release(process);
}

static void on_answer(evutil_socket_t fd, short what, void *departure)
{
    (void)fd, (void)what;
    settle(departure);
}

static void withdraw(struct departure *departure)
{
    offer_withdraw(departure->end);
    settle(departure);
}

/* An idle client loses nothing by waiting, and keeps its place for the next child. */
static bool has_waited_too_long(const struct departure *departure, int64_t now)
{
    struct pollfd sockets[] = { { departure->sockets.fd, POLLIN, 0 },
                                { departure->sockets.backend_fd, POLLIN, 0 } };
    return now - departure->offered_at > OFFER_TIMEOUT_US &&
           (departure->has_work || poll(sockets, ARRAY_LENGTH(sockets), 0) > 0);
}

static bool pass_on(struct departure *departure, const struct client *client)
{
    const struct process *process = client->process;
    int ends[2];
    if (!offer_make(buffer_span(&departure->saved), client->stream.fd,
                    client->backend ? client->backend->stream.fd : -1, ends))
        return false;
    departure->end = ends[0];
    departure->answered =
        event_new(process->loop.base, ends[0], EV_READ | EV_PERSIST, on_answer, departure);
    bool is_passed =
        departure->answered && event_add(departure->answered, NULL) == 0 &&
        process->host.pass_on(process->host.context, ends[1], span_of_text(OFFER_NOTE));
    close(ends[1]);
    if (!is_passed) {
        loop_drop_event(&departure->answered);
        close(ends[0]);
    }
    return is_passed;
}

/* Until a sweep has reached every client. Offers that nobody answers must not hold up the rest. */
static void expect_more_moves(struct departures *departures)
{
    process_of(departures)->moving_until = clock_now_us() + OFFER_TIMEOUT_US;
}

static bool offer(struct departures *departures, struct client *client, struct span unread)
{
    struct departure *departure = calloc(1, sizeof *departure);
    bool is_saved = departure && saved_client_write(client, unread, &departure->saved);
    if (!is_saved || !pass_on(departure, client)) {
        if (is_saved)
            departures->resume_at = clock_now_us() + SWEEP_US;
        if (departure)
            crypto_free_buffer(&departure->saved);
        free(departure);
        return false;
    }
    departure->departures = departures;
    departure->offered_at = clock_now_us();
    departure->has_work =
        unread.size || buffer_size(&client->stream.in) || buffer_size(&client->stream.out);
    list_push_back(&departures->open, &departure->link);
    if (++departures->open_count == MAX_OPEN_OFFERS)
        expect_more_moves(departures);
    process_hold(client->process);
    client->process->record->clients++; /* it still counts, for as long as it may come back */
    departure->sockets = saved_client_take_out(client);
    return true;
}

/* Tunnels must leave the descriptors that the remaining clients need for their backends. */
static bool has_room_for_tunnel(struct logins *logins)
{
    const struct relay *relay = logins->relay;
    return (int64_t)(relay->pooled_count + 2 * relay->process->tunnel_count) <
           descriptor_budget_shares(&logins->descriptors, relay->pools).clients;
}

static bool move(struct departures *departures, struct client *client, struct span unread)
{
    if (departures->open_count == MAX_OPEN_OFFERS || !may_move(client) ||
        clock_now_us() < departures->resume_at)
        return false;
    struct backend *backend = client->backend;
    bool has_tls = client->stream.tls, backend_has_tls = backend && backend->stream.tls;
    if ((has_tls || backend_has_tls) && !has_room_for_tunnel(departures->logins))
        return false;
    if (backend_has_tls &&
        !tunnel_insert(client->process, &backend->stream, true, span_of(NULL, 0))) {
        if (!stream_is_open(&backend->stream))
            backend_fail(backend, "out of memory", span_of(NULL, 0));
        return client_is(client, CLIENT_STATE_CLOSED);
    }
    if (!has_tls)
        return offer(departures, client, unread);
    if (tunnel_insert(client->process, &client->stream, false, unread))
        offer(departures, client, span_of(NULL, 0));
    else if (stream_is_open(&client->stream))
        return false;
    else
        client_close(client, "out of memory");
    return true;
}

/* Both */

static bool see_out(struct client *client, struct span unread)
{
    struct departures *departures = container_of(client->relay->usher, struct departures, usher);
    bool says_goodbye = unread.size && unread.data[0] == 'X';
    if (says_goodbye)
        return false;
    if (departures->plan == DEPARTURE_MOVE && !client->cannot_move)
        return move(departures, client, unread);
    return (departures->plan == DEPARTURE_END || client->process->expiring) && end(client, unread);
}

static void sweep(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct departures *departures = context;
    struct relay *relay = departures->logins->relay;
    int64_t now = clock_now_us();
    list_for_each (link, &departures->open) {
        struct departure *departure = container_of(link, struct departure, link);
        if (has_waited_too_long(departure, now)) {
            withdraw(departure);
            departures->resume_at = now + PAUSE_AFTER_TIMEOUT_US;
        }
    }
    /* Each answer leads here again, so a long list is not walked to its end each time. */
    for (struct client *client = relay->clients; client && departures->open_count < MAX_OPEN_OFFERS;
         client = client->hh.next)
        if (!client_is(client, CLIENT_STATE_CLOSED) && !hooks_see_out(client))
            see_out(client, span_of(NULL, 0));
    if (departures->open_count < MAX_OPEN_OFFERS)
        relay->process->moving_until = 0;
    if (relay->clients || departures->open_count)
        sweep_after(departures, SWEEP_US);
}

void departures_init(struct departures *departures, struct logins *logins)
{
    *departures = (struct departures){ .usher.see_out = see_out, .logins = logins };
    list_init(&departures->open);
}

void departures_set_plan(struct departures *departures, enum departure_plan plan)
{
    departures->plan = plan;
    departures->logins->relay->usher = plan == DEPARTURE_NONE ? NULL : &departures->usher;
    process_of(departures)->moves_clients = plan == DEPARTURE_MOVE;
    if (plan == DEPARTURE_MOVE)
        expect_more_moves(departures);
    else
        list_for_each (link, &departures->open)
            withdraw(container_of(link, struct departure, link));
    if (plan == DEPARTURE_NONE)
        loop_drop_event(&departures->timer);
    else
        sweep_after(departures, 0);
}

void departures_settle(struct departures *departures, uint64_t cancel_key)
{
    const struct shared *shared = process_of(departures)->shared;
    list_for_each (link, &departures->open) {
        struct departure *departure = container_of(link, struct departure, link);
        int32_t record = departure->sockets.record;
        if (record >= 0 && shared->cancel_keys[record] == cancel_key)
            withdraw(departure);
    }
}
