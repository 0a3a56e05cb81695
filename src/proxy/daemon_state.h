/* daemon_state.h - what the server's hooks share. Each process has its own copy. */
#pragma once

#include "admin/admin.h"
#include "hooks/hooks.h"
#include "proxy/engine.h"

struct daemon {
    drover_server *server;
    struct hooks *hooks; /* the application's */
    bool detaches;
    struct config *config;
    struct config *next_config; /* in the supervisor, while a reload is being decided */
    bool files_are_due;         /* there too: a SIGHUP has come, and they have yet to be read */
    struct shared *shared;
    struct shared_settings *shared_settings;
    struct admin admin;    /* in any process but the supervisor */
    struct engine *engine; /* in a child, a worker or the lobby */
};

static inline struct daemon *daemon_of(const drover_server *server)
{
    return drover_server_data(server);
}

void daemon_switch_config(struct daemon *daemon, struct config *config);

/* In any process but the supervisor: switches to the settings of a reload. False if it cannot. */
bool daemon_take_reload(struct daemon *daemon, const void *payload, size_t size);

/* Makes daemon->engine from the base, role and hooks in `setup`. False, and logged, on failure. */
bool daemon_start_engine(struct daemon *daemon, struct engine_setup setup);

/* Hooks that suit any process whose engine runs on the library's base. */
void daemon_hold_while_busy(void *daemon, bool busy);
void daemon_follow_phase(drover_server *server);
void daemon_reload_engine(drover_server *server, const void *payload, size_t size);
void daemon_free_engine(drover_server *server);
