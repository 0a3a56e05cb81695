/* daemon.h - the running daemon: joins the pooler to the preforked server. */
#pragma once

#include "config/config.h"

/* Serves until stopped, and returns the exit status. Takes over the reference to `config`. */
int daemon_run(struct config *config, bool detaches);
