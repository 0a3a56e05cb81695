#include "cluster/fence.h"

#include "base/clock.h"

/* Where the record of that address is, or would go. Only a full table gives up another's. */
static size_t place_of(const struct shared *shared, uint64_t address)
{
    size_t home = (address >> 8) % SHARED_ADDRESSES;
    for (size_t step = 0; step < SHARED_ADDRESSES; step++) {
        uint64_t hash = shared->addresses[(home + step) % SHARED_ADDRESSES].hash;
        if (!hash || hash == address)
            return (home + step) % SHARED_ADDRESSES;
    }
    return home;
}

static const struct address_record *find_address(const struct shared *shared, uint64_t address)
{
    static const struct address_record unknown;
    const struct address_record *record = &shared->addresses[place_of(shared, address)];
    return record->hash == address ? record : &unknown;
}

static struct address_record *claim_address(struct shared *shared, const struct node *node)
{
    uint64_t address = node_address(node);
    struct address_record *record = &shared->addresses[place_of(shared, address)];
    uint64_t old = atomic_exchange(&record->hash, address);
    if (old && old != address)
        *record = (struct address_record){ .hash = address };
    return record;
}

static size_t cluster_place(const struct shared *shared, uint64_t system_id)
{
    size_t place = 0;
    while (place < SHARED_CLUSTERS - 1 && shared->clusters[place].timeline &&
           shared->clusters[place].system_id != system_id)
        place++;
    return place;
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
    if (destination->address != nodes_primary_address(shared) &&
        shared->primary_changed_at > destination->configured_at)
        return destination->dialed_at > shared->primary_changed_at ? FENCE_OUTDATED : FENCE_LEAVE;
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

bool fence_take_turn_to_check(struct shared *shared, uint64_t address, int64_t period)
{
    _Atomic int64_t *checked_at = &shared->addresses[place_of(shared, address)].checked_at;
    int64_t now = clock_now_us(), last = *checked_at;
    /* With some slack, since the caller's timer has the same period. */
    return now - last > period * 3 / 4 && atomic_compare_exchange_strong(checked_at, &last, now);
}

uint32_t fence_later_timeline(const struct shared *shared, const struct node *node,
                              const struct server_facts *server)
{
    const struct cluster_record *cluster =
        &shared->clusters[cluster_place(shared, server->system_id)];
    uint32_t timeline = cluster->system_id == server->system_id ? cluster->timeline : 0;
    bool is_old =
        server->timeline && server->timeline < timeline && !(node->flags & NODE_ALWAYS_PRIMARY);
    return is_old ? timeline : 0;
}

/* Only the operator's flag takes a cluster back. */
static void note_timeline(struct shared *shared, const struct node *node,
                          const struct server_facts *server)
{
    struct cluster_record *cluster = &shared->clusters[cluster_place(shared, server->system_id)];
    bool is_new = atomic_exchange(&cluster->system_id, server->system_id) != server->system_id;
    if (is_new || cluster->timeline < server->timeline || node->flags & NODE_ALWAYS_PRIMARY)
        cluster->timeline = server->timeline;
}

void fence_note_server(const struct process *process, const struct node *node,
                       const struct server_facts *server)
{
    struct address_record *record = claim_address(process->shared, node);
    if (server->role == NODE_ROLE_STANDBY)
        record->led_to_standby = true;
    if (server->role != NODE_ROLE_PRIMARY)
        return;
    if (server->timeline)
        note_timeline(process->shared, node, server);

    bool is_first = !record->primary_met_at && !record->led_to_standby;
    bool is_news =
        atomic_exchange(&record->led_to_standby, false) || record->instance != server->instance;
    record->instance = server->instance;
    record->system_id = server->system_id;
    record->timeline = server->timeline;
    record->primary_met_at = clock_now_us();
    if (!is_news || is_first)
        return;
    process->shared->logins_changed_at = clock_now_us();
    nodes_announce_change(process);
}
