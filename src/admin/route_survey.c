#include "admin/route_survey.h"

#include "base/clock.h"
#include "cluster/route.h"
#include "cluster/standbys.h"

#define LOOK_COUNTS_FOR_US (10 * US_PER_S)
#define FULL_FOR_US (10 * US_PER_S)

/* The monitor waits out its period and its retries, so a reader's probe may know better. */
static void take_look(struct node_view *node, const struct look_record *look)
{
    int64_t age = clock_now_us() - look->ended_at, looked_at = clock_wall_us() - age;
    if (!node->cluster->posted->is_watched) {
        node->role = node->status == NODE_STATUS_UP ? look->role : NODE_ROLE_UNKNOWN;
    } else if (look->ended_at && age < LOOK_COUNTS_FOR_US && looked_at > node->changed_at) {
        if (node->status != look->status)
            node->changed_at = looked_at;
        node->status = look->status;
        if (look->role != NODE_ROLE_UNKNOWN || node->status == NODE_STATUS_DOWN)
            node->role = look->role;
    }
}

/* What the monitor, or else the last attempt to connect, has found. */
static void view_node(struct node_view *node, const struct address_record *address)
{
    node->delay_bytes = -1;
    if (node->cluster->posted->is_watched) {
        node->status = address->node.status;
        node->role = address->node.role;
        node->changed_at = address->node.changed_at;
    } else if ((node->changed_at = address->missed_since)) {
        node->status = NODE_STATUS_DOWN;
    } else if ((node->changed_at = address->reached_since)) {
        node->status = NODE_STATUS_UP;
    }
    take_look(node, &address->look);
    node->is_full = address->full_at && clock_now_us() - address->full_at < FULL_FOR_US;
    if (node->cluster->posted->is_watched && node->status == NODE_STATUS_UP)
        node->delay_bytes = address->node.replication_delay;
}

static void view_reads(struct node_view *node, const struct read_record *record)
{
    uint32_t state = record->state;
    node->delay_us = -1;
    node->is_detached = record->is_detached && !node->is_used;
    if (!node->cluster->posted->balances_reads)
        return;
    node->read_state = node->is_used ? "primary" : standby_state_name(record);
    node->takes_reads = node->is_used || (state == STANDBY_READY && !node->is_detached);
    if (!node->is_used && (state == STANDBY_READY || state == STANDBY_PAUSED)) {
        node->delay_bytes = record->delay_bytes;
        node->delay_us = record->delay_us;
    }
    node->reads = (int64_t)record->reads;
    for (size_t i = 0; i < FALLBACKS; i++)
        node->fallbacks[i] = (int64_t)record->fallbacks[i];
}

/* For want of a primary, clients may be sent to a standby. A primary that is down stays the
 * primary. */
static void judge_node(struct node_view *node, int chosen, const struct address_record *address)
{
    const struct posted_cluster *cluster = node->cluster->posted;
    node->is_used = cluster->choice != NODE_CHOICE_PRIMARY || node->posted->id == chosen;
    /* Where probes may not log in, the last login for a client still tells of a standby. */
    bool met_standby =
        !cluster->is_watched && node->status == NODE_STATUS_UP && address->standby_met_at;
    bool is_presumed =
        node->posted->id == chosen && node->role == NODE_ROLE_UNKNOWN && !met_standby;
    node->is_primary = is_presumed || (node->is_used && node->role == NODE_ROLE_PRIMARY);
}

static void view_cluster(struct snapshot *snapshot, const struct shared *shared, size_t index)
{
    const struct posted_cluster *posted = &snapshot->posted.clusters[index];
    struct cluster_view *cluster = &snapshot->clusters[index];
    int chosen = posted->fixed_primary != NO_NODE ? posted->fixed_primary
                                                  : nodes_primary_id(shared, posted->id);
    *cluster = (struct cluster_view){ .posted = posted,
                                      .nodes = &snapshot->nodes[posted->first_node],
                                      .node_count = posted->node_count };
    for (size_t i = posted->first_node; i < posted->first_node + posted->node_count; i++) {
        struct node_view *node = &snapshot->nodes[i];
        *node = (struct node_view){ .posted = &snapshot->posted.nodes[i], .cluster = cluster };
        const struct address_record *address = keyed_find(shared->addresses, node->posted->address);
        view_node(node, address);
        judge_node(node, chosen, address);
        view_reads(node, &address->reads);
        if (!node->changed_at)
            node->changed_at = shared->started_at;
        if (node->posted->id == chosen)
            cluster->chosen = node;
    }
}

