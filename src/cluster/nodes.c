#include "cluster/nodes.h"

#include "base/clock.h"
#include "base/hash.h"

bool nodes_are_watched(const struct cluster *cluster)
{
    return cluster->choice == NODE_CHOICE_PRIMARY &&
           (cluster->node_count > 1 || cluster->nodes[0].health_check_period > 0);
}

/* The low byte is left for a node's number, plus one. */
uint64_t node_address(const struct node *node)
{
    _Static_assert(MAX_NODES <= UINT8_MAX, "a number must fit");
    return hash_more((uint64_t)node->port, span_of_text(node->hostname)) & ~(uint64_t)UINT8_MAX;
}

static uint64_t address_in(uint64_t primary)
{
    return primary & ~(uint64_t)UINT8_MAX;
}

static const struct node *find_in(const struct cluster *cluster, uint64_t address)
{
    for (size_t i = 0; i < cluster->node_count; i++)
        if (node_address(&cluster->nodes[i]) == address)
            return &cluster->nodes[i];
    return NULL;
}

const struct node *nodes_find(const struct settings *settings, uint64_t address)
{
    const struct node *node = NULL;
    for (size_t i = 0; !node && i < settings->routes.cluster_count; i++)
        node = find_in(settings->routes.clusters[i], address);
    return node;
}

void nodes_set_primary(const struct process *monitor, const struct cluster *cluster,
                       const struct node *node)
{
    /* Another host makes another cluster of a route's, so its only node is never replaced. */
    if (cluster->id != NUMBERED_CLUSTER_ID && cluster->node_count == 1)
        return;
    struct cluster_record *record = keyed_claim(monitor->shared->clusters, cluster->id);
    uint64_t old =
        atomic_exchange(&record->primary, node ? node_address(node) | (uint64_t)(node->id + 1) : 0);
    if (address_in(old) == address_in(record->primary))
        return;
    record->primary_changed_at = clock_now_us();
    nodes_announce_change(monitor);
}

void nodes_announce_change(const struct process *from)
{
    from->shared->node_epoch++;
    process_ask_all_to_review(from);
}

uint64_t nodes_primary_address(const struct shared *shared, uint64_t cluster)
{
    return address_in(keyed_find(shared->clusters, cluster)->primary);
}

int nodes_primary_id(const struct shared *shared, uint64_t cluster)
{
    return (uint8_t)keyed_find(shared->clusters, cluster)->primary - 1;
}

const struct node *nodes_primary(const struct shared *shared, const struct cluster *cluster)
{
    if (cluster->fixed_primary)
        return cluster->fixed_primary;
    uint64_t primary = keyed_find(shared->clusters, cluster->id)->primary;
    const struct node *numbered = cluster_node(cluster, (uint8_t)primary - 1);
    if (numbered && node_address(numbered) == address_in(primary))
        return numbered;
    const struct node *found = find_in(cluster, address_in(primary));
    return found ? found : numbered;
}

void nodes_note_attempt(struct shared *shared, uint64_t address, bool reached)
{
    if (!address)
        return;
    struct address_record *record = keyed_claim(shared->addresses, address);
    _Atomic int64_t *since = reached ? &record->reached_since : &record->missed_since;
    *(reached ? &record->missed_since : &record->reached_since) = 0;
    if (!*since)
        *since = clock_wall_us();
}

void nodes_request_check(const struct process *from, const struct cluster *cluster)
{
    process_tell_monitor(from,
                         (struct ipc_message){ .kind = IPC_CHECK_NODES, .subject = cluster->id },
                         span_of(NULL, 0));
}
