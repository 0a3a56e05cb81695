/*
 * lobby.c - clients that wait for a child: first come, first served, counted and bounded.
 * The first waiter is offered on a socket that all children watch, one at a time and only while a
 * child is idle. An offer that nobody takes is read back, so it still times out. A lobby that is
 * upgraded or recycled sends its waiters the other way down that socket, to the next lobby.
 * Invariant: a lobby outlives what it has put into the socket, so a stop can still refuse that.
 */
#include "prefork/lobby.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/backoff.h"
#include "base/list.h"
#include "prefork/client.h"
#include "prefork/loop.h"
#include "prefork/process.h"
#include "prefork/refusal.h"

#define ROUND_US (50 * US_PER_MS)
#define LONGEST_INSPECTION_US (60 * US_PER_S)
#define HURRIED_INSPECTION_US US_PER_S
#define MOMENT_US (10 * US_PER_MS)
#define DELAY_WHILE_MOVING_US (250 * US_PER_MS)
#define DELAY_WHILE_GROWING_US US_PER_S
#define ACCEPT_BATCH 256

/* A client is in `arrivals` while the application looks at it, and then in `waiters`. */
struct lobby_client {
    drover_client client;
    struct lobby *lobby;
    struct list link;
    struct event *hangup;
    bool cut_off;
};

struct lobby {
    drover_server *server;
    struct watch listeners, bell, transfers;
    struct event *round;
    struct refusals refusals;
    struct list arrivals, waiters; /* each oldest first */
    struct list cut_off;           /* arrivals that took too long, until the application lets go */
    int64_t arrival_count, waiter_count;
    bool in_transit; /* the hand-off socket may hold a waiter of ours; this is a hold */

    struct event *accept_timer; /* NULL once the lobby drains */
    struct backoff backoff;
    int64_t pending_since_us; /* since when arrivals have found no idle child */
    uint64_t taken;           /* hub->taken when the timer was started */
};

static struct lobby_client *entry_of(struct list *link)
{
    return container_of(link, struct lobby_client, link);
}

static struct lobby_client *first_of(struct list *list)
{
    return list_empty(list) ? NULL : entry_of(list->next);
}

static int64_t arrival_of(const struct lobby_client *entry)
{
    return entry->client.header.arrived_us;
}

static void keep_rounds_going(struct lobby *lobby)
{
    if (!evtimer_pending(lobby->round, NULL))
        drover__timer_start(lobby->round, ROUND_US);
}

static void publish(struct lobby *lobby)
{
    drover_server *server = lobby->server;
    const struct lobby_client *first = first_of(&lobby->waiters);
    assert(lobby->arrival_count >= 0 && (lobby->waiter_count > 0) == (first != NULL));
    server->self->open = lobby->waiter_count;
    server->self->oldest_arrival_us = first ? arrival_of(first) : 0;
    if (server->told_phase != DROVER_PHASE_RUNNING)
        return; /* the hub is the next lobby's */
    server->hub->lobby_beat_us = clock_now_us();
    server->hub->waiting = lobby->waiter_count;
}

static void set_in_transit(struct lobby *lobby, bool in_transit)
{
    lobby->server->holds += in_transit - lobby->in_transit;
    lobby->in_transit = in_transit;
}

static struct lobby_client *entry_new(struct lobby *lobby, const drover_client *client)
{
    struct lobby_client *entry = calloc(1, sizeof *entry);
    if (!entry)
        return NULL;
    entry->client = (drover_client){ .fd = client->fd, .header = client->header };
    entry->lobby = lobby;
    list_init(&entry->link);
    drover_server_hold(lobby->server);
    keep_rounds_going(lobby);
    return entry;
}

/* Leaves the descriptor open. */
static void entry_free(struct lobby_client *entry)
{
    drover_server_release(entry->lobby->server);
    free(entry->client.note);
    free(entry);
}

static void stop_waiting(struct lobby_client *entry, bool passed_on)
{
    drover_server *server = entry->lobby->server;
    if (server->hooks.dequeue)
        server->hooks.dequeue(server, &entry->client, passed_on);
    event_free(entry->hangup);
    if (!list_empty(&entry->link))
        entry->lobby->waiter_count--;
    list_remove(&entry->link);
    publish(entry->lobby);
}

