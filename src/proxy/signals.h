/* signals.h - what signals to the supervisor do. With a pgbouncer.ini they are PgBouncer's. */
#pragma once

#include "config/settings_store.h"

#include <drover/server.h>

void signals_choose(drover_server *server, const struct settings *settings);

/* A reload begins. If it is a SET that has taken the place of a SIGHUP, another will follow. */
void signals_note_reload(drover_server *server, bool reads_files);
