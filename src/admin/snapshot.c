#include "admin/snapshot.h"

#include "admin/route_survey.h"
#include "base/clock.h"

#include <sys/param.h>

/* What is needed only while a snapshot is taken. The arrays go by the index of a shared record. */
struct survey {
    struct snapshot *snapshot;
    const struct shared *shared;
    int64_t now;
    int32_t pools_used, clients_used, backends_used;
    struct pool_view **pool_at;
    struct backend_view **backend_at;
    struct pool_view *pools_by_name;
    struct child_view *children_by_pid;
    bool failed;
};

static void copy_name(char to[NAME_SIZE], const char from[NAME_SIZE])
{
    memcpy(to, from, NAME_SIZE);
    size_t size = strnlen(to, NAME_SIZE - 1);
    memset(to + size, 0, NAME_SIZE - size);
}

static int64_t age_of(const struct survey *survey, int64_t instant)
{
    return instant > 0 && instant < survey->now ? survey->now - instant : 0;
}

/* Children */

static enum child_state state_without_clients(const drover_snapshot *board, size_t row)
{
    int64_t state = drover_snapshot_field(board, row, DROVER_FIELD_STATE);
    if (state == DROVER_STATE_STARTING)
        return CHILD_STARTING;
    if (state == DROVER_STATE_DRAINING || state == DROVER_STATE_EXITING)
        return CHILD_DRAINING;
    return drover_snapshot_field(board, row, DROVER_FIELD_ACCEPTING) ? CHILD_ACCEPTING : CHILD_FREE;
}

static void copy_children(struct survey *survey, const drover_snapshot *board)
{
    struct snapshot *snapshot = survey->snapshot;
    for (size_t row = 0; row < drover_snapshot_count(board); row++) {
        if (drover_snapshot_field(board, row, DROVER_FIELD_ROLE) != DROVER_ROLE_CHILD)
            continue;
        struct child_view *child = &snapshot->children[snapshot->child_count++];
        *child = (struct child_view){
            .pid = (pid_t)drover_snapshot_field(board, row, DROVER_FIELD_PID),
            .state = state_without_clients(board, row),
            .generation = drover_snapshot_field(board, row, DROVER_FIELD_GENERATION),
            .started_at = drover_snapshot_field(board, row, DROVER_FIELD_START_TIME) * US_PER_MS,
            .served = drover_snapshot_field(board, row, DROVER_FIELD_SERVED),
            .wasted_wakeups = drover_snapshot_field(board, row, DROVER_FIELD_WASTED_WAKEUPS),
        };
        HASH_ADD(hh, survey->children_by_pid, pid, sizeof child->pid, child);
        survey->failed |= !child->hh.tbl;
    }
}

/* NULL for the lobby. */
static struct child_view *child_of(const struct survey *survey, pid_t pid)
{
    struct child_view *child;
    HASH_FIND(hh, survey->children_by_pid, &pid, sizeof pid, child);
    return child;
}

/* Pools */

static void copy_durations(struct durations *to, const struct histogram *from)
{
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
        int64_t count = (int64_t)shared_get(from->counts[i]);
        to->buckets[i] += count;
        to->count += count;
    }
    to->total_us += (int64_t)shared_get(from->total_us);
}

static struct pool_view *pool_named(struct survey *survey, const struct pool_names *name)
{
    struct pool_view *pool;
    HASH_FIND(hh, survey->pools_by_name, name, sizeof *name, pool);
    if (pool)
        return pool;
    pool = &survey->snapshot->pools[survey->snapshot->pool_count++];
    pool->name = *name;
    HASH_ADD(hh, survey->pools_by_name, name, sizeof *name, pool);
    survey->failed |= !pool->hh.tbl;
    return pool;
}

static void copy_obstacle(struct pool_view *pool, const struct pool_record *record)
{
    int64_t since = shared_get(record->waiting) ? shared_get(record->oldest_wait) : 0;
    if (since <= 0 || (pool->obstacle_since && pool->obstacle_since <= since))
        return;
    pool->obstacle_since = since;
    pool->obstacle = record->obstacle;
    pool->obstacle.kind %= OBSTACLE_KINDS;
}

