#include "cluster/fence.h"

#include "base/clock.h"
#include "base/hash.h"

#include <stdio.h>

static const struct address_record *find_address(const struct shared *shared, uint64_t address)
{
    return keyed_find(shared->addresses, address);
}

static struct address_record *claim_address(struct shared *shared, const struct node *node)
{
    return keyed_claim(shared->addresses, node_address(node));
}

static uint64_t key_of_history(const struct node *node, const struct server_facts *server)
{
    return hash_more(node->cluster->id, span_of(&server->system_id, sizeof server->system_id)) | 1;
}

enum fence_verdict fence_judge(const struct shared *shared, const struct destination *destination,
                               const char **reason)
{
    const struct address_record *record = find_address(shared, destination->address);
    const struct server_facts *server = &destination->server;
    /* One name or virtual address may lead to another server each time. */
    bool leads_elsewhere =
        record->primary_met_at > destination->dialed_at && record->instance != server->instance;

    *reason = "its server is down, or is no longer the primary";
    if (record->fenced_at >= destination->dialed_at)
        return FENCE_CUT;
    if (leads_elsewhere && server->timeline && server->timeline < record->timeline &&
        server->system_id == record->system_id)
        return FENCE_CUT;
    *reason = "its server is a standby, and that address leads to the primary now";
    if (leads_elsewhere && server->role == NODE_ROLE_STANDBY)
        return FENCE_LEAVE;
    /* A process may have the settings of a reload or an upgrade before the monitor has. */
    *reason = "the settings name another server now";
    int64_t changed_at = keyed_find(shared->clusters, destination->cluster)->primary_changed_at;
    if (destination->address != nodes_primary_address(shared, destination->cluster) &&
        changed_at > destination->configured_at)
        return destination->dialed_at > changed_at ? FENCE_OUTDATED : FENCE_LEAVE;
    return FENCE_USABLE;
}

void fence_node(const struct process *monitor, const struct node *node)
{
    claim_address(monitor->shared, node)->fenced_at = clock_now_us();
    nodes_announce_change(monitor);
}

void fence_note_silence(struct shared *shared, const struct node *node, bool is_silent)
{
    claim_address(shared, node)->is_silent = is_silent;
}

bool fence_is_silent(const struct shared *shared, const struct node *node)
{
    return find_address(shared, node_address(node))->is_silent;
}

bool fence_standby_is_suspect(const struct shared *shared, const struct destination *destination,
                              bool wants_to_write)
{
    const struct address_record *record = find_address(shared, destination->address);
    return record->primary_met_at < destination->dialed_at &&
           (wants_to_write || record->primary_met_at);
}

static bool has_missing_node(const struct shared *shared, const struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->node_count; i++)
        if (find_address(shared, node_address(&cluster->nodes[i]))->node.status != NODE_STATUS_UP)
            return true;
    return false;
}

bool fence_awaits_promotion(const struct process *process, const struct node *node)
{
    const struct address_record *record = find_address(process->shared, node_address(node));
    int64_t since = record->standby_met_at, timeout = process->settings->pool_wait_timeout;
    if (!nodes_can_fail_over(node->cluster) || !since)
        return false;
    bool is_recent = clock_now_us() - since < timeout;
    if (record->primary_met_at)
        return is_recent || !timeout;
    /* The nodes may all be meant as standbys, so this wait is never endless. */
    return is_recent && has_missing_node(process->shared, node->cluster);
}

bool fence_take_turn_to_check(struct shared *shared, uint64_t address, int64_t period)
{
    _Atomic int64_t *checked_at = &keyed_claim(shared->addresses, address)->checked_at;
    int64_t now = clock_now_us(), last = *checked_at;
    /* With some slack, since the caller's timer has the same period. */
    return now - last > period * 3 / 4 && atomic_compare_exchange_strong(checked_at, &last, now);
}

uint32_t fence_later_timeline(const struct shared *shared, const struct node *node,
                              const struct server_facts *server)
{
    uint32_t timeline = *keyed_find(shared->timelines, key_of_history(node, server));
    bool is_old =
        server->timeline && server->timeline < timeline && !(node->flags & NODE_ALWAYS_PRIMARY);
    return is_old ? timeline : 0;
}

const char *fence_explain_old_primary(const struct node *node, uint32_t timeline, uint32_t later,
                                      char text[FENCE_EXPLANATION_SIZE])
{
    char remedy[64] = "restart droverd";
    if (node->cluster->id == NUMBERED_CLUSTER_ID)
        (void)snprintf(remedy, sizeof remedy, "set backend_flag%d = 'ALWAYS_PRIMARY' and reload",
                       node->id);
    (void)snprintf(text, FENCE_EXPLANATION_SIZE,
                   "it is a primary on timeline %u, but its cluster has gone on to timeline %u, so "
                   "writes to it would be lost. Make it a standby; or, to go back to it, %s",
                   timeline, later, remedy);
    return text;
}

/* Only the operator's flag takes a cluster back. Hosts that take turns have no common history. */
static void note_timeline(struct shared *shared, const struct node *node,
                          const struct server_facts *server)
{
    if (node->cluster->choice != NODE_CHOICE_PRIMARY)
        return;
    _Atomic uint32_t *highest = keyed_claim(shared->timelines, key_of_history(node, server));
    if (*highest < server->timeline || node->flags & NODE_ALWAYS_PRIMARY)
        *highest = server->timeline;
}

void fence_note_server(const struct process *process, const struct node *node,
                       const struct server_facts *server)
{
    struct address_record *record = claim_address(process->shared, node);
    if (server->role == NODE_ROLE_STANDBY && !record->standby_met_at)
        record->standby_met_at = clock_now_us();
    if (server->role != NODE_ROLE_PRIMARY)
        return;
    if (server->timeline)
        note_timeline(process->shared, node, server);

    bool is_first = !record->primary_met_at && !record->standby_met_at;
    bool is_news =
        atomic_exchange(&record->standby_met_at, 0) || record->instance != server->instance;
    record->instance = server->instance;
    record->system_id = server->system_id;
    record->timeline = server->timeline;
    record->primary_met_at = clock_now_us();
    if (!is_news || is_first)
        return;
    process->shared->logins_changed_at = clock_now_us();
    nodes_announce_change(process);
}
