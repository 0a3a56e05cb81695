/* admin.h - what the console, the HTTP server and `droverd status` see of the daemon. */
#pragma once

#include "admin/shared_settings.h"
#include "ipc/process.h"

#include <drover/server.h>

struct admin {
    drover_server *server;
    struct process *process;
    struct shared_settings *settings;
};

/* Whether the daemon is stopping and still has clients. The views stay for as long as that. */
static inline bool admin_awaits_clients(const struct admin *admin)
{
    const struct shared *shared = admin->process->shared;
    if (drover_server_drain_reason(admin->server) != DROVER_DRAIN_STOP)
        return false;
    for (int32_t i = 0, used = table_used(shared->clients); i < used; i++)
        if (shared_get(shared->clients.owners[i]))
            return true;
    return false;
}
