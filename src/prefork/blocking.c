/*
 * blocking.c - a child that serves one client at a time.
 * Any wait may end early, for any reason or none: each round of the loop works out afresh what is
 * due. A client costs the gate, one poll and one accept, and no other system call.
 */
#include "prefork/blocking.h"

#include "base/backoff.h"
#include "prefork/client.h"
#include "prefork/gate.h"
#include "prefork/process.h"

/* How long a child waits for the lobby to hand it a waiter, before it looks again. */
#define HANDOFF_WAIT_US (10 * US_PER_MS)
/* A lobby with waiters that shows no sign of life for this long loses its precedence. */
#define LOBBY_SILENCE_US (400 * US_PER_MS)
/* How much longer the last idle child stays, while others that expired with it are replaced. */
#define LAST_IDLE_EXTENSION_US (200 * US_PER_MS)

struct blocking_child {
    drover_server *server;
    struct gate gate;
    struct backoff backoff;
    int64_t served_us; /* when the last client that counted left; 0 before the first */
    int64_t active_us; /* when the last client or tick ended; 0 before the first client */
    bool extended;
};

static volatile sig_atomic_t tick_requested;

void drover_server_request_idle(drover_server *server)
{
    tick_requested = true;
    drover__process_poke_self(server);
}

void drover_server_schedule_idle(drover_server *server, int64_t delay)
{
    bool never = delay < 0 || delay > NEVER / 2 / US_PER_MS;
    server->tick_due_us = never ? NEVER : clock_now_us() + delay * US_PER_MS;
}

static int64_t tick_due(const struct blocking_child *child)
{
    const drover_server *server = child->server;
    if (!server->hooks.idle)
        return NEVER;
    if (tick_requested)
        return 0;
    if (server->tick_due_us)
        return server->tick_due_us;
    int64_t interval_us = setting_us(server, DROVER_IDLE_INTERVAL);
    return child->active_us && interval_us ? child->active_us + interval_us : NEVER;
}

static void tick(struct blocking_child *child)
{
    drover_server *server = child->server;
    tick_requested = false;
    server->tick_due_us = 0;
    drover__idle_clear(server, server->slot);
    drover__process_beat(server, clock_now_us());
    server->hooks.idle(server);
    if (child->active_us) {
        child->active_us = clock_now_us();
        drover__process_check_memory(server);
    }
}

static int64_t expiry(const struct blocking_child *child)
{
    int64_t life_us = drover__process_limit(child->server, DROVER_CHILD_LIFE_TIME) * US_PER_MS;
    if (!life_us || !child->served_us)
        return NEVER;
    return child->served_us + life_us + (child->extended ? LAST_IDLE_EXTENSION_US : 0);
}

static bool is_spent(struct blocking_child *child, int64_t now_us)
{
    drover_server *server = child->server;
    int64_t limit = drover__process_limit(server, DROVER_CHILD_MAX_CONNECTIONS);
    if (server->recycling || server->wants_recycling || has_outdated_sockets(server) ||
        (limit && server->self->served >= limit))
        return true;
    if (now_us < expiry(child))
        return false;
    drover__idle_clear(server, server->slot);
    if (child->extended || drover__idle_count(server) > 0)
        return true;
    child->extended = true;
    return false;
}

static bool lobby_comes_first(const drover_server *server)
{
    const struct hub *hub = server->hub;
    return hub->waiting > 0 && clock_now_us() - hub->lobby_beat_us < LOBBY_SILENCE_US;
}

