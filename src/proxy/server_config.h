/* server_config.h - says in the library's terms what the settings ask of the server. */
#pragma once

#include "config/config.h"
#include "ipc/process.h"

#include <drover/server.h>

/* The kind of process that serves clients under these settings. */
static inline enum process_role server_config_role(const struct settings *settings)
{
    return settings->process_model == PROCESS_MODEL_CHILDREN ? PROCESS_CHILD : PROCESS_WORKER;
}

/*
 * Fills a fresh `out`: settings, listeners and, as the payload, the snapshot from which
 * config_rebuild() builds `config` again. Returns 0 or -ENOMEM; `out` remembers any other failure.
 */
int server_config_fill(drover_config *out, const struct config *config, bool detaches);

/* A log hook for the library that writes to the daemon's log. */
void server_log(drover_server *server, enum drover_log_level level, const char *line);
