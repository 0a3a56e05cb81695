#include "admin/diagnosis.h"

#include "admin/state_names.h"
#include "backend_pool/obstacle.h"
#include "base/clock.h"

#include <inttypes.h>

/* Under load some client always waits for an instant. */
#define NOTABLE_WAIT_US (100 * US_PER_MS)
/* A refusal is over at once, so it is shown for long enough to be read. */
#define REFUSAL_SHOWN_US (10 * US_PER_S)
enum { MAX_OF_A_KIND = 3 };

/* NULL if there are enough already. */
static struct problem_found *add(struct diagnosis *diagnosis, const char *kind, bool is_bad)
{
    size_t alike = 0;
    for (size_t i = 0; i < diagnosis->count; i++) {
        if (strcmp(diagnosis->problems[i].kind, kind) == 0 && ++alike == MAX_OF_A_KIND) {
            diagnosis->problems[i].more++;
            return NULL;
        }
    }
    if (diagnosis->count == MAX_PROBLEMS_FOUND)
        return NULL;
    struct problem_found *problem = &diagnosis->problems[diagnosis->count++];
    *problem = (struct problem_found){ .kind = kind, .is_bad = is_bad };
    return problem;
}

static struct buffer *next_sentence(struct problem_found *problem)
{
    if (buffer_size(&problem->detail))
        buffer_append_byte(&problem->detail, ' ');
    return &problem->detail;
}

static const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

static void describe_duration(int64_t us, struct buffer *out)
{
    static const struct {
        int64_t us;
        const char *name;
    } units[] = { { 86400 * US_PER_S, "d" },
                  { 3600 * US_PER_S, "h" },
                  { 60 * US_PER_S, "min" },
                  { US_PER_S, "s" },
                  { US_PER_MS, "ms" } };
    size_t unit = 0;
    while (unit + 1 < ARRAY_LENGTH(units) && us < units[unit].us)
        unit++;
    double amount = us > 0 ? (double)us / (double)units[unit].us : 0;
    buffer_printf(out, "%.*f %s", amount < 10, amount, units[unit].name);
}

static void tell_of_waiters(struct problem_found *problem, const struct tally *tally)
{
    int64_t count = tally->figures[FIGURE_CLIENTS_WAITING];
    if (!count)
        return;
    buffer_printf(next_sentence(problem), "Waiting: %" PRId64 " client%s, for up to ", count,
                  plural(count));
    describe_duration(tally->oldest_wait_us, &problem->detail);
    buffer_append_byte(&problem->detail, '.');
}

static void name_client(struct problem_found *problem, const struct client_view *client)
{
    problem->client = client->id;
    buffer_printf(next_sentence(problem), "Client %" PRIu64 " ", client->id);
    if (client->application[0])
        buffer_printf(&problem->detail, "(%s) ", client->application);
}

static void tell_of_holder(struct problem_found *problem, const struct snapshot *snapshot,
                           const struct holder *holder)
{
    for (size_t i = 0; holder->id && i < snapshot->client_count; i++) {
        if (snapshot->clients[i].id != holder->id)
            continue;
        name_client(problem, &snapshot->clients[i]);
        buffer_append_text(&problem->detail, "has held one for ");
        describe_duration(holder->held_us, &problem->detail);
        buffer_append_text(&problem->detail, ", ");
        holder_describe(holder, &problem->detail);
        buffer_append_byte(&problem->detail, '.');
    }
}

static void suggest_kill(struct problem_found *problem)
{
    if (problem->client)
        buffer_printf(next_sentence(problem),
                      "KILL_CLIENT %" PRIu64 " at the console would end it.", problem->client);
}

/* A stop */

/* Every kind of stop that waits, waits for transactions; only one waits for idle clients. */
static bool delays_stop_more(const struct client_view *one, const struct client_view *other)
{
    bool is_idle = one->activity == CLIENT_IDLE || one->activity == CLIENT_LOGGING_IN;
    bool other_is_idle = other->activity == CLIENT_IDLE || other->activity == CLIENT_LOGGING_IN;
    return is_idle != other_is_idle ? other_is_idle : one->activity_age > other->activity_age;
}

