#include "admin/report.h"

#include "admin/diagnosis.h"
#include "admin/names.h"
#include "admin/state_names.h"
#include "base/clock.h"
#include "cluster/standbys.h"

#include <jansson.h>
#include <sys/param.h>

enum { MAX_LISTED_CLIENTS = 50, SIGNIFICANT_DIGITS = 15 };

/* These builders take over what they are given, and pass a failure, which is NULL, upwards. */
static json_t *append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *set_int(json_t *object, const char *key, int64_t value)
{
    return set(object, key, json_integer(value));
}

static json_t *set_seconds(json_t *object, const char *key, int64_t us)
{
    return set(object, key, json_real((double)us / US_PER_S));
}

static json_t *set_text(json_t *object, const char *key, const char *text)
{
    return set(object, key, json_string(name_show(text).text));
}

static json_t *logical_of(const struct tally *tally)
{
    json_t *it = set_int(json_object(), "active", tally->figures[FIGURE_CLIENTS_ACTIVE]);
    it = set_int(it, "waiting", tally->figures[FIGURE_CLIENTS_WAITING]);
    return set_int(it, "idle", tally->figures[FIGURE_CLIENTS_IDLE]);
}

static json_t *physical_of(const struct tally *tally)
{
    json_t *it = set_int(json_object(), "active", tally->figures[FIGURE_BACKENDS_ACTIVE]);
    it = set_int(it, "idle", tally->figures[FIGURE_BACKENDS_IDLE]);
    it = set_int(it, "pinned", tally->figures[FIGURE_BACKENDS_PINNED]);
    json_t *reasons = json_object();
    for (int bit = 0; bit < PIN_REASONS; bit++)
        if (tally->pins[bit])
            reasons = set_int(reasons, pin_name(bit), tally->pins[bit]);
    return set(it, "pin_reasons", reasons);
}

static json_t *durations_of(const struct durations *durations)
{
    json_t *it = set_int(json_object(), "count", durations->count);
    it = set_seconds(it, "total_seconds", durations->total_us);
    return set_seconds(it, "mean_seconds", durations_mean_us(durations));
}

static json_t *with_tally(json_t *it, const struct tally *tally)
{
    json_t *waits =
        set_seconds(durations_of(&tally->waits), "oldest_seconds", tally->oldest_wait_us);
    it = set(it, "logical", logical_of(tally));
    it = set(it, "physical", physical_of(tally));
    it = set_int(it, "idle_in_transaction", tally->figures[FIGURE_CLIENTS_IDLE_IN_TRANSACTION]);
    it = set_int(it, "opening", tally->figures[FIGURE_BACKENDS_OPENING]);
    it = set(it, "waits", set_int(waits, "timeouts", tally->figures[FIGURE_WAIT_TIMEOUTS]));
    return set(it, "transactions", durations_of(&tally->transactions));
}

static json_t *pool_of(const struct pool_view *pool)
{
    json_t *it = set_text(json_object(), "database", pool->name.database);
    it = set_text(it, "user", pool->name.user);
    it = set_text(it, "pool_mode", pool_mode_name(pool->mode));
    it = set_int(it, "size", pool->size);
    if (wait_cause_name(pool))
        it = set_text(it, "wait_cause", wait_cause_name(pool));
    if (pool->route) {
        it = set_text(it, "dbname", pool->route->dbname);
        it = set_text(it, "cluster", pool->route->cluster->posted->name);
    }
    return with_tally(it, &pool->tally);
}

static json_t *summary_of(const struct snapshot *snapshot)
{
    json_t *lobby = set_int(json_object(), "waiting", snapshot->lobby_waiting);
    json_t *it = set_text(json_object(), "pool_mode", pool_mode_name(snapshot->settings.pool_mode));
    it = set(it, "paused", json_boolean(snapshot->paused));
    it = set(it, "lobby", set_seconds(lobby, "oldest_seconds", snapshot->lobby_oldest_wait_us));
    return set(it, "total", with_tally(json_object(), &snapshot->total));
}

