/*
 * engine.h - the pooler within one process: wires the layers together, and hands them the messages
 * of other processes. The same engine runs in a child, a worker and the lobby. Whoever runs the
 * process supplies the event loop and the sockets.
 */
#pragma once

#include "balance/balancer.h"

#include "console/local.h"
#include "login/login.h"
#include "move/departure.h"

struct engine {
    struct process process;
    struct pools pools;
    struct relay relay;
    struct read_balancer balancer;
    struct logins logins;
    struct local_commands commands;
    struct departures departures;
    struct event *peer_check;
    struct event *title_timer; /* NULL unless the title is to be written: see title.h */
};

struct engine_setup {
    struct process_setup process;
    struct lobby_host lobby; /* in the lobby */
    const struct responder *responder;
    void *responder_context;
};

/* NULL, with the reason in the log, on failure. */
struct engine *engine_new(const struct engine_setup *setup);

/* Tells every client that the server is stopping, and closes everything. */
void engine_free(struct engine *engine);

void engine_reload(struct engine *engine, struct config *config);

/* Acts on whatever has changed in shared memory or with time. */
void engine_review(struct engine *engine);

/* No more clients will come. If `expired`, the process is about to be ended. */
void engine_drain(struct engine *engine, enum departure_plan plan, bool expired);
