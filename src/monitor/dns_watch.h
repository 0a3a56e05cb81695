/*
 * dns_watch.h - looks the servers' host names up again each dns_max_ttl, and retires the backends,
 * and auth_query's connections, on an address that a name no longer has. A lookup that fails
 * changes nothing. New connections do not depend on it: each looks its name up for itself.
 */
#pragma once

#include "io/offload.h"
#include "monitor/user_lookup.h"

struct dns_watch {
    struct process *process;
    struct user_lookup *users;
    struct event *timer;
    struct offload *lookup;
    size_t cluster, node; /* of the next one to look at */
};

/* Zeroed at first. Again after each reload. False if memory ran out. */
bool dns_watch_start(struct dns_watch *watch, struct process *monitor, struct user_lookup *users);
void dns_watch_stop(struct dns_watch *watch);
