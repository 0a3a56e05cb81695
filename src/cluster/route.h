/* route.h - where a pool opens its backends. Every pool has a route, and many may share one. */
#pragma once

#include "cluster/nodes.h"

struct route {
    const struct process *process;
    /* route_target() is asked for every transaction, so its answer is kept until these change. */
    uint64_t primary, target;
};

/* Also after a reload. */
static inline void route_init(struct route *route, const struct process *process)
{
    *route = (struct route){ .process = process };
}

/* The node on which to open a backend now; NULL while the primary is unknown. */
static inline const struct node *route_primary(const struct route *route)
{
    return nodes_primary(route->process->shared, route->process->settings);
}

/* Changes with the node, with backend_sslmode and at RECONNECT: older backends are then replaced.
 */
uint64_t route_target(struct route *route);

/* Whether clients go to a server now that only later settings than this process's name. */
bool route_is_outdated(const struct route *route);
