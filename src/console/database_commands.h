/*
 * database_commands.h - the console's commands for one database or, with no argument, for all.
 * Scripts that were written for PgBouncer look for its error messages, so those are the same.
 */
#pragma once

#include "console/task.h"

bool database_pause(const struct task *task);
bool database_suspend(const struct task *task);
bool database_resume(const struct task *task);
bool database_reconnect(const struct task *task);
bool database_wait_close(const struct task *task);
bool database_kill(const struct task *task);
bool database_disable(const struct task *task);
bool database_enable(const struct task *task);

/* The client has given up its PAUSE. If that began the pause, the pause ends. */
void database_abandon_pause(const struct task *task);