static void find_stop(const struct snapshot *snapshot, struct diagnosis *diagnosis)
{
    struct problem_found *problem = snapshot->stopping ? add(diagnosis, "stopping", false) : NULL;
    if (!problem)
        return;
    buffer_append_text(&problem->headline, "droverd is stopping, and takes no new clients.");
    if (!snapshot->client_count)
        return;
    const struct client_view *worst = snapshot->clients;
    for (size_t i = 1; i < snapshot->client_count; i++)
        if (delays_stop_more(&snapshot->clients[i], worst))
            worst = &snapshot->clients[i];
    buffer_printf(&problem->detail, "It waits for %zu client%s.", snapshot->client_count,
                  plural((int64_t)snapshot->client_count));
    name_client(problem, worst);
    buffer_printf(&problem->detail, "of %s/%s has been ", worst->user, client_database(worst));
    for (const char *at = client_state_name(worst); *at; at++)
        buffer_append_byte(&problem->detail, *at == '_' ? ' ' : (uint8_t)*at);
    buffer_append_text(&problem->detail, " for ");
    describe_duration(worst->activity_age, &problem->detail);
    buffer_append_byte(&problem->detail, '.');
}

/* What operators have ordered */

static void find_pause(const struct snapshot *snapshot, struct diagnosis *diagnosis)
{
    struct problem_found *problem = snapshot->paused ? add(diagnosis, "paused", false) : NULL;
    if (!problem)
        return;
    buffer_append_text(&problem->headline, "droverd is paused. Clients wait until you run RESUME.");
    tell_of_waiters(problem, &snapshot->total);
}

static void find_orders(const struct route_view *route, struct diagnosis *diagnosis)
{
    struct problem_found *problem = route->paused ? add(diagnosis, "database_paused", false) : NULL;
    if (problem) {
        buffer_printf(&problem->headline, "Database %s is paused. Run RESUME with its name.",
                      route->name);
        tell_of_waiters(problem, &route->tally);
    }
    problem = route->disabled ? add(diagnosis, "database_disabled", false) : NULL;
    if (problem)
        buffer_printf(&problem->headline,
                      "Database %s refuses new clients. Run ENABLE with its name.", route->name);
}

/* The servers */

enum cluster_fault cluster_fault_of(const struct cluster_view *cluster)
{
    bool any_up = false;
    for (size_t i = 0; i < cluster->node_count; i++)
        any_up |= cluster->nodes[i].status != NODE_STATUS_DOWN;
    if (!any_up)
        return CLUSTER_DOWN;
    if (cluster->posted->choice != NODE_CHOICE_PRIMARY)
        return CLUSTER_FINE;
    if (!cluster->chosen)
        return CLUSTER_UNDECIDED;
    if (cluster->posted->fixed_primary != NO_NODE)
        return cluster->chosen->status == NODE_STATUS_DOWN ? CLUSTER_DOWN : CLUSTER_FINE;
    bool is_there = cluster->chosen->is_primary && cluster->chosen->status != NODE_STATUS_DOWN;
    return is_there ? CLUSTER_FINE : CLUSTER_NO_PRIMARY;
}

static void list_nodes(struct problem_found *problem, const struct cluster_view *cluster)
{
    for (const struct node_view *node = cluster->nodes; node < cluster->nodes + cluster->node_count;
         node++)
        buffer_printf(next_sentence(problem), "%s:%d is %s%s.", node->posted->hostname,
                      node->posted->port, node->role == NODE_ROLE_UNKNOWN ? "" : "a ",
                      node->role == NODE_ROLE_UNKNOWN ? node_status_name(node->status)
                                                      : node_role_name(node));
}