static void drop(struct lobby_client *entry, bool passed_on)
{
    stop_waiting(entry, passed_on);
    close(entry->client.fd);
    entry_free(entry);
}

static void refuse(struct lobby_client *entry, enum drover_refusal reason)
{
    stop_waiting(entry, false);
    drover__refuse(&entry->lobby->refusals, &entry->client, reason);
    keep_rounds_going(entry->lobby);
    entry_free(entry);
}

/* A client that sent a request and then closed only its sending side still wants the answer. */
static void on_activity(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    struct pollfd state = { .fd = fd, .events = POLLRDHUP };
    int unread = 0;
    if (poll(&state, 1, 0) <= 0)
        return;
    if (state.revents & (POLLHUP | POLLERR) || ioctl(fd, FIONREAD, &unread) < 0 || unread == 0)
        drop(context, false);
}

/* Changes nothing if it fails. */
static int prepare_to_wait(struct lobby_client *entry, int fd, const void *note, size_t size)
{
    void *copy = size ? malloc(size) : NULL;
    /* Edge-triggered, since what the client has sent stays unread. */
    struct event *hangup =
        event_new(entry->lobby->server->base, fd, EV_READ | EV_ET | EV_PERSIST, on_activity, entry);
    if ((size && !copy) || !hangup || event_add(hangup, NULL) < 0) {
        free(copy);
        if (hangup)
            event_free(hangup);
        return -ENOMEM;
    }
    entry->hangup = hangup;
    entry->client.fd = fd;
    if (size)
        memcpy(copy, note, size);
    free(entry->client.note);
    entry->client.note = copy;
    entry->client.note_size = size;
    return 0;
}

static void start_waiting(struct lobby_client *entry)
{
    struct lobby *lobby = entry->lobby;
    struct list *after = lobby->waiters.prev;
    while (after != &lobby->waiters && arrival_of(entry_of(after)) > arrival_of(entry))
        after = after->prev;
    list_insert_before(after->next, &entry->link);
    lobby->waiter_count++;
    publish(lobby);
}

static void admit(struct lobby *lobby, const drover_client *client);

/* One that is on its way to a child must not time out or be refused here, so it goes back. */
static void receive_passed_on(struct lobby *lobby, int channel, drover_client *client)
{
    drover_server *server = lobby->server;
    bool is_running = server->told_phase == DROVER_PHASE_RUNNING;
    if (is_running && channel == server->handoff[HANDOFF_LOBBY]) {
        client->header.is_passed_on = false;
        admit(lobby, client);
        return;
    }
    if (is_running)
        drover__client_send(server->handoff[HANDOFF_LOBBY], client);
    close(client->fd);
}

/* Returns whether there was one to receive. */
static bool receive_waiter(struct lobby *lobby, int channel)
{
    drover_client client;
    if (drover__client_receive(channel, true, &client) != 0)
        return false;
    if (client.header.is_passed_on) {
        receive_passed_on(lobby, channel, &client);
        return true;
    }
    struct lobby_client *entry = entry_new(lobby, &client);
    if (entry && prepare_to_wait(entry, client.fd, client.note, client.note_size) == 0) {
        start_waiting(entry);
        return true;
    }
    drover__client_complain(lobby->server, -ENOMEM);
    close(client.fd);
    if (entry)
        entry_free(entry);
    return true;
}

/* Sends up to `most` from the front, while the socket takes them. */
static void send_waiters(struct lobby *lobby, int channel, int64_t most)
{
    list_for_each (link, &lobby->waiters) {
        if (most-- == 0 || drover__client_send(channel, &entry_of(link)->client) != 0)
            break;
        set_in_transit(lobby, true);
        drop(entry_of(link), true);
    }
}

static bool is_last_lobby(const drover_server *server)
{
    return server->told_reason == DROVER_DRAIN_STOP || server->told_reason == DROVER_DRAIN_ORPHANED;
}

static bool is_closing(const drover_server *server)
{
    return server->told_phase == DROVER_PHASE_STOPPING || is_last_lobby(server);
}

static bool children_suffice(const drover_server *server)
{
    return server->hub->waiting == 0 && drover__idle_count(server) > 0;
}

