/* daemon.h - the running daemon: joins the pooler to the preforked server. */
#pragma once

#include "hooks/hooks.h"

/* Serves until stopped, and returns the exit status. Takes over the reference to `config`. */
int daemon_run(struct config *config, struct hooks *hooks, bool detaches);
