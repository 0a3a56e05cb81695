/*
 * helpers.h - the daemon's helper processes. The monitor follows the primary, runs auth_query,
 * tends the log and answers `droverd status`. The other serves HTTP, if http_port is set.
 */
#pragma once

#include <drover/server.h>

/* Returns 0 or a negative errno value. */
int helpers_set_hooks(drover_server *server);