struct route_survey {
    struct snapshot *snapshot;
    const struct shared *shared;
    size_t room;
    struct route_view *by_name;
    bool failed;
};

/* NULL if the name is not served. */
static struct route_view *route_named(struct route_survey *survey, const char *name)
{
    struct snapshot *snapshot = survey->snapshot;
    struct route_view *route;
    HASH_FIND_STR(survey->by_name, name, route);
    const struct posted_route *posted = route ? NULL : posted_routes_find(&snapshot->posted, name);
    if (!posted || snapshot->route_count == survey->room)
        return route;
    const struct route_record *orders = route_orders(survey->shared, name);
    route = &snapshot->routes[snapshot->route_count++];
    *route = (struct route_view){
        .posted = posted,
        .cluster = &snapshot->clusters[posted->cluster],
        .settings = overrides_over(posted->overrides, snapshot->settings.defaults),
        .paused = orders->paused != 0,
        .disabled = orders->disabled,
    };
    name_copy(route->name, name);
    route->dbname = posted->dbname[0] ? posted->dbname : route->name;
    HASH_ADD_STR(survey->by_name, name, route);
    survey->failed |= !route->hh.tbl;
    return route;
}

/*
 * A name that only `*` serves may be paused or disabled without having a pool. Counts those, and
 * gives each a route once there is room for them.
 */
static size_t visit_ordered_names(struct route_survey *survey)
{
    const struct shared *shared = survey->shared;
    size_t count = 0;
    for (size_t i = 0; shared->has_route_orders && i < ARRAY_LENGTH(shared->routes.places); i++) {
        const struct route_record *orders = &shared->routes.records[i];
        if (!shared->routes.places[i].key || !(orders->paused || orders->disabled))
            continue;
        char name[NAME_SIZE] = "";
        memcpy(name, orders->name, NAME_SIZE - 1);
        count++;
        if (survey->room && name[0])
            route_named(survey, name);
    }
    return count;
}

static void join_pool(struct route_survey *survey, struct pool_view *pool)
{
    const struct snapshot *snapshot = survey->snapshot;
    const struct posted_user *user = posted_routes_find_user(&snapshot->posted, pool->name.user);
    pool->route = route_named(survey, pool->name.database);
    struct pool_overrides settings =
        pool->route ? pool->route->settings : snapshot->settings.defaults;
    if (user)
        settings = overrides_over(user->overrides, settings);
    pool->mode = (enum pool_mode)settings.pool_mode;
    pool->size =
        snapshot->settings.has_workers ? settings.pool_size : snapshot->settings.max_children;
    if (pool->route)
        pool->route->pool_count++;
}

bool route_survey(struct snapshot *snapshot, const struct shared *shared)
{
    const struct posted_counts *count = &snapshot->posted.count;
    struct route_survey survey = { .snapshot = snapshot, .shared = shared };
    survey.room = count->routes + snapshot->pool_count + visit_ordered_names(&survey);
    snapshot->nodes = calloc(count->nodes + 1, sizeof *snapshot->nodes);
    snapshot->clusters = calloc(count->clusters + 1, sizeof *snapshot->clusters);
    snapshot->routes = calloc(survey.room + 1, sizeof *snapshot->routes);
    if (!snapshot->nodes || !snapshot->clusters || !snapshot->routes)
        return false;
    snapshot->node_count = count->nodes;
    snapshot->cluster_count = count->clusters;
    for (size_t i = 0; i < count->clusters; i++)
        view_cluster(snapshot, shared, i);
    for (size_t i = 0; i < count->routes; i++)
        route_named(&survey, snapshot->posted.routes[i].name);
    for (size_t i = 0; i < snapshot->pool_count; i++)
        join_pool(&survey, &snapshot->pools[i]);
    visit_ordered_names(&survey);
    HASH_CLEAR(hh, survey.by_name);
    return !survey.failed;
}
