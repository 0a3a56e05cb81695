/*
 * task.h - a console command that changes something. None blocks its process: each does a step and
 * returns false until the outcome is there, and keeps its place in answer->progress.
 */
#pragma once

#include "admin/admin.h"
#include "console/local.h"

/* For another process to act. */
#define TASK_TIMEOUT_US (5 * US_PER_S)

struct task {
    const struct admin *admin;
    struct client *client;
    const char *argument, *value;
    struct answer *answer;
};

static inline struct shared *task_shared(const struct task *task)
{
    return task->admin->process->shared;
}

static inline bool task_is_pgbouncers(const struct task *task)
{
    return task->client->record->console == CONSOLE_PGBOUNCER;
}

/* The argument, if there is one, follows `what`. */
static inline void task_log(const struct task *task, const char *what)
{
    client_log(task->client, LEVEL_LOG, "%s%s%s, at the request of %s", what,
               task->argument[0] ? " " : "", task->argument, task->client->record->user);
}
