/* node_commands.h - DETACH and ATTACH, which take a standby out for maintenance and back in. */
#pragma once

#include "console/task.h"

bool node_detach(const struct task *task);
bool node_attach(const struct task *task);
