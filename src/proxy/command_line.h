/* command_line.h - runs the daemon, checks its files, or controls one that is running. */
#pragma once

#include "proxy/application.h"

/* Does what the arguments say, and returns the exit status. Without any, it runs the daemon. */
int command_line_run(drover_proxy *application, int argc, char **argv);
