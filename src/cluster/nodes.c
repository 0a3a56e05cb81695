#include "cluster/nodes.h"

#include "base/clock.h"
#include "base/hash.h"

bool nodes_are_watched(const struct settings *settings)
{
    return settings->numbered.node_count > 1 || settings->numbered.nodes[0].health_check_period > 0;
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

void nodes_set_primary(const struct process *monitor, const struct node *node)
{
    struct shared *shared = monitor->shared;
    uint64_t old =
        atomic_exchange(&shared->primary, node ? node_address(node) | (uint64_t)(node->id + 1) : 0);
    if (address_in(old) == address_in(shared->primary))
        return;
    shared->primary_changed_at = clock_now_us();
    nodes_announce_change(monitor);
}

void nodes_announce_change(const struct process *from)
{
    from->shared->node_epoch++;
    process_ask_all_to_review(from);
}

uint64_t nodes_primary_address(const struct shared *shared)
{
    return address_in(shared->primary);
}

int nodes_primary_id(const struct shared *shared)
{
    return (uint8_t)shared->primary - 1;
}

const struct node *nodes_primary(const struct shared *shared, const struct settings *settings)
{
    if (settings->numbered.fixed_primary)
        return settings->numbered.fixed_primary;
    uint64_t primary = shared->primary, address = address_in(primary);
    const struct node *numbered = cluster_node(&settings->numbered, (uint8_t)primary - 1);
    if (numbered && node_address(numbered) == address)
        return numbered;
    for (size_t i = 0; i < settings->numbered.node_count; i++)
        if (node_address(&settings->numbered.nodes[i]) == address)
            return &settings->numbered.nodes[i];
    return numbered;
}

void nodes_note_attempt(struct shared *shared, bool reached)
{
    _Atomic int64_t *since = reached ? &shared->reached_since : &shared->missed_since;
    *(reached ? &shared->missed_since : &shared->reached_since) = 0;
    if (!*since)
        *since = clock_wall_us();
}

void nodes_request_check(const struct process *from)
{
    process_tell_monitor(from, (struct ipc_message){ .kind = IPC_CHECK_NODES }, span_of(NULL, 0));
}
