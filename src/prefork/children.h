/* children.h - the processes that a supervisor forks: children, the lobby and helpers. */
#pragma once

#include "base/backoff.h"
#include "prefork/hub.h"

/* The lobby, or a helper. */
struct service {
    enum drover_role role;
    const char *name;
    int slot;
    struct backoff backoff;
    _Atomic int64_t logged_us;
};

struct children {
    /* The owner sets these three. `failure` is NULL if the trial went well. */
    drover_server *server;
    void (*after_fork)(struct children *children); /* in the new process */
    void (*trial_ended)(struct children *children, const char *failure);

    struct service services[MAX_HELPERS + 1];
    size_t service_count;
    bool on_trial;
    struct backoff backoff;
    int64_t last_failure_us, next_shrink_us, took_over_us;
    _Atomic int64_t fork_logged_us, start_logged_us;
};

/* Whether a slot holds a living process that this supervisor forked. */
static inline bool is_own_process(const drover_server *server, int index)
{
    const struct slot *slot = slot_at(server, index);
    return slot->owner == server->supervisor && index != server->slot && slot->pid > 0;
}

/* After an upgrade, this starts a trial: a child that only runs its start and exit hooks. */
int drover__children_init(struct children *children);

/* Starts and retires what is due. Returns when it next has something to do, or NEVER. */
int64_t drover__children_maintain(struct children *children);

/* Ends the back-off, since new settings may be what mends a child that could not start. */
void drover__children_retry(struct children *children);

void drover__children_signal(const drover_server *server, int signal_number);
void drover__children_poke(const drover_server *server);
bool drover__children_are_gone(const drover_server *server);

/* Takes what waitpid() said of a process that ended or was stopped. False if it is none of these.
 */
bool drover__children_reap(struct children *children, pid_t pid, int status);

/* Frees the slots of dead processes whose own supervisor is dead too. */
void drover__children_reap_orphans(drover_server *server);
