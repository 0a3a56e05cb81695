/* admin_commands.h - the console's commands for the daemon as a whole, and for one client. */
#pragma once

#include "console/task.h"

bool admin_reload(const struct task *task);
bool admin_set(const struct task *task);
bool admin_shutdown(const struct task *task);
bool admin_kill_client(const struct task *task);