/* With the gate held. Returns 0 with a client, -EAGAIN without, or an error. */
static int take_client(struct blocking_child *child, int64_t deadline_us, drover_client *client)
{
    drover_server *server = child->server;
    int found;
    if (lobby_comes_first(server)) {
        drover__bell_ring(server->lobby_bell);
        deadline_us = min64(deadline_us, clock_now_us() + HANDOFF_WAIT_US);
        found = drover__gate_wait_for_handoff(&child->gate, deadline_us);
    } else {
        found = drover__gate_wait(&child->gate, deadline_us);
    }
    if (found < 0)
        return found;
    if (found == FOUND_NOTHING || (found != FOUND_HANDOFF && lobby_comes_first(server)))
        return -EAGAIN;

    /* A client that comes after a reload must not be accepted in the old way. */
    if (server->epoch != server->hub->epoch)
        return -EAGAIN;
    bool nonblocking = setting(server, DROVER_NONBLOCKING_CLIENTS);
    int error = found == FOUND_HANDOFF
                    ? drover__client_receive(server->handoff[HANDOFF_CHILDREN], nonblocking, client)
                    : drover__client_accept(server, (size_t)found, nonblocking, client);
    if (error == -EAGAIN)
        drover__client_count_missed(server);
    /* For the next offer: the other idle children may have gone to sleep before anyone waited. */
    if (!error && found == FOUND_HANDOFF && server->hub->waiting > 0)
        drover__bell_ring(server->lobby_bell);
    return error;
}

static void report_demand(const drover_server *server)
{
    struct hub *hub = server->hub;
    if (hub->wants_demand &&
        drover__idle_count(server) < setting(server, DROVER_MIN_SPARE_CHILDREN) &&
        atomic_exchange(&hub->wants_demand, false))
        drover__bell_ring(server->supervisor_bell);
}

/* The lobby cannot tell: a client that a child takes first wakes it, but gives it no event. */
static void relieve_lobby(const drover_server *server)
{
    struct hub *hub = server->hub;
    if (hub->lobby_watching && drover__idle_count(server) > 0 &&
        atomic_exchange(&hub->lobby_watching, false))
        drover__bell_ring(server->lobby_bell);
}

static void serve(struct blocking_child *child, drover_client *client)
{
    drover_server *server = child->server;
    int64_t served = server->self->served;
    drover__client_count_taken(server);
    drover__process_beat(server, server->self->busy_since_us);
    report_demand(server);
    relieve_lobby(server);
    drover__hub_catch_up(server);
    if (server->tick_due_us == NEVER)
        server->tick_due_us = 0;

    server->hooks.connection(server, client);

    server->self->open = 0;
    drover__process_check_memory(server);
    child->active_us = clock_now_us();
    if (server->self->served > served) {
        child->served_us = child->active_us;
        child->extended = false;
    }
    if (child->served_us)
        child->gate.ticket = ++server->hub->last_ticket;
}

static void wait_and_serve(struct blocking_child *child)
{
    drover_server *server = child->server;
    int64_t deadline_us = min64(tick_due(child), expiry(child));
    drover__process_beat(server, 0);
    server->self->state = DROVER_STATE_IDLE;
    drover__idle_set(server, server->slot);
    if (!drover__gate_enter(&child->gate, deadline_us))
        return;
    drover_client client;
    int error = take_client(child, deadline_us, &client);
    if (error != -EAGAIN)
        drover__idle_clear(server, server->slot);
    drover__gate_leave(&child->gate);

    if (!error) {
        backoff_reset(&child->backoff);
        serve(child, &client);
    } else if (error != -EAGAIN) {
        drover__client_complain(server, error);
        backoff_fail(&child->backoff, clock_now_us());
        drover__gate_sleep(child->backoff.until_us);
    }
}

int drover__blocking_main(drover_server *server)
{
    int error = drover__process_start(server);
    if (error)
        return error;
    drover__process_note_mask();
    struct blocking_child child = { .server = server,
                                    .gate = { .server = server, .ticket = 1, .epoll_fd = -1 } };
    while (drover__process_phase(server) == DROVER_PHASE_RUNNING && !server->self->retire) {
        int64_t now_us = clock_now_us();
        /* Hooks may use up a poke, so whatever follows one is a new round. */
        if (drover__hub_has_news(server)) {
            drover__process_beat(server, now_us);
            drover__hub_catch_up(server);
        } else if (is_spent(&child, now_us)) {
            count_one(server, DROVER_TOTAL_RECYCLED);
            break;
        } else if (now_us >= tick_due(&child)) {
            tick(&child);
        } else {
            wait_and_serve(&child);
        }
    }
    drover__idle_clear(server, server->slot);
    drover__process_exit(server);
    return 0;
}
