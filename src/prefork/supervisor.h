/* supervisor.h - the supervisor's loop, between the setting up and the taking down in run.c. */
#pragma once

#include "prefork/children.h"
#include "prefork/control.h"
#include "prefork/upgrade.h"
#include "prefork/watchdog.h"

struct supervisor {
    drover_server *server;
    struct children children;
    struct control control;
    struct upgrade upgrade;
    struct watchdog watchdog;
    int signal_fd;
    bool reload_asked, upgrade_asked;
    bool ready, failed; /* how the start ended, if it has */
    int64_t phase_ends_us;
};

/* It opens nothing. */
void drover__supervisor_init(struct supervisor *supervisor, drover_server *server);

/* Runs until the last process is gone. Returns 0, or why it could not start. */
int drover__supervise(struct supervisor *supervisor);