/* Free records count too: they hold the counters of processes that have ended. */
static void copy_pool_part(struct survey *survey, int32_t index)
{
    const struct pool_record *record = &survey->shared->pools.records[index];
    uint64_t hash = record->hash;
    bool has_served = shared_get(record->logins) || shared_get(record->backends_opened) ||
                      shared_get(record->wait_timeouts) || shared_get(record->waits.total_us);
    if (!hash || !(has_served || survey->shared->pools.owners[index]))
        return;
    struct pool_names name;
    copy_name(name.database, record->database);
    copy_name(name.user, record->user);
    if (record->hash != hash)
        return;
    survey->pool_at[index] = pool_named(survey, &name);
    struct tally *tally = &survey->pool_at[index]->tally;
    tally->figures[FIGURE_LOGINS] += (int64_t)shared_get(record->logins);
    tally->figures[FIGURE_OPENED] += (int64_t)shared_get(record->backends_opened);
    tally->figures[FIGURE_MOVED] += (int64_t)shared_get(record->backends_moved);
    tally->figures[FIGURE_BATCHED] += (int64_t)shared_get(record->batched);
    tally->figures[FIGURE_WAIT_TIMEOUTS] += (int64_t)shared_get(record->wait_timeouts);
    copy_obstacle(survey->pool_at[index], record);
    traffic_counts_add_record(&tally->traffic, record);
    copy_durations(&tally->waits, &record->waits);
    copy_durations(&tally->transactions, &record->transactions);
}

static struct pool_view *pool_at(const struct survey *survey, int32_t index)
{
    return index >= 0 && index < survey->pools_used ? survey->pool_at[index] : NULL;
}

/* Backends and clients */

static void copy_backend(struct survey *survey, int32_t index)
{
    const struct backend_record *record = &survey->shared->backends.records[index];
    struct backend_view *backend = &survey->snapshot->backends[survey->snapshot->backend_count];
    pid_t pid = shared_get(survey->shared->backends.owners[index]);
    uint32_t slot = pid ? record->slot : SLOT_NONE;
    if (slot != SLOT_HELD && slot != SLOT_EXEMPT)
        return;
    uint32_t activity = shared_get(record->activity);
    int32_t pool = shared_get(record->pool);
    *backend = (struct backend_view){
        .id = record->id,
        .pid = pid,
        .server_pid = record->server_pid,
        .index = index,
        .statements = shared_get(record->statements),
        .address = record->address,
        .socket = record->socket,
        .is_outdated = shared_get(record->is_outdated),
        .is_cancelled = shared_get(record->is_cancelled),
        .activity = MIN(activity, BACKEND_CLOSING),
        .node = record->node,
        .tls = record->tls,
        .is_kept = slot == SLOT_EXEMPT && activity == BACKEND_LENT,
        .age = age_of(survey, record->connected_at),
        .activity_age = age_of(survey, shared_get(record->since)),
        .uses = (int64_t)shared_get(record->uses),
        .pool = pool_at(survey, pool),
    };
    if (!backend->pool)
        return;
    backend->socket.tls[sizeof backend->socket.tls - 1] = '\0';
    /* A reload may have changed the mode for new clients only. */
    backend->is_kept |=
        activity == BACKEND_LENT && survey->shared->pools.records[pool].mode == POOL_MODE_SESSION;
    survey->backend_at[index] = backend;
    survey->snapshot->backend_count++;
    struct child_view *child = child_of(survey, pid);
    if (child) {
        backend->sibling = child->backend;
        child->backend = backend;
        child->backends++;
    }
}

const struct node_view *backend_node(const struct backend_view *backend)
{
    const struct cluster_view *cluster =
        backend->pool->route ? backend->pool->route->cluster : NULL;
    for (size_t i = 0; cluster && i < cluster->node_count; i++)
        if (cluster->nodes[i].posted->address == backend->address)
            return &cluster->nodes[i];
    return NULL;
}

/* A backend that has gone on to its next client meanwhile keeps the first that claims it. */
static void link_backend(struct survey *survey, struct client_view *client, int32_t index)
{
    struct backend_view *backend =
        index >= 0 && index < survey->backends_used ? survey->backend_at[index] : NULL;
    if (!backend || backend->activity != BACKEND_LENT || backend->pool != client->pool)
        return;
    client->backend = backend;
    if (!backend->client)
        backend->client = client;
    backend->is_kept |= client->pins != 0;
}

