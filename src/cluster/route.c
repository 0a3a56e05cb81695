#include "cluster/route.h"

#include "base/hash.h"
#include "cluster/fence.h"

#include <sys/param.h>

static uint64_t key_of_name(const char *name)
{
    return hash_bytes(span_of_text(name)) | 1;
}

const struct route_record *route_orders(const struct shared *shared, const char *name)
{
    return keyed_find(shared->routes, key_of_name(name));
}

struct route_record *route_orders_to_change(struct shared *shared, const char *name)
{
    return keyed_claim(shared->routes, key_of_name(name));
}

void route_init(struct route *route, const struct process *process, const char *name)
{
    *route = (struct route){ .process = process };
    name_copy(route->name, name);
}

static bool takes_turns(const struct route *route)
{
    return route->entry && route->entry->cluster->choice != NODE_CHOICE_PRIMARY && !route->standby;
}

static uint64_t target_of(const struct route *route)
{
    const struct route_entry *entry = route->entry;
    uint64_t hash = route->primary ? node_address(route->primary) : entry->cluster->id;
    hash = hash_more(hash + route->process->settings->backend_sslmode, entry->startup);
    hash = hash_more(hash, span_of_text(route_entry_dbname(entry, route->name)));
    return hash_more(hash, span_of_text(entry->connect_query));
}

/* NULL while it is the primary, or is detached. */
static const struct node *find_standby(const struct route *route)
{
    const struct node *node = cluster_node(route->entry->cluster, route->standby - 1);
    bool is_used =
        node && node != route->primary &&
        !keyed_find(route->process->shared->addresses, node_address(node))->reads.is_detached;
    return is_used ? node : NULL;
}

void route_update(struct route *route)
{
    const struct process *process = route->process;
    route->node_epoch = process->shared->node_epoch;
    route->configured_at = process->configured_at;
    const struct route_record *orders = route_orders(process->shared, route->name);
    route->entry = settings_find_route(process->settings, route->name);
    route->primary = route->entry && !takes_turns(route)
                         ? nodes_primary(process->shared, route->entry->cluster)
                         : NULL;
    if (route->standby && route->entry)
        route->primary = find_standby(route);
    route->target = (route->entry ? target_of(route) : 0) + orders->backend_epoch;
    route->is_paused = orders->paused;
}

bool route_has_node(struct route *route)
{
    return route_now(route)->primary || takes_turns(route);
}

bool route_can_fail_over(struct route *route)
{
    return route_now(route)->entry && nodes_can_fail_over(route->entry->cluster);
}

bool route_lacks_primary(struct route *route)
{
    if (!route_can_fail_over(route))
        return false;
    const struct node *node = route->primary;
    return !node || fence_awaits_promotion(route->process, node) ||
           keyed_find(route->process->shared->addresses, node_address(node))->node.status ==
               NODE_STATUS_DOWN;
}

bool route_may_come_back(struct route *route)
{
    const struct shared *shared = route->process->shared;
    const struct route_entry *entry = route_now(route)->entry;
    for (size_t i = 0; entry && i < entry->cluster->node_count; i++) {
        const struct node *node = &entry->cluster->nodes[i];
        const struct address_record *record = keyed_find(shared->addresses, node_address(node));
        if ((!route->primary || node == route->primary) && !record->is_silent &&
            (record->primary_met_at || record->standby_met_at))
            return true;
    }
    return false;
}

int64_t route_missed_since(struct route *route)
{
    const struct route_entry *entry = route_now(route)->entry;
    int64_t latest = 0;
    for (size_t i = 0; entry && i < entry->cluster->node_count; i++) {
        uint64_t address = node_address(&entry->cluster->nodes[i]);
        int64_t since = keyed_find(route->process->shared->addresses, address)->missed_since;
        latest = MAX(latest, since);
    }
    return latest;
}

const struct node *route_choose_node(struct route *route)
{
    if (!takes_turns(route_now(route)))
        return route->primary;
    const struct cluster *cluster = route->entry->cluster;
    _Atomic uint32_t *turn = &keyed_claim(route->process->shared->clusters, cluster->id)->turn;
    return &cluster->nodes[atomic_fetch_add(turn, cluster->choice == NODE_CHOICE_ROUND_ROBIN) %
                           cluster->node_count];
}

const struct node *route_pass_over(struct route *route, const struct node *failed)
{
    const struct cluster *cluster = failed->cluster;
    if (cluster->choice == NODE_CHOICE_PRIMARY)
        return NULL;
    uint32_t next = (uint32_t)(((size_t)failed->id + 1) % cluster->node_count);
    if (cluster->choice == NODE_CHOICE_STAY)
        keyed_claim(route->process->shared->clusters, cluster->id)->turn = next;
    return &cluster->nodes[next];
}

bool route_is_outdated(struct route *route)
{
    const struct shared *shared = route->process->shared;
    if (!route_now(route)->entry)
        return false;
    const struct cluster *cluster = route->entry->cluster;
    uint64_t address = nodes_primary_address(shared, cluster->id);
    const struct node *node = nodes_primary(shared, cluster);
    /* The monitor may move on between those two looks. */
    return address && (!node || node_address(node) != address) &&
           address == nodes_primary_address(shared, cluster->id) &&
           keyed_find(shared->clusters, cluster->id)->primary_changed_at > route->configured_at;
}

void route_request_check(struct route *route)
{
    if (route_now(route)->entry)
        nodes_request_check(route->process, route->entry->cluster);
}
