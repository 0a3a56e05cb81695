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
