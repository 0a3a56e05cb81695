/* blocking.h - a child that serves one client at a time. */
#pragma once

#include <drover/server.h>

/* Returns 0 when the process is done, or why it could not start. */
int drover__blocking_main(drover_server *server);
