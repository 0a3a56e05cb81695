#include "cluster/route.h"

#include "base/hash.h"

uint64_t route_target(struct route *route)
{
    const struct process *process = route->process;
    uint64_t primary = shared_get(process->shared->primary);
    if (!route->target || route->primary != primary) {
        const struct node *node = route_primary(route);
        uint64_t how =
            (uint64_t)process->settings->backend_sslmode << 32 | (uint32_t)(node ? node->port : 0);
        route->primary = primary;
        route->target = hash_more(how, span_of_text(node ? node->hostname : "")) | 1;
    }
    return route->target + shared_get(process->shared->backend_epoch);
}

bool route_is_outdated(const struct route *route)
{
    const struct shared *shared = route->process->shared;
    uint64_t address = nodes_primary_address(shared);
    const struct node *node = route_primary(route);
    /* The monitor may move on between those two looks. */
    return address && (!node || node_address(node) != address) &&
           address == nodes_primary_address(shared) &&
           shared->primary_changed_at > route->process->configured_at;
}