/* Sleeps while a child is idle, and else watches the listeners. Safe to call at any time. */
static void watch_if_needed(struct lobby *lobby)
{
    if (!lobby->accept_timer || evtimer_pending(lobby->accept_timer, NULL))
        return;
    /* Asleep first, then the look: a child that stops being idle in between sees it and rings. */
    struct hub *hub = lobby->server->hub;
    hub->lobby_asleep = true;
    bool needed = !children_suffice(lobby->server);
    if (needed)
        hub->lobby_asleep = false;
    hub->lobby_watching = needed;
    drover__watch_set(&lobby->listeners, needed);
}

/* Moves waiters on as far as it can now. Safe to call after any change. */
static void advance(struct lobby *lobby)
{
    drover_server *server = lobby->server;
    if (is_closing(server)) {
        list_for_each (link, &lobby->waiters)
            refuse(entry_of(link), DROVER_REFUSED_STOPPING);
    } else if (server->told_phase != DROVER_PHASE_RUNNING) {
        int end = server->scoreboard->has_lobby ? HANDOFF_CHILDREN : HANDOFF_LOBBY;
        send_waiters(lobby, server->handoff[end], INT64_MAX);
    } else if (lobby->waiter_count && drover__idle_count(server) > 0 &&
               !drover__client_in_handoff(server, HANDOFF_CHILDREN)) {
        send_waiters(lobby, server->handoff[HANDOFF_LOBBY], 1);
    }
    watch_if_needed(lobby);
}

/* Takes out of the hand-off socket what nobody else will. */
static void take_back(struct lobby *lobby)
{
    drover_server *server = lobby->server;
    if (!lobby->in_transit)
        return;
    if (is_last_lobby(server)) {
        while (receive_waiter(lobby, server->handoff[HANDOFF_CHILDREN]) ||
               receive_waiter(lobby, server->handoff[HANDOFF_LOBBY]))
            continue;
    } else if (server->told_phase == DROVER_PHASE_RUNNING && drover__idle_count(server) == 0) {
        receive_waiter(lobby, server->handoff[HANDOFF_CHILDREN]);
    }
    set_in_transit(lobby, drover__client_in_handoff(server, HANDOFF_CHILDREN) ||
                              drover__client_in_handoff(server, HANDOFF_LOBBY));
}

/* The application then reads a hang-up, and lets go of the arrival in its own time. */
static void cut_arrivals_older_than(struct lobby *lobby, int64_t age_us, int64_t most)
{
    int64_t limit_us = clock_now_us() - age_us;
    list_for_each (link, &lobby->arrivals) {
        if (most-- == 0 || arrival_of(entry_of(link)) > limit_us)
            break;
        shutdown(entry_of(link)->client.fd, SHUT_RDWR);
        list_remove(link);
        list_push_back(&lobby->cut_off, link);
        entry_of(link)->cut_off = true;
        lobby->arrival_count--;
    }
}

static void enforce_time_limits(struct lobby *lobby)
{
    drover_server *server = lobby->server;
    int64_t timeout_us = setting_us(server, DROVER_WAIT_TIMEOUT), now_us = clock_now_us();
    list_for_each (link, &lobby->waiters) {
        if (!timeout_us || now_us - arrival_of(entry_of(link)) < timeout_us)
            break;
        refuse(entry_of(link), DROVER_REFUSED_TIMEOUT);
    }
    drover__refusals_expire(&lobby->refusals);
    /* However short the timeout, the application gets long enough to phrase its refusal. */
    int64_t inspection_us = timeout_us ? timeout_us : NEVER;
    inspection_us = max64(HURRIED_INSPECTION_US, min64(LONGEST_INSPECTION_US, inspection_us));
    cut_arrivals_older_than(lobby, is_closing(server) ? HURRIED_INSPECTION_US : inspection_us,
                            INT64_MAX);
}

static void on_round(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    struct lobby *lobby = context;
    drover__watch_set(&lobby->transfers, true);
    take_back(lobby);
    advance(lobby);
    enforce_time_limits(lobby);
    publish(lobby);
    if (lobby->arrival_count || lobby->waiter_count || lobby->refusals.count || lobby->in_transit)
        keep_rounds_going(lobby);
}

static void on_bell(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    drover__bell_clear(fd);
    advance(context);
}

