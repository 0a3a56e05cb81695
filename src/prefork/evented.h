/* evented.h - a child that serves many clients on a libevent base. */
#pragma once

#include <drover/server.h>

/* Returns 0 when the process is done, or why it could not start. */
int drover__evented_main(drover_server *server);