enum child_state client_state(const struct client_view *client)
{
    static const enum child_state states[] = {
        [CLIENT_LOGGING_IN] = CHILD_LOGGING_IN,
        [CLIENT_IDLE] = CHILD_IDLE,
        [CLIENT_WAITING] = CHILD_WAITING,
        [CLIENT_ACTIVE] = CHILD_ACTIVE,
        [CLIENT_IDLE_IN_TRANSACTION] = CHILD_IDLE_IN_TRANSACTION,
    };
    return states[client->activity];
}

static void link_child(struct survey *survey, const struct client_view *client)
{
    struct child_view *child = child_of(survey, client->pid);
    if (!child)
        return;
    child->clients++;
    child->state = MAX(child->state, client_state(client));
    if (!survey->snapshot->settings.has_workers)
        child->client = client;
}

static void copy_client(struct survey *survey, int32_t index)
{
    struct snapshot *snapshot = survey->snapshot;
    const struct client_record *record = &survey->shared->clients.records[index];
    struct client_view *client = &snapshot->clients[snapshot->client_count];
    pid_t pid = shared_get(survey->shared->clients.owners[index]);
    uint64_t id = pid ? record->id : 0;
    if (!id)
        return;
    uint32_t activity = shared_get(record->activity);
    int32_t backend = shared_get(record->backend);
    *client = (struct client_view){
        .id = id,
        .pid = pid,
        .activity = MIN(activity, CLIENT_IDLE_IN_TRANSACTION),
        .pins = shared_get(record->pins),
        .index = index,
        .process = record->process,
        .statements = shared_get(record->statements),
        .console = record->is_console ? record->console : CONSOLE_NONE,
        .replication = MIN(record->replication, REPLICATION_PHYSICAL),
        .tls = record->tls,
        .age = age_of(survey, record->connected_at),
        .activity_age = age_of(survey, shared_get(record->since)),
        .pool = pool_at(survey, record->pool),
        .address = record->address,
    };
    copy_name(client->user, record->user);
    copy_name(client->application, record->application);
    if (record->id != id)
        return;
    snapshot->client_count++;
    link_backend(survey, client, backend);
    link_child(survey, client);
}

/* Counting */

static struct tally *tally_of(struct snapshot *snapshot, const struct pool_view *pool)
{
    return &snapshot->pools[pool - snapshot->pools].tally;
}

static void count(struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->client_count; i++)
        if (snapshot->clients[i].pool)
            tally_add_client(tally_of(snapshot, snapshot->clients[i].pool), &snapshot->clients[i]);
    for (size_t i = 0; i < snapshot->backend_count; i++)
        tally_add_backend(tally_of(snapshot, snapshot->backends[i].pool), &snapshot->backends[i]);
    for (struct pool_view *pool = snapshot->pools; pool < snapshot->pools + snapshot->pool_count;
         pool++) {
        if (snapshot->lobby_waiting && !snapshot->settings.has_workers && !pool->obstacle_since)
            pool->obstacle.kind = OBSTACLE_CHILDREN;
        tally_add(&snapshot->total, &pool->tally);
        if (pool->route)
            tally_add(&pool->route->tally, &pool->tally);
    }
    for (size_t i = 0; i < snapshot->child_count; i++)
        snapshot->children_by_state[snapshot->children[i].state]++;
}

/* The daemon as a whole */

