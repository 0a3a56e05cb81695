/* watchdog.h - the supervisor's regular look at what no signal tells it. */
#pragma once

#include "prefork/server.h"

/* All zero at first. */
struct watchdog {
    bool saw_backlog;
    uint64_t taken;
    _Atomic int64_t stall_logged_us;
    int64_t pinged_us, looked_us;
};

void drover__watchdog_check_gate(struct watchdog *watchdog, drover_server *server);
void drover__watchdog_check_heartbeats(struct watchdog *watchdog, drover_server *server);
