/*
 * loop.c - what evented children, the lobby and helpers share: a base that is made after the fork,
 * pokes as events, and the rule for when a draining process ends. Each connection, arrival and
 * waiter is a hold, like the application's own.
 */
#include "prefork/loop.h"

#include "prefork/process.h"

static void attend(drover_server *server)
{
    drover__process_beat(server, 0);
    drover__hub_catch_up(server);
    enum drover_phase phase = drover__process_phase(server);
    enum drover_drain_reason reason = drover_server_drain_reason(server);
    bool prompt = drover_server_stop_is_prompt(server);
    bool changed = phase != server->told_phase || reason != server->told_reason ||
                   prompt != server->told_prompt;
    server->told_prompt = prompt;
    server->told_phase = phase;
    server->told_reason = reason;
    if (server->loop_client->attend)
        server->loop_client->attend(server->loop_client->context);
    if (!changed || phase == DROVER_PHASE_RUNNING)
        return;

    server->self->state = DROVER_STATE_DRAINING;
    if (reason == DROVER_DRAIN_RECYCLE)
        drover__bell_ring(server->supervisor_bell); /* for a replacement */
    if (server->hooks.phase[server->role])
        server->hooks.phase[server->role](server);
    drover__listeners_close(&server->listeners);
    drover__listeners_close(&server->sockets);
}

static void on_poke(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    drover__process_clear_pokes(context);
    attend(context);
}

static bool is_done(const drover_server *server)
{
    return server->told_phase == DROVER_PHASE_STOPPING ||
           (server->told_phase != DROVER_PHASE_RUNNING && server->holds <= 0);
}

static int run(drover_server *server)
{
    int error = drover__process_start(server);
    if (error)
        return error;
    server->self->state = DROVER_STATE_IDLE;
    attend(server);
    while (!error && !is_done(server)) {
        if (event_base_loop(server->base, EVLOOP_ONCE) < 0)
            error = drover__fail_errno(server, "the event loop failed");
    }
    drover__process_exit(server);
    return error;
}

/*
 * Plain epoll, whatever the environment says. The other backends have no edge-triggered events, and
 * epoll's change list goes wrong with descriptors that are open in another process too.
 */
static struct event_base *new_base(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV);
    event_config_require_features(config, EV_FEATURE_ET);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

int drover__loop_run(drover_server *server, const struct loop_client *client)
{
    server->loop_client = client;
    if (drover__process_open_pokes(server) < 0)
        return drover__fail_errno(server, "could not open a signal descriptor");
    server->base = new_base();
    if (!server->base)
        return drover__fail(server, -ENOMEM, "no memory or descriptor for an event base");

    struct event *poke =
        event_new(server->base, server->phase_fd, EV_READ | EV_PERSIST, on_poke, server);
    int error = poke && event_add(poke, NULL) == 0 ? 0 : -ENOMEM;
    if (!error && client->open)
        error = client->open(client->context);
    error = error ? drover__fail(server, error, "no memory for events") : run(server);

    if (client->close)
        client->close(client->context);
    if (poke)
        event_free(poke);
    /* What a fast stop has cut short is no leak, and its events are all that points to it. */
    if (server->told_phase != DROVER_PHASE_STOPPING) {
        event_base_free(server->base);
        server->base = NULL;
    }
    return error;
}

void drover_server_hold(drover_server *server)
{
    server->holds++;
}

void drover_server_release(drover_server *server)
{
    server->holds--;
}

bool drover__watch_add(struct watch *watch, struct event_base *base, int fd,
                       event_callback_fn callback, void *context)
{
    assert(watch->count <= DROVER_MAX_LISTENERS);
    struct event *event = event_new(base, fd, EV_READ | EV_PERSIST, callback, context);
    if (event)
        watch->events[watch->count++] = event;
    return event != NULL;
}

bool drover__watch_listeners(struct watch *watch, const drover_server *server,
                             event_callback_fn callback, void *context)
{
    bool whole = true;
    for (size_t i = 0; whole && i < server->listeners.count; i++)
        whole =
            drover__watch_add(watch, server->base, server->listeners.at[i].fd, callback, context);
    return whole;
}

void drover__watch_set(struct watch *watch, bool on)
{
    if (on == watch->on)
        return;
    watch->on = on;
    for (size_t i = 0; i < watch->count; i++) {
        if (on)
            event_add(watch->events[i], NULL);
        else
            event_del(watch->events[i]);
    }
}

void drover__watch_free(struct watch *watch)
{
    while (watch->count)
        event_free(watch->events[--watch->count]);
    watch->on = false;
}

void drover__timer_start(struct event *timer, int64_t delay_us)
{
    struct timeval delay = timeval_from_us(max64(0, delay_us));
    event_add(timer, &delay);
}