static void copy_totals(struct snapshot *snapshot, const struct admin *admin,
                        const drover_snapshot *board)
{
    const struct shared *shared = admin->process->shared;
    snapshot->taken_at = clock_wall_us();
    snapshot->started_at = shared->started_at;
    snapshot->supervisor = drover_server_supervisor(admin->server);
    snapshot->generation = drover_server_generation(admin->server);
    snapshot->paused = shared->paused != 0;
    snapshot->stopping = drover_server_drain_reason(admin->server) == DROVER_DRAIN_STOP;
    snapshot->suspended = snapshot->paused && shared->suspended;
    snapshot->stats_span_us = stats_period_span_us(shared);

    snapshot->accepts = drover_snapshot_total(board, DROVER_TOTAL_ACCEPTS);
    snapshot->wasted_wakeups = drover_snapshot_total(board, DROVER_TOTAL_WASTED_WAKEUPS);
    snapshot->recycled = drover_snapshot_total(board, DROVER_TOTAL_RECYCLED);
    snapshot->crashed = drover_snapshot_total(board, DROVER_TOTAL_CRASHED);
    snapshot->lobby_queued = drover_snapshot_total(board, DROVER_TOTAL_QUEUED);
    snapshot->lobby_waiting = drover_snapshot_total(board, DROVER_TOTAL_WAITING);
    snapshot->lobby_oldest_wait_us =
        drover_snapshot_total(board, DROVER_TOTAL_OLDEST_WAIT) * US_PER_MS;
    snapshot->shared = shared;
    int64_t refused_at = shared->refused_at;
    snapshot->refusal_age = refused_at ? MAX(clock_now_us() - refused_at, 1) : 0;
    memcpy(snapshot->refusal, shared->refusal, REFUSAL_SIZE - 1);
    snapshot->refusals = (int64_t)shared->refusals;
    snapshot->login_failures = (int64_t)shared->login_failures;
    snapshot->cancels = (int64_t)shared->cancels;
}

/* Never NULL for want of elements. */
static void *new_array(struct survey *survey, size_t count, size_t size)
{
    void *array = calloc(count + 1, size);
    survey->failed |= !array;
    return array;
}

static bool copy_records(struct snapshot *snapshot, const struct shared *shared,
                         const drover_snapshot *board)
{
    struct survey survey = { .snapshot = snapshot,
                             .shared = shared,
                             .now = clock_now_us(),
                             .pools_used = table_used(shared->pools),
                             .clients_used = table_used(shared->clients),
                             .backends_used = table_used(shared->backends) };
    size_t pools = (size_t)survey.pools_used, backends = (size_t)survey.backends_used;
    survey.pool_at = new_array(&survey, pools, sizeof(struct pool_view *));
    survey.backend_at = new_array(&survey, backends, sizeof(struct backend_view *));
    snapshot->pools = new_array(&survey, pools, sizeof(struct pool_view));
    snapshot->backends = new_array(&survey, backends, sizeof(struct backend_view));
    snapshot->clients = new_array(&survey, (size_t)survey.clients_used, sizeof(struct client_view));
    snapshot->children =
        new_array(&survey, drover_snapshot_count(board), sizeof(struct child_view));
    if (!survey.failed) {
        copy_children(&survey, board);
        for (int32_t i = 0; i < survey.pools_used; i++)
            copy_pool_part(&survey, i);
        survey.failed |= !route_survey(snapshot, shared);
        for (int32_t i = 0; i < survey.backends_used; i++)
            copy_backend(&survey, i);
        for (int32_t i = 0; i < survey.clients_used; i++)
            copy_client(&survey, i);
    }
    HASH_CLEAR(hh, survey.pools_by_name);
    HASH_CLEAR(hh, survey.children_by_pid);
    free(survey.pool_at);
    free(survey.backend_at);
    return !survey.failed;
}

struct snapshot *snapshot_take(const struct admin *admin)
{
    struct snapshot *snapshot = calloc(1, sizeof *snapshot);
    drover_snapshot *board = drover_snapshot_new(admin->server);
    if (snapshot && board)
        copy_totals(snapshot, admin, board);
    bool whole = snapshot && board &&
                 shared_settings_read(admin->settings, &snapshot->settings, &snapshot->posted) &&
                 copy_records(snapshot, admin->process->shared, board);
    drover_snapshot_free(board);
    if (!whole) {
        snapshot_free(snapshot);
        return NULL;
    }
    count(snapshot);
    return snapshot;
}

struct snapshot *snapshot_take_routes(const struct admin *admin)
{
    struct snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (snapshot && shared_settings_read(admin->settings, &snapshot->settings, &snapshot->posted) &&
        route_survey(snapshot, admin->process->shared))
        return snapshot;
    snapshot_free(snapshot);
    return NULL;
}

void snapshot_free(struct snapshot *snapshot)
{
    if (!snapshot)
        return;
    posted_routes_free(&snapshot->posted);
    free(snapshot->routes);
    free(snapshot->clusters);
    free(snapshot->nodes);
    free(snapshot->pools);
    free(snapshot->children);
    free(snapshot->clients);
    free(snapshot->backends);
    free(snapshot);
}