static void on_transfer(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    struct lobby *lobby = context;
    while (receive_waiter(lobby, fd))
        continue;
    /* Until the next round, in case it was a full descriptor table that ended the loop. */
    drover__watch_set(&lobby->transfers, false);
    keep_rounds_going(lobby);
    advance(lobby);
}

static void end_inspection(struct lobby_client *entry)
{
    if (!entry->cut_off)
        entry->lobby->arrival_count--;
    list_remove(&entry->link);
}

/* A waiter for whom a child is starting, or has yet to be forked, is not one too many. */
static bool is_full(const struct lobby *lobby)
{
    const drover_server *server = lobby->server;
    int64_t beyond = lobby->waiter_count - setting(server, DROVER_MAX_WAITING_CLIENTS);
    int64_t vacancies = setting(server, DROVER_NUM_INIT_CHILDREN);
    for (int i = 0; beyond >= 0 && i < server->scoreboard->slots_used; i++) {
        const struct slot *slot = slot_at(server, i);
        vacancies -= slot->pid > 0 && !slot->evented && slot->state == DROVER_STATE_BUSY;
    }
    return beyond >= max64(0, vacancies);
}

int drover_client_queue(drover_client *client, int fd, const void *note, size_t size)
{
    struct lobby_client *entry = container_of(client, struct lobby_client, client);
    struct lobby *lobby = entry->lobby;
    drover_server *server = lobby->server;
    int error = size > DROVER_MAX_NOTE ? -EMSGSIZE : prepare_to_wait(entry, fd, note, size);
    if (error)
        return error;
    end_inspection(entry);
    if (server->told_phase == DROVER_PHASE_RUNNING && is_full(lobby)) {
        refuse(entry, DROVER_REFUSED_TOO_MANY);
        return 0;
    }
    count_one(server, DROVER_TOTAL_QUEUED);
    start_waiting(entry);
    keep_rounds_going(lobby);
    advance(lobby);
    return 0;
}

void drover_client_take(drover_client *client)
{
    struct lobby_client *entry = container_of(client, struct lobby_client, client);
    end_inspection(entry);
    entry_free(entry);
}

static bool make_room(struct lobby *lobby)
{
    int64_t limit = setting(lobby->server, DROVER_MAX_ARRIVALS);
    if (lobby->arrival_count >= limit)
        cut_arrivals_older_than(lobby, HURRIED_INSPECTION_US, 1);
    return lobby->arrival_count < limit;
}

static void admit(struct lobby *lobby, const drover_client *client)
{
    drover_server *server = lobby->server;
    struct lobby_client *entry = entry_new(lobby, client);
    size_t size = client->note_size;
    if (entry && size && !(entry->client.note = malloc(size))) {
        entry_free(entry);
    } else if (entry) {
        if (size)
            memcpy(entry->client.note, client->note, size);
        entry->client.note_size = size;
        entry->client.header.arrived_us = clock_now_us();
        list_push_back(&lobby->arrivals, &entry->link);
        lobby->arrival_count++;
        drover__hub_catch_up(server);
        if (server->hooks.arrival) {
            server->hooks.arrival(server, &entry->client);
            return;
        }
        if (drover_client_queue(&entry->client, client->fd, client->note, size) == 0)
            return;
        drover_client_take(&entry->client);
    }
    drover__client_complain(server, -ENOMEM);
    close(client->fd);
}

/*
 * While a child is idle the lobby watches nothing, and costs nothing; the child that takes the last
 * idle place rings its bell. Even then an arrival is left to the children for a moment, since one
 * is often about to be free, and for longer while the kernel's queue moves or children start.
 */

static bool child_is_starting(const drover_server *server)
{
    for (int i = 0; i < server->scoreboard->slots_used; i++) {
        const struct slot *slot = slot_at(server, i);
        if (slot->owner == server->supervisor && slot->role == DROVER_ROLE_CHILD &&
            (slot->state == DROVER_STATE_STARTING || slot->state == DROVER_STATE_EXITING))
            return true;
    }
    return false;
}

static int64_t accept_delay_us(const struct lobby *lobby)
{
    const struct hub *hub = lobby->server->hub;
    if (hub->waiting > 0)
        return 0; /* children take nothing from the listeners now */
    if (hub->can_grow)
        return DELAY_WHILE_GROWING_US;
    bool moving = hub->taken != lobby->taken || child_is_starting(lobby->server);
    return moving ? DELAY_WHILE_MOVING_US : 0;
}

