#include "move/departure.h"

#include "relay/lease.h"

#define SWEEP_US (20 * US_PER_MS)
/* A client that has just logged in has come to run something, and may. */
#define FIRST_REQUEST_US (250 * US_PER_MS)

static bool is_between_transactions(const struct client *client)
{
    /* What it runs is not followed, and may go on for ever. */
    if (client_is(client, CLIENT_STATE_REPLICATION))
        return true;
    if ((!client_is(client, CLIENT_STATE_RELAY) && !client_is(client, CLIENT_STATE_CONSOLE)) ||
        shared_get(client->record->activity) != CLIENT_IDLE || client->body_left)
        return false;
    const struct backend *backend = client->backend;
    return !backend || (client->lease && client->lease->state == LEASE_RELAYING &&
                        pending_is_empty(&backend->pending) &&
                        pending_is_between_transactions(&backend->pending));
}

static bool end(struct client *client, struct span unread)
{
    bool is_new = !client->has_asked &&
                  (unread.size || clock_now_us() - client->record->since < FIRST_REQUEST_US);
    if (is_new || !is_between_transactions(client))
        return false;
    client_fail(client, "57P01", "terminating connection because droverd is shutting down");
    return true;
}

static bool see_out(struct client *client, struct span unread)
{
    bool says_goodbye = unread.size && unread.data[0] == 'X';
    return !says_goodbye && end(client, unread);
}

static void sweep(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct departures *departures = context;
    struct relay *relay = departures->relay;
    struct client *client, *next;
    HASH_ITER (hh, relay->clients, client, next)
        if (!client_is(client, CLIENT_STATE_CLOSED))
            see_out(client, span_of(NULL, 0));
    if (relay->clients)
        loop_set_timer(&relay->process->loop, &departures->timer, SWEEP_US, sweep, departures);
}

void departures_init(struct departures *departures, struct relay *relay)
{
    *departures = (struct departures){ .usher.see_out = see_out, .relay = relay };
}

void departures_set_plan(struct departures *departures, enum departure_plan plan)
{
    struct relay *relay = departures->relay;
    departures->plan = plan;
    relay->usher = plan == DEPARTURE_NONE ? NULL : &departures->usher;
    if (relay->usher)
        loop_set_timer(&relay->process->loop, &departures->timer, 0, sweep, departures);
    else
        loop_drop_event(&departures->timer);
}