static void find_cluster_fault(const struct snapshot *snapshot, const struct cluster_view *cluster,
                               struct diagnosis *diagnosis)
{
    enum cluster_fault fault = cluster_fault_of(cluster);
    struct problem_found *problem =
        fault ? add(diagnosis, fault == CLUSTER_DOWN ? "unreachable" : "no_primary", true) : NULL;
    if (!problem)
        return;
    bool is_fixed = cluster->posted->fixed_primary != NO_NODE;
    if (fault == CLUSTER_DOWN && is_fixed)
        buffer_printf(&problem->headline, "PostgreSQL at %s:%d cannot be reached",
                      cluster->chosen->posted->hostname, cluster->chosen->posted->port);
    else if (fault == CLUSTER_DOWN)
        buffer_printf(&problem->headline, "%s cannot be reached on any node",
                      cluster->posted->choice == NODE_CHOICE_PRIMARY
                          ? "There is no primary: PostgreSQL"
                          : "PostgreSQL");
    else
        buffer_printf(&problem->headline, "There is no primary%s",
                      fault == CLUSTER_UNDECIDED ? " yet" : "");
    size_t entries = 0;
    for (size_t i = 0; i < snapshot->posted.count.routes; i++)
        entries += snapshot->routes[i].cluster == cluster;
    if (cluster->posted->name[0] && snapshot->cluster_count > 1)
        buffer_printf(&problem->headline, " for database %s%s", cluster->posted->name,
                      entries > 1 ? " and others" : "");
    buffer_append_byte(&problem->headline, '.');
    if (!is_fixed)
        list_nodes(problem, cluster);
    struct tally tally = { 0 };
    for (size_t i = 0; i < snapshot->route_count; i++)
        if (snapshot->routes[i].cluster == cluster)
            tally_add(&tally, &snapshot->routes[i].tally);
    tell_of_waiters(problem, &tally);
}

static void find_lost_node(const struct node_view *node, struct diagnosis *diagnosis)
{
    bool is_news = node->status == NODE_STATUS_DOWN && !cluster_fault_of(node->cluster);
    struct problem_found *problem = is_news ? add(diagnosis, "node_down", false) : NULL;
    if (problem)
        buffer_printf(&problem->headline, "Node %s:%d is down. Clients go to another.",
                      node->posted->hostname, node->posted->port);
}

static void find_full_node(const struct node_view *node, struct diagnosis *diagnosis)
{
    struct problem_found *problem = node->is_full ? add(diagnosis, "server_full", false) : NULL;
    if (problem)
        buffer_printf(&problem->headline,
                      "PostgreSQL at %s:%d has refused a login, because max_connections or a "
                      "CONNECTION LIMIT is reached.",
                      node->posted->hostname, node->posted->port);
}

/* Queues */

static void find_busy_children(const struct snapshot *snapshot, struct diagnosis *diagnosis)
{
    struct problem_found *problem = snapshot->lobby_waiting ? add(diagnosis, "queue", true) : NULL;
    if (!problem)
        return;
    struct holders holders =
        obstacle_holders(snapshot->shared, &(struct obstacle){ .kind = OBSTACLE_CHILDREN });
    buffer_append_text(&problem->headline, "Every child is busy.");
    tell_of_waiters(problem, &snapshot->total);
    buffer_printf(next_sentence(problem), "num_init_children allows %d clients at once%s",
                  snapshot->settings.max_children, holders.total ? ". Their backends: " : "");
    holders_describe(&holders, &problem->detail);
    buffer_append_byte(&problem->detail, '.');
    tell_of_holder(problem, snapshot, &holders.worst);
    suggest_kill(problem);
}

static void tell_of_queue(struct problem_found *problem, const struct snapshot *snapshot,
                          const struct pool_view *pool)
{
    struct holders holders = obstacle_holders(snapshot->shared, &pool->obstacle);
    enum obstacle_kind kind = pool->obstacle.kind;
    buffer_printf(&problem->headline, "Clients of %s/%s wait: ", pool->name.user,
                  pool->name.database);
    obstacle_describe(&pool->obstacle, &problem->headline);
    buffer_append_byte(&problem->headline, '.');
    if (holders.total && kind >= OBSTACLE_USER_CAP && kind <= OBSTACLE_SERVER_FULL)
        buffer_printf(&problem->detail,
                      "droverd has %u backend%s under that limit: ", holders.total,
                      plural(holders.total));
    else if (holders.total)
        buffer_printf(&problem->detail, "%s/%s has %u of %" PRId64 " backends: ", pool->name.user,
                      pool->name.database, holders.total, pool->size);
    holders_describe(&holders, &problem->detail);
    if (holders.total)
        buffer_append_byte(&problem->detail, '.');
    tell_of_holder(problem, snapshot, &holders.worst);
    tell_of_waiters(problem, &pool->tally);
    suggest_kill(problem);
}