static void wait_a_while(struct lobby *lobby, int64_t delay_us)
{
    lobby->taken = lobby->server->hub->taken;
    drover__watch_set(&lobby->listeners, false);
    drover__timer_start(lobby->accept_timer, delay_us);
}

/* Takes from each listener in turn. Returns 0, or an error that calls for back-off. */
static int accept_arrivals(struct lobby *lobby)
{
    drover_server *server = lobby->server;
    size_t count = server->listeners.count, empty = 0;
    for (size_t i = 0; i < ACCEPT_BATCH && empty < count; i++) {
        if (children_suffice(server) || !make_room(lobby))
            break;
        drover_client client;
        int error = drover__client_accept(server, i % count, true, &client);
        if (error == -EMFILE && drover__refusals_close_oldest(&lobby->refusals))
            continue;
        if (error && error != -EAGAIN)
            return error;
        empty = error ? empty + 1 : 0;
        if (!error)
            admit(lobby, &client);
    }
    return 0;
}

static void on_accept_timer(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    struct lobby *lobby = context;
    drover_server *server = lobby->server;
    int64_t now_us = clock_now_us();
    if (!children_suffice(server) && drover__client_at_listeners(server)) {
        if (now_us - lobby->pending_since_us < accept_delay_us(lobby)) {
            wait_a_while(lobby, MOMENT_US);
            return;
        }
        int error = accept_arrivals(lobby);
        if (error) {
            drover__client_complain(server, error);
            backoff_fail(&lobby->backoff, now_us);
            wait_a_while(lobby, lobby->backoff.until_us - now_us);
            return;
        }
        backoff_reset(&lobby->backoff);
    }
    watch_if_needed(lobby);
}

static void on_listener(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    struct lobby *lobby = context;
    lobby->pending_since_us = clock_now_us();
    wait_a_while(lobby, MOMENT_US);
}

static void stop_accepting(struct lobby *lobby)
{
    drover__watch_free(&lobby->listeners);
    drover__watch_free(&lobby->bell);
    drover__watch_free(&lobby->transfers);
    if (lobby->accept_timer)
        event_free(lobby->accept_timer);
    lobby->accept_timer = NULL;
}

static void attend(void *context)
{
    struct lobby *lobby = context;
    if (lobby->server->told_phase != DROVER_PHASE_RUNNING) {
        stop_accepting(lobby);
        take_back(lobby);
    }
    advance(lobby);
}

static int open_lobby(void *context)
{
    struct lobby *lobby = context;
    drover_server *server = lobby->server;
    lobby->round = evtimer_new(server->base, on_round, lobby);
    lobby->accept_timer = evtimer_new(server->base, on_accept_timer, lobby);
    if (!lobby->round || !lobby->accept_timer ||
        !drover__watch_add(&lobby->bell, server->base, server->lobby_bell, on_bell, lobby) ||
        !drover__watch_add(&lobby->transfers, server->base, server->handoff[HANDOFF_LOBBY],
                           on_transfer, lobby))
        return -ENOMEM;
    drover__watch_set(&lobby->bell, true);
    drover__watch_set(&lobby->transfers, true);
    set_in_transit(lobby, true); /* a predecessor's offer, perhaps */
    keep_rounds_going(lobby);
    return drover__watch_listeners(&lobby->listeners, server, on_listener, lobby) ? 0 : -ENOMEM;
}

static void close_lobby(void *context)
{
    struct lobby *lobby = context;
    stop_accepting(lobby);
    if (lobby->round)
        event_free(lobby->round);
    while (drover__refusals_close_oldest(&lobby->refusals))
        continue;
    /* After a fast stop. No code of the application runs any more. */
    list_for_each (link, &lobby->arrivals)
        entry_free(entry_of(link));
    list_for_each (link, &lobby->cut_off)
        entry_free(entry_of(link));
}

int drover__lobby_main(drover_server *server)
{
    struct lobby lobby = { .server = server, .refusals.server = server };
    list_init(&lobby.arrivals);
    list_init(&lobby.waiters);
    list_init(&lobby.refusals.lingering);
    list_init(&lobby.cut_off);
    return drover__loop_run(server,
                            &(struct loop_client){ &lobby, open_lobby, attend, close_lobby });
}
