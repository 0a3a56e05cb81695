/*
 * admin_commands.h - the console's commands that change something. None blocks its process: each
 * does a step and returns false until the outcome is there, and keeps its place in
 * answer->progress.
 */
#pragma once

#include "admin/admin.h"
#include "console/local.h"

struct task {
    const struct admin *admin;
    struct client *client;
    const char *argument;
    struct answer *answer;
};

bool admin_reload(const struct task *task);
bool admin_reconnect(const struct task *task);
bool admin_kill_client(const struct task *task);
bool admin_pause(const struct task *task);
bool admin_resume(const struct task *task);

/* The client has given up its PAUSE. If that began the pause, the pause ends. */
void admin_abandon_pause(const struct admin *admin, const struct client *client,
                         const struct answer *answer);
