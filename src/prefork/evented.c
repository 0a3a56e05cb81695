/*
 * evented.c - a child that serves many clients on a libevent base.
 * Only the child whose turn it is watches the listeners, so an arrival wakes one child. It keeps
 * the turn until it has clearly more connections than the least loaded child. Passing the turn
 * costs system calls, so the margin is wider while connections come and go quickly.
 */
#include "prefork/evented.h"

#include "base/backoff.h"
#include "prefork/client.h"
#include "prefork/gate.h"
#include "prefork/loop.h"
#include "prefork/process.h"

#define MARGIN_DIVISOR 32
#define CHURN_MARGIN 4
#define CHURN_US (5 * US_PER_MS)
/* After this many arrivals in a row, a flood is likely: accept until none is left, or a batch. */
#define FLOOD_STREAK 8
#define FLOOD_BATCH 32
#define RECHECK_US US_PER_S

struct evented_child {
    drover_server *server;
    struct watch watch;
    struct event *retry, *aging;
    struct backoff backoff;
    unsigned streak;
};

static void stand_aside(struct evented_child *child)
{
    drover__idle_clear(child->server, child->server->slot);
    drover__turn_withdraw(child->server, child->server->slot);
    drover__watch_set(&child->watch, false);
}

/* Enlists again every time, since the supervisor withdraws a child that seems stuck. */
static void follow_turn(struct evented_child *child)
{
    drover_server *server = child->server;
    if (drover__process_phase(server) != DROVER_PHASE_RUNNING ||
        evtimer_pending(child->retry, NULL)) {
        stand_aside(child);
        return;
    }
    drover__idle_set(server, server->slot);
    drover__watch_set(&child->watch, drover__turn_enlist(server, 1));
}

/* Draining children may live long, so the supervisor bounds their number. */
static void recycle(struct evented_child *child)
{
    drover_server *server = child->server;
    if (!server->hub->may_recycle || drover__process_phase(server) != DROVER_PHASE_RUNNING)
        return;
    server->recycling = true;
    count_one(server, DROVER_TOTAL_RECYCLED);
    stand_aside(child);
    drover__process_poke_self(server);
}

static void check_limits(struct evented_child *child)
{
    drover_server *server = child->server;
    int64_t life_us = drover__process_limit(server, DROVER_CHILD_LIFE_TIME) * US_PER_MS;
    int64_t left_us = life_us ? life_us : NEVER;
    if (life_us && server->self->served > 0 && server->self->open == 0)
        left_us = server->last_ended_us + life_us - clock_now_us();
    if (server->self->served > 0)
        drover__process_check_memory(server);
    if (left_us <= 0 || server->wants_recycling) {
        recycle(child);
        left_us = RECHECK_US;
    }
    if (setting(server, DROVER_CHILD_MAX_MEMORY))
        left_us = min64(left_us, RECHECK_US);
    if (left_us != NEVER)
        drover__timer_start(child->aging, left_us);
}

static void share_load(struct evented_child *child)
{
    drover_server *server = child->server;
    int next = drover__turn_next(server);
    if (next == NOBODY || next == server->slot)
        return;
    int64_t least = slot_at(server, next)->open;
    bool churning = clock_now_us() - server->last_ended_us < CHURN_US;
    if (server->self->open > least + least / MARGIN_DIVISOR + (churning ? CHURN_MARGIN : 0)) {
        drover__turn_pass(server, server->slot);
        follow_turn(child);
    }
}

static void serve(struct evented_child *child, drover_client *client)
{
    drover_server *server = child->server;
    drover__client_count_taken(server);
    drover_server_hold(server);
    drover__hub_catch_up(server);
    server->hooks.connection(server, client);

    int64_t limit = drover__process_limit(server, DROVER_CHILD_MAX_CONNECTIONS);
    if (server->wants_recycling || (limit && server->self->served >= limit))
        recycle(child);
    if (child->watch.on)
        share_load(child);
}

static void back_off(struct evented_child *child, int error)
{
    int64_t now_us = clock_now_us();
    drover__client_complain(child->server, error);
    backoff_fail(&child->backoff, now_us);
    drover__timer_start(child->retry, child->backoff.until_us - now_us);
    stand_aside(child);
}

static size_t index_of(const drover_server *server, int listener)
{
    size_t index = 0;
    while (server->listeners.at[index].fd != listener)
        index++;
    assert(index < server->listeners.count);
    return index;
}

static void on_arrival(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    struct evented_child *child = context;
    drover_server *server = child->server;
    if (server->wants_recycling)
        recycle(child);
    int batch = child->streak < FLOOD_STREAK ? 1 : FLOOD_BATCH;
    for (int i = 0; i < batch && child->watch.on; i++) {
        drover_client client;
        /* A hand-off comes from the lobby of a blocking server that was upgraded to this one. */
        int error = fd == server->handoff[HANDOFF_CHILDREN]
                        ? drover__client_receive(fd, true, &client)
                        : drover__client_accept(server, index_of(server, fd), true, &client);
        if (error) {
            child->streak = 0;
            if (error != -EAGAIN)
                back_off(child, error);
            else if (i == 0)
                drover__client_count_missed(server);
            return;
        }
        child->streak++;
        backoff_reset(&child->backoff);
        serve(child, &client);
    }
}

static void attend(void *context)
{
    struct evented_child *child = context;
    check_limits(child);
    follow_turn(child);
    if (child->server->told_phase != DROVER_PHASE_RUNNING)
        drover__watch_free(&child->watch);
}

static void on_timer(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    attend(context);
}

static int open_child(void *context)
{
    struct evented_child *child = context;
    drover_server *server = child->server;
    child->retry = evtimer_new(server->base, on_timer, child);
    child->aging = evtimer_new(server->base, on_timer, child);
    bool whole = child->retry && child->aging &&
                 drover__watch_add(&child->watch, server->base, server->handoff[HANDOFF_CHILDREN],
                                   on_arrival, child) &&
                 drover__watch_listeners(&child->watch, server, on_arrival, child);
    return whole ? 0 : -ENOMEM;
}

static void close_child(void *context)
{
    struct evented_child *child = context;
    drover__watch_free(&child->watch);
    if (child->retry)
        event_free(child->retry);
    if (child->aging)
        event_free(child->aging);
}

int drover__evented_main(drover_server *server)
{
    struct evented_child child = { .server = server };
    return drover__loop_run(server,
                            &(struct loop_client){ &child, open_child, attend, close_child });
}

void drover_server_connection_ended(drover_server *server)
{
    drover_server_release(server);
    server->last_ended_us = clock_now_us();
    drover__process_check_memory(server);
    if (--server->self->open == 0 && server->self->state == DROVER_STATE_BUSY)
        server->self->state = DROVER_STATE_IDLE;
}
