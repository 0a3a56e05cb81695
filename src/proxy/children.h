/* children.h - runs the engine in the server's children: blocking ones, or evented workers. */
#pragma once

#include "proxy/daemon_state.h"

void children_set_hooks(drover_server *server, enum process_role role);
