/* signals.h - what signals to the supervisor do. With a pgbouncer.ini they are PgBouncer's. */
#pragma once

#include "config/settings_store.h"

#include <drover/server.h>

void signals_choose(drover_server *server, const struct settings *settings);
