/* reload.h - new settings: built beside the old, checked, and only then put in force. */
#pragma once

#include "prefork/server.h"

/* In the supervisor. Returns 0 or -ECANCELED, with the outcome in words in server->error. */
int drover__reload(drover_server *server);