/* The other causes have been told of already. */
static bool has_own_queue(const struct pool_view *pool)
{
    enum obstacle_kind kind = pool->obstacle.kind;
    return pool->tally.oldest_wait_us >= NOTABLE_WAIT_US && kind != OBSTACLE_PAUSE &&
           kind != OBSTACLE_CHILDREN && !(pool->route && cluster_fault_of(pool->route->cluster));
}

/* Only the longest: the table of pools shows the others, each with its cause. */
static void find_queue(const struct snapshot *snapshot, struct diagnosis *diagnosis)
{
    const struct pool_view *worst = NULL;
    for (const struct pool_view *pool = snapshot->pools;
         pool < snapshot->pools + snapshot->pool_count; pool++)
        if (has_own_queue(pool) &&
            (!worst || pool->tally.oldest_wait_us > worst->tally.oldest_wait_us))
            worst = pool;
    struct problem_found *problem = worst ? add(diagnosis, "queue", true) : NULL;
    if (problem)
        tell_of_queue(problem, snapshot, worst);
}

/* Refusals */

static void find_refusals(const struct snapshot *snapshot, struct diagnosis *diagnosis)
{
    int64_t limit = snapshot->settings.max_client_conn;
    bool is_full = snapshot->settings.has_workers && tally_clients(&snapshot->total) >= limit;
    bool has_refused =
        snapshot->refusal_age && snapshot->refusal_age < REFUSAL_SHOWN_US && !snapshot->stopping;
    struct problem_found *problem =
        is_full || has_refused ? add(diagnosis, "refusing", false) : NULL;
    if (!problem)
        return;
    /* What follows a semicolon is about other clients, and changes. */
    if (is_full)
        buffer_printf(&problem->headline,
                      "New clients are refused: max_client_conn (%" PRId64 ") is reached.", limit);
    else
        buffer_printf(&problem->headline, "A client was refused: %.*s.",
                      (int)strcspn(snapshot->refusal, ";"), snapshot->refusal);
    if (!snapshot->refusal_age)
        return;
    buffer_printf(&problem->detail, "Refused since the start: %" PRId64 ", the last ",
                  snapshot->refusals);
    describe_duration(snapshot->refusal_age, &problem->detail);
    buffer_append_text(&problem->detail, " ago.");
}

void diagnose(const struct snapshot *snapshot, struct diagnosis *diagnosis)
{
    diagnosis->count = 0;
    find_stop(snapshot, diagnosis);
    find_pause(snapshot, diagnosis);
    for (size_t i = 0; i < snapshot->cluster_count; i++)
        find_cluster_fault(snapshot, &snapshot->clusters[i], diagnosis);
    find_busy_children(snapshot, diagnosis);
    find_queue(snapshot, diagnosis);
    find_refusals(snapshot, diagnosis);
    for (size_t i = 0; i < snapshot->route_count; i++)
        find_orders(&snapshot->routes[i], diagnosis);
    for (size_t i = 0; i < snapshot->node_count; i++) {
        find_full_node(&snapshot->nodes[i], diagnosis);
        find_lost_node(&snapshot->nodes[i], diagnosis);
    }
    for (struct problem_found *each = diagnosis->problems;
         each < diagnosis->problems + diagnosis->count; each++)
        if (each->more)
            buffer_printf(next_sentence(each), "The same holds for %zu more.", each->more);
}

void diagnosis_free(struct diagnosis *diagnosis)
{
    for (size_t i = 0; i < diagnosis->count; i++) {
        buffer_free(&diagnosis->problems[i].headline);
        buffer_free(&diagnosis->problems[i].detail);
    }
}
