/* loop.h - the event loop of an evented child, the lobby or a helper. */
#pragma once

#include <event2/event.h>

#include "prefork/hub.h"

/* What a role adds to the loop. Any function may be NULL. */
struct loop_client {
    void *context;
    int (*open)(void *context);    /* before the start hook; false starts are closed too */
    void (*attend)(void *context); /* at the start and after each poke, before the phase hook */
    void (*close)(void *context);  /* after the exit hook */
};

/* Runs the process from its start hook to its exit hook. Returns 0, or why it could not start. */
int drover__loop_run(drover_server *server, const struct loop_client *client);

/* An event for each listener, watched or not as a whole. */
struct watch {
    struct event *events[DROVER_MAX_LISTENERS + 1];
    size_t count;
    bool on;
};

/* These two return false if memory is short. */
bool drover__watch_add(struct watch *watch, struct event_base *base, int fd,
                       event_callback_fn callback, void *context);
bool drover__watch_listeners(struct watch *watch, const drover_server *server,
                             event_callback_fn callback, void *context);
void drover__watch_set(struct watch *watch, bool on);
void drover__watch_free(struct watch *watch);

void drover__timer_start(struct event *timer, int64_t delay_us);