static int write_part(const char *text, size_t size, void *out)
{
    buffer_append(out, text, size);
    return 0;
}

static bool write_document(json_t *document, struct buffer *out)
{
    int error = json_dump_callback(document, write_part, out,
                                   JSON_COMPACT | JSON_REAL_PRECISION(SIGNIFICANT_DIGITS));
    json_decref(document);
    buffer_append_byte(out, '\n');
    return !error && !out->failed;
}

bool report_connections(const struct snapshot *snapshot, struct buffer *out)
{
    json_t *pools = json_array();
    for (size_t i = 0; i < snapshot->pool_count; i++)
        pools = append(pools, pool_of(&snapshot->pools[i]));
    return write_document(set(summary_of(snapshot), "pools", pools), out);
}

/* The first few of many */

struct ranked {
    int64_t rank;
    size_t index;
};

/* How to list one kind of thing. What has a negative rank is left out. */
struct listing {
    int64_t (*rank)(const struct snapshot *snapshot, size_t index);
    json_t *(*describe)(const struct snapshot *snapshot, size_t index);
    size_t count, limit;
};

static int by_rank(const void *one, const void *other)
{
    const struct ranked *a = one, *b = other;
    if (a->rank != b->rank)
        return a->rank > b->rank ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

static json_t *list_highest(const struct snapshot *snapshot, struct listing listing)
{
    struct ranked *ranks = calloc(listing.count + 1, sizeof *ranks);
    if (!ranks)
        return NULL;
    size_t count = 0;
    for (size_t i = 0; i < listing.count; i++) {
        ranks[count] = (struct ranked){ listing.rank(snapshot, i), i };
        count += ranks[count].rank >= 0;
    }
    qsort(ranks, count, sizeof *ranks, by_rank);
    json_t *list = json_array();
    for (size_t i = 0; i < MIN(count, listing.limit); i++)
        list = append(list, listing.describe(snapshot, ranks[i].index));
    free(ranks);
    return list;
}

/* Any pool with waiters comes before any without. */
static int64_t rank_pool(const struct snapshot *snapshot, size_t index)
{
    const int64_t *figures = snapshot->pools[index].tally.figures;
    return figures[FIGURE_CLIENTS_WAITING] * SHARED_CLIENTS + figures[FIGURE_CLIENTS_ACTIVE] +
           figures[FIGURE_CLIENTS_IDLE];
}

static json_t *describe_pool(const struct snapshot *snapshot, size_t index)
{
    return pool_of(&snapshot->pools[index]);
}

static int64_t rank_waiter(const struct snapshot *snapshot, size_t index)
{
    const struct client_view *client = &snapshot->clients[index];
    return client->activity == CLIENT_WAITING ? client->activity_age : -1;
}

static int64_t rank_holder(const struct snapshot *snapshot, size_t index)
{
    const struct client_view *client = &snapshot->clients[index];
    return client->backend && !client->pins ? client->backend->activity_age : -1;
}

static int64_t rank_pinned(const struct snapshot *snapshot, size_t index)
{
    const struct client_view *client = &snapshot->clients[index];
    return client->backend && client->pins ? client->backend->activity_age : -1;
}

static json_t *describe_client(const struct snapshot *snapshot, size_t index)
{
    const struct client_view *client = &snapshot->clients[index];
    char host[ADDRESS_TEXT_SIZE];
    json_t *it = set_int(json_object(), "id", (int64_t)client->id);
    it = set_text(it, "database", client_database(client));
    it = set_text(it, "user", client->user);
    it = set_text(it, "application_name", client->application);
    it = set_text(it, "host", address_host(&client->address, host));
    it = set_text(it, "state", client_state_name(client));
    it = set_seconds(it, "state_seconds", client->activity_age);
    if (!client->backend)
        return it;
    json_t *reasons = json_array();
    for (int bit = 0; bit < PIN_REASONS; bit++)
        if (client->pins >> bit & 1)
            reasons = append(reasons, json_string(pin_name(bit)));
    it = set_int(it, "backend_pid", client->backend->server_pid);
    it = set_seconds(it, "held_seconds", client->backend->activity_age);
    return set(it, "pin_reasons", reasons);
}

/* Adds the first few of one kind of client, and how many there are. */
static json_t *with_clients(json_t *it, const char *key, const char *count_key,
                            const struct snapshot *snapshot,
                            int64_t (*rank)(const struct snapshot *, size_t))
{
    struct listing clients = { rank, describe_client, snapshot->client_count, MAX_LISTED_CLIENTS };
    int64_t count = 0;
    for (size_t i = 0; i < snapshot->client_count; i++)
        count += rank(snapshot, i) >= 0;
    return set(set_int(it, count_key, count), key, list_highest(snapshot, clients));
}

/* The rest of the status */

static json_t *problems_of(const struct snapshot *snapshot)
{
    struct diagnosis diagnosis;
    json_t *problems = json_array();
    diagnose(snapshot, &diagnosis);
    for (size_t i = 0; i < diagnosis.count; i++) {
        struct problem_found *problem = &diagnosis.problems[i];
        json_t *it = set_text(json_object(), "kind", problem->kind);
        it = set_text(it, "severity", problem->is_bad ? "bad" : "warning");
        it = set_text(it, "headline", buffer_text(&problem->headline));
        it = set_text(it, "detail", buffer_text(&problem->detail));
        if (problem->client)
            it = set_int(it, "client_id", (int64_t)problem->client);
        problems = append(problems, it);
    }
    diagnosis_free(&diagnosis);
    return problems;
}

static json_t *children_of(const struct snapshot *snapshot)
{
    json_t *children = json_array();
    for (size_t i = 0; i < snapshot->child_count; i++) {
        const struct child_view *child = &snapshot->children[i];
        json_t *it = set_int(json_object(), "pid", child->pid);
        it = set_text(it, "state", child_state_name(child->state));
        it = set_int(it, "clients", child->clients);
        it = set_int(it, "backends", child->backends);
        children = append(children, set_int(it, "served", child->served));
    }
    return children;
}

static json_t *reads_of(const struct node_view *node)
{
    json_t *it = set_text(json_object(), "state", node->read_state), *fallbacks = json_object();
    it = set(it, "weight", json_real(node->posted->weight));
    it = set_int(it, "count", node->reads);
    if (node->delay_us >= 0)
        it =
            set_seconds(set_int(it, "lag_bytes", node->delay_bytes), "lag_seconds", node->delay_us);
    for (enum fallback reason = 0; reason < FALLBACKS; reason++)
        fallbacks = set_int(fallbacks, fallback_name(reason), node->fallbacks[reason]);
    return set(it, "fallbacks", fallbacks);
}

static json_t *nodes_of(const struct snapshot *snapshot)
{
    json_t *nodes = json_array();
    for (size_t i = 0; i < snapshot->node_count; i++) {
        const struct node_view *node = &snapshot->nodes[i];
        json_t *it = set_int(json_object(), "id", node->posted->id);
        it = set_text(it, "cluster", node->cluster->posted->name);
        it = set_text(it, "host", node->posted->hostname);
        it = set_int(it, "port", node->posted->port);
        it = set_text(it, "status", node_status_name(node->status));
        it = set_text(it, "role", node_role_name(node));
        it = set(it, "in_use", json_boolean(node->is_used));
        if (node->read_state)
            it = set(it, "reads", reads_of(node));
        nodes = append(nodes, set(it, "primary", json_boolean(node->is_primary)));
    }
    return nodes;
}

/* Those that an operator has stopped come first, and then the busiest. */
static int64_t rank_route(const struct snapshot *snapshot, size_t index)
{
    const struct route_view *route = &snapshot->routes[index];
    return (route->paused || route->disabled ? SHARED_CLIENTS : 0) + tally_clients(&route->tally);
}

static json_t *describe_route(const struct snapshot *snapshot, size_t index)
{
    const struct route_view *route = &snapshot->routes[index];
    const struct node_view *node = route->cluster->chosen;
    json_t *it = set_text(json_object(), "database", route->name);
    it = set_text(it, "dbname", route->dbname);
    it = set_text(it, "cluster", route->cluster->posted->name);
    if (node)
        it = set_int(set_text(it, "host", node->posted->hostname), "port", node->posted->port);
    it = set_text(it, "forced_user", route->posted->user);
    it = set_text(it, "pool_mode", pool_mode_name((enum pool_mode)route->settings.pool_mode));
    if (snapshot->settings.has_workers)
        it = set_int(it, "pool_size", route->settings.pool_size);
    it = set_int(it, "clients", tally_clients(&route->tally));
    it = set_int(it, "backends", tally_backends(&route->tally));
    it = set(it, "paused", json_boolean(route->paused));
    return set(it, "disabled", json_boolean(route->disabled));
}

static json_t *counters_of(const struct snapshot *snapshot)
{
    json_t *it = set_int(json_object(), "accepts", snapshot->accepts);
    it = set_int(it, "wasted_wakeups", snapshot->wasted_wakeups);
    it = set_int(it, "children_recycled", snapshot->recycled);
    it = set_int(it, "children_crashed", snapshot->crashed);
    it = set_int(it, "refusals", snapshot->refusals);
    it = set_int(it, "logins", snapshot->total.figures[FIGURE_LOGINS]);
    it = set_int(it, "login_failures", snapshot->login_failures);
    it = set_int(it, "backends_opened", snapshot->total.figures[FIGURE_OPENED]);
    it = set_int(it, "cancels", snapshot->cancels);
    return set_int(it, "lobby_queued", snapshot->lobby_queued);
}

static json_t *limits_of(const struct posted_settings *settings)
{
    json_t *it = set_int(json_object(), "children", settings->max_children);
    if (!settings->has_workers)
        return set_int(it, "max_pool", settings->max_pool);
    it = set_int(it, "pool_size", settings->pool_size);
    it = set_int(it, "max_client_conn", settings->max_client_conn);
    return set_int(it, "max_backend_connections", settings->max_backend_connections);
}

bool report_status(const struct snapshot *snapshot, size_t max_pools, struct buffer *out)
{
    struct listing pools = { rank_pool, describe_pool, snapshot->pool_count, max_pools };
    struct listing routes = { rank_route, describe_route, snapshot->route_count, max_pools };
    json_t *it = set_text(summary_of(snapshot), "version", DROVER_VERSION);
    it = set_text(it, "process_model", snapshot->settings.has_workers ? "workers" : "children");
    it = set_int(it, "pid", snapshot->supervisor);
    it = set_int(it, "generation", snapshot->generation);
    it = set_seconds(it, "uptime_seconds", snapshot->taken_at - snapshot->started_at);
    it = set(it, "stopping", json_boolean(snapshot->stopping));
    it = set(it, "problems", problems_of(snapshot));
    it = set(it, "limits", limits_of(&snapshot->settings));
    it = set(it, "nodes", nodes_of(snapshot));
    it = set_int(it, "route_count", (int64_t)snapshot->route_count);
    it = set(it, "routes", list_highest(snapshot, routes));
    it = set(it, "counters", counters_of(snapshot));
    it = set_int(it, "pool_count", (int64_t)snapshot->pool_count);
    it = set(it, "pools", list_highest(snapshot, pools));
    it = set(it, "children", children_of(snapshot));
    it = with_clients(it, "waiting", "waiting_count", snapshot, rank_waiter);
    it = with_clients(it, "holding", "holding_count", snapshot, rank_holder);
    return write_document(with_clients(it, "pinned", "pinned_count", snapshot, rank_pinned), out);
}
